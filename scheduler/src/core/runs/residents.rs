//! Which daemons' workers may stay alive between fires. The agents keep them; the core only says when
//! one must go.

use belfry_common::hash::stable_hash;
use belfry_common::id::JobUid;
use belfry_common::proto::{Residence, leader_message::Kind};

use crate::core::placement::fleet::AgentId;
use crate::core::{Core, LinkId};

impl Core {
    /// An exclusive job has none, since no lease covers a process between its attempts.
    pub(in crate::core) fn residence(&self, uid: JobUid, item: u32) -> Option<Residence> {
        let job = self.catalog.get(uid).filter(|job| {
            self.runs.of(job.uid).slots.is_some() && !job.definition.is_service() && !job.spec().exclusive
        })?;
        let generation = self.catalog.app_of(job.spec()).map_or(0, |app| app.generation);
        let secrets = self.catalog.secret_variables(job.spec());
        let given = secrets.fold(stable_hash(generation, ""), |hash, (_, value)| stable_hash(hash, value));
        Some(Residence { job_uid: uid.0, item, version: given ^ job.revision })
    }

    /// Before the job, its app or one of its secrets changes.
    pub(in crate::core) fn evict_workers(&mut self, uid: JobUid) {
        let places = self.runs.of(uid).slots.iter().flat_map(|slots| (0..).zip(slots.places()));
        for (item, agent) in
            Vec::from_iter(places.filter_map(|(item, place)| Some((item, place.as_ref()?.agent))))
        {
            self.evict_worker(agent, uid, item);
        }
    }

    /// An agent that is away is told when it reconnects.
    pub(in crate::core) fn evict_worker(&mut self, agent: AgentId, uid: JobUid, item: u32) {
        if let Some((link, residence)) = self.placement.fleet()[agent].link().zip(self.residence(uid, item)) {
            self.tx.send(link, Kind::Evict(residence));
        }
    }

    pub(in crate::core) fn reconcile_residents(
        &mut self,
        agent: AgentId,
        link: LinkId,
        residents: &[Residence],
    ) {
        for &resident in residents {
            let slot = (JobUid(resident.job_uid), resident.item);
            if !self.placement.fleet()[agent].slots.contains(&slot)
                || self.residence(slot.0, slot.1) != Some(resident)
            {
                self.tx.send(link, Kind::Evict(resident));
            }
        }
    }
}
