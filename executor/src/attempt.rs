//! One attempt, from its app to the end of its last process.

use std::convert::Infallible;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, chown};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use belfry_common::id::AttemptId;
use belfry_common::proto::{AttemptState, Launch, Progress, Reason, ReasonCode, Report};
use belfry_common::resources::Resources;
use belfry_common::time::{UnixMillis, format_duration_ms, now_millis};
use tokio::net::unix::pipe;
use tokio::sync::{oneshot, watch};

use crate::apps::{AppCache, CachedApp};
use crate::exchange;
use crate::files::{blocking, remove_folder};
use crate::isolation::{Container, Isolation};
use crate::lease::Lease;
use crate::logs::Log;
use crate::process::{Child, Identity, Program, Reaper, find_program, job_environment};
use crate::progress::ProgressScanner;

/// Output can still arrive after the last process has ended only if one escaped its container.
const OUTPUT_PATIENCE: Duration = Duration::from_secs(1);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

/// What all attempts on a machine share.
pub struct Runner {
    pub apps: Arc<AppCache>,
    pub isolation: Isolation,
    pub reaper: Reaper,
    /// Holds each attempt's `TMPDIR`.
    pub temp_root: PathBuf,
}

/// How the agent ends an attempt early.
pub struct Leash {
    /// By completing or dropping it.
    pub stop: oneshot::Receiver<()>,
    pub lease: Lease,
}

/// Why the agent ended an attempt.
#[derive(Clone, Copy)]
enum Interruption {
    Stopped,
    TimedOut,
    OutOfMemory,
    LeaseOver,
}

impl Runner {
    /// Returns when no process of the attempt is left. `on_news` is told of its start and its progress.
    pub async fn run(
        self: Arc<Self>,
        launch: Launch,
        log: Arc<Log>,
        mut leash: Leash,
        on_news: impl Fn(Report),
    ) -> Report {
        let launch = Arc::new(launch);
        let lease = leash.lease.clone();
        let prepared = tokio::select! {
            biased;
            why = interruption(&launch, &mut leash) => Err(why.outcome(&launch)),
            (prepared, ()) = async { (self.prepare(&launch).await, lease.granted().await) } => prepared.map_err(|reason| (AttemptState::Failed, reason)),
        };
        let mut report = match prepared {
            Ok((identity, app)) => self.execute(launch.clone(), identity, app, &log, leash, on_news).await,
            Err((state, reason)) => Report::ended(AttemptId(launch.attempt_id), state, reason),
        };
        // Killed by the watchdog, or not started, while the agent was stalled.
        if report.state() == AttemptState::Failed && lease.is_over() {
            let (state, reason) = Interruption::LeaseOver.outcome(&launch);
            (report.state, report.reason) = (state.into(), Some(reason));
        }
        report.ended_at = report.ended_at.or_else(|| Some(now_millis()));
        report.tail = log.finish();
        report
    }

    pub fn remove_temp_dir(&self, attempt: AttemptId) {
        remove_folder(&self.temp_root.join(attempt.to_string()));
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

    async fn execute(
        self: Arc<Self>,
        launch: Arc<Launch>,
        identity: Option<Identity>,
        app: Option<Arc<CachedApp>>,
        log: &Arc<Log>,
        mut leash: Leash,
        on_news: impl Fn(Report),
    ) -> Report {
        let id = AttemptId(launch.attempt_id);
        let temp_dir = self.temp_root.join(id.to_string());
        let (order, files, not_after) = (launch.clone(), app.clone(), leash.lease.deadline());
        let (mut container, mut child, started_at) = match blocking(move || {
            self.spawn(&order, identity.as_ref(), files.as_deref(), not_after)
        })
        .await
        {
            Ok(started) => started,
            Err(error) => return Report::ended(id, AttemptState::Failed, launch_failure(error)),
        };
        let running = |progress| Report {
            attempt_id: id.0,
            state: AttemptState::Running.into(),
            started_at: Some(started_at),
            progress,
            ..Default::default()
        };
        on_news(running(None));
        let (on_progress, mut progress) = watch::channel(None);
        let mut copying = tokio::spawn(copy_output(child.output, log.clone(), on_progress));
        let (mut status, mut interrupted) = tokio::select! {
            biased;
            status = &mut child.exit => (status.ok(), None),
            why = interruption(&launch, &mut leash) => (None, Some(why)),
            () = container.memory_exceeded() => (None, Some(Interruption::OutOfMemory)),
            never = relay(&mut progress, |progress| on_news(running(progress))) => match never {},
        };
        let at_once = matches!(interrupted, Some(Interruption::OutOfMemory | Interruption::LeaseOver));
        container.empty(Duration::from_millis(if at_once { 0 } else { launch.kill_grace_ms })).await;
        if interrupted.is_some() {
            status = tokio::time::timeout(OUTPUT_PATIENCE, child.exit).await.ok().and_then(Result::ok);
        } else if container.kernel_killed_for_memory() {
            interrupted = Some(Interruption::OutOfMemory);
        }
        let ended_at = now_millis();
        if tokio::time::timeout(OUTPUT_PATIENCE, &mut copying).await.is_err() {
            copying.abort();
        }
        let (state, reason) = match interrupted.map(|why| why.outcome(&launch)) {
            Some((state, reason)) => (state, Some(reason)),
            None => outcome_of(status),
        };
        let mut report = Report {
            state: state.into(),
            // As a shell would say it.
            exit_code: status.and_then(|status| status.code().or(status.signal().map(|signal| 128 + signal))),
            reason,
            ended_at: Some(ended_at),
            ..running(progress.borrow().clone())
        };
        blocking(move || {
            drop((container, app));
            exchange::collect(&temp_dir, &mut report);
            report
        })
        .await
    }

    fn spawn(
        &self,
        launch: &Launch,
        identity: Option<&Identity>,
        app: Option<&CachedApp>,
        not_after: Option<u64>,
    ) -> anyhow::Result<(Container, Child, UnixMillis)> {
        let id = AttemptId(launch.attempt_id);
        let temp_dir = self.temp_root.join(id.to_string());
        let mut environment = job_environment(identity, &temp_dir);
        // Filled before it is handed over, so that its user cannot put links in the way.
        let mut make_folder = || {
            std::fs::DirBuilder::new().mode(0o700).create(&temp_dir)?;
            exchange::hand_in(launch, &temp_dir, &mut environment)?;
            identity.map_or(Ok(()), |owner| chown(&temp_dir, Some(owner.uid), Some(owner.gid)))
        };
        make_folder().with_context(|| format!("cannot create {}", temp_dir.display()))?;
        environment.extend(launch.env.clone());
        let (work_dir, search_path) = match app {
            Some(app) => app.prepare(&launch.entry_words, &environment["PATH"]),
            None => (temp_dir, environment["PATH"].clone()),
        };
        let path =
            find_program(launch.argv.first().context("the command is empty")?, &search_path, &work_dir)?;
        environment.insert("PATH".into(), search_path);
        let limits = Resources { cpu_milli: launch.cpu_milli, memory_mb: launch.memory_mb };
        let (mut container, cgroup) = self.isolation.contain(id, limits)?;
        let program = Program {
            path,
            argv: &launch.argv,
            environment: &environment,
            work_dir: &work_dir,
            identity,
            cgroup,
            not_after,
        };
        let started_at = now_millis();
        let child = program.spawn(&self.reaper)?;
        container.started(child.pid);
        Ok((container, child, started_at))
    }
}

impl Interruption {
    fn outcome(self, launch: &Launch) -> (AttemptState, Reason) {
        match self {
            Self::Stopped => (AttemptState::Killed, ReasonCode::Cancelled.because("was stopped")),
            Self::TimedOut => {
                let what = format!("timed out after {}", format_duration_ms(launch.timeout_ms()));
                (AttemptState::TimedOut, ReasonCode::Timeout.because(what))
            }
            Self::OutOfMemory => {
                let what = format!("went over its memory limit of {} MB", launch.memory_mb);
                (AttemptState::OutOfMemory, ReasonCode::OutOfMemory.because(what))
            }
            Self::LeaseOver => {
                let what = format!(
                    "was lost: no leader renewed its lease for {}",
                    format_duration_ms(launch.lease_ms())
                );
                (AttemptState::Lost, ReasonCode::Lease.because(what))
            }
        }
    }
}

/// The timeout counts from the call, so fetching the app and running it each get the whole of it.
async fn interruption(launch: &Launch, leash: &mut Leash) -> Interruption {
    tokio::select! {
        biased;
        () = leash.lease.over() => Interruption::LeaseOver,
        _ = &mut leash.stop => Interruption::Stopped,
        () = tokio::time::sleep(Duration::from_millis(launch.timeout_ms())), if launch.timeout_ms.is_some() => Interruption::TimedOut,
    }
}

fn outcome_of(status: Option<ExitStatus>) -> (AttemptState, Option<Reason>) {
    let what = match (status.and_then(|status| status.code()), status.and_then(|status| status.signal())) {
        (Some(0), _) => return (AttemptState::Succeeded, None),
        (Some(code), _) => format!("exited with {code}"),
        (None, Some(signal)) => format!("was killed by signal {signal}"),
        (None, None) => "ended without an exit code".to_owned(),
    };
    (AttemptState::Failed, Some(ReasonCode::ExitCode.because(what)))
}

fn launch_failure(error: anyhow::Error) -> Reason {
    ReasonCode::LaunchFailed.because(format!("could not start: {error:#}"))
}

async fn relay(
    progress: &mut watch::Receiver<Option<Progress>>,
    tell: impl Fn(Option<Progress>),
) -> Infallible {
    while progress.changed().await.is_ok() {
        tell(progress.borrow_and_update().clone());
        tokio::time::sleep(PROGRESS_INTERVAL).await;
    }
    std::future::pending().await
}

/// Reads to the end even if the log cannot be written, so that a full disk does not block the job.
async fn copy_output(
    output: OwnedFd,
    log: Arc<Log>,
    progress: watch::Sender<Option<Progress>>,
) -> std::io::Result<()> {
    let output = pipe::Receiver::from_owned_fd(output)?;
    let (mut has_warned, mut scanner) = (false, ProgressScanner::default());
    loop {
        output.readable().await?;
        let mut chunk = Vec::with_capacity(64 << 10);
        match output.try_read_buf(&mut chunk) {
            Ok(0) => return Ok(()),
            Ok(_) => {
                if let Some(error) =
                    log.append(&chunk).err().filter(|_| !std::mem::replace(&mut has_warned, true))
                {
                    tracing::warn!("cannot write an attempt's log, so output is being dropped: {error}");
                }
                if let Some(newest) = scanner.scan(&chunk) {
                    progress.send_replace(Some(newest));
                }
                tokio::task::consume_budget().await;
            }
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
    }
}
