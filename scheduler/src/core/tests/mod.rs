//! The core in a simulated world: scenarios on a sound network, and seeded runs with faults.

mod promises;
mod scenarios;
mod simulation;
mod world;
