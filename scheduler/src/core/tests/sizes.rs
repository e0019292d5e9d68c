//! What an event may cost, counted in the bytes and records that it writes and the steps that it takes.

use std::collections::BTreeSet;
use std::time::Duration;

use belfry_common::proto::{JobSpec, Record, RunState, Upstream, record};
use prost::Message;

use super::world::{World, every, job};
use crate::core::{ArchiveItem, Due, Key, Submission};

const LARGE: &[(u64, u64)] = &[(1_000_000, 1 << 30)];

fn after(jobs: &[&str]) -> Vec<Upstream> {
    jobs.iter().map(|name| Upstream { job: (*name).into(), ..Default::default() }).collect()
}

fn described(text: &str) -> JobSpec {
    job("job", 100, |spec| {
        spec.description = Some(text.repeat(3000));
        spec.env.insert("VERSION".into(), text.into());
    })
}

impl World {
    fn stored_bytes(&self) -> usize {
        self.store.values().map(Message::encoded_len).sum()
    }

    fn count_keys(&self, is_meant: impl Fn(&Key) -> bool) -> usize {
        self.store.keys().filter(|key| is_meant(key)).count()
    }

    /// Submits runs of `job`, and lets each go to sleep.
    fn put_to_sleep(&mut self, runs: usize) {
        for _ in 0..runs {
            self.submit("job");
            self.finish("job", 0, r#"{"sleep": "1h"}"#);
        }
    }

    fn lift_limits(&mut self) {
        self.core.config.queue_size = 100_000;
        self.core.config.max_unfinished_runs = 100_000;
    }

    /// Wakes every run of `job`, and gives the `VERSION` that each then finds.
    fn versions_of_woken_runs(&mut self) -> String {
        let ids = Vec::from_iter(self.all_runs().into_keys());
        let version = |id| {
            self.core.wake(id).unwrap();
            self.quiesce();
            let version = self.process_of("job").env["VERSION"].clone();
            self.finish("job", 0, "");
            version
        };
        ids.into_iter().map(version).collect()
    }
}

#[test]
fn an_earlier_definition_is_stored_once_and_only_while_a_run_uses_it() {
    let mut world = World::with_job(LARGE, described("a"));
    world.put_to_sleep(20);
    let before = world.stored_bytes();
    world.put(described("b"));
    assert!(world.stored_bytes() - before < 3500, "{}", world.stored_bytes() - before);
    world.put_to_sleep(1);
    world.core.set_job_disabled("job", true).unwrap();
    world.core.set_job_disabled("job", false).unwrap();
    world.put_to_sleep(1);
    world.put(described("c"));
    world.put(described("d"));
    world.put_to_sleep(1);
    world.change_leader();
    assert_eq!(world.count_keys(|key| matches!(key, Key::Revision(..))), 2);
    assert_eq!(world.versions_of_woken_runs(), "a".repeat(20) + "bbd");
    assert_eq!(world.count_keys(|key| matches!(key, Key::Revision(..))), 0);
}

#[test]
fn runs_of_format_1_keep_their_definitions() {
    let mut world = World::with_job(LARGE, described("b"));
    world.put_to_sleep(2);
    let mut copy = Some(described("a").into());
    for record in world.store.values_mut() {
        if let Record { kind: Some(record::Kind::Run(run)) } = record {
            run.job_revision = 0;
            run.definition_copy = copy.take();
        }
    }
    world.change_leader();
    for next in ["c", "d"] {
        world.put(described(next));
        world.put_to_sleep(1);
    }
    world.change_leader();
    assert_eq!(world.versions_of_woken_runs(), "abcd");
}

#[test]
fn a_wide_run_starts_and_leaves_the_store_over_several_steps_and_a_crash_leaves_nothing_behind() {
    let mut world = World::with_job(LARGE, job("job", 100, |spec| spec.shard_count = 3000));
    let shards = |world: &World| world.count_keys(|key| matches!(key, Key::Shard(..)));
    world.core.submit("job", Submission::default()).unwrap();
    world.tick();
    assert!((1..1100).contains(&shards(&world)) && world.core.idle_time() == Some(Duration::ZERO));
    world.quiesce();
    assert_eq!(world.running(), [3000]);
    world.finish_all(0);
    world.wait(300);

    world.core.delete_job("job").unwrap();
    world.tick();
    assert!((1900..3000).contains(&shards(&world)));
    world.change_leader();
    assert_eq!(shards(&world), 0);
}

#[test]
fn a_deleted_jobs_many_runs_are_all_cancelled_also_by_the_next_leader() {
    let mut world = World::with_job(&[], job("job", 100, |_| {}));
    world.lift_limits();
    world.core.submit_all("job", vec![Submission::default(); 5000]).unwrap();
    world.tick();
    world.core.delete_job("job").unwrap();
    world.tick();
    assert!(world.core.runs.count() > 0);
    world.change_leader();
    assert_eq!(
        world.all_runs().values().filter(|records| records.run.state() == RunState::Cancelled).count(),
        5000
    );
}

#[test]
fn cancelling_a_run_does_not_write_its_sleeping_shards_again() {
    let mut world = World::with_job(LARGE, job("job", 100, |spec| spec.shard_count = 3));
    let id = world.submit("job");
    for _ in 0..2 {
        world.finish("job", 0, r#"{"sleep": "1h", "state": "large"}"#);
    }
    world.core.cancel(id);
    assert!(!world.core.tx.changed().any(|key| matches!(key, Key::Shard(..))));
    world.tick();
    let before = world.run_with_shards(id);
    world.crash(true, 0);
    assert_eq!(world.run_with_shards(id).shards[..2], before.shards[..2]);
    world.quiesce();
    assert!(world.run_with_shards(id).shards.iter().all(|shard| shard.state() == RunState::Cancelled));
}

#[test]
fn very_many_disabled_jobs_take_turns_and_every_time_is_still_counted() {
    let mut world = World::new(&[]);
    for number in 0..1000 {
        world
            .core
            .put_job(job(&format!("job{number}"), 100, |spec| spec.schedule = every(1000)), Some(true))
            .unwrap();
    }
    let mut counted = 0;
    for _ in 0..30 {
        world.pass(1000);
        counted += world.core.triggers.next_fires().count_due(world.now.wall());
        world.tick();
    }
    assert!((2900..3200).contains(&counted), "{counted}");
    world.core.set_job_disabled("job999", false).unwrap();
    world.wait(1000);
    assert_eq!(world.timeline_of("job999"), ["1 skipped x30", "31 pending"]);
}

#[test]
fn submitted_and_woken_runs_never_share_a_time_with_each_other_or_the_schedule() {
    let mut world = World::with_job(&[], job("first", 100, |spec| spec.schedule = every(1500)));
    world.lift_limits();
    world.put(job("step", 100, |spec| spec.after = after(&["first"])));
    let later = Submission { due: Due::After(60_000), ..Submission::default() };
    for id in world.core.submit_all("first", vec![later; 10]).unwrap() {
        world.core.wake(id).unwrap();
    }
    world.core.submit_all("first", vec![Submission::default(); 4000]).unwrap();
    world.wait(5000);
    let times = BTreeSet::from_iter(
        world
            .all_runs()
            .values()
            .filter(|records| records.run.job_name == "first")
            .map(|records| records.run.scheduled_at),
    );
    assert_eq!(times.len(), world.timeline_of("first").len());
    assert!(times.len() > 4010);
}

#[test]
fn a_step_has_a_limit_of_times_that_wait_for_an_upstream_job() {
    let mut world = World::with_job(LARGE, job("quick", 100, |_| {}));
    world.put(job("never", 100, |_| {}));
    world.put(job("step", 100, |spec| spec.after = after(&["quick", "never"])));
    for _ in 0..400 {
        world.pass(1);
        world.submit("quick");
        world.finish_all(0);
    }
    let skipped =
        Vec::from_iter(world.all_runs().into_values().filter(|records| records.run.job_name == "step"));
    assert_eq!(skipped.len(), 400 - 30);
    assert!(skipped[0].run.reason.as_ref().unwrap().message.contains("job_state_queue_size"));
    assert_eq!(world.count_keys(|key| matches!(key, Key::Join(..))), 30 + 300);
}

#[test]
fn what_the_history_refuses_is_tried_again_until_it_is_taken() {
    let mut world = World::with_job(LARGE, job("job", 100, |_| {}));
    let id = world.submit("job");
    world.finish_all(0);
    world.pass(300);
    world.tick();
    world.archiving.take().unwrap();
    world.core.archived([(ArchiveItem::Run(id), "no".to_owned())].into());
    world.wait(29_000);
    assert!(world.history.is_empty() && world.core.overview(|_| true).concerns[0].run == Some(id));
    world.wait(2000);
    assert!(world.history.contains_key(&id) && world.core.overview(|_| true).concerns.is_empty());
}

#[test]
fn capacity_that_comes_free_goes_round_many_groups_in_turn() {
    let mut world = World::new(&[(100, 4096)]);
    world.lift_limits();
    let names = Vec::from_iter((0..100).map(|number| format!("job{number}")));
    for name in &names {
        world.core.put_job(job(name, 100, |spec| spec.group = name.clone()), None).unwrap();
        world.core.submit_all(name, vec![Submission::default(); 2]).unwrap();
    }
    world.quiesce();
    for name in names.iter().chain(&names) {
        // From the tenth second on they also reserve the agent.
        world.wait(100);
        world.finish(name, 0, "");
    }
    assert_eq!(world.core.runs.count(), 0);
}
