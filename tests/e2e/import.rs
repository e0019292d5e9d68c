//! `belfry import`, from nodes laid out as ElasticJob-Cloud lays them out.

use serde_json::json;

use crate::support::*;

#[test]
fn both_versions_entries_flags_and_queues_are_imported_once() {
    let zookeeper = zookeeper!();
    let nodes = Nodes::of(&zookeeper);
    let mut belfry = Belfry::stopped(&[]);
    std::fs::write(
        belfry.path("run.sh"),
        format!("#!/bin/sh\n{}\n", belfry.mark("$BELFRY_SHARD $BELFRY_JOB_PARAMETER")),
    )
    .unwrap();
    let yaml_job = |name: &str, more: &str| {
        format!(
            "appName: shop\ncpuCount: 0.5\njobExecutionType: TRANSIENT\njobName: {name}\nmemoryMB: 64.0\nmisfire: true\nshardingTotalCount: 3\n{more}"
        )
    };
    let app = format!(
        "appCacheEnable: true\nappName: shop\nappURL: file://{}\nbootstrapScript: run.sh\ncpuCount: 0.1\nmemoryMB: 128.0\n",
        belfry.path("run.sh").display()
    );
    let old_job = r#"{"jobName":"report","appName":"old","jobType":"SCRIPT","cron":"0 0 1 * * ?","shardingTotalCount":1,
        "cpuCount":1.0,"memoryMB":128.0,"jobExecutionType":"DAEMON","scriptCommandLine":"report.sh","jobProperties":{}}"#;
    for (path, text) in [
        ("config/app/shop", app.as_str()),
        (
            "config/app/old",
            r#"{"appName":"old","appURL":"http://127.0.0.1:1/old.tgz","bootstrapScript":"bin/start.sh"}"#,
        ),
        (
            "config/job/sync",
            &yaml_job(
                "sync",
                "cron: 0 0 0 29 2 ?\njobParameter: '007'\ndescription: no\nprops:\n  streaming.process: 'true'\n",
            ),
        ),
        ("config/job/off", &yaml_job("off", "")),
        ("config/job/report", old_job),
        ("config/job/bad-cron", &yaml_job("bad-cron", "cron: every day\n")),
        ("config/job/broken", "a: [1"),
        ("state/disable/app/old", "old"),
        ("state/disable/job/off", "off"),
        ("state/ready/sync", "2"),
        ("state/ready/report", "1"),
        ("state/failover/sync/sync@-@1", "sync@-@1@-@READY@-@a1@-@x"),
        ("state/running/report/report@-@0", "report@-@0@-@READY@-@a1@-@x"),
        ("ha/election/latch", ""),
    ] {
        nodes.put(&format!("/elastic-job-cloud/{path}"), text);
    }
    let servers = zookeeper.address.to_string();
    let import = |belfry: &Belfry, flags: &[&str]| {
        outcome(belfry.subcommand(&[&["import", "--zk", &servers], flags].concat()))
    };
    assert!(import(&belfry, &[]).1.contains("elastic-job-cloud for 2"));
    assert!(matches!(import(&belfry, &["--zone", "Europe/Berln"]), (2, said) if said.contains("--zone")));
    let flags = ["--namespace", "elastic-job-cloud", "--zone", "GMT+08:00", "--dry-run"];
    let (code, planned) = import(&belfry, &flags);
    assert!(code == 1 && !belfry.path("data").exists());
    for line in [
        "app 'old': new, disabled",
        "job 'bad-cron': invalid: cron:",
        "job 'broken': invalid: it is not YAML",
        "job 'sync': new, a run of the failed shards [1], waiting runs: 2",
        "warning: job 'report' has tasks on Mesos",
        "warning: an ElasticJob scheduler is still running",
        "Would import 5 apps and jobs",
    ] {
        assert!(planned.contains(line), "{line}\n{planned}");
    }
    assert_eq!(import(&belfry, &flags[..4]).1, planned.replace("Would import", "Imported"));
    assert!(import(&belfry, &flags[..4]).1.contains("job 'sync': exists already"));

    belfry.restart();
    wait_until("the waiting runs", || belfry.runs("job=sync&state=succeeded").len() == 3);
    let failover = belfry.run(belfry.runs("job=sync")[0]["id"].as_str().unwrap());
    assert_eq!(
        [0, 1, 2].map(|shard| failover["shards"][shard]["state"].clone()),
        ["skipped", "succeeded", "skipped"]
    );
    assert_eq!((belfry.marks().len(), belfry.marks()[0].as_str()), (7, "1 007"));
    let sync = belfry.get("/api/v1/jobs/sync");
    assert_eq!(
        (&sync["timeZone"], &sync["description"], &sync["props"]),
        (&json!("GMT+08:00"), &json!("no"), &json!({ "streaming.process": "true" }))
    );
    assert_eq!(belfry.get("/api/job/jobs/report")["props"]["script.command.line"], "report.sh");
    assert_eq!(
        ["off", "report", "sync"].map(|job| belfry.get(&format!("/api/job/{job}/disable"))),
        [true, true, false]
    );
}
