//! Keeps a scheduler's own agent running.
//!
//! The agent outlives a crash of its scheduler, so it is found through its folder and not as a child:
//! it holds a lock there while it lives, and reads from there where its scheduler listens.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use belfry_common::proto::LocalAssignment;
use belfry_common::{AGENT_LOCK_FILE, LOCAL_ASSIGNMENT_FILE};
use prost::Message;
use rustix::process::{Pid, Resource, Signal, getrlimit, kill_process, setrlimit};
use tokio::sync::oneshot;

use crate::Logging;

const RESTART_PAUSE: Duration = Duration::from_secs(1);

pub struct LocalAgent {
    folder: PathBuf,
    wanted: mpsc::Sender<()>,
    gone: oneshot::Receiver<()>,
}

impl LocalAgent {
    /// `secret_variables` are kept out of the agent's environment.
    pub fn start(
        folder: PathBuf,
        assignment: &LocalAssignment,
        logging: Logging,
        secret_variables: Vec<String>,
    ) -> io::Result<Self> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        write_private(&folder.join(LOCAL_ASSIGNMENT_FILE), &assignment.encode_to_vec())?;
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("agent").args(logging.as_flags());
        // Its own process group keeps a Ctrl-C in the terminal from reaching it.
        command.args(["--local", "--data-dir"]).arg(&folder).stdin(Stdio::null()).process_group(0);
        // Jobs inherit the agent's limit, and some programs are slow with one as high as the scheduler sets.
        let file_limit = getrlimit(Resource::Nofile);
        // SAFETY: the closure makes one system call, which is allowed between fork and exec.
        unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Nofile, file_limit)?)) };
        for name in secret_variables {
            command.env_remove(name);
        }
        let (wanted, unwanted) = mpsc::channel();
        let (alive, gone) = oneshot::channel::<()>();
        let agent = Self { folder: folder.clone(), wanted, gone };
        std::thread::Builder::new().name("local-agent".into()).spawn(move || {
            supervise(&folder, &mut command, &unwanted);
            drop(alive);
        })?;
        Ok(agent)
    }

    /// Starts no further agent. The answer completes when the present one has exited.
    pub fn retire(self) -> oneshot::Receiver<()> {
        drop(self.wanted);
        self.gone
    }

    /// The same for an agent that may be serving another leader, and so cannot be dismissed by this one.
    pub fn terminate(self) -> oneshot::Receiver<()> {
        let path = self.folder.join(AGENT_LOCK_FILE);
        let gone = self.retire();
        // The pid in the file is the agent's for as long as the file is locked.
        let is_held = File::open(&path).is_ok_and(|lock| lock.try_lock_shared().is_err());
        let pid = fs::read_to_string(&path)
            .ok()
            .and_then(|text| Pid::from_raw(text.trim().parse::<u32>().ok()? as i32));
        if let Some(pid) = pid.filter(|_| is_held) {
            let _ = kill_process(pid, Signal::TERM);
        }
        gone
    }
}

fn supervise(folder: &Path, command: &mut Command, unwanted: &mpsc::Receiver<()>) {
    let mut pause = Duration::ZERO;
    loop {
        // Waits for an agent that an earlier scheduler left behind.
        let _ = File::open(folder.join(AGENT_LOCK_FILE)).and_then(|lock| lock.lock());
        if unwanted.recv_timeout(pause) == Err(RecvTimeoutError::Disconnected) {
            return;
        }
        let started = Instant::now();
        match command.status() {
            Ok(status) if status.success() => {}
            Ok(status) => tracing::error!("the local agent ended ({status}), and is started again"),
            Err(error) => tracing::error!("cannot start the local agent: {error}"),
        }
        pause = RESTART_PAUSE.saturating_sub(started.elapsed());
    }
}

/// Replaces the file in one step, readable by its owner alone.
pub fn write_private(path: &Path, content: &[u8]) -> io::Result<()> {
    let draft = path.with_extension("new");
    File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?.write_all(content)?;
    fs::rename(draft, path)
}
