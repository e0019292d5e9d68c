//! Turning scheduled times into runs or skipped counts, each exactly once.

use std::collections::BTreeMap;
use std::sync::Arc;

use belfry_common::id::{JobUid, RunId};
use belfry_common::job::Definition;
use belfry_common::proto::{
    Lineage, Overlap, PositionRecord, Reason, ReasonCode, RunRecord, RunState, SkippedTimes, Span, Trigger,
};
use belfry_common::schedule::Schedule;
use belfry_common::time::{UnixMillis, format_time};

use super::workflows::Arrival;
use crate::core::triggers::position;
use crate::core::{Core, Refusal, RunWithShards};

/// A sitting leader that finds a time later than this was stalled, or its clock jumped: an outage.
const LATE_LIMIT_MS: i64 = 5000;
/// A disabled job only counts its times, so when there are very many they take turns, this far apart.
const COUNT_INTERVAL_MS: u64 = 10;
const MAX_COUNT_DELAY_MS: u64 = 600_000;

/// Consecutive scheduled times.
#[derive(Clone, Copy)]
pub(in crate::core) struct Times {
    pub first: UnixMillis,
    pub last: UnixMillis,
    pub count: u64,
}

pub(in crate::core) struct Skip {
    pub times: Times,
    pub reason: Reason,
    pub trigger: Trigger,
    /// The job whose schedule the times are of, if that is known.
    pub origin: Option<Arc<Definition>>,
    pub retry_of: Option<u64>,
}

impl Times {
    pub fn one(time: UnixMillis) -> Self {
        Self { first: time, last: time, count: 1 }
    }

    pub fn within(schedule: &Schedule, after: UnixMillis, through: UnixMillis) -> Option<Self> {
        let first = schedule.next_after(after).filter(|first| *first <= through)?;
        Some(Self {
            first,
            last: schedule.nth_last(after, through, 0)?,
            count: schedule.count(after, through),
        })
    }
}

impl Core {
    /// Accounts for every time up to now. `leaderless` says that they passed before this leader began.
    /// During a pause the times wait, so that a change to `catchUp` still decides about them.
    pub(in crate::core) fn fire(&mut self, uid: JobUid, leaderless: bool) {
        let job = &self.catalog[uid];
        if !self.status.is_paused() || self.catalog.disabled_reason(job).is_some() {
            let through = self.tx.wall() - job.definition.jitter_offset_ms();
            self.fire_with(uid, through, leaderless, job.definition.catch_up());
        }
    }

    /// For a schedule that is about to end, whose times cannot wait. `catch_up` applies during a pause.
    pub(in crate::core) fn close_schedule(&mut self, uid: JobUid, catch_up: u32) {
        let catch_up =
            if self.status.is_paused() { catch_up } else { self.catalog[uid].definition.catch_up() };
        self.fire_with(uid, self.tx.wall(), self.status.is_paused(), catch_up);
    }

    fn fire_with(&mut self, uid: JobUid, now: UnixMillis, leaderless: bool, catch_up: u32) {
        let definition = self.catalog[uid].definition.clone();
        let Some(schedule) = definition.schedule() else { return };
        while let Some(&ran) = self.triggers.position(uid).fired_ahead.first().filter(|span| span.from <= now)
        {
            // Newer times than these have run, so none of these is caught up.
            self.account(uid, schedule, ran.from - 1, leaderless, 0);
            let position = self.edit_position(uid);
            position.fired_ahead.remove(0);
            position::note_fired(position, ran);
        }
        self.account(uid, schedule, now, leaderless, catch_up);
        self.arm_schedule(uid);
    }

    pub(in crate::core) fn arm_schedule(&mut self, uid: JobUid) {
        let job = &self.catalog[uid];
        match job
            .definition
            .schedule()
            .and_then(|schedule| position::next_time(self.triggers.position(job.uid), schedule))
        {
            Some(next) if !self.status.is_shutting_down() && !self.status.is_paused() => {
                let mut due = next + job.definition.jitter_offset_ms();
                if self.catalog.disabled_reason(job).is_some() {
                    due = due.max(self.take_turn_to_count());
                }
                self.triggers.next_fires.set(uid, due)
            }
            _ => self.triggers.next_fires.cancel(uid),
        }
    }

    /// On a whole second, so that those of one second share a commit.
    fn take_turn_to_count(&mut self) -> UnixMillis {
        let delay =
            self.triggers.next_count_ms.saturating_sub(self.tx.monotonic_ms()).min(MAX_COUNT_DELAY_MS);
        self.triggers.next_count_ms = self.tx.monotonic_ms() + delay + COUNT_INTERVAL_MS;
        (self.tx.wall() + delay as i64).div_euclid(1000) * 1000
    }

    pub(in crate::core) fn restart_schedule(&mut self, uid: JobUid) {
        let now = self.tx.wall();
        position::restart(self.edit_position(uid), now);
        self.arm_schedule(uid);
    }

    pub(in crate::core) fn edit_position(&mut self, uid: JobUid) -> &mut PositionRecord {
        self.triggers.positions.edit(&mut self.tx, uid)
    }

    pub(in crate::core) fn fire_next_due_schedule(&mut self) -> Option<()> {
        let (job, _) = self.triggers.next_fires.pop_due(self.tx.wall())?;
        self.fire(job, false);
        Some(())
    }

    /// Brings a schedule that is ahead of the clock back to now. `archived` holds the job's skipped runs
    /// that may count future times and that the core may have forgotten.
    pub fn reset_schedule(&mut self, name: &str, archived: Vec<RunRecord>) -> Result<(), Refusal> {
        let job = self.catalog.find(name)?;
        let (uid, now) = (job.uid, self.tx.wall());
        if self.triggers.position(job.uid).accounted_through <= now {
            return Ok(());
        }
        let mut candidates: BTreeMap<_, _> = archived.into_iter().map(|run| (run.id, run)).collect();
        candidates.extend(self.skipped_runs_in_memory(name).map(|run| (run.id, run.clone())));
        for mut run in candidates.into_values().filter(|run| run.job_uid == uid.0) {
            let closed = position::is_in_fired_span(self.triggers.position(uid), run.scheduled_at);
            if let Some(skipped) = run.skipped.as_mut().filter(|skipped| skipped.last > now && !closed) {
                let schedule =
                    skipped.schedule.as_ref().and_then(|spec| Schedule::from_spec(spec).ok().flatten());
                let past = schedule.and_then(|schedule| Times::within(&schedule, run.scheduled_at - 1, now));
                (run.count, skipped.last) = past.map_or((0, now), |times| (times.count, times.last));
                self.revise_skipped_run(run);
            }
        }
        position::rewind(self.edit_position(uid), now);
        self.arm_schedule(uid);
        Ok(())
    }

    fn account(
        &mut self,
        uid: JobUid,
        schedule: &Schedule,
        through: UnixMillis,
        leaderless: bool,
        catch_up: u32,
    ) {
        let after = self.triggers.position(uid).accounted_through;
        let Some(first) = schedule.next_after(after).filter(|first| *first <= through) else { return };
        if let Some(reason) = self.catalog.disabled_reason(&self.catalog[uid]) {
            let times = Times::within(schedule, after, through).expect("the first is due");
            return self.skip_times(uid, times, reason);
        }
        let mut trigger = Trigger::Schedule;
        if leaderless
            || self.tx.wall() - first - self.catalog[uid].definition.jitter_offset_ms() > LATE_LIMIT_MS
        {
            trigger = Trigger::CatchUp;
            if let Some(last) = schedule.nth_last(after, through, catch_up.into()) {
                let why = "no scheduler was running and able to write its store, or its clock jumped, and catchUp does not reach it";
                let missed = Times { first, last, count: schedule.count(after, last) };
                self.skip_times(uid, missed, ReasonCode::Missed.because(why));
            }
        }
        while let Some(time) =
            schedule.next_after(self.triggers.position(uid).accounted_through).filter(|time| *time <= through)
        {
            let in_queue = self.runs.of(uid).scheduled_unstarted.first().and_then(|id| {
                let queue_entry = self.runs[*id].queue_entry;
                self.placement
                    .queue()
                    .class_of(queue_entry)
                    .map(|_| (*id, queue_entry, self.placement.queue().waiting_since(queue_entry)))
            });
            match self.objection(uid, schedule, time, trigger) {
                Some(reason) => self.skip_times(uid, Times::one(time), reason),
                None => {
                    position::note_fired(self.edit_position(uid), Span { from: time, through: time });
                    let record = self.new_run_record(uid, trigger, time);
                    let id = self.create_run(record);
                    if let Some((_, queue_entry, since)) =
                        in_queue.filter(|(old, ..)| !self.runs.contains(*old))
                    {
                        self.inherit_place(id, queue_entry, since);
                    }
                }
            }
        }
    }

    /// Why this time must not become a run. Under `overlap: replace`, makes way for it instead.
    fn objection(
        &mut self,
        uid: JobUid,
        schedule: &Schedule,
        time: UnixMillis,
        trigger: Trigger,
    ) -> Option<Reason> {
        let job = &self.catalog[uid];
        if job.spec().schedule.as_ref().is_some_and(|spec| spec.skip_dst_gap)
            && schedule.is_moved_by_gap(time)
        {
            return Some(
                ReasonCode::DstGap.because("the clocks went forward over its time, and dst is skip"),
            );
        }
        let limit = job.definition.max_concurrent_runs();
        let runs = self.runs.of(job.uid);
        let mut busy = runs.started.len() + runs.scheduled_unstarted.len();
        if busy >= limit {
            // A backfill's run is not an earlier run of the present time, which waits for it and is not skipped.
            busy -= runs.started.iter().filter(|id| self.runs[**id].order.is_backfill).count();
        }
        // `catchUp` alone decides about missed times; they wait their turn like any other run.
        if trigger == Trigger::Schedule && busy >= limit {
            // A backfill's run makes the present one late, which is no reason to skip the next.
            let mut begun = runs.started.iter().chain(&runs.admitted).map(|id| self.runs[*id].order);
            let is_backfilling = runs.waiting.last().is_some_and(|last| last.is_backfill)
                || begun.any(|order| order.is_backfill);
            let is_short = || {
                let estimate = self.estimates.likely_ms(uid, job.spec(), None).unwrap_or(0);
                schedule.next_after(time).is_some_and(|next| estimate < next.abs_diff(time))
            };
            match job.definition.overlap() {
                Overlap::Skip
                    if is_backfilling
                        && busy == limit
                        && runs.scheduled_unstarted.is_empty()
                        && is_short() => {}
                Overlap::Skip => {
                    return Some(
                        ReasonCode::Overlap.because("an earlier run had not finished, and overlap is skip"),
                    );
                }
                Overlap::QueueOne if busy > limit => {
                    let why = "an earlier run had not finished and another was already waiting (overlap is queueOne)";
                    return Some(ReasonCode::Overlap.because(why));
                }
                Overlap::Replace => self.make_way(uid, time, limit),
                Overlap::QueueOne | Overlap::QueueAll | Overlap::Allow => {}
            }
        }
        // A flood of submissions must not stop a job that has few runs of its own.
        let job = &self.catalog[uid];
        let has_few = self.runs.of(job.uid).started.len()
            + self.runs.of(job.uid).blocked.len()
            + self.runs.of(job.uid).unstarted_count()
            < 2;
        if !has_few && let Err(full) = self.check_unfinished_limit(1) {
            return Some(ReasonCode::QueueFull.because(full.to_string()));
        }
        let size = self.config.queue_size;
        (self.runs.of(uid).unstarted_count() >= size).then(|| {
            ReasonCode::QueueFull.because(format!("{size} runs were already waiting (job_state_queue_size)"))
        })
    }

    /// Replaces the oldest scheduled runs. A run that someone asked for is never dropped.
    fn make_way(&mut self, uid: JobUid, time: UnixMillis, limit: usize) {
        let job = &self.catalog[uid];
        let staying: Vec<RunId> = self
            .runs
            .of(job.uid)
            .started
            .union(&self.runs.of(job.uid).scheduled_unstarted)
            .copied()
            .filter(|id| !self.runs[*id].is_stopping() && !self.runs[*id].order.is_backfill)
            .collect();
        let excess = (staying.len() + 1).saturating_sub(limit);
        let scheduled = staying.into_iter().filter(|id| self.runs[*id].records.run.trigger().is_scheduled());
        let reason = ReasonCode::Overlap.because(format!("replaced by the run of {}", format_time(time)));
        for id in scheduled.take(excess).collect::<Vec<_>>() {
            if self.runs[id].definition.is_some() {
                self.stop_run(id, reason.clone());
            } else {
                self.skip_queued_run(id, reason.clone());
            }
        }
    }

    fn skip_times(&mut self, uid: JobUid, times: Times, reason: Reason) {
        let origin = Some(self.catalog[uid].definition.clone());
        let id =
            self.count_skip(uid, Skip { times, reason, trigger: Trigger::Schedule, origin, retry_of: None });
        position::note_skipped(self.edit_position(uid), times.last, id.0);
    }

    /// Adds the times to the job's newest skipped run if they continue it, or else makes another.
    pub(in crate::core) fn count_skip(&mut self, uid: JobUid, skip: Skip) -> RunId {
        let Skip { times, reason, trigger, origin, retry_of } = skip;
        self.count_skipped(uid, &reason, times.count);
        if trigger != Trigger::Dependency {
            self.expect_time(uid, times.last);
        }
        let schedule = origin.as_ref().and_then(|origin| origin.spec().schedule.clone());
        let skipped = origin.is_some().then(|| SkippedTimes { schedule, last: times.last }.into());
        // A job's own position knows that the times follow on; a step's does not.
        let follows_on = |run: &RunRecord| {
            let next = origin
                .as_ref()
                .zip(run.skipped.as_ref())
                .and_then(|(origin, earlier)| origin.schedule()?.next_after(earlier.last));
            trigger == Trigger::Schedule || next == Some(times.first)
        };
        let open = self
            .triggers
            .position(uid)
            .open_skip
            .and_then(|id| self.run_with_shards(RunId(id)))
            .map(|records| &records.run);
        let id = match open.filter(|run| run.reason.as_ref() == Some(&reason) && follows_on(run)) {
            Some(open) => {
                let id = RunId(open.id);
                self.revise_skipped_run(RunRecord {
                    count: open.count + times.count,
                    skipped,
                    ..open.clone()
                });
                id
            }
            None => {
                let run = RunRecord {
                    state: RunState::Skipped.into(),
                    reason: Some(reason),
                    count: times.count,
                    ended_at: Some(self.tx.wall()),
                    skipped,
                    lineage: retry_of.map(|_| Lineage { retry_of, ..Default::default() }.into()),
                    ..self.new_run_record(uid, trigger, times.first)
                };
                let (id, records) = (RunId(run.id), RunWithShards { run, shards: Vec::new() });
                self.alert_of_end(&records, None);
                self.add_finished_run(records);
                id
            }
        };
        let job = &self.catalog[uid].spec().name;
        if self.triggers.workflows.has_dependents(job) {
            let group = self.catalog[uid].spec().group.clone();
            let (job, state, repeats_time) = (job.clone(), RunState::Skipped, retry_of.is_some());
            self.send_downstream(Arrival {
                job,
                group,
                run: id,
                state,
                times,
                origin,
                repeats_time,
                shards: super::workflows::Shards::NoSuccess,
            });
        }
        id
    }
}
