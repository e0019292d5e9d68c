//! Crashes, shutdowns and a failing store.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::Mutex;
use std::time::Duration;

use rand::{RngExt, SeedableRng, rngs::StdRng};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

#[test]
fn kill_9_at_random_moments_loses_and_doubles_nothing() {
    let mut belfry = Belfry::start(&[]);
    let mark = belfry.mark("$BELFRY_RUN_ID/$BELFRY_SHARD");
    belfry.put_job("load", json!({ "command": mark, "overlap": "allow", "shardingTotalCount": 2 }));
    belfry.put_job("tick", json!({ "command": mark, "cron": "* * * * * ?", "misfire": true }));
    belfry.put_job("survivor", json!({ "command": format!("{}; exit 42", belfry.gate()) }));
    let survivor = belfry.submit("survivor");
    let acknowledged = Mutex::new(Vec::new());
    let mut rng = StdRng::seed_from_u64(7);
    for crash in 0..12 {
        let api = belfry.clone();
        let submit = || {
            api.request("POST", "/api/v1/jobs/load/runs").send().and_then(|reply| reply.json::<Value>()).ok()
        };
        std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    for run in std::iter::from_fn(submit).take(100) {
                        acknowledged.lock().unwrap().push(run["id"].as_str().unwrap().to_owned());
                    }
                });
            }
            // The pause picks the moment of the crash; nothing is being waited for.
            std::thread::sleep(Duration::from_millis(rng.random_range(10..700)));
            belfry.end(Signal::KILL);
        });
        if crash == 8 {
            belfry.open_gate();
            wait_until("a result without a leader", || {
                !succeeds(&format!("grep -qsa BELFRY_RUN_ID={survivor} /proc/[0-9]*/environ"))
            });
        }
        belfry.restart();
    }
    belfry.post("/api/v1/jobs/tick/disable");
    wait_until("the work to end", || {
        belfry.runs("state=pending").is_empty() && belfry.runs("state=running").is_empty()
    });

    let mut executions = BTreeMap::new();
    for mark in belfry.marks() {
        *executions.entry(mark).or_insert(0) += 1;
    }
    let ticks = belfry.assert_each_time_once("tick", 1000);
    let loads = belfry.runs("job=load&limit=1000");
    let shards = |runs: &[Value], count: usize| -> Vec<(String, i32)> {
        let ran = runs.iter().filter(|run| run["state"] != "skipped");
        ran.flat_map(|run| {
            (0..count).map(move |shard| (format!("{}/{shard}", run["id"].as_str().unwrap()), 1))
        })
        .collect()
    };
    assert!(
        executions == shards(&loads, 2).into_iter().chain(shards(&ticks, 1)).collect(),
        "the marks differ from the ledger"
    );
    let acknowledged = acknowledged.into_inner().unwrap();
    assert!(
        acknowledged.len() > 12 && acknowledged.iter().all(|id| executions.contains_key(&format!("{id}/1")))
    );
    assert!(loads.iter().all(|run| run["state"] == "succeeded"));
    let run = belfry.run(&survivor);
    assert_eq!(
        (attempt_states(&run, 0), &run["shards"][0]["attempts"][0]["exitCode"]),
        (vec!["failed"], &json!(42))
    );
}

#[test]
fn a_reply_and_a_launch_wait_for_fsync() {
    needs!(succeeds("strace -o /dev/null true"), "strace, and the right to trace");
    let mut belfry = Belfry::stopped(&[]);
    let plain = belfry.command();
    let mut traced = Command::new("strace");
    // The delay gives anything that does not wait for the sync ample time to overtake it.
    traced.args([
        "-D",
        "-f",
        "-b",
        "execve",
        "-y",
        "-s",
        "4096",
        "-e",
        "inject=fsync,fdatasync:delay_enter=100000",
    ]);
    traced
        .args(["-e", "trace=fsync,fdatasync,pwrite64,write,writev,sendto,sendmsg", "-o"])
        .arg(belfry.path("trace"));
    traced.arg(plain.get_program()).args(plain.get_args()).current_dir(belfry.folder.path());
    belfry.spawn(traced);
    belfry.put_job("job", json!({ "command": "true", "description": "first-marker" }));
    wait_until("the agent", || belfry.agent()["connected"] == true);
    belfry.ok("POST", "/api/v1/jobs/job/runs", json!({ "parameter": "second-marker" }));
    let read_trace = || std::fs::read_to_string(belfry.path("trace")).unwrap();
    let is_sent = |line: &str, marker: &str| line.contains(marker) && line.contains("<socket:");
    let trace = wait_for("the reply and the launch", || {
        Some(read_trace())
            .filter(|trace| trace.lines().filter(|line| is_sent(line, "second-marker")).count() >= 2)
    });
    let lines: Vec<_> = trace.lines().collect();
    for marker in ["first-marker", "second-marker"] {
        let written =
            lines.iter().position(|line| line.contains(marker) && line.contains("state.db-wal")).unwrap();
        let thread = lines[written].split(' ').next().unwrap();
        let own_calls =
            || (written..lines.len()).filter(|index| lines[*index].split(' ').next() == Some(thread));
        let began = own_calls()
            .find(|index| lines[*index].contains("sync(") && lines[*index].contains("state.db-wal"))
            .unwrap();
        let synced = own_calls().find(|index| *index >= began && lines[*index].contains(" = 0")).unwrap();
        let first_sent = lines.iter().position(|line| is_sent(line, marker)).unwrap();
        assert!(
            synced < first_sent,
            "{marker} left at line {first_sent}, before its sync ended at line {synced}"
        );
    }
}

#[test]
fn while_the_store_is_down_writes_get_503_and_then_service_resumes() {
    let belfry = Belfry::start(&[]);
    belfry.put_job(
        "outlasts",
        json!({ "command": format!("{}; {}; exit 7", belfry.mark("started"), belfry.gate()) }),
    );
    let id = belfry.submit("outlasts");
    belfry.wait_for_marks(1);
    let db = rusqlite::Connection::open(belfry.path("data/state.db")).unwrap();
    db.execute_batch("BEGIN IMMEDIATE").unwrap();
    let (status, problem) = belfry.call("PUT", "/api/v1/jobs/refused", r#"{"command":"true"}"#);
    assert!(status == 503 && problem.contains("database is locked"), "{problem}");
    belfry.open_gate();
    assert_eq!(
        [belfry.call("GET", "/healthz", "").0, belfry.call("GET", "/api/v1/jobs/outlasts", "").0],
        [503, 200]
    );
    drop(db);
    wait_until("service to resume", || belfry.call("GET", "/healthz", "").0 == 200);
    assert_eq!(belfry.finished(&id)["shards"][0]["attempts"][0]["exitCode"], 7);
    assert_eq!((belfry.call("GET", "/api/v1/jobs/refused", "").0, belfry.marks().len()), (404, 1));
}

#[test]
fn an_outage_of_the_history_stops_nothing_and_loses_nothing() {
    let belfry = Belfry::start(&[]);
    belfry.put_job("job", json!({ "command": "echo said" }));
    let db = rusqlite::Connection::open(belfry.path("data/history.db")).unwrap();
    db.execute_batch("BEGIN IMMEDIATE").unwrap();
    for _ in 0..25 {
        assert_eq!(belfry.output_of("job"), "said\n");
    }
    wait_until("the complaint", || belfry.log_text().contains("cannot write the history"));
    assert_eq!(belfry.runs("").len(), 25);
    db.execute_batch("ROLLBACK").unwrap();
    wait_until("the history to catch up", || {
        db.query_row("SELECT count(*) FROM runs", [], |row| row.get(0)) == Ok(25)
    });
}

#[test]
fn a_shutdown_waits_for_attempts_and_a_second_signal_loses_them() {
    let mut belfry = Belfry::start(&[]);
    belfry.put_job("ends", json!({ "command": format!("{}; {}", belfry.mark("$$"), belfry.gate()) }));
    belfry.put_job("endless", json!({ "command": format!("{}; exec sleep 300", belfry.mark("$$")) }));
    let (ends, endless) = (belfry.submit("ends"), belfry.submit("endless"));
    let pids = belfry.wait_for_marks(2);
    signal(belfry.pid(), Signal::TERM);
    wait_until("the wait to begin", || belfry.log_text().contains("waiting up to 30 s"));
    belfry.open_gate();
    assert_eq!(belfry.finished(&ends)["state"], "succeeded");
    let held = belfry.submit("ends");
    assert_eq!(belfry.run(&held)["reason"]["code"], "shuttingDown");
    assert!(belfry.end(Signal::INT).success());
    assert!(!pids.iter().any(is_alive) && belfry.agent_pid().is_none());
    belfry.restart();
    assert_eq!(
        (attempt_states(&belfry.run(&endless), 0), &belfry.finished(&held)["state"]),
        (vec!["lost"], &json!("succeeded"))
    );
}

#[test]
fn an_orphaned_agent_exits_once_it_has_been_idle_for_a_minute() {
    let mut belfry = Belfry::start(&[]);
    let agent = wait_for("the agent", || belfry.agent_pid());
    belfry.end(Signal::KILL);
    let orphaned = std::time::Instant::now();
    wait_until("the agent to exit", || !is_alive(agent));
    assert!(orphaned.elapsed() >= Duration::from_secs(59));
}
