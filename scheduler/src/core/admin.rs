//! What administrators do to accounts, groups and counted resources. `Access` and `Placement` know nothing of the other parts, so
//! the store's limit and the effect on running work are seen to here.

use std::collections::BTreeMap;

use belfry_common::id::RunId;
use belfry_common::invalid::require;
use belfry_common::proto::{AuditRecord, GroupSpec, PrincipalKind, PrincipalRecord, ResourceSpec};
use belfry_common::proto::{JobSpec, ReasonCode};

use super::placement::counts::MAX_RESOURCES;

use super::placement::groups::MAX_GROUPS;
use super::{Access, Core, GroupView, LoginId, Refusal};

/// What has changed about how a group's jobs run.
pub(super) struct IsolationChange {
    user: bool,
    sandbox: bool,
}

impl Core {
    pub fn access(&self) -> &Access {
        &self.access
    }

    pub fn put_principal(&mut self, record: PrincipalRecord) -> Result<PrincipalRecord, Refusal> {
        if self.access.principal(record.kind(), &record.name).is_err() {
            self.check_store_space()?;
        }
        self.access.put_principal(&mut self.tx, record)
    }

    pub fn delete_principal(&mut self, kind: PrincipalKind, name: &str) -> Result<(), Refusal> {
        self.access.delete_principal(&mut self.tx, kind, name)
    }

    pub fn log_out(&mut self, login: LoginId) -> Result<(), Refusal> {
        self.access.log_out(&mut self.tx, login)
    }

    pub fn audit(&mut self, entry: AuditRecord) {
        self.access.audit(&mut self.tx, entry);
    }

    pub fn group(&self, name: &str) -> Result<GroupView, Refusal> {
        self.placement.group(name)
    }

    pub fn groups_after(&self, name: &str) -> impl Iterator<Item = GroupView> {
        self.placement.groups_after(name)
    }

    pub fn put_group(&mut self, spec: GroupSpec) -> Result<(), Refusal> {
        spec.validate()?;
        if !self.placement.groups().contains_key(&spec.name) {
            self.check_store_space()?;
            require(
                self.placement.groups().len() < MAX_GROUPS,
                "name",
                "there are 10,000 groups, the limit",
            )?;
        }
        let new_defaults = self.groups_with_other_isolation([&spec]);
        if self.placement.store_group(&mut self.tx, spec) {
            self.apply_reserved_agents();
        }
        self.apply_isolation_of(&new_defaults);
        Ok(())
    }

    /// Those whose first user is not the stored one.
    pub(super) fn groups_with_other_isolation<'a>(
        &self,
        coming: impl IntoIterator<Item = &'a GroupSpec>,
    ) -> BTreeMap<String, IsolationChange> {
        let change = |group: &GroupSpec| {
            let stored = self.placement.groups().get(&group.name);
            let user = group.users.first() != stored.and_then(|stored| stored.users.first());
            let sandbox = group.sandbox != stored.is_some_and(|stored| stored.sandbox);
            (user || sandbox).then(|| (group.name.clone(), IsolationChange { user, sandbox }))
        };
        coming.into_iter().filter_map(change).collect()
    }

    /// Waiting work of these groups may now need other agents, and no service or warm worker may go on as it is.
    pub(super) fn apply_isolation_of(&mut self, groups: &BTreeMap<String, IsolationChange>) {
        if groups.is_empty() {
            return;
        }
        let follows = |spec: &JobSpec| {
            groups.get(&spec.group).is_some_and(|change| {
                change.user && spec.user.is_none() || change.sandbox && !spec.asks_for_sandbox()
            })
        };
        // A run that has started keeps its definition, and so perhaps another group.
        let run_follows =
            |id: &RunId| self.runs[*id].definition.as_ref().is_some_and(|own| follows(own.spec()));
        let jobs = self.catalog.jobs().filter(|job| {
            follows(job.spec()) || self.runs.of(job.uid).unfinished_runs().iter().any(run_follows)
        });
        for job in Vec::from_iter(jobs.map(|job| job.uid)) {
            self.evict_workers(job);
            let services = self.runs.of(job).started.iter().copied().filter(|id| self.runs[*id].is_service());
            self.stop_runs(
                services.collect(),
                &ReasonCode::Cancelled.because("its group's user or sandbox has changed"),
            );
            self.replan(job);
        }
    }

    /// Its jobs stay in it, without quotas.
    pub fn delete_group(&mut self, name: &str) -> Result<(), Refusal> {
        self.group(name)?;
        self.catalog.disown(&mut self.tx, "group", name);
        let new_defaults = self.groups_with_other_isolation([&GroupSpec::named(name)]);
        if self.placement.remove_group(&mut self.tx, name) {
            self.apply_reserved_agents();
        }
        self.apply_isolation_of(&new_defaults);
        Ok(())
    }

    /// A count below what is held stops nothing. New work waits until enough has been given back.
    pub fn put_resource(&mut self, spec: ResourceSpec) -> Result<(), Refusal> {
        spec.validate()?;
        let specs = self.placement.fleet().counts().specs();
        if !specs.contains_key(&spec.name) {
            self.check_store_space()?;
            require(specs.len() < MAX_RESOURCES, "name", "there are 10,000 resources, the limit")?;
        }
        self.placement.fleet_mut().define_resource(&mut self.tx, spec);
        Ok(())
    }

    /// Without its count, a job that uses it would wait for ever, unless agents have devices of that name.
    pub fn delete_resource(&mut self, name: &str) -> Result<(), Refusal> {
        self.resource_spec(name)?;
        let users = self.job_specs().filter(|spec| spec.uses.contains_key(name)).map(|spec| &spec.name);
        if let Some(job) = users.min().filter(|_| !self.placement.fleet().has_device(name)) {
            return Err(Refusal::Conflict(format!(
                "job '{job}' uses resource '{name}'; take it out of that job's uses first"
            )));
        }
        self.catalog.disown(&mut self.tx, "resource", name);
        self.placement.fleet_mut().undefine_resource(&mut self.tx, name);
        Ok(())
    }

    pub(super) fn apply_reserved_agents(&mut self) {
        for agent in self.placement.fleet().all().collect::<Vec<_>>() {
            if self.placement.update_reserved_for(agent) {
                self.review_work_on(agent);
            }
        }
    }
}
