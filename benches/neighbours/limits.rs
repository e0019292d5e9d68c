//! Inputs past each limit, sent to a scheduler whose memory is capped.

use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use serde_json::{Map, Value, json};

use crate::measure::{Targets, folder_on_disk, memory_mib};
use crate::support::{Belfry, id_of};

const CAP_BYTES: usize = 256 << 20;

/// A memory cgroup below this process's own.
struct Cgroup(PathBuf);

impl Cgroup {
    fn with_cap(bytes: usize) -> std::io::Result<Self> {
        let own = fs::read_to_string("/proc/self/cgroup")?;
        let (parent, limit) = match own.lines().find_map(|line| line.split_once(":memory:")) {
            Some((_, path)) => (format!("/sys/fs/cgroup/memory{path}"), "memory.limit_in_bytes"),
            None => (format!("/sys/fs/cgroup{}", own.trim().trim_start_matches("0::")), "memory.max"),
        };
        let path = PathBuf::from(parent).join(format!("neighbours-{}", std::process::id()));
        fs::create_dir(&path)?;
        let cgroup = Self(path);
        fs::write(cgroup.0.join(limit), bytes.to_string())?;
        Ok(cgroup)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

pub fn refuse_each_under_a_memory_cap(targets: &mut Targets) {
    let cgroup = Cgroup::with_cap(CAP_BYTES).expect("this part needs the right to make a memory cgroup");
    let folder = folder_on_disk();
    let belfry = Belfry::start(&[
        &format!("data_dir={}", folder.path().display()),
        "local_agent=false",
        "store_max_mb=32",
    ]);
    fs::write(cgroup.0.join("cgroup.procs"), belfry.pid().to_string()).unwrap();
    belfry.put_job("pulled", json!({ "pull": true, "shardingTotalCount": 600, "every": "10000d" }));
    belfry.submit("pulled");
    let lease = || {
        format!(
            "leases/{}/finish",
            id_of(&belfry.ok("POST", "/api/v1/jobs/pulled/leases", json!({}))["items"][0])
        )
    };

    let mut refuse = |what: &str, method: &str, path: &str, body: Value| {
        let (body, began) = (body.to_string(), Instant::now());
        // Past the limit on a body, the scheduler may hang up before all of it is sent.
        let answer = belfry.request(method, &format!("/api/v1/{path}")).body(body).send();
        let status = answer.map_or(413, |answer| answer.status().as_u16());
        assert!((400..500).contains(&status), "{what}: {status}");
        targets.at_most(
            &format!("{what}: {status} after, ms"),
            began.elapsed().as_secs_f64() * 1000.0,
            1000.0,
        );
    };
    let env =
        |count| Map::from_iter((0..count).map(|number| (format!("V{number}"), "x".repeat(30_000).into())));
    let job = |number: usize| json!({ "jobName": format!("job{number}"), "command": "true" });
    refuse("a job of 15 MB", "PUT", "jobs/large", json!({ "command": "true", "env": env(500) }));
    refuse(
        "the same in a manifest",
        "POST",
        "apply",
        json!({ "jobs": [{ "jobName": "large", "command": "true", "env": env(500) }] }),
    );
    refuse(
        "a manifest of 300 MB",
        "POST",
        "apply",
        json!({ "jobs": [{ "jobName": "large", "env": env(10_000) }] }),
    );
    refuse(
        "200,000 definitions",
        "POST",
        "apply",
        json!({ "jobs": Value::from_iter((0..200_000).map(job)) }),
    );
    refuse(
        "100,000 shards",
        "PUT",
        "jobs/large",
        json!({ "command": "true", "shardingTotalCount": 100_000 }),
    );
    refuse("900,000 submissions", "POST", "jobs/pulled/runs", vec![Value::Null; 900_000].into());
    refuse("5,000,000 submissions", "POST", "jobs/pulled/runs", vec![json!({}); 5_000_000].into());
    refuse(
        "an output of 900 KB",
        "POST",
        &lease(),
        json!({ "status": "succeeded", "output": vec![0; 450_000] }),
    );
    refuse(
        "10,000 children",
        "POST",
        &lease(),
        json!({ "status": "succeeded", "spawn": vec![json!({ "job": "pulled" }); 10_000] }),
    );

    let result = json!({ "status": "succeeded", "output": "x".repeat(250_000) });
    while belfry.call("POST", &format!("/api/v1/{}?brief=true", lease()), &result.to_string()).0 == 200 {}
    refuse("a result for a full store", "POST", &lease(), result);
    refuse(
        "15 MB of submissions for it",
        "POST",
        "jobs/pulled/runs",
        vec![json!({ "parameter": "x".repeat(30_000) }); 500].into(),
    );
    assert_eq!(belfry.call("GET", "/healthz", "").0, 200);
    targets.at_most("peak memory, MiB", memory_mib(belfry.pid(), "VmHWM"), (CAP_BYTES >> 20) as f64);
}
