//! Reading a request into its type, with errors that name the field and say what it must be.

mod hints;
mod reader;
mod repeats;

use belfry_common::invalid::Invalid;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use hints::unknown_field;
pub use repeats::repeated_keys;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// Exact types, and no unknown field.
    V1,
    /// Numbers and booleans may be text, and unknown fields are ignored.
    ElasticJob,
    /// Everything is text, and no parameter is unknown.
    Query,
    /// Definitions from files. Numbers and booleans may be text, and no field is unknown.
    File,
}

/// The fields of a request's body or query that have not been read yet. Null counts as absent.
#[derive(Clone)]
pub struct Input {
    fields: Map<String, Value>,
    dialect: Dialect,
    /// For suggesting what an unknown field was meant to be.
    known: Vec<&'static str>,
}

impl Input {
    pub fn of(value: Value, dialect: Dialect) -> Result<Self, Invalid> {
        match value {
            Value::Object(fields) => Ok(Self { fields, dialect, known: Vec::new() }),
            _ => Err(Invalid::new("the request body", "must be a JSON object")),
        }
    }

    /// Reads all that is left.
    pub fn read<T: DeserializeOwned>(mut self) -> Result<T, Invalid> {
        let request = self.take()?;
        self.finish()?;
        Ok(request)
    }

    /// Reads the fields of the struct `T`, and leaves the others.
    pub fn take<T: DeserializeOwned>(&mut self) -> Result<T, Invalid> {
        let (request, names) = reader::read_known_fields(&self.fields, self.dialect)?;
        self.fields.retain(|name, _| !names.contains(&name.as_str()));
        self.known.extend(names);
        Ok(request)
    }

    /// Reads one field, and leaves the others.
    pub fn field<T: DeserializeOwned>(&mut self, name: &'static str) -> Result<Option<T>, Invalid> {
        self.known.push(name);
        let value = self.fields.shift_remove(name).unwrap_or_default();
        reader::read_field(name, &value, self.dialect)
    }

    /// Whether it was sent with a value other than null or the empty string.
    pub fn is_given(&self, name: &str) -> bool {
        self.fields.get(name).is_some_and(|value| !value.is_null() && value != "")
    }

    /// Drops the other fields unread.
    pub fn keep_only(&mut self, is_kept: impl Fn(&str) -> bool) {
        self.fields.retain(|name, _| is_kept(name));
    }

    /// Refuses a field that is left, unless the dialect ignores those.
    pub fn finish(&self) -> Result<(), Invalid> {
        match self.fields.keys().next() {
            Some(name) if self.dialect != Dialect::ElasticJob => Err(unknown_field(name, &self.known)),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::job::Job;

    fn read(job: Value, dialect: Dialect) -> Result<Job, String> {
        Input::of(job, dialect).and_then(Input::read).map_err(|error| error.to_string())
    }

    #[test]
    fn a_mistake_is_named_with_its_path_and_what_was_expected() {
        for (job, message) in [
            (json!({ "timout": "1s" }), "timout: is not a known field; did you mean timeout?"),
            (
                json!({ "gpuCount": 1 }),
                "gpuCount: is not a known field; ask for GPUs with uses, as in {gpu: 1}",
            ),
            (json!({ "schedule": "@daily" }), "schedule: is not a known field; did you mean cron?"),
            (json!({ "xyz": 1 }), "xyz: is not a known field; leave it out"),
            (json!({ "retry": { "dealy": "1s" } }), "retry.dealy: is not a known field; did you mean delay?"),
            (json!({ "retry": 3 }), "retry: must be an object, not 3"),
            (json!({ "retry": "3" }), r#"retry: must be an object, not "3""#),
            (json!({ "timeout": 30 }), r#"timeout: must be a duration such as "30s", not 30"#),
            (json!({ "cpuCount": "1" }), r#"cpuCount: must be a number, not "1""#),
            (json!({ "keepRuns": 1.5 }), "keepRuns: must be a whole number, not 1.5"),
            (json!({ "keepRuns": -1 }), "keepRuns: must not be negative, and is -1"),
            (json!({ "keepRuns": 1_u64 << 32 }), "keepRuns: 4294967296 is too large"),
            (json!({ "gang": "yes" }), r#"gang: must be true or false, not "yes""#),
            (json!({ "dst": "x" }), r#"dst: must be shift or skip, not "x""#),
            (json!({ "env": { "A": ["secret"] } }), "env.A: must be a string"),
            (json!({ "after": ["a", { "on": "failed" }] }), "after[1].job: is required"),
            (json!({ "after": [1] }), "after[0]: must be a name, or an object with job and on, not 1"),
            (json!({ "command": 1 }), "command: must be a string or an array of strings, not 1"),
        ] {
            assert_eq!(read(job, Dialect::V1).unwrap_err(), message);
        }
    }

    #[test]
    fn null_is_absent_one_item_is_a_list_and_what_is_only_shown_is_ignored() {
        let sent =
            json!({ "cron": null, "excludeDates": "2027-01-01", "env": { "A": 1, "B": null }, "status": 7 });
        let job = json!(read(sent, Dialect::V1).unwrap());
        assert_eq!(job, json!({ "env": { "A": "1" }, "excludeDates": ["2027-01-01"] }));
    }

    #[test]
    fn elasticjobs_dialect_takes_text_for_numbers_and_ignores_unknown_fields() {
        let sent = json!({ "cpuCount": " 0.5", "failover": "TRUE", "jobParameter": 7, "colour": "red" });
        let job = json!(read(sent, Dialect::ElasticJob).unwrap());
        assert_eq!(job, json!({ "cpuCount": 0.5, "failover": true, "jobParameter": "7" }));
    }
}
