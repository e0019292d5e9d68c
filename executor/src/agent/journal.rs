//! What an agent must remember across a restart: unacknowledged results, and the newest leader.

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use belfry_common::AGENT_LOCK_FILE;
use belfry_common::proto::Welcome;
use prost::Message;

use super::results::Results;
use crate::files::replace_file;

pub(super) struct Journal {
    pub results: Results,
    leader: PathBuf,
    _lock: File,
}

impl Journal {
    pub fn open(data_dir: &Path) -> anyhow::Result<Self> {
        let prepare = || {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(data_dir)?;
            File::options().create(true).write(true).truncate(false).open(data_dir.join(AGENT_LOCK_FILE))
        };
        let lock = prepare().with_context(|| format!("cannot use {}", data_dir.display()))?;
        match lock.try_lock() {
            Ok(()) => {
                // For a scheduler that has to stop its own agent.
                let _ = lock.set_len(0).and_then(|()| write!(&lock, "{}", std::process::id()));
                let results = Results::open(data_dir.join("unacknowledged"))
                    .context("cannot open the agent's results")?;
                Ok(Self { results, leader: data_dir.join("leader"), _lock: lock })
            }
            Err(TryLockError::WouldBlock) => {
                bail!("another agent is using {}; give this one its own --data-dir", data_dir.display())
            }
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    /// The folder's own id. On a disk that cannot be written, each start has another.
    pub fn data_dir_id(&self) -> u64 {
        let path = self.leader.with_file_name("home");
        fs::read_to_string(&path).ok().and_then(|text| text.parse().ok()).unwrap_or_else(|| {
            let data_dir_id: u64 = rand::random();
            let _ = replace_file(&path, data_dir_id.to_string().as_bytes());
            data_dir_id
        })
    }

    pub fn newest_leader(&self) -> Welcome {
        fs::read(&self.leader).ok().and_then(|bytes| Welcome::decode(&bytes[..]).ok()).unwrap_or_default()
    }

    pub fn note_leader(&self, leader: &Welcome) {
        if let Err(error) =
            replace_file(&self.leader, &leader.encode_to_vec()).and_then(|file| file.sync_all())
        {
            tracing::warn!("cannot record the leader's epoch: {error}");
        }
    }
}
