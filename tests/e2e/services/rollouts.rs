//! Rolling updates, rollbacks and canaries.

use serde_json::{Value, json};

use super::{SERVER, answers, endpoints, wait_for_rollout, web, with};
use crate::support::*;

fn apply(belfry: &Belfry, job: Value, flag: &str) -> (i32, String) {
    let file = belfry.file("web.json", &json!({ "jobs": [job] }).to_string());
    outcome(belfry.cli(&["apply", "-f", &file, flag]))
}

#[test]
fn an_update_replaces_one_replica_at_a_time_and_a_broken_one_is_rolled_back() {
    let belfry = Belfry::start(&[]);
    assert_eq!(apply(&belfry, web(&belfry, "v1", 2), "--wait").0, 0);
    let (code, printed) = apply(&belfry, with(web(&belfry, "v2", 2), json!({ "memoryMB": 80 })), "--wait");
    assert!(code == 0 && printed.contains("job/web done: all 2 shards have revision 2"), "{printed}");
    assert_eq!(belfry.marks()[2..], ["stop 0 v1", "start 0 v2", "stop 1 v1", "start 1 v2"]);
    assert_eq!(belfry.agent()["free"]["memoryMB"], 4096.0 - 160.0);

    let (code, printed) =
        apply(&belfry, with(web(&belfry, "broken", 2), json!({ "update": { "deadline": "3s" } })), "--wait");
    let why = "shard 0 of revision 3 was not healthy within 3s: GET /healthz got HTTP 500: the disk is full";
    assert!(
        code == 1
            && printed.contains(&format!("rolledBack: back at revision 2; revision 3 was given up: {why}")),
        "{printed}"
    );
    assert_eq!(belfry.marks()[6..], ["stop 0 v2", "start 0 broken", "stop 0 broken", "start 0 v2"]);
    assert_eq!(
        (answers(&belfry), &belfry.get("/api/v1/jobs/web")["env"]["VERSION"]),
        (vec!["v2".to_owned(); 2], &json!("v2"))
    );
    assert_eq!(belfry.get("/api/v1/audit")["items"][0]["action"], "rollback");
    assert_eq!(belfry.runs("job=web").len(), 1);
}

#[test]
fn a_rollback_brings_back_the_apps_files_and_the_secrets_value() {
    let mut belfry = Belfry::stopped(&[]);
    belfry.settings.push(format!("secrets_key_file={}", belfry.file("key", &"k".repeat(32))));
    belfry.restart();
    let deploy = |belfry: &Belfry, script: &str| {
        belfry.file("site/server.py", SERVER);
        belfry.file("site/start.sh", script);
        outcome(belfry.cli(&["deploy", belfry.path("site").to_str().unwrap(), "--wait"]))
    };
    let put_secret =
        |belfry: &Belfry, value: &str| belfry.ok("PUT", "/api/v1/secrets/word", json!({ "value": value }));
    let good = r#"[ "$WORD" != wrong-word ] && exec /usr/bin/python3 server.py "files-$WORD""#;
    assert_eq!(deploy(&belfry, good).0, 0);
    put_secret(&belfry, "first-word");
    let of_app = json!({ "command": null, "appName": "site", "secrets": { "WORD": "word" }, "update": { "deadline": "4s" } });
    let job = with(web(&belfry, "", 2), of_app);
    belfry.put_job("web", job.clone());
    wait_for_rollout(&belfry, "done");
    let first = endpoints(&belfry);
    assert_eq!((deploy(&belfry, good).0, endpoints(&belfry)), (0, first), "the same bytes restart nothing");

    let (code, printed) = deploy(&belfry, "exit 0");
    assert!(code == 1 && printed.contains("was not healthy within 4s"), "{printed}");
    assert_eq!(answers(&belfry), ["files-first-word"; 2]);
    let (code, printed) = apply(&belfry, job.clone(), "--wait");
    assert!(code == 1 && printed.contains("its app or secret is still stored so"), "{printed}");
    let (_, printed) = apply(&belfry, with(job, json!({ "env": { "A": "b" } })), "--dry-run");
    assert!(printed.contains("its rollout takes the stored app and secrets"), "{printed}");

    assert_eq!(deploy(&belfry, good).0, 0);
    put_secret(&belfry, "wrong-word");
    belfry.crash_and_restart();
    wait_for_rollout(&belfry, "rolledBack");
    assert_eq!(answers(&belfry), ["files-first-word"; 2]);
    success(belfry.subcommand(&["backup", "backup.gz"]));
    assert!(!succeeds(&format!("zcat {} | grep -q first-word", belfry.path("backup.gz").display())));

    put_secret(&belfry, "second-word");
    wait_for_rollout(&belfry, "done");
    assert_eq!(answers(&belfry), ["files-second-word"; 2]);
}

#[test]
fn only_what_a_process_can_see_restarts_it() {
    let belfry = Belfry::start(&[]);
    let plain = with(web(&belfry, "v1", 2), json!({ "update": null }));
    belfry.put_job("web", plain.clone());
    wait_until("both to be healthy", || answers(&belfry).len() == 2);
    let (_, printed) = apply(&belfry, with(plain, json!({ "description": "new" })), "--dry-run");
    assert!(printed.contains("job 'web': the change stops all its replicas at once"), "{printed}");

    let unseen = json!({ "description": "new", "priority": 3, "killGrace": "9s", "keepRuns": 5 });
    for job in [web(&belfry, "v1", 2), with(web(&belfry, "v1", 2), unseen), web(&belfry, "v1", 3)] {
        let (code, printed) = apply(&belfry, job, "--wait");
        assert!(code == 0 && !printed.contains("warning"), "{printed}");
    }
    assert_eq!(answers(&belfry).len(), 3);
    assert_eq!(belfry.marks()[2..], ["start 2 v1"]);

    apply(&belfry, with(web(&belfry, "v1", 3), json!({ "shardingItemParameters": "1=west" })), "--wait");
    apply(&belfry, with(web(&belfry, "v1", 2), json!({ "shardingItemParameters": "1=west" })), "--wait");
    assert_eq!(belfry.wait_for_marks(6)[3..], ["stop 1 v1", "start 1 v1", "stop 2 v1"]);
    wait_until("its capacity to be free", || belfry.agent()["free"]["memoryMB"] == 4096.0 - 128.0);
}

#[test]
fn a_canary_waits_for_a_decision_by_an_admin_of_its_group() {
    let belfry = Belfry::start(&[]);
    let job = |version| with(web(&belfry, version, 3), json!({ "group": "shop", "update": { "canary": 1 } }));
    apply(&belfry, job("v1"), "--wait");
    assert_eq!(belfry.refused("POST", "/api/v1/jobs/web/promote", Value::Null).0, 409);
    let (code, printed) = apply(&belfry, job("v2"), "--wait");
    assert!(code == 0 && printed.contains("canary: 1 of 3 shards have revision 2"), "{printed}");
    assert_eq!(answers(&belfry), ["v2", "v1", "v1"]);
    for (name, rights) in
        [("other", json!({ "role": "admin", "groups": ["other"] })), ("ops", json!({ "role": "operator" }))]
    {
        assert_eq!(
            belfry.with_token(name, rights).refused("POST", "/api/v1/jobs/web/promote", Value::Null).0,
            403
        );
    }
    success(belfry.cli(&["rollback", "web", "--wait"]));
    assert_eq!(answers(&belfry), ["v1"; 3]);
    apply(&belfry, job("v3"), "--wait");
    success(belfry.cli(&["promote", "web", "--wait"]));
    assert_eq!(answers(&belfry), ["v3"; 3]);
    assert_eq!(success(belfry.cli(&["endpoints", "web"])).matches(" yes ").count(), 3);
}

#[test]
fn a_rollback_needs_what_the_earlier_definition_needs() {
    let belfry = Belfry::start(&[]);
    belfry.ok("PUT", "/api/v1/groups/shop", json!({ "maxPriority": 1 }));
    belfry.ok("PUT", "/api/v1/apps/old", json!({ "appURL": "http://127.0.0.1:1/old.zip", "group": "shop" }));
    let job =
        json!({ "command": "true", "group": "shop", "shardingTotalCount": 2, "update": { "canary": 1 } });
    belfry.put_job("job", with(job.clone(), json!({ "priority": 5, "appName": "old" })));
    belfry.put_job("job", job);
    assert_eq!(belfry.refused("DELETE", "/api/v1/apps/old", Value::Null).0, 409);
    let team = belfry.with_token("team", json!({ "role": "admin", "groups": ["shop"] }));
    let (status, why) = team.refused("POST", "/api/v1/jobs/job/rollback", Value::Null);
    assert!(status == 403 && why.contains("maxPriority"), "{why}");
    belfry.post("/api/v1/jobs/job/rollback");
    assert_eq!(belfry.get("/api/v1/jobs/job")["priority"], 5);
}

#[test]
fn a_scheduled_jobs_versions_are_compared_shard_by_shard() {
    let belfry = Belfry::start(&[]);
    let job = |command: &str| json!({ "command": command, "cron": "@yearly", "shardingTotalCount": 3, "update": { "canary": 1 } });
    let outputs = || {
        let run = belfry.run_to_end("web");
        [0, 1, 2].map(|shard| belfry.log(id_of(&run), &format!("shard={shard}")))
    };
    belfry.put_job("web", job("echo old"));
    belfry.put_job("web", job("echo new; exit 1"));
    assert_eq!(outputs(), ["new\n", "old\n", "old\n"]);
    let rollout = wait_for_rollout(&belfry, "canary");
    let figures = |version: &Value| {
        ["revision", "shards", "attempts", "failures"].map(|name| version[name].as_u64().unwrap())
    };
    assert_eq!([0, 1].map(|index| figures(&rollout["versions"][index])), [[1, 2, 2, 0], [2, 1, 1, 1]]);
    assert!(success(belfry.cli(&["rollout", "web"])).contains("FAILURES"));

    assert_eq!(belfry.post("/api/v1/jobs/web/rollback")["state"], "rolledBack");
    assert_eq!(outputs(), ["old\n"; 3]);
    belfry.put_job("web", job("echo newer"));
    assert_eq!(belfry.post("/api/v1/jobs/web/promote")["state"], "done");
    assert_eq!(outputs(), ["newer\n"; 3]);
}
