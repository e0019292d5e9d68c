//! Every route, as nobody, as a guest, and as an admin of another group.

use serde_json::{Value, json};

use crate::support::*;

/// The name of everything in the other group, so any answer that holds it has shown too much.
const THEIRS: &str = "theirs";
const OPEN: [&str; 6] = [
    "/healthz",
    "/api/v1/hooks/{name}",
    "/api/login",
    "/api/v1/sso",
    "/api/v1/sso/start",
    "/api/v1/sso/finish",
];
/// It comes last, since it ends the caller's login.
const LOGOUT: &str = "/api/v1/logout";
const FOR_ADMINS: [&str; 3] = ["/api/v1/accounts", "/api/v1/tokens", "/api/v1/audit"];
/// All that an operator may do beyond what a guest may.
const FOR_OPERATORS: &str = "jobs/{name}/runs jobs/{name}/backfill jobs/{name}/cancel runs/{id} runs/{id}/cancel runs/{id}/wake \
    runs/{id}/retry runs/{id}/restart runs/{id}/approve runs/{id}/reject dead-letters/retry dead-letters/dismiss /api/job/trigger logout forecast";
/// These answer with the caller's own part.
const NARROWED: &str = "apps alerts /api/job/jobs /api/job/tasks/ready /api/job/tasks/running /api/job/tasks/failover \
    /api/job/statistics/jobs/executionType /api/job/statistics/jobs/type jobs runs run-count groups callbacks notifications whoami audit changes overview retries secrets usage \
    dead-letters dead-letters/retry dead-letters/dismiss openapi.json schedule-preview cluster logs /metrics forecast";

#[test]
fn nobody_a_guest_and_another_groups_admin_get_only_what_is_theirs() {
    let belfry = Belfry::start(&[]);
    let put = |path: &str, body: Value| belfry.ok("PUT", &format!("/api/v1/{path}"), body);
    let nowhere = "http://127.0.0.1:9/";
    put("groups/theirs", json!({ "cpuCount": 1 }));
    put("secrets/theirs", json!({ "value": "hunter22", "group": THEIRS }));
    put("apps/shared", json!({ "appURL": nowhere }));
    put("apps/theirs", json!({ "appURL": nowhere, "group": THEIRS }));
    put("resources/shared", json!({ "count": 1 }));
    put("tokens/theirs", json!({ "role": "guest" }));
    put("accounts/theirs", json!({ "password": "abcdefgh", "groups": [THEIRS] }));
    put("accounts/ours", json!({ "password": "abcdefgh", "role": "admin", "groups": ["ours"] }));
    put(
        "alerts/theirs",
        json!({ "type": "WEBHOOK", "props": { "webhook.url": nowhere }, "on": ["failed"], "group": THEIRS }),
    );
    put(
        "jobs/theirs",
        json!({ "pull": true, "group": THEIRS, "callback": nowhere, "retry": { "maxAttempts": 1 } }),
    );
    let take = || {
        let run = belfry.submit(THEIRS);
        (
            run,
            id_of(&belfry.ok("POST", "/api/v1/jobs/theirs/leases", json!({ "duration": "1h" }))["items"][0])
                .to_owned(),
        )
    };
    belfry.ok("POST", &format!("/api/v1/leases/{}/finish", take().1), json!({ "status": "failed" }));
    let (run, lease) = take();
    belfry.ok("POST", "/api/v1/instances/theirs/poll", json!({ "timeout": "1h" }));
    let state = || {
        ["audit", "jobs", "runs", "dead-letters", "agents"].map(|list| belfry.get(&format!("/api/v1/{list}")))
    };
    let before = state();

    let callers = [
        Api::new(&belfry.url),
        belfry.login("guest", "guest").unwrap(),
        belfry.login("ours", "abcdefgh").unwrap(),
    ];
    let routes = every_route(&belfry);
    assert!(routes.len() > 110, "{}", routes.len());
    let mut faults = Vec::new();
    for (method, route) in
        routes.iter().filter(|(_, route)| !OPEN.contains(&route.as_str()) && route != LOGOUT)
    {
        let short = route.trim_start_matches("/api/v1/");
        let (name, id) = match short.split('/').next().unwrap() {
            "calendars" | "resources" => ("shared", ""),
            "agents" => ("local", ""),
            "leases" => (THEIRS, lease.as_str()),
            "instances" => (THEIRS, THEIRS),
            _ => (THEIRS, run.as_str()),
        };
        let path = route
            .replace("{name}", name)
            .replace("{namespace}", name)
            .replace("{id}", id)
            .replace("{period}", "online");
        let body = match short {
            _ if method == "GET" => Value::Null,
            "apply" => json!({ "jobs": [{ "jobName": THEIRS, "command": "true" }] }),
            "dead-letters/retry" | "dead-letters/dismiss" => json!({ "all": true }),
            "/api/job/trigger" | "/api/job/deregister" => json!(THEIRS),
            "/api/app" => json!({ "appName": THEIRS, "appURL": nowhere }),
            "/api/job/register" | "/api/job/update" => {
                json!({ "jobName": THEIRS, "appName": "shared", "cpuCount": 1, "memoryMB": 1, "jobExecutionType": "TRANSIENT" })
            }
            _ => json!({}),
        };
        let [nobody, guest, other] = callers.each_ref().map(|caller| {
            caller.call(method, &path, &if body.is_null() { String::new() } else { body.to_string() })
        });
        let guest_may = short == "forecast"
            || method == "GET" && !FOR_ADMINS.iter().any(|start| route.starts_with(start));
        let is_shared =
            method == "GET" && ["agents", "calendars", "resources"].iter().any(|own| short.starts_with(own));
        let other_may = is_shared || NARROWED.split(' ').any(|own| own == short) && short != "cluster";
        let verdicts = [
            ("nobody", nobody.0 == 401, &nobody),
            (
                "a guest",
                (guest.0 == 403) != guest_may && guest.0 < 500 && !guest.1.contains("hunter22"),
                &guest,
            ),
            (
                "another group",
                if other_may {
                    other.0 < 500 && !other.1.contains(THEIRS)
                } else {
                    other.0 == 403 || short == "cluster" || other.0 == 409 && short.starts_with("instances/")
                },
                &other,
            ),
        ];
        faults.extend(
            verdicts
                .iter()
                .filter(|(_, is_right, _)| !is_right)
                .map(|(who, _, answer)| format!("{method} {route} as {who}: {answer:?}")),
        );
    }
    assert_eq!(faults, [""; 0]);
    assert_eq!(callers.each_ref().map(|caller| caller.call("POST", LOGOUT, "").0), [401, 204, 204]);
    assert_eq!(state(), before);
}

#[test]
fn an_operator_acts_on_runs_and_on_nothing_else() {
    let belfry = Belfry::start(&[]);
    let operator = belfry.with_token("night-shift", json!({ "role": "operator" }));
    assert_eq!(operator.get("/api/v1/whoami")["role"], "operator");
    for (method, route) in every_route(&belfry).iter().filter(|(_, route)| !OPEN.contains(&route.as_str())) {
        let path = ["{name}", "{namespace}", "{id}", "{period}"]
            .iter()
            .fold(route.clone(), |path, part| path.replace(part, "x"));
        let may = match method.as_str() {
            "GET" => !FOR_ADMINS.iter().any(|start| route.starts_with(start)),
            _ => FOR_OPERATORS.split_whitespace().any(|own| own == route.trim_start_matches("/api/v1/")),
        };
        assert_eq!(operator.call(method, &path, "{}").0 != 403, may, "{method} {route}");
    }
}
