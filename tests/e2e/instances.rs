//! The protocol of applications that run pull jobs in their own process.

use serde_json::{Value, json};

use crate::support::*;

#[track_caller]
fn poll(api: &Api, instance: &str, more: Value) -> Value {
    let mut body = json!({ "jobs": [{ "jobName": "job" }], "timeout": "1m" });
    body.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    api.ok("POST", &format!("/api/v1/instances/{instance}/poll"), body)
}

fn field_of_each(news: &Value, name: &str) -> Value {
    news["attempts"].as_array().unwrap().iter().map(|attempt| attempt[name].clone()).collect()
}

fn finish(api: &Api, instance: &str, news: &Value) -> Value {
    let result = |attempt: &Value| json!({ "id": attempt["id"], "status": "succeeded", "log": instance });
    let results = Value::from_iter(news["attempts"].as_array().unwrap().iter().map(result));
    api.ok("POST", &format!("/api/v1/instances/{instance}/reports"), json!({ "results": results }))
}

#[test]
fn shards_stay_with_their_instances_through_a_lost_reply_and_a_restart() {
    let mut belfry = Belfry::start(&[]);
    belfry.put_job(
        "job",
        json!({ "pull": true, "shardingTotalCount": 5, "jobShardingStrategyType": "AVG_ALLOCATION" }),
    );
    for instance in ["a", "b"] {
        poll(&belfry, instance, Value::Null);
    }
    let run = belfry.submit("job");
    let of_b = poll(&belfry, "b", Value::Null);
    assert_eq!(field_of_each(&of_b, "shardingItem"), json!([0, 1, 4]));
    assert!(belfry.explain("job")["message"].as_str().unwrap().starts_with("shard 2 waits for instance 'a'"));

    belfry.crash_and_restart();
    assert_eq!(poll(&belfry, "b", Value::Null), of_b, "what it does not hold is sent again");
    assert_eq!(poll(&belfry, "b", json!({ "held": field_of_each(&of_b, "id") }))["attempts"], json!([]));
    assert_eq!(finish(&belfry, "a", &of_b)["lost"], field_of_each(&of_b, "id"), "they are not its own");
    assert_eq!(finish(&belfry, "b", &of_b)["lost"], json!([]));
    finish(&belfry, "a", &poll(&belfry, "a", Value::Null));
    assert_eq!(
        (&belfry.run(&run)["state"], belfry.log(&run, "shard=3").as_str()),
        (&json!("succeeded"), "a")
    );
    assert!(success(belfry.cli(&["instances", "job"])).contains("0,1,4"));
}

#[test]
fn a_lost_instances_shards_fail_over_and_a_stopping_one_gets_none() {
    let belfry = Belfry::start(&[]);
    let job = json!({ "pull": true, "shardingTotalCount": 3, "failover": true, "retry": { "delay": "1ms" } });
    belfry.put_job("job", job);
    for instance in ["a", "b"] {
        poll(&belfry, instance, Value::Null);
    }
    poll(&belfry, "c", json!({ "stopping": true }));
    let run = belfry.submit("job");
    assert_eq!(poll(&belfry, "c", json!({ "stopping": true }))["attempts"], json!([]));
    let of_a = poll(&belfry, "a", json!({ "timeout": "1s" }));
    wait_until("b to have run them all", || {
        finish(&belfry, "b", &poll(&belfry, "b", json!({ "wait": "200ms" })));
        belfry.run(&run)["state"] == "succeeded"
    });
    let shard = of_a["attempts"][0]["shardingItem"].as_u64().unwrap() as usize;
    assert_eq!(attempt_states(&belfry.run(&run), shard), ["lost", "succeeded"]);
    assert_eq!(
        poll(&belfry, "a", json!({ "held": field_of_each(&of_a, "id") }))["lost"],
        field_of_each(&of_a, "id")
    );
}

#[test]
fn a_queue_goes_by_free_places_and_a_broadcast_reaches_every_instance() {
    let belfry = Belfry::start(&[]);
    belfry.put_job("job", json!({ "pull": true }));
    let runs = [(); 3].map(|()| belfry.submit("job"));
    let of_a = poll(&belfry, "a", json!({ "jobs": [{ "jobName": "job", "maxShards": 2 }] }));
    assert_eq!(field_of_each(&of_a, "runId"), json!(runs[..2]));
    let of_b = poll(&belfry, "b", Value::Null);
    belfry.post(&format!("/api/v1/runs/{}/cancel", runs[2]));
    let held = field_of_each(&of_b, "id");
    assert_eq!(poll(&belfry, "b", json!({ "held": held, "wait": "20s" }))["cancel"], held);
    belfry.ok(
        "POST",
        "/api/v1/instances/b/reports",
        json!({ "results": [{ "id": held[0], "status": "maybe" }] }),
    );
    assert_eq!(belfry.finished(&runs[2])["shards"][0]["attempts"][0]["reason"]["code"], "badResult");
    finish(&belfry, "a", &of_a);

    belfry.put_job("job", json!({ "pull": true, "broadcast": true }));
    let run = belfry.submit("job");
    finish(&belfry, "b", &poll(&belfry, "b", Value::Null));
    belfry.ok("DELETE", "/api/v1/instances/a", Value::Null);
    assert_eq!(
        belfry.finished(&run)["reason"]["message"],
        "shard 0 could not start: instance 'a' has gone, or no longer runs the job"
    );
    assert_eq!(attempt_states(&belfry.run(&run), 1), ["succeeded"]);
    poll(&belfry, "c", Value::Null);
    let run = belfry.submit("job");
    finish(&belfry, "b", &poll(&belfry, "b", Value::Null));
    poll(&belfry, "c", json!({ "jobs": [] }));
    assert_eq!(belfry.finished(&run)["state"], "failed");
}

#[test]
fn an_instance_gets_only_its_groups_jobs_and_no_other_token_speaks_for_it() {
    let belfry = Belfry::start(&[]);
    belfry.put_job("job", json!({ "pull": true, "group": "shop" }));
    belfry.submit("job");
    let other = belfry.with_token("other", json!({ "role": "admin", "groups": ["bank"] }));
    let news = poll(&other, "theirs", Value::Null);
    assert_eq!((&news["attempts"], &news["refused"][0]["jobName"]), (&json!([]), &json!("job")));
    assert_eq!(belfry.get("/api/v1/jobs/job/instances")["items"], json!([]));
    assert_eq!(poll(&belfry, "ours", Value::Null)["attempts"][0]["jobName"], "job");
    for (method, path) in [("POST", "ours/poll"), ("POST", "ours/reports"), ("DELETE", "ours")] {
        assert_eq!(other.refused(method, &format!("/api/v1/instances/{path}"), json!({})).0, 409);
    }
}
