//! A run's life until its end: created, given its turn, started, blocked and woken.

use std::collections::BTreeSet;
use std::sync::Arc;

use belfry_common::id::{JobUid, RunId};
use belfry_common::job::Definition;
use belfry_common::proto::{RunRecord, RunState, ShardRecord, Trigger};
use belfry_common::time::UnixMillis;

use super::entry::result_bytes;
use super::queue::{Size, Waiter, Wants};
use super::{Core, Deadline, Entry, Key};

/// An unfinished run.
pub(super) struct Run {
    pub entry: Entry,
    /// The definition in force when it started. `None` until then.
    pub definition: Option<Arc<Definition>>,
    /// Shards whose next attempt needs only room.
    pub ready: BTreeSet<u32>,
    /// Of a broadcast: the ready shards that are in the queue, each for its own agent.
    pub queued_shards: BTreeSet<u32>,
    pub running_shards: usize,
    pub blocked_shards: usize,
    pub unfinished_shards: usize,
    pub turn: Turn,
    /// Its place in the queue.
    pub waiter: Waiter,
}

/// A run's place among those of its job: by when it was made, became due or was woken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Turn {
    /// Wall-clock microseconds, which ids follow.
    pub since: u64,
    pub id: RunId,
}

impl Run {
    pub fn new(entry: Entry, definition: Option<Arc<Definition>>) -> Self {
        let in_state =
            |state| entry.shards.iter().filter(move |shard: &&Arc<ShardRecord>| shard.state() == state);
        let due_at = if entry.run.delayed { entry.run.scheduled_at.max(0) as u64 * 1000 } else { 0 };
        let turn = Turn { since: due_at.max(entry.run.id), id: entry.id() };
        Self {
            ready: in_state(RunState::Pending)
                .filter(|shard| shard.retry_at.is_none())
                .map(|shard| shard.item)
                .collect(),
            queued_shards: BTreeSet::new(),
            running_shards: in_state(RunState::Running).count(),
            blocked_shards: in_state(RunState::Blocked).count(),
            unfinished_shards: entry.shards.iter().filter(|shard| !shard.state().is_final()).count(),
            turn,
            waiter: Waiter::run(turn),
            entry,
            definition,
        }
    }

    /// For a run that has started.
    pub fn started_with(&self) -> &Definition {
        self.definition.as_ref().expect("the run has started")
    }

    /// For a run that has started.
    pub fn parameter(&self) -> &str {
        self.entry.run.parameter.as_deref().unwrap_or(self.started_with().spec().parameter())
    }

    pub fn is_stopping(&self) -> bool {
        self.entry.run.reason.is_some()
    }

    pub fn is_service(&self) -> bool {
        self.entry.run.trigger() == Trigger::Service
    }

    /// False until it has started.
    pub fn is_broadcast(&self) -> bool {
        !self.entry.run.agents.is_empty()
    }

    pub fn has_shard_limit(&self) -> bool {
        self.definition.as_ref().is_some_and(|definition| definition.spec().max_concurrent_shards.is_some())
    }

    pub fn wants_room(&self) -> bool {
        self.definition.as_ref().is_none_or(|definition| {
            !self.ready.is_empty() && self.running_shards < definition.max_concurrent_shards()
        })
    }
}

impl Core {
    pub(super) fn run_mut(&mut self, id: RunId) -> &mut Run {
        self.runs.get_mut(&id).expect("the run is unfinished")
    }

    pub(super) fn edit_shard(&mut self, run: RunId, item: u32) -> &mut ShardRecord {
        self.mark_shard(run, item);
        self.run_mut(run).entry.shard_mut(item)
    }

    /// Has the shard of an unfinished run written with this step.
    pub(super) fn mark_shard(&mut self, run: RunId, item: u32) {
        if self.changed.insert(Key::Shard(run, item)) {
            self.workload.add_bytes(result_bytes(&self.runs[&run].entry.shards[item as usize]));
        }
    }

    /// The one that it started with, or else would start with. `None` if its job was deleted before that.
    pub(super) fn definition_of<'a>(&'a self, run: &'a Run) -> Option<&'a Arc<Definition>> {
        run.definition.as_ref().or_else(|| Some(&self.jobs.get(&run.entry.job())?.definition))
    }

    pub(super) fn new_run_record(
        &mut self,
        job: JobUid,
        trigger: Trigger,
        scheduled_at: UnixMillis,
    ) -> RunRecord {
        let id = self.next_in_sequence();
        self.changed.insert(Key::Run(RunId(id)));
        let spec = self.jobs[&job].spec();
        RunRecord {
            id,
            job_uid: job.0,
            job_name: spec.name.clone(),
            group: spec.group.clone(),
            trigger: trigger.into(),
            scheduled_at,
            count: 1,
            ..Default::default()
        }
    }

    pub(super) fn create_run(&mut self, run: RunRecord) -> RunId {
        let (id, job) = (RunId(run.id), JobUid(run.job_uid));
        if run.delayed {
            self.delay_run(&run);
        } else {
            let entry = Entry { run, shards: Vec::new() };
            self.pin_runs_of(&entry);
            self.insert_run(Run::new(entry, None));
            self.admit(job);
        }
        id
    }

    pub(super) fn insert_run(&mut self, run: Run) {
        let id = run.entry.id();
        if let Some(job) = self.jobs.get_mut(&run.entry.job()) {
            match run.entry.run.state() {
                RunState::Running => job.started.insert(id),
                RunState::Blocked => job.blocked.insert(id),
                _ => job.waiting.insert(run.turn),
            };
            if run.definition.is_none() && run.entry.run.trigger().is_scheduled() {
                job.scheduled_unstarted.insert(id);
            }
        }
        self.ledger.index.insert(&run.entry.run);
        self.runs.insert(id, run);
        self.watch_run(id);
    }

    pub(super) fn take_run(&mut self, id: RunId) -> Run {
        let mut run = self.runs.remove(&id).expect("the run is unfinished");
        self.unwatch_run(&mut run);
        self.announce_free_turn(run.entry.job(), id);
        self.workload.add_bytes(run.entry.run.initial_state().len() + run.entry.run.parameter().len());
        if let Some(job) = self.jobs.get_mut(&run.entry.job()) {
            job.waiting.remove(&run.turn);
            for set in [&mut job.admitted, &mut job.started, &mut job.blocked, &mut job.scheduled_unstarted] {
                set.remove(&id);
            }
        }
        self.ledger.index.remove(&run.entry.run);
        self.changed.insert(Key::Run(id));
        run
    }

    /// Works out anew what the job may start, after it, its app or a disable flag changed.
    pub(super) fn replan(&mut self, uid: JobUid) {
        let job = self.jobs.get_mut(&uid).expect("the job exists");
        let admitted = std::mem::take(&mut job.admitted);
        job.waiting.extend(admitted.iter().map(|id| self.runs[id].turn));
        self.tend_daemon(uid);
        self.admit(uid);
        for id in admitted.union(&self.jobs[&uid].started).copied().collect::<Vec<_>>() {
            self.seek_room(id);
        }
    }

    /// Gives waiting runs their turn, as far as `maxConcurrentRuns` allows. For a pull job the limit
    /// applies when a run is leased, or a tenant without a consumer could take up all the turns.
    pub(super) fn admit(&mut self, uid: JobUid) {
        while let Some(job) = self.jobs.get_mut(&uid)
            && (job.spec().pull || job.has_free_turn())
            && let Some(turn) = job.waiting.pop_first()
        {
            job.admitted.insert(turn.id);
            self.seek_room(turn.id);
        }
        self.arm_delayed(uid);
    }

    /// Puts the run where placement or a consumer will find it, or takes it from there if it may start nothing.
    pub(super) fn seek_room(&mut self, id: RunId) {
        let run = &self.runs[&id];
        let job = self.jobs.get(&run.entry.job()).filter(|job| {
            run.wants_room() && !job.waiting.contains(&run.turn) && self.hold_on(job).is_none()
        });
        let Some(job) = job.filter(|job| !self.waits_behind_another(job, id)) else {
            return self.stop_seeking_room(id);
        };
        let spec = run.definition.as_ref().unwrap_or(&job.definition).spec();
        if spec.pull {
            self.stop_seeking_room(id);
            self.offer_to_consumers(id);
        } else if run.is_broadcast() {
            self.seek_room_on_each_agent(id);
        } else if job.slots.is_none() {
            let together = if spec.gang && run.definition.is_none() { spec.shard_count } else { 1 };
            let size = self.size_for(spec, together, run.definition.is_some().then_some(Wants::Attempts(id)));
            self.queue.insert(run.waiter, size, self.now.monotonic_ms);
            self.withdraw_from_consumers(id);
        } else {
            self.stop_seeking_room(id);
            self.daemon_runs_to_try.insert(id);
        }
    }

    /// Gives the run the place and the waiting time of one that it replaced before that could start.
    /// Otherwise a job that is replaced often would never wait long enough to reserve an agent.
    pub(super) fn inherit_place(&mut self, id: RunId, replaced: Waiter, since: u64) {
        let own = self.runs[&id].waiter;
        let inherited = own.in_place_of(replaced);
        self.run_mut(id).waiter = inherited;
        if let Some(size) = self.queue.size_of(own).map(|size| Size::clone(size)) {
            self.queue.remove(own);
            self.queue.insert(inherited, size, since);
            self.queue
                .reservations
                .values_mut()
                .filter(|holder| **holder == replaced)
                .for_each(|holder| *holder = inherited);
        }
    }

    pub(super) fn stop_seeking_room(&mut self, id: RunId) {
        self.queue.remove(self.runs[&id].waiter);
        self.daemon_runs_to_try.remove(&id);
        self.withdraw_from_consumers(id);
        for item in std::mem::take(&mut self.run_mut(id).queued_shards) {
            self.queue.remove(Waiter::shard(self.runs[&id].turn, item));
        }
    }

    /// Counts the run as started. The first time, that fixes its definition and makes its shards.
    pub(super) fn start_run(&mut self, id: RunId) {
        if self.runs[&id].entry.run.state() == RunState::Running {
            return;
        }
        let mut run = self.take_run(id);
        let job = run.entry.job();
        run.entry.run.set_state(RunState::Running);
        if run.definition.is_none() {
            let definition = self.jobs[&job].definition.clone();
            let entry = self.with_shards(run.entry.run, &definition);
            if let Some(budget) = definition.retry().spec.deadline_ms {
                self.deadlines.set(Deadline::Budget(id), self.now.monotonic_ms + budget);
            }
            run = Run { waiter: run.waiter, ..Run::new(entry, Some(definition)) };
        } else {
            run.entry.run.resumed_at = Some(self.now.wall());
        }
        self.insert_run(run);
        self.arm_delayed(job);
    }

    /// A run whose unfinished shards are all blocked gives up its turn. When one is woken, it waits for another.
    pub(super) fn update_blocked(&mut self, id: RunId) {
        let run = &self.runs[&id];
        let is_blocked = run.blocked_shards == run.unfinished_shards;
        if is_blocked == (run.entry.run.state() == RunState::Blocked) {
            return;
        }
        self.stop_seeking_room(id);
        let mut run = self.take_run(id);
        run.entry.run.set_state(if is_blocked { RunState::Blocked } else { RunState::Pending });
        run.entry.run.resumed_at = Some(self.now.wall());
        // Behind what waits already, so that a task of many steps starves no other.
        run.turn.since = self.next_in_sequence();
        run.waiter = Waiter::run(run.turn);
        let job = run.entry.job();
        self.insert_run(run);
        self.has_news = true;
        self.tend_job(job);
    }

    /// After a run has given up its turn.
    pub(super) fn tend_job(&mut self, job: JobUid) {
        if self.jobs.contains_key(&job) {
            self.tend_daemon(job);
            self.admit(job);
        }
    }

    fn with_shards(&mut self, mut run: RunRecord, definition: &Definition) -> Entry {
        let spec = definition.spec();
        (run.started_at, run.group) = (Some(self.now.wall()), spec.group.clone());
        run.job_revision = self.jobs[&JobUid(run.job_uid)].revision;
        self.count_start(&mut run, spec);
        run.shard_count = if run.recorded { 1 } else { spec.shard_count };
        if spec.broadcast && !run.recorded {
            let earlier = self.resumed_by(&run).map(|earlier| earlier.run.agents.clone());
            run.agents =
                earlier.filter(|agents| !agents.is_empty()).unwrap_or_else(|| self.broadcast_agents(spec));
            run.shard_count = run.agents.len() as u32;
        }
        let mut entry = Entry { shards: Entry::untried_shards(&run, run.shard_count), run };
        self.resume_shards(&mut entry);
        entry
    }
}
