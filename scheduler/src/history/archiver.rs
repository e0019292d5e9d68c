//! The thread that writes to the history and prunes it, so that neither delays a decision.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use belfry_common::time::{UnixMillis, now_millis};
use tokio::sync::watch;

use super::History;
use super::isolation::archive_what_is_taken;
use crate::core::{ArchiveBatch, Refused};
use crate::store::Superseded;

const RETRY_AFTER: Duration = Duration::from_secs(1);
/// Runs that expire close together are pruned in one transaction.
const PRUNE_SLACK_MS: i64 = 1000;

type Task = (ArchiveBatch, Box<dyn FnOnce(Result<Refused, Superseded>) + Send>);

/// The thread ends when this is dropped.
pub struct Archiver(Sender<Task>, Trouble);

/// Since when the history cannot be written, and why.
pub type Trouble = watch::Receiver<Option<(UnixMillis, String)>>;

impl Archiver {
    pub fn start(history: Arc<dyn History>, retention_ms: u64) -> std::io::Result<Self> {
        let (sender, tasks) = mpsc::channel();
        let (report, trouble) = watch::channel(None);
        std::thread::Builder::new()
            .name("history".into())
            .spawn(move || run(&*history, &tasks, retention_ms as i64, &report))?;
        Ok(Self(sender, trouble))
    }

    pub fn trouble(&self) -> Trouble {
        self.1.clone()
    }

    /// Calls `done` once the history has taken or refused each part of the batch, however long it is down.
    pub fn archive(
        &self,
        batch: ArchiveBatch,
        done: impl FnOnce(Result<Refused, Superseded>) + Send + 'static,
    ) {
        let _ = self.0.send((batch, Box::new(done)));
    }
}

fn run(
    history: &dyn History,
    tasks: &Receiver<Task>,
    retention_ms: i64,
    report: &watch::Sender<Option<(UnixMillis, String)>>,
) {
    let mut pending: Option<Task> = None;
    let mut earliest_end: Option<UnixMillis> = Some(0);
    let mut failing = false;
    loop {
        let prune_in =
            |end: Option<UnixMillis>| end.map(|end| end + retention_ms + PRUNE_SLACK_MS - now_millis());
        let mut outcome = Ok(());
        if let Some((batch, done)) = pending.take() {
            match archive_what_is_taken(history, &batch) {
                Ok(refused) => {
                    // Also without a finished run, there are traces and minutes to prune one day.
                    let ends =
                        batch.runs.iter().map(|records| records.run.last_changed_at()).chain([now_millis()]);
                    earliest_end = ends.chain(earliest_end).min();
                    drop(batch);
                    done(Ok(refused));
                }
                Err(error) if error.is::<Superseded>() => done(Err(Superseded)),
                Err(error) => {
                    outcome = Err(error);
                    pending = Some((batch, done));
                }
            }
        }
        // Pruning goes on while archiving fails, as it may be what frees a full disk.
        if prune_in(earliest_end).is_some_and(|wait| wait <= 0) {
            outcome = outcome.and(history.prune(now_millis() - retention_ms).map(|end| earliest_end = end));
        }
        match (&outcome, failing) {
            (Err(error), false) => {
                let message = format!("cannot write the history; runs wait in the store: {error:#}");
                tracing::error!("{message}");
                report.send_replace(Some((now_millis(), message)));
            }
            (Ok(()), true) => {
                tracing::info!("the history can be written again");
                report.send_replace(None);
            }
            _ => {}
        }
        failing = outcome.is_err();
        let until_pruning =
            prune_in(earliest_end).map_or(Duration::MAX, |wait| Duration::from_millis(wait.max(0) as u64));
        match tasks.recv_timeout(if failing { RETRY_AFTER } else { until_pruning }) {
            // A batch that comes while another is pending is from a newer core, which sends everything again.
            Ok(task) => pending = Some(task),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}
