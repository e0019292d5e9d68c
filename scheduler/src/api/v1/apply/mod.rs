//! `/api/v1/apply`: many definitions, all or none.
//!
//! They are read and compared away from the core's thread, against a copy of what is stored. The core then
//! only checks that the copy still holds, and stores them.

mod changes;
mod offline;
mod pruning;
mod reading;
mod warnings;

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use belfry_api::manifest::{Applied, AppliedDefinition, ApplyQuery, Manifest};
use belfry_common::invalid::Invalid;
use belfry_common::proto::{AppRecord, AuditRecord};

pub use offline::{Findings, check_manifest};

use crate::api::caller::Caller;
use crate::api::error::{ApiError, Reply, forbidden};
use crate::api::extract::{Body, Query, aside_if};
use crate::api::services::{Services, Shared};
use crate::api::streamed::json_with_items;
use crate::core::run_json::to_json;
use crate::core::{Core, Definitions};
use changes::{Change, Stored, changes_of};
use pruning::Ownership;
use reading::{Entries, Errors, read_entries, read_manifest, within};
use warnings::{find_warnings, likely_mistake};

const MAX_TRIES: usize = 5;
struct Plan {
    manifest: Definitions,
    audit_entries: Vec<AuditRecord>,
    /// The reply's items, as JSON.
    items: Vec<String>,
}

/// Store many definitions, all or none, and say what differs
#[utoipa::path(
    post, path = "/api/v1/apply",
    params(ApplyQuery),
    request_body = Manifest,
    responses((status = 200, body = Applied)),
)]
pub async fn apply(
    State(services): Shared,
    caller: Caller,
    Query(query): Query,
    body: Body,
) -> Reply<Response> {
    let ApplyQuery { dry_run, owner, prune } = query.read()?;
    let (is_dry_run, ownership) = (dry_run.unwrap_or(false), Ownership::read(owner, prune)?);
    if !is_dry_run && !caller.admin {
        return Err(forbidden("only an admin may store definitions; others may ask for a dry run"));
    }
    for _ in 0..MAX_TRIES {
        let mut errors = Errors::default();
        let entries = aside_if(body.is_large(), || read_entries(&body, &caller, &mut errors))?;
        let names = Arc::new(entries.each_ref().map(|entries| entries.keys().cloned().collect()));
        let wanted = Arc::clone(&names);
        let stored = services.read_as(&caller, move |core| Stored::read(core, &wanted)).await?;
        let Plan { manifest, audit_entries, items } =
            aside_if(body.is_large(), || plan(&services, &caller, entries, &stored, &mut errors))?;
        let (manifest, warnings) = find_warnings(&services, &caller, manifest).await?;
        let repeats = body.repeated_fields().into_iter().map(|doubt| likely_mistake("request", "", doubt));
        let mut warnings = Vec::from_iter(repeats.chain(warnings));
        let (actor, ownership) = (caller.clone(), ownership.clone());
        let store = move |core: &mut Core| -> Reply<Option<_>> {
            if !Stored::read(core, &names).is_same_as(&stored) {
                return Ok(None);
            }
            for (name, (job, _)) in &manifest.jobs {
                let checked = actor.check_definition(core, job.spec());
                let checked = checked.and_then(|()| Ok(core.check_job_among(job.spec(), &manifest)?));
                // Its app may be one of the wrong definitions.
                if !names[2].iter().any(|app| app == job.spec().app() && !manifest.apps.contains_key(app)) {
                    errors.keep(checked.map_err(|error| within("job", name, error)));
                }
            }
            let is_unknown =
                |name: &String| names[3].binary_search(name).is_err() && core.stored_job(name).is_none();
            for (name, (job, _)) in &manifest.jobs {
                // One that it came after before may have been deleted since.
                let earlier = stored.jobs.get(name).map_or(&[][..], |(old, _)| &old.spec().after);
                let mut added = job
                    .spec()
                    .after
                    .iter()
                    .map(|own| &own.job)
                    .filter(|own| earlier.iter().all(|old| old.job != **own));
                if let Some(missing) = added.find(|own| is_unknown(own)) {
                    errors.keep::<()>(Err(Invalid::new("after", format!("there is no job '{missing}'"))
                        .of("job", name)
                        .into()));
                }
            }
            errors.finish()?;
            let mut claim = ownership.map(|own| own.claim(core, &actor, &manifest)).transpose()?;
            if is_dry_run {
                core.check_manifest(&manifest)?;
            } else {
                core.apply_manifest(manifest)?;
                for entry in audit_entries {
                    core.audit(entry);
                }
                if let Some(claim) = &mut claim {
                    claim.carry_out(core, &actor);
                }
            }
            Ok(Some(claim.unwrap_or_default()))
        };
        if let Some(claim) = services.act(&caller, store).await?? {
            let deletions = Vec::from_iter(claim.deletions().map(|item| to_json(&item)));
            warnings.extend(claim.warnings);
            let empty = Applied { dry_run: is_dry_run, warnings, items: Vec::new() };
            return Ok(json_with_items(&empty, items.into_iter().chain(deletions)));
        }
    }
    Err(ApiError::conflict("other calls keep changing these definitions, so nothing was stored; try again"))
}

/// Stores the jobs in the copy of a forecast, if the caller could store them or could as an admin.
pub fn suppose_jobs(
    copy: &mut Core,
    caller: &Caller,
    time_zone: &str,
    jobs: Vec<serde_json::Value>,
) -> Reply<()> {
    let mut errors = Errors::default();
    let entries = reading::list_entries(serde_json::json!({ "jobs": jobs }), caller, &mut errors)?;
    let stored = Stored::read(copy, &entries.each_ref().map(|entries| entries.keys().cloned().collect()));
    check_groups(caller, &stored)?;
    let manifest = read_manifest(&stored, time_zone, None, caller, entries, &mut errors);
    for (name, (job, _)) in &manifest.jobs {
        errors.keep(caller.check_definition(copy, job.spec()).map_err(|error| within("job", name, error)));
    }
    errors.finish()?;
    Ok(copy.apply_manifest(manifest)?)
}

fn plan(
    services: &Services,
    caller: &Caller,
    entries: [Entries; 6],
    stored: &Stored,
    errors: &mut Errors,
) -> Reply<Plan> {
    check_groups(caller, stored)?;
    let manifest =
        read_manifest(stored, &services.time_zone, Some(&services.artifacts), caller, entries, errors);
    let (mut audit_entries, mut items) = (Vec::new(), Vec::new());
    for Change { subject, group, mut action, mut fields } in changes_of(stored, &manifest) {
        // Otherwise a guest could try out guesses at a value that is masked.
        if !caller.admin && action == "update" {
            fields.0.retain(|change| change.from != change.to);
            action = if fields.0.is_empty() { "none" } else { action };
        }
        let (kind, name) = subject.clone().into_names();

        let item =
            AppliedDefinition { kind: kind.to_owned(), name, action: action.to_owned(), changes: fields };
        items.push(to_json(&item));
        if action != "none" {
            audit_entries.push(caller.audit_entry(action, subject, group, item.changes));
        }
    }
    Ok(Plan { manifest, audit_entries, items })
}

/// Reading a job against another group's would tell of that one's variables.
fn check_groups(caller: &Caller, stored: &Stored) -> Reply<()> {
    for (name, (job, _)) in &stored.jobs {
        caller.check(&job.spec().group).map_err(|error| within("job", name, error))?;
    }
    for (name, app) in &stored.apps {
        caller.check(group_of(app)).map_err(|error| within("app", name, error))?;
    }
    for (name, rule) in &stored.alerts {
        caller.check(rule.group()).map_err(|error| within("alert", name, error))?;
    }
    Ok(())
}

fn group_of(app: &AppRecord) -> &str {
    app.spec.as_ref().map_or("", |spec| &spec.group)
}
