//! Single rules of the core, on a sound network.

use belfry_common::proto::{AppSpec, Named, Overlap, RunState, ScheduleSpec, leader_message::Kind};
use belfry_common::time::{format_time, parse_time};

use super::promises::every_time_is_accounted_once;
use super::world::{START, World, every, job};

#[test]
fn each_overlap_policy_decides_what_becomes_of_a_time_at_the_limit() {
    for (overlap, expected) in [
        (Overlap::Skip, &["1 running", "2 skipped x3"][..]),
        (Overlap::QueueOne, &["1 running", "2 pending", "3 skipped x2"]),
        (Overlap::QueueAll, &["1 running", "2 pending", "3 pending", "4 pending"]),
        (Overlap::Replace, &["1 cancelled", "2 cancelled", "3 cancelled", "4 running"]),
        (Overlap::Allow, &["1 running", "2 running", "3 running", "4 running"]),
    ] {
        let spec = job("tick", 100, |spec| {
            spec.schedule = every(1000);
            spec.overlap = Some(overlap.into());
        });
        let mut world = World::with_job(&[(1000, 4096)], spec);
        world.wait(4500);
        assert_eq!(world.timeline(), expected, "{overlap:?}");
    }
}

#[test]
fn an_outage_runs_the_newest_times_oldest_first_and_counts_the_rest() {
    let mut world = World::with_job(
        &[(1000, 4096)],
        job("tick", 100, |spec| {
            spec.schedule = every(1000);
            spec.catch_up = Some(2);
        }),
    );
    world.crash(true, 1_000_500);
    world.quiesce();
    assert_eq!(world.timeline(), ["1 skipped x998", "999 running", "1000 pending"]);
}

#[test]
fn disabling_skips_scheduled_runs_and_holds_the_others() {
    let mut world = World::with_job(&[(1000, 4096)], job("tick", 100, |spec| spec.schedule = every(2000)));
    world.wait(5000);
    world.submit("tick");
    world.core.set_job_disabled("tick", true).unwrap();
    world.finish_all(0);
    world.wait(4000);
    assert_eq!(world.timeline(), ["2 succeeded", "4 skipped", "5 pending", "6 skipped x2"]);
    assert_eq!(world.why("tick"), "disabled: the job is disabled");
    world.core.set_job_disabled("tick", false).unwrap();
    world.quiesce();
    assert_eq!(world.timeline(), ["2 succeeded", "4 skipped", "5 running", "6 skipped x2"]);
}

#[test]
fn a_reset_goes_back_over_skipped_times_but_not_over_one_that_ran() {
    let mut world = World::with_job(&[(1000, 4096)], job("tick", 100, |spec| spec.schedule = every(1000)));
    world.move_wall_clock(8000);
    world.wait(300);
    world.finish_all(0);
    world.move_wall_clock(-6000);
    assert!(world.why("tick").starts_with("scheduleAhead"));
    world.core.reset_schedule("tick", Vec::new()).unwrap();
    for _ in 0..7 {
        world.wait(1000);
        world.finish_all(0);
    }
    assert_eq!(world.timeline()[..2], ["1 skipped x2", "3 succeeded"]);
    assert_eq!(world.executed.len(), 7);
    every_time_is_accounted_once(&world, "tick", 1000, START, START + 9000);
}

#[test]
fn dst_skip_records_the_time_that_the_gap_swallowed() {
    let mut world = World::new(&[(1000, 4096)]);
    world.move_wall_clock(parse_time("2027-03-14T06:59:59Z").unwrap() - START);
    let (cron, time_zone) = (Some("0 30 2 * * ?".into()), "America/New_York".into());
    world.put(job("night", 100, |spec| {
        spec.schedule = Some(ScheduleSpec { cron, time_zone, skip_dst_gap: true, ..Default::default() })
    }));
    world.wait(2000);
    let run = world.all_runs().pop_first().unwrap().1.run;
    assert_eq!(
        (format_time(run.scheduled_at).as_str(), run.reason.unwrap().code().name()),
        ("2027-03-14T07:00:00Z", "dstGap")
    );
    assert!(world.executed.is_empty());
}

#[test]
fn an_app_costs_its_cpu_once_per_agent_and_its_memory_once_per_shard() {
    let mut world = World::new(&[(2000, 1000), (1500, 1000)]);
    world.core.publish_app(AppSpec { url: "file:///shop".into(), ..AppSpec::named("shop") }).unwrap();
    world.put(job("sync", 500, |spec| {
        spec.app = Some("shop".into());
        spec.shard_count = 4;
        spec.memory_mb = 64;
    }));
    world.submit("sync");
    let free: Vec<_> = world
        .core
        .agents_after("", 9)
        .iter()
        .map(|agent| (agent.free.cpu_milli, agent.free.memory_mb))
        .collect();
    assert_eq!((world.running(), free), (vec![2, 1], vec![(0, 616), (0, 808)]));
    assert_eq!(
        world.why("sync"),
        "insufficientCpu: a shard with app 'shop' needs 0.5 CPU, and agent 'agent0' has 0 CPU free: 0.5 CPU short"
    );
    world.finish_all(0);
    assert_eq!(world.running().iter().sum::<usize>(), 1, "the fourth shard is a second wave");
}

#[test]
fn a_gang_starts_whole_and_is_not_starved_on_several_agents() {
    let mut world = World::with_job(
        &[(1000, 4096), (1000, 4096)],
        job("small", 400, |spec| spec.set_overlap(Overlap::Allow)),
    );
    world.put(job("gang", 1000, |spec| {
        spec.gang = true;
        spec.shard_count = 2;
    }));
    world.submit("small");
    let gang = world.submit("gang");
    assert!(
        world
            .why("gang")
            .contains("2 shards of 1 CPU and 256 MB must start at once, and the agents can take 1")
    );
    world.wait(10_000);
    world.submit("small");
    assert!(world.why("small").starts_with("reserved"), "{}", world.why("small"));
    world.finish_all(0);
    assert_eq!((world.core.run(gang).unwrap().run.state(), world.running()), (RunState::Running, vec![1, 1]));
}

#[test]
fn work_that_only_a_daemon_keeps_out_reserves_nothing() {
    let mut world = World::with_job(&[(1000, 4096)], job("service", 500, |spec| spec.daemon = true));
    world.put(job("large", 800, |_| {}));
    world.put(job("small", 100, |_| {}));
    world.submit("large");
    world.wait(11_000);
    world.submit("small");
    assert_eq!(world.running(), [2]);
    assert!(world.why("large").contains("has 0.5 CPU beside daemons such as 'service': 0.3 CPU short"));
}

#[test]
fn a_silent_agent_loses_only_its_unfinished_shards_and_its_late_result_changes_nothing() {
    let mut world = World::with_job(
        &[(1000, 4096), (1000, 4096)],
        job("pair", 600, |spec| {
            spec.shard_count = 2;
            spec.failover = true;
        }),
    );
    let run = world.submit("pair");
    let mut cut_off = world.agents.pop().unwrap();
    world.finish_all(0);
    world.wait(11_500);
    cut_off.link = None;
    world.agents.push(cut_off);
    let stale = *world.agents[1].processes.keys().next().unwrap();
    world.exit(1, stale, 0);
    world.quiesce();
    let shards = world.core.run(run).unwrap().shards;
    let states =
        |item: usize| shards[item].attempts.iter().map(|attempt| attempt.state().name()).collect::<Vec<_>>();
    assert_eq!((states(0), states(1)), (vec!["succeeded"], vec!["lost", "running"]));
    assert!(shards[1].attempts[1].id > stale, "the fencing token grows");
}

#[test]
fn a_service_backs_off_and_keeps_its_last_twenty_attempts() {
    let mut world = World::with_job(&[(1000, 4096)], job("service", 500, |spec| spec.daemon = true));
    let mut pauses = Vec::new();
    for _ in 0..22 {
        world.finish_all(0);
        let failed_at = world.now.monotonic_ms;
        while world.running() == [0] {
            world.pass(500);
            world.quiesce();
        }
        pauses.push((world.now.monotonic_ms - failed_at) / 1000);
    }
    assert_eq!(pauses[..8], [1, 2, 4, 8, 16, 32, 60, 60]);
    let attempts = &world.all_runs().pop_first().unwrap().1.shards[0].attempts;
    assert_eq!((world.all_runs().len(), attempts.len(), attempts[19].number), (1, 20, 23));
}

#[test]
fn runs_stay_in_the_store_until_the_history_has_them() {
    let mut world = World::with_job(&[(1000, 4096)], job("once", 100, |_| {}));
    for _ in 0..25 {
        world.submit("once");
        world.finish_all(0);
    }
    let stored =
        |world: &World| world.store.keys().filter(|key| matches!(key, crate::core::Key::Run(_))).count();
    world.crash(true, 0);
    assert_eq!((stored(&world), world.history.len()), (25, 0));
    world.wait(300);
    assert_eq!((stored(&world), world.history.len()), (20, 25));
}

#[test]
fn a_job_that_keeps_being_replaced_is_not_starved() {
    let mut world =
        World::with_job(&[(1000, 4096)], job("small", 200, |spec| spec.set_overlap(Overlap::Allow)));
    world.submit("small");
    world.put(job("big", 1000, |spec| {
        spec.schedule = every(3000);
        spec.overlap = Some(Overlap::Replace.into());
    }));
    world.wait(16_000);
    world.submit("small");
    assert!(world.why("small").starts_with("reserved"));
    world.finish_all(0);
    assert_eq!(world.agents[0].processes.values().map(|launch| launch.cpu_milli).collect::<Vec<_>>(), [1000]);
}

#[test]
fn a_scheduled_daemon_that_cannot_have_all_its_capacity_takes_none() {
    let spec = job("wide", 100, |spec| {
        spec.daemon = true;
        spec.schedule = every(1000);
        spec.shard_count = 11;
    });
    let mut world = World::with_job(&[(1000, 4096)], spec);
    world.put(job("whole", 1000, |_| {}));
    world.wait(11_000);
    world.submit("whole");
    assert_eq!(world.running(), [1]);
    assert!(
        world.why("wide").contains(
            "11 shards of 0.1 CPU and 256 MB must start at once, and the agents can take 10 in all"
        )
    );
}

#[test]
fn an_edit_during_a_shutdown_loses_no_time() {
    let mut world = World::with_job(&[(1000, 4096)], job("tick", 100, |spec| spec.schedule = every(1000)));
    world.core.begin_shutdown();
    world.wait(4000);
    world.put(job("tick", 100, |spec| spec.schedule = every(60_000)));
    every_time_is_accounted_once(&world, "tick", 1000, START, START + 4000);
    assert!(world.executed.is_empty());
}

#[test]
fn a_cancelled_service_stays_stopped_through_an_update_under_way_and_a_new_app() {
    let mut world = World::new(&[(2000, 4096)]);
    let app = AppSpec { url: "file:///shop".into(), ..AppSpec::named("shop") };
    world.core.publish_app(app.clone()).unwrap();
    let service = |cpu| {
        job("service", cpu, |spec| {
            spec.daemon = true;
            spec.app = Some("shop".into());
        })
    };
    world.put(service(100));
    world.core.put_job(service(200), None).unwrap();
    assert!(world.core.cancel(*world.all_runs().keys().next().unwrap()));
    world.quiesce();
    world.core.publish_app(app).unwrap();
    world.wait(2000);
    assert_eq!(
        (world.timeline(), world.core.agents_after("", 1)[0].free.cpu_milli),
        (vec!["0 cancelled".to_owned()], 2000)
    );
}

#[test]
fn an_attempt_that_a_leaving_agent_never_started_costs_no_try() {
    let mut world = World::with_job(&[(1000, 4096)], job("once", 100, |_| {}));
    let run = world.core.submit("once", Default::default()).unwrap();
    world.tick();
    let Some(Kind::Launch(launch)) = world.agents[0].inbox.pop_front() else { panic!("no launch") };
    world.agents[0].inbox.push_back(Kind::Kill(launch.attempt_id));
    world.wait(200);
    world.finish_all(0);
    assert_eq!(world.core.run(run).unwrap().run.state(), RunState::Succeeded);
}

#[test]
fn a_skipped_run_is_kept_while_it_is_counting() {
    let mut world =
        World::with_job(&[(1000, 4096)], job("tick", 100, |spec| spec.schedule = every(1_000_000)));
    world.core.set_job_disabled("tick", true).unwrap();
    for _ in 0..6 {
        world.pass(1_000_000);
        world.wait(500);
    }
    assert_eq!(world.timeline(), ["400 skipped x6"]);
}

#[test]
fn present_times_and_submissions_go_ahead_of_a_backfill() {
    use belfry_common::proto::Trigger::{Api, Backfill, Schedule};
    for overlap in [Overlap::Skip, Overlap::Allow] {
        let mut world = World::with_job(
            &[(1000, 1000)],
            job("job", 1000, |spec| {
                spec.schedule = every(60_000);
                spec.overlap = Some(overlap.into());
            }),
        );
        world
            .core
            .backfill(
                "job",
                &crate::core::Backfill { from: START - 300_000, to: START - 1, ..Default::default() },
            )
            .unwrap();
        world.wait(60_000);
        world.submit("job");
        for _ in 0..3 {
            world.wait(100);
            world.finish("job", 0, "");
        }
        let all_runs = world.all_runs();
        let mut ended = Vec::from_iter(
            all_runs.values().map(|records| &records.run).filter(|run| run.ended_at.is_some()),
        );
        ended.sort_by_key(|run| run.ended_at);
        assert_eq!(Vec::from_iter(ended.iter().map(|run| run.trigger())), [Backfill, Schedule, Api]);
    }
}
