//! Apps, scripts, crontabs and definitions as people really have them.

use serde_json::json;

use crate::support::*;

#[test]
fn a_folder_keeps_its_virtual_environment_and_its_root_and_leaves_out_what_is_ignored() {
    needs!(succeeds("/usr/bin/python3 -c 'import venv'"), "Debian's python3");
    let belfry = Belfry::start(&[]);
    run_in(
        &belfry.path(""),
        r#"mkdir -p etl/data only/src && cd etl && /usr/bin/python3 -m venv --without-pip .venv
        printf '\357\273\277*.log\r\n!keep.log\r\n/data/\r\n' > .belfryignore && touch a.log keep.log data/big
        ln -s "$PWD/keep.log" current && echo 'print("etl")' > ../only/src/etl.py"#,
    );
    for (app, command, printed) in [
        ("etl", ".venv/bin/python -c 'print(1)'; ls; readlink current", "1\ncurrent\nkeep.log\n./keep.log\n"),
        ("only", "ls; /usr/bin/python3 -m src.etl", "src\netl\n"),
    ] {
        success(belfry.cli(&["deploy", belfry.path(app).to_str().unwrap()]));
        belfry.put_job(app, json!({ "appName": app, "command": command }));
        assert_eq!(belfry.output_of(app), printed);
    }
}

#[test]
fn an_archive_or_a_program_gets_its_script_and_another_format_is_refused() {
    let belfry = Belfry::start(&[]);
    let deploy = |name: &str, bytes: &[u8]| {
        std::fs::write(belfry.path(name), bytes).unwrap();
        belfry.cli(&["deploy", belfry.path(name).to_str().unwrap()])
    };
    let packed = pack("echo packed", "tar czf out my-job");
    assert!(success(deploy("my-job.TGZ", &packed)).contains("app/my-job deployed"));
    success(deploy("my script", b"#!/bin/sh\necho bare\n"));
    for (app, printed) in [("my-job", "packed\n"), ("my script", "bare\n")] {
        belfry.put_job("job", json!({ "appName": app }));
        assert_eq!(belfry.output_of("job"), printed);
    }
    let jar = pack("true", "zip -qr out.zip my-job && mv out.zip out");
    assert!(success(deploy("app.jar", &jar)).contains("java -jar app.jar"));
    let mut newer = deploy("app-2.jar", &jar);
    newer.args(["--app", "app.jar"]);
    assert!(success(newer).contains("java -jar app-2.jar"));
    assert!(
        refusal(deploy("app.7z", b"7z\xbc\xaf\x27\x1c\0\x04")).contains("neither a program nor an archive")
    );
}

#[test]
fn a_busy_server_is_asked_again_and_a_deleted_file_is_fetched_again() {
    let (belfry, files) = (Belfry::start(&[]), Receiver::start(503, ""));
    files.answer_with_header("Retry-After: 1");
    belfry.put_app_and_job("job", &format!("{}/run.sh", files.url), json!({}));
    belfry.put_job("job", json!({ "appName": "job", "command": "run.sh && rm run.sh" }));
    let id = belfry.submit("job");
    files.wait_for(1);
    files.answer(200, "#!/bin/sh\necho ran\n");
    assert_eq!(belfry.finished(&id)["state"], "succeeded");
    assert_eq!(belfry.output_of("job"), "ran\n");
}

#[test]
fn what_a_command_leaves_may_end_by_itself_and_is_named_if_it_is_killed() {
    for cgroups in ["agent_cgroups=true", "agent_cgroups=false"] {
        let belfry = Belfry::start(&[cgroups]);
        let filtered =
            r#"exec > >(while read -r l; do echo "$(echo at) $l"; done) 2>&1; seq 50; echo why; exit 3"#;
        belfry.put_job("filtered", json!({ "command": ["bash", "-c", filtered], "successExitCodes": [3] }));
        assert!(belfry.output_of("filtered").ends_with("at 50\nat why\n"));
        belfry.put_job("leaves", json!({ "command": "sleep 600 &" }));
        assert!(
            belfry.output_of("leaves").starts_with("belfry: killed what the command left running: sleep.")
        );
        let late = "nohup sh -c 'sleep 1.5; echo sent' &";
        belfry.put_job("waits", json!({ "command": late, "waitForChildren": true }));
        assert_eq!(belfry.output_of("waits"), "sent\n");
        belfry.put_job(
            "waits",
            json!({ "command": "sleep 600 &", "waitForChildren": true, "timeout": "200ms" }),
        );
        assert_eq!(belfry.run_to_end("waits")["reason"]["code"], "timeout");
        belfry.put_job("zero", json!({ "command": "true", "successExitCodes": [1] }));
        assert!(
            belfry.run_to_end("zero")["reason"]["message"].as_str().unwrap().contains("successExitCodes")
        );
    }
}

#[test]
fn a_socket_fits_in_tmpdir_and_a_job_may_call_belfry_with_a_secret_that_stays_hidden() {
    needs!(succeeds("/usr/bin/python3 -c ''"), "Debian's python3");
    let outer = Belfry::stopped(&[]);
    let mut belfry = Belfry::start(&[&format!(
        "data_dir={}",
        outer.path(&"a long name ".repeat(8)).join("data").display()
    )]);
    let command =
        "/usr/bin/python3 -c 'import multiprocessing as m; m.Manager()' && touch $TMPDIR/a && echo $TMPDIR";
    belfry.put_job("sockets", json!({ "command": command }));
    let folder = belfry.output_of("sockets");
    belfry.ok("PUT", "/api/v1/secrets/token", json!({ "value": "it's secret" }));
    let job = json!({ "command": ["bash", "-xc", ": \"$BELFRY_TOKEN\" $BELFRY_URL"], "env": { "BELFRY_URL": "url" }, "secrets": { "BELFRY_TOKEN": "token" } });
    assert!(belfry.put_job("calls", job)["warnings"].is_null());
    assert_eq!(belfry.output_of("calls"), "+ : '******' url\n");
    belfry.end(rustix::process::Signal::TERM);
    wait_until("the link to go", || !std::path::Path::new(&folder).parent().unwrap().is_symlink());
}

#[test]
fn each_host_has_its_own_jobs_and_those_of_the_first_release_are_recognised() {
    let belfry = Belfry::start(&[]);
    let crontab = belfry.path("crontab");
    std::fs::write(&crontab, b"# caf\xe9\n0 3 29 2 * flock -n /dev/null nice echo hello\n").unwrap();
    let import = |more: &[&str]| {
        success(belfry.cli(&[&["import", "--crontab", crontab.to_str().unwrap()], more].concat()))
    };
    // The name that release 0.1.0 gives this line.
    let old_name = "flock-c69f09";
    belfry.put_job(old_name, json!({ "command": "true", "cron": "0 3 29 2 *" }));
    assert!(import(&[]).contains("0 created, 1 changed"));
    for host in ["local", "db2"] {
        assert!(import(&["--host", host]).contains("1 created"));
    }
    let [here, there] = ["local", "db2"].map(|host| old_name.replace("flock", &format!("{host}-flock")));
    assert_eq!(belfry.output_of(&here), "hello\n");
    assert!(belfry.explain(&there).to_string().contains("no agent has agent=db2"));
}

#[test]
fn apply_takes_anchors_and_loose_types_and_names_every_mistake_with_its_line() {
    let belfry = Belfry::start(&[]);
    std::fs::create_dir_all(belfry.path("defs/team")).unwrap();
    let good = "x-defaults: &base\n  command: \"set -e\\ntrue\\n\"\n  failover: yes\ngroups:\n- {name: 'etl ', cpuCount: 1}\njobs:\n\
        - <<: *base\n  jobName: a\n  group: etl\n  cpuCount: \"0.5\"\n  cron: 0 15 6 * * SAT\n  timeZone: Asia/Tokyo\n  startAt: 2027-01-31 06:00\n\
        - {<<: *base, jobName: b, group: ETL, shardingTotalCount: 3, shardingItemParameters: '1=a,2=b,3=c'}\n\
        alerts:\n- {name: ops, type: WEBHOOK, props: {webhook.url: 'http://127.0.0.1:1'}, job: c, on: [failed]}\n";
    belfry.file("defs/good.yaml", good);
    belfry.file("defs/team/bad.yaml", "jobs:\n- jobName: x\n  command: a\n  schedule: '@daily'\n- jobName: y\n  appName: none\n- jobName: a\n");
    let folder = belfry.path("defs").display().to_string();
    let printed = refusal(belfry.cli(&["apply", "-f", &folder, "--recursive"]));
    for said in [
        "bad.yaml:4: job 'x': schedule: is not a known field; did you mean cron?",
        "bad.yaml:6: job 'y': appName",
        "bad.yaml:7: jobs[4]: 'a' is defined twice",
    ] {
        assert!(printed.contains(said), "{printed}");
    }
    let printed = success(belfry.cli(&["apply", "-f", &folder]));
    for said in [
        "only with --recursive",
        "good.yaml:14: job 'b': group: 'ETL' is not the group 'etl'",
        "the value for 3",
        "there is no job 'c'",
    ] {
        assert!(printed.contains(said), "{printed}");
    }
    let job = belfry.get("/api/v1/jobs/a");
    assert_eq!(
        json!([job["cpuCount"], job["failover"], job["startAt"]]),
        json!([0.5, true, "2027-01-30T21:00:00Z"])
    );
    assert_eq!(belfry.get("/api/v1/groups/etl")["cpuCount"], 1.0);
    assert!(success(belfry.cli(&["export", "a"])).contains("command: |\n"));
    let (_, twice) = belfry.call("PUT", "/api/v1/jobs/twice", r#"{"command": "a", "command": "b"}"#);
    assert!(twice.contains("command: is given twice"), "{twice}");

    let mut run = belfry.cli(&["run", "a", "--at", "2999-01-31 23:30"]);
    run.env("TZ", "UTC");
    success(run);
    let count = |day: &str| belfry.runs(&format!("job=a&from={day}&to={day}")).len();
    assert_eq!([count("2999-01-31"), count("2999-02-01")], [0, 1]);
}
