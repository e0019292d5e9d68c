//! Many definitions at once: all are checked against what the whole will be, and only then stored.

use std::collections::{BTreeMap, BTreeSet};

use belfry_common::invalid::{Invalid, require};
use belfry_common::job::Definition;
use belfry_common::proto::{AlertRule, AppSpec, GroupSpec, JobSpec, ResourceSpec};

use crate::core::monitoring::alerts::MAX_RULES;
use crate::core::placement::counts::MAX_RESOURCES;
use crate::core::placement::groups::MAX_GROUPS;
use crate::core::state::store_limits::Growth;
use crate::core::{Core, Refusal};

/// By name. Beside an app or a job is its disable flag, if that is to be set.
#[derive(Default)]
pub struct Definitions {
    pub groups: BTreeMap<String, GroupSpec>,
    pub apps: BTreeMap<String, (AppSpec, Option<bool>)>,
    pub jobs: BTreeMap<String, (Definition, Option<bool>)>,
    pub alerts: BTreeMap<String, AlertRule>,
    pub resources: BTreeMap<String, ResourceSpec>,
    pub calendars: BTreeMap<String, belfry_common::proto::CalendarSpec>,
}

impl Definitions {
    pub fn names(&self) -> Vec<super::owners::Named> {
        let Self { groups, apps, jobs, alerts, resources, calendars } = self;
        let lists: [(_, Vec<_>); 6] = [
            ("group", groups.keys().collect()),
            ("app", apps.keys().collect()),
            ("job", jobs.keys().collect()),
            ("alert", alerts.keys().collect()),
            ("resource", resources.keys().collect()),
            ("calendar", calendars.keys().collect()),
        ];
        lists
            .into_iter()
            .flat_map(|(kind, names)| names.into_iter().map(move |name| (kind, name.clone())))
            .collect()
    }

    /// Without a scheduler: a job that these do not define is taken to exist.
    pub fn check_cycles(&self) -> Result<(), Invalid> {
        let outside = JobSpec::default();
        order_jobs(self, |_| Some(&outside)).map(drop)
    }
}

impl Core {
    /// Gives the names of its jobs, each behind its upstream jobs.
    pub fn check_manifest(&self, manifest: &Definitions) -> Result<Vec<String>, Refusal> {
        let Definitions { groups, apps, jobs, alerts, resources, calendars } = manifest;
        let new_calendars = calendars.keys().filter(|name| self.calendar(name).is_err()).count();
        require(
            self.catalog.calendars.len() + new_calendars <= super::calendars::MAX_CALENDARS,
            "calendars",
            "would pass the limit of 1,000",
        )?;
        let new_groups = groups.keys().filter(|name| !self.placement.groups().contains_key(*name)).count();
        let new_rules =
            alerts.keys().filter(|name| !self.monitoring.alert_rules().contains_key(*name)).count();
        require(
            self.placement.groups().len() + new_groups <= MAX_GROUPS,
            "groups",
            "would pass the limit of 10,000",
        )?;
        require(
            self.monitoring.alert_rules().len() + new_rules <= MAX_RULES,
            "alerts",
            "would pass the limit of 200",
        )?;
        let counts = self.placement.fleet().counts().specs();
        let new_resources = resources.keys().filter(|name| !counts.contains_key(*name)).count();
        require(
            counts.len() + new_resources <= MAX_RESOURCES,
            "resources",
            "would pass the limit of 10,000",
        )?;
        if new_groups + new_rules + new_resources > 0
            || apps.keys().any(|name| !self.catalog.apps.contains_key(name))
        {
            self.check_store_space()?;
        }
        let stored_bytes = |name| self.catalog.find(name).map_or(0, |job| job.definition.size_bytes());
        let growth: usize =
            jobs.iter().map(|(name, (job, _))| job.size_bytes().saturating_sub(stored_bytes(name))).sum();
        if growth > 0 {
            self.check_store_space_for(Growth::once(growth))?;
        }
        for (name, group) in groups {
            group.validate().map_err(|error| error.of("group", name))?;
        }
        for (name, resource) in resources {
            resource.validate().map_err(|error| error.of("resource", name))?;
        }
        for (name, calendar) in calendars {
            self.check_users_of(calendar, |job| !jobs.contains_key(job))
                .map_err(|error| error.of("calendar", name))?;
        }
        for (name, rule) in alerts {
            rule.validate().map_err(|error| error.of("alert", name))?;
        }
        for (name, (app, _)) in apps {
            let checked =
                app.validate().and_then(|()| self.check_jobs_of(app, |job| !jobs.contains_key(job)));
            checked.map_err(|error| error.of("app", name))?;
        }
        for (name, (definition, _)) in jobs {
            self.check_job_among(definition.spec(), manifest).map_err(|refusal| match refusal {
                Refusal::Invalid(error) => error.of("job", name).into(),
                other => other,
            })?;
        }
        Ok(order_jobs(manifest, |name| Some(self.catalog.find(name).ok()?.spec()))?)
    }

    /// Against its app, which may be the manifest's.
    pub fn check_job_among(&self, spec: &JobSpec, manifest: &Definitions) -> Result<(), Refusal> {
        self.check_calendar_of(spec, spec.calendar_name().and_then(|name| manifest.calendars.get(name)))?;
        let coming = manifest.apps.get(spec.app()).map(|(app, _)| app);
        self.check_needs_of(spec, coming.or_else(|| Some(&self.catalog.app_of(spec)?.spec)))
    }

    /// All or nothing. An app that is as it was is not published again.
    pub fn apply_manifest(&mut self, manifest: Definitions) -> Result<(), Refusal> {
        let order = self.check_manifest(&manifest)?;
        let Definitions { groups, apps, mut jobs, alerts, resources, calendars } = manifest;
        for calendar in calendars.into_values() {
            self.store_calendar(calendar);
        }
        let (mut moves_agents, new_defaults) = (false, self.groups_with_other_isolation(groups.values()));
        for group in groups.into_values() {
            moves_agents |= self.placement.store_group(&mut self.tx, group);
        }
        if moves_agents {
            self.apply_reserved_agents();
        }
        self.apply_isolation_of(&new_defaults);
        for resource in resources.into_values() {
            self.placement.fleet_mut().define_resource(&mut self.tx, resource);
        }
        for (name, (app, disabled)) in apps {
            if self.catalog.apps.get(&name).is_none_or(|stored| stored.spec != app) {
                self.store_app(app);
            }
            if let Some(flag) = disabled {
                self.set_app_disabled(&name, flag).expect("it is stored");
            }
        }
        // In this order the stored jobs never form a cycle, not even for a moment.
        for (definition, disabled) in order.iter().filter_map(|name| jobs.remove(name)) {
            self.store_job(definition, disabled);
        }
        for rule in alerts.into_values() {
            self.put_alert_rule(rule).expect("it was checked");
        }
        Ok(())
    }
}

fn order_jobs<'a>(
    manifest: &'a Definitions,
    stored: impl Fn(&str) -> Option<&'a JobSpec>,
) -> Result<Vec<String>, Invalid> {
    let coming = |name: &str| manifest.jobs.get(name).map(|(job, _)| job.spec()).or_else(|| stored(name));
    let mut stack: Vec<(&JobSpec, bool)> =
        manifest.jobs.values().map(|(job, _)| (job.spec(), false)).collect();
    let (mut on_path, mut done, mut order) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
    while let Some((job, has_its_upstream)) = stack.pop() {
        if has_its_upstream {
            on_path.remove(&job.name);
            done.insert(&job.name);
            order.push(job.name.clone());
        } else if !done.contains(&job.name) {
            on_path.insert(&job.name);
            stack.push((job, true));
            for name in job.after.iter().map(|upstream| &upstream.job) {
                let was_named =
                    || stored(&job.name).is_some_and(|old| old.after.iter().any(|own| own.job == *name));
                let problem = match coming(name) {
                    Some(_) if on_path.contains(name) => {
                        format!("coming after job '{name}' would be a cycle")
                    }
                    None if !was_named() => format!("there is no job '{name}'"),
                    upstream => {
                        stack.extend(upstream.map(|upstream| (upstream, false)));
                        continue;
                    }
                };
                return Err(Invalid::new("after", problem).of("job", &job.name));
            }
        }
    }
    Ok(order)
}
