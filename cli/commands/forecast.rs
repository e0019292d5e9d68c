//! `belfry forecast`.

use std::path::PathBuf;

use anyhow::ensure;
use belfry_api::forecast::{Forecast, ForecastRequest, ForecastRun, SupposedAgents};
use belfry_api::values::{Duration, Time};
use belfry_common::proto::job_spec::FinishBy;
use belfry_common::schedule::{Edge, parse_time_or_date, system_zone_name};
use belfry_common::time::{now_millis, parse_duration_ms};

use super::Session;
use super::manifest_file::read_manifests;
use super::output::{local_time, spinner, table, text};
use crate::failure::Usage;

#[derive(clap::Args)]
pub struct Ask {
    /// How far to look [default: 24h]
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_duration_ms)]
    length: Option<u64>,
    /// Up to when, such as 06:00 or "2027-01-31 06:00" in this machine's zone
    #[arg(long, value_name = "TIME", conflicts_with = "length")]
    until: Option<String>,
    /// Suppose more agents, such as count=2,cpuCount=8,memoryMB=16384,zone=east; other keys are labels; may be repeated
    #[arg(long, value_name = "KEY=VALUE,...", value_parser = parse_agents)]
    add_agents: Vec<SupposedAgents>,
    /// Suppose that these agents are drained
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    remove_agents: Vec<String>,
    /// Suppose that the jobs of this file or folder are stored; may be repeated
    #[arg(long, short, value_name = "FILE")]
    file: Vec<PathBuf>,
    /// How many runs to list, beside those that will be late
    #[arg(long, short = 'n', value_name = "N", default_value_t = 50)]
    limit: usize,
}

pub async fn forecast(ask: Ask, session: &Session) -> anyhow::Result<()> {
    let until = ask.until.as_deref().map(parse_until).transpose();
    for kind in &ask.add_agents {
        let labels = Vec::from_iter(
            kind.labels.iter().flatten().map(|(key, value)| format!(", with the label {key}={value}")),
        )
        .concat();
        eprintln!(
            "Supposing {} more of {} CPU and {} MiB{}.",
            kind.count.unwrap_or(1),
            kind.cpu_count,
            kind.memory_mb,
            text(&labels)
        );
    }
    let mut jobs = None;
    if !ask.file.is_empty() {
        let (manifest, _) = read_manifests(&ask.file, false)?;
        for list in
            manifest.as_object().into_iter().flat_map(|lists| lists.keys()).filter(|list| *list != "jobs")
        {
            eprintln!("warning: the {list} of the files are left out, since a forecast supposes only jobs");
        }
        jobs = manifest["jobs"].as_array().cloned();
    }
    let request = ForecastRequest {
        length: ask.length.map(Duration),
        until: until.map_err(|problem| Usage(format!("--until: {problem}")))?.map(Time),
        add_agents: Some(ask.add_agents),
        remove_agents: Some(ask.remove_agents),
        jobs,
    };
    let bar = spinner("forecasting");
    let made = session.client.post::<Forecast>(&["forecast"], &request).await?;
    drop(bar);
    session.print(&made, || timeline(&made, ask.limit));
    let late = made.items.iter().filter(|run| run.late).count();
    ensure!(late == 0, "{late} run{} will be late", if late == 1 { "" } else { "s" });
    Ok(())
}

fn parse_until(text: &str) -> Result<i64, String> {
    let zone = system_zone_name();
    let time_of_day = FinishBy::parse(text).ok().filter(|own| matches!(own, FinishBy::FinishAtMinute(_)));
    time_of_day
        .and_then(|own| own.due(now_millis(), &zone))
        .map_or_else(|| parse_time_or_date(text, &zone, Edge::End), Ok)
}

fn timeline(made: &Forecast, limit: usize) -> String {
    let mut runs = Vec::from_iter(&made.items);
    runs.sort_by_key(|run| run.starts_at.unwrap_or(run.scheduled_at));
    let late = runs.iter().skip(limit).filter(|run| run.late);
    let shown = Vec::from_iter(runs.iter().take(limit).chain(late).map(|run| row(run)));
    let (hidden, mut lines) = (
        runs.len() - shown.len(),
        vec![table("runs to come", "JOB STARTS ENDS AT-WORST FINISH-BY NOTE", shown.into_iter())],
    );
    lines.push(format!(
        "Up to {}, in {}. Later deadlines are not judged.",
        local_time(made.until),
        system_zone_name()
    ));
    lines.extend((hidden > 0).then(|| format!("{hidden} more runs are not listed; raise --limit for them.")));
    lines.extend(
        made.cut.then(|| "It ends there because there are too many runs to look further.".to_owned()),
    );
    if !made.unknown.is_empty() {
        lines.push(format!(
            "No estimate, and so taken to last a minute: {}. Give them an expectedDuration.",
            text(&made.unknown.join(", "))
        ));
    }
    lines.extend(made.assumptions.iter().map(|assumption| format!("Assumed: {assumption}")));
    lines.extend(made.accuracy.as_ref().map(|own| {
        format!(
            "For the last {} runs, the median error was {:.0}% of the time that remained.",
            own.runs,
            own.median_error * 100.0
        )
    }));
    lines.join("\n")
}

fn row(run: &ForecastRun) -> Vec<String> {
    let time = |time: Option<Time>| time.map_or("-".to_owned(), |time| local_time(time)[5..].to_owned());
    let goes_on = (run.state == "running").then(|| "still running at the end".to_owned());
    let skipped = (run.state == "skipped")
        .then(|| format!("skipped from {} ×{}", time(Some(run.scheduled_at)), run.count));
    let note = Vec::from_iter(
        [run.late.then(|| "LATE".to_owned()), skipped, goes_on, run.reason.clone()].into_iter().flatten(),
    );
    vec![
        run.job_name.clone(),
        time(run.starts_at),
        time(run.ends_at),
        time(run.pessimistic_ends_at),
        time(run.finish_by),
        note.join("; "),
    ]
}

fn parse_agents(text: &str) -> Result<SupposedAgents, String> {
    let mut labels =
        belfry_common::labels::parse_labels("it", text.split(',')).map_err(|error| error.to_string())?;
    let mut number = |name: &str| {
        labels
            .remove(name)
            .map(|text| text.parse::<f64>().map_err(|_| format!("{name} must be a number")))
            .transpose()
    };
    let (count, size) = (number("count")?, number("cpuCount")?.zip(number("memoryMB")?));
    let (cpu_count, memory_mb) =
        size.ok_or("give cpuCount and memoryMB, as in count=2,cpuCount=8,memoryMB=16384")?;
    Ok(SupposedAgents { count: count.map(|count| count as u32), cpu_count, memory_mb, labels: Some(labels) })
}
