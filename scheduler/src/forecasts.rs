//! When forecasts are made. They are made off the core's thread, and only for a call, a reader of a run, or a deadline.
//! Each of the three has at most one under way.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use belfry_common::id::RunId;
use belfry_common::proto::RunState;
use belfry_common::time::{UnixMillis, now_millis};
use tokio::sync::{Mutex, Semaphore};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::core::{Core, Forecast, Horizon, Refusal};
use crate::driver::{Driver, Unavailable};
use crate::election::leadership::LeadershipWatch;

pub const USUAL_LENGTH_MS: i64 = 24 * 3_600_000;
const MAX_ATTEMPTS: usize = 250_000;
/// For the expected times of the runs that exist.
const MAX_ATTEMPTS_FOR_A_READER: usize = 5000;
const MAX_WAITING_CALLS: usize = 8;
/// What nobody has asked for by name takes at most this part of the time.
const REST_FACTOR: u32 = 20;
const READER_WAITS: Duration = Duration::from_millis(250);
const TOO_OLD: Duration = Duration::from_secs(30);
const RUNS_WATCHED: usize = 1000;
const RUNS_JUDGED: usize = 200;

pub struct Forecasts {
    driver: Driver,
    calls: Semaphore,
    /// When the next may begin.
    turn: Mutex<Instant>,
    expected: Mutex<Expected>,
    accuracy: std::sync::Mutex<Accuracy>,
}

/// The latest start and end of each run that exists.
struct Expected {
    times: BTreeMap<RunId, [Option<UnixMillis>; 2]>,
    version: String,
    made_at: Instant,
    rests_until: Instant,
}

#[derive(Default)]
struct Accuracy {
    /// When each run's end was first forecast, and for when.
    watched: BTreeMap<RunId, [UnixMillis; 2]>,
    errors: VecDeque<f64>,
}

pub enum Failure<E> {
    Unavailable(Unavailable),
    Refused(Refusal),
    Supposition(E),
}

impl Forecasts {
    pub fn new(driver: Driver) -> Self {
        let now = Instant::now();
        let expected =
            Expected { times: BTreeMap::new(), version: String::new(), made_at: now, rests_until: now };
        Self {
            driver,
            calls: Semaphore::new(MAX_WAITING_CALLS),
            turn: Mutex::new(now),
            expected: Mutex::new(expected),
            accuracy: Default::default(),
        }
    }

    /// `suppose` changes the copy first, and says whether it has.
    pub async fn make<E: Send + 'static>(
        self: &Arc<Self>,
        until: UnixMillis,
        suppose: impl FnOnce(&mut Core) -> Result<bool, E> + Send + 'static,
    ) -> Result<Forecast, Failure<E>> {
        let own = self.clone();
        // It keeps its turn even if its caller leaves.
        let made = tokio::spawn(async move {
            let _call = own.calls.try_acquire().map_err(|_| Failure::Unavailable(Unavailable::Overloaded))?;
            let mut turn = own.turn.lock().await;
            sleep_until(*turn).await;
            let began = Instant::now();
            let made = own
                .run(Horizon { until, max_attempts: MAX_ATTEMPTS, is_for_present_runs: false }, suppose)
                .await;
            *turn = Instant::now() + began.elapsed();
            made
        });
        made.await.map_err(broken)?
    }

    /// The run's start and end, as far as they are known. The answer may be a moment old.
    pub async fn expect(self: &Arc<Self>, run: RunId) -> [Option<UnixMillis>; 2] {
        let own = self.clone();
        let look = async move {
            let Ok(mut expected) = timeout(READER_WAITS, own.expected.lock()).await else { return None };
            let (began, version) = (Instant::now(), own.driver.read(|core| core.version()).await.ok()?);
            let is_stale = version != expected.version || expected.made_at.elapsed() > Duration::from_secs(1);
            if is_stale && began + READER_WAITS / 2 >= expected.rests_until {
                sleep_until(expected.rests_until).await;
                let began = Instant::now();
                let horizon = Horizon {
                    until: now_millis() + USUAL_LENGTH_MS,
                    max_attempts: MAX_ATTEMPTS_FOR_A_READER,
                    is_for_present_runs: true,
                };
                let times = own
                    .run(horizon, |_| Ok::<_, ()>(false))
                    .await
                    .map(|made| sure_times(&made))
                    .unwrap_or_default();
                *expected = Expected {
                    times,
                    version,
                    made_at: began,
                    rests_until: Instant::now() + began.elapsed() * REST_FACTOR,
                };
            }
            expected.times.get(&run).copied().filter(|_| expected.made_at.elapsed() < TOO_OLD)
        };
        timeout(READER_WAITS, tokio::spawn(look))
            .await
            .ok()
            .and_then(Result::ok)
            .flatten()
            .unwrap_or_default()
    }

    /// How many runs were judged, and their median error.
    pub fn accuracy(&self) -> Option<(usize, f64)> {
        let mut errors =
            Vec::from_iter(self.accuracy.lock().expect("no holder panics").errors.iter().copied());
        errors.sort_by(f64::total_cmp);
        Some((errors.len(), *errors.get(errors.len() / 2)?))
    }

    /// While this scheduler leads and any job has a `finishBy`.
    pub async fn watch_deadlines(self: Arc<Self>, leadership: LeadershipWatch) {
        loop {
            leadership.until(|current| current.epoch).await;
            let Ok((version, has_deadlines)) =
                self.driver.read(|core| (core.version(), core.has_deadlines())).await
            else {
                sleep(Duration::from_secs(1)).await;
                continue;
            };
            let changed = self.driver.until(move |core| (core.version() != version).then_some(()));
            if !has_deadlines {
                let _ = changed.await;
                sleep(Duration::from_secs(1)).await;
                continue;
            }
            let began = Instant::now();
            let horizon = Horizon {
                until: now_millis() + USUAL_LENGTH_MS,
                max_attempts: MAX_ATTEMPTS,
                is_for_present_runs: false,
            };
            if let Ok(Forecast { urgent, misses, .. }) = self.run(horizon, |_| Ok::<_, ()>(false)).await
                && urgent.len() + misses.len() > 0
            {
                let act = move |core: &mut Core| {
                    for (job, time) in urgent {
                        core.make_urgent(job, time);
                    }
                    misses.iter().for_each(|miss| core.raise_risk(miss));
                };
                self.driver.tell(act).await;
            }
            sleep((began.elapsed() * REST_FACTOR).max(Duration::from_millis(500))).await;
            // An attempt that overruns changes nothing in the core.
            let _ = timeout(Duration::from_secs(5), changed).await;
        }
    }

    async fn run<E: Send + 'static>(
        &self,
        horizon: Horizon,
        suppose: impl FnOnce(&mut Core) -> Result<bool, E> + Send + 'static,
    ) -> Result<Forecast, Failure<E>> {
        let watched = Vec::from_iter(self.accuracy.lock().expect("no holder panics").watched.keys().copied());
        let read = move |core: &Core| {
            (
                core.snapshot(horizon.until),
                Vec::from_iter(watched.into_iter().map(|id| (id, core.course_of(id)))),
            )
        };
        let (snapshot, courses) = self.driver.read(read).await.map_err(Failure::Unavailable)?;
        let snapshot = snapshot.map_err(Failure::Refused)?;
        let work = tokio::task::spawn_blocking(move || {
            let (mut core, cut_at) = snapshot.into_core();
            let is_supposed = suppose(&mut core)?;
            let forecast = core
                .forecast_with(Horizon { until: cut_at.unwrap_or(horizon.until), ..horizon }, on_two_threads);
            Ok((Forecast { is_cut: forecast.is_cut || cut_at.is_some(), ..forecast }, is_supposed))
        });
        let (forecast, is_supposed) = work.await.map_err(broken)?.map_err(Failure::Supposition)?;
        self.accuracy
            .lock()
            .expect("no holder panics")
            .update(courses, Some(&forecast).filter(|_| !is_supposed));
        Ok(forecast)
    }
}

impl Accuracy {
    fn update(&mut self, courses: Vec<(RunId, Option<(RunState, UnixMillis)>)>, forecast: Option<&Forecast>) {
        for (id, course) in
            courses.into_iter().filter(|(_, course)| course.is_none_or(|(state, _)| state.is_final()))
        {
            if let (Some([made_at, expected]), Some((RunState::Succeeded, end))) =
                (self.watched.remove(&id), course)
            {
                self.errors.push_back(expected.abs_diff(end) as f64 / (end - made_at).max(1) as f64);
            }
        }
        self.errors.drain(..self.errors.len().saturating_sub(RUNS_JUDGED));
        let Some(forecast) = forecast else { return };
        for (id, end) in forecast
            .runs
            .iter()
            .filter_map(|run| run.id.zip(run.end))
            .take(RUNS_WATCHED.saturating_sub(self.watched.len()))
        {
            self.watched.entry(id).or_insert([forecast.from, end]);
        }
    }
}

pub fn on_two_threads(one: &mut (dyn FnMut() + Send), other: &mut dyn FnMut()) {
    std::thread::scope(|scope| {
        scope.spawn(one);
        other();
    });
}

/// Without those that wait behind work of unknown length.
fn sure_times(forecast: &Forecast) -> BTreeMap<RunId, [Option<UnixMillis>; 2]> {
    let waits_for_a_guess = |start: UnixMillis, due: UnixMillis| {
        start > due.max(forecast.from) && forecast.guessed_from.is_some_and(|from| from < start)
    };
    let sure = forecast
        .runs
        .iter()
        .filter(|run| run.start.is_some_and(|start| !waits_for_a_guess(start, run.scheduled_at)));
    sure.filter_map(|run| Some((run.id?, [run.start, run.end]))).collect()
}

fn broken<E>(error: tokio::task::JoinError) -> Failure<E> {
    if error.is_panic() {
        tracing::warn!("a forecast failed: {error}");
    }
    Failure::Unavailable(Unavailable::Down(format!("the forecast failed: {error}")))
}
