//! Why a job or a run is not running, in words. The facts come from the checks that placement uses.

use belfry_common::id::RunId;
use belfry_common::proto::{
    AttemptRecord, AttemptState, Named, PositionRecord, Reason, ReasonCode, RunState,
};
use belfry_common::time::{UnixMillis, format_time};

use crate::core::catalog::job::Job;
use crate::core::placement::queue::{QueueEntry, Work};
use crate::core::placement::shortages::Reader;
use crate::core::runs::approvals::approval_reason;
use crate::core::runs::checks::check_reason;
use crate::core::runs::run::Run;
use crate::core::triggers::position;
use crate::core::{Core, Naming, Refusal};

/// Runs of one job wait for much the same reasons, so a few stand for all.
const RUNS_EXPLAINED: usize = 5;
const SLOW_START_MS: i64 = 2000;

impl Core {
    /// Empty if the job is running and nothing of it waits.
    pub fn explain(&self, job_name: &str, naming: Naming) -> Result<Vec<Reason>, Refusal> {
        let job = self.catalog.find(job_name)?;
        let mut reasons = Vec::from_iter(self.hold_on(job));
        reasons.extend(self.launch_hold().filter(|_| self.status.is_paused()));
        if job.service_stopped {
            reasons.push(
                ReasonCode::Cancelled.because("its run was cancelled; enable the job to start it again"),
            );
        }
        if job.definition.schedule().is_some()
            && self.triggers.position(job.uid).accounted_through > self.tx.wall()
        {
            reasons.push(ReasonCode::ScheduleAhead.because(format!(
                "the clock went back: times up to {} are already accounted for. To resume sooner, POST \
                 /api/v1/jobs/{job_name}/reset",
                format_time(self.triggers.position(job.uid).accounted_through)
            )));
        }
        reasons.extend(self.slot_shortage(job.uid, naming));
        reasons.extend(self.upstream_reason(job.uid));
        let waiting = self.runs.of(job.uid).waiting.iter().take(RUNS_EXPLAINED).map(|order| order.id);
        let others =
            [&self.runs.of(job.uid).started, &self.runs.of(job.uid).admitted, &self.runs.of(job.uid).blocked]
                .map(|runs| runs.iter().take(RUNS_EXPLAINED).copied());
        let [started, admitted, blocked] = others;
        let runs = started
            .chain(self.runs.of(job.uid).unapproved.iter().take(RUNS_EXPLAINED).copied())
            .chain(admitted)
            .chain(waiting)
            .chain(blocked)
            .chain(self.first_delayed(job.uid).map(|first| first.id));
        // A run that started before its job moved is still the old group's, and so are its errors.
        let is_visible = |id: &RunId| {
            naming == Naming::AnyJob
                || self
                    .runs
                    .get(*id)
                    .is_none_or(|run| run.definition.is_none() || run.records.run.group == job.spec().group)
        };
        for reason in runs.filter(is_visible).filter_map(|id| self.explain_run(id, naming)) {
            if !reasons.iter().any(|known| known.code == reason.code) {
                reasons.push(reason);
            }
        }
        reasons.extend(self.slow_start_reason(job));
        if reasons.is_empty() && self.runs.of(job.uid).started.is_empty() {
            reasons.extend(self.warning_for(job.spec(), None));
            reasons.push(not_due(job, self.triggers.position(job.uid), self.tx.wall()));
        }
        reasons.extend(self.service_reasons(job));
        Ok(reasons)
    }

    /// Why an unfinished run has a shard that is not running, for anyone who may see the run.
    pub(in crate::core) fn waiting_reason(&self, id: RunId) -> Option<Reason> {
        self.explain_run(id, Naming::OwnGroup)
    }

    fn explain_run(&self, id: RunId, naming: Naming) -> Option<Reason> {
        let Some(run) = self.runs.get(id) else {
            return Some(match self.triggers.delayed().get(id)?.scheduled_at {
                time if time > self.tx.wall() => {
                    ReasonCode::NotDue.because(format!("run {id} is due at {}", format_time(time)))
                }
                _ => ReasonCode::Overlap
                    .because("it is due, and waits behind its job's full queue (job_state_queue_size)"),
            });
        };
        if run.is_stopping() {
            return run.records.run.reason.clone();
        }
        let job = self.catalog.get(run.records.job())?;
        if let Some(reason) = approval_reason(&run.records.run) {
            return Some(reason);
        }
        if !run.needs_capacity() {
            let own = limit_reason(run)
                .or_else(|| retry_reason(run))
                .or_else(|| self.blocked_reason(run))
                .or_else(|| self.upstream_shard_reason(run));
            return own.map(|own| self.hold_on(job).unwrap_or(own));
        }
        let is_pulled = self.definition_of(run)?.spec().pull;
        let is_held_by_run_limit = self.runs.of(job.uid).waiting.contains(&run.order)
            || is_pulled && self.runs.is_at_limit(job) && !self.runs.of(job.uid).started.contains(&id);
        self.hold_on(job)
            .or_else(|| is_held_by_run_limit.then(|| run_limit_reason(job)))
            .or_else(|| self.launch_hold())
            .or_else(|| is_pulled.then(|| self.consumer_reason(job, run)))
            .or_else(|| self.shortage_reason(run.queue_entry, naming))
            .or_else(|| {
                self.shortage_reason(QueueEntry::shard(run.order, *run.queued_shards.first()?), naming)
            })
            .or_else(|| self.shortage_reason(QueueEntry::daemon(job.uid), naming))
            .or_else(|| self.absent_agent_reason(job))
            .or_else(|| {
                let is_busy = self.runs.of(job.uid).slots.is_some() && !self.may_join_slot(run, 0)
                    || self.waits_behind_another(job, id);
                is_busy
                    .then(|| ReasonCode::Overlap.because("it waits for an earlier run of the daemon to end"))
            })
    }

    pub(super) fn slot_shortage(&self, uid: belfry_common::id::JobUid, naming: Naming) -> Option<Reason> {
        self.shortage_reason(QueueEntry::daemon(uid), naming)
    }

    fn shortage_reason(&self, queue_entry: QueueEntry, naming: Naming) -> Option<Reason> {
        let reader = Reader { naming, now: self.tx.now(), job_of: &|work| self.job_of(work) };
        self.placement.shortage_reason(queue_entry, &reader)
    }

    /// The name and the group of the job behind waiting work.
    pub(in crate::core) fn job_of(&self, work: Work) -> Option<(String, String)> {
        match work {
            Work::Attempts(run) | Work::Shard(run, _) => self.owner_of(run).map(|(group, job)| (job, group)),
            Work::Slots(job) => {
                self.catalog.get(job).map(|job| (job.spec().name.clone(), job.spec().group.clone()))
            }
        }
    }

    fn slow_start_reason(&self, job: &Job) -> Option<Reason> {
        let runs =
            self.runs.of(job.uid).started.iter().take(RUNS_EXPLAINED).map(|id| &self.runs[*id].records);
        let shards =
            runs.filter(|records| records.run.group == job.spec().group).flat_map(|records| &records.shards);
        // An attempt's id is the time of its making, in microseconds.
        let is_slow = |attempt: &AttemptRecord| {
            attempt.state() == AttemptState::Starting
                && self.tx.wall() - attempt.id as i64 / 1000 >= SLOW_START_MS
        };
        let (item, attempt) = shards
            .filter(|_| job.spec().image.is_some() || job.spec().app.is_some())
            .find_map(|shard| Some((shard.item, shard.attempts.last().filter(|last| is_slow(last))?)))?;
        Some(ReasonCode::Preparing.because(format!(
            "shard {item} waits for agent '{}' to get its image or app, or to run the app's setup",
            attempt.agent
        )))
    }

    fn blocked_reason(&self, run: &Run) -> Option<Reason> {
        let shard = run
            .records
            .shards
            .iter()
            .take_while(|_| run.blocked_shards > 0)
            .find(|shard| shard.state() == RunState::Blocked)?;
        let (item, until) = (shard.item, shard.retry_at.map(format_time));
        if let Some(reason) = check_reason(shard) {
            return Some(reason);
        }
        if !shard.awaits_children {
            return Some(ReasonCode::Sleeping.because(format!("shard {item} sleeps until {}", until?)));
        }
        let (left, all) = (self.unfinished_children(shard).count(), shard.children.len());
        let until = until.map_or(String::new(), |time| format!(", or until {time}"));
        Some(
            ReasonCode::Children
                .because(format!("shard {item} waits for {left} of its {all} children{until}")),
        )
    }

    fn absent_agent_reason(&self, job: &Job) -> Option<Reason> {
        let absent = self
            .runs
            .of(job.uid)
            .slots
            .as_ref()?
            .bindings()
            .iter()
            .flatten()
            .find(|binding| !self.placement.fleet().is_ready(binding.agent))?;
        let name = &self.placement.fleet()[absent.agent].name;
        Some(
            ReasonCode::NoAgent
                .because(format!("agent '{name}', on which a shard has its capacity, is not connected")),
        )
    }
}

fn run_limit_reason(job: &Job) -> Reason {
    let limit = job.definition.max_concurrent_runs();
    ReasonCode::Overlap
        .because(format!("it waits for an earlier run to finish (maxConcurrentRuns is {limit})"))
}

fn limit_reason(run: &Run) -> Option<Reason> {
    let limit = run.definition.as_ref()?.spec().max_concurrent_shards.filter(|_| !run.ready.is_empty())?;
    Some(
        ReasonCode::ShardLimit
            .because(format!("{} shards wait their turn (maxConcurrentShards is {limit})", run.ready.len())),
    )
}

fn retry_reason(run: &Run) -> Option<Reason> {
    let delayed = run.records.shards.iter().filter(|shard| shard.state() == RunState::Pending);
    let shard = delayed.min_by_key(|shard| shard.retry_at)?;
    let last = shard.attempts.last()?.reason.as_ref().map_or("ended", |reason| &reason.message);
    let at = format_time(shard.retry_at?);
    Some(
        ReasonCode::RetryDelay
            .because(format!("shard {} {last}; its next attempt is due at {at}", shard.item)),
    )
}

fn not_due(job: &Job, position: &PositionRecord, now: UnixMillis) -> Reason {
    if !job.spec().after.is_empty() {
        let steps = job
            .spec()
            .after
            .iter()
            .map(|upstream| format!("job '{}' has {}", upstream.job, upstream.on().name()));
        return ReasonCode::Upstream
            .because(format!("it runs when {}", steps.collect::<Vec<_>>().join(" and ")));
    }
    let Some(schedule) = job.definition.schedule() else {
        return ReasonCode::NotDue.because("it has no schedule, and runs only when it is triggered");
    };
    let off = if schedule.is_off_at(now) {
        "it is outside its dates (startAt, endAt, excludeDates), and "
    } else {
        ""
    };
    ReasonCode::NotDue.because(
        match (position::next_time(position, schedule), job.definition.jitter_offset_ms()) {
            (None, _) => format!("{off}its schedule has no further time"),
            (Some(next), 0) => format!("{off}its next time is {}", format_time(next)),
            (Some(next), offset) => format!(
                "{off}its next time is {}, which jitter delays to {}",
                format_time(next),
                format_time(next + offset)
            ),
        },
    )
}
