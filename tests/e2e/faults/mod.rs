//! Three schedulers, three agents, and three ZooKeepers or a database, each on a host of its own, under faults.
//! `BELFRY_FAULTS` and `BELFRY_FAULT_SEED` choose a longer run or another, and `BELFRY_FAULT_DATABASE` the database.

mod backend;
mod checker;
mod nemesis;
mod network;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use belfry_common::time::now_millis;
use belfry_test_servers::{Kind, ZooKeeper};
use serde_json::{Value, json};

use crate::support::*;
use backend::Backend;
use checker::{Evidence, MARK};
use nemesis::{AGENTS, Nemesis, SCHEDULERS};
use network::Network;

/// Short, so that most faults outlast them.
const SETTINGS: &[&str] = &["election_timeout=2s", "agent_timeout=3s", "exclusive_lease=4s"];
const SCHEDULED: [(&str, i64); 3] = [("tick", 500), ("daemon", 1000), ("exclusive", 2000)];

#[test]
fn nothing_is_lost_or_doubled_under_faults_on_zookeeper() {
    needs!(ZooKeeper::is_installed() && Network::is_possible(), "root, nftables and Debian's zookeeper");
    run_in_own_network(None, 20);
}

#[test]
fn nothing_is_lost_or_doubled_under_faults_on_a_database() {
    let kind = match std::env::var("BELFRY_FAULT_DATABASE").as_deref() {
        Err(_) | Ok("postgresql") => Kind::PostgreSql,
        Ok("mariadb") => Kind::MariaDb,
        Ok("mysql") => Kind::MySql,
        Ok(other) => panic!("BELFRY_FAULT_DATABASE: '{other}' is not one of postgresql, mariadb, mysql"),
    };
    needs!(kind.is_installed() && Network::is_possible(), format!("root, nftables and a {kind:?} server"));
    run_in_own_network(Some(kind), 12);
}

fn run_in_own_network(database: Option<Kind>, usual_count: u64) {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (seed, fault_count) = (setting("BELFRY_FAULT_SEED", 1), setting("BELFRY_FAULTS", usual_count));
    // A thread of its own, because it moves to another network.
    std::thread::spawn(move || run(database, seed, fault_count as usize)).join().unwrap();
}

fn run(database: Option<Kind>, seed: u64, fault_count: usize) {
    let network = Network::enter(AGENTS.end as u8 + if database.is_some() { 1 } else { 3 });
    let mut backend = Backend::start(database, &network.hosts[AGENTS.end..]);
    let mut cluster = backend.empty_cluster(SETTINGS);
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
        Nemesis { network: &network, backend: &mut backend, cluster: &mut cluster },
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

    backend.wait_until_serving();
    let evidence = wind_down(&cluster, &backend);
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
fn wind_down(cluster: &Cluster, backend: &Backend) -> Evidence {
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
        Some(Evidence::gather(cluster, backend))
            .filter(|evidence| evidence.has_run(last["id"].as_str().unwrap()))
    })
}
