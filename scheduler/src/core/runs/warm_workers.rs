//! Which daemons' workers may stay alive between fires. The agents keep them; the core only says when
//! one must go.

use belfry_common::hash::stable_hash;
use belfry_common::id::JobUid;
use belfry_common::proto::{WorkerSlot, leader_message::Kind};

use crate::core::placement::fleet::AgentId;
use crate::core::{Core, LinkId};

impl Core {
    /// An exclusive job has none, since no lease covers a process between its attempts.
    pub(in crate::core) fn worker_slot(&self, uid: JobUid, item: u32) -> Option<WorkerSlot> {
        let job = self.catalog.get(uid).filter(|job| {
            self.runs.of(job.uid).slots.is_some() && !job.definition.is_service() && !job.spec().exclusive
        })?;
        let generation = self.catalog.app_of(job.spec()).map_or(0, |app| app.generation);
        let secrets = self.catalog.secret_variables(job.spec());
        let user = self.own_user_of(job.spec()).map_or("", String::as_str);
        let seed = generation << 1 | u64::from(self.is_sandboxed(job.spec()));
        let given = secrets.fold(stable_hash(seed, user), |hash, (_, value)| stable_hash(hash, value));
        Some(WorkerSlot { job_uid: uid.0, item, version: given ^ job.revision })
    }

    /// Before the job, its app or one of its secrets changes.
    pub(in crate::core) fn evict_workers(&mut self, uid: JobUid) {
        let bindings = self.runs.of(uid).slots.iter().flat_map(|slots| (0..).zip(slots.bindings()));
        for (item, agent) in
            Vec::from_iter(bindings.filter_map(|(item, binding)| Some((item, binding.as_ref()?.agent))))
        {
            self.evict_worker(agent, uid, item);
        }
    }

    /// An agent that is away is told when it reconnects.
    pub(in crate::core) fn evict_worker(&mut self, agent: AgentId, uid: JobUid, item: u32) {
        if let Some((link, worker_slot)) =
            self.placement.fleet()[agent].link().zip(self.worker_slot(uid, item))
        {
            self.tx.send(link, Kind::Evict(worker_slot));
        }
    }

    pub(in crate::core) fn reconcile_warm_workers(
        &mut self,
        agent: AgentId,
        link: LinkId,
        warm_workers: &[WorkerSlot],
    ) {
        for &warm_worker in warm_workers {
            let slot = (JobUid(warm_worker.job_uid), warm_worker.item);
            if !self.placement.fleet()[agent].slots.contains(&slot)
                || self.worker_slot(slot.0, slot.1) != Some(warm_worker)
            {
                self.tx.send(link, Kind::Evict(warm_worker));
            }
        }
    }
}
