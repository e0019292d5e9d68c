//! `/metrics`, in Prometheus's text format. Every value is read from the core, so there is no registry.

use axum::Extension;
use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use belfry_common::proto::{RolloutState, RunState};
use belfry_common::resources::milli_to_cpu;
use belfry_common::time::{UnixMillis, now_millis};
use prometheus::TextEncoder;
use prometheus::proto::{Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType};

use crate::api::caller::Caller;
use crate::api::error::Reply;
use crate::api::lookup::all_jobs;
use crate::api::services::Shared;
use crate::core::{JobView, LATENESS_BOUNDS_MS, Overview, ResourceView};

/// Each family is encoded as it is added, since with many jobs all their samples would take much memory.
#[derive(Default)]
struct Exposition(String);

/// Prometheus metrics
///
/// A standby answers for itself, with little more than `belfry_leader 0`.
#[utoipa::path(get, path = "/metrics", responses((status = 200, body = String, content_type = "text/plain")))]
pub async fn get(State(services): Shared, caller: Option<Extension<Caller>>) -> Reply<Response> {
    let mut page = Exposition::default();
    let leads = services.leadership.read(|current| current.epoch.is_some());
    let version = vec![label("version", env!("CARGO_PKG_VERSION"))];
    page.family("build_info", MetricType::GAUGE, "The version, as a label.", [(version, 1.0)]);
    page.gauge("leader", "Whether this scheduler leads and can write the store.", leads.into());
    if let Some(Extension(caller)) = caller.filter(|_| leads) {
        let jobs = all_jobs(&services, &caller).await?;
        let (all, paused) = services.driver.read(|core| (core.overview_of_fleet(), core.is_paused())).await?;
        page.gauge("paused", "Whether it is paused after a restore.", paused.into());
        page.cluster(&all);
        page.jobs(&jobs);
        page.resources(
            &services.driver.read(|core| Vec::from_iter(core.resources_after("", &|_| false))).await?,
        );
    }
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page.0).into_response())
}

impl Exposition {
    fn resources(&mut self, resources: &[ResourceView]) {
        let each = |value: fn(&ResourceView) -> f64| {
            resources.iter().map(move |own| (vec![label("resource", &own.spec.name)], value(own)))
        };
        self.family(
            "resource_count",
            MetricType::GAUGE,
            "How much there is of a counted resource.",
            each(|own| own.spec.count.into()),
        );
        self.family(
            "resource_used",
            MetricType::GAUGE,
            "How much of it shards hold.",
            each(|own| own.used as f64),
        );
    }
    fn cluster(&mut self, all: &Overview) {
        let agents =
            [("ready", all.agents_ready), ("draining", all.agents_draining), ("lost", all.agents_lost)];
        let agents = agents.map(|(state, count)| (vec![label("state", state)], count as f64));
        self.family("agents", MetricType::GAUGE, "Agents by state.", agents);
        self.gauge("attempts_running", "Attempts that have not ended.", all.attempts as f64);
        self.gauge("cpu_cores", "What the ready agents offer.", milli_to_cpu(all.capacity.cpu_milli));
        self.gauge("cpu_used_cores", "What shards hold.", milli_to_cpu(all.used.cpu_milli));
        self.gauge("memory_bytes", "What the ready agents offer.", (all.capacity.memory_mb << 20) as f64);
        self.gauge("memory_used_bytes", "What shards hold.", (all.used.memory_mb << 20) as f64);
        self.gauge(
            "history_backlog_runs",
            "Finished runs that the history does not have yet.",
            all.history_backlog as f64,
        );
        self.gauge("store_bytes", "What the store holds.", all.store_bytes as f64);
        self.gauge(
            "store_limit_bytes",
            "What the store may hold.",
            all.store_limit_bytes.unwrap_or(0) as f64,
        );
        self.encode(
            "lateness_seconds",
            MetricType::HISTOGRAM,
            "From when a run was due until it was given an agent.",
            vec![lateness(all)],
        );
    }

    fn jobs(&mut self, jobs: &[JobView]) {
        let ended = jobs.iter().flat_map(|job| {
            [
                ("succeeded", job.metrics.succeeded),
                ("failed", job.metrics.failed),
                ("cancelled", job.metrics.cancelled),
            ]
            .map(|(state, count)| ([labels_of(job), vec![label("state", state)]].concat(), count as f64))
        });
        self.family("job_runs_total", MetricType::COUNTER, "Runs that have ended under this leader.", ended);
        for (name, help, value) in JOB_METRICS {
            let kind = if name.ends_with("_total") { MetricType::COUNTER } else { MetricType::GAUGE };
            self.family(name, kind, help, jobs.iter().filter_map(|job| Some((labels_of(job), value(job)?))));
        }
    }

    fn gauge(&mut self, name: &str, help: &str, value: f64) {
        self.family(name, MetricType::GAUGE, help, [(Vec::new(), value)]);
    }

    fn family(
        &mut self,
        name: &str,
        kind: MetricType,
        help: &str,
        samples: impl IntoIterator<Item = (Vec<LabelPair>, f64)>,
    ) {
        let metric = |(labels, value)| {
            let mut metric = Metric::from_label(labels);
            if kind == MetricType::COUNTER {
                let mut counter = Counter::default();
                counter.set_value(value);
                metric.set_counter(counter);
            } else {
                let mut gauge = Gauge::default();
                gauge.set_value(value);
                metric.set_gauge(gauge);
            }
            metric
        };
        self.encode(name, kind, help, samples.into_iter().map(metric).collect());
    }

    fn encode(&mut self, name: &str, kind: MetricType, help: &str, metrics: Vec<Metric>) {
        if metrics.is_empty() {
            return;
        }
        let mut family = MetricFamily::default();
        family.set_name(format!("belfry_{name}"));
        family.set_help(help.to_owned());
        family.set_field_type(kind);
        family.set_metric(metrics);
        TextEncoder::new().encode_utf8(&[family], &mut self.0).expect("it has a name and samples");
    }
}

/// A name, its help, and the value for a job that has one.
type JobMetric = (&'static str, &'static str, fn(&JobView) -> Option<f64>);

const JOB_METRICS: [JobMetric; 20] = [
    ("job_replicas_wanted", "A service's shards.", |job| Some(job.replicas?.wanted as f64)),
    ("job_replicas_healthy", "Those that pass their health check, or without one have a process.", |job| {
        job.replicas.map(|own| own.healthy.unwrap_or(own.running) as f64)
    }),
    ("job_rollout_failed", "Whether its last rollout is stuck or was rolled back.", |job| {
        Some(f64::from(matches!(job.rollout?, RolloutState::Stuck | RolloutState::RolledBack)))
    }),
    ("job_duration_seconds", "The median of its latest attempts.", |job| {
        Some(seconds(job.usage.as_ref()?.percentiles(|sample| sample.duration_ms)?.p50 as i64))
    }),
    ("job_cpu_asked_cores", "What a shard is charged.", |job| Some(milli_to_cpu(job.size.cpu_milli))),
    ("job_cpu_used_cores", "The 95th percentile of its latest attempts' means.", |job| {
        Some(milli_to_cpu(job.usage.as_ref()?.percentiles(|sample| sample.cpu_milli)?.p95))
    }),
    ("job_memory_asked_bytes", "A shard's limit, with its app's memory.", |job| {
        Some(((job.size.memory_mb + job.app_memory_mb) << 20) as f64)
    }),
    ("job_memory_peak_bytes", "The highest of its latest attempts.", |job| {
        Some((job.usage.as_ref()?.percentiles(|sample| sample.memory_mb)?.max << 20) as f64)
    }),
    ("job_preempted_attempts_total", "Attempts that gave way under this leader.", |job| {
        job.definition.spec().preemptible.then_some(job.metrics.preempted as f64)
    }),
    ("job_missed_times_total", "Times skipped as missed, overlap or queueFull under this leader.", |job| {
        Some(job.metrics.missed as f64)
    }),
    ("job_failed_attempts_total", "Under this leader, with each time that a service ended.", |job| {
        Some(job.metrics.failed_attempts as f64)
    }),
    ("job_lateness_seconds", "Of the run that started last.", |job| {
        Some(seconds(job.metrics.lateness_ms? as i64))
    }),
    ("job_last_success_timestamp_seconds", "When a run last succeeded.", |job| job.succeeded_at.map(seconds)),
    ("job_last_run_failed", "Whether the run that ended last failed.", |job| {
        Some(f64::from(job.last_run?.state() == RunState::Failed))
    }),
    ("job_next_time_timestamp_seconds", "When it is next due.", |job| job.next_fire_at.map(seconds)),
    ("job_enabled", "Whether it and its app are enabled.", |job| Some(f64::from(!job.held))),
    ("job_runs_running", "Runs that have started and not ended.", |job| Some(job.runs_running as f64)),
    ("job_runs_waiting", "Due runs that have not started.", |job| Some(job.runs_waiting as f64)),
    ("job_longest_wait_seconds", "Of those runs.", |job| {
        Some(seconds((now_millis() - job.waiting_since?).max(0)))
    }),
    ("job_dead_letters", "Runs that used up their retries.", |job| Some(job.dead_letters as f64)),
];

fn lateness(all: &Overview) -> Metric {
    let (mut buckets, mut count) = (Vec::new(), 0);
    for (bound_ms, runs) in LATENESS_BOUNDS_MS.into_iter().zip(&all.lateness) {
        count += runs;
        let mut bucket = Bucket::default();
        bucket.set_upper_bound(seconds(bound_ms as i64));
        bucket.set_cumulative_count(count);
        buckets.push(bucket);
    }
    let mut histogram = Histogram::default();
    histogram.set_bucket(buckets);
    histogram.set_sample_count(all.lateness.iter().sum());
    histogram.set_sample_sum(seconds(all.lateness_sum_ms as i64));
    let mut metric = Metric::default();
    metric.set_histogram(histogram);
    metric
}

/// Prometheus keeps the label `job` for itself.
fn labels_of(job: &JobView) -> Vec<LabelPair> {
    let spec = job.definition.spec();
    vec![label("job_name", &spec.name), label("group", &spec.group)]
}

fn label(name: &str, value: &str) -> LabelPair {
    let mut label = LabelPair::default();
    label.set_name(name.to_owned());
    label.set_value(value.to_owned());
    label
}

fn seconds(millis: UnixMillis) -> f64 {
    millis as f64 / 1000.0
}
