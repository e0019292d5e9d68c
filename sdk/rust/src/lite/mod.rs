//! Sharded jobs inside the application, with ZooKeeper and no scheduler. Each process that starts a job
//! runs its share of the job's items. The nodes and the YAML are those of ElasticJob-Lite 3.
//!
//! Every call blocks, and none needs an async runtime.
//!
//! ```no_run
//! use belfry_sdk::lite::{JobConfig, Lite, Registry, RegistryConfig, Work};
//! use belfry_sdk::{Context, Result};
//!
//! fn main() -> Result {
//!     let registry = Registry::connect(RegistryConfig::new("localhost:2181", "shop"))?;
//!     let work = Work::simple("Sync", |context: &Context| Ok(println!("item {}", context.shard())));
//!     let job = Lite::new(&registry).start(JobConfig::new("sync", 10).cron("0/5 * * * * ?"), work)?;
//!     Ok(job.wait()?)
//! }
//! ```

mod address;
mod admin;
mod alerts;
mod config;
mod error;
mod extensions;
mod host;
mod instance;
mod items;
mod layout;
mod nodes;
mod registry;
mod runtime;
mod setup;
mod traces;
mod work;

pub use admin::{Action, Admin, DumpServer, ItemInfo, ItemStatus, JobInfo, JobStatus, ServerInfo, Target};
pub use config::JobConfig;
pub use error::Error;
pub use extensions::{
    ErrorHandler, Firing, ItemFailed, JobListener, OnceListener, ShardingStrategy, ThreadPool,
};
pub use host::Lite;
pub use instance::RunningJob;
pub use registry::{Registry, RegistryConfig};
pub use work::Work;

/// What Lite's own calls return.
pub type Result<T = ()> = std::result::Result<T, Error>;
