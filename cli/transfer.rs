//! `belfry backup`, `belfry restore` and `belfry import`.

use std::path::PathBuf;

use anyhow::anyhow;
use belfry_scheduler::{ImportOptions, RestoreOptions};

use crate::settings::SettingsArguments;
use crate::{Failure, block_on, commands, runtime};

#[derive(clap::Args)]
pub struct BackupArguments {
    /// The file to write; it holds the cluster's keys
    file: PathBuf,
    #[command(flatten)]
    settings: SettingsArguments,
}

#[derive(clap::Args)]
pub struct RestoreArguments {
    /// A file from `belfry backup`
    file: PathBuf,
    /// Discard the apps, jobs and unfinished runs that the store has
    #[arg(long)]
    replace: bool,
    /// Do not start paused; for a backup that was taken with every scheduler stopped
    #[arg(long)]
    resume: bool,
    /// Add its finished runs to the history, and leave the store as it is
    #[arg(long, conflicts_with_all = ["replace", "resume"])]
    history_only: bool,
    #[command(flatten)]
    settings: SettingsArguments,
}

#[derive(clap::Args)]
pub struct ImportArguments {
    /// ElasticJob's ZooKeeper [default: zk_servers]
    #[arg(long, value_name = "SERVERS")]
    zk: Option<String>,
    /// ElasticJob's namespace [default: zk_namespace]
    #[arg(long, value_name = "NS")]
    namespace: Option<String>,
    /// Take the jobs of this ElasticJob-Lite namespace, as pull jobs
    #[arg(long, value_name = "NS", conflicts_with_all = ["namespace", "crontab"])]
    lite: Option<String>,
    /// With --lite: the time from which Belfry fires the jobs [default: at once]
    #[arg(long, value_name = "TIME", requires = "lite", conflicts_with_all = ["namespace", "crontab"])]
    start_at: Option<String>,
    /// The time zone in which ElasticJob or cron ran [default: this machine's]
    #[arg(long)]
    zone: Option<String>,
    /// Say what would be imported, and store nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    settings: SettingsArguments,
    #[command(flatten)]
    crontab: commands::crontab::Arguments,
}

pub fn backup(arguments: BackupArguments) -> Result<(), Failure> {
    let settings = arguments.settings.load()?;
    let contents = belfry_scheduler::backup(&settings, &arguments.file, runtime()?.handle())?;
    println!("Wrote {} from {} ({contents})", arguments.file.display(), settings.describe_store());
    Ok(())
}

pub fn restore(arguments: RestoreArguments) -> Result<(), Failure> {
    let (settings, runtime, file) = (arguments.settings.load()?, runtime()?, &arguments.file);
    if arguments.history_only {
        belfry_scheduler::restore_history_only(&settings, file, runtime.handle())?;
        println!("Added the finished runs of {} to the history", file.display());
        return Ok(());
    }
    let options = RestoreOptions { replace: arguments.replace, resume: arguments.resume };
    let contents = belfry_scheduler::restore(&settings, file, options, runtime.handle())?;
    println!("Restored {} into {} ({contents})", file.display(), settings.describe_store());
    if !options.resume {
        println!(
            "Belfry will start paused, since work done after the backup may repeat. To go on: belfry cluster --resume"
        );
    }
    Ok(())
}

pub fn import(arguments: ImportArguments) -> Result<(), Failure> {
    let ImportArguments { zk, namespace, lite, start_at, zone, dry_run, settings, crontab } = arguments;
    if crontab.crontab.is_some() {
        return Ok(block_on(commands::crontab::import(crontab, zone, dry_run))?);
    }
    let is_lite = lite.is_some();
    let options =
        ImportOptions { servers: zk, namespace: lite.or(namespace), zone, dry_run, is_lite, start_at };
    let report = belfry_scheduler::import(&settings.load()?, options, runtime()?.handle())?;
    for line in report.lines.iter() {
        println!("{line}");
    }
    for warning in report.warnings.iter() {
        eprintln!("warning: {warning}");
    }
    let kinds = if is_lite { "jobs" } else { "apps and jobs" };
    println!("{} {} {kinds}", if dry_run { "Would import" } else { "Imported" }, report.imported);
    match report.invalid {
        0 => Ok(()),
        invalid => Err(anyhow!("invalid entries were left out: {invalid}").into()),
    }
}
