//! What a million delayed runs cost: memory, the time to restart, and the speed of work that is due.
//! `docs/performance.md` gives the method. Exits with 1 if a target is missed.

#[allow(dead_code, unused_imports)]
#[path = "../tests/e2e/support/mod.rs"]
mod support;

#[allow(dead_code)]
mod measure;

use std::process::ExitCode;
use std::time::Instant;

use measure::{folder_on_disk, make_pipe, memory_mib, report, time_to_stamp};
use serde_json::json;
use support::{Belfry, Scratch};

const RUNS: u64 = 1_000_000;
const BATCH: u64 = 1000;
const SAMPLES: usize = 500;
const MAX_MIB: f64 = 300.0;
const MAX_RESTART_S: f64 = 10.0;
/// What two idle schedulers may differ by on a noisy machine.
const MAX_SLOWDOWN: f64 = 1.1;

fn main() -> ExitCode {
    let folders = [(); 2].map(|()| folder_on_disk());
    let [empty, mut full] =
        folders.each_ref().map(|folder| Belfry::start(&[&format!("data_dir={}", folder.path().display())]));
    let pipe = full.path("stamps");
    let job = json!({ "command": make_pipe(&pipe), "overlap": "allow" });
    empty.put_job("job", job.clone());
    full.put_job("job", job);

    let began = Instant::now();
    for first in (0..RUNS).step_by(BATCH as usize) {
        // Scattered over 30 days from tomorrow.
        let delay = |n: u64| format!("{}s", 86_400 + n * 7919 % 2_592_000);
        full.submit_with("job", (first..first + BATCH).map(|n| json!({ "delay": delay(n), "parameter": format!("order-{n}"), "tenant": (n % 100).to_string() })).collect());
    }
    println!("submitted {:.0} a second", RUNS as f64 / began.elapsed().as_secs_f64());
    let filled = memory_mib(full.pid(), "VmHWM");

    let began = Instant::now();
    full.crash_and_restart();
    let restart = began.elapsed().as_secs_f64();
    assert_eq!(full.get("/api/v1/run-count?state=pending")["count"], RUNS);

    let mut samples = [Vec::new(), Vec::new()];
    for _ in 0..SAMPLES {
        for (belfry, samples) in [&empty, &full].into_iter().zip(&mut samples) {
            let (took, run) = time_to_stamp(&pipe, || belfry.submit("job"));
            belfry.finished(&run);
            samples.push(took);
        }
    }
    let slowdown = report("start, with a million waiting", &mut samples[1])
        / report("start, with none", &mut samples[0]);
    let restarted = memory_mib(full.pid(), "VmHWM");
    println!(
        "peak memory: {filled:.0} MiB while submitting, {restarted:.0} MiB after the restart, which took {restart:.1} s"
    );
    if filled.max(restarted) > MAX_MIB || restart > MAX_RESTART_S || slowdown > MAX_SLOWDOWN {
        println!(
            "missed a target: {MAX_MIB} MiB, {MAX_RESTART_S} s, or {MAX_SLOWDOWN} times the start with none"
        );
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
