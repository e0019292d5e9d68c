//! File operations that several parts of the executor need.

use std::fs;
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use belfry_common::id::AttemptId;

/// Creates the folder if need be, and gives it exactly this mode, whatever the umask.
pub fn ensure_folder(path: &Path, mode: u32) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(mode).create(path)?;
    fs::set_permissions(path, fs::Permissions::from_mode(mode))
}

/// Removes a folder that a job has written to, and may have made read-only.
pub fn remove_folder(path: &Path) {
    let remove = || fs::remove_dir(path).or_else(|_| fs::remove_dir_all(path));
    let outcome = remove().or_else(|_| {
        make_writable(path);
        remove()
    });
    if let Some(error) = outcome.err().filter(|error| error.kind() != io::ErrorKind::NotFound) {
        tracing::warn!("cannot remove {}: {error}", path.display());
    }
}

fn make_writable(folder: &Path) {
    if fs::symlink_metadata(folder).is_ok_and(|found| found.is_dir()) {
        let _ = fs::set_permissions(folder, fs::Permissions::from_mode(0o700));
        for entry in entries(folder) {
            make_writable(&entry);
        }
    }
}

/// Nothing if the folder cannot be read.
pub fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// The entries that are named after an attempt.
pub fn attempt_entries(folder: &Path) -> impl Iterator<Item = (AttemptId, PathBuf)> + use<> {
    entries(folder).filter_map(|path| Some((path.file_name()?.to_str()?.parse().ok()?, path)))
}

/// Readers see the old content or the new, never a part.
pub fn replace_file(path: &Path, content: &[u8]) -> io::Result<fs::File> {
    let draft = path.with_extension("new");
    let mut file = fs::File::create(&draft)?;
    io::Write::write_all(&mut file, content)?;
    fs::rename(draft, path)?;
    Ok(file)
}

/// Runs file work off the threads that answer the scheduler.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(value) => value,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and drops this task next.
        Err(_) => std::future::pending().await,
    }
}
