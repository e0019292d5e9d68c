//! `belfry scheduler`.

use std::path::PathBuf;

use belfry_scheduler::{Settings, SettingsSources};

use crate::{Failure, demo, serve};

#[derive(clap::Args)]
pub struct Arguments {
    /// Read this properties file instead of those in conf/
    #[arg(long, value_name = "FILE")]
    conf: Option<PathBuf>,
    /// Give a setting; it beats the files and the environment
    #[arg(long = "set", value_name = "KEY=VALUE")]
    settings: Vec<String>,
    /// Publish an example app, and show its shards running
    #[arg(long)]
    demo: bool,
}

pub fn run(arguments: Arguments) -> Result<(), Failure> {
    let variables = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let mut sources = SettingsSources {
        conf_file: arguments.conf,
        overrides: arguments.settings,
        environment: variables.collect(),
    };
    // The example must not go on firing in the real data folder, so it gets one of its own.
    let demo_folder = arguments.demo.then(demo::make_folder).transpose()?;
    if let Some(folder) = &demo_folder {
        sources.overrides.insert(0, format!("data_dir={}", folder.path().join("data").display()));
    }
    let settings = Settings::load(&sources).map_err(Failure::Usage)?;
    Ok(serve(async move {
        let scheduler = belfry_scheduler::start(settings).await?;
        if let Some(folder) = &demo_folder {
            let (url, token) = (scheduler.local_url().to_owned(), scheduler.admin_token()?);
            tokio::spawn(demo::run(url, token, folder.path().to_owned()));
        }
        scheduler.run().await
    })?)
}
