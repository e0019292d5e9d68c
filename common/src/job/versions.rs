//! Which changes of a definition a running process can see.

use super::Definition;
use crate::proto::{JobSpec, job_spec::Command};

const COUNT_VARIABLE: &str = "BELFRY_SHARD_COUNT";

impl Definition {
    /// Whether a process of this shard would be started alike from both.
    pub fn starts_alike(&self, other: &Self, item: u32) -> bool {
        self.starts_all_alike(other) && self.shard_parameter(item) == other.shard_parameter(item)
    }

    /// The same apart from the shards' own parameters.
    pub fn starts_all_alike(&self, other: &Self) -> bool {
        // Every field is named, so that whoever adds one must say whether a process sees it.
        let JobSpec {
            app,
            daemon,
            cpu_milli,
            memory_mb,
            command,
            env,
            parameter,
            exclusive,
            group,
            secrets,
            uses,
            user,
            cpu_limit_milli,
            image,
            mounts,
            no_network,
            sandbox,
            output_files,
            ports,
            // A wrong check would end every replica, so a new one is tried like a new command.
            health_check,
            shard_count,
            props: _,
            echoed: _,
            parameters: _,
            shard_parameters: _,
            name: _,
            schedule: _,
            description: _,
            failover: _,
            misfire: _,
            gang: _,
            overlap: _,
            catch_up: _,
            max_concurrent_runs: _,
            timeout_ms: _,
            kill_grace_ms: _,
            retry: _,
            keep_runs: _,
            constraints: _,
            route: _,
            sharding_strategy: _,
            broadcast: _,
            max_concurrent_shards: _,
            priority: _,
            max_shards_per_agent: _,
            pull: _,
            close_alternatives: _,
            callback: _,
            after: _,
            after_timeout_ms: _,
            jitter_ms: _,
            error_handler: _,
            heartbeat_timeout_ms: _,
            expected_duration_ms: _,
            auto_size: _,
            preemptible: _,
            wait_for_children: _,
            success_exit_codes: _,
            image_pull_secret: _,
            wait_for: _,
            approval: _,
            hook_secret: _,
            finish_by: _,
            update: _,
            spread_by: _,
        } = &self.spec;
        let theirs = &other.spec;
        (app, command, env, parameter) == (&theirs.app, &theirs.command, &theirs.env, &theirs.parameter)
            && (secrets, user, group, image) == (&theirs.secrets, &theirs.user, &theirs.group, &theirs.image)
            && (cpu_milli, memory_mb, cpu_limit_milli)
                == (&theirs.cpu_milli, &theirs.memory_mb, &theirs.cpu_limit_milli)
            && (mounts, no_network, sandbox, uses)
                == (&theirs.mounts, &theirs.no_network, &theirs.sandbox, &theirs.uses)
            && (daemon, exclusive, output_files) == (&theirs.daemon, &theirs.exclusive, &theirs.output_files)
            && (ports, health_check) == (&theirs.ports, &theirs.health_check)
            && (*shard_count == theirs.shard_count || !self.reads_shard_count())
            && self.spec.own_props().eq(theirs.own_props())
            && self.spec.parameter_defaults().eq(theirs.parameter_defaults())
            && ["jobClass", "beanName"]
                .iter()
                .all(|name| self.spec.echoed.get(*name) == theirs.echoed.get(*name))
    }

    /// Whether a change from one to the other needs no rollout.
    pub fn is_same_version(&self, other: &Self) -> bool {
        let shared = self.spec.shard_count.min(other.spec.shard_count);
        self.starts_all_alike(other)
            && self.spec.constraints == other.spec.constraints
            && (0..shared).all(|item| self.shard_parameter(item) == other.shard_parameter(item))
    }

    /// Every process is told the count. This is whether it is taken to divide its work by it.
    fn reads_shard_count(&self) -> bool {
        let spec = &self.spec;
        let names_it = match &spec.command {
            Some(Command::Shell(line)) => line.contains(COUNT_VARIABLE),
            Some(Command::Argv(argv)) => argv.items.iter().any(|word| word.contains(COUNT_VARIABLE)),
            // It gets ElasticJob's sharding context.
            None => spec.image.is_none() && spec.ports.is_empty(),
        };
        // A run of any other job has one count for all its shards, whatever their versions.
        self.is_service() && (names_it || spec.env.values().any(|value| value.contains(COUNT_VARIABLE)))
    }
}

impl JobSpec {
    /// The error handler's passwords are not the job's to see.
    pub fn own_props(&self) -> impl Iterator<Item = (&String, &String)> {
        self.props.iter().filter(|(name, _)| !self.error_handler().reads(name))
    }

    pub fn parameter_defaults(&self) -> impl Iterator<Item = (&String, &String)> {
        self.parameters.iter().filter_map(|(name, own)| Some((name, own.default.as_ref()?)))
    }
}
