use std::collections::BTreeSet;

use belfry_common::proto::job_spec::{Command, ShardParameters};
use belfry_common::proto::{
    self, Backoff, Condition, Handler, JobSpec, Overlap, RetrySpec, Route, ScheduleSpec, ShardingStrategy,
    Strings,
};
use belfry_common::secret::MASK;
use serde_json::{Value, json};

use super::*;
use crate::difference::Snapshot;
use crate::input::{Dialect, Input};
use crate::schema::fields_of;

/// Nothing has its default. A new field of the model does not compile until it has a value here.
fn with_every_field() -> JobSpec {
    let map = |key: &str, value: &str| [(key.to_owned(), value.to_owned())].into();
    let echoed = json!({
        "jobClass": "a.B", "beanName": "b", "scriptCommandLine": "run.sh", "streamingProcess": true,
        "monitorExecution": true, "overwrite": true, "maxTimeDiffSeconds": 5, "reconcileIntervalMinutes": 6,
        "jobExecutorServiceHandlerType": "CPU", "jobType": "SIMPLE", "applicationContext": "c.xml",
        "jobProperties": { "a": 1 },
    });
    JobSpec {
        name: "sync".into(),
        app: Some("app".into()),
        daemon: true,
        shard_count: 2,
        cpu_milli: 1500,
        memory_mb: 300,
        schedule: Some(ScheduleSpec {
            cron: Some("@daily".into()),
            every_ms: Some(60_000),
            time_zone: "Asia/Tokyo".into(),
            skip_dst_gap: true,
            start_at: Some(1000),
            end_at: Some(2500),
            excluded_dates: vec!["2027-01-01".into()],
            calendar: Some(proto::CalendarSpec { name: "bank".into(), ..Default::default() }),
            on_holiday: proto::OnHoliday::Before.into(),
        }),
        command: Some(Command::Argv(Strings { items: vec!["sleep".into(), "1".into()] })),
        env: map("DB_PASSWORD", "hunter22"),
        shard_parameters: Some(ShardParameters::Pairs("0=a".into())),
        parameter: Some("p".into()),
        description: Some("d".into()),
        props: [("script.command.line".into(), "run.sh".into()), ("streaming.process".into(), "true".into())]
            .into(),
        failover: true,
        misfire: true,
        gang: true,
        overlap: Some(Overlap::Skip.into()),
        catch_up: Some(3),
        max_concurrent_runs: Some(4),
        timeout_ms: Some(5000),
        kill_grace_ms: Some(6000),
        retry: Some(RetrySpec {
            backoff: Backoff::Ladder.into(),
            ladder_ms: vec![100],
            deadline_ms: Some(9000),
            except_exit_codes: vec![2],
            ..RetrySpec::usual()
        }),
        keep_runs: Some(7),
        echoed: echoed
            .as_object()
            .unwrap()
            .iter()
            .map(|(name, value)| (name.clone(), value.to_string()))
            .collect(),
        constraints: map("zone", "a"),
        route: Some(Route::Pack.into()),
        sharding_strategy: Some(ShardingStrategy::Odevity.into()),
        broadcast: true,
        max_concurrent_shards: Some(8),
        exclusive: true,
        group: "team".into(),
        priority: -9,
        max_shards_per_agent: Some(10),
        pull: true,
        close_alternatives: true,
        callback: Some("http://user:hunter22@127.0.0.1/done".into()),
        after: vec![proto::Upstream {
            job: "first".into(),
            on: Condition::Failed.into(),
            groups: Vec::new(),
            by_shard: true,
        }],
        after_timeout_ms: Some(11_000),
        jitter_ms: Some(12_000),
        error_handler: Some(Handler::Ignore.into()),
        heartbeat_timeout_ms: Some(13_000),
        secrets: map("TOKEN", "api"),
        expected_duration_ms: Some(14_000),
        finish_by: Some(proto::job_spec::FinishBy::FinishAtMinute(390)),
        auto_size: Some(proto::AutoSize { max_cpu_milli: Some(2500), max_memory_mb: Some(900) }),
        uses: [("gpu".into(), 2)].into(),
        preemptible: true,
        wait_for_children: true,
        user: Some("etl".into()),
        image: Some("python:3.13".into()),
        image_pull_secret: Some("registry".into()),
        mounts: vec!["/data:/data:ro".into()],
        no_network: true,
        sandbox: true,
        cpu_limit_milli: Some(1500),
        success_exit_codes: vec![0, 1],
        output_files: true,
        parameters: [(
            "n".into(),
            proto::ParameterSpec {
                kind: proto::ParameterType::Integer.into(),
                choices: vec!["1".into()],
                default: Some("1".into()),
                description: Some("d".into()),
            },
        )]
        .into(),
        wait_for: Some(proto::WaitFor {
            command: "true".into(),
            every_ms: Some(1000),
            timeout_ms: Some(2000),
        }),
        approval: Some(proto::ApprovalSpec { timeout_ms: None }),
        hook_secret: Some("git".into()),
        ports: vec!["http".into()],
        health_check: Some(Box::new(proto::HealthCheck {
            http: Some("/".into()),
            tcp: Some(String::new()),
            shell: Some("true".into()),
            argv: Vec::new(),
            port: Some("http".into()),
            every_ms: Some(1000),
            timeout_ms: Some(2000),
            failures: Some(3),
            start_period_ms: Some(4000),
        })),
        update: Some(proto::UpdatePolicy {
            max_unavailable: Some(0),
            canary: Some(1),
            rollback: Some(false),
            deadline_ms: Some(2000),
            min_healthy_ms: Some(3000),
            stop_delay_ms: Some(4000),
        }),
        spread_by: Some("zone".into()),
    }
}

fn read(job: Value, stored: &JobSpec) -> JobSpec {
    let job: Job = Input::of(job, Dialect::V1).unwrap().read().unwrap();
    job.into_spec(&stored.name, "UTC", Some(stored)).unwrap()
}

#[test]
fn every_field_is_shown_read_back_and_listed_when_it_changes() {
    let spec = with_every_field();
    let shown = json!(Job::of(&spec, true));
    assert!(!shown.to_string().contains("hunter22"));
    assert_eq!(read(shown.clone(), &spec), spec);

    let writable = fields_of::<Job>().into_iter().filter(|field| !field.is_read_only);
    let fields: BTreeSet<_> = writable.map(|field| field.name).collect();
    assert_eq!(BTreeSet::from_iter(shown.as_object().unwrap().keys().cloned()), fields);
    // The path gives the name, `disabled` is no part of the definition, and two other fields fill `props` again.
    for field in fields.iter().filter(|field| !["jobName", "disabled", "props"].contains(&field.as_str())) {
        let mut without = shown.clone();
        without[field] = Value::Null;
        let changes =
            Snapshot::of_job(&spec, true).changes_to(&Snapshot::of_job(&read(without, &spec), true)).0;
        let is_listed = changes.iter().all(|change| change.field.starts_with(field));
        assert!(is_listed && !changes.is_empty(), "{field}: {changes:?}");
    }
}

#[test]
fn a_change_that_masking_hides_is_listed_without_its_values() {
    let before = with_every_field();
    let after = JobSpec { env: [("DB_PASSWORD".into(), "another1".into())].into(), ..before.clone() };
    let changes = Snapshot::of_job(&before, false).changes_to(&Snapshot::of_job(&after, false));
    assert_eq!(json!(changes), json!([{ "field": "env.DB_PASSWORD", "from": MASK, "to": MASK }]));
}

#[test]
fn elasticjobs_routes_keep_the_fields_that_they_do_not_have() {
    let mut spec = JobSpec { route: None, ..with_every_field() };
    spec.schedule.as_mut().unwrap().every_ms = None;
    let input = Input::of(show_elasticjob_job(&spec), Dialect::ElasticJob).unwrap();
    assert_eq!(read_elasticjob_job(input, "sync", "UTC", Some(&spec)).unwrap(), spec);
}
