//! What a process can say of itself: its progress, and its result file.

use serde_json::json;

use crate::support::*;

#[test]
fn progress_is_shown_while_it_runs_and_a_message_after() {
    let belfry = Belfry::start(&[]);
    let result =
        r#"echo '{"message": "2 of 5 failed", "error": "trace", "output": {"done": 3}}' > "$BELFRY_RESULT""#;
    belfry.put_job("job", json!({ "command": format!("echo ::progress 10; echo ::progress 40 rows; {}; {result}; exit 4", belfry.gate()) }));
    let id = belfry.submit("job");
    wait_until("progress", || {
        belfry.run(&id)["shards"][0]["attempts"][0]["progress"] == json!({ "percent": 40, "text": "rows" })
    });
    belfry.open_gate();
    let shard = belfry.finished(&id)["shards"][0].take();
    let told = ["exitCode", "message", "error"].map(|field| shard["attempts"][0][field].clone());
    assert_eq!(
        (json!(told), &shard["output"]),
        (json!([4, "2 of 5 failed", "trace"]), &json!({ "done": 3 }))
    );
}

#[test]
fn a_result_that_cannot_be_used_fails_the_attempt_and_says_why() {
    let belfry = Belfry::start(&[]);
    for (script, problem) in [
        ("echo done > $R", "must be one JSON object"),
        (r#"echo '{"sleep": "a while"}' > $R"#, "sleep: 'a while' is not a duration"),
        (r#"printf '{"output": "%0300000d"}' 0 > $R"#, "output: is over the limit of 256 KiB"),
        ("head -c 5000000 /dev/zero > $R", "over the limit of 4 MiB"),
        ("mkfifo $R", "it is not a plain file"),
        ("echo {} > own; ln -s own $R", "symbolic links"),
        (r#"echo '{"spawn": [{"job": "nobody"}]}' > $R"#, "there is no job 'nobody'"),
    ] {
        belfry.put_job("job", json!({ "command": format!("R=$BELFRY_RESULT; {script}") }));
        let reason = belfry.run_to_end("job")["reason"].take();
        assert!(
            reason["code"] == "badResult" && reason["message"].as_str().unwrap().contains(problem),
            "{script}: {reason}"
        );
    }
}

#[test]
fn a_blocked_tree_holds_nothing_outlasts_a_crash_and_is_cancelled_whole() {
    let mut belfry = Belfry::start(&[]);
    let [spawn, sleep] = [
        json!({ "spawn": [{ "job": "tree", "state": "leaf" }, { "job": "tree", "state": "leaf" }] }),
        json!({ "sleep": "1d" }),
    ];
    let command = format!(
        r#"{}; if [ -e "$BELFRY_STATE" ]; then echo '{sleep}'; else echo '{spawn}'; fi > "$BELFRY_RESULT""#,
        belfry.mark("$$")
    );
    belfry.put_job("tree", json!({ "command": command }));
    let root = belfry.submit("tree");
    wait_until("the tree to block", || belfry.runs("state=blocked").len() == 3);
    belfry.crash_and_restart();
    assert!(!belfry.marks().iter().any(is_alive) && belfry.agent()["free"] == belfry.agent()["total"]);
    assert_eq!(belfry.run(&root)["reason"]["code"], "children");
    let children = belfry.runs(&format!("parentId={root}"));
    belfry.post(&format!("/api/v1/runs/{}/wake", id_of(&children[0])));
    belfry.wait_for_marks(4);
    assert_eq!(belfry.wait_for_state(id_of(&children[0]), "blocked")["shards"][0]["revision"], 2);
    belfry.post(&format!("/api/v1/runs/{root}/cancel"));
    assert_eq!(belfry.runs("state=cancelled").len(), 3);
    let again = belfry.post(&format!("/api/v1/runs/{root}/restart"));
    assert_eq!((&again["retryOf"], &again["scheduledAt"]), (&json!(root), &belfry.run(&root)["scheduledAt"]));
    wait_until("a new tree", || belfry.runs("state=blocked").len() == 3);
}
