//! Preemptible attempts giving way.

use belfry_common::proto::{GroupSpec, JobSpec, ReasonCode, ResourceSpec, RunState};

use super::world::{World, job};

fn preemptible(priority: i32) -> impl FnOnce(&mut JobSpec) {
    move |spec| {
        spec.preemptible = true;
        spec.priority = priority;
    }
}

fn urgent(spec: &mut JobSpec) {
    spec.priority = 10;
}

impl World {
    fn preemptions(&self) -> usize {
        let all_runs = self.all_runs();
        let attempts =
            all_runs.values().flat_map(|records| &records.shards).flat_map(|shard| &shard.attempts);
        attempts
            .filter(|attempt| attempt.reason.as_ref().is_some_and(|why| why.code() == ReasonCode::Preempted))
            .count()
    }
}

#[test]
fn the_fewest_lowest_and_youngest_give_way_and_run_again_at_no_cost() {
    let mut world = World::new(&[(5000, 4096)]);
    world.start("large", 2000, preemptible(0));
    world.start("old", 1000, preemptible(0));
    let young = world.start("young", 1000, preemptible(0));
    world.start("higher", 1000, preemptible(1));
    world.start("one", 1000, urgent);
    assert_eq!(world.running_jobs(), "higher large old one");
    world.start("two", 2000, urgent);
    assert_eq!(world.running_jobs(), "higher old one two");
    for _ in 0..2 {
        world.wait(100);
        world.finish_all(0);
    }
    let young = world.run_with_shards(young);
    let reason = young.shards[0].attempts[0].reason.as_ref().unwrap();
    assert_eq!(reason.message, "gave way to job 'one', which has a higher priority");
    assert_eq!(
        (young.run.state(), young.shards[0].failures, world.preemptions()),
        (RunState::Succeeded, 0, 2)
    );
}

#[test]
fn nothing_is_stopped_unless_that_lets_the_work_start() {
    let mut world = World::new(&[(2000, 4096), (2000, 4096)]);
    world.start("firm", 1000, |_| {});
    world.start("yielding", 1000, |spec| {
        preemptible(0)(spec);
        spec.shard_count = 3;
    });
    world.start("equal", 1000, |_| {});
    world.start("gang", 2000, |spec| {
        urgent(spec);
        spec.gang = true;
        spec.shard_count = 2;
    });
    world.wait(30_000);
    assert_eq!(world.preemptions(), 0);
    world.finish("firm", 0, "");
    assert_eq!((world.running_jobs().as_str(), world.preemptions()), ("gang gang", 3));
}

#[test]
fn a_slow_victim_brings_no_further_kill_even_under_a_new_leader() {
    let mut world = World::new(&[(3000, 4096)]);
    let run = world.start("yielding", 1000, |spec| {
        preemptible(0)(spec);
        spec.shard_count = 3;
    });
    world.put(job("urgent", 1000, urgent));
    world.core.submit("urgent", Default::default()).unwrap();
    world.tick();
    assert!(world.why("urgent").ends_with("it starts when the attempts that give way to it have stopped"));
    world.crash(true, 0);
    world.connect(0);
    for _ in 0..20 {
        world.pass(100);
        while world.leader_receives(0) || world.agent_receives(0) {}
        world.tick();
    }
    assert_eq!(world.agents[0].dying.len(), 1);
    world.quiesce();
    assert_eq!((world.running_jobs().as_str(), world.preemptions()), ("urgent yielding yielding", 1));
    assert_eq!(world.state(run), RunState::Running);
}

#[test]
fn a_group_far_below_its_share_takes_no_more_than_that() {
    let mut world = World::new(&[(5000, 40_960)]);
    for group in ["early", "late"] {
        world.start(group, 1000, |spec| {
            preemptible(0)(spec);
            spec.group = group.into();
            spec.shard_count = 10;
        });
    }
    world.wait(60_000);
    assert_eq!((world.running_jobs().as_str(), world.preemptions()), ("early early early late late", 2));
}

#[test]
fn the_holder_of_a_lock_and_a_service_give_way_too() {
    let mut world = World::new(&[(3000, 4096)]);
    world.core.put_resource(ResourceSpec { name: "lock".into(), count: 1 }).unwrap();
    let locking = |spec: &mut JobSpec| spec.uses = [("lock".into(), 1)].into();
    world.start("holder", 500, |spec| {
        preemptible(0)(spec);
        locking(spec);
    });
    world.put(job("service", 2000, |spec| {
        preemptible(0)(spec);
        spec.daemon = true;
    }));
    world.start("locking", 500, |spec| {
        urgent(spec);
        locking(spec);
    });
    assert_eq!(world.running_jobs(), "locking service");
    world.start("large", 2500, urgent);
    assert_eq!(world.running_jobs(), "large locking");
    world.wait(100);
    world.finish_all(0);
    assert_eq!((world.running_jobs().as_str(), world.preemptions()), ("holder service", 2));
}

#[test]
fn a_victim_does_not_start_again_in_the_quota_that_it_has_freed() {
    let mut world = World::new(&[(8000, 4096)]);
    world.core.put_group(GroupSpec { cpu_milli: Some(2000), ..GroupSpec::named("g") }).unwrap();
    for name in ["first", "second"] {
        world.start(name, 1000, |spec| {
            preemptible(0)(spec);
            spec.group = "g".into();
        });
    }
    world.put(job("urgent", 2000, |spec| {
        urgent(spec);
        spec.group = "g".into();
    }));
    world.core.submit("urgent", Default::default()).unwrap();
    world.tick();
    while world.leader_receives(0) || world.agent_receives(0) {}
    // They end one after the other.
    let slow = world.agents[0].dying.pop_last().unwrap();
    world.quiesce();
    world.wait(100);
    assert!(
        world.why("first").starts_with("reserved: the quota of group 'g' is kept for job 'urgent'"),
        "{}",
        world.why("first")
    );
    world.agents[0].dying.extend([slow]);
    world.quiesce();
    assert_eq!((world.running_jobs().as_str(), world.preemptions()), ("urgent", 2));
}

#[test]
fn work_that_waits_in_vain_does_not_keep_other_work_from_preempting() {
    let mut world = World::new(&[(4000, 4096)]);
    world.start("firm", 2000, |_| {});
    world.start("yielding", 2000, preemptible(0));
    for priority in 20..100 {
        world.start(&format!("large{priority}"), 3000, |spec| spec.priority = priority);
    }
    world.wait(11_000);
    world.start("urgent", 1000, urgent);
    assert_eq!(world.running_jobs(), "firm urgent");
}

#[test]
fn a_victim_that_a_later_choice_makes_needless_is_spared() {
    let mut world = World::new(&[(4000, 4096)]);
    world.start("large", 3000, preemptible(0));
    world.start("small", 1000, preemptible(0));
    world.start("urgent", 1000, |spec| {
        urgent(spec);
        spec.shard_count = 2;
    });
    assert_eq!((world.running_jobs().as_str(), world.preemptions()), ("small urgent urgent", 1));
}
