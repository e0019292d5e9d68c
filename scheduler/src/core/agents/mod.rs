//! What agents and their sources tell the core. It has no state of its own: agents are kept by `Placement`, and
//! their attempts by `Runs`.

mod drain;
pub(super) mod loans;
pub(super) mod presence;
pub(super) mod sources;
