//! A run with its shards.

use std::ops::Deref;
use std::sync::Arc;

use belfry_common::id::{JobUid, RunId};
use belfry_common::proto::{RunRecord, RunState, ShardRecord};
use prost::Message;

use crate::core::{Key, Tx};

/// Readers share the shards, so a copy costs nothing for their outputs and states.
#[derive(Clone, Debug, PartialEq)]
pub struct RunWithShards {
    pub run: RunRecord,
    pub shards: Vec<Arc<ShardRecord>>,
}

impl RunWithShards {
    pub fn new(run: RunRecord, shards: Vec<ShardRecord>) -> Self {
        Self { run, shards: shards.into_iter().map(Arc::new).collect() }
    }

    pub fn id(&self) -> RunId {
        RunId(self.run.id)
    }

    pub fn job(&self) -> JobUid {
        JobUid(self.run.job_uid)
    }

    /// A skipped run whose times a reset has all withdrawn. It only hides the history's copy.
    pub fn is_withdrawn(&self) -> bool {
        self.run.count == 0
    }

    /// What the shard's next attempt is to find.
    pub fn state_of(&self, item: u32) -> Option<&str> {
        self.shards[item as usize].saved_state.as_deref().or(self.run.initial_state.as_deref())
    }

    /// The other runs that its attempts may be given.
    pub fn runs_read(&self) -> impl Iterator<Item = RunId> {
        let lineage = self.run.lineage();
        let children = self.shards.iter().flat_map(|shard| &shard.children);
        let named = lineage.inputs.iter().chain(&lineage.resumes).chain(&lineage.resumed_children);
        named.chain(children).map(|id| RunId(*id))
    }

    /// The sizes of its records, as they are stored.
    pub fn record_sizes(&self) -> impl Iterator<Item = usize> {
        [self.run.encoded_len()].into_iter().chain(self.shards.iter().map(|shard| shard.encoded_len()))
    }

    /// The shards of a run as they are before each has a record.
    pub(in crate::core) fn untried_shards(run: &RunRecord, count: u32) -> Vec<Arc<ShardRecord>> {
        let state = |item: u32| match run.only_items.is_empty() || run.only_items.binary_search(&item).is_ok()
        {
            false => RunState::Skipped,
            // Only a stop ends a shard before it has a record.
            true if run.reason.is_some() => RunState::Cancelled,
            true => RunState::Pending,
        };
        let shard =
            |item| ShardRecord { run_id: run.id, item, state: state(item).into(), ..Default::default() };
        (0..count).map(shard).map(Arc::new).collect()
    }
}

/// Of its output and its state, which are most of a large shard.
pub(in crate::core) fn result_bytes(shard: &ShardRecord) -> usize {
    shard.output().len() + shard.saved_state().len()
}

/// The records of an unfinished run. It reads as a `RunWithShards`, and each way to change it says when that is stored.
#[derive(Clone)]
pub(in crate::core) struct StoredRun(RunWithShards);

impl StoredRun {
    /// Has all its records written.
    pub fn new(tx: &mut Tx, records: RunWithShards) -> Self {
        tx.mark(Key::Run(records.id()));
        for shard in records.shards.iter().filter(|shard| shard.is_stored()) {
            tx.mark(Key::Shard(records.id(), shard.item));
        }
        Self(records)
    }

    /// For one that the store has as it is.
    pub fn unchanged(records: RunWithShards) -> Self {
        Self(records)
    }

    pub fn edit(&mut self, tx: &mut Tx) -> &mut RunRecord {
        tx.mark(Key::Run(self.id()));
        &mut self.0.run
    }

    /// It has no record until it has more to say than its run.
    pub fn add_shard(&mut self, tx: &mut Tx) {
        let (run_id, item) = (self.run.id, self.run.shard_count);
        self.edit(tx).shard_count += 1;
        self.0.shards.push(Arc::new(ShardRecord { run_id, item, ..Default::default() }));
    }

    pub fn edit_shard(&mut self, tx: &mut Tx, item: u32) -> &mut ShardRecord {
        self.write_shard(tx, item);
        self.edit_shard_lazily(item)
    }

    /// The change is stored only with the shard's next write. So it must be one that a new leader can work
    /// out, hears again from the agent, or can do without.
    pub fn edit_shard_lazily(&mut self, item: u32) -> &mut ShardRecord {
        Arc::make_mut(&mut self.0.shards[item as usize])
    }

    pub fn write_shard(&self, tx: &mut Tx, item: u32) {
        if tx.mark(Key::Shard(self.id(), item)) {
            tx.workload().add_bytes(result_bytes(&self.shards[item as usize]));
        }
    }

    /// Its record is written as another container has it by the end of the tick, or else deleted.
    pub fn into_entry(self, tx: &mut Tx) -> RunWithShards {
        tx.mark(Key::Run(self.id()));
        self.0
    }
}

impl Deref for StoredRun {
    type Target = RunWithShards;

    fn deref(&self) -> &RunWithShards {
        &self.0
    }
}
