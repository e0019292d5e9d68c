use std::net::IpAddr;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use belfry_test_servers::{Server, ZooKeeper, free_port};
use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use super::{Api, BINARY, Scratch, wait_for, wait_until};

pub const PASSWORD: &str = "not-the-default";
const STATUS_LIMIT: Duration = Duration::from_secs(1);

/// Where a process runs.
#[derive(Clone, Copy)]
pub struct Host {
    pub ip: IpAddr,
    /// A process in its network namespace, if that is not the test's.
    pub namespace_of: Option<u32>,
}

pub struct Scheduler {
    pub server: Server,
    pub api: Api,
}

/// Schedulers and agents, each a process with a folder of its own.
pub struct Cluster {
    pub agents: Vec<Server>,
    pub schedulers: Vec<Scheduler>,
    pub settings: Vec<String>,
    /// What the next scheduler's `api` is made from.
    pub client: Api,
    /// The program and the variables of the next process.
    pub program: String,
    pub variables: Vec<(&'static str, String)>,
    folder: TempDir,
}

impl Host {
    pub const LOCAL: Self = Self { ip: IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), namespace_of: None };

    pub fn command(self, program: &str) -> Command {
        let Some(pid) = self.namespace_of else { return Command::new(program) };
        let mut command = Command::new("nsenter");
        command.arg(format!("--net=/proc/{pid}/ns/net")).arg(program);
        command
    }
}

impl Cluster {
    /// The first scheduler leads, and the agents, named `a`, `b` and so on, have joined it.
    pub fn start(zookeeper: &ZooKeeper, schedulers: usize, agents: usize, settings: &[&str]) -> Self {
        Self::empty(&zookeeper.address.to_string(), settings).filled(schedulers, agents)
    }

    /// An empty one that elects through this database.
    pub fn on_database(url: &str, settings: &[&str]) -> Self {
        Self::empty("", &[&["election=sql", &format!("event_trace_rdb_url={url}")], settings].concat())
    }

    pub fn filled(mut self, schedulers: usize, agents: usize) -> Self {
        for _ in 0..schedulers {
            self.add_scheduler(Host::LOCAL);
        }
        for name in ('a'..).take(agents) {
            self.add_agent(Host::LOCAL, &name.to_string(), &[]);
        }
        self
    }

    pub fn empty(zk_servers: &str, settings: &[&str]) -> Self {
        let usual = [format!("zk_servers={zk_servers}"), format!("auth_password={PASSWORD}")];
        let settings = usual.into_iter().chain(settings.iter().map(|pair| pair.to_string())).collect();
        Self {
            agents: Vec::new(),
            schedulers: Vec::new(),
            settings,
            client: Api::new(""),
            program: BINARY.to_owned(),
            variables: Vec::new(),
            folder: tempfile::tempdir().unwrap(),
        }
    }

    /// A command with the settings of the scheduler that has this index.
    pub fn command(&self, host: Host, index: usize, arguments: &[&str]) -> Command {
        let mut command = host.command(&self.program);
        command.envs(self.variables.iter().cloned());
        command.args(arguments).args(["--set", &format!("data_dir=scheduler{index}")]);
        command.args(self.settings.iter().flat_map(|pair| ["--set", pair]));
        command.current_dir(self.folder.path()).env_remove("BELFRY_HOME");
        command
    }

    pub fn add_scheduler(&mut self, host: Host) {
        self.add_scheduler_without_waiting(host);
        self.wait_until_healthy(self.schedulers.len() - 1);
    }

    pub fn add_scheduler_without_waiting(&mut self, host: Host) {
        let (index, port) = (self.schedulers.len(), free_port());
        let place =
            ["scheduler", "--set", &format!("http_bind={}", host.ip), "--set", &format!("http_port={port}")];
        let mut server = Server::new(
            self.command(host, index, &place),
            &self.path(&format!("scheduler{index}.log")),
            Signal::TERM,
        );
        server.start();
        let url = wait_for("the scheduler to listen", || {
            assert!(!server.has_exited(), "{}", server.log());
            Some(server.log().split_once("listening on ")?.1.split_once(',')?.0.to_owned())
        });
        self.schedulers.push(Scheduler { server, api: Api { url, ..self.client.clone() } });
    }

    /// Logs in only once, so every test also shows that a token holds on every scheduler, under any leader.
    pub fn wait_until_healthy(&mut self, index: usize) {
        let Scheduler { server, api } = &mut self.schedulers[index];
        server.wait_until_ready(|| {
            api.request("GET", "/healthz").send().is_ok_and(|answer| answer.status() == 200)
        });
        if self.client.token.is_empty() {
            self.client.token = api.login("root", PASSWORD).unwrap().token;
        }
        api.token.clone_from(&self.client.token);
    }

    pub fn restart_scheduler(&mut self, index: usize) {
        self.schedulers[index].server.start();
        self.wait_until_healthy(index);
    }

    /// With the generated token, and told of all the schedulers unless `flags` say otherwise.
    pub fn agent_command(&self, host: Host, name: &str, flags: &[&str]) -> Command {
        let all: Vec<_> = self.schedulers.iter().map(|scheduler| scheduler.api.url.as_str()).collect();
        let mut command = host.command(&self.program);
        command.envs(self.variables.iter().cloned());
        command.args(["agent", "--name", name, "--data-dir", &format!("agent-{name}")]).args(flags);
        for usual in [
            ["--join", &all.join(",")],
            ["--cpu", "2"],
            ["--memory-mb", "4096"],
            ["--token-file", "scheduler0/agent-token"],
        ] {
            command.args(Some(usual).filter(|_| !flags.contains(&usual[0])).into_iter().flatten());
        }
        command.current_dir(self.folder.path());
        command
    }

    pub fn add_agent(&mut self, host: Host, name: &str, flags: &[&str]) {
        let mut server = Server::new(
            self.agent_command(host, name, flags),
            &self.path(&format!("agent-{name}.log")),
            Signal::TERM,
        );
        start_agent(&mut server, "joined its leader");
        self.agents.push(server);
    }

    pub fn restart_agent(&mut self, index: usize) {
        start_agent(&mut self.agents[index], "joined its leader");
    }

    /// `None` if it does not answer.
    pub fn status(&self, index: usize) -> Option<Value> {
        self.schedulers[index]
            .api
            .request("GET", "/api/v1/cluster")
            .timeout(STATUS_LIMIT)
            .send()
            .ok()?
            .json()
            .ok()
    }

    pub fn leader(&self) -> usize {
        wait_for("a leader", || {
            (0..self.schedulers.len())
                .find(|index| self.status(*index).is_some_and(|status| status["role"] == "leader"))
        })
    }

    /// The leader's.
    pub fn api(&self) -> Api {
        self.schedulers[self.leader()].api.clone()
    }

    /// Gives the index of the scheduler that it ended, once another leads.
    pub fn end_leader(&mut self, with: Signal) -> usize {
        let old = self.leader();
        self.schedulers[old].server.end(with);
        self.leader();
        old
    }

    /// Until then, a killed leader would be replaced only after its timeout.
    pub fn wait_until_watched(&self) {
        let line = format!("watching the leader at {}", self.schedulers[self.leader()].api.url);
        wait_until("a standby to watch the leader", || {
            self.schedulers.iter().any(|scheduler| scheduler.server.log().contains(&line))
        });
    }

    pub fn wait_for_agent(&self, name: &str, state: &str) -> Value {
        let api = self.api();
        let has_state = |agent: &Value| agent["state"] == state && agent["connected"] == (state != "lost");
        wait_for(&format!("agent {name} to be {state}"), || {
            Some(api.get(&format!("/api/v1/agents/{name}"))).filter(has_state)
        })
    }
}

fn start_agent(agent: &mut Server, until_it_says: &str) {
    let earlier = agent.log().len();
    agent.start();
    wait_until("the agent to start", || {
        assert!(!agent.has_exited(), "{}", agent.log());
        agent.log()[earlier..].contains(until_it_says)
    });
}

impl Scratch for Cluster {
    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for agent in &mut self.agents {
            // One that was killed has left processes and cgroups, which the next of its name clears away.
            if agent.has_exited() {
                agent.stop();
                start_agent(agent, "leader");
            }
            agent.stop();
        }
        for scheduler in self.schedulers.iter_mut() {
            scheduler.server.stop();
        }
        for log in
            self.schedulers.iter().map(|scheduler| &scheduler.server).chain(&self.agents).map(Server::log)
        {
            if std::thread::panicking() {
                let lines: Vec<_> = log.lines().collect();
                eprintln!("--- a log ---\n{}", lines[lines.len().saturating_sub(20)..].join("\n"));
            } else {
                assert!(!log.contains("panicked"), "{log}");
            }
        }
    }
}
