//! Starting a job's first process, and learning how it ended.

mod clone;
mod environment;
mod reaper;
mod spawn;

pub use environment::{Identity, check_users, find_program, job_environment, own_user_name};
pub use reaper::{Exited, Reaper};
pub use spawn::{CgroupEntry, Child, Program};
