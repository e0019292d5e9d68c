//! What passes from step to step, and what a step waits for.

use serde_json::json;

use super::{log_of_nth, nth_ended};
use crate::support::*;

#[test]
fn steps_and_children_get_the_roots_date_zone_and_parameters() {
    let belfry = Belfry::start(&[]);
    let print = r#"echo "$BELFRY_SCHEDULED_DATE $BELFRY_SCHEDULED_LOCAL $BELFRY_PREVIOUS_SCHEDULED_AT $BELFRY_PARAM_NOTE $BELFRY_PARAM_DRY""#;
    let parameters = json!({ "note": { "default": "" }, "dry": { "type": "boolean", "default": false } });
    belfry.put_job("root", json!({ "command": print, "cron": "30 0 * * *", "timeZone": "Europe/Berlin", "parameters": parameters }));
    belfry.put_job("child", json!({ "command": print }));
    let spawn = format!(
        r#"{print}; [ $BELFRY_REVISION = 1 ] || echo '{{"spawn": [{{"job": "child"}}]}}' > $BELFRY_RESULT"#
    );
    belfry.put_job("step", json!({ "command": spawn, "after": [{ "job": "root" }] }));
    success(belfry.cli(&[
        "backfill",
        "step",
        "--from",
        "2025-11-28",
        "--to",
        "2025-11-28",
        "-p",
        "note=$(id) 'a'",
    ]));
    for job in ["root", "step", "child"] {
        let wanted = "2025-11-28 2025-11-28T00:30:00+01:00 2025-11-26T23:30:00Z $(id) 'a' false\n";
        assert_eq!(log_of_nth(&belfry, job, 1), wanted, "{job}");
    }
}

#[test]
fn parameters_are_checked_before_a_run_is_made() {
    let belfry = Belfry::start(&[]);
    let parameters =
        json!({ "env": { "enum": ["test", "prod"], "default": "test" }, "day": { "type": "date" } });
    belfry.put_job(
        "typed",
        json!({ "command": "echo $BELFRY_PARAM_ENV $BELFRY_PARAM_DAY", "parameters": parameters }),
    );
    for (given, cause) in [
        (json!({}), "parameters.day: is required"),
        (json!({ "day": "2027-02-30" }), "parameters.day: must be a date"),
        (json!({ "day": "2027-02-01", "env": "live" }), "parameters.env: must be one of"),
        (json!({ "dya": "2027-02-01" }), "parameters.dya: the job has no such parameter; it has day, env"),
    ] {
        let (status, detail) =
            belfry.refused("POST", "/api/v1/jobs/typed/runs", json!({ "parameters": given }));
        assert!(status == 400 && detail.starts_with(cause), "{detail}");
    }
    success(belfry.cli(&["run", "typed", "-p", "day=2027-02-01", "-p", "env=prod"]));
    assert_eq!(log_of_nth(&belfry, "typed", 1), "prod 2027-02-01\n");
    belfry.put_job("untyped", json!({ "command": "echo $BELFRY_JOB_PARAMETER" }));
    success(belfry.cli(&["run", "untyped", "-p", "a=b"]));
    assert_eq!(log_of_nth(&belfry, "untyped", 1), "a=b\n");
}

#[test]
fn a_rerun_reads_the_newest_upstream_run_and_downstream_redoes_the_rest() {
    let belfry = Belfry::start(&[]);
    belfry.put_job("a", json!({ "command": format!("cp {} $BELFRY_OUTPUT_DIR", belfry.file("data.txt", "old")), "outputFiles": true }));
    let pass = "cat $BELFRY_INPUT_DIR/*/0/* | tee $BELFRY_OUTPUT_DIR/it";
    belfry.put_job("b", json!({ "command": pass, "outputFiles": true, "after": [{ "job": "a" }] }));
    belfry.put_job("c", json!({ "command": pass, "outputFiles": true, "after": [{ "job": "b" }] }));
    let first = belfry.submit("a");
    assert_eq!(log_of_nth(&belfry, "c", 1), "old");

    belfry.file("data.txt", "new");
    success(belfry.cli(&["restart", &first, "--wait"]));
    success(belfry.cli(&["restart", id_of(&nth_ended(&belfry, "b", 1))]));
    assert_eq!((log_of_nth(&belfry, "b", 2), belfry.runs("job=c").len()), ("new".to_owned(), 1));

    belfry.file("data.txt", "newest");
    success(belfry.cli(&["restart", &first, "--downstream"]));
    assert_eq!([log_of_nth(&belfry, "b", 3), log_of_nth(&belfry, "c", 2)], ["newest"; 2]);
}

#[test]
fn a_shard_starts_after_its_own_upstream_shard_and_a_retry_flows_down_alone() {
    let mut belfry = Belfry::start(&[]);
    let mended = belfry.path("mended").display().to_string();
    let extract = format!(
        "[ $BELFRY_SHARD != 1 ] || {{ {}; test -e {mended} || exit 1; }}; touch $BELFRY_OUTPUT_DIR/it",
        belfry.gate()
    );
    belfry.put_job("extract", json!({ "command": extract, "shardingTotalCount": 3, "outputFiles": true }));
    let transform =
        belfry.mark("$BELFRY_SHARD $(cd $BELFRY_INPUT_DIR; echo */*/*)") + "; touch $BELFRY_OUTPUT_DIR/it";
    let after = json!([{ "job": "extract", "byShard": true }]);
    belfry.put_job(
        "transform",
        json!({ "command": transform, "shardingTotalCount": 3, "after": after, "outputFiles": true }),
    );
    belfry.put_job(
        "load",
        json!({ "command": "cd $BELFRY_INPUT_DIR; echo */*", "after": [{ "job": "transform" }] }),
    );
    let first = belfry.submit("extract");
    belfry.wait_for_marks(2);
    wait_until("the reason", || {
        belfry.explain("transform")["message"]
            .as_str()
            .unwrap()
            .contains("shard 1 waits for shard 1 of job 'extract'")
    });
    belfry.open_gate();
    assert_eq!(
        [nth_ended(&belfry, "transform", 1)["state"].take(), nth_ended(&belfry, "load", 1)["state"].take()],
        ["failed", "skipped"]
    );

    belfry.crash_and_restart();
    belfry.file("mended", "");
    success(belfry.cli(&["retry", &first]));
    assert_eq!(log_of_nth(&belfry, "load", 2), "transform/0 transform/1 transform/2\n");
    let mut marks = belfry.marks();
    marks[..2].sort();
    assert_eq!(marks, ["0 extract/0/it", "2 extract/2/it", "1 extract/1/it"]);
}

#[test]
fn wait_for_holds_nothing_between_checks_and_gives_up_in_time() {
    let belfry = Belfry::start(&[]);
    let check = format!("{}; test -e {}", belfry.mark("check"), belfry.path("ready").display());
    let mut job = json!({ "command": "echo attempt $BELFRY_ATTEMPT", "cpuCount": 2, "waitFor": { "command": check, "every": "1h" } });
    belfry.put_job("waits", job.clone());
    let id = belfry.submit("waits");
    for checks in 1..4 {
        belfry.wait_for_marks(checks);
        assert_eq!(belfry.wait_for_state(&id, "blocked")["reason"]["code"], "waitFor");
        belfry.put_job("other", json!({ "command": "true", "cpuCount": 2 }));
        belfry.output_of("other");
        if checks == 3 {
            belfry.file("ready", "");
        }
        belfry.post(&format!("/api/v1/runs/{id}/wake"));
    }
    assert_eq!(log_of_nth(&belfry, "waits", 1), "attempt 1\n");

    job["waitFor"] = json!({ "command": "echo not yet; exit 3", "every": "100ms", "timeout": "500ms" });
    belfry.put_job("waits", job);
    let (code, printed) = outcome(belfry.cli(&["run", "waits", "--wait"]));
    assert!(
        code == 1
            && printed.contains("not yet")
            && printed.contains("(waitFor.timeout)")
            && printed.contains("exited with 3"),
        "{printed}"
    );
}

#[test]
fn an_approval_names_its_person_and_outlasts_a_restart() {
    let mut belfry = Belfry::start(&[]);
    belfry.put_job("publish", json!({ "command": "true", "group": "shop", "approval": {} }));
    let [first, second] = [(); 2].map(|()| belfry.submit("publish"));
    belfry.crash_and_restart();
    assert_eq!(belfry.explain("publish")["code"], "approval");
    assert_eq!(belfry.get("/api/v1/overview")["attention"][0]["kind"], "approval");
    let [ours, theirs] = ["shop", "bank"]
        .map(|group| belfry.with_token(group, json!({ "role": "operator", "groups": [group] })));
    assert_eq!(outcome(theirs.cli(&["approve", &first])).0, 4);
    success(ours.cli(&["approve", &second]));
    success(ours.cli(&["reject", &first]));
    assert_eq!(belfry.wait_for_state(&second, "succeeded")["approval"]["approvedBy"], "shop");
    assert_eq!(belfry.wait_for_state(&first, "failed")["reason"]["message"], "it was rejected by 'shop'");
    assert_eq!(ours.refused("POST", &format!("/api/v1/runs/{first}/approve"), json!({})).0, 409);
    let audit = belfry.get("/api/v1/audit?limit=2")["items"].take();
    assert_eq!([&audit[0]["action"], &audit[1]["action"], &audit[1]["actor"]], ["reject", "approve", "shop"]);

    let retry = belfry.post(&format!("/api/v1/runs/{first}/retry"));
    assert_eq!(retry["reason"]["code"], "approval");
    belfry.put_job("hurried", json!({ "command": "true", "approval": { "timeout": "100ms" } }));
    assert_eq!(
        belfry.run_to_end("hurried")["reason"]["message"],
        "nobody approved it within its approval.timeout"
    );
}

#[test]
fn a_rerun_is_refused_without_its_files_or_beyond_the_callers_groups() {
    let belfry = Belfry::start(&[]);
    belfry.put_job("a", json!({ "command": "true", "outputFiles": true, "keepRuns": 1, "group": "shop" }));
    belfry.put_job("b", json!({ "command": "true", "after": ["a"], "group": "bank" }));
    let ids = [1, 2].map(|count| (belfry.submit("a"), nth_ended(&belfry, "b", count)));
    wait_until("the first to be forgotten", || belfry.runs("job=a").len() == 1);
    let (status, detail) =
        belfry.refused("POST", &format!("/api/v1/runs/{}/restart", id_of(&ids[0].1)), json!({}));
    assert!(status == 409 && detail.starts_with("job 'a' no longer has a run"), "{detail}");
    let shop = belfry.with_token("shop", json!({ "role": "operator", "groups": ["shop"] }));
    assert_eq!(outcome(shop.cli(&["restart", &ids[1].0, "--downstream"])).0, 4);
}

#[test]
fn a_step_whose_parameter_nobody_gives_is_warned_of_and_fails_a_backfill() {
    let belfry = Belfry::start(&[]);
    belfry.put_job("a", json!({ "command": "true", "cron": "@daily" }));
    let stored =
        belfry.put_job("b", json!({ "command": "true", "after": ["a"], "parameters": { "env": {} } }));
    assert!(stored["warnings"][0]["message"].as_str().unwrap().starts_with("parameters.env: has no default"));
    let (code, printed) =
        outcome(belfry.cli(&["backfill", "a", "--from", "2025-01-01", "--to", "2025-01-01", "--wait"]));
    assert!(code == 1 && printed.contains("parameters.env: is required"), "{printed}");
}

#[test]
fn a_skipped_step_is_not_run_on_part_of_its_files_and_downstream_waits_for_the_last() {
    let belfry = Belfry::start(&[]);
    let command = format!("[ $BELFRY_SHARD = 0 ] || test -e {}", belfry.path("mended").display());
    belfry.put_job("a", json!({ "command": command, "outputFiles": true, "shardingTotalCount": 2 }));
    belfry.put_job("b", json!({ "command": "true", "after": ["a"] }));
    belfry.put_job("c", json!({ "command": "exit 3", "after": ["b"] }));
    let first = belfry.submit("a");
    let (code, printed) = outcome(belfry.cli(&["restart", id_of(&nth_ended(&belfry, "b", 1))]));
    assert!(code == 1 && printed.contains("is failed; wait for it or mend it first"), "{printed}");
    belfry.file("mended", "");
    let (code, printed) = outcome(belfry.cli(&["restart", &first, "--downstream", "--wait"]));
    assert!(code == 1 && printed.contains("exited with 3"), "{printed}");
}
