//! Who may lead. On one machine it is whoever holds the lock on `data_dir`.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};

/// A scheduler that was just killed may take a moment to let go.
const PATIENCE: Duration = Duration::from_secs(1);

/// Held until it is dropped or the process ends.
pub struct Leadership {
    _lock: File,
}

pub fn lock_data_dir(data_dir: &Path) -> anyhow::Result<Leadership> {
    let open = || {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(data_dir)?;
        fs::set_permissions(data_dir, fs::Permissions::from_mode(0o700))?;
        File::create(data_dir.join("scheduler.lock"))
    };
    let lock = open().with_context(|| format!("data_dir: cannot use {}", data_dir.display()))?;
    let deadline = Instant::now() + PATIENCE;
    loop {
        match lock.try_lock() {
            Ok(()) => return Ok(Leadership { _lock: lock }),
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => std::thread::sleep(PATIENCE / 50),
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
