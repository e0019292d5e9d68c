//! The commands that call a scheduler. With `--json` each prints what the API answered.

mod agents;
mod apply;
pub mod crontab;
mod delete;
mod deploy;
mod export;
mod follow;
mod jobs;
mod log_search;
mod login;
mod manifest_file;
mod origins;
pub mod output;
mod packing;
mod runs;
mod secrets;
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
    /// Store the groups, resources, apps, jobs and alert rules of YAML or JSON files, all or none
    Apply(With<apply::Apply>),
    /// Print them as YAML that `apply` takes
    Export(With<export::Export>),
    /// Delete some of them. A job's unfinished runs are cancelled, and its history stays
    Delete(With<delete::Delete>),
    /// Pack a folder, upload it and publish it as an app
    Deploy(With<deploy::Deploy>),
    /// List jobs, with how each last ended
    Jobs(With<jobs::List>),
    /// Say why a job is not running now
    Explain(With<jobs::Explain>),
    /// Let jobs run again
    Enable(With<jobs::Names>),
    /// Start no more runs of jobs
    Disable(With<jobs::Names>),
    /// Ask for a run of a job
    Run(With<runs::Submit>),
    /// List runs, the latest first
    Runs(With<runs::List>),
    /// Print the output of a run, or of a job's latest
    Logs(With<runs::Logs>),
    /// Stop runs
    Cancel(With<runs::Cancel>),
    /// Show what jobs use beside what they ask for, and suggest a size
    Usage(With<usage::Show>),
    /// List the counted resources, with their holders
    Resources(With<usage::Resources>),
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
            Command::Jobs(with) => with.run(jobs::list).await,
            Command::Explain(with) => with.run(jobs::explain).await,
            Command::Enable(with) => {
                with.run(async |names, session| jobs::switch(names, session, "enable").await).await
            }
            Command::Disable(with) => {
                with.run(async |names, session| jobs::switch(names, session, "disable").await).await
            }
            Command::Run(with) => with.run(runs::submit).await,
            Command::Runs(with) => with.run(runs::list).await,
            Command::Logs(with) => with.run(runs::logs).await,
            Command::Cancel(with) => with.run(runs::cancel).await,
            Command::Usage(with) => with.run(usage::show).await,
            Command::Resources(with) => with.run(usage::resources).await,
            Command::Agents(with) => with.run(agents::list).await,
            Command::Drain(with) => with.run(agents::drain).await,
            Command::Secret(command) => secrets::run(command).await,
        }
    })?)
}
