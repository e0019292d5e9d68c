//! Thirty minutes of mixed load, during which nothing may keep growing, and ten without the history's database.
//! `docs/performance.md` gives the method.

#[allow(dead_code, unused_imports)]
#[path = "../tests/e2e/support/mod.rs"]
mod support;

#[allow(dead_code)]
mod measure;

use std::fs;
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use belfry_test_servers::{Database, Kind};
use measure::{Targets, folder_on_disk, memory_mib, wants};
use serde_json::{Value, json};
use support::{Belfry, Scratch, WORKER, id_of, run_in, wait_until};

const THIRD: Duration = Duration::from_secs(600);
const ROUND: Duration = Duration::from_secs(1);
/// Each gauge, with the growth that is only noise.
const GAUGES: [(&str, f64); 8] = [
    ("scheduler, MiB", 5.0),
    ("agent, MiB", 5.0),
    ("descriptors", 20.0),
    ("threads", 8.0),
    ("cgroups", 10.0),
    ("zombies", 3.0),
    ("files", 200.0),
    ("disk, MiB", 10.0),
];

fn main() -> ExitCode {
    let mut targets = Targets::default();
    std::thread::scope(|scope| {
        let outage = wants("outage").then(|| scope.spawn(outage));
        if wants("load") {
            load(&mut targets);
        }
        if let Some(outage) = outage {
            targets.at_most("times that did not run through the outage", outage.join().unwrap(), 0.0);
        }
    });
    targets.exit_code()
}

fn load(targets: &mut Targets) {
    let folder = folder_on_disk();
    let belfry = Belfry::start(&[
        &format!("data_dir={}", folder.path().display()),
        "history_retention=2m",
        "agent_cpu=16",
    ]);
    let app = belfry.file("app.sh", "#!/bin/sh\nseq 2000\n");
    publish(&belfry, &app);
    let spawn_once =
        r#"[ -e "$BELFRY_STATE" ] || echo '{"state": 1, "spawn": [{"job": "asked"}]}' > "$BELFRY_RESULT""#;
    let jobs = json!([
        { "jobName": "quick", "command": "true", "every": "100ms", "overlap": "allow" },
        { "jobName": "asked", "appName": "app", "shardingTotalCount": 2, "overlap": "allow" },
        { "jobName": "step", "command": "true", "after": ["failing"] },
        { "jobName": "failing", "command": "exit 3", "every": "1s", "retry": { "maxAttempts": 2, "delay": "100ms" } },
        { "jobName": "hanging", "command": "setsid sleep 99 & sleep 99", "every": "1s", "timeout": "300ms" },
        { "jobName": "swelling", "command": "head -c 99M /dev/zero | tail", "every": "5s", "memoryMB": 8 },
        { "jobName": "parent", "command": spawn_once, "every": "2s" },
        { "jobName": "worker", "command": WORKER, "every": "200ms", "jobExecutionType": "DAEMON" },
        { "jobName": "service", "command": "echo up; sleep 1", "jobExecutionType": "DAEMON", "retry": { "maxDelay": "2s" } },
        { "jobName": "pulled", "pull": true },
    ]);
    belfry.ok("POST", "/api/v1/apply", json!({ "jobs": jobs }));
    let (began, mut peaks) = (Instant::now(), [[0.0f64; GAUGES.len()]; 3]);
    for round in 0.. {
        let Some(peak) = peaks.get_mut((began.elapsed().as_secs() / THIRD.as_secs()) as usize) else { break };
        call_everything(&belfry, round, &app);
        if round % 10 == 0 {
            let seen = gauges(&belfry, folder.path());
            *peak = std::array::from_fn(|index| peak[index].max(seen[index]));
        }
        std::thread::sleep(ROUND);
    }
    belfry.assert_each_time_once("quick", 100);
    for (index, (name, noise)) in GAUGES.into_iter().enumerate() {
        let [first, second, third] = peaks.map(|peak| peak[index]);
        let what = format!("{name}: {first:.0} and {second:.0}, and in the last ten minutes");
        targets.at_most(&what, third, (first.max(second) * 1.1 + noise).round());
    }
}

fn publish(belfry: &Belfry, script: &str) {
    let app = json!({ "appURL": format!("file://{script}"), "bootstrapScript": "app.sh", "cpuCount": 0.1 });
    belfry.ok("PUT", "/api/v1/apps/app", app);
}

fn call_everything(belfry: &Belfry, round: u32, app: &str) {
    let runs = belfry.submit_with("asked", json!([{}, { "delay": "3s" }, { "delay": "1h" }]));
    belfry.log(id_of(&runs[0]), "follow=true");
    belfry.post(&format!("/api/v1/runs/{}/cancel", id_of(&runs[2])));
    belfry.submit("pulled");
    let leases = belfry.ok("POST", "/api/v1/jobs/pulled/leases", json!({ "wait": "5s" }));
    belfry.ok(
        "POST",
        &format!("/api/v1/leases/{}/finish?brief=true", id_of(&leases["items"][0])),
        json!({ "status": "succeeded" }),
    );
    for path in [
        "/api/v1/overview",
        "/api/v1/runs",
        "/api/v1/jobs?status=true",
        "/api/job/events/executions",
        "/metrics",
    ] {
        assert_eq!(belfry.call("GET", path, "").0, 200);
    }
    if round.is_multiple_of(10) {
        publish(belfry, app);
        let passing = format!("passing-{round}");
        belfry.put_job(&passing, json!({ "command": "sleep 99", "jobExecutionType": "DAEMON" }));
        belfry.ok("POST", "/api/v1/dead-letters/dismiss", json!({ "all": true }));
        belfry.ok("DELETE", &format!("/api/v1/jobs/{passing}"), Value::Null);
    }
}

fn gauges(belfry: &Belfry, data: &Path) -> [f64; GAUGES.len()] {
    let agent = run_in(data, &format!("cat /proc/{}/task/*/children", belfry.pid())).trim().parse().unwrap();
    let both = |what| {
        [belfry.pid(), agent]
            .map(|pid| fs::read_dir(format!("/proc/{pid}/{what}")).unwrap().count() as f64)
            .iter()
            .sum()
    };
    // Files come and go while they are counted.
    let count =
        |script: &str| run_in(data, &format!("({script}) 2> /dev/null || true")).trim().parse().unwrap();
    [
        memory_mib(belfry.pid(), "VmRSS"),
        memory_mib(agent, "VmRSS"),
        both("fd"),
        both("task"),
        count("find $(head -n 1 agent/cgroups) -type d | wc -l"),
        count(&format!(
            "for pid in $(cat /proc/{agent}/task/*/children); do cat /proc/$pid/stat; done | grep -c ') Z '"
        )),
        count("find . | wc -l"),
        count("du -sm . | cut -f 1"),
    ]
}

/// Gives the number of scheduled times that did not succeed.
fn outage() -> f64 {
    let mut database = Database::start(Kind::PostgreSql);
    let belfry = Belfry::start(&[&format!("event_trace_rdb_url={}", database.url())]);
    belfry.put_job("tick", json!({ "command": "echo tick", "every": "200ms", "overlap": "allow" }));
    database.server.stop();
    std::thread::sleep(THIRD);
    assert_eq!(belfry.get("/api/v1/runs?limit=1")["partial"], true);
    println!("without its history, the scheduler takes {:.0} MiB", memory_mib(belfry.pid(), "VmRSS"));
    database.restart();
    belfry.post("/api/v1/jobs/tick/disable");
    let archived = || {
        database
            .sql("SELECT count(*) FROM JOB_EXECUTION_LOG WHERE is_success = 1")
            .trim()
            .parse()
            .unwrap_or(0)
    };
    wait_until("the history to catch up", || {
        belfry.get("/api/v1/runs?limit=1")["partial"] != true && archived() >= 3000
    });
    let mut runs = belfry.assert_each_time_once("tick", 200);
    runs.retain(|run| run["reason"]["code"] != "disabled");
    println!("{} runs, of which the oldest printed: {}", runs.len(), belfry.log(id_of(&runs[0]), "").trim());
    runs.iter().filter(|run| belfry.finished(id_of(run))["state"] != "succeeded").count() as f64
}
