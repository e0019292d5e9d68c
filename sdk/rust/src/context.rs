//! What a job knows of its attempt, and what it can say back.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use crate::Result;

type OnProgress = dyn Fn(u8, &str) + Send + Sync;

/// One attempt of one shard. It can be shared between threads.
pub struct Context {
    pub(crate) attempt: Attempt,
    /// Set while a streaming job should end after its batch.
    pub(crate) yields: Arc<AtomicBool>,
    pub(crate) on_log: Box<dyn Fn(&str) + Send + Sync>,
    canceller: Canceller,
    on_progress: Box<OnProgress>,
    result: Mutex<Map<String, Value>>,
}

/// The protocol's `attempt` message.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Attempt {
    pub id: String,
    pub job_name: String,
    pub job_class: Option<String>,
    pub run_id: String,
    pub task_id: String,
    pub scheduled_at: String,
    pub sharding_item: u32,
    pub sharding_total_count: u32,
    pub sharding_parameter: String,
    pub job_parameter: String,
    pub attempt: u32,
    pub fencing_token: u64,
    pub props: BTreeMap<String, String>,
    #[serde(deserialize_with = "even_null")]
    pub state: Option<Value>,
    pub state_version: u64,
    pub inputs: Vec<Input>,
}

/// A run that this attempt comes after: an upstream run, or a child that it spawned.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Input {
    /// The run's id.
    pub id: String,
    /// Its job.
    pub job_name: String,
    /// Such as `succeeded` or `failed`.
    pub state: String,
    /// Empty if the inputs were too large to pass whole.
    pub shards: Vec<InputShard>,
}

/// A shard of an [`Input`].
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct InputShard {
    /// Such as `succeeded` or `failed`.
    pub state: String,
    /// Null if it gave none.
    pub output: Value,
}

/// Cancels attempts from another thread, as the scheduler does.
#[derive(Clone, Default)]
pub struct Canceller(Arc<(Mutex<bool>, Condvar)>);

impl Input {
    /// The output of its first shard, or null.
    pub fn output(&self) -> &Value {
        self.shards.first().map_or(&Value::Null, |shard| &shard.output)
    }
}

impl Canceller {
    /// Makes [`Context::is_cancelled`] true, and ends any [`Context::wait`].
    pub fn cancel(&self) {
        *lock(&self.0.0) = true;
        self.0.1.notify_all();
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        *lock(&self.0.0)
    }
}

impl Context {
    pub(crate) fn new(
        attempt: Attempt,
        canceller: Canceller,
        on_progress: impl Fn(u8, &str) + Send + Sync + 'static,
    ) -> Self {
        Self {
            attempt,
            yields: Arc::default(),
            on_log: Box::new(|line| println!("{line}")),
            canceller,
            on_progress: Box::new(on_progress),
            result: Mutex::default(),
        }
    }

    /// The job's name in the scheduler.
    pub fn job_name(&self) -> &str {
        &self.attempt.job_name
    }

    /// The run's id.
    pub fn run_id(&self) -> &str {
        &self.attempt.run_id
    }

    /// ElasticJob's id for the attempt.
    pub fn task_id(&self) -> &str {
        &self.attempt.task_id
    }

    /// The run's time, in RFC 3339.
    pub fn scheduled_at(&self) -> &str {
        &self.attempt.scheduled_at
    }

    /// Counts from 0.
    pub fn shard(&self) -> u32 {
        self.attempt.sharding_item
    }

    /// How many shards the run has.
    pub fn shard_count(&self) -> u32 {
        self.attempt.sharding_total_count
    }

    /// Empty if it has none.
    pub fn shard_parameter(&self) -> &str {
        &self.attempt.sharding_parameter
    }

    /// The run's `parameter`, or else the job's. Empty if there is none.
    pub fn parameter(&self) -> &str {
        &self.attempt.job_parameter
    }

    /// Counts from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt.attempt
    }

    /// Is higher for every later attempt.
    pub fn fencing_token(&self) -> u64 {
        self.attempt.fencing_token
    }

    /// One of the job's `props`.
    pub fn prop(&self, name: &str) -> Option<&str> {
        self.attempt.props.get(name).map(String::as_str)
    }

    /// The children that it spawned last, or else its upstream runs.
    pub fn inputs(&self) -> &[Input] {
        &self.attempt.inputs
    }

    /// Shows how far the attempt has got.
    pub fn progress(&self, percent: u8, text: &str) {
        (self.on_progress)(percent.min(100), text);
    }

    /// Adds a line to the run's log, from any thread.
    pub fn log(&self, line: impl std::fmt::Display) {
        (self.on_log)(&line.to_string());
    }

    /// Is kept on the shard, and given to later steps and to a parent.
    pub fn set_output(&self, output: impl Serialize) -> Result {
        self.say("output", serde_json::to_value(output)?);
        Ok(())
    }

    /// Is kept on the attempt.
    pub fn set_message(&self, message: impl Into<String>) {
        self.say("message", message.into());
    }

    /// Whether the attempt has been cancelled or has timed out. It then has the job's `killGrace` to return.
    pub fn is_cancelled(&self) -> bool {
        self.canceller.is_cancelled()
    }

    /// Sleeps, and fails as soon as the attempt is cancelled.
    pub fn wait(&self, duration: Duration) -> Result {
        let (flag, change) = &*self.canceller.0;
        drop(change.wait_timeout_while(lock(flag), duration, |cancelled| !*cancelled));
        if self.is_cancelled() { Err("the attempt was cancelled".into()) } else { Ok(()) }
    }

    pub(crate) fn say(&self, key: &str, value: impl Into<Value>) {
        lock(&self.result).insert(key.to_owned(), value.into());
    }

    pub(crate) fn into_result(self) -> Map<String, Value> {
        self.result.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A saved null is a state, unlike a missing one.
fn even_null<'de, D: Deserializer<'de>>(value: D) -> std::result::Result<Option<Value>, D::Error> {
    Value::deserialize(value).map(Some)
}
