//! Isolation without cgroups. The agent adopts every orphan, so no process escapes it; the work is to
//! tell whose each is, by its session, by its environment, or by having seen it before.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fs, io};

use belfry_common::id::AttemptId;
use belfry_common::resources::Resources;

use super::kill_all_blocking;
use super::proc_fs::{self, Stat};
use crate::files::{attempt_entries, ensure_folder};
use crate::process::Reaper;

/// In the agent's folder.
const RECORDS: &str = "processes";
const SAMPLE_EVERY: Duration = Duration::from_millis(100);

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
        let members = proc_fs::with_descendants(agents_children().into_iter().filter(is_ours).collect());
        self.seen = members.iter().filter_map(|pid| Some((*pid, proc_fs::stat(*pid)?.started))).collect();
        members
    }

    pub async fn memory_exceeded(&mut self) {
        loop {
            tokio::time::sleep(SAMPLE_EVERY).await;
            let members = self.members();
            let is_over =
                |measure: fn(i32) -> u64| members.iter().copied().map(measure).sum::<u64>() > self.limit_kb;
            if is_over(proc_fs::memory_upper_bound_kb) && is_over(proc_fs::memory_kb) {
                return;
            }
        }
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
