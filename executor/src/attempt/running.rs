//! A job's live process. A plain one serves one attempt, and its exit code is the result. One that has
//! connected is a worker: it gives its result on the socket, and may then stay for more.

use std::convert::Infallible;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::pin::pin;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use belfry_common::id::AttemptId;
use belfry_common::proto::{AttemptState, Launch, Listening, Progress, Reason, ReasonCode, Report, Usage};
use belfry_common::time::{UnixMillis, now_millis};
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;

use super::check_command::CheckCommand;
use super::output::Output;
use super::preparation::Prepared;
use super::redaction::Redactor;
use super::stop_signals::{Interruption, interruption};
use super::{InputsFile, StopSignals, exchange, health, running_report};
use crate::files::blocking;
use crate::isolation::{Meter, ProcessScope, Rest};
use crate::logs::Log;
use crate::process::{Child, Exited};
use crate::worker::{Answer, Heard, PendingConnection, Worker};

/// An attempt that ends sooner is reported only once.
const ANNOUNCE_AFTER: Duration = Duration::from_millis(100);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);
/// Between reports of what it uses. The time grows with the attempt's age.
const USAGE_INTERVALS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(30)];
/// A dying worker's exit and the end of its socket come in either order.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);
/// A shell's exit code for a command that it cannot find.
const NOT_FOUND: i32 = 127;
const NAMES_SHOWN: usize = 10;

pub struct Running {
    /// The attempt that started it, which names its process scope and its folder.
    pub id: AttemptId,
    /// Is dropped when its processes are gone.
    pub on_gone: Option<oneshot::Sender<()>>,
    temp_dir: PathBuf,
    scope: ProcessScope,
    /// Of its present attempt.
    meter: Meter,
    prepared: Arc<Prepared>,
    exit: Exit,
    output: Output,
    pending_connection: PendingConnection,
    worker: Option<Worker>,
    grace: Duration,
    /// The names of the processes that its command has left behind, and that are ended for that.
    left_behind: Vec<String>,
    /// Its cgroup has been seen to be empty, and no health check can enter it.
    is_empty: bool,
    check_command: Option<CheckCommand>,
}

/// A process that has just started.
pub(super) struct Started {
    pub scope: ProcessScope,
    pub child: Child,
    /// Where its result will be.
    pub temp_dir: PathBuf,
    pub at: UnixMillis,
    pub check_command: Option<CheckCommand>,
}

struct Exit {
    exited: Option<Exited>,
    receiver: oneshot::Receiver<Exited>,
}

enum Ending {
    Exited,
    Answered(Answer),
    /// With the answer, if a worker gave one in time.
    Interrupted(Interruption, Option<Answer>),
    /// The worker hung or broke the protocol.
    Broken(Reason),
    Unhealthy(Reason),
}

impl Running {
    pub(super) fn new(
        launch: &Launch,
        Started { scope, child, temp_dir, check_command, .. }: Started,
        pending_connection: PendingConnection,
        prepared: Arc<Prepared>,
    ) -> std::io::Result<Self> {
        let (exit, output) =
            (Exit { exited: None, receiver: child.exit }, Output::new(child.output, Redactor::of(launch))?);
        Ok(Self {
            id: AttemptId(launch.attempt_id),
            on_gone: None,
            temp_dir,
            scope,
            meter: Meter::default(),
            prepared,
            exit,
            output,
            pending_connection,
            worker: None,
            grace: Duration::ZERO,
            left_behind: Vec::new(),
            is_empty: false,
            check_command,
        })
    }

    pub(super) fn temp_dir(&self) -> PathBuf {
        self.temp_dir.clone()
    }

    pub(super) fn image_digest(&self) -> Option<String> {
        self.prepared.image.as_ref().map(|image| image.digest.clone())
    }

    /// Gives itself back if it stays.
    pub(super) async fn serve(
        mut self,
        launch: &Launch,
        inputs: Option<&Arc<InputsFile>>,
        log: &Arc<Log>,
        stop_signals: &mut StopSignals,
        on_progress: impl Fn(Report),
        started_at: UnixMillis,
    ) -> (Report, Option<Self>) {
        self.grace = Duration::from_millis(launch.kill_grace_ms);
        let mut progress = self.output.begin(log.clone());
        let is_warm = self.worker.is_some();
        if let Some(worker) = &self.worker {
            self.meter = self.scope.new_meter();
            worker.assign(launch, inputs);
        }
        let usage = self.meter.subscribe();
        let running = |progress| Report { progress, ..running_report(launch, started_at) };
        let (listening, mut changes) = watch::channel(health::at_start(launch, &self.prepared.ports));
        let tell = |progress, usage| {
            on_progress(Report {
                usage,
                listening: listening.borrow().clone().map(Box::new),
                ..running(progress)
            })
        };
        let checks = health::watch(launch, self.check_command.take(), &listening);
        let ending = tokio::select! {
            biased;
            ending = self.follow(launch, inputs, interruption(launch, stop_signals)) => ending,
            reason = checks => Ending::Unhealthy(reason),
            never = relay(&mut progress, usage, &mut changes, &tell) => match never {},
        };
        // It may take all of `killGrace` to end, and must get no traffic meanwhile.
        if matches!(ending, Ending::Interrupted(..) | Ending::Unhealthy(_)) && listening.borrow().is_some() {
            listening
                .send_modify(|own| own.get_or_insert_default().unhealthy = Some("is being stopped".into()));
            tell(None, None);
        }
        self.scope.sample(&mut self.meter);
        let is_sound =
            matches!(ending, Ending::Answered(_) | Ending::Interrupted(Interruption::Stopped, Some(_)));
        if is_sound && launch.worker_slot.is_some() && self.exit.status().is_none() {
            self.output.pause();
            let mut report = Report { ended_at: Some(now_millis()), ..running(progress.borrow().clone()) };
            self.scope.finish_meter(&mut self.meter, None);
            report.usage = Some(self.meter.usage());
            ending.describe(launch, None, true, &mut report);
            return (report, Some(self));
        }
        let is_not_found = self.exit.status().and_then(|status| status.code()) == Some(NOT_FOUND);
        // The agent cannot see which interpreters an image has.
        let cause = self
            .prepared
            .app
            .as_ref()
            .filter(|_| is_not_found && self.prepared.image.is_none())
            .and_then(|app| app.why_not_found(&launch.entry_words));
        let (was_worker, ending) = (self.worker.is_some(), self.end_processes(ending).await);
        let mut report = Report { ended_at: Some(now_millis()), ..running(progress.borrow().clone()) };
        if !self.left_behind.is_empty() {
            let _ = log.append(describe_left_behind(&self.left_behind).as_bytes());
        }
        let ended_by_itself = matches!(ending, Ending::Exited);
        self.scope.finish_meter(&mut self.meter, self.exit.exited.filter(|_| !is_warm));
        report.usage = Some(self.meter.usage());
        ending.describe(launch, self.exit.status(), was_worker, &mut report);
        if let (Some(reason), Some(cause)) = (&mut report.reason, cause) {
            reason.message += &format!(": {cause}");
        }
        let Self { scope, temp_dir, on_gone, .. } = { self };
        let scope = if ended_by_itself { scope.recycle() } else { Some(scope) };
        let has_result = !was_worker && exchange::has_result(&temp_dir);
        if scope.is_none() && !has_result {
            return (report, None);
        }
        let is_sandboxed = launch.sandbox;
        let report = blocking(move || {
            if has_result {
                exchange::collect(&temp_dir, is_sandboxed, &mut report);
            }
            drop((scope, on_gone));
            report
        });
        (report.await, None)
    }

    /// For a worker between attempts. Completes if it dies, hangs or goes over its memory.
    pub async fn fails_while_idle(&mut self) {
        let Some(worker) = &mut self.worker else { return };
        tokio::select! {
            () = self.exit.wait() => {}
            () = self.scope.watch(&mut self.meter) => {}
            () = async { while matches!(worker.listen(0).await, Heard::Progress(_)) {} } => {}
        }
        self.grace = Duration::ZERO;
    }

    pub async fn dismiss(mut self) {
        self.hang_up().await;
        self.empty(self.grace).await;
        blocking(move || drop(self)).await;
    }

    async fn follow(
        &mut self,
        launch: &Launch,
        inputs: Option<&Arc<InputsFile>>,
        interrupted: impl Future<Output = Interruption>,
    ) -> Ending {
        let mut interrupted = pin!(interrupted);
        let why = loop {
            tokio::select! {
                biased;
                worker = self.pending_connection.connected(), if self.worker.is_none() => {
                    self.worker.insert(worker).welcome(launch, inputs);
                }
                () = self.exit.wait() => return match self.worker {
                    Some(_) => timeout(EXIT_TIMEOUT, self.answer(launch)).await.unwrap_or(Ending::Exited),
                    None => self.follow_the_rest(launch, interrupted).await,
                },
                why = &mut interrupted => break why,
                () = self.scope.watch(&mut self.meter) => break Interruption::OutOfMemory,
                ending = hear(self.worker.as_mut(), launch, &self.output), if self.worker.is_some() => {
                    if matches!(ending, Ending::Exited) {
                        let _ = timeout(EXIT_TIMEOUT, self.exit.wait()).await;
                    }
                    return ending;
                }
            }
        };
        let Some(worker) =
            self.worker.as_ref().filter(|_| matches!(why, Interruption::Stopped | Interruption::TimedOut))
        else {
            return Ending::Interrupted(why, None);
        };
        worker.cancel(launch.attempt_id);
        match timeout(self.grace, self.answer(launch)).await {
            Ok(Ending::Answered(answer)) => Ending::Interrupted(why, Some(answer)),
            _ => Ending::Interrupted(why, None),
        }
    }

    /// Once a plain process has exited.
    async fn follow_the_rest(
        &mut self,
        launch: &Launch,
        interrupted: impl Future<Output = Interruption>,
    ) -> Ending {
        let is_patient = launch.wait_for_children;
        tokio::select! {
            biased;
            rest = self.scope.wait_for_the_rest(&mut self.meter, is_patient) => match rest {
                Rest::OverMemory => return Ending::Interrupted(Interruption::OutOfMemory, None),
                Rest::Staying(names) => self.left_behind = names,
                Rest::Ended => self.is_empty = self.scope.entry().is_some() && launch.health_check.is_none(),
            },
            // Unless the others are waited for, the command has its result already.
            why = interrupted => if is_patient || why == Interruption::LeaseOver {
                return Ending::Interrupted(why, None);
            },
        }
        Ending::Exited
    }

    async fn answer(&mut self, launch: &Launch) -> Ending {
        hear(self.worker.as_mut(), launch, &self.output).await
    }

    /// Gives the ending as it turns out to have been.
    async fn end_processes(&mut self, ending: Ending) -> Ending {
        let grace = match &ending {
            Ending::Interrupted(Interruption::OutOfMemory | Interruption::LeaseOver, _)
            | Ending::Broken(_) => Duration::ZERO,
            // It has had its time.
            Ending::Interrupted(_, None) if self.worker.is_some() => Duration::ZERO,
            Ending::Interrupted(_, None) | Ending::Exited | Ending::Unhealthy(_) => self.grace,
            Ending::Interrupted(_, Some(_)) | Ending::Answered(_) => {
                self.hang_up().await;
                self.grace
            }
        };
        self.empty(grace).await;
        match ending {
            Ending::Exited if self.scope.kernel_killed_for_memory() => {
                Ending::Interrupted(Interruption::OutOfMemory, None)
            }
            ending => ending,
        }
    }

    /// The end of its socket tells a worker to exit.
    async fn hang_up(&mut self) {
        self.worker = None;
        let _ = timeout(self.grace, self.exit.wait()).await;
    }

    async fn empty(&mut self, grace: Duration) {
        if !self.is_empty {
            self.scope.empty(grace).await;
        }
        let _ = timeout(EXIT_TIMEOUT, self.exit.wait()).await;
        self.output.finish().await;
    }
}

impl Exit {
    fn status(&self) -> Option<ExitStatus> {
        self.exited.map(|exited| exited.status)
    }

    async fn wait(&mut self) {
        if !self.receiver.is_terminated() {
            self.exited = (&mut self.receiver).await.ok();
        }
    }
}

impl Ending {
    fn describe(self, launch: &Launch, status: Option<ExitStatus>, was_worker: bool, report: &mut Report) {
        // As a shell would say it.
        report.exit_code =
            status.and_then(|status| status.code().or(status.signal().map(|signal| 128 + signal)));
        let (state, reason) = match self {
            Self::Exited if report.exit_code.is_some_and(|code| launch.is_success(code)) && !was_worker => {
                (AttemptState::Succeeded, None)
            }
            Self::Exited => {
                let unanswered = match report.exit_code {
                    _ if was_worker => " before its worker gave a result",
                    Some(0) => ", which is not among its successExitCodes",
                    _ => "",
                };
                (AttemptState::Failed, Some(ReasonCode::ExitCode.because(describe_exit(status) + unanswered)))
            }
            Self::Answered(answer) => {
                report.exit_code = answer.exit_code;
                report.outcome = Some(answer.outcome.into());
                (
                    answer.failure.as_ref().map_or(AttemptState::Succeeded, |_| AttemptState::Failed),
                    answer.failure,
                )
            }
            Self::Interrupted(why, answer) => {
                report.outcome = answer.map(|answer| answer.outcome.into());
                let (state, mut reason) = why.outcome(launch);
                if let Some(usage) = report.usage.filter(|_| why == Interruption::OutOfMemory) {
                    reason.message += &format!(", with a peak of {} MB", usage.peak_memory_mb);
                }
                (state, Some(reason))
            }
            Self::Broken(reason) | Self::Unhealthy(reason) => (AttemptState::Failed, Some(reason)),
        };
        report.state = state.into();
        report.reason = reason;
    }
}

async fn hear(worker: Option<&mut Worker>, launch: &Launch, output: &Output) -> Ending {
    let Some(worker) = worker else { return Ending::Exited };
    loop {
        match worker.listen(launch.attempt_id).await {
            Heard::Progress(progress) => output.set_progress(progress),
            Heard::Answer(answer) => return Ending::Answered(*answer),
            Heard::Closed => return Ending::Exited,
            Heard::Fault(reason) => return Ending::Broken(reason),
        }
    }
}

fn describe_left_behind(names: &[String]) -> String {
    let more = names.len().checked_sub(NAMES_SHOWN).filter(|more| *more > 0);
    let more = more.map_or(String::new(), |more| format!(" and {more} more"));
    let shown = names[..names.len().min(NAMES_SHOWN)].join(", ");
    format!(
        "belfry: killed what the command left running: {shown}{more}. With waitForChildren the attempt would wait.\n"
    )
}

pub(super) fn describe_exit(status: Option<ExitStatus>) -> String {
    match (status.and_then(|status| status.code()), status.and_then(|status| status.signal())) {
        (Some(code), _) => format!("exited with {code}"),
        (None, Some(signal)) => format!("was killed by signal {signal}"),
        (None, None) => "ended without an exit code".to_owned(),
    }
}

async fn relay(
    progress: &mut watch::Receiver<Option<Progress>>,
    usage: watch::Receiver<Usage>,
    listening: &mut watch::Receiver<Option<Listening>>,
    tell: impl Fn(Option<Progress>, Option<Usage>),
) -> Infallible {
    let (began, [shortest, longest]) = (tokio::time::Instant::now(), USAGE_INTERVALS);
    tokio::time::sleep(ANNOUNCE_AFTER).await;
    loop {
        let told = *usage.borrow();
        listening.mark_unchanged();
        tell(progress.borrow_and_update().clone(), (told != Usage::default()).then_some(told));
        let usage_changed = async {
            loop {
                tokio::time::sleep((began.elapsed() / 4).clamp(shortest, longest)).await;
                if *usage.borrow() != told {
                    return;
                }
            }
        };
        let progress_changed = async {
            tokio::time::sleep(PROGRESS_INTERVAL).await;
            progress.changed().await
        };
        tokio::select! {
            () = usage_changed => {}
            Ok(()) = progress_changed => {}
            Ok(()) = listening.changed() => {}
        }
    }
}
