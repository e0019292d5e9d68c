//! The mounts from which a sandbox or a container is made.

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use rustix::fs::{CWD, Mode, OFlags};
use rustix::mount::{MountFlags, MoveMountFlags, OpenTreeFlags, mount, move_mount, open_tree};

use super::{APP_FOLDER, Plan, TEMP_FOLDER, User};

/// Root can change the machine through these even without capabilities.
pub const READ_ONLY_PATHS: [&str; 5] =
    ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"];
pub const MASKED_PATHS: [&str; 13] = [
    "/proc/acpi",
    "/proc/asound",
    "/proc/kcore",
    "/proc/keys",
    "/proc/latency_stats",
    "/proc/sched_debug",
    "/proc/scsi",
    "/proc/timer_list",
    "/sys/devices/virtual/powercap",
    "/sys/firmware",
    "/sys/fs/bpf",
    "/sys/kernel/debug",
    "/sys/kernel/tracing",
];
pub const PLAIN: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);

/// A copy of a file or a folder with the mounts below it, which is not yet attached anywhere.
pub struct Tree {
    fd: OwnedFd,
    /// With all links followed.
    source: PathBuf,
    is_folder: bool,
}

impl Tree {
    pub fn of(path: impl AsRef<Path>, is_read_only: bool) -> anyhow::Result<Self> {
        Self::as_found_by(None, path, is_read_only)
    }

    /// The folders on the way must let this user pass, as they would without a sandbox.
    fn as_found_by(user: Option<&User>, path: impl AsRef<Path>, is_read_only: bool) -> anyhow::Result<Self> {
        let copy = || {
            // One handle is both checked and mounted, so no link can be swapped in between.
            let handle = File::from(
                user.map_or_else(|| open_path(path.as_ref()), |user| open_as(user, path.as_ref()))?,
            );
            let flags = OpenTreeFlags::OPEN_TREE_CLONE
                | OpenTreeFlags::OPEN_TREE_CLOEXEC
                | OpenTreeFlags::AT_RECURSIVE
                | OpenTreeFlags::AT_EMPTY_PATH;
            let fd = open_tree(&handle, "", flags)?;
            restrict(&fd, is_read_only)?;
            io::Result::Ok(Self {
                fd,
                source: fs::read_link(name_of(&handle))?,
                is_folder: handle.metadata()?.is_dir(),
            })
        };
        copy().with_context(|| format!("cannot mount {}", path.as_ref().display()))
    }

    /// Makes the target if it is missing, and covers the `private_paths` that are within the source.
    pub fn attach(self, target: &Path, private_paths: &[PathBuf]) -> anyhow::Result<()> {
        let attach = || {
            if self.is_folder {
                fs::create_dir_all(target)?;
            } else if !target.exists() {
                target.parent().map(fs::create_dir_all).transpose()?;
                File::create_new(target)?;
            }
            move_mount(
                &self.fd,
                "",
                CWD,
                target,
                MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_SYMLINKS,
            )?;
            private_paths
                .iter()
                .filter_map(|path| path.strip_prefix(&self.source).ok())
                .try_for_each(|below| cover(&target.join(below)))
        };
        let explain = |error: io::Error| match error.kind() {
            io::ErrorKind::ReadOnlyFilesystem => {
                anyhow!("within a read-only folder, a mount's target must exist already")
            }
            _ => error.into(),
        };
        attach()
            .map_err(explain)
            .with_context(|| format!("cannot mount {} at {}", self.source.display(), target.display()))
    }
}

/// What the job gets in a sandbox and in a container alike, by where it sees each. Outer mounts come first.
pub fn job_trees(plan: &Plan) -> anyhow::Result<Vec<(PathBuf, Tree)>> {
    let mut trees = vec![(TEMP_FOLDER.into(), Tree::of(plan.temp_dir(), false)?)];
    if let Some(app) = &plan.app {
        let view = if app.keeps_writes {
            app.root.clone()
        } else {
            overlay(std::slice::from_ref(&app.root), &plan.folder.join("app-view"))?
        };
        trees.push((APP_FOLDER.into(), Tree::of(view, false)?));
    }
    // A device can still be written to. Its owner and mode cannot be changed.
    for device in &plan.devices {
        trees.push((device.clone(), Tree::of(device, true)?));
    }
    let allowed = Vec::from_iter(plan.allowed_mounts.iter().filter_map(|path| path.canonicalize().ok()));
    for bind in &plan.mounts {
        let tree = Tree::as_found_by(plan.user_of_machine(), &bind.source, bind.is_read_only)?;
        for outer in &plan.mounts {
            let is_missing = bind
                .target
                .strip_prefix(&outer.target)
                .is_ok_and(|below| !below.as_os_str().is_empty() && !outer.source.join(below).exists());
            ensure!(
                !is_missing,
                "{} is within another mount, so it must exist there already",
                bind.target.display()
            );
        }
        let (asked, is_within) = (bind.source.display(), |folder: &PathBuf| tree.source.starts_with(folder));
        ensure!(
            allowed.iter().any(is_within),
            "{asked} leads outside what the agent lets jobs mount (--allow-mount)"
        );
        ensure!(
            !plan.private_paths.iter().any(is_within),
            "{asked} holds Belfry's own data or the machine's keys, and cannot be mounted"
        );
        trees.push((bind.target.clone(), tree));
    }
    trees.sort_by(|(one, _), (other, _)| one.cmp(other));
    Ok(trees)
}

/// Mounts the layers, the topmost first, so that all changes go to `folder`. Gives where.
pub fn overlay(layers: &[PathBuf], folder: &Path) -> anyhow::Result<PathBuf> {
    let [upper, work, merged] = ["upper", "work", "merged"].map(|name| folder.join(name));
    let make = || {
        [&upper, &work, &merged].into_iter().try_for_each(fs::create_dir_all)?;
        let top = layers.first().ok_or(io::ErrorKind::NotFound)?.metadata()?;
        chown(&upper, Some(top.uid()), Some(top.gid()))?;
        // Their own paths could be too long for the options, or have commas.
        let handles = [&upper, &work]
            .into_iter()
            .chain(layers)
            .map(|path| open_path(path))
            .collect::<io::Result<Vec<_>>>()?;
        let names = Vec::from_iter(handles.iter().map(name_of));
        // Without `volatile`, unmounting would wait for all of the disk's pending writes.
        let options = format!(
            "upperdir={},workdir={},lowerdir={},userxattr,volatile",
            names[0],
            names[1],
            names[2..].join(":")
        );
        io::Result::Ok(mount("overlay", &merged, "overlay", MountFlags::NODEV, &*CString::new(options)?)?)
    };
    make().context("cannot mount an overlay in the agent's work folder")?;
    Ok(merged)
}

/// Puts an empty folder or file over it, if it exists.
pub fn cover(path: &Path) -> io::Result<()> {
    match path.metadata() {
        Ok(found) if found.is_dir() => {
            Ok(mount("tmpfs", path, "tmpfs", PLAIN | MountFlags::RDONLY, c"mode=0")?)
        }
        Ok(_) => {
            rustix::mount::mount_bind("/dev/null", path)?;
            make_read_only(path)
        }
        Err(_) => Ok(()),
    }
}

/// For a mount and all those below it.
pub fn make_read_only(path: &Path) -> io::Result<()> {
    restrict(open_path(path)?, true)
}

fn restrict(mount: impl AsFd, is_read_only: bool) -> io::Result<()> {
    let set = libc::MOUNT_ATTR_NOSUID | if is_read_only { libc::MOUNT_ATTR_RDONLY } else { 0 };
    // The kernel's `struct mount_attr`, which begins with the attributes to set.
    let attributes: [u64; 4] = [set, 0, 0, 0];
    let (fd, flags) = (mount.as_fd().as_raw_fd(), libc::AT_EMPTY_PATH | libc::AT_RECURSIVE);
    // SAFETY: the path and the attributes outlive the call, which gets their true size.
    let outcome = unsafe {
        libc::syscall(libc::SYS_mount_setattr, fd, c"".as_ptr(), flags, &attributes, size_of_val(&attributes))
    };
    if outcome == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn open_as(user: &User, path: &Path) -> io::Result<OwnedFd> {
    use nix::unistd::{Gid, getgroups, setfsgid, setfsuid, setgroups};
    let own_groups = getgroups()?;
    setgroups(&Vec::from_iter(user.groups.iter().copied().map(Gid::from)))?;
    let (own_gid, own_uid) = (setfsgid(user.gid.into()), setfsuid(user.uid.into()));
    let opened = open_path(path);
    setfsuid(own_uid);
    setfsgid(own_gid);
    setgroups(&own_groups)?;
    opened
}

fn open_path(path: &Path) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?)
}

fn name_of(handle: &impl AsRawFd) -> String {
    format!("/proc/self/fd/{}", handle.as_raw_fd())
}
