//! Priorities, fair shares, quotas and reserved agents.

use belfry_common::proto::{GroupSpec, JobSpec, Overlap};

use super::world::{World, job};

fn member(name: &str, cpu_milli: u64, memory_mb: u64) -> JobSpec {
    job(name, cpu_milli, |spec| {
        spec.group = name.into();
        spec.memory_mb = memory_mb;
        spec.set_overlap(Overlap::Allow);
    })
}

fn flood(world: &mut World, name: &str, count: usize) {
    world.core.submit_all(name, vec![Default::default(); count]).unwrap();
}

fn running_of(world: &World, name: &str) -> usize {
    world
        .agents
        .iter()
        .flat_map(|agent| agent.processes.values())
        .filter(|launch| launch.assignment().job_name == name)
        .count()
}

#[test]
fn a_flood_leaves_another_group_its_share_as_capacity_comes_free() {
    let mut world = World::with_job(&[(8000, 8000)], member("flood", 1000, 100));
    world.put(member("quiet", 1000, 100));
    flood(&mut world, "flood", 30);
    world.wait(11_000);
    flood(&mut world, "quiet", 10);
    for _ in 0..6 {
        world.finish("flood", 0, "");
    }
    assert_eq!([running_of(&world, "flood"), running_of(&world, "quiet")], [4, 4]);
    world.core.put_group(GroupSpec { weight: 3, ..GroupSpec::named("quiet") }).unwrap();
    world.change_leader();
    world.finish_all(0);
    assert_eq!([running_of(&world, "flood"), running_of(&world, "quiet")], [2, 6]);
}

/// The example from the paper that introduced dominant resource fairness.
#[test]
fn shares_are_of_each_groups_dominant_resource() {
    let mut world = World::with_job(&[(9000, 18_000)], member("memory", 1000, 4000));
    world.put(member("cpu", 3000, 1000));
    for name in ["memory", "cpu"].iter() {
        flood(&mut world, name, 10);
    }
    world.quiesce();
    assert_eq!([running_of(&world, "memory"), running_of(&world, "cpu")], [3, 2]);
}

#[test]
fn groups_take_turns_where_only_one_shard_fits() {
    let mut world = World::with_job(&[(1000, 1000)], member("a", 1000, 100));
    world.put(member("b", 1000, 100));
    for name in ["a", "b"].iter() {
        flood(&mut world, name, 5);
    }
    world.quiesce();
    for name in ["a", "b", "a", "b"] {
        world.finish(name, 0, "");
    }
    assert_eq!(running_of(&world, "a"), 1);
}

#[test]
fn priority_comes_before_shares_and_age() {
    let mut world = World::with_job(&[(2000, 1000)], member("low", 1000, 100));
    world.put(JobSpec { priority: 5, ..member("high", 1000, 100) });
    for name in ["low", "high"].iter() {
        flood(&mut world, name, 3);
    }
    world.quiesce();
    assert_eq!([running_of(&world, "low"), running_of(&world, "high")], [0, 2]);
}

#[test]
fn each_quota_holds_work_back_says_so_and_blocks_no_other() {
    let named = || GroupSpec::named("team");
    for (group, why) in [
        (
            GroupSpec { cpu_milli: Some(1200), ..named() },
            "uses 1 of its cpuCount quota of 1.2, and this needs 0.5",
        ),
        (
            GroupSpec { memory_mb: Some(250), ..named() },
            "uses 200 of its memoryMB quota of 250, and this needs 100",
        ),
        (
            GroupSpec { max_shards: Some(2), ..named() },
            "uses 2 of its maxConcurrentShards quota of 2, and this needs 1",
        ),
    ] {
        let mut world = World::with_job(&[(2000, 1000)], member("team", 500, 100));
        world.put(job("other", 500, |_| {}));
        world.core.put_group(group).unwrap();
        flood(&mut world, "team", 3);
        world.wait(11_000);
        world.change_leader();
        world.submit("other");
        assert_eq!((world.running(), world.why("team")), (vec![3], format!("quota: group 'team' {why}")));
        world.core.delete_group("team").unwrap();
        world.quiesce();
        assert_eq!(running_of(&world, "team"), 3);
    }
}

#[test]
fn a_reserved_agent_takes_only_its_groups_work() {
    let mut world = World::new(&[(4000, 4000)]);
    world.agents[0].labels = [("pool".into(), "gpu".into())].into();
    world
        .core
        .put_group(GroupSpec { reserved_agents: world.agents[0].labels.clone(), ..GroupSpec::named("ml") })
        .unwrap();
    for name in ["ml", "web"] {
        world.put(member(name, 100, 100));
        world.submit(name);
    }
    world.change_leader();
    assert_eq!([running_of(&world, "ml"), running_of(&world, "web")], [1, 0]);
    assert_eq!(
        world.why("web"),
        "reserved: every ready agent that it could use is reserved, as 'agent0' is for group 'ml'"
    );
    world.core.put_group(GroupSpec::named("ml")).unwrap();
    world.quiesce();
    assert_eq!(running_of(&world, "web"), 1);
}

#[test]
fn the_cap_on_shards_of_an_agent_is_for_each_run() {
    let capped = JobSpec { shard_count: 5, max_shards_per_agent: Some(2), ..member("job", 100, 10) };
    let mut world = World::with_job(&[(4000, 4000), (1000, 4000)], capped.clone());
    world.submit("job");
    assert_eq!(world.running(), [2, 2]);
    assert!(world.why("job").starts_with("shardLimit: too few agents"));
    world.submit("job");
    assert_eq!(world.running(), [4, 4]);
    world.finish_all(0);
    assert_eq!(world.running().iter().sum::<usize>(), 2);
    world.finish_all(0);
    world.put(JobSpec { daemon: true, overlap: None, ..capped });
    assert_eq!(world.running(), [2, 2]);
}
