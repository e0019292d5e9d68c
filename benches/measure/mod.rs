//! What the benchmarks measure with.

use std::fs;
use std::io::Read;
use std::path::Path;
use std::process::ExitCode;
use std::time::SystemTime;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Gives the script that writes the time to it.
pub fn make_pipe(pipe: &Path) -> String {
    rustix::fs::mkfifoat(rustix::fs::CWD, pipe, rustix::fs::Mode::RWXU).unwrap();
    format!("date +%s%N > {}", pipe.display())
}

/// Milliseconds from just before `start` to the time that the started process wrote to the pipe.
pub fn time_to_stamp<T>(pipe: &Path, start: impl FnOnce() -> T) -> (f64, T) {
    // Open beforehand, and for writing too, so that neither side waits for the other.
    let mut reader = fs::File::options().read(true).write(true).open(pipe).unwrap();
    let began = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos();
    let started = start();
    let mut line = [0; 64];
    let length = reader.read(&mut line).unwrap();
    let stamp: u128 = str::from_utf8(&line[..length]).unwrap().trim().parse().unwrap();
    ((stamp - began) as f64 / 1e6, started)
}

/// Gives the median.
pub fn report(what: &str, samples: &mut [f64]) -> f64 {
    samples.sort_by(f64::total_cmp);
    let [median, p99] = [50, 99].map(|percent| percentile(samples, percent));
    println!("{what}: median {median:.2} ms, p99 {p99:.2} ms");
    median
}

pub fn percentile(sorted: &[f64], percent: usize) -> f64 {
    sorted[sorted.len() * percent / 100]
}

pub fn memory_mib(pid: u32, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status
        .split_once(&format!("{field}:"))
        .unwrap()
        .1
        .split_whitespace()
        .next()
        .unwrap()
        .parse::<f64>()
        .unwrap()
        / 1024.0
}

/// Seconds that the process has spent on a CPU.
pub fn cpu_seconds(pid: u32) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let ticks = stat
        .rsplit(") ")
        .next()
        .unwrap()
        .split(' ')
        .skip(11)
        .take(2)
        .map(|ticks| ticks.parse::<f64>().unwrap());
    ticks.sum::<f64>() / rustix::param::clock_ticks_per_second() as f64
}

/// On a real disk, or a commit would cost nothing.
pub fn folder_on_disk() -> tempfile::TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

pub fn allow_many_connections() {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
}

/// Milliseconds from the due time to the one that `date +%s%N` wrote to this log.
pub fn lateness_in(log: &str, due_ms: i64) -> f64 {
    log.trim().parse::<f64>().unwrap() / 1e6 - due_ms as f64
}

/// Whether the command line names this part, or names none.
pub fn wants(part: &str) -> bool {
    let named: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    named.is_empty() || named.iter().any(|word| word == part)
}

/// Prints each figure beside its target, and makes the exit code 1 if one is missed.
#[derive(Default)]
pub struct Targets {
    missed: bool,
}

impl Targets {
    pub fn at_most(&mut self, what: &str, figure: f64, target: f64) {
        self.judge(what, figure, format!("at most {target}"), figure <= target);
    }

    pub fn at_least(&mut self, what: &str, figure: f64, target: f64) {
        self.judge(what, figure, format!("at least {target}"), figure >= target);
    }

    pub fn exit_code(self) -> ExitCode {
        ExitCode::from(u8::from(self.missed))
    }

    fn judge(&mut self, what: &str, figure: f64, target: String, is_met: bool) {
        println!("{what}: {:.2} ({target}){}", figure + 0.0, if is_met { "" } else { " MISSED" });
        self.missed |= !is_met;
    }
}

pub fn thread_files(pid: u32, name: &str) -> impl Iterator<Item = String> {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    threads.filter_map(move |thread| std::fs::read_to_string(thread.ok()?.path().join(name)).ok())
}

pub fn child_of(pid: u32) -> u32 {
    thread_files(pid, "children").collect::<String>().trim().parse().unwrap()
}
