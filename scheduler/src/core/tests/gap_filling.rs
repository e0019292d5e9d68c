//! Estimates, reservations with a time, and the order of the queue.

use belfry_common::proto::{JobSpec, Overlap, RunState};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::world::{World, job};
use crate::core::{QueuePolicy, Submission};

fn lasting(seconds: u64) -> impl FnOnce(&mut JobSpec) {
    move |spec| spec.expected_duration_ms = Some(seconds * 1000)
}

/// Of four CPUs, `blocker` has one until second 100, and `big` has waited 10 s for this many.
fn with_reservation(world: &mut World, cpu_milli: u64) {
    world.start("blocker", 1000, lasting(100));
    world.start("big", cpu_milli, |_| {});
    world.wait(10_000);
}

#[test]
fn only_work_that_is_expected_to_end_in_time_fills_the_gap() {
    let mut world = World::new(&[(4000, 4096)]);
    with_reservation(&mut world, 4000);
    let long = world.start("long", 1000, lasting(95));
    world.start("unknown", 1000, |_| {});
    world.start("short", 1000, lasting(85));
    world.start("limited", 1000, |spec| spec.timeout_ms = Some(5000));
    assert_eq!(world.running_jobs(), "blocker limited short");
    assert_eq!(
        world.why("long"),
        "reserved: the free capacity on agent 'agent0' is kept for job 'big', which is ahead of it and planned to \
         start at 2027-01-01T00:01:40Z, and this job is expected to take 95s"
    );
    assert!(world.why("unknown").contains("this job has no estimate"));
    assert!(
        world.why("big").ends_with("it has a reservation, and is planned to start at 2027-01-01T00:01:40Z")
    );
    world.core.cancel(long);
    // Nothing is killed for outliving its estimate.
    world.wait(100_000);
    assert_eq!(world.running_jobs(), "blocker limited short");
    world.finish_all(0);
    assert_eq!(world.running_jobs(), "big");
}

#[test]
fn any_work_may_use_what_is_left_beside_the_reservation() {
    let mut world = World::new(&[(4000, 4096)]);
    with_reservation(&mut world, 3500);
    world.start("beside", 300, |spec| spec.shard_count = 2);
    assert_eq!(world.running_jobs(), "beside blocker");
    world.finish("blocker", 0, "");
    assert_eq!(world.running_jobs(), "beside big");
}

#[test]
fn a_history_beats_the_other_estimates_and_survives_a_change_of_leader() {
    let mut world = World::new(&[(4000, 4096)]);
    let submit_as = |world: &mut World, name: &str, by: &str| {
        world.core.submit(name, Submission { by: Some(by.into()), ..Submission::default() }).unwrap();
        world.quiesce();
    };
    world.put(job("quick", 500, lasting(3600)));
    submit_as(&mut world, "quick", "ann");
    world.wait(2000);
    world.finish_all(0);
    world.change_leader();
    with_reservation(&mut world, 4000);
    for (name, by) in [("anns", "ann"), ("bobs", "bob")] {
        world.put(job(name, 500, |spec| spec.timeout_ms = Some(3_600_000)));
        submit_as(&mut world, name, by);
    }
    world.put(job("declared", 500, lasting(3600)));
    submit_as(&mut world, "declared", "ann");
    world.submit("quick");
    assert_eq!(world.running_jobs(), "anns blocker quick");
}

#[test]
fn a_short_job_is_found_behind_many_long_ones_of_its_size() {
    let mut world = World::new(&[(4000, 4096)]);
    with_reservation(&mut world, 4000);
    for number in 0..100 {
        world.start(&format!("long{number}"), 1000, lasting(1000));
    }
    world.start("short", 1000, lasting(2));
    assert_eq!(world.running_jobs(), "blocker short");
}

#[test]
fn behind_a_blocker_with_no_estimate_the_gap_is_as_long_as_it_has_run() {
    let mut world = World::new(&[(4000, 4096)]);
    world.start("blocker", 1000, |_| {});
    world.start("big", 4000, |_| {});
    world.wait(10_000);
    world.start("short", 1000, lasting(2));
    world.start("longer", 1000, lasting(15));
    assert_eq!(world.running_jobs(), "blocker short");
    world.finish("short", 0, "");
    world.wait(10_000);
    assert_eq!(world.running_jobs(), "blocker longer");
}

#[test]
fn a_stream_of_small_jobs_that_far_outlive_their_history_starves_nothing() {
    for seed in 0..12 {
        let mut random = StdRng::seed_from_u64(seed);
        let agents = 1 + seed as usize % 3;
        let mut world = World::new(&vec![(4000, 4096); agents]);
        world.core.config.queue_policy =
            if seed % 4 == 3 { QueuePolicy::Smallest } else { QueuePolicy::Oldest };
        world.core.config.max_unfinished_runs = 1000;
        // Each job runs only once more, so its history never catches up.
        for number in 0..600 {
            world.start(&format!("small{number}"), 1000, |_| {});
            world.finish_all(0);
        }
        let (mut big, mut waited) = (None, 0);
        for (number, second) in (0..600).step_by(agents).zip(0..) {
            world.pass(1000);
            for index in 0..agents {
                let (now, agent) = (world.now.wall(), &world.agents[index]);
                let ended = agent
                    .started_at
                    .iter()
                    .filter(|(_, since)| now - **since > random.random_range(3000..9000));
                for attempt in Vec::from_iter(ended.map(|(attempt, _)| *attempt)) {
                    world.exit(index, attempt, 0);
                }
                world.submit(&format!("small{}", number + index));
            }
            if second == 8 {
                big = Some(world.start("big", 4000, |spec| {
                    spec.gang = true;
                    spec.shard_count = if seed % 2 == 0 { 1 } else { agents as u32 };
                }));
            }
            match big.map(|id| world.core.run(id).unwrap().run.state()) {
                Some(RunState::Pending) => waited += 1,
                Some(_) => break,
                None => {}
            }
        }
        // With `smallest` it first waits out `queue_max_wait`, and may then be delayed for as long again.
        let most = if seed % 4 == 3 { 160 } else { 70 };
        assert!((1..most).contains(&waited), "with seed {seed} it waited {waited} s");
    }
}

#[test]
fn smallest_goes_by_resource_time_until_a_run_has_waited_too_long() {
    let mut world = World::new(&[(1000, 4096)]);
    world.core.config.queue_policy = QueuePolicy::Smallest;
    world.start("first", 1000, |_| {});
    world.start("unknown", 1000, |_| {});
    world.start("hour", 1000, lasting(3600));
    world.start("minute", 1000, lasting(60));
    world.start("urgent", 1000, |spec| spec.priority = 1);
    world.start("small", 600, lasting(70));
    let mut order = Vec::new();
    for pause in [0, 0, 0, 61_000, 0] {
        world.wait(pause);
        world.finish_all(0);
        order.push(world.running_jobs());
    }
    assert_eq!(order, ["urgent", "small", "minute", "unknown", "hour"]);
}

#[test]
fn a_jobs_own_runs_keep_their_order() {
    let mut world = World::new(&[(1000, 4096)]);
    world.core.config.queue_policy = QueuePolicy::Smallest;
    world.put(job("job", 1000, |spec| spec.set_overlap(Overlap::Allow)));
    let mut runs = Vec::from_iter((0..3).map(|_| world.submit("job")));
    for pause in [5000, 100, 3000, 100] {
        assert_eq!(world.state(runs.remove(0)), RunState::Running);
        world.wait(pause);
        world.finish_all(0);
        runs.push(world.submit("job"));
    }
}

#[test]
fn work_that_fills_the_gap_with_the_holders_lock_does_not_cost_it_its_agent() {
    let mut world = World::new(&[(4000, 4096)]);
    world.core.put_resource(belfry_common::proto::ResourceSpec { name: "lock".into(), count: 1 }).unwrap();
    let locking = |spec: &mut JobSpec| spec.uses = [("lock".into(), 1)].into();
    world.start("blocker", 1000, lasting(100));
    world.start("big", 4000, locking);
    world.wait(10_000);
    world.start("long", 1000, lasting(36_000));
    world.start("filler", 1000, |spec| {
        lasting(5)(spec);
        locking(spec);
    });
    world.wait(1000);
    assert_eq!(world.running_jobs(), "blocker filler");
}
