//! `belfry login` and `belfry logout`.

use std::io::{IsTerminal, Read};

use anyhow::{Context, ensure};
use belfry_api::access::Caller;

use super::Session;
use super::output::text;
use crate::client::{Client, Connection, Refused, SavedLogin};
use crate::failure::Usage;

#[derive(clap::Args)]
pub struct Login {
    /// The password is asked for, or read from standard input. With --token, that is kept instead
    #[arg(long, short, default_value = "root")]
    username: String,
}

pub async fn log_in(login: Login, connection: Connection, json: bool) -> anyhow::Result<()> {
    let mut client = connection.without_logging_in(false)?;
    if client.login.token.is_empty() {
        client.log_in(&login.username, &read_secret(&format!("Password of {}", login.username))?).await?;
    }
    let caller = client.get::<Caller>(&["whoami"], &[]).await?;
    client.login.save()?;
    let url = client.login.urls[0].clone();
    Session { client, json }
        .print(&caller, || format!("Logged in to {url} as {} ({})", text(&caller.name), text(&caller.role)));
    Ok(())
}

/// An API token is only forgotten, since others may use it too.
pub async fn log_out() -> anyhow::Result<()> {
    let Some(saved) = SavedLogin::load()? else { return Ok(()) };
    let ended = async { Client::new(saved)?.call::<()>(reqwest::Method::POST, &["logout"], &[]).await };
    if let Err(error) = ended.await
        && !error.is::<Refused>()
    {
        eprintln!("The token is forgotten here, but stays valid until it expires: {error:#}");
    }
    SavedLogin::forget()
}

/// Unseen from a terminal, or else all of standard input without its last line break.
pub(super) fn read_secret(prompt: &str) -> anyhow::Result<String> {
    let secret = if std::io::stdin().is_terminal() {
        rpassword::prompt_password(format!("{prompt}: "))?
    } else {
        let mut bytes = Vec::new();
        std::io::stdin().read_to_end(&mut bytes).context("cannot read standard input")?;
        let text = belfry_common::text::decode(&bytes);
        text.map_err(|_| Usage("standard input is not UTF-8 text".into()))?.into_owned()
    };
    let secret = secret.strip_suffix("\r\n").or(secret.strip_suffix('\n')).unwrap_or(&secret);

    ensure!(!secret.is_empty(), Usage(format!("{prompt}: none was given; type it, or pipe it in")));
    Ok(secret.to_owned())
}
