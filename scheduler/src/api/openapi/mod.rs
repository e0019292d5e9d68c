//! The OpenAPI document: the handlers' own descriptions, what all of them share, and `schemas.yaml`.

use axum::Json;
use serde_json::{Value, json};

use super::{Reply, leaders_routes, open_routes, own_routes};

const SCHEMAS: &str = include_str!("schemas.yaml");

/// This document
#[utoipa::path(get, path = "/api/v1/openapi.json", responses((status = 200, body = ref("Document"))))]
pub async fn get() -> Reply {
    Ok(Json(document()))
}

fn document() -> Value {
    let mut schemas = schemas();
    let mut paths = json!(open_routes().merge(own_routes()).merge(leaders_routes()).into_openapi().paths);
    for (path, methods) in paths.as_object_mut().into_iter().flatten() {
        for (method, operation) in methods.as_object_mut().into_iter().flatten() {
            complete(path, method, operation, &mut schemas);
        }
    }
    let mut document = json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Belfry",
            "version": env!("CARGO_PKG_VERSION"),
            "description": "Expect new fields, states and reason codes. ElasticJob's compatible routes are not described here.",
        },
        "security": [{ "token": [] }],
        "paths": paths,
        "components": { "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } }, "schemas": schemas },
    });
    qualify_references(&mut document);
    document
}

fn schemas() -> Value {
    let options = serde_saphyr::options! { strict_booleans: true, budget: None };
    serde_saphyr::from_str_with_options(SCHEMAS, options).expect("a test reads it")
}

/// Adds what follows from the path and the reply: an id, a tag, path and paging parameters, and errors.
fn complete(path: &str, method: &str, operation: &mut Value, schemas: &mut Value) {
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
    if let Some(item) = reply.and_then(|name| name.strip_suffix("List")) {
        schemas[format!("{item}List")] = json!({
            "type": "object",
            "required": ["items"],
            "properties": {
                "items": { "type": "array", "items": { "$ref": item } },
                "next": { "type": ["string", "null"], "description": "The `cursor` of the next page" },
                "partial": { "type": "boolean" },
            },
        });
        let paging = [
            json!({ "name": "limit", "in": "query", "schema": { "type": "integer", "minimum": 1, "maximum": 1000, "default": 100 } }),
            json!({ "name": "cursor", "in": "query", "schema": { "type": "string" } }),
        ];
        parameters.extend(paging.into_iter().filter(|_| method == "get"));
    }
    operation["parameters"] = parameters.into();
    operation["responses"]
        .as_object_mut()
        .into_iter()
        .flatten()
        .for_each(|(_, reply)| reply["description"] = "Done".into());
    let problem = json!({ "application/problem+json": { "schema": { "$ref": "Problem" } } });
    operation["responses"]["default"] = match path {
        "/api/login" => json!({ "description": "Refused, with the bare message of ElasticJob's routes" }),
        _ => json!({ "description": "Refused", "content": problem }),
    };
}

/// Handlers and `schemas.yaml` refer to a schema by its bare name.
fn qualify_references(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            if let Some(Value::String(name)) = fields.get_mut("$ref") {
                name.insert_str(0, "#/components/schemas/");
            }
            fields.values_mut().for_each(qualify_references);
        }
        Value::Array(items) => items.iter_mut().for_each(qualify_references),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use belfry_common::proto::AppSpec;

    use super::*;
    use crate::api::json::{Dialect, Fields, alert_rule, app, group, job_input, submission};

    #[test]
    fn every_reference_leads_to_a_schema() {
        let document = document();
        for reference in document.to_string().split("\"$ref\":\"#").skip(1) {
            let pointer = reference.split('"').next().unwrap();
            assert!(document.pointer(pointer).is_some(), "{pointer}");
        }
    }

    #[test]
    fn a_definitions_schema_has_the_fields_that_are_read() {
        let check = |schema: &str, read_by_handler: &[&'static str], read: fn(&mut Fields)| {
            let mut fields = Fields::of(json!({}), Dialect::V1).unwrap();
            read(&mut fields);
            let schemas = schemas();
            let described: BTreeSet<_> =
                schemas[schema]["properties"].as_object().unwrap().keys().map(String::as_str).collect();
            let read: BTreeSet<_> = fields.names_asked_for().iter().chain(read_by_handler).copied().collect();
            assert_eq!(Vec::from_iter(described.symmetric_difference(&read)), [&""; 0], "{schema}");
        };
        check("Job", &["jobName", "disabled"], |fields| {
            drop(job_input::read_v1_job(fields, "", "UTC", None))
        });
        check("App", &["appName", "disabled"], |fields| {
            drop(app::read_app(fields, AppSpec::default(), None))
        });
        check("Group", &["name"], |fields| drop(group::read_group(fields, "")));
        check("AlertRule", &["name"], |fields| drop(alert_rule::read_rule(fields, "", None)));
        check("Submission", &["idempotencyKey", "parentId"], |fields| {
            drop(submission::apply_changes(fields, &mut Default::default()))
        });
    }
}
