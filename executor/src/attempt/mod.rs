//! One attempt, from its app to its result.

mod exchange;
mod http;
mod leash;
mod output;
mod payloads;
mod progress;
mod redaction;
mod running;

use std::os::unix::fs::{DirBuilderExt, chown};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use belfry_common::id::AttemptId;
use belfry_common::proto::{AttemptState, Launch, Reason, ReasonCode, Report};
use belfry_common::resources::Resources;
use belfry_common::time::{UnixMillis, now_millis};
use tokio::sync::Semaphore;
use tokio::time::timeout;

pub use leash::Leash;
pub use payloads::{InputsFile, Payloads};
pub use running::Running;

use crate::apps::{AppCache, CachedApp};
use crate::files::{blocking, remove_folder};
use crate::isolation::{Container, Isolation};
use crate::logs::Log;
use crate::process::{Child, Identity, Program, Reaper, find_program, job_environment};
use crate::worker::{Door, Switchboard};
use leash::{Interruption, interruption};

/// What all attempts on a machine share.
pub struct Runner {
    pub apps: Arc<AppCache>,
    pub payloads: Payloads,
    pub isolation: Isolation,
    pub reaper: Reaper,
    pub switchboard: Arc<Switchboard>,
    /// Holds each process's `TMPDIR`.
    pub temp_root: PathBuf,
    /// Each start takes a thread, and a burst must not make one for every attempt.
    pub starts: Arc<Semaphore>,
}

/// After this the starts under way may be hanging on a file system, and must not hold up the others.
const WAIT_FOR_A_THREAD: Duration = Duration::from_secs(2);

/// What an attempt is to do, and how it stays in touch.
pub struct Order<F> {
    pub launch: Arc<Launch>,
    /// Set if its inputs were fetched, and so are not in the launch.
    pub inputs: Option<Arc<InputsFile>>,
    pub log: Arc<Log>,
    pub leash: Leash,
    /// Is told of its start and its progress.
    pub on_news: F,
}

impl Runner {
    /// Returns when no process of the attempt is left, but for a worker that may stay, which it gives.
    pub async fn run(
        self: Arc<Self>,
        mut order: Order<impl Fn(Report)>,
        resident: Option<Running>,
    ) -> (Report, Option<Running>) {
        if let Err(mut report) = self.fetch_payloads(&mut order).await {
            report.ended_at = Some(now_millis());
            report.tail = order.log.finish();
            return (report, resident);
        }
        let (launch, lease) = (order.launch.clone(), order.leash.lease.clone());
        let started = match resident {
            _ if launch.http.is_some() => Err(http::send(&mut order).await),
            Some(resident) => Ok((resident, now_millis())),
            None => self.start(&launch, order.inputs.clone(), &mut order.leash).await,
        };
        let (mut report, resident) = match started {
            Ok((running, started_at)) => running.serve(&mut order, started_at).await,
            Err(report) => (report, None),
        };
        // Killed by the watchdog, or not started, while the agent was stalled.
        if report.state() == AttemptState::Failed && lease.is_over() {
            let (state, reason) = Interruption::LeaseOver.outcome(&launch);
            (report.state, report.reason) = (state.into(), Some(reason));
        }
        redaction::mask_report(&launch, &mut report);
        report.ended_at = report.ended_at.or_else(|| Some(now_millis()));
        report.tail = order.log.finish();
        (report, resident)
    }

    async fn fetch_payloads(&self, order: &mut Order<impl Fn(Report)>) -> Result<(), Report> {
        if order.launch.payloads.is_empty() {
            return Ok(());
        }
        let id = AttemptId(order.launch.attempt_id);
        let fetched = tokio::select! {
            biased;
            why = interruption(&order.launch, &mut order.leash) => Err(why.outcome(&order.launch)),
            fetched = self.payloads.complete(&order.launch) => {
                fetched.map_err(|error| (AttemptState::Failed, launch_failure(error)))
            }
        };
        let (launch, inputs) = fetched.map_err(|(state, reason)| Report::ended(id, state, reason))?;
        order.launch = Arc::new(launch);
        order.inputs = inputs;
        Ok(())
    }

    fn temp_dir(&self, attempt: AttemptId) -> PathBuf {
        self.temp_root.join(attempt.to_string())
    }

    /// Is quick, and fails if the job has left anything there.
    pub fn remove_unused_temp_dir(&self, attempt: AttemptId) -> std::io::Result<()> {
        exchange::remove_if_unused(&self.temp_dir(attempt))
    }

    pub fn remove_temp_dir(&self, attempt: AttemptId) {
        remove_folder(&self.temp_dir(attempt));
    }

    async fn start(
        self: Arc<Self>,
        launch: &Arc<Launch>,
        inputs: Option<Arc<InputsFile>>,
        leash: &mut Leash,
    ) -> Result<(Running, UnixMillis), Report> {
        let (id, lease) = (AttemptId(launch.attempt_id), leash.lease.clone());
        let failed = |reason| Report::ended(id, AttemptState::Failed, reason);
        let ((identity, app), turn) = tokio::select! {
            biased;
            why = interruption(launch, leash) => {
                let (state, reason) = why.outcome(launch);
                return Err(Report::ended(id, state, reason));
            }
            (prepared, (), turn) = async {
                let turn = async { timeout(WAIT_FOR_A_THREAD, self.starts.clone().acquire_owned()).await };
                (self.prepare(launch).await, lease.granted().await, turn.await)
            } => (prepared.map_err(failed)?, turn),
        };
        let launch = launch.clone();
        let started = blocking(move || {
            let door = self.switchboard.open_door();
            let (container, child, started_at) = self.spawn(
                &launch,
                inputs.as_deref(),
                identity.as_ref(),
                app.as_deref(),
                &door,
                lease.deadline(),
            )?;
            Ok((Running::new(&launch, self.temp_dir(id), container, child, door, app)?, started_at))
        });
        let started = started.await;
        drop(turn);
        started.map_err(launch_failure).map_err(failed)
    }

    async fn prepare(&self, launch: &Launch) -> Result<(Option<Identity>, Option<Arc<CachedApp>>), Reason> {
        let identity = match launch.user.clone() {
            Some(user) => blocking(move || Identity::look_up(&user)).await.map_err(launch_failure)?,
            None => None,
        };
        let Some(source) = &launch.app else { return Ok((identity, None)) };
        let app = self.apps.get(source, identity.as_ref().map(|user| (user.uid, user.gid))).await;
        let failure =
            |why| ReasonCode::FetchFailed.because(format!("could not get app '{}': {why}", source.name));
        Ok((identity, Some(app.map_err(failure)?)))
    }

    fn spawn(
        &self,
        launch: &Launch,
        inputs: Option<&InputsFile>,
        identity: Option<&Identity>,
        app: Option<&CachedApp>,
        door: &Door,
        not_after: Option<u64>,
    ) -> anyhow::Result<(Container, Child, UnixMillis)> {
        let id = AttemptId(launch.attempt_id);
        let temp_dir = self.temp_dir(id);
        let mut environment = job_environment(identity, &temp_dir);
        // Filled before it is handed over, so that its user cannot put links in the way.
        let mut make_folder = || {
            std::fs::DirBuilder::new().mode(0o700).create(&temp_dir)?;
            exchange::hand_in(launch, inputs, &temp_dir, &mut environment)?;
            identity.map_or(Ok(()), |owner| chown(&temp_dir, Some(owner.uid), Some(owner.gid)))
        };
        make_folder().with_context(|| format!("cannot create {}", temp_dir.display()))?;
        environment.extend(launch.variables().into_iter().chain(door.variables()));
        let (work_dir, search_path) = match app {
            Some(app) => app.prepare(&launch.entry_words, &environment["PATH"]),
            None => (temp_dir, environment["PATH"].clone()),
        };
        let path =
            find_program(launch.argv.first().context("the command is empty")?, &search_path, &work_dir)?;
        environment.insert("PATH".into(), search_path);
        let limits = Resources { cpu_milli: launch.cpu_milli, memory_mb: launch.memory_mb };
        let mut container = self.isolation.contain(id, limits, launch.lease_ms.is_some())?;
        let program = Program {
            path,
            argv: &launch.arguments(),
            environment: &environment,
            work_dir: &work_dir,
            identity,
            cgroup: container.entry(),
            not_after,
        };
        let started_at = now_millis();
        let child = program.spawn(&self.reaper)?;
        container.started(child.pid);
        Ok((container, child, started_at))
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
