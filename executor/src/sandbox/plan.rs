//! What the agent tells the helper.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// Where a job finds its app and its `TMPDIR`. They are the same in every attempt, so a `setup` may write them down.
pub const APP_FOLDER: &str = "/belfry/app";
pub const TEMP_FOLDER: &str = "/belfry/tmp";

#[derive(Default, Serialize, Deserialize)]
pub struct Plan {
    /// The attempt's own, which only the agent can enter. All that the job writes outside its `mounts` ends up here.
    pub folder: PathBuf,
    /// Without one, the job sees the machine's system folders.
    pub container: Option<Container>,
    pub app: Option<AppView>,
    pub mounts: Vec<Bind>,
    /// Each mount's source must be within one of these, once all links are followed.
    pub allowed_mounts: Vec<PathBuf>,
    /// Not shown even where a system folder or a mount has them.
    pub private_paths: Vec<PathBuf>,
    pub devices: Vec<PathBuf>,
    pub no_network: bool,
    /// Where the agent listens for workers.
    pub worker_socket: Option<SocketAddr>,
    /// `None` for the agent's own.
    pub user: Option<User>,
    pub argv: Vec<String>,
    pub environment: BTreeMap<String, String>,
    /// As the job sees it.
    pub work_dir: PathBuf,
    pub check: Option<Check>,
}

/// A health check's command.
#[derive(Serialize, Deserialize)]
pub struct Check {
    pub argv: Vec<String>,
    pub timeout_ms: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Container {
    pub runtime: PathBuf,
    /// The topmost first.
    pub layers: Vec<PathBuf>,
    /// Whether set-user-id programs work, as in Docker.
    pub may_gain_privileges: bool,
}

#[derive(Serialize, Deserialize)]
pub struct AppView {
    pub root: PathBuf,
    /// For its `setup`. Otherwise the job's changes are its own.
    pub keeps_writes: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Bind {
    pub source: PathBuf,
    pub target: PathBuf,
    pub is_read_only: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

impl Plan {
    /// Unless it is the image's choice, which says nothing of this machine.
    pub(super) fn user_of_machine(&self) -> Option<&User> {
        self.user.as_ref().filter(|_| self.container.as_ref().is_none_or(|own| !own.may_gain_privileges))
    }
    /// [`TEMP_FOLDER`], as the agent sees it.
    pub fn temp_dir(&self) -> PathBuf {
        self.folder.join("tmp")
    }
}
