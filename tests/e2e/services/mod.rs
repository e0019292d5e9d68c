//! Services with ports, health checks and rollouts.

mod health;
mod rollouts;
mod traefik;

use serde_json::{Value, json};

use crate::support::*;

const SERVER: &str = include_str!("server.py");

/// A service of `server.py` that is checked and replaced without long pauses.
fn web(scratch: &impl Scratch, version: &str, shards: u32) -> Value {
    json!({
        "jobName": "web",
        "jobExecutionType": "DAEMON",
        "command": ["/usr/bin/python3", scratch.file("server.py", SERVER)],
        "env": { "FOLDER": scratch.path(""), "VERSION": version },
        "shardingTotalCount": shards,
        "memoryMB": 64,
        "ports": ["http"],
        "healthCheck": { "http": "/healthz", "port": "http", "every": "200ms", "timeout": "20s", "startPeriod": "1m" },
        "update": { "minHealthy": "100ms", "stopDelay": "100ms" },
    })
}

fn with(mut job: Value, changes: Value) -> Value {
    for (name, value) in changes.as_object().unwrap() {
        match (job[name].as_object_mut(), value.as_object()) {
            (Some(parts), Some(changed)) => parts.extend(changed.clone()),
            _ if value.is_null() => drop(job.as_object_mut().unwrap().remove(name)),
            _ => job[name] = value.clone(),
        }
    }
    job
}

fn endpoints(api: &Api) -> Vec<Value> {
    api.get("/api/v1/jobs/web/endpoints")["items"].as_array().unwrap().clone()
}

#[track_caller]
fn wait_for_rollout(api: &Api, state: &str) -> Value {
    let rollout = || Some(api.get("/api/v1/jobs/web/rollout")).filter(|rollout| rollout["state"] == state);
    wait_for(&format!("the rollout to be {state}"), rollout)
}

/// What each healthy replica answers.
fn answers(api: &Api) -> Vec<String> {
    let ask = |endpoint: Value| {
        Api::new(&format!("http://{}:{}", endpoint["host"].as_str().unwrap(), endpoint["ports"]["http"]))
            .call("GET", "/", "")
            .1
    };
    endpoints(api).into_iter().filter(|endpoint| endpoint["healthy"] == true).map(ask).collect()
}
