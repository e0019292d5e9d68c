//! The design's promises as checks. They go by the store and by what the agents really ran, not by the
//! core's own bookkeeping.

use std::collections::{BTreeMap, BTreeSet};

use belfry_common::id::{AttemptId, RunId};
use belfry_common::proto::{
    AttemptRecord, AttemptState, Demand, ReasonCode, RunRecord, RunState, ShardRecord, record::Kind,
};
use belfry_common::resources::Resources;
use belfry_common::uses::GPU;

use super::traffic::{GROUP, GROUP_SHARDS};
use super::world::World;
use crate::core::{Key, RunWithShards};

/// A counted resource with its count, and one with a count of 1 that only exclusive jobs use.
pub const LICENCES: (&str, u32) = ("licence", 3);
pub const LOCK: &str = "lock";
pub const CEILING_MB: u64 = 700;

#[derive(Default)]
pub struct Checker {
    pub acknowledged: Vec<RunId>,
    finished: BTreeMap<u64, RunRecord>,
    /// A daemon's runs that were running while its definition did not have it serve them in turn.
    out_of_turn: BTreeSet<RunId>,
}

impl Checker {
    /// `written` are the keys that the tick has committed.
    pub fn after_tick(&mut self, world: &World, written: &[Key]) {
        let live = live_attempts(world);
        no_agent_is_overbooked(world, &live);
        no_exclusive_shard_has_two_copies(world);
        runs_keep_to_their_shard_limit(world);
        exclusive_jobs_never_share_the_lock(world);
        only_preemptible_attempts_give_way_and_at_no_cost(world);
        no_attempt_is_above_its_ceiling(world);
        the_group_keeps_to_its_quota(&live);
        a_daemon_serves_one_run_at_a_time(world, &mut self.out_of_turn);
        super::pipeline::check(world);

        for run in world.core.runs.all().filter(|run| run.definition.is_some()) {
            let is_service = run.definition.as_ref().unwrap().is_service();
            assert_eq!(run.is_service(), is_service, "a run began under a definition of another kind");
        }
        for record in written.iter().filter_map(|key| world.store.get(key)) {
            if let Some(Kind::Shard(shard)) = &record.kind {
                assert!(shard.is_stored(), "a shard is stored that nothing would delete");
                let is_final = |attempt: &&AttemptRecord| attempt.state().is_final();
                let mut ended = shard.attempts.iter().filter(is_final);
                assert!(ended.all(|attempt| attempt.demand.is_none()), "an ended attempt keeps its capacity");
            }
            let Some(Kind::Run(run)) = &record.kind else { continue };
            if run.state().is_final() || self.finished.contains_key(&run.id) {
                let fixed = RunRecord { archived: false, count: 1, skipped: None, ..run.clone() };
                let first = self.finished.entry(run.id).or_insert_with(|| fixed.clone());
                assert_eq!(*first, fixed, "a finished run changed");
            }
        }
    }

    /// For a world in which every job has been deleted and everything has settled.
    pub fn at_end(&self, world: &World, all_runs: &BTreeMap<RunId, RunWithShards>) {
        assert!(self.acknowledged.iter().all(|id| all_runs.contains_key(id)), "an acknowledged run was lost");
        let mut recorded = BTreeSet::new();
        for records in all_runs.values() {
            assert!(records.run.state().is_final(), "a run never finished");
            for attempt in records.shards.iter().flat_map(|shard| &shard.attempts) {
                recorded.insert(attempt.id);
                assert!(attempt.state().is_final() && !world.core.is_live(AttemptId(attempt.id)));
                if matches!(attempt.state(), AttemptState::Succeeded | AttemptState::Failed)
                    && attempt.consumer_lease_ms.is_none()
                {
                    assert_eq!(
                        world.executed[&attempt.id], attempt.exit_code,
                        "an exit code is not the real one"
                    );
                }
            }
        }
        let forgotten = |records: &RunWithShards| {
            records
                .shards
                .iter()
                .filter_map(|shard| Some(shard.attempts.last()?.number as usize - shard.attempts.len()))
                .sum::<usize>()
        };
        let unrecorded = world.executed.keys().filter(|id| !recorded.contains(id)).count();
        assert!(
            unrecorded <= all_runs.values().map(forgotten).sum(),
            "a process ran that the ledger does not know"
        );
        assert!(
            world.agents.iter().all(|agent| agent.processes.is_empty()),
            "a process outlived its attempt"
        );
        let mut hosts = world.agents.iter().flat_map(|agent| &agent.mesos);
        assert!(hosts.all(|host| host.tasks.is_empty()), "a Mesos task was never ended");
        assert!(
            world.core.agents_after("", 99).iter().all(|agent| agent.free == agent.total),
            "room was never given back"
        );
        let is_left_over = |kind: &&Kind| {
            !matches!(
                kind,
                Kind::Sequence(_)
                    | Kind::App(_)
                    | Kind::Audit(_)
                    | Kind::Agent(_)
                    | Kind::Group(_)
                    | Kind::Idempotency(_)
                    | Kind::Resource(_)
            )
        };
        let left = Vec::from_iter(world.store.values().flat_map(|record| &record.kind).filter(is_left_over));
        assert!(matches!(left[..], [] | [Kind::Minute(_)]), "more than the open minute is left: {left:?}");
    }
}

pub fn all_that_waits_has_a_reason(world: &World) {
    for run in world.core.runs.all().filter(|run| run.definition.is_some() && run.needs_capacity()) {
        assert!(world.core.waiting_reason(run.records.id()).is_some(), "a waiting shard has no reason");
    }
    for run in world.stored_runs().filter(|run| !run.state().is_final() && run.state() != RunState::Running) {
        assert!(world.core.run(RunId(run.id)).unwrap().run.reason.is_some(), "a waiting run has no reason");
    }
}

/// Each multiple of `period` in `(after, through]` is one run, or is counted by one skipped run.
pub fn every_time_is_accounted_once(world: &World, job: &str, period: i64, after: i64, through: i64) {
    let mut times = BTreeSet::new();
    for records in world.runs_where(|run| run.job_name == job && run.trigger().is_scheduled()).values() {
        for time in (0..records.run.count as i64).map(|nth| records.run.scheduled_at + nth * period) {
            assert!(times.insert(time), "a time of {job} is in the ledger twice");
        }
    }
    let missing = (after / period + 1..=through / period).find(|nth| !times.contains(&(nth * period)));
    assert_eq!(missing, None, "a time of {job} is not in the ledger");
}

fn no_exclusive_shard_has_two_copies(world: &World) {
    let mut shards = BTreeSet::new();
    for launch in world
        .agents
        .iter()
        .flat_map(|agent| agent.processes.values())
        .filter(|launch| launch.lease_ms.is_some())
    {
        assert!(
            shards.insert((&launch.assignment().job_name, launch.assignment().item)),
            "an exclusive shard has two live copies"
        );
    }
}

/// Even the processes of an agent that is cut off.
fn exclusive_jobs_never_share_the_lock(world: &World) {
    let launches = world.agents.iter().flat_map(|agent| agent.processes.values());
    assert!(launches.filter(|launch| launch.env.contains_key(LOCK)).count() <= 1, "a lock has two holders");
}

fn only_preemptible_attempts_give_way_and_at_no_cost(world: &World) {
    for run in world.core.runs.all().filter(|run| run.definition.is_some() && !run.is_service()) {
        for shard in &run.records.shards {
            let gave_way = shard.attempts.iter().filter(|attempt| {
                attempt.preemption.is_some()
                    || attempt.reason.as_ref().is_some_and(|why| why.code() == ReasonCode::Preempted)
            });
            let (gave_way, all) =
                (gave_way.count() as u32, shard.attempts.last().map_or(0, |last| last.number));
            assert!(
                gave_way == 0 || run.started_with().spec().preemptible,
                "an attempt was preempted that may not be"
            );
            let is_live = shard.state() == RunState::Running;
            assert!(
                is_live || shard.failures + shard.losses + gave_way <= all,
                "a preemption counted as a failure"
            );
        }
    }
}

fn no_attempt_is_above_its_ceiling(world: &World) {
    for launch in world.agents.iter().flat_map(|agent| agent.processes.values()) {
        let limit = CEILING_MB + if launch.app.is_some() { 64 } else { 0 };
        assert!(launch.memory_mb <= limit, "an attempt is larger than its autoSize allows");
    }
}

/// The job's limit is in its `LIMIT` variable, since the definition may have changed since the run began.
fn runs_keep_to_their_shard_limit(world: &World) {
    let mut running = BTreeMap::<_, usize>::new();
    let launches = world.agents.iter().flat_map(|agent| agent.processes.values());
    for launch in launches.filter(|launch| world.core.is_live(AttemptId(launch.attempt_id))) {
        let count = running.entry(launch.assignment().run_id).or_default();
        *count += 1;
        assert!(
            launch.env.get("LIMIT").is_none_or(|limit| *count <= limit.parse().unwrap()),
            "a run is over maxConcurrentShards"
        );
    }
}

fn a_daemon_serves_one_run_at_a_time(world: &World, out_of_turn: &mut BTreeSet<RunId>) {
    for run in world.core.runs.all().filter(|run| run.running_shards > 0 && run.is_served_in_turn()) {
        if !world.core.catalog.get(run.records.job()).is_some_and(|job| job.serves_in_turn()) {
            out_of_turn.insert(run.records.id());
        }
    }
    let launches = world.agents.iter().flat_map(|agent| agent.processes.values());
    let live = launches.filter(|launch| world.core.is_live(AttemptId(launch.attempt_id)));
    let runs = live.map(|launch| &world.core.runs[RunId(launch.assignment().run_id)]);
    let mut jobs = BTreeSet::new();
    for run in runs.filter(|run| run.is_served_in_turn() && !out_of_turn.contains(&run.records.id())) {
        assert!(jobs.insert(run.records.job()), "a daemon runs two processes in room for one");
    }
}

/// As the store has them.
fn live_attempts(world: &World) -> Vec<(&ShardRecord, &AttemptRecord)> {
    let shards = world.stored_shards(0..=u64::MAX);
    let attempts = shards.flat_map(|shard| shard.attempts.iter().map(move |attempt| (shard, attempt)));
    attempts.filter(|(_, attempt)| !attempt.state().is_final()).collect()
}

fn the_group_keeps_to_its_quota(live: &[(&ShardRecord, &AttemptRecord)]) {
    let demands = live.iter().flat_map(|(_, attempt)| &attempt.demand);
    assert!(
        demands.filter(|demand| demand.group == GROUP).count() <= GROUP_SHARDS,
        "a group is over its quota"
    );
}

fn no_agent_is_overbooked(world: &World, live: &[(&ShardRecord, &AttemptRecord)]) {
    let size = |cpu_milli, memory_mb| Resources { cpu_milli, memory_mb };
    let mut promised: BTreeMap<&str, Vec<&Demand>> = BTreeMap::new();
    let (mut slots, mut busy) = (BTreeSet::new(), BTreeSet::new());
    for slot in world.stored_slots() {
        promised.entry(&slot.agent).or_default().extend(&slot.demand);
        slots.insert((slot.job_uid, slot.item, slot.agent.as_str()));
    }
    for (shard, attempt) in live {
        let run = &world.core.runs[RunId(shard.run_id)];
        // A slot covers one attempt, and those that are queued behind it on the agent.
        let slot = (run.records.run.job_uid, shard.item, attempt.agent.as_str());
        let is_behind = !busy.insert(slot) && run.is_served_in_turn();
        if attempt.is_detached || !slots.remove(&slot) && !is_behind {
            promised.entry(&attempt.agent).or_default().extend(&attempt.demand);
        }
    }
    let amount_of = |name: &str, demands: &[&Demand]| {
        demands.iter().filter_map(|demand| demand.uses.get(name)).sum::<u32>()
    };
    let licences: u32 = promised.values().map(|demands| amount_of(LICENCES.0, demands)).sum();
    assert!(licences <= LICENCES.1, "a count is exceeded");
    for agent in &world.agents {
        let demands = promised.remove(agent.name.as_str()).unwrap_or_default();
        let gpus = agent.devices.get(GPU).copied().unwrap_or(0);
        assert!(amount_of(GPU, &demands) <= gpus, "an agent's devices are overbooked");
        let apps: BTreeSet<_> = demands.iter().map(|demand| (&demand.app, demand.app_cpu_milli)).collect();
        let booked = demands
            .iter()
            .map(|demand| size(demand.cpu_milli, demand.memory_mb))
            .chain(apps.iter().map(|(_, cpu)| size(*cpu, 0)));
        let running = agent.processes.values().map(|launch| size(launch.cpu_milli, launch.memory_mb));
        for used in [booked.reduce(|a, b| a + b), running.reduce(|a, b| a + b)] {
            assert!(agent.total.covers(used.unwrap_or_default()), "an agent is overbooked: {}", agent.name);
        }
    }
}
