//! Seeded runs of the core through crashes, lost and repeated messages, and clock steps.
//! `BELFRY_SIM_SEEDS=5000..6000` chooses other seeds.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};

use belfry_common::id::RunId;
use belfry_common::proto::{
    AppSpec, AutoSize, JobSpec, Named, Overlap, ResourceSpec, Route, RunState, ShardingStrategy,
    leader_message::Kind,
};
use belfry_common::uses::GPU;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{RngExt, SeedableRng};

use super::consistency;
use super::mesos::MesosHost;
use super::promises::{
    CEILING_MB, Checker, LICENCES, LOCK, all_that_waits_has_a_reason, every_time_is_accounted_once,
};
use super::services::{self, Service};
use super::traffic::{Traffic, task_result};
use super::world::{Defect, START, ToLeader, World, every, job};
use crate::core::{Due, Key, QueuePolicy, Submission};

const USUAL_SEEDS: &str = "0..40";
const DIGESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/core/tests/digests.txt");
const TICKS: usize = 700;
/// These keep their schedules, so that the times which they owe are known.
const STEADY: [(&str, u64); 2] = [("steady0", 1000), ("steady1", 2500)];
const CHANGING: [&str; 3] = ["job0", "job1", "job2"];

/// What a seed came to.
struct Summary {
    /// The cases that it reached.
    reached: BTreeSet<String>,
    digest: String,
}

struct Simulation {
    world: World,
    rng: StdRng,
    checker: Checker,
    traffic: Traffic,
    /// By agent: until when, on the monotonic clock, it is cut off.
    cut_off: [u64; 3],
    latest_wall: i64,
    /// Calm seeds let timeouts and leases run out, which each takeover starts afresh.
    ticks_per_crash: u32,
    has_pipeline: bool,
    service: Option<Service>,
}

impl Simulation {
    fn run(seed: u64, defect: Option<Defect>) -> Summary {
        let mut world = World::new(&[(2000, 1024), (1000, 2048), (3000, 768)]);
        if seed % 3 == 2 {
            for agent in &mut world.agents[1..] {
                agent.mesos = Some(MesosHost::default());
            }
        }
        let (rng, ticks_per_crash) =
            (StdRng::seed_from_u64(seed), if seed.is_multiple_of(2) { 50 } else { 300 });
        let mut simulation = Self {
            world,
            rng,
            checker: Checker::default(),
            traffic: Traffic::default(),
            cut_off: [0; 3],
            latest_wall: START,
            has_pipeline: false,
            service: None,
            ticks_per_crash,
        };
        simulation.world.defect = defect;
        for index in 0..3 {
            simulation.relabel(index);
        }
        simulation.define_resources(seed);
        simulation.publish_app();
        for name in STEADY.iter().map(|(name, _)| *name).chain(CHANGING) {
            simulation.define(name);
        }
        // The other seeds leave the agents to the scheduled jobs.
        let has_traffic = seed % 4 < 2 && defect.is_none();
        if has_traffic {
            Traffic::define_jobs(&mut simulation.world);
        }
        simulation.has_pipeline = seed % 4 == 3 && defect.is_none();
        if simulation.has_pipeline {
            super::pipeline::define_jobs(&mut simulation.world);
        }
        if seed % 4 == 2 && defect.is_none() || defect == Some(Defect::UnavailableOverstated) {
            simulation.service = Some(Service::new(&mut simulation.world, &mut simulation.rng));
        }
        simulation.world.tick();
        let thorough_every = thorough_every();
        if thorough_every > 1 {
            simulation.world.digest = None;
        }
        let mut checked = 0;
        for tick in 1..=TICKS {
            simulation.play_tick(has_traffic);
            simulation.checker.after_tick(&simulation.world, &simulation.world.written[checked..]);
            if let Some(service) = &mut simulation.service {
                service.check(&simulation.world);
            }
            if tick.is_multiple_of(thorough_every) {
                all_that_waits_has_a_reason(&simulation.world);
                // It takes most of a seed's time, and the other defects may need many seeds.
                if defect.is_none_or(Defect::corrupts_memory) {
                    consistency::check(&simulation.world);
                }
                simulation.world.written.clear();
            }
            checked = simulation.world.written.len();
        }
        simulation.wind_down();
        let all_runs = simulation.world.all_runs();
        simulation.checker.at_end(&simulation.world, &all_runs);
        let mut reached = simulation.traffic.at_end(&all_runs);
        reached.extend(simulation.service.into_iter().flat_map(|service| service.reached));
        let attempts =
            all_runs.values().flat_map(|records| &records.shards).flat_map(|shard| &shard.attempts);
        reached.extend(attempts.filter_map(|attempt| Some(format!("{:?}", attempt.reason.as_ref()?.code()))));
        Summary { reached, digest: simulation.world.digest.map(|digest| digest.text()).unwrap_or_default() }
    }

    fn define_resources(&mut self, seed: u64) {
        let world = &mut self.world;
        world.agents[0].devices = [(GPU.to_owned(), 2)].into();
        let licences = LICENCES.1 + u32::from(world.defect == Some(Defect::CountOverstated));
        for (name, count) in [(LICENCES.0, licences), (LOCK, 1)] {
            world.core.put_resource(ResourceSpec { name: name.to_owned(), count }).unwrap();
        }
        if seed % 5 == 4 {
            world.core.config.queue_policy = QueuePolicy::Smallest;
        }
    }

    fn play_tick(&mut self, has_traffic: bool) {
        let mut submitted = Vec::new();
        if has_traffic {
            submitted = self.traffic.act(&mut self.world, &mut self.rng);
        }
        if self.has_pipeline {
            submitted.extend(super::pipeline::act(&mut self.world, &mut self.rng));
        }
        if let Some(service) = &mut self.service {
            service.act(&mut self.world, &mut self.rng);
            let agent = self.rng.random_range(0..self.world.agents.len());
            if let Some(&attempt) = self.world.agents[agent].dying.first() {
                self.world.exit(agent, attempt, 143);
            }
            self.exchange(agent);
        }
        if has_traffic || self.has_pipeline {
            let agent = self.rng.random_range(0..self.world.agents.len());
            self.end_a_process(agent);
            self.exchange(agent);
        }
        for _ in 0..self.rng.random_range(1..6) {
            let agent = self.rng.random_range(0..self.world.agents.len());
            match self.rng.random_range(0..1000) {
                0..200 => self.world.pass(self.rng.random_range(0..900)),
                200..650 => self.exchange(agent),
                650..800 => self.end_a_process(agent),
                800..860 => {
                    self.world.archive();
                }
                860..900 => submitted.extend(self.submit()),
                900..965 => self.operate(),
                965..990 => self.break_link(agent),
                990..995 => {
                    let step = self.rng.random_range(-60_000..120_000);
                    self.world.move_wall_clock(step);
                    self.traffic.stepped_back -= step.min(0);
                }
                _ => self.reset(),
            }
            self.latest_wall = self.latest_wall.max(self.world.now.wall());
        }
        if self.rng.random_ratio(1, self.ticks_per_crash) {
            let (committed, outage) = (self.rng.random(), self.rng.random_range(0..15_000));
            self.world.crash(committed, outage);
            self.traffic.forget_holders();
            self.latest_wall = self.latest_wall.max(self.world.now.wall());
        } else {
            if self.rng.random_ratio(1, 100) {
                self.forecast();
            }
            self.world.tick();
            self.checker.acknowledged.append(&mut submitted);
        }
    }

    fn exchange(&mut self, index: usize) {
        if self.world.now.monotonic_ms < self.cut_off[index] {
            return;
        }
        self.world.connect(index);
        self.world.heartbeat(index);
        if self.rng.random_ratio(1, 3) {
            self.world.ask_for_leases(index);
        }
        let agent = &mut self.world.agents[index];
        if let Some(ToLeader::Report(report)) = agent.outbox.front().filter(|_| self.rng.random_ratio(1, 5)) {
            agent.outbox.push_back(ToLeader::Report(report.clone()));
        }
        if let Some(order @ (Kind::Launch(_) | Kind::Kill(_))) =
            agent.inbox.front().filter(|_| self.rng.random_ratio(1, 5))
        {
            agent.inbox.push_front(order.clone());
        }
        for _ in 0..self.rng.random_range(1..8) {
            self.world.leader_receives(index);
            self.world.agent_receives(index);
        }
        self.world.make_offer(index);
    }

    fn end_a_process(&mut self, index: usize) {
        // Most processes outlast a cut, so that they are still there when their agent returns.
        if self.world.agents[index].link.is_none() && self.rng.random_ratio(19, 20) {
            return;
        }
        if let Some(attempt) = self.world.agents[index].processes.keys().copied().choose(&mut self.rng) {
            let own = self.world.agents[index].processes[&attempt].assignment();
            // Most replicas must live long enough for a rollout to get anywhere.
            if own.job_name == services::NAME && self.rng.random_ratio(19, 20) {
                return;
            }
            let revision = (own.job_name == "task").then_some(own.revision);
            let result = revision.map_or(String::new(), |revision| task_result(revision, &mut self.rng));
            self.world.exit_with(index, attempt, *[0, 0, 0, 3].choose(&mut self.rng).unwrap(), &result);
        }
    }

    fn break_link(&mut self, index: usize) {
        if self.world.now.monotonic_ms < self.cut_off[index] {
            return;
        }
        let link = if self.rng.random_ratio(1, 3) {
            self.relabel(index);
            self.world.restart_agent(index)
        } else {
            self.world.hang_up(index)
        };
        if let Some(link) = link
            && self.rng.random()
        {
            self.world.core.agent_disconnected(link);
        }
        let mut lengths = &[0, 0, 0, 0, 0, 2000, 2000, 2000, 14_000, 45_000][..];
        if self.world.defect == Some(Defect::AgentOutstaysLease) {
            // It shows only in a cut that outlasts both the agent's timeout and a lease.
            lengths = &[0, 0, 45_000];
        }
        self.cut_off[index] = self.world.now.monotonic_ms + lengths.choose(&mut self.rng).unwrap();
    }

    fn relabel(&mut self, index: usize) {
        self.world.agents[index].labels =
            [("zone".into(), ["a", "a", "b"].choose(&mut self.rng).unwrap().to_string())].into();
    }

    fn any_job(&mut self) -> &'static str {
        STEADY.iter().map(|(name, _)| *name).chain(CHANGING).choose(&mut self.rng).unwrap()
    }

    fn submit(&mut self) -> Option<RunId> {
        let name = self.any_job();
        let due = *[Due::Now, Due::Now, Due::After(12_000)].choose(&mut self.rng).unwrap();
        self.world.core.submit(name, Submission { due, ..Submission::default() }).ok()
    }

    fn operate(&mut self) {
        let (name, disable) = (self.any_job(), self.rng.random_ratio(1, 4));
        match self.rng.random_range(0..14) {
            0..4 => self.define(name),
            4..7 => {
                let _ = self.world.core.set_job_disabled(name, disable);
            }
            7 => {
                let _ = self.world.core.set_app_disabled("app", disable);
            }
            8 => self.publish_app(),
            12 | 13 => {
                drop(self.world.core.set_drained(&format!("agent{}", self.rng.random_range(0..3)), disable))
            }
            9 if CHANGING.contains(&name) => {
                let _ = self.world.core.delete_job(name);
            }
            _ => {
                let runs = self.world.stored_runs().map(|run| RunId(run.id));
                if let Some(id) = runs.rev().take(10).choose(&mut self.rng) {
                    self.world.core.cancel(id);
                }
            }
        }
    }

    /// As the leader does for deadlines. Whatever state the core is in, its copy must be able to go on.
    fn forecast(&mut self) {
        let until = self.world.now.wall() + 20_000;
        let horizon = crate::core::Horizon { until, max_attempts: 300, is_for_present_runs: false };
        let forecast = self.world.core.snapshot(until).unwrap().into_core().0.forecast(horizon);
        for (job, time) in forecast.urgent {
            self.world.core.make_urgent(job, time);
        }
        forecast.misses.iter().for_each(|miss| self.world.core.raise_risk(miss));
    }

    fn reset(&mut self) {
        let name = self.any_job();
        let archived = self.world.history.values().filter(|records| records.run.state() == RunState::Skipped);
        let archived = archived.map(|records| records.run.clone()).collect();
        let _ = self.world.core.reset_schedule(name, archived);
    }

    fn publish_app(&mut self) {
        let (cpu_milli, memory_mb) = *[(200, 64), (200, 64), (500, 32)].choose(&mut self.rng).unwrap();
        let app = AppSpec { url: "file:///app".into(), cpu_milli, memory_mb, ..AppSpec::named("app") };
        self.world.core.publish_app(app).unwrap();
    }

    fn define(&mut self, name: &str) {
        let (rng, has_mesos) = (&mut self.rng, self.world.agents.iter().any(|agent| agent.mesos.is_some()));
        let period = STEADY.iter().find(|(steady, _)| *steady == name).map(|(_, period)| *period);
        let spec: JobSpec =
            job(name, *[100, 100, 400, 400, 400, 900, 900, 2500, 9000].choose(rng).unwrap(), |spec| {
                spec.schedule =
                    period.or(*[None, Some(1500), Some(4000)].choose(rng).unwrap()).and_then(every);
                spec.app = rng.random_bool(0.5).then(|| "app".into());
                spec.shard_count = rng.random_range(1..5);
                spec.memory_mb = *[64, 200, 700].choose(rng).unwrap();
                spec.daemon = rng.random_bool(0.3);
                spec.gang = rng.random_bool(0.3);
                spec.failover = rng.random();
                spec.catch_up = Some(rng.random_range(0..4));
                spec.max_concurrent_runs = Some(if spec.daemon { 1 } else { rng.random_range(1..3) });
                if spec.daemon && spec.schedule.is_some() && spec.shard_count == 1 {
                    spec.max_concurrent_runs = Some(3);
                }
                spec.set_overlap(*Overlap::ALL.choose(rng).unwrap());
                if name == STEADY[1].0 || name == CHANGING[0] {
                    spec.exclusive = true;
                    spec.max_concurrent_runs = Some(1);
                    spec.cpu_milli = 100;
                }
                choose_placement(rng, spec);
                choose_use(rng, spec);
                // A scheduler with Mesos refuses broadcasts.
                spec.broadcast &= !has_mesos;
            });
        self.world.core.put_job(spec, None).unwrap();
    }

    fn wind_down(&mut self) {
        let world = &mut self.world;
        world.move_wall_clock(self.latest_wall - world.now.wall());
        world.tick();
        for (name, period) in STEADY {
            every_time_is_accounted_once(world, name, period as i64, START, self.latest_wall);
        }
        for agent in &world.agents {
            let _ = world.core.set_drained(&agent.name, false);
        }
        let mut settle = |world: &mut World| {
            for _ in 0..70 {
                world.pass(500);
                world.quiesce();
                self.traffic.answer_callbacks(world, true);
            }
        };
        if world.core.delete_job("root").is_ok() {
            for _ in 0..2 {
                settle(world);
            }
            Traffic::each_step_has_each_time_once(world);
        }
        if let Some(service) = &self.service {
            for name in STEADY.iter().map(|(name, _)| *name).chain(CHANGING) {
                let _ = world.core.delete_job(name);
            }
            world.core.set_app_disabled("app", false).unwrap();
            settle(world);
            service.converge(world);
        }
        for job in world.core.jobs_after("", 99) {
            world.core.delete_job(&job.definition.spec().name).unwrap();
        }
        settle(world);
        let _ = world.core.delete_secret("word", |_| true);
        world.tick();
        // A callback that has failed often waits long for its next try.
        while world.store.keys().any(|key| matches!(key, Key::Delivery(_))) {
            world.pass(600_000);
            settle(world);
        }
    }
}

/// In ticks, how often the slow checks are made.
fn thorough_every() -> usize {
    let given = std::env::var("BELFRY_SIM_THOROUGH_EVERY").map_or(Some(1), |ticks| ticks.parse().ok());
    given.filter(|ticks| (1..=TICKS).contains(ticks)).expect("BELFRY_SIM_THOROUGH_EVERY is from 1 to 700")
}

fn choose_placement(rng: &mut StdRng, spec: &mut JobSpec) {
    match rng.random_range(0..5) {
        0 => spec.set_route(*Route::ALL.choose(rng).unwrap()),
        1 => spec.set_sharding_strategy(*ShardingStrategy::ALL.choose(rng).unwrap()),
        2 if !spec.daemon => {
            spec.broadcast = true;
            spec.gang = false;
            spec.shard_count = 1;
        }
        _ => {}
    }
    if rng.random_ratio(1, 4) {
        spec.constraints.insert("zone".into(), "a".into());
    }
    if !spec.gang && (!spec.daemon || spec.schedule.is_some()) && rng.random_ratio(1, 3) {
        let limit = *spec.max_concurrent_shards.insert(rng.random_range(1..3));
        spec.env.insert("LIMIT".into(), limit.to_string());
    }
}

fn choose_use(rng: &mut StdRng, spec: &mut JobSpec) {
    spec.priority = *[0, 0, 0, 1, 2].choose(rng).unwrap();
    if (!spec.daemon || spec.schedule.is_some()) && rng.random_ratio(1, 4) {
        spec.finish_by = Some(belfry_common::proto::job_spec::FinishBy::FinishWithinMs(8000));
    }
    spec.group = ["", "", "left", "right"].choose(rng).unwrap().to_string();
    spec.preemptible = (!spec.daemon || spec.schedule.is_none()) && rng.random();
    spec.expected_duration_ms = *[None, None, Some(500), Some(20_000)].choose(rng).unwrap();
    for name in [LICENCES.0, GPU].into_iter().filter(|_| rng.random_ratio(1, 5)).collect::<Vec<_>>() {
        spec.uses.insert(name.to_owned(), rng.random_range(1..3));
    }
    if spec.exclusive && rng.random_ratio(1, 3) {
        spec.uses.insert(LOCK.to_owned(), 1);
        spec.env.insert(LOCK.to_owned(), String::new());
    }
    if !spec.daemon && rng.random_ratio(1, 4) {
        spec.auto_size = Some(AutoSize { max_memory_mb: Some(CEILING_MB), max_cpu_milli: None });
        spec.env.insert("NEEDS_MB".into(), [20, 150, 400, 900].choose(rng).unwrap().to_string());
    }
}

fn outcome(seed: u64, defect: Option<Defect>) -> Result<Summary, String> {
    catch_unwind(AssertUnwindSafe(|| Simulation::run(seed, defect))).map_err(|panic| {
        let text =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        text.unwrap_or_default().to_owned()
    })
}

#[test]
fn the_promises_hold_through_faults() {
    let seeds = std::env::var("BELFRY_SIM_SEEDS").unwrap_or_else(|_| USUAL_SEEDS.into());
    let is_usual = seeds == USUAL_SEEDS && thorough_every() == 1;
    let (first, end) = seeds.split_once("..").expect("BELFRY_SIM_SEEDS is FIRST..END");
    let seeds: Vec<u64> = (first.parse().unwrap()..end.parse().unwrap()).collect();
    let run = |seed: &u64| {
        outcome(*seed, None)
            .inspect_err(|failure| eprintln!("with seed {seed}: {failure}"))
            .map_err(|_| *seed)
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let outcomes: Vec<_> = std::thread::scope(|scope| {
        let shares = seeds.chunks(seeds.len().div_ceil(threads));
        let running: Vec<_> =
            shares.map(|seeds| scope.spawn(move || Vec::from_iter(seeds.iter().map(run)))).collect();
        running.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    let failed = Vec::from_iter(outcomes.iter().filter_map(|outcome| outcome.as_ref().err()));
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    let summaries = Vec::from_iter(outcomes.into_iter().flatten());
    if is_usual {
        check_digests(&summaries);
    }
    let reached: BTreeSet<_> = summaries.into_iter().flat_map(|summary| summary.reached).collect();
    let wanted = [
        "Upstream",
        "Correlated",
        "Deadline",
        "LeaseExpired",
        "Reported",
        "Preempted",
        "WaitFor",
        "Rejected",
        "OutOfMemory",
        "Parent false",
        "Dependency false",
        "Dependency true",
        "Api true",
        "StopFirst",
        "StartFirst",
        "Canary",
        "RolledBack",
        "Stuck",
    ];
    let missed: Vec<_> = wanted.iter().filter(|case| !reached.contains(**case)).collect();
    assert!(missed.is_empty() || seeds.len() < 40, "the seeds never reached {missed:?}");
}

/// A change that only moves or renames code leaves the digests as they are.
fn check_digests(summaries: &[Summary]) {
    let found: String =
        summaries.iter().enumerate().map(|(seed, summary)| format!("{seed} {}\n", summary.digest)).collect();
    if std::env::var_os("BELFRY_RECORD_DIGESTS").is_some() {
        std::fs::write(DIGESTS, &found).unwrap();
    }
    let recorded = std::fs::read_to_string(DIGESTS).unwrap();
    let differing: Vec<_> = found.lines().filter(|line| !recorded.contains(line)).collect();
    assert!(
        differing.is_empty(),
        "the core acts differently with {differing:?}; if that is meant, run this with BELFRY_RECORD_DIGESTS=1"
    );
}

#[test]
fn a_seed_gives_the_same_writes_and_effects_twice() {
    let is_repeatable = |defect| Simulation::run(5, defect).digest == Simulation::run(5, defect).digest;
    assert!(is_repeatable(None));
    assert!(!is_repeatable(Some(Defect::EffectsInHashOrder)), "a dependence on hash order went unnoticed");
}

#[test]
fn defects_put_in_on_purpose_are_caught() {
    for (defect, symptom) in [
        (Defect::ActBeforeCommit, "a process ran that the ledger does not know"),
        (Defect::PositionCommittedLate, "is in the ledger twice"),
        (Defect::AgentHidesSuperseded, "an agent is overbooked"),
        (Defect::AgentOutstaysLease, "an exclusive shard has two live copies"),
        (Defect::OfferIgnoresTasks, "an agent is overbooked"),
        (Defect::TaskOutlivesRelease, "a Mesos task was never ended"),
        (Defect::CountOverstated, "a count is exceeded"),
        (Defect::UnavailableOverstated, "more than maxUnavailable"),
        (Defect::JobWriteDropped, "memory differs from a reload"),
        (Defect::PinLeaked, "the pins differ from a recount"),
        (Defect::AllocationLeaked, "the allocations differ from a recount"),
        (Defect::PoolNotUpdated, "a pool differs from a recount"),
    ] {
        let caught = (0..100)
            .filter_map(|seed| outcome(seed, Some(defect)).err())
            .any(|message| message.contains(symptom));
        assert!(caught, "{defect:?} went unnoticed");
    }
}
