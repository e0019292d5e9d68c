//! Outages, clock changes and clock steps, with libfaketime moving the wall clock of both processes.

use belfry_common::time::{now_millis, parse_time};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

const DAY_S: i64 = 86_400;

pub fn library() -> Option<String> {
    let folders = [
        format!("/usr/lib/{}-linux-gnu/faketime", std::env::consts::ARCH),
        "/usr/lib64/faketime".into(),
        "/usr/lib/faketime".into(),
    ];
    folders
        .map(|folder| format!("{folder}/libfaketimeMT.so.1"))
        .into_iter()
        .find(|path| std::path::Path::new(path).exists())
}

fn with_movable_clock() -> Belfry {
    let mut belfry = Belfry::stopped(&[]);
    set_offset(&belfry, 0);
    let (library, clock) = (library().unwrap(), belfry.path("clock").display().to_string());
    let variables = [
        ("LD_PRELOAD", &*library),
        ("FAKETIME_TIMESTAMP_FILE", &clock),
        ("FAKETIME_NO_CACHE", "1"),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
        ("FAKETIME_DISABLE_SHM", "1"),
    ];
    belfry.variables = variables.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
    belfry.restart();
    belfry
}

fn set_offset(belfry: &Belfry, seconds: i64) {
    std::fs::write(belfry.path("clock.new"), format!("{seconds:+}\n")).unwrap();
    std::fs::rename(belfry.path("clock.new"), belfry.path("clock")).unwrap();
}

/// Gives the API with a token that is valid at the new time.
fn jump(belfry: &Belfry, seconds: i64) -> Api {
    set_offset(belfry, seconds);
    belfry.login("root", "pwd").unwrap()
}

fn jump_to(belfry: &Belfry, time: &str) -> Api {
    jump(belfry, (parse_time(time).unwrap() - now_millis()) / 1000)
}

fn assert_no_mark_twice(belfry: &Belfry) {
    let marks = belfry.marks();
    assert_eq!(marks.iter().collect::<std::collections::BTreeSet<_>>().len(), marks.len(), "{marks:?}");
}

#[test]
fn s4_long_outage() {
    needs!(library().is_some(), "libfaketime");
    let mut belfry = with_movable_clock();
    belfry.put_job("tick", json!({ "command": belfry.mark("$BELFRY_SCHEDULED_AT"), "cron": "* * * * * ?", "catchUp": 2, "timeZone": "Europe/Paris" }));
    belfry.wait_for_marks(1);
    let old_token = belfry.token.clone();
    belfry.end(Signal::TERM);
    set_offset(&belfry, 29 * DAY_S);
    let before = belfry.marks().len();
    belfry.restart();
    belfry.wait_for_marks(before + 4);
    let runs = belfry.assert_each_time_once("tick", 1000);
    let missed: Vec<_> = runs.iter().filter(|run| run["reason"]["code"] == "missed").collect();
    assert!(missed.len() == 1 && missed[0]["count"].as_i64().unwrap() > 29 * DAY_S - 5, "{missed:?}");
    assert_eq!(runs.iter().filter(|run| run["trigger"] == "catchUp").count(), 2);
    assert_no_mark_twice(&belfry);
    assert_eq!(
        Api { token: old_token, ..belfry.clone() }.call("GET", "/api/v1/jobs", "").0,
        401,
        "tokens expire"
    );
}

#[test]
fn s5_daylight_saving_nights() {
    needs!(library().is_some(), "libfaketime");
    let spring = [
        ("0 0 2 * * ?", "2027-03-14T07:00:00Z", "2027-03-15T06:00:00Z"),
        ("0 30 2 * * ?", "2027-03-14T07:00:00Z", "2027-03-15T06:30:00Z"),
    ];
    let autumn = [("0 30 1 * * ?", "2027-11-07T05:30:00Z", "2027-11-08T06:30:00Z")];
    for (night, dailies) in [("2027-03-14T05:50:00Z", &spring[..]), ("2027-11-07T04:50:00Z", &autumn[..])] {
        let belfry = with_movable_clock();
        let api = jump_to(&belfry, night);
        let job = |cron| json!({ "command": "true", "cron": cron, "timeZone": "America/New_York", "misfire": true });
        api.put_job("often", job("0 */15 * * * ?"));
        for (index, (cron, ..)) in dailies.iter().enumerate() {
            api.put_job(&format!("daily{index}"), job(cron));
        }
        for quarter in 1..=12 {
            set_offset(&belfry, (parse_time(night).unwrap() - now_millis()) / 1000 + quarter * 900);
            wait_until("the quarter's run", || {
                api.runs("job=often&state=succeeded").len() == quarter as usize
            });
        }
        api.assert_each_time_once("often", 900_000);
        for (index, (_, once, next)) in dailies.iter().enumerate() {
            let times: Vec<Value> =
                api.runs(&format!("job=daily{index}")).iter().map(|run| run["scheduledAt"].clone()).collect();
            assert_eq!(
                (times, &api.get(&format!("/api/v1/jobs/daily{index}"))["nextFireAt"]),
                (vec![json!(once)], &json!(next))
            );
        }
    }
}

#[test]
fn s18_clock_jumps() {
    needs!(library().is_some(), "libfaketime");
    let belfry = with_movable_clock();
    belfry.put_job("tick", json!({ "command": belfry.mark("$BELFRY_SCHEDULED_AT"), "cron": "* * * * * ?" }));
    belfry.put_job("patient", json!({ "command": belfry.gate(), "timeout": "1h" }));
    belfry.put_job("hasty", json!({ "command": "sleep 300", "timeout": "2s" }));
    belfry.wait_for_marks(2);
    let (patient, hasty) = (belfry.submit("patient"), belfry.submit("hasty"));

    let api = jump(&belfry, -600);
    assert_eq!(attempt_states(&api.finished(&hasty), 0), ["timedOut"]);
    assert_eq!(api.explain("tick")["code"], "scheduleAhead");
    let before = belfry.marks().len();
    let api = jump(&belfry, DAY_S);
    belfry.wait_for_marks(before + 2);
    assert!(api.runs("job=tick&state=skipped").iter().any(|run| run["count"].as_i64().unwrap() > DAY_S - 10));

    let api = jump(&belfry, 0);
    assert!(api.explain("tick")["message"].as_str().unwrap().contains("/api/v1/jobs/tick/reset"));
    api.post("/api/v1/jobs/tick/reset");
    let is_today = |mark: &&String| millis(&json!(mark)) < now_millis() + 60_000;
    wait_until("the job to resume", || belfry.marks()[before..].iter().filter(is_today).count() >= 2);
    let reaches = |run: &Value| millis(&run["scheduledAt"]) + run["count"].as_i64().unwrap() * 1000;
    assert!(
        api.runs("job=tick&state=skipped")
            .iter()
            .all(|run| reaches(run) < now_millis() + 60_000 || run["count"].as_i64() < Some(10))
    );

    // Tomorrow comes, and with it the times that have already run.
    let ran_early = belfry.marks().iter().map(|mark| millis(&json!(mark))).max().unwrap();
    let api = jump(&belfry, (ran_early - now_millis()) / 1000 - 4);
    wait_until("tomorrow's fires", || millis(&json!(belfry.marks().last().unwrap())) > ran_early);
    api.assert_each_time_once("tick", 1000);
    assert_no_mark_twice(&belfry);
    belfry.open_gate();
    assert_eq!(attempt_states(&api.finished(&patient), 0), ["succeeded"]);
}
