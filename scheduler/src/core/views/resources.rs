//! Counted resources with their holders, and warnings about jobs that could never start.

use std::ops::Bound;

use belfry_common::id::{JobUid, RunId};
use belfry_common::proto::{GroupSpec, JobSpec, Reason, ResourceSpec};

use crate::core::placement::feasibility::{beyond_count, beyond_quota};
use crate::core::{Core, Definitions, Refusal};

const HOLDERS_SHOWN: usize = 1000;

pub struct ResourceView {
    pub spec: ResourceSpec,
    pub used: u64,
    pub holders: Vec<HolderView>,
}

pub struct HolderView {
    pub job_name: String,
    /// `None` for a daemon, which holds it between its runs too.
    pub run: Option<RunId>,
    pub item: u32,
    pub agent: String,
    pub amount: u32,
}

impl Core {
    pub fn resource_spec(&self, name: &str) -> Result<&ResourceSpec, Refusal> {
        let spec = self.placement.fleet().counts().specs().get(name);
        spec.ok_or_else(|| Refusal::NotFound(format!("there is no resource '{name}'")))
    }

    /// With the holders whose groups the reader `sees`.
    pub fn resource(&self, name: &str, sees: &dyn Fn(&str) -> bool) -> Result<ResourceView, Refusal> {
        let (spec, fleet) = (self.resource_spec(name)?.clone(), self.placement.fleet());
        let holders = fleet.counts().holders(name);
        let of_slots = holders.slots.keys().filter_map(|&(job, item)| {
            let (slot, job_name) = (self.slot_record(job, item)?, self.catalog[job].spec().name.clone());
            let demand = slot.demand.filter(|demand| sees(&demand.group))?;
            Some(HolderView { job_name, run: None, item, agent: slot.agent, amount: demand.uses[name] })
        });
        let of_attempts = holders.attempts.iter().filter_map(|(id, agent)| {
            let (agent, attempt) = (&fleet[*agent], &fleet[*agent].attempts[id]);
            (sees(&attempt.demand.group) && !agent.is_in_slot(attempt)).then(|| HolderView {
                job_name: self.runs[attempt.run].records.run.job_name.clone(),
                run: Some(attempt.run),
                item: attempt.item,
                agent: agent.name.clone(),
                amount: attempt.demand.uses[name],
            })
        });
        Ok(ResourceView {
            spec,
            used: holders.used,
            holders: of_slots.chain(of_attempts).take(HOLDERS_SHOWN).collect(),
        })
    }

    pub fn resources_after(
        &self,
        name: &str,
        sees: &dyn Fn(&str) -> bool,
    ) -> impl Iterator<Item = ResourceView> {
        let later = self
            .placement
            .fleet()
            .counts()
            .specs()
            .range::<str, _>((Bound::Excluded(name), Bound::Unbounded));
        later.filter_map(|(name, _)| self.resource(name, sees).ok())
    }

    /// Why the job could never start as things stand. It need not be stored, nor the manifest that comes with it.
    pub fn warning_for(&self, spec: &JobSpec, manifest: Option<&Definitions>) -> Option<Reason> {
        if spec.pull {
            return None;
        }
        let uid = self.catalog.names().get(&spec.name).copied().unwrap_or(JobUid(0));
        let is_scheduled =
            spec.schedule.as_ref().is_some_and(|own| own.cron.is_some() || own.every_ms.is_some());
        let together = if spec.gang || spec.daemon && is_scheduled { spec.shard_count } else { 1 };
        let mut class = self.class_for(uid, spec, together, None);
        if let Some(manifest) = manifest {
            if let Some((app, _)) = manifest.apps.get(spec.app()) {
                class.demand.memory_mb = self.estimates.size_of(uid, spec).memory_mb + app.memory_mb;
                class.demand.app_cpu_milli = app.cpu_milli;
            }
            let coming =
                spec.uses.iter().filter_map(|(name, each)| Some((manifest.resources.get(name)?, *each)));
            for (resource, each) in coming {
                if let Some(reason) = beyond_count(resource, u64::from(each) * u64::from(together)) {
                    return Some(reason);
                }
                class.demand.uses.remove(&resource.name);
            }
            // The stored group may have other quotas and other agents.
            let is_new = |group: &&GroupSpec| self.placement.groups().get(&spec.group) != Some(*group);
            if let Some(group) = manifest.groups.get(&spec.group).filter(is_new) {
                if let Some(reason) = beyond_quota(group, &class) {
                    return Some(reason);
                }
                class.demand.group.clear();
            }
        }
        let on_agents =
            || self.placement.beyond_agents(&class).filter(|_| !self.config.agents_come_on_demand);
        self.placement.beyond_limits(&class).or_else(on_agents)
    }
}
