//! What the tests share: a scheduler or a cluster to drive, a file server, and ways to wait and to skip.

mod api;
mod belfry;
mod certificates;
mod cluster;
mod files;
mod managers;
mod processes;
mod receiver;
mod registry;
mod routes;
mod scratch;
mod zookeeper_nodes;

pub use api::{Api, attempt_states, id_of, millis};
pub use belfry::{BINARY, Belfry};
pub use belfry_test_servers::{database, needs, signal, wait_for, wait_until, zookeeper};
pub use certificates::issue;
pub use cluster::{Cluster, Host, PASSWORD};
pub use files::{FileServer, Serve, pack, run_in};
pub use managers::{Mesos, Nomad, OnPlatform, Platform, for_remote_agents};
pub use processes::{Helper, is_alive, is_root, outcome, processes_with, refusal, success, unique_seconds};
pub use receiver::Receiver;
pub use registry::Registry;
pub use routes::every_route;
pub use scratch::Scratch;
pub use zookeeper_nodes::Nodes;

/// The command of a worker that speaks the protocol without an SDK.
pub const WORKER: [&str; 3] = ["bash", "-c", include_str!("worker.sh")];

/// Shell that writes a result whose `output` is a string of this many bytes.
pub fn write_output(bytes: usize) -> String {
    format!(r#"printf '{{"output": "%0{bytes}d"}}' "$BELFRY_SHARD" > "$BELFRY_RESULT""#)
}

pub fn succeeds(script: &str) -> bool {
    std::process::Command::new("sh").args(["-c", script]).output().is_ok_and(|output| output.status.success())
}
