//! What a step of a pipeline adds around its command: its `waitFor` check, and the files that it reads and leaves.

use std::path::PathBuf;
use std::sync::Arc;

use belfry_common::id::AttemptId;
use belfry_common::proto::{AttemptState, Launch, ReasonCode, Report};
use tempfile::TempDir;

use super::preparation::Prepared;
use super::process::Purpose;
use super::stop_signals::unless_interrupted;
use super::{Order, Runner, exchange};
use crate::files::blocking;
use crate::step_files;

/// A check that hangs holds its shard's capacity.
const CHECK_TIMEOUT_MS: u64 = 5 * 60_000;

impl Runner {
    /// Holds files on their way to or from an attempt.
    pub fn scratch_dir(&self) -> PathBuf {
        self.temp_root.join("scratch")
    }

    /// The error is the attempt's last report.
    pub(super) async fn check(
        self: &Arc<Self>,
        prepared: &Arc<Prepared>,
        order: &mut Order<impl Fn(Report)>,
    ) -> Result<(), Report> {
        let Order { launch, inputs, log, stop_signals, .. } = order;
        let Some(command) = &launch.check else { return Ok(()) };
        let (id, own) = (AttemptId(launch.attempt_id), Arc::new(launch_of(command, launch)));
        let started =
            self.clone().start(&own, inputs.clone(), prepared.clone(), Purpose::Check, stop_signals);
        let (running, started_at) = started.await?;
        let (mut report, _) = running.serve(&own, None, log, stop_signals, |_| (), started_at).await;
        let runner = self.clone();
        blocking(move || runner.remove_temp_dir(id)).await;
        match report.state() {
            AttemptState::Succeeded => Ok(()),
            AttemptState::Killed | AttemptState::Lost => Err(Report { started_at: None, ..report }),
            _ => {
                let how = report.reason.take().unwrap_or_default().message;
                let reason = ReasonCode::WaitFor.because(format!("is not ready: its waitFor check {how}"));
                Err(Report {
                    started_at: report.started_at,
                    ..Report::ended(id, AttemptState::Failed, reason)
                })
            }
        }
    }

    pub(super) async fn fetch_files(
        &self,
        order: &mut Order<impl Fn(Report)>,
    ) -> Result<Option<TempDir>, Report> {
        if !order.launch.reads_files && order.launch.input_files.is_empty() {
            return Ok(None);
        }
        let fetch = async {
            let fetched = step_files::fetch(
                &order.launch.input_files,
                self.apps.artifact_sources.subscribe(),
                &self.scratch_dir(),
            )
            .await;
            fetched.map_err(|error| ReasonCode::FetchFailed.because(format!("{error:#}")))
        };
        unless_interrupted(&order.launch, &mut order.stop_signals, fetch).await.map(Some)
    }

    /// An attempt has succeeded only once its files are safe.
    pub(super) async fn store_files(
        &self,
        temp_dir: PathBuf,
        order: &mut Order<impl Fn(Report)>,
        report: Report,
    ) -> Report {
        let Some(wanted) =
            order.launch.output_files.as_ref().filter(|_| report.state() == AttemptState::Succeeded)
        else {
            return report;
        };
        let store = async {
            let (sources, scratch) = (self.apps.artifact_sources.subscribe(), self.scratch_dir());
            let stored = step_files::store(
                (&temp_dir, exchange::OUTPUT_DIR),
                order.launch.sandbox,
                wanted,
                sources,
                &scratch,
            )
            .await;
            stored.map_err(|error| {
                ReasonCode::OutputFiles.because(format!("could not store $BELFRY_OUTPUT_DIR: {error:#}"))
            })
        };
        // The job's timeout is for its command, which has ended.
        let untimed = Launch {
            attempt_id: order.launch.attempt_id,
            lease_ms: order.launch.lease_ms,
            ..Launch::default()
        };
        match unless_interrupted(&untimed, &mut order.stop_signals, store).await {
            Ok(files) => Report { files: files.map(Into::into), ended_at: None, ..report },
            Err(Report { state, reason, .. }) => Report { state, reason, ended_at: None, ..report },
        }
    }
}

/// It has all that the command has, but for the files.
fn launch_of(command: &str, job: &Launch) -> Launch {
    Launch {
        argv: ["/bin/sh", "-c", command].map(str::to_owned).into(),
        entry_words: command.split_whitespace().map(str::to_owned).collect(),
        timeout_ms: Some(CHECK_TIMEOUT_MS),
        success_exit_codes: Vec::new(),
        output_files: None,
        health_check: None,
        ..job.clone()
    }
}
