//! Calendars, hooks and backfills.

use serde_json::{Value, json};

use super::log_of_nth;
use crate::support::*;

#[test]
fn the_last_business_day_is_one_line() {
    let belfry = Belfry::start(&[]);
    let ics = "\u{feff}BEGIN:VCALENDAR\r\nBEGIN:VEVENT\r\nDTSTART;VALUE=DATE:20201231\r\nRRULE:FREQ=YEARLY\r\nEND:VEVENT\r\nEND:VCALENDAR\r\n";
    assert!(
        success(belfry.cli(&["calendar", "bank", "--import", &belfry.file("bank.ics", ics)]))
            .contains("2043-12-31")
    );
    for (rule, wanted) in [("skip", "2044-02-29"), ("before", "2043-12-30"), ("after", "2044-01-01")] {
        let query =
            format!("cron=0+0+18+L+*+?&timeZone=UTC&startAt=2043-12-05&calendar=bank&onHoliday={rule}");
        let first = belfry.get(&format!("/api/v1/schedule-preview?{query}"))["items"][0].take();
        assert_eq!(
            (&first["at"], first["moved"] == true),
            (&json!(format!("{wanted}T18:00:00Z")), rule != "skip")
        );
    }
    let job = json!({ "command": "true", "cron": "0 0 18 L * ?", "timeZone": "UTC", "startAt": "2043-12-05", "calendar": "bank", "onHoliday": "before" });
    assert_eq!(belfry.put_job("close", job)["nextFireAt"], "2043-12-30T18:00:00Z");
    belfry.ok("PUT", "/api/v1/calendars/bank", json!({ "dates": ["2043-12-28/2043-12-31"], "weekend": [] }));
    assert_eq!(belfry.get("/api/v1/jobs/close")["nextFireAt"], "2043-12-27T18:00:00Z");
    assert_eq!(belfry.refused("DELETE", "/api/v1/calendars/bank", Value::Null).0, 409);
    belfry.put_job("saturdays", json!({ "command": "true", "cron": "0 3 * * SAT", "calendar": "bank" }));
    assert!(belfry.refused("PUT", "/api/v1/calendars/bank", json!({})).1.contains("for job 'saturdays'"));
    let exported = belfry.file("all.yaml", &success(belfry.cli(&["export"])));
    success(belfry.cli(&["apply", "-f", &exported, "--dry-run", "--exit-code"]));
}

#[test]
fn a_signed_delivery_makes_one_run_with_its_body_and_any_other_none() {
    let zookeeper = zookeeper!();
    let mut cluster = Cluster::start(&zookeeper, 2, 1, &[]);
    let api = cluster.schedulers[1].api.clone();
    // The example in GitHub's documentation.
    let (secret, body) = ("It's a Secret to Everybody", "Hello, World!");
    let signed =
        ("X-Hub-Signature-256", "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17");
    api.ok("PUT", "/api/v1/secrets/git", json!({ "value": secret }));
    api.put_job("build", json!({ "command": "cat $BELFRY_HOOK_BODY", "hook": { "secret": "git" } }));
    api.put_job("plain", json!({ "command": "true" }));
    let deliver = |job: &str, headers: &[(&str, &str)], body: &str| {
        let request = api.client.post(format!("{}/api/v1/hooks/{job}", api.url)).body(body.to_owned());
        let answer = headers
            .iter()
            .fold(request, |request, (name, value)| request.header(*name, *value))
            .send()
            .unwrap();
        (answer.status().as_u16(), answer.text().unwrap())
    };
    for (job, headers, body) in [
        ("build", &[][..], body),
        ("build", &[signed], "Hello, World?"),
        ("build", &[("X-Gitlab-Token", "guess")], body),
        ("plain", &[signed], body),
        ("absent", &[signed], body),
    ] {
        assert_eq!(deliver(job, headers, body).0, 401, "{job} {headers:?}");
    }
    assert_eq!(deliver("build", &[signed, ("X-GitHub-Event", "ping")], body).0, 204);
    assert_eq!(api.runs("").len(), 0);

    let first = deliver("build", &[signed, ("X-GitHub-Delivery", "1")], body);
    assert_eq!(log_of_nth(&api, "build", 1), body);
    let large = "é".repeat(200_000);
    deliver("build", &[("X-Gitlab-Token", secret)], &large);
    assert_eq!(log_of_nth(&api, "build", 2), large);
    cluster.end_leader(rustix::process::Signal::TERM);
    assert_eq!(deliver("build", &[signed, ("X-GitHub-Delivery", "1")], body), first);
    assert_ne!(deliver("build", &[signed, ("X-GitHub-Delivery", "2")], body), first);
}

#[test]
fn one_backfill_covers_a_fan_in_once_and_can_be_cancelled() {
    let belfry = Belfry::start(&[]);
    belfry
        .put_job("daily", json!({ "command": belfry.gate(), "cron": "0 1 * * *", "timeZone": "Asia/Tokyo" }));
    belfry.put_job("other", json!({ "command": "true", "cron": "5 1 * * *", "timeZone": "Asia/Tokyo" }));
    let join = json!({ "command": "true", "after": [{ "job": "daily" }, { "job": "other" }] });
    let warning = belfry.put_job("join", join)["warnings"][0]["message"].take();
    assert!(
        warning.as_str().unwrap().contains("'daily' and 'other' are never scheduled for the same time"),
        "{warning}"
    );
    let met = belfry
        .put_job("other", json!({ "command": "true", "cron": "0 1 * * MON-FRI", "timeZone": "Asia/Tokyo" }));
    assert_eq!(met["warnings"], Value::Null);

    let dry =
        success(belfry.cli(&["backfill", "join", "--from", "2025-11-01", "--to", "2025-11-09", "--dry-run"]));
    assert!(dry.ends_with("would backfill 5 times of daily, other.\n"), "{dry}");
    let asked = json!({ "from": "2025-11-01", "to": "2025-11-09", "parallel": 2, "idempotencyKey": "once" });
    let [first, again] = [(); 2].map(|()| belfry.ok("POST", "/api/v1/jobs/join/backfill", asked.clone()));
    assert_eq!((&first["times"], belfry.runs("job=daily&to=2025-12-01").len()), (&again["times"], 5));
    wait_until("two at once", || belfry.runs("job=daily&state=running").len() == 2);
    assert_eq!(
        success(belfry.cli(&["cancel", "--job", "daily", "--backfill", "--from", "2025-11-05"])),
        "Cancelled 3 runs.\n"
    );
    belfry.open_gate();
    wait_until("the others", || belfry.runs("job=join&state=succeeded&to=2025-12-01").len() == 2);
}
