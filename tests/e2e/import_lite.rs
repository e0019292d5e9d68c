//! `belfry import --lite`, from what the released ElasticJob-Lite writes.

use belfry_common::time::{format_time, now_millis};
use belfry_test_servers::jars_of;
use serde_json::{Value, json};

use crate::lite::with_java::start_java;
use crate::support::*;

#[track_caller]
fn assert_fields(job: &Value, wanted: Value) {
    for (field, value) in wanted.as_object().unwrap() {
        assert_eq!(&job[field], value, "{field} of {job}");
    }
}

#[test]
fn a_live_namespace_becomes_pull_jobs_that_begin_at_the_given_time() {
    needs!(jars_of("elasticjob-lite").is_some(), "ElasticJob-Lite's jars");
    let (zookeeper, mut belfry) = (zookeeper!(), Belfry::stopped(&[]));
    let (servers, nodes) = (zookeeper.address.to_string(), Nodes::of(&zookeeper));
    let mut java = start_java(&belfry, "Namespace", &[&servers]);
    wait_until("Lite's jobs", || {
        assert!(!java.has_exited(), "{}", java.log());
        java.log().contains("registered") && nodes.children("/shop/settle/sharding/1").is_ok()
    });
    // As an operator, an application's own strategy and Elastic-Job 2 leave them.
    nodes.put("/shop/settle/sharding/1/disabled", "");
    nodes.put("/shop/own/config", "jobName: own\nshardingTotalCount: 1\njobShardingStrategyType: BY_TENANT\njobErrorHandlerType: PAGER\njobListenerTypes: [audit]\n");
    nodes.put("/shop/own/servers/192.0.2.1", "DISABLED");
    nodes.put("/shop/old/config", r#"{"jobName":"old","jobType":"DATAFLOW","cron":"0 0 1 * * ?","shardingTotalCount":4,"misfire":true,"streamingProcess":true}"#);
    let alerting = "jobErrorHandlerType: WECHAT\nprops: {wechat.webhook: 'http://127.0.0.1:1/'}";
    nodes.put("/shop/alerts/config", &format!("jobName: alerts\nshardingTotalCount: 1\n{alerting}\n"));
    nodes.put("/shop/bad/config", "jobName: bad\nshardingTotalCount: 1\ncron: every day\n");
    nodes.put("/shop/broken/config", "jobName: [broken");

    let import = |belfry: &Belfry, flags: &[&str]| {
        outcome(belfry.subcommand(&[&["import", "--zk", &servers, "--zone", "Europe/Paris"], flags].concat()))
    };
    for (flags, said) in [
        (&["--lite", "shoop"][..], "those that have are [shop]"),
        (&["--lite", "shop", "--start-at", "soon"], "--start-at"),
        (&["--start-at", "2099-01-01"], "--lite"),
        (&["--lite", "shop", "--dry-run"], "stop them before Belfry's start"),
        (&["--lite", "shop", "--dry-run", "--start-at", "2020-01-01"], "--start-at has passed"),
    ] {
        let (code, printed) = import(&belfry, flags);
        assert!(code != 0 && printed.contains(said) && !belfry.path("data").exists(), "{printed}");
    }
    let start_at = (now_millis() / 1000 + 8) * 1000;
    let (code, printed) = import(&belfry, &["--lite", "shop", "--start-at", &format_time(start_at)]);
    for line in [
        "job 'bad': invalid: cron:",
        "job 'broken': invalid: the stored config cannot be read",
        "job 'once': new\n",
        "job 'own': new, disabled",
        "job 'report': new, disabled",
        "job 'own': left out: jobShardingStrategyType (BY_TENANT)",
        "job 'own': left out: jobListenerTypes (audit)",
        "job 'report': left out: props (script.command.line)",
        "job 'own': left out: jobErrorHandlerType (PAGER)",
        "job 'settle': left out: jobExecutorServiceHandlerType (SINGLE_THREAD)",
        "job 'settle': left out: the disabling of shards (1)",
        "Imported 6 jobs",
    ] {
        assert!(code == 1 && printed.contains(line), "{line}\n{printed}");
    }
    assert!(import(&belfry, &["--lite", "shop"]).1.contains("job 'settle': exists already"));
    java.stop();

    belfry.restart();
    let job = |name: &str| belfry.get(&format!("/api/v1/jobs/{name}"));
    assert_fields(
        &job("settle"),
        json!({
            "pull": true, "maxConcurrentRuns": 1, "cron": "* * * * * ?", "timeZone": "GMT+08:00", "shardingTotalCount": 2,
            "failover": true, "overlap": "queueOne", "catchUp": 1, "jobShardingStrategyType": "ROUND_ROBIN", "description": "no",
            "props": { "streaming.process": "true" }, "disabled": false,
        }),
    );
    assert_fields(
        &job("report"),
        json!({ "timeZone": "Europe/Paris", "overlap": "skip", "catchUp": 0, "disabled": true }),
    );
    assert_fields(
        &job("once"),
        json!({ "pull": true, "shardingTotalCount": 3, "cron": null, "startAt": null }),
    );
    assert_fields(&job("old"), json!({ "shardingTotalCount": 4, "props": { "streaming.process": "true" } }));
    assert_fields(&job("alerts"), json!({ "jobErrorHandlerType": "WECHAT" }));
    let leases = wait_for("the first run", || {
        let leases =
            belfry.ok("POST", "/api/v1/jobs/settle/leases", json!({ "wait": "5s", "max": 2 }))["items"]
                .take();
        Some(leases).filter(|leases| leases[0].is_object())
    });
    assert_fields(&leases[1], json!({ "shard": 1, "shardParameter": "上海", "parameter": "007" }));
    assert_eq!(millis(&belfry.runs("job=settle")[0]["scheduledAt"]), start_at);
    let finish = |shard: usize, status: &str| {
        belfry.ok(
            "POST",
            &format!("/api/v1/leases/{}/finish", id_of(&leases[shard])),
            json!({ "status": status }),
        )
    };
    finish(0, "succeeded");
    assert_eq!(finish(1, "failed")["state"], "failed", "as in Lite, failover does not repeat a failure");
}
