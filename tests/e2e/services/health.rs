//! Ports, endpoints and health checks.

use std::collections::BTreeSet;

use rustix::process::Signal;
use serde_json::json;

use super::{answers, endpoints, wait_for_rollout, web, with};
use crate::support::*;

#[test]
fn an_unhealthy_replica_gets_no_traffic_is_named_and_is_restarted() {
    let (mut belfry, receiver) = (Belfry::start(&["agent_ports=24000-24099"]), Receiver::start(200, ""));
    let rule = json!({ "type": "WEBHOOK", "props": { "webhook.url": receiver.url }, "on": ["failed"] });
    belfry.ok("PUT", "/api/v1/alerts/ops", rule);
    let job = with(
        web(&belfry, "v1", 4),
        json!({ "ports": ["http", "admin-ui"], "healthCheck": { "failures": 10 } }),
    );
    belfry.put_job("web", job);
    wait_for_rollout(&belfry, "done");
    let first = belfry.get("/api/v1/jobs/web/endpoints");
    let ports = endpoints(&belfry)
        .into_iter()
        .flat_map(|own| ["http", "admin-ui"].map(|name| own["ports"][name].as_u64()));
    let ports = BTreeSet::from_iter(ports.flatten().filter(|port| (24_000..24_100).contains(port)));
    assert_eq!((ports.len(), answers(&belfry)), (8, vec!["v1".to_owned(); 4]));
    belfry.crash_and_restart();
    assert_eq!(belfry.get("/api/v1/jobs/web/endpoints"), first);

    let changed = std::thread::scope(|threads| {
        let path =
            format!("/api/v1/jobs/web/endpoints?wait=25s&version={}", first["version"].as_str().unwrap());
        let api = Api::clone(&belfry);
        let waiting = threads.spawn(move || api.get(&path));
        belfry.file("sick-2", "");
        waiting.join().unwrap()
    });
    assert_eq!(
        (&changed["items"][2]["healthy"], &changed["items"][1]["healthy"]),
        (&json!(false), &json!(true))
    );
    let traefik = belfry.get("/api/v1/jobs/web/endpoints?format=traefik");
    assert_eq!(traefik["http"]["services"]["web"]["loadBalancer"]["servers"].as_array().unwrap().len(), 3);
    let prometheus = belfry.get("/api/v1/jobs/web/endpoints?format=prometheus&port=admin-ui");
    assert_eq!(prometheus[0]["targets"][0], format!("127.0.0.1:{}", first["items"][0]["ports"]["admin-ui"]));

    let said = "GET /healthz got HTTP 500: the disk is full";
    let alert = wait_for("an alert", || {
        belfry.get("/api/v1/notifications")["items"][0]["message"].as_str().map(str::to_owned)
    });
    let expected =
        format!("Service 'web' (3 of 4 healthy) restarts a replica: shard 2 failed 10 health checks: {said}");
    assert!(alert.starts_with(&expected), "{alert}");
    let problem = format!("3 of 4 healthy; shard 2: {said}");
    wait_until("explain to say so", || belfry.explain("web")["message"] == problem);
    assert_eq!(belfry.get("/api/v1/overview")["attention"][0]["message"], problem);
    assert!(success(belfry.cli(&["jobs"])).contains("failing, 3 of 4 healthy"));
    assert!(
        belfry
            .call("GET", "/metrics", "")
            .1
            .contains(r#"belfry_job_replicas_healthy{job_name="web",group=""} 3"#)
    );
    let run = belfry.run(id_of(&belfry.runs("job=web")[0]));
    assert_eq!(run["shards"][2]["attempts"][0]["reason"]["code"], "unhealthy");

    std::fs::remove_file(belfry.path("sick-2")).unwrap();
    wait_until("all to be healthy", || answers(&belfry).len() == 4);
    assert_eq!(Vec::from_iter(belfry.marks().iter().filter(|mark| mark.starts_with("stop"))), ["stop 2 v1"]);
}

#[test]
fn a_tcp_check_passes_once_the_port_is_open() {
    let belfry = Belfry::start(&[]);
    let command = format!("{}; exec /usr/bin/python3 {}", belfry.gate(), belfry.path("server.py").display());
    let mut job = with(web(&belfry, "v1", 1), json!({ "command": command }));
    job["healthCheck"] = json!({ "tcp": "http", "every": "100ms", "startPeriod": "1m" });
    belfry.put_job("web", job);
    wait_until("a refusal", || {
        belfry.explain("web")["message"].as_str().unwrap_or_default().contains("Connection refused")
    });
    assert_eq!(endpoints(&belfry)[0]["healthy"], false);
    belfry.open_gate();
    wait_until("it to be healthy", || answers(&belfry) == ["v1"]);
}

#[test]
fn a_replica_dies_with_its_agent_so_that_a_proxy_finds_its_port_closed() {
    let mut belfry = Belfry::start(&[]);
    belfry.put_job("web", web(&belfry, "v1", 1));
    wait_for_rollout(&belfry, "done");
    let port = endpoints(&belfry)[0]["ports"]["http"].as_u64().unwrap() as u16;
    let agent = belfry.agent_pid().unwrap();
    // Or it would start another agent, which clears up.
    belfry.end(Signal::KILL);
    signal(agent, Signal::KILL);
    wait_until("the port to close", || std::net::TcpStream::connect(("127.0.0.1", port)).is_err());
    belfry.restart();
}

#[test]
fn prometheus_discovers_the_replicas() {
    needs!(succeeds("prometheus --version"), "Debian's prometheus");
    let belfry = Belfry::start(&[]);
    belfry.put_job("web", web(&belfry, "v1", 2));
    wait_for_rollout(&belfry, "done");
    let discovery = json!({
        "url": format!("{}/api/v1/jobs/web/endpoints?format=prometheus", belfry.url),
        "authorization": { "type": "Bearer", "credentials": belfry.with_token("prometheus", json!({ "role": "guest" })).token },
    });
    let config = json!({ "scrape_configs": [{ "job_name": "web", "http_sd_configs": [discovery] }] });
    let mut check = std::process::Command::new("promtool");
    check.args([
        "check",
        "service-discovery",
        "--timeout=3s",
        &belfry.file("prometheus.yml", &config.to_string()),
        "web",
    ]);
    check.env("no_proxy", "*");
    let found = success(check);
    for endpoint in endpoints(&belfry) {
        assert!(found.contains(&format!("127.0.0.1:{}", endpoint["ports"]["http"])), "{found}");
    }
}

#[test]
fn fields_that_cannot_work_are_refused() {
    let belfry = Belfry::start(&[]);
    for (changes, detail) in [
        (json!({ "ports": ["8080"] }), "ports: \"8080\" is not a name"),
        (json!({ "ports": ["http", "HTTP"] }), "two of them would be in BELFRY_PORT_HTTP"),
        (json!({ "ports": ["web"] }), "healthCheck.port: 'http' is not one of the names in ports"),
        (json!({ "network": "none" }), "cannot be reached with network: none"),
        (json!({ "healthCheck": { "tcp": true } }), "exactly one of http, tcp and command"),
        (json!({ "healthCheck": { "http": "healthz" } }), "must be a path such as /healthz"),
        (json!({ "healthCheck": { "failures": 0 } }), "healthCheck.failures"),
        (json!({ "every": "1m" }), "healthCheck: is for a service"),
        (json!({ "every": "1m", "healthCheck": null }), "update: needs canary"),
        (json!({ "update": { "canary": 3 } }), "is more than shardingTotalCount"),
        (
            json!({ "update": { "maxUnavailable": 0 }, "exclusive": true }),
            "which exclusive, gang and uses rule out",
        ),
    ] {
        let (status, said) = belfry.refused("PUT", "/api/v1/jobs/web", with(web(&belfry, "v1", 2), changes));
        assert!(status == 400 && said.contains(detail), "{said}");
    }
}
