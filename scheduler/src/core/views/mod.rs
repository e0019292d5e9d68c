//! What readers are told. Nothing here changes the core.

pub(super) mod agent_work;
pub(super) mod doubts;
mod explain;
pub(super) mod health;
pub(super) mod instances;
pub(super) mod overview;
pub(super) mod queries;
pub(super) mod resources;
pub mod run_json;
pub(super) mod services;
