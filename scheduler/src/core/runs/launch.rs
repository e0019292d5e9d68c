//! The order to start an attempt. Its agent works out the variables and the sharding context from it.

use belfry_common::capability;
use belfry_common::command_line::{split_command_line, with_unix_path};
use belfry_common::id::{JobUid, RunId};
use belfry_common::parameters::variables;
use belfry_common::proto::{
    AppSource, Assignment, AttemptRecord, ContextArgument, ImageSource, JobSpec, Launch, TaskKind,
    job_spec::Command,
};
use belfry_common::uses::Uses;

use crate::core::Core;
use crate::core::placement::fleet::Needs;
use crate::core::rollouts::versions::Source;

const SHELL: &str = "/bin/sh";

impl Core {
    /// The order to start the shard's last attempt. Unless that has a version, it uses the app as published now,
    /// because the URL may no longer serve an earlier one.
    pub(in crate::core) fn describe_launch(&self, run_id: RunId, item: u32) -> Launch {
        let run = &self.runs[run_id];
        let (source, shard) = (self.source_of(run, item), &run.records.shards[item as usize]);
        let (definition, attempt) = (source.definition, self.last_attempt(run_id, item));
        let spec = definition.spec();
        // A forecast's agents need nothing more.
        if self.journal.is_some() {
            return Launch { attempt_id: attempt.id, ..Launch::default() };
        }
        let mut launch = self.launch_with_payloads(run, item);
        self.add_assignment(&mut launch, run_id, item);
        let app = source.app.filter(|_| spec.http_request().ok().flatten().is_none());
        Launch {
            app: app.map(|app| AppSource {
                name: app.spec.name.clone(),
                url: app.spec.url.clone(),
                sha256: app.spec.sha256.clone(),
                generation: app.generation,
                only_for_run: (!app.spec.cache).then_some(run_id.0),
                limits: Some(self.config.app_limits),
                setup: app.spec.setup.clone(),
            }),
            sandbox: self.is_sandboxed(spec),
            check: super::checks::check_for(run, shard),
            output_files: self.output_files_of(run, attempt.id),
            reads_files: self.reads_files(spec),
            no_network: spec.no_network,
            ports: spec.ports.clone(),
            health_check: spec.health_check.clone(),
            image: spec.image.as_ref().map(|reference| {
                Box::new(ImageSource {
                    reference: reference.clone(),
                    digest: source
                        .version
                        .map_or(&run.records.run.image_digest, |own| &own.image_digest)
                        .clone(),
                    needs_agreement: run.records.run.shard_count > 1 && !reference.contains('@'),
                })
            }),
            devices: self.devices_for(attempt),
            cpu_milli: attempt.demand.as_ref().map_or(spec.cpu_milli, |demand| demand.cpu_milli),
            memory_mb: attempt.demand.as_ref().map_or(spec.memory_mb, |demand| demand.memory_mb),
            timeout_ms: spec.timeout_ms,
            kill_grace_ms: definition.kill_grace_ms(),
            wait_for_children: spec.wait_for_children,
            success_exit_codes: spec.success_exit_codes.clone(),
            user: self.own_user_of(spec).or(self.config.user.as_ref()).cloned(),
            cpu_limit_milli: spec.cpu_limit_milli,
            user_needs_permission: self
                .own_user_of(spec)
                .is_some_and(|user| Some(user) != self.config.user.as_ref()),
            lease_ms: attempt.lease_ms,
            allocation: attempt.allocation,
            heartbeat_timeout_ms: definition.heartbeat_timeout_ms(),
            worker_slot: self.worker_slot(run.records.job(), item).filter(|_| !self.is_outdated(run)),
            ..launch
        }
    }

    /// Says which attempt the launch is for: the shard's last.
    pub(super) fn add_assignment(&self, launch: &mut Launch, run_id: RunId, item: u32) {
        let run = &self.runs[run_id];
        let (definition, record) = (run.started_with(), &run.records.run);
        let (shard, attempt) = (&run.records.shards[item as usize], self.last_attempt(run_id, item));
        // As variables of the job, they also reach the agents of release 0.1.
        let time_variables = || self.logical_time_of(record, definition).variables();
        launch.env.extend(match record.shard_count {
            1 => time_variables(),
            _ => (**run.time_variables.get_or_init(|| time_variables().into())).clone(),
        });
        let source = self.source_of(run, item);
        // A service's run outlasts the definition that it began with.
        let of_replica = source.version.filter(|_| run.is_service()).map(|version| version.spec());
        launch.env.extend(match of_replica {
            Some(spec) => {
                let defaults = spec.parameter_defaults().map(|(name, value)| (name.clone(), value.clone()));
                Vec::from_iter(variables(&defaults.collect()))
            }
            None => Vec::from_iter(variables(&record.pipeline().parameters)),
        });
        let of_shard =
            if item < source.definition.spec().shard_count { source.definition } else { definition };
        launch.attempt_id = attempt.id;
        launch.assignment = Some(Assignment {
            job_name: definition.spec().name.clone(),
            run_id: run_id.0,
            scheduled_at: record.scheduled_at,
            item,
            shard_count: of_replica.map_or(record.shard_count, |spec| spec.shard_count.max(item + 1)),
            shard_parameter: of_shard.shard_parameter(item).unwrap_or_default().to_owned(),
            number: attempt.number - shard.checks,
            agent: attempt.agent.clone(),
            revision: shard.revision,
            state_version: shard.state_version(),
            ..launch.assignment.take().unwrap_or_default()
        });
    }

    /// With those of the version that some of its shards may still run.
    pub(in crate::core) fn needs_of_job(&self, uid: JobUid, spec: &JobSpec) -> Needs {
        let mut needs = self.needs_of(spec);
        if let Some(stable) = self.stable_beside_definition(uid) {
            let mut more = self.needs_of(stable.spec()).capabilities;
            more.retain(|capability| !needs.capabilities.contains(capability));
            needs.capabilities.extend(more);
        }
        needs
    }

    pub(in crate::core) fn needs_of(&self, spec: &JobSpec) -> Needs {
        let mut capabilities = spec.capabilities();
        // Every agent runs jobs as the user of the setting.
        let user = self.own_user_of(spec).filter(|user| Some(*user) != self.config.user.as_ref());
        capabilities.extend(user.map(|user| capability::for_user(user)));
        let task_kind = spec.task_kind();
        if self.is_sandboxed(spec) {
            capabilities.push(capability::sandbox_for(task_kind).to_owned());
        }
        if task_kind == TaskKind::Process
            && self.catalog.app_of(spec).is_some_and(|app| app.spec.setup.is_some())
        {
            capabilities.push(capability::SETUP.to_owned());
        }
        if self.reads_files(spec) {
            capabilities.push(capability::PIPELINES.to_owned());
        }
        Needs { task_kind, capabilities }
    }

    pub(super) fn is_sandboxed(&self, spec: &JobSpec) -> bool {
        spec.asks_for_sandbox() || self.placement.groups().get(&spec.group).is_some_and(|group| group.sandbox)
    }

    /// The job's, or else its group's. An HTTP job has no process.
    pub(super) fn own_user_of<'a>(&'a self, spec: &'a JobSpec) -> Option<&'a String> {
        let of_group = || self.placement.groups().get(&spec.group)?.users.first();
        spec.user.as_ref().or_else(of_group).filter(|_| spec.task_kind() == TaskKind::Process)
    }

    /// Of what the attempt uses, the names that its agent has as devices.
    fn devices_for(&self, attempt: &AttemptRecord) -> Uses {
        let fleet = self.placement.fleet();
        let is_device = |name: &String| {
            fleet.find(&attempt.agent).is_some_and(|id| fleet[id].devices().contains_key(name))
        };
        let uses = attempt.demand.iter().flat_map(|demand| &demand.uses);
        uses.filter(|(name, _)| is_device(name)).map(|(name, amount)| (name.clone(), *amount)).collect()
    }

    /// The fields of a launch that are the same for every attempt of the definition, and may be large.
    pub(in crate::core) fn describe_command(&self, source: Source) -> Launch {
        let spec = source.definition.spec();
        let mut env = spec.env.clone();
        for (variable, name) in &spec.secrets {
            env.extend(self.secret_value(source, name).map(|value| (variable.clone(), value.clone())));
        }
        let http = spec.http_request().ok().flatten();
        let app = source.app.filter(|_| http.is_none());
        let in_app = |line: &str| if app.is_some() { with_unix_path(line) } else { line.to_owned() };
        let entry_in = |line: &str| app.map_or(Vec::new(), |_| words_of(&in_app(line)));
        let has_script =
            spec.script_line().is_some() || app.is_some_and(|app| app.spec.bootstrap_script.is_some());
        let runs_entry_point = spec.image.is_some() && spec.command.is_none() && !has_script;
        let (argv, entry_words) = match (&spec.command, spec.script_line()) {
            _ if http.is_some() || runs_entry_point => (Vec::new(), Vec::new()),
            (Some(Command::Argv(argv)), _) => {
                let mut argv = argv.items.clone();
                if let Some(program) = argv.first_mut() {
                    *program = in_app(program);
                }
                let words = app.map_or(Vec::new(), |_| argv.clone());
                (argv, words)
            }
            (Some(Command::Shell(line)), _) => {
                (vec![SHELL.into(), "-c".into(), in_app(line)], entry_in(line))
            }
            (None, Some(line)) if spec.daemon => (words_of(&in_app(line)), entry_in(line)),
            (None, line) => {
                let line = line.or_else(|| app?.spec.bootstrap_script.as_deref());
                let line = line.unwrap_or("echo 'the app has no bootstrapScript any more' >&2; false");
                (shell_taking_an_argument(&in_app(line)), entry_in(line))
            }
        };
        let context_argument = match (&spec.command, spec.script_line()) {
            _ if runs_entry_point => ContextArgument::None,
            (Some(_), _) => ContextArgument::None,
            (None, Some(_)) if !spec.daemon => ContextArgument::WithParameters,
            (None, _) => ContextArgument::Plain,
        };
        let assignment = Assignment {
            props: spec.own_props().map(|(name, value)| (name.clone(), value.clone())).collect(),
            job_class: spec.echoed.get("jobClass").cloned(),
            bean_name: spec.echoed.get("beanName").cloned(),
            context_argument: context_argument.into(),
            ..Default::default()
        };
        let secret_variables = spec.secrets.keys().cloned().collect();
        Launch {
            argv,
            env,
            entry_words,
            http,
            secret_variables,
            mounts: spec.mounts.clone(),
            image_login: spec
                .image_pull_secret
                .as_ref()
                .and_then(|name| Some(self.catalog.secrets().get(name)?.value.clone())),
            assignment: Some(assignment),
            ..Default::default()
        }
    }
}

/// The argument is passed beside the line, never inside it, so the shell cannot interpret it.
fn shell_taking_an_argument(line: &str) -> Vec<String> {
    let line = line.trim_end_matches(|c: char| c == ';' || c.is_whitespace());
    vec![SHELL.into(), "-c".into(), format!("{line} \"$@\""), "sh".into()]
}

fn words_of(line: &str) -> Vec<String> {
    split_command_line(line).unwrap_or_else(|_| line.split_whitespace().map(str::to_owned).collect())
}
