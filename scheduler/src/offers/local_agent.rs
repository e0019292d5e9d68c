//! Keeps the agent of a single machine running.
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
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::sync::oneshot;

const RESTART_PAUSE: Duration = Duration::from_secs(1);

pub struct LocalAgent {
    wanted: mpsc::Sender<()>,
    gone: oneshot::Receiver<()>,
}

impl LocalAgent {
    /// `secret_variables` are kept out of the agent's environment.
    pub fn start(
        folder: PathBuf,
        assignment: &LocalAssignment,
        secret_variables: Vec<String>,
    ) -> io::Result<Self> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        write_private(&folder.join(LOCAL_ASSIGNMENT_FILE), &assignment.encode_to_vec())?;
        let mut command = Command::new(std::env::current_exe()?);
        // Its own process group keeps a Ctrl-C in the terminal from reaching it.
        command.args(["agent", "--local", "--data-dir"]).arg(&folder).stdin(Stdio::null()).process_group(0);
        // Jobs inherit the agent's limit, and some programs are slow with one as high as the scheduler sets.
        let file_limit = getrlimit(Resource::Nofile);
        // SAFETY: the closure makes one system call, which is allowed between fork and exec.
        unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Nofile, file_limit)?)) };
        for name in secret_variables {
            command.env_remove(name);
        }
        let (wanted, unwanted) = mpsc::channel();
        let (alive, gone) = oneshot::channel::<()>();
        std::thread::Builder::new().name("local-agent".into()).spawn(move || {
            supervise(&folder, &mut command, &unwanted);
            drop(alive);
        })?;
        Ok(Self { wanted, gone })
    }

    /// Starts no further agent. The answer completes when the present one has exited.
    pub fn retire(self) -> oneshot::Receiver<()> {
        drop(self.wanted);
        self.gone
    }
}

fn supervise(folder: &Path, command: &mut Command, unwanted: &mpsc::Receiver<()>) {
    let mut pause = Duration::ZERO;
    loop {
        // Waits for an agent that an earlier scheduler left behind.
        let _ = File::create(folder.join(AGENT_LOCK_FILE)).and_then(|lock| lock.lock());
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
