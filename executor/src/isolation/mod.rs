//! Holding an attempt's processes together and within their limits: by a cgroup where the agent may make
//! one, and else by watching the process tree.

mod cgroup;
mod gauges;
mod hierarchy;
mod meter;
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
use tokio::time::{Instant, sleep, timeout};

pub use hierarchy::machine_size;
pub use meter::Meter;

use crate::process::{CgroupEntry, Exited, Reaper};
use cgroup::{Cgroup, Cgroups};
use tree::{Tree, Trees};

/// For the processes that a command leaves behind.
const IDLE_LIMIT: Duration = Duration::from_secs(1);
const BUSY_LIMIT: Duration = Duration::from_secs(5);
/// They are idle while they use less than this in `IDLE_LIMIT`.
const BUSY_CPU_MS: u64 = 100;

/// What became of the processes that a command left behind.
pub enum Rest {
    Ended,
    /// With their names.
    Staying(Vec<String>),
    OverMemory,
}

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

    pub fn can_cap_cpu(&self) -> bool {
        matches!(self, Self::Cgroups(cgroups) if cgroups.can_cap_cpu())
    }

    /// With `needs_own_name` it is named after the attempt, and is not kept for another.
    pub fn create_scope(
        &self,
        attempt: AttemptId,
        limits: Resources,
        needs_own_name: bool,
        cpu_limit_milli: Option<u64>,
    ) -> anyhow::Result<ProcessScope> {
        anyhow::ensure!(
            cpu_limit_milli.is_none() || self.can_cap_cpu(),
            "this agent cannot enforce cpuLimit"
        );
        match self {
            Self::Cgroups(cgroups) if let Some(limit) = cpu_limit_milli => {
                cgroups.create_capped(attempt, limits, limit).map(ProcessScope::Cgroup)
            }
            Self::Cgroups(cgroups) if needs_own_name => {
                cgroups.create(attempt, limits).map(ProcessScope::Cgroup)
            }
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

    /// For a warm worker's next attempt.
    pub fn new_meter(&mut self) -> Meter {
        match self {
            Self::Cgroup(Cgroup { gauges, .. }) => {
                gauges.reset_peak();
                Meter::new(gauges.cpu_ms().unwrap_or(0), gauges.peak_bytes().unwrap_or(0))
            }
            Self::Tree(tree) => {
                tree.sample();
                Meter::new(tree.cpu_ms(), 0)
            }
        }
    }

    /// Samples for the meter. Completes if the attempt goes over its memory and the kernel does not end all of it.
    pub async fn watch(&mut self, meter: &mut Meter) {
        while !self.sample_after(meter.pause(), meter).await {}
    }

    /// Waits for the processes that are left once the first has exited. Unless it `is_patient`, it gives up when they
    /// have been idle for a moment, or after a few seconds. That is enough for a filter to reach the end of its input.
    pub async fn wait_for_the_rest(&mut self, meter: &mut Meter, is_patient: bool) -> Rest {
        let (began, mut pause) = (Instant::now(), Duration::from_millis(1));
        let mut last_busy = (began, meter.usage().cpu_ms);
        loop {
            let members = self.members();
            if members.is_empty() {
                return Rest::Ended;
            }
            if !is_patient && (last_busy.0.elapsed() >= IDLE_LIMIT || began.elapsed() >= BUSY_LIMIT) {
                let names = members.into_iter().filter_map(proc_fs::name);
                return Rest::Staying(names.filter(|name| name != belfry_common::SANDBOX_INIT).collect());
            }
            if self.sample_after(pause, meter).await {
                return Rest::OverMemory;
            }
            if meter.usage().cpu_ms >= last_busy.1 + BUSY_CPU_MS {
                last_busy = (Instant::now(), meter.usage().cpu_ms);
            }
            pause =
                (pause * 2).min((began.elapsed() / 8).clamp(Duration::from_millis(5), tree::LONGEST_PAUSE));
        }
    }

    /// Gives whether the attempt is over its memory.
    async fn sample_after(&mut self, pause: Duration, meter: &mut Meter) -> bool {
        match self {
            Self::Cgroup(cgroup) => {
                if timeout(pause, cgroup.memory_exceeded()).await.is_ok() {
                    return true;
                }
                meter.note_memory(cgroup.gauges.memory());
                meter.note_cpu(cgroup.gauges.cpu_ms().unwrap_or(0));
                false
            }
            Self::Tree(tree) => {
                sleep(pause.min(tree::LONGEST_PAUSE)).await;
                let sample = tree.sample();
                meter.note_memory(sample);
                meter.note_cpu(tree.cpu_ms());
                tree.is_over_limit(sample)
            }
        }
    }

    /// A last sample, while the processes are still there.
    pub fn sample(&mut self, meter: &mut Meter) {
        meter.note_memory(match self {
            Self::Cgroup(cgroup) => cgroup.gauges.memory(),
            Self::Tree(tree) => tree.sample(),
        });
    }

    /// Adds what the kernel has counted. `first` is the first process, if it has exited and has served only this attempt.
    pub fn finish_meter(&mut self, meter: &mut Meter, first: Option<Exited>) {
        match self {
            Self::Cgroup(Cgroup { gauges, .. }) => {
                meter.note_cpu(gauges.cpu_ms().or(first.map(|first| first.cpu_ms)).unwrap_or(0));
                // A file that was written and deleted between two samples would look like a spike.
                let bound =
                    first.filter(|_| !gauges.had_oom_kill()).map_or(u64::MAX, |first| first.max_rss_bytes);
                let peak = gauges.peak_bytes().or_else(|| first?.own_max_rss_bytes());
                meter.note_kernel_peak(peak.unwrap_or(0), bound);
            }
            Self::Tree(tree) => {
                if let Some(first) = first {
                    tree.note_first_exit(first.cpu_ms);
                    meter.note_kernel_peak(first.own_max_rss_bytes().unwrap_or(0), u64::MAX);
                }
                meter.note_cpu(tree.cpu_ms());
            }
        }
    }

    pub fn kernel_killed_for_memory(&self) -> bool {
        matches!(self, Self::Cgroup(cgroup) if cgroup.gauges.had_oom_kill())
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

    /// Blocks until no process is left, or for a few seconds.
    pub fn kill_now(&mut self) {
        kill_all_blocking(|| self.members());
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
