//! Named calendars. Each job that names one holds a copy, so its schedule needs nothing else.

use std::ops::Bound;

use belfry_common::invalid::{Invalid, require};
use belfry_common::job::Definition;
use belfry_common::proto::{CalendarSpec, JobSpec};

use super::Catalog;
use crate::core::{Core, Refusal, Table, Tx};

pub(super) const MAX_CALENDARS: usize = 1000;

impl Catalog {
    pub fn calendars(&self) -> &Table<CalendarSpec> {
        &self.calendars
    }

    pub fn insert_calendar(&mut self, tx: &mut Tx, spec: CalendarSpec) {
        self.calendars.insert(tx, spec.name.clone(), spec);
    }
}

impl Core {
    pub fn calendar(&self, name: &str) -> Result<&CalendarSpec, Refusal> {
        self.catalog
            .calendars
            .get(name)
            .ok_or_else(|| Refusal::NotFound(format!("there is no calendar '{name}'")))
    }

    pub fn calendars_after(&self, name: &str) -> impl Iterator<Item = &CalendarSpec> {
        self.catalog
            .calendars
            .range::<str, _>((Bound::Excluded(name), Bound::Unbounded))
            .map(|(_, spec)| spec)
    }

    /// The schedules of its jobs go on from now, with the new days.
    pub fn put_calendar(&mut self, spec: CalendarSpec) -> Result<(), Refusal> {
        spec.validate()?;
        self.check_users_of(&spec, |_| true)?;
        if !self.catalog.calendars.contains_key(&spec.name) {
            require(
                self.catalog.calendars.len() < MAX_CALENDARS,
                "name",
                "there are 1,000 calendars, the limit",
            )?;
            self.check_store_space()?;
        }
        self.store_calendar(spec);
        Ok(())
    }

    pub(in crate::core) fn store_calendar(&mut self, spec: CalendarSpec) {
        if self.catalog.calendars.get(&spec.name) == Some(&spec) {
            return;
        }
        let users = self.catalog.names.values().map(|uid| &self.catalog[*uid].definition);
        let users =
            Vec::from_iter(users.filter(|job| job.spec().calendar_name() == Some(&spec.name)).cloned());
        self.catalog.insert_calendar(&mut self.tx, spec);
        for job in users {
            self.store_job(Definition::clone(&job), None);
        }
    }

    pub fn delete_calendar(&mut self, name: &str) -> Result<(), Refusal> {
        self.calendar(name)?;
        if let Some(job) =
            self.job_specs().filter(|job| job.calendar_name() == Some(name)).map(|job| &job.name).min()
        {
            return Err(Refusal::Conflict(format!(
                "job '{job}' uses calendar '{name}'; change that job first"
            )));
        }
        self.catalog.calendars.remove(&mut self.tx, name.to_owned());
        self.catalog.disown(&mut self.tx, "calendar", name);
        Ok(())
    }

    /// Refuses days that would leave a job without any time.
    pub(in crate::core) fn check_users_of(
        &self,
        calendar: &CalendarSpec,
        stays: impl Fn(&str) -> bool,
    ) -> Result<(), Invalid> {
        if self.catalog.calendars.get(&calendar.name).is_none_or(|stored| stored == calendar) {
            return Ok(());
        }
        let jobs = self.catalog.names.values().map(|uid| self.catalog[*uid].spec());
        for job in jobs.filter(|job| job.calendar_name() == Some(&calendar.name) && stays(&job.name)) {
            self.check_calendar_of(job, Some(calendar))
                .map_err(|error| Invalid::new("weekend", format!("for job '{}', {error}", job.name)))?;
        }
        Ok(())
    }

    /// `coming` is the calendar of that name in a manifest, if it has one.
    pub(in crate::core) fn check_calendar_of(
        &self,
        spec: &JobSpec,
        coming: Option<&CalendarSpec>,
    ) -> Result<(), Invalid> {
        let Some(name) = spec.calendar_name() else { return Ok(()) };
        let calendar = coming.or(self.catalog.calendars.get(name));
        let calendar = calendar.ok_or_else(|| {
            Invalid::new("calendar", format!("there is no calendar '{name}'; store it first"))
        })?;
        Definition::validate(with_calendar(spec, calendar)).map(drop)
    }

    pub(in crate::core) fn with_present_calendar(&self, job: Definition) -> Definition {
        match job.spec().calendar_name().and_then(|name| self.catalog.calendars.get(name)) {
            Some(calendar) => {
                Definition::restore(with_calendar(job.spec(), calendar)).expect("both were checked")
            }
            None => job,
        }
    }
}

fn with_calendar(spec: &JobSpec, calendar: &CalendarSpec) -> JobSpec {
    let mut spec = spec.clone();
    spec.schedule.get_or_insert_default().calendar = Some(calendar.clone());
    spec
}
