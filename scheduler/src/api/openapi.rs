//! The OpenAPI document: what is derived from the handlers and their types, completed by what all of them share.

use axum::{Extension, Json};
use belfry_api::page::{PageQuery, Problem};
use belfry_api::schema::INLINE_PREFIX;
use serde_json::{Map, Value, json};
use utoipa::openapi::OpenApi;
use utoipa::{IntoParams, PartialSchema};

pub const SCHEMAS: &str = "#/components/schemas/";

/// Gives what is derived from all the routes, of which this is one.
pub type Describe = fn() -> OpenApi;

/// This document
#[utoipa::path(get, path = "/api/v1/openapi.json", responses((status = 200, body = Object)))]
pub async fn get(Extension(describe): Extension<Describe>) -> Json<Value> {
    Json(document(describe()))
}

pub fn document(derived: OpenApi) -> Value {
    let mut paths = json!(derived.paths);
    for (path, methods) in paths.as_object_mut().into_iter().flatten() {
        for (method, operation) in methods.as_object_mut().into_iter().flatten() {
            complete(path, method, operation);
        }
    }
    let mut schemas = derived.components.unwrap_or_default().schemas;
    schemas.insert("Problem".to_owned(), Problem::schema());
    let (inline, listed): (Map<_, _>, Map<_, _>) = schemas
        .into_iter()
        .map(|(name, schema)| (name, json!(schema)))
        .partition(|(name, _)| name.starts_with(INLINE_PREFIX));
    let mut document = json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Belfry",
            "version": env!("CARGO_PKG_VERSION"),
            "description": "Expect new fields, states and reason codes. ElasticJob's compatible routes are not described here.",
        },
        "security": [{ "token": [] }],
        "paths": paths,
        "components": { "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } }, "schemas": listed },
    });
    simplify(&mut document, &inline);
    document
}

/// Adds what follows from the path and the reply: an id, a tag, path and paging parameters, and errors.
fn complete(path: &str, method: &str, operation: &mut Value) {
    let segments: Vec<_> =
        path.trim_start_matches("/api/v1").split('/').filter(|part| !matches!(*part, "" | "api")).collect();
    let words = segments.iter().map(|part| part.trim_matches(['{', '}']).replace(['-', '.'], "_"));
    operation["operationId"] =
        [method.to_owned()].into_iter().chain(words).collect::<Vec<_>>().join("_").into();
    operation["tags"] = json!([segments[0]]);

    let variables = segments.iter().filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
    let mut parameters: Vec<_> = variables
        .map(|name| json!({ "name": name, "in": "path", "required": true, "schema": { "type": "string" } }))
        .collect();
    parameters.extend(operation["parameters"].as_array().into_iter().flatten().cloned());
    let reply =
        operation.pointer("/responses/200/content/application~1json/schema/$ref").and_then(Value::as_str);
    if method == "get" && reply.is_some_and(|name| name.ends_with("List")) {
        parameters.extend(PageQuery::into_params(|| None).iter().map(|parameter| json!(parameter)));
    }
    operation["parameters"] = parameters.into();

    for reply in operation["responses"].as_object_mut().into_iter().flat_map(Map::values_mut) {
        reply["description"] = "Done".into();
    }
    let problem =
        json!({ "application/problem+json": { "schema": { "$ref": format!("{SCHEMAS}Problem") } } });
    operation["responses"]["default"] = match path {
        "/api/login" => json!({ "description": "Refused, with the bare message of ElasticJob's routes" }),
        _ => json!({ "description": "Refused", "content": problem }),
    };
}

/// Writes out plain values such as durations, and makes "one of null and X" a nullable X. Generated clients are
/// then free of wrapper types.
fn simplify(value: &mut Value, inline: &Map<String, Value>) {
    match value {
        Value::Array(items) => {
            for item in items.iter_mut() {
                simplify(item, inline);
            }
        }
        Value::Object(schema) => {
            let target =
                schema.get("$ref").and_then(|name| inline.get(name.as_str()?.strip_prefix(SCHEMAS)?));
            if let Some(target) = target {
                schema.shift_remove("$ref");
                add_missing(schema, target);
            }
            for inner in schema.values_mut() {
                simplify(inner, inline);
            }
            if let Some(Value::Array(parts)) = schema.shift_remove("allOf") {
                // The last part has the field's own description.
                for part in parts.iter().rev() {
                    add_missing(schema, part);
                }
            }
            if let Some(Value::Array(choices)) = schema.shift_remove("oneOf") {
                merge_choices(schema, choices);
            }
        }
        _ => {}
    }
}

fn merge_choices(schema: &mut Map<String, Value>, mut choices: Vec<Value>) {
    let not_null: Vec<_> = (0..choices.len()).filter(|index| choices[*index]["type"] != "null").collect();
    if let [only] = not_null[..] {
        let only = choices[only].as_object_mut().expect("a schema is an object");
        if let Some(description) = only.shift_remove("description") {
            schema.entry("description").or_insert(description);
        }
        if !only.contains_key("$ref") {
            add_missing(schema, &json!(only));
            for (keyword, spelling) in [("type", json!("null")), ("enum", Value::Null)] {
                match schema.get_mut(keyword) {
                    Some(Value::Array(allowed)) => allowed.push(spelling),
                    Some(one) => *one = json!([one, spelling]),
                    None => {}
                }
            }
            return;
        }
    }
    // One value may match several, as a run matches a reference to a run.
    schema.insert("anyOf".to_owned(), choices.into());
}

fn add_missing(schema: &mut Map<String, Value>, from: &Value) {
    for (keyword, value) in from.as_object().into_iter().flatten() {
        schema.entry(keyword).or_insert(value.clone());
    }
}
