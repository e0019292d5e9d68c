//! Who may lead. The election only chooses; it is the store's epoch that keeps a deposed leader harmless.

mod data_dir;
pub mod leadership;
mod zookeeper;

pub use data_dir::{DataDirLock, lock_data_dir};
pub use zookeeper::{Election, has_candidates, name_store};
