//! The Mesos and the Nomad that the environment names. Tests share them; `docs/testing.md` says how
//! they must be set up.

use std::fs::{self, File};
use std::ops::{Deref, DerefMut};
use std::os::unix::fs::PermissionsExt;

use belfry_test_servers::free_port;
use serde_json::{Value, json};

use super::{Api, BINARY, Belfry, Scratch, wait_until};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Platform {
    Local,
    Mesos,
    Nomad,
}

/// A scheduler whose jobs run on the platform. What it has there is removed when it is dropped.
pub struct OnPlatform {
    belfry: Belfry,
    pub mesos: Option<Mesos>,
    pub nomad: Option<Nomad>,
}

/// Tears down the frameworks that it has adopted.
pub struct Mesos {
    pub api: Api,
    frameworks: Vec<String>,
    /// Shared, except by a test that restarts Mesos.
    _turn: File,
}

/// A namespace of the test's own.
pub struct Nomad {
    pub api: Api,
    pub namespace: String,
}

impl Platform {
    pub fn is_available(self) -> bool {
        self.variable().is_none_or(|name| std::env::var_os(name).is_some())
    }

    pub fn variable(self) -> Option<&'static str> {
        match self {
            Self::Local => None,
            Self::Mesos => Some("MESOS_MASTER"),
            Self::Nomad => Some("NOMAD_ADDR"),
        }
    }

    pub fn start(self, settings: &[&str]) -> OnPlatform {
        let mut belfry = Belfry::stopped(&[&format!("http_port={}", free_port())]);
        let mesos = (self == Self::Mesos).then(Mesos::share);
        let nomad = (self == Self::Nomad).then(Nomad::new_namespace);
        belfry.settings.extend((self != Self::Local).then(|| for_remote_agents(&belfry)));
        belfry
            .settings
            .extend(mesos.iter().flat_map(Mesos::settings).chain(nomad.iter().flat_map(Nomad::settings)));
        belfry.settings.extend(settings.iter().map(|pair| pair.to_string()));
        belfry.restart();
        OnPlatform { belfry, mesos, nomad }
    }
}

/// Opens the folder to the manager's user, and gives the setting for a binary which that user can reach.
pub fn for_remote_agents(scratch: &impl Scratch) -> String {
    fs::set_permissions(scratch.path(""), fs::Permissions::from_mode(0o777)).unwrap();
    let binary = scratch.path("belfry");
    fs::hard_link(BINARY, &binary).or_else(|_| fs::copy(BINARY, &binary).map(drop)).unwrap();
    format!("remote_binary={}", binary.display())
}

impl Mesos {
    pub fn share() -> Self {
        Self::with_turn(File::lock_shared)
    }

    pub fn alone() -> Self {
        Self::with_turn(File::lock)
    }

    pub fn settings(&self) -> Vec<String> {
        let given = |name: &str| Some(format!("{}={}", name.to_lowercase(), std::env::var(name).ok()?));
        ["MESOS_PRINCIPAL", "MESOS_SECRET"]
            .into_iter()
            .filter_map(given)
            .chain([format!("mesos_url={}", self.api.url)])
            .collect()
    }

    /// Takes note of the frameworks that a scheduler's log names.
    pub fn adopt_frameworks(&mut self, log: &str) -> Vec<String> {
        for id in log.lines().filter_map(|line| Some(line.split_once(" as framework ")?.1.to_owned())) {
            if !self.frameworks.contains(&id) {
                self.frameworks.push(id);
            }
        }
        self.frameworks.clone()
    }

    pub fn framework(&self, id: &str) -> Value {
        self.api.get(&format!("/master/frameworks?framework_id={id}"))["frameworks"][0].take()
    }

    pub fn tear_down(&self, id: &str) {
        let _ = self.api.request("POST", "/master/teardown").body(format!("frameworkId={id}")).send();
    }

    fn with_turn(lock: fn(&File) -> std::io::Result<()>) -> Self {
        let turn = File::create(format!("{}/mesos.lock", env!("CARGO_TARGET_TMPDIR"))).unwrap();
        lock(&turn).unwrap();
        Self { api: Api::new(&std::env::var("MESOS_MASTER").unwrap()), frameworks: Vec::new(), _turn: turn }
    }
}

impl Nomad {
    pub fn new_namespace() -> Self {
        let nomad = Self {
            api: Api::new(&std::env::var("NOMAD_ADDR").unwrap()),
            namespace: format!("test-{}", free_port()),
        };
        nomad.api.ok("PUT", "/v1/namespace", json!({ "Name": nomad.namespace }));
        nomad
    }

    pub fn settings(&self) -> Vec<String> {
        let own = [format!("nomad_url={}", self.api.url), format!("nomad_namespace={}", self.namespace)];
        // Little enough for several tests to share one small node.
        own.into_iter()
            .chain(
                ["local_agent=false", "nomad_mhz_per_cpu=50", "nomad_agent_memory_mb=1024"].map(String::from),
            )
            .collect()
    }

    pub fn get(&self, path: &str) -> Value {
        self.api.get(&format!("/v1/{path}?namespace={}", self.namespace))
    }

    /// One field of each item of a list.
    pub fn list(&self, path: &str, field: &str) -> Vec<String> {
        self.get(path)
            .as_array()
            .into_iter()
            .flatten()
            .map(|item| item[field].as_str().unwrap().to_owned())
            .collect()
    }

    pub fn live_allocations(&self) -> usize {
        self.list("allocations", "ClientStatus")
            .iter()
            .filter(|status| ["pending", "running"].contains(&status.as_str()))
            .count()
    }

    fn delete(&self, path: &str) {
        self.api.call("DELETE", &format!("/v1/{path}?purge=true&namespace={}", self.namespace), "");
    }
}

impl Deref for OnPlatform {
    type Target = Belfry;

    fn deref(&self) -> &Belfry {
        &self.belfry
    }
}

impl DerefMut for OnPlatform {
    fn deref_mut(&mut self) -> &mut Belfry {
        &mut self.belfry
    }
}

impl Scratch for OnPlatform {
    fn path(&self, name: &str) -> std::path::PathBuf {
        self.belfry.path(name)
    }
}

impl Drop for OnPlatform {
    fn drop(&mut self) {
        self.belfry.crash_if_running();
        if let Some(mut mesos) = self.mesos.take() {
            mesos.adopt_frameworks(&self.belfry.log_text());
        }
        self.nomad = None;
    }
}

impl Drop for Mesos {
    fn drop(&mut self) {
        for id in &self.frameworks {
            self.tear_down(id);
        }
    }
}

impl Drop for Nomad {
    fn drop(&mut self) {
        for job in self.list("jobs", "ID").iter() {
            self.delete(&format!("job/{job}"));
        }
        for path in self.list("vars", "Path").iter() {
            self.delete(&format!("var/{path}"));
        }
        wait_until("the allocations to end", || self.live_allocations() == 0);
        self.delete(&format!("namespace/{}", self.namespace));
    }
}
