//! A job as the core holds it: its definition, where its unfinished runs stand, and the room that it asks for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Context;
use belfry_common::id::{JobUid, RunId};
use belfry_common::job::Definition;
use belfry_common::proto::{Demand, JobRecord, JobSpec, PositionRecord};
use belfry_common::time::UnixMillis;

use super::claims::Claimable;
use super::daemons::Slots;
use super::queue::{Size, Wants};
use super::route::RouteMemory;
use super::runs::Turn;
use super::{Core, JobTally};

pub(super) struct Job {
    pub uid: JobUid,
    pub revision: u64,
    pub definition: Arc<Definition>,
    pub disabled: bool,
    pub service_stopped: bool,
    pub position: PositionRecord,
    /// Unfinished runs that are due are in exactly one of these four sets. First: behind `maxConcurrentRuns`.
    pub waiting: BTreeSet<Turn>,
    /// Their turn has come, and they look for room.
    pub admitted: BTreeSet<RunId>,
    pub started: BTreeSet<RunId>,
    pub blocked: BTreeSet<RunId>,
    pub claimable: Claimable,
    /// Stretches, by first and last time, in which each millisecond has a run. Only a shortcut.
    pub taken_times: BTreeMap<UnixMillis, UnixMillis>,
    /// The runs in `waiting` and `admitted` that stand for a scheduled time.
    pub scheduled_unstarted: BTreeSet<RunId>,
    pub slots: Option<Slots>,
    pub route_memory: RouteMemory,
    pub tally: JobTally,
}

impl Job {
    pub fn new(uid: JobUid, definition: Definition, position: PositionRecord) -> Self {
        Self {
            uid,
            revision: 1,
            definition: Arc::new(definition),
            disabled: false,
            service_stopped: false,
            position,
            waiting: BTreeSet::new(),
            admitted: BTreeSet::new(),
            started: BTreeSet::new(),
            blocked: BTreeSet::new(),
            claimable: Claimable::default(),
            taken_times: BTreeMap::new(),
            scheduled_unstarted: BTreeSet::new(),
            slots: None,
            route_memory: RouteMemory::default(),
            tally: JobTally::default(),
        }
    }

    pub fn from_record(record: JobRecord, position: PositionRecord) -> anyhow::Result<Self> {
        let JobRecord { uid, revision, spec, disabled, service_stopped } = record;
        let spec = spec.context("a job record has no definition")?;
        let name = spec.name.clone();
        let definition = Definition::restore(spec).with_context(|| format!("job '{name}' cannot be read"))?;
        Ok(Self { revision, disabled, service_stopped, ..Self::new(JobUid(uid), definition, position) })
    }

    pub fn to_record(&self) -> JobRecord {
        JobRecord {
            uid: self.uid.0,
            revision: self.revision,
            spec: Some(self.spec().clone()),
            disabled: self.disabled,
            service_stopped: self.service_stopped,
        }
    }

    pub fn spec(&self) -> &JobSpec {
        self.definition.spec()
    }

    pub fn unstarted_count(&self) -> usize {
        self.waiting.len() + self.admitted.len()
    }

    pub fn unfinished_runs(&self) -> Vec<RunId> {
        let waiting = self.waiting.iter().map(|turn| &turn.id);
        waiting.chain(&self.admitted).chain(&self.started).chain(&self.blocked).copied().collect()
    }

    pub fn has_free_turn(&self) -> bool {
        // A daemon gets its slot back only once its runs have ended.
        let limit = if self.spec().daemon && self.slots.is_none() {
            1
        } else {
            self.definition.max_concurrent_runs()
        };
        self.started.len() + self.admitted.len() < limit
    }

    pub fn is_at_limit(&self) -> bool {
        self.started.len() >= self.definition.max_concurrent_runs()
    }
}

impl Core {
    pub(super) fn demand_of(&self, spec: &JobSpec) -> Demand {
        let app = self.app_of(spec).map(|app| &app.spec);
        Demand {
            cpu_milli: spec.cpu_milli,
            memory_mb: spec.memory_mb + app.map_or(0, |app| app.memory_mb),
            app: spec.app().to_owned(),
            app_cpu_milli: app.map_or(0, |app| app.cpu_milli),
            group: spec.group.clone(),
        }
    }

    /// `owner` is the waiter, once it may have shards on agents.
    pub(super) fn size_for(&self, spec: &JobSpec, together: u32, owner: Option<Wants>) -> Size {
        Size {
            demand: self.demand_of(spec),
            together,
            priority: spec.priority,
            constraints: spec.constraints.clone(),
            only_on: None,
            per_agent: spec.max_shards_per_agent,
            owner: spec.max_shards_per_agent.and(owner),
        }
    }
}
