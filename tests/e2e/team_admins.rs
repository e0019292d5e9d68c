//! What a group's admin may do alone: deploy apps, write alert rules, and use ElasticJob's routes.

use serde_json::{Value, json};

use crate::support::*;

const NOWHERE: &str = "http://127.0.0.1:9/";

fn two_teams(belfry: &Belfry) -> [Api; 2] {
    ["red", "blue"].map(|group| belfry.with_token(group, json!({ "role": "admin", "groups": [group] })))
}

fn names(list: &Value, field: &str) -> Vec<String> {
    list.as_array().unwrap().iter().map(|item| item[field].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_team_deploys_its_own_apps_and_cannot_use_anothers() {
    let belfry = Belfry::start(&[]);
    let [red, blue] = two_teams(&belfry);
    belfry.file("app/start.sh", "echo deployed");
    let folder = belfry.path("app").display().to_string();
    success(red.cli(&["deploy", &folder]));
    success(belfry.cli(&["deploy", &folder, "--app", "shared"]));
    red.put_job("job", json!({ "appName": "app" }));
    assert_eq!(
        (red.output_of("job").as_str(), &red.get("/api/v1/apps/app")["group"]),
        ("deployed\n", &json!("red"))
    );
    assert_eq!(red.get("/api/v1/audit?kind=app")["items"][0]["name"], "app");

    blue.put_job("other", json!({ "appName": "shared" }));
    assert_eq!(names(&blue.get("/api/v1/apps")["items"], "appName"), ["shared"]);
    for flags in [&[][..], &["--app", "shared"], &["--app", "new", "--group", "red"]] {
        assert_eq!(outcome(blue.cli(&[&["deploy", &folder], flags].concat())).0, 4, "{flags:?}");
    }
    let upload = red.get("/api/v1/apps/app")["appURL"].take();
    for (method, path, body) in [
        ("PUT", "/api/v1/jobs/other", json!({ "appName": "app" })),
        ("POST", "/api/v1/apply", json!({ "jobs": [{ "jobName": "other", "appName": "app" }] })),
        ("POST", "/api/v1/apply", json!({ "apps": [{ "appName": "app", "appURL": NOWHERE }] })),
        (
            "POST",
            "/api/v1/apply",
            json!({ "apps": [{ "appName": "new", "appURL": "file:///etc/hostname" }] }),
        ),
        ("PUT", "/api/v1/apps/app/artifact", json!("echo taken")),
        ("PUT", "/api/v1/apps/new", json!({ "appURL": upload })),
        ("PUT", "/api/v1/apps/new", json!({ "appURL": "FILE:///etc/hostname" })),
        ("PUT", "/api/v1/apps/new", json!({ "appURL": NOWHERE, "group": "red" })),
        ("PUT", "/api/app", json!({ "appName": "app", "appURL": NOWHERE })),
        ("POST", "/api/v1/apps/shared/disable", Value::Null),
        ("GET", "/api/v1/apps/app", Value::Null),
    ] {
        assert_eq!(blue.refused(method, path, body.clone()).0, 403, "{method} {path} {body}");
    }
    let (status, detail) = belfry.refused(
        "PUT",
        "/api/v1/apps/shared",
        json!({ "appURL": upload, "bootstrapScript": "start.sh", "group": "red" }),
    );
    assert!(status == 400 && detail.contains("1 of its jobs are not in that group"), "{detail}");
    // What it exports, it can apply.
    let exported = belfry.file("red.yaml", &success(red.cli(&["export"])));
    success(red.cli(&["apply", "-f", &exported]));
}

#[test]
fn a_teams_alert_rules_see_only_its_own_jobs() {
    let (belfry, rule) = (
        Belfry::start(&[]),
        json!({ "type": "WEBHOOK", "props": { "webhook.url": NOWHERE }, "on": ["failed"] }),
    );
    let [red, blue] = two_teams(&belfry);
    belfry.ok("PUT", "/api/v1/alerts/all", rule.clone());
    assert_eq!(red.ok("PUT", "/api/v1/alerts/own", rule.clone())["group"], "red");
    assert_eq!(names(&red.get("/api/v1/alerts")["items"], "name"), ["own"]);
    for (team, job) in [(&blue, "theirs"), (&red, "ours")] {
        team.put_job(job, json!({ "command": "false" }));
        team.run_to_end(job);
    }
    assert_eq!(names(&belfry.get("/api/v1/notifications?rule=own")["items"], "jobName"), ["ours"]);
    red.post("/api/v1/alerts/own/test");
    for (team, name) in [(&blue, "own"), (&red, "all")] {
        for (method, body) in [("GET", Value::Null), ("PUT", rule.clone()), ("DELETE", Value::Null)] {
            assert_eq!(
                team.refused(method, &format!("/api/v1/alerts/{name}"), body).0,
                403,
                "{method} {name}"
            );
        }
    }

    let mail = |host: &str, password: &str| {
        let props = json!({ "email.host": host, "email.port": "9", "email.username": "belfry", "email.password": password, "email.from": "a@example.org", "email.to": "b@example.org" });
        json!({ "type": "EMAIL", "props": props, "on": ["missed"], "group": "red" })
    };
    belfry.ok("PUT", "/api/v1/alerts/mail", mail("127.0.0.1", "hunter22"));
    red.ok("PUT", "/api/v1/alerts/mail", mail("127.0.0.1", "******"));
    assert_eq!(red.refused("PUT", "/api/v1/alerts/mail", mail("127.0.0.2", "******")).0, 403);
}

#[test]
fn elasticjobs_routes_work_within_a_teams_groups() {
    let belfry = Belfry::start(&[]);
    let [red, blue] = two_teams(&belfry);
    let files = FileServer::start(Serve::Whole(pack("true", "tar -cf out my-job")));
    let job = |name: &str, app: &str| json!({ "jobName": name, "appName": app, "jobExecutionType": "TRANSIENT", "shardingTotalCount": 1, "cpuCount": 0.1, "memoryMB": 64 });
    for (team, name) in [(&red, "red"), (&blue, "blue")] {
        team.ok("POST", "/api/app", json!({ "appName": name, "appURL": files.url("a.tar"), "bootstrapScript": "bin/start.sh", "cpuCount": 0.1 }));
        team.ok("POST", "/api/job/register", job(name, name));
        team.ok("PUT", "/api/job/update", job(name, name));
        team.ok("POST", "/api/job/trigger", json!(name));
    }
    assert_eq!(red.finished(id_of(&red.runs("")[0]))["group"], "red");
    wait_until("its trace", || red.get("/api/job/events/executions?jobName=red")["total"] == 1);
    assert_eq!(
        [names(&red.get("/api/job/jobs"), "jobName"), names(&red.get("/api/app/list"), "appName")],
        [["red"]; 2]
    );
    for (method, path, body) in [
        ("POST", "/api/job/register", job("new", "blue")),
        ("POST", "/api/job/register", job("blue", "red")),
        ("PUT", "/api/job/update", job("blue", "red")),
        ("PUT", "/api/job/update", job("red", "blue")),
        ("POST", "/api/job/trigger", json!("blue")),
        ("DELETE", "/api/job/deregister", json!("blue")),
        ("GET", "/api/job/events/executions?jobName=blue", Value::Null),
        ("GET", "/api/job/events/statusTraces", Value::Null),
    ] {
        assert_eq!(red.refused(method, path, body).0, 403, "{method} {path}");
    }
    // Deleting an app deletes its jobs, and an admin of all groups has let another team use this one.
    belfry.put_job("borrower", json!({ "appName": "red", "group": "blue" }));
    assert_eq!(red.refused("DELETE", "/api/app/red", Value::Null).0, 403);
    blue.ok("DELETE", "/api/job/borrower/deregister", Value::Null);
    red.ok("DELETE", "/api/app/red", Value::Null);
    assert_eq!(names(&belfry.get("/api/job/jobs"), "jobName"), ["blue"]);
}

#[test]
fn a_groups_sandbox_binds_its_jobs_its_services_and_its_http_jobs() {
    let belfry = Belfry::start(&[]);
    needs!(
        belfry.agent()["capabilities"].as_array().unwrap().contains(&json!("sandbox")),
        "root or user namespaces"
    );
    let [red, _] = two_teams(&belfry);
    let command =
        format!("test -e {} && echo open || echo closed", belfry.path("data/agent-token").display());
    red.put_job("job", json!({ "command": command, "sandbox": false }));
    red.put_job(
        "service",
        json!({ "command": format!("{command}; sleep 600"), "jobExecutionType": "DAEMON" }),
    );
    let props = json!({ "http.uri": format!("{}/api/login", belfry.url), "http.method": "POST", "http.data": r#"{"username":"root","password":"pwd"}"# });
    red.put_job("login", json!({ "props": props }));
    let service_says = |meant: &str| {
        wait_until(meant, || {
            red.runs("job=service&state=running").iter().any(|run| red.log(id_of(run), "") == meant)
        })
    };
    service_says("open\n");
    assert_eq!(
        (red.output_of("job").as_str(), &red.run_to_end("login")["state"]),
        ("open\n", &json!("succeeded"))
    );

    belfry.ok("PUT", "/api/v1/groups/red", json!({ "sandbox": true }));
    service_says("closed\n");
    assert_eq!(
        (red.output_of("job").as_str(), &red.run_to_end("login")["state"]),
        ("closed\n", &json!("failed"))
    );
    assert_eq!(red.refused("PUT", "/api/v1/groups/red", json!({})).0, 403);
}
