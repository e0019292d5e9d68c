//! `belfry delete`, for what `apply` stores.

use std::collections::BTreeMap;

use reqwest::Method;

use super::Session;

#[derive(clap::Args)]
pub struct Delete {
    /// What to delete
    #[arg(value_parser = ["job", "app", "group", "resource", "alert", "calendar"], ignore_case = true)]
    kind: String,
    /// Their names
    #[arg(required = true, value_name = "NAME")]
    names: Vec<String>,
}

pub async fn delete(Delete { kind, names }: Delete, session: &Session) -> anyhow::Result<()> {
    for name in &names {
        delete_one(&kind.to_lowercase(), name, session).await?;
    }
    Ok(())
}

pub async fn delete_one(kind: &str, name: &str, session: &Session) -> anyhow::Result<()> {
    session.client.call::<()>(Method::DELETE, &[&format!("{kind}s"), name], &[]).await?;
    session.print(&BTreeMap::from([("name", name)]), || format!("{kind}/{name} deleted"));
    Ok(())
}
