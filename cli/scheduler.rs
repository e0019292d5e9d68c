//! `belfry scheduler`.

use crate::settings::SettingsArguments;
use crate::{Failure, demo, serve};

/// The example must not go on firing in a real store, so the demo runs alone in a folder of its own.
const DEMO_SETTINGS: [&str; 9] = [
    "log_level=warn",
    "election=",
    "election_timeout=",
    "zk_servers=",
    "mesos_url=",
    "nomad_url=",
    "state_store=",
    "event_trace_rdb_url=",
    "local_agent=true",
];

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    settings: SettingsArguments,
    /// Publish an example app, and show its shards running
    #[arg(long)]
    demo: bool,
}

pub fn run(mut arguments: Arguments) -> Result<(), Failure> {
    let demo_folder = arguments.demo.then(demo::make_folder).transpose()?;
    if let Some(folder) = &demo_folder {
        let data_dir = format!("data_dir={}", folder.path().join("data").display());
        arguments
            .settings
            .overrides
            .splice(0..0, DEMO_SETTINGS.map(str::to_owned).into_iter().chain([data_dir]));
    }
    let settings = arguments.settings.load()?;
    crate::logging::start(settings.logging);
    Ok(serve(async move {
        let scheduler = belfry_scheduler::start(settings).await?;
        if let Some(folder) = &demo_folder {
            let (url, token) = (scheduler.local_url().to_owned(), scheduler.admin_token().await?);
            tokio::spawn(demo::run(url, token, folder.path().to_owned()));
        }
        scheduler.run().await
    })?)
}
