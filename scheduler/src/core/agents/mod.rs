//! What agents and their providers tell the core. It has no state of its own: agents are kept by `Placement`, and
//! their attempts by `Runs`.

pub(super) mod allocations;
mod drain;
pub(super) mod heartbeats;
pub(super) mod presence;
pub(super) mod providers;
