//! Retries, failover and cancelling.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

fn retried(command: Value) -> Value {
    json!({ "command": command, "failover": true, "retry": { "maxAttempts": 3, "delay": "1s", "factor": 1 } })
}

#[track_caller]
fn assert_three_spaced_failures(run: &Value, shard: usize) {
    assert_eq!(attempt_states(run, shard), ["failed"; 3]);
    let ends: Vec<_> = run["shards"][shard]["attempts"]
        .as_array()
        .unwrap()
        .iter()
        .map(|attempt| millis(&attempt["endedAt"]))
        .collect();
    assert!(ends.windows(2).all(|pair| pair[1] - pair[0] >= 1000), "{ends:?}");
}

#[test]
fn s19_failures_are_retried_shard_by_shard_across_a_restart() {
    let mut belfry = Belfry::start(&[]);
    let mut exits = retried(json!(format!(
        "{}; echo try $BELFRY_ATTEMPT; exit $BELFRY_SHARD",
        belfry.mark("$BELFRY_SHARD")
    )));
    exits["shardingTotalCount"] = json!(2);
    belfry.put_job("exits", exits);
    belfry.put_job("unlaunchable", retried(json!(["/no/such/program"])));
    let (exits, unlaunchable) = (belfry.submit("exits"), belfry.submit("unlaunchable"));
    wait_until("a pending retry", || belfry.run(&exits)["reason"]["code"] == "retryDelay");
    belfry.crash_and_restart();
    let run = belfry.finished(&exits);
    assert_three_spaced_failures(&run, 1);
    assert_eq!((attempt_states(&run, 0), belfry.marks().len()), (vec!["succeeded"], 4));
    assert_eq!(
        [belfry.log(&exits, "shard=1&attempt=2"), belfry.log(&exits, "shard=1")],
        ["try 2\n", "try 3\n"]
    );
    assert_three_spaced_failures(&belfry.finished(&unlaunchable), 0);
}

#[test]
fn s19_a_lost_attempt_is_started_again_with_a_higher_token() {
    let belfry = Belfry::start(&[]);
    let command = format!("{}; [ $BELFRY_ATTEMPT = 2 ] || sleep 300", belfry.mark("$BELFRY_FENCING_TOKEN"));
    belfry.put_job("lost", retried(json!(command)));
    let id = belfry.submit("lost");
    belfry.wait_for_marks(1);
    signal(belfry.agent_pid().unwrap(), Signal::KILL);
    assert_eq!(attempt_states(&belfry.finished(&id), 0), ["lost", "succeeded"]);
    let tokens: Vec<u64> = belfry.marks().iter().map(|token| token.parse().unwrap()).collect();
    assert!(tokens[1] > tokens[0]);
}

#[test]
fn a_frozen_agent_is_lost_and_kills_its_superseded_attempt_when_it_returns() {
    let belfry = Belfry::start(&["agent_timeout=3s"]);
    belfry.put_job("long", json!({ "command": format!("{}; exec sleep 300", belfry.mark("$$")) }));
    let id = belfry.submit("long");
    let (pid, agent) = (belfry.wait_for_marks(1).remove(0), belfry.agent_pid().unwrap());
    signal(agent, Signal::STOP);
    let lost = belfry.finished(&id);
    let while_frozen = belfry.agent();
    signal(agent, Signal::CONT);
    assert_eq!((attempt_states(&lost, 0), &while_frozen["state"]), (vec!["lost"], &json!("lost")));
    wait_until("the agent to clear up", || {
        !is_alive(&pid) && belfry.agent()["free"] == belfry.agent()["total"]
    });
    assert_eq!(belfry.run(&id), lost);
}

/// The late report of this scenario is in `agent_protocol`.
#[test]
fn s20_stop_means_stop() {
    let belfry = Belfry::start(&[]);
    let mut job = retried(json!(format!(
        "{}; [ $(wc -l < {}) -gt 1 ] || sleep 300",
        belfry.mark("$$"),
        belfry.path("marks").display()
    )));
    job["every"] = json!("1s");
    belfry.put_job("stopped", job);
    let pid = belfry.wait_for_marks(1).remove(0);
    let id = belfry.runs("state=running")[0]["id"].as_str().unwrap().to_owned();
    wait_until("its sleep", || {
        succeeds(&format!(
            "grep -qsx sleep /proc/{pid}/comm $(sed 's|[0-9]\\+|/proc/&/comm|g' /proc/{pid}/task/*/children)"
        ))
    });
    belfry.post(&format!("/api/v1/runs/{id}/cancel"));
    let run = belfry.finished(&id);
    assert_eq!(
        (&run["state"], attempt_states(&run, 0), is_alive(pid)),
        (&json!("cancelled"), vec!["killed"], false)
    );
    wait_until("later times to run", || belfry.runs("state=succeeded").len() >= 3);
    assert_eq!(belfry.post(&format!("/api/v1/runs/{id}/cancel")), run);
}

#[test]
fn an_agent_that_is_stopping_is_given_no_more_work() {
    let belfry = Belfry::start(&[]);
    let command = format!("trap '' TERM; {}; {}", belfry.mark("started"), belfry.gate());
    belfry.put_job("stubborn", json!({ "command": command, "killGrace": "1h" }));
    belfry.put_job("next", json!({ "command": "true" }));
    let stubborn = belfry.submit("stubborn");
    belfry.wait_for_marks(1);
    signal(belfry.agent_pid().unwrap(), Signal::TERM);
    wait_until("the agent to drain", || belfry.agent()["state"] == "draining");
    let next = belfry.submit("next");
    belfry.open_gate();
    assert_eq!(attempt_states(&belfry.finished(&stubborn), 0), ["lost"]);
    assert_eq!(attempt_states(&belfry.finished(&next), 0), ["succeeded"]);
}
