//! The JSON Schema of a manifest as people write it in YAML, made from the OpenAPI document.

use serde_json::{Map, Value, json};

use super::openapi::SCHEMAS;

pub fn of_manifest(document: &Value) -> Value {
    let schemas = &document["components"]["schemas"];
    let (mut manifest, mut wanted, mut named) = (schemas["Manifest"].clone(), Vec::new(), Map::new());
    adapt(&mut manifest, &mut wanted);
    while let Some(name) = wanted.pop() {
        if !named.contains_key(&name) {
            let mut schema = schemas[&name].clone();
            adapt(&mut schema, &mut wanted);
            named.insert(name, schema);
        }
    }
    for (definition, name_field) in [("Job", "jobName"), ("App", "appName")] {
        named[definition]["required"] = json!([name_field]);
    }
    manifest["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    manifest["title"] = "Belfry definitions".into();
    // The places for anchors.
    manifest["patternProperties"] = json!({ "^(x-|\\.)": {} });
    manifest["definitions"] = named.into();
    manifest
}

/// Adds the names of the schemas that it refers to to `wanted`.
fn adapt(schema: &mut Value, wanted: &mut Vec<String>) {
    let Value::Object(keywords) = schema else { return };
    if let Some(name) =
        keywords.get("$ref").and_then(|target| target.as_str()?.strip_prefix(SCHEMAS)).map(str::to_owned)
    {
        keywords["$ref"] = format!("#/definitions/{name}").into();
        wanted.push(name);
    }
    if keywords.contains_key("properties") {
        keywords.insert("additionalProperties".to_owned(), false.into());
    }
    // Where text is wanted, `1.10` and `true` are read as they were written.
    if let Some(kind) = keywords.get_mut("type") {
        let mut kinds = kind.as_array().cloned().unwrap_or_else(|| vec![kind.clone()]);
        if kinds.contains(&"string".into()) {
            kinds.retain(|kind| kind != "number" && kind != "boolean");
            kinds.extend(["number", "boolean"].map(Value::from));
            *kind = kinds.into();
        }
    }
    if let Some(choices) = keywords.shift_remove("oneOf") {
        keywords.insert("anyOf".to_owned(), choices);
    }
    for (keyword, inner) in keywords {
        let parts = match (keyword.as_str(), inner) {
            ("properties", Value::Object(fields)) => Vec::from_iter(fields.values_mut()),
            ("anyOf", Value::Array(choices)) => Vec::from_iter(choices),
            ("items" | "additionalProperties", inner) => vec![inner],
            _ => Vec::new(),
        };
        for part in parts {
            adapt(part, wanted);
        }
    }
}
