//! The runs in memory by job, state and time, so that a page costs the same however many there are.

use std::collections::{BTreeSet, HashMap};

use belfry_common::id::RunId;
use belfry_common::proto::{Named, RunRecord, RunState};
use belfry_common::time::UnixMillis;

/// A run's place in lists, which go from the latest to the earliest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RunPosition {
    pub scheduled_at: UnixMillis,
    pub id: RunId,
}

impl RunPosition {
    pub const FIRST: Self = Self { scheduled_at: UnixMillis::MIN, id: RunId(0) };
    pub const LAST: Self = Self { scheduled_at: UnixMillis::MAX, id: RunId(i64::MAX as u64) };

    pub fn of(run: &RunRecord) -> Self {
        Self { scheduled_at: run.scheduled_at, id: RunId(run.id) }
    }
}

#[derive(Clone, Debug)]
pub struct RunFilter {
    pub job: Option<String>,
    pub state: Option<RunState>,
    pub before: RunPosition,
    pub limit: usize,
}

type Runs = BTreeSet<(RunState, RunPosition)>;

#[derive(Default)]
pub(super) struct RunIndex {
    all: Runs,
    by_job: HashMap<String, Runs>,
}

impl RunIndex {
    pub fn insert(&mut self, run: &RunRecord) {
        let key = (run.state(), RunPosition::of(run));
        self.all.insert(key);
        self.by_job.entry(run.job_name.clone()).or_default().insert(key);
    }

    pub fn remove(&mut self, run: &RunRecord) {
        let key = (run.state(), RunPosition::of(run));
        self.all.remove(&key);
        if self.by_job.get_mut(&run.job_name).is_some_and(|runs| runs.remove(&key) && runs.is_empty()) {
            self.by_job.remove(&run.job_name);
        }
    }

    pub fn page(&self, filter: &RunFilter) -> Vec<RunId> {
        let Some(runs) = filter.job.as_ref().map_or(Some(&self.all), |job| self.by_job.get(job)) else {
            return Vec::new();
        };
        let states = RunState::ALL.iter().filter(|state| filter.state.is_none_or(|wanted| wanted == **state));
        let latest =
            |state: &RunState| runs.range((*state, RunPosition::FIRST)..(*state, filter.before)).rev();
        let mut page: Vec<_> =
            states.flat_map(|state| latest(state).take(filter.limit)).map(|key| key.1).collect();
        page.sort_unstable_by(|a, b| b.cmp(a));
        page.into_iter().take(filter.limit).map(|position| position.id).collect()
    }
}
