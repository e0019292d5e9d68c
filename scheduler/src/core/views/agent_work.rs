//! What one agent runs and has run, and what a drain would do to its daemons.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use belfry_common::id::{JobUid, RunId};
use belfry_common::proto::{AttemptRecord, RunRecord};

use crate::core::placement::fleet::{AgentId, Requirements};
use crate::core::{Core, Refusal, RunFilter};

const SHOWN: usize = 1000;
const ENDED_SHOWN: usize = 50;
/// Attempts are not indexed by agent, so the search for ended ones is bounded.
const RUNS_SEARCHED: usize = 2000;
const SHARDS_SEARCHED: usize = 50_000;

pub struct AgentWork {
    pub live: Vec<WorkView>,
    /// The latest first.
    pub ended: Vec<WorkView>,
    /// The names of the daemons that have a shard here which no other agent could take now.
    pub stranded: Vec<String>,
    /// Such daemons that the reader does not see.
    pub other_stranded: usize,
}

pub struct WorkView {
    pub job_name: String,
    pub run: RunId,
    pub item: u32,
    pub attempt: AttemptRecord,
}

impl Core {
    /// Only the work of the groups that the reader `sees`.
    pub fn work_on(&self, name: &str, sees: impl Fn(&str) -> bool) -> Result<AgentWork, Refusal> {
        let id = self.find_agent(name)?;
        let view = |run: &RunRecord, item, attempt: &AttemptRecord| WorkView {
            job_name: run.job_name.clone(),
            run: RunId(run.id),
            item,
            attempt: attempt.clone(),
        };
        let mut live = Vec::new();
        for (attempt_id, attempt) in &self.placement.fleet()[id].attempts {
            let run = &self.runs[attempt.run].records.run;
            if sees(&run.group) && live.len() < SHOWN {
                live.push(view(run, attempt.item, self.attempt_record(*attempt_id)));
            }
        }

        let filter = RunFilter {
            before: crate::core::RunPosition::first_at(self.tx.wall() + 1),
            limit: RUNS_SEARCHED,
            ..RunFilter::default()
        };
        let runs = self.archive.index().page(&filter).into_iter().filter_map(|id| self.run_with_shards(id));
        let shards = runs
            .filter(|records| sees(&records.run.group))
            .flat_map(|records| records.shards.iter().map(|shard| (&records.run, shard)));
        let mut ended = Vec::new();
        for (run, shard) in shards.take(SHARDS_SEARCHED) {
            let own =
                shard.attempts.iter().filter(|attempt| attempt.agent == name && attempt.state().is_final());
            ended.extend(own.map(|attempt| (run, shard.item, attempt)));
        }
        ended.sort_by_key(|(.., attempt)| Reverse(attempt.ended_at));
        let ended = ended.into_iter().take(ENDED_SHOWN).map(|(run, item, attempt)| view(run, item, attempt));

        let specs = self.stranded_by_draining(id).into_iter().map(|job| self.catalog[job].spec());
        let (seen, others): (Vec<_>, Vec<_>) = specs.partition(|spec| sees(&spec.group));
        let stranded = seen.into_iter().map(|spec| spec.name.clone()).collect();
        Ok(AgentWork { live, ended: ended.collect(), stranded, other_stranded: others.len() })
    }

    /// Places each of its daemons' shards in turn on the others, as they would be once their transient attempts end.
    fn stranded_by_draining(&self, drained: AgentId) -> BTreeSet<JobUid> {
        let (fleet, mut stranded) = (self.placement.fleet(), BTreeSet::new());
        let mut held = BTreeMap::new();
        let mut moved = BTreeMap::<(AgentId, JobUid), usize>::new();
        for &(job, item) in &fleet[drained].slots {
            let Some((spec, slots)) =
                self.catalog.get(job).map(|job| job.spec()).zip(self.runs.of(job).slots.as_ref())
            else {
                continue;
            };
            if stranded.contains(&job) {
                continue;
            }
            let needs = self.needs_of(spec);
            let can_take = |other: &AgentId| {
                let agent = &fleet[*other];
                let shards = agent.slots.range((job, 0)..=(job, u32::MAX)).count()
                    + moved.get(&(*other, job)).unwrap_or(&0);
                *other != drained
                    && agent.is_ready()
                    && fleet.suits(*other, Requirements::of_job(spec, &needs))
                    && spec.max_shards_per_agent.is_none_or(|limit| shards < limit as usize)
                    && agent
                        .capacity_beside(held.get(other).unwrap_or(agent.held()), slots.demand_of(item))
                        .shards()
                        > 0
            };
            match fleet.all().find(can_take) {
                Some(other) => {
                    held.entry(other)
                        .or_insert_with(|| fleet[other].held().clone())
                        .add(slots.demand_of(item));
                    *moved.entry((other, job)).or_default() += 1;
                }
                None => _ = stranded.insert(job),
            }
        }
        stranded
    }
}
