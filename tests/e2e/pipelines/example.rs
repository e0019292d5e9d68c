//! `examples/pipeline`, backfilled through faults.

use std::process::Command;

use belfry_test_servers::Kind;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::file_of;
use crate::support::*;

const SETUP: &str = "python3 -m venv .venv && .venv/bin/pip install -q -r requirements.txt";
/// The clocks go back within it.
const RANGE: [&str; 2] = ["2025-10-10", "2025-11-08"];
const DIRECTLY: &str = r#"
import datetime, json, pipeline
for day in range(30):
    date = str(datetime.date(2025, 10, 10) + datetime.timedelta(day))
    orders = [order for store in range(8) for order in pipeline.read_orders(date, store)]
    print(json.dumps({"date": date, "totals": pipeline.sum_by_product(orders, 300)}))
"#;

/// To `examples/pipeline` in the folder, with its dependency taken from this machine. False if that is not here.
pub fn copy_example(scratch: &impl Scratch) -> bool {
    let Ok(wheels) = std::env::var("BELFRY_TEST_WHEELS") else { return false };
    let options = format!("--no-index\\n--find-links {wheels}\\n");
    let copy = format!(
        "mkdir examples && cp -r {}/examples/pipeline examples && printf -- '{options}' >> examples/pipeline/app/requirements.txt",
        env!("CARGO_MANIFEST_DIR")
    );
    run_in(&scratch.path(""), &copy);
    true
}

#[test]
fn thirty_days_come_out_right_although_an_agent_and_the_leader_die() {
    let (zookeeper, history) = (zookeeper!(), database!(Kind::PostgreSql));
    let settings =
        [&format!("event_trace_rdb_url={}", history.url()), "agent_timeout=3s", "zk_session_timeout=4s"];
    let mut cluster = Cluster::start(&zookeeper, 3, 3, &settings);
    needs!(copy_example(&cluster), "BELFRY_TEST_WHEELS");
    // A standby passes calls on, to whichever leads.
    let (api, folder) = (cluster.schedulers[2].api.clone(), cluster.path("examples/pipeline"));
    let cli = |arguments: &[&str]| {
        let mut command = api.cli(arguments);
        command.current_dir(&folder);
        command
    };
    success(cli(&["deploy", "app", "--name", "orders", "--setup", SETUP]));
    success(cli(&["apply", "-f", "jobs.yaml"]));
    let [from, to] = RANGE;
    let backfill = cli(&[
        "backfill",
        "load",
        "--from",
        from,
        "--to",
        to,
        "--parallel",
        "3",
        "-p",
        "min_cents=300",
        "--wait",
    ]);
    let backfill = std::thread::spawn(|| outcome(backfill));
    let loads = || api.runs(&format!("job=load&state=succeeded&from={from}&to={to}"));
    wait_until("some days", || loads().len() >= 5);
    cluster.agents[0].end(Signal::KILL);
    wait_until("more days", || loads().len() >= 12);
    assert_eq!(cluster.end_leader(Signal::KILL), 0);
    let (code, printed) = backfill.join().unwrap();
    assert!(code == 0 && printed.contains("90 runs succeeded"), "{printed}");

    let day = api.runs("job=extract&from=2025-10-26&to=2025-10-26").remove(0);
    success(cli(&["restart", id_of(&day), "--downstream"]));
    let loads = wait_for("the day to be redone", || Some(loads()).filter(|runs| runs.len() == 31));
    let mut reports = Vec::from_iter(
        loads
            .iter()
            .map(|run| serde_json::from_str::<Value>(&file_of(&api, run, "name=report.json").1).unwrap()),
    );
    assert_eq!((&reports[16]["date"], &reports[16]), (&json!("2025-10-26"), &reports[17]));
    reports.remove(17);

    run_in(&folder.join("app"), SETUP);
    let mut directly = Command::new(folder.join("app/.venv/bin/python"));
    directly.args(["-c", DIRECTLY]).current_dir(folder.join("app"));
    assert_eq!(
        reports,
        Vec::from_iter(success(directly).lines().map(|line| serde_json::from_str::<Value>(line).unwrap()))
    );
}
