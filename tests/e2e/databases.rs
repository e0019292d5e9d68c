//! PostgreSQL and MariaDB as the history and as the store.

use belfry_test_servers::{Database, Kind};
use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

fn a_cluster_keeps_everything_in(database: &Database, zookeeper: &belfry_test_servers::ZooKeeper) {
    let settings = database.jdbc_settings();
    let settings: Vec<_> = settings.iter().map(String::as_str).chain(["state_store=sql"]).collect();
    let mut cluster = Cluster::start(zookeeper, 2, 1, &settings);
    let api = cluster.api();
    api.put_job("job", json!({ "command": "echo $BELFRY_RUN_ID", "keepRuns": 30 }));
    api.put_job("long", json!({ "command": format!("{}; exit 3", cluster.gate()) }));
    let (ids, long): (Vec<_>, _) = ((0..35).map(|_| api.submit("job")).collect(), api.submit("long"));
    api.finished(&ids[34]);
    cluster.schedulers[0].server.signal(Signal::STOP);
    cluster.open_gate();
    let api = cluster.api();
    assert_eq!(api.finished(&long)["shards"][0]["attempts"][0]["exitCode"], 3);
    cluster.agents[0].stop();
    wait_until("the oldest to go", || {
        api.runs("job=job").iter().map(|run| run["id"].as_str().unwrap()).eq(&ids[5..])
    });
    assert_eq!(
        (api.log(&ids[5], ""), api.get("/api/v1/runs").get("partial")),
        (format!("{}\n", ids[5]), None)
    );
    assert_eq!(Nodes::of(zookeeper).children("/elasticjob-cloud/belfry").unwrap(), ["election"]);
}

#[test]
fn a_cluster_on_postgresql() {
    a_cluster_keeps_everything_in(&database!(Kind::PostgreSql), &zookeeper!());
}

#[test]
fn a_cluster_on_mariadb() {
    a_cluster_keeps_everything_in(&database!(Kind::MariaDb), &zookeeper!());
}

#[test]
fn work_goes_on_while_the_history_is_down() {
    let mut database = database!(Kind::MariaDb);
    database.server.stop();
    let belfry = Belfry::start(&[&format!("event_trace_rdb_url={}", database.url())]);
    belfry.put_job("job", json!({ "command": "echo $BELFRY_RUN_ID" }));
    let ids: Vec<_> = (0..30).map(|_| belfry.submit("job")).collect();
    belfry.finished(&ids[29]);
    let page = belfry.get("/api/v1/runs");
    assert_eq!((page["items"].as_array().unwrap().len(), &page["partial"]), (30, &json!(true)));
    database.restart();
    wait_until("the history to catch up", || {
        !belfry.get("/api/v1/runs")["partial"].is_boolean()
            && database.sql("SELECT count(*) FROM belfry_logs") == "30"
    });
    assert_eq!(belfry.runs("job=job").len(), 30);
    assert!(!belfry.log_text().contains("word"), "the password is never logged");
}

#[test]
fn a_single_scheduler_outlasts_its_database_and_yields_to_a_second() {
    let mut database = database!(Kind::PostgreSql);
    let url = format!("event_trace_rdb_url={}", database.url());
    for (wrong, said) in [
        (url.replace("word", "x"), "password authentication failed"),
        (
            url.replace(&format!("{}/belfry", database.port), &format!("{}/none", database.port)),
            "does not exist",
        ),
    ] {
        let printed = refusal(Belfry::stopped(&[&wrong]).command());
        assert!(printed.contains("event_trace_rdb_url") && printed.contains(said), "{printed}");
    }
    let first = Belfry::start(&[&url, "state_store=sql"]);
    first.put_job("job", json!({ "command": first.gate() }));
    let id = first.submit("job");
    database.server.stop();
    let (status, said) = first.call("POST", "/api/v1/jobs/job/runs", "");
    assert!(status == 503 && said.contains("the store cannot be written"), "{said}");
    first.open_gate();
    database.restart();
    wait_until("service to resume", || first.call("GET", "/healthz", "").0 == 200);
    assert_eq!(
        (attempt_states(&first.finished(&id), 0), first.runs("job=job").len()),
        (vec!["succeeded"], 1)
    );

    let second = Belfry::start(&[&url, "state_store=sql", "local_agent=false"]);
    let _ = first.request("POST", "/api/v1/jobs/job/runs").send();
    wait_until("the first to end", || !is_alive(first.pid()));
    assert!(first.log_text().contains("schedulers that share a store need an election"));
    assert_eq!(second.runs("job=job").len(), 1);
}
