//! Each large thing at two sizes, beside a job that must run every second. `docs/performance.md` gives the method.

#[allow(dead_code, unused_imports)]
#[path = "../../tests/e2e/support/mod.rs"]
mod support;

#[allow(dead_code)]
#[path = "../fleet/agents.rs"]
mod agents;
mod limits;
mod loads;
#[allow(dead_code)]
#[path = "../measure/mod.rs"]
mod measure;

use std::process::ExitCode;
use std::time::Instant;

use measure::{Targets, allow_many_connections, cpu_seconds, folder_on_disk, lateness_in, memory_mib, wants};
use serde_json::json;
use support::{Belfry, id_of, millis, wait_until};

/// Does one large thing at a scale of 1 or 10.
type Load = fn(&Belfry, usize);

const LOADS: [(&str, Load); 9] = [
    ("step", loads::wide_step_after_wide_job),
    ("results", loads::large_results),
    ("revision", loads::change_under_sleeping_runs),
    ("leases", loads::leases_of_a_wide_run),
    ("groups", loads::many_waiting_groups),
    ("polls", loads::submissions_beside_long_polls),
    ("disabled", loads::many_disabled_jobs),
    ("fan-in", loads::many_waiting_fan_ins),
    ("connections", loads::idle_connections),
];

struct Cost {
    cpu_seconds: f64,
    peak_mib: f64,
}

fn main() -> ExitCode {
    allow_many_connections();
    let mut targets = Targets::default();
    for (name, load) in LOADS.into_iter().filter(|(name, _)| wants(name)) {
        let [small, large] = [1, 10].map(|scale| {
            measure_load(&format!("{name} at {scale}x"), |belfry| load(belfry, scale), &mut targets)
        });
        targets.at_most(&format!("{name}: growth of CPU time"), large.cpu_seconds / small.cpu_seconds, 15.0);
        targets.at_most(&format!("{name}: growth of peak memory"), large.peak_mib / small.peak_mib, 15.0);
    }
    if wants("limits") {
        limits::refuse_each_under_a_memory_cap(&mut targets);
    }
    targets.exit_code()
}

fn measure_load(name: &str, load: impl Fn(&Belfry), targets: &mut Targets) -> Cost {
    let folder = folder_on_disk();
    let settings =
        [format!("data_dir={}", folder.path().display()), format!("agent_token={}", agents::TOKEN)];
    let belfry = Belfry::start(&[&settings[0], &settings[1], "agent_labels=real=yes", "agent_cpu=16"]);
    let (command, real) = ("date +%s%N", json!({ "real": "yes" }));
    belfry.put_job(
        "tick",
        json!({ "command": command, "cpuCount": 1, "constraints": real, "cron": "* * * * * ?" }),
    );
    // A short stall could fall between two ticks.
    belfry.put_job(
        "quick",
        json!({ "command": command, "cpuCount": 1, "constraints": real, "every": "100ms", "overlap": "allow" }),
    );
    let ticks = || belfry.get("/api/v1/run-count?job=tick&state=succeeded")["count"].as_u64();
    wait_until("the first tick", || ticks() > Some(0));

    let (began, cpu_before) = (Instant::now(), cpu_seconds(belfry.pid()));
    load(&belfry);
    let (took, ticked) = (began.elapsed(), ticks());
    wait_until("one more tick", || ticks() > ticked);
    let cost = Cost {
        cpu_seconds: cpu_seconds(belfry.pid()) - cpu_before,
        peak_mib: memory_mib(belfry.pid(), "VmHWM"),
    };
    println!("{name}: {took:.1?}, {:.2} s of CPU, {:.0} MiB at most", cost.cpu_seconds, cost.peak_mib);

    let [(missed, latest), (quick_missed, quick_latest)] =
        [("tick", 1000), ("quick", 100)].map(|(job, period_ms)| misses_and_lateness(&belfry, job, period_ms));
    targets.at_most("  times missed", (missed + quick_missed) as f64, 0.0);
    targets.at_most("  latest start, ms", latest.max(quick_latest), 250.0);
    cost
}

/// Disables the job, and gives how many times it missed and how many milliseconds late it was at most.
fn misses_and_lateness(belfry: &Belfry, job: &str, period_ms: i64) -> (usize, f64) {
    belfry.post(&format!("/api/v1/jobs/{job}/disable"));
    let mut runs = belfry.assert_each_time_once(job, period_ms);
    runs.retain(|run| run["reason"]["code"] != "disabled");
    let (ran, missed): (Vec<_>, Vec<_>) =
        runs.iter().partition(|run| belfry.finished(id_of(run))["state"] == "succeeded");
    let lateness =
        ran.iter().map(|run| lateness_in(&belfry.log(id_of(run), ""), millis(&run["scheduledAt"])));
    (missed.len(), lateness.fold(0.0, f64::max))
}
