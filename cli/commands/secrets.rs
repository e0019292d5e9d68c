//! `belfry secret`.

use reqwest::Method;
use serde_json::json;

use super::login::read_secret;
use super::output::{relative, text};
use super::{Session, With};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Store one; its value is asked for, or read from standard input
    Set(With<Set>),
    /// List their names
    List(With<List>),
    /// Delete one that no job uses
    Delete(With<Delete>),
}

#[derive(clap::Args)]
pub struct Set {
    name: String,
    /// Let those who are limited to this group use it [default: the group it has]
    #[arg(long)]
    group: Option<String>,
}

#[derive(clap::Args)]
pub struct List {}

#[derive(clap::Args)]
pub struct Delete {
    name: String,
}

pub async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Set(with) => with.run(set).await,
        Command::List(with) => with.run(list).await,
        Command::Delete(with) => with.run(delete).await,
    }
}

async fn set(Set { name, group }: Set, session: &Session) -> anyhow::Result<()> {
    let path = ["secrets", &name];
    let stored = session.client.find(&path).await?.unwrap_or_default();
    let body = json!({ "value": read_secret(&format!("Value of {name}"))?, "group": group.as_deref().or(stored["group"].as_str()) });
    session.print(&session.client.call(Method::PUT, &path, &[], Some(&body)).await?, || {
        format!("secret/{name} stored")
    });
    Ok(())
}

async fn list(_: List, session: &Session) -> anyhow::Result<()> {
    session.print_table(
        &session.client.list("secrets", &[], usize::MAX).await?,
        "secrets",
        "NAME GROUP CHANGED",
        |secret| vec![text(&secret["name"]), text(&secret["group"]), relative(&secret["updatedAt"])],
    );
    Ok(())
}

async fn delete(Delete { name }: Delete, session: &Session) -> anyhow::Result<()> {
    super::delete::delete_one("secret", &name, session).await
}
