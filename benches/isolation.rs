//! What a sandbox and a container add to a start, and what 200 containers leave when their agent is killed.
//! `docs/performance.md` gives the method.

#[allow(dead_code, unused_imports)]
#[path = "../tests/e2e/support/mod.rs"]
mod support;

#[allow(dead_code)]
mod measure;

use std::fs;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use measure::{Targets, folder_on_disk, make_pipe, report, time_to_stamp};
use rustix::process::Signal;
use serde_json::{Value, json};
use support::{Belfry, Registry, Scratch, processes_with, signal, unique_seconds, wait_until};

const WARM_UP: usize = 5;
const SAMPLES: usize = 100;
/// Before each start, so that the one before has been cleaned up.
const PAUSE: Duration = Duration::from_millis(50);
const CONTAINERS: usize = 200;

fn main() -> ExitCode {
    if !Registry::is_available() {
        println!("SKIPPED: it needs {}", Registry::NEEDS);
        return ExitCode::SUCCESS;
    }
    let (mut belfry, shared, mut targets) =
        (Belfry::stopped(&["agent_memory_mb=16384"]), folder_on_disk(), Targets::default());
    belfry.folder = folder_on_disk();
    let data_dir = belfry.path("data");
    belfry.settings.push(format!("data_dir={}", data_dir.display()));
    belfry.settings.push(format!("agent_allow_mounts={}", shared.path().display()));
    belfry.restart();
    let registry = Registry::start();
    starts(&belfry, &registry, shared.path(), &mut targets);
    leftovers(&belfry, &registry, &data_dir, &mut targets);
    belfry.end(Signal::TERM);
    targets.exit_code()
}

fn starts(belfry: &Belfry, registry: &Registry, shared: &Path, targets: &mut Targets) {
    let pipe = shared.join("stamps");
    make_pipe(&pipe);
    // The image's `date` has no nanoseconds.
    let script = format!("echo ${{EPOCHREALTIME/./}}000 > {}", pipe.display());
    let pinned = format!("{}@{}", registry.image("base"), registry.digest("base"));
    let jobs = [
        ("plain", json!({})),
        ("sandbox", json!({ "mounts": [shared] })),
        ("digest", json!({ "mounts": [shared], "image": pinned })),
        ("tag", json!({ "mounts": [shared], "image": registry.image("base") })),
    ];
    for (name, mut job) in jobs.clone() {
        job["command"] = json!(["bash", "-c", script]);
        belfry.put_job(name, job);
    }
    make_bundle(registry, shared, &script);

    let mut samples: [Vec<f64>; 5] = Default::default();
    for _ in 0..WARM_UP + SAMPLES {
        for ((name, _), own) in jobs.iter().zip(&mut samples) {
            std::thread::sleep(PAUSE);
            let (took, run) = time_to_stamp(&pipe, || belfry.submit(name));
            assert_eq!(belfry.finished(&run)["state"], "succeeded");
            own.push(took);
        }
        std::thread::sleep(PAUSE);
        let mut runc = Command::new("runc");
        runc.args(["--root=../state", "run", &format!("belfry-bench-{}", std::process::id())]);
        let (took, mut child) =
            time_to_stamp(&pipe, || runc.current_dir(registry.path("bundle")).spawn().unwrap());
        assert!(child.wait().unwrap().success());
        samples[4].push(took);
    }
    let names = ["plain", "in a sandbox", "an image by digest", "an image by tag", "runc run alone"];
    let [plain, sandbox, digest, tag, runc] =
        std::array::from_fn(|index| report(names[index], &mut samples[index][WARM_UP..]));
    targets.at_most("a sandbox adds, ms", sandbox - plain, 10.0);
    targets.at_most("an image by digest, ms more than runc", digest - runc, 15.0);
    targets.at_most("an image by tag, ms more than runc", tag - runc, 15.0);
}

/// With umoci's default configuration, but for the machine's network, which a job has too.
fn make_bundle(registry: &Registry, shared: &Path, script: &str) {
    registry.run("umoci unpack --image images:base bundle");
    let path = registry.path("bundle/config.json");
    let mut config: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    config["process"]["terminal"] = false.into();
    config["process"]["args"] = json!(["bash", "-c", script]);
    config["linux"]["namespaces"].as_array_mut().unwrap().retain(|namespace| namespace["type"] != "network");
    let mount = json!({ "destination": shared, "type": "bind", "source": shared, "options": ["rbind"] });
    config["mounts"].as_array_mut().unwrap().push(mount);
    fs::write(path, config.to_string()).unwrap();
}

fn leftovers(belfry: &Belfry, registry: &Registry, data_dir: &Path, targets: &mut Targets) {
    let seconds = unique_seconds();
    let job = json!({ "image": registry.image("base"), "command": ["sleep", seconds], "shardingTotalCount": CONTAINERS, "cpuCount": 0.001, "memoryMB": 64 });
    belfry.put_job("many", job);
    let (began, run) = (Instant::now(), belfry.submit("many"));
    wait_until("all to run", || processes_with(&seconds) == CONTAINERS);
    println!("{CONTAINERS} containers run after {:.1?}", began.elapsed());

    signal(belfry.agent_pid().unwrap(), Signal::KILL);
    belfry.finished(&run);
    targets.at_most("processes left", processes_with(&seconds) as f64, 0.0);
    let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap();
    targets.at_most("mounts left", mounts.matches(data_dir.to_str().unwrap()).count() as f64, 0.0);
    let folders = data_dir.join("agent/belfry-work/tmp").read_dir().unwrap();
    targets.at_most("folders left", folders.count() as f64, 0.0);
}
