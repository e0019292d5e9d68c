//! What an agent must remember across a restart: unacknowledged results, and the newest leader.

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use belfry_common::AGENT_LOCK_FILE;
use belfry_common::id::AttemptId;
use belfry_common::proto::{Report, Welcome};
use prost::Message;

use crate::files::{attempt_entries, ensure_folder, replace_file};

pub(super) struct Journal {
    results: PathBuf,
    leader: PathBuf,
    _lock: File,
}

impl Journal {
    pub fn open(data_dir: &Path) -> anyhow::Result<Self> {
        let results = data_dir.join("results");
        let prepare = || {
            ensure_folder(&results, 0o700)?;
            File::options().create(true).write(true).truncate(false).open(data_dir.join(AGENT_LOCK_FILE))
        };
        let lock = prepare().with_context(|| format!("cannot use {}", data_dir.display()))?;
        match lock.try_lock() {
            Ok(()) => {
                // For a scheduler that has to stop its own agent.
                let _ = lock.set_len(0).and_then(|()| write!(&lock, "{}", std::process::id()));
                Ok(Self { results, leader: data_dir.join("leader"), _lock: lock })
            }
            Err(TryLockError::WouldBlock) => {
                bail!("another agent is using {}; give this one its own --data-dir", data_dir.display())
            }
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    pub fn results(&self) -> Vec<Report> {
        let read = |(id, path): (AttemptId, PathBuf)| {
            let report = fs::read(&path).ok().and_then(|bytes| Report::decode(&bytes[..]).ok());
            // A power cut can leave the file empty or short.
            report.filter(|report| report.attempt_id == id.0 && report.state().is_final()).or_else(|| {
                self.forget(id);
                None
            })
        };
        attempt_entries(&self.results).filter_map(read).collect()
    }

    /// Survives a crash of the agent; `sync` makes it survive one of the machine.
    pub fn keep(&self, report: &Report) {
        if let Err(error) = replace_file(&self.path(AttemptId(report.attempt_id)), &report.encode_to_vec()) {
            tracing::warn!("cannot keep a result on disk, so a crash would lose it: {error}");
        }
    }

    /// For a result that no leader is there to store.
    pub fn sync(&self, attempt: AttemptId) {
        for path in [&self.path(attempt), &self.results] {
            let _ = File::open(path).and_then(|file| file.sync_all());
        }
    }

    pub fn forget(&self, attempt: AttemptId) {
        let _ = fs::remove_file(self.path(attempt));
    }

    /// The folder's own id. On a disk that cannot be written, each start has another.
    pub fn home(&self) -> u64 {
        let path = self.leader.with_file_name("home");
        fs::read_to_string(&path).ok().and_then(|text| text.parse().ok()).unwrap_or_else(|| {
            let home: u64 = rand::random();
            let _ = replace_file(&path, home.to_string().as_bytes());
            home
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

    fn path(&self, attempt: AttemptId) -> PathBuf {
        self.results.join(attempt.to_string())
    }
}
