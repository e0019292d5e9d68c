//! The core in a simulated world: scenarios on a sound network, and seeded runs with faults.

mod alerts;
mod auto_size;
mod consistency;
mod daemon_queues;
mod digest;
mod fleet;
mod forecast;
mod gap_filling;
mod groups;
mod helpers;
mod mesos;
mod pipeline;
mod preemption;
mod promises;
mod queues;
mod resources;
mod rollouts;
mod scenarios;
mod services;
mod simulation;
mod sizes;
mod tasks;
mod traffic;
mod workflows;
mod world;

/// As in the binary. The simulation spends much of its time allocating.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
