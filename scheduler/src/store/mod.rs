//! The live state: records that a leader loads whole and changes in atomic, fenced commits.

mod sqlite;

#[cfg(test)]
mod suite;

use belfry_common::proto::{IdentityRecord, Record, record::Kind};

pub use sqlite::SqliteStore;

use crate::core::{Key, Write};

pub trait Store: Send {
    /// Begins a new epoch, max(previous + 1, `wall_micros`). From then on every older one fails to commit.
    fn claim(&mut self, wall_micros: u64) -> anyhow::Result<u64>;

    fn load(&mut self) -> anyhow::Result<Vec<Record>>;

    /// All or nothing, and durable when it returns.
    fn commit(&mut self, epoch: u64, writes: &[Write]) -> anyhow::Result<()>;
}

/// Finds the identity among the store's records, or gives a new store its own.
pub fn ensure_identity(
    store: &mut dyn Store,
    epoch: u64,
    records: &mut Vec<Record>,
) -> anyhow::Result<IdentityRecord> {
    for record in records.iter() {
        if let Some(Kind::Identity(identity)) = &record.kind {
            return Ok(identity.clone());
        }
    }
    let random_text = || format!("{:032x}", rand::random::<u128>());
    let signing_key = rand::random::<[u8; 32]>().to_vec();
    let identity = IdentityRecord { cluster_id: random_text(), signing_key, agent_token: random_text() };
    let record = Record { kind: Some(Kind::Identity(identity.clone())) };
    store.commit(epoch, &[Write { key: Key::Identity, record: Some(record.clone()) }])?;
    records.push(record);
    Ok(identity)
}
