//! The election in the store's database: each scheduler has a numbered row, and the lowest leads.
//!
//! Each renews its row four times in its timeout, and deletes the rows that have expired by the
//! database's clock. MySQL cannot tell a client of a change, so all of them poll.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use belfry_connect::sql::Database;
use futures_util::future::{BoxFuture, FutureExt, pending};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};

use super::candidacy::{CANNOT_WRITE, Candidacy, LOST_PLACE, RETRY_PAUSE, WITHDRAW_LIMIT};
use super::leadership::Leadership;
use super::process_watch::until_gone;
use crate::store::{CandidateRow, CandidateTable, Unusable};

/// A standby sees this late, at most, that the leader has withdrawn.
const POLL_PAUSE: Duration = Duration::from_millis(200);

pub(super) struct Runner {
    candidacy: Candidacy,
    table: Arc<Mutex<CandidateTable>>,
    place: Option<i64>,
    /// By each row's place and last renewal, when this scheduler first saw it so. `None` before its first read.
    first_seen: Option<HashMap<(i64, i64), Instant>>,
}

impl Runner {
    pub fn new(candidacy: Candidacy, database: Database) -> Self {
        let table = Arc::new(Mutex::new(CandidateTable::new(database, Handle::current())));
        Self { candidacy, table, place: None, first_seen: None }
    }

    pub async fn run(mut self, mut stopped: oneshot::Receiver<()>) -> anyhow::Result<()> {
        let mut is_first_try = true;
        loop {
            let error = tokio::select! {
                Err(error) = self.take_part(std::mem::take(&mut is_first_try)) => error,
                _ = &mut stopped => break,
            };
            self.candidacy.step_aside(format!("{error:#}"));
            if error.is::<Unusable>() {
                return Err(error);
            }
            sleep(RETRY_PAUSE).await;
        }
        self.candidacy.leadership.update(Leadership::end_term);
        if let Some(place) = self.place {
            let _ = timeout(WITHDRAW_LIMIT, self.call(move |table| table.remove(place))).await;
        }
        Ok(())
    }

    /// Goes on until a call fails or the place is lost.
    async fn take_part(&mut self, is_first_try: bool) -> anyhow::Result<Infallible> {
        if is_first_try {
            self.call(CandidateTable::check).await?;
        }
        let place = self.take_place().await?;
        // When the row was last renewed, and with which epoch.
        let mut renewed: Option<(Instant, Option<u64>)> = None;
        // The first place in line. Its process is watched unless it is ours.
        let (mut watched, mut gone): (_, BoxFuture<()>) = (place, pending().boxed());
        let part = |current: &Leadership| (current.epoch, current.wants_step_down);
        loop {
            let known @ (epoch, wants_step_down) = self.candidacy.leadership.read(part);
            if renewed.is_none_or(|(at, said)| said != epoch || at.elapsed() >= self.candidacy.timeout / 4) {
                let (began, candidate) = (Instant::now(), self.candidacy.describe(epoch));
                let id = self.candidacy.id.clone();
                self.call(move |table| table.renew(place, &id, &candidate)).await?;
                let is_after_outage =
                    renewed.map_or(!is_first_try, |(at, _)| at.elapsed() > self.candidacy.timeout);
                if is_after_outage {
                    self.first_seen = Some(HashMap::new());
                }
                renewed = Some((began, epoch));
            }
            let line = self.read_line(place).await?;
            let first = &line[0];
            if first.place != watched {
                let url = first.candidate.url.clone();
                watched = first.place;
                gone = if watched == place {
                    pending().boxed()
                } else {
                    async move { until_gone(&url).await }.boxed()
                };
            }
            if first.place != place {
                self.candidacy.follow(first.candidate.clone());
            } else if wants_step_down && line.len() > 1 {
                self.candidacy.leadership.update(Leadership::end_term);
                self.place = None;
                bail!(CANNOT_WRITE);
            } else {
                self.candidacy.lead();
            }
            tokio::select! {
                () = sleep(POLL_PAUSE.min(self.candidacy.timeout / 8)) => {}
                _ = self.candidacy.leadership.until_changed(&known, part) => {}
                () = &mut gone => {
                    gone = pending().boxed();
                    self.depose(watched).await?;
                }
            }
        }
    }

    /// For a leader whose process has ended. One that was stopped in order has already withdrawn.
    async fn depose(&self, place: i64) -> anyhow::Result<()> {
        self.call(move |table| {
            if let Some(row) = table.rows()?.iter().find(|row| row.place == place) {
                table.remove(place)?;
                tracing::warn!("the leader at {} has ended, and was deposed", row.candidate.url);
            }
            Ok(())
        })
        .await
    }

    /// A scheduler keeps its place through an outage of the database.
    async fn take_place(&mut self) -> anyhow::Result<i64> {
        if let Some(place) = self.place {
            return Ok(place);
        }
        let (id, candidate) = (self.candidacy.id.clone(), self.candidacy.describe(None));
        let place = self.call(move |table| table.join(&id, &candidate)).await?;
        Ok(*self.place.insert(place))
    }

    /// The rows that remain once the expired ones are deleted. Ours is among them.
    async fn read_line(&mut self, place: i64) -> anyhow::Result<Vec<CandidateRow>> {
        let mut line = self.call(CandidateTable::rows).await?;
        let silent = self.silent_places(&line);
        // A scheduler whose own row has expired has stalled, or the database's clock has jumped.
        if !silent.is_empty() && line.iter().any(|row| row.place == place && !row.is_expired) {
            let remove = move |table: &mut CandidateTable| {
                for row in line.iter().filter(|row| silent.contains(&row.place)) {
                    table.remove_unless_renewed(row)?;
                    tracing::warn!("the scheduler at {} is silent, and loses its place", row.candidate.url);
                }
                table.rows()
            };
            line = self.call(remove).await?;
        }
        self.place =
            self.place.filter(|_| line.iter().any(|row| row.place == place && row.id == self.candidacy.id));
        ensure!(self.place.is_some(), LOST_PLACE);
        self.candidacy.list_schedulers(line.iter().map(|row| row.candidate.url.clone()).collect());
        Ok(line)
    }

    /// After an outage or a step of the database's clock every row has expired. So one that is seen to be renewed
    /// within half its timeout is spared.
    fn silent_places(&mut self, line: &[CandidateRow]) -> Vec<i64> {
        let (earlier, now) = (self.first_seen.take(), Instant::now());
        let (first_seen, mut silent) = (self.first_seen.insert(HashMap::new()), Vec::new());
        for row in line {
            let renewal = (row.place, row.renewed_at);
            let since = earlier.as_ref().and_then(|seen| seen.get(&renewal).copied()).unwrap_or(now);
            first_seen.insert(renewal, since);
            let has_had_time = now - since >= Duration::from_millis(row.candidate.timeout_ms / 2);
            // A cluster that starts again need not wait for the rows that it has left.
            if row.is_expired && (has_had_time || earlier.is_none()) {
                silent.push(row.place);
            }
        }
        silent
    }

    /// A call that hangs ends the term in good time, and is then waited for, so that calls never pile up.
    async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut CandidateTable) -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let table = self.table.clone();
        let mut task =
            spawn_blocking(move || work(&mut table.lock().unwrap_or_else(PoisonError::into_inner)));
        let outcome = match timeout(self.candidacy.timeout / 2, &mut task).await {
            Ok(outcome) => outcome,
            Err(_) => {
                self.candidacy.step_aside("the database does not answer".into());
                task.await
            }
        };
        outcome?.context("the election has failed")
    }
}
