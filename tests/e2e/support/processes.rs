use std::process::{Child, Command, Stdio};

use rustix::process::Signal;

use super::{signal, wait_for};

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

/// Runs a command that must end by itself, and gives its exit code and all that it printed.
#[track_caller]
pub fn outcome(mut command: Command) -> (i32, String) {
    let output = tempfile::NamedTempFile::new().unwrap();
    let file = output.as_file();
    let mut helper =
        Helper::start(command.stdout(file.try_clone().unwrap()).stderr(file.try_clone().unwrap()));
    let status = wait_for("the command to end", || helper.0.try_wait().unwrap());
    (status.code().unwrap(), std::fs::read_to_string(output.path()).unwrap())
}

#[track_caller]
pub fn refusal(command: Command) -> String {
    let (code, printed) = outcome(command);
    assert_ne!(code, 0, "{printed}");
    printed
}

#[track_caller]
pub fn success(command: Command) -> String {
    let (code, printed) = outcome(command);
    assert_eq!(code, 0, "{printed}");
    printed
}

/// The processes whose command line has this word.
pub fn processes_with(word: &str) -> usize {
    let lines = std::fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| std::fs::read(entry.ok()?.path().join("cmdline")).ok());
    lines.filter(|line| line.split(|byte| *byte == 0).any(|own| own == word.as_bytes())).count()
}

/// A time for `sleep` that no other process has.
pub fn unique_seconds() -> String {
    (1_000_000 + rand::random::<u32>() % 1_000_000_000).to_string()
}
