//! Work that waits for capacity. A *request class* is all that work asks of an agent, and each class has a queue.
//! If the first entry of a class finds no free capacity, nothing behind it does. So placement looks only at the heads,
//! and only at those for which something has changed.

mod job_queues;
mod stalled;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use belfry_common::id::{JobUid, RunId};
use belfry_common::labels::Labels;
use belfry_common::proto::Demand;
use belfry_common::resources::Resources;
use foldhash::{HashMap, HashSet};
use slab::Slab;

pub use job_queues::QueuePolicy;
pub(in crate::core) use job_queues::{Expectation, Position, Shortest};
pub(in crate::core) use stalled::{Lane, Precedence, ShareRank, Stall};

use super::fleet::{AgentId, Needs, PoolId, Requirements};
use super::groups::Shares;
use job_queues::JobQueue;
use stalled::Stalled;

/// As milliseconds it is in the year 5138, and as microseconds in 1973.
const URGENT_BELOW: u64 = 100_000_000_000_000;

/// A run's place among those of its job: by when it was made, became due or was woken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::core) struct QueueOrder {
    /// Present times and submissions go first.
    pub is_backfill: bool,
    /// Wall-clock microseconds, which ids follow.
    pub since: u64,
    pub id: RunId,
}

/// Ordered by age, because ids come from one growing sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::core) struct QueueEntry {
    age: u64,
    pub work: Work,
    is_backfill: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::core) enum Work {
    Attempts(RunId),
    /// One shard of a broadcast, which has its own agent.
    Shard(RunId, u32),
    Slots(JobUid),
}

impl QueueEntry {
    pub fn run(order: QueueOrder) -> Self {
        Self { age: order.since, work: Work::Attempts(order.id), is_backfill: order.is_backfill }
    }

    /// The run, in the place of an older one that it replaces.
    pub fn in_place_of(self, replaced: Self) -> Self {
        Self { age: replaced.age, ..self }
    }

    /// Ahead of all that is not urgent: a time in milliseconds is less than any id, which counts microseconds.
    pub fn urgent(self, latest_start: belfry_common::time::UnixMillis) -> Self {
        Self { age: (latest_start.max(0) as u64).min(URGENT_BELOW - 1), ..self }
    }

    pub fn is_urgent(self) -> bool {
        self.age < URGENT_BELOW
    }

    /// One shard of a broadcast, as old as its run.
    pub fn shard(run: QueueOrder, item: u32) -> Self {
        Self { age: run.since, work: Work::Shard(run.id, item), is_backfill: run.is_backfill }
    }

    pub fn daemon(job: JobUid) -> Self {
        Self { age: job.0, work: Work::Slots(job), is_backfill: false }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(in crate::core) struct RequestClass {
    pub demand: Demand,
    /// How many shards must start at once.
    pub together: u32,
    pub priority: i32,
    pub constraints: Labels,
    pub needs: Needs,
    pub only_on: Option<AgentId>,
    /// The most shards of one queue entry on one agent.
    pub per_agent: Option<u32>,
    /// With `per_agent`, what fits depends on the entry's own shards, so the entry is a class of its own.
    pub owner: Option<Work>,
}

impl RequestClass {
    pub fn requirements(&self) -> Requirements<'_> {
        Requirements {
            constraints: &self.constraints,
            group: &self.demand.group,
            needs: &self.needs,
            uses: &self.demand.uses,
        }
    }
}

pub(in crate::core) type ClassQueueId = usize;
pub(in crate::core) type Head = (Position, ClassQueueId);

/// What an entry asks for.
pub(in crate::core) struct Request {
    pub class: RequestClass,
    pub expectation: Expectation,
    /// How many shards it would start if there were capacity.
    pub shards: u32,
}

#[derive(Clone)]
struct Waiting {
    job: JobUid,
    class_queue: ClassQueueId,
    shards: u32,
    /// Since when it has made no progress.
    since_ms: u64,
}

#[derive(Clone)]
pub(in crate::core) struct ClassQueue {
    pub class: Arc<RequestClass>,
    /// Set when placement first looks at it.
    pub pool: Option<PoolId>,
    pub stall: Option<Stall>,
    group: Arc<str>,
    /// Both have the oldest entry of each job.
    order: BTreeSet<Position>,
    by_estimate: BTreeSet<Shortest>,
    is_awake: bool,
}

#[derive(Clone, Default)]
pub(in crate::core) struct Queue {
    class_queues: Slab<ClassQueue>,
    by_class: HashMap<Arc<RequestClass>, ClassQueueId>,
    /// The class queues that placement must look at, by priority and then by group.
    awake: BTreeMap<Reverse<i32>, BTreeMap<Arc<str>, BTreeSet<Head>>>,
    pub(super) stalled: Stalled,
    /// The count of changes to the groups' shares when quotas were last looked at.
    relieved_at: u64,
    queue_entries: HashMap<QueueEntry, Waiting>,
    job_queues: BTreeMap<(JobUid, ClassQueueId), JobQueue>,
    /// The first entries of the job queues that have an estimate.
    estimated: BTreeSet<Shortest>,
    /// The first entries of those that are ordered by resource-time, and the age from which none is.
    ordered_by_size: BTreeSet<QueueEntry>,
    overdue_through: u64,
    /// The heads have changed since placement last looked.
    pub(super) dirty: bool,
}

impl ClassQueue {
    pub fn lane(&self) -> Lane {
        (self.pool.expect("placement has looked at it"), self.class.priority, self.group.clone())
    }

    pub fn shortest(&self) -> Shortest {
        *self.by_estimate.first().expect("no class queue is empty")
    }

    fn head(&self) -> Position {
        *self.order.first().expect("no class queue is empty")
    }
}

impl Queue {
    /// A queue entry that is already here with this class keeps its place and its waiting time.
    pub fn insert(&mut self, queue_entry: QueueEntry, request: Request, now: u64) {
        let Request { class, expectation, shards } = request;
        if let Some(waiting) = self.queue_entries.get_mut(&queue_entry)
            && *self.class_queues[waiting.class_queue].class == class
        {
            waiting.shards = shards;
            return;
        }
        self.remove(queue_entry);
        let id = self.by_class.get(&class).copied().unwrap_or_else(|| {
            let (group, class) = (class.demand.group.as_str().into(), Arc::new(class));
            let class_queue = ClassQueue {
                class: class.clone(),
                pool: None,
                stall: None,
                group,
                order: BTreeSet::new(),
                by_estimate: BTreeSet::new(),
                is_awake: false,
            };
            *self.by_class.entry(class).or_insert(self.class_queues.insert(class_queue))
        });
        let job = expectation.job;
        self.queue_entries.insert(queue_entry, Waiting { job, class_queue: id, shards, since_ms: now });
        self.job_queues.entry((job, id)).or_insert_with(|| JobQueue::new(expectation));
        self.edit_job_queue(job, id, |job_queue| {
            job_queue.entries.insert((queue_entry.is_backfill, queue_entry));
        });
    }

    pub fn remove(&mut self, queue_entry: QueueEntry) {
        if let Some(waiting) = self.queue_entries.remove(&queue_entry) {
            self.edit_job_queue(waiting.job, waiting.class_queue, |job_queue| {
                job_queue.entries.remove(&(queue_entry.is_backfill, queue_entry));
            });
        }
    }

    /// How many shards the entry and those of its job behind it would start, as far as `limit`.
    pub fn shards_waiting_with(&self, queue_entry: QueueEntry, limit: u64) -> u64 {
        let waiting = &self.queue_entries[&queue_entry];
        let entries =
            self.job_queues[&(waiting.job, waiting.class_queue)].entries.iter().take(limit as usize);
        entries.map(|(_, entry)| u64::from(self.queue_entries[entry].shards)).sum::<u64>().min(limit)
    }

    pub fn find_class_queue(&self, id: ClassQueueId) -> Option<&ClassQueue> {
        self.class_queues.get(id)
    }

    fn class_queue_id(&self, queue_entry: QueueEntry) -> Option<ClassQueueId> {
        self.queue_entries.get(&queue_entry).map(|waiting| waiting.class_queue)
    }

    pub fn class_queue(&self, id: ClassQueueId) -> &ClassQueue {
        &self.class_queues[id]
    }

    pub fn queue_of(&self, queue_entry: QueueEntry) -> Option<&ClassQueue> {
        self.class_queue_id(queue_entry).map(|id| &self.class_queues[id])
    }

    pub fn class_of(&self, queue_entry: QueueEntry) -> Option<&Arc<RequestClass>> {
        self.queue_of(queue_entry).map(|class_queue| &class_queue.class)
    }

    pub fn is_empty(&self) -> bool {
        self.class_queues.is_empty()
    }

    /// Each priority and group that has a class queue awake.
    pub fn awake_groups(&self) -> Vec<(i32, Arc<str>)> {
        let levels = self.awake.iter();
        levels.flat_map(|(priority, groups)| groups.keys().map(|group| (priority.0, group.clone()))).collect()
    }

    pub fn head_after(&self, priority: i32, group: &str, previous: Option<Head>) -> Option<Head> {
        let heads = self.awake.get(&Reverse(priority))?.get(group)?;
        heads.range((previous.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded)).next().copied()
    }

    /// Whether there is a class queue that placement has yet to look at.
    pub fn has_awake(&self) -> bool {
        !self.awake.is_empty()
    }

    /// Each class with the shards that each of its entries would start. By priority, group and order.
    pub fn class_queues(&self) -> impl Iterator<Item = (&RequestClass, impl Iterator<Item = u32>)> {
        let mut class_queues = Vec::from_iter(self.class_queues.iter());
        class_queues.sort_unstable_by_key(|(_, own)| (Reverse(own.class.priority), &own.group, own.head()));
        class_queues.into_iter().map(move |(id, class_queue)| {
            let jobs = class_queue.order.iter().map(move |first| self.queue_entries[&first.entry].job);
            let entries = jobs.flat_map(move |job| &self.job_queues[&(job, id)].entries);
            (&*class_queue.class, entries.map(move |(_, entry)| self.queue_entries[entry].shards))
        })
    }

    /// For a queue entry that has started shards and wants more. Its waiting time begins again.
    pub fn requeue(&mut self, queue_entry: QueueEntry, class: Arc<RequestClass>, started: u32, now: u64) {
        let Some(waiting) = self.queue_entries.get_mut(&queue_entry) else { return };
        waiting.since_ms = now;
        waiting.shards = waiting.shards.saturating_sub(started).max(1);
        if !Arc::ptr_eq(&self.class_queues[waiting.class_queue].class, &class) {
            let (expectation, shards) =
                (self.job_queues[&(waiting.job, waiting.class_queue)].expectation, waiting.shards);
            self.insert(
                queue_entry,
                Request { class: Arc::unwrap_or_clone(class), expectation, shards },
                now,
            );
        }
    }

    /// Puts an entry in the place of another, as if it had waited since then.
    pub fn replace(&mut self, old: QueueEntry, new: QueueEntry, since_ms: u64) {
        let Some(&Waiting { job, class_queue, shards, .. }) = self.queue_entries.get(&old) else { return };
        let class = RequestClass::clone(&self.class_queues[class_queue].class);
        let request =
            Request { class, expectation: self.job_queues[&(job, class_queue)].expectation, shards };
        self.remove(old);
        self.insert(new, request, since_ms);
    }

    /// The broadcasts with a shard queued for this agent.
    pub fn runs_waiting_for(&self, agent: AgentId) -> BTreeSet<RunId> {
        let there =
            self.job_queues.iter().filter(|((_, id), _)| self.class_queues[*id].class.only_on == Some(agent));
        let run = |(_, queue_entry): &(bool, QueueEntry)| {
            if let Work::Shard(run, _) = queue_entry.work { Some(run) } else { None }
        };
        there.flat_map(|(_, job_queue)| &job_queue.entries).filter_map(run).collect()
    }

    pub fn has_entry(&self, queue_entry: QueueEntry) -> bool {
        self.queue_entries.contains_key(&queue_entry)
    }

    pub fn waiting_since(&self, queue_entry: QueueEntry) -> u64 {
        self.queue_entries[&queue_entry].since_ms
    }

    pub fn set_pool(&mut self, id: ClassQueueId, pool: PoolId) {
        self.class_queues[id].pool = Some(pool);
    }

    pub fn pools_in_use(&self) -> HashSet<PoolId> {
        self.class_queues.iter().filter_map(|(_, class_queue)| class_queue.pool).collect()
    }

    /// Puts the class queue to sleep until what it waits for happens.
    pub fn stall(&mut self, id: ClassQueueId, stall: Stall, share_rank: ShareRank) {
        self.stalled.file(id, &mut self.class_queues[id], stall, share_rank);
        self.put_to_sleep(id);
    }

    /// After the agents or the groups have changed, when nothing that was found out holds any more.
    pub fn wake_all(&mut self) {
        for id in Vec::from_iter(self.class_queues.iter().map(|(id, _)| id)) {
            self.stalled.unfile(id, &mut self.class_queues[id]);
            self.class_queues[id].pool = None;
            self.wake(id);
        }
    }

    /// Those of the lane's class queues behind `passed` that need no more than this. Returns whether there were any.
    pub fn wake_fitting(
        &mut self,
        pool: PoolId,
        lane: &Precedence,
        free: Resources,
        passed: Option<Head>,
    ) -> bool {
        let is_untried = |id: &ClassQueueId| Some((self.class_queues[*id].head(), *id)) > passed;
        let fitting: Vec<_> = self.stalled.fitting(pool, lane, free).filter(is_untried).collect();
        for id in fitting.iter() {
            self.wake(*id);
        }
        !fitting.is_empty()
    }

    /// Those whose group has given something back since they stalled on its quota.
    pub fn wake_relieved(&mut self, shares: &Shares) {
        for group in shares.changed_since(self.relieved_at) {
            let relieved: Vec<_> = self.stalled.relieved(group, shares.of(group).last_returned).collect();
            for id in relieved {
                self.wake(id);
            }
        }
        self.relieved_at = shares.changes();
    }

    pub fn wake_stalled_on_quota(&mut self, group: &str) {
        for id in Vec::from_iter(self.stalled.relieved(group, u64::MAX)) {
            self.wake(id);
        }
    }

    /// Those that wait for a counted resource of this name.
    pub fn wake_users_of(&mut self, name: &str) {
        for id in Vec::from_iter(self.stalled.users_of(name)) {
            self.wake(id);
        }
    }

    pub fn wake_class_of(&mut self, queue_entry: QueueEntry) {
        if let Some(id) = self.class_queue_id(queue_entry) {
            self.wake(id);
        }
    }

    /// Those of the first class queues in each pool's first lanes that have waited since this time.
    pub fn wake_foremost(&mut self, lanes: usize, queues_of_each: usize, since: u64) {
        let due = self
            .stalled
            .foremost(lanes, queues_of_each)
            .filter(|(head, _)| self.waiting_since(head.entry) <= since);
        for (_, id) in Vec::from_iter(due) {
            self.wake(id);
        }
    }

    fn put_to_sleep(&mut self, id: ClassQueueId) {
        let class_queue = &mut self.class_queues[id];
        if std::mem::take(&mut class_queue.is_awake) {
            let priority = Reverse(class_queue.class.priority);
            let groups = self.awake.get_mut(&priority).expect("it is awake");
            let heads = groups.get_mut(&class_queue.group).expect("it is awake");
            heads.remove(&(class_queue.head(), id));
            if heads.is_empty() && groups.remove(&class_queue.group).is_some() && groups.is_empty() {
                self.awake.remove(&priority);
            }
        }
    }

    fn wake(&mut self, id: ClassQueueId) {
        let class_queue = &mut self.class_queues[id];
        if !std::mem::replace(&mut class_queue.is_awake, true) {
            let groups = self.awake.entry(Reverse(class_queue.class.priority)).or_default();
            groups.entry(class_queue.group.clone()).or_default().insert((class_queue.head(), id));
        }
    }
}
