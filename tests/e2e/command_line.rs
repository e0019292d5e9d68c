//! Starting, refusing to start, and `belfry cron`.

use std::process::Command;

use rustix::process::Signal;

use crate::support::*;

#[test]
fn cron_prints_one_time_a_line_and_exits_with_2_for_a_mistake() {
    let cron = |arguments: &[&str]| {
        let output = Command::new(BINARY).arg("cron").args(arguments).output().unwrap();
        (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
    };
    let times =
        cron(&["18 0 0 L * ?", "--zone", "GMT+08:00", "--after", "2027-01-01T00:00:00Z", "--count", "2"]);
    assert_eq!(times, (0, "2027-01-30T16:00:18Z\n2027-02-27T16:00:18Z\n".to_owned()));
    assert_eq!(cron(&["0 0 0 31 2 ?"]), (0, String::new()));
    assert_eq!(cron(&["0 0 0 32 * ?"]), (2, String::new()));
}

#[test]
fn a_start_that_cannot_work_names_the_cause() {
    assert!(refusal(Belfry::stopped(&["agent_timeout=soon"]).command()).contains("agent_timeout"));
    assert!(refusal(Belfry::stopped(&["state_store=zookeeper"]).command()).contains("zk_servers"));
    assert!(refusal(Belfry::stopped(&["http_bind=0.0.0.0"]).command()).contains("auth_password"));
    let running = Belfry::start(&[]);
    assert!(refusal(running.command()).contains("another scheduler is using"));
    let same_port = format!("http_port={}", running.url.rsplit(':').next().unwrap());
    assert!(refusal(Belfry::stopped(&[&same_port]).command()).contains("http_port"));
}

#[test]
fn a_newer_format_is_refused_untouched() {
    for newer in ["data/state.db", "data/history.db"] {
        let mut belfry = Belfry::start(&[]);
        assert!(belfry.end(Signal::TERM).success());
        assert_eq!(belfry.agent_pid(), None, "the local agent stops with its scheduler");
        rusqlite::Connection::open(belfry.path(newer))
            .unwrap()
            .pragma_update(None, "user_version", 3)
            .unwrap();
        let contents =
            || ["data/state.db", "data/history.db"].map(|name| std::fs::read(belfry.path(name)).unwrap());
        let before = contents();
        assert!(refusal(belfry.command()).contains("format version 3"));
        assert!(contents() == before);
    }
}

#[test]
fn the_demo_shows_its_shards_with_the_shipped_settings() {
    let mut belfry = Belfry::stopped(&[]);
    let mut command = belfry.command();
    command.arg("--demo").env("BELFRY_HOME", env!("CARGO_MANIFEST_DIR"));
    belfry.spawn(command);
    wait_until("the demo's output", || belfry.log_text().contains("shard 2 of 3 (west)"));
    assert!(belfry.end(Signal::INT).success());
}

#[test]
fn a_data_dir_that_others_use_is_not_closed_to_them() {
    use std::os::unix::fs::PermissionsExt;
    let mut belfry = Belfry::stopped(&["local_agent=false"]);
    belfry.settings.push(format!("data_dir={}", belfry.folder.path().display()));
    belfry.restart();
    let mode = |name| belfry.path(name).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(
        [".", "state.db", "state.db-wal", "history.db", "agent-token"].map(mode),
        [0o755, 0o600, 0o600, 0o600, 0o600]
    );
}

#[test]
fn closing_the_terminal_stops_services_too() {
    needs!(succeeds("env --default-signal=HUP true"), "an env that can reset a signal");
    let mut belfry = Belfry::stopped(&[]);
    let mut command = Command::new("env");
    command.args(["--default-signal=HUP", BINARY]).args(belfry.command().get_args());
    belfry.spawn(command);
    let service = format!("{}; exec sleep 300", belfry.mark("$$"));
    belfry.put_job("service", serde_json::json!({ "command": service, "jobExecutionType": "DAEMON" }));
    let pid = belfry.wait_for_marks(1).remove(0);
    assert!(belfry.end(Signal::HUP).success() && !is_alive(pid));
}
