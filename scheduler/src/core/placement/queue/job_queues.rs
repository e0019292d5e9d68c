//! Within a request class, each job's entries wait by age and share one estimate. So a class has two entries
//! that matter: the first in the queue's order, and the shortest, which has the best chance to fill a gap.

use std::collections::BTreeSet;

use belfry_common::id::JobUid;
use belfry_common::names;

use super::{ClassQueueId, Queue, QueueEntry};

/// An estimate that has moved by less than one part in this many is not worth sorting the queue again.
const ESTIMATE_PRECISION: u64 = 32;

/// The order of waiting work within a priority and a group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum QueuePolicy {
    #[default]
    Oldest,
    /// By least expected resource-time, until a run has waited for `queue_max_wait`.
    Smallest,
}

names!(QueuePolicy { Oldest => "oldest", Smallest => "smallest" });

/// The lowest goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::core) struct Position {
    /// 0 for an entry that goes by its age alone.
    resource_time: u64,
    pub entry: QueueEntry,
}

impl Position {
    /// Behind every entry.
    pub fn last(entry: QueueEntry) -> Self {
        Self { resource_time: u64::MAX, entry }
    }
}

/// What is expected of a job's waiting runs.
#[derive(Clone, Copy)]
pub(in crate::core) struct Expectation {
    pub job: JobUid,
    /// Of one attempt.
    pub estimate_ms: Option<u64>,
    /// The size of all a run's shards, if the queue is ordered by resource-time. Otherwise 0.
    pub magnitude: u64,
}

/// An entry with its estimate, or with `u64::MAX` if it has none.
pub(in crate::core) type Shortest = (u64, QueueEntry);

#[derive(Clone)]
pub(super) struct JobQueue {
    /// Those of a backfill are last.
    pub entries: BTreeSet<(bool, QueueEntry)>,
    pub expectation: Expectation,
    /// How its class has it filed.
    filed: Option<(Position, Shortest)>,
}

impl JobQueue {
    pub fn new(expectation: Expectation) -> Self {
        Self { entries: BTreeSet::new(), expectation, filed: None }
    }

    fn keys(&self, overdue_through: u64) -> Option<(Position, Shortest)> {
        let (entry, estimate) = (self.entries.first()?.1, self.expectation.estimate_ms.unwrap_or(u64::MAX));
        let magnitude = if entry.age <= overdue_through { 0 } else { self.expectation.magnitude };
        let resource_time = magnitude.saturating_mul(estimate.max(1)).min(u64::MAX - 1);
        Some((Position { resource_time, entry }, (estimate, entry)))
    }
}

impl Queue {
    /// After the job's history or its definition has changed.
    pub fn revise(&mut self, expectation: Expectation) {
        let job = expectation.job;
        let is_outdated = |known: &Expectation| match (known.estimate_ms, expectation.estimate_ms) {
            _ if known.magnitude != expectation.magnitude => true,
            (Some(before), Some(after)) => before.abs_diff(after) > before / ESTIMATE_PRECISION,
            (before, after) => before != after,
        };
        let own = self.job_queues.range((job, 0)..=(job, ClassQueueId::MAX));
        let outdated = own.take_while(|(_, job_queue)| is_outdated(&job_queue.expectation));
        for id in Vec::from_iter(outdated.map(|((_, id), _)| *id)) {
            self.edit_job_queue(job, id, |job_queue| job_queue.expectation = expectation);
        }
    }

    /// What the queue goes by, if the job has anything in it.
    pub fn expectation_of(&self, job: JobUid) -> Option<Expectation> {
        let (_, job_queue) = self.job_queues.range((job, 0)..=(job, ClassQueueId::MAX)).next()?;
        Some(job_queue.expectation)
    }

    pub fn estimate_of(&self, entry: QueueEntry) -> Option<u64> {
        let waiting = self.queue_entries.get(&entry)?;
        self.job_queues[&(waiting.job, waiting.class_queue)].expectation.estimate_ms
    }

    /// Of all the waiting work.
    pub fn least_estimate_ms(&self) -> Option<u64> {
        self.estimated.first().map(|(estimate, _)| *estimate)
    }

    /// Whether the policy is `smallest`, even if the entry has come to go by its age.
    pub fn is_ordered_by_size(&self, entry: QueueEntry) -> bool {
        let waiting = &self.queue_entries[&entry];
        self.job_queues[&(waiting.job, waiting.class_queue)].expectation.magnitude > 0
    }

    /// Has the entries of at least this age, in wall-clock microseconds, go by their age alone.
    pub fn promote_overdue(&mut self, through: u64) {
        self.overdue_through = through;
        while let Some(entry) = self.ordered_by_size.first().filter(|entry| entry.age <= through) {
            let waiting = &self.queue_entries[entry];
            self.edit_job_queue(waiting.job, waiting.class_queue, |_| {});
        }
    }

    /// Keeps the job's class in step with it, and drops either once it is empty.
    pub(super) fn edit_job_queue(&mut self, job: JobUid, id: ClassQueueId, edit: impl FnOnce(&mut JobQueue)) {
        let job_queue = self.job_queues.get_mut(&(job, id)).expect("the job waits in the class");
        edit(job_queue);
        let after = job_queue.keys(self.overdue_through);
        let before = std::mem::replace(&mut job_queue.filed, after);
        if before == after {
            return;
        }
        let head = self.class_queues[id].order.first().copied();
        let changes_head = before.is_some_and(|(position, _)| Some(position) == head)
            || after.is_some_and(|(position, _)| head.is_none_or(|head| position < head));
        if changes_head {
            self.put_to_sleep(id);
            self.stalled.unfile(id, &mut self.class_queues[id]);
            self.dirty = true;
        }
        let class_queue = &mut self.class_queues[id];
        if let Some((position, shortest)) = before {
            class_queue.order.remove(&position);
            class_queue.by_estimate.remove(&shortest);
            self.estimated.remove(&shortest);
            self.ordered_by_size.remove(&position.entry);
        }
        let Some((position, shortest)) = after else {
            self.job_queues.remove(&(job, id));
            if class_queue.order.is_empty() {
                self.by_class.remove(&self.class_queues.remove(id).class);
            } else if changes_head {
                self.wake(id);
            }
            return;
        };
        class_queue.order.insert(position);
        class_queue.by_estimate.insert(shortest);
        self.estimated.extend((shortest.0 < u64::MAX).then_some(shortest));
        self.ordered_by_size.extend((position.resource_time > 0).then_some(position.entry));
        // It may fill a gap that the head cannot.
        let is_new_shortest = shortest.0 < u64::MAX && class_queue.shortest() == shortest;
        if changes_head || is_new_shortest {
            self.wake(id);
            self.dirty = true;
        }
    }
}
