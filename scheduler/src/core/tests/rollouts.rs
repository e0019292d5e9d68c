//! Rollouts, drains and `spreadBy`, on a network without faults.

use belfry_common::proto::{JobSpec, RolloutState, UpdatePolicy};

use super::services::{NAME, web};
use super::world::{World, job};

impl World {
    fn with_zones(zones: &[&str], cpu_milli: u64) -> Self {
        let mut world = Self::new(&vec![(cpu_milli, 1024); zones.len()]);
        for (agent, zone) in world.agents.iter_mut().zip(zones) {
            agent.labels.insert("zone".into(), zone.to_string());
        }
        world.quiesce();
        world
    }

    fn settle_on(&mut self, spec: JobSpec) {
        self.put(spec);
        self.wait(8000);
    }

    /// Of each process, by shard.
    fn versions(&self) -> String {
        let mut all = Vec::from_iter(self.agents.iter().flat_map(|agent| agent.processes.values()));
        all.sort_by_key(|launch| launch.assignment().item);
        Vec::from_iter(all.iter().map(|launch| launch.env.get("VERSION").map_or("broken", String::as_str)))
            .join(" ")
    }

    fn healthy(&self) -> usize {
        self.core.endpoints(NAME).unwrap().iter().filter(|endpoint| endpoint.is_healthy).count()
    }

    fn rollout_state(&self) -> RolloutState {
        self.core.rollout(NAME).unwrap().state
    }

    /// The fewest that are healthy at any moment of this time.
    fn least_healthy_in(&mut self, millis: u64) -> usize {
        let healthy = (0..millis / 100).map(|_| {
            self.wait(100);
            self.healthy()
        });
        healthy.min().unwrap()
    }
}

fn policy(spec: &mut JobSpec) -> &mut UpdatePolicy {
    spec.update.get_or_insert_default()
}

#[test]
fn a_newer_update_supersedes_one_under_way_and_a_new_leader_goes_on() {
    let mut world = World::with_zones(&["a"], 400);
    world.settle_on(web("a", 4, |_| {}));
    world.put(web("b", 4, |_| {}));
    assert_eq!((world.healthy(), world.versions().as_str()), (3, "a a a a"), "it leaves the endpoints first");
    world.wait(1000);
    assert_eq!(world.versions(), "b b a a");
    world.put(web("c", 4, |_| {}));
    world.change_leader();
    assert_eq!(world.least_healthy_in(5000), 3);
    assert_eq!((world.versions().as_str(), world.rollout_state()), ("c c c c", RolloutState::Done));
}

#[test]
fn without_rollback_a_broken_version_is_stuck_until_it_is_mended() {
    let mut world = World::with_zones(&["a"], 400);
    world.settle_on(web("a", 3, |_| {}));
    world.put(web("broken", 3, |spec| policy(spec).rollback = Some(false)));
    world.wait(11_000);
    assert_eq!((world.versions().as_str(), world.rollout_state()), ("broken a a", RolloutState::Stuck));
    assert!(
        world.why(NAME).contains("rollout: stopped, since shard 0 of revision 2 was not healthy within 10s")
    );
    // A replica that ends meanwhile keeps its own version.
    world.exit_all(1);
    world.wait(2000);
    assert_eq!(world.versions(), "broken a a");
    world.settle_on(web("b", 3, |_| {}));
    assert_eq!((world.versions().as_str(), world.rollout_state()), ("b b b", RolloutState::Done));
}

#[test]
fn a_version_that_fits_nowhere_is_rolled_back() {
    for (max_unavailable, cause) in [(1, "CPU"), (0, "no agent has capacity for its replacement")] {
        let mut world = World::with_zones(&["a"], 400);
        world.settle_on(web("a", 2, |spec| policy(spec).max_unavailable = Some(max_unavailable)));
        world.put(web("b", 2, |spec| {
            spec.cpu_milli = 900;
            policy(spec).max_unavailable = Some(max_unavailable);
        }));
        assert_eq!(world.least_healthy_in(13_000), 2 - max_unavailable as usize);
        assert_eq!((world.versions().as_str(), world.rollout_state()), ("a a", RolloutState::RolledBack));
        assert!(world.why(NAME).contains(cause), "{}", world.why(NAME));
    }
}

#[test]
fn a_rollback_does_not_wait_for_the_rejected_replica_to_settle() {
    for max_unavailable in [1, 0] {
        let mut world = World::with_zones(&["a"], 400);
        let slow = |spec: &mut JobSpec| {
            policy(spec).max_unavailable = Some(max_unavailable);
            policy(spec).min_healthy_ms = Some(20_000);
        };
        world.put(web("a", 2, slow));
        world.wait(500);
        // The old replicas take longer to settle than the deadline.
        world.put(web("b", 2, slow));
        world.wait(22_000);
        assert!(world.versions().contains('b'), "{}", world.why(NAME));
        world.core.roll_back(NAME, "admin").unwrap();
        assert_eq!(world.least_healthy_in(2000), 2 - max_unavailable as usize);
        assert!(!world.versions().contains('b'), "{}", world.versions());
        assert_eq!(world.core.rollout(NAME).unwrap().versions[1].totals.attempts, 1);
        world.wait(22_000);
        assert_eq!((world.versions().as_str(), world.rollout_state()), ("a a", RolloutState::RolledBack));
    }
}

#[test]
fn new_shards_must_become_healthy_and_are_no_part_of_a_canary() {
    let mut world = World::with_zones(&["a"], 400);
    let with_canary = |spec: &mut JobSpec| policy(spec).canary = Some(1);
    world.settle_on(web("a", 2, with_canary));
    world.settle_on(web("b", 2, with_canary));
    world.settle_on(web("b", 4, with_canary));
    assert_eq!(world.versions(), "b a a a");
    world.core.roll_back(NAME, "admin").unwrap();
    world.wait(3000);
    assert_eq!(world.versions(), "a a a a");

    world.put(web("a", 5, with_canary));
    assert_eq!(world.rollout_state(), RolloutState::Rolling);
    world.wait(11_000);
    assert_eq!(world.rollout_state(), RolloutState::Stuck, "the fifth fits nowhere");
    world.settle_on(web("a", 4, with_canary));
    assert_eq!(world.rollout_state(), RolloutState::Done);
}

#[test]
fn a_drain_starts_first_where_it_may_and_else_keeps_to_max_unavailable() {
    for (is_exclusive, least) in [(false, 4), (true, 3)] {
        let mut world = World::with_zones(&["a", "b"], 400);
        world.settle_on(web("a", 4, |spec| spec.exclusive = is_exclusive));
        world.core.set_drained("agent0", true).unwrap();
        assert_eq!((world.least_healthy_in(3000), world.running()), (least, vec![0, 4]));

        world.core.set_drained("agent1", true).unwrap();
        assert_eq!((world.least_healthy_in(3000), world.running()), (3, vec![0, 3]));
        assert!(
            world.why(NAME).contains("has yet to leave its agent: maxUnavailable is 1"),
            "{}",
            world.why(NAME)
        );
    }
}

fn with_an_exclusive_canary(cpu_milli: u64) -> World {
    let mut world = World::with_zones(&["a", "b"], cpu_milli);
    world.settle_on(web("a", 4, |_| {}));
    world.settle_on(web("b", 4, |spec| {
        spec.exclusive = true;
        policy(spec).canary = Some(1);
    }));
    world
}

#[test]
fn no_shard_has_two_copies_while_a_canary_makes_the_job_exclusive() {
    let mut world = with_an_exclusive_canary(400);
    world.core.set_drained("agent1", true).unwrap();
    for _ in 0..50 {
        world.wait(100);
        assert!(world.running().iter().sum::<usize>() <= 4, "{:?}", world.running());
    }
    assert_eq!(world.running(), [4, 0]);
}

#[test]
fn a_replica_that_began_with_a_lease_gets_no_second_copy() {
    let mut world = with_an_exclusive_canary(800);
    world.finish_all(1);
    world.wait(8000);
    world.settle_on(web("a", 4, |_| {}));
    let processes =
        |world: &World| Vec::from_iter(world.agents.iter().flat_map(|own| own.processes.values().cloned()));
    assert!(world.agents[1].processes.values().any(|launch| launch.lease_ms.is_some()));
    world.core.set_drained("agent1", true).unwrap();
    for _ in 0..80 {
        world.wait(100);
        let all = processes(&world);
        for leased in all.iter().filter(|launch| launch.lease_ms.is_some()) {
            assert_eq!(all.iter().filter(|own| own.assignment().item == leased.assignment().item).count(), 1);
        }
    }
    assert_eq!(world.running(), [4, 0]);
}

#[test]
fn more_shards_restart_the_others_only_if_they_read_the_count() {
    for (command, starts) in [("serve", 3), ("serve --of $BELFRY_SHARD_COUNT", 5)] {
        let mut world = World::with_zones(&["a"], 400);
        for count in [2, 3] {
            world.settle_on(web("a", count, |spec| {
                spec.command = Some(belfry_common::proto::job_spec::Command::Shell(command.into()))
            }));
        }
        assert_eq!((world.executed.len(), world.healthy()), (starts, 3));
    }
}

#[test]
fn shards_are_even_over_the_zones_also_after_an_agent_is_lost_and_back() {
    let mut world = World::with_zones(&["a", "a", "a", "b", "c"], 1000);
    let by_zone = |world: &World| [world.running()[..3].iter().sum(), world.running()[3], world.running()[4]];
    world.start("batch", 100, |spec| {
        spec.shard_count = 6;
        spec.spread_by = Some("zone".into());
    });
    assert_eq!(by_zone(&world), [2, 2, 2]);
    world.finish_all(0);

    world.settle_on(web("a", 6, |spec| spec.spread_by = Some("zone".into())));
    assert_eq!(by_zone(&world), [2, 2, 2]);
    world.restart_agent(4);
    world.agents[4].is_cut_off = true;
    world.wait(15_000);
    assert_eq!(by_zone(&world), [3, 3, 0]);
    world.agents[4].is_cut_off = false;
    assert_eq!((world.least_healthy_in(6000), by_zone(&world)), (6, [2, 2, 2]));
}

#[test]
fn a_scheduled_daemons_canary_has_room_for_both_versions() {
    let mut world = World::with_zones(&["a"], 1000);
    let daemon = |version: &str, cpu_milli| {
        job(NAME, cpu_milli, |spec| {
            spec.daemon = true;
            spec.schedule = super::world::every(1000);
            spec.shard_count = 2;
            spec.env.insert("VERSION".into(), version.into());
            policy(spec).canary = Some(1);
        })
    };
    let next_fire = |world: &mut World| {
        world.wait(1000);
        let seen =
            (world.versions(), world.agents[0].processes.values().map(|own| own.cpu_milli).sum::<u64>());
        world.finish_all(0);
        seen
    };
    world.put(daemon("a", 300));
    world.put(daemon("b", 100));
    world.change_leader();
    assert_eq!(next_fire(&mut world), ("b a".to_owned(), 600));
    world.core.promote(NAME).unwrap();
    assert_eq!(next_fire(&mut world), ("b b".to_owned(), 200));
}

#[test]
fn a_healthy_service_writes_nothing() {
    let mut world = World::with_zones(&["a"], 400);
    world.settle_on(web("a", 4, |_| {}));
    let before = world.store.clone();
    world.wait(30_000);
    assert!(world.store == before);
}
