//! Metrics, the overview and structured logs.

use std::process::Command;

use belfry_test_servers::free_port;
use serde_json::{Value, json};

use crate::support::*;

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/prometheus");

fn metric(api: &Api, series: &str) -> Option<f64> {
    api.call("GET", "/metrics", "").1.lines().find_map(|line| line.strip_prefix(series)?.trim().parse().ok())
}

#[test]
fn metrics_and_the_overview_tell_results_lateness_and_missed_times() {
    let mut belfry = Belfry::start(&[]);
    let of = |name: &str, job: &str| format!(r#"belfry_job_{name}{{job_name="{job}",group=""}}"#);
    belfry.put_job("good", json!({ "command": "true" }));
    belfry.put_job("bad", json!({ "command": "exit 3" }));
    let good = belfry.run_to_end("good");
    belfry.run_to_end("bad");
    assert_eq!(
        metric(&belfry, r#"belfry_job_runs_total{job_name="bad",group="",state="failed"}"#),
        Some(1.0)
    );
    assert_eq!(metric(&belfry, "belfry_lateness_seconds_count"), Some(2.0));
    let late_ms = millis(&good["startedAt"]) - millis(&good["scheduledAt"]);
    assert_eq!(metric(&belfry, &of("lateness_seconds", "good")), Some(late_ms as f64 / 1000.0));

    belfry.crash_and_restart();
    let succeeded_at = Some(millis(&good["endedAt"]) as f64 / 1000.0);
    assert_eq!(
        ["good", "bad"].map(|job| metric(&belfry, &of("last_success_timestamp_seconds", job))),
        [succeeded_at, None]
    );
    belfry.put_job("slow", json!({ "command": belfry.gate(), "every": "50ms", "overlap": "skip" }));
    wait_until("missed times", || metric(&belfry, &of("missed_times_total", "slow")) >= Some(3.0));
    let attention = belfry.get("/api/v1/overview")["attention"].take();
    assert_eq!(
        [0, 1].map(|index| json!([attention[index]["kind"], attention[index]["name"]])),
        [json!(["failed", "bad"]), json!(["missed", "slow"])]
    );
    let steps = belfry.get("/api/v1/statistics")["items"].take();
    let sum =
        |field: &str| steps.as_array().unwrap().iter().map(|step| step[field].as_u64().unwrap()).sum::<u64>();
    assert!([sum("succeeded"), sum("failed")] == [1, 1] && sum("missed") >= 3, "{steps}");
    belfry.put_job("service", json!({ "command": "true", "jobExecutionType": "DAEMON", "retry": { "delays": ["1ms", "1ms", "1h"] } }));
    wait_until("a crash loop", || success(belfry.cli(&["jobs", "service"])).contains("crashing"));
    assert_eq!(metric(&belfry, &of("failed_attempts_total", "service")), Some(3.0));
    assert_eq!(Api::new(&belfry.url).call("GET", "/metrics", "").0, 401);
}

#[test]
fn prometheus_scrapes_a_cluster_and_the_example_rules_fire() {
    needs!(succeeds("command -v promtool prometheus"), "Debian's prometheus");
    run_in(EXAMPLES.as_ref(), "promtool check rules rules.yaml && promtool test rules rules.test.yaml");
    let zookeeper = zookeeper!();
    let cluster = Cluster::start(&zookeeper, 2, 1, &[]);
    let api = cluster.api();
    api.put_job("a%22b%5C", json!({ "command": "false", "cron": "@yearly" }));
    api.put_job("good", json!({ "command": "true" }));
    for job in ["a%22b%5C", "good"].iter() {
        api.run_to_end(job);
    }
    api.put_job("waiting", json!({ "pull": true }));
    api.submit("waiting");
    api.put_job("web", json!({ "command": "sleep 1d", "jobExecutionType": "DAEMON", "update": {} }));
    let page = api.call("GET", "/metrics", "").1;
    run_in(&cluster.path(""), &format!("promtool check metrics < {}", cluster.file("metrics", &page)));
    let rules = std::fs::read_to_string(format!("{EXAMPLES}/rules.yaml")).unwrap();
    for name in rules
        .split(|letter: char| letter != '_' && !letter.is_alphabetic())
        .filter(|word| word.starts_with("belfry_"))
    {
        assert!(page.contains(name), "the rules use {name}");
    }

    let token = api.ok("PUT", "/api/v1/tokens/prometheus", json!({}))["token"].take();
    let targets: Vec<_> = cluster.schedulers.iter().map(|one| one.api.url.replace("http://", "")).collect();
    let config = json!({
        "global": { "scrape_interval": "1s", "evaluation_interval": "1s" },
        "rule_files": [format!("{EXAMPLES}/rules.yaml")],
        "scrape_configs": [{ "job_name": "belfry", "authorization": { "credentials": token }, "static_configs": [{ "targets": targets }] }],
    });
    let address = format!("127.0.0.1:{}", free_port());
    let _prometheus = Helper::start(Command::new("prometheus").args([
        format!("--config.file={}", cluster.file("prometheus.json", &config.to_string())),
        format!("--storage.tsdb.path={}", cluster.path("series").display()),
        format!("--web.listen-address={address}"),
        "--log.level=error".into(),
    ]));
    let prometheus = Api::new(&format!("http://{address}"));
    for query in [
        r#"count(belfry_leader)==2 and sum(belfry_leader)==1"#,
        r#"ALERTS{alertname="BelfryJobFailed",job_name="a\"b\\"}"#,
    ] {
        wait_for(query, || {
            let answer = prometheus.request("POST", "/api/v1/query").form(&[("query", query)]).send().ok()?;
            answer.json::<Value>().ok()?["data"]["result"].get(0).cloned()
        });
    }
}

#[test]
fn each_line_of_a_json_log_is_an_object_with_its_fields() {
    let belfry = Belfry::start(&["log_format=json"]);
    belfry.put_job("bad", json!({ "command": "exit 3" }));
    let run = belfry.run_to_end("bad");
    wait_until("the failure to be logged", || belfry.log_text().contains("exited with 3"));
    let lines: Vec<Value> =
        belfry.log_text().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(
        lines
            .iter()
            .all(|line| ["timestamp", "level", "message"].iter().all(|field| line[field].is_string()))
    );
    assert!(
        lines.iter().any(|line| line["level"] == "WARN" && line["job"] == "bad" && line["run"] == run["id"])
    );
    assert!(lines.iter().any(|line| line["message"].as_str().unwrap().contains("agent 'local' joined")));
    assert!(refusal(Belfry::stopped(&["log_format=xml"]).command()).contains("log_format"));
}
