//! `belfry run`, `runs`, `logs` and `cancel`.

use anyhow::{bail, ensure};
use belfry_common::labels::parse_labels;
use belfry_common::time::now_millis;
use reqwest::StatusCode;
use serde_json::{Value, json};

use super::Session;
use super::follow::{Destination, Reading, read_logs};
use super::output::{items, length, local_time, millis, text};
use crate::client::Refused;
use crate::failure::Usage;

const REASON_CHARACTERS: usize = 90;

#[derive(clap::Args)]
pub struct Submit {
    job: String,
    /// Print its output as it comes, and exit with 0 only if it succeeds
    #[arg(long, short)]
    wait: bool,
    /// In place of the job's jobParameter
    #[arg(long, short, allow_hyphen_values = true)]
    parameter: Option<String>,
    /// Such as 2027-01-31T16:00:00Z
    #[arg(long, value_name = "TIME")]
    at: Option<String>,
    /// Such as 10m
    #[arg(long, value_name = "DURATION", conflicts_with = "at")]
    delay: Option<String>,
    /// A repeat with the same key gives the first run
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    /// A label to find it by; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    label: Vec<String>,
}

#[derive(clap::Args)]
pub struct List {
    /// Only this job's
    job: Option<String>,
    #[arg(long = "job", value_name = "JOB", conflicts_with = "job", hide = true)]
    job_flag: Option<String>,
    #[arg(long, value_parser = ["pending", "running", "blocked", "succeeded", "failed", "cancelled", "skipped"])]
    state: Option<String>,
    /// Only those with this label; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    label: Vec<String>,
    /// How many
    #[arg(long, short = 'n', value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
}

#[derive(clap::Args)]
pub struct Logs {
    /// A run's id, or a job's name
    #[arg(value_name = "RUN|JOB")]
    target: String,
    /// Go on, through any retries, until the run has ended
    #[arg(long, short)]
    follow: bool,
    /// Only this shard [default: all, with each line marked]
    #[arg(long, value_name = "N")]
    shard: Option<u64>,
    /// [default: the last]
    #[arg(long, value_name = "N")]
    attempt: Option<u64>,
}

#[derive(clap::Args)]
pub struct Cancel {
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<String>,
}

pub async fn submit(submit: Submit, session: &Session) -> anyhow::Result<()> {
    let Submit { job, wait, parameter, at, delay, idempotency_key, label } = submit;
    let labels = parse_labels("--label", label.iter().map(String::as_str))
        .map_err(|error| Usage(error.to_string()))?;
    let body = json!({ "parameter": parameter, "at": at, "delay": delay, "idempotencyKey": idempotency_key, "labels": labels });
    let run = session.client.post(&["jobs", &job, "runs"], &body).await?;
    let id = text(&run["id"]);
    if !wait {
        session.print(&run, || id);
        return Ok(());
    }
    eprintln!("Run {id} of job '{job}'");
    let to = if session.json { Destination::Errors } else { Destination::Output };
    let run = read_logs(
        &session.client,
        run,
        Reading { follows: true, shard: None, attempt: None, is_from_first: true, to },
    )
    .await?;
    session.print(&run, String::new);
    ensure!(run["state"] == "succeeded", describe(&run));
    eprintln!("Succeeded in {}", took(&run));
    Ok(())
}

pub async fn list(list: List, session: &Session) -> anyhow::Result<()> {
    let (job, state) = (list.job.or(list.job_flag).unwrap_or_default(), list.state.unwrap_or_default());
    let labels = list.label.iter().map(|label| ("label", label.as_str()));
    let query: Vec<_> = [("job", job.as_str()), ("state", &state)].into_iter().chain(labels).collect();
    let runs = session.client.list("runs", &query, list.limit as usize).await?;
    if items(&runs).is_empty() && !job.is_empty() {
        session.client.get(&["jobs", &job], &[]).await?;
    }
    session.print_table(&runs, "such runs", "ID JOB SCHEDULED TRIGGER STATE TOOK REASON", |run| {
        let times = if run["count"] == 1 { String::new() } else { format!(" ×{}", run["count"]) };
        let mut reason = text(&run["reason"]["message"]);
        if let Some((end, _)) = reason.char_indices().nth(REASON_CHARACTERS) {
            reason.replace_range(end.., "…");
        }
        let [id, job, trigger, state] = ["id", "jobName", "trigger", "state"].map(|field| text(&run[field]));
        vec![id, job, local_time(&run["scheduledAt"]), trigger, state + &times, took(run), reason]
    });
    if runs["partial"] == true && !session.json {
        eprintln!("Older runs may be missing: the history cannot be read, or each scheduler has its own.");
    }
    Ok(())
}

pub async fn logs(Logs { target, follow, shard, attempt }: Logs, session: &Session) -> anyhow::Result<()> {
    let client = &session.client;
    let run = match client.find(&["runs", &target]).await? {
        Some(run) => run,
        None => client.get(&["runs", &latest_with_output(session, &target, follow).await?], &[]).await?,
    };
    let to = if session.json { Destination::JsonLines } else { Destination::Output };
    let run =
        read_logs(client, run, Reading { follows: follow, shard, attempt, is_from_first: false, to }).await?;
    if run["startedAt"].is_null() {
        eprintln!("There is no output: {}", describe(&run));
    }
    Ok(())
}

pub async fn cancel(Cancel { runs }: Cancel, session: &Session) -> anyhow::Result<()> {
    for id in &runs {
        let run = session.client.post(&["runs", id, "cancel"], &json!({})).await?;
        session.print(&run, || {
            format!("run/{id} {}", if run["state"] == "cancelled" { "cancelled" } else { "is being stopped" })
        });
    }
    Ok(())
}

pub(super) fn describe(run: &Value) -> String {
    let why =
        Some(&run["reason"]["message"]).filter(|why| !why.is_null()).map(|why| format!(": {}", text(why)));
    let verb = if matches!(run["state"].as_str(), Some("succeeded" | "failed")) {
        ""
    } else if run["endedAt"].is_null() {
        "is "
    } else {
        "was "
    };
    format!("run {} {verb}{}{}", text(&run["id"]), text(&run["state"]), why.unwrap_or_default())
}

async fn latest_with_output(session: &Session, job: &str, may_wait: bool) -> anyhow::Result<String> {
    let mut started = Vec::new();
    for state in ["running", "blocked", "succeeded", "failed", "cancelled"] {
        let page = session.client.list("runs", &[("job", job), ("state", state)], 20).await?;
        started.extend(items(&page).iter().filter(|run| !run["startedAt"].is_null()).cloned());
    }
    let mut found =
        started.into_iter().max_by_key(|run| (run["endedAt"].is_null(), millis(&run["startedAt"])));
    if found.is_none() && may_wait {
        found = items(&session.client.list("runs", &[("job", job), ("state", "pending")], 1000).await?)
            .last()
            .cloned();
    }
    match found {
        Some(run) => Ok(text(&run["id"])),
        None => bail!(Refused(
            StatusCode::NOT_FOUND,
            format!("'{job}' is neither a run nor a job that has started one")
        )),
    }
}

fn took(run: &Value) -> String {
    millis(&run["startedAt"]).map_or("-".to_owned(), |start| {
        length((millis(&run["endedAt"]).unwrap_or_else(now_millis) - start).max(0))
    })
}
