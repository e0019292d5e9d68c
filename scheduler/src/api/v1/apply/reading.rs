//! From a request's body to definitions, with all that is wrong with them.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use belfry_api::alert::AlertRule;
use belfry_api::app::App;
use belfry_api::calendar::Calendar;
use belfry_api::group::Group;
use belfry_api::input::{Dialect, Input};
use belfry_api::job::Job;
use belfry_api::resource::Resource;
use belfry_common::invalid::{Invalid, require};
use belfry_common::job::Definition;
use belfry_common::proto::AppSpec;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use super::changes::Stored;
use crate::api::caller::Caller;
use crate::api::error::{ApiError, Reply};
use crate::api::extract::{Body, MAX_BODY_BYTES};
use crate::artifacts::Artifacts;
use crate::core::Definitions;

/// The scheduler decides nothing else while it stores them.
const MAX_DEFINITIONS: usize = 20_000;
const MAX_ERRORS: usize = 100;

pub type Entries = BTreeMap<String, Input>;

/// What is wrong with the definitions, so that one call names it all.
#[derive(Default)]
pub struct Errors(pub Vec<ApiError>);

impl Errors {
    pub fn keep<T>(&mut self, outcome: Reply<T>) -> Option<T> {
        outcome.map_err(|error| self.0.extend((self.0.len() < MAX_ERRORS).then_some(error))).ok()
    }

    /// The first, with the others in it.
    pub fn finish(self) -> Reply<()> {
        let errors =
            Vec::from_iter(self.0.iter().filter(|_| self.0.len() > 1).map(|error| error.detail.clone()));
        self.0.into_iter().next().map_or(Ok(()), |first| Err(ApiError { errors, ..first }))
    }
}

pub fn read_entries(body: &Body, caller: &Caller, errors: &mut Errors) -> Reply<[Entries; 6]> {
    body.check_value_count()?;
    // Counted without being built, so that refusing too many takes no memory.
    let lists: BTreeMap<String, Option<Vec<IgnoredAny>>> = serde_json::from_str(&body.0).unwrap_or_default();
    let count: usize = lists.values().flatten().map(Vec::len).sum();
    require(count <= MAX_DEFINITIONS, "jobs", "is over the limit of 20,000 definitions at once")?;
    list_entries(body.json()?, caller, errors)
}

pub fn list_entries(manifest: Value, caller: &Caller, errors: &mut Errors) -> Reply<[Entries; 6]> {
    let mut fields = Input::of(manifest, Dialect::V1)?;
    let entries = [
        entries(&mut fields, "groups", "name", errors)?,
        entries(&mut fields, "resources", "name", errors)?,
        entries(&mut fields, "apps", "appName", errors)?,
        entries(&mut fields, "jobs", "jobName", errors)?,
        entries(&mut fields, "alerts", "name", errors)?,
        entries(&mut fields, "calendars", "name", errors)?,
    ];
    fields.finish()?;
    let [groups, resources, .., calendars] = entries.each_ref().map(BTreeMap::len);
    if groups + resources + calendars > 0 {
        caller.check("")?;
    }
    Ok(entries)
}

pub fn within(kind: &str, name: &str, error: ApiError) -> ApiError {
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
pub fn read_manifest(
    stored: &Stored,
    time_zone: &str,
    artifacts: Option<&Artifacts>,
    caller: &Caller,
    entries: [Entries; 6],
    errors: &mut Errors,
) -> Definitions {
    let [groups, resources, apps, jobs, alerts, calendars] = entries;
    Definitions {
        calendars: read_each("calendar", calendars, errors, |calendar: Calendar, name| {
            Ok(calendar.into_spec(name)?)
        }),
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
            artifacts.map(|artifacts| artifacts.check(&app)).transpose()?;
            Ok((app, disabled))
        }),
        jobs: read_each("job", jobs, errors, |job: Job, name| {
            let disabled = job.disabled;
            let stored = stored.jobs.get(name).map(|(job, _)| job.spec());
            let mut job = job.into_spec(name, time_zone, stored)?;
            caller.adopt(&mut job, stored)?;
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
