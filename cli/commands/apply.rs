//! `belfry apply`.

use std::io::IsTerminal;
use std::path::PathBuf;

use reqwest::Method;
use serde_json::Value;

use super::Session;
use super::manifest_file::read_manifests;
use super::output::{items, list, spinner, text};

#[derive(clap::Args)]
pub struct Apply {
    /// A file, a folder of them, or - for standard input; may be repeated
    #[arg(long, short, value_name = "FILE", required = true)]
    file: Vec<PathBuf>,
    /// Check them and show what would change, and store nothing
    #[arg(long)]
    dry_run: bool,
}

pub async fn apply(Apply { file, dry_run }: Apply, session: &Session) -> anyhow::Result<()> {
    send(session, &read_manifests(&file)?, dry_run).await
}

pub(super) async fn send(session: &Session, manifest: &Value, dry_run: bool) -> anyhow::Result<()> {
    let bar = spinner("applying");
    let answer = session
        .client
        .call(Method::POST, &["apply"], &[("dryRun", &dry_run.to_string())], Some(manifest))
        .await;
    drop(bar);
    let answer = answer.map_err(|error| {
        if error.is::<crate::client::Refused>() { error.context("nothing was changed") } else { error }
    })?;
    session.print(&answer, || {
        let count = |action| items(&answer).iter().filter(|item| item["action"] == action).count();
        let [created, updated, same] = ["create", "update", "none"].map(count);
        let summary = match dry_run {
            true => format!("Dry run: {created} to create, {updated} to change, {same} unchanged."),
            false => format!("{created} created, {updated} changed, {same} unchanged."),
        };
        items(&answer).iter().flat_map(difference).chain([summary]).collect::<Vec<_>>().join("\n")
    });
    Ok(())
}

fn difference(item: &Value) -> Vec<String> {
    let (name, changes) =
        (format!("{}/{}", text(&item["kind"]), text(&item["name"])), list(&item["changes"]));
    let heading = match item["action"].as_str() {
        Some("create") => paint('+', &name),
        Some("update") if changes.is_empty() => paint('~', &format!("{name} (only how a value is written)")),
        Some("update") => paint('~', &name),
        _ => return Vec::new(),
    };
    let sides = |change: &Value| {
        let sides =
            [('-', &change["from"]), ('+', &change["to"])].into_iter().filter(|(_, value)| !value.is_null());
        let show = |value: &Value| {
            if value.as_str().is_some_and(|own| own.contains('\n')) { value.to_string() } else { text(value) }
        };
        Vec::from_iter(sides.map(|(sign, value)| {
            format!("    {}", paint(sign, &format!("{}: {}", text(&change["field"]), show(value))))
        }))
    };
    let is_name = |change: &&Value| {
        matches!(change["field"].as_str(), Some("name" | "jobName"))
            || item["kind"] == "app" && change["field"] == "appName"
    };
    [heading].into_iter().chain(changes.iter().filter(|change| !is_name(change)).flat_map(sides)).collect()
}

fn paint(sign: char, line: &str) -> String {
    let colour = match sign {
        '-' => 31,
        '+' => 32,
        _ => 33,
    };
    match std::io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none() {
        true => format!("\x1b[{colour}m{sign} {line}\x1b[0m"),
        false => format!("{sign} {line}"),
    }
}
