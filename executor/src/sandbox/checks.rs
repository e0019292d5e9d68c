//! Running a health check's command inside a sandbox or a container.
//!
//! The init forks one process for this. It is in the job's namespaces, and runs the command whenever the agent sends a line.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::exit;
use std::time::{Duration, Instant};

use anyhow::Context;
use rustix::fs::{MemfdFlags, Mode, memfd_create};
use rustix::process::{Pid, Signal, kill_process_group};
use serde::{Deserialize, Serialize};

use super::{Check, Plan, container, host_root};

pub const CHECK_OUTPUT_BYTES: u64 = 64 << 10;
const POLL_INTERVAL: Duration = Duration::from_millis(5);

#[derive(Serialize, Deserialize)]
pub enum CheckResult {
    /// With its wait status.
    Ended {
        status: i32,
        output: String,
    },
    NotStarted(String),
    TimedOut,
}

/// Ends when the agent hangs up.
pub fn serve(plan: &Plan, check: &Check, umask: Mode) -> ! {
    for _ in io::stdin().lines().map_while(Result::ok) {
        let result =
            run(plan, check, umask).unwrap_or_else(|error| CheckResult::NotStarted(format!("{error:#}")));
        let line = serde_json::json!(result).to_string() + "\n";
        if let Ok(agent) = io::stdin().as_fd().try_clone_to_owned() {
            let _ = io::Write::write_all(&mut File::from(agent), line.as_bytes());
        }
    }
    exit(0)
}

fn run(plan: &Plan, check: &Check, umask: Mode) -> anyhow::Result<CheckResult> {
    let mut output = File::from(memfd_create("check", MemfdFlags::CLOEXEC)?);
    let mut command = match &plan.container {
        Some(container) => container::exec_command(plan, container, &check.argv),
        None => host_root::command(plan, &check.argv, umask)?,
    };
    command.stdout(output.try_clone()?).stderr(output.try_clone()?);
    let mut child = command.spawn().with_context(|| format!("cannot execute '{}'", check.argv[0]))?;
    let deadline = Instant::now() + Duration::from_millis(check.timeout_ms);
    while child.try_wait()?.is_none() && Instant::now() < deadline {
        std::thread::sleep(POLL_INTERVAL);
    }
    let status = child.try_wait()?;
    let leader = plan.container.as_ref().map_or(Some(child.id() as i32), |_| container::take_exec_pid(plan));
    if let Some(leader) = leader.and_then(Pid::from_raw) {
        let _ = kill_process_group(leader, Signal::KILL);
    }
    let Some(status) = status else {
        child.kill()?;
        child.wait()?;
        return Ok(CheckResult::TimedOut);
    };
    let mut bytes = Vec::new();
    output.rewind()?;
    output.take(CHECK_OUTPUT_BYTES).read_to_end(&mut bytes)?;
    Ok(CheckResult::Ended { status: status.into_raw(), output: String::from_utf8_lossy(&bytes).into_owned() })
}
