//! `/metrics`, in Prometheus's text format. Every value is read from the core, so there is no registry.

use crate::api::caller::Caller;
use crate::api::error::Reply;
use crate::api::services::{Services, Shared};
use std::fmt::{Display, Write};

use axum::Extension;
use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use belfry_common::proto::RunState;
use belfry_common::resources::milli_to_cpu;
use belfry_common::time::{UnixMillis, now_millis};

use crate::core::{JobView, LATENESS_BOUNDS_MS, Overview};

/// So that many jobs do not hold up the core for long.
const JOBS_AT_ONCE: usize = 1000;

#[derive(Default)]
struct Page(String);

/// Prometheus metrics
///
/// A standby answers for itself, with little more than `belfry_leader 0`.
#[utoipa::path(get, path = "/metrics", responses((status = 200, body = String, content_type = "text/plain")))]
pub async fn get(State(services): Shared, caller: Option<Extension<Caller>>) -> Reply<Response> {
    let mut page = Page::default();
    let leads = services.board.read(|standing| standing.epoch.is_some());
    page.family(
        "build_info",
        "gauge",
        "The version, as a label.",
        [(label("version", env!("CARGO_PKG_VERSION")), 1)],
    );
    page.gauge("leader", "Whether this scheduler leads and can write the store.", u8::from(leads));
    if let Some(Extension(caller)) = caller.filter(|_| leads) {
        let jobs = all_jobs(&services, &caller).await?;
        let (all, paused) = services.driver.read(|core| (core.overview_of_fleet(), core.is_paused())).await?;
        page.gauge("paused", "Whether it is paused after a restore.", u8::from(paused));
        page.cluster(&all);
        page.jobs(&jobs);
    }
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page.0).into_response())
}

async fn all_jobs(services: &Services, caller: &Caller) -> Reply<Vec<JobView>> {
    let mut jobs: Vec<JobView> = Vec::new();
    loop {
        let (after, caller) =
            (jobs.last().map(|job| job.definition.spec().name.clone()).unwrap_or_default(), caller.clone());
        let more = services
            .driver
            .read(move |core| core.jobs_where(&after, JOBS_AT_ONCE, |job| caller.sees(&job.group)))
            .await?;
        let is_last = more.len() < JOBS_AT_ONCE;
        jobs.extend(more);
        if is_last {
            return Ok(jobs);
        }
    }
}

impl Page {
    fn cluster(&mut self, all: &Overview) {
        let agents =
            [("ready", all.agents_ready), ("draining", all.agents_draining), ("lost", all.agents_lost)];
        self.family(
            "agents",
            "gauge",
            "Agents by state.",
            agents.map(|(state, count)| (label("state", state), count)),
        );
        self.gauge("attempts_running", "Attempts that have not ended.", all.attempts);
        self.gauge("cpu_cores", "What the ready agents offer.", milli_to_cpu(all.capacity.cpu_milli));
        self.gauge("cpu_used_cores", "What shards hold.", milli_to_cpu(all.used.cpu_milli));
        self.gauge("memory_bytes", "What the ready agents offer.", all.capacity.memory_mb << 20);
        self.gauge("memory_used_bytes", "What shards hold.", all.used.memory_mb << 20);
        self.gauge(
            "history_backlog_runs",
            "Finished runs that the history does not have yet.",
            all.history_backlog,
        );
        self.gauge("store_bytes", "What the store holds.", all.store_bytes);
        self.gauge("store_limit_bytes", "What the store may hold.", all.store_limit_bytes.unwrap_or(0));

        self.family::<u8>(
            "lateness_seconds",
            "histogram",
            "From when a run was due until it was given an agent.",
            [],
        );
        let (bounds, mut count) = (LATENESS_BOUNDS_MS.map(|bound| seconds(bound as i64).to_string()), 0);
        for (bound, runs) in bounds.iter().map(String::as_str).chain(["+Inf"]).zip(&all.lateness) {
            count += runs;
            self.sample("lateness_seconds_bucket", &label("le", bound), count);
        }
        self.sample("lateness_seconds_sum", "", seconds(all.lateness_sum_ms as i64));
        self.sample("lateness_seconds_count", "", count);
    }

    fn jobs(&mut self, jobs: &[JobView]) {
        // Prometheus keeps the label `job` for itself.
        let labels = |job: &JobView| {
            let spec = job.definition.spec();
            format!("{},{}", label("job_name", &spec.name), label("group", &spec.group))
        };
        let jobs: Vec<_> = jobs.iter().map(|job| (labels(job), job)).collect();
        let ended = jobs.iter().flat_map(|(labels, job)| {
            [
                ("succeeded", job.tally.succeeded),
                ("failed", job.tally.failed),
                ("cancelled", job.tally.cancelled),
            ]
            .map(|(state, count)| (format!("{labels},{}", label("state", state)), count))
        });
        self.family("job_runs_total", "counter", "Runs that have ended under this leader.", ended);
        let mut each = |name, kind, help, value: &dyn Fn(&JobView) -> Option<f64>| {
            self.family(
                name,
                kind,
                help,
                jobs.iter().filter_map(|(labels, job)| Some((labels.clone(), value(job)?))),
            );
        };
        let (gauge, now) = ("gauge", now_millis());
        each(
            "job_missed_times_total",
            "counter",
            "Times skipped as missed, overlap or queueFull under this leader.",
            &|job| Some(job.tally.missed as f64),
        );
        each(
            "job_failed_attempts_total",
            "counter",
            "Under this leader, with each time that a service ended.",
            &|job| Some(job.tally.failed_attempts as f64),
        );
        each("job_lateness_seconds", gauge, "Of the run that started last.", &|job| {
            Some(seconds(job.tally.lateness_ms? as i64))
        });
        each("job_last_success_timestamp_seconds", gauge, "When a run last succeeded.", &|job| {
            job.succeeded_at.map(seconds)
        });
        each("job_last_run_failed", gauge, "Whether the run that ended last failed.", &|job| {
            Some(f64::from(job.last_run?.state() == RunState::Failed))
        });
        each("job_next_time_timestamp_seconds", gauge, "When it is next due.", &|job| {
            job.next_fire_at.map(seconds)
        });
        each("job_enabled", gauge, "Whether it and its app are enabled.", &|job| Some(f64::from(!job.held)));
        each("job_runs_running", gauge, "Runs that have started and not ended.", &|job| {
            Some(job.runs_running as f64)
        });
        each("job_runs_waiting", gauge, "Due runs that have not started.", &|job| {
            Some(job.runs_waiting as f64)
        });
        each("job_longest_wait_seconds", gauge, "Of those runs.", &|job| {
            Some(seconds((now - job.waiting_since?).max(0)))
        });
        each("job_dead_letters", gauge, "Runs that used up their retries.", &|job| {
            Some(job.dead_letters as f64)
        });
    }

    fn gauge(&mut self, name: &str, help: &str, value: impl Display) {
        self.family(name, "gauge", help, [(String::new(), value)]);
    }

    fn family<T: Display>(
        &mut self,
        name: &str,
        kind: &str,
        help: &str,
        samples: impl IntoIterator<Item = (String, T)>,
    ) {
        let _ = write!(self.0, "# HELP belfry_{name} {help}\n# TYPE belfry_{name} {kind}\n");
        samples.into_iter().for_each(|(labels, value)| self.sample(name, &labels, value));
    }

    fn sample(&mut self, name: &str, labels: &str, value: impl Display) {
        let (open, close) = if labels.is_empty() { ("", "") } else { ("{", "}") };
        let _ = writeln!(self.0, "belfry_{name}{open}{labels}{close} {value}");
    }
}

/// A name holds no line break.
fn label(name: &str, value: &str) -> String {
    format!("{name}=\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\""))
}

fn seconds(millis: UnixMillis) -> f64 {
    millis as f64 / 1000.0
}
