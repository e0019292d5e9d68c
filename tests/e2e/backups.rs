//! `belfry backup` and `belfry restore`.

use std::os::unix::fs::PermissionsExt;

use belfry_test_servers::Kind;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

fn everything(api: &Api) -> Value {
    let runs: Vec<_> = api
        .runs("job=job")
        .iter()
        .map(|run| run["id"].as_str().unwrap())
        .map(|id| json!([api.run(id), api.log(id, "")]))
        .collect();
    json!([api.get("/api/v1/apps"), api.get("/api/v1/jobs"), runs, api.runs("job=held").len()])
}

#[test]
fn everything_moves_from_one_machine_through_every_backend_and_back() {
    let (zookeeper, postgres, mariadb) =
        (zookeeper!(), database!(Kind::PostgreSql), database!(Kind::MariaDb));
    let password = format!("auth_password={PASSWORD}");
    let mut belfry = Belfry::start(&[&password]);
    belfry.ok("PUT", "/api/v1/apps/app", json!({ "appURL": "https://deploy:secret@files.example/a.tgz" }));
    belfry.put_job(
        "job",
        json!({ "command": "echo $BELFRY_RUN_ID $DB_PASS", "env": { "DB_PASS": "hunter2" } }),
    );
    belfry.put_job("held", json!({ "command": "true", "disabled": true }));
    belfry.submit("held");
    for _ in 0..30 {
        belfry.run_to_end("job");
    }
    let (expected, token) = (everything(&belfry), belfry.token.clone());
    belfry.end(Signal::TERM);
    let file = belfry.path("backup").display().to_string();
    let counts = "apps: 1, jobs: 2, unfinished runs: 1, finished runs: 30";
    assert!(success(belfry.subcommand(&["backup", &file])).contains(counts));
    assert_eq!(std::fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);

    let on = |database: &belfry_test_servers::Database| format!("event_trace_rdb_url={}", database.url());
    for settings in [&[][..], &["state_store=sql", &on(&postgres)], &["state_store=sql", &on(&mariadb)]] {
        let mut cluster = Cluster::empty(&zookeeper.address.to_string(), settings);
        cluster.client.token.clone_from(&token);
        assert!(success(cluster.command(Host::LOCAL, 0, &["restore", &file, "--resume"])).contains(counts));
        cluster.add_scheduler(Host::LOCAL);
        assert_eq!(everything(&cluster.api()), expected, "{settings:?}");
        assert!(
            refusal(cluster.command(Host::LOCAL, 1, &["restore", &file, "--replace"]))
                .contains("stop them all first")
        );
        assert!(success(cluster.command(Host::LOCAL, 0, &["backup", &file])).contains(counts));
    }
    let mut back = Belfry::stopped(&[]);
    success(back.subcommand(&["restore", &file, "--resume"]));
    back.restart();
    assert_eq!(everything(&back), expected);
    assert!(back.output_of("job").ends_with(" hunter2\n"));
}

#[test]
fn a_restore_starts_paused_and_repeats_no_attempt_by_itself() {
    let mut belfry = Belfry::start(&[]);
    belfry.put_job("once", json!({ "command": format!("{}; {}", belfry.mark("once"), belfry.gate()) }));
    let once = belfry.submit("once");
    belfry.wait_for_marks(1);
    belfry.put_job("tick", json!({ "command": "true", "every": "200ms" }));
    let file = belfry.path("backup").display().to_string();
    success(belfry.subcommand(&["backup", &file]));
    belfry.open_gate();
    belfry.finished(&once);
    belfry.put_job("later", json!({ "command": "true" }));
    let later = belfry.run_to_end("later")["id"].as_str().unwrap().to_owned();
    assert!(
        refusal(belfry.subcommand(&["restore", &file, "--replace"])).contains("another scheduler is using")
    );
    // The same agent lives on, and has forgotten the attempt that the backup has as running.
    belfry.end(Signal::KILL);
    assert!(refusal(belfry.subcommand(&["restore", &file])).contains("add --replace"));
    assert!(success(belfry.subcommand(&["restore", &file, "--replace"])).contains("will start paused"));
    belfry.restart();
    belfry.crash_and_restart();

    assert_eq!((attempt_states(&belfry.finished(&once), 0), belfry.marks().len()), (vec!["lost"], 1));
    assert_eq!(belfry.call("GET", "/api/v1/jobs/later", "").0, 404);
    let held = belfry.submit("once");
    assert!(held > later, "ids are not used again");
    assert_eq!([&belfry.run(&held)["reason"]["code"], &belfry.explain("tick")["code"]], ["paused", "paused"]);
    assert_eq!(belfry.get("/api/v1/cluster")["paused"], true);
    let resumed_at = belfry_common::time::now_millis();
    let listed = format!("SCHEDULER ROLE {} leader", belfry.url);
    let cluster = |arguments| Vec::from_iter(success(belfry.cli(arguments)).split_whitespace()).join(" ");
    assert!(cluster(&["cluster"]).starts_with(&format!("{listed} The cluster is paused")));
    assert_eq!(cluster(&["cluster", "--resume"]), listed);
    assert_eq!(belfry.post("/api/v1/cluster/resume")["paused"], false);
    assert_eq!(belfry.finished(&held)["state"], "succeeded");
    wait_until("the schedule to go on", || {
        belfry.runs("job=tick&state=succeeded").iter().any(|run| millis(&run["scheduledAt"]) > resumed_at)
    });
}

#[test]
fn a_file_that_is_not_a_whole_backup_changes_nothing() {
    let (source, target) = (Belfry::start(&[]), Belfry::stopped(&[]));
    source.put_job("job", json!({ "command": "true" }));
    let file = source.path("backup").display().to_string();
    assert!(refusal(target.subcommand(&["backup", &file])).contains("there is nothing in"));
    success(source.subcommand(&["backup", &file]));
    let whole = std::fs::read(&file).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() - 6] ^= 1;
    for (content, said) in [
        (&whole[..whole.len() - 20], "damaged or cut short"),
        (&flipped, "damaged"),
        (b"job: x", "is not a backup"),
        (b"", "is not a backup"),
    ] {
        std::fs::write(&file, content).unwrap();
        let printed = refusal(target.subcommand(&["restore", &file]));
        assert!(printed.contains(said), "{printed}");
    }
    assert!(!target.path("data").exists());
}
