//! Lists and the console's calls with ten million runs in the history, and schedules while half of them
//! are pruned. `docs/performance.md` gives the method.

#[allow(dead_code, unused_imports)]
#[path = "../tests/e2e/support/mod.rs"]
mod support;

#[allow(dead_code)]
mod measure;

use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use belfry_common::id::RunId;
use belfry_common::proto::{
    AttemptRecord, AttemptState, MinuteRecord, RunRecord, RunState, RunTags, ShardRecord,
};
use belfry_common::time::{format_time, now_millis};
use belfry_scheduler::measured::{ArchiveBatch, History, RunWithShards, SqliteHistory};
use measure::{Targets, folder_on_disk, lateness_in, report};
use serde_json::{Value, json};
use support::{Belfry, id_of, millis};

const RUNS: i64 = 10_000_000;
const BATCH: i64 = 100_000;
const JOBS: i64 = 100_000;
const APPLIED_AT_ONCE: i64 = 10_000;
const SPAN_MS: i64 = 28 * 86_400_000;
const FIRES: u32 = 300;

fn main() -> ExitCode {
    let (folder, first_at, began) = (folder_on_disk(), now_millis() - SPAN_MS, Instant::now());
    fill(&folder.path().join("history.db"), first_at);
    let size = folder.path().join("history.db").metadata().unwrap().len();
    println!("filled in {:.0} s, with {} bytes for a run", began.elapsed().as_secs_f64(), size / RUNS as u64);

    let mut belfry = Belfry::start(&[&format!("data_dir={}", folder.path().display())]);
    for first in (0..JOBS).step_by(APPLIED_AT_ONCE as usize) {
        let job = |number| json!({ "jobName": format!("job{number}"), "command": "true" });
        let jobs: Value = (first..first + APPLIED_AT_ONCE).map(job).collect();
        belfry.ok("POST", "/api/v1/apply", json!({ "jobs": jobs }));
    }
    let (middle, mut targets) = (run(RUNS / 2, first_at).run, Targets::default());
    let (id, time) = (RunId(middle.id), format_time(middle.scheduled_at));
    let paths = format!(
        "runs runs?limit=1000 runs?to={time} runs?from={time}&to={time} runs?job=job7 runs?job=job7&state=failed \
         runs?state=failed runs?state=skipped runs?group=group3 runs?group=group3&state=cancelled runs?tenant=5 \
         runs?tenant=5&state=failed runs?tenant=5&job=job7 runs?parentId={id} runs/{id} runs/{id}/logs jobs?status=true \
         jobs/job7/explain dead-letters overview statistics?period=7d audit \
         ../job/events/executions?jobName=job7 ../job/events/statusTraces?jobName=job7"
    );
    let slowest = |paths: &str| {
        let median = |path| {
            let call = |_| {
                let began = Instant::now();
                assert_eq!(belfry.call("GET", &format!("/api/v1/{path}"), "").0, 200, "{path}");
                began.elapsed().as_secs_f64() * 1000.0
            };
            report(path, &mut Vec::from_iter((0..5).map(call)))
        };
        paths.split(' ').map(median).fold(0.0, f64::max)
    };
    targets.at_most("the slowest list, ms", slowest(&paths), 100.0);
    let day_ago = format_time(now_millis() - 86_400_000);
    let counts = format!(
        "run-count run-count?state=succeeded run-count?state=failed run-count?group=group3 run-count?job=job7 \
         run-count?from={day_ago} ../job/events/executions ../job/events/statusTraces"
    );
    targets.at_most("the slowest count, ms", slowest(&counts), 200.0);

    let since = |hours: i64| {
        let time = jiff::Timestamp::from_millisecond(now_millis() - hours * 3_600_000).unwrap();
        format!("startTime={}", time.strftime("%Y-%m-%d%%20%H:%M:%S"))
    };
    let events = |query: &str| format!("../job/events/executions?{query} ../job/events/statusTraces?{query}");
    targets.at_most("the events of an hour, ms", slowest(&events(&since(1))), 200.0);
    slowest(&events(&since(24)));
    slowest("../job/events/executions?sort=startTime");

    let quiet = lateness(&belfry, "quiet");
    belfry.settings.push("history_retention=14d".into());
    belfry.crash_and_restart();
    let pruning = lateness(&belfry, "pruning");
    let oldest_left = |days: i64| {
        !belfry.get(&format!("/api/v1/runs?to={}", format_time(first_at + days * 3_600_000)))["items"][0]
            .is_null()
    };
    assert!(!oldest_left(1) && oldest_left(13 * 24), "pruning was under way throughout");
    targets.at_most("median lateness added by pruning, ms", pruning - quiet, 1.0);
    targets.exit_code()
}

fn fill(path: &Path, first_at: i64) {
    let history = SqliteHistory::open(path).unwrap();
    history.prune(0).unwrap();
    for first in (0..RUNS).step_by(BATCH as usize) {
        let runs = (first..first + BATCH).map(|number| run(number, first_at).into()).collect();
        history.archive(&ArchiveBatch { runs, ..ArchiveBatch::default() }).unwrap();
    }
    let minute = |number: i64| MinuteRecord {
        id: number as u64,
        start: number * 60_000,
        runs_succeeded: 250,
        ..Default::default()
    };
    let minutes = (first_at / 60_000..now_millis() / 60_000).map(minute).collect();
    history.archive(&ArchiveBatch { minutes, ..ArchiveBatch::default() }).unwrap();
}

/// One in 97 has failed, and one in 11 has a tenant.
fn run(number: i64, first_at: i64) -> RunWithShards {
    let (time, job) = (first_at + number * (SPAN_MS / RUNS), number % JOBS);
    let (id, started_at, ended_at) = (time as u64 * 1000, Some(time), Some(time + 50));
    let (state, result) = match number % 97 {
        0 => (RunState::Failed.into(), AttemptState::Failed.into()),
        _ => (RunState::Succeeded.into(), AttemptState::Succeeded.into()),
    };
    let attempt = AttemptRecord {
        id: id + 1,
        number: 1,
        agent: "agent".into(),
        state: result,
        started_at,
        ended_at,
        ..Default::default()
    };
    let run = RunRecord {
        id,
        job_uid: job as u64,
        job_name: format!("job{job}"),
        group: format!("group{}", job % 10),
        tags: (number % 11 == 0)
            .then(|| RunTags { tenant: Some((number % 53).to_string()), ..Default::default() }.into()),
        scheduled_at: time,
        count: 1,
        shard_count: 1,
        state,
        started_at,
        ended_at,
        ..Default::default()
    };
    RunWithShards {
        run,
        shards: vec![ShardRecord { run_id: id, state, attempts: vec![attempt], ..Default::default() }.into()],
    }
}

/// Gives the median.
fn lateness(belfry: &Belfry, job: &str) -> f64 {
    belfry.put_job(job, json!({ "command": "date +%s%N", "every": "100ms" }));
    std::thread::sleep(FIRES * Duration::from_millis(100));
    belfry.post(&format!("/api/v1/jobs/{job}/disable"));
    let late = |run: &Value| lateness_in(&belfry.log(id_of(run), ""), millis(&run["scheduledAt"]));
    let runs = belfry.runs(&format!("job={job}&state=succeeded"));
    report(&format!("lateness, {job}"), &mut Vec::from_iter(runs.iter().map(late)))
}
