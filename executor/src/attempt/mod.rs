//! One attempt, from its app to its result.
//!
//! `Runner::run` does what all attempts share, and hands each `TaskKind` to its own module.

mod check_command;
mod devices;
mod exchange;
mod health;
mod http;
mod image;
mod output;
mod payloads;
mod pipeline;
mod ports;
mod preparation;
mod process;
mod progress;
mod redaction;
mod running;
mod sandboxed;
mod setup;
mod short_path;
mod spare_folders;
mod stop_signals;

use std::path::PathBuf;
use std::sync::Arc;

use belfry_common::capability::{BUILT_IN, CPU_LIMIT};
use belfry_common::id::AttemptId;
use belfry_common::proto::{AttemptState, Launch, Reason, ReasonCode, Report, TaskKind};
use belfry_common::time::{UnixMillis, now_millis};
use tokio::sync::{Semaphore, oneshot, watch};

pub use devices::DevicePool;
pub use payloads::{InputsFile, Payloads};
pub use preparation::Permissions;
pub use running::Running;
pub use short_path::ShortPath;
pub use spare_folders::SpareFolders;
pub use stop_signals::StopSignals;

use crate::apps::AppCache;
use crate::files::remove_folder;
use crate::images::Images;
use crate::isolation::Isolation;
use crate::logs::Log;
use crate::process::Reaper;
use crate::sandbox::Sandboxes;
use crate::worker::WorkerListener;
use stop_signals::{Interruption, unless_interrupted};

/// What all attempts on a machine share.
pub struct Runner {
    pub apps: Arc<AppCache>,
    pub payloads: Payloads,
    pub isolation: Isolation,
    pub devices: DevicePool,
    pub images: Arc<Images>,
    pub sandboxes: Sandboxes,
    pub permissions: watch::Sender<Permissions>,
    pub reaper: Reaper,
    pub worker_listener: Arc<WorkerListener>,
    /// Holds each process's `TMPDIR`.
    pub temp_root: PathBuf,
    pub short_temp_root: ShortPath,
    pub spare_folders: SpareFolders,
    /// Each start takes a thread, and a burst must not make one for every attempt.
    pub starts: Arc<Semaphore>,
}

/// What an attempt is to do, and how it stays in touch.
pub struct Order<F> {
    pub launch: Arc<Launch>,
    /// Set if its inputs were fetched, and so are not in the launch.
    pub inputs: Option<Arc<InputsFile>>,
    pub log: Arc<Log>,
    pub stop_signals: StopSignals,
    /// The leader's answer to a report of the digest that the agent has found.
    pub run_image: oneshot::Receiver<String>,
    /// Is told of its start and its progress.
    pub on_progress: F,
}

impl Runner {
    /// What this agent can execute, for its `Hello`.
    pub fn task_kinds(&self) -> &'static [TaskKind] {
        &[TaskKind::Process, TaskKind::Http]
    }

    /// Apart from the users and mounts that it allows.
    pub fn capabilities(&self) -> impl Iterator<Item = String> {
        BUILT_IN
            .into_iter()
            .chain(self.sandboxes.capabilities())
            .chain(self.isolation.can_cap_cpu().then_some(CPU_LIMIT))
            .map(str::to_owned)
    }
    /// Returns when no process of the attempt is left, but for a worker that may stay, which it gives.
    pub async fn run(
        self: Arc<Self>,
        mut order: Order<impl Fn(Report)>,
        warm_worker: Option<Running>,
    ) -> (Report, Option<Running>) {
        if let Err(mut report) = self.fetch_payloads(&mut order).await {
            report.ended_at = Some(now_millis());
            report.tail = order.log.finish();
            return (report, warm_worker);
        }
        let (launch, lease) = (order.launch.clone(), order.stop_signals.lease.clone());
        let (mut report, warm_worker) = match launch.task_kind() {
            TaskKind::Process => self.run_process(&mut order, warm_worker).await,
            TaskKind::Http => (http::send(&mut order).await, None),
        };
        // Killed by the watchdog, or not started, while the agent was stalled.
        if report.state() == AttemptState::Failed && lease.is_over() {
            let (state, reason) = Interruption::LeaseOver.outcome(&launch);
            report.set_state(state);
            report.reason = Some(reason);
        }
        redaction::mask_report(&launch, &mut report);
        report.ended_at = report.ended_at.or_else(|| Some(now_millis()));
        report.tail = order.log.finish();
        (report, warm_worker)
    }

    async fn fetch_payloads(&self, order: &mut Order<impl Fn(Report)>) -> Result<(), Report> {
        if order.launch.payloads.is_empty() {
            return Ok(());
        }
        let fetch = async { self.payloads.complete(&order.launch).await.map_err(launch_failure) };
        let (launch, inputs) = unless_interrupted(&order.launch, &mut order.stop_signals, fetch).await?;
        order.launch = Arc::new(launch);
        order.inputs = inputs;
        Ok(())
    }

    fn temp_dir(&self, attempt: AttemptId) -> PathBuf {
        self.temp_root.join(attempt.to_string())
    }

    /// Removes the folder or keeps it as a spare. Is quick, and fails if the job has left anything there.
    pub fn release_temp_dir(&self, attempt: AttemptId) -> std::io::Result<()> {
        let folder = self.temp_dir(attempt);
        if self.spare_folders.keep(&folder) { Ok(()) } else { exchange::remove_if_unused(&folder) }
    }

    pub fn remove_temp_dir(&self, attempt: AttemptId) {
        let folder = self.temp_dir(attempt);
        self.spare_folders.forget(&folder);
        remove_folder(&folder);
    }
}

fn launch_failure(error: anyhow::Error) -> Reason {
    ReasonCode::LaunchFailed.because(format!("could not start: {error:#}"))
}

/// The first report of an attempt that has started.
fn running_report(launch: &Launch, started_at: UnixMillis) -> Report {
    let state = AttemptState::Running.into();
    Report { attempt_id: launch.attempt_id, state, started_at: Some(started_at), ..Default::default() }
}
