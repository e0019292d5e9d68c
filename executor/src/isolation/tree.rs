//! Isolation without cgroups. The agent adopts every orphan, so no process escapes it; the work is to
//! tell whose each is, by its session, by its environment, or by having seen it before.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fs, io};

use belfry_common::id::AttemptId;
use belfry_common::resources::Resources;

use super::kill_all_blocking;
use super::meter::MemorySample;
use super::proc_fs::{self, Stat};
use crate::files::{attempt_entries, ensure_folder};
use crate::process::Reaper;

/// In the agent's folder.
const RECORDS: &str = "processes";
/// Between samples, which are all that enforces the limit.
pub(super) const LONGEST_PAUSE: Duration = Duration::from_millis(100);
/// Dividing shared pages among their users is slow, so while little changes it is done for one sample in this many.
const SAMPLES_PER_EXACT_ONE: u32 = 20;

pub struct Trees {
    /// A file for each live attempt names its first process, for the agent that follows a crash.
    records: PathBuf,
    reaper: Reaper,
    live: Mutex<usize>,
    /// The agent's one child of its own.
    helper: AtomicI32,
}

pub struct Tree {
    trees: Arc<Trees>,
    attempt: AttemptId,
    limit_kb: u64,
    first_pid: i32,
    /// By pid and start time.
    seen: HashSet<(i32, u64)>,
    /// For each process that is or was the agent's own child, the CPU time of its subtree when that was last seen.
    cpu_ms_by_root: HashMap<i32, u64>,
    /// The upper bound and the exact amount when that was last worked out, and how many samples ago.
    last_exact: (u64, u64, u32),
}

impl Trees {
    pub fn start(data_dir: &Path, reaper: Reaper) -> io::Result<Arc<Self>> {
        let trees =
            Self { records: data_dir.join(RECORDS), reaper, live: Mutex::new(0), helper: AtomicI32::new(0) };
        ensure_folder(&trees.records, 0o700)?;
        for (attempt, record) in attempt_entries(&trees.records) {
            kill_all_blocking(|| recorded_members(data_dir, attempt));
            fs::remove_file(record)?;
        }
        Ok(Arc::new(trees))
    }

    pub fn start_helper(&self, command: &mut Command) -> io::Result<Child> {
        let _no_sweep_meanwhile = self.live();
        let child = command.spawn()?;
        self.helper.store(child.id() as i32, Ordering::Relaxed);
        Ok(child)
    }

    pub fn create(self: &Arc<Self>, attempt: AttemptId, limits: Resources) -> Tree {
        *self.live() += 1;
        // Written before the fork, so that no crash leaves a process that nobody looks for.
        let _ = fs::write(self.records.join(attempt.to_string()), "");
        Tree {
            trees: self.clone(),
            attempt,
            limit_kb: limits.memory_mb << 10,
            first_pid: 0,
            seen: HashSet::new(),
            cpu_ms_by_root: HashMap::new(),
            last_exact: (0, 0, 0),
        }
    }

    fn live(&self) -> MutexGuard<'_, usize> {
        self.live.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Tree {
    pub fn started(&mut self, pid: i32) {
        self.first_pid = pid;
        let _ = fs::write(self.record(), describe(pid).unwrap_or_default());
    }

    pub fn members(&mut self) -> Vec<i32> {
        let is_ours = |pid: &i32| match *pid {
            pid if self.trees.reaper.watches(pid) => pid == self.first_pid,
            pid => proc_fs::stat(pid).is_some_and(|stat| self.owns_orphan(pid, &stat)),
        };
        let roots = Vec::from_iter(agents_children().into_iter().filter(is_ours));
        let mut members = Vec::new();
        self.seen.clear();
        for root in roots {
            let mut cpu_ms = None;
            for pid in proc_fs::with_descendants(vec![root]) {
                members.push(pid);
                if let Some(stat) = proc_fs::stat(pid) {
                    self.seen.insert((pid, stat.started));
                    *cpu_ms.get_or_insert(0) += stat.cpu_ms;
                }
            }
            self.cpu_ms_by_root.extend(cpu_ms.map(|cpu_ms| (root, cpu_ms)));
        }
        members
    }

    pub(super) fn sample(&mut self) -> MemorySample {
        let members = self.members();
        let (mut bound_kb, mut mapped_kb) = (0, 0);
        for (own_kb, files_kb) in members.iter().map(|pid| proc_fs::resident_kb(*pid)) {
            bound_kb += own_kb;
            mapped_kb = mapped_kb.max(files_kb);
        }
        let (last_bound_kb, _, age) = self.last_exact;
        let has_changed =
            bound_kb.abs_diff(last_bound_kb) > last_bound_kb / 32 || age >= SAMPLES_PER_EXACT_ONE;
        if bound_kb > self.limit_kb || members.len() > 1 && has_changed {
            self.last_exact = (bound_kb, members.iter().copied().map(proc_fs::memory_kb).sum(), 0);
        } else if members.len() <= 1 {
            self.last_exact = (bound_kb, bound_kb, 0);
        }
        self.last_exact.2 += 1;
        MemorySample { used: self.last_exact.1 << 10, cache: mapped_kb << 10 }
    }

    pub(super) fn is_over_limit(&self, sample: MemorySample) -> bool {
        sample.used >> 10 > self.limit_kb
    }

    /// As of the last look at its processes.
    pub fn cpu_ms(&self) -> u64 {
        self.cpu_ms_by_root.values().sum()
    }

    pub fn note_first_exit(&mut self, cpu_ms: u64) {
        self.cpu_ms_by_root.insert(self.first_pid, cpu_ms);
    }

    fn owns_orphan(&self, pid: i32, stat: &Stat) -> bool {
        stat.session == self.first_pid
            || self.seen.contains(&(pid, stat.started))
            || is_marked(pid, self.attempt)
    }

    fn record(&self) -> PathBuf {
        self.trees.records.join(self.attempt.to_string())
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        let mut live = self.trees.live();
        *live -= 1;
        if *live == 0 {
            // Whatever hid from every attempt can be nobody's now.
            let helper = self.trees.helper.load(Ordering::Relaxed);
            kill_all_blocking(|| {
                proc_fs::with_descendants(
                    agents_children().into_iter().filter(|pid| *pid != helper).collect(),
                )
            });
        }
        let _ = fs::remove_file(self.record());
    }
}

/// The processes of an attempt, for one who is not their ancestor.
pub(super) fn recorded_members(data_dir: &Path, attempt: AttemptId) -> Vec<i32> {
    let Ok(record) = fs::read_to_string(data_dir.join(RECORDS).join(attempt.to_string())) else {
        return Vec::new();
    };
    // The pid may belong to a stranger by now, unless its start time and the boot still match.
    let first = record.split(' ').next().and_then(|pid| pid.parse().ok());
    let session = first.filter(|pid| describe(*pid).as_ref() == Some(&record));

    let in_session = |pid: i32| proc_fs::stat(pid).is_some_and(|stat| Some(stat.session) == session);
    let belongs = |pid: &i32| in_session(*pid) || is_marked(*pid, attempt);
    proc_fs::with_descendants(proc_fs::all_pids().filter(belongs).collect())
}

fn describe(pid: i32) -> Option<String> {
    Some(format!("{pid} {} {}", proc_fs::stat(pid)?.started, proc_fs::boot_id()))
}

fn agents_children() -> Vec<i32> {
    proc_fs::children(std::process::id() as i32)
}

fn is_marked(pid: i32, attempt: AttemptId) -> bool {
    proc_fs::has_variable(pid, "BELFRY_FENCING_TOKEN", &attempt.0.to_string())
}
