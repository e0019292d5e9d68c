//! `/api/v1/apply`: many definitions, all or none.
//!
//! They are read and compared away from the core's thread, against a copy of what is stored. The core then
//! only checks that the copy still holds, and stores them.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use belfry_api::alert::AlertRule;
use belfry_api::app::App;
use belfry_api::difference::{Changes, Snapshot};
use belfry_api::group::Group;
use belfry_api::input::{Dialect, Input};
use belfry_api::job::Job;
use belfry_api::manifest::{Applied, AppliedDefinition, ApplyQuery, Manifest, Warning};
use belfry_api::resource::Resource;
use belfry_api::run::Reason;
use belfry_common::invalid::{Invalid, require};
use belfry_common::job::Definition;
use belfry_common::proto::{self, AppRecord, AppSpec, AuditRecord, GroupSpec, ResourceSpec};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use crate::api::audit::Subject;
use crate::api::caller::Caller;
use crate::api::error::{ApiError, Reply};
use crate::api::extract::{Body, MAX_BODY_BYTES, Query, aside_if};
use crate::api::services::{Services, Shared};
use crate::api::streamed::json_in_chunks;
use crate::core::run_json::to_json;
use crate::core::{Core, Definitions};

/// The scheduler decides nothing else while it stores them.
const MAX_DEFINITIONS: usize = 20_000;
const MAX_TRIES: usize = 5;
const MAX_WARNINGS: usize = 100;
const MAX_ERRORS: usize = 100;
/// Each may be compared with every agent.
const JOBS_JUDGED_AT_ONCE: usize = 200;

type Entries = BTreeMap<String, Input>;
/// Of the groups, the resources, the apps, the jobs and the alert rules.
type Names = [Vec<String>; 5];

/// What there is already under the names in a manifest.
struct Stored {
    groups: BTreeMap<String, GroupSpec>,
    resources: BTreeMap<String, ResourceSpec>,
    apps: BTreeMap<String, AppRecord>,
    /// Each with its disable flag.
    jobs: BTreeMap<String, (Arc<Definition>, bool)>,
    alerts: BTreeMap<String, proto::AlertRule>,
}

/// What is wrong with the definitions, so that one call names it all.
#[derive(Default)]
struct Errors(Vec<ApiError>);

impl Errors {
    fn keep<T>(&mut self, outcome: Reply<T>) -> Option<T> {
        outcome.map_err(|error| self.0.extend((self.0.len() < MAX_ERRORS).then_some(error))).ok()
    }

    /// The first, with the others in it.
    fn finish(self) -> Reply<()> {
        let errors =
            Vec::from_iter(self.0.iter().filter(|_| self.0.len() > 1).map(|error| error.detail.clone()));
        self.0.into_iter().next().map_or(Ok(()), |first| Err(ApiError { errors, ..first }))
    }
}

struct Plan {
    manifest: Definitions,
    audit_entries: Vec<AuditRecord>,
    /// The reply's items, as JSON.
    items: Vec<String>,
}

impl Stored {
    fn read(core: &Core, [groups, resources, apps, jobs, alerts]: &Names) -> Self {
        fn each<T>(names: &[String], find: impl Fn(&str) -> Option<T>) -> BTreeMap<String, T> {
            names.iter().filter_map(|name| find(name).map(|found| (name.clone(), found))).collect()
        }
        Self {
            groups: each(groups, |name| Some(core.group(name).ok()?.spec)),
            resources: each(resources, |name| core.resource_spec(name).ok().cloned()),
            apps: each(apps, |name| core.app(name).ok()),
            jobs: each(jobs, |name| core.stored_job(name).map(|(job, disabled)| (job.clone(), disabled))),
            alerts: each(alerts, |name| core.alert_rule(name).ok().cloned()),
        }
    }

    fn is_same_as(&self, other: &Self) -> bool {
        let identity = |(job, disabled): &(Arc<Definition>, bool)| (Arc::as_ptr(job), *disabled);
        self.jobs.values().map(identity).eq(other.jobs.values().map(identity))
            && (&self.groups, &self.apps, &self.alerts) == (&other.groups, &other.apps, &other.alerts)
            && self.resources == other.resources
    }
}

struct Change {
    subject: Subject,
    group: String,
    action: &'static str,
    fields: Changes,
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
    let is_dry_run = query.read::<ApplyQuery>()?.dry_run.unwrap_or(false);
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
        let warnings = repeats.chain(warnings).collect();
        let actor = caller.clone();
        let store = move |core: &mut Core| -> Reply<bool> {
            if !Stored::read(core, &names).is_same_as(&stored) {
                return Ok(false);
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
            if is_dry_run {
                core.check_manifest(&manifest)?;
            } else {
                core.apply_manifest(manifest)?;
                for entry in audit_entries {
                    core.audit(entry);
                }
            }
            Ok(true)
        };
        if services.act(&caller, store).await?? {
            let empty = to_json(&Applied { dry_run: is_dry_run, warnings, items: Vec::new() });
            let opening = empty.strip_suffix("]}").expect("the items come last").to_owned();
            return Ok(json_in_chunks([opening].into_iter().chain(items).chain(["]}".to_owned()])));
        }
    }
    Err(ApiError::conflict("other calls keep changing these definitions, so nothing was stored; try again"))
}

/// Before the manifest is stored, so that a dry run says the same. Gives the manifest back.
async fn find_warnings(
    services: &Services,
    caller: &Caller,
    manifest: Definitions,
) -> Reply<(Definitions, Vec<Warning>)> {
    let reader = caller.clone();
    let doubt_names = move |core: &Core| {
        let groups = core.group_names(Some(&manifest), |group| reader.sees(group));
        let of_rule = |(name, rule): (&String, _)| {
            Some(likely_mistake("alert", name, core.doubt_alert_rule(rule, Some(&manifest), &groups)?))
        };
        let warnings = Vec::from_iter(manifest.alerts.iter().filter_map(of_rule));
        (manifest, groups, warnings)
    };
    let (mut manifest, groups, mut warnings) = services.driver.read(doubt_names).await?;
    for (name, (job, _)) in &manifest.jobs {
        let doubts = groups.doubt(&job.spec().group).into_iter().chain(job.doubts());
        warnings.extend(doubts.map(|doubt| likely_mistake("job", name, doubt)));
    }
    let names = Vec::from_iter(manifest.jobs.keys().cloned());
    for names in names.chunks(JOBS_JUDGED_AT_ONCE).map(<[String]>::to_vec) {
        let judge = move |core: &Core| {
            let warning = |job_name: String| {
                let reason = core.warning_for(manifest.jobs[&job_name].0.spec(), Some(&manifest))?;
                Some(Warning { kind: "job".to_owned(), name: job_name, reason: Reason::of(&reason) })
            };
            let found = Vec::from_iter(names.into_iter().filter_map(warning));
            (manifest, found)
        };
        let found;
        (manifest, found) = services.driver.read(judge).await?;
        warnings.extend(found);
        if warnings.len() >= MAX_WARNINGS {
            break;
        }
    }
    warnings.truncate(MAX_WARNINGS);
    Ok((manifest, warnings))
}

fn likely_mistake(kind: &str, name: &str, message: String) -> Warning {
    Warning { kind: kind.to_owned(), name: name.to_owned(), reason: Reason::likely_mistake(message) }
}

fn read_entries(body: &Body, caller: &Caller, errors: &mut Errors) -> Reply<[Entries; 5]> {
    body.check_value_count()?;
    // Counted without being built, so that refusing too many takes no memory.
    let lists: BTreeMap<String, Option<Vec<IgnoredAny>>> = serde_json::from_str(&body.0).unwrap_or_default();
    let count: usize = lists.values().flatten().map(Vec::len).sum();
    require(count <= MAX_DEFINITIONS, "jobs", "is over the limit of 20,000 definitions at once")?;
    let mut fields = Input::of(body.json()?, Dialect::V1)?;
    let entries = [
        entries(&mut fields, "groups", "name", errors)?,
        entries(&mut fields, "resources", "name", errors)?,
        entries(&mut fields, "apps", "appName", errors)?,
        entries(&mut fields, "jobs", "jobName", errors)?,
        entries(&mut fields, "alerts", "name", errors)?,
    ];
    fields.finish()?;
    let [groups, resources, ..] = entries.each_ref().map(BTreeMap::len);
    if groups + resources > 0 {
        caller.check("")?;
    }
    Ok(entries)
}

fn plan(
    services: &Services,
    caller: &Caller,
    entries: [Entries; 5],
    stored: &Stored,
    errors: &mut Errors,
) -> Reply<Plan> {
    // Reading a job against another group's would tell of that one's variables.
    for (name, (job, _)) in &stored.jobs {
        caller.check(&job.spec().group).map_err(|error| within("job", name, error))?;
    }
    for (name, app) in &stored.apps {
        caller.check(group_of(app)).map_err(|error| within("app", name, error))?;
    }
    for (name, rule) in &stored.alerts {
        caller.check(rule.group()).map_err(|error| within("alert", name, error))?;
    }
    let manifest = read_manifest(stored, services, caller, entries, errors);
    let (mut audit_entries, mut items) = (Vec::new(), Vec::new());
    for Change { subject, group, action, fields } in changes_of(stored, &manifest) {
        let (kind, name) = subject.clone().into_names();
        let comma = if items.is_empty() { "" } else { "," };
        let item =
            AppliedDefinition { kind: kind.to_owned(), name, action: action.to_owned(), changes: fields };
        items.push(format!("{comma}{}", to_json(&item)));
        if action != "none" {
            audit_entries.push(caller.audit_entry(action, subject, group, item.changes));
        }
    }
    Ok(Plan { manifest, audit_entries, items })
}

fn group_of(app: &AppRecord) -> &str {
    app.spec.as_ref().map_or("", |spec| &spec.group)
}

fn within(kind: &str, name: &str, error: ApiError) -> ApiError {
    ApiError { detail: format!("{kind} '{name}': {}", error.detail), ..error }
}

fn entries(
    manifest: &mut Input,
    list: &'static str,
    name_field: &'static str,
    errors: &mut Errors,
) -> Reply<Entries> {
    let mut entries = Entries::new();
    for (index, item) in manifest.field::<Vec<Value>>(list)?.into_iter().flatten().enumerate() {
        let place = format!("{list}[{index}]");
        let entry = read_entry(item, &place, name_field).and_then(|(name, fields)| {
            // As a job's `group` is.
            let name = if list == "groups" { name.trim().to_owned() } else { name };
            require(!entries.contains_key(&name), &place, &format!("'{name}' is defined twice"))?;
            Ok((name, fields))
        });
        entries.extend(errors.keep(entry));
    }
    Ok(entries)
}

fn read_entry(item: Value, place: &str, name_field: &'static str) -> Reply<(String, Input)> {
    if item.to_string().len() > MAX_BODY_BYTES {
        let detail = format!("{place}: is over the limit of 1 MiB for one definition");
        return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, detail));
    }
    let mut fields = Input::of(item, Dialect::File).map_err(|_| Invalid::new(place, "must be an object"))?;
    let problem = if fields.is_given("name") { "is required, in place of name" } else { "is required" };
    let name = fields
        .field::<String>(name_field)
        .and_then(|name| name.ok_or_else(|| Invalid::new(name_field, problem)));
    Ok((name.map_err(|error| error.within(place))?, fields))
}

/// Without the definitions that are wrong.
fn read_manifest(
    stored: &Stored,
    services: &Services,
    caller: &Caller,
    entries: [Entries; 5],
    errors: &mut Errors,
) -> Definitions {
    let [groups, resources, apps, jobs, alerts] = entries;
    Definitions {
        groups: read_each("group", groups, errors, |group: Group, name| {
            let group = group.into_spec(name)?;
            Ok(group.validate().map(|()| group)?)
        }),
        resources: read_each("resource", resources, errors, |resource: Resource, name| {
            let resource = resource.into_spec(name)?;
            Ok(resource.validate().map(|()| resource)?)
        }),
        apps: read_each("app", apps, errors, |app: App, name| {
            let disabled = app.disabled;
            let stored = stored.apps.get(name).and_then(|app| app.spec.as_ref());
            let mut app = app.apply_to(AppSpec::named(name), stored)?;
            caller.adopt_app(&mut app, stored)?;
            app.validate()?;
            services.artifacts.check(&app)?;
            Ok((app, disabled))
        }),
        jobs: read_each("job", jobs, errors, |job: Job, name| {
            let disabled = job.disabled;
            let mut job =
                job.into_spec(name, &services.time_zone, stored.jobs.get(name).map(|(job, _)| job.spec()))?;
            caller.adopt(&mut job)?;
            Ok((Definition::validate(job)?, disabled))
        }),
        alerts: read_each("alert", alerts, errors, |rule: AlertRule, name| {
            let mut rule = rule.into_spec(name, stored.alerts.get(name))?;
            caller.adopt_rule(&mut rule, stored.alerts.get(name))?;
            Ok(rule.validate().map(|()| rule)?)
        }),
    }
}

fn read_each<Sent: DeserializeOwned, T>(
    kind: &str,
    entries: Entries,
    errors: &mut Errors,
    convert: impl Fn(Sent, &str) -> Reply<T>,
) -> BTreeMap<String, T> {
    let read = |(name, input): (String, Input)| {
        let definition = input.read().map_err(ApiError::from).and_then(|sent| convert(sent, &name));
        errors
            .keep(definition.map_err(|error| within(kind, &name, error)))
            .map(|definition| (name, definition))
    };
    entries.into_iter().filter_map(read).collect()
}

fn changes_of(stored: &Stored, manifest: &Definitions) -> impl Iterator<Item = Change> {
    let groups = manifest.groups.iter().map(|(name, group)| {
        compare(Subject::Group(name.clone()), stored.groups.get(name), group, |group| {
            Snapshot::of(&Group::of(group))
        })
    });
    let resources = manifest.resources.iter().map(|(name, resource)| {
        compare(Subject::Resource(name.clone()), stored.resources.get(name), resource, |own| {
            Snapshot::of(&Resource::of(own))
        })
    });
    let apps = manifest.apps.iter().map(|(name, (app, disabled))| {
        let old = stored.apps.get(name).cloned();
        let mut new = AppRecord { spec: Some(app.clone()), ..old.clone().unwrap_or_default() };
        new.disabled = disabled.unwrap_or(new.disabled);
        Change {
            group: app.group.clone(),
            ..compare(Subject::App(name.clone()), old.as_ref(), &new, Snapshot::of_app)
        }
    });
    let jobs = manifest.jobs.iter().map(|(name, (job, disabled))| {
        let old = stored.jobs.get(name).map(|(old, disabled)| (old.spec(), *disabled));
        let new = (job.spec(), disabled.or(old.map(|(_, disabled)| disabled)).unwrap_or(false));
        let change = compare(Subject::Job(name.clone()), old.as_ref(), &new, |(job, disabled)| {
            Snapshot::of_job(job, *disabled)
        });
        Change { group: job.spec().group.clone(), ..change }
    });
    let alerts = manifest.alerts.iter().map(|(name, rule)| {
        let change = compare(Subject::Alert(name.clone()), stored.alerts.get(name), rule, Snapshot::of_rule);
        Change { group: rule.group().to_owned(), ..change }
    });
    groups.chain(resources).chain(apps).chain(jobs).chain(alerts)
}

fn compare<T: PartialEq>(
    subject: Subject,
    old: Option<&T>,
    new: &T,
    snapshot: impl Fn(&T) -> Snapshot,
) -> Change {
    let (action, fields) = match old {
        Some(old) if old == new => ("none", Changes::default()),
        Some(old) => ("update", snapshot(old).changes_to(&snapshot(new))),
        None => ("create", Snapshot::default().changes_to(&snapshot(new))),
    };
    Change { subject, group: String::new(), action, fields }
}
