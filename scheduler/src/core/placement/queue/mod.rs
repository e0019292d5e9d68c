//! Work that waits for capacity. A *request class* is all that work asks of an agent, and each class has a queue.
//! If the oldest entry of a class does not fit, nothing behind it does. So placement looks only at the heads, and
//! only at those for which something has changed.

mod stalled;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use belfry_common::id::{JobUid, RunId};
use belfry_common::labels::Labels;
use belfry_common::proto::{Demand, TaskKind};
use belfry_common::resources::Resources;
use foldhash::{HashMap, HashSet};
use slab::Slab;

pub(in crate::core) use stalled::{Lane, Precedence, ShareRank, Stall};

use super::fleet::{AgentId, PoolId, Requirements};
use super::groups::Shares;
use stalled::Stalled;

/// A run's place among those of its job: by when it was made, became due or was woken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::core) struct QueueOrder {
    /// Wall-clock microseconds, which ids follow.
    pub since: u64,
    pub id: RunId,
}

/// Ordered by age, because ids come from one growing sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::core) struct QueueEntry {
    age: u64,
    pub work: Work,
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
        Self { age: order.since, work: Work::Attempts(order.id) }
    }

    /// The run, in the place of an older one that it replaces.
    pub fn in_place_of(self, replaced: Self) -> Self {
        Self { age: replaced.age, ..self }
    }

    /// One shard of a broadcast, as old as its run.
    pub fn shard(run: QueueOrder, item: u32) -> Self {
        Self { age: run.since, work: Work::Shard(run.id, item) }
    }

    pub fn daemon(job: JobUid) -> Self {
        Self { age: job.0, work: Work::Slots(job) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(in crate::core) struct RequestClass {
    pub demand: Demand,
    /// How many shards must start at once.
    pub together: u32,
    pub priority: i32,
    pub constraints: Labels,
    pub task_kind: TaskKind,
    pub only_on: Option<AgentId>,
    /// The most shards of one queue entry on one agent.
    pub per_agent: Option<u32>,
    /// With `per_agent`, what fits depends on the entry's own shards, so the entry is a class of its own.
    pub owner: Option<Work>,
}

impl RequestClass {
    pub fn requirements(&self) -> Requirements<'_> {
        Requirements { constraints: &self.constraints, group: &self.demand.group, task_kind: self.task_kind }
    }
}

pub(in crate::core) type ClassQueueId = usize;
pub(in crate::core) type Head = (QueueEntry, ClassQueueId);

pub(in crate::core) struct ClassQueue {
    pub class: Arc<RequestClass>,
    /// Set when placement first looks at it.
    pub pool: Option<PoolId>,
    pub stall: Option<Stall>,
    group: Arc<str>,
    queue_entries: BTreeSet<QueueEntry>,
    is_awake: bool,
}

#[derive(Default)]
pub(in crate::core) struct Queue {
    class_queues: Slab<ClassQueue>,
    by_class: HashMap<Arc<RequestClass>, ClassQueueId>,
    /// The class queues that placement must look at, by priority and then by group.
    awake: BTreeMap<Reverse<i32>, BTreeMap<Arc<str>, BTreeSet<Head>>>,
    pub(super) stalled: Stalled,
    /// The count of changes to the groups' shares when quotas were last looked at.
    relieved_at: u64,
    /// Each queue entry's class queue, and since when it has made no progress.
    queue_entries: HashMap<QueueEntry, (ClassQueueId, u64)>,
    /// Agents whose freed capacity is kept for a queue entry.
    pub(super) reservations: HashMap<AgentId, QueueEntry>,
    /// The heads have changed since placement last looked.
    pub(super) dirty: bool,
}

impl ClassQueue {
    pub fn lane(&self) -> Lane {
        (self.pool.expect("placement has looked at it"), self.class.priority, self.group.clone())
    }

    fn head(&self) -> QueueEntry {
        *self.queue_entries.first().expect("no line is empty")
    }
}

impl Queue {
    /// A queue entry that is already here with this class keeps its place and its waiting time.
    pub fn insert(&mut self, queue_entry: QueueEntry, class: RequestClass, now: u64) {
        if self.class_of(queue_entry).is_some_and(|known| **known == class) {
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
                queue_entries: BTreeSet::new(),
                is_awake: false,
            };
            *self.by_class.entry(class).or_insert(self.class_queues.insert(class_queue))
        });
        self.queue_entries.insert(queue_entry, (id, now));
        let leads = self.class_queues[id].queue_entries.first().is_none_or(|head| queue_entry < *head);
        self.edit_queue(id, leads, |class_queue| class_queue.insert(queue_entry));
    }

    pub fn remove(&mut self, queue_entry: QueueEntry) {
        if let Some((id, _)) = self.queue_entries.remove(&queue_entry) {
            self.edit_queue(id, self.class_queues[id].head() == queue_entry, |class_queue| {
                class_queue.remove(&queue_entry)
            });
        }
    }

    pub fn class_queue(&self, id: ClassQueueId) -> &ClassQueue {
        &self.class_queues[id]
    }

    pub fn queue_of(&self, queue_entry: QueueEntry) -> Option<&ClassQueue> {
        self.queue_entries.get(&queue_entry).map(|(id, _)| &self.class_queues[*id])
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

    /// Whether a head has come up that placement has not looked at.
    pub fn has_unseen_head(&self) -> bool {
        self.awake
            .values()
            .flat_map(BTreeMap::values)
            .flatten()
            .any(|(_, id)| self.class_queues[*id].stall.is_none())
    }

    /// By priority, group and age.
    pub fn class_queues(&self) -> impl Iterator<Item = (&RequestClass, &BTreeSet<QueueEntry>)> {
        let mut class_queues: Vec<_> = self.class_queues.iter().map(|(_, class_queue)| class_queue).collect();
        class_queues.sort_unstable_by_key(|class_queue| {
            (Reverse(class_queue.class.priority), &class_queue.group, class_queue.head())
        });
        class_queues.into_iter().map(|class_queue| (&*class_queue.class, &class_queue.queue_entries))
    }

    /// For a queue entry that has started a shard and wants more. Its waiting time begins again.
    pub fn requeue(&mut self, queue_entry: QueueEntry, class: Arc<RequestClass>, now: u64) {
        if self.class_of(queue_entry).is_none_or(|known| !Arc::ptr_eq(known, &class)) {
            self.insert(queue_entry, Arc::unwrap_or_clone(class), now);
        }
        if let Some((_, since)) = self.queue_entries.get_mut(&queue_entry) {
            *since = now;
        }
    }

    pub fn pass_reservations(&mut self, from: QueueEntry, to: QueueEntry) {
        for holder in self.reservations.values_mut().filter(|holder| **holder == from) {
            *holder = to;
        }
    }

    /// The broadcasts with a shard queued for this agent.
    pub fn runs_waiting_for(&self, agent: AgentId) -> BTreeSet<RunId> {
        let class_queues =
            self.class_queues.iter().filter(|(_, class_queue)| class_queue.class.only_on == Some(agent));
        let run = |queue_entry: &QueueEntry| {
            if let Work::Shard(run, _) = queue_entry.work { Some(run) } else { None }
        };
        class_queues.flat_map(|(_, class_queue)| &class_queue.queue_entries).filter_map(run).collect()
    }

    pub fn waiting_since(&self, queue_entry: QueueEntry) -> u64 {
        self.queue_entries[&queue_entry].1
    }

    pub fn is_reserved_against(&self, agent: AgentId, queue_entry: QueueEntry) -> bool {
        self.reservations.get(&agent).is_some_and(|holder| *holder != queue_entry)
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

    /// Those of the oldest class queues in each pool's first lanes that have waited since this time.
    pub fn wake_foremost(&mut self, lanes: usize, queues_of_each: usize, since: u64) {
        let due = self
            .stalled
            .foremost(lanes, queues_of_each)
            .filter(|(head, _)| self.waiting_since(*head) <= since);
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

    fn edit_queue(
        &mut self,
        id: ClassQueueId,
        changes_head: bool,
        edit: impl FnOnce(&mut BTreeSet<QueueEntry>) -> bool,
    ) {
        if changes_head {
            self.put_to_sleep(id);
            self.stalled.unfile(id, &mut self.class_queues[id]);
            self.dirty = true;
        }
        edit(&mut self.class_queues[id].queue_entries);
        if self.class_queues[id].queue_entries.is_empty() {
            self.by_class.remove(&self.class_queues.remove(id).class);
        } else if changes_head {
            self.wake(id);
        }
    }
}
