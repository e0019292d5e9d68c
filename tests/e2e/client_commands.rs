//! The commands that call a scheduler.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

const MANIFEST: &str = r#"
groups: [{name: billing, cpuCount: 1.5}]
apps: [{appName: shop, appURL: "https://files.example/shop.tgz", cpuCount: 0.1}]
alerts: [{name: pager, type: WEBHOOK, props: {webhook.url: "http://127.0.0.1:9/"}, on: [agentLost]}]
---
jobs:
- {jobName: "007", after: [report], command: [printf, "%s\n", "a: b"], shardingItemParameters: ["x,y"]}
- jobName: report
  group: billing
  cron: "0 3 29 2 *"
  timeZone: Asia/Kolkata
  disabled: true
  retry: {delays: [10s, 1m]}
  env: {MODE: 0755, GO: no, TEXT: "two\nlines "}
  command: |
    echo one
    echo two
"#;

fn printed_json(mut command: Command) -> Value {
    serde_json::from_slice(&command.arg("--json").output().unwrap().stdout).unwrap()
}

fn exported(api: &Api) -> String {
    String::from_utf8(api.cli(&["export"]).output().unwrap().stdout).unwrap()
}

#[test]
fn apply_shows_a_difference_and_round_trips_with_export() {
    let (belfry, other) = (Belfry::start(&[]), Belfry::start(&[]));
    let file = belfry.file("all.yaml", MANIFEST);
    assert!(success(belfry.cli(&["apply", "-f", &file, "--dry-run"])).contains("5 to create"));
    assert_eq!(belfry.get("/api/v1/jobs")["items"], json!([]));
    assert!(success(belfry.cli(&["apply", "-f", &file])).ends_with("5 created, 0 changed, 0 unchanged.\n"));
    let report = belfry.get("/api/v1/jobs/report");
    assert_eq!(report["env"], json!({ "MODE": "0755", "GO": "no", "TEXT": "two\nlines " }));

    for set_by_the_scheduler in ["used:", "uid:", "revision:", "status:"] {
        assert!(!exported(&belfry).contains(set_by_the_scheduler), "{set_by_the_scheduler}");
    }
    let yaml = belfry.file("export.yaml", &exported(&belfry));
    let json = belfry.file("export.json", &printed_json(belfry.cli(&["export"])).to_string());
    for file in [&yaml, &json, &file] {
        assert_eq!(success(belfry.cli(&["apply", "-f", file])), "0 created, 0 changed, 5 unchanged.\n");
    }
    assert_eq!(belfry.get("/api/v1/jobs/report"), report);

    let refused = refusal(other.cli(&["apply", "-f", &yaml]));
    assert!(refused.contains("webhook.url") && refused.contains("nothing was changed"), "{refused}");
    let filled = other.file("filled.yaml", &exported(&belfry).replace("******", "http://127.0.0.1:9/"));
    success(other.cli(&["apply", "-f", &filled]));
    assert_eq!(exported(&other), exported(&belfry));

    let changed = belfry.file("changed.yaml", &MANIFEST.replace("Asia/Kolkata", "UTC"));
    assert_eq!(
        success(belfry.cli(&["apply", "-f", &changed])),
        "~ job/report\n    - timeZone: Asia/Kolkata\n    + timeZone: UTC\n0 created, 1 changed, 4 unchanged.\n"
    );
}

#[test]
fn apply_stores_all_or_nothing() {
    let belfry = Belfry::start(&[]);
    belfry.put_job("old", json!({ "command": "true" }));
    let before = exported(&belfry);
    for (last, complaint) in [
        ("{jobName: bad, command: x, cron: '61 * * * *'}", "cron"),
        ("{jobName: bad, command: x, colour: red}", "colour"),
        ("{jobName: bad, appName: none}", "none"),
        ("{jobName: bad, command: x, after: [none]}", "none"),
        ("{jobName: bad, command: x, secrets: {A: none}}", "none"),
        ("{jobName: new, command: y}", "new"),
        ("{jobName: a, command: x, after: [b]}, {jobName: b, command: x, after: [a]}", "cycle"),
        ("{command: x}", "jobName"),
        ("{jobName: bad, command: 'x}", "line"),
    ] {
        let jobs = format!(
            "groups: [{{name: g}}]\njobs: [{{jobName: old, command: y}}, {{jobName: new, command: x}}, {last}]"
        );
        let (code, printed) = outcome(belfry.cli(&["apply", "-f", &belfry.file("bad.yaml", &jobs)]));
        assert!(code == 2 && printed.contains(complaint), "{last}: {code} {printed}");
        assert_eq!(exported(&belfry), before, "{last}");
    }
}

#[test]
fn run_streams_its_log_through_retries_and_exits_with_the_result() {
    let belfry = Belfry::start(&[]);
    let command = format!(
        "echo \"try $BELFRY_ATTEMPT $BELFRY_JOB_PARAMETER\"; {}; [ $BELFRY_ATTEMPT = 2 ]",
        belfry.gate()
    );
    belfry.put_job("job", json!({ "command": command, "retry": { "delay": "10ms" } }));
    let output = File::create(belfry.path("output")).unwrap();
    let mut waiting = Helper::start(belfry.cli(&["run", "job", "--wait", "-p", "now"]).stdout(output));
    let printed = || fs::read_to_string(belfry.path("output")).unwrap();
    wait_until("the first line, while it runs", || printed() == "try 1 now\n");
    belfry.open_gate();
    assert!(wait_for("the command to end", || waiting.0.try_wait().unwrap()).success());
    assert_eq!(printed(), "try 1 now\ntry 2 now\n");
    assert_eq!(success(belfry.cli(&["logs", "job", "--attempt", "1"])), "try 1 now\n");

    belfry.put_job("two", json!({ "command": "echo out; exit $BELFRY_SHARD", "shardingTotalCount": 2 }));
    let (code, printed) = outcome(belfry.cli(&["run", "two", "--wait"]));
    assert!(code == 1 && printed.contains("shard 1 exited with 1"), "{printed}");
    assert_eq!(success(belfry.cli(&["logs", "two"])), "[0] out\n[1] out\n");
    assert_eq!(printed_json(belfry.cli(&["run", "two", "--wait"]))["state"], "failed");
}

#[test]
fn lists_are_tables_or_json_and_changes_take_effect() {
    let belfry = Belfry::start(&[]);
    belfry.put_job("huge", json!({ "command": "true", "cpuCount": 64 }));
    let run = printed_json(belfry.cli(&["run", "huge"]));
    assert!(success(belfry.cli(&["explain", "huge"])).starts_with("insufficientCpu: a shard needs 64 CPU"));
    for (list, first) in [("jobs", "huge"), ("runs", id_of(&run)), ("agents", "local")] {
        let table = success(belfry.cli(&[list]));
        assert!(table.lines().count() == 2 && table.lines().nth(1).unwrap().starts_with(first), "{table}");
        assert_eq!(printed_json(belfry.cli(&[list]))["items"].as_array().unwrap().len(), 1);
    }
    success(belfry.cli(&["cancel", id_of(&run)]));
    assert_eq!(belfry.run(id_of(&run))["state"], "cancelled");
    for (verb, disabled) in [("disable", true), ("enable", false)] {
        success(belfry.cli(&[verb, "huge"]));
        assert_eq!(belfry.get("/api/v1/jobs/huge")["disabled"], disabled);
    }
    for (flag, state) in [("--wait", "draining"), ("--undo", "ready")] {
        success(belfry.cli(&["drain", "local", flag]));
        assert_eq!(belfry.agent()["state"], state);
    }
    for shell in ["bash", "zsh", "fish"] {
        assert!(success(belfry.cli(&["completions", shell])).contains("dry-run"));
    }
}

#[test]
fn a_login_is_kept_and_exit_codes_tell_what_went_wrong() {
    let mut belfry = Belfry::start(&[&format!("auth_password={PASSWORD}")]);
    let (url, home) = (belfry.url.clone(), belfry.path("home"));
    let as_user = |arguments: &[&str]| {
        let mut command = Command::new(BINARY);
        command.args(arguments).env_clear().env("HOME", &home).env("no_proxy", "*");
        command
    };
    assert_eq!(outcome(as_user(&["jobs", "--url", &url])).0, 4);
    let log_in = |password: &str| {
        let typed = File::open(belfry.file("typed", &format!("{password}\n"))).unwrap();
        as_user(&["login", "--url", &url, "--username", "root"]).stdin(typed).output().unwrap().status.code()
    };
    assert_eq!([log_in("wrong"), log_in(PASSWORD)], [Some(4), Some(0)]);
    assert_eq!(
        fs::metadata(home.join(".config/belfry/login.json")).unwrap().permissions().mode() & 0o777,
        0o600
    );
    for (arguments, code) in [(&["jobs"][..], 0), (&["explain", "none"], 3), (&["runs", "--state", "odd"], 2)]
    {
        assert_eq!(outcome(as_user(arguments)).0, code, "{arguments:?}");
    }
    let saved: Value = fs::read_to_string(home.join(".config/belfry/login.json")).unwrap().parse().unwrap();
    success(as_user(&["logout"]));
    let ended = Api { token: saved["token"].as_str().unwrap().to_owned(), ..Api::clone(&belfry) };
    assert_eq!(ended.call("GET", "/api/v1/whoami", "").0, 401);
    assert_eq!(outcome(as_user(&["jobs", "--url", &url])).0, 4);
    belfry.crash_if_running();
    assert_eq!(outcome(belfry.cli(&["jobs"])).0, 5);
}

#[test]
fn a_crontab_becomes_jobs_that_behave_as_in_cron() {
    let belfry = Belfry::start(&[]);
    let crontab = belfry.file(
        "crontab",
        "GREETING = \"good day\"\n# Leap day\n0 3 29 2 * echo \"$GREETING\" 5\\%; cat%one%two\n",
    );
    success(belfry.cli(&["import", "--crontab", &crontab, "--zone", "Europe/Oslo"]));
    let job = belfry.get("/api/v1/jobs")["items"][0].take();
    assert_eq!(
        [&job["cron"], &job["timeZone"], &job["description"]],
        ["0 3 29 2 *", "Europe/Oslo", "Leap day"]
    );
    assert_eq!(belfry.output_of(job["jobName"].as_str().unwrap()), "good day 5%\none\ntwo\n");
    assert!(
        success(belfry.cli(&["import", "--crontab", &crontab, "--zone", "Europe/Oslo"]))
            .contains("1 unchanged")
    );

    let (code, printed) =
        outcome(belfry.cli(&["import", "--crontab", &belfry.file("bad", "@daily true\n* 25 * * * true\n")]));
    assert!(code == 2 && printed.contains("line 2"), "{printed}");
    assert_eq!(belfry.get("/api/v1/jobs")["items"].as_array().unwrap().len(), 1);
}

#[test]
fn delete_removes_what_apply_stored() {
    let belfry = Belfry::start(&[]);
    let empty = exported(&belfry);
    success(belfry.cli(&["apply", "-f", &belfry.file("all.yaml", MANIFEST)]));
    let printed = success(belfry.cli(&["delete", "job", "007", "report"]));
    assert_eq!(printed, "job/007 deleted\njob/report deleted\n");
    for [kind, name] in [["App", "shop"], ["group", "billing"], ["alert", "pager"]] {
        success(belfry.cli(&["delete", kind, name]));
    }
    assert_eq!(exported(&belfry), empty);
    assert!(refusal(belfry.cli(&["delete", "job", "report"])).contains("there is no job 'report'"));
}
