//! The OpenAPI document, against what the routes really answer.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::*;

/// Stricter than a validator: a field that the schema does not name is a fault too.
fn faults(document: &Value, schema: &Value, value: &Value, place: &str) -> Vec<String> {
    if let Some(reference) = schema["$ref"].as_str() {
        return faults(document, document.pointer(&reference[1..]).unwrap(), value, place);
    }
    if let Some(choices) = schema["anyOf"].as_array() {
        return choices
            .iter()
            .map(|choice| faults(document, choice, value, place))
            .min_by_key(Vec::len)
            .unwrap();
    }
    let kinds: &[&str] = match value {
        Value::Null => &["null"],
        Value::Bool(_) => &["boolean"],
        Value::Number(number) if number.is_f64() => &["number"],
        Value::Number(_) => &["integer", "number"],
        Value::String(_) => &["string"],
        Value::Array(_) => &["array"],
        Value::Object(_) => &["object"],
    };
    let has_type =
        schema["type"].is_null() || kinds.iter().any(|kind| schema["type"].to_string().contains(kind));
    if !has_type || schema["enum"].as_array().is_some_and(|allowed| !allowed.contains(value)) {
        return vec![format!("{place} is {value}, not {schema}")];
    }
    let in_items = value
        .as_array()
        .into_iter()
        .flatten()
        .flat_map(|item| faults(document, &schema["items"], item, place));
    let fields = value.as_object().filter(|_| schema["properties"].is_object()).into_iter().flatten();
    let in_fields = fields.flat_map(|(name, field)| match schema["properties"].get(name) {
        Some(own) => faults(document, own, field, &format!("{place}.{name}")),
        None => vec![format!("{place}.{name} is not described")],
    });
    in_items.chain(in_fields).collect()
}

struct Tour<'a> {
    api: &'a Api,
    document: Value,
    unvisited: BTreeSet<String>,
    faults: BTreeSet<String>,
}

impl Tour<'_> {
    /// `route` is a method and a path below `/api/v1`, with the value of any variable in its braces.
    fn call(&mut self, route: &str, body: Value) -> Value {
        let (method, path) = route.split_once(' ').unwrap();
        let answer = self.api.ok(method, &format!("/api/v1/{}", path.replace(['{', '}'], "")), body.clone());
        let outline =
            |path: &str| String::from_iter(path.split('?').next().unwrap().split(['{', '}']).step_by(2));
        let mut paths = self.document["paths"].as_object().unwrap().iter();
        let (template, methods) =
            paths.find(|(own, _)| outline(own) == outline(&format!("/api/v1/{path}"))).unwrap();
        let operation = &methods[method.to_lowercase()];
        self.unvisited.remove(&format!("{} {template}", method.to_lowercase()));
        for (part, value) in [(&operation["requestBody"], &body), (&operation["responses"]["200"], &answer)] {
            let schema = &part["content"]["application/json"]["schema"];
            self.faults.extend(faults(&self.document, schema, value, route));
            self.faults.extend(
                (schema.is_null() != value.is_null()).then(|| format!("{route}: {schema} for {value}")),
            );
        }
        answer
    }

    fn visit(&mut self, routes: &[&str]) {
        for route in routes.iter() {
            self.call(route, Value::Null);
        }
    }
}

#[test]
fn every_route_answers_as_it_is_described() {
    let site = crate::lite::site!();
    site.describe_job("");
    let _instance = site.instance(1, &[]);
    let key = format!("secrets_key_file={}", site.file("key", &"k".repeat(32)));
    let belfry = Belfry::start(&[&format!("lite_zk_servers={}", site.zookeeper.address), &key]);
    let document = belfry.get("/api/v1/openapi.json");
    let paths = document["paths"].as_object().unwrap().iter();
    let routes = paths.flat_map(|(path, methods)| {
        methods.as_object().unwrap().keys().map(move |method| format!("{method} {path}"))
    });
    let mut tour = Tour {
        api: &belfry,
        unvisited: routes.collect(),
        document: document.clone(),
        faults: BTreeSet::new(),
    };
    let nowhere = "http://127.0.0.1:9/";
    let definitions = [
        ("apps", json!({ "appURL": nowhere })),
        ("groups", json!({ "cpuCount": 1 })),
        ("resources", json!({ "count": 1 })),
        ("calendars", json!({ "dates": ["2027-01-01"] })),
        ("secrets", json!({ "value": "abcdefgh" })),
        ("accounts", json!({ "password": "abcdefgh" })),
        ("tokens", json!({ "role": "guest" })),
        ("alerts", json!({ "type": "WEBHOOK", "props": { "webhook.url": nowhere }, "on": ["failed"] })),
        ("jobs", json!({ "pull": true, "cron": "@yearly", "retry": { "delay": "1h" }, "callback": nowhere })),
    ];
    for (kind, definition) in &definitions {
        tour.call(&format!("PUT {kind}/{{x}}"), definition.clone());
        tour.visit(&[&format!("GET {kind}/{{x}}"), &format!("GET {kind}")]);
    }
    tour.call("POST apply", json!({ "jobs": [{ "jobName": "y", "command": "true", "after": ["x"] }] }));
    let id =
        id_of(&tour.call("POST jobs/{x}/runs", json!({ "delay": "1h", "labels": { "a": "b" } }))).to_owned();
    let on_run = |method: &str, rest: &str| format!("{method} runs/{{{id}}}{rest}");
    tour.call(&on_run("PATCH", ""), json!({ "parameter": "p" }));
    for verdict in
        [json!({ "status": "failed", "state": 1 }), json!({ "exitCode": 3, "retry": false, "error": "e" })]
    {
        tour.visit(&["GET retries", &on_run("POST", "/wake")]);
        let lease =
            id_of(&tour.call("POST jobs/{x}/leases", json!({ "wait": "20s" }))["items"][0]).to_owned();
        tour.call(&format!("POST leases/{{{lease}}}/extend"), json!({ "progress": { "percent": 5 } }));
        tour.call(&format!("POST leases/{{{lease}}}/finish"), verdict);
    }
    tour.visit(&[
        &on_run("GET", ""),
        "GET dead-letters",
        "GET callbacks",
        "GET overview",
        "GET jobs?status=true",
    ]);
    let again = tour.call("POST dead-letters/retry", json!({ "all": true }));
    tour.call("POST dead-letters/dismiss", json!({ "all": true }));
    tour.visit(&[&format!("POST runs/{{{}}}/cancel", id_of(&again["retried"][0]))]);
    for (verb, body) in [("/retry", Value::Null), ("/restart", json!({ "downstream": false }))] {
        let repeat = tour.call(&on_run("POST", verb), body);
        belfry.post(&format!("/api/v1/runs/{}/cancel", id_of(&repeat)));
    }
    let step = json!({ "command": "touch $BELFRY_OUTPUT_DIR/a", "outputFiles": true, "approval": {}, "parameters": { "n": { "default": 1 } } });
    tour.call("PUT jobs/{z}", step);
    let [approved, rejected] = [(); 2].map(|()| belfry.submit("z"));
    tour.visit(&[&format!("POST runs/{{{approved}}}/approve"), &format!("POST runs/{{{rejected}}}/reject")]);
    belfry.finished(&approved);
    tour.visit(&[&format!("GET runs/{{{approved}}}")]);
    tour.call("POST jobs/{z}/cancel", json!({ "backfill": true }));
    for description in ["stable", "rejected", "promoted"] {
        let command = format!("echo {description}");
        tour.call(
            "PUT jobs/{c}",
            json!({ "command": command, "shardingTotalCount": 2, "update": { "canary": 1 } }),
        );
        tour.visit(&["GET jobs/{c}/rollout"]);
        match description {
            "rejected" => tour.visit(&["POST jobs/{c}/rollback"]),
            "promoted" => tour.visit(&["POST jobs/{c}/promote"]),
            _ => {}
        }
    }
    tour.call(
        "PUT jobs/{s}",
        json!({ "command": "sleep 1d", "jobExecutionType": "DAEMON", "ports": ["http"] }),
    );
    wait_until("its endpoint", || tour.call("GET jobs/{s}/endpoints", Value::Null)["items"][0].is_object());
    tour.call("PUT jobs/{i}", json!({ "pull": true }));
    belfry.submit("i");
    let news = tour.call("POST instances/{one}/poll", json!({ "jobs": [{ "jobName": "i" }], "wait": "3s" }));
    tour.visit(&["GET jobs/{i}/instances"]);
    let results = json!([{ "id": news["attempts"][0]["id"], "status": "succeeded" }]);
    tour.call("POST instances/{one}/reports", json!({ "results": results }));
    tour.visit(&["DELETE instances/{one}", "DELETE jobs/{s}"]);
    // Their bodies are not JSON. `pipelines` has their tests.
    tour.unvisited.retain(|route| !route.ends_with("/files") && !route.contains("/hooks/"));
    tour.call("POST forecast", json!({ "for": "1h", "addAgents": [{ "cpuCount": 1, "memoryMB": 64 }] }));
    tour.call("POST jobs/{x}/records", json!({ "arguments": ["a"] }));
    tour.call("POST jobs/{x}/backfill", json!({ "from": "2020-01-01", "to": "2020-01-02" }));
    for path in
        "runs run-count notifications audit statistics changes whoami sso cluster agents agents/{local} agents/{local}/work logs?job=x&search=a \
                 jobs/{x}/explain jobs/{x}/usage usage jobs/{x}/workflow schedule-preview?every=1h openapi.json"
            .split(' ')
    {
        tour.visit(&[&format!("GET {path}")]);
    }
    for path in
        "alerts/{x}/test jobs/{x}/disable jobs/{x}/enable jobs/{x}/reset apps/{x}/disable apps/{x}/enable \
                 cluster/resume cluster/rekey agents/{local}/drain"
            .split(' ')
    {
        tour.visit(&[&format!("POST {path}")]);
    }
    tour.call("POST lite/{shop}/actions", json!({ "action": "disable", "job": "sync", "item": 0 }));
    tour.call(
        "PUT lite/{shop}/jobs/{sync}/config",
        json!({ "shardingTotalCount": 2, "cron": "@yearly", "props": { "script.command.line": "true" } }),
    );
    tour.visit(&[
        "GET lite",
        "GET lite/{shop}",
        "GET lite/{shop}/jobs/{sync}",
        "GET lite/{shop}/jobs/{sync}/dump",
    ]);
    tour.visit(&["DELETE lite/{shop}/jobs/{sync}"]);
    tour.visit(&["DELETE agents/{local}/drain", "DELETE jobs/{y}"]);
    for (kind, _) in definitions.iter() {
        tour.visit(&[&format!("DELETE {kind}/{{x}}")]);
    }

    assert_eq!(Vec::from_iter(tour.faults), [""; 0]);
    let not_json_or_in_other_tests = [
        "get /api/v1/runs/{id}/logs",
        "get /healthz",
        "get /metrics",
        "post /api/login",
        "post /api/v1/logout",
        "post /api/v1/sso/finish",
        "post /api/v1/sso/start",
        "put /api/v1/apps/{name}/artifact",
    ];
    assert_eq!(Vec::from_iter(tour.unvisited), not_json_or_in_other_tests);
}

fn undescribed(place: &str, value: &Value, found: &mut Vec<String>) {
    let mut types = value["type"].as_array().into_iter().flatten();
    assert!(types.all(Value::is_string), "{place} has a type that is no name");
    let named =
        value["properties"].as_object().into_iter().flatten().map(|(name, field)| (name.as_str(), field));
    let parameters = value["parameters"].as_array().into_iter().flatten().filter(|own| own["in"] == "query");
    for (name, field) in named.chain(parameters.map(|own| (own["name"].as_str().unwrap(), own))) {
        if field["description"].as_str().is_none_or(str::is_empty) {
            found.push(format!("{place}.{name}"));
        }
    }
    for (name, inner) in value.as_object().into_iter().flatten() {
        undescribed(&format!("{place}/{name}"), inner, found);
    }
    for inner in value.as_array().into_iter().flatten() {
        undescribed(place, inner, found);
    }
}

#[test]
fn every_field_has_a_description_and_every_reference_a_schema() {
    let document = Belfry::start(&[]).get("/api/v1/openapi.json");
    let mut found = Vec::new();
    undescribed("", &document, &mut found);
    assert_eq!(found, [""; 0]);
    for reference in document.to_string().split("\"$ref\":\"#").skip(1) {
        let pointer = reference.split('"').next().unwrap();
        assert!(document.pointer(pointer).is_some(), "{pointer}");
    }
}
