//! Groups, and the stored accounts and tokens that can be limited to them.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn a_token_ends_when_it_is_revoked_and_an_accounts_when_its_password_changes() {
    let mut belfry = Belfry::start(&[]);
    let put_account = |api: &Api, body| api.ok("PUT", "/api/v1/accounts/ops", body);
    let account = put_account(&belfry, json!({ "password": "first password", "role": "admin" }));
    let (session, api_token) =
        (belfry.login("ops", "first password").unwrap().token, belfry.with_token("ci", json!({})).token);
    belfry.crash_and_restart();
    let [session, api_token] = [session, api_token].map(|token| Api { token, ..Api::clone(&belfry) });
    assert_eq!(
        (put_account(&session, account.clone()), &account["password"]),
        (account.clone(), &json!("******"))
    );
    assert_eq!(api_token.get("/api/v1/whoami"), json!({ "name": "ci", "role": "guest", "groups": [] }));
    for (method, path) in
        [("PUT", "/api/v1/jobs/job"), ("GET", "/api/v1/tokens"), ("GET", "/api/v1/accounts/ops")]
    {
        assert_eq!(api_token.refused(method, path, json!({})).0, 403);
    }
    assert!(belfry.ok("PUT", "/api/v1/tokens/ci", json!({}))["token"].is_null(), "it is shown only once");
    belfry.ok("DELETE", "/api/v1/tokens/ci", Value::Null);
    belfry.with_token("ci", json!({}));
    put_account(&belfry, json!({ "password": "second password" }));
    for ended in
        [session, api_token, belfry.with_token("old", json!({ "expiresAt": "2020-01-01T00:00:00Z" }))]
    {
        assert_eq!(ended.refused("GET", "/api/v1/cluster", Value::Null).0, 401);
    }
    assert!(
        belfry.login("ops", "first password").is_none() && belfry.login("ops", "second password").is_some()
    );
    assert_eq!(belfry.refused("PUT", "/api/v1/accounts/root", json!({ "password": "long enough" })).0, 400);
}

#[test]
fn a_caller_that_is_limited_to_a_group_cannot_reach_another() {
    let belfry = Belfry::start(&[]);
    let own = belfry.with_token("a", json!({ "role": "admin", "groups": ["a"] }));
    for group in ["a", "b"] {
        belfry.ok("PUT", &format!("/api/v1/groups/{group}"), json!({}));
        belfry.put_job(group, json!({ "pull": true, "group": group, "callback": "http://127.0.0.1:1/" }));
        belfry.submit_with(group, json!([{}, {}]));
        let lease = belfry.post(&format!("/api/v1/jobs/{group}/leases"))["items"][0].take();
        belfry.ok("POST", &format!("/api/v1/leases/{}/finish", id_of(&lease)), json!({ "status": "failed" }));
    }
    let lease = belfry.post("/api/v1/jobs/b/leases")["items"][0].take();
    let (run, lease) = (format!("v1/runs/{}", id_of(&lease["run"])), format!("v1/leases/{}", id_of(&lease)));
    let mut calls = vec![("PATCH", run.clone()), ("GET", run.clone()), ("GET", format!("{run}/logs"))];
    calls.extend(["cancel", "wake", "retry", "restart"].map(|action| ("POST", format!("{run}/{action}"))));
    calls.extend(["extend", "finish"].map(|action| ("POST", format!("{lease}/{action}"))));
    calls.extend(
        ["runs", "leases", "records", "backfill", "enable", "disable", "reset"]
            .map(|action| ("POST", format!("v1/jobs/b/{action}"))),
    );
    for (method, paths) in [
        ("GET", &["v1/jobs/b", "v1/jobs/%62/explain", "v1/groups/b", "v1/runs?group=b", "v1/tokens"][..]),
        ("PUT", &["v1/jobs/b", "v1/groups/a", "v1/tokens/mine", "v1/accounts/mine"]),
        ("POST", &["v1/agents/local/drain", "v1/cluster/resume", "job/b/disable"]),
        ("DELETE", &["v1/jobs/b"]),
    ] {
        calls.extend(paths.iter().map(|path| (method, path.to_string())));
    }
    for (method, path) in calls {
        assert_eq!(own.refused(method, &format!("/api/{path}"), json!({})).0, 403, "{method} {path}");
    }
    for job in [json!({ "pull": true, "group": "b" }), json!({ "pull": true, "after": ["b"] })] {
        assert_eq!(own.refused("PUT", "/api/v1/jobs/new", job).0, 403);
    }
    for (list, count) in
        [("jobs", 1), ("runs", 2), ("runs?job=b", 0), ("groups", 1), ("dead-letters", 1), ("callbacks", 1)]
    {
        assert_eq!(own.get(&format!("/api/v1/{list}"))["items"].as_array().unwrap().len(), count, "{list}");
    }
    own.ok("POST", "/api/v1/dead-letters/dismiss", json!({ "all": true }));
    assert_eq!(belfry.get("/api/v1/dead-letters")["items"][0]["jobName"], "b");
    let spawn = r#"echo '{"spawn": [{"job": "b"}]}' > "$BELFRY_RESULT""#;
    assert_eq!(own.put_job("new", json!({ "command": spawn }))["group"], "a");
    assert_eq!(
        own.run_to_end("new")["reason"]["message"],
        "shard 0 could not spawn: job 'b' is not in group 'a'"
    );
}

#[test]
fn a_flood_leaves_another_group_its_fair_share() {
    let belfry = Belfry::start(&[]);
    let first_wave = format!("[ $BELFRY_JOB_PARAMETER = later ] && exec sleep 600; {}", belfry.gate());
    for (group, first) in [("flood", 4), ("quiet", 0)] {
        belfry.ok("PUT", &format!("/api/v1/groups/{group}"), json!({}));
        belfry.put_job(group, json!({ "command": first_wave, "group": group, "cpuCount": 0.5, "overlap": "allow", "killGrace": "0s" }));
        belfry.submit_with(
            group,
            (0..200).map(|n| json!({ "parameter": if n < first { "first" } else { "later" } })).collect(),
        );
    }
    let used = || {
        ["flood", "quiet"]
            .map(|group| belfry.get(&format!("/api/v1/groups/{group}"))["used"]["shards"].take())
    };
    assert_eq!(used(), [4, 0]);
    belfry.open_gate();
    wait_until("the first wave to end", || belfry.runs("state=succeeded").len() == 4);
    assert_eq!(used(), [2, 2]);
}

#[test]
fn a_job_that_changes_hands_gives_its_old_group_nothing() {
    let belfry = Belfry::start(&[]);
    let own = belfry.with_token("a", json!({ "role": "admin", "groups": ["a"] }));
    own.put_job("up", json!({ "command": "true" }));
    own.put_job("down", json!({ "command": "true", "after": ["up"] }));
    let waiting = format!("/api/v1/runs/{}", id_of(&own.submit_with("up", json!({ "delay": "1h" }))));
    belfry.put_job("up", json!({ "command": "echo secret", "group": "b" }));
    assert_eq!(own.refused("PATCH", &waiting, json!({ "parameter": "mine" })).0, 403);
    belfry.finished(id_of(&belfry.post(&format!("{waiting}/wake"))));
    assert_eq!(
        (own.refused("GET", &format!("{waiting}/logs"), Value::Null).0, own.runs("job=down").len()),
        (403, 0)
    );
    assert!(own.explain("down")["message"].as_str().unwrap().ends_with("has left its groups"));
}

#[test]
fn an_accent_in_a_password_may_be_composed_or_not() {
    let (composed, apart) = ("caf\u{e9} au lait", "cafe\u{301} au lait");
    let belfry = Belfry::start(&[&format!("auth_password={apart}")]);
    belfry.ok("PUT", "/api/v1/accounts/ops", json!({ "password": apart }));
    for (name, password) in [("root", composed), ("ops", composed), ("ops", apart)] {
        assert!(belfry.login(name, password).is_some(), "{name}");
    }
    assert!(belfry.login("ops", "cafe au lait").is_none());
}
