//! `belfry import --crontab`: a job for each line, which behaves as cron does where a job can.

mod naming;
mod schedule;
mod table;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::PathBuf;

use belfry_api::job::Job;
use belfry_api::manifest::Manifest;
use belfry_common::labels::{NAME_LABEL, check_labels};
use belfry_common::name::check_name;
use belfry_common::schedule::system_zone_name;
use belfry_common::text::decode_lossy;

use super::export::{as_yaml, tidy};
use super::manifest_file::read_bytes;
use super::origins::{Origin, Origins};
use super::{Session, apply, output};
use crate::client::{Client, Connection};
use crate::failure::Usage;
use table::{Entry, Options, Table};

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "From a crontab, into a running scheduler")]
pub struct Arguments {
    /// The crontab, or - for standard input
    #[arg(long, value_name = "FILE", conflicts_with_all = ["zk", "namespace", "conf", "overrides"])]
    pub crontab: Option<PathBuf>,
    /// Each line names a user, as in /etc/crontab and /etc/cron.d [default: told from the path]
    #[arg(long, requires = "crontab")]
    system: bool,
    /// Name the jobs for this host, and keep them to the agent of this name
    #[arg(long, requires = "crontab", value_name = "NAME")]
    host: Option<String>,
    /// Each job's memory, which is a hard limit
    #[arg(long, requires = "crontab", default_value_t = 256)]
    memory_mb: u64,
    /// Print the jobs as YAML to edit and apply, and store nothing
    #[arg(long, requires = "crontab")]
    print: bool,
    /// Print JSON, for scripts
    #[arg(long, requires = "crontab")]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

pub async fn import(arguments: Arguments, zone: Option<String>, dry_run: bool) -> anyhow::Result<()> {
    let Arguments { crontab, system, host, memory_mb, print, json, connection } = arguments;
    if let Some(host) = &host {
        let label = [(NAME_LABEL.to_owned(), host.clone())].into();
        check_name("--host", host)
            .and(check_labels("--host", &label))
            .map_err(|error| Usage(error.to_string()))?;
    }
    let path = crontab.unwrap_or_default();
    let absolute = std::path::absolute(&path)?;
    let is_system = system || absolute == *"/etc/crontab" || absolute.starts_with("/etc/cron.d");
    let has_host = host.is_some();
    let options = Options { is_system, memory_mb, host, zone: zone.unwrap_or_else(system_zone_name) };
    // Only a comment may have bytes that are not UTF-8, which the table checks.
    let mut table = Table::read(&decode_lossy(&read_bytes(&path)?), options).map_err(|problems| {
        let lines = Vec::from_iter(problems.iter().map(|problem| format!("{}: {problem}", path.display())));
        Usage(format!("nothing was imported:\n{}", lines.join("\n")))
    })?;
    if table.entries.is_empty() {
        table.warnings.push(format!("{} has no line that becomes a job", path.display()));
    }
    let client = connection.open().await;
    if let Ok(client) = &client
        && let Err(error) = compare_with_stored(&mut table, client, has_host).await
        && !print
    {
        return Err(error);
    }
    for warning in &table.warnings {
        eprintln!("warning: {}", output::text(warning));
    }
    let (mut jobs, mut origins) = (Vec::new(), Origins::default());
    for Entry { job, line, .. } in table.entries {
        let subjects = [
            format!("job '{}'", job.job_name.as_deref().unwrap_or_default()),
            format!("jobs[{}]", jobs.len()),
        ];
        origins.add(Origin {
            subjects,
            file: path.display().to_string(),
            line,
            field_lines: BTreeMap::new(),
        });
        jobs.push(job);
    }
    if print {
        let jobs = tidy::<Job>(serde_json::from_value(serde_json::to_value(&jobs)?)?, "jobName");
        let manifest = BTreeMap::from([("jobs", jobs)]);
        let yaml = as_yaml(&manifest)?;
        output::print(json, &manifest, || yaml);
        return Ok(());
    }
    let manifest = Manifest { jobs: Some(jobs), ..Manifest::default() };
    apply::send(
        &Session { client: client?, json },
        &manifest,
        &origins,
        apply::Options { dry_run, ..Default::default() },
    )
    .await
}

/// Keeps the names that release 0.1 gave, and warns where a line may be another host's job.
async fn compare_with_stored(table: &mut Table, client: &Client, has_host: bool) -> anyhow::Result<()> {
    let stored = client.list::<Job>("jobs", &[], usize::MAX).await?.body.items;
    let stored = BTreeMap::from_iter(stored.into_iter().filter_map(|job| Some((job.job_name.clone()?, job))));
    let mut known = 0;
    for Entry { job, line, hostless_names } in &mut table.entries {
        let Some((name, earlier)) = hostless_names.iter().find_map(|name| stored.get_key_value(name)) else {
            continue;
        };
        if has_host {
            table.warnings.push(format!(
                "line {line}: job '{name}' has the same command, from an import without --host; if it is this host's, delete it"
            ));
            continue;
        }
        // Release 0.1 left it out, and no agent may allow it yet.
        if let Some(user) = job.user.take_if(|_| earlier.user.is_none()) {
            table.warnings.push(format!(
                "line {line}: job '{name}' goes on without a user; to run it as {user}, set its user"
            ));
        }
        if (&earlier.cron, &earlier.env, &earlier.command, &earlier.user)
            != (&job.cron, &job.env, &job.command, &job.user)
        {
            table.warnings.push(format!(
                "line {line}: it replaces job '{name}', whose schedule, variables, command or user differ"
            ));
        }
        job.job_name = Some(name.clone());
        known += 1;
    }
    if known > 0 {
        table.warnings.push(format!(
            "{known} of its lines are jobs from an earlier import; if that was of another host's crontab, give each its --host"
        ));
    }
    Ok(())
}
