//! An attempt as a process on the agent's own machine.

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, chown};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use belfry_common::id::AttemptId;
use belfry_common::proto::{AttemptState, Launch, Report};
use belfry_common::resources::Resources;
use belfry_common::time::{UnixMillis, now_millis};
use tempfile::TempDir;
use tokio::time::timeout;

use super::check_command::{CheckCommand, CheckProcess};
use super::preparation::Prepared;
use super::running::Started;
use super::stop_signals::unless_interrupted;
use super::{InputsFile, Order, Runner, Running, StopSignals, exchange, launch_failure};
use crate::files::blocking;
use crate::isolation::{Isolation, ProcessScope};
use crate::process::{CgroupEntry, Program, find_program, job_environment};
use crate::sandbox::{HELPER_PATH, Plan, SANDBOX_HELPER, hand_over};

/// After this the starts under way may be hanging on a file system, and must not hold up the others.
const WAIT_FOR_A_THREAD: Duration = Duration::from_secs(2);

/// What a process is for.
pub(super) enum Purpose {
    /// With the files of earlier steps, if it reads any.
    Job(Option<TempDir>),
    Setup,
    Check,
}

impl Purpose {
    pub fn input_files(&self) -> Option<&Path> {
        if let Self::Job(Some(folder)) = self { Some(folder.path()) } else { None }
    }
}

impl Runner {
    /// Uses the warm worker if there is one, and gives back the worker that stays.
    pub(super) async fn run_process(
        self: Arc<Self>,
        order: &mut Order<impl Fn(Report)>,
        mut warm_worker: Option<Running>,
    ) -> (Report, Option<Running>) {
        let digest =
            match self.choose_digest(order, warm_worker.as_ref().and_then(Running::image_digest)).await {
                Ok(digest) => digest,
                Err(report) => return (report, warm_worker),
            };
        if let Some(outdated) = warm_worker.take_if(|worker| worker.image_digest() != digest) {
            outdated.dismiss().await;
        }
        let started = match warm_worker {
            Some(warm_worker) => Ok((warm_worker, now_millis())),
            None => self.clone().prepare_and_start(order, digest.as_deref()).await,
        };
        let (running, started_at) = match started {
            Ok(started) => started,
            Err(report) => return (report, None),
        };
        let Order { launch, inputs, log, stop_signals, on_progress, .. } = order;
        let temp_dir = running.temp_dir();
        let with_digest = |report| Report { image_digest: digest.clone(), ..report };
        let on_progress = |report| on_progress(with_digest(report));
        let (report, worker) =
            running.serve(launch, inputs.as_ref(), log, stop_signals, on_progress, started_at).await;
        (with_digest(self.store_files(temp_dir, order, report).await), worker)
    }

    async fn prepare_and_start(
        self: Arc<Self>,
        order: &mut Order<impl Fn(Report)>,
        digest: Option<&str>,
    ) -> Result<(Running, UnixMillis), Report> {
        loop {
            let prepare = self.prepare(&order.launch, digest, &order.log);
            let prepared =
                Arc::new(unless_interrupted(&order.launch, &mut order.stop_signals, prepare).await?);
            if self.set_up(&prepared, order).await? {
                self.check(&prepared, order).await?;
                let files = self.fetch_files(order).await?;
                return self
                    .start(
                        &order.launch,
                        order.inputs.clone(),
                        prepared,
                        Purpose::Job(files),
                        &mut order.stop_signals,
                    )
                    .await;
            }
        }
    }

    pub(super) async fn start(
        self: Arc<Self>,
        launch: &Arc<Launch>,
        inputs: Option<Arc<InputsFile>>,
        prepared: Arc<Prepared>,
        purpose: Purpose,
        stop_signals: &mut StopSignals,
    ) -> Result<(Running, UnixMillis), Report> {
        let (id, lease) = (AttemptId(launch.attempt_id), stop_signals.lease.clone());
        let wait = async {
            lease.granted().await;
            Ok(timeout(WAIT_FOR_A_THREAD, self.starts.clone().acquire_owned()).await)
        };
        let turn = unless_interrupted(launch, stop_signals, wait).await?;
        let launch = launch.clone();
        let started = blocking(move || {
            let pending_connection = self.worker_listener.expect_connection();
            let mut variables = launch.variables();
            variables.extend(pending_connection.variables().chain(prepared.devices.variables()));
            if !matches!(purpose, Purpose::Setup) {
                variables.extend(prepared.ports.variables());
            }
            let started = if launch.sandbox {
                let plan = self.plan_sandbox(&launch, inputs.as_deref(), &prepared, &purpose, variables)?;
                self.spawn_sandbox(&launch, &plan, &purpose, lease.deadline())?
            } else {
                self.spawn(&launch, inputs.as_deref(), &prepared, &purpose, variables, lease.deadline())?
            };
            let started_at = started.at;
            Ok((Running::new(&launch, started, pending_connection, prepared)?, started_at))
        });
        let started = started.await;
        drop(turn);
        started.map_err(|error| Report::ended(id, AttemptState::Failed, launch_failure(error)))
    }

    fn spawn(
        &self,
        launch: &Launch,
        inputs: Option<&InputsFile>,
        prepared: &Prepared,
        purpose: &Purpose,
        variables: BTreeMap<String, String>,
        not_after: Option<u64>,
    ) -> anyhow::Result<Started> {
        let id = AttemptId(launch.attempt_id);
        let (identity, temp_dir) = (prepared.identity.as_ref(), self.temp_dir(id));
        let mut environment = job_environment(identity, &self.short_temp_root.get().join(id.to_string()));
        // Filled before it is handed over, so that its user cannot put links in the way.
        let make_folder = || {
            std::fs::DirBuilder::new().mode(0o700).create(&temp_dir)?;
            exchange::hand_in(launch, inputs, purpose.input_files(), &temp_dir)?;
            identity.map_or(Ok(()), |owner| chown(&temp_dir, Some(owner.uid), Some(owner.gid)))
        };
        // Without a cgroup, a process may outlive its attempt unseen.
        let can_use_a_spare = matches!(self.isolation, Isolation::Cgroups(_))
            && identity.is_none()
            && inputs.is_none()
            && matches!(purpose, Purpose::Job(None))
            && exchange::needs_no_files(launch);
        let made = if can_use_a_spare {
            self.spare_folders.reuse_or_make(&launch.assignment().job_name, &temp_dir, make_folder)
        } else {
            make_folder()
        };
        made.with_context(|| format!("cannot create {}", temp_dir.display()))?;
        environment.extend(exchange::variables(launch, purpose.input_files().is_some(), &temp_dir));
        environment.extend(variables);
        let (work_dir, search_path) = match &prepared.app {
            Some(app) => app.prepare(&launch.entry_words, &environment["PATH"], &app.root()),
            None => (temp_dir.clone(), environment["PATH"].clone()),
        };
        let path =
            find_program(launch.argv.first().context("the command is empty")?, &search_path, &work_dir)?;
        environment.insert("PATH".into(), search_path);

        let mut scope = self.create_scope(launch, purpose)?;
        let cgroup = scope
            .entry()
            .filter(|_| launch.health_check.is_some())
            .map(CgroupEntry::try_clone)
            .transpose()?;
        let program = Program {
            path,
            argv: &launch.arguments(),
            environment: &environment,
            work_dir: &work_dir,
            identity,
            input: None,
            cgroup: scope.entry(),
            not_after,
        };
        let at = now_millis();
        let child = program.spawn(&self.reaper)?;
        scope.started(child.pid);
        let check_command = launch.check_command().map(|(argv, _)| {
            let (identity, reaper) = (identity.cloned(), self.reaper.clone());
            CheckCommand::OnMachine(Arc::new(CheckProcess {
                argv,
                environment,
                work_dir,
                identity,
                cgroup,
                reaper,
            }))
        });
        Ok(Started { scope, child, temp_dir, at, check_command })
    }

    fn spawn_sandbox(
        &self,
        launch: &Launch,
        plan: &Plan,
        purpose: &Purpose,
        not_after: Option<u64>,
    ) -> anyhow::Result<Started> {
        let (mut scope, (helper, input)) = (self.create_scope(launch, purpose)?, UnixStream::pair()?);
        // The helper has the agent's rights, so it gets none of the job's variables.
        let program = Program {
            path: HELPER_PATH.into(),
            argv: &[SANDBOX_HELPER.to_owned()],
            environment: &BTreeMap::new(),
            work_dir: Path::new("/"),
            identity: None,
            input: Some(input.as_fd()),
            cgroup: scope.entry(),
            not_after,
        };
        let at = now_millis();
        let child = program.spawn(&self.reaper)?;
        scope.started(child.pid);
        drop(input);
        let handed_over = hand_over(plan, &helper)
            .and_then(|()| Ok(plan.check.as_ref().map(|_| CheckCommand::in_sandbox(helper)).transpose()?));
        if handed_over.is_err() {
            scope.kill_now();
            ensure!(
                !scope.kernel_killed_for_memory(),
                "{} MB of memory is too little to start its sandbox or container; raise memoryMB",
                launch.memory_mb
            );
        }
        Ok(Started { scope, child, temp_dir: plan.temp_dir(), at, check_command: handed_over? })
    }

    fn create_scope(&self, launch: &Launch, purpose: &Purpose) -> anyhow::Result<ProcessScope> {
        let limits = Resources { cpu_milli: launch.cpu_milli, memory_mb: launch.memory_mb };
        // The watchdog finds an attempt by its id. And after a setup or a check, the job needs the name.
        // A late health check must not find another attempt in the cgroup.
        let needs_own_name = launch.lease_ms.is_some()
            || !launch.ports.is_empty()
            || launch.health_check.is_some()
            || !matches!(purpose, Purpose::Job(_));
        self.isolation.create_scope(
            AttemptId(launch.attempt_id),
            limits,
            needs_own_name,
            launch.cpu_limit_milli,
        )
    }
}
