//! Copying what a forecast needs, and supposing other agents.

use std::collections::BTreeSet;
use std::sync::Arc;

use belfry_common::id::RunId;
use belfry_common::proto::{Hello, PROTOCOL_VERSION, RunRecord};
use belfry_common::resources::Resources;
use belfry_common::time::UnixMillis;
use prost::Message;

use super::Journal;
use crate::core::{AgentTimeout, Config, Core, LinkId, Refusal, RunWithShards};

/// These bound how long the core's thread is held.
const MAX_UNFINISHED_RUNS: usize = 20_000;
const MAX_DELAYED_RUNS: usize = 20_000;
const NEVER_MS: u64 = 1 << 50;

/// A copy that still lacks its indexes.
pub struct Snapshot {
    core: Core,
    /// The finished runs that others read.
    pinned: Vec<Arc<RunWithShards>>,
    delayed: Vec<Box<[u8]>>,
}

impl Core {
    pub fn snapshot(&self, until: UnixMillis) -> Result<Snapshot, Refusal> {
        let count = self.runs.count();
        if count > MAX_UNFINISHED_RUNS {
            return Err(Refusal::Conflict(format!(
                "{count} runs are due and unfinished, and a forecast takes at most 20,000"
            )));
        }
        Ok(self.snapshot_with(until, self.delayed_runs_through(until, MAX_DELAYED_RUNS)))
    }

    pub(super) fn copy_whole(&self) -> Self {
        self.snapshot_with(UnixMillis::MAX, self.delayed_runs_through(UnixMillis::MAX - 1, usize::MAX))
            .into_core()
            .0
    }

    /// It has all the capabilities that any agent has. Only for the core of a `Snapshot`.
    pub fn suppose_agents(
        &mut self,
        kinds: impl Iterator<Item = (Resources, belfry_common::labels::Labels)>,
    ) {
        let fleet = self.placement.fleet();
        let capabilities = BTreeSet::from_iter(fleet.all().flat_map(|id| &fleet[id].capabilities).cloned());
        let capabilities = Vec::from_iter(
            capabilities.into_iter().chain(belfry_common::capability::BUILT_IN.map(str::to_owned)),
        );
        let task_kinds = <belfry_common::proto::TaskKind as belfry_common::proto::Named>::ALL
            .iter()
            .map(|kind| *kind as i32);
        let usual = Hello {
            protocol: PROTOCOL_VERSION,
            capabilities,
            task_kinds: task_kinds.collect(),
            ..Hello::default()
        };
        for (number, (Resources { cpu_milli, memory_mb }, labels)) in (1..).zip(kinds) {
            let hello =
                Hello { name: format!("supposed-{number}"), cpu_milli, memory_mb, labels, ..usual.clone() };
            self.agent_joined(LinkId(u64::MAX - number), hello);
        }
    }

    fn snapshot_with(&self, until: UnixMillis, delayed: Vec<Box<[u8]>>) -> Snapshot {
        let core = Core {
            config: Config {
                agent_timeout: AgentTimeout::fixed(NEVER_MS),
                store_limit: None,
                logs_each_run: false,
                ..self.config.clone()
            },
            tx: self.tx.copy(),
            status: self.status.clone(),
            catalog: self.catalog.clone(),
            triggers: self.triggers.copy(),
            runs: self.runs.clone(),
            placement: self.placement.clone(),
            rollouts: self.rollouts.clone(),
            estimates: self.estimates.clone(),
            deadlines: self.deadlines.copy_through(until),
            journal: Some(Journal::default()),
            ..Core::default()
        };
        let finished = BTreeSet::from_iter(self.runs_read().filter(|id| !self.runs.contains(*id)));
        Snapshot {
            core,
            pinned: finished.into_iter().filter_map(|id| self.shared_run(id)).collect(),
            delayed,
        }
    }

    /// Each as often as it is pinned, apart from dead letters.
    fn runs_read(&self) -> impl Iterator<Item = RunId> {
        let joins = self.triggers.workflows().joins().values().filter(|join| !join.closed);
        let arrived = joins.flat_map(|join| join.arrived.values().map(|id| RunId(*id)));
        self.runs.all().flat_map(|run| run.records.runs_read()).chain(arrived)
    }
}

impl Snapshot {
    /// With the time up to which it has all the delayed runs, if there were too many.
    pub fn into_core(self) -> (Core, Option<UnixMillis>) {
        let Self { mut core, pinned, delayed } = self;
        for id in Vec::from_iter(core.runs_read()) {
            core.archive.pin(id);
        }
        for run in core.runs.all() {
            core.archive.index_mut().insert(&run.records.run);
        }
        for records in pinned {
            core.add_finished_run(Arc::unwrap_or_clone(records));
        }
        let mut last = None;
        for bytes in &delayed {
            let mut run = RunRecord::decode(&**bytes).expect("the core has encoded it");
            if let Some(pipeline) = &mut run.pipeline {
                pipeline.approval = None;
            }
            last = Some(run.scheduled_at);
            if core.catalog.contains(belfry_common::id::JobUid(run.job_uid)) {
                core.delay_run(&run);
            }
        }
        core.journal = Some(Journal::default());
        (core, last.filter(|_| delayed.len() == MAX_DELAYED_RUNS))
    }
}
