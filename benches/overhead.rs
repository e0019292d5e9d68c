//! What Belfry adds to starting a process, and what it costs when idle, with every default on.
//! `docs/performance.md` gives the method. Exits with 1 if a target is missed.

#[allow(dead_code, unused_imports)]
#[path = "../tests/e2e/support/mod.rs"]
mod support;

mod measure;

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::Duration;

use measure::{make_pipe, memory_mib, report, time_to_stamp};
use serde_json::json;
use support::{Belfry, Scratch};

const WARM_UP: usize = 20;
const SAMPLES: usize = 300;
const IDLE_TIME: Duration = Duration::from_secs(20);
const MAX_MEDIAN_MS: f64 = 10.0;
const MAX_IDLE_MIB: f64 = 40.0;

fn main() -> ExitCode {
    // The data must be on a real disk, or a commit would cost nothing.
    let data_dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let mut belfry = Belfry::start(&[&format!("data_dir={}", data_dir.path().display())]);
    let processes = [belfry.pid(), child_of(belfry.pid())];
    println!("isolation: {}", belfry.agent()["isolation"]);

    let pipe = belfry.path("stamps");
    let script = make_pipe(&pipe);
    belfry.put_job("stamp", json!({ "command": script, "overlap": "allow" }));
    belfry.put_job("nightly", json!({ "command": "true", "cron": "0 0 0 29 2 ?" }));
    let (mut bare, mut scheduled) = (Vec::new(), Vec::new());
    for _ in 0..WARM_UP + SAMPLES {
        let (took, mut child) = time_to_stamp(&pipe, || {
            Command::new("/bin/sh").args(["-c", &script]).env_clear().spawn().unwrap()
        });
        child.wait().unwrap();
        bare.push(took);
        let (took, run) = time_to_stamp(&pipe, || belfry.submit("stamp"));
        belfry.finished(&run);
        scheduled.push(took);
    }
    report("bare start", &mut bare[WARM_UP..]);
    let median = report("API call to start", &mut scheduled[WARM_UP..]);
    report("synced write", &mut synced_writes(data_dir.path()));

    // Long enough for the runtimes to let their spare threads go.
    std::thread::sleep(Duration::from_secs(12));
    let activity = || processes.map(thread_totals).into_iter().reduce(|a, b| (a.0 + b.0, a.1 + b.1)).unwrap();
    let before = activity();
    std::thread::sleep(IDLE_TIME);
    let (nanoseconds, wakeups) = (activity().0 - before.0, activity().1 - before.1);
    let [scheduler, agent] = processes.map(|pid| memory_mib(pid, "VmRSS"));
    let seconds = IDLE_TIME.as_secs_f64();
    println!("idle memory: {:.1} MiB (scheduler {scheduler:.1}, agent {agent:.1})", scheduler + agent);
    println!(
        "idle CPU: {:.3}% of a core, {:.1} wake-ups a second",
        nanoseconds / 1e7 / seconds,
        wakeups / seconds
    );

    belfry.end(rustix::process::Signal::TERM);
    if median > MAX_MEDIAN_MS || scheduler + agent > MAX_IDLE_MIB {
        println!("missed a target: {MAX_MEDIAN_MS} ms at the median, {MAX_IDLE_MIB} MiB idle");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn synced_writes(folder: &Path) -> Vec<f64> {
    let mut file = fs::File::create(folder.join("probe")).unwrap();
    let mut write = |_| {
        let began = std::time::Instant::now();
        file.write_all(&[0; 4096]).and_then(|()| file.sync_all()).unwrap();
        began.elapsed().as_secs_f64() * 1000.0
    };
    (0..SAMPLES).map(&mut write).collect()
}

fn thread_files(pid: u32, name: &str) -> impl Iterator<Item = String> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    threads.filter_map(move |thread| fs::read_to_string(thread.ok()?.path().join(name)).ok())
}

fn child_of(pid: u32) -> u32 {
    thread_files(pid, "children").collect::<String>().trim().parse().unwrap()
}

/// Nanoseconds on a CPU, and how often a thread was put on one.
fn thread_totals(pid: u32) -> (f64, f64) {
    let columns =
        |line: String| line.split_whitespace().map(|number| number.parse().unwrap()).collect::<Vec<f64>>();
    thread_files(pid, "schedstat")
        .map(columns)
        .fold((0.0, 0.0), |total, thread| (total.0 + thread[0], total.1 + thread[2]))
}
