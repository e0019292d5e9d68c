//! One unfinished run: its records, and the counts that are kept beside them.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use belfry_common::job::Definition;
use belfry_common::proto::{RunState, ShardRecord, Trigger};

use crate::core::StoredRun;
use crate::core::placement::queue::{QueueEntry, QueueOrder};

/// An unfinished run.
#[derive(Clone)]
pub(in crate::core) struct Run {
    pub records: StoredRun,
    /// The definition in force when it started. `None` until then.
    pub definition: Option<Arc<Definition>>,
    /// Shards whose next attempt needs only capacity.
    pub ready: BTreeSet<u32>,
    /// Of a broadcast: the ready shards that are in the queue, each for its own agent.
    pub queued_shards: BTreeSet<u32>,
    /// Pending shards that are not `ready`, because the upstream shard of their number has not ended.
    pub awaiting_upstream: BTreeSet<u32>,
    /// Whether a shard of it has succeeded.
    pub has_success: bool,
    pub running_shards: usize,
    pub detached_attempts: usize,
    pub blocked_shards: usize,
    pub unfinished_shards: usize,
    pub order: QueueOrder,
    /// Its place in the queue.
    pub queue_entry: QueueEntry,
    /// Those that name its time, kept for its further shards.
    pub time_variables: OnceCell<Box<[(String, String); 3]>>,
}

impl Run {
    pub fn new(records: StoredRun, definition: Option<Arc<Definition>>) -> Self {
        let in_state =
            |state| records.shards.iter().filter(move |shard: &&Arc<ShardRecord>| shard.state() == state);
        let due_at = if records.run.delayed { records.run.scheduled_at.max(0) as u64 * 1000 } else { 0 };
        let is_backfill = records.run.trigger() == belfry_common::proto::Trigger::Backfill;
        let order = QueueOrder { is_backfill, since: due_at.max(records.run.id), id: records.id() };
        Self {
            ready: in_state(RunState::Pending)
                .filter(|shard| shard.retry_at.is_none())
                .map(|shard| shard.item)
                .collect(),
            queued_shards: BTreeSet::new(),
            time_variables: OnceCell::new(),
            awaiting_upstream: BTreeSet::new(),
            has_success: in_state(RunState::Succeeded).next().is_some(),
            running_shards: in_state(RunState::Running).count(),
            detached_attempts: records.shards.iter().flat_map(|shard| shard.detached_attempts()).count(),
            blocked_shards: in_state(RunState::Blocked).count(),
            unfinished_shards: records.shards.iter().filter(|shard| !shard.state().is_final()).count(),
            order,
            queue_entry: QueueEntry::run(order),
            records,
            definition,
        }
    }

    /// For a run that has started.
    pub fn started_with(&self) -> &Definition {
        self.definition.as_ref().expect("the run has started")
    }

    /// Its own, or else that of this definition.
    pub fn parameter<'a>(&'a self, definition: &'a Definition) -> &'a str {
        self.records.run.parameter.as_deref().unwrap_or(definition.spec().parameter())
    }

    pub fn is_stopping(&self) -> bool {
        self.records.run.reason.is_some()
    }

    pub fn is_service(&self) -> bool {
        self.records.run.trigger() == Trigger::Service
    }

    /// False until it has started.
    pub fn is_broadcast(&self) -> bool {
        !self.records.run.agents.is_empty()
    }

    pub fn has_shard_limit(&self) -> bool {
        self.definition.as_ref().is_some_and(|definition| definition.spec().max_concurrent_shards.is_some())
    }

    pub fn needs_capacity(&self) -> bool {
        self.definition.as_ref().is_none_or(|definition| {
            !self.ready.is_empty() && self.running_shards < definition.max_concurrent_shards()
        })
    }
}
