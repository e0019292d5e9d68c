//! `belfry secret`.

use belfry_api::access::Secret;
use belfry_api::values::Confidential;
use reqwest::Method;

use super::login::read_secret;
use super::output::{relative, text_or_dash};
use super::{Session, With};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Store one; its value is asked for, or read from standard input
    Set(With<Set>),
    /// List their names
    List(With<List>),
    /// Delete one that no job uses
    Delete(With<Delete>),
    /// Seal them all with the first key of the scheduler's secrets_key_file
    Rekey(With<Rekey>),
}

#[derive(clap::Args)]
pub struct Set {
    /// The secret's name
    name: String,
    /// Let those who are limited to this group use it [default: the group it has]
    #[arg(long)]
    group: Option<String>,
}

#[derive(clap::Args)]
pub struct List {}

#[derive(clap::Args)]
pub struct Delete {
    /// The secret's name
    name: String,
}

#[derive(clap::Args)]
pub struct Rekey {}

pub async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Set(with) => with.run(set).await,
        Command::List(with) => with.run(list).await,
        Command::Delete(with) => with.run(delete).await,
        Command::Rekey(with) => with.run(rekey).await,
    }
}

async fn set(Set { name, group }: Set, session: &Session) -> anyhow::Result<()> {
    let path = ["secrets", &name];
    let stored_group = session.client.find::<Secret>(&path).await?.and_then(|stored| stored.body.group);
    let value = Some(Confidential(read_secret(&format!("Value of {name}"))?));
    let secret = Secret { value, group: group.or(stored_group), ..Secret::default() };
    session.print(&session.client.call_with::<Secret>(Method::PUT, &path, &[], &secret).await?, || {
        format!("secret/{name} stored")
    });
    Ok(())
}

async fn list(_: List, session: &Session) -> anyhow::Result<()> {
    session.print_table(
        &session.client.list("secrets", &[], usize::MAX).await?,
        "secrets",
        "NAME GROUP CHANGED",
        |secret: &Secret| {
            vec![
                text_or_dash(secret.name.as_deref()),
                text_or_dash(secret.group.as_deref()),
                relative(secret.updated_at),
            ]
        },
    );
    Ok(())
}

async fn rekey(_: Rekey, session: &Session) -> anyhow::Result<()> {
    let sealed =
        session.client.call::<belfry_api::run::Count>(Method::POST, &["cluster", "rekey"], &[]).await?;
    session.print(&sealed, || {
        format!(
            "{} sealed with the first key. The store needs no other now; earlier backups do.",
            sealed.count
        )
    });
    Ok(())
}

async fn delete(Delete { name }: Delete, session: &Session) -> anyhow::Result<()> {
    super::delete::delete_one("secret", &name, session).await
}
