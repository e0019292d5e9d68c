//! Jobs that are sized by their use.

use belfry_common::proto::{AutoSize, JobSpec, RunState};

use super::world::World;

fn sized(memory_mb: u64, needs_mb: u64, max_memory_mb: Option<u64>) -> impl FnOnce(&mut JobSpec) {
    move |spec| {
        spec.memory_mb = memory_mb;
        spec.auto_size = Some(AutoSize { max_memory_mb, max_cpu_milli: None });
        spec.env.insert("NEEDS_MB".into(), needs_mb.to_string());
    }
}

/// The memory of each attempt, until the run ends.
fn limits(world: &mut World) -> Vec<u64> {
    let mut limits = Vec::new();
    while world.running() != [0] {
        limits.push(world.process_of("job").memory_mb);
        world.finish_all(0);
        world.wait(100);
    }
    limits
}

#[test]
fn runs_that_wait_already_are_charged_what_the_first_has_used() {
    let mut world = World::new(&[(8000, 4096)]);
    world.start("job", 100, sized(1024, 100, None));
    for _ in 0..29 {
        world.submit("job");
    }
    assert_eq!(world.running(), [4]);
    world.finish_all(0);
    assert_eq!((world.running(), world.process_of("job").memory_mb), (vec![26], 144));
    world.finish_all(0);
    world.change_leader();
    world.submit("job");
    assert_eq!(world.process_of("job").memory_mb, 144);
}

#[test]
fn an_attempt_that_runs_out_runs_again_larger_as_far_as_the_ceiling_or_the_agent() {
    for (needs_mb, ceiling, expected, state) in [
        (500, Some(1000), &[128, 256, 512][..], RunState::Succeeded),
        (900, Some(600), &[128, 256, 512, 600], RunState::Failed),
        (9000, None, &[128, 256, 512, 1024, 1500], RunState::Failed),
    ] {
        let mut world = World::new(&[(8000, 1500)]);
        let run = world.start("job", 100, sized(128, needs_mb, ceiling));
        assert_eq!((&limits(&mut world)[..], world.state(run)), (expected, state));
    }
}

#[test]
fn an_early_failure_shrinks_nothing_and_without_auto_size_nothing_changes() {
    let mut world = World::new(&[(8000, 4096)]);
    world.start("job", 100, sized(1024, 10, None));
    world.finish_all(1);
    world.submit("job");
    assert_eq!(limits(&mut world), [1024]);
    world.start("job", 100, |spec| {
        sized(512, 600, None)(spec);
        spec.auto_size = None;
    });
    assert_eq!(limits(&mut world), [512]);
}
