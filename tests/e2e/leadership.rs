//! Several schedulers on one ZooKeeper.

use std::collections::BTreeSet;

use belfry_common::time::now_millis;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

/// Waits for a time after now to run, then checks that each ran at most once and that none is missing.
pub fn assert_fires_on(cluster: &Cluster, job: &str, period_ms: i64) {
    let now = now_millis();
    let times = || cluster.marks().iter().map(|mark| millis(&json!(mark))).collect::<Vec<_>>();
    wait_until("a new fire", || times().iter().any(|time| *time > now));
    let api = cluster.api();
    let runs = wait_for("the runs so far to end", || {
        let runs: Vec<_> = api
            .assert_each_time_once(job, period_ms)
            .into_iter()
            .filter(|run| millis(&run["scheduledAt"]) <= now)
            .collect();
        runs.iter().all(|run| !run["endedAt"].is_null()).then_some(runs)
    });
    let mut marked: Vec<_> =
        times().into_iter().filter(|time| (millis(&runs[0]["scheduledAt"])..=now).contains(time)).collect();
    marked.sort_unstable();
    let ran: Vec<_> =
        runs.iter().filter(|run| run["state"] != "skipped").map(|run| millis(&run["scheduledAt"])).collect();
    assert_eq!(marked, ran);
}

pub fn epoch(cluster: &Cluster) -> u64 {
    cluster.api().get("/api/v1/cluster")["epoch"].as_u64().unwrap()
}

#[test]
fn s1_a_new_leader_adopts_running_tasks() {
    let zookeeper = zookeeper!();
    let mut cluster = Cluster::start(&zookeeper, 2, 0, &[]);
    // Told of one scheduler only, it must learn of the other.
    cluster.add_agent(Host::LOCAL, "a", &["--join", &cluster.schedulers[0].api.url.clone()]);
    let command = format!("{}; echo started; exec sleep 600", cluster.mark("$$"));
    cluster.api().put_job(
        "service",
        json!({ "command": command, "jobExecutionType": "DAEMON", "shardingTotalCount": 3 }),
    );
    let pids = cluster.wait_for_marks(3);
    for how in [Signal::KILL, Signal::TERM] {
        let before = epoch(&cluster);
        let old = cluster.end_leader(how);
        assert!(epoch(&cluster) > before);
        assert_eq!(cluster.wait_for_agent("a", "ready")["attempts"], 3);
        cluster.restart_scheduler(old);
        let standby = &cluster.schedulers[old].api;
        let runs = standby.runs("job=service");
        let id = runs[0]["id"].as_str().unwrap();
        wait_until("the shards to show as running", || {
            (0..3).all(|shard| attempt_states(&standby.run(id), shard) == ["running"])
        });
        assert_eq!((runs.len(), standby.log(id, "shard=2").as_str()), (1, "started\n"));
        assert!(cluster.marks() == pids && pids.iter().all(is_alive));
    }
}

#[test]
fn a_leader_whose_process_has_ended_is_replaced_before_its_timeout() {
    let zookeeper = zookeeper!();
    let mut cluster = Cluster::start(&zookeeper, 2, 0, &["election_timeout=1h"]);
    cluster.wait_until_watched();
    cluster.end_leader(Signal::KILL);
    wait_until("the reason", || cluster.schedulers[1].server.log().contains("has ended, and was deposed"));
}

#[test]
fn s2_no_time_is_lost_or_doubled_when_the_leader_is_killed_around_it() {
    let zookeeper = zookeeper!();
    let mut cluster = Cluster::start(&zookeeper, 2, 1, &["zk_session_timeout=2s"]);
    cluster
        .api()
        .put_job("tick", json!({ "command": cluster.mark("$BELFRY_SCHEDULED_AT"), "cron": "0/2 * * * * ?" }));
    cluster.wait_for_marks(1);
    // The commit and the launch fall within a few milliseconds after the time.
    for offset_ms in [-20, 0, 2, 5, 50] {
        let leader = cluster.leader();
        let moment = (now_millis() + 100) / 2000 * 2000 + 2000 + offset_ms;
        std::thread::sleep(std::time::Duration::from_millis((moment - now_millis()) as u64));
        cluster.schedulers[leader].server.end(Signal::KILL);
        assert_fires_on(&cluster, "tick", 2000);
        cluster.restart_scheduler(leader);
    }
}

#[test]
fn s3_overlap_is_prevented_across_a_change_of_leader() {
    let zookeeper = zookeeper!();
    let mut cluster = Cluster::start(&zookeeper, 2, 1, &[]);
    let command = format!("{}; {}; {}", cluster.mark("start"), cluster.gate(), cluster.mark("end"));
    cluster.api().put_job("slow", json!({ "command": command, "cron": "0/2 * * * * ?", "overlap": "skip" }));
    cluster.wait_for_marks(1);
    cluster.end_leader(Signal::KILL);
    let (api, now) = (cluster.api(), now_millis());
    let is_later_overlap = |run: &Value| {
        run["reason"]["code"] == "overlap"
            && millis(&run["scheduledAt"]) + 2000 * run["count"].as_i64().unwrap() > now + 2000
    };
    wait_until("the new leader to pass a time over", || {
        api.runs("job=slow&state=skipped").iter().any(is_later_overlap)
    });
    assert_eq!(cluster.marks(), ["start"]);
    cluster.open_gate();
    assert_eq!(cluster.wait_for_marks(4)[..4], ["start", "end", "start", "end"]);
    assert_eq!(api.assert_each_time_once("slow", 2000)[0]["state"], "succeeded");
}

#[test]
fn s17_a_frozen_leader_launches_nothing_and_rejoins_as_a_standby() {
    let zookeeper = zookeeper!();
    let cluster = Cluster::start(&zookeeper, 2, 1, &[]);
    let [first, second] = [0, 1].map(|index| &cluster.schedulers[index]);
    first.api.put_job("tick", json!({ "command": cluster.mark("$BELFRY_SCHEDULED_AT"), "every": "1s" }));
    cluster.wait_for_marks(1);
    first.server.signal(Signal::STOP);
    // A read through the standby outlasts the change.
    assert_eq!(second.api.get("/api/v1/jobs/tick")["every"], "1s");
    assert_fires_on(&cluster, "tick", 1000);
    let led_with = epoch(&cluster);
    first.server.signal(Signal::CONT);
    assert_eq!(first.api.get("/api/v1/cluster")["role"], "standby");
    wait_until("it to follow", || cluster.status(0).is_some_and(|status| status["leader"] == second.api.url));
    assert_fires_on(&cluster, "tick", 1000);
    assert_eq!((cluster.leader(), epoch(&cluster)), (1, led_with));
}

#[test]
fn s17_jobs_fire_again_after_each_outage_of_zookeeper() {
    let mut zookeeper = zookeeper!();
    let cluster = Cluster::start(&zookeeper, 2, 1, &["zk_session_timeout=2s"]);
    let api = cluster.api();
    api.put_job("tick", json!({ "command": cluster.mark("$BELFRY_SCHEDULED_AT"), "every": "1s" }));
    cluster.wait_for_marks(1);
    for _ in 0..3 {
        zookeeper.server.stop();
        // Said only once a new session has been tried for the whole timeout.
        wait_until("the outage to be explained", || {
            let (status, said) = api.call("PUT", "/api/v1/jobs/refused", r#"{"command":"true"}"#);
            assert_eq!(status, 503);
            said.contains("there is no leader: cannot reach ZooKeeper")
        });
        assert_eq!(api.call("GET", "/healthz", "").0, 503);
        zookeeper.restart();
        assert_fires_on(&cluster, "tick", 1000);
        assert_eq!(api.call("GET", "/api/v1/jobs/refused", "").0, 404);
    }
}

#[test]
fn a_standby_answers_as_the_leader_does() {
    let zookeeper = zookeeper!();
    let mut cluster = Cluster::start(&zookeeper, 2, 0, &["guest_password=look"]);
    let [leader, standby] = [0, 1].map(|index| cluster.schedulers[index].api.clone());
    cluster.add_agent(Host::LOCAL, "a", &["--join", &standby.url, "--token-file", "scheduler1/agent-token"]);
    let status = standby.get("/api/v1/cluster");
    assert_eq!(
        (&status["role"], &status["leader"], &status["epoch"]),
        (&json!("standby"), &json!(leader.url), &json!(epoch(&cluster)))
    );
    assert_eq!(status["schedulers"].as_array().unwrap().len(), 2);

    let standby = standby.login("root", PASSWORD).unwrap();
    standby.put_job("报表", json!({ "command": format!("echo first; {}; echo second", cluster.gate()) }));
    let id = standby.submit("报表");
    let mut followed = standby.request("GET", &format!("/api/v1/runs/{id}/logs?follow=true")).send().unwrap();
    let mut first = [0; 6];
    std::io::Read::read_exact(&mut followed, &mut first).unwrap();
    cluster.open_gate();
    assert_eq!((&first, std::io::read_to_string(followed).unwrap().as_str()), (b"first\n", "second\n"));
    for (method, path, body) in [
        ("GET", "/api/job/jobs/报表", ""),
        ("POST", "/api/job/register", "{jobName: x}"),
        ("PUT", "/api/v1/jobs/bad", r#"{"cron":"x"}"#),
        ("GET", "/api/v1/nothing", ""),
    ] {
        assert_eq!(standby.call(method, path, body), leader.call(method, path, body));
    }
    assert_eq!(standby.login("guest", "look").unwrap().call("DELETE", "/api/v1/jobs/报表", "").0, 403);
    assert_eq!(Api::new(&standby.url).call("GET", "/api/v1/jobs", "").0, 401);
}

#[test]
fn without_a_shared_database_a_new_leader_shows_the_recent_runs() {
    let zookeeper = zookeeper!();
    let mut cluster = Cluster::start(&zookeeper, 2, 1, &[]);
    let api = cluster.api();
    api.put_job("job", json!({ "command": "echo $BELFRY_RUN_ID" }));
    let ids: Vec<_> = (0..25).map(|_| api.submit("job")).collect();
    api.finished(&ids[24]);
    cluster.end_leader(Signal::TERM);
    cluster.wait_for_agent("a", "ready");
    let api = cluster.api();
    let listed: BTreeSet<_> =
        api.runs("job=job").iter().map(|run| run["id"].as_str().unwrap().to_owned()).collect();
    assert!(ids[5..].iter().all(|id| listed.contains(id)));
    assert_eq!(
        (&api.get("/api/v1/runs")["partial"], api.log(&ids[5], "")),
        (&json!(true), format!("{}\n", ids[5]))
    );
}

#[test]
fn it_keeps_to_its_own_nodes_and_does_not_lead_beside_elasticjob() {
    let zookeeper = zookeeper!();
    let nodes = Nodes::of(&zookeeper);
    let rival = "/shared/ha/election/_c_0-lock-0000000000";
    nodes.put(rival, "");
    let mut cluster = Cluster::empty(&zookeeper.address.to_string(), &["zk_namespace=shared"]);
    cluster.add_scheduler_without_waiting(Host::LOCAL);
    let api = cluster.schedulers[0].api.clone();
    let is_held_back =
        || api.call("GET", "/healthz", "").1.contains("an ElasticJob scheduler holds /shared/ha/election");
    wait_until("the reason", is_held_back);
    assert_eq!(nodes.children("/shared/belfry").unwrap(), ["election"]);
    nodes.delete(rival);
    cluster.wait_until_healthy(0);
    cluster.api().put_job("job", json!({ "command": "true" }));
    assert_eq!(
        ["/", "/shared"].map(|path| nodes.children(path).unwrap()),
        [["shared", "zookeeper"], ["belfry", "ha"]]
    );
    assert!(cluster.schedulers[0].server.log().contains("zk_digest is not set"));
    nodes.put(rival, "");
    wait_until("it to step down", is_held_back);
}

#[test]
fn a_digest_keeps_others_out() {
    let zookeeper = zookeeper!();
    let mut cluster = Cluster::start(&zookeeper, 2, 0, &["zk_digest=belfry:hunter2"]);
    assert_eq!(
        Nodes::of(&zookeeper).children("/elasticjob-cloud/belfry/store"),
        Err(zookeeper_client::Error::NoAuth)
    );
    assert!(!cluster.schedulers[0].server.log().contains("zk_digest"));
    cluster.settings.push("zk_digest=belfry:wrong".into());
    let said = refusal(cluster.command(Host::LOCAL, 2, &["scheduler", "--set", "http_port=0"]));
    assert!(said.contains("zk_digest: ZooKeeper refuses access") && !said.contains("wrong"), "{said}");
}

#[test]
fn a_full_store_answers_429_until_there_is_capacity() {
    let zookeeper = zookeeper!();
    let cluster = Cluster::start(&zookeeper, 1, 0, &["zk_max_mb=1"]);
    let api = cluster.api();
    let large = json!({ "command": "true", "description": "x".repeat(600_000) });
    api.put_job("a", json!({ "command": "true" }));
    api.put_job("b", large.clone());
    assert_eq!(api.refused("PUT", "/api/v1/jobs/c", large).0, 429);
    let small = json!({ "command": "true", "description": "x".repeat(3000) }).to_string();
    let stored = (0..)
        .take_while(|number| api.call("PUT", &format!("/api/v1/jobs/small{number}"), &small).0 == 200)
        .count();
    assert!((100..130).contains(&stored), "small things go on until the store is full: {stored}");
    for (method, path, body) in [
        ("PUT", "/api/v1/jobs/c", small.clone()),
        ("POST", "/api/v1/jobs/a/runs", json!({ "parameter": small }).to_string()),
    ] {
        let (status, said) = api.call(method, path, &body);
        assert!(status == 429 && said.contains("zk_max_mb"), "{said}");
    }
    api.ok("DELETE", "/api/v1/jobs/b", Value::Null);
    api.submit("a");
}

#[test]
fn local_agents_serve_whichever_scheduler_leads_and_stop_with_their_own() {
    let zookeeper = zookeeper!();
    let mut cluster =
        Cluster::start(&zookeeper, 2, 0, &["local_agent=true", "agent_labels=kind=local, zone=a"]);
    let names = [0, 1].map(|index| cluster.schedulers[index].api.url.replace("http://", "local@"));
    let api = cluster.api();
    wait_until("both to join", || api.get("/api/v1/agents")["items"].as_array().unwrap().len() == 2);
    api.put_job("job", json!({ "command": "echo $BELFRY_AGENT", "constraints": { "zone": "a" } }));
    cluster.end_leader(Signal::TERM);
    cluster.wait_for_agent(&names[0], "lost");
    assert_eq!(cluster.api().output_of("job").trim(), names[1]);
}

#[test]
fn a_scheduler_whose_settings_would_split_the_cluster_does_not_start() {
    let (zookeeper, database) = (zookeeper!(), database!(belfry_test_servers::Kind::PostgreSql));
    let cluster = Cluster::start(&zookeeper, 1, 0, &[&format!("event_trace_rdb_url={}", database.url())]);
    let before = epoch(&cluster);
    for (setting, said) in [
        ("zk_digest=belfry:late", "was made without one"),
        ("state_store=sql", "it is sql here, and zookeeper"),
    ] {
        let (code, printed) = outcome(cluster.command(
            Host::LOCAL,
            1,
            &["scheduler", "--set", "http_port=0", "--set", setting],
        ));
        assert!(code == 2 && printed.contains(said), "{printed}");
    }
    assert_eq!(epoch(&cluster), before);

    // As a trial restore with the cluster's database would.
    database.sql(&format!("UPDATE belfry_parts SET epoch = {} WHERE part = 'history'", before + 1));
    let api = cluster.api();
    api.put_job("job", json!({ "command": "true" }));
    api.post(&format!("/api/v1/runs/{}/cancel", api.submit("job")));
    wait_until("the run to be archived", || database.sql("SELECT count(*) FROM belfry_runs") == "1");
}

#[test]
fn a_followed_log_that_a_change_of_leader_cuts_short_ends_with_an_error() {
    let zookeeper = zookeeper!();
    let cluster = Cluster::start(&zookeeper, 2, 1, &["zk_session_timeout=2s"]);
    let standby = &cluster.schedulers[1].api;
    standby.put_job("job", json!({ "command": cluster.gate() }));
    let followed = standby
        .request("GET", &format!("/api/v1/runs/{}/logs?follow=true", standby.submit("job")))
        .send()
        .unwrap();
    cluster.schedulers[0].server.signal(Signal::STOP);
    assert_eq!(standby.call("GET", "/healthz", "").0, 503);
    assert!(followed.text().is_err());
}
