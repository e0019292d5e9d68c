//! Putting a caller's change in the audit trail, in the same commit as the change.

use belfry_api::access::{Principal, Secret};
use belfry_api::calendar::Calendar;
use belfry_api::difference::{Change, Changes, Snapshot};
use belfry_api::group::Group;
use belfry_api::resource::Resource;
use belfry_api::run::Run;
use belfry_api::values::{TextMap, Time};
use belfry_common::id::RunId;
use belfry_common::proto::{AuditRecord, Named, PrincipalKind, shorten};
use serde::Serialize;

use crate::api::caller::Caller;
use crate::api::error::{ApiError, Reply};
use crate::api::services::Services;
use crate::core::Core;
use crate::core::run_json::to_json;

const MAX_VALUE_BYTES: usize = 300;
const MAX_FIELDS: usize = 40;

/// What is changed.
#[derive(Clone)]
pub enum Subject {
    Job(String),
    App(String),
    Group(String),
    Resource(String),
    Calendar(String),
    Secret(String),
    Alert(String),
    Principal(PrincipalKind, String),
    Agent(String),
    /// With its group, since only the history may have it.
    Run(RunId, String),
    /// `NAMESPACE/JOB`.
    Lite(String),
    DeadLetters,
    Cluster,
}

/// The action that becomes `create` or `update`.
pub const PUT: &str = "put";

#[derive(Default, PartialEq)]
struct Look {
    definition: Snapshot,
    group: String,
    /// Of a job.
    revision: Option<u64>,
}

/// The fields of a run that `PATCH` can change.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct EditableRun {
    scheduled_at: Time,
    parameter: Option<String>,
    tenant: Option<String>,
    correlation_id: Option<String>,
    external_id: Option<String>,
    labels: TextMap,
}

impl Services {
    pub async fn change<T: Send + 'static, E: Into<ApiError>>(
        &self,
        caller: Caller,
        action: &'static str,
        subject: Subject,
        change: impl FnOnce(&mut Core) -> Result<T, E> + Send + 'static,
    ) -> Reply<T> {
        self.act(&caller.clone(), move |core| caller.does(core, action, subject, change).map_err(Into::into))
            .await?
    }
}

impl Caller {
    pub fn does<T, E>(
        &self,
        core: &mut Core,
        action: &str,
        subject: Subject,
        change: impl FnOnce(&mut Core) -> Result<T, E>,
    ) -> Result<T, E> {
        let before = subject.look(core);
        let outcome = change(core)?;
        let after = subject.look(core);
        if action == PUT && before.revision.is_some() && before == after {
            return Ok(outcome);
        }
        let action = match action {
            PUT | "setPassword" if !before.definition.exists() => "create",
            PUT => "update",
            other => other,
        };
        let changes = before.definition.changes_to(&after.definition);
        let group = if after.definition.exists() { after.group } else { before.group };
        self.record(core, action, subject, group, changes);
        Ok(outcome)
    }

    pub fn record(&self, core: &mut Core, action: &str, subject: Subject, group: String, changes: Changes) {
        core.audit(self.audit_entry(action, subject, group, changes));
    }

    pub fn audit_entry(
        &self,
        action: &str,
        subject: Subject,
        group: String,
        Changes(mut changes): Changes,
    ) -> AuditRecord {
        changes.truncate(MAX_FIELDS);
        for change in &mut changes {
            change.field = shorten(std::mem::take(&mut change.field), MAX_VALUE_BYTES);
            shorten_to_difference(change);
        }
        let (kind, name) = subject.into_names();
        let (actor, changes) = (self.name.clone(), to_json(&changes));
        let actor_kind = self.kind.name().to_owned();
        AuditRecord {
            actor,
            actor_kind,
            action: action.into(),
            kind: kind.into(),
            name,
            group,
            changes,
            ..Default::default()
        }
    }
}

/// Keeps the part of long values in which they differ, with a little before and after it.
fn shorten_to_difference(change: &mut Change) {
    const CONTEXT_BYTES: usize = 40;
    let [from, to] = [&change.from, &change.to]
        .map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned));
    if from.len().max(to.len()) <= MAX_VALUE_BYTES {
        return;
    }
    let same_start = from.bytes().zip(to.bytes()).take_while(|(one, other)| one == other).count();
    let from_end = from.bytes().rev().zip(to.bytes().rev()).take(from.len().min(to.len()) - same_start);
    let same_end = from_end.take_while(|(one, other)| one == other).count();
    for (value, text) in [(&mut change.from, from), (&mut change.to, to)] {
        let start = text.floor_char_boundary(same_start.saturating_sub(CONTEXT_BYTES));
        let end = text.ceil_char_boundary(text.len() - same_end.saturating_sub(CONTEXT_BYTES));
        if text.len() > MAX_VALUE_BYTES {
            let [before, after] = [start > 0, end < text.len()].map(|is_cut| if is_cut { "…" } else { "" });
            *value =
                format!("{before}{}{after}", shorten(text[start..end].to_owned(), MAX_VALUE_BYTES)).into();
        }
    }
}

impl Subject {
    pub fn into_names(self) -> (&'static str, String) {
        match self {
            Self::Job(name) => ("job", name),
            Self::App(name) => ("app", name),
            Self::Group(name) => ("group", name),
            Self::Resource(name) => ("resource", name),
            Self::Calendar(name) => ("calendar", name),
            Self::Secret(name) => ("secret", name),
            Self::Alert(name) => ("alert", name),
            Self::Principal(kind, name) => (kind.name(), name),
            Self::Agent(name) => ("agent", name),
            Self::Run(id, _) => ("run", id.to_string()),
            Self::Lite(name) => ("lite", name),
            Self::DeadLetters => ("deadLetters", String::new()),
            Self::Cluster => ("cluster", String::new()),
        }
    }

    fn look(&self, core: &Core) -> Look {
        let plain = |definition| Look { definition, ..Look::default() };
        let found = match self {
            Self::Job(name) => core.job(name).ok().map(|job| Look {
                definition: Snapshot::of_job(job.definition.spec(), job.disabled),
                group: job.definition.spec().group.clone(),
                revision: Some(job.revision),
            }),
            Self::Secret(name) => core.secret(name).ok().map(|secret| Look {
                group: secret.group.clone(),
                ..plain(Snapshot::of(&Secret::of(secret)))
            }),
            Self::App(name) => core.app(name).ok().map(|app| Look {
                group: app.spec.as_ref().map(|spec| spec.group.clone()).unwrap_or_default(),
                ..plain(Snapshot::of_app(&app))
            }),
            Self::Group(name) => {
                core.group(name).ok().map(|group| plain(Snapshot::of(&Group::of(&group.spec))))
            }
            Self::Resource(name) => {
                core.resource_spec(name).ok().map(|spec| plain(Snapshot::of(&Resource::of(spec))))
            }
            Self::Calendar(name) => {
                core.calendar(name).ok().map(|spec| plain(Snapshot::of(&Calendar::of(spec))))
            }
            Self::Alert(name) => core
                .alert_rule(name)
                .ok()
                .map(|rule| Look { group: rule.group().to_owned(), ..plain(Snapshot::of_rule(rule)) }),
            Self::Principal(kind, name) => core
                .access()
                .principal(*kind, name)
                .ok()
                .map(|record| plain(Snapshot::of(&Principal::of(record)))),
            Self::Run(id, group) => {
                let editable = core.run_summary(*id).map(|run| {
                    let Run { scheduled_at, parameter, tenant, correlation_id, external_id, labels, .. } =
                        Run::summary(&run);
                    Snapshot::of(&EditableRun {
                        scheduled_at,
                        parameter,
                        tenant,
                        correlation_id,
                        external_id,
                        labels,
                    })
                });
                Some(Look { group: group.clone(), ..plain(editable.unwrap_or_default()) })
            }
            Self::Agent(_) | Self::Lite(_) | Self::DeadLetters | Self::Cluster => None,
        };
        found.unwrap_or_default()
    }
}
