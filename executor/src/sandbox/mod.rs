//! Running an attempt in namespaces of its own, over the machine's system folders or over an image.
//!
//! The agent starts its own binary as a helper in the attempt's cgroup, and sends it a [`Plan`]. All mounts are made in
//! the helper's namespace, so none can outlive the attempt. This file is the agent's side; the others run in the helper.

mod checks;
mod container;
mod helper;
mod host_root;
mod mounts;
mod network;
mod plan;
mod seccomp;

use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use belfry_common::capability::{IMAGE, SANDBOX};

pub use checks::{CHECK_OUTPUT_BYTES, CheckResult};
pub use helper::run_sandbox_helper;
pub use plan::{APP_FOLDER, AppView, Bind, Check, Container, Plan, TEMP_FOLDER, User};

use crate::files::{ensure_folder, remove_folder};
use crate::process::find_program;

/// The name under which the binary is the helper.
pub const SANDBOX_HELPER: &str = "belfry-sandbox";
/// It still is this binary after an upgrade has replaced the file.
pub const HELPER_PATH: &str = "/proc/self/exe";
const RUNTIME: &str = "runc";
const TIME_TO_START: Duration = Duration::from_secs(120);

/// What this machine can do.
pub struct Sandboxes {
    /// Why it cannot make one.
    problem: Option<String>,
    runtime: Option<PathBuf>,
}

impl Sandboxes {
    /// Makes one, in a folder that it then removes. It must come before the `Reaper`, which would take the child's status.
    pub fn probe(folder: &Path) -> Self {
        remove_folder(folder);
        let problem = try_sandbox(folder).err().map(|error| format!("{error:#}"));
        remove_folder(folder);
        if let Some(problem) = &problem {
            tracing::info!("this agent gets no jobs with a sandbox or an image: {problem}");
        }
        let runtime = find_program(RUNTIME, &std::env::var("PATH").unwrap_or_default(), Path::new("/")).ok();
        Self { problem, runtime }
    }

    pub fn capabilities(&self) -> impl Iterator<Item = &'static str> {
        [self.check().ok().map(|()| SANDBOX), self.runtime().ok().map(|_| IMAGE)].into_iter().flatten()
    }

    pub fn check(&self) -> anyhow::Result<()> {
        self.problem
            .as_ref()
            .map_or(Ok(()), |problem| Err(anyhow!("the agent cannot make a sandbox: {problem}")))
    }

    pub fn runtime(&self) -> anyhow::Result<&Path> {
        self.check()?;
        self.runtime.as_deref().context("the agent cannot run images; install runc on its PATH")
    }
}

/// Gives the plan to a helper that has the other end as its input, and returns once the job has started.
pub fn hand_over(plan: &Plan, mut helper: &UnixStream) -> anyhow::Result<()> {
    helper.set_read_timeout(Some(TIME_TO_START))?;
    helper.set_write_timeout(Some(TIME_TO_START))?;
    let mut answer = String::new();
    helper
        .write_all((serde_json::to_string(plan)? + "\n").as_bytes())
        .and_then(|()| BufReader::new(helper).read_line(&mut answer))
        .context("its sandbox does not answer")?;
    ensure!(!answer.is_empty(), "its sandbox ended before the command began");
    serde_json::from_str::<Result<(), String>>(&answer)?.map_err(|problem| anyhow!(problem))
}

fn try_sandbox(folder: &Path) -> anyhow::Result<()> {
    let app = folder.join("app");
    ensure_folder(folder, 0o700)?;
    ensure_folder(&app, 0o755)?;
    let plan = Plan {
        folder: folder.to_owned(),
        app: Some(AppView { root: app, keeps_writes: false }),
        argv: ["/bin/sh", "-c", ":"].map(str::to_owned).into(),
        work_dir: APP_FOLDER.into(),
        ..Plan::default()
    };
    ensure_folder(&plan.temp_dir(), 0o777)?;
    let (own, input) = UnixStream::pair()?;
    let mut helper =
        Command::new(HELPER_PATH).arg0(SANDBOX_HELPER).env_clear().stdin(OwnedFd::from(input)).spawn()?;
    let started = hand_over(&plan, &own);
    let status = helper.wait()?;
    started?;
    ensure!(status.success(), "a shell in it ended with {status}");
    Ok(())
}
