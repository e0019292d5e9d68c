//! Matching work with capacity.

use serde_json::json;

use crate::support::*;

#[test]
fn shards_run_in_waves_within_the_agents_capacity() {
    let belfry = Belfry::start(&["agent_cpu=1"]);
    let command = format!("{}; {}; {}", belfry.mark("1"), belfry.gate(), belfry.mark("-1"));
    belfry.put_job("waves", json!({ "command": command, "shardingTotalCount": 7, "cpuCount": 0.3 }));
    belfry.put_job(
        "gang",
        json!({ "command": "true", "shardingTotalCount": 2, "cpuCount": 0.1, "gang": true }),
    );
    let (waves, gang) = (belfry.submit("waves"), belfry.submit("gang"));
    belfry.wait_for_marks(3);
    assert_eq!(belfry.agent()["free"], json!({ "cpuCount": 0.1, "memoryMB": 4096 - 3 * 256 }));
    assert_eq!(
        [&belfry.run(&waves)["reason"]["code"], &belfry.run(&gang)["state"]],
        ["insufficientCpu", "pending"]
    );
    belfry.open_gate();
    assert_eq!([&belfry.finished(&waves)["state"], &belfry.finished(&gang)["state"]], ["succeeded"; 2]);
    let at_once = belfry.marks().into_iter().scan(0, |alive, change| {
        *alive += change.parse::<i32>().unwrap();
        Some(*alive)
    });
    assert_eq!((at_once.max(), belfry.marks().len()), (Some(3), 14));
}

#[test]
fn s15_a_job_too_big_holds_up_nobody() {
    let belfry = Belfry::start(&[]);
    belfry.put_job("huge", json!({ "command": "true", "memoryMB": 5000 }));
    belfry.put_job("small", json!({ "command": "true" }));
    let huge = belfry.submit("huge");
    assert_eq!(belfry.run_to_end("small")["state"], "succeeded");
    let message = "a shard needs 5000 MB, and agent 'local' has 4096 MB in all: 904 MB short; lower its memoryMB, or add a larger agent";
    assert_eq!(belfry.explain("huge"), json!({ "code": "insufficientMemory", "message": message }));
    belfry.put_job("huge", json!({ "command": "true", "memoryMB": 4096 }));
    assert_eq!(
        belfry.finished(&huge)["state"],
        "succeeded",
        "a run uses the definition in force when it starts"
    );
}

#[test]
fn s15_a_big_job_is_not_starved() {
    let belfry = Belfry::start(&[]);
    belfry.put_job(
        "stream",
        json!({ "command": "sleep 1", "every": "200ms", "overlap": "allow", "cpuCount": 0.2 }),
    );
    belfry.put_job("whole", json!({ "command": "true", "cpuCount": 2 }));
    wait_until("the stream", || belfry.runs("state=running").len() >= 3);
    let run = belfry.run_to_end("whole");
    assert_eq!(run["state"], "succeeded");
    let overtook = |small: &serde_json::Value| {
        millis(&small["scheduledAt"]) > millis(&run["scheduledAt"])
            && millis(&small["endedAt"]) < millis(&run["startedAt"])
    };
    assert!(belfry.runs("job=stream&state=succeeded").iter().any(overtook), "small jobs did compete");
}

#[test]
fn without_an_agent_a_run_says_so() {
    let belfry = Belfry::start(&["local_agent=false"]);
    belfry.put_job("waits", json!({ "command": "true" }));
    assert_eq!(belfry.run(&belfry.submit("waits"))["reason"]["code"], "noAgent");
}
