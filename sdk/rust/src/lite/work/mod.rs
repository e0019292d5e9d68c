//! What a job does with an item: the four types of job.

mod http;
mod script;

use std::sync::Arc;

use belfry_common::job::SCRIPT_PROP;
use belfry_common::props::Props;
use serde::Serialize;

use super::items::as_json;
use super::{Error, JobConfig, Result};
use crate::{Context, DataflowJob, Jobs, SimpleJob};

/// The job's code. Its class is stored, and an instance with another class is refused.
#[derive(Clone)]
pub struct Work(Kind);

#[derive(Clone)]
enum Kind {
    Code(Arc<Jobs>, String),
    Script,
    Http,
}

/// What a script or a request is told.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ShardingContext<'a> {
    job_name: &'a str,
    task_id: &'a str,
    sharding_total_count: u32,
    job_parameter: &'a str,
    sharding_item: u32,
    #[serde(skip_serializing_if = "str::is_empty")]
    sharding_parameter: &'a str,
}

impl Work {
    /// A simple job.
    pub fn simple(class: &str, job: impl SimpleJob) -> Self {
        Self::from_jobs(Jobs::new().simple(class, job), class)
    }

    /// A dataflow job. A stream also ends after a batch if resharding is due or the job is shut down.
    pub fn dataflow(class: &str, job: impl DataflowJob) -> Self {
        Self::from_jobs(Jobs::new().dataflow(class, job), class)
    }

    /// One of the jobs that the program also offers to the scheduler, with their listeners.
    pub fn from_jobs(jobs: impl Into<Arc<Jobs>>, class: &str) -> Self {
        Self(Kind::Code(jobs.into(), class.to_owned()))
    }

    /// Runs the prop `script.command.line`, with the sharding context as its last argument.
    pub fn script() -> Self {
        Self(Kind::Script)
    }

    /// Makes the request that the `http.` props describe.
    pub fn http() -> Self {
        Self(Kind::Http)
    }

    /// Whichever of those two the props describe.
    pub fn described_by(config: &JobConfig) -> Result<Self> {
        let has = |name| Props(&config.props).word(name).is_some();
        match (has(SCRIPT_PROP), has("http.uri") || has("http.url")) {
            (true, false) => Ok(Self::script()),
            (false, true) => Ok(Self::http()),
            _ => Err(Error::invalid("props", "must have either script.command.line or http.uri")),
        }
    }

    pub(super) fn class(&self) -> &str {
        match &self.0 {
            Kind::Code(_, class) => class,
            Kind::Script => "SCRIPT",
            Kind::Http => "HTTP",
        }
    }

    pub(super) fn check(&self, config: &JobConfig) -> Result {
        match &self.0 {
            Kind::Code(jobs, class) if jobs.names().any(|name| name == class) => Ok(()),
            Kind::Code(jobs, class) => {
                let known = Vec::from_iter(jobs.names()).join(", ");
                Err(Error::Invalid(format!("this program has no job '{class}'; it has {known}")))
            }
            Kind::Script => script::words(&config.props).map(drop),
            Kind::Http => http::request(&config.props).map(drop),
        }
    }

    pub(super) fn run(&self, context: Context) -> crate::Result {
        let told = || {
            as_json(&ShardingContext {
                job_name: context.job_name(),
                task_id: context.task_id(),
                sharding_total_count: context.shard_count(),
                job_parameter: context.parameter(),
                sharding_item: context.shard(),
                sharding_parameter: context.shard_parameter(),
            })
        };
        match &self.0 {
            Kind::Script => script::run(&context, &told()),
            Kind::Http => http::send(&context, &told()),
            Kind::Code(jobs, _) => {
                jobs.execute(&context)?;
                match context.into_result().keys().any(|key| key == "sleep" || key == "spawn") {
                    true => Err("a durable job needs the scheduler, since Lite keeps no state".into()),
                    false => Ok(()),
                }
            }
        }
    }
}
