//! The page of fields, from the OpenAPI document.

use serde_json::Value;

use crate::support::*;

/// Each heading with its schema, and the field of that if the table is of a nested object.
const SECTIONS: [(&str, &str, Option<&str>); 8] = [
    ("Job", "Job", None),
    ("A job's `retry`", "Job", Some("retry")),
    ("A job's `after`", "Job", Some("after")),
    ("A job's `autoSize`", "Job", Some("autoSize")),
    ("App", "App", None),
    ("Group", "Group", None),
    ("Counted resource", "Resource", None),
    ("Alert rule", "AlertRule", None),
];

#[test]
fn the_manual_lists_every_field_of_a_definition() {
    let document = Belfry::start(&["local_agent=false"]).get("/api/v1/openapi.json");
    let (schemas, mut page) = (&document["components"]["schemas"], String::new());
    for (heading, name, field) in SECTIONS {
        let schema = field.map_or(&schemas[name], |field| &schemas[name]["properties"][field]);
        let fields =
            properties(schema, schemas).unwrap_or_else(|| panic!("{heading} has no fields: {schema}"));
        page += &format!("\n## {heading}\n\n| Field | Type | Meaning |\n|---|---|---|\n");
        for (name, field) in fields.iter().filter(|(_, field)| field["readOnly"] != true) {
            page += &format!(
                "| `{name}` | {} | {} |\n",
                kind(field, schemas),
                description(field).replace('\n', " ")
            );
        }
    }
    belfry_test_servers::check_generated("reference/fields.md", &page);
}

/// Without the one that stands for null.
fn alternatives(schema: &Value) -> Option<impl Iterator<Item = &Value>> {
    let all = schema["oneOf"].as_array().or(schema["anyOf"].as_array())?;
    Some(all.iter().filter(|own| own["type"] != "null"))
}

fn properties<'a>(schema: &'a Value, schemas: &'a Value) -> Option<&'a serde_json::Map<String, Value>> {
    if let Some((_, name)) = schema["$ref"].as_str().and_then(|path| path.rsplit_once('/')) {
        return properties(&schemas[name], schemas);
    }
    if let Some(items) = schema.get("items") {
        return properties(items, schemas);
    }
    schema["properties"]
        .as_object()
        .or_else(|| alternatives(schema)?.find_map(|own| properties(own, schemas)))
}

fn description(field: &Value) -> &str {
    let own = field["description"].as_str();
    own.or_else(|| alternatives(field)?.next()?["description"].as_str()).unwrap()
}

fn kind(schema: &Value, schemas: &Value) -> String {
    if let Some((_, name)) = schema["$ref"].as_str().and_then(|path| path.rsplit_once('/')) {
        return kind(&schemas[name], schemas);
    }
    if let Some(all) = alternatives(schema) {
        return Vec::from_iter(all.map(|own| kind(own, schemas))).join(" or ");
    }
    if let Some(values) = schema["enum"].as_array() {
        return Vec::from_iter(values.iter().filter_map(Value::as_str).map(|own| format!("`{own}`")))
            .join(", ");
    }
    let types = schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
    let name = |own: &Value| match own.as_str() {
        Some("array") if schema.get("items").is_some() => {
            format!("list of {}s", kind(&schema["items"], schemas))
        }
        Some("object") if schema["additionalProperties"].is_object() => "map".to_owned(),
        Some(other) => other.replace("array", "list"),
        None => "any".to_owned(),
    };
    Vec::from_iter(types.iter().filter(|own| *own != "null").map(name)).join(" or ")
}
