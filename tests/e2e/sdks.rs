//! The example app of each SDK, packed as its script does it, and the Java and Python SDKs' own tests.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn publish(language: &str) -> Belfry {
    let belfry = Belfry::start(&[]);
    let (tarball, target) = (belfry.path("app.tar.gz"), env!("CARGO_TARGET_TMPDIR"));
    let cargo = format!(
        "CARGO_TARGET_DIR={target}/rust-app CARGO_NET_OFFLINE=true CARGO_PROFILE_RELEASE_OPT_LEVEL=0"
    );
    run_in(Path::new(ROOT), &format!("{cargo} examples/{language}-app/pack.sh {}", tarball.display()));
    belfry.put_app_and_job("app", &format!("file://{}", tarball.display()), Value::Null);
    belfry
}

fn put(belfry: &Belfry, class: &str, more: Value) {
    let mut job = json!({ "appName": "app", "jobClass": class, "shardingItemParameters": ["zoë 🙂", "\"west\""], "env": { "LANG": "C.UTF-8", "LC_ALL": "C.UTF-8" } });
    job.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    belfry.put_job("job", job);
}

fn check_app(belfry: &Belfry) {
    put(belfry, "Greet", json!({ "shardingTotalCount": 2 }));
    let run = belfry.run_to_end("job");
    for (shard, name) in ["zoë 🙂", "\"west\""].iter().enumerate() {
        let pid = &run["shards"][shard]["output"];
        assert_eq!(
            belfry.log(id_of(&run), &format!("shard={shard}")),
            format!("hello {name} from process {pid}\n"),
            "{run}"
        );
        assert!(!is_alive(pid));
    }
    put(belfry, "Orders", json!({}));
    assert_eq!(belfry.output_of("job"), "shipped [1, 2]\n");
    put(belfry, "Orders", json!({ "streamingProcess": true }));
    assert_eq!(belfry.output_of("job"), "shipped [1, 2]\nshipped [3]\n");
    put(belfry, "Missing", json!({}));
    assert!(belfry.run_to_end("job")["reason"]["message"].as_str().unwrap().contains("Missing"));

    put(belfry, "Greet", json!({ "jobExecutionType": "DAEMON", "every": "100ms", "killGrace": "30s" }));
    let pids_of_fires = |count: usize| {
        let fires = || {
            Vec::from_iter(
                belfry.runs("job=job&state=succeeded").into_iter().filter(|run| run["trigger"] == "schedule"),
            )
        };
        let wanted = fires().len() + count;
        let runs = wait_for("more fires", || Some(fires()).filter(|runs| runs.len() >= wanted));
        let logs: BTreeSet<_> = runs
            .iter()
            .map(|run| belfry.log(id_of(run), ""))
            .filter(|log| log.starts_with("hello"))
            .collect();
        Vec::from_iter(logs.iter().map(|log| log.trim().rsplit(' ').next().unwrap().to_owned()))
    };
    let pids = pids_of_fires(10);
    assert_eq!(pids.len(), 1, "{pids:?}");
    let failed = belfry.finished(id_of(&belfry.submit_with("job", json!({ "parameter": "soon" }))));
    assert!(
        failed["reason"]["code"] == "reported" && failed["shards"][0]["attempts"][0]["error"].is_string(),
        "{failed}"
    );
    let slow = belfry.submit_with("job", json!({ "parameter": "600" }));
    wait_until("its progress", || {
        belfry.run(id_of(&slow))["shards"][0]["attempts"][0]["progress"]["text"] == "waiting"
    });
    belfry.post(&format!("/api/v1/runs/{}/cancel", id_of(&slow)));
    assert_eq!(attempt_states(&belfry.finished(id_of(&slow)), 0), ["killed"]);
    assert_eq!(pids_of_fires(3), pids, "it outlives a failure and a cancel");
    belfry.post("/api/v1/jobs/job/disable");
    wait_until("the worker to exit", || !is_alive(&pids[0]));
    belfry.post("/api/v1/jobs/job/enable");
}

fn check_countdown(belfry: &Belfry) {
    put(belfry, "Countdown", json!({}));
    let shard = belfry.finished(id_of(&belfry.submit_with("job", json!({ "state": 2 }))))["shards"][0].take();
    assert_eq!(
        (&shard["output"], &shard["savedState"], &shard["attempts"][2]["number"]),
        (&json!("lift-off"), &json!(0), &json!(3))
    );
}

#[test]
fn the_rust_app() {
    let belfry = publish("rust");
    check_countdown(&belfry);
    check_app(&belfry);
}

#[test]
fn the_python_app() {
    needs!(succeeds("python3 -c 'import sys; assert sys.version_info >= (3, 10)'"), "Python 3.10");
    run_in(&Path::new(ROOT).join("sdk/python"), "PYTHONPATH=. python3 -B -m unittest discover -b -s tests");
    let belfry = publish("python");
    check_countdown(&belfry);
    check_app(&belfry);
}

#[test]
fn the_java_app() {
    needs!(succeeds("javac --release 8 -version"), "a JDK");
    let belfry = publish("java");
    let checks = format!(
        "javac --release 8 -Xlint:all,-options -Werror -d checks $(find {ROOT}/sdk/java -name '*.java')"
    );
    run_in(&belfry.path(""), &format!("{checks} && java -cp checks belfry.sdk.Checks"));
    put(&belfry, "Orders", json!({ "beanName": "frenchGreet" }));
    assert!(belfry.output_of("job").starts_with("bonjour zoë"));
    check_app(&belfry);
}
