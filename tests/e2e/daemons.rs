//! DAEMON jobs, with a schedule and as services.

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

#[test]
fn a_scheduled_daemon_holds_its_capacity_between_fires_until_it_is_disabled() {
    let mut belfry = Belfry::start(&[]);
    let job = json!({ "command": belfry.mark("$BELFRY_SHARD"), "jobExecutionType": "DAEMON", "every": "300ms", "shardingTotalCount": 2, "cpuCount": 0.75 });
    belfry.put_job("daemon", job);
    belfry.put_job("large", json!({ "command": "true", "cpuCount": 1 }));
    let large = belfry.submit("large");
    belfry.wait_for_marks(4);
    belfry.crash_and_restart();
    belfry.wait_for_marks(belfry.marks().len() + 4);
    assert_eq!(
        (&belfry.agent()["free"]["cpuCount"], &belfry.run(&large)["state"]),
        (&json!(0.5), &json!("pending"))
    );
    belfry.assert_each_time_once("daemon", 300);
    belfry.post("/api/v1/jobs/daemon/disable");
    assert_eq!(belfry.finished(&large)["state"], "succeeded");
}

#[test]
fn a_service_is_kept_alive_shard_by_shard() {
    let mut belfry = Belfry::start(&[]);
    let job = |version: &str| json!({ "command": format!("{}; exec sleep 300", belfry.mark("$$")), "jobExecutionType": "DAEMON", "shardingTotalCount": 2, "description": version });
    let (first, second) = (job("1"), job("2"));
    let alive = |belfry: &Belfry| belfry.marks().iter().map(is_alive).collect::<Vec<_>>();
    belfry.put_job("service", first.clone());
    let pids = belfry.wait_for_marks(2);
    belfry.put_job("service", first);
    belfry.post("/api/v1/jobs/service/enable");
    belfry.crash_and_restart();
    signal(pids[0].parse().unwrap(), Signal::KILL);
    belfry.wait_for_marks(3);
    assert_eq!((alive(&belfry), belfry.runs("").len()), (vec![false, true, true], 1));

    belfry.put_job("service", second);
    belfry.wait_for_marks(5);
    assert_eq!(alive(&belfry), [false, false, false, true, true]);
    let runs = belfry.runs("");
    assert_eq!(
        [&runs[0]["state"], &runs[1]["state"], &runs[1]["trigger"]],
        ["cancelled", "running", "service"]
    );

    let id = runs[1]["id"].as_str().unwrap();
    belfry.post(&format!("/api/v1/runs/{id}/cancel"));
    belfry.finished(id);
    assert_eq!((&belfry.explain("service")["code"], belfry.runs("").len()), (&json!("cancelled"), 2));
    belfry.post("/api/v1/jobs/service/enable");
    belfry.wait_for_marks(7);
    belfry.post("/api/v1/jobs/service/disable");
    wait_until("the room to come free", || belfry.agent()["free"] == belfry.agent()["total"]);
    assert!(!alive(&belfry).contains(&true));
}
