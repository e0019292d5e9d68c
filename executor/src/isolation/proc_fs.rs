//! What `/proc` says of a process. One that has just ended simply has nothing to say.

use std::fs;
use std::path::Path;
use std::time::Duration;

use crate::files::entries;

const EXEC_PATIENCE_MS: u32 = 100;

pub(super) struct Stat {
    pub is_zombie: bool,
    pub is_in_exec: bool,
    pub parent: i32,
    pub session: i32,
    /// Ticks since boot. With the pid, it names one process for good.
    pub started: u64,
}

pub(super) fn stat(pid: i32) -> Option<Stat> {
    let text = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The program's name comes first, in brackets, and may hold anything.
    let text = String::from_utf8_lossy(&text);
    let columns: Vec<_> = text.rsplit_once(") ")?.1.split(' ').collect();
    Some(Stat {
        // A process whose first thread has ended looks like a zombie while its others run.
        is_zombie: *columns.first()? == "Z" && *columns.get(17)? == "1",
        // The start of its code is noted last. Zombies and kernel threads have none, and no memory either.
        is_in_exec: *columns.get(23)? == "0" && *columns.get(20)? != "0",
        parent: columns.get(1)?.parse().ok()?,
        session: columns.get(3)?.parse().ok()?,
        started: columns.get(19)?.parse().ok()?,
    })
}

pub(super) fn all_pids() -> impl Iterator<Item = i32> {
    entries(Path::new("/proc")).filter_map(|path| path.file_name()?.to_str()?.parse().ok())
}

pub(super) fn children(pid: i32) -> Vec<i32> {
    if !Path::new("/proc/thread-self/children").exists() {
        return all_pids().filter(|other| stat(*other).is_some_and(|stat| stat.parent == pid)).collect();
    }
    let lists = entries(Path::new(&format!("/proc/{pid}/task")))
        .filter_map(|task| fs::read_to_string(task.join("children")).ok());
    lists.collect::<String>().split_whitespace().filter_map(|child| child.parse().ok()).collect()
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

/// Whether the process was started with this `NAME=value`.
pub(super) fn has_variable(pid: i32, variable: &str) -> bool {
    let read = || fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
    let mut all = read();
    // It reads as empty in the middle of an exec, which is just where a new orphan tends to be.
    for _ in 0..EXEC_PATIENCE_MS {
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
    all.split(|byte| *byte == 0).any(|found| found == variable.as_bytes())
}

/// Memory that is not backed by a file, in KiB. Cheap, but counts a shared page for each process.
pub(super) fn memory_upper_bound_kb(pid: i32) -> u64 {
    sum_kb(pid, "status", &["RssAnon:", "RssShmem:", "VmSwap:"]).unwrap_or(0)
}

/// The same with shared pages divided among their users, which takes longer to find.
pub(super) fn memory_kb(pid: i32) -> u64 {
    sum_kb(pid, "smaps_rollup", &["Pss_Anon:", "Pss_Shmem:", "SwapPss:"])
        .unwrap_or_else(|| memory_upper_bound_kb(pid))
}

pub(super) fn boot_id() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().to_owned()
}

fn sum_kb(pid: i32, file: &str, names: &[&str]) -> Option<u64> {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}")).ok()?;
    let value = |name: &&str| {
        text.lines()
            .find_map(|line| line.strip_prefix(*name)?.trim().strip_suffix(" kB")?.parse::<u64>().ok())
    };
    names.iter().map(value).sum()
}
