//! One ledger for readers, whether the core or the history holds a run.
//!
//! The core is always asked first. It forgets a run only once the history has it, so none is missed.

use std::collections::BTreeMap;
use std::sync::Arc;

use belfry_common::id::RunId;
use belfry_common::proto::{LogTail, MinuteRecord, RunRecord, RunState};
use belfry_common::time::{UnixMillis, now_millis};

use super::archiver::Trouble;
use super::{History, TraceSearch};
use crate::core::{RunFilter, RunPosition, RunWithShards};
use crate::driver::{Driver, Unavailable};

#[derive(Clone)]
pub struct RunReader {
    pub driver: Driver,
    pub history: Arc<dyn History>,
    /// Each scheduler of the cluster has a history of its own.
    pub is_scattered: bool,
    pub trouble: Trouble,
}

pub struct Page {
    pub runs: Vec<RunRecord>,
    /// Where the next page begins, if there is one.
    pub next: Option<RunPosition>,
    /// Older runs may be missing, because the history is scattered or there was a `failure` to read it.
    pub partial: bool,
    pub failure: Option<Unavailable>,
}

impl RunReader {
    pub async fn run(&self, id: RunId) -> Result<Option<RunWithShards>, Unavailable> {
        match self.driver.read(move |core| core.run(id)).await? {
            Some(records) => Ok(Some(records).filter(|records| !records.is_withdrawn())),
            None => self.ask_history(move |history| history.run(id)).await,
        }
    }

    /// The run's group and job.
    pub async fn owner_of(&self, id: RunId) -> Result<Option<(String, String)>, Unavailable> {
        match self.driver.read(move |core| core.owner_of(id)).await? {
            Some(owner) => Ok(Some(owner)),
            None => Ok(self.archived_summary(id).await?.map(|run| (run.group, run.job_name))),
        }
    }

    pub async fn archived_summary(&self, id: RunId) -> Result<Option<RunRecord>, Unavailable> {
        self.ask_history(move |history| history.summary(id)).await
    }

    /// What is wrong with the history as a whole, each with since when.
    pub async fn problems(&self) -> Vec<(UnixMillis, String)> {
        let loss = self.ask_history(|history| Ok(history.loss())).await.ok().flatten();
        self.trouble.borrow().clone().into_iter().chain(loss).collect()
    }

    /// The runs that match any of the filters, which differ only in their group.
    pub async fn runs(&self, mut filters: Vec<RunFilter>) -> Result<Page, Unavailable> {
        let (limit, may_be_archived) = (filters[0].limit, filters[0].state.is_none_or(RunState::is_final));
        for filter in filters.iter_mut() {
            filter.limit += 1;
        }
        let for_core = filters.clone();
        let live = self
            .driver
            .read(move |core| Vec::from_iter(for_core.iter().flat_map(|filter| core.runs(filter))))
            .await?;
        let search = move |history: &dyn History| {
            filters.iter().map(|filter| history.runs(filter)).collect::<Result<Vec<_>, _>>()
        };
        let archived = match may_be_archived {
            true => self.ask_history(search).await.map(|pages| pages.concat()),
            false => Ok(Vec::new()),
        };
        let failure = archived.as_ref().err().cloned();
        let merged: BTreeMap<_, _> =
            archived.into_iter().flatten().chain(live).map(|run| (RunPosition::of(&run), run)).collect();
        let next = merged.keys().nth_back(limit - 1).copied().filter(|_| merged.len() > limit);
        let runs = merged.into_values().rev().take(limit).filter(|run| run.count > 0).collect();
        Ok(Page { runs, next, partial: failure.is_some() || self.is_scattered && may_be_archived, failure })
    }

    /// A run that goes to the history during the call may be counted twice.
    pub async fn count(&self, filter: RunFilter) -> Result<u64, Unavailable> {
        let for_core = filter.clone();
        let live = self.driver.read(move |core| core.count_unarchived(&for_core)).await?;
        match filter.state.is_none_or(RunState::is_final) {
            true => Ok(live + self.ask_history(move |history| history.count(&filter)).await?),
            false => Ok(live),
        }
    }

    pub async fn latest_at(&self, job: &str, time: UnixMillis) -> Result<Option<RunWithShards>, Unavailable> {
        let page = self.runs(vec![RunFilter::of_job(job).latest_at(time)]).await?;
        page.failure.map_or(Ok(()), Err)?;
        match page.runs.first() {
            Some(run) => self.run(RunId(run.id)).await,
            None => Ok(None),
        }
    }

    /// The job's skipped runs that may count a time later than now.
    pub async fn skips_reaching_the_future(&self, job: &str) -> Result<Vec<RunRecord>, Unavailable> {
        let (mut found, mut before) = (Vec::new(), Some(RunPosition::LAST));
        let is_past = |run: &RunRecord| run.skipped.is_some() && run.scheduled_at <= now_millis();
        while let Some(position) = before.filter(|_| !found.iter().rev().any(is_past)) {
            let skipped = RunFilter::of_job(job).in_state(RunState::Skipped);
            let page = self.runs(vec![RunFilter { before: position, limit: 1000, ..skipped }]).await?;
            page.failure.map_or(Ok(()), Err)?;
            found.extend(page.runs);
            before = page.next;
        }
        Ok(found)
    }

    pub async fn archived_tail(
        &self,
        run: RunId,
        item: u32,
        number: u32,
    ) -> Result<Option<LogTail>, Unavailable> {
        self.ask_history(move |history| history.log_tail(run, item, number)).await
    }

    /// In order, beginning with any before `from`.
    pub async fn minutes(&self, from: UnixMillis) -> Result<Vec<MinuteRecord>, Unavailable> {
        let live = self.driver.read(|core| core.unarchived_minutes()).await?;
        let archived = self.ask_history(move |history| history.minutes(from)).await?;
        let merged: BTreeMap<_, _> =
            archived.into_iter().chain(live).map(|minute| ((minute.start, minute.id), minute)).collect();
        Ok(merged.into_values().collect())
    }

    pub async fn traces(&self, search: TraceSearch) -> Result<(i64, Vec<Vec<String>>), Unavailable> {
        self.ask_history(move |history| history.traces(&search)).await
    }

    async fn ask_history<T: Send + 'static>(
        &self,
        query: impl FnOnce(&dyn History) -> anyhow::Result<T> + Send + 'static,
    ) -> Result<T, Unavailable> {
        let history = self.history.clone();
        let answer = tokio::task::spawn_blocking(move || query(&*history)).await;
        let answer = answer.map_err(anyhow::Error::from).flatten();
        answer.map_err(|error| Unavailable::Down(format!("the history cannot be read: {error:#}")))
    }
}
