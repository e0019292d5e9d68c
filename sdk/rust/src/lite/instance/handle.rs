//! Starting and stopping an instance.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::membership::agree_on_config;
use super::{LiteInstance, Phase, State};
use crate::context::lock;
use crate::lite::layout::SEPARATOR;
use crate::lite::runtime::warn;
use crate::lite::setup::Setup;
use crate::lite::{Error, JobConfig, Lite, Result, Work, address};

/// A job that this process is an instance of. Dropping it shuts it down, and waits for that.
#[must_use = "the job is shut down when this is dropped"]
pub struct RunningJob(Arc<LiteInstance>);

impl RunningJob {
    pub(in crate::lite) fn start(host: Lite, config: JobConfig, work: Work) -> Result<Self> {
        let ip = address::choose(host.interface.as_deref(), host.address.as_deref())?.to_string();
        let (job, outbox) = (config.job_name.clone(), Arc::default());
        // Nothing is stored of settings that this program cannot run.
        Setup::of(config.clone(), &work, &host.extensions, &outbox)?;
        let nodes = host.registry.namespace()?.below(&job);
        nodes.check_room_for(config.sharding_total_count)?;
        let stored = agree_on_config(&nodes, config, work.class())?;
        let setup = Setup::of(stored, &work, &host.extensions, &outbox).map_err(|error| {
            Error::Conflict(format!("the stored config wins unless overwrite is true, and it has {error}"))
        })?;
        if setup.config.failover && !setup.config.monitor_execution {
            warn(&job, "failover does nothing without monitorExecution");
        }
        if setup.config.has_java_tracing() && host.traces.is_none() {
            warn(&job, "jobExtraConfigurations is for Java; this instance needs a trace URL of its own");
        }
        let state = State {
            setup: setup.into(),
            phase: Phase::Working,
            session: None,
            changes: 0,
            due: None,
            triggers: Default::default(),
            has_orphans: false,
            is_firing: false,
            item_locks: Default::default(),
            failure: None,
        };
        let (id, state) = (format!("{ip}{SEPARATOR}{}", std::process::id()), Mutex::new(state));
        let (yields, change, nudge) = Default::default();
        let instance =
            Arc::new(LiteInstance { job, id, ip, host, work, outbox, yields, state, change, nudge });
        instance.join_first(&nodes)?;
        let (watcher, clock, runner) = (instance.clone(), instance.clone(), instance.clone());
        let started_at = belfry_common::time::now_millis();
        std::thread::spawn(move || watcher.keep_watch(nodes, started_at));
        std::thread::spawn(move || clock.keep_time(started_at));
        std::thread::spawn(move || runner.keep_running());
        Ok(Self(instance))
    }

    /// `IP@-@PID`.
    pub fn instance_id(&self) -> &str {
        &self.0.id
    }

    /// The settings in force, which may be the registry's.
    pub fn config(&self) -> JobConfig {
        self.0.setup().config.clone()
    }

    /// Fires the job once on all its instances, without waiting for them. This is how a one-off job runs.
    pub fn execute(&self) -> Result {
        if self.0.has_reached(Phase::Finishing) {
            return Err(Error::Conflict(format!("job '{}' has been shut down here", self.0.job)));
        }
        self.0.host.registry.namespace()?.below(&self.0.job).trigger_instances()
    }

    /// Begins no more firings, and leaves the job when the present one has ended. It does not wait.
    pub fn shut_down(&self) {
        self.0.advance_to(Phase::Finishing);
    }

    /// The same, but the running items are cancelled. With `failover`, others take over those that then fail.
    pub fn cancel(&self) {
        self.0.advance_to(Phase::Cancelling);
    }

    /// Returns when it has left the job, as an operator can also make it do. An error says why it had to.
    pub fn wait(&self) -> Result {
        let state = self.0.wait_until(Duration::MAX, |state| state.phase == Phase::Gone);
        state.failure.clone().map_or(Ok(()), Err)
    }
}

impl Drop for RunningJob {
    fn drop(&mut self) {
        self.shut_down();
        let _ = self.wait();
    }
}

impl LiteInstance {
    /// Lets the alerts and traces out before the program may end.
    pub(super) fn finish(&self) {
        lock(&self.outbox).wait_until_sent();
        if let Some(traces) = &self.host.traces {
            traces.flush();
        }
        self.update(|state| state.session = None);
        self.advance_to(Phase::Gone);
    }
}
