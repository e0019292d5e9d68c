//! Collects every child that ends, including orphans of jobs, which the agent adopts.

use std::collections::HashMap;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::ThreadId;

use rustix::process::{getpid, set_child_subreaper};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

/// How a child ended, and what it used together with the descendants that it waited for.
#[derive(Clone, Copy)]
pub struct Exited {
    pub status: ExitStatus,
    pub cpu_ms: u64,
    /// Of the largest one. It is at least the agent's own, whose memory the child had until its `exec`.
    pub max_rss_bytes: u64,
}

impl Exited {
    /// `None` if it may be the agent's.
    pub fn own_max_rss_bytes(&self) -> Option<u64> {
        let agents = procfs::process::Process::myself().ok()?.status().ok()?.vmhwm? << 10;
        (self.max_rss_bytes > agents + agents / 16).then_some(self.max_rss_bytes)
    }
}

#[derive(Default)]
struct Children {
    waiting: HashMap<i32, oneshot::Sender<Exited>>,
    /// For each thread that is starting a child, the unknown ones that have ended meanwhile.
    starting: HashMap<ThreadId, Vec<(i32, Exited)>>,
}

/// There must be only one, and nothing else in the process may wait for children.
#[derive(Clone)]
pub struct Reaper(Arc<Mutex<Children>>);

impl Reaper {
    pub fn start() -> io::Result<Self> {
        set_child_subreaper(Some(getpid()))?;
        let mut endings = signal(SignalKind::child())?;
        let reaper = Self(Arc::default());
        let collector = reaper.clone();
        tokio::spawn(async move {
            while endings.recv().await.is_some() {
                while let Some((pid, exited)) = collect_one() {
                    collector.children().ended(pid, exited);
                }
            }
        });
        Ok(reaper)
    }

    /// The child may end before `start` returns.
    pub(super) fn watch(
        &self,
        start: impl FnOnce() -> io::Result<i32>,
    ) -> io::Result<(i32, oneshot::Receiver<Exited>)> {
        let thread = std::thread::current().id();
        self.children().starting.insert(thread, Vec::new());
        let started = start();
        let mut children = self.children();
        let ended = children.starting.remove(&thread).unwrap_or_default();
        let (pid, (sender, exit)) = (started?, oneshot::channel());
        match ended.into_iter().find(|(own, _)| *own == pid) {
            Some((_, status)) => {
                let _ = sender.send(status);
            }
            None => {
                children.waiting.insert(pid, sender);
            }
        }
        Ok((pid, exit))
    }

    /// Whether this is the first process of some attempt.
    pub fn watches(&self, pid: i32) -> bool {
        self.children().waiting.contains_key(&pid)
    }

    fn children(&self) -> MutexGuard<'_, Children> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn collect_one() -> Option<(i32, Exited)> {
    let mut status = 0;
    // SAFETY: `rusage` is plain numbers, and the call gets valid pointers to both.
    let (pid, usage) = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        (libc::wait4(-1, &mut status, libc::WNOHANG, &mut usage), usage)
    };
    let micros = |time: libc::timeval| time.tv_sec as u64 * 1_000_000 + time.tv_usec as u64;
    let cpu_ms = (micros(usage.ru_utime) + micros(usage.ru_stime)).div_ceil(1000);
    (pid > 0).then(|| {
        (
            pid,
            Exited {
                status: ExitStatus::from_raw(status),
                cpu_ms,
                max_rss_bytes: (usage.ru_maxrss as u64) << 10,
            },
        )
    })
}

impl Children {
    fn ended(&mut self, pid: i32, status: Exited) {
        match self.waiting.remove(&pid) {
            Some(waiter) => {
                let _ = waiter.send(status);
            }
            None => {
                for ended in self.starting.values_mut() {
                    ended.push((pid, status));
                }
            }
        }
    }
}
