//! A process beside the agent that kills exclusive attempts whose lease is over, even if the agent is
//! frozen, and all that it was told of at once if the agent dies.
//!
//! Each line from the agent lists every lease, as `ATTEMPT=DEADLINE` words.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use belfry_common::id::AttemptId;
use rustix::fs::{OFlags, fcntl_setfl};

use super::{NEVER, boot_ms};
use crate::isolation::{Isolation, kill_from_outside};

/// The longest sleep, since a sleep does not count a suspend; also how often a kill is repeated.
const TICK: Duration = Duration::from_millis(200);

/// It ends when this is dropped.
pub(super) struct Watchdog(ChildStdin);

impl Watchdog {
    pub fn start(data_dir: &Path, isolation: &Isolation) -> io::Result<Self> {
        // By this name the program is found even if an upgrade has replaced its file.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("belfry").arg("watchdog").arg(data_dir).stdin(Stdio::piped()).stdout(Stdio::null());
        // What is done to the agent's group or session must not reach it.
        // SAFETY: the closure makes one system call, which is allowed between fork and exec.
        unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
        // The agent's reaper collects it.
        let input = isolation.start_helper(&mut command)?.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
        // A stalled watchdog must not stall the agent, and a line must fit the pipe whole.
        fcntl_setfl(&input, OFlags::NONBLOCK)?;
        let _ = rustix::pipe::fcntl_setpipe_size(&input, 1 << 20);
        Ok(Self(input))
    }

    pub fn tell(&mut self, deadlines: &BTreeMap<AttemptId, u64>) -> io::Result<()> {
        let words: Vec<_> = deadlines.iter().map(|(id, deadline)| format!("{id}={deadline}")).collect();
        self.0.write_all((words.join(" ") + "\n").as_bytes())
    }
}

pub fn run_watchdog(data_dir: &Path) -> anyhow::Result<()> {
    let (sender, lines) = mpsc::channel();
    std::thread::Builder::new().spawn(move || {
        io::stdin().lock().lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
    })?;
    let mut leases: Vec<(AttemptId, u64)> = Vec::new();
    loop {
        let time_left = |(_, deadline): &(AttemptId, u64)| {
            deadline.checked_sub(boot_ms()).map_or(TICK, |left| TICK.min(Duration::from_millis(left + 1)))
        };
        let wait = leases.iter().filter(|(_, deadline)| *deadline != NEVER).map(time_left).min();
        let agent_is_gone = match lines.recv_timeout(wait.unwrap_or(Duration::MAX)) {
            Ok(line) => {
                leases = lines.try_iter().last().unwrap_or(line).split(' ').filter_map(parse_lease).collect();
                false
            }
            Err(error) => error == RecvTimeoutError::Disconnected,
        };
        let over = leases.iter().filter(|(_, deadline)| agent_is_gone || *deadline <= boot_ms());
        kill_from_outside(data_dir, &over.map(|(id, _)| *id).collect::<Vec<_>>());
        if agent_is_gone {
            return Ok(());
        }
    }
}

fn parse_lease(word: &str) -> Option<(AttemptId, u64)> {
    let (id, deadline) = word.split_once('=')?;
    Some((id.parse().ok()?, deadline.parse().ok()?))
}
