//! Write jobs for the Belfry scheduler. Register them in [`Jobs`], call [`Jobs::serve`] from `main`, and
//! test them with [`LocalExecutor`]. With the feature `instance`, an `Instance` runs them inside your application.
//!
//! ```
//! use belfry_sdk::{Context, Jobs, LocalExecutor};
//!
//! let jobs = Jobs::new().simple("greet", |context: &Context| context.set_output(context.shard_parameter()));
//! let shards = LocalExecutor::new(&jobs).shard_parameters(["east", "west"]).run("greet");
//! assert_eq!(shards[1].output, "west");
//! ```

#![warn(missing_docs)]

mod context;
mod durable;
#[cfg(feature = "instance")]
mod instance;
mod jobs;
#[cfg(feature = "lite")]
pub mod lite;
mod local;
mod worker;

pub use context::{Canceller, Context, Input, InputShard};
pub use durable::{Child, DurableJob, Step};
#[cfg(feature = "instance")]
pub use instance::{Instance, Registration, RunLog, RunningInstance};
pub use jobs::{DataflowJob, Jobs, Listener, SimpleJob};
pub use local::{LocalExecutor, ShardResult};
pub use serde_json::Value;

/// Any error. It fails the attempt, whose `message` and `error` it becomes.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// What a job returns.
pub type Result<T = ()> = std::result::Result<T, Error>;
