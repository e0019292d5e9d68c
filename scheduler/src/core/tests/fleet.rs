//! Rules for several agents: routes, broadcasts, draining, leases, and a store that is full.

use std::collections::BTreeSet;

use belfry_common::id::RunId;
use belfry_common::proto::{
    AttemptState, JobSpec, Overlap, ReasonCode, Record, Route, RunState, ShardingStrategy, TaskKind, record,
};

use super::world::{LEASE_MS, World, every, job};
use crate::core::{Due, Key, StoreLimit, Submission};

const THREE: &[(u64, u64)] = &[(1000, 4096); 3];

impl World {
    /// The number of the agent of each shard's last attempt, or `-`.
    fn places(&self, run: RunId) -> String {
        let shards = &self.all_runs()[&run].shards;
        shards
            .iter()
            .map(|shard| {
                shard.attempts.last().and_then(|attempt| attempt.agent.chars().last()).unwrap_or('-')
            })
            .collect()
    }

    fn places_of_a_run(&mut self, job: &str) -> String {
        let id = self.submit(job);
        self.finish_all(0);
        self.places(id)
    }

    fn cut_off(&mut self, index: usize) {
        self.agents[index].is_cut_off = true;
        self.hang_up(index);
    }

    fn drain(&mut self, index: usize, drained: bool) {
        self.core.set_drained(&format!("agent{index}"), drained).unwrap();
        self.quiesce();
    }
}

fn routed(route: Route, shard_count: u32) -> JobSpec {
    job("job", 100, |spec| {
        spec.route = Some(route.into());
        spec.shard_count = shard_count;
    })
}

#[test]
fn each_route_chooses_among_the_agents_with_capacity() {
    let sizes = [(300, 4096), (200, 4096), (400, 4096)];
    for (route, shard_count, runs) in [
        (Route::Spread, 4, ["2021", "2021"]),
        (Route::Pack, 4, ["1100", "1100"]),
        (Route::RoundRobin, 2, ["01", "20"]),
        (Route::RoundRobin, 9, ["012012022", "012012022"]),
        (Route::Lru, 2, ["01", "20"]),
    ] {
        let mut world = World::with_job(&sizes, routed(route, shard_count));
        assert_eq!([(); 2].map(|()| world.places_of_a_run("job")), runs, "{route:?}");
    }
    let mut world = World::with_job(THREE, routed(Route::Random, 1));
    assert_eq!((0..30).map(|_| world.places_of_a_run("job")).collect::<BTreeSet<_>>().len(), 3);
}

#[test]
fn lru_makes_up_for_an_agent_that_was_passed_over_and_round_robin_does_not() {
    for (route, next) in [(Route::Lru, "1"), (Route::RoundRobin, "0")] {
        let mut world = World::with_job(THREE, routed(route, 1));
        world.drain(1, true);
        assert_eq!([(); 2].map(|()| world.places_of_a_run("job")), ["0", "2"]);
        world.drain(1, false);
        assert_eq!(world.places_of_a_run("job"), next);
    }
}

#[test]
fn a_consistent_hash_outlasts_the_leader_and_moves_only_the_shards_of_an_agent_that_goes() {
    let mut world = World::with_job(&[(9000, 90_000); 3], routed(Route::ConsistentHash, 30));
    let before = world.places_of_a_run("job");
    assert!(['0', '1', '2'].iter().all(|agent| before.matches(*agent).count() >= 3), "{before}");
    world.crash(true, 100);
    world.quiesce();
    assert_eq!(world.places_of_a_run("job"), before);
    world.drain(1, true);
    let after = world.places_of_a_run("job");
    assert!(
        before.chars().zip(after.chars()).all(|(was, is)| (was == is) == (was != '1')),
        "{before} {after}"
    );
}

#[test]
fn routes_choose_alike_among_many_agents_with_room_and_among_few() {
    let agents_of_a_run = |world: &mut World| {
        let run = world.core.submit("job", Submission::default()).unwrap();
        world.quiesce();
        let shards = &world.core.run_with_shards(run).unwrap().shards;
        let agents = Vec::from_iter(shards.iter().map(|shard| shard.attempts[0].agent.clone()));
        world.finish_all(0);
        agents
    };
    for route in [Route::RoundRobin, Route::Lru] {
        let mut world = World::with_job(&[(9000, 90_000); 140], routed(route, 70));
        let used: BTreeSet<_> = [(); 2].into_iter().flat_map(|()| agents_of_a_run(&mut world)).collect();
        assert_eq!(used.len(), 140, "{route:?}");
    }
    let [many, few] = [140, 120].map(|count| {
        agents_of_a_run(&mut World::with_job(&vec![(9000, 90_000); count], routed(Route::ConsistentHash, 70)))
    });
    let is_gone = |name: &String| name.trim_start_matches(char::is_alphabetic).parse::<u32>().unwrap() >= 120;
    assert!(many.iter().zip(&few).all(|(was, is)| (was == is) != is_gone(was)), "{many:?} {few:?}");
}

#[test]
fn a_new_leader_loses_no_agent_while_others_are_still_coming_back() {
    let mut world = World::with_job(THREE, routed(Route::Spread, 1));
    for agent in &mut world.agents {
        agent.is_cut_off = true;
    }
    world.change_leader();
    let lost = |world: &World| world.core.overview(|_| true).agents_lost;
    world.wait(9000);
    world.agents[0].is_cut_off = false;
    world.wait(1500);
    assert_eq!(lost(&world), 0);
    world.agents[1].is_cut_off = false;
    world.wait(2500);
    assert_eq!(lost(&world), 1);
}

#[test]
fn a_strategy_places_a_daemons_capacity_too_and_yields_when_the_owner_is_full() {
    let spec = |name, daemon| {
        job(name, 300, |spec| {
            spec.daemon = daemon;
            spec.shard_count = 4;
            spec.set_sharding_strategy(ShardingStrategy::AvgAllocation);
        })
    };
    let mut world = World::with_job(THREE, spec("service", true));
    assert_eq!(world.running(), [1, 1, 2]);
    world.put(spec("job", false));
    let id = world.submit("job");
    assert_eq!(world.places(id), "2101");
}

#[test]
fn a_run_starts_no_more_shards_than_its_limit_also_after_a_takeover() {
    for daemon in [false, true] {
        let edit = |spec: &mut JobSpec| {
            spec.shard_count = 5;
            spec.max_concurrent_shards = Some(2);
            spec.daemon = daemon;
            spec.schedule = every(3_600_000);
        };
        let mut world = World::with_job(&[(1000, 4096)], job("job", 100, edit));
        world.submit("job");
        assert_eq!(world.why("job"), "shardLimit: 3 shards wait their turn (maxConcurrentShards is 2)");
        for running in [2, 2, 1, 0] {
            world.crash(true, 10);
            world.quiesce();
            assert_eq!(world.running(), [running]);
            world.finish_all(0);
        }
    }
}

#[test]
fn a_broadcast_waits_for_a_busy_or_absent_agent_and_fails_only_the_shard_of_one_that_cannot_take_it() {
    let sizes = [(1000, 4096), (1000, 4096), (1000, 4096), (1000, 100)];
    let mut world = World::with_job(&sizes, job("each", 600, |spec| spec.broadcast = true));
    world.put(job("busy", 600, |_| {}));
    world.submit("busy");
    // A new leader knows the agent from the store.
    world.cut_off(2);
    world.crash(true, 10);
    world.quiesce();
    let id = world.submit("each");
    assert_eq!(world.places(id), "-1--");
    assert!(
        world.why("each").starts_with("insufficientCpu: a shard needs 0.6 CPU, and agent 'agent0' has 0.4")
    );
    world.finish_all(0);
    world.finish_all(0);
    assert_eq!(
        world.why("each"),
        "noAgent: a shard must wait for its own agent; agent 'agent2' is not connected"
    );
    world.wait(10_000);
    let records = &world.all_runs()[&id];
    let failures: Vec<_> =
        records.shards.iter().map(|shard| shard.failure().map(|reason| reason.message.as_str())).collect();
    let [lost, small] = [
        "could not start: agent 'agent2' is lost",
        "could not start: agent 'agent3' has too little memory in all",
    ];
    assert_eq!(
        (records.run.state(), failures),
        (RunState::Failed, vec![None, None, Some(lost), Some(small)])
    );
    assert_eq!(world.places_of_a_run("each"), "01-");
}

#[test]
fn a_daemon_leaves_an_agent_that_is_drained_or_loses_its_label_once_its_fire_has_ended() {
    let mut world = World::new(THREE);
    for agent in world.agents.iter_mut() {
        agent.labels = [("zone".into(), "a".into())].into();
    }
    let constraints = world.agents[0].labels.clone();
    world.put(job("job", 100, |spec| {
        spec.daemon = true;
        spec.schedule = every(3_600_000);
        spec.constraints = constraints;
    }));
    let id = world.submit("job");
    world.drain(0, true);
    assert_eq!(world.running(), [1, 0, 0]);
    world.finish_all(0);
    assert_eq!(
        (world.all_runs()[&id].run.state(), world.places_of_a_run("job").as_str()),
        (RunState::Succeeded, "1")
    );
    world.agents[1].labels.clear();
    let link = world.restart_agent(1).unwrap();
    world.core.agent_disconnected(link);
    world.quiesce();
    assert_eq!(world.places_of_a_run("job"), "2");
    world.drain(2, true);
    assert_eq!(world.why("job"), "constraint: no ready agent has zone=a; agent 'agent0' is draining");
}

#[test]
fn the_next_run_of_an_exclusive_job_waits_a_whole_lease_from_the_loss_and_again_from_a_takeover() {
    let mut world = World::with_job(&[(1000, 4096); 2], job("job", 100, |spec| spec.exclusive = true));
    let first = world.submit("job");
    world.cut_off(0);
    world.wait(10_000);
    assert_eq!(world.all_runs()[&first].run.state(), RunState::Failed);
    world.submit("job");
    world.wait(LEASE_MS - 1000);
    world.crash(true, 0);
    world.wait(LEASE_MS);
    assert!(world.running() == [0, 0] && world.why("job").starts_with("lease:"));
    world.wait(1000);
    assert_eq!(world.running(), [0, 1]);
}

#[test]
fn a_lease_is_granted_only_behind_the_fence() {
    let mut world = World::with_job(&[(1000, 4096)], job("job", 100, |spec| spec.exclusive = true));
    world.submit("job");
    world.ask_for_leases(0);
    world.leader_receives(0);
    let tick = world.core.settle();
    assert!(tick.writes.is_empty() && tick.effects.len() == 1 && tick.needs_fence);
}

#[test]
fn a_store_that_fills_sheds_archived_runs_and_then_refuses_new_work() {
    let mut world = World::with_job(THREE, job("job", 100, |spec| spec.schedule = every(1000)));
    world.wait(1000);
    world.finish_all(0);
    world.wait(500);
    let stored_runs = |world: &World| world.store.keys().filter(|key| matches!(key, Key::Run(_))).count();
    assert_eq!(stored_runs(&world), 1);
    world.core.config.store_limit = Some(StoreLimit { bytes: 8 << 20, setting: "store_max_mb" });
    world.core.set_store_bytes(6 << 20);
    world.tick();
    assert_eq!(stored_runs(&world), 0);
    world.core.set_store_bytes(9 << 20);
    assert!(
        world.core.submit("job", Default::default()).is_err()
            && world.core.put_job(job("new", 100, |_| {}), None).is_err()
    );
    // A schedule goes on, as long as its own runs do not pile up.
    world.wait(2500);
    assert_eq!(world.timeline(), ["1 succeeded", "2 running", "3 pending", "4 skipped"]);
}

#[test]
fn a_service_that_a_drain_has_stopped_is_not_lost_if_the_drain_is_undone() {
    let mut world = World::with_job(&[(1000, 4096)], job("job", 100, |spec| spec.daemon = true));
    world.core.set_drained("agent0", true).unwrap();
    world.drain(0, false);
    let attempts = &world.all_runs().pop_first().unwrap().1.shards[0].attempts;
    assert_eq!(
        (attempts[0].state(), attempts[0].reason.as_ref().unwrap().code()),
        (AttemptState::Killed, ReasonCode::Drained)
    );
}

#[test]
fn an_exclusive_job_waits_for_a_deleted_one_of_its_name() {
    let spec = job("job", 100, |spec| {
        spec.daemon = true;
        spec.exclusive = true;
    });
    let mut world = World::with_job(&[(1000, 4096); 2], spec.clone());
    world.cut_off(0);
    world.core.delete_job("job").unwrap();
    world.put(spec.clone());
    assert_eq!(world.why("job"), "overlap: it is exclusive, and a deleted job of its name is still stopping");
    world.wait(10_000);
    world.core.delete_job("job").unwrap();
    world.put(spec);
    world.wait(LEASE_MS);
    assert_eq!(world.running(), [0, 0]);
    world.wait(1000);
    assert_eq!(world.running(), [0, 1]);
}

#[test]
fn a_catch_up_that_is_changed_during_the_pause_decides_about_the_times_before() {
    for period in [1000, 2000] {
        let spec = |catch_up, period| {
            job("job", 100, |spec| {
                spec.schedule = every(period);
                spec.catch_up = Some(catch_up);
            })
        };
        let mut world = World::with_job(THREE, spec(100, 1000));
        world.store.insert(Key::Paused, Record { kind: Some(record::Kind::Paused(true)) });
        world.crash(true, 9500);
        world.put(spec(0, period));
        world.core.resume();
        world.quiesce();
        assert_eq!(world.timeline(), ["1 skipped x9"]);
    }
}

#[test]
fn light_work_leaves_autoscaled_agents_idle() {
    let mut world = World::new(&[(1000, 4000); 3]);
    for agent in world.agents.iter_mut() {
        agent.autoscaled = true;
    }
    world.put(job("job", 300, |spec| spec.shard_count = 4));
    world.submit("job");
    assert_eq!(world.running(), [3, 1, 0]);
}

#[test]
fn only_the_oldest_few_sizes_reserve_agents_and_the_next_moves_up() {
    let mut world =
        World::with_job(&[(1000, 4096); 8], job("small", 500, |spec| spec.set_overlap(Overlap::Allow)));
    for _ in 0..8 {
        world.submit("small");
    }
    let large = [900, 901, 902, 903, 904, 905].map(|cpu_milli| {
        let name = format!("large{cpu_milli}");
        world.core.put_job(job(&name, cpu_milli, |_| {}), None).unwrap();
        world.submit(&name)
    });
    world.wait(10_000);
    let later = [(); 6].map(|()| world.submit("small"));
    let waiting = |world: &World| {
        later.iter().filter(|id| world.run_with_shards(**id).run.started_at.is_none()).count()
    };
    assert_eq!(waiting(&world), 2, "four agents are reserved, and four take one more");
    for (cancelled, still_waiting) in large.into_iter().zip([2, 2, 1, 0]) {
        world.core.cancel(cancelled);
        world.quiesce();
        assert_eq!(waiting(&world), still_waiting);
    }
}

#[test]
fn a_delayed_broadcast_starts_behind_work_that_does_not_fit() {
    let mut world = World::with_job(THREE, job("hog", 900, |spec| spec.shard_count = 4));
    world.put(job("each", 100, |spec| spec.broadcast = true));
    world.core.submit("each", Submission { due: Due::After(12_000), ..Submission::default() }).unwrap();
    world.submit("hog");
    world.wait(11_900);
    world.pass(100);
    world.tick();
    let launches = world.agents.iter().filter(|agent| !agent.inbox.is_empty());
    assert_eq!(launches.count(), 3, "they fit beside what is reserved");
}

#[test]
fn an_agent_is_given_only_the_kinds_of_task_that_its_hello_lists() {
    let mut world = World::new(&[(4000, 4096), (1000, 4096)]);
    world.agents[0].task_kinds = vec![TaskKind::Process.into()];
    world.agents[1].is_cut_off = true;
    let http = job("job", 100, |spec| {
        spec.command = None;
        spec.props = [("http.uri", "http://127.0.0.1/"), ("http.method", "GET")]
            .map(|(name, value)| (name.into(), value.into()))
            .into();
    });
    world.core.put_job(http, None).unwrap();
    let run = world.submit("job");
    assert_eq!(
        world.all_runs()[&run].run.reason.as_ref().unwrap().message,
        "no ready agent that it could use runs HTTP jobs"
    );

    // It lists none, like an agent of release 0.1.
    world.agents[1].is_cut_off = false;
    world.quiesce();
    assert_eq!(world.places(run), "1");
}

#[test]
fn an_agent_that_lists_only_unknown_kinds_of_task_is_given_nothing() {
    let mut world = World::new(&[(4000, 4096)]);
    world.agents[0].task_kinds = vec![999];
    world.core.put_job(job("job", 100, |_| {}), None).unwrap();
    let run = world.submit("job");
    assert_eq!(world.all_runs()[&run].run.state(), RunState::Pending);
}
