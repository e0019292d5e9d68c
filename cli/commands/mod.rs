//! The commands that call a scheduler. With `--json` each prints what the API answered.

mod agents;
mod apply;
mod backfill;
mod calendar;
mod cancel;
mod check;
mod cluster;
pub mod crontab;
mod delete;
mod deploy;
mod export;
mod follow;
mod forecast;
mod jobs;
mod log_search;
mod login;
mod manifest_file;
mod origins;
pub mod output;
mod packing;
mod repeats;
mod rollouts;
mod runs;
mod secrets;
mod services;
mod usage;

pub use manifest_file::read_text;

use crate::client::{Client, Connection};
use crate::{Failure, block_on};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Log in, and keep the token for later commands
    Login(With<login::Login>),
    /// End that login, and forget its token
    Logout,
    /// Store the groups, resources, calendars, apps, jobs and alert rules of YAML or JSON files, all or none
    Apply(With<apply::Apply>),
    /// Check such files without a scheduler, and print every error with its file and line
    Check(check::Check),
    /// Print the JSON Schema of such files, for an editor
    Schema,
    /// Print the stored definitions as YAML that `apply` takes
    Export(With<export::Export>),
    /// Delete some of them. A job's unfinished runs are cancelled, and its history stays
    Delete(With<delete::Delete>),
    /// Pack a folder, upload it and publish it as an app
    Deploy(With<deploy::Deploy>),
    /// List jobs, with how each last ended
    Jobs(With<jobs::List>),
    /// Say why a job is not running now
    Explain(With<jobs::Explain>),
    /// Say what will run when, or what would with other agents and jobs. Exit with 1 if anything will be late
    Forecast(With<forecast::Ask>),
    /// Let jobs run again
    Enable(With<jobs::Names>),
    /// Start no more runs of jobs
    Disable(With<jobs::Names>),
    /// List a service's replicas, with their ports and their health
    Endpoints(With<services::OfJob>),
    /// Show how the last change is reaching a job's shards, and compare its versions
    Rollout(With<rollouts::OfJob>),
    /// Give a job's new version to all its shards
    Promote(With<rollouts::OfJob>),
    /// Give up a job's new version, and bring the old one back
    Rollback(With<rollouts::OfJob>),
    /// List the instances of an application that run a pull job, with their shards
    Instances(With<services::OfJob>),
    /// Ask for a run of a job
    Run(With<runs::Submit>),
    /// List runs, the latest first
    Runs(With<runs::List>),
    /// Print the output of a run, or of a job's latest
    Logs(With<runs::Logs>),
    /// Stop runs
    Cancel(With<cancel::Cancel>),
    /// Run the past times of a job, or of a whole workflow
    Backfill(With<backfill::Fill>),
    /// Run the failed shards of a run again
    Retry(With<repeats::Retry>),
    /// Run all the shards of a run again
    Restart(With<repeats::Restart>),
    /// Let runs that wait for an approval start
    Approve(With<repeats::Decide>),
    /// Fail runs that wait for an approval
    Reject(With<repeats::Decide>),
    /// Show a calendar's holidays, or read them from an .ics file
    Calendar(With<calendar::Show>),
    /// Show what jobs use beside what they ask for, and suggest a size
    Usage(With<usage::Show>),
    /// List the counted resources, with their holders
    Resources(With<usage::Resources>),
    /// List the schedulers and say which leads, or end the pause after a restore
    Cluster(With<cluster::Arguments>),
    /// List agents, with their load
    Agents(With<agents::List>),
    /// Give an agent no more work
    Drain(With<agents::Drain>),
    /// Store, list or delete the secrets that jobs get in their environment
    #[command(subcommand)]
    Secret(secrets::Command),
}

#[derive(clap::Args)]
#[group(skip)]
pub struct With<T: clap::Args> {
    #[command(flatten)]
    own: T,
    /// Print JSON, for scripts
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

pub struct Session {
    client: Client,
    json: bool,
}

impl<T: clap::Args> With<T> {
    async fn run(self, command: impl AsyncFnOnce(T, &Session) -> anyhow::Result<()>) -> anyhow::Result<()> {
        command(self.own, &Session { client: self.connection.open().await?, json: self.json }).await
    }
}

pub fn run(command: Command) -> Result<(), Failure> {
    Ok(block_on(async {
        match command {
            Command::Login(with) => login::log_in(with.own, with.connection, with.json).await,
            Command::Logout => login::log_out().await,
            Command::Apply(with) => with.run(apply::apply).await,
            Command::Export(with) => with.run(export::export).await,
            Command::Delete(with) => with.run(delete::delete).await,
            Command::Deploy(with) => with.run(deploy::deploy).await,
            Command::Forecast(with) => with.run(forecast::forecast).await,
            Command::Jobs(with) => with.run(jobs::list).await,
            Command::Explain(with) => with.run(jobs::explain).await,
            Command::Enable(with) => {
                with.run(async |names, session| jobs::switch(names, session, "enable").await).await
            }
            Command::Disable(with) => {
                with.run(async |names, session| jobs::switch(names, session, "disable").await).await
            }
            Command::Endpoints(with) => with.run(services::endpoints).await,
            Command::Rollout(with) => with.run(rollouts::show).await,
            Command::Promote(with) => {
                with.run(async |job, session| rollouts::decide(job, session, "promote").await).await
            }
            Command::Rollback(with) => {
                with.run(async |job, session| rollouts::decide(job, session, "rollback").await).await
            }
            Command::Instances(with) => with.run(services::instances).await,
            Command::Run(with) => with.run(runs::submit).await,
            Command::Runs(with) => with.run(runs::list).await,
            Command::Logs(with) => with.run(runs::logs).await,
            Command::Cancel(with) => with.run(cancel::cancel).await,
            Command::Check(files) => check::check(files),
            Command::Schema => check::print_schema(),
            Command::Backfill(with) => with.run(backfill::backfill).await,
            Command::Retry(with) => with.run(repeats::retry).await,
            Command::Restart(with) => with.run(repeats::restart).await,
            Command::Approve(with) => {
                with.run(async |runs, session| repeats::decide(runs, session, "approve").await).await
            }
            Command::Reject(with) => {
                with.run(async |runs, session| repeats::decide(runs, session, "reject").await).await
            }
            Command::Calendar(with) => with.run(calendar::show).await,
            Command::Usage(with) => with.run(usage::show).await,
            Command::Resources(with) => with.run(usage::resources).await,
            Command::Cluster(with) => with.run(cluster::run).await,
            Command::Agents(with) => with.run(agents::list).await,
            Command::Drain(with) => with.run(agents::drain).await,
            Command::Secret(command) => secrets::run(command).await,
        }
    })?)
}
