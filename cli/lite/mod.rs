//! `belfry lite`: jobs that run inside applications. These commands call ZooKeeper, not a scheduler.

mod manage;
mod run;

use std::time::Duration;

use belfry_common::time::parse_duration;
use belfry_sdk::lite::{self, Registry, RegistryConfig};

use crate::Failure;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: Connection,
    /// Print JSON, for scripts
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Be one instance of the script or HTTP job in FILE
    Run(run::Arguments),
    #[command(flatten)]
    Manage(manage::Command),
}

#[derive(clap::Args)]
struct Connection {
    /// ZooKeeper, such as zk1:2181,zk2:2181
    #[arg(long, global = true, env = "BELFRY_LITE_ZK_SERVERS", value_name = "SERVERS")]
    zk: Option<String>,
    /// The node below which the jobs are
    #[arg(long, global = true, env = "BELFRY_LITE_NAMESPACE", value_name = "NS")]
    namespace: Option<String>,
    /// USER:PASSWORD for ZooKeeper
    #[arg(long, global = true, env = "BELFRY_LITE_ZK_DIGEST", hide_env_values = true)]
    digest: Option<String>,
    /// How long an instance may be silent before it loses its items
    #[arg(long, global = true, value_name = "DURATION", value_parser = parse_duration, default_value = "6s")]
    session_timeout: Duration,
    /// How long connecting may take
    #[arg(long, global = true, value_name = "DURATION", value_parser = parse_duration, default_value = "15s")]
    connection_timeout: Duration,
}

pub fn run(Arguments { command, connection, json }: Arguments) -> Result<(), Failure> {
    let outcome = match command {
        Command::Run(arguments) => run::run(arguments, &connection),
        Command::Manage(command) => manage::run(command, &connection, json),
    };
    outcome.map_err(|error| match error.downcast_ref() {
        Some(lite::Error::Invalid(_)) => Failure::Usage(error),
        Some(lite::Error::NotFound(_)) => Failure::NotFound(error),
        Some(lite::Error::Unavailable(_)) => Failure::Unavailable(error),
        _ => error.into(),
    })
}

impl Connection {
    fn open(&self) -> lite::Result<Registry> {
        self.open_in(self.namespace.as_deref().ok_or_else(|| missing("--namespace"))?)
    }

    fn open_in(&self, namespace: &str) -> lite::Result<Registry> {
        let mut config = RegistryConfig::new(self.zk.as_deref().ok_or_else(|| missing("--zk"))?, namespace);
        config.digest.clone_from(&self.digest);
        config.session_timeout = self.session_timeout;
        config.connection_timeout = self.connection_timeout;
        Registry::connect(config)
    }
}

fn missing(flag: &str) -> lite::Error {
    lite::Error::Invalid(format!("{flag} is required"))
}

fn read_config(file: &std::path::Path) -> anyhow::Result<lite::JobConfig> {
    let config = lite::JobConfig::from_yaml(&crate::commands::read_text(file)?);
    config.map_err(|error| anyhow::Error::from(error).context(file.display().to_string()))
}
