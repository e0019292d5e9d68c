//! Agents borrowed from Nomad. `platforms.rs` has what jobs do there.

use belfry_test_servers::{Cut, Proxy, free_port};
use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

macro_rules! needs_nomad {
    () => {
        needs!(Platform::Nomad.is_available(), "a Nomad at NOMAD_ADDR")
    };
}

fn wait_until_all_is_returned(nomad: &Nomad, api: &Api) {
    wait_until("every agent to be returned", || {
        nomad.list("jobs", "ID").is_empty()
            && nomad.live_allocations() == 0
            && api.get("/api/v1/agents")["items"] == json!([])
    });
    assert_eq!(nomad.list("vars", "Path"), [""; 0]);
}

#[track_caller]
fn wait_for_reason(api: &Api, job: &str, said: &str) {
    let message = || api.explain(job)["message"].as_str().unwrap_or_default().to_owned();
    wait_until(said, || message().contains(said));
}

#[test]
fn a_burst_borrows_agents_up_to_the_limit_and_they_are_returned() {
    needs_nomad!();
    let sizes = [
        "nomad_agent_cpu=0.5",
        "nomad_agent_memory_mb=300",
        "nomad_max_agents=3",
        "nomad_idle_timeout=1s",
        "nomad_agent_labels=pool=nomad",
    ];
    let belfry = Platform::Nomad.start(&sizes);
    let nomad = belfry.nomad.as_ref().unwrap();
    let command = format!("{}; {}", belfry.mark("$BELFRY_AGENT"), belfry.gate());
    belfry.put_job("job", json!({ "command": command, "cpuCount": 0.25, "memoryMB": 100, "overlap": "allow", "constraints": { "pool": "nomad" } }));
    let ids: Vec<_> = (0..40).map(|_| belfry.submit("job")).collect();
    belfry.wait_for_marks(6);
    wait_for_reason(&belfry, "job", "nomad_max_agents (3) is reached");
    let jobs = nomad.list("jobs", "ID");
    let job = nomad.get(&format!("job/{}", jobs[0]));
    let resources = &job["TaskGroups"][0]["Tasks"][0]["Resources"];
    assert_eq!((jobs.len(), &resources["CPU"], &resources["MemoryMB"]), (3, &json!(25), &json!(300)));
    assert_eq!(belfry.agent()["total"], json!({ "cpuCount": 0.5, "memoryMB": 300 }));
    assert!(!job.to_string().contains(&std::fs::read_to_string(belfry.path("data/agent-token")).unwrap()));
    belfry.open_gate();
    assert!(ids.iter().all(|id| attempt_states(&belfry.finished(id), 0) == ["succeeded"]));
    wait_until_all_is_returned(nomad, &belfry);
}

#[test]
fn a_new_leader_takes_over_the_agents_and_returns_them() {
    needs_nomad!();
    let (zookeeper, nomad) = (zookeeper!(), Nomad::new_namespace());
    let mut cluster =
        Cluster::empty(&zookeeper.address.to_string(), &["zk_session_timeout=2s", "nomad_idle_timeout=2s"]);
    cluster.settings.extend(nomad.settings().into_iter().chain([for_remote_agents(&cluster)]));
    for _ in 0..2 {
        cluster.add_scheduler(Host::LOCAL);
    }
    let command = format!("{}; {}", cluster.mark("$$"), cluster.gate());
    cluster
        .api()
        .put_job("job", json!({ "command": command, "cpuCount": 2, "shardingTotalCount": 2, "gang": true }));
    let id = cluster.api().submit("job");
    cluster.wait_for_marks(2);
    let jobs = nomad.list("jobs", "ID");
    // As if the leader died between storing an agent's token and adding its job.
    let path = format!("/v1/var/nomad/jobs/{}x?namespace={}", jobs[0], nomad.namespace);
    nomad.api.ok("PUT", &path, json!({ "Items": { "token": "left" } }));
    cluster.end_leader(Signal::KILL);
    wait_until("the left-over to go", || nomad.list("vars", "Path").len() == 2);
    assert_eq!(nomad.list("jobs", "ID"), jobs);
    cluster.open_gate();
    assert_eq!(attempt_states(&cluster.api().finished(&id), 1), ["succeeded"]);
    wait_until_all_is_returned(&nomad, &cluster.api());
}

#[test]
fn explain_says_why_nomad_gives_no_agent() {
    needs_nomad!();
    for (setting, job, said) in [
        ("nomad_agent_memory_mb=9000000", json!({}), "Nomad is full: no node has enough memory"),
        ("nomad_agent_memory_mb=100", json!({}), "are too small"),
        ("nomad_agent_labels=zone=a", json!({ "zone": "b" }), "would not have zone=b"),
        ("remote_binary=/no/such/belfry", json!({}), "'/no/such/belfry' (remote_binary)"),
        ("nomad_namespace=absent", json!({}), "namespace 'absent'"),
        (&format!("nomad_url=http://127.0.0.1:{}", free_port()), json!({}), "Nomad cannot be reached"),
    ] {
        let belfry = Platform::Nomad.start(&[setting]);
        belfry.put_job("job", json!({ "command": "true", "constraints": job }));
        let id = belfry.submit("job");
        wait_for_reason(&belfry, "job", said);
        belfry.post(&format!("/api/v1/runs/{id}/cancel"));
        wait_until_all_is_returned(belfry.nomad.as_ref().unwrap(), &belfry);
    }
}

#[test]
fn the_token_is_sent_and_a_job_whose_answer_was_lost_is_not_added_twice() {
    needs_nomad!();
    let proxy =
        Proxy::start(std::env::var("NOMAD_ADDR").unwrap().rsplit(':').next().unwrap().parse().unwrap());
    let token = "7a1e2b3c-0000-4000-8000-000000000001";
    proxy.cut_at(format!("x-nomad-token: {token}").as_bytes(), Cut::Request);
    let belfry = Platform::Nomad
        .start(&[&format!("nomad_url=http://127.0.0.1:{}", proxy.port), &format!("nomad_token={token}")]);
    wait_until("a call with the token", || proxy.has_cut());
    proxy.cut_at(b"PUT /v1/jobs", Cut::Answer);
    belfry.put_job("job", json!({ "command": "echo ok" }));
    assert_eq!(belfry.output_of("job"), "ok\n");
    assert!(proxy.has_cut() && !belfry.log_text().contains(token));
    assert_eq!(belfry.nomad.as_ref().unwrap().list("jobs", "ID").len(), 1);
}

#[test]
fn agents_are_still_returned_after_a_restore() {
    needs_nomad!();
    let mut belfry = Platform::Nomad.start(&[]);
    belfry.put_job("job", json!({ "command": "true" }));
    belfry.run_to_end("job");
    belfry.end(Signal::TERM);
    success(belfry.subcommand(&["backup", "copy"]));
    success(belfry.subcommand(&["restore", "copy", "--replace", "--resume"]));
    belfry.settings.push("nomad_idle_timeout=1s".into());
    belfry.restart();
    wait_until_all_is_returned(belfry.nomad.as_ref().unwrap(), &belfry);
    assert!(!belfry.log_text().contains("is lost"));
}
