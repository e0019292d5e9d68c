//! After every tick, memory must equal what a new leader would load. The loader counts all derived state afresh,
//! so the loaded core is also the recount.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;

use belfry_common::id::RunId;
use belfry_common::proto::{AttemptState, Record, RunState, record::Kind};
use prost::Message;

use super::world::World;
use crate::core::{Core, Key, RunFilter};

pub fn check(world: &World) {
    let (live, loaded) = (&world.core, &world.reload());
    let keys = world.store.keys().chain(&world.written).cloned().chain(keys_marked_by_hand(live));
    for key in BTreeSet::from_iter(keys) {
        let (in_memory, reloaded) = (live.encoded(&key), loaded.encoded(&key));
        if in_memory != reloaded {
            let [in_memory, reloaded] =
                [in_memory, reloaded].map(|bytes| bytes.as_deref().map(without_lazy_fields));
            assert_eq!(in_memory, reloaded, "memory differs from a reload");
        }
    }
    live.placement.fleet().assert_pools_equal_a_recount();
    let cores = [live, loaded];
    assert_recounted("allocations", cores.map(|core| core.placement.fleet().allocated()));
    assert_recounted(
        "shares",
        cores.map(|core| core.placement.fleet().shares()).map(|all| (all.total, all.in_use())),
    );
    assert_recounted("counted resources", cores.map(|core| core.placement.fleet().counts().in_use()));
    assert_recounted("agents that are not lost", cores.map(|core| core.placement.fleet().not_lost()));
    assert_recounted("pins", cores.map(|core| core.archive.pins()));
    assert_recounted("users of revisions", cores.map(|core| core.catalog.revisions().users()));
    assert_recounted("live attempts", cores.map(|core| core.runs.live_attempts()));
    assert_recounted("run sets", cores.map(run_sets));
    assert_recounted("shard counts", cores.map(shard_counts));
    assert_recounted("indexed runs", cores.map(|core| core.archive.index().page(&RunFilter::default())));
}

fn assert_recounted<T: Debug + PartialEq>(what: &str, [kept, recounted]: [T; 2]) {
    assert_eq!(kept, recounted, "the {what} differ from a recount");
}

/// A `Table` marks each record that is put in it. These have containers of their own, which could forget to.
fn keys_marked_by_hand(core: &Core) -> Vec<Key> {
    let mut keys = Vec::new();
    for agent in core.placement.fleet().all().map(|id| &core.placement.fleet()[id]) {
        keys.push(Key::Agent(agent.name.clone()));
        keys.extend(agent.slots.iter().map(|(job, item)| Key::Slot(*job, *item)));
    }
    for id in core.archive.index().page(&RunFilter::default()) {
        let shard_count = core.run_with_shards(id).map_or(0, |records| records.shards.len() as u32);
        keys.push(Key::Run(id));
        keys.extend((0..shard_count).map(|item| Key::Shard(id, item)));
    }
    keys
}

/// Leaves out what is stored late on purpose, because an agent would tell a new leader again.
fn without_lazy_fields(bytes: &[u8]) -> Record {
    let mut record = Record::decode(bytes).unwrap();
    match &mut record.kind {
        Some(Kind::Shard(shard)) => {
            for attempt in shard.attempts.iter_mut().filter(|attempt| !attempt.state().is_final()) {
                attempt.set_state(AttemptState::Running);
                attempt.started_at = None;
                attempt.host = None;
                attempt.progress = None;
                if attempt.leaving.is_some() {
                    attempt.listening = None;
                }
            }
        }
        Some(Kind::Agent(agent)) if agent.provider_id.is_some() => {
            agent.cpu_milli = 0;
            agent.memory_mb = 0;
        }
        _ => {}
    }
    record
}

/// By job. A loader leaves it to `Core::lead` to admit runs, and keeps a due run packed until then.
fn run_sets(core: &Core) -> BTreeMap<&str, [BTreeSet<RunId>; 4]> {
    let mut sets = BTreeMap::new();
    for job in core.catalog.jobs() {
        let (name, runs) = (job.spec().name.as_str(), core.runs.of(job.uid));
        let delayed = core.archive.index().delayed_of(name).into_iter().flatten().map(|position| position.id);
        let pending =
            runs.waiting.iter().map(|order| order.id).chain(runs.admitted.iter().copied()).chain(delayed);
        let scheduled = runs.scheduled_unstarted.clone();
        sets.insert(name, [pending.collect(), scheduled, runs.started.clone(), runs.blocked.clone()]);
    }
    sets
}

fn shard_counts(core: &Core) -> BTreeMap<RunId, (RunState, &BTreeSet<u32>, [usize; 4])> {
    let mut counts = BTreeMap::new();
    for run in core.runs.all().filter(|run| run.definition.is_some()) {
        let shards = [run.running_shards, run.blocked_shards, run.unfinished_shards, run.detached_attempts];
        counts.insert(run.records.id(), (run.records.run.state(), &run.ready, shards));
    }
    counts
}
