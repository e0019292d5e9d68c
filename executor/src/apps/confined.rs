//! Writing an archive's entries into one folder, never outside it, and within the app's limits.

use std::io::{self, Read};
use std::os::unix::fs::{PermissionsExt, fchown, lchown};
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use anyhow::{anyhow, bail, ensure};
use belfry_common::proto::AppLimits;
use belfry_connect::disk::{Reserve, Sparing};
use cap_std::fs::Dir;

use super::portable::{Normalized, normalize};
use crate::files::entries;

pub(super) struct Confined {
    root: PathBuf,
    /// Every write goes through this handle, which follows no link out of the folder.
    folder: Dir,
    limits: AppLimits,
    owner: Option<(u32, u32)>,
    entries: u64,
    bytes: u64,

    reserve: Reserve,
}

impl Confined {
    pub fn new(root: &Path, limits: AppLimits, owner: Option<(u32, u32)>) -> io::Result<Self> {
        let folder = Dir::open_ambient_dir(root, cap_std::ambient_authority())?;
        Ok(Self {
            root: root.to_owned(),
            folder,
            limits,
            owner,
            entries: 0,
            bytes: 0,

            reserve: Reserve::default(),
        })
    }

    pub fn add_folder(&mut self, name: &Path) -> anyhow::Result<()> {
        let path = inside(name)?;
        self.count_entry()?;
        self.make_folders(&path)
    }

    /// Gives the number of bytes that it had, or `None` if it is left out.
    pub fn add_file(
        &mut self,
        name: &Path,
        mode: u32,
        modified: Option<SystemTime>,
        content: impl Read,
    ) -> anyhow::Result<Option<u64>> {
        let Some(Normalized { content, is_program, bytes_dropped }) = normalize(name, content)? else {
            return self.count_entry().map(|()| None);
        };
        let (path, mode) = (self.make_way(name)?, if is_program { mode | 0o555 } else { mode });
        let mut file = self.folder.create(&path)?.into_std();
        let mut content = content.take(self.limits.unpacked_bytes - self.bytes + 1);
        let written = io::copy(&mut content, &mut Sparing(&mut file, &mut self.reserve))?;
        self.bytes += written;
        let limit_mb = self.limits.unpacked_bytes >> 20;
        ensure!(
            self.bytes <= self.limits.unpacked_bytes,
            "it is over the limit of {limit_mb} MiB (app_max_unpacked_mb)"
        );
        self.owner.map(|(uid, gid)| fchown(&file, Some(uid), Some(gid))).transpose()?;
        // Never set-user-id, and never writable by others.
        file.set_permissions(std::fs::Permissions::from_mode(mode & 0o755 | 0o400))?;
        modified.map(|time| file.set_modified(time)).transpose()?;
        Ok(Some(written + bytes_dropped))
    }

    /// A link may name a path of the machine, as a virtual environment's does its interpreter. Only the job follows it.
    pub fn add_symlink(&mut self, name: &Path, target: &Path) -> anyhow::Result<()> {
        let path = self.make_way(name)?;
        let mut depth = path.components().count() - 1;
        for part in target.components() {
            match part {
                Component::RootDir => break,
                Component::Normal(_) => depth += 1,
                Component::CurDir => {}
                Component::ParentDir if depth > 0 => depth -= 1,
                _ => bail!(
                    "the link leads outside the app's folder, to {}, which an agent does not have; put a copy in its \
                     place, or leave it out",
                    target.display()
                ),
            }
        }
        self.folder.symlink_contents(target, &path)?;
        Ok(())
    }

    pub fn add_hard_link(&mut self, name: &Path, target: &Path) -> anyhow::Result<()> {
        let path = self.make_way(name)?;
        self.folder.hard_link(inside(target)?, &self.folder, &path)?;
        Ok(())
    }

    pub fn max_entries(&self) -> u64 {
        self.limits.entries
    }

    /// Gives the number of bytes unpacked.
    pub fn finish(self) -> anyhow::Result<u64> {
        self.owner.map(|owner| hand_over_folders(&self.root, owner)).transpose()?;
        Ok(self.bytes)
    }

    /// Makes the entry's folder, and removes an earlier entry of the same name.
    fn make_way(&mut self, name: &Path) -> anyhow::Result<PathBuf> {
        let path = inside(name)?;
        let Some(parent) = path.parent() else { bail!("the entry has no name") };
        self.count_entry()?;
        self.make_folders(parent)?;
        let _ = self.folder.remove_file(&path);
        Ok(path)
    }

    /// Folders that the archive only implies count as entries too.
    fn make_folders(&mut self, path: &Path) -> anyhow::Result<()> {
        let missing = path
            .ancestors()
            .take_while(|path| !path.as_os_str().is_empty() && !self.folder.is_dir(path))
            .count();
        if missing > 0 {
            (1..missing).try_for_each(|_| self.count_entry())?;
            let in_the_way = |error: io::Error| match error.kind() {
                io::ErrorKind::AlreadyExists
                | io::ErrorKind::NotADirectory
                | io::ErrorKind::PermissionDenied => {
                    anyhow!("its folder is a file, or a link that leads nowhere or outside the app's folder")
                }
                _ => error.into(),
            };
            self.folder.create_dir_all(path).map_err(in_the_way)?;
        }
        Ok(())
    }

    fn count_entry(&mut self) -> anyhow::Result<()> {
        self.entries += 1;
        self.reserve.keep(&self.folder, 0)?;
        ensure!(
            self.entries <= self.limits.entries,
            "it is over the limit of {} entries (app_max_entries)",
            self.limits.entries
        );
        Ok(())
    }
}

fn inside(name: &Path) -> anyhow::Result<PathBuf> {
    let parts = name.components().filter(|part| *part != Component::CurDir);
    ensure!(
        parts.clone().all(|part| matches!(part, Component::Normal(_))),
        "it would be written outside the app's folder"
    );
    ensure!(parts.clone().count() <= 100, "it is nested over the limit of 100 folders");
    Ok(parts.collect())
}

fn hand_over_folders(folder: &Path, owner: (u32, u32)) -> io::Result<()> {
    let mut subfolders =
        entries(folder).filter(|entry| entry.symlink_metadata().is_ok_and(|found| found.is_dir()));
    subfolders.try_for_each(|subfolder| hand_over_folders(&subfolder, owner))?;
    lchown(folder, Some(owner.0), Some(owner.1))
}
