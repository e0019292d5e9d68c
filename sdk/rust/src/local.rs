//! Running jobs in a test, with no scheduler.

use std::sync::{Arc, Mutex};

use serde_json::Value;

use crate::context::{Attempt, lock};
use crate::{Canceller, Context, Input, InputShard, Jobs};

/// A task that would sleep for ever must not hang its test.
const MAX_STEPS: u32 = 10_000;
const MAX_DEPTH: u32 = 100;

/// Runs a job's shards one after another on this thread. A durable job's sleeps take no time, and its
/// children run as jobs of one shard. Nothing is retried.
#[derive(Clone)]
pub struct LocalExecutor<'a> {
    jobs: &'a Jobs,
    first: Attempt,
    shard_parameters: Vec<String>,
    canceller: Canceller,
    depth: u32,
}

/// How a shard ended.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ShardResult {
    /// `None` if it succeeded.
    pub error: Option<String>,
    /// Of its last step.
    pub message: Option<String>,
    /// Null if it gave none.
    pub output: Value,
    /// The last that a durable job saved.
    pub state: Value,
    /// 1, unless it is a durable job.
    pub steps: u32,
    /// All that it reported.
    pub progress: Vec<(u8, String)>,
}

impl<'a> LocalExecutor<'a> {
    /// With one shard and no parameters.
    pub fn new(jobs: &'a Jobs) -> Self {
        let (run_id, scheduled_at) = ("local".to_owned(), "1970-01-01T00:00:00Z".to_owned());
        let first = Attempt {
            task_id: run_id.clone(),
            run_id,
            scheduled_at,
            sharding_total_count: 1,
            ..Attempt::default()
        };
        Self { jobs, first, shard_parameters: Vec::new(), canceller: Canceller::default(), depth: 0 }
    }

    /// Sets the number of shards.
    pub fn shards(mut self, count: u32) -> Self {
        self.first.sharding_total_count = count;
        self
    }

    /// Makes a shard for each.
    pub fn shard_parameters(mut self, parameters: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.shard_parameters = parameters.into_iter().map(Into::into).collect();
        self.first.sharding_total_count = self.shard_parameters.len() as u32;
        self
    }

    /// Sets the run's parameter.
    pub fn parameter(mut self, parameter: impl Into<String>) -> Self {
        self.first.job_parameter = parameter.into();
        self
    }

    /// Sets one of the job's props.
    pub fn prop(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.first.props.insert(name.into(), value.into());
        self
    }

    /// Sets the run's time, in RFC 3339. It is the Unix epoch otherwise.
    pub fn scheduled_at(mut self, time: impl Into<String>) -> Self {
        self.first.scheduled_at = time.into();
        self
    }

    /// Sets the state that a durable job begins with, as if this version had saved it.
    pub fn state(mut self, version: u64, state: impl Into<Value>) -> Self {
        self.first.state_version = version;
        self.first.state = Some(state.into());
        self
    }

    /// Adds an upstream run that succeeded with this output.
    pub fn input(mut self, job: &str, output: impl Into<Value>) -> Self {
        self.first
            .inputs
            .push(as_input(job, ShardResult { output: output.into(), ..ShardResult::default() }));
        self
    }

    /// For cancelling what this executor runs.
    pub fn canceller(&self) -> Canceller {
        self.canceller.clone()
    }

    /// Gives a result for each shard.
    pub fn run(&self, job: &str) -> Vec<ShardResult> {
        (0..self.first.sharding_total_count).map(|shard| self.run_shard(job, shard)).collect()
    }

    fn run_shard(&self, job: &str, shard: u32) -> ShardResult {
        let sharding_parameter = self.shard_parameters.get(shard as usize).cloned().unwrap_or_default();
        let mut attempt = Attempt {
            job_name: job.to_owned(),
            sharding_item: shard,
            sharding_parameter,
            ..self.first.clone()
        };
        let (mut ended, progress) = (ShardResult::default(), Arc::new(Mutex::new(Vec::new())));
        loop {
            ended.steps += 1;
            attempt.attempt = ended.steps;
            attempt.fencing_token = ended.steps.into();
            let seen = progress.clone();
            let on_progress = move |percent, text: &str| lock(&seen).push((percent, text.to_owned()));
            let mut result = self.jobs.run(Context::new(attempt.clone(), self.canceller(), on_progress));
            let mut text = |key| result.remove(key).and_then(|text| text.as_str().map(str::to_owned));
            ended.error = text("error");
            ended.message = text("message");
            ended.output = result.remove("output").unwrap_or(ended.output);
            attempt.state = result.remove("state").or(attempt.state);
            attempt.state_version = result.get("stateVersion").and_then(Value::as_u64).unwrap_or_default();
            let goes_on =
                ended.error.is_none() && (result.contains_key("sleep") || result.contains_key("spawn"));
            if goes_on && (ended.steps >= MAX_STEPS || self.depth >= MAX_DEPTH) {
                ended.error = Some(format!("it had not ended after {MAX_STEPS} steps or {MAX_DEPTH} levels"));
            }
            if !goes_on || ended.error.is_some() {
                return ShardResult {
                    state: attempt.state.unwrap_or_default(),
                    progress: lock(&progress).clone(),
                    ..ended
                };
            }
            if let Some(children) =
                result.get("spawn").and_then(Value::as_array).filter(|children| !children.is_empty())
            {
                attempt.inputs = children.iter().map(|child| self.run_child(child)).collect();
            }
        }
    }

    fn run_child(&self, child: &Value) -> Input {
        let text = |key: &str| child[key].as_str().unwrap_or_default();
        let mut executor =
            Self { depth: self.depth + 1, canceller: self.canceller(), ..Self::new(self.jobs) };
        executor.first.state = child.get("state").cloned();
        as_input(text("job"), executor.parameter(text("parameter")).run_shard(text("job"), 0))
    }
}

fn as_input(job: &str, shard: ShardResult) -> Input {
    let state = if shard.error.is_none() { "succeeded" } else { "failed" }.to_owned();
    let shards = vec![InputShard { state: state.clone(), output: shard.output }];
    Input { id: "local".to_owned(), job_name: job.to_owned(), state, shards }
}
