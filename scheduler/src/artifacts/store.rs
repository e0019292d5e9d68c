//! This scheduler's copies of the uploads: files in `data_dir/artifacts`, each named by its SHA-256.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use belfry_common::app::{hexadecimal, is_digest};
use belfry_connect::disk::{Reserve, Sparing};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

/// So that an export from a few deploys ago can still be applied.
const UNUSED_KEPT: usize = 10;
/// An upload is here a while before its app is published.
const TIME_TO_BE_USED: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub struct ArtifactStore(PathBuf);

/// A file that is still arriving. Dropping it removes it.
pub struct Draft {
    store: ArtifactStore,
    file: NamedTempFile,
    digest: Sha256,
    reserve: Reserve,
}

impl ArtifactStore {
    pub fn in_data_dir(data_dir: &Path) -> Self {
        Self(data_dir.join("artifacts"))
    }

    /// `None` if it is not here.
    pub fn find(&self, digest: &str) -> Option<PathBuf> {
        Some(self.0.join(digest)).filter(|path| is_digest(digest) && path.is_file())
    }

    pub fn begin(&self) -> io::Result<Draft> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
        Ok(Draft {
            store: self.clone(),
            file: NamedTempFile::new_in(&self.0)?,
            digest: Sha256::new(),
            reserve: Reserve::default(),
        })
    }

    /// Removes the older of the uploads that no app uses, and drafts that a crash left.
    pub fn sweep(&self, in_use: &BTreeSet<String>) {
        let age = |entry: &fs::DirEntry| {
            SystemTime::now().duration_since(entry.metadata().ok()?.modified().ok()?).ok()
        };
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let mut unused: Vec<_> = entries
            .map(|entry| (age(&entry).unwrap_or_default(), entry.file_name().to_string_lossy().into_owned()))
            .filter(|(_, name)| !in_use.contains(name))
            .collect();
        unused.sort();
        for (newer, (age, name)) in unused.into_iter().enumerate() {
            if age >= TIME_TO_BE_USED && (newer >= UNUSED_KEPT || !is_digest(&name)) {
                let _ = fs::remove_file(self.0.join(name));
            }
        }
    }
}

impl Draft {
    pub fn write(&mut self, data: &[u8]) -> io::Result<()> {
        self.digest.update(data);
        Sparing(&mut self.file, &mut self.reserve).write_all(data)
    }

    pub fn digest(&self) -> String {
        hexadecimal(&self.digest.clone().finalize())
    }

    /// It is durable when this returns.
    pub fn finish(self) -> io::Result<()> {
        let path = self.store.0.join(self.digest());
        self.file.as_file().sync_all()?;
        self.file.persist(path)?;
        [Some(self.store.0.as_path()), self.store.0.parent()]
            .into_iter()
            .flatten()
            .try_for_each(|folder| File::open(folder)?.sync_all())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sweep_keeps_what_is_used_what_is_new_and_the_ten_newest_others() {
        let folder = tempfile::tempdir().unwrap();
        let store = ArtifactStore::in_data_dir(folder.path());
        let add = |hours: u64| {
            let mut draft = store.begin().unwrap();
            draft.write(&hours.to_be_bytes()).unwrap();
            let digest = draft.digest();
            draft.finish().unwrap();
            let file = File::open(store.find(&digest).unwrap()).unwrap();
            file.set_modified(SystemTime::now() - Duration::from_secs(hours * 3600)).unwrap();
            digest
        };
        let digests: Vec<_> = (0..14).map(add).collect();
        store.sweep(&[digests[13].clone()].into());
        assert_eq!(
            Vec::from_iter((0..14).filter(|hours| store.find(&digests[*hours]).is_none())),
            [10, 11, 12]
        );
        assert_eq!(store.find("../artifacts"), None);
    }
}
