//! The `belfry` command.

mod agent;
mod client;
mod commands;
mod cron;
mod demo;
mod failure;
mod lite;
mod logging;
#[cfg(test)]
mod manual;
mod record;
mod scheduler;
mod settings;
mod simulate;
mod transfer;

use std::mem::ManuallyDrop;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use tokio::runtime::Runtime;

use failure::Failure;

/// With the C library's, half of a busy scheduler's core went to allocating.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A resource-aware job scheduler.
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit codes: 1 failed, 2 bad input, 3 not found, 4 not allowed, 5 no scheduler answers."
)]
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
    #[command(flatten)]
    Client(commands::Command),
    /// Run and manage jobs that need only ZooKeeper, as ElasticJob-Lite's do
    Lite(lite::Arguments),
    /// Print the next times of a cron expression
    Cron(cron::Arguments),
    /// Replay a job log through the scheduler's policy, and print how long the jobs would have waited
    Simulate(simulate::Arguments),
    /// Run a command here, and record it as a run of a job
    Record(record::Arguments),
    /// Write the store and the history to a file
    Backup(transfer::BackupArguments),
    /// Fill any store and history from a backup; the schedulers must be stopped
    Restore(transfer::RestoreArguments),
    /// Read the apps and jobs of ElasticJob-Cloud or Lite from its ZooKeeper, or the jobs of a crontab
    Import(transfer::ImportArguments),
    /// Print the script that completes these commands in a shell
    Completions {
        /// Which shell
        shell: clap_complete::Shell,
    },
    /// What an agent starts to watch over its exclusive attempts
    #[command(hide = true)]
    Watchdog { data_dir: std::path::PathBuf },
}

fn main() -> ExitCode {
    // Each start of a sandbox waits for this, so it comes before the arguments are parsed.
    if std::env::args_os().next().is_some_and(|name| name == belfry_executor::SANDBOX_HELPER) {
        belfry_executor::run_sandbox_helper();
    }
    let command = Cli::parse().command;
    // These two are told how.
    if !matches!(command, Command::Scheduler(_) | Command::Agent(_)) {
        logging::start(Default::default());
    }
    let outcome = match command {
        Command::Scheduler(arguments) => scheduler::run(arguments),
        Command::Simulate(arguments) => simulate::run(arguments),
        Command::Client(command) => commands::run(command),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "belfry", &mut script);
            commands::output::write(&script);
            Ok(())
        }
        Command::Agent(arguments) => agent::run(arguments),
        Command::Executor => serve_as_agent(belfry_executor::run_executor()).map_err(Failure::Other),
        Command::Lite(arguments) => lite::run(arguments),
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
    let Err((error, code)) = outcome.map_err(Failure::into_error_and_code) else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::from(code)
}

fn serve(server: impl Future<Output = anyhow::Result<()>> + Send + 'static) -> anyhow::Result<()> {
    // It lasts until the process ends: the core's and the history's threads may be using it, and would panic.
    let runtime = ManuallyDrop::new(runtime()?);
    runtime.block_on(runtime.spawn(server))?
}

/// An agent's cores are its jobs', and handing each small step to another thread would cost more than the step.
fn serve_as_agent(server: impl Future<Output = anyhow::Result<()>> + Send + 'static) -> anyhow::Result<()> {
    let runtime = runtime_of(cores() / 4)?;
    let outcome = runtime.block_on(runtime.spawn(server));
    // Without waiting for downloads or other work that it left.
    runtime.shutdown_background();
    outcome?
}

/// For a client, which must not then wait for a read of its input.
fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_background();
    outcome
}

fn runtime() -> anyhow::Result<Runtime> {
    runtime_of(cores())
}

fn runtime_of(threads: usize) -> anyhow::Result<Runtime> {
    // More threads would only cost memory: the work is in the core's thread and in the jobs.
    Ok(tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads.clamp(1, 8))
        .enable_all()
        .build()?)
}

fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
