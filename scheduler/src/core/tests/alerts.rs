//! When alert rules fire, and the rate limit.

use belfry_common::proto::{AlertEvent, AlertRule, Handler, Overlap, RetrySpec};

use super::world::{World, every, job};
use crate::core::DeliveryBody;

fn with_rule(edit: impl FnOnce(&mut AlertRule)) -> World {
    let mut world = World::with_job(
        &[(1000, 1000)],
        job("job", 1000, |spec| spec.retry = Some(RetrySpec { max_attempts: 1, ..RetrySpec::usual() })),
    );
    let props = [("webhook.url".into(), "http://127.0.0.1/".into())].into();
    let mut rule =
        AlertRule { name: "rule".into(), handler: Handler::Webhook.into(), props, ..Default::default() };
    edit(&mut rule);
    world.core.put_alert_rule(rule).unwrap();
    world
}

/// Delivers what is due, and gives the texts without their run ids.
fn take(world: &mut World) -> Vec<String> {
    let mut texts = Vec::new();
    world.quiesce();
    while !world.deliveries.is_empty() {
        let delivery = world.deliveries.remove(0);
        let DeliveryBody::Alert(alert) = delivery.body else { panic!("it is a callback") };
        let text = alert.text.split(" (run").next().unwrap();
        texts.push(if alert.held_back > 0 {
            format!("{} held back", alert.held_back)
        } else {
            text.to_owned()
        });
        world.core.delivered(delivery.id, Ok(()));
        world.quiesce();
    }
    texts
}

#[test]
fn a_run_that_waits_or_runs_too_long_is_told_of_once_under_any_leader() {
    let mut world = with_rule(|rule| {
        rule.waiting_ms = Some(2000);
        rule.running_ms = Some(5000);
    });
    world.submit("job");
    world.submit("job");
    world.wait(1900);
    world.change_leader();
    assert_eq!(take(&mut world), [""; 0]);
    world.wait(100);
    let why = "it waits for an earlier run to finish (maxConcurrentRuns is 1)";
    assert_eq!(take(&mut world), [format!("Job 'job' has a run that has been waiting for over 2s: {why}")]);
    world.change_leader();
    world.wait(3000);
    assert_eq!(take(&mut world), ["Job 'job' has a run that has been running for over 5s"]);
    world.finish_all(0);
    world.finish("job", 0, r#"{"sleep": "6s"}"#);
    world.wait(7000);
    world.change_leader();
    assert_eq!(take(&mut world), [""; 0], "a sleep is neither");
}

#[test]
fn a_backlog_or_dead_letters_are_told_of_again_only_after_halving() {
    let mut world = with_rule(|rule| {
        rule.backlog = Some(4);
        rule.dead_letters = Some(2);
    });
    world.core.submit_all("job", vec![Default::default(); 6]).unwrap();
    assert_eq!(take(&mut world), ["Job 'job' has 5 due runs waiting, over the limit of 4."]);
    world.change_leader();
    world.finish_all(0);
    world.submit("job");
    for _ in 0..4 {
        world.finish_all(1);
    }
    assert_eq!(take(&mut world), ["Job 'job' has 3 dead letters, over the limit of 2."]);
    world.core.submit_all("job", vec![Default::default(); 4]).unwrap();
    assert_eq!(take(&mut world).len(), 1);
}

#[test]
fn a_row_of_missed_times_is_one_alert_and_other_jobs_are_left_out() {
    let mut world = with_rule(|rule| {
        rule.on = vec![AlertEvent::Missed.into()];
        rule.job = Some("tick".into());
    });
    for name in ["tick", "other"] {
        world.put(job(name, 100, |spec| {
            spec.schedule = every(1000);
            spec.overlap = Some(Overlap::Skip.into());
        }));
    }
    world.crash(true, 5000);
    world.wait(3000);
    world.core.set_job_disabled("tick", true).unwrap();
    world.wait(2000);
    let starts = take(&mut world).into_iter().map(|text| text.split(": ").next().unwrap().to_owned());
    assert_eq!(
        Vec::from_iter(starts),
        [
            "Job 'tick' missed 4 times from 2027-01-01T00:00:01Z",
            "Job 'tick' missed its time 2027-01-01T00:00:06Z"
        ]
    );
}

#[test]
fn alerts_past_the_rate_are_counted_in_one_that_follows() {
    let mut world = with_rule(|rule| {
        rule.on = vec![AlertEvent::Failed.into()];
        rule.props.insert("alert.maxPerMinute".into(), "3".into());
    });
    for _ in 0..10 {
        world.submit("job");
        world.finish_all(1);
    }
    assert_eq!(take(&mut world), ["Job 'job' failed for 2027-01-01T00:00:00Z: shard 0 failed"; 3]);
    world.crash(true, 59_900);
    assert_eq!(take(&mut world), [""; 0]);
    world.wait(100);
    assert_eq!(take(&mut world), ["7 held back"]);
    assert_eq!(world.core.alerts_before(u64::MAX, 99, |_| true).len(), 4);
}

#[test]
fn a_receiver_that_was_down_is_not_flooded_and_a_waiting_alert_follows_its_rule() {
    let mut world = with_rule(|rule| {
        rule.on = vec![AlertEvent::Failed.into()];
        rule.props.insert("alert.maxPerMinute".into(), "3".into());
    });
    let fail_for_a_minute = |world: &mut World| {
        for _ in 0..3 {
            world.submit("job");
            world.finish_all(1);
        }
        for delivery in std::mem::take(&mut world.deliveries) {
            world.core.delivered(delivery.id, Err("down".into()));
        }
    };
    for _ in 0..4 {
        world.wait(60_000);
        fail_for_a_minute(&mut world);
    }
    let waiting = |world: &World| {
        world
            .core
            .alerts_before(u64::MAX, 99, |_| true)
            .iter()
            .filter(|record| record.delivered.is_none())
            .count()
    };
    assert!(waiting(&world) <= 5, "{}", waiting(&world));

    let mut rule = world.core.alert_rule("rule").unwrap().clone();
    rule.props.insert("webhook.url".into(), "http://127.0.0.2/".into());
    world.core.put_alert_rule(rule.clone()).unwrap();
    world.wait(60_000);
    assert!(matches!(&world.deliveries[0].body, DeliveryBody::Alert(alert) if alert.props == rule.props));
    world.core.delete_alert_rule("rule").unwrap();
    fail_for_a_minute(&mut world);
    world.wait(60_000);
    assert_eq!((waiting(&world), world.deliveries.len()), (0, 0));
}

#[test]
fn a_service_that_keeps_ending_is_told_of_once() {
    let mut world = with_rule(|rule| rule.on = vec![AlertEvent::Failed.into()]);
    world.put(job("service", 100, |spec| spec.daemon = true));
    for _ in 0..6 {
        world.finish_all(1);
        world.wait(20_000);
    }
    assert_eq!(take(&mut world), ["Service 'service' has ended 3 times in a row: shard 0 failed"]);
}
