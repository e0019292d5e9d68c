//! `belfry cluster`.

use belfry_api::cluster::Cluster;
use reqwest::Method;

use super::Session;
use super::output::{table, text};

#[derive(clap::Args)]
pub struct Arguments {
    /// End the pause that follows a restore
    #[arg(long)]
    resume: bool,
}

pub async fn run(Arguments { resume }: Arguments, session: &Session) -> anyhow::Result<()> {
    let cluster = match resume {
        true => session.client.call::<Cluster>(Method::POST, &["cluster", "resume"], &[]).await?,
        false => session.client.get::<Cluster>(&["cluster"], &[]).await?,
    };
    session.print(&cluster, || {
        let role = |url| if cluster.leader.as_ref() == Some(url) { "leader" } else { "standby" };
        let rows = cluster.schedulers.iter().map(|url| vec![url.clone(), role(url).to_owned()]);
        let mut lines = vec![table("schedulers", "SCHEDULER ROLE", rows)];
        lines.extend(cluster.problem.iter().flatten().map(|problem| text(problem)));
        let note = match cluster.paused {
            Some(true) => Some("The cluster is paused after a restore. To go on: belfry cluster --resume"),
            Some(false) => None,
            None => Some("A standby has answered. Only the leader says whether the cluster is paused."),
        };
        lines.extend(note.map(str::to_owned));
        lines.join("\n")
    });
    Ok(())
}
