use std::process::{Child, Command, Stdio};

use rustix::process::Signal;

use super::signal;

/// A process that a test started beside the scheduler. It is ended when dropped.
pub struct Helper(pub Child);

impl Helper {
    pub fn start(command: &mut Command) -> Self {
        Self(command.stdin(Stdio::null()).spawn().unwrap())
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        if self.0.try_wait().unwrap().is_none() {
            signal(self.0.id(), Signal::TERM);
            self.0.wait().unwrap();
        }
    }
}

pub fn is_alive(pid: impl std::fmt::Display) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}
