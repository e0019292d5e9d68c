//! A daemon's warm worker, which is this program again: how late a fire reaches it, and how many runs it takes.
//! `docs/performance.md` gives the method.

#[allow(dead_code, unused_imports)]
#[path = "../tests/e2e/support/mod.rs"]
mod support;

#[allow(dead_code)]
mod measure;

use std::process::ExitCode;
use std::time::{Duration, Instant, SystemTime};

use belfry_common::time::parse_time;
use belfry_sdk::{Context, Jobs};
use measure::{Targets, folder_on_disk, report, wants};
use serde_json::json;
use support::{Belfry, id_of, wait_until};

const WARM_UP: usize = 20;
const SAMPLES: usize = 500;
const PERIOD: Duration = Duration::from_millis(50);
const BATCH: usize = 2000;

fn lateness(context: &Context) -> belfry_sdk::Result {
    let now = SystemTime::UNIX_EPOCH.elapsed()?.as_micros() as i64;
    context.set_output((now - 1000 * parse_time(context.scheduled_at())?) as f64 / 1000.0)
}

fn main() -> ExitCode {
    if std::env::var_os("BELFRY_SOCKET").is_some() {
        Jobs::new().simple("lateness", lateness).serve().unwrap();
        return ExitCode::SUCCESS;
    }
    let (data_dir, mut targets) = (folder_on_disk(), Targets::default());
    let belfry = Belfry::start(&[&format!("data_dir={}", data_dir.path().display())]);
    if wants("lateness") {
        targets.at_most("at the median, ms", median_lateness(&belfry), 5.0);
    }
    if wants("throughput") {
        println!("runs a second, one at a time: {:.0}", throughput(&belfry, 1, 5));
        targets.at_least("runs a second, with 256 at the agent", throughput(&belfry, 256, 50), 5000.0);
    }
    targets.exit_code()
}

fn median_lateness(belfry: &Belfry) -> f64 {
    let every = format!("{}ms", PERIOD.as_millis());
    belfry.put_job("fire", json!({ "command": [std::env::current_exe().unwrap()], "jobExecutionType": "DAEMON", "every": every }));
    // Asking meanwhile would disturb it.
    std::thread::sleep(PERIOD * (WARM_UP + SAMPLES + 1) as u32);
    belfry.post("/api/v1/jobs/fire/disable");
    let runs = belfry.runs("job=fire&state=succeeded");
    let lateness = |run| belfry.run(id_of(run))["shards"][0]["output"].as_f64().unwrap();
    report("due time to worker", &mut runs[WARM_UP..].iter().map(lateness).collect::<Vec<_>>())
}

fn throughput(belfry: &Belfry, at_once: u32, batches: usize) -> f64 {
    let (job, command) = (format!("many{at_once}"), [std::env::current_exe().unwrap()]);
    belfry.put_job(&job, json!({ "command": command, "jobExecutionType": "DAEMON", "cron": "0 0 29 2 *", "maxConcurrentRuns": at_once }));
    belfry.run_to_end(&job);
    let (batch, began) = (serde_json::to_string(&vec![json!({}); BATCH]).unwrap(), Instant::now());
    let unfinished = || {
        let status = belfry.get(&format!("/api/v1/jobs/{job}?status=true"))["status"].take();
        ["running", "waiting"].iter().map(|kind| status[kind].as_u64().unwrap() as usize).sum::<usize>()
    };
    for _ in 0..batches {
        wait_until("room", || unfinished() < BATCH);
        assert_eq!(belfry.call("POST", &format!("/api/v1/jobs/{job}/runs"), &batch).0, 200);
    }
    wait_until("all to end", || unfinished() == 0);
    let rate = (batches * BATCH) as f64 / began.elapsed().as_secs_f64();
    assert_eq!(belfry.runs(&format!("job={job}&state=failed")).len(), 0);
    rate
}
