//! Temporary folders that an attempt has left untouched, kept for the job's next. Making and removing one, with its file of
//! inputs, takes a fifth of the agent's time for a short attempt.
//!
//! A folder never goes to another job, since a container that an attempt has left running may still have it mounted.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use super::exchange::INPUTS;
use crate::files::{ensure_folder, remove_folder};

const MAX_SPARES: usize = 32;
/// A new folder is dated back by more than any file system's resolution, so that every later change shows.
const DATED_BACK: Duration = Duration::from_secs(5);

pub struct SpareFolders {
    root: PathBuf,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Oldest first.
    spares: Vec<(PathBuf, Origin)>,
    in_use: HashMap<PathBuf, Origin>,
}

/// For which job a folder was made, and how it was then.
struct Origin {
    job: String,
    fingerprint: Fingerprint,
}

/// Of a folder and of its file of inputs.
#[derive(PartialEq, Eq)]
struct Fingerprint([Inode; 2]);

#[derive(PartialEq, Eq)]
struct Inode {
    number: u64,
    links: u64,
    mode: u32,
    owner: (u32, u32),
    modified: SystemTime,
}

impl SpareFolders {
    pub fn open(root: PathBuf) -> io::Result<Self> {
        remove_folder(&root);
        ensure_folder(&root, 0o700)?;
        Ok(Self { root, state: Mutex::default() })
    }

    /// Moves a spare of the job to `folder`, or else calls `make`.
    pub(super) fn reuse_or_make(
        &self,
        job: &str,
        folder: &Path,
        make: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        let origin = match self.take(job) {
            // A cleaner of old files may have been at it.
            Some((spare, origin))
                if origin.fingerprint.matches(&spare) && fs::rename(&spare, folder).is_ok() =>
            {
                origin
            }
            unusable => {
                if let Some((spare, _)) = unusable {
                    remove_folder(&spare);
                }
                make()?;
                let Ok(fingerprint) = date_back(folder) else { return Ok(()) };
                Origin { job: job.to_owned(), fingerprint }
            }
        };
        self.state().in_use.insert(folder.to_owned(), origin);
        Ok(())
    }

    /// For a folder whose processes are gone. Returns whether it has become a spare.
    pub(super) fn keep(&self, folder: &Path) -> bool {
        let Some(origin) = self.state().in_use.remove(folder) else { return false };
        let spare = self.root.join(folder.file_name().unwrap_or_default());
        if !origin.fingerprint.matches(folder) || fs::rename(folder, &spare).is_err() {
            return false;
        }
        let mut state = self.state();
        state.spares.push((spare, origin));
        let oldest = (state.spares.len() > MAX_SPARES).then(|| state.spares.remove(0));
        drop(state);
        if let Some((oldest, _)) = oldest {
            remove_folder(&oldest);
        }
        true
    }

    /// For a folder that is removed.
    pub(super) fn forget(&self, folder: &Path) {
        self.state().in_use.remove(folder);
    }

    fn take(&self, job: &str) -> Option<(PathBuf, Origin)> {
        let spares = &mut self.state().spares;
        spares.iter().rposition(|(_, origin)| origin.job == job).map(|index| spares.remove(index))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Fingerprint {
    fn of(folder: &Path) -> io::Result<Self> {
        Ok(Self([Inode::of(folder)?, Inode::of(&folder.join(INPUTS))?]))
    }

    fn matches(&self, folder: &Path) -> bool {
        Self::of(folder).is_ok_and(|found| found == *self)
    }
}

impl Inode {
    fn of(path: &Path) -> io::Result<Self> {
        let found = path.symlink_metadata()?;
        let (owner, modified) = ((found.uid(), found.gid()), found.modified()?);
        Ok(Self { number: found.ino(), links: found.nlink(), mode: found.mode(), owner, modified })
    }
}

fn date_back(folder: &Path) -> io::Result<Fingerprint> {
    for path in [&folder.join(INPUTS), folder] {
        File::open(path)?.set_modified(SystemTime::now() - DATED_BACK)?;
    }
    Fingerprint::of(folder)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    /// Returns whether the folder had to be made.
    fn take(spares: &SpareFolders, folder: &Path) -> bool {
        let mut is_new = false;
        let make = || {
            is_new = true;
            fs::create_dir(folder).and_then(|()| fs::write(folder.join(INPUTS), "[]"))
        };
        spares.reuse_or_make("job", folder, make).unwrap();
        is_new
    }

    #[test]
    fn only_an_untouched_folder_is_used_again() {
        let root = tempfile::tempdir().unwrap();
        let spares = SpareFolders::open(root.path().join("spare")).unwrap();
        let [first, second, third] = ["1", "2", "3"].map(|name| root.path().join(name));
        assert!(take(&spares, &first) && spares.keep(&first) && !first.exists());
        assert!(!take(&spares, &second) && spares.keep(&second));
        let refusal = spares.reuse_or_make("other", &third, || Err(io::ErrorKind::Other.into()));
        assert!(refusal.is_err() && !third.exists(), "another job gets a new one");
        fs::remove_file(root.path().join("spare/2").join(INPUTS)).unwrap();
        assert!(take(&spares, &third), "a spare that has lost its file is not handed out");

        let changes: [fn(&Path) -> io::Result<()>; 6] = [
            |folder| fs::write(folder.join("left"), ""),
            |folder| fs::write(folder.join(INPUTS), "{}"),
            |folder| fs::remove_file(folder.join(INPUTS)),
            |folder| fs::hard_link(folder.join(INPUTS), folder.with_extension("link")),
            |folder| fs::set_permissions(folder, fs::Permissions::from_mode(0o1777)),
            |folder| fs::set_permissions(folder.join(INPUTS), fs::Permissions::from_mode(0o400)),
        ];
        for (number, change) in changes.iter().enumerate() {
            let folder = root.path().join(format!("changed{number}"));
            take(&spares, &folder);
            change(&folder).unwrap();
            assert!(!spares.keep(&folder), "change {number} went unnoticed");
        }
    }
}
