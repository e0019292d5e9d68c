//! Runs that wait on a daemon's agent, while the daemon changes.

use belfry_common::id::RunId;
use belfry_common::proto::{AppSpec, JobSpec, RetrySpec, RunState, SecretRecord, Trigger};

use super::world::{World, every, job};

const AGENT: &[(u64, u64)] = &[(1000, 4096)];

fn daemon(edit: impl FnOnce(&mut JobSpec)) -> JobSpec {
    job("job", 100, |spec| {
        spec.daemon = true;
        spec.schedule = every(86_400_000);
        spec.max_concurrent_runs = Some(5);
        edit(spec);
    })
}

fn running_run(world: &World) -> RunId {
    assert_eq!(world.running(), [1]);
    RunId(world.process_of("job").assignment().run_id)
}

#[test]
fn they_are_cancelled_when_the_job_becomes_a_service() {
    let mut world = World::with_job(AGENT, daemon(|_| {}));
    let runs = [(); 3].map(|()| world.submit("job"));
    world.put(job("job", 100, |spec| spec.daemon = true));
    assert_eq!(runs.map(|id| world.state(id)), [RunState::Running, RunState::Cancelled, RunState::Cancelled]);
    world.finish_all(0);
    assert_eq!(world.run_with_shards(running_run(&world)).run.trigger(), Trigger::Service);
}

#[test]
fn none_starts_beside_the_retry_of_a_run_from_before_an_update() {
    let retrying = |spec: &mut JobSpec| spec.retry = Some(RetrySpec { delay_ms: 500, ..RetrySpec::usual() });
    let mut world = World::with_job(AGENT, daemon(retrying));
    let old = world.submit("job");
    world.finish_all(1);
    world.put(JobSpec { priority: 1, ..daemon(retrying) });
    world.wait(1000);
    let new = world.submit("job");
    assert_eq!(running_run(&world), old);
    assert!(world.why("job").contains("earlier run"), "{}", world.why("job"));
    world.finish_all(0);
    assert_eq!(running_run(&world), new);
}

#[test]
fn none_starts_beside_an_attempt_that_began_while_the_daemon_had_no_slot() {
    let app =
        |memory_mb| AppSpec { url: "file:///app".into(), cpu_milli: 100, memory_mb, ..AppSpec::named("app") };
    let mut world = World::new(AGENT);
    world.core.publish_app(app(64)).unwrap();
    world.put(daemon(|spec| {
        spec.app = Some("app".into());
        spec.retry = Some(RetrySpec { delay_ms: 500, ..RetrySpec::usual() });
    }));
    let old = world.submit("job");
    world.core.publish_app(app(32)).unwrap();
    world.quiesce();
    world.finish_all(1);
    world.wait(1000);
    world.change_leader();
    let new = world.submit("job");
    assert_eq!(running_run(&world), old);
    world.finish_all(0);
    assert_eq!(running_run(&world), new);
    assert!(world.process_of("job").worker_slot.is_some());
}

#[test]
fn they_keep_their_order_when_a_new_leader_finishes_an_update() {
    let mut world = World::with_job(AGENT, daemon(|_| {}));
    let runs = [(); 7].map(|()| world.submit("job"));
    world.core.put_job(daemon(|spec| spec.max_concurrent_runs = Some(9)), None).unwrap();
    world.change_leader();
    for id in runs {
        assert_eq!(running_run(&world), id);
        world.finish_all(0);
    }
}

#[test]
fn they_get_a_secret_as_it_is_when_they_begin() {
    let secret = |value: &str| SecretRecord { name: "db".into(), value: value.into(), ..Default::default() };
    let mut world = World::new(AGENT);
    world.core.put_secret(secret("before")).unwrap();
    world.put(daemon(|spec| spec.secrets = [("DB".into(), "db".into())].into()));
    world.submit("job");
    world.submit("job");
    let first = world.process_of("job");
    world.core.put_secret(secret("after")).unwrap();
    world.quiesce();
    world.finish_all(0);
    let second = world.process_of("job");
    assert_eq!((first.env["DB"].as_str(), second.env["DB"].as_str()), ("before", "after"));
    assert_ne!(first.worker_slot, second.worker_slot, "a worker would keep the old value");
}
