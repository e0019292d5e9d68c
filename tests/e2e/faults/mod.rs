//! Three schedulers, three agents, and three ZooKeepers or a database, each on a host of its own, under faults.
//! `docs/testing.md` lists the variables that choose a longer run or another.

mod backend;
mod checker;
mod load;
mod machines;
mod nemesis;
mod network;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

use belfry_common::time::now_millis;
use belfry_test_servers::{Kind, ZooKeeper};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;
use backend::Backend;
use checker::Evidence;
use load::{NEWER_SCHEDULED, SCHEDULED, SERVICES, try_call};
use machines::Machines;
use nemesis::{AGENTS, Nemesis, SCHEDULERS};
use network::{HUB_ADDRESS, Network};

/// Short, so that most faults outlast them.
const SETTINGS: &[&str] = &["zk_session_timeout=2s", "agent_timeout=3s", "exclusive_lease=4s"];
const AGENT_NAMES: [&str; 3] = ["a", "b", "c"];

#[test]
fn nothing_is_lost_or_doubled_under_faults_on_zookeeper() {
    needs!(ZooKeeper::is_installed(), "Debian's zookeeper");
    run_in_own_network(None, 20, std::env::var("BELFRY_FAULT_UPGRADE_FROM").ok());
}

#[test]
fn nothing_is_lost_or_doubled_under_faults_on_a_database() {
    let kind = match std::env::var("BELFRY_FAULT_DATABASE").as_deref() {
        Err(_) | Ok("postgresql") => Kind::PostgreSql,
        Ok("mariadb") => Kind::MariaDb,
        Ok("mysql") => Kind::MySql,
        Ok(other) => panic!("BELFRY_FAULT_DATABASE: '{other}' is not one of postgresql, mariadb, mysql"),
    };
    needs!(kind.is_installed(), format!("a {kind:?} server"));
    run_in_own_network(Some(kind), 12, None);
}

fn run_in_own_network(database: Option<Kind>, usual_count: u64, old_program: Option<String>) {
    needs!(Network::is_possible() && crate::clock::library().is_some(), "root, nftables and libfaketime");
    needs!(Registry::is_available(), Registry::NEEDS);
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (seed, fault_count) = (setting("BELFRY_FAULT_SEED", 1), setting("BELFRY_FAULTS", usual_count));
    // A thread of its own, because it moves to another network.
    std::thread::spawn(move || run(database, seed, fault_count as usize, old_program)).join().unwrap();
}

/// The fields are dropped in this order.
struct Trial {
    cluster: Cluster,
    backend: Backend,
    registry: Registry,
    machines: Machines,
    network: Network,
    /// The run of each parameter.
    acknowledged: BTreeMap<String, String>,
    faults: BTreeMap<&'static str, usize>,
}

fn run(database: Option<Kind>, seed: u64, fault_count: usize, old_program: Option<String>) {
    let mut trial = Trial::start(database, old_program.as_deref());
    load::define_jobs(&trial.cluster);
    let began = now_millis();
    if old_program.is_some() {
        trial.endure(seed + 1000, 0, |trial| trial.upgrade_schedulers());
        trial.endure(seed + 2000, fault_count / 3, |trial| trial.upgrade_agent(0));
    }
    load::define_newer_jobs(&trial.cluster, &trial.registry.image("base"));
    let newer_began = now_millis();
    if old_program.is_some() {
        trial.endure(seed + 3000, fault_count / 3, |trial| [1, 2].map(|index| trial.upgrade_agent(index)));
    }
    trial.endure(seed, fault_count - trial.faults.values().sum::<usize>(), |_| ());
    let ended = now_millis();

    let evidence = trial.wind_down();
    evidence.no_attempt_started_twice_or_unrecorded();
    assert!(!trial.acknowledged.is_empty());
    evidence.requests_were_kept("requested", &trial.acknowledged);
    for (jobs, from) in [(&SCHEDULED[..], began), (&NEWER_SCHEDULED, newer_began)] {
        for (job, period_ms) in jobs {
            evidence.every_time_is_there_once(job, *period_ms, from..=ended);
            evidence.every_shard_ran_to_its_end(job);
        }
    }
    for job in ["requested", "consumer"] {
        evidence.every_shard_ran_to_its_end(job);
    }
    evidence.each_run_led_to_one_of("producer", "consumer");
    for job in ["exclusive", "exclusive-service", "rolled", "licensed"] {
        assert_eq!(evidence.overlaps(job), 0, "two live copies of {job}");
        evidence.tokens_only_grew(job);
    }
    let logs = trial.cluster.schedulers.iter().map(|scheduler| scheduler.server.log());
    let takeovers: usize = logs.map(|log| log.matches("leading with epoch").count()).sum();
    println!("seed {seed}: {fault_count} faults in {} s: {:?}", (ended - began) / 1000, trial.faults);
    println!(
        "{takeovers} takeovers, {} requests acknowledged, {}",
        trial.acknowledged.len(),
        evidence.summary()
    );
    println!("second copies of the service that is not exclusive: {}", evidence.overlaps("service"));
}

impl Trial {
    fn start(database: Option<Kind>, old_program: Option<&str>) -> Self {
        let network = Network::enter(AGENTS.end as u8 + if database.is_some() { 1 } else { 3 });
        let (machines, mut registry) = (Machines::enter(), Registry::start());
        registry.move_to(HUB_ADDRESS);
        let backend = Backend::start(database, &network.hosts[AGENTS.end..]);
        let (mut cluster, program) = (backend.empty_cluster(SETTINGS), old_program.unwrap_or(BINARY));
        for host in SCHEDULERS {
            machines.prepare(&mut cluster, host, &format!("scheduler{host}"), program);
            cluster.add_scheduler(network.hosts[host]);
        }
        for (host, name) in AGENTS.zip(AGENT_NAMES) {
            machines.prepare(&mut cluster, host, &format!("agent-{name}"), program);
        }
        let (acknowledged, faults) = Default::default();
        let mut trial = Self { cluster, backend, registry, machines, network, acknowledged, faults };
        for index in 0..AGENTS.len() {
            trial.add_agent(index, old_program.is_none());
        }
        trial
    }

    fn add_agent(&mut self, index: usize, is_current: bool) {
        let [authority, folder] =
            [self.registry.path("own-ca.pem"), self.cluster.path("")].map(|path| path.display().to_string());
        let flags = ["--cpu", "3", "--memory-mb", "8192", "--ca-file", &authority, "--allow-mount", &folder];
        self.machines.choose(&mut self.cluster, AGENTS.start + index);
        let known = if is_current { &flags[..] } else { &flags[..6] };
        self.cluster.add_agent(self.network.hosts[AGENTS.start + index], AGENT_NAMES[index], known);
    }

    /// Clients call all the while, also during what comes `afterwards`.
    fn endure<T>(&mut self, seed: u64, fault_count: usize, afterwards: impl FnOnce(&mut Self) -> T) {
        let apis = Vec::from_iter(self.cluster.schedulers.iter().map(|scheduler| scheduler.api.clone()));
        let is_over = &AtomicBool::new(false);
        std::thread::scope(|scope| {
            let clients = Vec::from_iter(
                apis.iter().map(|api| scope.spawn(move || load::submit_until(api, seed, is_over))),
            );
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                let Self { cluster, backend, machines, network, faults, .. } = self;
                Nemesis { network, machines, backend, cluster }.run(seed, fault_count, faults);
                self.backend.wait_until_serving();
                afterwards(self);
            }));
            is_over.store(true, Ordering::SeqCst);
            self.acknowledged.extend(clients.into_iter().flat_map(|client| client.join().unwrap()));
            outcome.unwrap();
        });
    }

    /// In the manual's order: the standbys, and then the leader.
    fn upgrade_schedulers(&mut self) {
        let leader = self.cluster.leader();
        for index in SCHEDULERS.filter(|index| *index != leader).chain([leader]) {
            self.machines.install(index, BINARY);
            self.cluster.schedulers[index].server.end(Signal::TERM);
            self.cluster.restart_scheduler(index);
        }
    }

    fn upgrade_agent(&mut self, index: usize) {
        let path = format!("/api/v1/agents/{}/drain", AGENT_NAMES[index]);
        wait_until("the drain", || self.call("POST", &path, Value::Null)["attempts"] == 0);
        self.machines.install(AGENTS.start + index, BINARY);
        self.cluster.agents[index].end(Signal::TERM);
        self.add_agent(index, true);
        self.cluster.agents.swap_remove(index);
        self.call("DELETE", &path, Value::Null);
    }

    /// Tries until it is answered.
    fn call(&self, method: &str, path: &str, body: Value) -> Value {
        wait_for(path, || try_call(&self.cluster.schedulers[0].api, method, path, body.clone()))
    }

    /// Ends the schedules and the services, and waits until every run has ended and is in a history.
    fn wind_down(&self) -> Evidence {
        for (job, _) in SCHEDULED.iter().chain(&NEWER_SCHEDULED) {
            let path = format!("/api/v1/jobs/{job}");
            let mut definition = self.call("GET", &path, Value::Null);
            definition["every"] = "10000d".into();
            // Each takeover adds a run to catch up, so a long test leaves many of these waiting.
            definition["command"] = definition["command"].as_str().unwrap().replace("sleep ", "true ").into();
            self.call("PUT", &path, definition);
        }
        wait_for("a last version", || load::change_rolled(&self.cluster.schedulers[0].api, "last"));
        wait_until("its rollout", || {
            self.call("GET", "/api/v1/jobs/rolled/rollout", Value::Null)["state"] == "done"
        });
        for job in SERVICES {
            self.call("POST", &format!("/api/v1/jobs/{job}/disable"), Value::Null);
        }
        let count = |state| {
            self.call("GET", &format!("/api/v1/run-count?state={state}"), Value::Null)["count"].clone()
        };
        println!("runs still waiting at the end: {}", count("pending"));
        wait_until("every run to end", || {
            ["blocked", "pending", "running"].into_iter().all(|state| count(state) == 0)
        });
        // Runs go to the history in order, so one more shows when the rest are there.
        let last = self.call("POST", "/api/v1/jobs/requested/runs", json!({}));
        wait_for("the histories", || {
            Some(Evidence::gather(&self.cluster, &self.backend))
                .filter(|evidence| evidence.has_run(last["id"].as_str().unwrap()))
        })
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        let get = |path: &str| try_call(&self.cluster.schedulers[0].api, "GET", path, Value::Null);
        for state in ["blocked", "pending", "running"].into_iter().filter(|_| std::thread::panicking()) {
            let page = get(&format!("/api/v1/runs?limit=5&state={state}")).unwrap_or_default();
            for run in page["items"].as_array().into_iter().flatten() {
                let whole = get(&format!("/api/v1/runs/{}", id_of(run))).unwrap_or_default();
                let last_attempt = whole["shards"][0]["attempts"].as_array().and_then(|all| all.last());
                eprintln!("{state}: {} {} {last_attempt:?}", run["jobName"], whole["reason"]);
            }
        }
    }
}
