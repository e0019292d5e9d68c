//! Steady requests through a real Traefik, while the service behind it changes.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use belfry_test_servers::{Server, free_port};
use rustix::process::Signal;
use serde_json::json;

use super::{answers, endpoints, wait_for_rollout, web, with};
use crate::support::*;

/// Ends the requests even if the test fails.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// It asks one scheduler, and repeats no request, so that a retry cannot hide a replica that has gone.
fn start_traefik(program: &str, cluster: &Cluster, scheduler: &Api) -> (Server, Api) {
    let routes =
        json!({ "http": { "routers": { "web": { "rule": "PathPrefix(`/`)", "service": "web@http" } } } });
    let port = free_port();
    let config = json!({
        "global": { "checkNewVersion": false, "sendAnonymousUsage": false },
        "entryPoints": { "web": { "address": format!("127.0.0.1:{port}") } },
        "providers": {
            "providersThrottleDuration": "100ms",
            "file": { "filename": cluster.file("routes.yml", &routes.to_string()) },
            "http": {
                "endpoint": format!("{}/api/v1/jobs/web/endpoints?format=traefik", scheduler.url),
                "headers": { "Authorization": format!("Bearer {}", scheduler.token) },
                "pollInterval": "200ms",
                "pollTimeout": "20s",
            },
        },
    });
    let mut command = Command::new(program);
    command.arg(format!("--configFile={}", cluster.file("traefik.yml", &config.to_string()))).env_clear();
    let (mut server, front) = (
        Server::new(command, &cluster.path("traefik.log"), Signal::KILL),
        Api::new(&format!("http://127.0.0.1:{port}")),
    );
    server.start();
    server.wait_until_ready(|| front.request("GET", "/").send().is_ok_and(|answer| answer.status() == 200));
    (server, front)
}

#[test]
fn no_request_fails_through_updates_a_drain_and_a_change_of_leader() {
    let program = std::env::var("BELFRY_TEST_TRAEFIK");
    needs!(program.is_ok(), "Traefik in BELFRY_TEST_TRAEFIK");
    let zookeeper = zookeeper!();
    let mut cluster = Cluster::start(&zookeeper, 2, 0, &["local_agent=false"]);
    for (name, zone) in [("a", "zone=east"), ("b", "zone=west"), ("c", "zone=west")] {
        cluster.add_agent(Host::LOCAL, name, &["--label", zone]);
    }
    let api = cluster.schedulers[1].api.clone();
    let [first, second, broken, third] =
        [("v1", "1m"), ("v2", "1m"), ("broken", "3s"), ("v3", "1m")].map(|(version, deadline)| {
            with(
                web(&cluster, version, 4),
                json!({ "spreadBy": "zone", "update": { "stopDelay": "2s", "deadline": deadline } }),
            )
        });
    let agents =
        || Vec::from_iter(endpoints(&api).into_iter().map(|own| own["agent"].as_str().unwrap().to_owned()));
    api.put_job("web", first);
    wait_for_rollout(&api, "done");
    assert_eq!(agents().iter().filter(|agent| *agent == "a").count(), 2);
    let (_traefik, front) = start_traefik(&program.unwrap(), &cluster, &api);

    let is_over = AtomicBool::new(false);
    let replies = std::thread::scope(|threads| {
        let stop = StopOnDrop(&is_over);
        let requests = threads.spawn(|| {
            let mut replies = BTreeSet::new();
            while !is_over.load(Ordering::Relaxed) {
                replies.insert(front.call("GET", "/", ""));
                std::thread::sleep(Duration::from_millis(10));
            }
            replies
        });
        api.put_job("web", second);
        wait_for_rollout(&api, "done");
        api.put_job("web", broken);
        wait_for_rollout(&api, "rolledBack");

        api.post("/api/v1/agents/a/drain");
        wait_until("the agent to be empty", || {
            assert!(
                endpoints(&api).iter().filter(|own| own["healthy"] == true).count() >= 4,
                "a drain starts first"
            );
            api.get("/api/v1/agents/a")["attempts"] == 0
        });

        api.put_job("web", third);
        wait_until("the middle of the rollout", || api.get("/api/v1/jobs/web/rollout")["updated"] == 2);
        assert_eq!(cluster.end_leader(Signal::KILL), 0);
        wait_for_rollout(&api, "done");
        drop(stop);
        requests.join().unwrap()
    });
    assert_eq!(Vec::from_iter(replies), ["v1", "v2", "v3"].map(|version| (200, version.to_owned())));
    assert_eq!(answers(&api), ["v3"; 4]);

    api.ok("DELETE", "/api/v1/agents/a/drain", json!(null));
    wait_until("the zones to be even again", || {
        let agents = agents();
        agents.len() == 4 && agents.iter().filter(|agent| *agent == "a").count() == 2
    });
}
