//! Forecasts beside what then happens, and deadlines.

use std::collections::BTreeMap;

use belfry_common::proto::job_spec::FinishBy;
use belfry_common::proto::{
    AlertEvent, AlertRule, Condition, GroupSpec, Handler, JobSpec, Named, Overlap, ResourceSpec, RunState,
    Upstream,
};
use belfry_common::time::UnixMillis;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::world::{START, World, every, job};
use crate::core::{DeliveryBody, Due, Forecast, Horizon, Submission};

fn lasting(name: &str, cpu_milli: u64, seconds: u64, edit: impl FnOnce(&mut JobSpec)) -> JobSpec {
    job(name, cpu_milli, |spec| {
        spec.expected_duration_ms = Some(seconds * 1000);
        edit(spec);
    })
}

fn after(job: &str) -> Vec<Upstream> {
    vec![Upstream { job: job.to_owned(), on: Condition::Succeeded.into(), ..Upstream::default() }]
}

impl World {
    fn forecast(&self, until: UnixMillis) -> Forecast {
        let horizon = Horizon { until, max_attempts: 100_000, is_for_present_runs: false };
        self.core.snapshot(until).unwrap().into_core().0.forecast(horizon)
    }

    /// As the leader does every few seconds.
    fn watch_deadlines(&mut self) {
        let Forecast { urgent, misses, .. } = self.forecast(self.now.wall() + 600_000);
        for (job, time) in urgent {
            self.core.make_urgent(job, time);
        }
        misses.iter().for_each(|miss| self.core.raise_risk(miss));
        self.quiesce();
    }

    /// The agent of each process, by its end and its id.
    fn endings(&self) -> BTreeMap<(UnixMillis, u64), usize> {
        let mut endings = BTreeMap::new();
        for (index, agent) in self.agents.iter().enumerate() {
            for (id, launch) in &agent.processes {
                let duration = self
                    .core
                    .stored_job(&launch.assignment().job_name)
                    .unwrap()
                    .0
                    .spec()
                    .expected_duration_ms();
                endings.insert(((id / 1000 + duration) as i64, *id), index);
            }
        }
        endings
    }

    /// Each process takes exactly its job's `expectedDuration`.
    fn run_exactly(&mut self, seconds: u64) {
        let until = self.now.wall() + seconds as i64 * 1000;
        while self.now.wall() < until {
            let timer = self
                .core
                .idle_time()
                .map(|wait| self.now.wall() + wait.as_micros().div_ceil(1000).max(1) as i64);
            let next = self.endings().keys().map(|(end, _)| *end).chain(timer).fold(until, i64::min);
            self.pass((next - self.now.wall()).clamp(0, 1000) as u64);
            let now = self.now.wall();
            for ((_, attempt), index) in self.endings().into_iter().filter(|((end, _), _)| *end <= now) {
                self.exit(index, attempt, 0);
                while self.leader_receives(index) {}
            }
            // All that happens at one moment reaches the core for one tick, as in a forecast.
            for _ in 0..5 {
                self.tick();
                for index in 0..self.agents.len() {
                    while self.agent_receives(index) {}
                    for attempt in self.agents[index].dying.clone() {
                        self.exit(index, attempt, 143);
                    }
                    while self.leader_receives(index) {}
                }
            }
            self.quiesce();
        }
    }

    fn with_rule(mut self, events: &[AlertEvent]) -> Self {
        let props = [("webhook.url".to_owned(), "http://127.0.0.1/".to_owned())].into();
        let on = events.iter().map(|event| (*event).into()).collect();
        self.core
            .put_alert_rule(AlertRule {
                name: "rule".into(),
                handler: Handler::Webhook.into(),
                props,
                on,
                ..Default::default()
            })
            .unwrap();
        self
    }

    /// Accepts those that have been sent since the last call.
    fn alerts_sent(&mut self) -> Vec<String> {
        let mut texts = Vec::new();
        while let Some(delivery) = self.deliveries.pop() {
            if let DeliveryBody::Alert(alert) = &delivery.body {
                texts.push(format!("{}: {}", alert.event().name(), alert.text));
            }
            self.core.delivered(delivery.id, Ok(()));
            self.quiesce();
        }
        texts
    }
}

fn busy_world(seed: u64) -> World {
    let (mut world, mut rng) = (World::new(&[(2000, 4000), (3000, 4000)]), StdRng::seed_from_u64(seed));
    world.core.put_resource(ResourceSpec { name: "licence".into(), count: 2 }).unwrap();
    world.core.put_group(GroupSpec { max_shards: Some(3), ..GroupSpec::named("small") }).unwrap();
    for number in 0..10 {
        let spec = lasting(
            &format!("job{number}"),
            *[500, 1000, 2000].choose(&mut rng).unwrap(),
            rng.random_range(1..9),
            |spec| {
                match rng.random_range(0..3) {
                    0 if number > 0 => spec.after = after(&format!("job{}", rng.random_range(0..number))),
                    _ => spec.schedule = every(rng.random_range(10..40) * 1000),
                }
                spec.shard_count = rng.random_range(1..3);
                spec.gang = rng.random_ratio(1, 4);
                spec.priority = rng.random_range(0..3);
                spec.preemptible = rng.random_ratio(1, 3);
                spec.group = ["", "small"].choose(&mut rng).unwrap().to_string();
                spec.uses.extend(rng.random_ratio(1, 4).then(|| ("licence".to_owned(), 1)));
                spec.set_overlap(
                    *[Overlap::Skip, Overlap::QueueOne, Overlap::Allow].choose(&mut rng).unwrap(),
                );
            },
        );
        world.put(spec);
    }
    world.put(lasting("once", 1500, 7, |_| {}));
    world.core.submit("once", Submission { due: Due::After(77_000), ..Submission::default() }).unwrap();
    world.run_exactly(45);
    world
}

#[test]
fn the_forecast_equals_what_then_happens_and_asking_changes_nothing() {
    for seed in 0..12 {
        let (mut world, mut unasked) = (busy_world(seed), busy_world(seed));
        let forecast = world.forecast(START + 165_000);
        for world in [&mut world, &mut unasked] {
            world.run_exactly(120);
        }
        assert_eq!(world.digest.as_ref().unwrap().text(), unasked.digest.as_ref().unwrap().text());
        let foreseen = forecast
            .runs
            .iter()
            .map(|run| (run.scheduled_at, run.job.0, run.state, run.count, run.start, run.end));
        let runs = world.all_runs().into_values().map(|records| records.run);
        let later = runs.filter(|run| {
            run.ended_at.is_none_or(|end| end > forecast.from)
                || run.skipped.as_ref().is_some_and(|own| own.last > forecast.from)
        });
        let mut real = Vec::from_iter(later.map(|run| {
            (
                run.scheduled_at,
                run.job_uid,
                run.state(),
                run.count,
                run.started_at,
                run.started_at.and(run.ended_at),
            )
        }));
        real.sort_by_key(|run| (run.0, run.1));
        let started = |run: &(_, _, RunState, _, _, _)| run.2 != RunState::Skipped;
        assert!(real.len() > 20);
        let (foreseen, real) =
            (Vec::from_iter(foreseen.filter(started)), Vec::from_iter(real.into_iter().filter(started)));
        let differing = Vec::from_iter(foreseen.iter().zip(&real).filter(|(one, other)| one != other));
        assert_eq!((foreseen.len(), differing), (real.len(), Vec::new()), "seed {seed}");
    }
}

/// Twelve workflows of two steps, each submitted behind work that can wait, on one CPU.
fn late_on_a_night(acts: bool) -> usize {
    let mut world = World::new(&[(1000, 4000)]);
    for number in 0..12 {
        world.put(lasting(&format!("bulk{number}"), 1000, 10, |spec| spec.schedule = every(3_600_000)));
    }
    for number in 0..12 {
        world.put(lasting(&format!("first{number}"), 1000, 2, |spec| spec.schedule = every(3_600_000)));
        world.put(lasting(&format!("last{number}"), 1000, 3, |spec| {
            spec.after = after(&format!("first{number}"));
            spec.finish_by = Some(FinishBy::FinishWithinMs((12 - number) * 5000 + 1000));
        }));
    }
    world.crash(true, 3_590_000);
    world.quiesce();
    for second in 0..200 {
        if acts && second % 5 == 0 {
            world.watch_deadlines();
        }
        if second == 30 {
            world.change_leader();
        }
        world.run_exactly(1);
    }
    let steps = Vec::from_iter(
        world
            .all_runs()
            .into_values()
            .map(|records| records.run)
            .filter(|run| run.job_name.starts_with("last")),
    );
    assert_eq!(steps.len(), 12);
    steps
        .iter()
        .filter(|run| {
            run.ended_at > world.core.due_of(belfry_common::id::JobUid(run.job_uid), run.scheduled_at)
        })
        .count()
}

#[test]
fn work_for_a_deadline_in_danger_goes_first() {
    assert_eq!([false, true].map(late_on_a_night), [12, 0]);
}

#[test]
fn a_step_without_a_run_is_at_risk_once_and_late_once() {
    let mut world = World::new(&[(1000, 4000)]).with_rule(&[AlertEvent::AtRisk, AlertEvent::Late]);
    world.put(lasting("hog", 1000, 20, |_| {}));
    world.put(lasting("extract", 1000, 10, |_| {}));
    world.put(lasting("load", 1000, 5, |spec| {
        (spec.after, spec.finish_by) = (after("extract"), Some(FinishBy::FinishWithinMs(25_000)))
    }));
    for name in ["hog", "extract"] {
        world.submit(name);
    }
    world.watch_deadlines();
    let [risk] = &world.alerts_sent()[..] else { panic!("not one alert") };
    let wanted = [
        "atRisk: Job 'load'",
        "'extract' starts at 2027-01-01T00:00:20Z (",
        "CPU",
        "then 'load' starts at 2027-01-01T00:00:30Z",
    ];
    assert!(wanted.iter().all(|part| risk.contains(part)), "{risk}");
    let mut later = Vec::new();
    for _ in 0..40 {
        world.crash(true, 0);
        world.watch_deadlines();
        world.quiesce();
        world.watch_deadlines();
        world.run_exactly(1);
        later.extend(world.alerts_sent());
    }
    assert!(matches!(&later[..], [late] if late.starts_with("late: Job 'load'")), "{later:?}");
}

#[test]
fn a_skipped_step_is_told_of_and_late_and_a_retry_in_time_is_not() {
    for is_mended in [false, true] {
        let mut world = World::new(&[(1000, 4000)]).with_rule(&[
            AlertEvent::Skipped,
            AlertEvent::Succeeded,
            AlertEvent::Late,
        ]);
        world.put(job("extract", 100, |_| {}));
        world.put(job("load", 100, |spec| {
            (spec.after, spec.finish_by) = (after("extract"), Some(FinishBy::FinishWithinMs(5000)))
        }));
        let first = world.submit("extract");
        world.finish_all(1);
        if is_mended {
            world.repeat(crate::core::RepeatKind::Retry, first).unwrap();
            world.quiesce();
        }
        let mut events = Vec::new();
        for _ in 0..8 {
            events.extend(world.alerts_sent().iter().map(|text| text.split(':').next().unwrap().to_owned()));
            world.finish_all(0);
            world.wait(1000);
        }
        assert_eq!(events.join(" "), if is_mended { "skipped succeeded succeeded" } else { "skipped late" });
    }
}

#[test]
fn no_risk_is_raised_while_agents_reconnect_or_an_alert_awaits_its_retry() {
    let mut world = World::new(&[(1000, 4000)]).with_rule(&[AlertEvent::AtRisk]);
    world.put(lasting("fine", 100, 1, |spec| {
        (spec.schedule, spec.finish_by) = (every(60_000), Some(FinishBy::FinishWithinMs(5000)))
    }));
    world.crash(true, 0);
    world.watch_deadlines();
    assert_eq!(world.alerts_sent(), [""; 0]);
    world.core.test_alert_rule("rule").unwrap();
    world.quiesce();
    world.core.delivered(world.deliveries[0].id, Err("down".into()));
    world.quiesce();
    assert!(world.forecast(START + 600_000).runs.iter().all(|run| !run.is_late));
}

#[test]
fn a_delayed_run_is_late_once_after_an_outage_and_not_again_when_it_is_edited() {
    let mut world = World::new(&[(1000, 4000)]).with_rule(&[AlertEvent::Late]);
    world.put(job("huge", 9000, |spec| spec.finish_by = Some(FinishBy::FinishWithinMs(5000))));
    let id =
        world.core.submit("huge", Submission { due: Due::After(1000), ..Submission::default() }).unwrap();
    world.crash(true, 60_000);
    world.quiesce();
    assert_eq!(world.alerts_sent().len(), 1);
    world.core.edit_run(id, |_| Ok(())).unwrap();
    world.change_leader();
    world.wait(120_000);
    assert_eq!(world.alerts_sent(), [""; 0]);
}
