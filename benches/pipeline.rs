//! What a large file adds to the memory of each process, and what a step that follows by shard costs the scheduler.
//! `docs/performance.md` gives the method.

#[allow(dead_code, unused_imports)]
#[path = "../tests/e2e/support/mod.rs"]
mod support;

#[allow(dead_code)]
mod measure;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use belfry_test_servers::ZooKeeper;
use measure::{Targets, cpu_seconds, memory_mib};
use serde_json::json;
use support::{Api, Belfry, Cluster, Host};

const SHARDS: u32 = 10_000;
const ROUNDS: usize = 3;

fn main() -> ExitCode {
    let mut targets = Targets::default();
    large_file(&mut targets);
    by_shard(&mut targets);
    targets.exit_code()
}

fn large_file(targets: &mut Targets) {
    if !ZooKeeper::is_installed() {
        return println!("SKIPPED: the large file needs ZooKeeper");
    }
    let zookeeper = ZooKeeper::start();
    let mut cluster = Cluster::start(&zookeeper, 2, 0, &[]);
    for name in ["writer", "reader"] {
        cluster.add_agent(Host::LOCAL, name, &["--label", &format!("role={name}")]);
    }
    let api = cluster.api();
    let write = "head -c 1G /dev/urandom > $BELFRY_OUTPUT_DIR/large";
    api.put_job(
        "write",
        json!({ "command": write, "outputFiles": true, "constraints": { "role": "writer" } }),
    );
    let read = "test $(wc -c < $BELFRY_INPUT_DIR/write/0/large) = 1073741824";
    api.put_job(
        "read",
        json!({ "command": read, "after": [{ "job": "write" }], "constraints": { "role": "reader" } }),
    );
    let servers = cluster.schedulers.iter().map(|scheduler| &scheduler.server).chain(&cluster.agents);
    let before = Vec::from_iter(servers.map(|server| (server.pid(), memory_mib(server.pid(), "VmRSS"))));
    let began = Instant::now();
    api.submit("write");
    wait_for_successes(&api, "read", 1);
    println!(
        "1 GiB was written, copied to two schedulers and read in {:.1} s",
        began.elapsed().as_secs_f64()
    );
    for (name, (pid, before)) in ["leader", "standby", "writing agent", "reading agent"].iter().zip(before) {
        targets.at_most(&format!("MiB added to the {name}"), memory_mib(pid, "VmHWM") - before, 100.0);
    }
}

fn by_shard(targets: &mut Targets) {
    let belfry = Belfry::start(&[]);
    let job = json!({ "command": ["true"], "shardingTotalCount": SHARDS });
    belfry.put_job("alone", job.clone());
    belfry.put_job("upstream", job.clone());
    let mut step = job;
    step["after"] = json!([{ "job": "upstream", "byShard": true }]);
    belfry.put_job("step", step);
    let cost = |first, last, round| {
        let before = cpu_seconds(belfry.pid());
        belfry.ok("POST", &format!("/api/v1/jobs/{first}/runs"), json!([{}]));
        wait_for_successes(&belfry, last, round);
        cpu_seconds(belfry.pid()) - before
    };
    let (alone, both) = (1..=ROUNDS).fold((0.0, 0.0), |(alone, both), round| {
        (alone + cost("alone", "alone", round), both + cost("upstream", "step", round))
    });
    let [alone, step] = [alone, both - alone].map(|seconds| seconds / ROUNDS as f64);
    println!(
        "{SHARDS} shards take the scheduler {alone:.2} s of CPU as a job, and {step:.2} s as a step by shard"
    );
    targets.at_most("cost of the step over that of its upstream job", step / alone, 2.0);
}

/// It asks seldom, since answering costs the scheduler too.
fn wait_for_successes(api: &Api, job: &str, count: usize) {
    while api.get(&format!("/api/v1/run-count?job={job}&state=succeeded"))["count"] != count {
        assert_eq!(api.get("/api/v1/run-count?state=failed")["count"], 0);
        std::thread::sleep(Duration::from_millis(250));
    }
}
