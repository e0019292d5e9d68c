//! What differs between two definitions as they are shown, and so without their secrets.

use std::collections::{BTreeMap, BTreeSet};

use belfry_common::proto::{AlertRule, AppRecord, JobSpec};
use belfry_common::secret::MASK;
use serde_json::{Value, json};

/// `{"field", "from", "to"}` for each value, with dots in the names of nested ones. Null is for a
/// definition that does not exist, of which only what is set is listed.
pub fn difference(before: &Value, after: &Value) -> Vec<Value> {
    let mut found = Vec::new();
    compare("", before, after, &mut found);
    found
}

/// The values, by field, of which a reply may mask a part.
#[derive(Default, PartialEq)]
pub struct Unmasked(BTreeMap<String, String>);

impl Unmasked {
    pub fn of_job(job: &JobSpec) -> Self {
        let callback = job.callback.clone().map(|url| ("callback".to_owned(), url));
        Self(nested("env", &job.env).chain(nested("props", &job.props)).chain(callback).collect())
    }

    pub fn of_app(app: &AppRecord) -> Self {
        Self(app.spec.iter().map(|spec| ("appURL".to_owned(), spec.url.clone())).collect())
    }

    pub fn of_rule(rule: &AlertRule) -> Self {
        Self(nested("props", &rule.props).collect())
    }

    /// Adds the changes that masking has hidden.
    pub fn complete(&self, after: &Self, mut changes: Vec<Value>) -> Vec<Value> {
        let listed: BTreeSet<_> =
            changes.iter().filter_map(|change| change["field"].as_str()).map(str::to_owned).collect();
        for (field, value) in &self.0 {
            if after.0.get(field).is_some_and(|new| new != value) && !listed.contains(field) {
                changes.push(json!({ "field": field, "from": MASK, "to": MASK }));
            }
        }
        changes
    }
}

fn nested<'a>(map: &'a str, values: &'a BTreeMap<String, String>) -> impl Iterator<Item = (String, String)> {
    values.iter().map(move |(name, value)| (format!("{map}.{name}"), value.clone()))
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
