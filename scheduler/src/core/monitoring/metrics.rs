//! Counts for monitoring. No decision reads them.
//!
//! Those by the minute are stored with what they count and go on to the history. The totals begin at
//! zero with each leader, as Prometheus expects of a counter.

use belfry_common::id::{JobUid, RunId};
use belfry_common::proto::{
    AttemptState, JobSpec, MinuteRecord, Reason, ReasonCode, RunRecord, RunState, Trigger,
};
use belfry_common::time::{MINUTE_MS, UnixMillis};
use foldhash::HashMap;

use super::outcomes;
use crate::core::{Core, Effect, Table};

pub const LATENESS_BOUNDS_MS: [u64; 10] = [5, 25, 100, 500, 1000, 5000, 30_000, 120_000, 600_000, 3_600_000];

#[derive(Default)]
pub(in crate::core) struct Metrics {
    /// Those that the history does not have yet.
    pub minutes: Table<MinuteRecord>,
    /// Of the jobs that exist.
    pub jobs: HashMap<JobUid, JobMetrics>,
    open_minute: Option<u64>,
    jobs_sampled: usize,
    live_attempts_by_job: HashMap<JobUid, u32>,
    /// Runs by the first bound that their lateness is within, and then those beyond all.
    pub lateness: [u64; LATENESS_BOUNDS_MS.len() + 1],
    pub lateness_sum_ms: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct JobMetrics {
    pub succeeded: u64,
    pub failed: u64,
    pub cancelled: u64,
    pub missed: u64,
    pub failed_attempts: u64,
    pub preempted: u64,
    pub lateness_ms: Option<u64>,
    started: u64,
}

impl Metrics {
    pub fn attempt_began(&mut self, job: JobUid) {
        *self.live_attempts_by_job.entry(job).or_default() += 1;
    }

    pub fn end_of_minute(&self) -> Option<UnixMillis> {
        Some(self.minutes[&self.open_minute?].start + MINUTE_MS)
    }

    pub fn closed_minutes(&self) -> impl Iterator<Item = &MinuteRecord> {
        self.minutes.values().filter(|minute| Some(minute.id) != self.open_minute)
    }
}

impl Core {
    pub fn unarchived_minutes(&self) -> Vec<MinuteRecord> {
        self.monitoring.metrics.minutes.values().copied().collect()
    }

    /// Also decides whether `eventTraceSamplingCount` leaves the run out of the trace tables.
    pub(in crate::core) fn count_start(&mut self, run: &mut RunRecord, spec: &JobSpec) {
        let (uid, now) = (JobUid(run.job_uid), self.tx.wall());
        let sampled = self.catalog.app_of(spec).filter(|_| spec.daemon && run.trigger() != Trigger::Service);
        let one_in = sampled.map_or(1, |app| app.spec.event_trace_sampling_count.max(1));
        let of_job = self.monitoring.metrics.jobs.entry(uid).or_default();
        run.untraced = !of_job.started.is_multiple_of(one_in.into());
        of_job.started += 1;
        let due_at = match run.trigger() {
            Trigger::Schedule | Trigger::CatchUp => {
                run.scheduled_at + self.catalog[uid].definition.jitter_offset_ms()
            }
            // It cannot be late for a time that had passed when it was asked for, which its id tells.
            Trigger::Api if !run.recorded => run.scheduled_at.max(run.id as i64 / 1000),
            Trigger::Api | Trigger::Service | Trigger::Backfill | Trigger::Dependency | Trigger::Parent => {
                return;
            }
        };
        let late_ms = (now - due_at).max(0) as u64;
        of_job.lateness_ms = Some(late_ms);
        self.monitoring.metrics.lateness[LATENESS_BOUNDS_MS.partition_point(|bound| *bound < late_ms)] += 1;
        self.monitoring.metrics.lateness_sum_ms += late_ms;
        let minute = self.edit_minute();
        minute.lateness_count += 1;
        minute.lateness_sum_ms += late_ms;
        minute.lateness_max_ms = minute.lateness_max_ms.max(late_ms);
    }

    pub(in crate::core) fn count_attempt(&mut self, run: RunId, state: AttemptState) {
        let (job, live) = (self.runs[run].records.job(), &mut self.monitoring.metrics.live_attempts_by_job);
        live.entry(job).and_modify(|count| *count -= 1);
        if live.get(&job) == Some(&0) {
            live.remove(&job);
        }
        // For a service, any end that was not asked for is a failure.
        let has_failed = state != AttemptState::Killed
            && (state != AttemptState::Succeeded || self.runs[run].is_service());
        if has_failed && self.catalog.contains(job) {
            self.monitoring.metrics.jobs.entry(job).or_default().failed_attempts += 1;
        }
        match state {
            AttemptState::Succeeded => self.edit_minute().attempts_succeeded += 1,
            AttemptState::Killed => {}
            _ => self.edit_minute().attempts_failed += 1,
        }
    }

    pub(in crate::core) fn count_end(&mut self, run: &RunRecord) {
        let (uid, state, now) = (JobUid(run.job_uid), run.state(), self.tx.wall());
        if self.config.logs_each_run {
            self.tx.emit(Effect::RunEnded { job: run.job_name.clone(), run: RunId(run.id), state });
        }
        if let Some(reason) = run.reason.as_ref().filter(|_| state == RunState::Skipped) {
            return self.count_skipped(uid, reason, 1);
        }
        let [succeeded, failed, cancelled] =
            [RunState::Succeeded, RunState::Failed, RunState::Cancelled].map(|own| u64::from(own == state));
        let minute = self.edit_minute();
        minute.runs_succeeded += succeeded;
        minute.runs_failed += failed;
        if !self.catalog.contains(uid) {
            return;
        }
        let of_job = self.monitoring.metrics.jobs.entry(uid).or_default();
        of_job.succeeded += succeeded;
        of_job.failed += failed;
        of_job.cancelled += cancelled;
        outcomes::note_end(self.edit_position(uid), run, now);
        if state == RunState::Succeeded {
            self.deadlines.remove(&mut self.tx, uid, run.scheduled_at);
        }
    }

    pub(in crate::core) fn count_skipped(&mut self, uid: JobUid, reason: &Reason, times: u64) {
        if reason.code() == ReasonCode::Upstream && self.catalog.contains(uid) {
            self.edit_position(uid).upstream_skips += times;
        }
        if reason.code().is_miss() && self.catalog.contains(uid) {
            self.edit_minute().times_missed += times;
            self.monitoring.metrics.jobs.entry(uid).or_default().missed += times;
            self.edit_position(uid).missed_at = Some(self.tx.wall());
        }
    }

    /// At the end of each tick. It writes only for a new minute or a new peak.
    pub(in crate::core) fn sample_load(&mut self) {
        self.close_past_minute();
        let (used, jobs) = (self.placement.fleet().shares().total, self.catalog.job_count());
        let before = self
            .monitoring
            .metrics
            .open_minute
            .map(|id| self.monitoring.metrics.minutes[&id])
            .unwrap_or_default();
        let after = MinuteRecord {
            attempts_running: before.attempts_running.max(self.runs.live_attempts().len() as u64),
            jobs_running: before.jobs_running.max(self.monitoring.metrics.live_attempts_by_job.len() as u64),
            cpu_milli_used: before.cpu_milli_used.max(used.cpu_milli),
            memory_mb_used: before.memory_mb_used.max(used.memory_mb),
            ..before
        };
        if std::mem::replace(&mut self.monitoring.metrics.jobs_sampled, jobs) != jobs || after != before {
            let minute = self.edit_minute();
            *minute =
                MinuteRecord { id: minute.id, start: minute.start, jobs_registered: jobs as u64, ..after };
        }
    }

    fn edit_minute(&mut self) -> &mut MinuteRecord {
        self.close_past_minute();
        let id = self.monitoring.metrics.open_minute.unwrap_or_else(|| {
            let (id, start) = (self.tx.next_id(), self.tx.wall().div_euclid(MINUTE_MS) * MINUTE_MS);
            let minute = MinuteRecord {
                id,
                start,
                jobs_registered: self.catalog.job_count() as u64,
                ..Default::default()
            };
            self.monitoring.insert_minute(&mut self.tx, minute);
            id
        });
        self.monitoring.metrics.open_minute = Some(id);
        self.monitoring.metrics.minutes.edit(&mut self.tx, id)
    }

    fn close_past_minute(&mut self) {
        if self
            .monitoring
            .metrics
            .end_of_minute()
            .is_some_and(|end| !(end - MINUTE_MS..end).contains(&self.tx.wall()))
        {
            self.monitoring.metrics.open_minute = None;
            self.plan_archiving();
        }
    }
}
