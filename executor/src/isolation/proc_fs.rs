//! What `/proc` says of a process. One that has just ended simply has nothing to say.

use std::ffi::OsStr;
use std::path::Path;
use std::time::Duration;

use procfs::process::{Process, all_processes};

const EXEC_TIMEOUT_MS: u32 = 100;

pub(super) struct Stat {
    pub is_zombie: bool,
    pub is_in_exec: bool,
    pub parent: i32,
    pub session: i32,
    /// Ticks since boot. With the pid, it names one process for good.
    pub started: u64,
    /// With that of the children that it has waited for.
    pub cpu_ms: u64,
}

pub(super) fn stat(pid: i32) -> Option<Stat> {
    let stat = Process::new(pid).ok()?.stat().ok()?;
    Some(Stat {
        // A process whose first thread has ended looks like a zombie while its others run.
        is_zombie: stat.state == 'Z' && stat.num_threads == 1,
        // The start of its code is noted last. Zombies and kernel threads have none, and no memory either.
        is_in_exec: stat.startcode == 0 && stat.vsize != 0,
        parent: stat.ppid,
        session: stat.session,
        started: stat.starttime,
        cpu_ms: (stat.utime + stat.stime + (stat.cutime + stat.cstime).max(0) as u64) * 1000
            / procfs::ticks_per_second(),
    })
}

pub(super) fn name(pid: i32) -> Option<String> {
    Some(Process::new(pid).ok()?.stat().ok()?.comm)
}

pub(super) fn all_pids() -> impl Iterator<Item = i32> {
    all_processes().into_iter().flatten().flatten().map(|process| process.pid)
}

pub(super) fn children(pid: i32) -> Vec<i32> {
    if !Path::new("/proc/thread-self/children").exists() {
        return all_pids().filter(|other| stat(*other).is_some_and(|stat| stat.parent == pid)).collect();
    }
    let threads = Process::new(pid).and_then(|process| process.tasks()).into_iter().flatten().flatten();
    threads.flat_map(|thread| thread.children().unwrap_or_default()).map(|child| child as i32).collect()
}

/// The living among these processes and all their descendants.
pub(super) fn with_descendants(mut pids: Vec<i32>) -> Vec<i32> {
    let mut next = 0;
    while let Some(&pid) = pids.get(next) {
        pids.extend(children(pid));
        next += 1;
    }
    pids.retain(|pid| stat(*pid).is_some_and(|stat| !stat.is_zombie));
    pids
}

/// Whether the process was started with this variable.
pub(super) fn has_variable(pid: i32, name: &str, value: &str) -> bool {
    let read = || Process::new(pid).and_then(|process| process.environ()).unwrap_or_default();
    let mut all = read();
    // It reads as empty in the middle of an exec, which is just where a new orphan tends to be.
    for _ in 0..EXEC_TIMEOUT_MS {
        if !all.is_empty() {
            break;
        }
        let is_in_exec = stat(pid).is_some_and(|stat| stat.is_in_exec);
        all = read();
        if !is_in_exec {
            break;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    all.get(OsStr::new(name)).is_some_and(|found| found == value)
}

/// In KiB: the memory that is not backed by a file, and the rest. Cheap, but counts a shared page for each process.
pub(super) fn resident_kb(pid: i32) -> (u64, u64) {
    let Ok(status) = Process::new(pid).and_then(|process| process.status()) else { return (0, 0) };
    (
        [status.rssanon, status.rssshmem, status.vmswap].into_iter().flatten().sum(),
        status.rssfile.unwrap_or(0),
    )
}

/// The first of those with shared pages divided among their users, which takes longer to find.
pub(super) fn memory_kb(pid: i32) -> u64 {
    let proportional = || {
        let rollup = Process::new(pid).ok()?.smaps_rollup().ok()?.memory_map_rollup;
        let bytes = &rollup.iter().next()?.extension.map;
        ["Pss_Anon", "Pss_Shmem", "SwapPss"]
            .iter()
            .map(|name| Some(bytes.get(*name)? >> 10))
            .sum::<Option<u64>>()
    };
    proportional().unwrap_or_else(|| resident_kb(pid).0)
}

pub(super) fn boot_id() -> String {
    procfs::sys::kernel::random::boot_id().unwrap_or_default().trim().to_owned()
}
