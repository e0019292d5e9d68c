//! Work that waits for room, in one line for each size. If the oldest of a line does not fit, nothing
//! behind it does, so placement looks only at the heads.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound;
use std::sync::Arc;

use belfry_common::id::{JobUid, RunId};
use belfry_common::labels::Labels;
use belfry_common::proto::Demand;

use super::fleet::AgentId;
use super::runs::Turn;

/// Ordered by age, because ids come from one growing sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Waiter {
    age: u64,
    pub wants: Wants,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Wants {
    Attempts(RunId),
    /// One shard of a broadcast, which has its own agent.
    Shard(RunId, u32),
    Slots(JobUid),
}

impl Waiter {
    pub fn run(turn: Turn) -> Self {
        Self { age: turn.since, wants: Wants::Attempts(turn.id) }
    }

    /// The run, in the place of an older one that it replaces.
    pub fn in_place_of(self, replaced: Self) -> Self {
        Self { age: replaced.age, ..self }
    }

    pub fn shard(run: RunId, item: u32) -> Self {
        Self { age: run.0, wants: Wants::Shard(run, item) }
    }

    pub fn daemon(job: JobUid) -> Self {
        Self { age: job.0, wants: Wants::Slots(job) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Size {
    pub demand: Demand,
    /// How many shards must start at once.
    pub together: u32,
    pub priority: i32,
    pub constraints: Labels,
    pub only_on: Option<AgentId>,
    /// The most shards of one waiter on one agent.
    pub per_agent: Option<u32>,
    /// With `per_agent`, what fits depends on the waiter's own shards, so it needs a line to itself.
    pub owner: Option<Wants>,
}

#[derive(Default)]
struct Line {
    waiters: BTreeSet<Waiter>,
    /// The fleet's shape version at which this size was found to fit nowhere, even when empty.
    hopeless_at: Option<u64>,
}

#[derive(Default)]
pub(super) struct Queue {
    lines: HashMap<Arc<Size>, Line>,
    /// By priority, and then by group.
    heads: BTreeMap<Reverse<i32>, BTreeMap<String, BTreeSet<Waiter>>>,
    /// Each waiter's size, and since when it has made no progress.
    waiters: HashMap<Waiter, (Arc<Size>, u64)>,
    /// Agents whose freed room is kept for a waiter.
    pub reservations: BTreeMap<AgentId, Waiter>,
    /// The heads have changed since placement last looked.
    pub stirred: bool,
}

impl Queue {
    /// A waiter that is already here with this size keeps its place and its waiting time.
    pub fn insert(&mut self, waiter: Waiter, size: Size, now: u64) {
        if self.size_of(waiter).is_some_and(|known| **known == size) {
            return;
        }
        self.remove(waiter);
        let size =
            self.lines.get_key_value(&size).map_or_else(|| Arc::new(size), |(shared, _)| shared.clone());
        self.waiters.insert(waiter, (size.clone(), now));
        self.edit_line(size, |line| line.insert(waiter));
    }

    pub fn remove(&mut self, waiter: Waiter) {
        if let Some((size, _)) = self.waiters.remove(&waiter) {
            self.edit_line(size, |line| line.remove(&waiter));
        }
    }

    pub fn size_of(&self, waiter: Waiter) -> Option<&Arc<Size>> {
        self.waiters.get(&waiter).map(|(size, _)| size)
    }

    pub fn is_empty(&self) -> bool {
        self.heads.is_empty()
    }

    /// The highest priority below this one at which work waits, with the groups of that work.
    pub fn level_below(&self, previous: Option<i32>) -> Option<(i32, Vec<String>)> {
        let lower = previous.map_or(Bound::Unbounded, |priority| Bound::Excluded(Reverse(priority)));
        let (Reverse(priority), groups) = self.heads.range((lower, Bound::Unbounded)).next()?;
        Some((*priority, groups.keys().cloned().collect()))
    }

    pub fn head_after(&self, priority: i32, group: &str, previous: Option<Waiter>) -> Option<Waiter> {
        let heads = self.heads.get(&Reverse(priority))?.get(group)?;
        heads.range((previous.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded)).next().copied()
    }

    /// In the order of their heads.
    pub fn lines(&self) -> impl Iterator<Item = (&Size, &BTreeSet<Waiter>)> {
        let heads = self.heads.values().flat_map(BTreeMap::values).flatten();
        heads.map(|head| &self.waiters[head].0).map(|size| (&**size, &self.lines[size].waiters))
    }

    /// Restarts the waiter's waiting time.
    pub fn note_progress(&mut self, waiter: Waiter, now: u64) {
        self.waiters.entry(waiter).and_modify(|(_, since)| *since = now);
    }

    /// The broadcasts with a shard in line for this agent.
    pub fn runs_waiting_for(&self, agent: AgentId) -> BTreeSet<RunId> {
        let lines = self.lines.iter().filter(|(size, _)| size.only_on == Some(agent));
        let run = |waiter: &Waiter| if let Wants::Shard(run, _) = waiter.wants { Some(run) } else { None };
        lines.flat_map(|(_, line)| &line.waiters).filter_map(run).collect()
    }

    pub fn waiting_since(&self, waiter: Waiter) -> u64 {
        self.waiters[&waiter].1
    }

    pub fn is_reserved_against(&self, agent: AgentId, waiter: Waiter) -> bool {
        self.reservations.get(&agent).is_some_and(|holder| *holder != waiter)
    }

    pub fn hopeless_at(&mut self, size: &Size) -> &mut Option<u64> {
        &mut self.lines.get_mut(size).expect("the size has a waiter").hopeless_at
    }

    fn edit_line(&mut self, size: Arc<Size>, edit: impl FnOnce(&mut BTreeSet<Waiter>) -> bool) {
        let line = &mut self.lines.entry(size.clone()).or_default().waiters;
        let old_head = line.first().copied();
        edit(line);
        let new_head = line.first().copied();
        if new_head != old_head {
            self.stirred = true;
            let (priority, group) = (Reverse(size.priority), &size.demand.group);
            let groups = self.heads.entry(priority).or_default();
            let heads = groups.entry(group.clone()).or_default();
            old_head.map(|head| heads.remove(&head));
            heads.extend(new_head);
            if heads.is_empty() && groups.remove(group).is_some() && groups.is_empty() {
                self.heads.remove(&priority);
            }
        }
        if new_head.is_none() {
            self.lines.remove(&size);
        }
    }
}
