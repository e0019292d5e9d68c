//! The core in a simulated world: scenarios on a sound network, and seeded runs with faults.

mod alerts;
mod consistency;
mod daemon_queues;
mod digest;
mod fleet;
mod groups;
mod helpers;
mod mesos;
mod promises;
mod queues;
mod scenarios;
mod simulation;
mod sizes;
mod tasks;
mod traffic;
mod workflows;
mod world;
