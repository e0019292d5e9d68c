//! A real scheduler with thousands of simulated agents: its throughput, a burst of schedules, and a change of
//! leader. `docs/performance.md` gives the method.

#[allow(dead_code, unused_imports)]
#[path = "../../tests/e2e/support/mod.rs"]
mod support;

#[allow(dead_code)]
#[path = "../measure/mod.rs"]
mod measure;

mod agents;

use std::process::ExitCode;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use agents::{Agents, LABEL, LASTING_JOB, TOKEN};
use belfry_common::time::now_millis;
use belfry_test_servers::ZooKeeper;
use measure::{Targets, allow_many_connections, cpu_seconds, folder_on_disk, memory_mib, wants};
use rustix::process::Signal;
use serde_json::{Value, json};
use support::{Api, Belfry, Cluster, wait_until};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const AGENTS: u64 = 5000;
const ATTEMPTS: u64 = 1_000_000;
const LASTING_ATTEMPTS: u64 = 10_000;
const JOBS: u64 = 100;
const SUBMITTED_AT_ONCE: u64 = 1000;
const OUTSTANDING: u64 = 40_000;

fn main() -> ExitCode {
    allow_many_connections();
    let (mut targets, token) = (Targets::default(), format!("agent_token={TOKEN}"));
    let alone = |measure: &mut dyn FnMut(&Belfry, &Agents)| {
        let folder = folder_on_disk();
        let belfry =
            Belfry::start(&[&format!("data_dir={}", folder.path().display()), "local_agent=false", &token]);
        measure(&belfry, &join(std::slice::from_ref(&belfry.url)));
    };
    for (part, shards) in
        [("sqlite", 100), ("sqlite-unsharded", 1)].into_iter().filter(|(part, _)| wants(part))
    {
        alone(&mut |belfry, agents| {
            targets.at_least(
                &format!("{part}, attempts a second"),
                throughput(belfry, belfry.pid(), agents, shards),
                20_000.0,
            );
        });
    }
    if wants("cron") {
        alone(&mut |belfry, agents| {
            targets.at_most("10,000 of 100,000 jobs dispatched, ms", burst(belfry, agents), 1000.0)
        });
    }
    if wants("zookeeper") {
        let zookeeper = ZooKeeper::start();
        let mut cluster = Cluster::start(&zookeeper, 2, 0, &[&token]);
        let agents =
            join(&Vec::from_iter(cluster.schedulers.iter().map(|scheduler| scheduler.api.url.clone())));
        let rate = throughput(&cluster.api(), cluster.schedulers[0].server.pid(), &agents, 100);
        targets.at_least("zookeeper, attempts a second", rate, 5000.0);
        targets.at_most(
            "from kill -9 until all have reconciled, s",
            change_of_leader(&mut cluster, &agents, AGENTS),
            10.0,
        );
    }
    for (part, count, on_each) in [("own-connections", 18_000, 1), ("shared-connections", 50_000, 100)] {
        if wants(part) {
            large_fleet(count, on_each, &token, &mut targets);
        }
    }
    targets.exit_code()
}

fn large_fleet(count: u64, on_each: u64, token: &str, targets: &mut Targets) {
    let zookeeper = ZooKeeper::start();
    // One real agent shows that its heartbeats follow the fleet's.
    let mut cluster = Cluster::start(&zookeeper, 2, 1, &[token]);
    let urls = Vec::from_iter(cluster.schedulers.iter().map(|scheduler| scheduler.api.url.clone()));
    let agents = Agents::sharing_connections(count, on_each, &urls);
    wait_until("the agents to join", || agents.counts.welcomed.load(Relaxed) >= count);
    let [first, second] = [0, 1].map(|index| cluster.schedulers[index].server.pid());
    // Until every agent has been told the fleet's interval.
    std::thread::sleep(Duration::from_secs(15));
    let before = cpu_seconds(first);
    std::thread::sleep(Duration::from_secs(20));
    let idle = (cpu_seconds(first) - before) * 5.0;
    println!("{count} agents, {on_each} on a connection, idle: {idle:.0}% of a core");
    let rejoined = || agents.counts.rejoined.load(Relaxed);
    targets.at_most("agents that joined twice", rejoined() as f64, 0.0);
    targets.at_most("the leader's peak, MiB", memory_mib(first, "VmHWM"), 2048.0);
    let took = change_of_leader(&mut cluster, &agents, count);
    targets.at_most("from kill -9 until all have reconciled, s", took, 30.0);
    println!("times that an agent has joined the same leader again: {}", rejoined());
    cluster.wait_for_agent("a", "ready");
    let joins = cluster.agents[0].log().matches("joined its leader").count();
    println!("times that the real agent has joined: {joins}");
    targets.at_most("the next leader's peak, MiB", memory_mib(second, "VmHWM"), 2048.0);
}

fn join(urls: &[String]) -> Agents {
    let agents = Agents::start(AGENTS, urls);
    wait_until("the agents to join", || agents.counts.welcomed.load(Relaxed) >= AGENTS);
    agents
}

fn job(name: &str, more: Value) -> Value {
    let mut job = json!({ "jobName": name, "command": "bin/work", "cpuCount": 1, "overlap": "allow" });
    job.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    job
}

/// Until every result is stored, acknowledged and in the history.
fn throughput(api: &Api, pid: u32, agents: &Agents, shards: u64) -> f64 {
    let jobs = (0..JOBS).map(|number| job(&format!("job{number}"), json!({ "shardingTotalCount": shards })));
    api.ok("POST", "/api/v1/apply", json!({ "jobs": jobs.collect::<Value>() }));
    let batch = Value::from(vec![json!({}); (SUBMITTED_AT_ONCE / shards) as usize]).to_string();
    let cpu = || [pid, std::process::id()].map(cpu_seconds);
    let (began, before) = (Instant::now(), cpu());
    let done = || agents.counts.acknowledged.load(Relaxed);
    std::thread::scope(|scope| {
        for client in 0..4 {
            let (batch, done) = (&batch, &done);
            scope.spawn(move || {
                for number in (client..ATTEMPTS / SUBMITTED_AT_ONCE).step_by(4) {
                    wait_until("room", || done() + OUTSTANDING >= number * SUBMITTED_AT_ONCE);
                    assert_eq!(
                        api.call("POST", &format!("/api/v1/jobs/job{}/runs", number % JOBS), batch).0,
                        200
                    );
                }
            });
        }
    });
    wait_until("all to end", || done() == ATTEMPTS);
    wait_until("the history", || {
        api.call("GET", "/metrics", "").1.contains("\nbelfry_history_backlog_runs 0\n")
    });
    let (took, after) = (began.elapsed().as_secs_f64(), cpu());
    let [scheduler, simulation] = [0, 1].map(|index| (after[index] - before[index]) * 1e6 / ATTEMPTS as f64);
    let peak = memory_mib(pid, "VmHWM");
    println!(
        "CPU for an attempt: scheduler {scheduler:.0} µs, agents and clients {simulation:.0} µs; peak {peak:.0} MiB"
    );
    assert_eq!(api.get("/api/v1/run-count?state=succeeded")["count"], ATTEMPTS / shards);
    ATTEMPTS as f64 / took
}

/// Milliseconds from the due second until the last launch has reached its agent.
fn burst(belfry: &Belfry, agents: &Agents) -> f64 {
    let register = |numbers: std::ops::Range<u32>, cron: &str| {
        let jobs =
            numbers.map(|number| job(&format!("job{number}"), json!({ "cron": cron, "timeZone": "UTC" })));
        belfry.ok("POST", "/api/v1/apply", json!({ "jobs": jobs.collect::<Value>() }));
    };
    for part in 1..10 {
        register(part * 10_000..(part + 1) * 10_000, "0 0 0 29 2 ?");
    }
    let pid = belfry.pid();
    let due = jiff::Timestamp::from_second(now_millis() / 1000 + 15).unwrap();
    register(0..10_000, &due.strftime("%S %M %H * * ?").to_string());
    std::thread::sleep(Duration::from_secs(3));
    let before = cpu_seconds(pid);
    std::thread::sleep(Duration::from_secs(5));
    println!(
        "idle: {:.0}% of a core, {:.0} MiB",
        (cpu_seconds(pid) - before) * 20.0,
        memory_mib(pid, "VmRSS")
    );
    wait_until("the launches", || agents.counts.launched.load(Relaxed) == 10_000);
    (agents.counts.last_launch_at.load(Relaxed) - due.as_millisecond()) as f64
}

/// With live attempts, none of which may be lost or started again.
fn change_of_leader(cluster: &mut Cluster, agents: &Agents, count: u64) -> f64 {
    let (api, counts) = (cluster.api(), &agents.counts);
    api.put_job(
        LASTING_JOB,
        job(LASTING_JOB, json!({ "shardingTotalCount": LASTING_ATTEMPTS, "constraints": { LABEL: "yes" } })),
    );
    let (launches, run) = (counts.launched.load(Relaxed) + LASTING_ATTEMPTS, api.submit(LASTING_JOB));
    wait_until("the lasting attempts", || counts.launched.load(Relaxed) == launches);
    let (welcomed, began) = (counts.welcomed.load(Relaxed), Instant::now());
    cluster.end_leader(Signal::KILL);
    println!("a new leader after {:.1} s", began.elapsed().as_secs_f64());
    wait_until("the agents to be back", || counts.welcomed.load(Relaxed) >= welcomed + count);
    assert_eq!(cluster.api().get("/api/v1/overview")["agents"]["lost"], 0);
    let is_running = |shard: &Value| support::attempt_states(&json!({ "shards": [shard] }), 0) == ["running"];
    wait_until("their attempts", || {
        cluster.api().run(&run)["shards"].as_array().unwrap().iter().all(is_running)
    });
    assert_eq!((counts.launched.load(Relaxed), counts.killed.load(Relaxed)), (launches, 0));
    began.elapsed().as_secs_f64()
}
