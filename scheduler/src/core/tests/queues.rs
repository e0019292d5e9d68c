//! Delayed runs, idempotency keys, consumers, retries, dead letters and callbacks.

use belfry_common::id::RunId;
use belfry_common::proto::{AttemptState, JobSpec, ReasonCode, RetrySpec, RunState, RunTags};

use super::world::{START, World, every, job};
use crate::core::{
    ConsumerRequest, ConsumerResult, DeliveryBody, Due, Key, Refusal, RepeatKind, RetryOverride, Submission,
};

const AGENT: &[(u64, u64)] = &[(4000, 4000)];

fn pull_job(edit: impl FnOnce(&mut JobSpec)) -> World {
    let mut spec = JobSpec { pull: true, ..JobSpec::named("job") };
    edit(&mut spec);
    World::with_job(&[], spec)
}

fn later(millis: u64, tenant: &str) -> Submission {
    let tags = RunTags { tenant: Some(tenant.into()), ..RunTags::default() };
    Submission { due: Due::After(millis), tags, ..Submission::default() }
}

fn request(tenant: Option<&str>) -> ConsumerRequest {
    ConsumerRequest {
        consumer: "consumer".into(),
        duration_ms: 1000,
        tenant: tenant.map(str::to_owned),
        run: None,
        groups: Vec::new(),
    }
}

fn letters(world: &World) -> usize {
    world.core.dead_letters(None, RunId(u64::MAX)).count()
}

#[test]
fn delayed_runs_start_on_their_millisecond_and_in_order_of_time() {
    let mut world = World::with_job(AGENT, job("job", 100, |_| {}));
    let ids =
        [7_200_003, 7_200_001, 7_200_002].map(|delay| world.core.submit("job", later(delay, "a")).unwrap());
    world.crash(true, 7_200_000);
    world.quiesce();
    assert_eq!(world.why("job"), format!("notDue: run {} is due at 2027-01-01T02:00:00.001Z", ids[1]));
    world.pass(1);
    world.quiesce();
    world.wait(100);
    for index in [1, 2, 0] {
        assert_eq!(world.process_of("job").variables()["BELFRY_RUN_ID"], ids[index].to_string());
        world.finish_all(0);
    }
}

#[test]
fn more_than_a_queue_may_fall_due_and_none_is_dropped_or_hidden_from_its_tenant() {
    let mut world = pull_job(|_| {});
    world.core.submit_all("job", vec![later(100, "busy"); 80]).unwrap();
    let last = world.core.submit("job", later(200, "quiet")).unwrap();
    world.wait(300);
    assert!(matches!(world.core.submit("job", Submission::default()), Err(Refusal::QueueFull(_))));
    assert_eq!(world.core.lease("job", &request(Some("quiet"))).unwrap().run.id, last.0);
    let mut take = || {
        world.tick();
        world.core.lease("job", &request(None))
    };
    assert_eq!(std::iter::from_fn(&mut take).count(), 80);
}

#[test]
fn deleting_a_job_cancels_its_delayed_runs_even_across_a_crash() {
    let mut world = World::with_job(AGENT, job("job", 100, |_| {}));
    world.core.submit_all("job", vec![later(5000, "a"); 3]).unwrap();
    world.core.delete_job("job").unwrap();
    world.core.put_job(job("job", 100, |_| {}), None).unwrap();
    world.change_leader();
    world.wait(6000);
    assert_eq!((world.timeline(), world.running()), (vec!["5 cancelled".to_owned(); 3], vec![0]));
}

#[test]
fn a_key_holds_for_a_day_and_a_conflict_refuses_the_whole_batch() {
    let mut world = pull_job(|_| {});
    let keyed = |key: &str, delay| Submission { idempotency_key: Some(key.into()), ..later(delay, "a") };
    let first = world.core.submit("job", keyed("k", 5)).unwrap();
    world.crash(true, 24 * 3_600_000 - 1);
    assert_eq!(world.core.submit("job", keyed("k", 5)).unwrap(), first);
    for batch in [vec![keyed("new", 5), keyed("k", 6)], vec![keyed("new", 5), keyed("new", 6)]] {
        assert!(matches!(world.core.submit_all("job", batch), Err(Refusal::Conflict(_))));
    }
    world.wait(100);
    assert_eq!(world.all_runs().len(), 1);
    assert!(!world.store.keys().any(|key| matches!(key, Key::Idempotency(_))));
    assert_ne!(world.core.submit("job", keyed("k", 6)).unwrap(), first);
}

#[test]
fn a_success_closes_the_waiting_alternatives_of_its_tenant() {
    let mut world = World::with_job(AGENT, job("paid", 100, |spec| spec.close_alternatives = true));
    world.put(job("remind", 100, |_| {}));
    let mut submit = |job, delay, tenant, order: &str| {
        let mut submission = later(delay, tenant);
        submission.tags.correlation_id = Some(order.into());
        world.core.submit(job, submission).unwrap()
    };
    let ids = [
        submit("remind", 9000, "a", "1"),
        submit("remind", 9000, "b", "1"),
        submit("remind", 9000, "a", "2"),
        submit("remind", 0, "a", "1"),
    ];
    submit("paid", 0, "a", "1");
    world.quiesce();
    world.finish("remind", 0, "");
    assert_eq!(world.state(ids[0]), RunState::Pending, "its job has not opted in");
    world.finish("paid", 0, "");
    assert_eq!(
        ids.map(|id| world.state(id)),
        [RunState::Cancelled, RunState::Pending, RunState::Pending, RunState::Succeeded]
    );
    assert_eq!(world.run_with_shards(ids[0]).run.reason.unwrap().code(), ReasonCode::Correlated);
}

#[test]
fn an_expired_lease_is_a_lost_attempt_whose_report_is_refused() {
    let mut world = pull_job(|spec| {
        spec.failover = true;
        spec.timeout_ms = Some(2500);
    });
    let id = world.submit("job");
    let first = world.core.lease("job", &request(None)).unwrap().id;
    world.wait(900);
    world.change_leader();
    world.wait(1000);
    assert!(
        world.core.lease("job", &request(None)).is_none() && world.core.find_consumer_lease(first).is_ok()
    );
    world.pass(1);
    assert!(
        world
            .core
            .finish_consumer_lease(first, ConsumerResult { succeeded: true, ..ConsumerResult::default() })
            .is_err()
    );
    world.wait(1200);
    let second = world.core.lease("job", &request(None)).unwrap().id;
    while world.core.extend_consumer_lease(second, None, None).is_ok() {
        world.wait(500);
    }
    let states: Vec<_> =
        world.run_with_shards(id).shards[0].attempts.iter().map(|attempt| attempt.state()).collect();
    assert_eq!(states, [AttemptState::Lost, AttemptState::TimedOut]);
}

#[test]
fn a_consumers_retry_time_is_kept_within_the_budget_and_the_end_is_a_dead_letter() {
    let mut world = pull_job(|spec| spec.max_concurrent_runs = Some(1));
    let id = world.submit("job");
    world.submit("job");
    for _ in 0..3 {
        let lease = world.core.lease("job", &request(None)).unwrap();
        assert_eq!(lease.run.id, id.0);
        world
            .core
            .finish_consumer_lease(
                lease.id,
                ConsumerResult { retry: RetryOverride::After(5000), ..ConsumerResult::default() },
            )
            .unwrap();
        world.wait(5000);
        assert_eq!(world.why("job").starts_with("noConsumer"), lease.attempt == 3, "{}", world.why("job"));
        world.wait(100);
    }
    world.change_leader();
    assert_eq!((world.state(id), letters(&world)), (RunState::Failed, 1));
    world.repeat(RepeatKind::Retry, id).unwrap();
    assert_eq!(letters(&world), 0);
}

#[test]
fn retries_end_at_an_excepted_code_or_at_the_deadline() {
    let retry = RetrySpec {
        max_attempts: 100,
        except_exit_codes: vec![64],
        deadline_ms: Some(5000),
        ..RetrySpec::usual()
    };
    let mut world = World::with_job(
        AGENT,
        job("job", 100, |spec| {
            spec.retry = Some(retry);
            spec.keep_runs = Some(1);
        }),
    );
    let ending = |world: &World, id| {
        (
            world.run_with_shards(id).run.reason.unwrap().code(),
            world.state(id),
            world.run_with_shards(id).shards[0].attempts.len(),
        )
    };
    let excepted = world.submit("job");
    world.finish_all(64);
    assert_eq!(ending(&world, excepted), (ReasonCode::ExitCode, RunState::Failed, 1));
    let too_late = world.submit("job");
    for pause in [1100, 2100, 0] {
        world.finish_all(1);
        world.wait(pause);
    }
    assert_eq!(
        ending(&world, too_late),
        (ReasonCode::ExitCode, RunState::Failed, 3),
        "the next try would be at 7 s"
    );
    let hanging = world.submit("job");
    world.crash(true, 4000);
    world.wait(1100);
    assert_eq!(ending(&world, hanging), (ReasonCode::Deadline, RunState::Failed, 1));
    world.wait(500);
    assert_eq!(letters(&world), 3, "they outlast keepRuns");
    world.pass(3_600_000);
    world.wait(500);
    assert_eq!((letters(&world), world.core.run(excepted)), (0, None));
}

#[test]
fn a_callback_is_tried_until_it_is_taken_also_by_the_next_leader() {
    let mut world =
        World::with_job(AGENT, job("job", 100, |spec| spec.callback = Some("http://127.0.0.1/done".into())));
    let id = world.submit("job");
    world.finish_all(3);
    for pause in [1000, 2000] {
        let delivery = world.deliveries.pop().unwrap();
        world.core.delivered(delivery.id, Err("refused".into()));
        world.wait(pause - 100);
        assert!(world.deliveries.is_empty());
        world.wait(100);
    }
    world.change_leader();
    let delivery = world.deliveries.pop().unwrap();
    assert!(
        matches!(&delivery.body, DeliveryBody::Callback(_, run) if run.id() == id && run.run.state() == RunState::Failed)
    );
    world.core.delivered(delivery.id, Ok(()));
    world.change_leader();
    assert!(world.deliveries.is_empty());
}

#[test]
fn jitter_delays_the_start_but_not_the_time_and_an_edit_loses_none() {
    let spec = job("job", 100, |spec| {
        spec.schedule = every(20_000);
        spec.jitter_ms = Some(19_000);
    });
    let mut world = World::with_job(AGENT, spec.clone());
    let offset = (world.core.job("job").unwrap().next_fire_at.unwrap() - START - 20_000) as u64;
    assert!((100..19_000).contains(&offset), "{offset}");
    world.wait(19_000);
    world.crash(true, 500);
    world.pass(499 + offset);
    world.quiesce();
    assert_eq!(world.timeline(), [""; 0]);
    world.wait(100);
    assert_eq!(world.process_of("job").variables()["BELFRY_SCHEDULED_AT"], "2027-01-01T00:00:20Z");
    world.finish_all(0);
    world.wait(20_000 - offset);
    world.put(JobSpec { schedule: None, jitter_ms: None, ..spec });
    assert_eq!(world.timeline(), ["20 succeeded", "40 running"]);
}
