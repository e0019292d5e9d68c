//! A full disk, and damaged files.

use std::fs;
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

type Damage = fn(&[u8]) -> Vec<u8>;

const DAMAGES: [Damage; 4] = [
    |_| Vec::new(),
    |_| b"not a database".repeat(999),
    |whole| whole[..whole.len() / 2].to_vec(),
    |whole| [&whole[..4096], &vec![0xab; whole.len() - 4096]].concat(),
];

#[test]
fn a_full_disk_gets_503_loses_nothing_and_recovers_when_there_is_space() {
    needs!(is_root() && succeeds("unshare --mount true"), "root, for a mount namespace");
    let mut belfry = Belfry::stopped(&[]);
    let mut command = Command::new("unshare");
    command.args([
        "--mount",
        "sh",
        "-c",
        r#"mkdir data && mount -t tmpfs -o size=40m none data && exec "$@""#,
        "sh",
        BINARY,
    ]);
    command.args(belfry.command().get_args()).current_dir(belfry.path(""));
    belfry.spawn(command);
    let filler = format!("/proc/{}/root{}", belfry.pid(), belfry.path("data/filler").display());

    run_in(&belfry.path(""), "(echo '#!/bin/sh'; head -c 99M /dev/zero) | gzip -1 > huge");
    belfry.put_app_and_job("huge", &format!("file://{}", belfry.path("huge").display()), Value::Null);
    assert!(
        belfry.run_to_end("huge")["reason"]["message"].as_str().unwrap().contains("the disk is nearly full")
    );

    belfry.put_job("tick", json!({ "command": "echo tick", "every": "100ms" }));
    belfry.put_job("outlasts", json!({ "command": format!("{}; {}; echo last words; exit 7", belfry.mark("started"), belfry.gate()) }));
    let id = belfry.submit("outlasts");
    belfry.wait_for_marks(1);
    run_in(&belfry.path(""), &format!("! cat /dev/zero > {filler}"));
    let (mut stored, job) = (0, json!({ "pull": true, "description": "x".repeat(9000) }).to_string());
    let refusal = wait_for("a refusal", || {
        let answer = belfry.call("PUT", &format!("/api/v1/jobs/job{stored}"), &job);
        stored += usize::from(answer.0 == 200);
        Some(answer).filter(|(status, _)| *status != 200)
    });
    assert!(refusal.0 == 503 && refusal.1.contains("disk is full"), "{refusal:?}");
    belfry.open_gate();
    wait_until("the job to end", || !succeeds(&format!("pgrep -f '{}[ ]'", belfry.path("gate").display())));

    fs::remove_file(filler).unwrap();
    wait_until("service to resume", || belfry.call("GET", "/healthz", "").0 == 200);
    assert_eq!(belfry.finished(&id)["shards"][0]["attempts"][0]["exitCode"], 7);
    assert!(belfry.log(&id, "").contains("output was dropped"));
    assert_eq!(belfry.get("/api/v1/jobs?search=job&limit=1000")["items"].as_array().unwrap().len(), stored);
    assert_eq!(belfry.output_of("tick"), "tick\n");
    belfry.post("/api/v1/jobs/tick/disable");
    let ticks = belfry.runs("job=tick").into_iter().filter(|run| run["trigger"] != "api");
    let times =
        Vec::from_iter(ticks.map(|run| (millis(&run["scheduledAt"]), run["count"].as_i64().unwrap())));
    assert!(times.windows(2).all(|pair| pair[0].0 + 100 * pair[0].1 == pair[1].0), "{times:?}");
}

#[test]
fn a_damaged_store_is_named_with_the_way_out_and_left_as_it_is() {
    let mut belfry = Belfry::start(&[]);
    belfry.put_job("job", json!({ "command": "echo kept" }));
    belfry.output_of("job");
    assert!(belfry.end(Signal::TERM).success());
    success(belfry.subcommand(&["backup", "backup.gz"]));
    let (path, whole) = (belfry.path("data/state.db"), fs::read(belfry.path("data/state.db")).unwrap());
    for damaged in DAMAGES.map(|damage| damage(&whole)) {
        fs::write(&path, &damaged).unwrap();
        let said = refusal(belfry.command());
        assert!(said.contains("data/state.db is damaged") && said.contains("belfry restore"), "{said}");
        assert!(fs::read(&path).unwrap() == damaged);
    }
    let places = Vec::from_iter((0..whole.len()).filter(|at| whole[*at..].starts_with(b"echo kept")));
    for width in [1, 512] {
        let mut damaged = whole.clone();
        for at in places.iter() {
            damaged[at / width * width..][..width].fill(0);
        }
        fs::write(&path, damaged).unwrap();
        let (code, said) = outcome(belfry.command());
        assert!(code == 2 && said.contains("state.db is damaged"), "{said}");
    }
    run_in(&belfry.path("data"), "rm state.db*");
    success(belfry.subcommand(&["restore", "backup.gz", "--resume"]));
    belfry.restart();
    assert_eq!((belfry.output_of("job").as_str(), belfry.runs("").len()), ("kept\n", 2));
}

#[test]
fn a_history_that_cannot_be_opened_is_kept_and_stops_neither_a_backup_nor_the_scheduler() {
    let mut belfry = Belfry::start(&[]);
    belfry.put_job("job", json!({ "command": "true" }));
    assert!(belfry.end(Signal::TERM).success());
    let (path, whole) = (belfry.path("data/history.db"), fs::read(belfry.path("data/history.db")).unwrap());
    for damaged in DAMAGES.map(|damage| damage(&whole)) {
        fs::write(&path, &damaged).unwrap();
        assert!(success(belfry.subcommand(&["backup", "backup.gz"])).contains("history.db is damaged"));
        belfry.restart();
        belfry.run_to_end("job");
        wait_until("the new history to have it", || belfry.get("/api/job/events/executions")["total"] == 1);
        assert_eq!(belfry.get("/api/v1/overview")["attention"][0]["kind"], "history");
        assert!(belfry.end(Signal::TERM).success());
        run_in(&belfry.path("data"), "mv history.damaged-*.db ../kept && rm -f history.damaged-*");
        assert!(fs::read(belfry.path("kept")).unwrap() == damaged);
    }
    belfry.restart();
    assert_eq!(belfry.get("/api/v1/overview")["attentionCount"], 0);
}

#[test]
fn a_history_with_a_damaged_page_is_replaced_and_restored_without_touching_the_store() {
    let mut belfry = Belfry::start(&[]);
    belfry.put_job("job", json!({ "command": "true" }));
    for _ in 0..30 {
        belfry.run_to_end("job");
    }
    wait_until("the history to have them", || belfry.get("/api/job/events/executions")["total"] == 30);
    success(belfry.subcommand(&["backup", "backup.gz"]));
    belfry.put_job("newer", json!({ "command": "true" }));
    assert!(belfry.end(Signal::TERM).success());
    assert!(refusal(belfry.subcommand(&["backup", "data/state.db"])).contains("is not an earlier backup"));

    let path = belfry.path("data/history.db");
    let find = "SELECT rootpage FROM sqlite_schema WHERE name = 'runs'";
    let page: u32 = rusqlite::Connection::open(&path).unwrap().query_row(find, [], |row| row.get(0)).unwrap();
    run_in(
        &belfry.path("data"),
        &format!("dd if=/dev/zero of=history.db bs=4096 seek={} count=1 conv=notrunc", page - 1),
    );
    for _ in 0..2 {
        assert!(success(belfry.subcommand(&["backup", "backup.gz"])).contains("history.db is damaged"));
    }
    belfry.restart();
    belfry.run_to_end("newer");
    let concern = wait_for("attention", || {
        let message = belfry.get("/api/v1/overview")["attention"][0]["message"].clone();
        message.as_str().filter(|message| message.contains("It is kept as")).map(str::to_owned)
    });
    assert!(concern.contains("history.damaged-") && concern.contains("--history-only"), "{concern}");
    wait_until("the new history to have it", || belfry.get("/api/job/events/executions")["total"] == 1);
    assert!(belfry.end(Signal::TERM).success());

    success(belfry.subcommand(&["restore", "backup.gz.before-damage", "--history-only"]));
    belfry.restart();
    assert_eq!((belfry.runs("job=job").len(), belfry.runs("job=newer").len()), (30, 1));
}

#[test]
fn a_record_in_the_history_that_cannot_be_decoded_does_not_stop_a_backup() {
    for damage in
        ["UPDATE runs SET run = x'ff'", "UPDATE runs SET shards = x'1201ff'", "UPDATE logs SET tail = x'ff'"]
    {
        let mut belfry = Belfry::start(&[]);
        belfry.put_job("job", json!({ "command": "echo kept" }));
        belfry.run_to_end("job");
        let history = rusqlite::Connection::open(belfry.path("data/history.db")).unwrap();
        wait_until("the history to have it", || {
            let both = "SELECT 1 FROM runs, logs";
            history.query_row(both, [], |_| Ok(())).is_ok()
        });
        assert!(belfry.end(Signal::TERM).success());
        history.execute(damage, []).unwrap();
        let said = success(belfry.subcommand(&["backup", "backup.gz"]));
        assert!(said.contains("history.db is damaged"), "{damage}: {said}");
    }
}
