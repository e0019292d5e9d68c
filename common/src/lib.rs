//! What the scheduler and the executor share: the model, its validation, schedules and the protobuf
//! messages. Nothing here does I/O, apart from looking up time zones and reading the clock.

pub mod alert;
pub mod app;
pub mod capability;
pub mod command_line;
pub mod files;
pub mod group;
pub mod hash;
pub mod heartbeat;
pub mod http;
pub mod id;
pub mod image;
pub mod invalid;
pub mod job;
pub mod labels;
pub mod launch;
pub mod lenient;
pub mod mesos;
pub mod minutes;
pub mod mount;
pub mod name;
pub mod net;
pub mod outcome;
pub mod parameters;
pub mod ports;
pub mod props;
pub mod proto;
pub mod resources;
pub mod retry;
pub mod run;
pub mod schedule;
pub mod secret;
pub mod shard_parameters;
pub mod sharding;
pub mod text;
pub mod time;
pub mod usage;
pub mod uses;
pub mod worker_message;
pub mod yaml;

/// In an agent's folder: locked for as long as the agent lives.
pub const AGENT_LOCK_FILE: &str = "agent.lock";
/// The name of the first process of each sandbox and container. It lives for as long as any other there does.
pub const SANDBOX_INIT: &str = "belfry-init";
/// In a local agent's folder: its `LocalAssignment`.
pub const LOCAL_ASSIGNMENT_FILE: &str = "assignment";

/// Where a user's programs keep their data, given a way to read environment variables.
pub fn user_data_folder(variable: impl Fn(&str) -> Option<String>) -> Option<std::path::PathBuf> {
    let folder = |name| variable(name).map(std::path::PathBuf::from).filter(|path| path.is_absolute());
    folder("XDG_DATA_HOME").or_else(|| Some(folder("HOME")?.join(".local/share")))
}
