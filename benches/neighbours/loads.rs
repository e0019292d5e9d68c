//! The large things. Each returns when the scheduler has finished with it.

use std::io::Write;
use std::net::TcpStream;
use std::time::Duration;

use serde_json::{Value, json};

use crate::agents::{Agents, LABEL};
use crate::support::{Api, Belfry, id_of, wait_for};

fn simulated_agents(belfry: &Belfry, count: u64) -> Agents {
    let agents = Agents::start(count, std::slice::from_ref(&belfry.url));
    wait_for("the agents", || (belfry.get("/api/v1/overview")["agents"]["ready"] == count + 1).then_some(()));
    agents
}

/// A job for the simulated agents, with these fields too.
fn simulated(mut job: Value) -> Value {
    let usual =
        json!({ "command": "true", "cpuCount": 0.01, "memoryMB": 16, "constraints": { LABEL: "yes" } });
    for (name, value) in usual.as_object().unwrap() {
        job.as_object_mut().unwrap().entry(name).or_insert(value.clone());
    }
    job
}

fn wait_for_runs(api: &Api, query: &str, count: usize) {
    // Counting reads every run, so asking often would be a load of its own.
    while api.get(&format!("/api/v1/run-count?{query}"))["count"].as_u64() < Some(count as u64) {
        std::thread::sleep(Duration::from_millis(200));
    }
}

fn wait_for_history(api: &Api) {
    let backlog = || {
        let metrics = api.call("GET", "/metrics", "").1;
        metrics
            .lines()
            .find_map(|line| line.strip_prefix("belfry_history_backlog_runs ")?.parse::<f64>().ok())
            .unwrap()
    };
    while backlog() > 0.0 {
        std::thread::sleep(Duration::from_millis(100));
    }
}

/// Reads the whole reply, and keeps none of it.
fn download(api: &Api, path: &str) -> u64 {
    api.request("GET", path)
        .send()
        .unwrap()
        .error_for_status()
        .unwrap()
        .copy_to(&mut std::io::sink())
        .unwrap()
}

fn apply(api: &Api, jobs: impl Iterator<Item = Value>) {
    api.ok("POST", "/api/v1/apply", json!({ "jobs": jobs.collect::<Value>() }));
}

/// Sends a request, and leaves its answer unread.
fn send_and_stay(api: &Api, request_line: &str, body: &str) -> TcpStream {
    let mut stream = TcpStream::connect(("127.0.0.1", api.port())).unwrap();
    let headers = format!("Host: x\r\naccessToken: {}\r\nContent-Length: {}", api.token, body.len());
    stream.write_all(format!("{request_line} HTTP/1.1\r\n{headers}\r\n\r\n{body}").as_bytes()).unwrap();
    stream
}

pub fn wide_step_after_wide_job(belfry: &Belfry, scale: usize) {
    let _agents = simulated_agents(belfry, 10);
    belfry.put_job("first", simulated(json!({ "shardingTotalCount": 1000 * scale })));
    belfry.put_job("step", simulated(json!({ "shardingTotalCount": 1000 * scale, "after": ["first"] })));
    belfry.submit("first");
    wait_for_runs(belfry, "job=step&state=succeeded", 1);
    wait_for_history(belfry);
}

pub fn large_results(belfry: &Belfry, scale: usize) {
    let (_agents, shards) = (simulated_agents(belfry, 2), 192 * scale);
    let result = json!({ "output": "*".repeat(262), "state": "*".repeat(262) });
    let job = json!({ "shardingTotalCount": shards, "jobParameter": result.to_string(), "cpuCount": 0.1 });
    belfry.put_job("wide", simulated(job));
    let path = format!("/api/v1/runs/{}", belfry.submit("wide"));
    wait_for_runs(belfry, "job=wide&state=succeeded", 1);
    wait_for_history(belfry);
    let from_the_store = download(belfry, &path);
    belfry.ok("DELETE", "/api/v1/jobs/wide", Value::Null);
    assert!(from_the_store > 524_000 * shards as u64 && download(belfry, &path) == from_the_store);
}

pub fn change_under_sleeping_runs(belfry: &Belfry, scale: usize) {
    let (_agents, runs) = (simulated_agents(belfry, 10), 1000 * scale);
    let job = |description: &str| {
        let (env, sleep) = (json!({ "LARGE": "x".repeat(30_000) }), r#"{"sleep": "1h"}"#);
        simulated(
            json!({ "description": description, "env": env, "jobParameter": sleep, "maxConcurrentRuns": 1000 }),
        )
    };
    belfry.put_job("sleepy", job("before"));
    belfry.submit_with("sleepy", vec![json!({}); runs].into());
    wait_for_runs(belfry, "job=sleepy&state=blocked", runs);
    belfry.put_job("sleepy", job("after"));
    belfry.ok("DELETE", "/api/v1/jobs/sleepy", Value::Null);
    wait_for_runs(belfry, "job=sleepy&state=cancelled", runs);
    wait_for_history(belfry);
}

pub fn leases_of_a_wide_run(belfry: &Belfry, scale: usize) {
    belfry.put_job("pulled", json!({ "pull": true, "shardingTotalCount": 1000 * scale }));
    let id = belfry.submit("pulled");
    let result = json!({ "status": "succeeded", "output": Value::from_iter(0..500) });
    std::thread::scope(|scope| {
        for _ in 0..4 {
            let api = Api::clone(belfry);
            let result = &result;
            scope.spawn(move || {
                for _ in 0..250 * scale {
                    api.serve_shard("pulled", result);
                }
            });
        }
    });
    assert!(download(belfry, &format!("/api/v1/runs/{id}")) > 2_000_000 * scale as u64);
}

pub fn many_waiting_groups(belfry: &Belfry, scale: usize) {
    let groups = 500 * scale;
    let job = |number| {
        let (name, group) = (format!("job{number}"), format!("group{number}"));
        simulated(
            json!({ "jobName": name, "group": group, "cpuCount": 4, "shardingTotalCount": 2, "after": ["root"] }),
        )
    };
    belfry.put_job("root", json!({ "command": "true" }));
    apply(belfry, (0..groups).map(job));
    belfry.run_to_end("root");
    // From then on, waiting work also reserves agents.
    std::thread::sleep(Duration::from_secs(10));
    // It has capacity for one shard at a time.
    let _agent = simulated_agents(belfry, 1);
    wait_for("the last group", || {
        (belfry.get("/api/v1/run-count?state=pending")["count"] == 0).then_some(())
    });
    while belfry.get("/api/v1/run-count?state=running")["count"].as_u64() > Some(1) {
        std::thread::sleep(Duration::from_millis(200));
    }
}

/// A third wait on jobs of their own, a third for tenants of the job that gets the runs, and a third for changes.
pub fn submissions_beside_long_polls(belfry: &Belfry, scale: usize) {
    apply(belfry, (0..100 * scale).map(|number| json!({ "jobName": format!("job{number}"), "pull": true })));
    let version = belfry.get("/api/v1/changes")["version"].take();
    let wait = |number| {
        [
            send_and_stay(belfry, &format!("POST /api/v1/jobs/job{number}/leases"), r#"{"wait": "25s"}"#),
            send_and_stay(
                belfry,
                "POST /api/v1/jobs/job0/leases",
                &format!(r#"{{"wait": "25s", "tenant": "t{number}"}}"#),
            ),
            send_and_stay(belfry, &format!("GET /api/v1/changes?since={}", version.as_str().unwrap()), ""),
        ]
    };
    let _polls = Vec::from_iter((0..100 * scale).map(wait));
    for _ in 0..300 * scale {
        id_of(&belfry.submit_with("job0", json!({ "tenant": "other" })));
    }
}

pub fn many_disabled_jobs(belfry: &Belfry, scale: usize) {
    let job = |number| json!({ "jobName": format!("job{number}"), "command": "true", "every": "1s", "disabled": true });
    apply(belfry, (0..1000 * scale).map(job));
    std::thread::sleep(Duration::from_secs(20));
}

pub fn many_waiting_fan_ins(belfry: &Belfry, scale: usize) {
    let (_agents, times) = (simulated_agents(belfry, 10), 1000 * scale);
    let job = |after: &[&str]| simulated(json!({ "after": after, "maxConcurrentRuns": 1000 }));
    belfry.put_job("left", job(&[]));
    belfry.put_job("right", job(&[]));
    belfry.put_job("both", job(&["left", "right"]));
    let at = |second| json!({ "at": belfry_common::time::format_time(1000 * second as i64) });
    for name in ["left", "right"] {
        belfry.submit_with(name, (0..times).map(at).collect());
        wait_for_runs(belfry, &format!("job={name}&state=succeeded"), times);
    }
    wait_for_runs(belfry, "job=both&state=succeeded", times);
    wait_for_history(belfry);
}

/// At ten times, more than the scheduler keeps open.
pub fn idle_connections(belfry: &Belfry, scale: usize) {
    let _idle =
        Vec::from_iter((0..1700 * scale).map(|_| TcpStream::connect(("127.0.0.1", belfry.port())).unwrap()));
    assert_eq!(Api::new(&belfry.url).call("GET", "/healthz", "").0, 200);
}
