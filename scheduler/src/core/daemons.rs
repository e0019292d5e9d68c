//! DAEMON jobs: the room that each shard holds between attempts, and the one run of a service.
//!
//! While a job has `Slots`, each of its live attempts runs in its shard's slot and takes no room of its
//! own. Acquiring and releasing slots hand the room over, so it is always charged exactly once.

use std::collections::BTreeSet;

use anyhow::Context;
use belfry_common::id::{JobUid, RunId};
use belfry_common::proto::{AttemptRecord, Demand, Reason, RunState, SlotRecord, Trigger};

use super::fleet::AgentId;
use super::job::Job;
use super::loans::Place;
use super::queue::{Size, Waiter, Wants};
use super::runs::Run;
use super::{Core, Entry, Key};

pub(super) struct Slots {
    demand: Demand,
    /// By shard.
    pub places: Vec<Option<Place>>,
    missing: BTreeSet<u32>,
}

impl Slots {
    fn vacant(demand: Demand, count: u32) -> Self {
        Self { demand, places: vec![None; count as usize], missing: (0..count).collect() }
    }
}

impl Core {
    pub(super) fn holds_slots(&self, job: JobUid) -> bool {
        self.jobs.get(&job).is_some_and(|job| job.slots.is_some())
    }

    /// Makes the job's slots and its service run match its definition and its flags.
    pub(super) fn tend_daemon(&mut self, uid: JobUid) {
        let job = &self.jobs[&uid];
        let active = job.spec().daemon && !job.service_stopped && self.disabled_reason(job).is_none();
        let wanted = active.then(|| (self.demand_of(job.spec()), job.spec().shard_count));
        let held = job.slots.as_ref().map(|slots| (slots.demand.clone(), slots.places.len() as u32));
        if held != wanted {
            self.release_slots(uid);
            // A run of another size finishes first, or the new slots could take the room it still needs.
            if let Some((demand, count)) = wanted.filter(|(demand, count)| self.runs_fit(uid, demand, *count))
            {
                self.acquire_slots(uid, demand, count);
            }
            self.retry_runs_of(uid);
        }
        (0..self.slot_count(uid)).for_each(|item| self.vacate_if_misplaced(uid, item));
        self.seek_slots(uid);
        let job = &self.jobs[&uid];
        if active && job.definition.is_service() && job.started.is_empty() && job.unstarted_count() == 0 {
            let record = self.new_run_record(uid, Trigger::Service, self.now.wall());
            self.create_run(record);
        }
    }

    /// If the job is still enabled, its next run begins when the processes of this one are gone.
    pub(super) fn stop_service(&mut self, uid: JobUid, reason: &Reason) {
        let services = self.jobs[&uid].unfinished_runs().into_iter().filter(|id| self.runs[id].is_service());
        self.stop_runs(services.collect(), reason);
    }

    pub(super) fn next_missing_slot(&mut self, uid: JobUid) -> u32 {
        *self.slots_mut(uid).missing.first().expect("a waiting daemon lacks a slot")
    }

    /// Turns room that the caller has taken into a slot. Returns whether more are missing.
    pub(super) fn fill_next_slot(&mut self, uid: JobUid, place: Place) -> bool {
        let item = self.next_missing_slot(uid);
        self.fill_slot(uid, item, place);
        self.changed.insert(Key::Slot(uid, item));
        self.retry_runs_of(uid);
        !self.slots_mut(uid).missing.is_empty()
    }

    /// Gives up the agent's slots in which nothing runs, so that they are placed again.
    pub(super) fn vacate_idle_slots(&mut self, agent: AgentId) {
        for (uid, item) in self.fleet[agent].slots.clone() {
            if self.attempt_in_slot(&self.jobs[&uid], item).is_none() {
                self.vacate_slot(uid, item);
                self.seek_slots(uid);
            }
        }
    }

    /// Gives up the slot if nothing runs in it and its agent is gone, draining or no longer a match.
    pub(super) fn vacate_if_misplaced(&mut self, uid: JobUid, item: u32) {
        let job = &self.jobs[&uid];
        let agent = job.slots.as_ref().and_then(|slots| slots.places[item as usize]).map(|place| place.agent);
        if agent.is_some_and(|id| !self.fleet[id].serves(&job.spec().constraints, &job.spec().group))
            && self.attempt_in_slot(job, item).is_none()
        {
            self.vacate_slot(uid, item);
            self.seek_slots(uid);
        }
    }

    /// Gives up the slot, if there is one, whose loan has ended.
    pub(super) fn vacate_loan(&mut self, agent: AgentId, loan: u64) {
        for (uid, item) in self.fleet[agent].slots.clone() {
            if self.slots_mut(uid).places[item as usize].is_some_and(|place| place.loan == Some(loan)) {
                self.vacate_slot(uid, item);
                self.seek_slots(uid);
            }
        }
    }

    pub(super) fn missing_slot_count(&self, uid: JobUid) -> usize {
        self.jobs[&uid].slots.as_ref().map_or(0, |slots| slots.missing.len())
    }

    pub(super) fn release_slots(&mut self, uid: JobUid) {
        (0..self.slot_count(uid)).for_each(|item| self.vacate_slot(uid, item));
        self.job_mut(uid).slots = None;
        self.queue.remove(Waiter::daemon(uid));
    }

    /// Looks again at the runs whose turn has come, after the job's slots changed or came within reach.
    pub(super) fn retry_runs_of(&mut self, uid: JobUid) {
        let job = &self.jobs[&uid];
        for id in job.admitted.union(&job.started).copied().collect::<Vec<_>>() {
            self.seek_room(id);
        }
    }

    pub(super) fn start_daemon_shards(&mut self) {
        while let Some(id) = self.daemon_runs_to_try.pop_first() {
            self.start_in_slots(id);
        }
    }

    pub(super) fn slot_record(&self, uid: JobUid, item: u32) -> Option<SlotRecord> {
        let slots = self.jobs.get(&uid)?.slots.as_ref()?;
        let Place { agent, loan } = (*slots.places.get(item as usize)?)?;
        Some(SlotRecord {
            job_uid: uid.0,
            item,
            agent: self.fleet[agent].name.clone(),
            demand: Some(slots.demand.clone()),
            loan,
        })
    }

    pub(super) fn restore_slot(&mut self, record: SlotRecord) -> anyhow::Result<()> {
        let uid = JobUid(record.job_uid);
        let demand = record.demand.context("a daemon's slot has no size")?;
        let job = self.jobs.get_mut(&uid).filter(|job| record.item < job.spec().shard_count);
        let job = job.context("a daemon's slot belongs to no shard")?;
        let count = job.spec().shard_count;
        job.slots.get_or_insert_with(|| Slots::vacant(demand.clone(), count));
        let agent = self.fleet.find_or_add(&record.agent);
        self.fleet.take(agent, &demand);
        self.fill_slot(uid, record.item, Place { agent, loan: record.loan });
        Ok(())
    }

    fn start_in_slots(&mut self, id: RunId) {
        let run = &self.runs[&id];
        let job = &self.jobs[&run.entry.job()];
        let Some(slots) = &job.slots else { return };
        let reachable = |item: u32| {
            let place = slots.places[item as usize].filter(|place| self.fleet.is_ready(place.agent))?;
            Some((item, place)).filter(|_| self.may_join_slot(run, item))
        };
        let wanted: Vec<_> = match run.definition {
            Some(_) => run.ready.iter().copied().collect(),
            None => {
                let shards = Entry::untried_shards(&run.entry.run, job.spec().shard_count);
                shards.iter().filter(|shard| !shard.state().is_final()).map(|shard| shard.item).collect()
            }
        };
        let startable: Vec<_> = wanted.iter().copied().filter_map(reachable).collect();
        if run.definition.is_none() && job.spec().gang && startable.len() < wanted.len() {
            return;
        }
        let demand = slots.demand.clone();
        for (item, place) in startable {
            self.start_run(id);
            if !self.runs[&id].wants_room() {
                return;
            }
            self.launch_attempt(id, item, place, demand.clone());
        }
    }

    /// Whether the slot is idle, or its agent can keep the attempt until those before it have ended.
    pub(super) fn may_join_slot(&self, run: &Run, item: u32) -> bool {
        let job = &self.jobs[&run.entry.job()];
        let place = job.slots.as_ref().and_then(|slots| *slots.places.get(item as usize)?);
        let Some((occupant, _)) = self.runs_in_slot(job, item).next() else { return true };
        // A run from before an update is not in the agent's queue, or is about to be handed back.
        let can_queue = |place: Place| {
            job.definition.max_concurrent_runs() > 1
                && [run, occupant].iter().all(|run| !self.is_outdated(run))
                && place.loan.is_none()
                && self.fleet[place.agent].serves(&job.spec().constraints, &job.spec().group)
        };
        place.is_some_and(can_queue)
    }

    /// After an attempt in it has ended.
    pub(super) fn reuse_slot(&mut self, uid: JobUid, item: u32) {
        self.vacate_if_misplaced(uid, item);
        let job = &self.jobs[&uid];
        if job.started.len() + job.admitted.len() > 1 && self.attempt_in_slot(job, item).is_none() {
            self.retry_runs_of(uid);
        }
    }

    /// Whether the job's started runs could go on in slots of this size.
    fn runs_fit(&self, uid: JobUid, demand: &Demand, count: u32) -> bool {
        let job = &self.jobs[&uid];
        let Some(id) = job.started.first() else { return true };
        let same_size = |attempt: &AttemptRecord| attempt.demand.as_ref() == Some(demand);
        job.started.len() == 1
            && !self.runs[id].is_broadcast()
            && self.runs[id].entry.run.shard_count == count
            && self.runs[id]
                .definition
                .as_ref()
                .is_some_and(|started| !started.spec().pull && self.demand_of(started.spec()) == *demand)
            && (0..count).all(|item| self.attempt_in_slot(job, item).is_none_or(same_size))
    }

    fn acquire_slots(&mut self, uid: JobUid, demand: Demand, count: u32) {
        self.job_mut(uid).slots = Some(Slots::vacant(demand, count));
        for item in 0..count {
            let busy = self.attempt_in_slot(&self.jobs[&uid], item);
            if let Some(place) = busy.and_then(|attempt| {
                Some(Place { agent: self.fleet.find(&attempt.agent)?, loan: attempt.loan })
            }) {
                self.fill_slot(uid, item, place);
                self.changed.insert(Key::Slot(uid, item));
            }
        }
    }

    fn seek_slots(&mut self, uid: JobUid) {
        let job = &self.jobs[&uid];
        if let Some(slots) = job.slots.as_ref().filter(|slots| !slots.missing.is_empty()) {
            // A fire ends only when every shard has run, so part of the room would be held for nothing.
            let all_or_none = job.spec().gang || !job.definition.is_service();
            let together = if all_or_none { slots.missing.len() as u32 } else { 1 };
            let size = Size {
                demand: slots.demand.clone(),
                ..self.size_for(job.spec(), together, Some(Wants::Slots(uid)))
            };
            self.queue.insert(Waiter::daemon(uid), size, self.now.monotonic_ms);
        }
    }

    fn fill_slot(&mut self, uid: JobUid, item: u32, place: Place) {
        let slots = self.slots_mut(uid);
        slots.places[item as usize] = Some(place);
        slots.missing.remove(&item);
        let demand = slots.demand.clone();
        self.fleet.hold(place.agent, (uid, item), &demand);
    }

    fn vacate_slot(&mut self, uid: JobUid, item: u32) {
        let slots = self.slots_mut(uid);
        let Some(place) = slots.places[item as usize].take() else { return };
        slots.missing.insert(item);
        let demand = slots.demand.clone();
        self.fleet.stop_holding(place.agent, (uid, item), &demand);
        self.evict_worker(place.agent, uid, item);
        // From here on each live attempt has room of its own, and the first gets the slot's.
        match self.runs_in_slot(&self.jobs[&uid], item).count() {
            0 => self.give_room_back(place, &demand),
            live => (1..live).for_each(|_| self.fleet.take(place.agent, &demand)),
        }
        self.changed.insert(Key::Slot(uid, item));
    }

    fn attempt_in_slot<'a>(&'a self, job: &'a Job, item: u32) -> Option<&'a AttemptRecord> {
        self.runs_in_slot(job, item).next().map(|(_, attempt)| attempt)
    }

    /// Each with its live attempt.
    fn runs_in_slot<'a>(
        &'a self,
        job: &'a Job,
        item: u32,
    ) -> impl Iterator<Item = (&'a Run, &'a AttemptRecord)> {
        job.started.iter().map(|id| &self.runs[id]).filter_map(move |run| {
            let shard =
                run.entry.shards.get(item as usize).filter(|shard| shard.state() == RunState::Running)?;
            Some((run, shard.attempts.last()?))
        })
    }

    fn slot_count(&self, uid: JobUid) -> u32 {
        self.jobs[&uid].slots.as_ref().map_or(0, |slots| slots.places.len() as u32)
    }

    fn slots_mut(&mut self, uid: JobUid) -> &mut Slots {
        self.job_mut(uid).slots.as_mut().expect("the job holds slots")
    }
}
