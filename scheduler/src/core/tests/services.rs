//! A service with `update` in the simulation: what is done to it, and what must hold meanwhile.

use std::collections::{BTreeMap, BTreeSet};

use belfry_common::proto::{
    AttemptRecord, HealthCheck, JobSpec, RolloutState, SecretRecord, ShardRecord, UpdatePolicy,
};
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use super::world::{Defect, World, job};

pub const NAME: &str = "web";

#[derive(Default)]
pub struct Service {
    max_unavailable: usize,
    /// The attempts that the store had in the endpoints after the last tick.
    serving: BTreeSet<u64>,
    pub reached: BTreeSet<String>,
}

pub fn web(version: &str, shards: u32, edit: impl FnOnce(&mut JobSpec)) -> JobSpec {
    job(NAME, 100, |spec| {
        spec.daemon = true;
        spec.shard_count = shards;
        spec.memory_mb = 32;
        spec.priority = 5;
        spec.env.insert(if version == "broken" { "BROKEN" } else { "VERSION" }.into(), version.into());
        spec.health_check = Some(Box::new(HealthCheck { shell: Some("true".into()), ..Default::default() }));
        spec.update = Some(UpdatePolicy {
            deadline_ms: Some(10_000),
            min_healthy_ms: Some(200),
            stop_delay_ms: Some(300),
            ..Default::default()
        });
        edit(spec);
    })
}

impl Service {
    pub fn new(world: &mut World, rng: &mut StdRng) -> Self {
        let mut service = Self { max_unavailable: *[0, 1, 1, 2].choose(rng).unwrap(), ..Self::default() };
        put_secret(world, rng);
        service.define(world, rng);
        service
    }

    pub fn act(&mut self, world: &mut World, rng: &mut StdRng) {
        world.check_health(rng.random_range(0..world.agents.len()));
        match rng.random_range(0..400) {
            0..6 => self.define(world, rng),
            6 => put_secret(world, rng),
            7..12 => drop(world.core.promote(NAME)),
            12 => drop(world.core.roll_back(NAME, "root")),
            13..17 => drop(world.core.set_job_disabled(NAME, rng.random_ratio(1, 6))),
            _ => {}
        }
    }

    /// It goes by the store, and by what the agents have been told.
    pub fn check(&mut self, world: &World) {
        let Ok(job) = world.core.job(NAME) else { return };
        let run = world.core.service_run(job.uid).map(|run| run.0);
        let stored = run.into_iter().flat_map(|run| world.stored_shards(run..=run));
        let stored = stored.map(|shard| (shard.item, shard));
        let (shards, count) = (BTreeMap::from_iter(stored), job.definition.spec().shard_count);
        let serves = |shard: &ShardRecord| shard.live_attempts().any(AttemptRecord::is_serving);
        let is_taken_down = |shard: &&ShardRecord| {
            let was_retired = |own: &AttemptRecord| own.leaving.is_some() && self.serving.contains(&own.id);
            // One that turned unhealthy in this tick was down already.
            let was_healthy = |own: &AttemptRecord| own.health_problem().is_none();
            shard.item < count
                && !serves(shard)
                && shard.live_attempts().any(|own| was_retired(own) && was_healthy(own))
        };
        if shards.values().any(is_taken_down) {
            let down = (0..count).filter(|item| !shards.get(item).is_some_and(|shard| serves(shard))).count();
            assert!(down <= self.max_unavailable, "an update takes more than maxUnavailable down");
            self.reached.insert("StopFirst".into());
        }
        let live = Vec::from_iter(shards.values().flat_map(|shard| shard.live_attempts()));
        self.reached.extend(live.iter().any(|own| own.is_detached).then(|| "StartFirst".into()));
        self.serving = live.iter().filter(|own| own.is_serving()).map(|own| own.id).collect();
        let is_signalled = |id: &u64| world.agents.iter().any(|agent| agent.dying.contains(id));
        assert!(!self.serving.iter().any(is_signalled), "a replica is stopped while it is in the endpoints");
        self.reached.insert(format!("{:?}", world.core.rollout(NAME).unwrap().state));
    }

    /// Once the faults are over and nothing else runs, a sound version reaches every replica.
    pub fn converge(&self, world: &mut World) {
        world.core.put_job(web("last", 4, |_| {}), Some(false)).unwrap();
        world.wait(60_000);
        assert_eq!(world.core.rollout(NAME).unwrap().state, RolloutState::Done, "{}", world.why(NAME));
        let processes = world.agents.iter().flat_map(|agent| agent.processes.values());
        let versions = processes.map(|launch| launch.env.get("VERSION").map(String::as_str));
        assert_eq!(Vec::from_iter(versions), [Some("last"); 4]);
        assert_eq!(world.core.rollouts.all_versions().count(), 1, "a version was never dropped");
    }

    fn define(&mut self, world: &mut World, rng: &mut StdRng) {
        let excess = usize::from(world.defect == Some(Defect::UnavailableOverstated));
        let (version, shards) =
            (*["a", "b", "c", "broken"].choose(rng).unwrap(), *[2, 4, 4, 5].choose(rng).unwrap());
        let spec = web(version, shards, |spec| {
            spec.memory_mb = *[32, 32, 48].choose(rng).unwrap();
            spec.app = rng.random_ratio(1, 4).then(|| "app".into());
            spec.spread_by = rng.random_bool(0.5).then(|| "zone".into());
            spec.exclusive = self.max_unavailable > 0 && rng.random_ratio(1, 6);
            spec.preemptible = rng.random_ratio(1, 6);
            spec.secrets.insert("WORD".into(), "word".into());
            let update = spec.update.get_or_insert_default();
            update.max_unavailable = Some((self.max_unavailable + excess) as u32);
            update.canary = Some(rng.random_ratio(1, 4).into());
            update.rollback = Some(rng.random_ratio(3, 4));
        });
        world.core.put_job(spec, None).unwrap();
    }
}

fn put_secret(world: &mut World, rng: &mut StdRng) {
    let value = format!("value-{}", rng.random_range(0..3));
    world.core.put_secret(SecretRecord { name: "word".into(), value, ..Default::default() }).unwrap();
}
