//! A sandbox without an image: a new root that has the machine's system folders and nothing else of it.

use std::fs;
use std::io;
use std::os::unix::fs::{chown, fchown, symlink};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::Context;
use rustix::fs::Mode;
use rustix::mount::{MountFlags, UnmountFlags, mount, mount_bind, unmount};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities, set_no_new_privs};

use super::mounts::{MASKED_PATHS, PLAIN, READ_ONLY_PATHS, Tree, cover, job_trees, make_read_only};
use super::{Plan, User, seccomp};
use crate::files::ensure_folder;
use crate::process::find_program;

/// A list of what is shown, because a list of the places with secrets and sockets could never be complete.
const SYSTEM_FOLDERS: [&str; 12] = [
    "/bin",
    "/etc",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/nix",
    "/opt",
    "/sbin",
    "/sys",
    "/usr",
    "/var/lib/ca-certificates",
];
const DEVICES: [&str; 6] = ["full", "null", "random", "tty", "urandom", "zero"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("ptmx", "pts/ptmx"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
];

/// Moves this process into the sandbox, and gives the job's pid.
pub fn start(plan: &Plan, umask: Mode) -> anyhow::Result<i32> {
    let (trees, root) = (job_trees(plan)?, plan.folder.join("root"));
    fs::create_dir(&root)?;
    mount_bind(&root, &root)?;
    add_system_folders(plan, &root)?;
    add_devices(&root.join("dev")).context("cannot make /dev")?;
    fs::create_dir(root.join("proc"))?;
    mount("proc", root.join("proc"), "proc", PLAIN | MountFlags::NOEXEC, None)
        .context("cannot mount /proc")?;

    std::env::set_current_dir(&root)?;
    rustix::process::pivot_root(".", ".")
        .and_then(|()| unmount(".", UnmountFlags::DETACH))
        .context("cannot change its root")?;
    // From here on, no link in the app or in a mount can lead outside.
    for path in READ_ONLY_PATHS.map(Path::new).into_iter().filter(|path| path.exists()) {
        mount_bind(path, path)?;
        make_read_only(path)?;
    }
    MASKED_PATHS.map(Path::new).into_iter().try_for_each(cover)?;
    add_own_folders(plan).context("cannot make its temporary folders")?;
    for (target, tree) in trees {
        tree.attach(&target, &plan.private_paths)?;
    }
    let hint = "; a sandbox sees only the system's folders, its app and its mounts";
    let is_hidden = plan.argv.first().is_some_and(|name| name.starts_with('/') && !Path::new(name).exists());
    spawn(plan, umask).map_err(|error| if is_hidden { anyhow::anyhow!("{error:#}{hint}") } else { error })
}

fn add_system_folders(plan: &Plan, root: &Path) -> anyhow::Result<()> {
    let inside = |path: &Path| root.join(path.strip_prefix("/").unwrap_or(path));
    for folder in SYSTEM_FOLDERS.map(Path::new).into_iter().filter(|folder| folder.exists()) {
        match fs::read_link(folder) {
            Ok(target) if Path::new("/").join(&target).starts_with("/usr") => {
                symlink(target, inside(folder))?
            }
            _ => Tree::of(folder, true)?.attach(&inside(folder), &plan.private_paths)?,
        }
    }
    // It is often a link into /run.
    if let Some(resolver) = fs::canonicalize("/etc/resolv.conf").ok().filter(|path| !inside(path).exists()) {
        Tree::of(&resolver, true)?.attach(&inside(&resolver), &[])?;
    }
    Ok(())
}

fn add_devices(dev: &Path) -> anyhow::Result<()> {
    for device in DEVICES.into_iter().filter(|device| Path::new("/dev").join(device).exists()) {
        Tree::of(Path::new("/dev").join(device), true)?.attach(&dev.join(device), &[])?;
    }
    for (name, target) in DEVICE_LINKS {
        symlink(target, dev.join(name))?;
    }
    fs::create_dir(dev.join("shm"))?;
    mount("shm", dev.join("shm"), "tmpfs", PLAIN, c"mode=1777")?;
    fs::create_dir(dev.join("pts"))?;
    Ok(mount(
        "devpts",
        dev.join("pts"),
        "devpts",
        MountFlags::NOSUID | MountFlags::NOEXEC,
        c"newinstance,ptmxmode=0666,mode=0620",
    )?)
}

fn add_own_folders(plan: &Plan) -> io::Result<()> {
    fs::create_dir_all("/var")?;
    ["/tmp", "/var/tmp"].into_iter().try_for_each(|folder| ensure_folder(Path::new(folder), 0o1777))?;
    // A home within a system folder stays as it is.
    if let Some(home) =
        plan.environment.get("HOME").map(Path::new).filter(|home| home.is_absolute() && !home.exists())
        && fs::create_dir_all(home).is_ok()
        && let Some(user) = &plan.user
    {
        chown(home, Some(user.uid), Some(user.gid))?;
    }
    Ok(())
}

fn spawn(plan: &Plan, umask: Mode) -> anyhow::Result<i32> {
    let mut command = command(plan, &plan.argv, umask)?;
    if let Some(user) = &plan.user {
        // Otherwise the job could not open /dev/stdout.
        fchown(io::stdout(), Some(user.uid), None)?;
    }
    let child =
        command.spawn().with_context(|| format!("cannot execute '{}'", command.get_program().display()))?;
    Ok(child.id() as i32)
}

/// For a process that is in the sandbox, and has only one thread.
pub fn command(plan: &Plan, argv: &[String], umask: Mode) -> anyhow::Result<Command> {
    let (name, arguments) = argv.split_first().context("the command is empty")?;
    let path = find_program(name, plan.environment.get("PATH").map_or("", String::as_str), &plan.work_dir)?;
    let (user, filters) = (plan.user.clone(), seccomp::filters()?);
    let mut command = Command::new(&path);
    command
        .arg0(name)
        .args(arguments)
        .env_clear()
        .envs(&plan.environment)
        .current_dir(&plan.work_dir)
        .stdin(Stdio::null());
    let confine = move || {
        rustix::process::setsid()?;
        rustix::process::umask(umask);
        drop_privileges(user.as_ref())?;
        filters
            .iter()
            .try_for_each(|filter| seccompiler::apply_filter(filter).map_err(|_| io::Error::last_os_error()))
    };
    // SAFETY: this process has only one thread, so the child may do anything.
    unsafe { command.pre_exec(confine) };
    Ok(command)
}

fn drop_privileges(user: Option<&User>) -> io::Result<()> {
    use nix::unistd::{Gid, setgid, setgroups, setuid};
    // Up to the first number that the kernel does not know.
    // SAFETY: the call takes only numbers.
    let drop_from_bounds =
        |capability: &libc::c_ulong| unsafe { libc::prctl(libc::PR_CAPBSET_DROP, *capability, 0, 0, 0) } == 0;
    if (0..64).take_while(drop_from_bounds).count() == 0 {
        return Err(io::Error::last_os_error());
    }
    if let Some(user) = user {
        setgroups(&Vec::from_iter(user.groups.iter().copied().map(Gid::from)))?;
        setgid(user.gid.into())?;
        setuid(user.uid.into())?;
    }
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    Ok(set_no_new_privs(true)?)
}
