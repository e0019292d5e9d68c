//! The lock that admits one scheduler to a `data_dir`. On one machine it is the whole election.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};

/// A scheduler that was just killed may take a moment to let go.
const TIMEOUT: Duration = Duration::from_secs(1);

/// Held until it is dropped or the process ends.
pub struct DataDirLock {
    _lock: File,
}

pub fn lock_data_dir(data_dir: &Path) -> anyhow::Result<DataDirLock> {
    let open = || {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(data_dir)?;
        close_to_others(data_dir)?;
        File::create(data_dir.join("scheduler.lock"))
    };
    let lock = open().with_context(|| format!("data_dir: cannot use {}", data_dir.display()))?;
    let deadline = Instant::now() + TIMEOUT;
    loop {
        match lock.try_lock() {
            Ok(()) => return Ok(DataDirLock { _lock: lock }),
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => std::thread::sleep(TIMEOUT / 50),
            Err(TryLockError::WouldBlock) => {
                bail!(
                    "data_dir: another scheduler is using {}; stop it, or choose another folder",
                    data_dir.display()
                )
            }
            Err(TryLockError::Error(error)) => return Err(error).context("data_dir: cannot lock the folder"),
        }
    }
}

/// Leaves alone a folder such as `/var/lib` that others use too. Our files in it are private anyway.
fn close_to_others(data_dir: &Path) -> std::io::Result<()> {
    let ours = ["agent", "history.db", "lost+found", "scheduler.lock", "state.db"];
    let is_ours =
        |entry: fs::DirEntry| ours.iter().any(|name| entry.file_name().to_string_lossy().starts_with(name));
    if fs::read_dir(data_dir)?.flatten().all(is_ours) {
        return fs::set_permissions(data_dir, fs::Permissions::from_mode(0o700));
    }
    if data_dir.metadata()?.permissions().mode() & 0o077 != 0 {
        tracing::warn!(
            "data_dir holds other files, so it is left open to other users; give Belfry a folder of its own"
        );
    }
    Ok(())
}
