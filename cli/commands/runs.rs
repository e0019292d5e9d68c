//! `belfry run`, `runs` and `logs`.

use std::collections::BTreeMap;

use anyhow::{bail, ensure};

use belfry_api::run::{Run, RunReference};
use belfry_api::submission::Submission;
use belfry_api::values::{Duration, Time};
use belfry_common::labels::parse_labels;
use belfry_common::schedule::{Edge, parse_time_or_date, system_zone_name};
use belfry_common::time::{now_millis, parse_duration_ms};
use reqwest::StatusCode;
use serde_json::Value;

use super::Session;
use super::follow::{Destination, Reading, read_logs};
use super::output::{length, local_time, text, text_or_dash};
use crate::client::{Answer, Refused};
use crate::failure::Usage;

const REASON_CHARACTERS: usize = 90;

#[derive(clap::Args)]
pub struct Submit {
    /// The job's name
    job: String,
    /// Print its output as it comes, and exit with 0 only if it succeeds
    #[arg(long, short)]
    wait: bool,
    /// KEY=VALUE for one of the job's parameters; may be repeated. For a job that has none, a text in place of its jobParameter
    #[arg(long, short, allow_hyphen_values = true)]
    parameter: Vec<String>,
    /// Such as 2027-01-31T16:00:00Z, or in this machine's zone 2027-01-31 or "2027-01-31 16:00"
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
    /// Only those in this state
    #[arg(long, value_parser = ["pending", "running", "blocked", "succeeded", "failed", "cancelled", "skipped"])]
    state: Option<String>,
    /// Only those with this label; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    label: Vec<String>,
    /// Only those scheduled at this time or date, or later
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    /// Only those scheduled at this time or date, or earlier
    #[arg(long, value_name = "TIME")]
    to: Option<String>,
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
    /// Only this attempt [default: the last]
    #[arg(long, value_name = "N")]
    attempt: Option<u64>,
    /// Print the lines of all the job's runs that hold this text, in any letter case. Exit with 1 if none does
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, conflicts_with_all = ["follow", "shard", "attempt"])]
    grep: Option<String>,
    /// Search only the attempts of this long ago or later, such as 2h
    #[arg(long, value_name = "DURATION", requires = "grep")]
    since: Option<String>,
}

pub async fn submit(submit: Submit, session: &Session) -> anyhow::Result<()> {
    let Submit { job, wait, parameter, at, delay, idempotency_key, label } = submit;
    let labels = parse_labels("--label", label.iter().map(String::as_str))
        .map_err(|error| Usage(error.to_string()))?;
    let at = at
        .as_deref()
        .map(local_time_or_date)
        .transpose()
        .map_err(|problem| Usage(format!("at: {problem}")))?;
    let delay = delay
        .as_deref()
        .map(parse_duration_ms)
        .transpose()
        .map_err(|problem| Usage(format!("delay: {problem}")))?;
    let (parameter, parameters) = sort_parameters(session, &job, parameter).await?;
    let body = Submission {
        parameter,
        parameters,
        at: at.map(Time),
        delay: delay.map(Duration),
        idempotency_key,
        labels: Some(labels),
        ..Submission::default()
    };
    let run = session.client.post::<RunReference>(&["jobs", &job, "runs"], &body).await?;
    show_or_follow(session, run, wait).await
}

/// Gives the text for `jobParameter`, and the typed values.
async fn sort_parameters(
    session: &Session,
    job: &str,
    given: Vec<String>,
) -> anyhow::Result<(Option<String>, Option<BTreeMap<String, Value>>)> {
    let mut is_typed = given.iter().any(|text| text.contains('='));
    if is_typed {
        let job = session.client.get::<Value>(&["jobs", job], &[]).await?;
        is_typed = job["parameters"].as_object().is_some_and(|declared| !declared.is_empty());
    }
    let (pairs, mut texts): (Vec<_>, Vec<_>) =
        given.into_iter().partition(|text| is_typed && text.contains('='));
    ensure!(
        texts.len() <= 1,
        Usage("--parameter: may be repeated only as KEY=VALUE, for a job that has parameters".into())
    );
    Ok((texts.pop(), parse_parameters(&pairs)?))
}

pub(super) fn parse_parameters(pairs: &[String]) -> anyhow::Result<Option<BTreeMap<String, Value>>> {
    let mut values = BTreeMap::new();
    for pair in pairs {
        let (name, value) =
            pair.split_once('=').ok_or_else(|| Usage(format!("--parameter: write '{pair}' as KEY=VALUE")))?;
        ensure!(
            values.insert(name.to_owned(), value.into()).is_none(),
            Usage(format!("--parameter: '{name}' is given twice"))
        );
    }
    Ok((!values.is_empty()).then_some(values))
}

/// For a run that has just been made.
pub(super) async fn show_or_follow(
    session: &Session,
    run: Answer<RunReference>,
    wait: bool,
) -> anyhow::Result<()> {
    let (id, job) = (run.id.clone(), text(&run.job_name));
    if !wait {
        session.print(&run, || id);
        return Ok(());
    }
    eprintln!("Run {id} of job '{job}'");
    let to = if session.json { Destination::Errors } else { Destination::Output };
    // A repeated idempotency key may give only the id of a run that is long gone.
    let run = match Answer::of(run.json) {
        Ok(run) => run,
        Err(_) => session.client.get(&["runs", &id], &[]).await?,
    };
    let run = read_logs(
        &session.client,
        run,
        Reading { follows: true, shard: None, attempt: None, is_from_first: true, to },
    )
    .await?;
    session.print(&run, String::new);
    ensure!(run.state == "succeeded", describe(&run));
    eprintln!("Succeeded in {}", took(&run));
    Ok(())
}

fn local_time_or_date(text: &str) -> Result<i64, String> {
    parse_time_or_date(text, &system_zone_name(), Edge::Start)
}

pub async fn list(list: List, session: &Session) -> anyhow::Result<()> {
    let (job, state) = (list.job.or(list.job_flag).unwrap_or_default(), list.state.unwrap_or_default());
    let labels = list.label.iter().map(|label| ("label", label.as_str()));
    let (from, to) = (list.from.unwrap_or_default(), list.to.unwrap_or_default());
    let query: Vec<_> = [("job", job.as_str()), ("state", &state), ("from", &from), ("to", &to)]
        .into_iter()
        .chain(labels)
        .collect();
    let runs = session.client.list("runs", &query, list.limit as usize).await?;
    if runs.items.is_empty() && !job.is_empty() {
        session.client.get::<serde::de::IgnoredAny>(&["jobs", &job], &[]).await?;
    }
    session.print_table(&runs, "such runs", "ID JOB SCHEDULED TRIGGER STATE TOOK REASON", |run: &Run| {
        let times = if run.count == 1 { String::new() } else { format!(" ×{}", run.count) };
        let mut reason = text_or_dash(run.reason.as_ref().map(|reason| reason.message.as_str()));
        if let Some((end, _)) = reason.char_indices().nth(REASON_CHARACTERS) {
            reason.replace_range(end.., "…");
        }
        let Run { id, job_name, trigger, state, scheduled_at, .. } = run.clone();
        vec![id, job_name, local_time(scheduled_at), trigger, state + &times, took(run), reason]
    });
    if runs.partial && !session.json {
        eprintln!("Older runs may be missing: the history cannot be read, or each scheduler has its own.");
    }
    Ok(())
}

pub async fn logs(logs: Logs, session: &Session) -> anyhow::Result<()> {
    let Logs { target, follow, shard, attempt, grep, since } = logs;
    if let Some(text) = grep {
        return super::log_search::grep(session, &target, &text, since.as_deref()).await;
    }
    let client = &session.client;
    let run = match client.find(&["runs", &target]).await? {
        Some(run) => run,
        None => client.get(&["runs", &latest_with_output(session, &target, follow).await?], &[]).await?,
    };
    let to = if session.json { Destination::JsonLines } else { Destination::Output };
    let run =
        read_logs(client, run, Reading { follows: follow, shard, attempt, is_from_first: false, to }).await?;
    if run.started_at.is_none() {
        eprintln!("There is no output: {}", describe(&run));
    }
    Ok(())
}

pub(super) fn describe(run: &Run) -> String {
    let why = run.reason.as_ref().map_or(String::new(), |reason| format!(": {}", reason.message));
    let verb = match run.state.as_str() {
        "succeeded" | "failed" => "",
        _ if run.ended_at.is_none() => "is ",
        _ => "was ",
    };
    text(&format!("run {} {verb}{}{why}", run.id, run.state))
}

async fn latest_with_output(session: &Session, job: &str, may_wait: bool) -> anyhow::Result<String> {
    let mut started = Vec::new();
    for state in ["running", "blocked", "succeeded", "failed", "cancelled"] {
        let page = session.client.list::<Run>("runs", &[("job", job), ("state", state)], 20).await?;
        started.extend(page.body.items.into_iter().filter(|run| run.started_at.is_some()));
    }
    let mut found = started.into_iter().max_by_key(|run| (run.ended_at.is_none(), run.started_at));
    if found.is_none() && may_wait {
        found =
            session.client.list("runs", &[("job", job), ("state", "pending")], 1000).await?.body.items.pop();
    }
    match found {
        Some(run) => Ok(run.id),
        None => bail!(Refused(
            StatusCode::NOT_FOUND,
            format!("'{job}' is neither a run nor a job that has started one")
        )),
    }
}

fn took(run: &Run) -> String {
    let Some(Time(start)) = run.started_at else { return "-".to_owned() };
    let end = run.ended_at.map_or_else(now_millis, |Time(end)| end);
    length((end - start).max(0))
}
