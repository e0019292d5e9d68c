//! What differs between two definitions, for `apply` and the audit trail. No secret is shown.

use std::collections::BTreeSet;

use belfry_common::proto::{self, AppRecord, JobSpec};
use belfry_common::secret::MASK;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::alert::AlertRule;
use crate::app::App;
use crate::job::{Job, SWITCHES};

/// One field that differs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Change {
    /// Its name, with dots for a nested one, such as `retry.delay`.
    pub field: String,
    /// Its value before, or null if it was not set. A secret is masked.
    pub from: Value,
    /// Its value after, or null if it is not set. A secret is masked.
    pub to: Value,
}

/// The fields that differ.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Changes(#[schema(inline)] pub Vec<Change>);

/// A definition at one moment. The default stands for one that does not exist.
#[derive(Default, PartialEq)]
pub struct Snapshot {
    shown: Value,
    /// Null if nothing is ever masked.
    unmasked: Value,
}

impl Snapshot {
    /// For a reply that holds no secret.
    pub fn of(reply: &impl Serialize) -> Self {
        Self { shown: json!(reply), unmasked: Value::Null }
    }

    pub fn of_job(spec: &JobSpec, disabled: bool) -> Self {
        let job = Job::unmasked(spec, disabled);
        Self { unmasked: json!(job), shown: json!(job.masked()) }
    }

    pub fn of_app(record: &AppRecord) -> Self {
        Self { shown: json!(App::of(record)), unmasked: json!(App::unmasked(record)) }
    }

    pub fn of_rule(rule: &proto::AlertRule) -> Self {
        Self { shown: json!(AlertRule::of(rule)), unmasked: json!(AlertRule::unmasked(rule)) }
    }

    pub fn exists(&self) -> bool {
        !self.shown.is_null()
    }

    /// Of a definition that is made or deleted, only what is set is listed.
    pub fn changes_to(&self, after: &Self) -> Changes {
        let mut changes = Vec::new();
        compare("", &self.shown, &after.shown, &mut changes);
        if self.exists() && after.exists() {
            let listed: BTreeSet<_> = changes.iter().map(|change| change.field.clone()).collect();
            let mut unmasked = Vec::new();
            compare("", &self.unmasked, &after.unmasked, &mut unmasked);
            let hidden = unmasked.into_iter().filter(|change| !listed.contains(&change.field));
            changes.extend(hidden.map(|Change { field, .. }| Change {
                field,
                from: MASK.into(),
                to: MASK.into(),
            }));
        }
        Changes(changes)
    }
}

impl Changes {
    /// For an action that changes no definition: its arguments, as fields that became set.
    pub fn setting(arguments: &impl Serialize) -> Self {
        Snapshot::default().changes_to(&Snapshot::of(arguments))
    }
}

fn compare(path: &str, before: &Value, after: &Value, found: &mut Vec<Change>) {
    let is_nested = |value: &Value| value.is_object() || value.is_null();
    let is_on_by_default = path == "update.rollback";
    let is_unset = |value: &Value| value.is_null() || *value == is_on_by_default || *value == json!([]);
    let is_switched = SWITCHES.contains(&path)
        && [before, after].contains(&&json!({}))
        && [before, after].contains(&&Value::Null);
    if is_nested(before) && is_nested(after) && !is_switched {
        let mut seen = BTreeSet::new();
        let names = [after, before].into_iter().filter_map(Value::as_object).flat_map(|fields| fields.keys());
        for name in names.filter(|name| seen.insert(*name)) {
            let dot = if path.is_empty() { "" } else { "." };
            compare(&format!("{path}{dot}{name}"), &before[name], &after[name], found);
        }
    } else if before != after && !(is_unset(before) && is_unset(after)) {
        found.push(Change { field: path.to_owned(), from: before.clone(), to: after.clone() });
    }
}
