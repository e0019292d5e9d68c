//! Belfry's scheduler. `core` makes every decision, `driver` commits them and then acts, and the other
//! modules connect the two to storage, agents and clients. See `docs/architecture.md`.

mod api;
mod artifacts;
mod core;
mod delivery;
mod driver;
mod election;
mod files;
mod forecasts;
mod history;
mod logging;
mod payloads;
mod peer;
mod providers;
mod replay;
mod service;
mod settings;
mod signals;
mod sqlite;
mod storage;
mod store;
mod tls;
mod transfer;
mod zookeeper;

pub use api::{Findings, check_manifest, manifest_schema};
pub use logging::Logging;
pub use replay::{JobLog, Replay, Schedule};
pub use service::{Scheduler, start};
pub use settings::{Settings, SettingsSources};
pub use signals::StopSignals;
pub use store::Unusable;
pub use transfer::{
    Contents, ImportOptions, ImportReport, RestoreOptions, backup, import, restore, restore_history_only,
};

/// For the benchmarks, which drive these without the rest.
#[doc(hidden)]
pub mod measured {
    pub use crate::core::{
        AgentTimeout, ArchiveBatch, Config, Core, Due, Effect, Horizon, LinkId, Now, RunWithShards,
        Submission,
    };
    pub use crate::forecasts::on_two_threads;
    pub use crate::history::{History, HistoryReads, SqliteHistory};
}
