//! Stored secrets.

use std::fs::{self, File};

use serde_json::json;

use crate::support::*;

const VALUE: &str = "s3cr3t-of-the-shop";

#[test]
fn a_secret_reaches_the_process_and_nothing_else() {
    let mut belfry = Belfry::start(&["log_level=debug"]);
    let typed = File::open(belfry.file("typed", &format!("{VALUE}\n"))).unwrap();
    assert!(belfry.cli(&["secret", "set", "db"]).stdin(typed).output().unwrap().status.success());
    let command = format!(
        r#"{}; echo "it is $DB"; echo "{{\"error\": \"$DB\", \"output\": [\"$DB\"]}}" > $BELFRY_RESULT; exit 1"#,
        belfry.mark("$DB")
    );
    belfry.put_job("job", json!({ "command": command, "secrets": { "DB": "db" } }));
    belfry.crash_and_restart();
    let run = belfry.run_to_end("job");
    assert_eq!(
        (belfry.marks(), belfry.log(id_of(&run), "")),
        (vec![VALUE.to_owned()], "it is ******\n".into())
    );

    let traces = || belfry.get("/api/job/events/statusTraces").to_string();
    wait_until("the traces", || traces().contains("TASK_FAILED"));
    let replies = ["secrets", "secrets/db", "jobs", "runs", "audit", "overview"]
        .map(|path| belfry.get(&format!("/api/v1/{path}")).to_string());
    let others = [run.to_string(), traces(), success(belfry.cli(&["export"])), belfry.log_text()];
    for text in replies.iter().chain(&others) {
        assert!(!text.contains(VALUE), "{text}");
    }

    belfry.ok("PUT", "/api/v1/secrets/db", json!({ "value": "another-one" }));
    belfry.run_to_end("job");
    assert!(fs::read_to_string(belfry.path("marks")).unwrap().ends_with("\nanother-one\n"));
    assert!(refusal(belfry.cli(&["secret", "delete", "db"])).contains("'job'"));
    belfry.ok("DELETE", "/api/v1/jobs/job", json!(null));
    success(belfry.cli(&["secret", "delete", "db"]));
}

#[test]
fn a_caller_that_is_limited_to_a_group_uses_only_its_secrets() {
    let belfry = Belfry::start(&[]);
    for (name, group) in [("ours", json!("a")), ("theirs", json!("b")), ("general", json!(null))] {
        belfry.ok("PUT", &format!("/api/v1/secrets/{name}"), json!({ "value": VALUE, "group": group }));
    }
    let token = belfry.ok("PUT", "/api/v1/tokens/team", json!({ "role": "admin", "groups": ["a"] }));
    let team = Api { token: token["token"].as_str().unwrap().into(), ..belfry.clone() };
    let using = |name| json!({ "jobName": "job", "command": "true", "secrets": { "DB": name } });
    team.put_job("job", using("ours"));
    for name in ["theirs", "general"] {
        assert_eq!(team.refused("PUT", "/api/v1/jobs/job", using(name)).0, 403);
        assert_eq!(team.refused("POST", "/api/v1/apply", json!({ "jobs": [using(name)] })).0, 403);
        assert_eq!(
            team.refused("PUT", &format!("/api/v1/secrets/{name}"), json!({ "value": "mine" })).0,
            403
        );
    }
    assert_eq!(team.get("/api/v1/secrets")["items"].as_array().unwrap().len(), 1);
}

#[test]
fn a_secret_that_is_replaced_during_an_attempt_is_still_masked_in_its_result() {
    let belfry = Belfry::start(&[]);
    belfry.ok("PUT", "/api/v1/secrets/db", json!({ "value": VALUE }));
    let result = r#"{\"message\": \"$DB\", \"error\": \"$DB\", \"output\": [\"$DB\"]}"#;
    let command = format!(r#"{}; {}; echo "{result}" > $BELFRY_RESULT"#, belfry.mark("up"), belfry.gate());
    belfry.put_job("job", json!({ "command": command, "secrets": { "DB": "db" } }));
    let id = belfry.submit("job");
    belfry.wait_for_marks(1);
    belfry.ok("PUT", "/api/v1/secrets/db", json!({ "value": "another-one" }));
    belfry.open_gate();
    let run = belfry.finished(&id);
    assert_eq!(run["shards"][0]["output"], json!(["******"]));
    assert!(!run.to_string().contains(VALUE), "{run}");
}
