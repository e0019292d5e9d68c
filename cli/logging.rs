//! A process's own log, on standard error.

use std::io::IsTerminal;

use belfry_scheduler::Logging;
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

#[derive(clap::Args)]
pub struct Arguments {
    /// text or json
    #[arg(long, env = "BELFRY_LOG_FORMAT", value_name = "FORMAT", value_parser = Logging::parse_format, default_value = "text", action = clap::ArgAction::Set)]
    log_format: bool,
    /// error, warn, info or debug
    #[arg(long, env = "BELFRY_LOG_LEVEL", value_name = "LEVEL", value_parser = Logging::parse_level, default_value = "info")]
    log_level: Level,
}

impl Arguments {
    pub fn start(&self) {
        start(Logging { is_json: self.log_format, level: self.log_level });
    }
}

pub fn start(logging: Logging) {
    // An agent outlives its scheduler's terminal, so a log that cannot be written must not end it.
    let layer = || {
        tracing_subscriber::fmt::layer()
            .with_writer(std::io::stderr)
            .with_target(false)
            .log_internal_errors(false)
    };
    let lines = match logging.is_json {
        true => layer().json().flatten_event(true).boxed(),
        false => layer().with_ansi(std::io::stderr().is_terminal()).boxed(),
    };
    // The libraries would report each try to reconnect, and we say what came of it.
    let ours = Targets::new().with_default(LevelFilter::OFF).with_target("belfry", logging.level);
    tracing_subscriber::registry().with(lines).with(ours).init();
}
