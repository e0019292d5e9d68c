//! `belfry agents` and `drain`.

use reqwest::Method;
use serde_json::Value;

use super::Session;
use super::follow::Watch;
use super::output::{spinner, text};

#[derive(clap::Args)]
pub struct List {}

#[derive(clap::Args)]
pub struct Drain {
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
    session.print_table(&agents, "agents", "NAME STATE ATTEMPTS FREE-CPU FREE-MB LABELS", |agent| {
        let room = |field| format!("{}/{}", text(&agent["free"][field]), text(&agent["total"][field]));
        let labels = agent["labels"]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, value)| format!("{key}={}", text(value)));
        let labels =
            Value::from(Some(labels.collect::<Vec<_>>().join(",")).filter(|labels| !labels.is_empty()));
        vec![
            text(&agent["name"]),
            text(&agent["state"]),
            text(&agent["attempts"]),
            room("cpuCount"),
            room("memoryMB"),
            text(&labels),
        ]
    });
    Ok(())
}

pub async fn drain(Drain { agent: name, wait, undo }: Drain, session: &Session) -> anyhow::Result<()> {
    let method = if undo { Method::DELETE } else { Method::POST };
    let mut agent = session.client.call(method, &["agents", &name, "drain"], &[], None).await?;
    let (path, bar) = (["agents", name.as_str()], spinner("draining"));
    let mut watch = Watch::of(&session.client, &path);
    while wait && agent["attempts"] != 0 {
        bar.set_message(format!("attempts left: {}", agent["attempts"]));
        agent = watch.next().await?;
    }
    drop(bar);
    session.print(&agent, || {
        format!("agent/{name} is {}; attempts: {}", text(&agent["state"]), agent["attempts"])
    });
    Ok(())
}
