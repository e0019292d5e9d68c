//! Who changed what.

use serde_json::{Value, json};

use crate::support::*;

fn trail(api: &Api, query: &str) -> Vec<String> {
    let line = |entry: &Value| {
        ["actor", "action", "kind", "name"].map(|field| entry[field].as_str().unwrap()).join(" ")
    };
    api.get(&format!("/api/v1/audit?{query}"))["items"].as_array().unwrap().iter().rev().map(line).collect()
}

#[test]
fn changes_through_either_api_are_recorded_and_refusals_are_not() {
    let mut belfry = Belfry::start(&[]);
    belfry.ok(
        "PUT",
        "/api/v1/accounts/team",
        json!({ "role": "admin", "groups": ["a"], "password": "long enough" }),
    );
    let team = belfry.login("team", "long enough").unwrap();
    team.put_job("job", json!({ "command": "true", "cpuCount": 64, "env": { "API_KEY": "first-key" } }));
    team.put_job("job", json!({ "command": "false", "cpuCount": 64, "env": { "API_KEY": "first-key2" } }));
    team.refused("PUT", "/api/v1/jobs/job", json!({ "cron": "never" }));
    let run = team.submit("job");
    belfry.post(&format!("/api/v1/runs/{run}/cancel"));
    belfry.post("/api/job/job/disable");
    belfry.ok("DELETE", "/api/job/job/deregister", Value::Null);
    belfry.crash_and_restart();

    let cancel = format!("root cancel run {run}");
    let in_group = [
        "team create job job",
        "team update job job",
        &cancel,
        "root disable job job",
        "root delete job job",
    ];
    assert_eq!(trail(&belfry, "")[1..], in_group);
    assert_eq!(trail(&belfry.login("team", "long enough").unwrap(), ""), in_group);
    assert_eq!(trail(&belfry, "actor=team&kind=job&name=job"), in_group[..2]);
    assert_eq!(
        belfry.get("/api/v1/audit?actor=team")["items"][0]["changes"],
        json!([{ "field": "command", "from": "true", "to": "false" }, { "field": "env.API_KEY", "from": "******", "to": "******" }])
    );
    assert_eq!(belfry.run(&run)["submittedBy"], "team");
    let whole = belfry.get("/api/v1/audit").to_string() + &belfry.log_text();
    assert!(!whole.contains("first-key") && !whole.contains("long enough"), "{whole}");
    assert_eq!(belfry.login("guest", "guest").unwrap().refused("GET", "/api/v1/audit", Value::Null).0, 403);
}
