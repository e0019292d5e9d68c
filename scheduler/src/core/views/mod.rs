//! What readers are told. Nothing here changes the core.

mod doubts;
mod explain;
pub(super) mod overview;
pub(super) mod queries;
pub(super) mod resources;
pub mod run_json;
