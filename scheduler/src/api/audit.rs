//! Putting a caller's change in the audit trail, in the same commit as the change.

use belfry_common::id::RunId;
use belfry_common::proto::{AuditRecord, Named, PrincipalKind, shorten};
use serde_json::{Value, json};

use super::access::Caller;
use super::json::alert_rule::show_rule;
use super::json::app::v1_app;
use super::json::difference::{Unmasked, difference};
use super::json::group::group_definition;
use super::json::job_output::job_definition;
use super::v1::{show_principal, show_secret};
use super::{ApiError, Reply, Services};
use crate::core::Core;

const MAX_VALUE_BYTES: usize = 300;
const MAX_FIELDS: usize = 40;

/// What is changed.
#[derive(Clone)]
pub enum Subject {
    Job(String),
    App(String),
    Group(String),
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
    shown: Value,
    group: String,
    unmasked: Unmasked,
    /// Of a job.
    revision: Option<u64>,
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
            PUT | "setPassword" if before.shown.is_null() => "create",
            PUT => "update",
            other => other,
        };
        let changes = before.unmasked.complete(&after.unmasked, difference(&before.shown, &after.shown));
        self.record(
            core,
            action,
            subject,
            if after.shown.is_null() { before.group } else { after.group },
            changes,
        );
        Ok(outcome)
    }

    pub fn record(
        &self,
        core: &mut Core,
        action: &str,
        subject: Subject,
        group: String,
        changes: Vec<Value>,
    ) {
        core.audit(self.audit_entry(action, subject, group, changes));
    }

    pub fn audit_entry(
        &self,
        action: &str,
        subject: Subject,
        group: String,
        mut changes: Vec<Value>,
    ) -> AuditRecord {
        changes.truncate(MAX_FIELDS);
        for value in
            changes.iter_mut().filter_map(Value::as_object_mut).flat_map(|change| change.values_mut())
        {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            if text.len() > MAX_VALUE_BYTES {
                *value = shorten(text, MAX_VALUE_BYTES).into();
            }
        }
        let (kind, name) = subject.into_names();
        let (actor, changes) = (self.name.clone(), json!(changes).to_string());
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

impl Subject {
    pub fn into_names(self) -> (&'static str, String) {
        match self {
            Self::Job(name) => ("job", name),
            Self::App(name) => ("app", name),
            Self::Group(name) => ("group", name),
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
        let plain = |shown: Option<Value>| Look { shown: shown.unwrap_or_default(), ..Look::default() };
        match self {
            Self::Job(name) => core.job(name).map_or_else(
                |_| Look::default(),
                |job| Look {
                    shown: job_definition(job.definition.spec(), job.disabled),
                    group: job.definition.spec().group.clone(),
                    unmasked: Unmasked::of_job(job.definition.spec()),
                    revision: Some(job.revision),
                },
            ),
            Self::Secret(name) => {
                let secret = core.secret(name).ok();
                Look {
                    group: secret.map(|secret| secret.group.clone()).unwrap_or_default(),
                    ..plain(secret.map(show_secret))
                }
            }
            Self::App(name) => core.app(name).map_or_else(
                |_| Look::default(),
                |app| Look { unmasked: Unmasked::of_app(&app), ..plain(Some(v1_app(&app))) },
            ),
            Self::Group(name) => plain(core.group(name).ok().map(|group| group_definition(&group.spec))),
            Self::Alert(name) => core.alert_rule(name).map_or_else(
                |_| Look::default(),
                |rule| Look { unmasked: Unmasked::of_rule(rule), ..plain(Some(show_rule(rule))) },
            ),
            Self::Principal(kind, name) => {
                plain(core.access().principal(*kind, name).ok().map(show_principal))
            }
            Self::Run(id, group) => {
                let editable = core.run_summary(*id).map(|run| {
                    let shown = crate::core::run_json::run_summary(&run);
                    let fields =
                        ["scheduledAt", "parameter", "tenant", "correlationId", "externalId", "labels"];
                    fields.into_iter().map(|field| (field, shown[field].clone())).collect()
                });
                Look { group: group.clone(), ..plain(editable) }
            }
            Self::Agent(_) | Self::Lite(_) | Self::DeadLetters | Self::Cluster => Look::default(),
        }
    }
}
