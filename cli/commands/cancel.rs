//! `belfry cancel`.

use belfry_api::run::Run;
use belfry_api::submission::{Cancellation, Cancelled};
use reqwest::Method;

use super::Session;

#[derive(clap::Args)]
pub struct Cancel {
    /// The runs' ids
    #[arg(required_unless_present = "job", value_name = "RUN")]
    runs: Vec<String>,
    /// All the unfinished runs of this job
    #[arg(long, conflicts_with = "runs")]
    job: Option<String>,
    /// Only those scheduled at this time or date, or later
    #[arg(long, value_name = "TIME", conflicts_with = "runs")]
    from: Option<String>,
    /// Only those scheduled at this time or date, or earlier
    #[arg(long, value_name = "TIME", conflicts_with = "runs")]
    to: Option<String>,
    /// Only those of a backfill
    #[arg(long, conflicts_with = "runs")]
    backfill: bool,
    /// Also those of the other jobs of its workflow
    #[arg(long, conflicts_with = "runs")]
    workflow: bool,
}

pub async fn cancel(
    Cancel { runs, job, from, to, backfill, workflow }: Cancel,
    session: &Session,
) -> anyhow::Result<()> {
    for id in &runs {
        let run = session.client.call::<Run>(Method::POST, &["runs", id, "cancel"], &[]).await?;
        session.print(&run, || {
            format!("run/{id} {}", if run.state == "cancelled" { "cancelled" } else { "is being stopped" })
        });
    }
    let Some(job) = job else { return Ok(()) };
    let choice = Cancellation { from, to, backfill: Some(backfill), workflow: Some(workflow) };
    let mut all = Cancelled { count: 0, more: true };
    while all.more {
        let part = session.client.post::<Cancelled>(&["jobs", &job, "cancel"], &choice).await?;
        all = Cancelled { count: all.count + part.count, more: part.more };
    }
    session.print(&all, || format!("Cancelled {} run{}.", all.count, if all.count == 1 { "" } else { "s" }));
    Ok(())
}
