//! Collects every child that ends, including orphans of jobs, which the agent adopts.

use std::collections::HashMap;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::ThreadId;

use rustix::process::{WaitOptions, getpid, set_child_subreaper, wait};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

#[derive(Default)]
struct Children {
    waiting: HashMap<i32, oneshot::Sender<ExitStatus>>,
    /// For each thread that is starting a child, the unknown ones that have ended meanwhile.
    starting: HashMap<ThreadId, Vec<(i32, ExitStatus)>>,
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
                while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
                    collector.children().ended(pid.as_raw_pid(), ExitStatus::from_raw(status.as_raw()));
                }
            }
        });
        Ok(reaper)
    }

    /// The child may end before `start` returns.
    pub(super) fn watch(
        &self,
        start: impl FnOnce() -> io::Result<i32>,
    ) -> io::Result<(i32, oneshot::Receiver<ExitStatus>)> {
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

impl Children {
    fn ended(&mut self, pid: i32, status: ExitStatus) {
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
