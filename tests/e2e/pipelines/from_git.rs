//! Definitions that live in a repository.

use std::process::Command;

use serde_json::json;

use crate::support::*;

fn offline(arguments: &[&str]) -> Command {
    let mut command = Command::new(BINARY);
    command.args(arguments).env("BELFRY_URL", "http://127.0.0.1:9");
    command
}

#[test]
fn check_names_every_error_with_its_line() {
    let scratch = Belfry::stopped(&[]);
    let jobs = "jobs:\n- jobName: a\n  cron: 61 * * * *\n  command: x\n- {jobName: b, comand: x}\n- jobName: c\n  command: x\n  after: [{job: c}]\ncalendars:\n- name: d\n  dates: [2027-13-01]\n";
    let [one, two] =
        [scratch.file("all/one.yaml", jobs), scratch.file("all/two.yaml", "jobs:\n- jobName: e\n  env: [\n")];
    let (code, printed) = outcome(offline(&["check", "-f", &scratch.path("all").display().to_string()]));
    assert_eq!(code, 2);
    for start in [
        format!("{one}:3: job 'a': cron"),
        format!("{one}:5: job 'b': comand"),
        format!("{one}:8: job 'c': after"),
        format!("{one}:11: calendar 'd'"),
        format!("{two}:3: "),
    ] {
        assert!(printed.lines().any(|line| line.starts_with(&start)), "{start} is not in {printed}");
    }
}

#[test]
fn the_schema_takes_a_right_file_and_marks_a_wrong_field() {
    needs!(succeeds("/usr/bin/python3 -c 'import jsonschema, yaml'"), "python3-jsonschema and python3-yaml");
    let scratch = Belfry::stopped(&[]);
    let schema = scratch.file("schema.json", &success(offline(&["schema"])));
    let validate = "import json, jsonschema, sys, yaml; jsonschema.validate(yaml.safe_load(open(sys.argv[2])), json.load(open(sys.argv[1])))";
    let is_valid = |file: &str| succeeds(&format!("/usr/bin/python3 -c '{validate}' {schema} {file}"));
    assert!(is_valid(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/pipeline/jobs.yaml")));
    assert!(is_valid(
        &scratch.file("a.yaml", "jobs: [{jobName: 7, command: [sleep, 1], env: {A: 1}, approval: {}}]")
    ));
    for wrong in [
        "jobs: [{jobName: a, comand: x}]",
        "jobs: [{jobName: a, onHoliday: never}]",
        "job: []",
        "jobs: [{command: x}]",
    ] {
        assert!(!is_valid(&scratch.file("b.yaml", wrong)), "{wrong}");
    }
}

#[test]
fn prune_deletes_only_what_its_owner_applied() {
    let mut belfry = Belfry::start(&[]);
    let apply = |api: &Api, file: String, owner: &str, flags: &[&str]| {
        outcome(api.cli(&[&["apply", "-f", &file, "--owner", owner, "--prune"], flags].concat()))
    };
    let jobs = |names: &[&str]| {
        json!({ "jobs": Vec::from_iter(names.iter().map(|name| json!({ "jobName": name, "command": "true" }))) }).to_string()
    };
    apply(&belfry, belfry.file("f", &jobs(&["old", "kept", "remade"])), "ours", &[]);
    apply(&belfry, belfry.file("f", &jobs(&["theirs"])), "theirs", &[]);
    let team = belfry.with_token("team", json!({ "role": "admin", "groups": ["team"] }));
    assert!(apply(&team, belfry.file("f", &jobs(&["teams"])), "ours", &[]).1.contains("0 deleted"));
    success(belfry.cli(&["delete", "job", "remade"]));
    belfry.put_job("remade", json!({ "command": "true", "after": [{ "job": "old" }] }));
    belfry.crash_and_restart();

    let renamed = || belfry.file("f", &jobs(&["new", "kept"]));
    assert!(
        apply(&belfry, renamed(), "ours", &[])
            .1
            .contains("job 'old' would be deleted, but job 'remade' still names it")
    );
    belfry.put_job("remade", json!({ "command": "true" }));
    let guest = belfry.login("guest", "guest").unwrap();
    assert_eq!(
        [&[][..], &["--dry-run"], &["--dry-run", "--exit-code"]].map(|flags| apply(
            &guest,
            renamed(),
            "ours",
            flags
        )
        .0),
        [4, 0, 1]
    );
    assert!(apply(&belfry, renamed(), "ours", &[]).1.contains("- job/old\n"));
    let left = Vec::from_iter(
        belfry.get("/api/v1/jobs")["items"].as_array().unwrap().iter().map(|job| job["jobName"].clone()),
    );
    assert_eq!(left, ["kept", "new", "remade", "theirs"]);
    assert_eq!(apply(&guest, renamed(), "ours", &["--dry-run", "--exit-code"]).0, 0);
}

#[test]
fn a_guests_dry_run_cannot_confirm_a_guess_at_a_secret() {
    let belfry = Belfry::start(&[]);
    let job = |password| json!({ "jobName": "a", "command": "true", "env": { "DB_PASSWORD": password } });
    belfry.put_job("a", job("right-one"));
    let guest = belfry.login("guest", "guest").unwrap();
    let [right, wrong] = ["right-one", "wrong-one"]
        .map(|guess| guest.ok("POST", "/api/v1/apply?dryRun=true", json!({ "jobs": [job(guess)] })));
    assert_eq!(right, wrong);
}

#[test]
fn a_parameters_values_stay_as_they_were_written() {
    let belfry = Belfry::start(&[]);
    let file = "jobs:\n- jobName: a\n  command: x\n  waitFor: {command: true}\n  parameters:\n    v: {enum: [1.10, no], default: 1.10}\n    go: {type: boolean, default: yes}\n    name:\n";
    success(belfry.cli(&["apply", "-f", &belfry.file("a.yaml", file)]));
    let wanted = json!({
        "v": { "type": "string", "enum": ["1.10", "no"], "default": "1.10" },
        "go": { "type": "boolean", "default": true },
        "name": { "type": "string" },
    });
    assert_eq!(belfry.get("/api/v1/jobs/a")["parameters"], wanted);
    let exported = belfry.file("all.yaml", &success(belfry.cli(&["export"])));
    success(belfry.cli(&["apply", "-f", &exported, "--dry-run", "--exit-code"]));
}

#[test]
fn an_empty_approval_shows_in_a_difference_and_in_an_export() {
    let belfry = Belfry::start(&[]);
    belfry.put_job("a", json!({ "command": "true", "approval": {}, "autoSize": {} }));
    let exported = belfry.file("all.yaml", &success(belfry.cli(&["export"])));
    success(belfry.cli(&["apply", "-f", &exported, "--dry-run", "--exit-code"]));
    let without = belfry.file("a.yaml", "jobs: [{jobName: a, command: 'true'}]");
    assert!(success(belfry.cli(&["apply", "-f", &without])).contains("- approval: {}"));
}

#[test]
fn a_groups_admin_keeps_the_upstream_that_root_gave_its_job() {
    let belfry = Belfry::start(&[]);
    belfry.put_job("source", json!({ "command": "true", "group": "bank" }));
    belfry.put_job("hidden", json!({ "command": "true", "group": "bank" }));
    let job =
        |command, upstream| json!({ "command": command, "group": "shop", "after": [{ "job": upstream }] });
    belfry.put_job("report", job("echo old", "source"));
    let team = belfry.with_token("team", json!({ "role": "admin", "groups": ["shop"] }));
    team.put_job("report", job("echo new", "source"));
    assert_eq!(team.refused("PUT", "/api/v1/jobs/report", job("echo new", "hidden")).0, 403);
    assert_eq!(
        team.refused(
            "POST",
            "/api/v1/jobs/report/backfill",
            json!({ "from": "2025-01-01", "to": "2025-01-02" })
        )
        .0,
        403
    );
    belfry.submit("source");
    assert_eq!(super::log_of_nth(&team, "report", 1), "new\n");
}

#[test]
fn a_bare_approval_is_refused_and_a_folder_that_will_not_be_set_is_warned_of() {
    let scratch = Belfry::stopped(&[]);
    let check = |job: &str| {
        outcome(offline(&[
            "check",
            "-f",
            &scratch.file("a.yaml", &format!("jobs:\n- jobName: a\n  {job}\n")),
        ]))
    };
    let (code, printed) = check("approval:");
    assert!(code == 2 && printed.contains("write `approval: {}`"), "{printed}");
    for variable in ["$BELFRY_OUTPUT_DIR", "$BELFRY_INPUT_DIR"] {
        assert!(
            check(&format!("command: ls {variable}"))
                .1
                .contains(&format!("a.yaml:3: job 'a': command: {variable} is set only"))
        );
    }
}
