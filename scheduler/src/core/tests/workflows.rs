//! Jobs with `after`.

use belfry_common::id::RunId;
use belfry_common::proto::{Condition, JobSpec, Upstream};

use super::world::{START, World, every, job};
use crate::core::{Due, Key, RepeatKind, Submission};

fn step(name: &str, after: &[(&str, Condition)]) -> JobSpec {
    job(name, 100, |spec| {
        spec.after = after
            .iter()
            .map(|(job, on)| Upstream { job: job.to_string(), on: (*on).into(), ..Upstream::default() })
            .collect()
    })
}

/// `root`, then `left` and `right`, then `join`; and `alarm` if `left` fails.
fn diamond(root: impl FnOnce(&mut JobSpec)) -> World {
    let mut world = World::with_job(&[(4000, 4000)], job("root", 100, root));
    world.put(step("left", &[("root", Condition::Succeeded)]));
    world.put(step("right", &[("root", Condition::Succeeded)]));
    world.put(step("join", &[("left", Condition::Succeeded), ("right", Condition::Finished)]));
    world.put(step("alarm", &[("left", Condition::Failed)]));
    world
}

fn last_run(world: &World, job: &str) -> RunId {
    world.all_runs().values().rfind(|records| records.run.job_name == job).unwrap().id()
}

fn has_joins(world: &World) -> bool {
    world.store.keys().any(|key| matches!(key, Key::Join(..)))
}

#[test]
fn a_fan_in_runs_once_with_both_outputs() {
    let mut world = diamond(|_| {});
    world.submit("root");
    world.finish("root", 0, "");
    world.finish("right", 1, r#"{"output": "r"}"#);
    world.change_leader();
    assert_eq!(world.why("join"), "upstream: its run for 2027-01-01T00:00:00Z waits for job 'left'");
    world.finish("left", 0, r#"{"output": "l"}"#);
    let inputs: serde_json::Value = serde_json::from_str(world.process_of("join").inputs()).unwrap();
    assert_eq!([0, 1].map(|index| inputs[index]["shards"][0]["output"].clone()), ["l", "r"]);
    assert_eq!(
        (world.timeline_of("join"), world.timeline_of("alarm")),
        (vec!["0 running".into()], vec!["0 skipped".into()])
    );
    assert!(!has_joins(&world));
}

#[test]
fn a_retry_goes_on_from_the_failed_step_even_days_later() {
    let mut world = diamond(|_| {});
    world.submit("root");
    for (job, code) in [("root", 0), ("left", 1), ("right", 0), ("alarm", 0)] {
        world.finish(job, code, "");
    }
    let why = world.run_with_shards(last_run(&world, "join")).run.reason.unwrap().message;
    assert_eq!(why, "job 'left' ended as failed, and this step runs on succeeded");
    world.wait(500);
    world.crash(true, 72 * 3_600_000);
    for code in [1, 0] {
        world.repeat(RepeatKind::Retry, last_run(&world, "left")).unwrap();
        world.change_leader();
        world.finish("left", code, "");
    }
    assert_eq!(world.timeline_of("join"), ["0 skipped", "0 skipped", "0 running"]);
    assert_eq!(world.process_of("join").inputs().matches("jobName").count(), 2);
    assert_eq!(["right", "alarm"].map(|job| world.timeline_of(job).len()), [1, 1]);
}

#[test]
fn a_retry_of_the_root_reaches_the_last_step() {
    let mut world = diamond(|_| {});
    let root = world.submit("root");
    world.finish("root", 1, "");
    world.repeat(RepeatKind::Retry, root).unwrap();
    world.quiesce();
    for _ in 0..3 {
        world.finish_all(0);
    }
    assert_eq!(world.timeline_of("join"), ["0 skipped", "0 succeeded"]);
    assert!(!has_joins(&world));
}

#[test]
fn skipped_times_are_counted_once_in_every_step_and_a_backfill_runs_them() {
    let mut world = diamond(|spec| {
        spec.schedule = every(1000);
        spec.catch_up = Some(0);
    });
    world.crash(true, 30 * 86_400_000);
    world.core.set_job_disabled("root", true).unwrap();
    world.wait(5000);
    assert_eq!(world.timeline_of("join"), ["1 skipped x2592005"]);
    assert!(!has_joins(&world));
    assert_eq!(
        world
            .core
            .backfill(
                "root",
                &crate::core::Backfill { from: START + 7000, to: START + 8000, ..Default::default() }
            )
            .unwrap()
            .len(),
        2
    );
    world.put(job("root", 100, |_| {}));
    world.core.set_job_disabled("root", false).unwrap();
    for _ in 0..5 {
        world.finish_all(0);
    }
    assert_eq!(world.timeline_of("join")[1..], ["7 succeeded", "8 succeeded"]);
}

#[test]
fn roots_that_catch_up_differently_still_give_each_time_once() {
    for catch_ups in [[1, 3], [3, 1]] {
        let mut world = World::new(&[(4000, 4000)]);
        for (name, catch_up) in ["a", "b"].into_iter().zip(catch_ups) {
            world.put(job(name, 100, |spec| {
                spec.schedule = every(1000);
                spec.catch_up = Some(catch_up);
            }));
        }
        world.put(step("join", &[("a", Condition::Succeeded), ("b", Condition::Succeeded)]));
        world.crash(true, 10_000);
        for _ in 0..5 {
            world.finish_all(0);
        }
        let mut runs: Vec<_> = world
            .all_runs()
            .into_values()
            .map(|records| records.run)
            .filter(|run| run.job_name == "join")
            .collect();
        let last = runs.pop().unwrap();
        assert_eq!((runs.iter().map(|run| run.count).sum::<u64>(), last.scheduled_at - START), (9, 10_000));
    }
}

#[test]
fn a_join_times_out_once() {
    let mut world = diamond(|_| {});
    world.put(JobSpec {
        after_timeout_ms: Some(2000),
        ..world.core.job("join").unwrap().definition.spec().clone()
    });
    world.submit("root");
    world.finish("root", 0, "");
    world.finish("right", 0, "");
    world.wait(9000);
    world.finish("left", 0, "");
    let why = world.run_with_shards(last_run(&world, "join")).run.reason.unwrap().message;
    assert_eq!(
        (why.as_str(), world.timeline_of("join").len()),
        ("job 'left' had not ended after 2s (afterTimeout)", 1)
    );
    assert!(!has_joins(&world));
}

#[test]
fn runs_that_are_submitted_together_each_get_their_steps() {
    let mut world = diamond(|_| {});
    for due in [Due::Now, Due::After(2), Due::Now] {
        world.core.submit_all("root", vec![Submission { due, ..Default::default() }; 3]).unwrap();
        world.change_leader();
    }
    world.wait(100);
    for _ in 0..12 {
        world.finish_all(0);
    }
    assert_eq!(world.timeline_of("join"), ["0 succeeded"; 9]);
}

#[test]
fn cycles_and_unknown_jobs_are_refused() {
    let mut world = diamond(|_| {});
    for (upstream, problem) in
        [("join", "would be a cycle"), ("root", "would be a cycle"), ("nobody", "register it first")]
    {
        let refusal = world.core.put_job(step("root", &[(upstream, Condition::Finished)]), None).unwrap_err();
        assert!(refusal.to_string().ends_with(problem), "{refusal}");
    }
}

fn by_shard(name: &str, upstream: &str, shard_count: u32) -> JobSpec {
    let mut spec = JobSpec { shard_count, ..step(name, &[(upstream, Condition::Succeeded)]) };
    spec.after[0].by_shard = true;
    spec
}

fn needing_approval(spec: JobSpec) -> JobSpec {
    JobSpec { approval: Some(Default::default()), ..spec }
}

#[test]
fn a_fan_in_that_still_waits_takes_the_restart_of_an_upstream_run() {
    let mut world = diamond(|_| {});
    world.submit("root");
    world.finish("root", 0, "");
    world.finish("left", 0, r#"{"output": "old"}"#);
    world.repeat(RepeatKind::Restart, last_run(&world, "left")).unwrap();
    world.change_leader();
    world.finish("right", 0, "");
    assert_eq!(world.running_jobs(), "left");
    world.finish("left", 0, r#"{"output": "new"}"#);
    assert!(world.process_of("join").inputs().contains("new"));
}

#[test]
fn a_step_that_waits_for_approval_is_replaced_when_its_upstream_is_restarted() {
    let mut world = World::with_job(&[(4000, 4000)], job("root", 100, |_| {}));
    world.put(needing_approval(step("publish", &[("root", Condition::Succeeded)])));
    world.put(step("announce", &[("publish", Condition::Succeeded)]));
    let first = world.submit("root");
    world.finish("root", 0, r#"{"output": "old"}"#);
    world.repeat(RepeatKind::Restart, first).unwrap();
    world.change_leader();
    world.finish("root", 0, r#"{"output": "new"}"#);
    world.core.approve(last_run(&world, "publish"), "someone").unwrap();
    world.quiesce();
    assert!(world.process_of("publish").inputs().contains("new"));
    world.finish("publish", 0, "");
    assert_eq!(world.timeline_of("publish"), ["0 cancelled", "0 succeeded"]);
    assert_eq!(world.timeline_of("announce"), ["0 running"]);
}

#[test]
fn a_waiting_retry_keeps_no_shard_once_its_upstream_is_restarted() {
    let mut world = World::with_job(&[(4000, 4000)], job("root", 100, |spec| spec.shard_count = 2));
    world.put(by_shard("mapped", "root", 2));
    let first = world.submit("root");
    for (job, code) in [("root", 0), ("root", 1), ("mapped", 0)] {
        world.finish(job, code, "");
    }
    world.put(needing_approval(by_shard("mapped", "root", 2)));
    let retry = world.repeat(RepeatKind::Retry, first).unwrap();
    world.quiesce();
    world.finish_all(0);
    world.repeat(RepeatKind::Restart, retry).unwrap();
    world.quiesce();
    world.finish_all(0);
    world.core.approve(last_run(&world, "mapped"), "someone").unwrap();
    world.quiesce();
    assert_eq!(world.running_jobs(), "mapped mapped");
}

#[test]
fn a_step_by_shard_ends_if_its_upstream_comes_with_fewer_shards() {
    let root = |shard_count| job("root", 100, |spec| spec.shard_count = shard_count);
    let mut world = World::with_job(&[(4000, 4000)], root(3));
    world.put(by_shard("mapped", "root", 3));
    let first = world.submit("root");
    world.finish("root", 0, "");
    world.put(needing_approval(root(3)));
    let restart = world.repeat(RepeatKind::Restart, first).unwrap();
    world.quiesce();
    world.finish_all(0);
    world.put(root(2));
    world.core.approve(restart, "someone").unwrap();
    world.quiesce();
    world.finish_all(0);
    assert_eq!(world.timeline_of("mapped"), ["0 cancelled", "0 failed"]);
}

#[test]
fn runs_that_wait_for_approval_cost_no_later_time() {
    let mut world = World::with_job(
        &[(4000, 4000)],
        needing_approval(job("job", 100, |spec| spec.schedule = every(1000))),
    );
    world.wait(4000);
    assert_eq!(world.timeline(), ["1 pending", "2 pending", "3 pending", "4 pending"]);
}

#[test]
fn a_backfill_of_a_running_time_does_not_double_its_step_by_shard() {
    let root = job("root", 100, |spec| (spec.shard_count, spec.schedule) = (2, every(3_600_000)));
    let mut world = World::with_job(&[(4000, 4000)], root);
    world.put(by_shard("mapped", "root", 2));
    for _ in 0..2 {
        world
            .core
            .backfill("root", &crate::core::Backfill { from: START, to: START, ..Default::default() })
            .unwrap();
        world.quiesce();
        world.finish("root", 0, "");
    }
    for _ in 0..3 {
        world.finish_all(0);
    }
    assert_eq!(world.timeline_of("mapped"), ["0 succeeded"]);
}
