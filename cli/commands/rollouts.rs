//! `belfry rollout`, `promote` and `rollback`, and the `--wait` of `apply` and `deploy`.

use std::collections::BTreeSet;

use anyhow::ensure;
use belfry_api::job::JobStatus;
use belfry_api::service::{Rollout, VersionSummary};
use reqwest::Method;
use serde::Deserialize;

use super::Session;
use super::follow::Watch;
use super::output::{length, table, text, text_or_dash};
use crate::client::Answer;

#[derive(clap::Args)]
pub struct OfJob {
    /// The job's name
    job: String,
    /// Show its progress until it stops rolling. Exit with 1 if it fails
    #[arg(long)]
    wait: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ListedJob {
    job_name: String,
    app_name: Option<String>,
    status: JobStatus,
}

pub async fn show(OfJob { job, wait }: OfJob, session: &Session) -> anyhow::Result<()> {
    let rollout = match wait {
        true => follow(session, &job).await?,
        false => session.client.get(&["jobs", &job, "rollout"], &[]).await?,
    };
    session.print(&rollout, || describe(&job, &rollout));
    ensure!(!(wait && has_failed(&rollout)), "the rollout has failed");
    Ok(())
}

/// `action` is `promote` or `rollback`.
pub async fn decide(OfJob { job, wait }: OfJob, session: &Session, action: &str) -> anyhow::Result<()> {
    let mut rollout = session.client.call::<Rollout>(Method::POST, &["jobs", &job, action], &[]).await?;
    if wait {
        rollout = follow(session, &job).await?;
    }
    session.print(&rollout, || headline(&job, &rollout));
    let is_as_asked = action == "rollback" && rollout.state == "rolledBack";
    ensure!(!(wait && has_failed(&rollout)) || is_as_asked, "the rollout has failed");
    Ok(())
}

/// For these jobs, and for those of these apps. They have just been stored.
pub(super) async fn wait_for(
    session: &Session,
    jobs: &BTreeSet<&str>,
    apps: &BTreeSet<&str>,
) -> anyhow::Result<()> {
    let listed = session.client.list::<ListedJob>("jobs", &[("status", "true")], usize::MAX).await?;
    let is_meant = |job: &&ListedJob| {
        jobs.contains(job.job_name.as_str()) || job.app_name.as_deref().is_some_and(|app| apps.contains(app))
    };
    let mut failed = Vec::new();
    for ListedJob { job_name, status, .. } in listed.items.iter().filter(is_meant) {
        if matches!(status.rollout.as_deref(), None | Some("done")) {
            continue;
        }
        let rollout = follow(session, job_name).await?;
        // That was an earlier change's, and the job now runs what is stored.
        if status.rollout.as_deref() == Some("rolledBack") && !rollout.keeps_own_copy {
            continue;
        }
        eprintln!("{}", headline(job_name, &rollout));
        if has_failed(&rollout) {
            failed.push(text(job_name));
        }
    }
    ensure!(failed.is_empty(), "the rollout has failed for: {}", failed.join(", "));
    Ok(())
}

/// Progress goes to standard error, a line for each change, so that a CI log has it too.
async fn follow(session: &Session, job: &str) -> anyhow::Result<Answer<Rollout>> {
    let (path, mut shown) = (["jobs", job, "rollout"], None);
    let mut watch = Watch::of(&session.client, &path);
    loop {
        let rollout = watch.next::<Rollout>().await?;
        if rollout.state != "rolling" || rollout.paused {
            return Ok(rollout);
        }
        let progress = Some((rollout.revision, rollout.updated));
        if std::mem::replace(&mut shown, progress) != progress {
            eprintln!("{}", headline(job, &rollout));
        }
    }
}

fn has_failed(rollout: &Rollout) -> bool {
    matches!(rollout.state.as_str(), "rolledBack" | "stuck")
}

fn headline(job: &str, rollout: &Rollout) -> String {
    text(&format!("job/{job} {}: {}", rollout.state, rollout.message))
}

fn describe(job: &str, rollout: &Rollout) -> String {
    let or_dash = |value: Option<String>| text_or_dash(value.as_deref());
    let row = |version: &VersionSummary| {
        vec![
            version.revision.to_string(),
            version.shards.to_string(),
            or_dash(version.healthy.map(|count| count.to_string())),
            version.attempts.to_string(),
            version.failures.to_string(),
            or_dash(version.mean_duration_ms.map(|millis| length(millis as i64))),
            or_dash(version.cpu_count.map(|cpus| cpus.to_string())),
            or_dash(version.peak_memory_mb.map(|size| size.to_string())),
        ]
    };
    if rollout.versions.len() < 2 {
        return headline(job, rollout);
    }
    let headings = "REVISION SHARDS HEALTHY ATTEMPTS FAILURES MEAN-TIME CPU PEAK-MB";
    format!("{}\n{}", headline(job, rollout), table("versions", headings, rollout.versions.iter().map(row)))
}
