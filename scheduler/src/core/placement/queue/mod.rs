//! Work that waits for room, in one line for each size. If the oldest of a line does not fit, nothing
//! behind it does, so placement looks only at the heads, and only at those for which something has changed.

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

pub(in crate::core) use stalled::{Lane, Precedence, Stall, Standing};

use super::fleet::{AgentId, PoolId, Requirements};
use super::groups::Shares;
use stalled::Stalled;

/// A run's place among those of its job: by when it was made, became due or was woken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::core) struct Turn {
    /// Wall-clock microseconds, which ids follow.
    pub since: u64,
    pub id: RunId,
}

/// Ordered by age, because ids come from one growing sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::core) struct Waiter {
    age: u64,
    pub wants: Wants,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::core) enum Wants {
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

    /// One shard of a broadcast, as old as its run.
    pub fn shard(run: Turn, item: u32) -> Self {
        Self { age: run.since, wants: Wants::Shard(run.id, item) }
    }

    pub fn daemon(job: JobUid) -> Self {
        Self { age: job.0, wants: Wants::Slots(job) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(in crate::core) struct Size {
    pub demand: Demand,
    /// How many shards must start at once.
    pub together: u32,
    pub priority: i32,
    pub constraints: Labels,
    pub task_kind: TaskKind,
    pub only_on: Option<AgentId>,
    /// The most shards of one waiter on one agent.
    pub per_agent: Option<u32>,
    /// With `per_agent`, what fits depends on the waiter's own shards, so it needs a line to itself.
    pub owner: Option<Wants>,
}

impl Size {
    pub fn requirements(&self) -> Requirements<'_> {
        Requirements { constraints: &self.constraints, group: &self.demand.group, task_kind: self.task_kind }
    }
}

pub(in crate::core) type LineId = usize;
pub(in crate::core) type Head = (Waiter, LineId);

pub(in crate::core) struct Line {
    pub size: Arc<Size>,
    /// Set when placement first looks at it.
    pub pool: Option<PoolId>,
    pub stall: Option<Stall>,
    group: Arc<str>,
    waiters: BTreeSet<Waiter>,
    is_awake: bool,
}

#[derive(Default)]
pub(in crate::core) struct Queue {
    lines: Slab<Line>,
    by_size: HashMap<Arc<Size>, LineId>,
    /// The lines that placement must look at, by priority and then by group.
    awake: BTreeMap<Reverse<i32>, BTreeMap<Arc<str>, BTreeSet<Head>>>,
    pub(super) stalled: Stalled,
    /// The count of changes to the groups' shares when quotas were last looked at.
    relieved_at: u64,
    /// Each waiter's line, and since when it has made no progress.
    waiters: HashMap<Waiter, (LineId, u64)>,
    /// Agents whose freed room is kept for a waiter.
    pub(super) reservations: HashMap<AgentId, Waiter>,
    /// The heads have changed since placement last looked.
    pub(super) stirred: bool,
}

impl Line {
    pub fn lane(&self) -> Lane {
        (self.pool.expect("placement has looked at it"), self.size.priority, self.group.clone())
    }

    fn head(&self) -> Waiter {
        *self.waiters.first().expect("no line is empty")
    }
}

impl Queue {
    /// A waiter that is already here with this size keeps its place and its waiting time.
    pub fn insert(&mut self, waiter: Waiter, size: Size, now: u64) {
        if self.size_of(waiter).is_some_and(|known| **known == size) {
            return;
        }
        self.remove(waiter);
        let id = self.by_size.get(&size).copied().unwrap_or_else(|| {
            let (group, size) = (size.demand.group.as_str().into(), Arc::new(size));
            let line = Line {
                size: size.clone(),
                pool: None,
                stall: None,
                group,
                waiters: BTreeSet::new(),
                is_awake: false,
            };
            *self.by_size.entry(size).or_insert(self.lines.insert(line))
        });
        self.waiters.insert(waiter, (id, now));
        let leads = self.lines[id].waiters.first().is_none_or(|head| waiter < *head);
        self.edit_line(id, leads, |line| line.insert(waiter));
    }

    pub fn remove(&mut self, waiter: Waiter) {
        if let Some((id, _)) = self.waiters.remove(&waiter) {
            self.edit_line(id, self.lines[id].head() == waiter, |line| line.remove(&waiter));
        }
    }

    pub fn line(&self, id: LineId) -> &Line {
        &self.lines[id]
    }

    pub fn line_of(&self, waiter: Waiter) -> Option<&Line> {
        self.waiters.get(&waiter).map(|(id, _)| &self.lines[*id])
    }

    pub fn size_of(&self, waiter: Waiter) -> Option<&Arc<Size>> {
        self.line_of(waiter).map(|line| &line.size)
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    /// Each priority and group that has a line awake.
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
            .any(|(_, id)| self.lines[*id].stall.is_none())
    }

    /// By priority, group and age.
    pub fn lines(&self) -> impl Iterator<Item = (&Size, &BTreeSet<Waiter>)> {
        let mut lines: Vec<_> = self.lines.iter().map(|(_, line)| line).collect();
        lines.sort_unstable_by_key(|line| (Reverse(line.size.priority), &line.group, line.head()));
        lines.into_iter().map(|line| (&*line.size, &line.waiters))
    }

    /// For a waiter that has started a shard and wants more. Its waiting time begins again.
    pub fn requeue(&mut self, waiter: Waiter, size: Arc<Size>, now: u64) {
        if self.size_of(waiter).is_none_or(|known| !Arc::ptr_eq(known, &size)) {
            self.insert(waiter, Arc::unwrap_or_clone(size), now);
        }
        if let Some((_, since)) = self.waiters.get_mut(&waiter) {
            *since = now;
        }
    }

    pub fn pass_reservations(&mut self, from: Waiter, to: Waiter) {
        for holder in self.reservations.values_mut().filter(|holder| **holder == from) {
            *holder = to;
        }
    }

    /// The broadcasts with a shard in line for this agent.
    pub fn runs_waiting_for(&self, agent: AgentId) -> BTreeSet<RunId> {
        let lines = self.lines.iter().filter(|(_, line)| line.size.only_on == Some(agent));
        let run = |waiter: &Waiter| if let Wants::Shard(run, _) = waiter.wants { Some(run) } else { None };
        lines.flat_map(|(_, line)| &line.waiters).filter_map(run).collect()
    }

    pub fn waiting_since(&self, waiter: Waiter) -> u64 {
        self.waiters[&waiter].1
    }

    pub fn is_reserved_against(&self, agent: AgentId, waiter: Waiter) -> bool {
        self.reservations.get(&agent).is_some_and(|holder| *holder != waiter)
    }

    pub fn set_pool(&mut self, id: LineId, pool: PoolId) {
        self.lines[id].pool = Some(pool);
    }

    pub fn pools_in_use(&self) -> HashSet<PoolId> {
        self.lines.iter().filter_map(|(_, line)| line.pool).collect()
    }

    /// Puts the line to sleep until what it waits for happens.
    pub fn stall(&mut self, id: LineId, stall: Stall, standing: Standing) {
        self.stalled.file(id, &mut self.lines[id], stall, standing);
        self.put_to_sleep(id);
    }

    /// After the agents or the groups have changed, when nothing that was found out holds any more.
    pub fn wake_all(&mut self) {
        for id in Vec::from_iter(self.lines.iter().map(|(id, _)| id)) {
            self.stalled.unfile(id, &mut self.lines[id]);
            self.lines[id].pool = None;
            self.wake(id);
        }
    }

    /// Those of the lane's lines behind `passed` that need no more than this. Returns whether there were any.
    pub fn wake_fitting(
        &mut self,
        pool: PoolId,
        lane: &Precedence,
        free: Resources,
        passed: Option<Head>,
    ) -> bool {
        let is_untried = |id: &LineId| Some((self.lines[*id].head(), *id)) > passed;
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

    /// Those of the oldest lines in each pool's first lanes that have waited since this time.
    pub fn wake_foremost(&mut self, lanes: usize, lines_of_each: usize, since: u64) {
        let due = self
            .stalled
            .foremost(lanes, lines_of_each)
            .filter(|(head, _)| self.waiting_since(*head) <= since);
        for (_, id) in Vec::from_iter(due) {
            self.wake(id);
        }
    }

    fn put_to_sleep(&mut self, id: LineId) {
        let line = &mut self.lines[id];
        if std::mem::take(&mut line.is_awake) {
            let priority = Reverse(line.size.priority);
            let groups = self.awake.get_mut(&priority).expect("it is awake");
            let heads = groups.get_mut(&line.group).expect("it is awake");
            heads.remove(&(line.head(), id));
            if heads.is_empty() && groups.remove(&line.group).is_some() && groups.is_empty() {
                self.awake.remove(&priority);
            }
        }
    }

    fn wake(&mut self, id: LineId) {
        let line = &mut self.lines[id];
        if !std::mem::replace(&mut line.is_awake, true) {
            let groups = self.awake.entry(Reverse(line.size.priority)).or_default();
            groups.entry(line.group.clone()).or_default().insert((line.head(), id));
        }
    }

    fn edit_line(
        &mut self,
        id: LineId,
        changes_head: bool,
        edit: impl FnOnce(&mut BTreeSet<Waiter>) -> bool,
    ) {
        if changes_head {
            self.put_to_sleep(id);
            self.stalled.unfile(id, &mut self.lines[id]);
            self.stirred = true;
        }
        edit(&mut self.lines[id].waiters);
        if self.lines[id].waiters.is_empty() {
            self.by_size.remove(&self.lines.remove(id).size);
        } else if changes_head {
            self.wake(id);
        }
    }
}
