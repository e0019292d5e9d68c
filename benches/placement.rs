//! The core alone, with no store, network or process: how fast it places, and how that changes with size.
//! `docs/performance.md` gives the method.

#[allow(dead_code)]
mod measure;

use std::collections::VecDeque;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use belfry_common::proto::{
    AttemptState, GroupSpec, Hello, JobSpec, Overlap, PROTOCOL_VERSION, Report, Route, job_spec::Command,
    leader_message::Kind,
};
use belfry_scheduler::measured::{AgentTimeout, Config, Core, Effect, LinkId, Now, Submission};
use measure::{Targets, wants};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

/// As in the binary.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const ENDS_IN_A_TICK: usize = 500;
/// Long enough for waiting work to reserve agents during the measurement.
const TICK_MS: u64 = 100;
const TICKS_IN_A_ROUND: usize = 40;
const ROUNDS: usize = 15;
const GROUPS: usize = 8;
const ZONES: usize = 4;
const MEAN_SHARDS: usize = 8;

#[derive(Clone, Copy)]
struct Scale {
    agents: usize,
    jobs: usize,
    waiting_runs: usize,
    /// Nine in ten of the waiting runs fit nowhere.
    is_clogged: bool,
    /// Otherwise no run waits, and each takes the place of one that has ended.
    is_full: bool,
    route: Option<Route>,
}

const BASE: Scale =
    Scale { agents: 1000, jobs: 1000, waiting_runs: 10_000, is_clogged: false, is_full: true, route: None };

struct Cluster {
    core: Core,
    now: Now,
    random: StdRng,
    jobs: Vec<String>,
    live: VecDeque<(LinkId, u64)>,
    /// Runs that have started, and so are to be replaced.
    started: usize,
    scale: Scale,
}

fn main() -> ExitCode {
    let mut targets = Targets::default();
    for (part, is_clogged) in
        [("fitting", false), ("clogged", true)].into_iter().filter(|(part, _)| wants(part))
    {
        let base = Scale { is_clogged, ..BASE };
        let scales = [
            ("1,000 agents, 1,000 jobs, 10,000 waiting", base),
            ("ten times the agents", Scale { agents: 10_000, ..base }),
            ("ten times the jobs", Scale { jobs: 10_000, ..base }),
            ("ten times the waiting runs", Scale { waiting_runs: 100_000, ..base }),
        ];
        let mut clusters = scales.map(|(_, scale)| (Cluster::filled(scale), Vec::new()));
        // In turns, so that a noisy moment falls on all of them.
        for _ in 0..ROUNDS {
            for (cluster, costs) in clusters.iter_mut() {
                costs.push(cluster.round());
            }
        }
        let medians = clusters.map(|(_, mut costs)| {
            costs.sort_by(|one, other| one.0.total_cmp(&other.0));
            costs[ROUNDS / 2]
        });
        for ((name, _), (placing, in_all)) in scales.iter().zip(medians) {
            println!(
                "{part}, {name}: {placing:.2} µs to place an attempt, {in_all:.2} µs for its whole life"
            );
        }
        targets.at_least(
            &format!("{part}, attempts placed a second on 10,000 agents"),
            1e6 / medians[1].0,
            200_000.0,
        );
        for ((name, _), (placing, _)) in scales.iter().zip(medians).skip(1) {
            targets.at_most(&format!("{part}, cost of {name}"), placing / medians[0].0, 1.3);
        }
    }
    if wants("routes") {
        for (route, is_full) in (0..)
            .map_while(|number| Route::try_from(number).ok())
            .flat_map(|route| [(route, true), (route, false)])
        {
            let scale = Scale { agents: 10_000, route: Some(route), is_full, ..BASE };
            let mut cluster = Cluster::filled(scale);
            let mut costs = Vec::from_iter((0..5).map(|_| cluster.round().0));
            costs.sort_by(f64::total_cmp);
            let fleet = if is_full { "full" } else { "mostly empty" };
            targets.at_least(
                &format!("{route:?}, attempts a second on {fleet} agents"),
                1e6 / costs[2],
                200_000.0,
            );
        }
    }
    targets.exit_code()
}

impl Cluster {
    /// Every agent is full, and the runs wait.
    fn filled(scale: Scale) -> Self {
        let forever = u64::from(u32::MAX);
        let config = Config {
            agent_timeout: AgentTimeout::fixed(forever),
            history_retention_ms: forever,
            queue_size: usize::MAX,
            max_files_bytes: 0,
            max_unfinished_runs: usize::MAX,
            max_backlog_log_bytes: usize::MAX,
            ..Config::default()
        };
        let now = Now { wall_micros: 1_800_000_000_000_000, monotonic_ms: 0 };
        let core = Core::load(config, now, Vec::new()).unwrap();
        let mut cluster = Self {
            core,
            now,
            random: StdRng::seed_from_u64(1),
            jobs: Vec::new(),
            live: VecDeque::new(),
            started: 0,
            scale,
        };
        cluster.core.lead(1);
        for group in 0..GROUPS {
            let spec = GroupSpec {
                name: format!("group{group}"),
                weight: 1 + group as u32 % 3,
                cpu_milli: Some(1 << 30),
                ..Default::default()
            };
            cluster.core.put_group(spec).unwrap();
        }
        for number in 0..scale.agents {
            cluster.add_agent(number);
        }
        let stuck = |count: usize| if scale.is_clogged { count / 10 * 9 } else { 0 };
        let unfit: Vec<_> = (0..stuck(scale.jobs)).map(|number| cluster.add_job(number, false)).collect();
        cluster.jobs = (unfit.len()..scale.jobs).map(|number| cluster.add_job(number, true)).collect();
        for job in unfit.iter().cycle().take(stuck(scale.waiting_runs)) {
            cluster.core.submit(job, Submission::default()).unwrap();
        }
        cluster.started = scale.waiting_runs - stuck(scale.waiting_runs);
        while cluster.started > 0 && (scale.is_full || cluster.live.is_empty()) {
            cluster.replace_started_runs();
            cluster.tick();
        }
        for _ in 0..4 {
            cluster.round();
        }
        cluster
    }

    fn add_agent(&mut self, number: usize) {
        let cores = *[4, 8, 16, 32, 64].choose(&mut self.random).unwrap();
        let labels = [("zone", number % ZONES), ("disk", number / ZONES % 2), ("host", number)];
        let hello = Hello {
            protocol: PROTOCOL_VERSION,
            name: format!("agent{number}"),
            cpu_milli: cores * 1000,
            memory_mb: cores * [2048, 4096, 8192].choose(&mut self.random).unwrap(),
            labels: labels.map(|(key, value)| (key.to_owned(), value.to_string())).into(),
            ..Hello::default()
        };
        self.core.agent_joined(LinkId(number as u64), hello);
    }

    fn add_job(&mut self, number: usize, fits: bool) -> String {
        let (name, random) = (format!("job{number}"), &mut self.random);
        let mut spec = JobSpec {
            command: Some(Command::Shell("bin/work".into())),
            group: format!("group{}", random.random_range(0..GROUPS)),
            cpu_milli: *[500, 1000, 2000, 4000].choose(random).unwrap(),
            memory_mb: *[512, 2048, 8192].choose(random).unwrap(),
            shard_count: *[1, 1, 4, 10, 24].choose(random).unwrap(),
            overlap: Some(Overlap::Allow.into()),
            route: self.scale.route.map(i32::from),
            ..JobSpec::named(&name)
        };
        match random.random_range(0..4) {
            0 => spec.constraints.insert("zone".into(), random.random_range(0..ZONES).to_string()),
            1 => spec.constraints.insert("disk".into(), "1".into()),
            _ => None,
        };
        // Each has a size of its own.
        match number % 3 {
            _ if fits => {}
            0 => spec.cpu_milli = 65_000 + number as u64,
            1 => spec.memory_mb = 600_000 + number as u64,
            _ => {
                spec.memory_mb = 1 + number as u64;
                spec.constraints = [("gpu".into(), "yes".into())].into();
            }
        }
        self.core.put_job(spec, None).unwrap();
        name
    }

    /// Microseconds for each attempt: in the ticks, and with submitting and ending it too.
    fn round(&mut self) -> (f64, f64) {
        let (began, mut placing, mut placed) = (Instant::now(), Duration::ZERO, 0);
        for _ in 0..TICKS_IN_A_ROUND {
            self.now = Now {
                wall_micros: self.now.wall_micros + 1000 * TICK_MS as i64,
                monotonic_ms: self.now.monotonic_ms + TICK_MS,
            };
            self.core.set_time(self.now);
            for (link, attempt_id) in self.live.drain(..ENDS_IN_A_TICK) {
                self.core.agent_reported(
                    link,
                    Report { attempt_id, state: AttemptState::Succeeded.into(), ..Report::default() },
                );
            }
            if !self.scale.is_full {
                self.started = ENDS_IN_A_TICK / MEAN_SHARDS;
            }
            self.replace_started_runs();
            let before = self.live.len();
            placing += self.tick();
            placed += self.live.len() - before;
        }
        let each = |time: Duration| time.as_secs_f64() * 1e6 / placed as f64;
        (each(placing), each(began.elapsed()))
    }

    fn replace_started_runs(&mut self) {
        for _ in 0..std::mem::take(&mut self.started) {
            self.core.submit(self.jobs.choose(&mut self.random).unwrap(), Submission::default()).unwrap();
        }
    }

    fn tick(&mut self) -> Duration {
        let began = Instant::now();
        let tick = self.core.settle();
        let took = began.elapsed();
        for effect in tick.effects {
            match effect {
                Effect::Send(link, order) => {
                    let Kind::Launch(launch) = *order else { continue };
                    self.live.push_back((link, launch.attempt_id));
                    self.started += usize::from(launch.assignment().item == 0);
                }
                Effect::Archive(_) => self.core.archived(Default::default()),
                _ => {}
            }
        }
        took
    }
}
