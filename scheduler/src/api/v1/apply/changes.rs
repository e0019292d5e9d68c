//! How a manifest differs from what is stored.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use belfry_api::calendar::Calendar;
use belfry_api::difference::{Changes, Snapshot};
use belfry_api::group::Group;
use belfry_api::resource::Resource;
use belfry_common::job::Definition;
use belfry_common::proto::{self, AppRecord, CalendarSpec, GroupSpec, JobSpec, ResourceSpec};

use crate::api::audit::Subject;
use crate::core::{Core, Definitions};

/// Of the groups, the resources, the apps, the jobs, the alert rules and the calendars.
pub type Names = [Vec<String>; 6];

/// What there is already under the names in a manifest.
#[derive(Default)]
pub struct Stored {
    pub calendars: BTreeMap<String, CalendarSpec>,
    pub groups: BTreeMap<String, GroupSpec>,
    pub resources: BTreeMap<String, ResourceSpec>,
    pub apps: BTreeMap<String, AppRecord>,
    /// Each with its disable flag.
    pub jobs: BTreeMap<String, (Arc<Definition>, bool)>,
    pub alerts: BTreeMap<String, proto::AlertRule>,
}

pub struct Change {
    pub subject: Subject,
    pub group: String,
    pub action: &'static str,
    pub fields: Changes,
}

impl Stored {
    pub fn read(core: &Core, [groups, resources, apps, jobs, alerts, calendars]: &Names) -> Self {
        fn each<T>(names: &[String], find: impl Fn(&str) -> Option<T>) -> BTreeMap<String, T> {
            names.iter().filter_map(|name| find(name).map(|found| (name.clone(), found))).collect()
        }
        Self {
            groups: each(groups, |name| Some(core.group(name).ok()?.spec)),
            resources: each(resources, |name| core.resource_spec(name).ok().cloned()),
            apps: each(apps, |name| core.app(name).ok()),
            jobs: each(jobs, |name| core.stored_job(name).map(|(job, disabled)| (job.clone(), disabled))),
            calendars: each(calendars, |name| core.calendar(name).ok().cloned()),
            alerts: each(alerts, |name| core.alert_rule(name).ok().cloned()),
        }
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        let identity = |(job, disabled): &(Arc<Definition>, bool)| (Arc::as_ptr(job), *disabled);
        self.jobs.values().map(identity).eq(other.jobs.values().map(identity))
            && (&self.groups, &self.apps, &self.alerts) == (&other.groups, &other.apps, &other.alerts)
            && (&self.resources, &self.calendars) == (&other.resources, &other.calendars)
    }
}

pub fn changes_of(stored: &Stored, manifest: &Definitions) -> impl Iterator<Item = Change> {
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
        let spec = with_days_of(job.spec(), old.map(|(old, _)| old));
        let new = (&*spec, disabled.or(old.map(|(_, disabled)| disabled)).unwrap_or(false));
        let change = compare(Subject::Job(name.clone()), old.as_ref(), &new, |(job, disabled)| {
            Snapshot::of_job(job, *disabled)
        });
        Change { group: job.spec().group.clone(), ..change }
    });
    let alerts = manifest.alerts.iter().map(|(name, rule)| {
        let change = compare(Subject::Alert(name.clone()), stored.alerts.get(name), rule, Snapshot::of_rule);
        Change { group: rule.group().to_owned(), ..change }
    });
    let calendars = manifest.calendars.iter().map(|(name, calendar)| {
        compare(Subject::Calendar(name.clone()), stored.calendars.get(name), calendar, |own| {
            Snapshot::of(&Calendar::of(own))
        })
    });
    groups.chain(resources).chain(calendars).chain(apps).chain(jobs).chain(alerts)
}

/// A stored job holds a copy of its calendar, which is no difference.
fn with_days_of<'a>(new: &'a JobSpec, old: Option<&JobSpec>) -> Cow<'a, JobSpec> {
    let mut new = Cow::Borrowed(new);
    if let Some(old) =
        old.filter(|old| old.calendar_name().is_some() && old.calendar_name() == new.calendar_name())
    {
        new.to_mut().schedule.get_or_insert_default().calendar =
            old.schedule.as_ref().and_then(|own| own.calendar.clone());
    }
    new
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
