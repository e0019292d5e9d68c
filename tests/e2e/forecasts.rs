//! Forecasts and deadlines, through the API and the command line.

use serde_json::{Value, json};

use crate::support::*;

/// Two jobs of an hour that each fill the agent. They are due in ten minutes, and must be done 90 minutes later.
fn tight_night() -> Belfry {
    let belfry = Belfry::start(&[]);
    for (name, group) in [("billing", "shop"), ("payroll", "bank")] {
        belfry.put_job(name, json!({ "command": "true", "cpuCount": 2, "expectedDuration": "1h", "finishBy": "90m", "group": group }));
        belfry.submit_with(name, json!({ "delay": "10m" }));
    }
    belfry
}

fn late_in(api: &Api, asked: Value) -> usize {
    api.ok("POST", "/api/v1/forecast", asked)["items"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|run| run["late"] == true)
        .count()
}

#[test]
fn a_guest_learns_what_will_be_late_and_what_would_help() {
    let belfry = tight_night();
    let guest = belfry.login("guest", "guest").unwrap();
    assert_eq!(late_in(&guest, json!({})), 1);
    assert_eq!(late_in(&guest, json!({ "addAgents": [{ "cpuCount": 2, "memoryMB": 1024 }] })), 0);
    assert_eq!(late_in(&guest, json!({ "removeAgents": ["local"] })), 2);
    assert_eq!(
        guest.refused("POST", "/api/v1/forecast", json!({ "removeAgents": ["x"] })).1,
        "removeAgents: there is no agent 'x'"
    );
    let (code, printed) = outcome(guest.cli(&["forecast", "--for", "3h", "-n", "0"]));
    assert!(code == 1 && printed.contains("LATE"), "{printed}");
    let smaller = belfry.file(
        "jobs.yaml",
        "jobs:\n- {jobName: billing, command: x, cpuCount: 2, expectedDuration: 10m, finishBy: 90m}",
    );
    success(guest.cli(&["forecast", "-f", &smaller]));
    success(guest.cli(&["forecast", "--add-agents", "count=1,cpuCount=2,memoryMB=1024"]));
    assert_eq!(
        (
            belfry.get("/api/v1/jobs/billing")["expectedDuration"].take(),
            belfry.get("/api/v1/agents")["items"][1].clone()
        ),
        (json!("1h"), Value::Null)
    );

    let shop = belfry.with_token("shop", json!({ "groups": ["shop"] }));
    let own = shop.ok("POST", "/api/v1/forecast", json!({})).to_string();
    assert!(own.contains("billing") && !own.contains("payroll"), "{own}");
    assert_eq!(
        shop.refused(
            "POST",
            "/api/v1/forecast",
            json!({ "jobs": [{ "jobName": "payroll", "command": "x" }] })
        )
        .0,
        403
    );
}

#[test]
fn a_dense_horizon_is_cut_and_a_job_without_an_estimate_is_named() {
    let belfry = Belfry::start(&[]);
    belfry.put_job("often", json!({ "command": "true", "every": "10ms", "disabled": false, "constraints": { "nowhere": "yes" }, "overlap": "skip" }));
    let forecast = belfry.ok("POST", "/api/v1/forecast", json!({ "for": "35d" }));
    assert_eq!((&forecast["cut"], &forecast["unknown"]), (&json!(true), &json!(["often"])));
}

#[test]
fn a_waiting_run_says_when_it_should_start_and_alerts_tell_of_its_deadline() {
    let (belfry, receiver) = (Belfry::start(&[]), Receiver::start(200, ""));
    belfry.ok(
        "PUT",
        "/api/v1/alerts/late",
        json!({ "type": "WEBHOOK", "props": { "webhook.url": receiver.url }, "on": ["atRisk", "late"] }),
    );
    belfry.put_job("hog", json!({ "command": belfry.gate(), "cpuCount": 2, "expectedDuration": "4m" }));
    let mut report = json!({ "command": "true", "expectedDuration": "1m", "finishBy": "2m" });
    belfry.put_job("report", report.clone());
    let hog = belfry.wait_for_state(&belfry.submit("hog"), "running");
    let id = belfry.submit("report");
    let run = wait_for("its times", || Some(belfry.run(&id)).filter(|run| !run["expectedEndAt"].is_null()));
    assert_eq!((millis(&run["expectedEndAt"]) - millis(&hog["startedAt"]) + 30_000) / 60_000, 5);
    wait_until("the reason", || {
        belfry.get("/api/v1/jobs/report/explain").to_string().contains("should start in about")
    });
    assert_eq!(receiver.wait_for(1)[0].json()["event"], "atRisk");
    assert!(
        belfry.get("/api/v1/jobs/report/explain").to_string().contains("will probably miss its finishBy")
    );
    report["finishBy"] = json!("1ms");
    belfry.put_job("report", report);
    let late = receiver.wait_for(2)[1].json();
    assert_eq!((&late["event"], &late["runId"]), (&json!("late"), &json!(id)));
}

#[test]
fn a_forecast_is_judged_once_its_run_has_ended() {
    let belfry = Belfry::start(&[]);
    belfry.put_job("quick", json!({ "command": belfry.gate(), "expectedDuration": "1h" }));
    let id = belfry.submit("quick");
    let accuracy = || belfry.ok("POST", "/api/v1/forecast", json!({}))["accuracy"].take();
    assert_eq!(accuracy(), Value::Null);
    belfry.open_gate();
    belfry.finished(&id);
    let judged = accuracy();
    assert!(judged["runs"] == 1 && judged["medianError"].as_f64() > Some(10.0), "{judged}");
}
