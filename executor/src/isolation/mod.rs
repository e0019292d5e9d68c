//! Holding an attempt's processes together and within their limits: by a cgroup where the agent may make
//! one, and else by watching the process tree.

mod cgroup;
mod hierarchy;
mod proc_fs;
mod tree;

use std::io;
use std::path::Path;
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::Duration;

use belfry_common::id::AttemptId;
use belfry_common::resources::Resources;
use rustix::process::{Pid, Signal, kill_process};
use tokio::time::{Instant, sleep};

pub use hierarchy::machine_size;

use crate::process::{CgroupEntry, Reaper};
use cgroup::{Cgroup, Cgroups};
use tree::{Tree, Trees};

pub enum Isolation {
    Cgroups(Cgroups),
    /// With the reason why there are no cgroups.
    Trees(Arc<Trees>, String),
}

/// One attempt's processes.
pub enum ProcessScope {
    Cgroup(Cgroup),
    Tree(Tree),
}

impl Isolation {
    /// First kills whatever an earlier agent with this folder left behind.
    pub fn start(data_dir: &Path, use_cgroups: bool, reaper: Reaper) -> io::Result<Self> {
        cgroup::clear_leftovers(data_dir);
        let trees = Trees::start(data_dir, reaper)?;
        Ok(match use_cgroups.then(|| Cgroups::start(data_dir)) {
            Some(Ok(cgroups)) => Self::Cgroups(cgroups),
            Some(Err(error)) => Self::Trees(
                trees,
                format!("memory is policed by sampling, and CPU is not weighted: {error:#}"),
            ),
            None => Self::Trees(
                trees,
                "memory is policed by sampling, and CPU is not weighted: cgroups are off".into(),
            ),
        })
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Cgroups(cgroups) => cgroups.name(),
            Self::Trees(..) => "processTree",
        }
    }

    pub fn note(&self) -> Option<String> {
        match self {
            Self::Cgroups(cgroups) => cgroups.note(),
            Self::Trees(_, why) => Some(why.clone()),
        }
    }

    /// The watchdog finds an attempt that `is_watched` by its id.
    pub fn create_scope(
        &self,
        attempt: AttemptId,
        limits: Resources,
        is_watched: bool,
    ) -> anyhow::Result<ProcessScope> {
        match self {
            Self::Cgroups(cgroups) if is_watched => cgroups.create(attempt, limits).map(ProcessScope::Cgroup),
            Self::Cgroups(cgroups) => cgroups.reuse_or_create(attempt, limits).map(ProcessScope::Cgroup),
            Self::Trees(trees, _) => Ok(ProcessScope::Tree(trees.create(attempt, limits))),
        }
    }

    /// Starts a child of the agent's own, which belongs to no attempt and is spared.
    pub fn start_helper(&self, command: &mut Command) -> io::Result<Child> {
        match self {
            Self::Cgroups(_) => command.spawn(),
            Self::Trees(trees, _) => trees.start_helper(command),
        }
    }

    pub fn shut_down(&self) {
        if let Self::Cgroups(cgroups) = self {
            cgroups.remove();
        }
    }
}

impl ProcessScope {
    pub fn entry(&self) -> Option<&CgroupEntry> {
        if let Self::Cgroup(cgroup) = self { Some(&cgroup.entry) } else { None }
    }

    /// For one whose processes have all ended by themselves. Gives what is to be dropped, which may block.
    pub fn recycle(self) -> Option<Self> {
        match self {
            Self::Cgroup(cgroup) => cgroup.recycle().map(Self::Cgroup),
            tree => Some(tree),
        }
    }

    pub fn started(&mut self, pid: i32) {
        if let Self::Tree(tree) = self {
            tree.started(pid);
        }
    }

    /// Completes if the attempt goes over its memory and the kernel does not end all of it.
    pub async fn memory_exceeded(&mut self) {
        match self {
            Self::Cgroup(cgroup) => cgroup.memory_exceeded().await,
            Self::Tree(tree) => tree.memory_exceeded().await,
        }
    }

    pub fn kernel_killed_for_memory(&self) -> bool {
        matches!(self, Self::Cgroup(cgroup) if cgroup.had_oom_kill())
    }

    /// SIGTERM to every process, and SIGKILL after `grace`. Returns when none is left.
    pub async fn empty(&mut self, grace: Duration) {
        let mut members = self.members();
        let deadline = Instant::now() + grace;
        signal_all(&members, Signal::TERM);
        // A stopped process would not act on SIGTERM.
        signal_all(&members, Signal::CONT);
        // Neither a v1 cgroup nor a process tree can announce that it is empty.
        let mut pause = Duration::from_millis(1);
        while !members.is_empty() {
            if Instant::now() >= deadline {
                signal_all(&members, Signal::KILL);
            }
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(50));
            members = self.members();
        }
    }

    fn members(&mut self) -> Vec<i32> {
        match self {
            Self::Cgroup(cgroup) => cgroup.members(),
            Self::Tree(tree) => tree.members(),
        }
    }
}

/// Kills these attempts of the agent that has this folder, from another process.
pub fn kill_from_outside(data_dir: &Path, attempts: &[AttemptId]) {
    let members = |attempt: &AttemptId| {
        [cgroup::recorded_members(data_dir, *attempt), tree::recorded_members(data_dir, *attempt)].concat()
    };
    kill_all_blocking(|| attempts.iter().flat_map(members).collect());
}

fn signal_all(pids: &[i32], signal: Signal) {
    for pid in pids.iter().filter(|pid| **pid > 0).filter_map(|pid| Pid::from_raw(*pid)) {
        let _ = kill_process(pid, signal);
    }
}

/// Kills until `members` finds none, or for a few seconds at most.
fn kill_all_blocking(mut members: impl FnMut() -> Vec<i32>) {
    for _ in 0..500 {
        let pids = members();
        if pids.is_empty() {
            return;
        }
        signal_all(&pids, Signal::KILL);
        std::thread::sleep(Duration::from_millis(10));
    }
}
