//! What Belfry adds to starting a process, with every default on, beside the bare machine and any peers.
//! `docs/performance.md` gives the method.

#[allow(dead_code, unused_imports)]
#[path = "../tests/e2e/support/mod.rs"]
mod support;

#[allow(dead_code)]
mod measure;

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant, SystemTime};

use measure::{
    Targets, child_of, cpu_seconds, folder_on_disk, make_pipe, memory_mib, percentile, report, thread_files,
    time_to_stamp, wants,
};
use serde_json::{Value, json};
use support::{Belfry, Scratch, wait_until};

const WARM_UP: usize = 20;
const SAMPLES: usize = 500;
/// Between starts, so that each finds an idle machine, as a schedule's does.
const PAUSE: Duration = Duration::from_millis(20);
const IDLE_TIME: Duration = Duration::from_secs(20);
const BURST: usize = 4000;
const BURSTS: usize = 5;
const SLEEPERS: u32 = 500;

fn main() -> ExitCode {
    let (data_dir, mut targets) = (folder_on_disk(), Targets::default());
    let cores = std::thread::available_parallelism().unwrap().get();
    let mut belfry =
        Belfry::start(&[&format!("data_dir={}", data_dir.path().display()), &format!("agent_cpu={cores}")]);
    let processes = [belfry.pid(), child_of(belfry.pid())];
    println!("isolation: {}", belfry.agent()["isolation"]);
    report("synced write", &mut synced_writes(data_dir.path()));
    if wants("latency") {
        latency(&belfry, &mut targets);
    }
    if wants("memory") {
        memory(&belfry, processes, &mut targets);
    }
    if wants("throughput") {
        let rate = throughput(&belfry, processes, cores, &mut targets);
        peers(rate, &mut targets);
    }
    belfry.end(rustix::process::Signal::TERM);
    targets.exit_code()
}

/// Both it and the job get these, whatever the benchmark was started with.
const ENVIRONMENT: [(&str, &str); 2] = [("PATH", "/usr/bin:/bin"), ("LC_ALL", "C")];

fn shell(script: &str) -> std::process::Child {
    Command::new("/bin/sh").args(["-c", script]).env_clear().envs(ENVIRONMENT).spawn().unwrap()
}

fn stamp_job(script: &str) -> Value {
    json!({ "command": script, "overlap": "allow", "env": Value::from_iter(ENVIRONMENT) })
}

fn latency(belfry: &Belfry, targets: &mut Targets) {
    let pipe = belfry.path("stamps");
    let script = make_pipe(&pipe);
    belfry.put_job("stamp", stamp_job(&script));
    // A client library's own threads would be a tenth of what is measured.
    let address = belfry.url.trim_start_matches("http://");
    let request = format!(
        "POST /api/v1/jobs/stamp/runs HTTP/1.1\r\nhost: {address}\r\naccessToken: {}\r\n\r\n",
        belfry.token
    );
    let mut connection = TcpStream::connect(address).unwrap();
    let (mut bare, mut submitted) = (Vec::new(), Vec::new());
    for _ in 0..WARM_UP + SAMPLES {
        std::thread::sleep(PAUSE);
        let (took, mut child) = time_to_stamp(&pipe, || shell(&script));
        child.wait().unwrap();
        bare.push(took);
        std::thread::sleep(PAUSE);
        submitted.push(time_to_stamp(&pipe, || connection.write_all(request.as_bytes()).unwrap()).0);
        let mut answer = [0; 4096];
        assert!(connection.read(&mut answer).unwrap() > 0 && answer.starts_with(b"HTTP/1.1 200"));
    }
    let (bare, submitted) = (&mut bare[WARM_UP..], &mut submitted[WARM_UP..]);
    let median = report("bare start", bare);
    targets.at_most("times the bare median", report("submit to start", submitted) / median, 2.0);
    targets.at_most("its p99, times the bare median", percentile(submitted, 99) / median, 5.0);

    let (period_ms, stamps) = (2 * PAUSE.as_millis(), belfry.path("fires"));
    let mut job = stamp_job(&format!("date \"+%s%N $BELFRY_SCHEDULED_AT\" >> {}", stamps.display()));
    job["every"] = format!("{period_ms}ms").into();
    belfry.put_job("tick", job);
    std::thread::sleep(2 * PAUSE * SAMPLES as u32);
    belfry.put_job("tick", json!({ "command": "true", "cron": "0 0 0 29 2 ?" }));
    let late = |line: &str| {
        let (stamp, due) = line.split_once(' ').unwrap();
        (stamp.parse::<i64>().unwrap() - support::millis(&due.into()) * 1_000_000) as f64 / 1e6
    };
    let mut lateness = Vec::from_iter(fs::read_to_string(stamps).unwrap().lines().map(late));
    targets.at_most("times that were skipped", belfry.runs("job=tick&state=skipped").len() as f64, 0.0);
    targets.at_most("times the bare median", report("cron lateness", &mut lateness) / median, 2.0);
}

fn memory(belfry: &Belfry, processes: [u32; 2], targets: &mut Targets) {
    // Long enough for the runtimes to let their spare threads go.
    std::thread::sleep(Duration::from_secs(12));
    let on_cpu = || processes.map(nanoseconds_on_cpu).iter().sum::<f64>();
    let before = on_cpu();
    std::thread::sleep(IDLE_TIME);
    println!("idle CPU: {:.3}% of a core", (on_cpu() - before) / 1e7 / IDLE_TIME.as_secs_f64());
    let both = |field| processes.map(|pid| memory_mib(pid, field));
    let idle = both("VmRSS");
    println!("idle RSS of scheduler and agent, each with the program's file: {idle:.1?} MiB");
    targets.at_most("idle memory of both (PSS), MiB", processes.map(proportional_mib).iter().sum(), 30.0);

    let sleepers = json!({ "command": ["sleep", "1d"], "shardingTotalCount": SLEEPERS, "cpuCount": 0.001, "memoryMB": 8 });
    belfry.put_job("sleepers", sleepers);
    let run = belfry.submit("sleepers");
    wait_until("all to run", || {
        thread_files(processes[1], "children").collect::<String>().split_whitespace().count()
            == SLEEPERS as usize
    });
    std::thread::sleep(Duration::from_secs(2));
    let added = both("VmRSS").iter().sum::<f64>() - idle.iter().sum::<f64>();
    targets.at_most("for each running task, KiB", added * 1024.0 / f64::from(SLEEPERS), 100.0);
    belfry.post(&format!("/api/v1/runs/{run}/cancel"));
    belfry.finished(&run);
}

/// Gives Belfry's runs a second. Each stamp is a file of its own.
fn throughput(belfry: &Belfry, processes: [u32; 2], cores: usize, targets: &mut Targets) -> f64 {
    let out = belfry.path("out");
    let script = format!("date +%s%N > {}/$$", out.display());
    let rate = |burst: &dyn Fn()| {
        fs::create_dir(&out).unwrap();
        let began = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos();
        burst();
        let stamp = |file: std::io::Result<fs::DirEntry>| {
            fs::read_to_string(file.unwrap().path()).unwrap().trim().parse::<u128>().unwrap()
        };
        let last = fs::read_dir(&out).unwrap().map(stamp).max().unwrap();
        // Deleting files would make the next ones slower to create on ext4.
        fs::rename(&out, belfry.path(&began.to_string())).unwrap();
        BURST as f64 * 1e9 / (last - began) as f64
    };
    belfry.put_job("burst", stamp_job(&script));
    let bare_loop = || (0..BURST / cores).for_each(|_| assert!(shell(&script).wait().unwrap().success()));
    let (before, mut pairs) = (processes.map(cpu_seconds), Vec::new());
    for _ in 0..BURSTS {
        let bare =
            rate(&|| std::thread::scope(|scope| (0..cores).for_each(|_| drop(scope.spawn(bare_loop)))));
        let own = rate(&|| {
            belfry.submit_with("burst", vec![json!({}); BURST].into());
            let is_idle = |status: &Value| status["running"] == 0 && status["waiting"] == 0;
            while !is_idle(&belfry.get("/api/v1/jobs/burst?status=true")["status"]) {
                std::thread::sleep(Duration::from_millis(200));
            }
        });
        pairs.push((own / bare, own, bare));
    }
    assert_eq!(belfry.get("/api/v1/run-count?job=burst&state=succeeded")["count"], BURST * BURSTS);
    let [scheduler, agent] =
        [0, 1].map(|index| (cpu_seconds(processes[index]) - before[index]) * 1e6 / (BURST * BURSTS) as f64);
    pairs.sort_by(|one, other| one.0.total_cmp(&other.0));
    let (share, own, bare) = pairs[BURSTS / 2];
    println!(
        "runs a second: {own:.0}, and bare {bare:.0}; CPU for each: scheduler {scheduler:.0} µs, agent {agent:.0} µs"
    );
    targets.at_least("share of the bare rate", share, 0.75);
    own
}

fn peers(own_rate: f64, targets: &mut Targets) {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/peers.py");
    let output = Command::new("python3").arg(script).stderr(std::process::Stdio::inherit()).output().unwrap();
    assert!(output.status.success());
    for line in
        String::from_utf8(output.stdout).unwrap().lines().filter(|line| line.starts_with(char::is_alphabetic))
    {
        println!("{line}");
        if let Some(rate) = line.strip_prefix("HyperQueue, runs a second: ") {
            targets.at_least("times HyperQueue's rate", own_rate / rate.parse::<f64>().unwrap(), 2.0);
        }
    }
}

fn synced_writes(folder: &Path) -> Vec<f64> {
    let mut file = fs::File::create(folder.join("probe")).unwrap();
    let mut write = |_| {
        let began = Instant::now();
        file.write_all(&[0; 4096]).and_then(|()| file.sync_all()).unwrap();
        began.elapsed().as_secs_f64() * 1000.0
    };
    (0..SAMPLES).map(&mut write).collect()
}

fn nanoseconds_on_cpu(pid: u32) -> f64 {
    thread_files(pid, "schedstat").map(|line| line.split(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

/// What processes share is divided among them.
fn proportional_mib(pid: u32) -> f64 {
    let totals = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap();
    totals.split_once("\nPss:").unwrap().1.split_whitespace().next().unwrap().parse::<f64>().unwrap() / 1024.0
}
