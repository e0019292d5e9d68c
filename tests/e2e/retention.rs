//! Nothing grows for ever.

use serde_json::json;

use crate::support::*;

fn rows(belfry: &Belfry, database: &str, table: &str) -> i64 {
    let db = rusqlite::Connection::open(belfry.path(database)).unwrap();
    db.query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get(0)).unwrap()
}

#[test]
fn s16_history_does_not_grow_for_ever() {
    let mut belfry = Belfry::start(&["history_retention=2s"]);
    belfry.put_job("unfinished", json!({ "command": format!("echo kept; {}", belfry.gate()) }));
    belfry.put_job("many", json!({ "command": ["echo", "output"], "overlap": "allow" }));
    belfry.put_job("wordy", json!({ "command": "seq 100000" }));
    let unfinished = belfry.submit("unfinished");
    let files =
        |belfry: &Belfry| run_in(&belfry.path("data/agent"), "find logs belfry-work/tmp -mindepth 1 | wc -l");
    for _ in 0..3 {
        for _ in 1..700 {
            belfry.submit("many");
        }
        let last = belfry.submit("many");
        belfry.submit("wordy");
        // The unfinished run has its log, its folder and its inputs.
        wait_until("the runs to be pruned", || {
            belfry.runs("limit=1000").len() == 1 && files(&belfry) == "3\n"
        });
        assert_eq!(belfry.call("GET", &format!("/api/v1/runs/{last}"), "").0, 404);
        let tables = ["runs", "logs", "JOB_EXECUTION_LOG", "JOB_STATUS_TRACE_LOG"];
        let counts = tables.map(|table| rows(&belfry, "data/history.db", table));
        assert_eq!(counts, [0, 0, 1, 4], "only the traces of the unfinished run are left");
        // The identity, the sequence, the agent, the open minute, three jobs with their positions and audit
        // entries, the usage of two of them and of their submitter, and the unfinished run with its shard.
        wait_until("past minutes to be archived", || rows(&belfry, "data/state.db", "records") == 18);
    }
    belfry.crash_and_restart();
    assert_eq!(
        (&belfry.run(&unfinished)["state"], belfry.log(&unfinished, "").as_str()),
        (&json!("running"), "kept\n")
    );
}

#[test]
fn keep_runs_keeps_the_newest_and_older_runs_are_read_from_the_history() {
    let belfry = Belfry::start(&[]);
    belfry.put_job("kept", json!({ "command": "echo $BELFRY_RUN_ID", "keepRuns": 30 }));
    let ids: Vec<_> = (0..40).map(|_| belfry.submit("kept")).collect();
    belfry.finished(&ids[39]);
    let listed = || {
        belfry
            .runs("job=kept&limit=7")
            .iter()
            .map(|run| run["id"].as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    wait_until("the oldest to go", || listed() == ids[10..]);
    belfry.ok("DELETE", "/api/v1/jobs/kept", json!(null));
    assert_eq!(listed(), ids[10..], "deleting a job keeps its history");
    assert_eq!(
        (attempt_states(&belfry.run(&ids[10]), 0), belfry.log(&ids[10], "")),
        (vec!["succeeded"], format!("{}\n", ids[10]))
    );
}
