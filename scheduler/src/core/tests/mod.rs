//! The core in a simulated world: scenarios on a sound network, and seeded runs with faults.

mod fleet;
mod promises;
mod scenarios;
mod simulation;
mod steps;
mod world;
