//! `/api/v1/apply`: many definitions, all or none.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::State;
use belfry_common::invalid::{Invalid, require};
use belfry_common::job::Definition;
use belfry_common::proto::{AppRecord, AppSpec};
use serde_json::{Value, json};

use crate::api::access::Caller;
use crate::api::audit::Subject;
use crate::api::extract::{Body, Query};
use crate::api::json::alert_rule::{read_rule, show_rule};
use crate::api::json::app::{read_app, v1_app};
use crate::api::json::difference::{Unmasked, difference};
use crate::api::json::group::{group_definition, read_group};
use crate::api::json::job_input::read_v1_job;
use crate::api::json::job_output::job_definition;
use crate::api::json::{Dialect, Fields};
use crate::api::{ApiError, Reply, Services, Shared};
use crate::core::{Core, Manifest};

/// The scheduler decides nothing else while it checks them.
const MAX_DEFINITIONS: usize = 20_000;

type Entries = BTreeMap<String, Fields>;

struct Change {
    subject: Subject,
    group: String,
    action: &'static str,
    fields: Vec<Value>,
}

/// Store many definitions, all or none, and say what differs
#[utoipa::path(
    post, path = "/api/v1/apply",
    params(("dryRun" = Option<bool>, Query)),
    request_body = ref("Manifest"),
    responses((status = 200, body = ref("Applied"))),
)]
pub async fn apply(State(services): Shared, caller: Caller, Query(mut query): Query, body: Body) -> Reply {
    let is_dry_run = query.flag("dryRun")?.unwrap_or(false);
    query.finish()?;
    let mut fields = Fields::of(body.json()?, Dialect::V1)?;
    let entries = [
        entries(&mut fields, "groups", "name")?,
        entries(&mut fields, "apps", "appName")?,
        entries(&mut fields, "jobs", "jobName")?,
        entries(&mut fields, "alerts", "name")?,
    ];
    fields.finish()?;
    let [groups, apps, jobs, alerts] = entries.each_ref().map(BTreeMap::len);
    require(
        groups + apps + jobs + alerts <= MAX_DEFINITIONS,
        "jobs",
        "is over the limit of 20,000 definitions at once",
    )?;
    if groups + apps + alerts > 0 {
        caller.check("")?;
    }
    let apply = services.driver.change({
        let services = services.clone();
        move |core| -> Reply<Vec<Value>> {
            let manifest = read_manifest(core, &services, &caller, entries)?;
            let changes = changes_of(core, &manifest);
            if is_dry_run {
                drop(core.check_manifest(&manifest)?)
            } else {
                core.apply_manifest(manifest)?
            }
            let show = |Change { subject, group, action, fields }| {
                let (kind, name) = subject.clone().into_names();
                let shown = json!({ "kind": kind, "name": name, "action": action, "changes": fields });
                if !is_dry_run && action != "none" {
                    caller.record(core, action, subject, group, fields);
                }
                shown
            };
            Ok(changes.into_iter().map(show).collect())
        }
    });
    Ok(Json(json!({ "dryRun": is_dry_run, "items": apply.await?? })))
}

fn entries(manifest: &mut Fields, list: &'static str, name_field: &'static str) -> Result<Entries, Invalid> {
    let mut entries = Entries::new();
    for (index, item) in manifest.list(list, Ok)?.into_iter().enumerate() {
        let place = format!("{list}[{index}]");
        let mut fields =
            Fields::of(item, Dialect::V1).map_err(|_| Invalid::new(&place, "must be an object"))?;
        let name = fields
            .text(name_field)
            .and_then(|name| name.ok_or_else(|| Invalid::new(name_field, "is required")));
        let name = name.map_err(|error| error.within(&place))?;
        require(!entries.contains_key(&name), &place, &format!("'{name}' is defined twice"))?;
        entries.insert(name, fields);
    }
    Ok(entries)
}

fn read_manifest(
    core: &Core,
    services: &Services,
    caller: &Caller,
    entries: [Entries; 4],
) -> Reply<Manifest> {
    let [groups, apps, jobs, alerts] = entries;
    Ok(Manifest {
        groups: read_each("group", groups, |fields, name| Ok(read_group(fields, name)?))?,
        apps: read_each("app", apps, |fields, name| {
            let (disabled, stored) = (fields.flag("disabled")?, core.app(name).ok().and_then(|app| app.spec));
            let app = read_app(fields, AppSpec::named(name), stored.as_ref())?;
            Ok(services.artifacts.check(&app).map(|()| (app, disabled))?)
        })?,
        jobs: read_each("job", jobs, |fields, name| {
            let (disabled, stored) = (fields.flag("disabled")?, core.job(name).ok());
            let mut job = read_v1_job(
                fields,
                name,
                &services.time_zone,
                stored.as_ref().map(|job| job.definition.spec()),
            )?;
            caller.adopt(core, &mut job)?;
            Ok((Definition::validate(job)?, disabled))
        })?,
        alerts: read_each("alert", alerts, |fields, name| {
            Ok(read_rule(fields, name, core.alert_rule(name).ok())?)
        })?,
    })
}

fn read_each<T>(
    kind: &str,
    entries: Entries,
    read: impl Fn(&mut Fields, &str) -> Reply<T>,
) -> Reply<BTreeMap<String, T>> {
    let read = |(name, mut fields): (String, Fields)| match read(&mut fields, &name) {
        Ok(definition) => Ok((name, definition)),
        Err(error) => Err(ApiError { detail: format!("{kind} '{name}': {}", error.detail), ..error }),
    };
    entries.into_iter().map(read).collect()
}

fn changes_of(core: &Core, manifest: &Manifest) -> Vec<Change> {
    let groups = manifest.groups.iter().map(|(name, group)| {
        compare(
            Subject::Group(name.clone()),
            core.group(name).ok().map(|old| old.spec).as_ref(),
            group,
            group_definition,
            |_| Unmasked::default(),
        )
    });
    let apps = manifest.apps.iter().map(|(name, (app, disabled))| {
        let old = core.app(name).ok();
        let mut new = AppRecord { spec: Some(app.clone()), ..old.clone().unwrap_or_default() };
        new.disabled = disabled.unwrap_or(new.disabled);
        compare(Subject::App(name.clone()), old.as_ref(), &new, v1_app, Unmasked::of_app)
    });
    let jobs = manifest.jobs.iter().map(|(name, (job, disabled))| {
        let stored = core.job(name).ok();
        let old = stored.as_ref().map(|old| (old.definition.spec(), old.disabled));
        let new = (job.spec(), disabled.or(old.map(|(_, disabled)| disabled)).unwrap_or(false));
        let change = compare(
            Subject::Job(name.clone()),
            old.as_ref(),
            &new,
            |(job, disabled)| job_definition(job, *disabled),
            |(job, _)| Unmasked::of_job(job),
        );
        Change { group: job.spec().group.clone(), ..change }
    });
    let alerts = manifest.alerts.iter().map(|(name, rule)| {
        compare(Subject::Alert(name.clone()), core.alert_rule(name).ok(), rule, show_rule, Unmasked::of_rule)
    });
    groups.chain(apps).chain(jobs).chain(alerts).collect()
}

fn compare<T: PartialEq>(
    subject: Subject,
    old: Option<&T>,
    new: &T,
    show: impl Fn(&T) -> Value,
    unmasked: impl Fn(&T) -> Unmasked,
) -> Change {
    let (action, fields) = match old {
        Some(old) if old == new => ("none", Vec::new()),
        Some(old) => ("update", unmasked(old).complete(&unmasked(new), difference(&show(old), &show(new)))),
        None => ("create", difference(&Value::Null, &show(new))),
    };
    Change { subject, group: String::new(), action, fields }
}
