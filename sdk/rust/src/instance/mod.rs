//! Jobs inside a long-lived application, which takes their shards from the scheduler.

mod client;
mod polls;
mod reports;
mod run_log;
mod shards;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use serde_json::{Map, Value};

pub use run_log::RunLog;

use crate::{Jobs, Result};
use client::Client;
use polls::Poller;
use shards::{Phase, Shards};

const DEFAULT_GRACE: Duration = Duration::from_secs(30);
const CANCEL_GRACE: Duration = Duration::from_secs(5);

/// Runs the shards of pull jobs on threads of this process. It needs no async runtime.
///
/// ```no_run
/// use belfry_sdk::{Context, Instance, Jobs, Registration, Result};
///
/// fn main() -> Result {
///     let jobs = Jobs::new().simple("settle", |context: &Context| Ok(context.log("settled")));
///     let instance = Instance::new(jobs, "http://s1:8899,http://s2:8899", std::env::var("BELFRY_TOKEN")?)
///         .register(Registration::new("settle").field("cron", "0/5 * * * * ?").field("shardingTotalCount", 10))
///         .start()?;
///     // The application does its own work here.
///     instance.stop(std::time::Duration::from_secs(30));
///     Ok(())
/// }
/// ```
pub struct Instance {
    jobs: Jobs,
    urls: String,
    token: String,
    ca_file: Option<PathBuf>,
    timeout: Duration,
    registrations: Vec<Registration>,
}

/// A job that an [`Instance`] runs, and the definition that it stores if the job is new.
#[derive(Clone, Debug)]
pub struct Registration {
    name: String,
    fields: Map<String, Value>,
    overwrite: bool,
    max_shards: u32,
}

/// An instance that has started. Dropping it is [`RunningInstance::stop`] with 30 s.
#[must_use = "dropping it stops the instance"]
pub struct RunningInstance {
    id: String,
    shards: Arc<Shards>,
    calls: Option<JoinHandle<()>>,
}

impl Registration {
    /// A pull job with `maxConcurrentRuns: 1`.
    pub fn new(name: impl Into<String>) -> Self {
        let fields = Map::from_iter([("maxConcurrentRuns".to_owned(), 1.into())]);
        Self { name: name.into(), fields, overwrite: false, max_shards: 100 }
    }

    /// Sets one of the API's fields, such as `cron` or `shardingTotalCount`.
    pub fn field(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.fields.insert(name.into(), value.into());
        self
    }

    /// Whether each start replaces the stored definition. At first it does not.
    pub fn overwrite(self, overwrite: bool) -> Self {
        Self { overwrite, ..self }
    }

    /// How many of the job's shards the instance runs at once. 100 at first.
    pub fn max_shards(self, max_shards: u32) -> Self {
        Self { max_shards, ..self }
    }
}

impl Instance {
    /// `url` may list several schedulers, with commas between them.
    pub fn new(jobs: Jobs, url: impl Into<String>, token: impl Into<String>) -> Self {
        let (urls, token, timeout) = (url.into(), token.into(), Duration::from_secs(10));
        Self { jobs, urls, token, ca_file: None, timeout, registrations: Vec::new() }
    }

    /// Has it run this job.
    pub fn register(mut self, job: Registration) -> Self {
        self.registrations.push(job.field("pull", true));
        self
    }

    /// A PEM file with the authorities to trust, in place of the system's.
    pub fn ca_file(self, path: impl Into<PathBuf>) -> Self {
        Self { ca_file: Some(path.into()), ..self }
    }

    /// It is lost when it has reached no scheduler for this long. From 1 s to 1 h, and 10 s at first.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Returns at once, whether or not a scheduler answers. It fails only for what is wrong on this side.
    pub fn start(self) -> Result<RunningInstance> {
        self.check()?;
        let client = Client::new(&self.urls, &self.token, self.ca_file.as_deref())?;
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let is_plain = |letter: &char| letter.is_ascii_alphanumeric() || *letter == '-';
        let name: String = host.trim_start_matches('-').chars().take_while(is_plain).take(40).collect();
        let name = if name.is_empty() { "host" } else { &name };
        let id = format!("{name}-{}-{:08x}", std::process::id(), rand::random::<u32>());
        let shards = Arc::new(Shards::new(self.jobs));
        let poller = Poller {
            id: id.clone(),
            host,
            timeout: self.timeout,
            jobs: self.registrations,
            shards: shards.clone(),
            client,
        };
        let (started, start) = std::sync::mpsc::channel();
        // The runtime is made and dropped on its own thread, since the caller may be inside another.
        let calls = std::thread::Builder::new().name("belfry-instance".into()).spawn(move || {
            match tokio::runtime::Builder::new_current_thread().enable_all().build() {
                Err(error) => drop(started.send(Err(error))),
                Ok(runtime) => {
                    let _ = started.send(Ok(()));
                    runtime.block_on(async {
                        tokio::select! {
                            () = poller.run() => {}
                            () = reports::send_all(&poller.client, &poller.id, &poller.shards) => {}
                        }
                    });
                    runtime.shutdown_background();
                }
            }
        })?;
        start.recv()??;
        Ok(RunningInstance { id, shards, calls: Some(calls) })
    }

    fn check(&self) -> Result {
        if !(Duration::from_secs(1)..=Duration::from_secs(3600)).contains(&self.timeout) {
            return Err("timeout: must be from 1 s to 1 h".into());
        }
        if self.registrations.is_empty() {
            return Err("the instance has no job; call register first".into());
        }
        let mut seen = BTreeSet::new();
        for job @ Registration { name, fields, .. } in &self.registrations {
            self.jobs.choose(name, fields.get("jobClass").and_then(Value::as_str))?;
            if job.max_shards == 0 {
                return Err(format!("job '{name}': max_shards must be at least 1").into());
            }
            if !seen.insert(name) {
                return Err(format!("job '{name}' is registered twice").into());
            }
        }
        Ok(())
    }
}

impl RunningInstance {
    /// Its name in the scheduler.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Gives whether it joined in time. Fails if the scheduler refuses its token or one of its jobs.
    pub fn wait_until_ready(&self, timeout: Duration) -> Result<bool> {
        match &self.shards.wait_until(timeout, |state| state.refusals.is_some()).refusals {
            None => Ok(false),
            Some(refusals) if refusals.is_empty() => Ok(true),
            Some(refusals) => Err(Vec::from_iter(refusals.values().cloned()).join("; ").into()),
        }
    }

    /// Takes no more shards, finishes those that it has, and leaves. After `grace` it cancels the rest,
    /// which end as lost, and gives false.
    pub fn stop(mut self, grace: Duration) -> bool {
        self.wind_down(grace)
    }

    fn wind_down(&mut self, grace: Duration) -> bool {
        let Some(calls) = self.calls.take() else { return true };
        let shards = &self.shards;
        shards.enter(Phase::Stopping, &mut shards.state());
        let mut state = shards.wait_until(grace, |state| state.is_idle());
        let has_finished = state.is_idle();
        if !has_finished {
            shards.enter(Phase::Abandoning, &mut state);
            drop(state);
            state = shards.wait_until(CANCEL_GRACE, |state| state.thread_count == 0);
        }
        shards.enter(Phase::Leaving, &mut state);
        drop(state);
        let _ = calls.join();
        has_finished
    }
}

impl Drop for RunningInstance {
    fn drop(&mut self) {
        self.wind_down(DEFAULT_GRACE);
    }
}

/// An application that has set up no log must still hear of it.
fn warn(what: impl std::fmt::Display) {
    if tracing::dispatcher::has_been_set() {
        tracing::warn!("{what}");
    } else {
        eprintln!("belfry: {what}");
    }
}
