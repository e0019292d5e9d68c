//! The flags by which a command finds a scheduler's settings.

use std::path::PathBuf;

use belfry_scheduler::{Settings, SettingsSources};

use crate::Failure;

#[derive(clap::Args)]
pub struct SettingsArguments {
    /// Read this properties file instead of those in conf/
    #[arg(long, value_name = "FILE")]
    conf: Option<PathBuf>,
    /// Give a setting; it beats the files and the environment
    #[arg(long = "set", value_name = "KEY=VALUE")]
    pub overrides: Vec<String>,
}

impl SettingsArguments {
    pub fn load(self) -> Result<Settings, Failure> {
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        let sources = SettingsSources {
            conf_file: self.conf,
            overrides: self.overrides,
            environment: variables.collect(),
        };
        Settings::load(&sources).map_err(Failure::Usage)
    }
}
