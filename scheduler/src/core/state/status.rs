//! What holds for the scheduler as a whole.

use crate::core::{Key, Tx};

#[derive(Clone, Default)]
pub(in crate::core) struct Status {
    cluster_id: String,
    epoch: u64,
    is_shutting_down: bool,
    /// After a restore. The only field that is stored.
    is_paused: bool,
    /// What the store held after the last commit, and what this tick has added.
    store_bytes: usize,
}

impl Status {
    pub fn cluster_id(&self) -> &str {
        &self.cluster_id
    }

    pub fn set_cluster_id(&mut self, id: &str) {
        id.clone_into(&mut self.cluster_id);
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    pub(super) fn set_epoch(&mut self, epoch: u64) {
        self.epoch = epoch;
    }

    pub fn is_shutting_down(&self) -> bool {
        self.is_shutting_down
    }

    pub fn begin_shutdown(&mut self) {
        self.is_shutting_down = true;
    }

    pub fn is_paused(&self) -> bool {
        self.is_paused
    }

    pub(super) fn set_paused(&mut self, tx: &mut Tx, is_paused: bool) {
        self.is_paused = is_paused;
        tx.mark(Key::Paused);
    }

    pub fn store_bytes(&self) -> usize {
        self.store_bytes
    }

    pub fn set_store_bytes(&mut self, bytes: usize) {
        self.store_bytes = bytes;
    }
}
