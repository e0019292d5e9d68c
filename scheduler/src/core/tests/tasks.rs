//! Shards that save a state, sleep and spawn.

use belfry_common::id::RunId;
use belfry_common::proto::{JobSpec, Overlap, ReasonCode, RunState};
use serde_json::Value;

use super::world::{World, every, job};
use crate::core::{Key, RepeatKind, Submission};

const SPAWN_TWO: &str =
    r#"{"state": "spawned", "spawn": [{"job": "child", "parameter": "a"}, {"job": "child"}]}"#;

fn world_with(edit: impl FnOnce(&mut JobSpec)) -> (World, RunId) {
    let mut world = World::with_job(&[(2000, 4000)], job("parent", 1000, edit));
    world.put(job("child", 1000, |spec| {
        spec.set_overlap(Overlap::Allow);
        spec.keep_runs = Some(1);
    }));
    let id =
        world.core.submit("parent", Submission { state: Some("0".into()), ..Submission::default() }).unwrap();
    world.quiesce();
    (world, id)
}

#[test]
fn a_sleeping_run_holds_no_capacity_and_no_turn_and_then_waits_for_one() {
    let (mut world, id) = world_with(|_| {});
    let other = world.submit("parent");
    world.wait(300);
    world.finish("parent", 0, r#"{"state": 1, "stateVersion": 7, "sleep": "5s"}"#);
    world.change_leader();
    assert_eq!((world.state(id), world.state(other)), (RunState::Blocked, RunState::Running));
    assert_eq!(world.why("parent"), "sleeping: shard 0 sleeps until 2027-01-01T00:00:05.301Z");
    world.wait(5100);
    world.change_leader();
    assert_eq!((world.state(id), world.running()), (RunState::Pending, vec![1]));
    world.finish_all(0);
    let launch = world.process_of("parent");
    let told = ["BELFRY_ATTEMPT", "BELFRY_REVISION", "BELFRY_STATE_VERSION"]
        .map(|name| launch.variables()[name].clone());
    assert_eq!(
        (launch.state(), told.join(" ").as_str(), world.run_with_shards(id).shards[0].waiting_ms),
        ("1", "2 1 7", 5100)
    );
}

#[test]
fn a_parent_gets_its_childrens_outputs_however_long_they_take() {
    let (mut world, id) = world_with(|_| {});
    world.finish("parent", 0, SPAWN_TWO);
    world.finish("child", 0, r#"{"output": {"size": 3}}"#);
    assert_eq!(world.why("parent"), "children: shard 0 waits for 1 of its 2 children");
    world.crash(true, 2 * 3_600_000);
    world.wait(500);
    world.finish("child", 9, "");
    let inputs: Value = serde_json::from_str(world.process_of("parent").inputs()).unwrap();
    assert_eq!(
        (&inputs[0]["shards"][0]["output"]["size"], &inputs[1]["state"]),
        (&3.into(), &"failed".into())
    );
    assert_eq!(inputs[0]["parentId"], id.to_string());
    world.finish_all(0);
    world.wait(500);
    assert_eq!(
        world.store.keys().filter(|key| matches!(key, Key::Run(_))).count(),
        2,
        "the children are let go"
    );
}

#[test]
fn a_step_is_saved_whole_or_not_at_all() {
    let (mut world, id) = world_with(|spec| spec.failover = true);
    world.finish("parent", 0, r#"{"state": 1, "spawn": [{"job": "child"}, {"job": "nobody"}]}"#);
    assert_eq!(
        world.run_with_shards(id).shards[0].failure().unwrap().message,
        "could not spawn: there is no job 'nobody'"
    );
    world.wait(1100);
    assert_eq!((world.process_of("parent").state(), world.all_runs().len()), ("0", 1));
    world.finish("parent", 1, r#"{"state": "checkpoint"}"#);
    world.wait(2100);
    assert_eq!(world.process_of("parent").state(), r#""checkpoint""#);
}

#[test]
fn steps_do_not_count_as_failures_and_keep_a_bounded_record() {
    let (mut world, id) = world_with(|_| {});
    for _ in 0..120 {
        world.finish("parent", 0, r#"{"spawn": []}"#);
    }
    let shard = &world.run_with_shards(id).shards[0];
    assert_eq!((shard.revision, shard.attempts.len(), shard.attempts[99].number), (120, 100, 121));
}

#[test]
fn a_wake_is_not_lost_on_a_step_that_is_still_running() {
    let (mut world, id) = world_with(|_| {});
    let sleep = r#"{"wakeAt": "2030-01-01T00:00:00Z"}"#;
    world.core.wake(id).unwrap();
    world.change_leader();
    world.finish("parent", 0, sleep);
    world.wait(100);
    world.finish("parent", 0, sleep);
    assert_eq!(world.state(id), RunState::Blocked);
    world.core.wake(id).unwrap();
    world.quiesce();
    assert_eq!(world.process_of("parent").variables()["BELFRY_ATTEMPT"], "3");
}

#[test]
fn a_restart_stops_the_tree_and_begins_from_the_initial_state() {
    let (mut world, id) = world_with(|_| {});
    world.finish("parent", 0, SPAWN_TWO);
    world.finish("child", 0, SPAWN_TWO);
    let new = world.repeat(RepeatKind::Restart, id).unwrap();
    world.quiesce();
    let (cancelled, others): (Vec<_>, Vec<_>) =
        world.all_runs().into_values().partition(|records| records.run.state() == RunState::Cancelled);
    assert_eq!((cancelled.len(), others.len(), world.running()), (5, 1, vec![1]));
    assert_eq!(
        (world.process_of("parent").state(), world.run_with_shards(new).run.lineage().retry_of),
        ("0", Some(id.0))
    );
}

#[test]
fn a_retry_resumes_only_the_failed_shards_and_keeps_the_others_outputs() {
    let (mut world, id) = world_with(|spec| {
        spec.shard_count = 2;
        spec.keep_runs = Some(1);
    });
    world.finish("parent", 0, r#"{"output": "kept"}"#);
    world.finish("parent", 1, r#"{"state": 5}"#);
    world.submit("parent");
    world.finish_all(0);
    world.wait(500);
    assert_eq!(world.core.run(id), None);
    world.core.set_job_disabled("parent", true).unwrap();
    let retry = world.repeat(RepeatKind::Retry, id).unwrap();
    world.change_leader();
    world.core.set_job_disabled("parent", false).unwrap();
    world.change_leader();
    assert_eq!((world.running(), world.process_of("parent").state()), (vec![1], "5"));
    world.finish_all(0);
    assert_eq!(
        (world.state(retry), world.run_with_shards(retry).shards[0].output()),
        (RunState::Succeeded, r#""kept""#)
    );
}

#[test]
fn a_daemon_cannot_block() {
    let (mut world, id) = world_with(|_| {});
    world.finish("parent", 0, r#"{"sleep": "1h"}"#);
    world.put(job("parent", 1000, |spec| spec.daemon = true));
    assert_eq!(world.state(id), RunState::Cancelled);
    world.finish("parent", 0, r#"{"sleep": "1h"}"#);
    let service = world.all_runs().pop_last().unwrap().1;
    assert_eq!(service.shards[0].failure().unwrap().code(), ReasonCode::BadResult);
}

#[test]
fn a_restarted_child_keeps_its_place_in_the_tree() {
    let (mut world, id) = world_with(|_| {});
    world.finish("parent", 0, r#"{"spawn": [{"job": "child"}]}"#);
    let child = RunId(world.run_with_shards(id).shards[0].children[0]);
    let new = world.repeat(RepeatKind::Restart, child).unwrap();
    world.change_leader();
    assert_eq!(
        (world.state(id), world.run_with_shards(id).shards[0].children.clone()),
        (RunState::Blocked, vec![new.0])
    );
    world.core.cancel(id);
    world.quiesce();
    assert_eq!(world.state(new), RunState::Cancelled);
}

#[test]
fn a_run_has_one_retry_at_a_time_which_always_runs_something() {
    let gang_daemon = |count| {
        job("job", 100, |spec| {
            spec.daemon = true;
            spec.gang = true;
            spec.shard_count = count;
            spec.schedule = every(3_600_000);
        })
    };
    let mut world = World::with_job(&[(2000, 4000)], gang_daemon(3));
    let id = world.submit("job");
    for code in [0, 0, 1] {
        world.finish("job", code, "");
    }
    let first = world.repeat(RepeatKind::Retry, id).unwrap();
    assert!(
        world
            .repeat(RepeatKind::Retry, id)
            .unwrap_err()
            .to_string()
            .ends_with(&format!("repeated as run {first}"))
    );
    world.quiesce();
    world.finish("job", 1, "");
    let cancelled = world.repeat(RepeatKind::Retry, first).unwrap();
    world.core.cancel(cancelled);
    world.put(gang_daemon(2));
    world.repeat(RepeatKind::Retry, cancelled).unwrap();
    world.quiesce();
    assert_eq!(world.running(), [2]);
}
