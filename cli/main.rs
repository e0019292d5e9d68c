//! The `belfry` command.

mod agent;
mod client;
mod cron;
mod demo;
mod record;
mod scheduler;
mod settings;
mod transfer;

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

/// A resource-aware job scheduler.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a scheduler in the foreground
    Scheduler(scheduler::Arguments),
    /// Offer this machine to a scheduler
    Agent(agent::Arguments),
    /// What Mesos starts
    Executor,
    /// Print the next times of a cron expression
    Cron(cron::Arguments),
    /// Run a command here, and record it as a run of a job
    Record(record::Arguments),
    /// Write the store and the history to a file
    Backup(transfer::BackupArguments),
    /// Fill any store and history from a backup; the schedulers must be stopped
    Restore(transfer::RestoreArguments),
    /// Read the apps and jobs of ElasticJob-Cloud from its ZooKeeper; the schedulers must be stopped
    Import(transfer::ImportArguments),
    /// What an agent starts to watch over its exclusive attempts
    #[command(hide = true)]
    Watchdog { data_dir: std::path::PathBuf },
}

enum Failure {
    /// A mistake in what was typed or configured, which exits with 2 as clap's own errors do.
    Usage(anyhow::Error),
    Other(anyhow::Error),
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        let is_final = error.is::<belfry_scheduler::Unusable>() || error.is::<belfry_executor::WrongToken>();
        if is_final { Self::Usage(error) } else { Self::Other(error) }
    }
}

fn main() -> ExitCode {
    let command = Cli::parse().command;
    // An agent outlives its scheduler's terminal, so a log that cannot be written must not end it.
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .with_target(false)
        .log_internal_errors(false)
        .finish()
        // The libraries would report each try to reconnect, and we say what came of it.
        .with(Targets::new().with_default(LevelFilter::OFF).with_target("belfry", Level::INFO))
        .init();
    let outcome = match command {
        Command::Scheduler(arguments) => scheduler::run(arguments),
        Command::Agent(arguments) => agent::run(arguments),
        Command::Executor => serve(belfry_executor::run_executor()).map_err(Failure::Other),
        Command::Cron(arguments) => cron::run(&arguments),
        Command::Record(arguments) => match record::run(arguments) {
            Ok(code) => return code,
            Err(failure) => Err(failure),
        },
        Command::Backup(arguments) => transfer::backup(arguments),
        Command::Restore(arguments) => transfer::restore(arguments),
        Command::Import(arguments) => transfer::import(arguments),
        Command::Watchdog { data_dir } => belfry_executor::run_watchdog(&data_dir).map_err(Failure::Other),
    };
    let (error, code) = match outcome {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Failure::Usage(error)) => (error, 2),
        Err(Failure::Other(error)) => (error, 1),
    };
    eprintln!("error: {error:#}");
    ExitCode::from(code)
}

/// Runs a server to its end, without then waiting for downloads or other work that it left.
fn serve(server: impl Future<Output = anyhow::Result<()>> + Send + 'static) -> anyhow::Result<()> {
    let runtime = runtime()?;
    let outcome = runtime.block_on(runtime.spawn(server));
    runtime.shutdown_background();
    outcome?
}

fn runtime() -> anyhow::Result<tokio::runtime::Runtime> {
    // More threads would only cost memory: the work is in the core's thread and in the jobs.
    let threads = std::thread::available_parallelism().map_or(1, |count| count.get().min(8));
    Ok(tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?)
}
