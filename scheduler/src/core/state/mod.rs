//! What all the other parts of the core build on: the tick that is under way, the containers that keep
//! stored records, and the way from and to the store.

pub(super) mod keys;
pub(super) mod loading;
mod records;
pub(super) mod run_with_shards;
pub(super) mod status;
pub(super) mod store_limits;
pub(super) mod table;
pub(super) mod timers;
pub(super) mod tx;
pub(super) mod workload;
