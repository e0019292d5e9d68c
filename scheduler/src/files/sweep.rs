//! The leader removes the archives that no run can need any more, and gives each scheduler the others.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use belfry_common::files::FileKey;
use belfry_common::id::JobUid;
use belfry_common::time::{UnixMillis, now_millis};

use super::Files;
use crate::core::{RunFilter, RunPosition};
use crate::election::leadership::Leadership;
use crate::history::RunReader;

const RUNS_READ_AT_ONCE: usize = 1000;

impl Files {
    pub async fn keep(self: Arc<Self>, runs: RunReader, retention_ms: u64) {
        let part = |current: &Leadership| (current.epoch, current.schedulers.clone());
        let pause = Duration::from_millis((retention_ms / 10).clamp(500, 600_000));
        let mut complaint = String::new();
        loop {
            let known = self.cluster.leadership.read(part);
            let outcome = if known.0.is_some() { self.sweep(&runs, retention_ms).await } else { Ok(()) };
            let failure = outcome.err().map(|error| format!("{error:#}")).unwrap_or_default();
            if !failure.is_empty() && failure != complaint {
                tracing::warn!("the files between steps cannot be copied or removed: {failure}");
            }
            complaint = failure;
            tokio::select! {
                _ = self.cluster.leadership.until_changed(&known, part) => {}
                () = tokio::time::sleep(if complaint.is_empty() { pause } else { pause.min(Duration::from_secs(10)) }) => {}
            }
        }
    }

    /// It lists before it looks for runs, so a file that arrives meanwhile is not judged.
    async fn sweep(&self, runs: &RunReader, retention_ms: u64) -> anyhow::Result<()> {
        let (own, mut others, mut outcome) = (self.list().await?, Vec::new(), Ok(()));
        for peer in self.peers() {
            match self.while_live(&peer, self.list_of(&peer)).await {
                Ok(listing) => others.push((peer, listing)),
                Err(failure) => outcome = Err(failure),
            }
        }
        let mut by_job = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (name, stored_at) in others.iter().flat_map(|(_, listing)| listing).chain(&own) {
            if let Some(key) = FileKey::parse(name) {
                by_job.entry(key.job).or_default().insert(key, *stored_at);
            }
        }
        for (job, keys) in by_job {
            let earliest = keys.keys().next().map_or(0, |key| key.time);
            let times = times_with_runs(runs, job, earliest).await?;
            // Otherwise there may be runs that this scheduler cannot see.
            let is_certain = times.is_some() && !runs.is_scattered;
            for (key, stored_at) in keys {
                let is_young = now_millis() - stored_at < retention_ms as i64;
                let is_needed =
                    times.as_ref().is_some_and(|times| times.contains(&key.time)) || !is_certain && is_young;
                match (own.contains_key(&key.to_string()), is_needed) {
                    (true, false) => outcome = outcome.and(self.remove(key).await),
                    (false, true) => self.obtain(key).await,
                    _ => {}
                }
                for (peer, listing) in &others {
                    outcome = outcome.and(match (listing.contains_key(&key.to_string()), is_needed) {
                        (true, false) => self.while_live(peer, self.remove_from(peer, key)).await,
                        (false, true) => self.while_live(peer, self.give(peer, key, None)).await,
                        _ => Ok(()),
                    });
                }
            }
        }
        Ok(outcome?)
    }
}

/// `None` if the job was deleted.
async fn times_with_runs(
    runs: &RunReader,
    job: JobUid,
    earliest: UnixMillis,
) -> anyhow::Result<Option<BTreeSet<UnixMillis>>> {
    let Some(name) = runs.driver.read(move |core| core.job_name(job)).await? else { return Ok(None) };
    let (mut times, mut next) = (BTreeSet::new(), Some(RunPosition::LAST));
    while let Some(before) = next {
        let filter = RunFilter { earliest, before, limit: RUNS_READ_AT_ONCE, ..RunFilter::of_job(&name) };
        let page = runs.runs(vec![filter]).await?;
        page.failure.map_or(Ok(()), Err)?;
        times.extend(page.runs.iter().map(|run| run.scheduled_at));
        next = page.next;
    }
    Ok(Some(times))
}
