//! Starting a job's first process, and learning how it ended.

mod clone;
mod environment;
mod reaper;
mod spawn;

pub use environment::{Identity, find_program, job_environment};
pub use reaper::{Exited, Reaper};
pub use spawn::{CgroupEntry, Child, Program};
