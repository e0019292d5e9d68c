use std::fs::{self, File};
use std::ops::Deref;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::process::Signal;
use tempfile::TempDir;

use super::{Api, Scratch, is_alive, signal, wait_for, wait_until};

pub const BINARY: &str = env!("CARGO_BIN_EXE_belfry");

/// A scheduler with its local agent, in a folder of its own. It stands for its API, as the admin.
pub struct Belfry {
    api: Api,
    pub folder: TempDir,
    pub settings: Vec<String>,
    pub variables: Vec<(String, String)>,
    scheduler: Option<Child>,
}

impl Belfry {
    pub fn start(settings: &[&str]) -> Self {
        let mut belfry = Self::stopped(settings);
        belfry.restart();
        belfry
    }

    pub fn stopped(settings: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o755)).unwrap();
        let usual = ["http_port=0", "agent_cpu=2", "agent_memory_mb=4096"];
        let mut settings: Vec<_> = usual.iter().chain(settings).map(|pair| pair.to_string()).collect();
        settings.insert(0, format!("data_dir={}/data", folder.path().display()));
        Self { api: Api::new(""), folder, settings, variables: Vec::new(), scheduler: None }
    }

    pub fn command(&self) -> Command {
        self.subcommand(&["scheduler"])
    }

    pub fn subcommand(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(BINARY);
        command.args(arguments).args(self.settings.iter().flat_map(|pair| ["--set", pair]));
        command.current_dir(self.folder.path()).env_remove("BELFRY_HOME").env("no_proxy", "*");
        command.envs(self.variables.clone()).stdin(Stdio::null());
        command
    }

    pub fn restart(&mut self) {
        self.spawn(self.command());
    }

    pub fn spawn(&mut self, mut command: Command) {
        assert!(self.scheduler.is_none());
        let log = File::options().create(true).append(true).open(self.path("log")).unwrap();
        let earlier = self.log_text().len();
        self.scheduler = Some(command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap());
        let url = wait_for("the scheduler to listen", || {
            assert!(self.scheduler.as_mut().unwrap().try_wait().unwrap().is_none(), "it did not start");
            Some(self.log_text()[earlier..].split_once("listening on ")?.1.split_once(',')?.0.to_owned())
        });
        let anonymous = Api::new(&url);
        let serves = || anonymous.call("GET", "/healthz", "").0 == 200;
        match self.settings.iter().any(|pair| pair.starts_with("zk_servers=")) {
            true => wait_until("it to be elected", serves),
            false => assert!(serves()),
        }
        let password = self.settings.iter().rev().find_map(|pair| pair.strip_prefix("auth_password="));
        self.api = anonymous.login("root", password.unwrap_or("pwd")).unwrap();
    }

    pub fn pid(&self) -> u32 {
        self.scheduler.as_ref().unwrap().id()
    }

    /// Signals the scheduler alone, and waits for it to exit.
    pub fn end(&mut self, with: Signal) -> std::process::ExitStatus {
        signal(self.pid(), with);
        self.scheduler.take().unwrap().wait().unwrap()
    }

    pub fn crash_if_running(&mut self) {
        if self.scheduler.is_some() {
            self.end(Signal::KILL);
        }
    }

    pub fn crash_and_restart(&mut self) {
        self.end(Signal::KILL);
        self.restart();
    }

    /// The local agent of this folder, whichever scheduler started it.
    pub fn agent_pid(&self) -> Option<u32> {
        let ending = format!("--local\0--data-dir\0{}\0", self.path("data/agent").display());
        let pids =
            fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        // A child between fork and exec looks the same, but has a single thread.
        pids.filter(|pid| {
            fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line.ends_with(ending.as_bytes()))
        })
        .max_by_key(|pid| fs::read_dir(format!("/proc/{pid}/task")).map_or(0, Iterator::count))
    }

    pub fn log_text(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap_or_default()
    }
}

impl Scratch for Belfry {
    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}

impl Deref for Belfry {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Drop for Belfry {
    fn drop(&mut self) {
        self.crash_if_running();
        if let Some(agent) = self.agent_pid() {
            signal(agent, Signal::TERM);
            wait_until("the agent to exit", || !is_alive(agent));
        }
        let log = self.log_text();
        if std::thread::panicking() {
            eprintln!(
                "--- the scheduler's log ---\n{}",
                log.lines().rev().take(30).collect::<Vec<_>>().join("\n")
            );
        } else {
            assert!(!log.contains("panicked"), "{log}");
        }
    }
}
