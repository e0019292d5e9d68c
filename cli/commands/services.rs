//! `belfry endpoints` and `instances`.

use belfry_api::instance::Instance;
use belfry_api::service::EndpointList;

use super::Session;
use super::output::{joined, relative, table};

#[derive(clap::Args)]
pub struct OfJob {
    /// The job's name
    job: String,
}

pub async fn endpoints(OfJob { job }: OfJob, session: &Session) -> anyhow::Result<()> {
    let list = session.client.get::<EndpointList>(&["jobs", &job, "endpoints"], &[]).await?;
    let rows = list.items.iter().map(|endpoint| {
        vec![
            endpoint.shard.to_string(),
            endpoint.agent.clone(),
            endpoint.host.clone(),
            joined(&Vec::from_iter(endpoint.ports.iter().map(|(name, number)| format!("{name}={number}")))),
            if endpoint.healthy { "yes" } else { "no" }.to_owned(),
            endpoint.revision.to_string(),
        ]
    });
    session.print(&list, || table("endpoints", "SHARD AGENT HOST PORTS HEALTHY REVISION", rows));
    Ok(())
}

pub async fn instances(OfJob { job }: OfJob, session: &Session) -> anyhow::Result<()> {
    let page = session.client.get(&["jobs", &job, "instances"], &[]).await?;
    session.print_table(
        &page,
        "instances",
        "ID HOST STATE RUNNING JOINED LAST-POLL SHARDS",
        |instance: &Instance| {
            vec![
                instance.id.clone(),
                instance.host.clone(),
                if instance.stopping { "stopping" } else { "ready" }.to_owned(),
                instance.running.to_string(),
                relative(Some(instance.since)),
                relative(Some(instance.last_poll_at)),
                joined(&Vec::from_iter(instance.shards.iter().map(u32::to_string))),
            ]
        },
    );
    Ok(())
}
