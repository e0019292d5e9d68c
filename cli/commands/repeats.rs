//! `belfry retry`, `restart`, `approve` and `reject`.

use belfry_api::run::Run;
use belfry_api::submission;
use reqwest::Method;

use super::Session;
use super::runs::show_or_follow;

#[derive(clap::Args)]
pub struct Retry {
    /// The run's id
    run: String,
    /// Print the new run's output as it comes, and exit with 0 only if it succeeds
    #[arg(long, short)]
    wait: bool,
}

#[derive(clap::Args)]
pub struct Restart {
    #[command(flatten)]
    choice: Retry,
    /// Also run every later step of its workflow again, in order
    #[arg(long)]
    downstream: bool,
}

#[derive(clap::Args)]
pub struct Decide {
    /// The runs' ids
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<String>,
}

pub async fn retry(Retry { run, wait }: Retry, session: &Session) -> anyhow::Result<()> {
    show_or_follow(session, session.client.call(Method::POST, &["runs", &run, "retry"], &[]).await?, wait)
        .await
}

pub async fn restart(Restart { choice, downstream }: Restart, session: &Session) -> anyhow::Result<()> {
    let body = submission::Restart { downstream: Some(downstream) };
    let made = session.client.post::<Run>(&["runs", &choice.run, "restart"], &body).await?;
    show_or_follow(session, crate::client::Answer::of(made.json)?, choice.wait).await?;
    if downstream && choice.wait {
        super::backfill::follow_steps_after(session, &made.body).await
    } else {
        Ok(())
    }
}

/// `action` is the last part of the route.
pub async fn decide(Decide { runs }: Decide, session: &Session, action: &str) -> anyhow::Result<()> {
    for id in &runs {
        let run = session.client.call::<Run>(Method::POST, &["runs", id, action], &[]).await?;
        session.print(&run, || {
            format!("run/{id} {}", if action == "approve" { "approved" } else { "rejected" })
        });
    }
    Ok(())
}
