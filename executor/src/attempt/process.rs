//! An attempt as a process on the agent's own machine.

use std::os::unix::fs::{DirBuilderExt, chown};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use belfry_common::id::AttemptId;
use belfry_common::proto::{AttemptState, Launch, Reason, ReasonCode, Report};
use belfry_common::resources::Resources;
use belfry_common::time::{UnixMillis, now_millis};
use tokio::time::timeout;

use super::devices::HeldDevices;
use super::stop_signals::interruption;
use super::{InputsFile, Order, Runner, Running, StopSignals, exchange, launch_failure};
use crate::apps::CachedApp;
use crate::files::blocking;
use crate::isolation::ProcessScope;
use crate::process::{Child, Identity, Program, find_program, job_environment, own_user_name};
use crate::worker::PendingConnection;

/// After this the starts under way may be hanging on a file system, and must not hold up the others.
const WAIT_FOR_A_THREAD: Duration = Duration::from_secs(2);

/// What an attempt has before its process starts.
struct Prepared {
    identity: Option<Identity>,
    app: Option<Arc<CachedApp>>,
    devices: HeldDevices,
}

impl Runner {
    /// Uses the warm worker if there is one, and gives back the worker that stays.
    pub(super) async fn run_process(
        self: Arc<Self>,
        order: &mut Order<impl Fn(Report)>,
        warm_worker: Option<Running>,
    ) -> (Report, Option<Running>) {
        let started = match warm_worker {
            Some(warm_worker) => Ok((warm_worker, now_millis())),
            None => self.start(&order.launch, order.inputs.clone(), &mut order.stop_signals).await,
        };
        match started {
            Ok((running, started_at)) => running.serve(order, started_at).await,
            Err(report) => (report, None),
        }
    }

    async fn start(
        self: Arc<Self>,
        launch: &Arc<Launch>,
        inputs: Option<Arc<InputsFile>>,
        stop_signals: &mut StopSignals,
    ) -> Result<(Running, UnixMillis), Report> {
        let (id, lease) = (AttemptId(launch.attempt_id), stop_signals.lease.clone());
        let failed = |reason| Report::ended(id, AttemptState::Failed, reason);
        let (prepared, turn) = tokio::select! {
            biased;
            why = interruption(launch, stop_signals) => {
                let (state, reason) = why.outcome(launch);
                return Err(Report::ended(id, state, reason));
            }
            (prepared, (), turn) = async {
                let turn = async { timeout(WAIT_FOR_A_THREAD, self.starts.clone().acquire_owned()).await };
                (self.prepare(launch).await, lease.granted().await, turn.await)
            } => (prepared.map_err(failed)?, turn),
        };
        let launch = launch.clone();
        let started = blocking(move || {
            let pending_connection = self.worker_listener.expect_connection();
            let (scope, child, started_at) =
                self.spawn(&launch, inputs.as_deref(), &prepared, &pending_connection, lease.deadline())?;
            let Prepared { app, devices, .. } = prepared;
            Ok((
                Running::new(&launch, self.temp_dir(id), scope, child, pending_connection, app, devices)?,
                started_at,
            ))
        });
        let started = started.await;
        drop(turn);
        started.map_err(launch_failure).map_err(failed)
    }

    async fn prepare(&self, launch: &Launch) -> Result<Prepared, Reason> {
        let is_allowed =
            |user: &&String| *user == own_user_name() || self.allowed_users.borrow().contains(user);
        if let Some(user) =
            launch.user.as_ref().filter(|user| launch.user_needs_permission && !is_allowed(user))
        {
            return Err(launch_failure(anyhow::anyhow!(
                "this agent does not allow the user '{user}' (--allow-user)"
            )));
        }
        let identity = match launch.user.clone() {
            Some(user) => blocking(move || Identity::look_up(&user)).await.map_err(launch_failure)?,
            None => None,
        };
        let devices = self.devices.take(&launch.devices).await.map_err(launch_failure)?;
        let Some(source) = &launch.app else { return Ok(Prepared { identity, app: None, devices }) };
        let app = self.apps.get(source, identity.as_ref().map(|user| (user.uid, user.gid))).await;
        let failure =
            |why| ReasonCode::FetchFailed.because(format!("could not get app '{}': {why}", source.name));
        Ok(Prepared { identity, app: Some(app.map_err(failure)?), devices })
    }

    fn spawn(
        &self,
        launch: &Launch,
        inputs: Option<&InputsFile>,
        prepared: &Prepared,
        pending_connection: &PendingConnection,
        not_after: Option<u64>,
    ) -> anyhow::Result<(ProcessScope, Child, UnixMillis)> {
        let id = AttemptId(launch.attempt_id);
        let (identity, app) = (prepared.identity.as_ref(), prepared.app.as_deref());
        let temp_dir = self.temp_dir(id);
        let mut environment = job_environment(identity, &self.short_temp_root.get().join(id.to_string()));
        // Filled before it is handed over, so that its user cannot put links in the way.
        let mut make_folder = || {
            std::fs::DirBuilder::new().mode(0o700).create(&temp_dir)?;
            exchange::hand_in(launch, inputs, &temp_dir, &mut environment)?;
            identity.map_or(Ok(()), |owner| chown(&temp_dir, Some(owner.uid), Some(owner.gid)))
        };
        make_folder().with_context(|| format!("cannot create {}", temp_dir.display()))?;
        environment.extend(
            launch
                .variables()
                .into_iter()
                .chain(pending_connection.variables())
                .chain(prepared.devices.variables()),
        );
        let (work_dir, search_path) = match app {
            Some(app) => app.prepare(&launch.entry_words, &environment["PATH"]),
            None => (temp_dir, environment["PATH"].clone()),
        };
        let path =
            find_program(launch.argv.first().context("the command is empty")?, &search_path, &work_dir)?;
        environment.insert("PATH".into(), search_path);
        let limits = Resources { cpu_milli: launch.cpu_milli, memory_mb: launch.memory_mb };
        let mut scope =
            self.isolation.create_scope(id, limits, launch.lease_ms.is_some(), launch.cpu_limit_milli)?;
        let program = Program {
            path,
            argv: &launch.arguments(),
            environment: &environment,
            work_dir: &work_dir,
            identity,
            cgroup: scope.entry(),
            not_after,
        };
        let started_at = now_millis();
        let child = program.spawn(&self.reaper)?;
        scope.started(child.pid);
        Ok((scope, child, started_at))
    }
}
