use std::fs::File;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::process::{Pid, Signal, kill_process};

use crate::wait_until;

/// A process that can be ended and started again, with its output in one file. It ends when dropped.
pub struct Server {
    command: Command,
    log: PathBuf,
    /// Ends it at once, with any children.
    end_with: Signal,
    child: Option<Child>,
}

impl Server {
    pub fn new(command: Command, log: &Path, end_with: Signal) -> Self {
        Self { command, log: log.to_owned(), end_with, child: None }
    }

    pub fn start(&mut self) {
        assert!(self.child.is_none());
        let log = File::options().create(true).append(true).open(&self.log).unwrap();
        self.child = Some(
            self.command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap(),
        );
    }

    #[track_caller]
    pub fn wait_until_ready(&mut self, mut is_ready: impl FnMut() -> bool) {
        wait_until("a server to start", || {
            assert!(!self.has_exited(), "{:?} ended:\n{}", self.command, self.log());
            is_ready()
        });
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.as_mut().is_none_or(|child| child.try_wait().unwrap().is_some())
    }

    pub fn pid(&self) -> u32 {
        self.child.as_ref().unwrap().id()
    }

    pub fn signal(&self, with: Signal) {
        signal(self.pid(), with);
    }

    /// Signals it, even if it is frozen, and waits for it to exit.
    pub fn end(&mut self, with: Signal) {
        if !self.has_exited() {
            self.signal(with);
            self.signal(Signal::CONT);
        }
        self.child.take().map(|mut child| child.wait().unwrap());
    }

    pub fn stop(&mut self) {
        self.end(self.end_with);
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()).into_owned()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
    }
}

pub fn signal(pid: u32, signal: Signal) {
    let _ = kill_process(Pid::from_raw(pid as i32).unwrap(), signal);
}

/// A port that stays free while its server is down: it is below the range from which the kernel picks,
/// and other test processes see that it is spoken for.
pub fn free_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    static CLAIMS: Mutex<Vec<TcpListener>> = Mutex::new(Vec::new());
    loop {
        let port = 12_000 + ((std::process::id() * 251 + NEXT.fetch_add(1, Ordering::Relaxed)) % 9000) as u16;
        if let (Ok(reserve), Ok(_)) =
            (TcpListener::bind(("127.0.0.1", port + 10_000)), TcpListener::bind(("127.0.0.1", port)))
        {
            CLAIMS.lock().unwrap().push(reserve);
            return port;
        }
    }
}
