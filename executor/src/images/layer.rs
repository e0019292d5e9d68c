//! Unpacking a layer into a folder for overlayfs. The kernel resolves every path as if that folder were the root, so
//! no link leads outside it.

use std::cell::Cell;
use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::io::{self, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, fchown};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, bail, ensure};
use belfry_connect::disk::{Reserve, Sparing};
use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, ResolveFlags, Uid, XattrFlags};
use rustix::io::Errno;
use tar::EntryType;

use crate::apps::decompress;
use crate::files::ensure_folder;

const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..wh..opq";
/// What each entry counts for at least, so that the limit also bounds their number.
const BLOCK_BYTES: u64 = 4096;
/// An entry's long names and attributes are read into memory.
const MAX_HEADER_BYTES: u64 = 1 << 20;
const FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);

struct Target {
    root: File,
    /// Otherwise all files belong to the agent's user, who is root in the container.
    keeps_owners: bool,
    reserve: Reserve,
}

struct Bounded<'a, R>(R, &'a Cell<u64>);

pub fn over_limit(limit_bytes: u64) -> String {
    format!(
        "it is over the agent's limit of {} MiB for images (--image-cache-mb or agent_image_cache_mb)",
        limit_bytes >> 20
    )
}

/// Gives the bytes that it takes.
pub fn unpack(download: &Path, folder: &Path, limit_bytes: u64) -> anyhow::Result<u64> {
    ensure_folder(folder, 0o755)?;
    let mut target = Target {
        root: File::open(folder)?,
        keeps_owners: nix::unistd::geteuid().is_root(),
        reserve: Reserve::default(),
    };
    // `umoci insert` leaves out the last file's padding and the end of the archive.
    let content = decompress(BufReader::new(File::open(download)?))?.0.chain(io::repeat(0).take(1536));
    let (allowance, mut bytes) = (Cell::new(MAX_HEADER_BYTES), 0u64);
    for entry in tar::Archive::new(Bounded(content, &allowance)).entries()? {
        let mut entry = entry.context("it is not a tar archive")?;
        bytes = bytes.saturating_add(entry.size().max(1).div_ceil(BLOCK_BYTES).saturating_mul(BLOCK_BYTES));
        ensure!(bytes <= limit_bytes, over_limit(limit_bytes));
        allowance.set(entry.size() + MAX_HEADER_BYTES);
        let name = entry.path()?.into_owned();
        target.add(&name, &mut entry).with_context(|| {
            format!("cannot unpack {}", belfry_common::proto::shorten(name.display().to_string(), 200))
        })?;
        io::copy(&mut entry, &mut io::sink())?;
        allowance.set(MAX_HEADER_BYTES);
    }
    Ok(bytes)
}

impl Target {
    fn add(&mut self, name: &Path, entry: &mut tar::Entry<impl Read>) -> anyhow::Result<()> {
        let path = inside(name)?;
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return Ok(()) };
        self.reserve.keep(&self.root, 0)?;
        let parent = self.make_folder(parent)?;
        if name.as_bytes() == OPAQUE {
            return Ok(make_opaque(&parent)?);
        }
        if let Some(hidden) = name.as_bytes().strip_prefix(WHITEOUT) {
            return add_whiteout(&parent, OsStr::from_bytes(hidden));
        }
        let header = entry.header().clone();
        let owner = match self.keeps_owners {
            true => Some((header.uid().unwrap_or(0).try_into()?, header.gid().unwrap_or(0).try_into()?)),
            false => None,
        };
        let link = entry.link_name()?.unwrap_or_default().into_owned();
        let mut mode = header.mode().unwrap_or(0o644) & 0o7777;
        let replaces = fs::unlinkat(&parent, name, AtFlags::empty()).is_ok();
        let file = match header.entry_type() {
            EntryType::Directory => {
                match fs::mkdirat(&parent, name, Mode::RWXU) {
                    Ok(()) | Err(Errno::EXIST) => {}
                    Err(error) => return Err(error.into()),
                }
                let folder = File::from(fs::openat(&parent, name, FOLDER | OFlags::NOFOLLOW, Mode::empty())?);
                if replaces {
                    make_opaque(&folder)?;
                }
                // Only root could go on filling a folder that is read-only.
                mode |= if self.keeps_owners { 0 } else { 0o700 };
                folder
            }
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let mut file = File::from(fs::openat(&parent, name, flags, Mode::RUSR)?);
                io::copy(entry, &mut Sparing(&mut file, &mut self.reserve))?;
                file
            }
            EntryType::Symlink => {
                fs::symlinkat(&link, &parent, name)?;
                if let Some((uid, gid)) = owner {
                    fs::chownat(
                        &parent,
                        name,
                        Some(Uid::from_raw(uid)),
                        Some(Gid::from_raw(gid)),
                        AtFlags::SYMLINK_NOFOLLOW,
                    )?;
                }
                return Ok(());
            }
            EntryType::Link => {
                let link = inside(&link)?;
                let (folder, original) =
                    link.parent().zip(link.file_name()).context("it links to nothing")?;
                return Ok(fs::linkat(self.open_folder(folder)?, original, &parent, name, AtFlags::empty())?);
            }
            // Devices and pipes. A container gets its devices from the agent.
            _ => return Ok(()),
        };
        owner.map(|(uid, gid)| fchown(&file, Some(uid), Some(gid))).transpose()?;
        file.set_permissions(Permissions::from_mode(mode))?;
        let modified =
            header.mtime().ok().and_then(|seconds| UNIX_EPOCH.checked_add(Duration::from_secs(seconds)));
        modified.map(|time| file.set_modified(time)).transpose()?;
        Ok(())
    }

    fn open_folder(&self, path: &Path) -> rustix::io::Result<File> {
        loop {
            match fs::openat2(
                &self.root,
                Path::new(".").join(path),
                FOLDER,
                Mode::empty(),
                ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS,
            ) {
                // Something was mounted or renamed on the machine meanwhile.
                Err(Errno::AGAIN) => {}
                opened => return opened.map(File::from),
            }
        }
    }

    fn make_folder(&self, path: &Path) -> anyhow::Result<File> {
        match (self.open_folder(path), path.parent().zip(path.file_name())) {
            (Err(Errno::NOENT), Some((parent, name))) => {
                fs::mkdirat(self.make_folder(parent)?, name, Mode::RWXU)
                    .context("its folder is a link that leads outside the image or nowhere")?;
                let folder = self.open_folder(path)?;
                folder.set_permissions(Permissions::from_mode(0o755))?;
                Ok(folder)
            }
            (opened, _) => Ok(opened?),
        }
    }
}

/// It hides what lower layers have under the name, and nothing of its own layer.
fn add_whiteout(parent: &File, name: &OsStr) -> anyhow::Result<()> {
    ensure!(Path::new(name).file_name() == Some(name), "it hides no name");
    match fs::mknodat(parent, name, FileType::CharacterDevice, Mode::empty(), 0) {
        Err(Errno::EXIST) => match fs::openat(parent, name, FOLDER | OFlags::NOFOLLOW, Mode::empty()) {
            Ok(folder) => Ok(make_opaque(&folder.into())?),
            Err(_) => Ok(()),
        },
        made => Ok(made?),
    }
}

fn make_opaque(folder: &File) -> io::Result<()> {
    Ok(fs::fsetxattr(folder, "user.overlay.opaque", b"y", XattrFlags::empty())?)
}

fn inside(name: &Path) -> anyhow::Result<PathBuf> {
    let mut path = PathBuf::new();
    for part in name.components() {
        match part {
            Component::Normal(part) => path.push(part),
            Component::ParentDir if !path.pop() => bail!("it would be written outside the image"),
            _ => {}
        }
    }
    ensure!(path.components().count() <= 200, "it is nested over the limit of 200 folders");
    Ok(path)
}

impl<R: Read> Read for Bounded<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        let left = self.1.get().checked_sub(count as u64);
        self.1.set(left.ok_or_else(|| io::Error::other("an entry's header is over the limit of 1 MiB"))?);
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each entry is a name, a type and a link. Names are written as they are, which `tar::Builder` would refuse.
    fn unpack_entries(folder: &Path, entries: &[(&str, EntryType, &str)]) -> anyhow::Result<u64> {
        let mut archive = Vec::new();
        for (name, kind, link) in entries {
            let mut header = tar::Header::new_gnu();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.as_old_mut().linkname[..link.len()].copy_from_slice(link.as_bytes());
            header.set_entry_type(*kind);
            header.set_size(0);
            header.set_mode(0o777);
            header.set_cksum();
            archive.extend(header.as_bytes());
        }
        std::fs::write(folder.join("download"), archive).unwrap();
        unpack(&folder.join("download"), &folder.join("files"), 1 << 20)
    }

    #[test]
    fn no_entry_reaches_outside_its_layer() {
        use EntryType::{Directory, Link, Regular, Symlink};
        for case in 0..8 {
            let folder = tempfile::tempdir().unwrap();
            let outside = folder.path().join("outside");
            ensure_folder(&outside, 0o700).unwrap();
            std::fs::write(outside.join("kept"), "kept").unwrap();
            let (absolute, kept) = (outside.to_str().unwrap(), outside.join("kept"));
            let cases: [&[_]; 8] = [
                &[("../outside/new", Regular, "")],
                &[("link", Symlink, absolute), ("link/new", Regular, "")],
                &[("link", Symlink, "../outside"), ("link/.wh.new", Regular, "")],
                &[("link", Symlink, kept.to_str().unwrap()), ("link", Regular, "")],
                &[("link", Symlink, absolute), ("link", Directory, "")],
                &[("link", Symlink, absolute), ("copy", Link, "link/kept")],
                &[("copy", Link, "../outside/kept")],
                &[(".wh...", Regular, "")],
            ];
            assert_eq!(
                unpack_entries(folder.path(), cases[case]).is_ok(),
                matches!(case, 3 | 4),
                "case {case}"
            );
            assert_eq!(
                Vec::from_iter(crate::files::entries(&outside)),
                std::slice::from_ref(&kept),
                "case {case}"
            );
            assert_eq!(std::fs::read_to_string(&kept).unwrap(), "kept");
            assert_eq!(outside.metadata().unwrap().permissions().mode() & 0o777, 0o700);
        }
    }

    #[test]
    fn an_absolute_link_is_followed_within_the_layer_and_entries_count_against_the_limit() {
        let folder = tempfile::tempdir().unwrap();
        let entries = [
            ("/usr/lib", EntryType::Directory, ""),
            ("lib", EntryType::Symlink, "/usr/lib"),
            ("lib/own", EntryType::Regular, ""),
        ];
        unpack_entries(folder.path(), &entries).unwrap();
        assert!(folder.path().join("files/usr/lib/own").is_file());
        let error = unpack_entries(folder.path(), &[("empty", EntryType::Regular, ""); 257]).unwrap_err();
        assert!(error.to_string().contains("limit of 1 MiB"), "{error}");
    }
}
