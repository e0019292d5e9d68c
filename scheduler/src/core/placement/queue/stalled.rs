//! Class queues that do not fit, filed by what they wait for, so that placement need not look at them until it happens.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use belfry_common::resources::Resources;

use super::{ClassQueue, ClassQueueId, Head, Position};
use crate::core::placement::fleet::PoolId;
use crate::core::placement::resource_index::ResourceIndex;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::core) enum Stall {
    /// Until an agent of its pool frees capacity.
    Capacity,
    /// Until its group gives something back. With how often it had done so.
    Quota(u64),
    /// Until some of a counted resource that it uses is given back.
    Count,
    /// It would not fit even on idle agents.
    Infeasible,
}

/// A pool, a priority and a group. Only the oldest few class queues of each may reserve agents.
pub(in crate::core) type Lane = (PoolId, i32, Arc<str>);

/// A group's dominant share for its weight, and then when it was last served.
pub(in crate::core) type ShareRank = (u128, u64);

/// The order in which waiting work is served: the lowest first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::core) struct Precedence {
    pub priority: Reverse<i32>,
    pub share_rank: ShareRank,
    pub first: Position,
    pub group: Arc<str>,
}

#[derive(Clone, Default)]
pub(in crate::core) struct Stalled {
    by_pool: BTreeMap<PoolId, PoolQueues>,
    by_quota: BTreeMap<Arc<str>, BTreeSet<(u64, ClassQueueId)>>,
    by_resource: BTreeMap<String, BTreeSet<ClassQueueId>>,
    /// Those that wait for more than one of something counted. The others cannot be starved by smaller work.
    wanting_many: BTreeSet<(Reverse<i32>, Head)>,
}

/// The class queues that wait for capacity in one pool.
#[derive(Clone, Default)]
struct PoolQueues {
    needs: ResourceIndex<ClassQueueId>,
    /// By group and priority.
    lanes: BTreeMap<(Arc<str>, i32), LaneQueues>,
    /// Of the lanes.
    order: BTreeSet<Precedence>,
    /// The count of changes to the groups' shares up to which `order` is right.
    ordered_at: u64,
}

#[derive(Clone)]
struct LaneQueues {
    heads: BTreeSet<Head>,
    needs: ResourceIndex<ClassQueueId>,
    share_rank: ShareRank,
}

impl PoolQueues {
    /// Keeps `order` in step with the lane, and drops the lane once it is empty.
    fn edit_lane(&mut self, key: (Arc<str>, i32), edit: impl FnOnce(&mut LaneQueues)) {
        let lane = self.lanes.get_mut(&key).expect("the lane exists");
        let precedence = |lane: &LaneQueues| {
            let (first, _) = *lane.heads.first()?;
            Some(Precedence {
                priority: Reverse(key.1),
                share_rank: lane.share_rank,
                first,
                group: key.0.clone(),
            })
        };
        if let Some(before) = precedence(lane) {
            self.order.remove(&before);
        }
        edit(lane);
        self.order.extend(precedence(lane));
        if lane.heads.is_empty() {
            self.lanes.remove(&key);
        }
    }

    fn lane(&self, lane: &Precedence) -> Option<&LaneQueues> {
        self.lanes.get(&(lane.group.clone(), lane.priority.0))
    }
}

impl Stalled {
    pub(super) fn file(
        &mut self,
        id: ClassQueueId,
        class_queue: &mut ClassQueue,
        stall: Stall,
        share_rank: ShareRank,
    ) {
        if class_queue.stall == Some(stall) {
            return;
        }
        self.unfile(id, class_queue);
        class_queue.stall = Some(stall);
        match stall {
            Stall::Capacity => {
                let ((pool, priority, group), need) =
                    (class_queue.lane(), mirrored(class_queue.class.demand.size()));
                let class_queues = self.by_pool.entry(pool).or_default();
                class_queues.needs.insert(need, id);
                let empty =
                    || LaneQueues { heads: BTreeSet::new(), needs: ResourceIndex::default(), share_rank };
                class_queues.lanes.entry((group.clone(), priority)).or_insert_with(empty);
                class_queues.edit_lane((group, priority), |lane| {
                    lane.heads.insert((class_queue.head(), id));
                    lane.needs.insert(need, id);
                });
            }
            Stall::Quota(returns) => {
                self.by_quota.entry(class_queue.group.clone()).or_default().insert((returns, id));
            }
            Stall::Count => {
                let class = &class_queue.class;
                for name in class.demand.uses.keys() {
                    self.by_resource.entry(name.clone()).or_default().insert(id);
                }
                if class.together > 1 || class.demand.uses.values().sum::<u32>() > 1 {
                    self.wanting_many.insert((Reverse(class.priority), (class_queue.head(), id)));
                }
            }
            Stall::Infeasible => {}
        }
    }

    /// Before its head or its pool changes.
    pub(super) fn unfile(&mut self, id: ClassQueueId, class_queue: &mut ClassQueue) {
        match class_queue.stall.take() {
            Some(Stall::Capacity) => {
                let ((pool, priority, group), need) =
                    (class_queue.lane(), mirrored(class_queue.class.demand.size()));
                let class_queues = self.by_pool.get_mut(&pool).expect("it was filed");
                class_queues.needs.remove(need, id);
                class_queues.edit_lane((group, priority), |lane| {
                    lane.heads.remove(&(class_queue.head(), id));
                    lane.needs.remove(need, id);
                });
                if class_queues.lanes.is_empty() {
                    self.by_pool.remove(&pool);
                }
            }
            Some(Stall::Quota(returns)) => {
                let class_queues = self.by_quota.get_mut(&class_queue.group).expect("it was filed");
                class_queues.remove(&(returns, id));
                if class_queues.is_empty() {
                    self.by_quota.remove(&class_queue.group);
                }
            }
            Some(Stall::Count) => {
                for name in class_queue.class.demand.uses.keys() {
                    let class_queues = self.by_resource.get_mut(name).expect("it was filed");
                    class_queues.remove(&id);
                    if class_queues.is_empty() {
                        self.by_resource.remove(name);
                    }
                }
                self.wanting_many.remove(&(Reverse(class_queue.class.priority), (class_queue.head(), id)));
            }
            Some(Stall::Infeasible) | None => {}
        }
    }

    pub fn waits_in(&self, pool: PoolId) -> bool {
        self.by_pool.contains_key(&pool)
    }

    /// Whether any class queue that waits in the pool needs no more than this.
    pub fn could_use(&self, pool: PoolId, free: Resources) -> bool {
        self.by_pool
            .get(&pool)
            .is_some_and(|class_queues| class_queues.needs.covering(mirrored(free)).next().is_some())
    }

    pub fn pools_with_more_lanes_than(&self, count: usize) -> Vec<PoolId> {
        self.by_pool
            .iter()
            .filter(|(_, class_queues)| class_queues.lanes.len() > count)
            .map(|(pool, _)| *pool)
            .collect()
    }

    /// The pool's lanes whose rank may be out of date. `changed_since` gives the groups whose share has changed.
    pub fn outdated_lanes<'a, Groups: Iterator<Item = &'a str>>(
        &self,
        pool: PoolId,
        changed_since: impl FnOnce(u64) -> Groups,
    ) -> Vec<(Arc<str>, i32)> {
        let Some(PoolQueues { lanes, ordered_at, .. }) = self.by_pool.get(&pool) else { return Vec::new() };
        let changed: Vec<Arc<str>> = changed_since(*ordered_at).take(lanes.len()).map(Arc::from).collect();
        if changed.len() == lanes.len() {
            return lanes.keys().cloned().collect();
        }
        let lanes_of = |group: Arc<str>| lanes.range((group.clone(), i32::MIN)..=(group, i32::MAX));
        changed.into_iter().flat_map(lanes_of).map(|(key, _)| key.clone()).collect()
    }

    pub fn reorder(&mut self, pool: PoolId, share_ranks: Vec<((Arc<str>, i32), ShareRank)>, changes: u64) {
        let Some(class_queues) = self.by_pool.get_mut(&pool) else { return };
        class_queues.ordered_at = changes;
        for (key, share_rank) in share_ranks {
            class_queues.edit_lane(key, |lane| lane.share_rank = share_rank);
        }
    }

    pub fn lane_after(&self, pool: PoolId, previous: Option<&Precedence>) -> Option<Precedence> {
        let later = (previous.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        self.by_pool.get(&pool)?.order.range(later).next().cloned()
    }

    /// The lane's class queues that need no more than this.
    pub(super) fn fitting(
        &self,
        pool: PoolId,
        lane: &Precedence,
        free: Resources,
    ) -> impl Iterator<Item = ClassQueueId> {
        let lane = self.by_pool.get(&pool).and_then(|class_queues| class_queues.lane(lane));
        lane.into_iter().flat_map(move |lane| lane.needs.covering(mirrored(free)))
    }

    pub(super) fn users_of(&self, name: &str) -> impl Iterator<Item = ClassQueueId> {
        self.by_resource.get(name).into_iter().flatten().copied()
    }

    /// The first class queues of each pool's first lanes, and as many of those that wait for counted resources.
    pub(super) fn foremost(&self, lanes: usize, queues_of_each: usize) -> impl Iterator<Item = Head> {
        let first_lanes = self
            .by_pool
            .values()
            .flat_map(move |pool| pool.order.iter().take(lanes).filter_map(|lane| pool.lane(lane)));
        let for_counts = self.wanting_many.iter().take(lanes * queues_of_each).map(|(_, head)| *head);
        first_lanes.flat_map(move |lane| lane.heads.iter().take(queues_of_each).copied()).chain(for_counts)
    }

    /// The group's class queues that stalled on its quota before it last gave something back.
    pub(super) fn relieved(&self, group: &str, last_returned: u64) -> impl Iterator<Item = ClassQueueId> {
        let class_queues = self.by_quota.get(group).into_iter().flatten();
        class_queues.take_while(move |(returns, _)| *returns < last_returned).map(|(_, id)| *id)
    }
}

/// A resource index finds what is at least so large, and here it must find what is at most so large.
fn mirrored(amount: Resources) -> Resources {
    Resources { cpu_milli: !amount.cpu_milli, memory_mb: !amount.memory_mb }
}
