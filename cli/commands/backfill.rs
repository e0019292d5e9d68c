//! `belfry backfill`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use belfry_api::job::{Upstream, Workflow, WorkflowJob};
use belfry_api::run::Run;
use belfry_api::submission::{Backfill, Backfilled};
use belfry_api::values::{Choice, Time};
use belfry_common::id::RunId;
use belfry_common::proto::Condition;
use belfry_common::schedule::format_local;
use belfry_common::time::format_time;

use super::Session;
use super::follow::with_retries;
use super::output::{progress, text};
use super::runs::{describe, parse_parameters};

const LOOK_AT_MOST_EVERY: Duration = Duration::from_millis(300);
/// A step gets its run a moment after its upstream has ended. One that has none by then will get none.
const SETTLING_TIME: Duration = Duration::from_secs(3);
const FAILURES_SHOWN: usize = 10;

#[derive(clap::Args)]
pub struct Fill {
    /// A job with a schedule, or a step, which stands for all the jobs that lead to it
    job: String,
    /// The first time, or a date in the zone of the schedule
    #[arg(long, value_name = "TIME")]
    from: String,
    /// The last time or date
    #[arg(long, value_name = "TIME")]
    to: String,
    /// Print the times, and run nothing
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
    /// How many of the times each job may run at once
    #[arg(long, value_name = "N")]
    parallel: Option<u32>,
    /// A value for one of the job's parameters; may be repeated
    #[arg(long, short, value_name = "KEY=VALUE")]
    parameter: Vec<String>,
    /// Show progress until the later steps have ended too, and exit with 0 only if all that should run succeed
    #[arg(long, short)]
    wait: bool,
}

pub async fn backfill(fill: Fill, session: &Session) -> anyhow::Result<()> {
    let Fill { job, from, to, dry_run, parallel, parameter, wait } = fill;
    // With a key, a call whose answer was lost can be made again.
    let idempotency_key = Some(format!("{:032x}", rand::random::<u128>()));
    let body = Backfill {
        from,
        to,
        dry_run: Some(dry_run),
        parallel,
        parameters: parse_parameters(&parameter)?,
        idempotency_key,
    };
    let path = ["jobs", &job, "backfill"];
    let post = async || session.client.post::<Backfilled>(&path, &body).await;
    let made = match post().await {
        Err(error) if error.is::<crate::client::Unavailable>() && wait => with_retries(post).await,
        outcome => outcome,
    }?;
    let zone = zone_of(session, &made.jobs[0]).await?;
    session.print(&made, || {
        let (count, jobs) = (made.times.len(), text(&made.jobs.join(", ")));
        let times = made.times.iter().filter(|_| dry_run).map(|time| in_zone(*time, &zone) + "\n");
        let verb = if dry_run { "Dry run: would backfill" } else { "Backfilling" };
        format!(
            "{}{verb} {count} time{} of {jobs}.",
            String::from_iter(times),
            if count == 1 { "" } else { "s" }
        )
    });
    let workflow = workflow_of(session, &job).await?;
    let jobs = steps_after(&made.jobs, &workflow, |step, found| {
        step.after.iter().all(|own| found.contains(&own.job))
    });
    let is_left_waiting = |step: &&WorkflowJob| {
        !jobs.contains(&step.job_name) && step.after.iter().any(|own| jobs.contains(&own.job))
    };
    if let Some(step) = workflow.jobs.iter().find(is_left_waiting) {
        eprintln!(
            "warning: job '{}' also waits for other jobs; backfill it by name to cover them all",
            text(&step.job_name)
        );
    }
    match made.items.iter().filter_map(|run| run.id.parse().ok()).min().filter(|_| wait) {
        Some(first) => follow(session, &workflow, &jobs, (&made.times, &zone), first).await,
        None => Ok(()),
    }
}

/// For a run that was restarted with all its later steps.
pub(super) async fn follow_steps_after(session: &Session, run: &Run) -> anyhow::Result<()> {
    let workflow = workflow_of(session, &run.job_name).await?;
    let own = std::slice::from_ref(&run.job_name);
    let jobs =
        steps_after(own, &workflow, |step, found| step.after.iter().any(|own| found.contains(&own.job)));
    let first = run.id.parse().ok().context("the run's id cannot be read")?;
    follow(session, &workflow, &jobs, (&[run.scheduled_at], &zone_of(session, &run.job_name).await?), first)
        .await
}

async fn workflow_of(session: &Session, job: &str) -> anyhow::Result<Workflow> {
    Ok(with_retries(async || session.client.get(&["jobs", job, "workflow"], &[]).await).await?.body)
}

async fn zone_of(session: &Session, job: &str) -> anyhow::Result<String> {
    let job =
        with_retries(async || session.client.get::<serde_json::Value>(&["jobs", job], &[]).await).await?;
    Ok(job["timeZone"].as_str().unwrap_or("UTC").to_owned())
}

fn in_zone(Time(time): Time, zone: &str) -> String {
    format_local(time, zone).map_or_else(|| format_time(time), |[_, local]| local)
}

/// Until the jobs' runs of these times, from the run `first` on, have ended.
async fn follow(
    session: &Session,
    workflow: &Workflow,
    jobs: &BTreeSet<String>,
    (times, zone): (&[Time], &str),
    first: RunId,
) -> anyhow::Result<()> {
    // A step that runs on a failure is meant to be skipped, and so are those after it.
    let on_failure = |own: &Upstream| own.on == Choice(Condition::Failed);
    let optional = steps_after(&[], workflow, |step, found| {
        step.after.iter().any(|own| on_failure(own) || found.contains(&own.job))
    });
    let name = |run: &Run| {
        format!("{} for {}: {}", text(&run.job_name), in_zone(run.scheduled_at, zone), describe(run))
    };
    let total = (jobs.len() * times.len()) as u64;
    let bar = progress("{spinner} [{bar:20}] {pos}/{len} runs, {elapsed}  {wide_msg}", total);
    let (mut busy_at, mut told) = (Instant::now(), BTreeSet::new());
    loop {
        let began = Instant::now();
        let runs = with_retries(async || latest_runs(session, jobs, times, first).await).await?;
        let (ended, unfinished): (Vec<_>, Vec<_>) = runs.iter().partition(|run| run.ended_at.is_some());
        let done = ended.iter().map(|run| run.count).sum::<u64>().min(total);
        let failed =
            Vec::from_iter(ended.iter().filter(|run| matches!(run.state.as_str(), "failed" | "cancelled")));
        let is_held = |run: &&&Run| {
            run.reason.as_ref().is_some_and(|why| ["approval", "waitFor"].contains(&why.code.as_str()))
        };
        let wait = unfinished.iter().find(is_held).map_or(String::new(), |run| format!("; {}", name(run)));
        bar.set_position(done);
        bar.set_message(format!("{} failed{wait}", failed.len()));
        // Where there is no terminal, each tenth is told once.
        if bar.is_hidden() && told.insert((done * 10 / total, wait.is_empty())) {
            eprintln!("{done} of {total} runs have ended, {} failed{wait}", failed.len());
        }
        if !unfinished.is_empty() {
            busy_at = Instant::now();
        } else if done == total || busy_at.elapsed() > SETTLING_TIME {
            bar.finish_and_clear();
            for run in failed.iter().take(FAILURES_SHOWN) {
                eprintln!("{}", name(run));
            }
            ensure!(failed.is_empty(), "{} of {total} runs failed or were cancelled", failed.len());
            let skipped = Vec::from_iter(
                ended.iter().filter(|run| run.state == "skipped" && !optional.contains(&run.job_name)),
            );
            if let Some(run) = skipped.first() {
                anyhow::bail!(name(run));
            }
            let succeeded = ended.iter().filter(|run| run.state == "succeeded").count() as u64;
            eprintln!("{succeeded} runs succeeded, and {} were skipped.", total - succeeded);
            return Ok(());
        }
        tokio::time::sleep(LOOK_AT_MOST_EVERY.max(began.elapsed() * 4)).await;
    }
}

/// The roots, and each step that `follows` from those that are found.
fn steps_after(
    roots: &[String],
    workflow: &Workflow,
    follows: impl Fn(&WorkflowJob, &BTreeSet<String>) -> bool,
) -> BTreeSet<String> {
    let mut found = BTreeSet::from_iter(roots.iter().cloned());
    loop {
        let count = found.len();
        for step in workflow.jobs.iter().filter(|step| !step.after.is_empty()) {
            if follows(step, &found) {
                found.insert(step.job_name.clone());
            }
        }
        if found.len() == count {
            return found;
        }
    }
}

/// The newest run of each job and time, among those made since the run `first`.
async fn latest_runs(
    session: &Session,
    jobs: &BTreeSet<String>,
    times: &[Time],
    first: RunId,
) -> anyhow::Result<Vec<Run>> {
    let [from, to] = [times[0], times[times.len() - 1]].map(|Time(time)| format_time(time));
    let mut latest = BTreeMap::new();
    for job in jobs {
        let query = [("job", job.as_str()), ("from", &from), ("to", &to)];
        for run in session.client.list::<Run>("runs", &query, usize::MAX).await?.body.items {
            if run.id.parse().is_ok_and(|id: RunId| id >= first)
                && times.binary_search(&run.scheduled_at).is_ok()
            {
                latest.entry((run.scheduled_at, job)).or_insert(run);
            }
        }
    }
    Ok(latest.into_values().collect())
}
