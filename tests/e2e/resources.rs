//! Counted resources, devices, preemption, and `belfry simulate`.

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

#[test]
fn a_count_from_a_file_holds_across_a_crash() {
    let mut belfry = Belfry::start(&[]);
    let command = format!("{}; {}; {}", belfry.mark("1"), belfry.gate(), belfry.mark("-1"));
    let manifest = json!({
        "resources": [{ "name": "orders-db", "count": 3 }],
        "jobs": [
            { "jobName": "load", "command": command, "shardingTotalCount": 8, "uses": { "orders-db": 1 }, "group": "etl" },
            { "jobName": "typo", "command": "true", "uses": { "order-db": 1 } },
        ],
    });
    let file = belfry.path("jobs.yaml").display().to_string();
    std::fs::write(&file, manifest.to_string()).unwrap();
    let (code, printed) = outcome(belfry.cli(&["apply", "-f", &file]));
    assert!(
        code == 0 && printed.contains("job 'typo' cannot start") && !printed.contains("job 'load' cannot"),
        "{printed}"
    );
    let exported = belfry.cli(&["export"]).output().unwrap().stdout;
    std::fs::write(&file, exported).unwrap();
    assert!(success(belfry.cli(&["apply", "-f", &file])).contains("0 created, 0 changed, 3 unchanged"));

    let run = belfry.submit("load");
    belfry.wait_for_marks(3);
    belfry.crash_and_restart();
    let resource = belfry.get("/api/v1/resources/orders-db");
    assert_eq!((&resource["used"], &resource["holders"][2]["runId"]), (&json!(3), &json!(run)));
    assert_eq!(belfry.explain("load")["code"], "resource");
    let stranger = belfry.with_token("stranger", json!({ "role": "admin", "groups": ["web"] }));
    assert_eq!(
        stranger.get("/api/v1/resources")["items"],
        json!([{ "name": "orders-db", "count": 3, "used": 3, "holders": [] }])
    );
    assert_eq!(belfry.refused("DELETE", "/api/v1/resources/orders-db", json!({})).0, 409);
    belfry.open_gate();
    assert_eq!(belfry.finished(&run)["state"], "succeeded");
    let at_once = belfry.marks().into_iter().scan(0, |alive, change| {
        *alive += change.parse::<i32>().unwrap();
        Some(*alive)
    });
    assert_eq!(at_once.max(), Some(3));
}

#[test]
fn no_device_has_two_holders_even_when_the_agent_is_killed() {
    let belfry = Belfry::start(&["agent_resources=gpu=0,1,2"]);
    // Each fails if another process has its device's file locked.
    let lock =
        format!("exec 9> {}/gpu$BELFRY_RESOURCE_GPU; flock -n 9 || exit 3", belfry.folder.path().display());
    let command = format!("{lock}; {}; {}", belfry.mark("$CUDA_VISIBLE_DEVICES"), belfry.gate());
    belfry.put_job(
        "train",
        json!({ "command": command, "shardingTotalCount": 5, "uses": { "gpu": 1 }, "failover": true }),
    );
    let run = belfry.submit("train");
    let mut devices = belfry.wait_for_marks(3);
    devices.sort();
    assert_eq!(devices, ["0", "1", "2"]);
    assert_eq!(belfry.agent()["freeDevices"], json!({ "gpu": 0 }));
    signal(belfry.agent_pid().unwrap(), Signal::KILL);
    belfry.wait_for_marks(6);
    belfry.open_gate();
    let run = belfry.finished(&run);
    assert!((0..5).all(|shard| !attempt_states(&run, shard).contains(&"failed")), "{run}");

    let stored = belfry.put_job("four", json!({ "command": "true", "uses": { "gpu": 4 } }));
    assert_eq!(stored["warnings"], json!([belfry.explain("four")]));
}

#[test]
fn a_preempted_attempt_gets_its_grace_and_runs_again() {
    let belfry = Belfry::start(&[]);
    let command =
        format!("trap '{}; exit 1' TERM; {}; {}", belfry.mark("term"), belfry.mark("start"), belfry.gate());
    belfry.put_job("batch", json!({ "command": command, "cpuCount": 2, "preemptible": true }));
    belfry.put_job("urgent", json!({ "command": belfry.mark("urgent"), "cpuCount": 1, "priority": 1 }));
    let batch = belfry.submit("batch");
    belfry.wait_for_marks(1);
    assert_eq!(belfry.run_to_end("urgent")["state"], "succeeded");
    assert_eq!(belfry.wait_for_marks(4), ["start", "term", "urgent", "start"]);
    belfry.open_gate();
    let run = belfry.finished(&batch);
    assert_eq!(
        (attempt_states(&run, 0), &run["shards"][0]["attempts"][0]["reason"]["code"]),
        (vec!["killed", "succeeded"], &json!("preempted"))
    );
}

#[test]
fn simulate_needs_no_scheduler_and_names_a_bad_line() {
    let belfry = Belfry::stopped(&[]);
    let [log, starts] = ["log.swf", "starts.json"].map(|name| belfry.path(name).display().to_string());
    let simulate = |more: &[&str]| {
        let mut command = std::process::Command::new(BINARY);
        command.args(["simulate", "--swf", &log, "--processors", "2", "--starts", &starts]).args(more);
        outcome(command)
    };
    let jobs = "\u{feff}; Note: two jobs\r\n7 5 -1 100 2 -1 -1 2 200 -1 1 1\r\n9\t6 -1 50.0 1 -1 -1 -1 60 -1 1 2\r\n";
    std::fs::write(&log, jobs).unwrap();
    let (code, printed) = simulate(&["--set", "queue_order=smallest"]);
    assert!(code == 0 && printed.contains("Longest wait   99 s"), "{printed}");
    assert_eq!(std::fs::read_to_string(&starts).unwrap(), "{\"7\":5,\"9\":105}\n");
    assert!(matches!(simulate(&["--set", "http_port=1"]), (2, why) if why.contains("has no effect")));
    std::fs::write(&log, format!("{jobs}10 7 oops")).unwrap();
    assert!(matches!(simulate(&[]), (2, why) if why.contains("log.swf: line 4: field 3")));
}
