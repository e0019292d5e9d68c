//! Jobs that go in steps, with their state saved in between.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{Context, Result};

/// A job that holds no process while it waits. After a crash a step runs again from the last saved state,
/// so it must tolerate running twice.
pub trait DurableJob: Send + Sync + 'static {
    /// Begins as the submission's `state`, or else as the default.
    type State: Serialize + DeserializeOwned + Default;

    /// Saved with the state. Raise it when the state's form changes.
    const VERSION: u64 = 0;

    /// The changes to `state` are saved only if it returns `Ok`.
    fn step(&self, context: &Context, state: &mut Self::State) -> Result<Step>;

    /// Reads a state that another version saved. A submission's state has version 0.
    fn migrate(&self, version: u64, state: Value) -> Result<Self::State> {
        match version {
            0 => Ok(serde_json::from_value(state)?),
            _ => Err(format!("the state has version {version}, and this job reads {}", Self::VERSION).into()),
        }
    }
}

/// What follows a step.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Step {
    /// The shard has succeeded.
    Done,
    /// The next step, as soon as it has its turn.
    Continue,
    /// The next step after this long, or when the run is woken through the API.
    Sleep(Duration),
    /// The next step when these have all ended. It finds them in [`Context::inputs`].
    Spawn(Vec<Child>),
}

/// A run to spawn.
#[derive(Clone, Debug, Serialize)]
pub struct Child {
    job: String,
    parameter: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    state: Option<Value>,
}

impl Child {
    /// A run of the job that has this name in the scheduler.
    pub fn of(job: impl Into<String>) -> Self {
        Self { job: job.into(), parameter: None, state: None }
    }

    /// Replaces the job's parameter.
    pub fn parameter(self, parameter: impl Into<String>) -> Self {
        Self { parameter: Some(parameter.into()), ..self }
    }

    /// Its initial state.
    pub fn state(self, state: impl Into<Value>) -> Self {
        Self { state: Some(state.into()), ..self }
    }
}

pub(crate) fn take_step<J: DurableJob>(job: &J, context: &Context) -> Result {
    let mut state = match (context.attempt.state.clone(), context.attempt.state_version) {
        (None, _) => J::State::default(),
        (Some(state), version) if version == J::VERSION => serde_json::from_value(state)?,
        (Some(state), version) => job.migrate(version, state)?,
    };
    let next = job.step(context, &mut state)?;
    context.say("state", serde_json::to_value(state)?);
    context.say("stateVersion", J::VERSION);
    match next {
        Step::Done => {}
        Step::Continue => context.say("sleep", "0ms"),
        Step::Sleep(duration) => {
            context.say("sleep", format!("{}ms", duration.as_nanos().div_ceil(1_000_000)))
        }
        Step::Spawn(children) => context.say("spawn", json!(children)),
    }
    Ok(())
}
