//! `belfry apply`.

use std::io::IsTerminal;
use std::path::PathBuf;

use belfry_api::manifest::{Applied, AppliedDefinition, Warning};
use reqwest::Method;
use serde::Serialize;
use serde_json::Value;

use super::Session;
use super::manifest_file::read_manifests;
use super::origins::Origins;
use super::output::{spinner, text};
use crate::client::Refused;

#[derive(clap::Args)]
pub struct Apply {
    /// A file, a folder of them, or - for standard input; may be repeated
    #[arg(long, short, value_name = "FILE", required = true)]
    file: Vec<PathBuf>,
    /// Also read the subfolders of a folder
    #[arg(long, short = 'R')]
    recursive: bool,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args, Default)]
pub(super) struct Options {
    /// Check them and show what would change, and store nothing
    #[arg(long)]
    pub dry_run: bool,
    /// With --dry-run, exit with 1 if anything would change
    #[arg(long, requires = "dry_run")]
    pub exit_code: bool,
    /// Mark the definitions with this name, such as their repository's
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub owner: Option<String>,
    /// Delete the definitions that have this owner and are no longer in the files
    #[arg(long, requires = "owner")]
    pub prune: bool,
    /// Show the progress of the rollouts of jobs with `update`. Exit with 1 if one is rolled back or stuck
    #[arg(long, conflicts_with = "dry_run")]
    pub wait: bool,
}

pub async fn apply(Apply { file, recursive, options }: Apply, session: &Session) -> anyhow::Result<()> {
    let (manifest, origins) = read_manifests(&file, recursive)?;
    send(session, &manifest, &origins, options).await
}

pub(super) async fn send(
    session: &Session,
    manifest: &impl Serialize,
    origins: &Origins,
    options: Options,
) -> anyhow::Result<()> {
    let Options { dry_run, exit_code, owner, prune, wait } = options;
    let query = [
        ("dryRun", if dry_run { "true" } else { "false" }),
        ("owner", owner.as_deref().unwrap_or_default()),
        ("prune", if prune { "true" } else { "" }),
    ];
    let bar = spinner("applying");
    let answer = session.client.call_with::<Applied>(Method::POST, &["apply"], &query, manifest).await;
    drop(bar);
    let answer = answer.map_err(|error| match error.downcast::<Refused>() {
        Ok(Refused(status, details)) => {
            let lines = Vec::from_iter(details.lines().map(|detail| origins.locate(detail)));
            let separator = if lines.len() > 1 { "\n" } else { " " };
            Refused(status, format!("nothing was changed:{separator}{}", lines.join("\n"))).into()
        }
        Err(other) => other,
    })?;
    for Warning { kind, name, reason } in &answer.warnings {
        let cannot =
            if matches!(reason.code.as_str(), "likelyMistake" | "rollout") { ":" } else { " cannot start:" };
        eprintln!(
            "warning: {}",
            text(&origins.locate(&format!("{kind} '{name}'{cannot} {}", reason.message)))
        );
    }
    session.print(&answer, || {
        let count = |action| answer.items.iter().filter(|item| item.action == action).count();
        let [created, updated, deleted, same] = ["create", "update", "delete", "none"].map(count);
        let pruned = |words| if prune { format!("{deleted} {words}, ") } else { String::new() };
        let summary = match dry_run {
            true => format!(
                "Dry run: {created} to create, {updated} to change, {}{same} unchanged.",
                pruned("to delete")
            ),
            false => format!("{created} created, {updated} changed, {}{same} unchanged.", pruned("deleted")),
        };
        answer.items.iter().flat_map(difference).chain([summary]).collect::<Vec<_>>().join("\n")
    });
    let differs = answer.items.iter().any(|item| item.action != "none");
    anyhow::ensure!(!(exit_code && differs), "the files differ from what is stored");
    if wait {
        let named = |kind| {
            answer.items.iter().filter(|item| item.kind == kind).map(|item| item.name.as_str()).collect()
        };
        super::rollouts::wait_for(session, &named("job"), &named("app")).await?;
    }
    Ok(())
}

fn difference(item: &AppliedDefinition) -> Vec<String> {
    let (name, changes) = (text(&format!("{}/{}", item.kind, item.name)), &item.changes.0);
    let mut lines = vec![match item.action.as_str() {
        "create" => paint('+', &name),
        "delete" => paint('-', &name),
        "update" if changes.is_empty() => paint('~', &format!("{name} (only how a value is written)")),
        "update" => paint('~', &name),
        _ => return Vec::new(),
    }];
    let is_name =
        |field: &str| matches!(field, "name" | "jobName") || item.kind == "app" && field == "appName";
    for change in changes.iter().filter(|change| !is_name(&change.field)) {
        for (sign, value) in [('-', &change.from), ('+', &change.to)] {
            if !value.is_null() {
                lines.push(format!(
                    "    {}",
                    paint(sign, &format!("{}: {}", text(&change.field), show(value)))
                ));
            }
        }
    }
    lines
}

fn show(value: &Value) -> String {
    match value {
        Value::String(line) if !line.contains('\n') => text(line),
        _ => value.as_f64().map_or(value.to_string(), |number| number.to_string()),
    }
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
