//! The jobs that run under the faults, and the clients that keep calling.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::{Value, json};

use super::checker::MARK;
use crate::support::*;

/// With their periods. Release 0.1.0 can run these.
pub const SCHEDULED: [(&str, i64); 3] = [("tick", 500), ("daemon", 1000), ("exclusive", 2000)];
pub const NEWER_SCHEDULED: [(&str, i64); 5] =
    [("licensed", 2000), ("background", 4000), ("urgent", 5000), ("contained", 5000), ("producer", 3000)];
pub const SERVICES: [&str; 3] = ["service", "exclusive-service", "rolled"];
/// What a job exits with when its agent's disk is full.
pub const NO_SPACE: i32 = 75;

/// The hosts share one kernel, so a lock shows exactly whether another process that takes it is alive.
fn command(cluster: &Cluster, lock: &str, work: &str) -> String {
    let lock = format!("exec 9> {}-{lock}", cluster.path("lock").display());
    let [start, end] =
        [format!("start {MARK} $company"), format!("end {MARK}")].map(|words| cluster.mark(&words));
    format!("{lock}; flock -n 9 && company=alone || company=second; {start}; {work}; {end}")
}

fn job(cluster: &Cluster, work: &str, own: Value) -> Value {
    let mut job = json!({
        "command": command(cluster, "$BELFRY_JOB-$BELFRY_SHARD", work),
        "shardingTotalCount": 2,
        "failover": true,
        "retry": { "maxAttempts": 1000, "delay": "200ms", "factor": 1 },
    });
    job.as_object_mut().unwrap().extend(own.as_object().unwrap().clone());
    job
}

pub fn define_jobs(cluster: &Cluster) {
    let api = cluster.api();
    for (name, work, own) in [
        ("requested", "sleep 0.2", json!({ "overlap": "allow", "shardingTotalCount": 1 })),
        ("tick", "sleep 0.2", json!({ "every": "500ms", "overlap": "allow", "catchUp": 5 })),
        ("daemon", "sleep 0.5", json!({ "every": "1s", "jobExecutionType": "DAEMON" })),
        (
            "exclusive",
            "sleep 6",
            json!({ "every": "2s", "exclusive": true, "shardingTotalCount": 3, "route": "roundRobin" }),
        ),
        (
            "exclusive-service",
            "sleep 1000000",
            json!({ "jobExecutionType": "DAEMON", "exclusive": true, "shardingTotalCount": 3 }),
        ),
        ("service", "sleep 1000000", json!({ "jobExecutionType": "DAEMON", "shardingTotalCount": 3 })),
    ] {
        api.put_job(name, job(cluster, work, own));
    }
}

pub fn define_newer_jobs(cluster: &Cluster, image: &str) {
    let (api, folder) = (cluster.api(), cluster.path("").display().to_string());
    api.ok("PUT", "/api/v1/resources/licence", json!({ "count": 1 }));
    let licensed = command(cluster, "licence", "sleep 0.3");
    let write = format!("echo $BELFRY_SCHEDULED_AT > $BELFRY_OUTPUT_DIR/time || exit {NO_SPACE}");
    let read =
        r#"[ "$(cat $BELFRY_INPUT_DIR/producer/$BELFRY_SHARD/time)" = $BELFRY_SCHEDULED_AT ] || exit 1"#;
    let mounts = [format!("{0}:{0}", folder.trim_end_matches('/'))];
    for (name, work, own) in [
        (
            "licensed",
            "",
            json!({ "every": "2s", "exclusive": true, "uses": { "licence": 1 }, "command": licensed }),
        ),
        (
            "background",
            "sleep 3",
            json!({ "every": "4s", "preemptible": true, "priority": -1, "cpuCount": 0.5, "shardingTotalCount": 9 }),
        ),
        ("urgent", "sleep 0.2", json!({ "every": "5s", "priority": 10, "cpuCount": 1.5 })),
        ("contained", "sleep 0.2", json!({ "every": "5s", "image": image, "mounts": mounts })),
        ("producer", &write, json!({ "every": "3s", "outputFiles": true })),
        ("consumer", read, json!({ "after": ["producer"], "overlap": "allow" })),
    ] {
        api.put_job(name, job(cluster, work, own));
    }
    let rolled = json!({
        "jobExecutionType": "DAEMON",
        "exclusive": true,
        "ports": ["http"],
        "healthCheck": { "command": "true", "every": "1s", "timeout": "20s" },
        "update": { "minHealthy": "200ms", "stopDelay": "200ms", "deadline": "6s" },
    });
    api.put_job("rolled", job(cluster, "sleep 1000000", rolled));
}

/// `None` if it fails in any way.
pub fn try_call(api: &Api, method: &str, path: &str, body: Value) -> Option<Value> {
    let request = api.request(method, path).json(&body).timeout(Duration::from_secs(10));
    request.send().ok()?.error_for_status().ok()?.json().ok()
}

/// Gives the run of each parameter that was acknowledged. `round` tells its parameters from those of other calls.
pub fn submit_until(api: &Api, round: u64, is_over: &AtomicBool) -> Vec<(String, String)> {
    let submit = |number: usize| {
        std::thread::sleep(Duration::from_millis(400));
        if number % 40 == 20 {
            change_rolled(api, &format!("{round}.{number}"));
        }
        let parameter = format!("{} {round} {number}", api.url);
        let run = try_call(api, "POST", "/api/v1/jobs/requested/runs", json!({ "parameter": parameter }))?;
        Some((parameter, run["id"].as_str()?.to_owned()))
    };
    (0..).take_while(|_| !is_over.load(Ordering::SeqCst)).filter_map(submit).collect()
}

pub fn change_rolled(api: &Api, version: &str) -> Option<Value> {
    let mut definition = try_call(api, "GET", "/api/v1/jobs/rolled", Value::Null)?;
    definition["env"] = json!({ "VERSION": version });
    definition["update"]["deadline"] = if version == "last" { "5m" } else { "6s" }.into();
    try_call(api, "PUT", "/api/v1/jobs/rolled", definition)
}
