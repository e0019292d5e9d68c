//! `belfry agents` and `drain`.

use belfry_api::cluster::{Agent, AgentWork};
use belfry_common::capability::BUILT_IN;
use reqwest::Method;

use super::Session;
use super::follow::Watch;
use super::output::{joined, spinner, text};

#[derive(clap::Args)]
pub struct List {}

#[derive(clap::Args)]
pub struct Drain {
    /// The agent's name
    agent: String,
    /// Return only when it has no attempt left
    #[arg(long, conflicts_with = "undo")]
    wait: bool,
    /// Give it work again
    #[arg(long)]
    undo: bool,
}

pub async fn list(_: List, session: &Session) -> anyhow::Result<()> {
    let agents = session.client.list("agents", &[], usize::MAX).await?;
    session.print_table(
        &agents,
        "agents",
        "NAME STATE ATTEMPTS FREE-CPU FREE-MB LABELS FREE-DEVICES CAPABILITIES",
        |agent: &Agent| {
            let labels: Vec<_> = agent.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
            let free_of =
                |(name, count)| format!("{name}={}/{count}", agent.free_devices.get(name).unwrap_or(&0));
            vec![
                agent.name.clone(),
                agent.state.clone(),
                agent.attempts.to_string(),
                format!("{}/{}", agent.free.cpu_count, agent.total.cpu_count),
                format!("{}/{}", agent.free.memory_mb.0, agent.total.memory_mb.0),
                joined(&labels),
                joined(&Vec::from_iter(agent.devices.iter().map(free_of))),
                joined(&Vec::from_iter(
                    agent.capabilities.iter().filter(|own| !BUILT_IN.contains(&own.as_str())).cloned(),
                )),
            ]
        },
    );
    Ok(())
}

pub async fn drain(Drain { agent: name, wait, undo }: Drain, session: &Session) -> anyhow::Result<()> {
    let method = if undo { Method::DELETE } else { Method::POST };
    if !undo && let Some(work) = session.client.find::<AgentWork>(&["agents", &name, "work"]).await? {
        for job in &work.stranded {
            eprintln!(
                "warning: no other agent can take daemon '{}' now, so it will be down, or its `update` will hold up the drain",
                text(job)
            );
        }
    }
    let mut agent = session.client.call::<Agent>(method, &["agents", &name, "drain"], &[]).await?;
    let (path, bar) = (["agents", name.as_str()], spinner("draining"));
    let mut watch = Watch::of(&session.client, &path);
    while wait && agent.attempts != 0 {
        bar.set_message(format!("attempts left: {}", agent.attempts));
        agent = watch.next().await?;
    }
    drop(bar);
    session.print(&agent, || format!("agent/{name} is {}; attempts: {}", text(&agent.state), agent.attempts));
    Ok(())
}
