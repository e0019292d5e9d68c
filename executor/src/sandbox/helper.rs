//! The two processes between the agent and a job in a sandbox.
//!
//! The helper makes the namespaces, and exits as the job does. Its child is the init of the PID namespace: it starts the
//! job, and collects orphans until none is left. So the job is not process 1, which the kernel spares from signals and
//! whose exit would end all others, and it behaves as a plain process does.

use std::ffi::CString;
use std::fs;
use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{ExitStatus, exit};

use anyhow::Context;
use belfry_common::SANDBOX_INIT;
use rustix::fs::Mode;
use rustix::io::Errno;
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};
use rustix::process::{
    DumpableBehavior, Pid, WaitOptions, getegid, geteuid, set_dumpable_behavior, umask, wait,
};

use super::mounts::{PLAIN, Tree};
use super::network::{self, WorkerRelay};
use super::{Plan, SANDBOX_HELPER, checks, container, host_root};

pub fn run_sandbox_helper() -> ! {
    let Err(error) = supervise();
    answer(Err(error));
    exit(1)
}

fn supervise() -> anyhow::Result<std::convert::Infallible> {
    rustix::thread::set_name(&CString::new(SANDBOX_HELPER)?)?;
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    let plan: Plan = serde_json::from_str(&line)?;
    let relay = plan.worker_socket.filter(|_| plan.no_network).map(WorkerRelay::prepare).transpose()?;
    enter_namespaces(&plan)?;

    let (mut endings, ending_writer) = io::pipe()?;
    // The agent sends it to every process of the attempt, and this one must stay to tell how the job ended.
    set_signal(libc::SIGTERM, libc::SIG_IGN);
    // SAFETY: this process has only one thread.
    match unsafe { libc::fork() } {
        -1 => return Err(io::Error::last_os_error()).context("cannot fork"),
        0 => run_init(plan, relay, ending_writer),
        _ => drop((ending_writer, relay)),
    }
    let mut ending = [0; 5];
    let is_told = endings.read_exact(&mut ending).is_ok();
    let [status @ .., was_last] = ending;
    let mut status = i32::from_ne_bytes(status);
    // Waiting for the init adds what the job has used to this process's own account.
    if !is_told || was_last == 1 {
        let (_, of_init) = wait(WaitOptions::empty())?.context("the init is gone")?;
        if !is_told {
            status = of_init.as_raw();
        }
    }
    exit_as(ExitStatus::from_raw(status))
}

fn enter_namespaces(plan: &Plan) -> anyhow::Result<()> {
    let (uid, gid) = (geteuid(), getegid());
    if !uid.is_root() {
        // runc must be root there. A plain sandbox keeps the ids that the machine's files know.
        let inside = |id: u32| if plan.container.is_some() { 0 } else { id };
        let enter = || {
            unshare(libc::CLONE_NEWUSER)?;
            fs::write("/proc/self/setgroups", "deny")?;
            fs::write("/proc/self/uid_map", format!("{} {} 1", inside(uid.as_raw()), uid.as_raw()))?;
            fs::write("/proc/self/gid_map", format!("{} {} 1", inside(gid.as_raw()), gid.as_raw()))
        };
        enter().context("it is not root, and cannot make a user namespace")?;
    }
    // The job may have the same user, and must not reach the machine's files through /proc/1.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let network = if plan.no_network { libc::CLONE_NEWNET } else { 0 };
    unshare(libc::CLONE_NEWNS | libc::CLONE_NEWPID | libc::CLONE_NEWIPC | network)
        .context("cannot make namespaces")?;
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .context("cannot change mounts")?;
    if plan.no_network {
        network::start_loopback().context("cannot start its loopback")?;
        // The machine's /sys lists the machine's interfaces.
        let cgroups = Tree::of("/sys/fs/cgroup", true)?;
        if mount("sysfs", "/sys", "sysfs", PLAIN | MountFlags::NOEXEC | MountFlags::RDONLY, None).is_ok() {
            cgroups.attach(Path::new("/sys/fs/cgroup"), &[])?;
        }
    }
    Ok(())
}

fn run_init(plan: Plan, relay: Option<WorkerRelay>, mut endings: PipeWriter) -> ! {
    set_signal(libc::SIGTERM, libc::SIG_DFL);
    let started = start_job(plan, relay);
    let job = started.as_ref().ok().copied();
    answer(started.map(drop));
    let Some(job) = job else { exit(1) };

    let mut status = None;
    loop {
        // Once the job has ended, the helper must hear of it before this waits for anything else.
        let options = if status.is_some() { WaitOptions::NOHANG } else { WaitOptions::empty() };
        match wait(options) {
            Ok(Some((pid, ended))) if pid == job => status = Some(ended.as_raw()),
            Ok(Some(_)) | Err(Errno::INTR) => {}
            Ok(None) => tell(&mut endings, status.take(), false),
            Err(_) => {
                tell(&mut endings, status, true);
                exit(0)
            }
        }
    }
}

fn tell(endings: &mut PipeWriter, status: Option<i32>, was_last: bool) {
    if let Some(status) = status {
        let _ = endings.write_all(&[&status.to_ne_bytes()[..], &[was_last.into()]].concat());
    }
}

fn start_job(mut plan: Plan, relay: Option<WorkerRelay>) -> anyhow::Result<Pid> {
    rustix::thread::set_name(&CString::new(SANDBOX_INIT)?)?;
    let agents_umask = umask(Mode::from_raw_mode(0o022));
    plan.private_paths = plan.private_paths.iter().filter_map(|path| path.canonicalize().ok()).collect();
    let listening = relay.map(WorkerRelay::listen).transpose()?;
    let pid = match &plan.container {
        Some(container) => container::start(&plan, container)?,
        None => host_root::start(&plan, agents_umask)?,
    };
    if let Some(check) = &plan.check {
        // SAFETY: this process still has only one thread.
        match unsafe { libc::fork() } {
            -1 => return Err(io::Error::last_os_error()).context("cannot fork"),
            0 => checks::serve(&plan, check, agents_umask),
            _ => {}
        }
    }
    if let Some(relay) = listening {
        std::thread::Builder::new().spawn(relay)?;
    }
    Pid::from_raw(pid).context("the job has no process")
}

/// The input is a socket to the agent.
fn answer(started: anyhow::Result<()>) {
    let line = serde_json::json!(started.map_err(|error| format!("{error:#}"))).to_string() + "\n";
    let _ = rustix::io::write(io::stdin().as_fd(), line.as_bytes());
}

fn exit_as(status: ExitStatus) -> ! {
    if let Some(signal) = status.signal() {
        set_signal(signal, libc::SIG_DFL);
        // SAFETY: it takes only a number.
        unsafe { libc::raise(signal) };
    }
    exit(status.code().unwrap_or(1))
}

fn set_signal(signal: i32, action: libc::sighandler_t) {
    // SAFETY: the action is never a handler.
    unsafe { libc::signal(signal, action) };
}

fn unshare(flags: i32) -> io::Result<()> {
    // SAFETY: the flags name only namespaces, and not the table of descriptors.
    if unsafe { libc::unshare(flags) } == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
