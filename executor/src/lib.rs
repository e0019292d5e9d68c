//! Belfry's executor: it fetches apps and runs attempts within their limits. `agent` speaks to the
//! scheduler; `attempt` and the modules below it know nothing of where their orders come from.

mod agent;
mod apps;
mod attempt;
mod files;
mod images;
mod isolation;
mod lease;
mod logs;
mod mesos;
mod process;
mod sandbox;
mod step_files;
mod worker;

pub use agent::{AgentOptions, Supervisor, WrongToken, run_agent};
pub use apps::{Entry, try_unpacking};
pub use lease::run_watchdog;
pub use mesos::run_executor;
pub use process::check_users;
pub use sandbox::{SANDBOX_HELPER, run_sandbox_helper};
