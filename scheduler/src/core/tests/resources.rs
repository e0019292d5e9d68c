//! Counted resources and devices.

use belfry_common::proto::{JobSpec, ResourceSpec, RunState};

use super::world::{LEASE_MS, World, job};
use crate::core::Naming;

fn using<'a>(uses: &'a [(&str, u32)]) -> impl FnOnce(&mut JobSpec) + 'a {
    |spec| spec.uses = uses.iter().map(|(name, amount)| (name.to_string(), *amount)).collect()
}

fn with_counts(sizes: &[(u64, u64)], counts: &[(&str, u32)]) -> World {
    let mut world = World::new(sizes);
    for (name, count) in counts {
        world.core.put_resource(ResourceSpec { name: name.to_string(), count: *count }).unwrap();
    }
    world
}

#[test]
fn a_shard_takes_all_that_it_uses_or_nothing() {
    let mut world = with_counts(&[(4000, 4096)], &[("a", 1), ("b", 1)]);
    world.start("on-a", 100, using(&[("a", 1)]));
    world.start("both", 100, using(&[("a", 1), ("b", 1)]));
    world.start("on-b", 100, using(&[("b", 1)]));
    assert_eq!(world.running_jobs(), "on-a on-b");
    assert_eq!(world.why("both"), "resource: it needs 1 of resource 'a', and 1 of 1 are held by job 'on-a'");
    world.change_leader();
    world.finish("on-a", 0, "");
    assert_eq!(world.running_jobs(), "on-b");
    world.finish("on-b", 0, "");
    assert_eq!(world.running_jobs(), "both");
}

#[test]
fn a_count_can_be_defined_raised_and_lowered_while_work_runs() {
    let mut world = World::new(&[(4000, 4096)]);
    world.start("job", 100, |spec| {
        spec.shard_count = 6;
        using(&[("db", 1)])(spec);
    });
    assert!(world.why("job").contains("neither a resource with a count nor a device"));
    for (count, running) in [(2, 2), (3, 3), (1, 3)] {
        world.core.put_resource(ResourceSpec { name: "db".into(), count }).unwrap();
        world.quiesce();
        assert_eq!(world.running(), [running]);
    }
    world.finish_all(0);
    assert_eq!(world.running(), [1]);
    assert!(world.core.delete_resource("db").is_err());
}

#[test]
fn work_that_needs_many_is_not_starved_and_keeps_no_agent() {
    let mut world = with_counts(&[(4000, 4096)], &[("licence", 3)]);
    world.start("one", 100, |spec| {
        spec.expected_duration_ms = Some(60_000);
        using(&[("licence", 1)])(spec);
    });
    world.start("all", 3500, using(&[("licence", 3)]));
    world.wait(10_000);
    world.submit("one");
    world.start("brief", 100, |spec| {
        spec.expected_duration_ms = Some(1000);
        using(&[("licence", 1)])(spec);
    });
    world.start("other", 3000, |_| {});
    assert_eq!(world.running_jobs(), "brief one other");
    assert!(
        world.why("one").starts_with("resource: what is free of resource 'licence' is kept for job 'all'")
    );
    world.finish_all(0);
    assert_eq!(world.running_jobs(), "all");
}

#[test]
fn a_reason_names_only_the_holders_that_its_reader_may_see() {
    let mut world = with_counts(&[(4000, 4096)], &[("db", 2)]);
    for (name, group) in [("theirs", "other"), ("ours", "own"), ("waits", "own")] {
        world.start(name, 100, |spec| {
            spec.group = group.into();
            using(&[("db", 1)])(spec);
        });
    }
    assert!(world.why("waits").ends_with("held by job 'ours', job 'theirs'"));
    let limited = &world.core.explain("waits", Naming::OwnGroup).unwrap()[0].message;
    assert!(limited.ends_with("held by job 'ours', work outside its group"), "{limited}");
}

#[test]
fn a_lost_attempt_gives_its_count_back_unless_it_is_exclusive() {
    for exclusive in [false, true] {
        let mut world = with_counts(&[(4000, 4096), (1000, 4096)], &[("lock", 1)]);
        world.put(job("holder", 2000, |spec| {
            spec.exclusive = exclusive;
            using(&[("lock", 1)])(spec);
        }));
        world.submit("holder");
        let next = world.start("next", 100, using(&[("lock", 1)]));
        world.agents[0].is_cut_off = true;
        world.hang_up(0);
        world.wait(9000);
        assert_eq!(world.state(next), RunState::Pending);
        world.wait(2000);
        world.change_leader();
        assert_eq!(world.state(next) == RunState::Pending, exclusive);
        world.wait(LEASE_MS + 1000);
        assert_eq!(world.state(next), RunState::Running);
    }
}

#[test]
fn devices_are_counted_on_each_agent_and_a_daemon_keeps_its_own() {
    let mut world = World::new(&[(4000, 4096), (4000, 4096), (8000, 4096)]);
    world.agents[0].devices = [("gpu".into(), 2)].into();
    world.agents[1].devices = [("gpu".into(), 1)].into();
    world.start("pair", 100, using(&[("gpu", 2)]));
    world.put(job("service", 100, |spec| {
        spec.daemon = true;
        using(&[("gpu", 1)])(spec);
    }));
    world.start("single", 100, using(&[("gpu", 1)]));
    assert_eq!((world.running(), world.process_of("pair").devices["gpu"]), (vec![1, 1, 0], 2));
    assert!(world.why("single").ends_with("too few are free: they are held by job 'pair', job 'service'"));
    world.change_leader();
    world.finish("pair", 0, "");
    assert_eq!(world.running_jobs(), "service single");
}

#[test]
fn a_job_that_could_never_fit_is_explained_before_it_is_due() {
    let mut world = with_counts(&[(2000, 1024), (1000, 4096)], &[("db", 2)]);
    world.agents[0].devices = [("gpu".into(), 2)].into();
    world.quiesce();
    let gang = |spec: &mut JobSpec| {
        spec.gang = true;
        spec.shard_count = 4;
    };
    for (spec, why) in [
        (
            job("job", 100, |spec| spec.memory_mb = 5000),
            "a shard needs 5000 MB, and the largest that it may use has 4096 MB",
        ),
        (
            job("job", 2000, |spec| spec.memory_mb = 2000),
            "none that it may use has 2 CPU together with 2000 MB",
        ),
        (job("job", 1000, gang), "4 shards must start at once, and they can take 3"),
        (
            job("job", 100, |spec| spec.constraints = [("zone".into(), "b".into())].into()),
            "no agent has zone=b",
        ),
        (job("job", 100, using(&[("gpu", 3)])), "none that it may use has 3 of 'gpu'"),
        (job("job", 100, using(&[("db", 3)])), "it needs 3 of resource 'db' at once, whose count is 2"),
    ] {
        world.put(spec);
        assert!(world.why("job").contains(why), "{}", world.why("job"));
    }
    world.put(job("job", 2000, using(&[("gpu", 2), ("db", 2)])));
    assert!(world.why("job").starts_with("notDue"));
}
