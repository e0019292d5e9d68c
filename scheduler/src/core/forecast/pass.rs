//! One run of the copy into the future. This stands in for the driver and the agents.

use std::collections::{BTreeMap, BTreeSet};

use belfry_common::id::{AttemptId, JobUid, RunId};
use belfry_common::proto::{AttemptState, Reason, ReasonCode, Report, RunState, leader_message::Kind};
use belfry_common::resources::Resources;
use belfry_common::time::UnixMillis;
use foldhash::HashMap;

use super::results::Course;
use super::{Forecast, Horizon};
use crate::core::{Core, Effect, Now};

/// For an attempt without an estimate.
const GUESS_MS: u64 = 60_000;
/// Timers alone may keep the copy busy.
const TICKS_FOR_EACH_ATTEMPT: usize = 4;
const LOAD_STEPS: i64 = 96;
/// Finding a reason may take a look at every agent.
const MAX_REASONS: usize = 2000;

#[derive(Clone, Copy)]
pub(super) enum Pace {
    Likely,
    Longest,
}

pub(super) struct Pass {
    core: Core,
    horizon: Horizon,
    forecast: Forecast,
    /// As they were at the start, since the copy would learn from its own attempts.
    durations: HashMap<JobUid, u64>,
    /// Each with when it began.
    endings: BTreeMap<(UnixMillis, AttemptId), UnixMillis>,
    ended: BTreeMap<RunId, Course>,
    waits: HashMap<RunId, Reason>,
    /// Ids above this are the copy's own.
    last_real_id: u64,
    /// The runs that exist, and can be expected to end.
    present: BTreeSet<RunId>,
    /// Attempts and skipped times so far.
    work: usize,
}

impl Pass {
    pub fn new(mut core: Core, pace: Pace, horizon: Horizon) -> Self {
        let duration = |job: &crate::core::catalog::job::Job| {
            Some((job.uid, core.estimates.known_ms(job.uid, job.spec())?[pace as usize]))
        };
        let durations = core.catalog.jobs().filter_map(duration).collect();
        let can_end = |run: &&crate::core::runs::run::Run| {
            !run.is_service() && core.catalog.get(run.records.job()).is_some_and(|job| !job.spec().pull)
        };
        let mut present = BTreeSet::from_iter(core.runs.all().filter(can_end).map(|run| run.records.id()));
        let journal = core.journal.as_mut().expect("it is a copy");
        journal.made.extend(&present);
        present.extend(
            core.archive
                .index()
                .matches(crate::core::archive::run_index::DELAYED, &Default::default())
                .map(|own| own.id),
        );
        let fleet = core.placement.fleet();
        let has_offers = fleet.all().any(|id| fleet[id].offer_state.is_some());
        let forecast =
            Forecast { from: core.tx.wall(), until: horizon.until, has_offers, ..Forecast::default() };
        let (endings, ended, waits) = Default::default();
        Self {
            last_real_id: core.tx.last_id(),
            core,
            horizon,
            forecast,
            durations,
            endings,
            ended,
            waits,
            present,
            work: 0,
        }
    }

    /// With the deadlines that were missed, in order.
    pub fn play(mut self) -> (Forecast, Vec<(JobUid, UnixMillis)>) {
        for id in BTreeSet::from_iter(self.core.runs.live_attempts().keys().copied()) {
            self.begin(id);
        }
        for id in self.present.clone() {
            let _ = self.core.approve(id, "");
        }
        for ticks in 0.. {
            self.tick();
            let now = self.core.tx.now();
            let timer =
                self.core.idle_time().map(|wait| (now.wall_micros + wait.as_micros() as i64 + 999) / 1000);
            let next = timer.into_iter().chain(self.endings.keys().next().map(|(end, _)| *end)).min();
            self.forecast.is_cut = self.work.max(ticks / TICKS_FOR_EACH_ATTEMPT) > self.horizon.max_attempts;
            if self.forecast.is_cut || self.horizon.is_for_present_runs && self.present.is_empty() {
                self.forecast.until = now.wall();
                break;
            }
            let next = next.filter(|next| *next <= self.horizon.until);
            self.note_load(next.unwrap_or(self.horizon.until));
            let Some(next) = next.map(|next| next.max(now.wall())) else { break };
            let monotonic_ms = now.monotonic_ms + (next - now.wall()) as u64;
            self.core.set_time(Now { wall_micros: (next * 1000).max(now.wall_micros), monotonic_ms });
        }
        self.finish()
    }

    fn tick(&mut self) {
        let now = self.core.tx.wall();
        while let Some(first) = self.endings.first_entry().filter(|first| first.key().0 <= now) {
            let ((end, id), start) = first.remove_entry();
            let state = AttemptState::Succeeded.into();
            self.report(Report {
                attempt_id: id.0,
                state,
                started_at: Some(start),
                ended_at: Some(end),
                ..Report::default()
            });
        }
        let mut is_settled = false;
        while !is_settled {
            is_settled = true;

            for effect in self.core.settle().effects {
                let Effect::Send(_, order) = effect else { continue };
                match *order {
                    Kind::Launch(launch) => {
                        self.work += 1;
                        self.begin(AttemptId(launch.attempt_id));
                    }
                    Kind::Kill(id) => {
                        is_settled = false;
                        self.report(Report::ended(
                            AttemptId(id),
                            AttemptState::Killed,
                            ReasonCode::Cancelled.because("was stopped"),
                        ));
                    }
                    _ => {}
                }
            }
        }
        self.read_journal();
    }

    fn begin(&mut self, id: AttemptId) {
        let Some(&(run, _)) = self.core.runs.live_attempts().get(&id) else { return };
        let (own, now) = (&self.core.runs[run], self.core.tx.wall());
        let attempt = self.core.attempt_record(id);
        // An id is the time of its making.
        let start = attempt.started_at.unwrap_or(id.0 as i64 / 1000).min(now);
        let duration = self.durations.get(&own.records.job()).copied();
        let end = match start + duration.unwrap_or(GUESS_MS).max(1) as i64 {
            _ if own.is_stopping() || attempt.preemption.is_some() => now,
            _ if own.is_service() => return,
            // It has outlasted its estimate.
            end if end < now => now + (now - start) / 10 + 1,
            end => end,
        };
        if duration.is_none() {
            self.forecast.guessed_from.get_or_insert(now);
        }
        self.endings.insert((end, id), start);
    }

    /// Does nothing for an attempt that has been killed since.
    fn report(&mut self, report: Report) {
        let id = AttemptId(report.attempt_id);
        if self.core.runs.live_attempts().contains_key(&id)
            && let Some(agent) = self.core.placement.fleet().find(&self.core.attempt_record(id).agent)
        {
            self.core.update_attempt(agent, report);
        }
    }

    fn read_journal(&mut self) {
        let journal = self.core.journal.as_mut().expect("it is a copy");
        let (made, ended) = (std::mem::take(&mut journal.made), std::mem::take(&mut journal.ended));
        for course in ended {
            self.present.remove(&course.id);
            self.core.trim_recent_runs(course.job);
            // A skipped time makes no attempt, and is work all the same.
            self.work += usize::from(course.is_skipped());
            self.ended.insert(course.id, course);
        }
        for id in made {
            let waits =
                self.core.runs.get(id).is_some_and(|run| run.records.run.state() == RunState::Pending);
            self.work += usize::from(
                waits
                    && self
                        .core
                        .catalog
                        .get(self.core.runs[id].records.job())
                        .is_none_or(|job| job.spec().pull),
            );
            if waits && self.waits.len() < MAX_REASONS && !self.horizon.is_for_present_runs {
                self.waits.extend(self.core.waiting_reason(id).map(|reason| (id, reason)));
            }
        }
    }

    /// The present load holds up to this time.
    fn note_load(&mut self, through: UnixMillis) {
        let Forecast { from, until, load, .. } = &mut self.forecast;
        let step = ((*until - *from) / LOAD_STEPS).max(1);
        let [first, last] = [self.core.tx.wall(), through - 1]
            .map(|time| ((time - *from) / step).clamp(0, LOAD_STEPS - 1) as usize);
        let fleet = self.core.placement.fleet();
        let (used, total) = (fleet.shares().total, fleet.capacity());
        while load.len() <= last.max(first) {
            load.push((*from + load.len() as i64 * step, Resources::default(), total));
        }
        for (_, most, _) in &mut load[first..=last.max(first)] {
            *most = Resources {
                cpu_milli: most.cpu_milli.max(used.cpu_milli),
                memory_mb: most.memory_mb.max(used.memory_mb),
            };
        }
    }

    fn finish(mut self) -> (Forecast, Vec<(JobUid, UnixMillis)>) {
        let unfinished = self
            .core
            .runs
            .all()
            .filter(|run| !run.is_service())
            .map(|run| (run.records.id(), Course::of(&run.records)));
        self.ended.extend(unfinished);
        for course in self.ended.into_values() {
            if let Some(job) = self.core.catalog.get(course.job) {
                let (exists, has_estimate) = (
                    course.id.0 <= self.last_real_id,
                    self.durations.contains_key(&job.uid) && !job.spec().pull,
                );
                let wait = self.waits.remove(&course.id);
                self.forecast.runs.push(course.foreseen(job.definition.clone(), exists, has_estimate, wait));
            }
        }
        self.forecast.runs.sort_by_key(super::Foreseen::position);
        (self.forecast, self.core.journal.map(|journal| journal.late).unwrap_or_default())
    }
}
