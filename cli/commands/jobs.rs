//! `belfry jobs`, `explain`, `enable` and `disable`.

use belfry_api::job::{ExecutionType, Explanation, Job, JobStatus};
use belfry_api::run::Run;
use belfry_api::values::{Choice, Duration};
use belfry_common::time::format_duration_ms;
use reqwest::Method;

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
}

#[derive(clap::Args)]
pub struct Explain {
    job: String,
}

#[derive(clap::Args)]
pub struct Names {
    #[arg(required = true, value_name = "JOB")]
    jobs: Vec<String>,
}

pub async fn list(list: List, session: &Session) -> anyhow::Result<()> {
    let (search, group, app) =
        (list.search.join(" "), list.group.unwrap_or_default(), list.app.unwrap_or_default());
    let query = [("status", "true"), ("search", &search), ("group", &group), ("app", &app)];
    let jobs = session.client.list("jobs", &query, usize::MAX).await?;
    session.print_table(&jobs, "such jobs", "NAME SCHEDULE STATE LAST-RUN NEXT", |job: &Job| {
        let status = job.status.clone().unwrap_or_default();
        let last =
            status.last_run.as_ref().map(|run| format!("{} {}", run.state, relative(Some(run.ended_at))));
        vec![
            text_or_dash(job.job_name.as_deref()),
            schedule(job),
            state(job, &status),
            text_or_dash(last.as_deref()),
            relative(job.next_fire_at.flatten()),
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
        let job = session.client.call::<Job>(Method::POST, &["jobs", name, action], &[]).await?;
        session.print(&job, || format!("job/{name} {action}d"));
    }
    Ok(())
}

fn schedule(job: &Job) -> String {
    if let Some(cron) = &job.cron {
        format!("{cron} ({})", text_or_dash(job.time_zone.as_deref()))
    } else if let Some(Duration(period)) = job.every {
        format!("every {}", format_duration_ms(period))
    } else if let Some(after) = &job.after {
        format!("after {}", Vec::from_iter(after.iter().map(|upstream| upstream.job.as_str())).join(", "))
    } else if job.job_execution_type == Some(Choice(ExecutionType::Daemon)) {
        "service".to_owned()
    } else {
        "on request".to_owned()
    }
}

fn state(job: &Job, status: &JobStatus) -> String {
    let parts = [
        (job.disabled == Some(true), "disabled".to_owned()),
        (status.app_disabled, "app disabled".to_owned()),
        (status.crashing, "crashing".to_owned()),
        (status.running > 0, format!("{} running", status.running)),
        (status.waiting > 0, format!("{} waiting", status.waiting)),
    ];
    let parts: Vec<_> = parts.into_iter().filter_map(|(applies, words)| applies.then_some(words)).collect();
    if parts.is_empty() { "idle".to_owned() } else { parts.join(", ") }
}
