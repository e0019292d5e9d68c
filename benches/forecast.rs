//! How long a forecast of a large cluster takes, and how far forecasts are from what real processes then do.
//! `docs/performance.md` gives the method.

#[allow(dead_code, unused_imports)]
#[path = "../tests/e2e/support/mod.rs"]
mod support;

#[allow(dead_code)]
mod measure;

use std::process::ExitCode;
use std::time::Instant;

use belfry_common::proto::job_spec::{Command, FinishBy};
use belfry_common::proto::leader_message::Kind;
use belfry_common::proto::{AttemptState, Hello, JobSpec, PROTOCOL_VERSION, Report, ScheduleSpec};
use belfry_scheduler::measured::{
    AgentTimeout, Config, Core, Due, Effect, Horizon, LinkId, Now, Submission, on_two_threads,
};
use measure::Targets;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;
use support::{Belfry, Helper, Scratch, millis, wait_until};

/// As the scheduler has.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const DAY_MS: i64 = 86_400_000;

fn main() -> ExitCode {
    let mut targets = Targets::default();
    large_cluster(&mut targets);
    real_processes(&mut targets);
    targets.exit_code()
}

fn large_cluster(targets: &mut Targets) {
    let config = Config {
        agent_timeout: AgentTimeout::fixed(1 << 40),
        queue_size: 10_000,
        max_unfinished_runs: usize::MAX,
        max_backlog_log_bytes: usize::MAX,
        ..Config::default()
    };
    let (now, mut random) =
        (Now { wall_micros: 1_800_000_000_000_000, monotonic_ms: 0 }, StdRng::seed_from_u64(1));
    let mut core = Core::load(config, now, Vec::new()).unwrap();
    core.lead(1);
    for number in 0..1000 {
        let name = format!("agent{number}");
        core.agent_joined(
            LinkId(number),
            Hello {
                protocol: PROTOCOL_VERSION,
                name,
                cpu_milli: 4000,
                memory_mb: 16_384,
                ..Hello::default()
            },
        );
    }
    for number in 0..10_000 {
        let first = random.random_range(0..6);
        let cron = format!("{} {first}-{}/2 * * *", random.random_range(0..60), first + 18);
        let spec = JobSpec {
            command: Some(Command::Shell("bin/work".into())),
            cpu_milli: 500 * random.random_range(1..5),
            expected_duration_ms: Some(random.random_range(60..1800) * 1000),
            schedule: Some(ScheduleSpec { cron: Some(cron), time_zone: "UTC".into(), ..Default::default() }),
            finish_by: (number % 10 == 0).then_some(FinishBy::FinishWithinMs(3_600_000)),
            ..JobSpec::named(&format!("job{number}"))
        };
        core.put_job(spec, None).unwrap();
    }
    give_history(&mut core, now);
    let horizon = Horizon { until: now.wall() + DAY_MS, max_attempts: 250_000, is_for_present_runs: false };
    for delayed in [0, 1_000_000] {
        for batch in 0..delayed / 1000 {
            let later = |_| Submission {
                due: Due::After(random.random_range(0..100 * DAY_MS as u64)),
                ..Submission::default()
            };
            core.submit_all(&format!("job{batch}"), (0..1000).map(later).collect()).unwrap();
        }
        core.settle();
        let began = Instant::now();
        let snapshot = core.snapshot(horizon.until).unwrap();
        targets.at_most(
            &format!("ms that the core is held beside {delayed} delayed runs"),
            began.elapsed().as_secs_f64() * 1000.0,
            50.0,
        );
        let forecast = snapshot.into_core().0.forecast_with(horizon, on_two_threads);
        assert!(forecast.runs.iter().any(|run| run.pessimistic_end > run.end));
        let runs = forecast.runs.len();
        let (seconds, urgent) = (began.elapsed().as_secs_f64(), forecast.urgent.len());
        // The delayed runs endanger deadlines, and each round of putting those first is another pass.
        match delayed {
            0 => targets.at_most(&format!("seconds for a day of {runs} runs"), seconds, 3.0),
            _ => println!("seconds for a day of {runs} runs, of which {urgent} become urgent: {seconds:.2}"),
        }
    }
}

/// One job whose runs differ is enough to call for the pessimistic pass too.
fn give_history(core: &mut Core, now: Now) {
    for duration_ms in [60_000, 70_000, 200_000] {
        core.submit("job1", Submission::default()).unwrap();
        for effect in core.settle().effects {
            if let Effect::Send(link, order) = effect
                && let Kind::Launch(launch) = *order
            {
                let (started_at, ended_at) = (Some(now.wall() - duration_ms), Some(now.wall()));
                let state = AttemptState::Succeeded.into();
                core.agent_reported(
                    link,
                    Report {
                        attempt_id: launch.attempt_id,
                        state,
                        started_at,
                        ended_at,
                        ..Report::default()
                    },
                );
            }
        }
    }
}

fn real_processes(targets: &mut Targets) {
    let (belfry, mut random) = (Belfry::start(&[]), StdRng::seed_from_u64(1));
    let mut second = std::process::Command::new(support::BINARY);
    second.args(["agent", "--name", "second", "--cpu", "2", "--memory-mb", "4096", "--join", &belfry.url]);
    let _second = Helper::start(
        second
            .arg("--token-file")
            .arg(belfry.path("data/agent-token"))
            .arg("--data-dir")
            .arg(belfry.path("second")),
    );
    wait_until("the second agent", || belfry.get("/api/v1/agents")["items"][1]["connected"] == true);
    for number in 0..50 {
        let usual_ms = random.random_range(600..2000);
        let command = format!("sleep $(shuf -n 1 -i {}-{})e-3", usual_ms * 9 / 10, usual_ms * 11 / 10);
        let after = Vec::from_iter(
            (number % 5 > 0).then(|| format!("job{}", random.random_range(number / 5 * 5..number))),
        );
        belfry.put_job(&format!("job{number}"), json!({ "command": command, "cpuCount": 1, "after": after }));
    }
    // The first two nights give the history.
    for night in 1..=3 {
        for root in (0..50).step_by(5) {
            belfry.submit(&format!("job{root}"));
        }
        let forecast = belfry.ok("POST", "/api/v1/forecast", json!({ "for": "1h" }));
        wait_until("the night to end", || {
            belfry.get("/api/v1/run-count?state=succeeded")["count"] == 50 * night
        });
        if night == 3 {
            let error = |run: &serde_json::Value| {
                let end =
                    millis(&belfry.runs(&format!("job={}", run["jobName"].as_str().unwrap()))[2]["endedAt"]);
                millis(&run["endsAt"]).abs_diff(end) as f64 * 100.0 / (end - millis(&forecast["from"])) as f64
            };
            let mut errors = Vec::from_iter(forecast["items"].as_array().unwrap().iter().map(error));
            errors.sort_by(f64::total_cmp);
            targets.at_most(
                &format!("median error of {} ends, in % of the time that remained", errors.len()),
                errors[errors.len() / 2],
                10.0,
            );
        }
    }
}
