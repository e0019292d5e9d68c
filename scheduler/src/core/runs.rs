//! A run's life: created, given its turn, started, and finished or stopped.

use std::collections::BTreeSet;
use std::sync::Arc;

use belfry_common::id::{JobUid, RunId};
use belfry_common::invalid::check_process_text;
use belfry_common::job::Definition;
use belfry_common::proto::{Reason, ReasonCode, RunRecord, RunState, Trigger};
use belfry_common::time::UnixMillis;

use super::queue::{Size, Waiter};
use super::{Core, Deadline, Entry, Key, Refusal};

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
    pub unfinished_shards: usize,
    /// Its place in the queue.
    pub waiter: Waiter,
}

impl Run {
    pub fn new(entry: Entry, definition: Option<Arc<Definition>>) -> Self {
        let pending = entry.shards.iter().filter(|shard| shard.state() == RunState::Pending);
        let ready = pending.filter(|shard| shard.retry_at.is_none()).map(|shard| shard.item).collect();
        let unfinished_shards = entry.shards.iter().filter(|shard| !shard.state().is_final()).count();
        let running_shards = entry.shards.iter().filter(|shard| shard.state() == RunState::Running).count();
        let (waiter, queued_shards) = (Waiter::run(entry.id()), BTreeSet::new());
        Self { waiter, entry, definition, ready, queued_shards, running_shards, unfinished_shards }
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
    /// Asks for a run now. It waits its turn, and is never dropped.
    pub fn submit(&mut self, job_name: &str, parameter: Option<String>) -> Result<RunId, Refusal> {
        self.submit_shards(job_name, parameter, BTreeSet::new())
    }

    /// The same for only these shards, or for all if none is named.
    pub fn submit_shards(
        &mut self,
        job_name: &str,
        parameter: Option<String>,
        items: BTreeSet<u32>,
    ) -> Result<RunId, Refusal> {
        check_process_text("parameter", parameter.as_deref().unwrap_or_default())?;
        let job = self.find_job(job_name)?;
        if job.definition.is_service() {
            let why = format!(
                "job '{job_name}' is a service, which runs while it is enabled and cannot be triggered"
            );
            return Err(Refusal::Conflict(why));
        }
        if job.unstarted_count() >= self.config.queue_size {
            return Err(Refusal::QueueFull(format!(
                "job '{job_name}' already has {} runs waiting (job_state_queue_size); try again later",
                job.unstarted_count()
            )));
        }
        self.check_room_for_run()?;
        let record = self.new_run_record(job.uid, Trigger::Api, self.now.wall());
        Ok(self.create_run(RunRecord { parameter, only_items: items.into_iter().collect(), ..record }))
    }

    /// Stops an unfinished run. Returns false if there is none with this id.
    pub fn cancel(&mut self, id: RunId) -> bool {
        let Some(run) = self.runs.get(&id) else { return false };
        if run.is_service() && self.jobs.get(&run.entry.job()).is_some_and(|job| job.definition.is_service())
        {
            let job = run.entry.job();
            self.edit_job(job).service_stopped = true;
            self.release_slots(job);
        }
        self.stop_run(id, ReasonCode::Cancelled.because("cancelled through the API"));
        true
    }

    pub(super) fn run_mut(&mut self, id: RunId) -> &mut Run {
        self.runs.get_mut(&id).expect("the run is unfinished")
    }

    pub(super) fn new_run_record(
        &mut self,
        job: JobUid,
        trigger: Trigger,
        scheduled_at: UnixMillis,
    ) -> RunRecord {
        let id = self.next_in_sequence();
        self.changed.insert(Key::Run(RunId(id)));
        let job_name = self.jobs[&job].spec().name.clone();
        RunRecord {
            id,
            job_uid: job.0,
            job_name,
            trigger: trigger.into(),
            scheduled_at,
            count: 1,
            ..Default::default()
        }
    }

    pub(super) fn create_run(&mut self, run: RunRecord) -> RunId {
        let (id, job) = (RunId(run.id), JobUid(run.job_uid));
        self.insert_run(Run::new(Entry { run, shards: Vec::new() }, None));
        self.admit(job);
        id
    }

    pub(super) fn insert_run(&mut self, run: Run) {
        let id = run.entry.id();
        if let Some(job) = self.jobs.get_mut(&run.entry.job()) {
            if run.definition.is_some() {
                job.started.insert(id);
            } else {
                job.waiting.insert(id);
                if run.entry.run.trigger().is_scheduled() {
                    job.scheduled_unstarted.insert(id);
                }
            }
        }
        self.ledger.index.insert(&run.entry.run);
        self.runs.insert(id, run);
    }

    fn take_run(&mut self, id: RunId) -> Run {
        let run = self.runs.remove(&id).expect("the run is unfinished");
        if let Some(job) = self.jobs.get_mut(&run.entry.job()) {
            for set in [&mut job.waiting, &mut job.admitted, &mut job.started, &mut job.scheduled_unstarted] {
                set.remove(&id);
            }
        }
        self.ledger.index.remove(&run.entry.run);
        self.changed.insert(Key::Run(id));
        run
    }

    /// Works out anew what the job may start, after it, its app or a disable flag changed.
    pub(super) fn replan(&mut self, uid: JobUid) {
        let job = self.job_mut(uid);
        let admitted = std::mem::take(&mut job.admitted);
        job.waiting.extend(&admitted);
        self.tend_daemon(uid);
        self.admit(uid);
        for id in admitted.union(&self.jobs[&uid].started).copied().collect::<Vec<_>>() {
            self.seek_room(id);
        }
    }

    /// Gives waiting runs their turn, oldest first, as far as `maxConcurrentRuns` allows.
    fn admit(&mut self, uid: JobUid) {
        loop {
            let job = self.job_mut(uid);
            if job.started.len() + job.admitted.len() >= job.definition.max_concurrent_runs() {
                return;
            }
            let Some(id) = job.waiting.pop_first() else { return };
            job.admitted.insert(id);
            self.seek_room(id);
        }
    }

    /// Puts the run where placement will find it, or takes it from there if it may start nothing.
    pub(super) fn seek_room(&mut self, id: RunId) {
        let run = &self.runs[&id];
        let job = self
            .jobs
            .get(&run.entry.job())
            .filter(|job| run.wants_room() && !job.waiting.contains(&id) && self.hold_on(job).is_none());
        match job {
            Some(_) if run.is_broadcast() => self.seek_room_on_each_agent(id),
            Some(job) if job.slots.is_none() => {
                let spec = run.definition.as_ref().unwrap_or(&job.definition).spec();
                let together = if spec.gang && run.definition.is_none() { spec.shard_count } else { 1 };
                self.queue.insert(run.waiter, self.size_for(spec, together), self.now.monotonic_ms);
            }
            Some(_) => {
                self.queue.remove(run.waiter);
                self.daemon_runs_to_try.insert(id);
            }
            None => self.stop_seeking_room(id),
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

    fn stop_seeking_room(&mut self, id: RunId) {
        self.queue.remove(self.runs[&id].waiter);
        self.daemon_runs_to_try.remove(&id);
        for item in std::mem::take(&mut self.run_mut(id).queued_shards) {
            self.queue.remove(Waiter::shard(id, item));
        }
    }

    /// Fixes the run's definition and makes its shards. Does nothing if it has started.
    pub(super) fn start_run(&mut self, id: RunId) {
        if self.runs[&id].definition.is_some() {
            return;
        }
        let Run { mut entry, waiter, .. } = self.take_run(id);
        let definition = self.jobs[&entry.job()].definition.clone();
        entry.run.set_state(RunState::Running);
        entry.run.started_at = Some(self.now.wall());
        entry.run.shard_count = definition.spec().shard_count;
        if definition.spec().broadcast {
            entry.run.agents = self.broadcast_agents(definition.spec());
            entry.run.shard_count = entry.run.agents.len() as u32;
        }
        entry.shards = Entry::untried_shards(&entry.run, entry.run.shard_count);
        self.insert_run(Run { waiter, ..Run::new(entry, Some(definition)) });
    }

    pub(super) fn stop_runs(&mut self, ids: Vec<RunId>, reason: &Reason) {
        ids.into_iter().for_each(|id| self.stop_run(id, reason.clone()));
    }

    /// The run ends as `cancelled` once the last of its processes is gone.
    pub(super) fn stop_run(&mut self, id: RunId, reason: Reason) {
        let run = self.run_mut(id);
        if run.is_stopping() {
            return;
        }
        run.entry.run.reason = Some(reason);
        run.ready.clear();
        self.changed.insert(Key::Run(id));
        self.stop_seeking_room(id);
        for item in 0..self.runs[&id].entry.run.shard_count {
            let shard = &self.runs[&id].entry.shards[item as usize];
            match shard.state() {
                RunState::Running => self.kill_attempt(id, item),
                RunState::Pending => {
                    self.deadlines.cancel(Deadline::Retry(id, item));
                    self.finish_shard(id, item, RunState::Cancelled);
                }
                RunState::Succeeded | RunState::Failed | RunState::Cancelled | RunState::Skipped => {}
            }
        }
        self.finish_run_if_done(id);
    }

    /// Turns a scheduled run that has not started into a skipped one.
    pub(super) fn skip_queued_run(&mut self, id: RunId, reason: Reason) {
        // Only a job's newest skipped run may count more times.
        self.edit_position(self.runs[&id].entry.job()).open_skip = None;
        self.finish_run(id, RunState::Skipped, Some(reason));
    }

    pub(super) fn finish_shard(&mut self, id: RunId, item: u32, state: RunState) {
        let run = self.run_mut(id);
        run.unfinished_shards -= 1;
        let shard = &mut run.entry.shards[item as usize];
        shard.set_state(state);
        shard.retry_at = None;
        if shard.is_stored() {
            self.changed.insert(Key::Shard(id, item));
        }
    }

    pub(super) fn finish_run_if_done(&mut self, id: RunId) {
        let run = &self.runs[&id];
        if run.unfinished_shards > 0 {
            return;
        }
        let (state, reason) = match (&run.entry.run.reason, failure_of(&run.entry)) {
            (Some(stop), _) => (RunState::Cancelled, Some(stop.clone())),
            (None, Some(failure)) => (RunState::Failed, Some(failure)),
            (None, None) => (RunState::Succeeded, None),
        };
        self.finish_run(id, state, reason);
    }

    fn finish_run(&mut self, id: RunId, state: RunState, reason: Option<Reason>) {
        self.stop_seeking_room(id);
        self.deadlines.cancel(Deadline::RunEnd(id));
        let mut entry = self.take_run(id).entry;
        entry.run.set_state(state);
        entry.run.reason = reason;
        entry.run.ended_at = Some(self.now.wall());
        entry.run.pinned = None;
        let job = entry.job();
        let deleted_name = (!self.jobs.contains_key(&job)).then(|| entry.run.job_name.clone());
        self.enter_ledger(entry);
        if let Some(name) = deleted_name {
            return self.retry_runs_named(&name);
        }
        self.tend_daemon(job);
        self.admit(job);
    }
}

fn failure_of(entry: &Entry) -> Option<Reason> {
    let mut failed = entry.shards.iter().filter(|shard| shard.state() == RunState::Failed);
    let first = failed.next()?;
    let cause = first.failure().cloned().unwrap_or_default();
    let others = match failed.count() {
        0 => String::new(),
        more => format!(", and {more} more failed"),
    };
    Some(cause.code().because(format!("shard {} {}{others}", first.item, cause.message)))
}
