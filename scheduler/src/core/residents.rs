//! Which daemons' workers may stay alive between fires. The agents keep them; the core only says when
//! one must go.

use belfry_common::hash::stable_hash;
use belfry_common::id::JobUid;
use belfry_common::proto::{Residence, leader_message::Kind};

use super::fleet::AgentId;
use super::{Core, LinkId};

impl Core {
    /// An exclusive job has none, since no lease covers a process between its attempts.
    pub(super) fn residence(&self, uid: JobUid, item: u32) -> Option<Residence> {
        let job = self
            .jobs
            .get(&uid)
            .filter(|job| job.slots.is_some() && !job.definition.is_service() && !job.spec().exclusive)?;
        let generation = self.app_of(job.spec()).map_or(0, |app| app.generation);
        let secrets = self.secret_variables(job.spec());
        let given = secrets.fold(stable_hash(generation, ""), |hash, (_, value)| stable_hash(hash, value));
        Some(Residence { job_uid: uid.0, item, version: given ^ job.revision })
    }

    /// Before the job, its app or one of its secrets changes.
    pub(super) fn evict_workers(&mut self, uid: JobUid) {
        let places = self.jobs[&uid].slots.iter().flat_map(|slots| (0..).zip(&slots.places));
        for (item, agent) in
            Vec::from_iter(places.filter_map(|(item, place)| Some((item, place.as_ref()?.agent))))
        {
            self.evict_worker(agent, uid, item);
        }
    }

    /// An agent that is away is told when it reconnects.
    pub(super) fn evict_worker(&mut self, agent: AgentId, uid: JobUid, item: u32) {
        if let Some((link, residence)) = self.fleet[agent].link().zip(self.residence(uid, item)) {
            self.send(link, Kind::Evict(residence));
        }
    }

    pub(super) fn reconcile_residents(&mut self, agent: AgentId, link: LinkId, residents: &[Residence]) {
        for &resident in residents {
            let slot = (JobUid(resident.job_uid), resident.item);
            if !self.fleet[agent].slots.contains(&slot) || self.residence(slot.0, slot.1) != Some(resident) {
                self.send(link, Kind::Evict(resident));
            }
        }
    }
}
