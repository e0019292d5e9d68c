//! The tick that is under way: its time, the records that it has changed, and what is to be done once they are stored.

use std::collections::BTreeSet;

use belfry_common::id::{AttemptId, JobUid, RunId};
use belfry_common::proto::{AuditRecord, RunState, leader_message};
use belfry_common::time::UnixMillis;

use super::timers::Timers;
use super::workload::Workload;
use crate::core::placement::fleet::AgentId;
use crate::core::{ArchiveBatch, ConsumerWakeup, Delivery, Key, LinkId, Write};

#[derive(Default)]
pub(in crate::core) struct Tx {
    now: Now,
    /// The last id that was handed out.
    sequence: u64,
    /// Rises with each tick that a reader may want to know of.
    version: u64,
    deadlines: Timers<Deadline, u64>,
    workload: Workload,
    /// Records that come from the store are not written back to it.
    is_loading: bool,
    changed: foldhash::HashSet<Key>,
    tick: Tick,
}

/// Schedules follow the wall clock; deadlines follow the monotonic one.
#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    pub wall_micros: i64,
    pub monotonic_ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::core) enum Deadline {
    /// The end of a shard's retry delay or sleep.
    Wait(RunId, u32),
    /// The end of a run's `retry.deadline`.
    Budget(RunId),
    Approval(RunId),
    ConsumerLease(AttemptId),
    Join(JobUid, UnixMillis),
    Delivery(u64),
    AgentSilence(AgentId),
    /// By the instance's number.
    InstanceSilence(u64),
    LeaseWait(AttemptId),
    /// A shard has ended without an attempt, and may have been the last.
    RunEnd(RunId),
    Archive,
    /// The next try for what the history has refused.
    ArchiveRefused,
    /// The first planned start of work that has a reservation.
    Reservation,
    /// A replica of the service has settled, is to be stopped, or has missed its deadline.
    Rollout(JobUid),
    /// Agents have changed, so services with `spreadBy` may move a replica.
    Respread,
}

/// What a batch of events came to.
#[derive(Default)]
pub struct Tick {
    pub writes: Vec<Write>,
    pub effects: Vec<Effect>,
    /// Even without writes, the store must confirm the epoch before the effects are performed.
    pub needs_fence: bool,
    /// Even without writes, something has changed that a reader may be waiting for.
    pub has_changes: bool,
    pub consumer_wakeups: BTreeSet<ConsumerWakeup>,
}

#[derive(Debug)]
pub enum Effect {
    Send(LinkId, Box<leader_message::Kind>),
    Close(LinkId),
    /// To be answered with `Core::archived`. Only one batch is out at a time.
    Archive(ArchiveBatch),
    /// To be answered with `Core::delivered`.
    Deliver(Box<Delivery>),
    /// Something that the operator should find in the log.
    Warn(String),
    Audited(Box<AuditRecord>),
    /// A shard has failed for good.
    Failure {
        job: String,
        run: RunId,
        cause: String,
        is_error: bool,
    },
    RunEnded {
        job: String,
        run: RunId,
        state: RunState,
    },
}

impl Now {
    pub fn wall(self) -> UnixMillis {
        self.wall_micros.div_euclid(1000)
    }

    /// The deadline for a stored wait. The wall clock may have gone back since, so it is never longer than the whole.
    pub(in crate::core) fn rest_of(self, whole_ms: u64, until: UnixMillis) -> u64 {
        self.monotonic_ms + ((until - self.wall()).max(0) as u64).min(whole_ms)
    }
}

impl Tx {
    pub(super) fn for_loading(now: Now) -> Self {
        Self { now, is_loading: true, ..Self::default() }
    }

    /// For a forecast. It marks no record, since nothing of it is stored.
    pub fn copy(&self) -> Self {
        Self { sequence: self.sequence, deadlines: self.deadlines.clone(), ..Self::for_loading(self.now) }
    }

    pub(super) fn restore_sequence(&mut self, sequence: u64) {
        self.sequence = sequence;
    }

    pub(super) fn finish_loading(&mut self) {
        self.is_loading = false;
    }

    pub fn set_time(&mut self, now: Now) {
        self.now = now;
    }

    pub fn now(&self) -> Now {
        self.now
    }

    pub fn wall(&self) -> UnixMillis {
        self.now.wall()
    }

    pub fn monotonic_ms(&self) -> u64 {
        self.now.monotonic_ms
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn last_id(&self) -> u64 {
        self.sequence
    }

    /// Follows the wall clock so that ids still grow after a restore from an older backup.
    pub fn next_id(&mut self) -> u64 {
        self.sequence = (self.sequence + 1).max(self.now.wall_micros.max(0) as u64);
        self.mark(Key::Sequence);
        self.sequence
    }

    /// Has the record written with this tick, or deleted if it is gone. Returns whether it was not marked yet.
    /// Only the containers of stored records call it; `tests/e2e/layers.rs` lists them.
    pub fn mark(&mut self, key: Key) -> bool {
        !self.is_loading && self.changed.insert(key)
    }

    #[cfg(test)]
    pub fn changed(&self) -> impl Iterator<Item = &Key> {
        self.changed.iter()
    }

    pub fn set_deadline(&mut self, deadline: Deadline, due_ms: u64) {
        self.deadlines.set(deadline, due_ms);
    }

    pub fn cancel_deadline(&mut self, deadline: Deadline) {
        self.deadlines.cancel(deadline);
    }

    pub fn deadline(&self, deadline: Deadline) -> Option<u64> {
        self.deadlines.due(deadline)
    }

    pub fn next_deadline(&self) -> Option<u64> {
        self.deadlines.earliest()
    }

    pub fn pop_due_deadline(&mut self) -> Option<(Deadline, u64)> {
        self.deadlines.pop_due(self.now.monotonic_ms)
    }

    pub fn workload(&mut self) -> &mut Workload {
        &mut self.workload
    }

    pub(super) fn work_so_far(&self) -> &Workload {
        &self.workload
    }

    pub fn emit(&mut self, effect: Effect) {
        self.tick.effects.push(effect);
    }

    pub fn send(&mut self, link: LinkId, message: leader_message::Kind) {
        self.emit(Effect::Send(link, Box::new(message)));
    }

    pub fn require_fence(&mut self) {
        self.tick.needs_fence = true;
    }

    /// For a change that writes nothing, and that a reader may still be waiting for.
    pub fn announce(&mut self) {
        self.tick.has_changes = true;
    }

    pub fn tell_consumers(&mut self, wakeup: ConsumerWakeup) {
        self.tick.consumer_wakeups.insert(wakeup);
    }

    /// Gives the tick without its writes, which `take_changed` names.
    pub(super) fn finish(&mut self) -> Tick {
        self.version += u64::from(!self.changed.is_empty() || self.tick.has_changes);
        std::mem::take(&mut self.tick)
    }

    /// In order.
    pub(super) fn take_changed(&mut self) -> Vec<Key> {
        let mut changed = Vec::from_iter(std::mem::take(&mut self.changed));
        changed.sort_unstable();
        changed
    }
}
