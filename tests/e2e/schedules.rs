//! Schedules on the real clock.

use serde_json::json;

use crate::support::*;

#[test]
fn s6_a_schedule_that_never_matches() {
    let belfry = Belfry::start(&[]);
    belfry.put_job("other", json!({ "command": belfry.mark("tick"), "every": "200ms" }));
    for cron in ["0 0 0 31 2 ?", "0 0 0 31 4 ?"] {
        let (status, problem) =
            belfry.call("PUT", "/api/v1/jobs/never", &json!({ "command": "true", "cron": cron }).to_string());
        assert!(status == 400 && problem.contains("cron: never matches"), "{problem}");
    }
    let leap =
        belfry.put_job("leap", json!({ "command": "true", "cron": "0 0 0 29 2 ?", "timeZone": "UTC" }));
    let next = leap["nextFireAt"].as_str().unwrap();
    assert!(
        next.ends_with("-02-29T00:00:00Z")
            && millis(&leap["nextFireAt"]) - belfry_common::time::now_millis() < 1462 * 86_400_000
    );
    assert_eq!(
        belfry.explain("leap"),
        json!({ "code": "notDue", "message": format!("its next time is {next}") })
    );
    belfry.wait_for_marks(belfry.marks().len() + 2);
}

#[test]
fn s14_repeated_edits_then_delete() {
    let belfry = Belfry::start(&[]);
    let job = |cron: &str, command: &str| json!({ "command": command, "cron": cron, "killGrace": "1h" });
    for edit in 0..10 {
        belfry.put_job("edited", job("0/2 * * * * ?", &format!("true {edit}")));
    }
    let mark = belfry.mark("$BELFRY_SCHEDULED_AT");
    let old = belfry.put_job("edited", job("0/5 * * * * ?", &mark));
    let edited_at = belfry_common::time::now_millis();
    let since_edit = || {
        belfry
            .marks()
            .iter()
            .map(|time| millis(&json!(time)))
            .filter(|time| *time > edited_at)
            .collect::<Vec<_>>()
    };
    let times = wait_for("two fires", || Some(since_edit()).filter(|times| times.len() >= 2));
    assert_eq!((times[0] % 5000, times[1] - times[0]), (0, 5000));

    belfry.put_job(
        "edited",
        job("0/5 * * * * ?", &format!("trap '' TERM; {}; {}", belfry.mark("lingers"), belfry.gate())),
    );
    wait_until("a run to linger", || belfry.marks().last().unwrap() == "lingers");
    let lingering = belfry.runs("job=edited&state=running")[0]["id"].as_str().unwrap().to_owned();
    belfry.ok("DELETE", "/api/v1/jobs/edited", json!(null));
    let new = belfry.put_job("edited", json!({ "command": "true" }));
    assert_ne!(new["uid"], old["uid"]);
    assert_eq!(belfry.run_to_end("edited")["jobUid"], new["uid"], "the old run does not hold the new job up");
    belfry.open_gate();
    let late = belfry.finished(&lingering);
    assert_eq!((&late["state"], &late["jobUid"]), (&json!("cancelled"), &old["uid"]));

    let runs = belfry.runs("job=edited").len();
    belfry.put_job("witness", job("0/5 * * * * ?", "true"));
    wait_until("the old job's next time to pass", || !belfry.runs("job=witness&state=succeeded").is_empty());
    assert_eq!((belfry.runs("job=edited").len(), belfry.get("/api/v1/jobs/edited")), (runs, new));
}

#[test]
fn times_passed_over_for_a_long_run_are_counted_and_nothing_starts_early() {
    let belfry = Belfry::start(&[]);
    belfry.put_job("slow", json!({ "command": format!("{}; {}", belfry.mark("$(date +%s%3N)"), belfry.gate()), "every": "200ms", "overlap": "skip" }));
    wait_until("skips", || {
        belfry.runs("state=skipped").first().is_some_and(|run| run["count"].as_u64() >= Some(3))
    });
    assert_eq!(belfry.marks().len(), 1);
    belfry.open_gate();
    let marks = belfry.wait_for_marks(3);
    let runs = belfry.assert_each_time_once("slow", 200);
    assert_eq!(runs[1]["reason"]["code"], "overlap");
    let started = runs.iter().filter(|run| run["state"] != "skipped");
    assert!(
        started.zip(marks).all(|(run, mark)| mark.parse::<i64>().unwrap() >= millis(&run["scheduledAt"]))
    );
}

#[test]
fn a_backfill_runs_each_past_time_of_a_range_in_order() {
    let belfry = Belfry::start(&[]);
    let command = belfry.mark("$BELFRY_SCHEDULED_AT");
    belfry.put_job("daily", json!({ "command": command, "cron": "0 6 * * *", "timeZone": "GMT+08:00", "excludeDates": "2020-02-29", "endAt": "2021-01-01" }));
    let runs =
        belfry.ok("POST", "/api/v1/jobs/daily/backfill", json!({ "from": "2020-02-28", "to": "2020-03-01" }));
    assert_eq!(belfry.finished(id_of(&runs["items"][1]))["trigger"], "backfill");
    assert_eq!(belfry.marks(), ["2020-02-27T22:00:00Z", "2020-02-29T22:00:00Z"]);
    let (status, detail) = belfry.refused(
        "POST",
        "/api/v1/jobs/daily/backfill",
        json!({ "from": "1980-01-01", "to": "2020-01-01" }),
    );
    assert_eq!((status, detail.as_str()), (400, "to: the range holds 14611 times, over the limit of 10,000"));
}
