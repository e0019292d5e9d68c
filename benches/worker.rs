//! How long after its due time a fire reaches a daemon's resident worker, which is this program again.
//! `docs/performance.md` gives the method. Exits with 1 if the target is missed.

#[allow(dead_code, unused_imports)]
#[path = "../tests/e2e/support/mod.rs"]
mod support;

#[allow(dead_code)]
mod measure;

use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use belfry_common::time::parse_time;
use belfry_sdk::{Context, Jobs};
use serde_json::json;
use support::{Belfry, id_of};

const WARM_UP: usize = 20;
const SAMPLES: usize = 500;
const PERIOD: Duration = Duration::from_millis(50);
const MAX_MEDIAN_MS: f64 = 5.0;

fn lateness(context: &Context) -> belfry_sdk::Result {
    let now = SystemTime::UNIX_EPOCH.elapsed()?.as_micros() as i64;
    context.set_output((now - 1000 * parse_time(context.scheduled_at())?) as f64 / 1000.0)
}

fn main() -> ExitCode {
    if std::env::var_os("BELFRY_SOCKET").is_some() {
        Jobs::new().simple("lateness", lateness).serve().unwrap();
        return ExitCode::SUCCESS;
    }
    // The data must be on a real disk, or a commit would cost nothing.
    let data_dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let belfry = Belfry::start(&[&format!("data_dir={}", data_dir.path().display())]);
    let every = format!("{}ms", PERIOD.as_millis());
    belfry.put_job("fire", json!({ "command": [std::env::current_exe().unwrap()], "jobExecutionType": "DAEMON", "every": every }));
    // Asking meanwhile would disturb it.
    std::thread::sleep(PERIOD * (WARM_UP + SAMPLES + 1) as u32);
    belfry.post("/api/v1/jobs/fire/disable");
    let runs = belfry.runs("job=fire&state=succeeded");
    let lateness = |run| belfry.run(id_of(run))["shards"][0]["output"].as_f64().unwrap();
    let median =
        measure::report("due time to worker", &mut runs[WARM_UP..].iter().map(lateness).collect::<Vec<_>>());
    if median > MAX_MEDIAN_MS {
        println!("missed the target: {MAX_MEDIAN_MS} ms at the median");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
