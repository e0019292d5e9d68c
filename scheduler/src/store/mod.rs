//! The live state: records that a leader loads whole and changes in atomic, fenced commits.

mod candidates;
mod sealed;
mod segments;
mod sql;
mod sqlite;
mod zookeeper;

#[cfg(test)]
mod suite;

use anyhow::Context;
use belfry_common::proto::{IdentityRecord, Record, record::Kind};
use prost::Message;

pub use belfry_connect::{Unusable, check_format};
pub use candidates::{CandidateRow, CandidateTable, refuse_beside_candidates};
pub use sealed::{SealedStore, SecretKeys};
pub use sql::SqlStore;
pub use sqlite::SqliteStore;
pub use zookeeper::ZkStore;

use crate::core::{Key, Write};

/// Of every kind of store. A claim raises an older store to it, and until then that is left as it is.
const FORMAT_VERSION: u32 = 2;

/// Every method blocks.
pub trait Store: Send {
    /// Begins a new epoch, max(previous + 1, `wall_micros`). From then on every older one fails to commit.
    fn begin_epoch(&mut self, wall_micros: u64) -> anyhow::Result<u64>;

    /// All the records as they were at one moment, also while another leads.
    fn load_each(&mut self, take: &mut dyn FnMut(Record) -> anyhow::Result<()>) -> anyhow::Result<()>;

    fn load(&mut self) -> anyhow::Result<Vec<Record>> {
        let mut records = Vec::new();
        self.load_each(&mut |record| {
            records.push(record);
            Ok(())
        })?;
        Ok(records)
    }

    /// All or nothing, and durable when it returns. Without writes it only confirms the epoch.
    fn commit(&mut self, epoch: u64, writes: &[Write]) -> anyhow::Result<()>;

    /// That one record, without the cost of loading the rest.
    fn identity(&mut self) -> anyhow::Result<Option<IdentityRecord>>;

    /// How much it holds, as of the last load or commit.
    fn bytes(&self) -> usize;

    /// Erases the earlier values of records, as far as they are in Belfry's hands. It may rewrite the whole store.
    fn purge(&mut self, _epoch: u64) -> anyhow::Result<()> {
        Ok(())
    }

    /// Frees what only a leader needs.
    fn release(&mut self) {}
}

#[derive(Debug, thiserror::Error)]
#[error("another scheduler has taken over")]
pub struct Superseded;

pub fn random_id() -> String {
    format!("{:032x}", rand::random::<u128>())
}

fn decode_record(key: &str, bytes: &[u8]) -> anyhow::Result<Record> {
    Record::decode(bytes).with_context(|| Unusable(format!("the record '{key}' is damaged")))
}

pub fn as_identity(record: &Record) -> Option<IdentityRecord> {
    if let Some(Kind::Identity(identity)) = &record.kind { Some(identity.clone()) } else { None }
}

/// Gives a new store its identity.
pub fn ensure_identity(
    store: &mut dyn Store,
    epoch: u64,
    stored: Option<IdentityRecord>,
) -> anyhow::Result<IdentityRecord> {
    if let Some(identity) = stored {
        return Ok(identity);
    }
    let signing_key = rand::random::<[u8; 32]>().to_vec();
    let identity = IdentityRecord { cluster_id: random_id(), signing_key, agent_token: random_id() };
    let record = Record { kind: Some(Kind::Identity(identity.clone())) };
    store.commit(epoch, &[Write::of(Key::Identity, Some(&record))])?;
    Ok(identity)
}
