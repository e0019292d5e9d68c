//! `belfry usage` and `resources`.

use anyhow::Context;
use belfry_api::cluster::Amounts;
use belfry_api::resource::Resource;
use belfry_api::usage::{JobUsage, Spread};
use reqwest::{Method, RequestBuilder, header};
use serde_json::{Value, json};

use super::Session;
use super::output::{joined, length, table, text};
use crate::client::Answer;

#[derive(clap::Args)]
pub struct Show {
    /// Only this job, in full [default: all that have been measured, those that waste most first]
    job: Option<String>,
    /// Give the job the suggested cpuCount and memoryMB
    #[arg(long, requires = "job")]
    apply: bool,
}

#[derive(clap::Args)]
pub struct Resources {}

pub async fn show(Show { job, apply }: Show, session: &Session) -> anyhow::Result<()> {
    let Some(name) = job else { return list(session).await };
    let usage = session.client.get::<JobUsage>(&["jobs", &name, "usage"], &[]).await?;
    if apply {
        return apply_suggestion(&usage, session).await;
    }
    session.print(&usage, || describe(&usage));
    Ok(())
}

pub async fn resources(_: Resources, session: &Session) -> anyhow::Result<()> {
    let resources = session.client.list("resources", &[], usize::MAX).await?;
    session.print_table(&resources, "resources", "NAME USED COUNT HOLDERS", |resource: &Resource| {
        let jobs = std::collections::BTreeSet::from_iter(
            resource.holders.iter().flatten().map(|holder| holder.job_name.clone()),
        );
        vec![
            resource.name.clone().unwrap_or_default(),
            resource.used.unwrap_or(0).to_string(),
            resource.count.unwrap_or(0).to_string(),
            match jobs.is_empty() && resource.used > Some(0) {
                true => "(other work)".to_owned(),
                false => joined(&Vec::from_iter(jobs)),
            },
        ]
    });
    Ok(())
}

async fn list(session: &Session) -> anyhow::Result<()> {
    let jobs = session.client.list("usage", &[], usize::MAX).await?;
    let headings = "JOB SAMPLES DURATION CPU-ASKED CPU-USED MB-ASKED MB-USED SUGGESTED";
    session.print_table(&jobs, "jobs that have been measured", headings, |usage: &JobUsage| {
        let or_dash = |shown: Option<String>| shown.unwrap_or_else(|| "-".to_owned());
        vec![
            usage.job_name.clone(),
            usage.samples.to_string(),
            or_dash(usage.duration_ms.map(|own| length(own.p50 as i64))),
            usage.asked.cpu_count.to_string(),
            or_dash(usage.cpu_count.map(|own| own.p95.to_string())),
            (usage.asked.memory_mb.0 + usage.app_memory_mb).to_string(),
            or_dash(usage.memory_mb.map(|own| own.max.to_string())),
            if usage.auto_size { "autoSize".to_owned() } else { or_dash(usage.suggested.as_ref().map(size)) },
        ]
    });
    Ok(())
}

fn describe(usage: &JobUsage) -> String {
    let name = text(&usage.job_name);
    if usage.samples == 0 {
        return format!("No attempt of job '{name}' has ended yet.");
    }
    let row = |what: &str, asked: String, spread: Option<Spread>, show: fn(f64) -> String| {
        let Spread { p50, p95, max } = spread?;
        Some(vec![what.to_owned(), asked, show(p50), show(p95), show(max)])
    };
    let memory_mb = usage.asked.memory_mb.0 + usage.app_memory_mb;
    let rows = [
        row("duration", "-".to_owned(), usage.duration_ms, |millis| length(millis as i64)),
        row("CPUs", usage.asked.cpu_count.to_string(), usage.cpu_count, |cpus| cpus.to_string()),
        row("memory", format!("{memory_mb} MB"), usage.memory_mb, |size| format!("{size} MB")),
    ];
    let mut lines =
        vec![table("figures", "WHAT ASKED P50 P95 MAX", rows.into_iter().flatten()), String::new()];
    lines.push(format!("From {} attempt{}.", usage.samples, if usage.samples == 1 { "" } else { "s" }));
    lines.extend(
        (usage.app_memory_mb > 0)
            .then(|| format!("Its app adds {} MB to what the job asks for.", usage.app_memory_mb)),
    );
    lines.extend(usage.suggested.as_ref().map(|suggested| match usage.auto_size {
        true => format!("autoSize gives it {}.", size(&usage.asked)),
        false if size(suggested) == size(&usage.asked) => "It asks for what is suggested.".to_owned(),
        false => format!("Suggested: {}. Add --apply to set that.", size(suggested)),
    }));
    if usage.suggested.is_none() && usage.memory_mb.is_some() {
        lines.push("There is no suggestion, since they all failed.".to_owned());
    }
    lines.join("\n")
}

/// The job stays plain JSON, so that no field of a newer scheduler is dropped.
async fn apply_suggestion(usage: &JobUsage, session: &Session) -> anyhow::Result<()> {
    let (name, path) = (text(&usage.job_name), ["jobs", &usage.job_name]);
    anyhow::ensure!(!usage.auto_size, "job '{name}' has autoSize, which follows the suggestion by itself");
    let suggested = usage.suggested.as_ref().with_context(|| {
        format!("job '{name}' has no suggestion yet: that takes a measured attempt that did not fail")
    })?;
    let mut job = session.client.get::<Value>(&path, &[]).await?.body;
    job["cpuCount"] = json!(suggested.cpu_count);
    job["memoryMB"] = json!(suggested.memory_mb);
    let fill = |request: RequestBuilder| {
        Ok(request.header(header::IF_MATCH, job["revision"].to_string()).json(&job))
    };
    let stored = Answer::<Value>::read(session.client.send(Method::PUT, &path, &[], fill).await?).await?;
    for message in
        stored["warnings"].as_array().into_iter().flatten().filter_map(|own| own["message"].as_str())
    {
        eprintln!("warning: job '{name}': {}", text(message));
    }
    session.print(&stored, || format!("job/{name} now asks for {}", size(suggested)));
    Ok(())
}

fn size(amounts: &Amounts) -> String {
    format!("{} CPU, {} MB", amounts.cpu_count, amounts.memory_mb.0)
}
