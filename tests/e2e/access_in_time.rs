//! Rights that change while a call waits or after a run was made, and what a limited caller is told of others.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::support::*;

fn admin_of(belfry: &Belfry, group: &str) -> Api {
    belfry.with_token(group, json!({ "role": "admin", "groups": [group] }))
}

/// Returns when the scheduler has let the call in and asks for its body. The closure sends that, and gives the status.
fn begin_call(api: &Api, method: &str, path: &str, body: Value) -> impl FnOnce() -> u16 + use<> {
    let (mut stream, body) = (TcpStream::connect(("127.0.0.1", api.port())).unwrap(), body.to_string());
    let headers = format!(
        "Host: x\r\naccessToken: {}\r\nExpect: 100-continue\r\nContent-Length: {}",
        api.token,
        body.len()
    );
    write!(stream, "{method} {path} HTTP/1.1\r\n{headers}\r\n\r\n").unwrap();
    let mut statuses = BufReader::new(stream.try_clone().unwrap())
        .lines()
        .filter_map(|line| line.unwrap().strip_prefix("HTTP/1.1 ")?[..3].parse().ok());
    assert_eq!(statuses.next(), Some(100));
    move || {
        stream.write_all(body.as_bytes()).unwrap();
        statuses.next().unwrap()
    }
}

#[test]
fn a_call_that_was_let_in_does_nothing_once_its_right_has_gone() {
    let belfry = Belfry::start(&[]);
    let put_job = |group: &str| belfry.put_job("job", json!({ "pull": true, "group": group }));
    let put_token = |rights: Value| belfry.ok("PUT", "/api/v1/tokens/ours", rights);
    let losses: [(&dyn Fn() -> Value, u16); 4] = [
        (&|| put_job("theirs"), 403),
        (&|| put_token(json!({ "role": "guest", "groups": ["ours"] })), 403),
        (&|| put_token(json!({ "role": "admin", "groups": ["others"] })), 403),
        (&|| Value::Null, 401),
    ];
    for (lose, status) in losses {
        put_job("ours");
        let (ours, run) = (admin_of(&belfry, "ours"), belfry.submit("job"));
        let calls = [
            begin_call(&ours, "POST", "/api/v1/jobs/job/leases", json!({})),
            begin_call(&ours, "POST", "/api/v1/jobs/job/runs", json!({})),
            begin_call(&ours, "PUT", "/api/v1/jobs/job", json!({ "command": "true" })),
            begin_call(&ours, "PATCH", &format!("/api/v1/runs/{run}"), json!({ "parameter": "changed" })),
            begin_call(
                &ours,
                "POST",
                "/api/v1/apply",
                json!({ "jobs": [{ "jobName": "job", "command": "true" }] }),
            ),
        ];
        let revoke = || belfry.call("DELETE", "/api/v1/tokens/ours", "");
        if lose().is_null() {
            revoke();
        }
        assert_eq!(calls.map(|finish| finish()), [status; 5]);
        revoke();
    }
    assert!(
        belfry
            .runs("")
            .iter()
            .map(|run| (&run["state"], &run["parameter"]))
            .eq([(&json!("pending"), &Value::Null); 4])
    );
}

#[test]
fn a_waiting_consumer_gets_nothing_after_its_token_is_revoked_or_its_job_has_moved() {
    let belfry = Belfry::start(&[]);
    for (job, status) in [("moved", 403), ("revoked", 401)] {
        belfry.put_job(job, json!({ "pull": true, "group": job }));
        let finish = begin_call(
            &admin_of(&belfry, job),
            "POST",
            &format!("/api/v1/jobs/{job}/leases"),
            json!({ "wait": "25s" }),
        );
        let waiting = std::thread::spawn(finish);
        // One that asks later and gives up has let the first reach its place in line.
        belfry.ok("POST", &format!("/api/v1/jobs/{job}/leases"), json!({ "wait": "200ms" }));
        match job {
            "moved" => belfry.put_job(job, json!({ "pull": true, "group": "theirs" })),
            _ => belfry.ok("DELETE", "/api/v1/tokens/revoked", Value::Null),
        };
        let run = belfry.submit(job);
        assert_eq!(waiting.join().unwrap(), status);
        assert_eq!(belfry.serve_shard(job, &json!({ "status": "succeeded" }))["id"], run);
    }
}

#[test]
fn a_run_that_started_before_its_job_moved_is_not_leased_to_the_new_group() {
    let belfry = Belfry::start(&[]);
    belfry.put_job("job", json!({ "pull": true, "group": "theirs" }));
    let theirs = belfry.submit("job");
    belfry.serve_shard("job", &json!({ "status": "succeeded", "state": "hunter22", "sleep": "1ms" }));
    belfry.wait_for_state(&theirs, "pending");
    belfry.put_job("job", json!({ "pull": true, "group": "ours" }));
    let (ours, done) = (admin_of(&belfry, "ours"), json!({ "status": "succeeded" }));
    let own = ours.submit("job");
    assert_eq!(ours.serve_shard("job", &done)["id"], own);
    assert_eq!(ours.ok("POST", "/api/v1/jobs/job/leases", json!({}))["items"], json!([]));
    assert_eq!(belfry.serve_shard("job", &done)["id"], theirs);
}

#[test]
fn a_followed_log_ends_with_its_token() {
    let belfry = Belfry::start(&[]);
    belfry.put_job(
        "job",
        json!({ "command": format!("echo before; {}; echo after", belfry.gate()), "group": "ours" }),
    );
    let path = format!("/api/v1/runs/{}/logs?follow=true", belfry.submit("job"));
    let (mut log, mut before) = (admin_of(&belfry, "ours").request("GET", &path).send().unwrap(), [0; 7]);
    log.read_exact(&mut before).unwrap();
    belfry.ok("DELETE", "/api/v1/tokens/ours", Value::Null);
    belfry.open_gate();
    let mut rest = Vec::new();
    assert!(log.read_to_end(&mut rest).is_err() && rest.is_empty(), "{rest:?}");
}

#[test]
fn a_limited_caller_learns_nothing_of_another_groups_jobs_and_runs() {
    let belfry = Belfry::start(&[]);
    let ours = admin_of(&belfry, "ours");
    let keyed = json!({ "idempotencyKey": "tonight" });
    belfry.put_job("moved", json!({ "pull": true, "group": "theirs" }));
    belfry.submit_with("moved", keyed.clone());
    let run = belfry.serve_shard("moved", &json!({ "status": "succeeded", "output": "hunter22" }));
    belfry.put_job("moved", json!({ "pull": true, "group": "ours" }));
    assert_eq!(ours.refused("POST", "/api/v1/jobs/moved/runs", keyed.clone()).0, 409);
    assert_eq!(ours.submit_with("moved", json!([keyed])), json!([{ "id": run["id"], "jobName": "moved" }]));
    assert_eq!(belfry.submit_with("moved", keyed)["shards"][0]["output"], "hunter22");

    belfry.ok("PUT", "/api/v1/secrets/key", json!({ "value": "hunter22", "group": "ours" }));
    let service = json!({
        "command": "sleep 600", "jobExecutionType": "DAEMON", "cpuCount": 1.5, "group": "theirs",
        "env": { "DB_PASSWORD": "hunter22" }, "secrets": { "KEY": "key" },
    });
    belfry.put_job("payroll", service);
    belfry.put_job("large", json!({ "command": "true", "cpuCount": 1, "group": "ours" }));
    let id = ours.submit("large");
    assert!(belfry.explain("large").to_string().contains("payroll"));
    let told = [
        ours.explain("large").to_string(),
        ours.run(&id)["reason"].to_string(),
        ours.refused("DELETE", "/api/v1/secrets/key", Value::Null).1,
    ];
    assert!(told[0].contains("beside daemons") && !told.concat().contains("payroll"), "{told:?}");

    let [known, unknown] = ["DB_PASSWORD", "OTHER_PASSWORD"].map(|variable| {
        let job = json!({ "jobName": "payroll", "command": "true", "env": { variable: "******" } });
        ours.refused("POST", "/api/v1/apply?dryRun=true", json!({ "jobs": [job] }))
    });
    assert!(known == unknown && known.0 == 403, "{known:?} {unknown:?}");
}

#[test]
fn a_groups_max_priority_binds_only_callers_who_are_limited_to_groups() {
    let belfry = Belfry::start(&[]);
    assert_eq!(belfry.ok("PUT", "/api/v1/groups/ours", json!({ "maxPriority": 5 }))["maxPriority"], 5);
    let ours = admin_of(&belfry, "ours");
    let job =
        |priority: i32| json!({ "jobName": "job", "command": "true", "group": "ours", "priority": priority });
    ours.put_job("job", job(5));
    let refusal = ours.refused("PUT", "/api/v1/jobs/job", job(6));
    assert_eq!(refusal, (403, "priority: 6 is over the maxPriority of group 'ours', which is 5".into()));
    assert_eq!(ours.refused("POST", "/api/v1/apply", json!({ "jobs": [job(6)] })).0, 403);
    belfry.put_job("job", job(9));
    ours.put_job("job", job(9));
    assert_eq!(ours.refused("PUT", "/api/v1/jobs/job", job(10)).0, 403);
}

#[test]
fn logging_out_ends_that_login_alone_on_every_scheduler_and_for_good() {
    let zookeeper = zookeeper!();
    let mut cluster = Cluster::start(&zookeeper, 2, 0, &[]);
    let (leader, standby) = (cluster.api(), cluster.schedulers[1 - cluster.leader()].api.clone());
    leader.ok("PUT", "/api/v1/accounts/ops", json!({ "password": PASSWORD }));
    let logins = ["root", "root", "ops", "ops"].map(|name| standby.login(name, PASSWORD).unwrap());
    for login in [&logins[0], &logins[2]] {
        assert_eq!(login.call("POST", "/api/v1/logout", "").0, 204);
    }
    let statuses = |url: &str| {
        logins
            .each_ref()
            .map(|login| Api { url: url.to_owned(), ..login.clone() }.call("GET", "/api/v1/jobs", "").0)
    };
    assert_eq!([statuses(&leader.url), statuses(&standby.url)], [[401, 200, 401, 200]; 2]);
    cluster.end_leader(rustix::process::Signal::TERM);
    assert_eq!(statuses(&cluster.api().url), [401, 200, 401, 200]);
    let (status, detail) =
        cluster.api().with_token("script", json!({})).refused("POST", "/api/v1/logout", Value::Null);
    assert!(status == 400 && detail.contains("delete the API token"), "{detail}");
}

#[test]
fn the_audit_trail_tells_a_token_from_an_account_of_its_name() {
    let belfry = Belfry::start(&[]);
    belfry.with_token("root", json!({ "role": "admin" })).put_job("job", json!({ "command": "true" }));
    let trail = belfry.get("/api/v1/audit")["items"].take();
    assert_eq!(
        [0, 1].map(|index| [&trail[index]["actor"], &trail[index]["actorKind"]]),
        [["root", "token"], ["root", "account"]]
    );
}
