//! What differs between two definitions as they are shown, and so without their secrets.

use std::collections::BTreeSet;

use serde_json::{Value, json};

/// `{"field", "from", "to"}` for each value, with dots in the names of nested ones. Null is for a
/// definition that does not exist, of which only what is set is listed.
pub fn difference(before: &Value, after: &Value) -> Vec<Value> {
    let mut found = Vec::new();
    compare("", before, after, &mut found);
    found
}

fn compare(path: &str, before: &Value, after: &Value, found: &mut Vec<Value>) {
    let is_nested = |value: &Value| value.is_object() || value.is_null();
    let is_unset = |value: &Value| value.is_null() || *value == false || *value == json!([]);
    if is_nested(before) && is_nested(after) {
        let mut seen = BTreeSet::new();
        let names = [after, before].into_iter().filter_map(Value::as_object).flat_map(|fields| fields.keys());
        for name in names.filter(|name| seen.insert(*name)) {
            let dot = if path.is_empty() { "" } else { "." };
            compare(&format!("{path}{dot}{name}"), &before[name], &after[name], found);
        }
    } else if before != after && !(is_unset(before) && is_unset(after)) {
        found.push(json!({ "field": path, "from": before, "to": after }));
    }
}
