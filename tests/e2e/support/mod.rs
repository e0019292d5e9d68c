//! What the tests share: a scheduler to drive, a file server, and ways to wait and to skip.

mod api;
mod belfry;
mod files;
mod processes;

pub use api::{Api, attempt_states, millis};
pub use belfry::{BINARY, Belfry};
pub use belfry_test_servers::{database, needs, signal, wait_for, wait_until, zookeeper};
pub use files::{FileServer, Serve, pack, run_in};
pub use processes::{Helper, is_alive, is_root};

pub fn succeeds(script: &str) -> bool {
    std::process::Command::new("sh").args(["-c", script]).output().is_ok_and(|output| output.status.success())
}
