//! What 1,000 real replicas that are checked every second cost their leader. `docs/performance.md` gives the method.

#[allow(dead_code, unused_imports)]
#[path = "../tests/e2e/support/mod.rs"]
mod support;

#[allow(dead_code)]
mod measure;

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use belfry_common::time::now_millis;
use measure::{Targets, allow_many_connections, child_of, cpu_seconds, folder_on_disk};
use serde_json::json;
use support::{Belfry, wait_until};

const REPLICAS: u32 = 1000;
/// It lies within one minute, since the statistics of each minute are one commit.
const WINDOW: Duration = Duration::from_secs(45);

fn main() -> ExitCode {
    if let Ok(port) = std::env::var("BELFRY_PORT_HTTP") {
        serve(&port);
    }
    allow_many_connections();
    let (folder, mut targets) = (folder_on_disk(), Targets::default());
    let belfry = Belfry::start(&[&format!("data_dir={}", folder.path().display()), "agent_memory_mb=32000"]);
    let job = |version: &str| {
        json!({
            "command": [std::env::current_exe().unwrap()], "env": { "VERSION": version },
            "jobExecutionType": "DAEMON", "shardingTotalCount": REPLICAS, "cpuCount": 0.001, "memoryMB": 16,
            "ports": ["http"], "healthCheck": { "http": "/", "every": "1s", "timeout": "10s" },
            "update": { "maxUnavailable": 100 },
        })
    };
    let roll_out = |version| {
        let began = Instant::now();
        belfry.put_job("web", job(version));
        wait_until("the rollout", || belfry.get("/api/v1/jobs/web/rollout")["state"] == "done");
        began.elapsed().as_secs_f64()
    };
    println!("all are healthy after {:.1} s", roll_out("1"));

    std::thread::sleep(Duration::from_millis(5000 + 60_000 - now_millis() as u64 % 60_000));
    let (pids, written_at) = ([belfry.pid(), child_of(belfry.pid())], last_commit(folder.path()));
    let before = pids.map(cpu_seconds);
    std::thread::sleep(WINDOW);
    let [leader, agent] =
        [0, 1].map(|index| 100.0 * (cpu_seconds(pids[index]) - before[index]) / WINDOW.as_secs_f64());
    targets.at_most("the leader, % of a core", leader, 5.0);
    println!("the agent: {agent:.1}% of a core");
    targets.at_most(
        "whether the store was written",
        f64::from(last_commit(folder.path()) != written_at),
        0.0,
    );
    let replicas = belfry.get("/api/v1/jobs/web?status=true")["status"]["replicas"].take();
    assert_eq!(replicas["healthy"], REPLICAS);

    let before = cpu_seconds(pids[0]);
    let took = roll_out("2");
    println!(
        "an update, 100 at a time: {took:.1} s, and {:.1} s of the leader's CPU",
        cpu_seconds(pids[0]) - before
    );
    targets.exit_code()
}

fn last_commit(data_dir: &Path) -> std::time::SystemTime {
    data_dir.join("state.db-wal").metadata().unwrap().modified().unwrap()
}

/// The benchmark's own program is the replica.
fn serve(port: &str) -> ! {
    let listener = TcpListener::bind(format!("127.0.0.1:{port}")).unwrap();
    loop {
        let (mut client, _) = listener.accept().unwrap();
        BufReader::new(&client).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).count();
        let _ = client.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n");
    }
}
