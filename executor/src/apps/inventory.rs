//! Noticing that a file of an unpacked app is gone, as after a cleaner of old files has been there.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::files::replace_file;

/// A folder that is changed twice within this time may keep its time of change.
const CLOCK_TICK: Duration = Duration::from_secs(1);

/// The names are in a file, since an agent may hold millions. It is read only when a folder has changed.
pub(super) struct Inventory {
    root: PathBuf,
    list: PathBuf,
    /// Each folder that holds something, with its time of change when it was last whole. `None` before the first check.
    folders: Option<Vec<(PathBuf, Option<SystemTime>)>>,
}

impl Inventory {
    pub fn new(root: PathBuf, list: PathBuf) -> Self {
        Self { root, list, folders: None }
    }

    /// Notes what is there now.
    pub fn take(&self) -> io::Result<()> {
        let (mut names, mut left) = (Vec::new(), vec![PathBuf::new()]);
        while let Some(folder) = left.pop() {
            for entry in fs::read_dir(self.root.join(&folder))? {
                let entry = entry?;
                let path = folder.join(entry.file_name());
                names.extend(path.as_os_str().as_bytes().iter().chain(b"\0"));
                left.extend(entry.file_type()?.is_dir().then_some(path));
            }
        }
        replace_file(&self.list, &names).map(drop)
    }

    /// The first entry that is gone.
    pub fn find_missing(&mut self) -> Option<PathBuf> {
        let changed_at = |folder: &Path| self.root.join(folder).symlink_metadata().ok()?.modified().ok();
        let is_same =
            |(folder, time): &&(PathBuf, Option<SystemTime>)| time.is_some() && changed_at(folder) == *time;
        let same: HashSet<&Path> =
            self.folders.iter().flatten().filter(is_same).map(|(path, _)| &**path).collect();
        if self.folders.as_ref().is_some_and(|folders| folders.len() == same.len()) {
            return None;
        }
        // Release 0.1 made no list.
        let Ok(list) = fs::read(&self.list).or_else(|_| self.take().and_then(|()| fs::read(&self.list)))
        else {
            return Some(self.root.clone());
        };
        let (settled, mut folders) = (SystemTime::now() - CLOCK_TICK, Vec::<(PathBuf, _)>::new());
        for name in list.split(|byte| *byte == 0).filter(|name| !name.is_empty()) {
            let path = Path::new(OsStr::from_bytes(name));
            let folder = path.parent().unwrap_or(path);
            if folders.last().is_none_or(|(last, _)| last != folder) {
                folders.push((folder.to_owned(), changed_at(folder).filter(|time| *time < settled)));
            }
            let is_gone = || {
                self.root
                    .join(path)
                    .symlink_metadata()
                    .is_err_and(|error| error.kind() != io::ErrorKind::PermissionDenied)
            };
            if !same.contains(folder) && is_gone() {
                return Some(path.to_owned());
            }
        }
        self.folders = Some(folders);
        None
    }
}
