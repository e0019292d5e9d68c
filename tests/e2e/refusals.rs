//! Each limit refuses by name within little memory, and a peer that stalls holds up nobody else.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::{Value, json};

use crate::support::*;

/// Of a debug build, whose code alone is a third of this.
const MEMORY_CAP_MIB: u64 = 300;

fn assert_within_cap(belfry: &Belfry) {
    for pid in [belfry.pid(), belfry.agent_pid().unwrap()] {
        let peak: u64 =
            run_in(&belfry.path(""), &format!("awk '/VmHWM/ {{ printf $2 }}' /proc/{pid}/status"))
                .parse()
                .unwrap();
        assert!(peak >> 10 < MEMORY_CAP_MIB, "{} MiB", peak >> 10);
    }
}

fn connect(belfry: &Belfry, start: &str) -> TcpStream {
    let mut stream = TcpStream::connect(belfry.url.trim_start_matches("http://")).unwrap();
    stream.write_all(start.as_bytes()).unwrap();
    stream
}

fn head(belfry: &Belfry, route: &str, length: usize) -> String {
    format!(
        "{route} HTTP/1.1\r\nhost: localhost\r\naccessToken: {}\r\ncontent-length: {length}\r\n\r\n",
        belfry.token
    )
}

#[test]
fn a_request_past_a_limit_is_refused_by_name() {
    let belfry = Belfry::start(&["job_state_queue_size=5"]);
    belfry.put_job("job", json!({ "pull": true }));
    let (deep, many) = ("[".repeat(500_000), |count: usize| Value::from(vec![json!({}); count]).to_string());
    let job = |field: &str, value: Value| json!({ "command": "true", field: value }).to_string();
    for (route, body, status, said) in [
        ("PUT /api/v1/jobs/a", job("shardingTotalCount", 10_001.into()), 400, "10,000"),
        ("PUT /api/v1/jobs/a", job("shardingTotalCount", 4e9.into()), 400, "10,000"),
        ("PUT /api/v1/jobs/a", job("jobParameter", "x".repeat(40_000).into()), 400, "32 KiB"),
        (
            "PUT /api/v1/jobs/a",
            job("cron", format!("{}60 * * * *", "0-59/1,".repeat(100_000)).into()),
            400,
            "cron",
        ),
        (&format!("PUT /api/v1/jobs/{}", "n".repeat(101)), job("priority", 0.into()), 400, "100 characters"),
        ("PUT /api/v1/jobs/a@-@b", job("priority", 0.into()), 400, "@-@"),
        ("PUT /api/v1/jobs/a", deep.clone(), 400, "limit"),
        ("POST /api/job/register", deep.clone(), 400, "limit of 64"),
        ("POST /api/v1/jobs/job/runs", many(10_001), 400, "10,000"),
        ("POST /api/v1/jobs/job/runs", many(5_000_000), 413, "1,000,000 values"),
        ("POST /api/v1/apply", format!(r#"{{"jobs":{}}}"#, many(5_000_000)), 413, "1,000,000 values"),
        ("POST /api/v1/jobs/job/runs", many(6), 429, "job_state_queue_size"),
    ] {
        let (method, path) = route.split_once(' ').unwrap();
        let answer = belfry.call(method, path, &body);
        assert!(
            answer.0 == status && answer.1.contains(said) && answer.1.len() < 2200,
            "{route}: {} {:.300}",
            answer.0,
            answer.1
        );
    }
    for (route, limit, said) in [
        ("PUT /api/v1/jobs/a", 1 << 20, "1 MiB"),
        ("POST /api/v1/jobs/job/runs", 16 << 20, "16 MiB"),
        ("POST /api/login", 8 << 10, "8 KiB"),
    ] {
        // The answer comes long before the end of the body.
        let mut stream = connect(&belfry, &(head(&belfry, route, 1 << 40) + &" ".repeat(limit + 1)));
        let mut answer = String::new();
        let _ = stream.read_to_string(&mut answer);
        assert!(answer.starts_with("HTTP/1.1 413") && answer.contains(said), "{route}: {answer}");
    }
    assert_eq!(belfry.runs("").len(), 0);
    assert_within_cap(&belfry);
}

#[test]
fn what_a_job_or_an_app_brings_past_a_limit_fails_only_its_attempt() {
    needs!(succeeds("command -v xz && command -v python3"), "xz and Python");
    let belfry = Belfry::start(&["app_max_unpacked_mb=8", "app_max_entries=100", "app_max_fetched_mb=64"]);
    let why = |job: &str| belfry.run_to_end(job)["reason"]["message"].as_str().unwrap().to_owned();
    let text = |key: &str, bytes: &str| {
        format!(
            r#"(printf '{{"{key}": "'; head -c {bytes} /dev/zero | tr '\0' x; printf '"}}') > "$BELFRY_RESULT""#
        )
    };
    for (command, said) in [
        (text("output", "300K"), "256 KiB"),
        (text("state", "300K"), "256 KiB"),
        (r#"truncate -s 9G "$BELFRY_RESULT""#.to_owned(), "limit"),
        (r#"(printf '{"output":'; head -c 99K /dev/zero | tr '\0' '['; head -c 99K /dev/zero | tr '\0' ']'; printf '}') > "$BELFRY_RESULT""#.to_owned(), "output"),
    ] {
        belfry.put_job("job", json!({ "command": command }));
        assert!(why("job").contains(said), "{command}: {}", why("job"));
    }
    let many_names = "import zipfile; z = zipfile.ZipFile('out', 'w'); [z.writestr(str(n), '') for n in range(50000)]; z.close()";
    for (maker, said) in [
        ("truncate -s 9G out", "app_max_fetched_mb"),
        ("(echo '#!/bin/sh'; head -c 99M /dev/zero) | gzip -1 > out", "app_max_unpacked_mb"),
        ("echo '#!/bin/sh' | xz --lzma2=dict=200MiB,mf=hc3 > out", "mem"),
        (&format!("python3 -c \"{many_names}\""), "app_max_entries"),
    ] {
        run_in(&belfry.path(""), &format!("rm -f out; {maker}"));
        belfry.put_app_and_job("app", &format!("file://{}", belfry.path("out").display()), Value::Null);
        assert!(why("app").contains(said), "{maker}: {}", why("app"));
    }
    assert_within_cap(&belfry);
}

#[test]
fn stalled_clients_and_download_servers_hold_up_nothing_else() {
    let belfry = Belfry::start(&[]);
    belfry.put_job(
        "loud",
        json!({ "command": format!("head -c 15M /dev/zero; {}; {}", belfry.mark("loud"), belfry.gate()) }),
    );
    let loud = belfry.submit("loud");
    belfry.wait_for_marks(1);
    let starts = [
        String::new(),
        "GET /api/v1/jo".to_owned(),
        "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_owned(),
        head(&belfry, "POST /api/login", 999) + "{",
        head(&belfry, "PUT /api/v1/jobs/slow", 999_999) + &" ".repeat(20_000),
        head(&belfry, "PUT /api/v1/apps/slow/artifact", 999_999) + "#!/bin/sh",
        head(&belfry, &format!("GET /api/v1/runs/{loud}/logs?follow=true"), 0),
    ];
    let stalled = Vec::from_iter(starts.iter().cycle().take(280).map(|start| connect(&belfry, start)));
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    for number in 0..5 {
        belfry.put_app_and_job(
            &format!("stuck{number}"),
            &format!("http://{}/app", silent.local_addr().unwrap()),
            Value::Null,
        );
        belfry.submit(&format!("stuck{number}"));
    }
    let downloads = Vec::from_iter(silent.incoming().take(5));

    success(belfry.cli(&["deploy", concat!(env!("CARGO_MANIFEST_DIR"), "/examples/my-job")]));
    belfry.put_job("other", json!({ "appName": "my-job", "description": "x".repeat(9000) }));
    assert!(belfry.login("root", "pwd").unwrap().output_of("other").contains("shard 0"));
    // All that was done before any of them had been given up.
    assert_eq!(attempt_states(&belfry.run(id_of(&belfry.runs("job=stuck0")[0])), 0), ["starting"]);
    belfry.open_gate();
    belfry.wait_for_state(&loud, "succeeded");
    assert_within_cap(&belfry);
    drop((stalled, downloads));
}

#[test]
fn a_frozen_agent_holds_up_no_other() {
    let belfry = Belfry::start(&["agent_timeout=10m", "agent_token=join", "agent_labels=kind=live"]);
    let mut agent = std::process::Command::new(BINARY);
    agent.args([
        "agent",
        "--join",
        &belfry.url,
        "--token",
        "join",
        "--name",
        "frozen",
        "--label",
        "kind=frozen",
        "--cpu",
        "9",
    ]);
    let agent = Helper::start(
        agent
            .args(["--memory-mb", "99999", "--data-dir"])
            .arg(belfry.path("frozen"))
            .stderr(std::process::Stdio::null()),
    );
    wait_until("it to join", || belfry.call("GET", "/api/v1/agents/frozen", "").0 == 200);
    signal(agent.0.id(), rustix::process::Signal::STOP);
    // Far more than its connection can buffer.
    let bulky = json!({ "command": "true", "jobParameter": "x".repeat(30_000), "shardingTotalCount": 1000, "cpuCount": 0.001, "memoryMB": 8, "constraints": { "kind": "frozen" } });
    belfry.put_job("bulky", bulky);
    let bulky = belfry.submit("bulky");
    belfry.put_job("other", json!({ "command": "echo done", "constraints": { "kind": "live" } }));
    assert_eq!(belfry.output_of("other"), "done\n");
    assert_within_cap(&belfry);
    belfry.post(&format!("/api/v1/runs/{bulky}/cancel"));
    signal(agent.0.id(), rustix::process::Signal::CONT);
    belfry.wait_for_state(&bulky, "cancelled");
}
