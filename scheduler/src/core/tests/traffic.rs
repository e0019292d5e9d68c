//! What the simulation's users do beyond schedules: queues, consumers, tasks, workflows and repeats.

use std::collections::{BTreeMap, BTreeSet};

use belfry_common::id::{AttemptId, RunId};
use belfry_common::proto::{Condition, GroupSpec, Overlap, RetrySpec, RunState, RunTags, Trigger, Upstream};
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};

use super::world::{World, every, job};
use crate::core::{
    ConsumerRequest, ConsumerResult, DeliveryBody, Due, RepeatKind, RetryOverride, RunWithShards, Submission,
};

pub const GROUP: &str = "team";
pub const GROUP_SHARDS: usize = 3;
const ROOT_PERIOD: i64 = 3000;

#[derive(Default)]
pub struct Traffic {
    /// In all. A run that was due stays so when the clock steps back.
    pub stepped_back: i64,
    leases: Vec<AttemptId>,
    /// The newest lease of each shard.
    holders: BTreeMap<(u64, u32), AttemptId>,
    called_back: BTreeSet<u64>,
}

impl Traffic {
    pub fn define_jobs(world: &mut World) {
        let after = |steps: &[(&str, Condition)]| {
            Vec::from_iter(steps.iter().map(|(job, on)| Upstream {
                job: job.to_string(),
                on: (*on).into(),
                ..Upstream::default()
            }))
        };
        let retry = |deadline_ms| Some(RetrySpec { delay_ms: 200, deadline_ms, ..RetrySpec::usual() });
        world
            .core
            .put_group(GroupSpec { max_shards: Some(GROUP_SHARDS as u32), ..GroupSpec::named(GROUP) })
            .unwrap();
        for spec in [
            job("root", 100, |spec| {
                spec.schedule = every(ROOT_PERIOD as u64);
                spec.jitter_ms = Some(900);
            }),
            job("step", 100, |spec| {
                spec.after = after(&[("root", Condition::Succeeded)]);
                spec.shard_count = 2;
            }),
            job("join", 100, |spec| {
                spec.after = after(&[("root", Condition::Finished), ("step", Condition::Succeeded)]);
                spec.after_timeout_ms = Some(15_000);
            }),
            job("task", 100, |spec| {
                spec.group = GROUP.into();
                spec.shard_count = 2;
                spec.max_concurrent_runs = Some(2);
                spec.retry = retry(Some(60_000));
                spec.priority = 1;
                spec.max_shards_per_agent = Some(1);
            }),
            job("child", 100, |spec| {
                spec.group = GROUP.into();
                spec.priority = 1;
                spec.set_overlap(Overlap::Allow);
            }),
            job("queue", 100, |spec| {
                spec.command = None;
                spec.pull = true;
                spec.close_alternatives = true;
                spec.retry = retry(None);
                spec.callback = Some("http://127.0.0.1/done".into());
            }),
        ] {
            world.core.put_job(spec, None).unwrap();
        }
    }

    /// Gives the runs that were accepted.
    pub fn act(&mut self, world: &mut World, rng: &mut StdRng) -> Vec<RunId> {
        let run = world.stored_runs().map(|run| RunId(run.id)).rev().take(25).choose(rng).unwrap_or(RunId(0));
        let due = *[Due::Now, Due::After(700), Due::After(20_000), Due::At(world.now.wall() - 5)]
            .choose(rng)
            .unwrap();
        match rng.random_range(0..20) {
            0..3 => return submit(world, rng, due),
            3..7 => self.lease(world, rng),
            7..12 => self.report(world, rng),
            12 => {
                let _ = world.core.wake(run);
            }
            13 => {
                let _ = world.core.edit_run(run, |run| {
                    run.due = due;
                    Ok(())
                });
            }
            14 => return Vec::from_iter(world.repeat(RepeatKind::Retry, run)),
            15 if rng.random() => return Vec::from_iter(world.repeat(RepeatKind::Restart, run)),
            _ => self.answer_callbacks(world, rng.random()),
        }
        Vec::new()
    }

    pub fn answer_callbacks(&mut self, world: &mut World, accept: bool) {
        for delivery in std::mem::take(&mut world.deliveries) {
            if let DeliveryBody::Callback(_, run) = &delivery.body {
                self.called_back.extend(accept.then_some(run.run.id));
            }
            world.core.delivered(delivery.id, if accept { Ok(()) } else { Err("down".into()) });
        }
    }

    /// A crash that lost its commit also lost the replies to these.
    pub fn forget_holders(&mut self) {
        self.holders.clear();
    }

    /// For a world in which the root has been deleted and its runs have ended.
    pub fn each_step_has_each_time_once(world: &World) {
        let times_of = |job: &str| {
            let runs = world.runs_where(|run| run.job_name == job).into_values().map(|records| records.run);
            let firsts = runs.filter(|run| run.trigger() != Trigger::Api && run.lineage().retry_of.is_none());
            let mut times: Vec<_> = firsts
                .flat_map(|run| (0..run.count as i64).map(move |nth| run.scheduled_at + nth * ROOT_PERIOD))
                .collect();
            times.sort_unstable();
            times
        };
        for step in ["step", "join"] {
            assert_eq!(times_of(step), times_of("root"), "a time is missing from a step, or there twice");
        }
    }

    /// For a world in which everything has settled. Gives what became of the runs, to show what was reached.
    pub fn at_end(&self, all_runs: &BTreeMap<RunId, RunWithShards>) -> BTreeSet<String> {
        let (mut keys, mut reached) = (BTreeSet::new(), BTreeSet::new());
        for records in all_runs.values() {
            let run = &records.run;
            assert!(
                !run.delayed
                    || run.started_at.is_none()
                    || run.started_at() + self.stepped_back >= run.scheduled_at,
                "a run started early"
            );
            if run.job_name == "queue" && run.started_at.is_some() {
                assert!(self.called_back.contains(&run.id), "a callback was lost");
            }
            if let Some(key) = run.parameter.as_ref().filter(|_| run.lineage().retry_of.is_none()) {
                assert!(keys.insert((&run.job_name, key)), "an idempotency key has two runs");
            }
            if let Some(parent) = run.lineage().parent_run {
                assert!(
                    all_runs[&RunId(parent)].shards.iter().any(|shard| shard.revision > 0),
                    "a child was spawned without its step"
                );
            }
            let attempts = records.shards.iter().flat_map(|shard| &shard.attempts);
            let reasons = run.reason.iter().chain(attempts.flat_map(|attempt| &attempt.reason));
            reached.extend(reasons.map(|reason| format!("{:?}", reason.code())));
            reached.extend(
                (run.state() == RunState::Succeeded)
                    .then(|| format!("{:?} {}", run.trigger(), run.lineage().retry_of.is_some())),
            );
        }
        reached
    }

    fn lease(&mut self, world: &mut World, rng: &mut StdRng) {
        let tenant = rng.random_bool(0.3).then(|| "a".to_owned());
        let request = ConsumerRequest {
            consumer: "consumer".into(),
            duration_ms: 4000,
            tenant,
            run: None,
            groups: Vec::new(),
        };
        if let Some(lease) = world.core.lease("queue", &request) {
            let earlier = self.holders.insert((lease.run.id, lease.item), lease.id);
            assert!(
                earlier.is_none_or(|earlier| world.core.find_consumer_lease(earlier).is_err()),
                "two consumers hold one run"
            );
            self.leases.push(lease.id);
        }
    }

    fn report(&mut self, world: &mut World, rng: &mut StdRng) {
        let Some(&lease) = self.leases.iter().rev().take(3).choose(rng) else { return };
        let retry =
            *[RetryOverride::ByPolicy, RetryOverride::After(900), RetryOverride::Never].choose(rng).unwrap();
        match rng.random_range(0..3) {
            0 => {
                let _ = world.core.extend_consumer_lease(lease, None, None);
            }
            1 => {
                let _ = world.core.finish_consumer_lease(
                    lease,
                    ConsumerResult { succeeded: true, ..ConsumerResult::default() },
                );
            }
            _ => {
                let _ = world
                    .core
                    .finish_consumer_lease(lease, ConsumerResult { retry, ..ConsumerResult::default() });
            }
        }
    }
}

/// What a task's process writes. Its state is the number of its steps.
pub fn task_result(revision: u64, rng: &mut StdRng) -> String {
    let spawn = r#", "spawn": [{"job": "child"}, {"job": "child"}]"#;
    let wait =
        ["", r#", "sleep": "800ms""#, r#", "sleep": "1h""#, spawn, &format!(r#"{spawn}, "sleep": "2s""#)]
            .choose(rng)
            .unwrap()
            .to_string();
    format!(r#"{{"state": {}, "output": 1{wait}}}"#, revision + 1)
}

fn submit(world: &mut World, rng: &mut StdRng, due: Due) -> Vec<RunId> {
    let job = ["queue", "queue", "task"].choose(rng).unwrap();
    let key = format!("{due:?} {}", rng.random_range(0..40));
    let tenant = Some(["a", "b"][key.len() % 2].to_owned());
    let tags =
        RunTags { tenant, correlation_id: Some(key[key.len() - 1..].to_owned()), ..RunTags::default() };
    let submission = Submission {
        due,
        parameter: Some(key.clone()),
        idempotency_key: Some(key),
        tags,
        ..Submission::default()
    };
    world.core.submit_all(job, vec![submission.clone(), submission]).unwrap_or_default()
}
