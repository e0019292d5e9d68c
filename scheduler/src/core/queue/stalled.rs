//! Lines that do not fit, filed by what they wait for, so that placement need not look at them until it happens.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use belfry_common::resources::Resources;

use super::{Line, LineId, Waiter};
use crate::core::fleet::PoolId;
use crate::core::roster::Roster;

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

#[derive(Default)]
pub(super) struct Stalled {
    by_need: BTreeMap<PoolId, (Roster<LineId>, usize)>,
    by_lane: BTreeMap<Lane, BTreeSet<(Waiter, LineId)>>,
    by_quota: BTreeMap<Arc<str>, BTreeSet<(u64, LineId)>>,
}

impl Stalled {
    pub fn file(&mut self, id: LineId, line: &mut Line, stall: Stall) {
        if line.stall == Some(stall) {
            return;
        }
        self.unfile(id, line);
        line.stall = Some(stall);
        match stall {
            Stall::Room => {
                let (roster, count) = self.by_need.entry(line.lane().0).or_default();
                roster.insert(mirrored(line.size.demand.size()), id);
                *count += 1;
                self.by_lane.entry(line.lane()).or_default().insert((line.head(), id));
            }
            Stall::Quota(returns) => {
                self.by_quota.entry(line.group.clone()).or_default().insert((returns, id));
            }
            Stall::Hopeless => {}
        }
    }

    /// Before its head or its pool changes.
    pub fn unfile(&mut self, id: LineId, line: &mut Line) {
        match line.stall.take() {
            Some(Stall::Room) => {
                let lane = line.lane();
                let (roster, count) = self.by_need.get_mut(&lane.0).expect("it was filed");
                roster.remove(mirrored(line.size.demand.size()), id);
                *count -= 1;
                if *count == 0 {
                    self.by_need.remove(&lane.0);
                }
                remove_from(&mut self.by_lane, &lane, &(line.head(), id));
            }
            Some(Stall::Quota(returns)) => remove_from(&mut self.by_quota, &line.group, &(returns, id)),
            Some(Stall::Hopeless) | None => {}
        }
    }

    pub fn waits_in(&self, pool: PoolId) -> bool {
        self.by_need.contains_key(&pool)
    }

    pub fn fitting(&self, pool: PoolId, free: Resources) -> impl Iterator<Item = LineId> {
        self.by_need.get(&pool).into_iter().flat_map(move |(roster, _)| roster.covering(mirrored(free)))
    }

    pub fn oldest_of_each_lane(&self, count: usize) -> impl Iterator<Item = (Waiter, LineId)> {
        self.by_lane.values().flat_map(move |lines| lines.iter().take(count).copied())
    }

    pub fn relieved(&self, returns_of: impl Fn(&str) -> u64) -> impl Iterator<Item = LineId> {
        self.by_quota.iter().flat_map(move |(group, lines)| {
            let now = returns_of(group);
            lines.iter().take_while(move |(returns, _)| *returns < now).map(|(_, id)| *id)
        })
    }
}

/// A roster finds what is at least so large, and here it must find what is at most so large.
fn mirrored(amount: Resources) -> Resources {
    Resources { cpu_milli: !amount.cpu_milli, memory_mb: !amount.memory_mb }
}

fn remove_from<K: Ord, T: Ord>(sets: &mut BTreeMap<K, BTreeSet<T>>, key: &K, item: &T) {
    if sets.get_mut(key).is_some_and(|set| set.remove(item) && set.is_empty()) {
        sets.remove(key);
    }
}
