//! A flood of calls: what is refused, what memory it takes, and whether a schedule still fires.
//! `docs/performance.md` gives the method.

#[allow(dead_code, unused_imports)]
#[path = "../tests/e2e/support/mod.rs"]
mod support;

#[allow(dead_code)]
mod measure;

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use measure::{Targets, allow_many_connections, folder_on_disk, lateness_in, memory_mib, percentile, report};
use serde_json::{Value, json};
use support::{Belfry, id_of, millis};

const CLIENTS: usize = 6000;
const HALF_TIME: Duration = Duration::from_secs(15);
const FLOODED_JOBS: usize = 10;
/// Stands for the 429 of a job's full queue, which says nothing about overload.
const QUEUE_FULL: u16 = 1;

fn main() -> ExitCode {
    allow_many_connections();
    let folder = folder_on_disk();
    let belfry = Belfry::start(&[&format!("data_dir={}", folder.path().display())]);
    let jobs =
        (0..10_000).map(|job| json!({ "jobName": format!("job{job}"), "command": "true", "cpuCount": 64 }));
    belfry.ok("POST", "/api/v1/apply", json!({ "jobs": jobs.collect::<Value>() }));
    belfry.put_job("tick", json!({ "command": "date +%s%N", "every": "500ms", "overlap": "allow" }));

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (mut answers, mut peaks) = (BTreeMap::new(), Vec::new());
    for _ in 0..2 {
        for status in runtime.block_on(flood(&belfry)).into_iter().flatten() {
            *answers.entry(status).or_insert(0) += 1;
        }
        peaks.push(memory_mib(belfry.pid(), "VmHWM"));
    }
    println!(
        "answers by status, with 0 for none and 1 for a full queue: {answers:?}; peak memory by half: {peaks:.0?} MiB"
    );
    belfry.post("/api/v1/jobs/tick/disable");
    let mut runs = belfry.assert_each_time_once("tick", 500);
    runs.retain(|run| run["reason"]["code"] != "disabled");
    let late = |run: &Value| {
        assert_eq!(belfry.finished(id_of(run))["state"], "succeeded");
        lateness_in(&belfry.log(id_of(run), ""), millis(&run["scheduledAt"]))
    };
    let mut lateness = Vec::from_iter(runs.iter().map(late));
    let mut targets = Targets::default();
    report("lateness of the schedule", &mut lateness);
    targets.at_most("at p99, ms", percentile(&lateness, 99), 500.0);
    answers.remove(&QUEUE_FULL);
    targets.at_least("calls refused as overload", answers.remove(&429).unwrap_or(0).into(), 1.0);
    targets.at_most(
        "other failures",
        answers.range(201..).chain(answers.range(..200)).map(|(_, count)| f64::from(*count)).sum(),
        0.0,
    );
    targets.at_most("growth of the peak in the second half", peaks[1] / peaks[0], 1.25);
    targets.exit_code()
}

/// The statuses that each client got.
async fn flood(belfry: &Belfry) -> Vec<Vec<u16>> {
    let (client, end) = (
        reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap(),
        Instant::now() + HALF_TIME,
    );
    let batch = Value::from(vec![json!({ "parameter": "x".repeat(100) }); 5000]).to_string().leak();
    let one = |number: usize| {
        let (api, runs) =
            (format!("{}/api/v1", belfry.url), format!("jobs/job{}/runs", number % FLOODED_JOBS));
        let request = match number % 50 {
            0 => client.post(format!("{api}/{runs}")).body(&*batch),
            1..10 => client.get(format!("{api}/overview")),
            10..20 => client.get(format!("{api}/runs")),
            _ => client.post(format!("{api}/{runs}")),
        };
        let request = request.bearer_auth(&belfry.token);
        tokio::spawn(async move {
            let mut statuses = Vec::new();
            while Instant::now() < end {
                let Ok(answer) = request.try_clone().unwrap().send().await else {
                    statuses.push(0);
                    continue;
                };
                let (status, body) = (answer.status().as_u16(), answer.text().await.unwrap_or_default());
                statuses.push(if status == 429 && !body.contains("overloaded") {
                    QUEUE_FULL
                } else {
                    status
                });
            }
            statuses
        })
    };
    futures_util::future::try_join_all((0..CLIENTS).map(one)).await.unwrap()
}
