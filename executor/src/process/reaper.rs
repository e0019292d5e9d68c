//! Collects every child that ends, including orphans of jobs, which the agent adopts.

use std::collections::HashMap;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::process::{WaitOptions, getpid, set_child_subreaper, wait};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

type Waiting = HashMap<i32, oneshot::Sender<ExitStatus>>;

/// There must be only one, and nothing else in the process may wait for children.
#[derive(Clone)]
pub struct Reaper(Arc<Mutex<Waiting>>);

impl Reaper {
    pub fn start() -> io::Result<Self> {
        set_child_subreaper(Some(getpid()))?;
        let mut endings = signal(SignalKind::child())?;
        let reaper = Self(Arc::default());
        let collector = reaper.clone();
        tokio::spawn(async move {
            while endings.recv().await.is_some() {
                while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
                    if let Some(waiter) = collector.waiting().remove(&pid.as_raw_pid()) {
                        let _ = waiter.send(ExitStatus::from_raw(status.as_raw()));
                    }
                }
            }
        });
        Ok(reaper)
    }

    /// Holds the table during `fork`, so that a child that ends at once is not taken for an orphan.
    pub(super) fn watch(
        &self,
        fork: impl FnOnce() -> io::Result<i32>,
    ) -> io::Result<(i32, oneshot::Receiver<ExitStatus>)> {
        let mut waiting = self.waiting();
        let pid = fork()?;
        let (sender, exit) = oneshot::channel();
        waiting.insert(pid, sender);
        Ok((pid, exit))
    }

    /// Whether this is the first process of some attempt.
    pub fn watches(&self, pid: i32) -> bool {
        self.waiting().contains_key(&pid)
    }

    fn waiting(&self) -> MutexGuard<'_, Waiting> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
