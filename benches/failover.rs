//! How long jobs stop firing when the leader goes, with the default settings, on PostgreSQL and on ZooKeeper
//! with its default `tickTime`. `docs/performance.md` gives the method. Exits with 1 if a target is missed.

#[allow(dead_code, unused_imports)]
#[path = "../tests/e2e/support/mod.rs"]
mod support;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use belfry_common::time::now_millis;
use belfry_test_servers::{Database, Kind, ZooKeeper};
use rustix::process::Signal;
use serde_json::json;
use support::{Cluster, Nodes, Scratch, is_alive, wait_for};

const SAMPLES: u64 = 10;
const ELECTION_TIMEOUT_MS: i64 = 4000;
/// From a kill of the leader of three Nomad servers to the next write, on the same kind of machine.
const NOMAD_MS: u128 = 2800;
const MANY_JOBS: usize = 100_000;
const CLIENTS: usize = 32;

fn main() -> ExitCode {
    let database = Database::start(Kind::PostgreSql);
    println!("The election in PostgreSQL:");
    let mut is_met = with_few_jobs(&mut Cluster::on_database(&database.url(), &[]).filled(2, 1));
    drop(database);
    let zookeeper = ZooKeeper::start();
    println!("The election in ZooKeeper:");
    is_met &= time_to_next_write(&zookeeper) < NOMAD_MS;
    let mut cluster = Cluster::start(&zookeeper, 2, 1, &[]);
    is_met &= with_few_jobs(&mut cluster);
    with_many_jobs(&mut cluster, &zookeeper);
    if is_met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Gives whether the targets are met.
fn with_few_jobs(cluster: &mut Cluster) -> bool {
    let api = cluster.api();
    let service = format!("echo $$ > {}; exec sleep 1d", cluster.path("pid").display());
    api.put_job("service", json!({ "command": service, "jobExecutionType": "DAEMON" }));
    api.put_job(
        "tick",
        json!({ "command": cluster.mark("$BELFRY_FENCING_TOKEN $(date +%s%3N)"), "every": "100ms" }),
    );
    cluster.wait_for_marks(2);
    let pid = service_pid(cluster);

    let mut is_met = true;
    for (name, signal, target_ms) in [
        ("kill -9", Signal::KILL, 1000),
        ("SIGSTOP", Signal::STOP, ELECTION_TIMEOUT_MS + 2000),
        ("SIGTERM", Signal::TERM, 1000),
    ] {
        is_met &= report(name, cluster, signal) <= target_ms;
    }
    assert!(is_alive(pid), "the service has lost its process");
    is_met
}

fn with_many_jobs(cluster: &mut Cluster, zookeeper: &ZooKeeper) {
    let pid = service_pid(cluster);
    let (api, began) = (cluster.api(), Instant::now());
    std::thread::scope(|scope| {
        for client in 0..CLIENTS {
            let (api, job) = (&api, json!({ "command": "bin/report --all", "cron": "0 0 0 29 2 ?" }));
            scope.spawn(move || {
                for number in (client..MANY_JOBS).step_by(CLIENTS) {
                    api.put_job(&format!("job{number}"), job.clone());
                }
            });
        }
    });
    let nodes = Nodes::of(zookeeper).children("/elasticjob-cloud/belfry/store").unwrap().len();
    println!("{MANY_JOBS} jobs registered in {:.1} s, in {nodes} nodes", began.elapsed().as_secs_f64());
    report("SIGTERM with those jobs", cluster, Signal::TERM);
    assert_eq!(cluster.api().get(&format!("/api/v1/jobs/job{}", MANY_JOBS - 1))["revision"], 1);
    assert!(is_alive(pid), "the service has lost its process");
}

fn service_pid(cluster: &Cluster) -> String {
    std::fs::read_to_string(cluster.path("pid")).unwrap().trim().to_owned()
}

/// Of an empty cluster of three. Gives the longest.
fn time_to_next_write(zookeeper: &ZooKeeper) -> u128 {
    let mut cluster = Cluster::start(zookeeper, 3, 0, &["zk_namespace=quick"]);
    let sample = |number: u64| {
        std::thread::sleep(Duration::from_millis(1000 + number * 500 / SAMPLES));
        let (old, began) = (cluster.leader(), Instant::now());
        cluster.schedulers[old].server.end(Signal::KILL);
        let api = &cluster.schedulers[(old + 1) % 3].api;
        wait_for("a write", || {
            (api.call("PUT", "/api/v1/groups/g", &json!({ "weight": number + 1 }).to_string()).0 == 200)
                .then_some(())
        });
        let took = began.elapsed().as_millis();
        cluster.restart_scheduler(old);
        took
    };
    let mut gaps: Vec<_> = (0..SAMPLES).map(sample).collect();
    gaps.sort_unstable();
    println!(
        "kill -9 to the next write: median {} ms, longest {} ms",
        gaps[gaps.len() / 2],
        gaps[gaps.len() - 1]
    );
    gaps[gaps.len() - 1]
}

/// Gives the longest.
fn report(name: &str, cluster: &mut Cluster, signal: Signal) -> i64 {
    let sample = |number: u64| {
        // Spreads the signal over the leader's one-second pulse.
        std::thread::sleep(Duration::from_millis(1000 + number * 1000 / SAMPLES));
        time_to_next_start(cluster, signal)
    };
    let mut gaps: Vec<_> = (0..SAMPLES).map(sample).collect();
    gaps.sort_unstable();
    println!("{name}: median {} ms, longest {} ms", gaps[gaps.len() / 2], gaps[gaps.len() - 1]);
    gaps[gaps.len() - 1]
}

/// From the signal to the first process that the next leader starts.
fn time_to_next_start(cluster: &mut Cluster, signal: Signal) -> i64 {
    let old = cluster.leader();
    let signalled_at = now_millis();
    cluster.schedulers[old].server.signal(signal);
    let epoch = wait_for("the next leader", || {
        cluster.status(1 - old).filter(|status| status["role"] == "leader")?["epoch"].as_i64()
    });
    let start = |mark: &String| {
        mark.split_once(' ')
            .filter(|(token, _)| token.parse::<i64>().unwrap() >= epoch)?
            .1
            .parse::<i64>()
            .ok()
    };
    let started_at = wait_for("a start", || cluster.marks().iter().find_map(start));
    cluster.schedulers[old].server.end(Signal::KILL);
    cluster.restart_scheduler(old);
    started_at - signalled_at
}
