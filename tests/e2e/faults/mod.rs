//! Three ZooKeepers, three schedulers and three agents, each on a host of its own, under faults.
//! `BELFRY_FAULTS` and `BELFRY_FAULT_SEED` choose a longer run or another.

mod checker;
mod nemesis;
mod network;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use belfry_common::time::now_millis;
use belfry_test_servers::ZooKeeper;
use serde_json::{Value, json};

use crate::support::*;
use checker::{Evidence, MARK};
use nemesis::{AGENTS, Nemesis, SCHEDULERS, ZOOKEEPERS};
use network::Network;

/// Short, so that most faults outlast them.
const SETTINGS: &[&str] =
    &["zk_session_timeout=2s", "agent_timeout=3s", "exclusive_lease=4s", "zk_digest=belfry:faults"];
const SCHEDULED: [(&str, i64); 3] = [("tick", 500), ("daemon", 1000), ("exclusive", 2000)];

#[test]
fn nothing_is_lost_or_doubled_under_faults() {
    needs!(ZooKeeper::is_installed() && Network::is_possible(), "root, nftables and Debian's zookeeper");
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (seed, fault_count) = (setting("BELFRY_FAULT_SEED", 1), setting("BELFRY_FAULTS", 20));
    // A thread of its own, because it moves to another network.
    std::thread::spawn(move || run(seed, fault_count as usize)).join().unwrap();
}

fn run(seed: u64, fault_count: usize) {
    let network = Network::enter(AGENTS.end as u8);
    let mut zookeepers = start_zookeepers(&network.hosts[ZOOKEEPERS]);
    let servers: Vec<_> = zookeepers.iter().map(|zookeeper| zookeeper.address.to_string()).collect();
    let mut cluster = Cluster::empty(&servers.join(","), SETTINGS);
    for host in network.hosts[SCHEDULERS].iter() {
        cluster.add_scheduler(*host);
    }
    for (host, name) in network.hosts[AGENTS].iter().zip(["a", "b", "c"]) {
        cluster.add_agent(*host, name, &["--cpu", "3", "--memory-mb", "8192"]);
    }
    define_jobs(&cluster);
    let began = now_millis();

    let apis: Vec<_> = cluster.schedulers.iter().map(|scheduler| scheduler.api.clone()).collect();
    let mut acknowledged = BTreeMap::new();
    let (is_over, mut nemesis) = (
        &AtomicBool::new(false),
        Nemesis { network: &network, zookeepers: &mut zookeepers, cluster: &mut cluster },
    );
    let counts = std::thread::scope(|scope| {
        let clients: Vec<_> =
            apis.iter().map(|api| scope.spawn(move || submit_until(api, is_over))).collect();
        let counts =
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| nemesis.run(seed, fault_count)));
        is_over.store(true, Ordering::SeqCst);
        acknowledged.extend(clients.into_iter().flat_map(|client| client.join().unwrap()));
        counts.unwrap()
    });
    let ended = now_millis();

    let evidence = wind_down(&cluster);
    evidence.no_attempt_started_twice_or_unrecorded();
    evidence.requests_were_kept("requested", &acknowledged);
    evidence.every_shard_ran_to_its_end("requested");
    for (job, period_ms) in SCHEDULED {
        evidence.every_time_is_there_once(job, period_ms, began..=ended);
        evidence.every_shard_ran_to_its_end(job);
    }
    for job in ["exclusive", "exclusive-service"] {
        assert_eq!(evidence.overlaps(job), 0, "two live copies of {job}");
        evidence.tokens_only_grew(job);
    }
    assert!(!acknowledged.is_empty());
    let takeovers: usize = cluster
        .schedulers
        .iter()
        .map(|scheduler| scheduler.server.log().matches("leading with epoch").count())
        .sum();
    println!("seed {seed}: {fault_count} faults in {} s: {counts:?}", (ended - began) / 1000);
    println!("{takeovers} takeovers, {} requests acknowledged, {}", acknowledged.len(), evidence.summary());
    println!("second copies of the service that is not exclusive: {}", evidence.overlaps("service"));
}

fn start_zookeepers(hosts: &[Host]) -> Vec<ZooKeeper> {
    let members: String =
        hosts.iter().enumerate().map(|(id, host)| format!("server.{id}={}:2888:3888\n", host.ip)).collect();
    let settings = format!("tickTime=500\ninitLimit=10\nsyncLimit=4\ncnxTimeout=1000\n{members}");
    let prepare = |(id, host): (usize, &Host)| {
        ZooKeeper::prepare((host.ip, 2181).into(), &settings, id, |program| host.command(program))
    };
    let mut zookeepers: Vec<_> = hosts.iter().enumerate().map(prepare).collect();
    for zookeeper in zookeepers.iter_mut() {
        zookeeper.server.start();
    }
    zookeepers.iter_mut().for_each(ZooKeeper::wait_until_serving);
    zookeepers
}

fn define_jobs(cluster: &Cluster) {
    // The hosts share one kernel, so a lock shows exactly whether another copy of the shard is alive.
    let command = |seconds: f64| {
        let lock = format!("exec 9> {}-$BELFRY_JOB-$BELFRY_SHARD", cluster.path("lock").display());
        let [start, end] =
            [format!("start {MARK} $company"), format!("end {MARK}")].map(|words| cluster.mark(&words));
        format!("{lock}; flock -n 9 && company=alone || company=second; {start}; sleep {seconds}; {end}")
    };
    let api = cluster.api();
    for (name, seconds, own) in [
        ("requested", 0.2, json!({ "overlap": "allow", "shardingTotalCount": 1 })),
        ("tick", 0.2, json!({ "every": "500ms", "overlap": "allow", "catchUp": 5 })),
        ("daemon", 0.5, json!({ "every": "1s", "jobExecutionType": "DAEMON" })),
        (
            "exclusive",
            6.0,
            json!({ "every": "2s", "exclusive": true, "shardingTotalCount": 3, "route": "roundRobin" }),
        ),
        (
            "exclusive-service",
            1e6,
            json!({ "jobExecutionType": "DAEMON", "exclusive": true, "shardingTotalCount": 3 }),
        ),
        ("service", 1e6, json!({ "jobExecutionType": "DAEMON", "shardingTotalCount": 3 })),
    ] {
        let retry = json!({ "maxAttempts": 100, "delay": "100ms", "factor": 1 });
        let mut job =
            json!({ "command": command(seconds), "shardingTotalCount": 2, "failover": true, "retry": retry });
        job.as_object_mut().unwrap().extend(own.as_object().unwrap().clone());
        api.put_job(name, job);
    }
}

/// Gives the run of each parameter that was acknowledged.
fn submit_until(api: &Api, is_over: &AtomicBool) -> Vec<(String, String)> {
    let submit = |number: usize| {
        std::thread::sleep(Duration::from_millis(400));
        let parameter = format!("{} {number}", api.url);
        let request =
            api.request("POST", "/api/v1/jobs/requested/runs").json(&json!({ "parameter": parameter }));
        let run: Value =
            request.timeout(Duration::from_secs(10)).send().ok()?.error_for_status().ok()?.json().ok()?;
        Some((parameter, run["id"].as_str()?.to_owned()))
    };
    (0..).take_while(|_| !is_over.load(Ordering::SeqCst)).filter_map(submit).collect()
}

/// Ends the schedules and the services, and waits until every run has ended and is in a history.
fn wind_down(cluster: &Cluster) -> Evidence {
    let api = cluster.schedulers[0].api.clone();
    let try_call = |method: &str, path: &str, body: Value| -> Option<Value> {
        api.request(method, path).json(&body).send().ok()?.error_for_status().ok()?.json().ok()
    };
    for (job, _) in SCHEDULED {
        let path = format!("/api/v1/jobs/{job}");
        let mut definition = wait_for("the job", || try_call("GET", &path, Value::Null));
        definition["every"] = "10000d".into();
        // Each takeover adds a run to catch up, so a long test leaves many of these waiting.
        definition["command"] = definition["command"].as_str().unwrap().replace("sleep 6;", "").into();
        wait_for("its schedule to end", || try_call("PUT", &path, definition.clone()));
    }
    for job in ["service", "exclusive-service"] {
        wait_for("the service to stop", || {
            try_call("POST", &format!("/api/v1/jobs/{job}/disable"), Value::Null)
        });
    }
    let list = |query: &str| {
        Some(
            try_call("GET", &format!("/api/v1/runs?limit=1000&{query}"), Value::Null)?["items"]
                .as_array()?
                .clone(),
        )
    };
    println!("runs still waiting at the end: {:?}", list("state=pending").map(|runs| runs.len()));
    wait_until("every run to end", || {
        ["state=pending", "state=running"].iter().all(|query| list(query).is_some_and(|runs| runs.is_empty()))
    });
    // Runs go to the history in order, so one more shows when the rest are there.
    let last = wait_for("a last run", || try_call("POST", "/api/v1/jobs/requested/runs", json!({})));
    wait_for("the histories", || {
        Some(Evidence::gather(cluster)).filter(|evidence| evidence.has_run(last["id"].as_str().unwrap()))
    })
}
