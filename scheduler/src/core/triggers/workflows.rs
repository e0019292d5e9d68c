//! Jobs with `after`: each gets one run for a time, or one skipped count, from what its upstream jobs did.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use belfry_common::id::{JobUid, RunId};
use belfry_common::invalid::Invalid;
use belfry_common::job::Definition;
use belfry_common::proto::{
    JobSpec, JoinRecord, Lineage, Named, Reason, ReasonCode, RunRecord, RunState, Trigger, Upstream,
};
use belfry_common::time::{UnixMillis, format_duration_ms, format_time};
use foldhash::HashMap;

use super::firing::{Skip, Times};
use crate::core::runs::endings::FollowUp;
use crate::core::{Core, Deadline, Refusal, RunFilter, RunWithShards, Table, Tx};

#[derive(Clone, Default)]
pub(in crate::core) struct Workflows {
    /// By the name of the upstream job.
    dependents: HashMap<String, BTreeSet<JobUid>>,
    /// By job and first time. Those of one job never overlap.
    joins: Table<JoinRecord>,
    /// The first times of each job's joins, by whether they are closed.
    join_times: HashMap<(JobUid, bool), BTreeSet<UnixMillis>>,
    /// How many arrivals of this step are yet to be passed on, by first time and job.
    arriving: BTreeMap<(UnixMillis, String), usize>,
}

/// A job remembers this many closed joins for each open one that it may have.
const CLOSED_FOR_EACH_OPEN: usize = 10;

/// How an upstream job ended for one time, or for a row of skipped times.
#[derive(Clone)]
pub(in crate::core) struct Arrival {
    pub job: String,
    pub group: String,
    pub run: RunId,
    pub state: RunState,
    pub times: Times,
    /// The job whose schedule skipped the times.
    pub origin: Option<Arc<Definition>>,
    pub repeats_time: bool,
    pub shards: Shards,
}

/// What a step with `byShard` goes by, in place of the run's state.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::core) enum Shards {
    NoSuccess,
    /// The run goes on, so other steps do not hear of this.
    FirstSucceeded,
    SomeSucceeded,
}

impl Arrival {
    fn of(run: &RunRecord, shards: Shards) -> Self {
        Self {
            job: run.job_name.clone(),
            group: run.group.clone(),
            run: RunId(run.id),
            state: run.state(),
            times: Times::one(run.scheduled_at),
            origin: None,
            repeats_time: run.lineage().repeats_time,
            shards,
        }
    }
}

impl Workflows {
    pub fn has_dependents(&self, job: &str) -> bool {
        self.dependents.contains_key(job)
    }

    pub fn dependents_of(&self, job: &str) -> impl Iterator<Item = JobUid> + use<'_> {
        self.dependents.get(job).into_iter().flatten().copied()
    }

    pub fn joins(&self) -> &Table<JoinRecord> {
        &self.joins
    }

    pub fn link(&mut self, job: JobUid, spec: &JobSpec) {
        for upstream in &spec.after {
            self.dependents.entry(upstream.job.clone()).or_default().insert(job);
        }
    }

    pub fn unlink(&mut self, job: JobUid, spec: &JobSpec) {
        for upstream in &spec.after {
            if self.dependents.get_mut(&upstream.job).is_some_and(|jobs| jobs.remove(&job) && jobs.is_empty())
            {
                self.dependents.remove(&upstream.job);
            }
        }
    }

    /// The first times of the job's joins that touch these times, in order.
    pub fn touching(&self, job: JobUid, from: UnixMillis, through: UnixMillis) -> Vec<UnixMillis> {
        let earlier = self.joins.range((job, UnixMillis::MIN)..=(job, through)).rev();
        let mut found: Vec<_> =
            earlier.take_while(|(_, join)| join.through >= from).map(|(_, join)| join.from).collect();
        found.reverse();
        found
    }

    pub fn is_open(&self, job: JobUid, time: UnixMillis) -> bool {
        self.joins.get(&(job, time)).is_some_and(|join| !join.closed)
    }

    fn times_of(&self, job: JobUid, closed: bool) -> &BTreeSet<UnixMillis> {
        static NONE: BTreeSet<UnixMillis> = BTreeSet::new();
        self.join_times.get(&(job, closed)).unwrap_or(&NONE)
    }

    fn insert(&mut self, tx: &mut Tx, join: JoinRecord) {
        let job = JobUid(join.job_uid);
        self.remove(tx, job, join.from);
        self.join_times.entry((job, join.closed)).or_default().insert(join.from);
        self.joins.insert(tx, (job, join.from), join);
    }

    fn remove(&mut self, tx: &mut Tx, job: JobUid, from: UnixMillis) -> Option<JoinRecord> {
        let join = self.joins.remove(tx, (job, from))?;
        let times = self.join_times.get_mut(&(job, join.closed)).expect("it was inserted");
        times.remove(&from);
        if times.is_empty() {
            self.join_times.remove(&(job, join.closed));
        }
        Some(join)
    }

    fn all_of(&self, job: JobUid) -> Vec<UnixMillis> {
        self.touching(job, UnixMillis::MIN, UnixMillis::MAX)
    }
}

impl Core {
    pub(in crate::core) fn check_upstream_of(&self, spec: &JobSpec) -> Result<(), Invalid> {
        let stored =
            self.catalog.names().get(&spec.name).map_or(&[][..], |uid| &self.catalog[*uid].spec().after);
        let downstream = if spec.after.is_empty() { Vec::new() } else { self.downstream_of(&spec.name) };
        for name in spec.after.iter().map(|upstream| &upstream.job) {
            let problem = match self.catalog.names().get(name) {
                _ if *name == spec.name => {
                    "a job cannot come after itself, which would be a cycle".to_owned()
                }
                Some(uid) if downstream.contains(uid) => {
                    format!("job '{name}' comes after '{}', so this would be a cycle", spec.name)
                }
                None if stored.iter().all(|known| known.job != *name) => {
                    format!("there is no job '{name}'; register it first")
                }
                Some(_) | None => continue,
            };
            return Err(Invalid::new("after", problem));
        }
        Ok(())
    }

    /// The jobs that are tied to this one through `after`, in either direction, the nearest first.
    pub fn workflow_of(&self, name: &str, limit: usize) -> Result<Vec<Arc<Definition>>, Refusal> {
        let (mut found, mut next) = (vec![self.catalog.find(name)?.uid], 0);
        while next < found.len() && found.len() < limit {
            let spec = self.catalog[found[next]].spec();
            let upstream = spec.after.iter().filter_map(|upstream| self.catalog.names().get(&upstream.job));
            for job in
                upstream.chain(self.triggers.workflows.dependents.get(&spec.name).into_iter().flatten())
            {
                if found.len() < limit && !found.contains(job) {
                    found.push(*job);
                }
            }
            next += 1;
        }
        Ok(found.iter().map(|job| self.catalog[*job].definition.clone()).collect())
    }

    /// Every job that comes after this one, each behind all its own upstream jobs among them.
    pub(in crate::core) fn downstream_of(&self, name: &str) -> Vec<JobUid> {
        let next_to = |name: &str| {
            self.triggers.workflows.dependents.get(name).into_iter().flatten().map(|uid| (*uid, false))
        };
        let (mut stack, mut seen, mut order): (Vec<_>, _, _) =
            (next_to(name).collect(), BTreeSet::new(), Vec::new());
        while let Some((uid, is_done)) = stack.pop() {
            if is_done {
                order.push(uid);
            } else if seen.insert(uid) {
                stack.push((uid, true));
                stack.extend(next_to(&self.catalog[uid].spec().name));
            }
        }
        order.reverse();
        order
    }

    pub(in crate::core) fn has_steps_by_shard(&self, job: &str) -> bool {
        self.triggers.workflows.dependents_of(job).any(|step| self.catalog[step].spec().follows_by_shard(job))
    }

    pub(in crate::core) fn announce_end(&mut self, RunWithShards { run, shards }: &RunWithShards) {
        if self.triggers.workflows.has_dependents(&run.job_name) && !run.lineage().superseded {
            let has_success = shards.iter().any(|shard| shard.state() == RunState::Succeeded);
            self.send_downstream(Arrival::of(
                run,
                if has_success { Shards::SomeSucceeded } else { Shards::NoSuccess },
            ));
        }
    }

    pub(in crate::core) fn announce_first_shard(&mut self, id: RunId) {
        if !self.runs[id].is_stopping() {
            self.send_downstream(Arrival::of(&self.runs[id].records.run, Shards::FirstSucceeded));
        }
    }

    pub(in crate::core) fn send_downstream(&mut self, arrival: Arrival) {
        *self.triggers.workflows.arriving.entry((arrival.times.first, arrival.job.clone())).or_default() += 1;
        self.runs.follow_up(FollowUp::Arrival(arrival));
    }

    pub(in crate::core) fn pass_downstream(&mut self, arrival: &Arrival) {
        let Times { first, last, .. } = arrival.times;
        let key = (first, arrival.job.clone());
        if let Some(count @ 2..) = self.triggers.workflows.arriving.remove(&key) {
            self.triggers.workflows.arriving.insert(key, count - 1);
        }
        for job in self.triggers.workflows.dependents.get(&arrival.job).cloned().unwrap_or_default() {
            let after = &self.catalog[job].spec().after;
            let is_told = |upstream: &Upstream| {
                upstream.job == arrival.job
                    && upstream.may_read(&arrival.group)
                    && (upstream.by_shard || arrival.shards != Shards::FirstSucceeded)
            };
            if !after.iter().any(is_told) {
                continue;
            }
            let mut handled = first - 1;
            for from in self.triggers.workflows.touching(job, first, last) {
                self.begin_join(job, arrival, handled, from - 1);
                handled = self.triggers.workflows.joins[&(job, from)].through;
                self.meet(job, from, arrival);
            }
            self.begin_join(job, arrival, handled, last);
            self.forget_oldest_closed_joins(job);
        }
    }

    /// A closed join stays for as long as a run of its time may still end upstream.
    pub(in crate::core) fn expire_join(&mut self, job: JobUid, from: UnixMillis) {
        let join = &self.triggers.workflows.joins[&(job, from)];
        if !join.closed {
            let timeout = format_duration_ms(self.catalog[job].definition.after_timeout_ms());
            let why = format!("{} had not ended after {timeout} (afterTimeout)", self.awaited_by(job, join));
            self.skip_step(job, Times::one(from), ReasonCode::Upstream.because(why), None);
        } else if !self.has_unfinished_ancestor(job, from) {
            return self.drop_join(job, from);
        }
        let join = self.triggers.workflows.joins[&(job, from)].clone();
        self.time_join(join);
    }

    /// Starts the join's `afterTimeout`, and takes over the pins of its arrivals.
    pub(in crate::core) fn time_join(&mut self, mut join: JoinRecord) {
        let (job, from) = (JobUid(join.job_uid), join.from);
        let timeout = self.catalog[job].definition.after_timeout_ms();
        join.expires_at = self.tx.wall() + timeout as i64;
        self.tx.set_deadline(Deadline::Join(job, from), self.tx.monotonic_ms() + timeout);
        self.triggers.workflows.insert(&mut self.tx, join);
    }

    pub(in crate::core) fn restore_join(&mut self, join: JoinRecord) -> Option<()> {
        let job = JobUid(join.job_uid);
        let due =
            self.tx.now().rest_of(self.catalog.get(job)?.definition.after_timeout_ms(), join.expires_at);
        self.tx.set_deadline(Deadline::Join(job, join.from), due);
        for run in join.arrived.values().filter(|_| !join.closed) {
            self.archive.pin(RunId(*run));
        }
        self.triggers.workflows.insert(&mut self.tx, join);
        Some(())
    }

    pub(in crate::core) fn drop_join(&mut self, job: JobUid, from: UnixMillis) {
        self.close_join(job, from);
        self.triggers.workflows.remove(&mut self.tx, job, from);
        self.tx.cancel_deadline(Deadline::Join(job, from));
    }

    /// For a job that is about to be deleted or to get another `after`.
    pub(in crate::core) fn abandon_joins(&mut self, job: JobUid, why: &str) {
        for from in self.triggers.workflows.all_of(job) {
            if !self.triggers.workflows.joins[&(job, from)].closed {
                self.skip_step(job, Times::one(from), ReasonCode::Cancelled.because(why), None);
            }
            self.drop_join(job, from);
        }
    }

    /// The job runs again, so the steps that still wait for others must wait for it too.
    pub(in crate::core) fn forget_arrivals_of(&mut self, upstream: &str, time: UnixMillis) {
        for job in Vec::from_iter(self.triggers.workflows.dependents_of(upstream)) {
            if self.triggers.workflows.is_open(job, time)
                && let Some(run) =
                    self.triggers.workflows.joins.edit(&mut self.tx, (job, time)).arrived.remove(upstream)
            {
                self.unpin(RunId(run));
            }
        }
    }

    /// So that a backfill of these times reaches every step again.
    pub(in crate::core) fn forget_closed_joins(&mut self, root: &str, from: UnixMillis, through: UnixMillis) {
        for job in self.downstream_of(root) {
            let mut joins = self.triggers.workflows.touching(job, from, through);
            joins.retain(|from| self.triggers.workflows.joins[&(job, *from)].closed);
            // Such a step has had its run before its upstream ended, and that end must not give it another.
            joins.retain(|from| {
                !(self.catalog[job].spec().is_by_shard() && self.has_unfinished_upstream(job, *from))
            });
            for from in joins {
                self.drop_join(job, from);
            }
        }
    }

    pub(in crate::core) fn upstream_reason(&self, job: JobUid) -> Option<Reason> {
        let after = &self.catalog[job].spec().after;
        let is_there = |upstream: &&Upstream| {
            self.catalog.find(&upstream.job).is_ok_and(|job| upstream.may_read(&job.spec().group))
        };
        if let Some(missing) = after.iter().find(|upstream| !is_there(upstream)) {
            let why = format!(
                "it comes after job '{}', which has been deleted or has left its groups",
                missing.job
            );
            return Some(ReasonCode::Upstream.because(why));
        }
        let join =
            &self.triggers.workflows.joins[&(job, *self.triggers.workflows.times_of(job, false).first()?)];
        Some(ReasonCode::Upstream.because(format!(
            "its run for {} waits for {}",
            format_time(join.from),
            self.awaited_by(job, join)
        )))
    }

    fn forget_oldest_closed_joins(&mut self, job: JobUid) {
        while let closed = self.triggers.workflows.times_of(job, true)
            && closed.len() > CLOSED_FOR_EACH_OPEN * self.config.queue_size
            && let Some(&oldest) = closed.first()
        {
            self.drop_join(job, oldest);
        }
    }

    /// For the arrival's times in `(after, through]`, of which the job has heard nothing yet.
    fn begin_join(&mut self, job: JobUid, arrival: &Arrival, after: UnixMillis, through: UnixMillis) {
        let times = match arrival.origin.as_ref().and_then(|origin| origin.schedule()) {
            _ if arrival.repeats_time || after >= through => None,
            Some(schedule) if arrival.times.count > 1 => Times::within(schedule, after, through),
            _ => Some(arrival.times),
        };
        let Some(times) = times else { return };
        self.time_join(JoinRecord {
            job_uid: job.0,
            from: times.first,
            through: times.last,
            ..Default::default()
        });
        self.decide(job, times, arrival);
    }

    fn meet(&mut self, job: JobUid, from: UnixMillis, arrival: &Arrival) {
        let last = self.triggers.workflows.joins[&(job, from)].through;
        // An open join has one time. A row of skipped ones counts as heard of once its end is.
        if last <= arrival.times.last {
            self.decide(job, Times { first: from, last, count: 1 }, arrival);
        }
    }

    fn decide(&mut self, job: JobUid, times: Times, arrival: &Arrival) {
        let (from, definition) = (times.first, self.catalog[job].definition.clone());
        let after = &definition.spec().after;
        let join = self.triggers.workflows.joins.edit(&mut self.tx, (job, from));
        let replaced = join.arrived.insert(arrival.job.clone(), arrival.run.0);
        let (is_open, is_complete) = (!join.closed, join.arrived.len() == after.len());

        if is_open {
            self.archive.pin(arrival.run);
            if let Some(run) = replaced {
                self.unpin(RunId(run));
            }
            let upstream =
                after.iter().find(|upstream| upstream.job == arrival.job).expect("it is a dependent");
            let wanted = upstream.on();
            if !(wanted.is_met_by(arrival.state) || upstream.by_shard && arrival.shards != Shards::NoSuccess)
            {
                let why = format!(
                    "job '{}' ended as {}, and this step runs on {}",
                    arrival.job,
                    arrival.state.name(),
                    wanted.name()
                );
                self.skip_step(job, times, ReasonCode::Upstream.because(why), arrival.origin.clone());
            } else if is_complete {
                self.run_step(job, from);
            } else if replaced.is_none()
                && self.triggers.workflows.times_of(job, false).len() > self.config.queue_size
            {
                let why = format!(
                    "{} times were already waiting for an upstream job (job_state_queue_size)",
                    self.config.queue_size
                );
                self.skip_step(job, times, ReasonCode::QueueFull.because(why), arrival.origin.clone());
            }
        }
        if is_complete && !self.has_unfinished_upstream(job, from) {
            self.drop_join(job, from);
        }
    }

    fn run_step(&mut self, uid: JobUid, time: UnixMillis) {
        let (job, join) = (&self.catalog[uid], &self.triggers.workflows.joins[&(uid, time)]);
        if let Err(full) = self.check_queue_limit(job, 1).and_then(|()| self.check_unfinished_limit(1)) {
            return self.skip_step(
                uid,
                Times::one(time),
                ReasonCode::QueueFull.because(full.to_string()),
                None,
            );
        }
        let inputs = Vec::from_iter(job.spec().after.iter().map(|upstream| join.arrived[&upstream.job]));
        let records =
            Vec::from_iter(inputs.iter().filter_map(|id| Some(&self.run_with_shards(RunId(*id))?.run)));
        let pipeline = match self.pipeline_after(job.spec(), &records) {
            Ok(pipeline) => pipeline.stored(),
            Err(error) => {
                let why = format!("its upstream runs do not give what it needs: {error}");
                return self.skip_step(uid, Times::one(time), ReasonCode::Upstream.because(why), None);
            }
        };
        let lineage = Lineage {
            follows_backfill: records.iter().any(|run| run.is_backfill()),
            inputs,
            retry_of: join.retry_of,
            repeats_time: join.retry_of.is_some(),
            ..Default::default()
        };
        let record = self.new_run_record(uid, Trigger::Dependency, time);
        self.create_run(RunRecord { lineage: Some(lineage.into()), pipeline, ..record });
        self.close_join(uid, time);
    }

    fn skip_step(&mut self, job: JobUid, times: Times, reason: Reason, origin: Option<Arc<Definition>>) {
        let retry_of = self.triggers.workflows.joins[&(job, times.first)].retry_of;
        self.close_join(job, times.first);
        let id = self.count_skip(job, Skip { times, reason, trigger: Trigger::Dependency, origin, retry_of });
        self.edit_position(job).open_skip = Some(id.0);
    }

    fn close_join(&mut self, job: JobUid, from: UnixMillis) {
        let join = self.triggers.workflows.remove(&mut self.tx, job, from).expect("the join exists");

        if !join.closed {
            for run in join.arrived.values() {
                self.unpin(RunId(*run));
            }
        }
        self.triggers.workflows.insert(&mut self.tx, JoinRecord { closed: true, ..join });
    }

    fn has_unfinished_upstream(&self, job: JobUid, time: UnixMillis) -> bool {
        let is_on_its_way =
            |name: &String| self.triggers.workflows.arriving.contains_key(&(time, name.clone()));
        self.catalog[job].spec().after.iter().any(|upstream| {
            self.archive
                .index()
                .unfinished(&RunFilter::of_job(&upstream.job).latest_at(time))
                .next()
                .is_some()
                || is_on_its_way(&upstream.job)
        })
    }

    fn has_unfinished_ancestor(&self, job: JobUid, time: UnixMillis) -> bool {
        let (mut to_visit, mut seen) = (vec![job], BTreeSet::new());
        while let Some(step) = to_visit.pop() {
            if self.has_unfinished_upstream(step, time) || self.triggers.workflows.is_open(step, time) {
                return true;
            }
            let upstream = self.catalog[step]
                .spec()
                .after
                .iter()
                .filter_map(|upstream| self.catalog.names().get(&upstream.job));
            to_visit.extend(upstream.filter(|uid| seen.insert(**uid)));
        }
        false
    }

    fn awaited_by(&self, job: JobUid, join: &JoinRecord) -> String {
        let missing = self.catalog[job]
            .spec()
            .after
            .iter()
            .filter(|upstream| !join.arrived.contains_key(&upstream.job));
        missing.map(|upstream| format!("job '{}'", upstream.job)).collect::<Vec<_>>().join(" and ")
    }
}
