//! `belfry jobs`, `explain`, `enable` and `disable`.

use belfry_api::job::{Explanation, JobStatus};
use belfry_api::run::Run;
use belfry_api::values::{Duration, Time};
use belfry_common::time::format_duration_ms;
use reqwest::Method;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::Session;
use super::output::{relative, text, text_or_dash};

#[derive(clap::Args)]
pub struct List {
    /// Words that the name, description, group or app must hold
    search: Vec<String>,
    /// Only those of this group
    #[arg(long)]
    group: Option<String>,
    /// Only those of this app
    #[arg(long)]
    app: Option<String>,
    /// Only those in this state
    #[arg(long, value_parser = ["failing", "waiting", "running", "idle", "disabled"])]
    state: Option<String>,
    /// With state, the failing ones come first
    #[arg(long, value_parser = ["name", "state"])]
    sort: Option<String>,
}

#[derive(clap::Args)]
pub struct Explain {
    /// The job's name
    job: String,
}

#[derive(clap::Args)]
pub struct Names {
    /// The jobs' names
    #[arg(required = true, value_name = "JOB")]
    jobs: Vec<String>,
}

/// What the list shows of a `Job`. That type refuses a choice that only a newer scheduler knows, and this must not.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ListedJob {
    job_name: String,
    job_execution_type: String,
    cron: Option<String>,
    time_zone: Option<String>,
    every: Option<Duration>,
    after: Option<Vec<ListedUpstream>>,
    disabled: Option<bool>,
    next_fire_at: Option<Time>,
    status: JobStatus,
}

#[derive(Deserialize)]
struct ListedUpstream {
    /// The job's name
    job: String,
}

pub async fn list(list: List, session: &Session) -> anyhow::Result<()> {
    let (search, group, app) =
        (list.search.join(" "), list.group.unwrap_or_default(), list.app.unwrap_or_default());
    let (in_state, sort) = (list.state.unwrap_or_default(), list.sort.unwrap_or_default());
    let query = [
        ("status", "true"),
        ("search", &search),
        ("group", &group),
        ("app", &app),
        ("state", &in_state),
        ("sort", &sort),
    ];
    let jobs = session.client.list("jobs", &query, usize::MAX).await?;
    session.print_table(&jobs, "such jobs", "NAME SCHEDULE STATE LAST-RUN NEXT", |job: &ListedJob| {
        let last =
            job.status.last_run.as_ref().map(|run| format!("{} {}", run.state, relative(Some(run.ended_at))));
        vec![
            text(&job.job_name),
            schedule(job),
            state(job),
            text_or_dash(last.as_deref()),
            relative(job.next_fire_at),
        ]
    });
    Ok(())
}

pub async fn explain(Explain { job }: Explain, session: &Session) -> anyhow::Result<()> {
    let answer = session.client.get::<Explanation>(&["jobs", &job, "explain"], &[]).await?;
    let mut lines: Vec<_> = answer
        .reasons
        .iter()
        .map(|reason| format!("{}: {}", text(&reason.code), text(&reason.message)))
        .collect();
    if lines.is_empty() {
        lines.push("It is running, and nothing of it waits.".to_owned());
    }
    if !session.json {
        let recent = session.client.list::<Run>("runs", &[("job", &job)], 20).await?;
        let last = recent.items.iter().find(|run| run.ended_at.is_some());
        lines.extend(
            last.map(|run| format!("Last, {}: {}", relative(run.ended_at), super::runs::describe(run))),
        );
    }
    session.print(&answer, || lines.join("\n"));
    Ok(())
}

pub async fn switch(names: Names, session: &Session, action: &str) -> anyhow::Result<()> {
    for name in &names.jobs {
        let job = session.client.call::<IgnoredAny>(Method::POST, &["jobs", name, action], &[]).await?;
        session.print(&job, || format!("job/{name} {action}d"));
    }
    Ok(())
}

fn schedule(job: &ListedJob) -> String {
    if let Some(cron) = &job.cron {
        format!("{cron} ({})", text_or_dash(job.time_zone.as_deref()))
    } else if let Some(Duration(period)) = job.every {
        format!("every {}", format_duration_ms(period))
    } else if let Some(after) = &job.after {
        format!("after {}", Vec::from_iter(after.iter().map(|upstream| upstream.job.as_str())).join(", "))
    } else if job.job_execution_type == "DAEMON" {
        "service".to_owned()
    } else {
        "on request".to_owned()
    }
}

fn state(job: &ListedJob) -> String {
    let status = &job.status;
    let parts = [
        (job.disabled == Some(true), "disabled".to_owned()),
        (status.app_disabled, "app disabled".to_owned()),
        (status.crashing, "crashing".to_owned()),
        (status.problem.is_some() && !status.crashing, "failing".to_owned()),
        match &status.replicas {
            Some(own) if let Some(healthy) = own.healthy => {
                (status.running > 0, format!("{healthy} of {} healthy", own.wanted))
            }
            Some(own) => (status.running > 0, format!("{} of {} running", own.running, own.wanted)),
            None => (status.running > 0, format!("{} running", status.running)),
        },
        (status.waiting > 0, format!("{} waiting", status.waiting)),
        (
            status.rollout.as_ref().is_some_and(|state| state != "done"),
            status.rollout.clone().unwrap_or_default(),
        ),
    ];
    let parts: Vec<_> = parts.into_iter().filter_map(|(applies, words)| applies.then_some(words)).collect();
    if parts.is_empty() { "idle".to_owned() } else { parts.join(", ") }
}
