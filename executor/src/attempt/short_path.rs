//! A short name for the folder that holds each `TMPDIR`.
//!
//! Programs make Unix sockets in `TMPDIR`, and a socket's path holds 107 bytes. Python's `multiprocessing` needs 32 of
//! them and Chromium 46. Scripts also leave `$TMPDIR` unquoted.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use belfry_common::app::hexadecimal;
use sha2::{Digest, Sha256};

/// With an attempt's own folder, 60 bytes.
const MAX_BYTES: usize = 45;

pub struct ShortPath {
    folder: PathBuf,
    /// In `/tmp`, if the folder's own path will not do.
    link: Option<PathBuf>,
}

impl ShortPath {
    pub fn to(folder: &Path) -> Self {
        let bytes = folder.as_os_str().as_encoded_bytes();
        let is_plain = bytes.iter().all(|byte| byte.is_ascii_alphanumeric() || b"/._-".contains(byte));
        let link = || format!("/tmp/belfry-{}", hexadecimal(&Sha256::digest(bytes)[..6])).into();
        Self { folder: folder.to_owned(), link: (bytes.len() > MAX_BYTES || !is_plain).then(link) }
    }

    /// Makes the link if it is missing. Gives the folder's own path if it cannot, or another user has taken the name.
    pub fn get(&self) -> &Path {
        let is_usable =
            |link: &&Path| self.is_ours(link) || symlink(&self.folder, link).is_ok() || self.is_ours(link);
        self.link.as_deref().filter(is_usable).unwrap_or(&self.folder)
    }

    pub fn remove(&self) {
        if let Some(link) = self.link.as_deref().filter(|link| self.is_ours(link)) {
            let _ = fs::remove_file(link);
        }
    }

    fn is_ours(&self, link: &Path) -> bool {
        link.symlink_metadata().is_ok_and(|found| found.uid() == nix::unistd::geteuid().as_raw())
            && fs::read_link(link).is_ok_and(|target| target == self.folder)
    }
}
