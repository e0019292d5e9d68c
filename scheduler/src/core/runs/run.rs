//! One unfinished run: its records, and the counts that are kept beside them.

use std::collections::BTreeSet;
use std::sync::Arc;

use belfry_common::job::Definition;
use belfry_common::proto::{RunState, ShardRecord, Trigger};

use crate::core::StoredRun;
use crate::core::placement::queue::{Turn, Waiter};

/// An unfinished run.
pub(in crate::core) struct Run {
    pub entry: StoredRun,
    /// The definition in force when it started. `None` until then.
    pub definition: Option<Arc<Definition>>,
    /// Shards whose next attempt needs only room.
    pub ready: BTreeSet<u32>,
    /// Of a broadcast: the ready shards that are in the queue, each for its own agent.
    pub queued_shards: BTreeSet<u32>,
    pub running_shards: usize,
    pub blocked_shards: usize,
    pub unfinished_shards: usize,
    pub turn: Turn,
    /// Its place in the queue.
    pub waiter: Waiter,
}

impl Run {
    pub fn new(entry: StoredRun, definition: Option<Arc<Definition>>) -> Self {
        let in_state =
            |state| entry.shards.iter().filter(move |shard: &&Arc<ShardRecord>| shard.state() == state);
        let due_at = if entry.run.delayed { entry.run.scheduled_at.max(0) as u64 * 1000 } else { 0 };
        let turn = Turn { since: due_at.max(entry.run.id), id: entry.id() };
        Self {
            ready: in_state(RunState::Pending)
                .filter(|shard| shard.retry_at.is_none())
                .map(|shard| shard.item)
                .collect(),
            queued_shards: BTreeSet::new(),
            running_shards: in_state(RunState::Running).count(),
            blocked_shards: in_state(RunState::Blocked).count(),
            unfinished_shards: entry.shards.iter().filter(|shard| !shard.state().is_final()).count(),
            turn,
            waiter: Waiter::run(turn),
            entry,
            definition,
        }
    }

    /// For a run that has started.
    pub fn started_with(&self) -> &Definition {
        self.definition.as_ref().expect("the run has started")
    }

    /// For a run that has started.
    pub fn parameter(&self) -> &str {
        self.entry.run.parameter.as_deref().unwrap_or(self.started_with().spec().parameter())
    }

    pub fn is_stopping(&self) -> bool {
        self.entry.run.reason.is_some()
    }

    pub fn is_service(&self) -> bool {
        self.entry.run.trigger() == Trigger::Service
    }

    /// False until it has started.
    pub fn is_broadcast(&self) -> bool {
        !self.entry.run.agents.is_empty()
    }

    pub fn has_shard_limit(&self) -> bool {
        self.definition.as_ref().is_some_and(|definition| definition.spec().max_concurrent_shards.is_some())
    }

    pub fn wants_room(&self) -> bool {
        self.definition.as_ref().is_none_or(|definition| {
            !self.ready.is_empty() && self.running_shards < definition.max_concurrent_shards()
        })
    }
}
