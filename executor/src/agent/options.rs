//! What an agent is told when it starts, and the folders that follow from it.

use std::fs;
use std::ops::RangeInclusive;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use belfry_common::LOCAL_ASSIGNMENT_FILE;
use belfry_common::labels::Labels;
use belfry_common::ports::parse_range;
use belfry_common::proto::{ExecutorHello, LocalAssignment};
use belfry_common::uses::Devices;
use prost::Message;
use sha2::{Digest, Sha256};

use crate::attempt::Permissions;
use crate::files::ensure_folder;

const WORK_FOLDER: &str = "belfry-work";
/// Where Belfry usually has its settings and data, and the machine its passwords and keys. A job that runs as root could read them.
const PRIVATE_PATHS: [&str; 12] = [
    "/etc/belfry",
    "/etc/gshadow",
    "/etc/gshadow-",
    "/etc/shadow",
    "/etc/shadow-",
    "/etc/ssh/ssh_host_ecdsa_key",
    "/etc/ssh/ssh_host_ed25519_key",
    "/etc/ssh/ssh_host_rsa_key",
    "/etc/ssl/private",
    "/opt/belfry/conf",
    "/var/lib/belfry",
    "/var/lib/belfry-agent",
];

#[derive(Clone, PartialEq)]
pub struct AgentOptions {
    pub name: String,
    pub data_dir: PathBuf,
    /// The schedulers' URLs.
    pub join: Vec<String>,
    pub token: String,
    /// What to trust for https, instead of the system's authorities.
    pub ca_file: Option<PathBuf>,
    pub labels: Labels,
    pub devices: Devices,
    /// Whom a job may ask to run as.
    pub allowed_users: Vec<String>,
    /// What a job may mount, with all that is below it.
    pub allowed_mounts: Vec<PathBuf>,
    /// What no sandbox may show, beside the agent's own folders.
    pub private_paths: Vec<PathBuf>,
    pub image_cache_mb: Option<u64>,
    /// Those that it gives to attempts.
    pub ports: Option<RangeInclusive<u16>>,
    pub cpu_milli: Option<u64>,
    pub memory_mb: Option<u64>,
    /// For apps and temporary folders.
    pub work_dir: Option<PathBuf>,
    pub cgroups: bool,
    /// How long a signal lets attempts finish before they are stopped.
    pub drain_timeout: Duration,
    pub supervisor: Supervisor,
}

/// Who started the agent, which decides when it ends by itself.
#[derive(Clone, PartialEq)]
pub enum Supervisor {
    /// It never does.
    Operator,
    /// It follows that scheduler's assignment. If that is the only one, it stops when told to by its leader.
    Scheduler { is_alone: bool },
    /// Nothing will take over its folder, so its attempts must die with it.
    Manager(Option<ExecutorHello>),
}

impl AgentOptions {
    /// Reads what the scheduler has left in the folder.
    pub fn local(data_dir: &Path) -> anyhow::Result<Self> {
        let path = data_dir.join(LOCAL_ASSIGNMENT_FILE);
        let bytes = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let assignment = LocalAssignment::decode(&bytes[..])?;
        // `data_dir` is closed to other users, so their work lives outside it.
        let outside = || {
            let digest = Sha256::digest(data_dir.as_os_str().as_encoded_bytes());
            format!(
                "/var/tmp/belfry-{}",
                digest[..6].iter().map(|byte| format!("{byte:02x}")).collect::<String>()
            )
        };
        Ok(Self {
            supervisor: Supervisor::Scheduler { is_alone: assignment.cluster_name.is_none() },
            name: assignment.cluster_name.unwrap_or_else(|| "local".to_owned()),
            ca_file: assignment.ca_file.map(PathBuf::from),
            labels: assignment.labels,
            allowed_users: assignment.allowed_users,
            allowed_mounts: assignment.allowed_mounts.into_iter().map(PathBuf::from).collect(),
            private_paths: assignment.private_paths.into_iter().map(PathBuf::from).collect(),
            image_cache_mb: assignment.image_cache_mb,
            ports: assignment.ports.as_deref().map(parse_range).transpose().map_err(anyhow::Error::msg)?,
            devices: assignment.devices.into_iter().map(|(name, ids)| (name, ids.items)).collect(),
            data_dir: data_dir.to_owned(),
            join: vec![assignment.url],
            token: assignment.token,
            cpu_milli: assignment.cpu_milli,
            memory_mb: assignment.memory_mb,
            work_dir: assignment.work_dir.or_else(|| assignment.other_user.then(outside)).map(PathBuf::from),
            cgroups: assignment.cgroups,
            drain_timeout: Duration::ZERO,
        })
    }

    pub(super) fn permissions(&self) -> Permissions {
        let own = [self.data_dir.clone(), self.work_dir.as_ref().unwrap_or(&self.data_dir).join(WORK_FOLDER)];
        // Those of a scheduler that is installed beside this agent.
        let settings = std::env::var_os("BELFRY_HOME").map(|home| Path::new(&home).join("conf"));
        let private_paths = PRIVATE_PATHS
            .map(PathBuf::from)
            .into_iter()
            .chain(own)
            .chain(settings)
            .chain(self.private_paths.clone());
        Permissions {
            users: self.allowed_users.clone(),
            mounts: self.allowed_mounts.clone(),
            private_paths: private_paths.collect(),
            ports: self.ports.clone(),
        }
    }

    /// Other users may pass through it, but not list it.
    pub(super) fn make_work_dir(&self) -> anyhow::Result<PathBuf> {
        let base = self.work_dir.as_ref().unwrap_or(&self.data_dir);
        let make = || {
            if !base.exists() {
                ensure_folder(base, 0o711)?;
            }
            // A folder of our own inside it, since what the agent finds there at start-up is deleted.
            let path = base.join(WORK_FOLDER);
            let _ = fs::DirBuilder::new().mode(0o711).create(&path);
            // In a shared place such as /var/tmp, someone else could have made either first.
            let own = nix::unistd::geteuid().as_raw();
            for found in [base.symlink_metadata()?, path.symlink_metadata()?] {
                ensure!([0, own].contains(&found.uid()), "it belongs to another user");
            }
            ensure_folder(&path, 0o711)?;
            // runc refuses a root whose path has a link in it.
            Ok(path.canonicalize()?)
        };
        make().with_context(|| format!("cannot use {} for work", base.display()))
    }
}
