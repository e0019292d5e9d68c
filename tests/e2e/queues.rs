//! Delayed runs, batches, look-ups, consumers and callbacks.

use std::collections::BTreeSet;

use belfry_common::time::now_millis;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

fn lease(api: &Api, request: Value) -> Value {
    api.ok("POST", "/api/v1/jobs/queue/leases", request)["items"][0].clone()
}

fn finish_path(lease: &Value) -> String {
    format!("/api/v1/leases/{}/finish", id_of(lease))
}

#[test]
fn a_delayed_run_outlasts_a_crash_and_retention_and_can_be_edited_woken_or_cancelled() {
    let mut belfry = Belfry::start(&["history_retention=1s"]);
    belfry.put_job(
        "job",
        json!({ "command": belfry.mark("$BELFRY_JOB_PARAMETER $(date +%s%3N)"), "keepRuns": 1 }),
    );
    let batch = ["edited", "woken", "cancelled"]
        .map(|parameter| json!({ "parameter": parameter, "at": "2127-01-01T08:00:00.250+08:00" }));
    let runs = belfry.submit_with("job", json!(batch));
    assert_eq!(
        (&runs[0]["scheduledAt"], &runs[0]["reason"]["code"]),
        (&json!("2127-01-01T00:00:00.250Z"), &json!("notDue"))
    );
    let early = belfry.submit_with("job", json!({ "parameter": "early", "delay": "300ms" }));
    wait_until("retention to take the run that ended", || {
        belfry.call("GET", &format!("/api/v1/runs/{}", id_of(&early)), "").0 == 404
    });
    belfry.crash_and_restart();
    let path = |index: usize, action| format!("/api/v1/runs/{}{action}", id_of(&runs[index]));
    assert_eq!(belfry.post(&path(2, "/cancel"))["state"], "cancelled");
    belfry.post(&path(1, "/wake"));
    let edited = belfry.ok("PATCH", &path(0, ""), json!({ "delay": "400ms", "parameter": "changed" }));
    let marks = belfry.wait_for_marks(3);
    let marks: Vec<_> = marks.iter().map(|mark| mark.split_once(' ').unwrap()).collect();
    assert_eq!([marks[0].0, marks[1].0, marks[2].0], ["early", "woken", "changed"]);
    for (mark, run) in [(marks[0], &early), (marks[2], &edited)] {
        assert!(mark.1.parse::<i64>().unwrap() >= millis(&run["scheduledAt"]), "it started early");
    }
    assert_eq!(belfry.refused("PATCH", &path(0, ""), json!({ "delay": "1h" })).0, 409);
}

#[test]
fn a_batch_is_all_or_none_and_a_key_gives_its_first_run() {
    let mut belfry = Belfry::start(&["job_state_queue_size=3"]);
    belfry.put_job("queue", json!({ "pull": true }));
    let path = "/api/v1/jobs/queue/runs";
    let keyed = json!({ "idempotencyKey": "k", "delay": "1h", "labels": { "a": "1", "b": "2" } });
    let first = belfry.submit_with("queue", keyed);
    for (batch, status, detail) in [
        (json!([{}, { "delay": "soon" }]), 400, "[1].delay: 'soon' is not a duration"),
        (json!([{}, 1]), 400, "[1]: must be an object"),
        (json!([{}, { "idempotencyKey": "k" }]), 409, "idempotencyKey: 'k' has been used with another body"),
        (json!([{}, {}, {}, {}]), 429, "job 'queue' has 0 runs waiting, and 4 more would pass"),
        (json!(vec![json!({ "delay": "1h" }); 10_001]), 400, "the batch: is over the limit of 10,000"),
        (json!({ "state": "x".repeat(1 << 20) }), 413, "the request body is over the limit of 1 MiB"),
    ] {
        let refusal = belfry.refused("POST", path, batch);
        assert!(refusal.0 == status && refusal.1.starts_with(detail), "{refusal:?}");
    }
    let large = belfry
        .submit_with("queue", json!(vec![json!({ "delay": "1h", "parameter": "x".repeat(200) }); 10_000]));
    assert_eq!(large.as_array().unwrap().len(), 10_000);
    belfry.crash_and_restart();
    let again = belfry.submit_with(
        "queue",
        json!({ "labels": { "b": "2", "a": "1" }, "delay": "60m", "idempotencyKey": "k" }),
    );
    assert_eq!((again, belfry.get("/api/v1/run-count?job=queue")), (first, json!({ "count": 10_001 })));
}

#[test]
fn runs_are_found_by_their_tags_waiting_or_in_the_history() {
    let belfry = Belfry::start(&[]);
    belfry.put_job("queue", json!({ "pull": true }));
    let submission = |n: usize| {
        let (tenant, labels) = (["a", "b"][n % 2], json!({ "third": n % 3, "städte": "x=y" }));
        json!({ "tenant": tenant, "labels": labels, "externalId": format!("e{n}"), "parentId": "p", "delay": if n < 36 { "0s" } else { "1h" } })
    };
    belfry.submit_with("queue", (0..42).map(submission).collect());
    for lease in
        belfry.ok("POST", "/api/v1/jobs/queue/leases", json!({ "max": 30 }))["items"].as_array().unwrap()
    {
        belfry.ok("POST", &finish_path(lease), json!({ "status": "succeeded" }));
    }
    let history = rusqlite::Connection::open(belfry.path("data/history.db")).unwrap();
    wait_until("the history", || {
        history.query_row("SELECT count(*) FROM runs", [], |row| row.get(0)) == Ok(30)
    });
    for (query, expected) in [
        (
            "tenant=a&label=third=0&label=städte=x=y&limit=2",
            &["e0", "e6", "e12", "e18", "e24", "e30", "e36"][..],
        ),
        ("externalId=e1&job=queue", &["e1"]),
        ("parentId=p&state=pending&tenant=b&label=third=1", &["e31", "e37"]),
        ("correlationId=none", &[]),
    ] {
        let found: Vec<_> = belfry.runs(query).iter().map(|run| run["externalId"].clone()).collect();
        assert_eq!(found, expected, "{query}");
    }
    wait_until("the count", || belfry.get("/api/v1/run-count?tenant=a")["count"] == 21);
}

#[test]
fn eight_consumers_never_hold_the_same_run() {
    let belfry = Belfry::start(&[]);
    belfry.put_job("queue", json!({ "pull": true }));
    let api = &*belfry;
    let consume = |name: usize| {
        let mut held = Vec::new();
        while api.get("/api/v1/run-count?state=pending")["count"] != 0 {
            let lease = lease(api, json!({ "consumer": name.to_string(), "wait": "200ms" }));
            if !lease.is_null() {
                assert!(now_millis() >= millis(&lease["run"]["scheduledAt"]), "it was handed out early");
                assert_eq!(
                    api.ok("POST", &finish_path(&lease), json!({ "exitCode": 0 }))["state"],
                    "succeeded"
                );
                held.push(id_of(&lease["run"]).to_owned());
            }
        }
        held
    };
    let submitted = belfry
        .submit_with("queue", (0..400).map(|n| json!({ "delay": format!("{}ms", 300 + n * 2) })).collect());
    let held: Vec<_> = std::thread::scope(|scope| {
        let consumers: Vec<_> = (0..8).map(|name| scope.spawn(move || consume(name))).collect();
        consumers.into_iter().flat_map(|consumer| consumer.join().unwrap()).collect()
    });
    let submitted: BTreeSet<_> = submitted.as_array().unwrap().iter().map(id_of).collect();
    assert_eq!((held.len(), held.iter().map(String::as_str).collect()), (400, submitted));
}

#[test]
fn a_lease_can_be_extended_and_once_expired_its_report_is_refused() {
    let belfry = Belfry::start(&[]);
    belfry.put_job("queue", json!({ "pull": true, "retry": { "delay": "0s" } }));
    let id = belfry.submit("queue");
    assert_eq!(
        (belfry.explain("queue")["code"].clone(), lease(&belfry, json!({ "tenant": "other" }))),
        (json!("noConsumer"), Value::Null)
    );
    let first = lease(&belfry, json!({ "duration": "200ms" }));
    let second = lease(&belfry, json!({ "wait": "20s", "consumer": "second" }));
    let (status, detail) = belfry.refused("POST", &finish_path(&first), json!({ "status": "succeeded" }));
    assert!(status == 409 && detail.contains("has expired"), "{detail}");
    let extend = |body| belfry.ok("POST", &format!("/api/v1/leases/{}/extend", id_of(&second)), body);
    assert!(
        millis(&extend(json!({ "duration": "1h", "progress": { "percent": 50 } }))["expiresAt"])
            > millis(&second["expiresAt"])
    );
    assert_eq!(belfry.run(&id)["shards"][0]["attempts"][1]["progress"]["percent"], 50);
    belfry.post(&format!("/api/v1/runs/{id}/cancel"));
    assert_eq!(extend(json!({}))["stop"], true);
    let run = belfry.ok("POST", &finish_path(&second), json!({ "status": "failed", "log": "stopping" }));
    assert_eq!(
        (&run["state"], attempt_states(&run, 0), belfry.log(&id, "")),
        (&json!("cancelled"), vec!["lost", "killed"], "stopping".into())
    );
}

#[test]
fn a_callback_is_repeated_across_a_crash_until_it_is_taken() {
    let (mut belfry, receiver) = (Belfry::start(&[]), Receiver::start(503, ""));
    belfry.put_job(
        "job",
        json!({ "command": "exit 3", "callback": format!("{}/done?token=hunter2", receiver.url) }),
    );
    let run = belfry.run_to_end("job");
    let waiting = wait_for("a failure", || {
        Some(belfry.get("/api/v1/callbacks")["items"][0].clone()).filter(|callback| callback["failures"] != 0)
    });
    assert_eq!(waiting["lastError"], "the server answered 503 Service Unavailable");
    belfry.end(Signal::KILL);
    receiver.answer(204, "");
    belfry.restart();
    wait_until("it to be taken", || belfry.get("/api/v1/callbacks")["items"] == json!([]));
    for request in receiver.wait_for(2) {
        assert_eq!(
            (request.json(), request.header("belfry-delivery")),
            (run.clone(), waiting["id"].as_str())
        );
        assert!(request.head.starts_with("POST /done?token=hunter2 "));
    }
    assert!(!format!("{waiting} {}", belfry.log_text()).contains("hunter2"));
}

#[test]
fn queues_tasks_and_tokens_outlast_a_change_of_leader() {
    let zookeeper = zookeeper!();
    let mut cluster = Cluster::start(&zookeeper, 2, 1, &[]);
    let standby = cluster.schedulers[1 - cluster.leader()].api.clone();
    let token = standby.ok("PUT", "/api/v1/tokens/worker", json!({ "role": "admin" }))["token"]
        .as_str()
        .unwrap()
        .to_owned();
    standby.ok("PUT", "/api/v1/accounts/viewer", json!({ "password": "long enough" }));
    assert!(standby.login("viewer", "long enough").is_some() && standby.login("viewer", "wrong").is_none());
    let api = Api { token, ..standby };
    let state = "s".repeat((256 << 10) - 2);
    api.put_job("queue", json!({ "pull": true }));
    api.put_job("next", json!({ "command": r#"wc -c < "$BELFRY_INPUTS""#, "after": ["queue"] }));
    let submission = json!({ "idempotencyKey": "k", "delay": "100ms" });
    let run = api.submit_with("queue", submission.clone());
    let step = json!({ "status": "succeeded", "state": state, "output": state, "sleep": "1h" });
    api.ok("POST", &finish_path(&lease(&api, json!({ "wait": "20s" }))), step);
    api.submit_with("queue", json!(vec![json!({ "delay": "1h", "parameter": "p".repeat(300) }); 5000]));
    api.post(&format!("/api/v1/runs/{}/wake", id_of(&run)));
    let held = lease(&api, json!({}));
    cluster.end_leader(Signal::KILL);
    cluster.leader();
    assert_eq!((&api.submit_with("queue", submission)["id"], &held["state"]), (&run["id"], &json!(state)));
    api.ok("POST", &finish_path(&held), json!({ "status": "succeeded" }));
    let next = wait_for("the next step", || api.runs("job=next&state=succeeded").pop());
    assert!(api.log(id_of(&next), "").trim().parse::<usize>().unwrap() > 2 * state.len());
    assert_eq!(api.get("/api/v1/run-count?state=pending")["count"], 5000);
}

#[test]
fn a_waiting_consumer_gets_its_tenants_run_that_falls_due_behind_a_full_queue() {
    let belfry = Belfry::start(&["job_state_queue_size=1"]);
    belfry.put_job("job", json!({ "pull": true }));
    belfry.submit_with("job", json!({ "tenant": "busy" }));
    let later = belfry.submit_with("job", json!({ "tenant": "quiet", "delay": "500ms" }));
    let leases = belfry.ok("POST", "/api/v1/jobs/job/leases", json!({ "tenant": "quiet", "wait": "25s" }));
    assert_eq!(leases["items"][0]["run"]["id"], later["id"]);
}
