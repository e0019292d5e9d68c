//! `belfry record`.

use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

/// In a session of its own, so that it behaves the same whether or not the tests have a terminal.
fn record(api: &Api, flags: &[&str], script: &str) -> Command {
    let mut command = Command::new("setsid");
    command.args([BINARY, "record", "job"]).args(flags).args(["--", "sh", "-c", script]);
    command.env("BELFRY_URL", &api.url).env("BELFRY_TOKEN", &api.token).env_remove("BELFRY_RUN_ID");
    command
}

fn last_run(api: &Api) -> Value {
    api.run(id_of(&api.runs("job=job").pop().unwrap()))
}

#[test]
fn a_failure_is_passed_on_and_recorded() {
    let belfry = Belfry::start(&[]);
    let script = "echo out; echo trouble >&2; exit 7";
    let ended = record(&belfry, &["--parent-id", "p", "--label", "a=b"], script).output().unwrap();
    let run = last_run(&belfry);
    let attempt = &run["shards"][0]["attempts"][0];
    assert_eq!(
        (ended.status.code(), &ended.stdout[..], &ended.stderr[..]),
        (Some(7), &b"out\n"[..], &b"trouble\n"[..])
    );
    assert_eq!(belfry.log(id_of(&run), "").len(), 12);
    assert_eq!(json!([run["state"], attempt["exitCode"], attempt["error"]]), json!(["failed", 7, "trouble"]));
    assert_eq!(
        json!([run["arguments"], run["parentId"], run["labels"]]),
        json!([["sh", "-c", script], "p", { "a": "b" }])
    );
    assert_eq!(belfry.get("/api/v1/dead-letters")["items"], json!([]));
}

#[test]
fn the_lock_and_the_command_end_with_their_holder() {
    let belfry = Belfry::start(&[]);
    let holder = Helper::start(&mut record(
        &belfry,
        &["--lease", "2s"],
        &format!("sleep 600 & {}; wait", belfry.mark("$!")),
    ));
    let sleeper = belfry.wait_for_marks(1).remove(0);
    let first = last_run(&belfry);
    let refused = refusal(record(&belfry, &[], &belfry.mark("twice")));
    assert!(refused.contains(&format!("already running as run {}", id_of(&first))), "{refused}");
    signal(holder.0.id(), Signal::KILL);
    assert_eq!(attempt_states(&belfry.finished(id_of(&first)), 0), ["lost"]);
    assert!(!is_alive(sleeper));
    assert_eq!((success(record(&belfry, &[], "echo free")), belfry.marks().len()), ("free\n".into(), 1));
}

#[test]
fn it_outlasts_a_crash_of_the_scheduler_and_is_stopped_by_a_cancel() {
    let mut belfry = Belfry::start(&[]);
    let mut holder =
        Helper::start(&mut record(&belfry, &[], &format!("{}; sleep 600", belfry.mark("started"))));
    belfry.wait_for_marks(1);
    belfry.settings.push(format!("http_port={}", belfry.url.rsplit(':').next().unwrap()));
    belfry.crash_and_restart();
    let run = belfry.post(&format!("/api/v1/runs/{}/cancel", id_of(&last_run(&belfry))));
    assert_eq!(wait_for("it to stop", || holder.0.try_wait().unwrap()).code(), Some(143));
    assert_eq!(attempt_states(&belfry.wait_for_state(id_of(&run), "cancelled"), 0), ["killed"]);
}

#[test]
fn it_can_be_a_run_that_was_made_ahead() {
    let belfry = Belfry::start(&[]);
    belfry.put_job("job", json!({ "pull": true }));
    let runs = belfry.submit_with("job", json!([{}, { "parameter": "second" }]));
    assert_eq!(
        success(record(&belfry, &["--run", id_of(&runs[1])], "echo $BELFRY_JOB_PARAMETER")),
        "second\n"
    );
    assert_eq!([0, 1].map(|index| belfry.run(id_of(&runs[index]))["state"].take()), ["pending", "succeeded"]);
}

#[test]
fn joined_streams_keep_their_order_and_a_slow_reader_costs_no_lease() {
    let belfry = Belfry::start(&[]);
    assert_eq!(
        success(record(&belfry, &[], "for n in 1 2 3; do echo o$n; echo e$n >&2; done")),
        "o1\ne1\no2\ne2\no3\ne3\n"
    );
    let script = format!("head -c 100000 /dev/zero; {}", belfry.mark("done"));
    let mut holder =
        Helper::start(record(&belfry, &["--lease", "2s"], &script).stdout(std::process::Stdio::piped()));
    belfry.wait_for_marks(1);
    // Another lease, taken later and longer, shows when that one would have run out.
    let clock = belfry.ok("POST", "/api/v1/jobs/clock/records", json!({ "duration": "3s" }));
    belfry.finished(id_of(&clock["run"]));
    assert_eq!(std::io::copy(holder.0.stdout.as_mut().unwrap(), &mut std::io::sink()).unwrap(), 100_000);
    assert_eq!(belfry.finished(id_of(&last_run(&belfry)))["state"], "succeeded");
}
