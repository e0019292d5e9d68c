//! What will happen: a copy of the core is run into the future, with agents that end each attempt at its estimate.
//!
//! Taking the `Snapshot` is all that the core's own thread does. The rest is for another.

mod pass;
mod results;
mod snapshot;

use std::collections::BTreeMap;
use std::sync::Arc;

use belfry_common::id::JobUid;
use belfry_common::proto::ReasonCode;
use belfry_common::resources::Resources;
use belfry_common::time::{UnixMillis, format_time};

pub use results::Foreseen;
pub(super) use results::Journal;

use crate::core::Core;
use pass::{Pace, Pass};

/// Putting some work first may endanger other deadlines, which then go first too.
const MAX_ROUNDS: usize = 4;
const URGENT_TIMES_OF_A_JOB: usize = 3;

/// Calls each once, in any order.
pub type Both = fn(&mut (dyn FnMut() + Send), &mut dyn FnMut());

#[derive(Clone, Copy)]
pub struct Horizon {
    pub until: UnixMillis,
    /// It is cut at the time by which there have been this many.
    pub max_attempts: usize,
    /// It ends once the runs that exist have, and has no pessimistic ends.
    pub is_for_present_runs: bool,
}

#[derive(Default)]
pub struct Forecast {
    pub from: UnixMillis,
    pub until: UnixMillis,
    pub is_cut: bool,
    /// By time and job.
    pub runs: Vec<Foreseen>,
    /// In equal steps: the time, the most that is taken, and what there is.
    pub load: Vec<(UnixMillis, Resources, Resources)>,
    /// From then on, a start may rest on a job without an estimate.
    pub guessed_from: Option<UnixMillis>,
    /// Offers come and go, so there is no knowing what such agents will take.
    pub has_offers: bool,
    /// The deadlines whose work it has put first.
    pub urgent: Vec<(JobUid, UnixMillis)>,
    /// The first of each job.
    pub misses: Vec<Miss>,
}

/// A deadline that will probably be missed.
pub struct Miss {
    pub job: JobUid,
    pub time: UnixMillis,
    pub why: String,
}

impl Core {
    /// For the core of a `Snapshot`.
    pub fn forecast(self, horizon: Horizon) -> Forecast {
        self.forecast_with(horizon, |one, other| {
            one();
            other();
        })
    }

    /// The same, where `both` may run the likely and the pessimistic pass at once.
    pub fn forecast_with(mut self, horizon: Horizon, both: Both) -> Forecast {
        if horizon.is_for_present_runs {
            return Pass::new(self, Pace::Likely, horizon).play().0;
        }
        // The copy would take a pause, or an agent that is reconnecting, to last for ever.
        let fleet = self.placement.fleet();
        let is_unsettled = self.launch_hold().is_some()
            || fleet.all().any(|id| fleet[id].link().is_none() && !fleet[id].is_lost());
        let play = |core: &Core, pace| Pass::new(core.copy_whole(), pace, horizon).play();
        let varies = self.catalog.jobs().any(|job| {
            self.estimates.known_ms(job.uid, job.spec()).is_some_and(|[likely, longest]| likely != longest)
        });
        let (mut copy, mut likely, mut first) = (varies.then(|| self.copy_whole()), None, None);
        both(
            &mut || likely = copy.take().map(|copy| Pass::new(copy, Pace::Likely, horizon).play()),
            &mut || first = Some(play(&self, Pace::Longest)),
        );
        let ((mut slow, mut late), mut urgent) = (first.expect("both have run"), Vec::new());
        for _ in (0..MAX_ROUNDS).filter(|_| !is_unsettled) {
            let (mut counts, known) = (BTreeMap::<_, usize>::new(), urgent.len());
            for (job, time) in late.iter().copied() {
                let count = counts.entry(job).or_default();
                *count += 1;
                if *count <= URGENT_TIMES_OF_A_JOB && self.make_urgent(job, time) {
                    urgent.push((job, time));
                }
            }
            if urgent.len() == known {
                break;
            }
            (slow, late) = play(&self, Pace::Longest);
        }
        let mut forecast = slow;
        if varies {
            let slow = forecast;
            (forecast, late) =
                likely.filter(|_| urgent.is_empty()).unwrap_or_else(|| play(&self, Pace::Likely));
            for run in &mut forecast.runs {
                let slow_end = slow.find(run.job, run.scheduled_at).and_then(|own| own.end);
                run.pessimistic_end = slow_end.zip(run.end).map(|(slow, likely)| slow.max(likely));
            }
        }
        self.explain_misses(&mut forecast, &late);
        forecast.misses.retain(|_| !is_unsettled);
        Forecast { urgent, ..forecast }
    }

    /// Adds each deadline, and for those that are missed the critical path. A step that gets no run gets an entry.
    fn explain_misses(&self, forecast: &mut Forecast, late: &[(JobUid, UnixMillis)]) {
        if !self.has_deadlines() {
            return;
        }
        // A row of skipped times stands for its later ones.
        let rows = BTreeMap::from_iter(
            forecast.runs.iter().rev().filter(|run| run.count > 1).map(|run| (run.job, run.scheduled_at)),
        );
        let absent = late.iter().filter(|(job, time)| {
            forecast.find(*job, *time).is_none() && rows.get(job).is_none_or(|first| first > time)
        });
        let absent = Vec::from_iter(absent.map(|(job, time)| Foreseen {
            reason:
                Some(
                    ReasonCode::Upstream.because(
                        "its time has failed or was skipped, or an earlier step does not end in time",
                    ),
                ),
            ..Foreseen::absent(*job, self.catalog[*job].definition.clone(), *time)
        }));
        forecast.runs.extend(absent);
        forecast.runs.sort_by_key(Foreseen::position);
        let mut misses = BTreeMap::new();
        for index in 0..forecast.runs.len() {
            let run = &forecast.runs[index];
            let has_deadline =
                run.is_first_of_its_time || self.deadlines.get(run.job, run.scheduled_at).is_some();
            let Some(due) = self.due_of(run.job, run.scheduled_at).filter(|_| has_deadline) else { continue };
            let is_late = due <= forecast.until && run.misses(due);
            let path = if is_late { self.critical_path(forecast, run) } else { Vec::new() };
            let may_grow = forecast.has_offers || self.config.agents_come_on_demand;
            let is_guessed = |own: &&Foreseen| {
                own.is_guessed()
                    || own.reason.is_some() && forecast.guessed_from.is_some_and(|from| from < due)
            };
            let is_sure = !may_grow && !path.iter().any(is_guessed);
            // The runs of another group stay unnamed.
            let path = Vec::from_iter(path.into_iter().filter(|own| own.group == run.group));
            if is_late && is_sure && due > forecast.from {
                misses.entry(run.job).or_insert_with(|| Miss {
                    job: run.job,
                    time: run.scheduled_at,
                    why: describe(&path),
                });
            }
            let chain = (path.len() > 1).then(|| describe(&path));
            let path = path.iter().map(|own| Arc::clone(&own.definition)).collect();
            let run = &mut forecast.runs[index];
            run.chain = chain;
            (run.finish_by, run.is_late, run.critical_path) = (Some(due), is_late, path);
        }
        forecast.misses = misses.into_values().collect();
    }

    /// Back from the run, through the upstream run that ends last.
    fn critical_path<'a>(&self, forecast: &'a Forecast, last: &'a Foreseen) -> Vec<&'a Foreseen> {
        let before = |run: &&'a Foreseen| {
            let jobs = run.definition.spec().after.iter().filter_map(|own| self.catalog.find(&own.job).ok());
            jobs.filter_map(|job| forecast.find(job.uid, run.scheduled_at))
                .max_by_key(|own| own.end.unwrap_or(UnixMillis::MAX))
        };
        let mut path = Vec::from_iter(std::iter::successors(Some(last), before));
        path.reverse();
        path
    }
}

impl Forecast {
    /// The job's last run of that time.
    fn find(&self, job: JobUid, time: UnixMillis) -> Option<&Foreseen> {
        let end = self.runs.partition_point(|run| (run.scheduled_at, run.job) <= (time, job));
        self.runs[..end].last().filter(|run| (run.scheduled_at, run.job) == (time, job))
    }
}

fn describe(path: &[&Foreseen]) -> String {
    let step = |run: &&Foreseen| {
        let name = &run.definition.spec().name;
        let reason = run.reason.as_ref().filter(|own| own.code() != ReasonCode::Upstream || path.len() == 1);
        let why = reason.map_or(String::new(), |reason| format!(" ({})", reason.message));
        match (run.start, run.end) {
            (Some(start), Some(end)) => {
                format!("'{name}' starts at {}{why} and ends at {}", format_time(start), format_time(end))
            }
            (Some(start), None) => {
                format!("'{name}' starts at {}{why} and does not end in time", format_time(start))
            }
            (None, _) => format!("'{name}' does not start{why}"),
        }
    };
    Vec::from_iter(path.iter().map(step)).join(", then ")
}
