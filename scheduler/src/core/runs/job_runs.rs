//! Where one job's unfinished runs stand. None of it is stored but the slots: a loader works it out again.

use std::collections::BTreeSet;

use belfry_common::id::RunId;

use super::consumer_leases::PullQueue;
use super::slots::Slots;
use crate::core::placement::queue::QueueOrder;

#[derive(Clone, Default)]
pub(in crate::core) struct JobRuns {
    /// Unfinished runs that are due are in exactly one of these five sets. First: not yet approved.
    pub unapproved: BTreeSet<RunId>,
    /// Behind `maxConcurrentRuns`.
    pub waiting: BTreeSet<QueueOrder>,
    /// Within `maxConcurrentRuns`, and waiting for capacity.
    pub admitted: BTreeSet<RunId>,
    pub started: BTreeSet<RunId>,
    pub blocked: BTreeSet<RunId>,
    /// The runs in the first three that stand for a scheduled time.
    pub scheduled_unstarted: BTreeSet<RunId>,
    pub pull_queue: PullQueue,
    pub slots: Option<Slots>,
}

impl JobRuns {
    pub fn unstarted_count(&self) -> usize {
        self.unapproved.len() + self.waiting.len() + self.admitted.len()
    }

    pub fn unfinished_runs(&self) -> Vec<RunId> {
        let waiting = self.waiting.iter().map(|order| &order.id);
        waiting
            .chain(&self.unapproved)
            .chain(&self.admitted)
            .chain(&self.started)
            .chain(&self.blocked)
            .copied()
            .collect()
    }
}
