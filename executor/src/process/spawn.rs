//! Starting a process by hand, because `std::process` cannot start a process inside a cgroup.
//!
//! Moving a running process into a cgroup waits for an RCU grace period, often over 10 ms. Being born
//! there (v2), or a thread moving itself (v1), does not.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use std::sync::OnceLock;

use anyhow::Context;
use tokio::sync::oneshot;

use super::clone::{Failure, Stage, start_child};
use super::{Exited, Identity, Reaper};
use crate::files::entries;
use crate::lease::boot_ms;

const SHELL: &CStr = c"/bin/sh";
const LAST_SIGNAL: i32 = 64;

/// The limit on open files that the agent was started with, which jobs get back.
static ORIGINAL_FILE_LIMIT: OnceLock<libc::rlimit> = OnceLock::new();

pub struct Program<'a> {
    pub path: PathBuf,
    pub argv: &'a [String],
    pub environment: &'a BTreeMap<String, String>,
    pub work_dir: &'a Path,
    pub identity: Option<&'a Identity>,
    /// In place of /dev/null.
    pub input: Option<BorrowedFd<'a>>,
    pub cgroup: Option<&'a CgroupEntry>,
    /// The end of its lease. The child checks it, as the agent could freeze between a check and the fork.
    pub not_after: Option<u64>,
}

/// How a new process gets into its cgroup.
#[derive(Default)]
pub struct CgroupEntry {
    /// A v2 cgroup to be born in.
    pub folder: Option<File>,
    /// Files to which it writes `0` if it was not born there.
    pub member_files: Vec<File>,
}

impl CgroupEntry {
    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(Self {
            folder: self.folder.as_ref().map(File::try_clone).transpose()?,
            member_files: self.member_files.iter().map(File::try_clone).collect::<io::Result<_>>()?,
        })
    }
}

pub struct Child {
    pub pid: i32,
    pub exit: oneshot::Receiver<Exited>,
    /// Its stdout and stderr, in the order in which they were written.
    pub output: OwnedFd,
}

impl Program<'_> {
    /// Keeps descriptors that the agent inherited from reaching jobs, and lets it open many of its own.
    pub fn prepare_agent() {
        let descriptors = entries(Path::new("/proc/self/fd"));
        for fd in descriptors
            .filter_map(|path| path.file_name()?.to_str()?.parse::<RawFd>().ok())
            .filter(|fd| *fd > 2)
        {
            // SAFETY: this only sets a flag, and fails harmlessly if the descriptor has been closed.
            unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: both calls get a pointer to a valid `rlimit`.
        unsafe {
            if libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0 && ORIGINAL_FILE_LIMIT.set(limit).is_ok()
            {
                libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: limit.rlim_max, ..limit });
            }
        }
    }

    /// Starts it in a session of its own, and returns once it has been executed.
    pub fn spawn(&self, reaper: &Reaper) -> anyhow::Result<Child> {
        let path = CString::new(self.path.as_os_str().as_bytes())?;
        let work_dir = CString::new(self.work_dir.as_os_str().as_bytes())?;
        let argv = self.argv.iter().map(|word| CString::new(word.as_str())).collect::<Result<Vec<_>, _>>()?;
        let variables = self.environment.iter().map(|(name, value)| CString::new(format!("{name}={value}")));
        let variables = variables.collect::<Result<Vec<_>, _>>()?;
        let (output, output_writer) = io::pipe()?;
        if let Some(identity) = self.identity {
            // Otherwise the job could not open /dev/stdout.
            std::os::unix::fs::fchown(&output_writer, Some(identity.uid), None)?;
        }
        let nothing = File::open("/dev/null")?;
        let input = self.input.unwrap_or(nothing.as_fd());
        let plan = Plan {
            program: self,
            path: &path,
            work_dir: &work_dir,
            argv: pointers(argv.iter().map(CString::as_c_str)),
            shell_argv: pointers(
                [SHELL, &path].into_iter().chain(argv.iter().skip(1).map(CString::as_c_str)),
            ),
            variables: pointers(variables.iter().map(CString::as_c_str)),
            standard_fds: [input.as_raw_fd(), output_writer.as_raw_fd(), output_writer.as_raw_fd()],
        };
        let mut failure = None;
        let start = || {
            let pid;
            (pid, failure) = plan.start()?;
            Ok(pid)
        };
        let (pid, exit) = reaper.watch(start).context("cannot fork")?;
        let Some((stage, error_number)) = failure else {
            return Ok(Child { pid, exit, output: output.into() });
        };
        let what = match stage {
            Stage::Cgroup => "cannot enter its cgroup".to_owned(),
            Stage::User => "cannot change to its user".to_owned(),
            Stage::WorkDir => format!("cannot enter {}", self.work_dir.display()),
            Stage::Setup | Stage::Exec => format!("cannot execute '{}'", self.path.display()),
        };
        Err(io::Error::from_raw_os_error(error_number)).context(what)
    }
}

fn pointers<'a>(strings: impl Iterator<Item = &'a CStr>) -> Vec<*const c_char> {
    strings.map(CStr::as_ptr).chain([std::ptr::null()]).collect()
}

/// All that the child needs, made beforehand, since it may not allocate.
struct Plan<'a> {
    program: &'a Program<'a>,
    path: &'a CStr,
    work_dir: &'a CStr,
    argv: Vec<*const c_char>,
    /// For a script without a `#!` line.
    shell_argv: Vec<*const c_char>,
    variables: Vec<*const c_char>,
    standard_fds: [RawFd; 3],
}

impl Plan<'_> {
    fn start(&self) -> io::Result<(i32, Option<Failure>)> {
        let cgroup = self.program.cgroup.and_then(|entry| entry.folder.as_ref());
        // SAFETY: `become_job` makes only system calls.
        unsafe {
            start_child(cgroup, &|born_in_cgroup| {
                (self.become_job(born_in_cgroup), *libc::__errno_location())
            })
        }
    }

    /// Returns only on failure.
    ///
    /// # Safety
    /// Only for a new child. Other threads may have held any lock, so it makes only system calls.
    unsafe fn become_job(&self, born_in_cgroup: bool) -> Stage {
        // SAFETY: every pointer is into `self`, and the arrays end with a null pointer.
        unsafe {
            let mut member_files =
                self.program.cgroup.iter().filter(|_| !born_in_cgroup).flat_map(|entry| &entry.member_files);
            if member_files.any(|file| libc::write(file.as_raw_fd(), c"0".as_ptr().cast(), 1) < 0) {
                return Stage::Cgroup;
            }
            if libc::setsid() < 0
                || (0..).zip(self.standard_fds).any(|(target, fd)| libc::dup2(fd, target) < 0)
            {
                return Stage::Setup;
            }
            for signal in 1..=LAST_SIGNAL {
                libc::signal(signal, libc::SIG_DFL);
            }
            libc::sigprocmask(libc::SIG_SETMASK, &std::mem::zeroed(), std::ptr::null_mut());
            if let Some(limit) = ORIGINAL_FILE_LIMIT.get() {
                libc::setrlimit(libc::RLIMIT_NOFILE, limit);
            }
            // Raw calls, because the C library's would wait for threads that the child does not have.
            if let Some(Identity { uid, gid, groups, .. }) = self.program.identity
                && (libc::syscall(libc::SYS_setgroups, groups.len(), groups.as_ptr()) < 0
                    || libc::syscall(libc::SYS_setgid, *gid) < 0
                    || libc::syscall(libc::SYS_setuid, *uid) < 0)
            {
                return Stage::User;
            }
            if libc::chdir(self.work_dir.as_ptr()) < 0 {
                return Stage::WorkDir;
            }
            if self.program.not_after.is_some_and(|deadline| boot_ms() >= deadline) {
                *libc::__errno_location() = libc::ETIME;
                return Stage::Exec;
            }
            libc::execve(self.path.as_ptr(), self.argv.as_ptr(), self.variables.as_ptr());
            if *libc::__errno_location() == libc::ENOEXEC {
                libc::execve(SHELL.as_ptr(), self.shell_argv.as_ptr(), self.variables.as_ptr());
            }
            Stage::Exec
        }
    }
}
