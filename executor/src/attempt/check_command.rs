//! A health check's command. It runs as the replica's process does: as its user, with its variables and within its limits.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;
use tokio::time::timeout;

use super::running::describe_exit;
use crate::files::blocking;
use crate::process::{CgroupEntry, Identity, Program, Reaper, find_program};
use crate::sandbox::{CHECK_OUTPUT_BYTES, CheckResult};

/// Beyond the check's own timeout, which the sandbox enforces.
const TIME_TO_ANSWER: Duration = Duration::from_secs(5);

pub(super) enum CheckCommand {
    OnMachine(Arc<CheckProcess>),
    /// A process in the sandbox runs it once for each line that it is sent.
    InSandbox(BufReader<tokio::net::UnixStream>),
}

pub(super) struct CheckProcess {
    pub argv: Vec<String>,
    pub environment: BTreeMap<String, String>,
    pub work_dir: PathBuf,
    pub identity: Option<Identity>,
    pub cgroup: Option<CgroupEntry>,
    pub reaper: Reaper,
}

/// Ends a check's processes when it is dropped.
struct ProcessGroup(i32);

impl CheckCommand {
    pub fn in_sandbox(helper: UnixStream) -> io::Result<Self> {
        helper.set_nonblocking(true)?;
        Ok(Self::InSandbox(BufReader::new(tokio::net::UnixStream::from_std(helper)?)))
    }

    /// `None` if it has timed out.
    pub async fn run(&mut self, limit: Duration) -> Option<Result<(), String>> {
        let result = match self {
            Self::OnMachine(process) => timeout(limit, process.clone().run()).await.ok()?,
            Self::InSandbox(helper) => timeout(limit + TIME_TO_ANSWER, ask(helper)).await.ok()?,
        };
        match result.unwrap_or_else(|error| CheckResult::NotStarted(format!("{error:#}"))) {
            CheckResult::Ended { status: 0, .. } => Some(Ok(())),
            CheckResult::Ended { status, output } => {
                let status = std::os::unix::process::ExitStatusExt::from_raw(status);
                Some(Err(format!("the command {}: {output}", describe_exit(Some(status)))))
            }
            CheckResult::NotStarted(why) => Some(Err(format!("the command could not start: {why}"))),
            CheckResult::TimedOut => None,
        }
    }
}

async fn ask(helper: &mut BufReader<tokio::net::UnixStream>) -> anyhow::Result<CheckResult> {
    helper.write_all(b"\n").await?;
    let mut line = String::new();
    helper.read_line(&mut line).await?;
    anyhow::ensure!(!line.is_empty(), "the process that runs the sandbox's checks has ended");
    Ok(serde_json::from_str(&line)?)
}

impl CheckProcess {
    async fn run(self: Arc<Self>) -> anyhow::Result<CheckResult> {
        let start = blocking(move || -> anyhow::Result<_> {
            let program = Program {
                path: find_program(&self.argv[0], &self.environment["PATH"], &self.work_dir)?,
                argv: &self.argv,
                environment: &self.environment,
                work_dir: &self.work_dir,
                identity: self.identity.as_ref(),
                input: None,
                cgroup: self.cgroup.as_ref(),
                not_after: None,
            };
            let child = program.spawn(&self.reaper)?;
            Ok((ProcessGroup(child.pid), child))
        });
        let (group, child) = start.await?;
        let (mut pipe, mut output) = (pipe::Receiver::from_owned_fd(child.output)?, Vec::new());
        let read = async {
            let _ = (&mut pipe).take(CHECK_OUTPUT_BYTES).read_to_end(&mut output).await;
            let _ = tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await;
        };
        let wait = async {
            let exited = child.exit.await;
            // What it has left behind would keep the pipe open.
            drop(group);
            exited
        };
        let ((), exited) = tokio::join!(read, wait);
        let status = std::os::unix::process::ExitStatusExt::into_raw(exited?.status);
        Ok(CheckResult::Ended { status, output: String::from_utf8_lossy(&output).into_owned() })
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if let Some(leader) = Pid::from_raw(self.0) {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}
