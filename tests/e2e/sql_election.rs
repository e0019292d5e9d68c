//! Several schedulers that elect through their database, with no ZooKeeper.

use std::collections::BTreeSet;

use belfry_test_servers::{Database, Kind};
use rustix::process::Signal;
use serde_json::json;

use crate::leadership::{assert_fires_on, epoch};
use crate::support::*;
use crate::uploads::{deploy, printed};

fn start_ticking(cluster: &Cluster) {
    cluster.api().put_job("tick", json!({ "command": cluster.mark("$BELFRY_SCHEDULED_AT"), "every": "1s" }));
    cluster.wait_for_marks(1);
}

#[track_caller]
fn wait_for_list(cluster: &Cluster, indexes: &[usize]) {
    let urls = json!(BTreeSet::from_iter(indexes.iter().map(|index| &cluster.schedulers[*index].api.url)));
    wait_until("each to list them all", || {
        indexes.iter().all(|index| cluster.status(*index).is_some_and(|status| status["schedulers"] == urls))
    });
}

fn a_cluster_outlasts_its_leaders_and_its_database(mut database: Database) {
    // With this timeout, only a process that is seen to be gone, or that withdraws, is replaced.
    let mut cluster = Cluster::on_database(&database.url(), &["election_timeout=1h"]).filled(3, 0);
    wait_for_list(&cluster, &[0, 1, 2]);
    deploy(&cluster.schedulers[2].api, &cluster, "one");
    cluster.wait_until_watched();
    assert_eq!(cluster.end_leader(Signal::KILL), 0);
    wait_for_list(&cluster, &[1, 2]);
    assert_eq!(cluster.end_leader(Signal::TERM), 1);
    cluster.add_agent(Host::LOCAL, "a", &[]);
    assert_eq!(cluster.api().output_of("job"), printed("one"), "the upload is on every scheduler");

    cluster.settings.push("election_timeout=2s".into());
    cluster.add_scheduler(Host::LOCAL);
    cluster.add_scheduler(Host::LOCAL);
    start_ticking(&cluster);
    cluster.end_leader(Signal::TERM);
    assert_fires_on(&cluster, "tick", 1000);
    let frozen = cluster.leader();
    let standby = cluster.schedulers[7 - frozen].api.clone();
    cluster.schedulers[frozen].server.signal(Signal::STOP);
    assert_fires_on(&cluster, "tick", 1000);
    wait_for_list(&cluster, &[7 - frozen]);
    cluster.schedulers[frozen].server.signal(Signal::CONT);
    wait_for_list(&cluster, &[3, 4]);
    assert_eq!(cluster.schedulers[frozen].api.get("/api/v1/cluster")["leader"], standby.url);

    database.server.stop();
    wait_until("the outage to be explained", || {
        let (status, said) = standby.call("PUT", "/api/v1/jobs/refused", r#"{"command":"true"}"#);
        assert_eq!(status, 503);
        said.contains("there is no leader: the election has failed: database belfry")
    });
    database.restart();
    assert_fires_on(&cluster, "tick", 1000);
    wait_for_list(&cluster, &[3, 4]);
    assert_eq!(standby.call("GET", "/api/v1/jobs/refused", "").0, 404);

    let command = |cluster: &Cluster, arguments: &[&str]| cluster.command(Host::LOCAL, 2, arguments);
    assert!(success(command(&cluster, &["backup", "backup"])).contains("apps: 1, jobs: 2"));
    let restore = ["restore", "backup", "--replace", "--resume"];
    let said = refusal(command(&cluster, &restore));
    assert!(said.contains("a scheduler is running on the database belfry"), "{said}");
    standby.ok("DELETE", "/api/v1/jobs/job", json!(null));
    // These leave their rows behind.
    cluster.schedulers[3..].iter_mut().for_each(|scheduler| scheduler.server.signal(Signal::STOP));
    cluster.schedulers[3..].iter_mut().for_each(|scheduler| scheduler.server.end(Signal::KILL));
    wait_until("their rows to expire", || outcome(command(&cluster, &restore)).0 == 0);
    cluster.restart_scheduler(3);
    wait_for_list(&cluster, &[3]);
    assert_eq!(cluster.api().get("/api/v1/jobs/job")["appName"], "shop");
}

#[test]
fn on_postgresql() {
    a_cluster_outlasts_its_leaders_and_its_database(database!(Kind::PostgreSql));
}

#[test]
fn on_mariadb() {
    a_cluster_outlasts_its_leaders_and_its_database(database!(Kind::MariaDb));
}

#[test]
fn on_mysql() {
    a_cluster_outlasts_its_leaders_and_its_database(database!(Kind::MySql));
}

#[test]
fn nothing_acknowledged_is_lost_when_the_primary_crashes_and_its_replica_is_promoted() {
    promote_a_synchronous_replica(|primary| primary.server.stop());
}

#[test]
fn nothing_acknowledged_is_lost_when_the_primary_freezes_and_its_replica_is_promoted() {
    promote_a_synchronous_replica(|primary| primary.signal_all(Signal::STOP));
}

fn promote_a_synchronous_replica(fail: fn(&mut Database)) {
    let mut primary = database!(Kind::PostgreSql);
    let replica = primary.start_synchronous_replica();
    let [old, new] = [&primary, &replica].map(|server| format!("127.0.0.1:{}", server.port));
    let url = primary.url().replace(&old, &format!("{new},{old}"));
    let cluster = Cluster::on_database(&url, &[]).filled(2, 1);
    start_ticking(&cluster);
    let api = cluster.schedulers[1].api.clone();
    api.put_job("long", json!({ "command": format!("{}; exit 3", cluster.gate()) }));
    api.put_job("short", json!({ "command": "true", "overlap": "allow" }));
    let long = api.submit("long");
    api.wait_for_state(&long, "running");

    let mut acknowledged = Vec::from_iter((0..10).map(|_| api.submit("short")));
    std::thread::scope(|scope| {
        let client = scope.spawn(|| {
            let submit =
                || api.request("POST", "/api/v1/jobs/short/runs").send().ok()?.error_for_status().ok();
            let runs = std::iter::from_fn(submit).map(|reply| reply.json().unwrap());
            Vec::from_iter(runs.map(|run| id_of(&run).to_owned()))
        });
        fail(&mut primary);
        acknowledged.extend(client.join().unwrap());
    });
    cluster.open_gate();
    assert_eq!(replica.sql("SELECT pg_promote()"), "t");
    assert_fires_on(&cluster, "tick", 1000);
    wait_for_list(&cluster, &[0, 1]);
    let ended = api.finished(&long);
    assert_eq!(
        (attempt_states(&ended, 0), &ended["shards"][0]["attempts"][0]["exitCode"]),
        (vec!["failed"], &json!(3))
    );
    for id in &acknowledged {
        assert_eq!(attempt_states(&api.finished(id), 0), ["succeeded"]);
    }
}

#[test]
fn a_leader_that_cannot_write_the_store_lets_a_standby_try() {
    let database = database!(Kind::PostgreSql);
    database.sql("CREATE USER second SUPERUSER PASSWORD 'second'");
    let mut cluster = Cluster::on_database(&database.url(), &[]).filled(1, 1);
    cluster.settings.extend(["username", "password"].map(|key| format!("event_trace_rdb_{key}=second")));
    cluster.add_scheduler(Host::LOCAL);
    start_ticking(&cluster);
    database.sql("REVOKE INSERT ON belfry_records FROM belfry");
    wait_until("the standby to lead", || cluster.leader() == 1);
    assert_fires_on(&cluster, "tick", 1000);
    wait_for_list(&cluster, &[0, 1]);
}

#[test]
fn a_leader_steps_down_and_can_be_stopped_while_its_database_hangs() {
    let database = database!(Kind::PostgreSql);
    let mut cluster = Cluster::on_database(&database.url(), &[]).filled(1, 0);
    database.signal_all(Signal::STOP);
    let leader = &mut cluster.schedulers[0];
    wait_until("the reason", || {
        leader.api.call("GET", "/healthz", "").1.contains("the database does not answer")
    });
    leader.server.signal(Signal::TERM);
    wait_until("it to exit", || leader.server.has_exited());
    assert!(leader.server.log().contains("stopped"));
}

#[test]
fn a_standby_whose_clock_is_a_day_ahead_deposes_nobody() {
    needs!(crate::clock::library().is_some(), "libfaketime");
    let database = database!(Kind::PostgreSql);
    let cluster = Cluster::on_database(&database.url(), &[]).filled(1, 0);
    let before = epoch(&cluster);
    let mut standby = cluster.command(Host::LOCAL, 1, &["scheduler", "--set", "http_port=0"]);
    standby.env("LD_PRELOAD", crate::clock::library().unwrap()).env("FAKETIME", "+1d");
    standby.env("FAKETIME_DONT_FAKE_MONOTONIC", "1").env("FAKETIME_DISABLE_SHM", "1");
    let _standby = Helper::start(standby.stderr(std::process::Stdio::null()));
    let mut renewals = BTreeSet::new();
    wait_until("it to renew its row a few times", || {
        renewals.insert(database.sql("SELECT renewed_at FROM belfry_schedulers WHERE place = 2"));
        renewals.len() > 3
    });
    let places = database.sql("SELECT place FROM belfry_schedulers ORDER BY place");
    assert_eq!((places.as_str(), epoch(&cluster)), ("1\n2", before));
}

#[test]
fn a_step_of_the_databases_clock_deposes_nobody() {
    let database = database!(Kind::PostgreSql);
    let cluster = Cluster::on_database(&database.url(), &["election_timeout=6s"]).filled(3, 0);
    wait_for_list(&cluster, &[0, 1, 2]);
    let before = epoch(&cluster);
    for step in ["- 60000", "+ 60000", "- 60000"] {
        database.sql(&format!("UPDATE belfry_schedulers SET renewed_at = renewed_at {step}"));
        let stale = "SELECT count(*) FROM belfry_schedulers WHERE abs(renewed_at - extract(epoch FROM now()) * 1000) > 30000";
        wait_until("all to renew their rows", || database.sql(stale) == "0");
    }
    let places = database.sql("SELECT place FROM belfry_schedulers ORDER BY place");
    assert_eq!((places.as_str(), epoch(&cluster)), ("1\n2\n3", before));
}

#[test]
fn a_scheduler_that_waits_for_a_lock_leaves_no_connection_behind() {
    let database = database!(Kind::PostgreSql);
    let cluster = Cluster::on_database(&database.url(), &[]).filled(1, 0);
    // A commit that waits for a missing replica keeps its locks.
    let set_replicas = |names: &str| {
        database.sql(&format!("ALTER SYSTEM SET synchronous_standby_names = '{names}'"));
        database.sql("SELECT pg_reload_conf()");
    };
    set_replicas("gone");
    let waiting = "SELECT pid FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query LIKE '%belfry_schedulers%'";
    let first = wait_for("a renewal to wait", || database.sql(waiting).lines().next().map(str::to_owned));
    wait_until("the server to end that wait", || !database.sql(waiting).lines().any(|pid| pid == first));
    set_replicas("");
    assert_eq!(cluster.leader(), 0);
}

#[test]
fn settings_that_would_split_the_cluster_are_refused() {
    let database = database!(Kind::PostgreSql);
    let cluster = Cluster::on_database(&database.url(), &[]).filled(1, 0);
    let (before, url) = (epoch(&cluster), format!("event_trace_rdb_url={}", database.url()));
    for (settings, said) in [
        ([url.as_str(), "state_store=sql", "local_agent=false"], "uses this database with election=sql"),
        ([&url, "state_store=sqlite", "local_agent=false"], "uses this database with election=sql"),
        ([&url, "election=sql", "state_store=sqlite"], "must be sql with election=sql"),
        (
            [&url.replace("word", "x"), "election=sql", "state_store=sql"],
            ": password authentication failed for user \"belfry\"\n",
        ),
    ] {
        let (code, printed) = outcome(Belfry::stopped(&settings).command());
        assert!(code == 2 && printed.contains(said), "{code} {printed}");
    }
    assert_eq!(epoch(&cluster), before);
}
