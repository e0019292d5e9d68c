//! Lines that do not fit, filed by what they wait for, so that placement need not look at them until it happens.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use belfry_common::resources::Resources;

use super::{Head, Line, LineId, Waiter};
use crate::core::placement::fleet::PoolId;
use crate::core::placement::roster::Roster;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::core) enum Stall {
    /// Until an agent of its pool gains room.
    Room,
    /// Until its group gives something back. With how often it had done so.
    Quota(u64),
    /// It would not fit even on idle agents.
    Hopeless,
}

/// A pool, a priority and a group. Only the oldest few lines of each may reserve agents.
pub(in crate::core) type Lane = (PoolId, i32, Arc<str>);

/// A group's dominant share for its weight, and then when it was last served.
pub(in crate::core) type Standing = (u128, u64);

/// The order in which waiting work is served: the lowest first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::core) struct Precedence {
    pub priority: Reverse<i32>,
    pub standing: Standing,
    pub oldest: Waiter,
    pub group: Arc<str>,
}

#[derive(Default)]
pub(in crate::core) struct Stalled {
    by_pool: BTreeMap<PoolId, PoolLines>,
    by_quota: BTreeMap<Arc<str>, BTreeSet<(u64, LineId)>>,
}

/// The lines that wait for room in one pool.
#[derive(Default)]
struct PoolLines {
    needs: Roster<LineId>,
    /// By group and priority.
    lanes: BTreeMap<(Arc<str>, i32), LaneLines>,
    /// Of the lanes.
    order: BTreeSet<Precedence>,
    /// The count of changes to the groups' shares up to which `order` is right.
    ordered_at: u64,
}

struct LaneLines {
    heads: BTreeSet<Head>,
    needs: Roster<LineId>,
    standing: Standing,
}

impl PoolLines {
    /// Keeps `order` in step with the lane, and drops the lane once it is empty.
    fn edit_lane(&mut self, key: (Arc<str>, i32), edit: impl FnOnce(&mut LaneLines)) {
        let lane = self.lanes.get_mut(&key).expect("the lane exists");
        let precedence = |lane: &LaneLines| {
            let (oldest, _) = *lane.heads.first()?;
            Some(Precedence {
                priority: Reverse(key.1),
                standing: lane.standing,
                oldest,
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

    fn lane(&self, lane: &Precedence) -> Option<&LaneLines> {
        self.lanes.get(&(lane.group.clone(), lane.priority.0))
    }
}

impl Stalled {
    pub(super) fn file(&mut self, id: LineId, line: &mut Line, stall: Stall, standing: Standing) {
        if line.stall == Some(stall) {
            return;
        }
        self.unfile(id, line);
        line.stall = Some(stall);
        match stall {
            Stall::Room => {
                let ((pool, priority, group), need) = (line.lane(), mirrored(line.size.demand.size()));
                let lines = self.by_pool.entry(pool).or_default();
                lines.needs.insert(need, id);
                let empty = || LaneLines { heads: BTreeSet::new(), needs: Roster::default(), standing };
                lines.lanes.entry((group.clone(), priority)).or_insert_with(empty);
                lines.edit_lane((group, priority), |lane| {
                    lane.heads.insert((line.head(), id));
                    lane.needs.insert(need, id);
                });
            }
            Stall::Quota(returns) => {
                self.by_quota.entry(line.group.clone()).or_default().insert((returns, id));
            }
            Stall::Hopeless => {}
        }
    }

    /// Before its head or its pool changes.
    pub(super) fn unfile(&mut self, id: LineId, line: &mut Line) {
        match line.stall.take() {
            Some(Stall::Room) => {
                let ((pool, priority, group), need) = (line.lane(), mirrored(line.size.demand.size()));
                let lines = self.by_pool.get_mut(&pool).expect("it was filed");
                lines.needs.remove(need, id);
                lines.edit_lane((group, priority), |lane| {
                    lane.heads.remove(&(line.head(), id));
                    lane.needs.remove(need, id);
                });
                if lines.lanes.is_empty() {
                    self.by_pool.remove(&pool);
                }
            }
            Some(Stall::Quota(returns)) => {
                let lines = self.by_quota.get_mut(&line.group).expect("it was filed");
                lines.remove(&(returns, id));
                if lines.is_empty() {
                    self.by_quota.remove(&line.group);
                }
            }
            Some(Stall::Hopeless) | None => {}
        }
    }

    pub fn waits_in(&self, pool: PoolId) -> bool {
        self.by_pool.contains_key(&pool)
    }

    /// Whether any line that waits in the pool needs no more than this.
    pub fn could_use(&self, pool: PoolId, free: Resources) -> bool {
        self.by_pool.get(&pool).is_some_and(|lines| lines.needs.covering(mirrored(free)).next().is_some())
    }

    pub fn pools_with_more_lanes_than(&self, count: usize) -> Vec<PoolId> {
        self.by_pool.iter().filter(|(_, lines)| lines.lanes.len() > count).map(|(pool, _)| *pool).collect()
    }

    /// The pool's lanes whose standing may be out of date. `changed_since` gives the groups whose share has changed.
    pub fn outdated_lanes<'a, Groups: Iterator<Item = &'a str>>(
        &self,
        pool: PoolId,
        changed_since: impl FnOnce(u64) -> Groups,
    ) -> Vec<(Arc<str>, i32)> {
        let Some(PoolLines { lanes, ordered_at, .. }) = self.by_pool.get(&pool) else { return Vec::new() };
        let changed: Vec<Arc<str>> = changed_since(*ordered_at).take(lanes.len()).map(Arc::from).collect();
        if changed.len() == lanes.len() {
            return lanes.keys().cloned().collect();
        }
        let lanes_of = |group: Arc<str>| lanes.range((group.clone(), i32::MIN)..=(group, i32::MAX));
        changed.into_iter().flat_map(lanes_of).map(|(key, _)| key.clone()).collect()
    }

    pub fn reorder(&mut self, pool: PoolId, standings: Vec<((Arc<str>, i32), Standing)>, changes: u64) {
        let Some(lines) = self.by_pool.get_mut(&pool) else { return };
        lines.ordered_at = changes;
        for (key, standing) in standings {
            lines.edit_lane(key, |lane| lane.standing = standing);
        }
    }

    pub fn lane_after(&self, pool: PoolId, previous: Option<&Precedence>) -> Option<Precedence> {
        let later = (previous.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        self.by_pool.get(&pool)?.order.range(later).next().cloned()
    }

    /// The lane's lines that need no more than this.
    pub(super) fn fitting(
        &self,
        pool: PoolId,
        lane: &Precedence,
        free: Resources,
    ) -> impl Iterator<Item = LineId> {
        let lane = self.by_pool.get(&pool).and_then(|lines| lines.lane(lane));
        lane.into_iter().flat_map(move |lane| lane.needs.covering(mirrored(free)))
    }

    /// The oldest lines of each pool's first lanes.
    pub(super) fn foremost(&self, lanes: usize, lines_of_each: usize) -> impl Iterator<Item = Head> {
        let first_lanes = self
            .by_pool
            .values()
            .flat_map(move |pool| pool.order.iter().take(lanes).filter_map(|lane| pool.lane(lane)));
        first_lanes.flat_map(move |lane| lane.heads.iter().take(lines_of_each).copied())
    }

    /// The group's lines that stalled on its quota before it last gave something back.
    pub(super) fn relieved(&self, group: &str, last_returned: u64) -> impl Iterator<Item = LineId> {
        let lines = self.by_quota.get(group).into_iter().flatten();
        lines.take_while(move |(returns, _)| *returns < last_returned).map(|(_, id)| *id)
    }
}

/// A roster finds what is at least so large, and here it must find what is at most so large.
fn mirrored(amount: Resources) -> Resources {
    Resources { cpu_milli: !amount.cpu_milli, memory_mb: !amount.memory_mb }
}
