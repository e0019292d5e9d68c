//! Several agents: losing one, choosing among them, and draining one.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

fn agents_of(run: &Value, shard: usize) -> Vec<&str> {
    run["shards"][shard]["attempts"]
        .as_array()
        .unwrap()
        .iter()
        .map(|attempt| attempt["agent"].as_str().unwrap())
        .collect()
}

fn last_word(mark: &str) -> u64 {
    mark.rsplit(' ').next().unwrap().parse().unwrap()
}

#[test]
fn s9_the_work_of_a_dead_agent_is_lost_and_moves_only_with_failover() {
    let zookeeper = zookeeper!();
    let mut cluster = Cluster::start(&zookeeper, 1, 1, &["agent_timeout=3s"]);
    let api = cluster.api();
    let command =
        format!("{}; [ $BELFRY_AGENT = b ] || exec sleep 60", cluster.mark("$BELFRY_JOB $BELFRY_AGENT $$"));
    api.put_job("plain", json!({ "command": command, "every": "1s", "overlap": "skip" }));
    api.put_job("daemon", json!({ "command": command, "every": "1s", "overlap": "skip", "jobExecutionType": "DAEMON", "failover": true }));
    api.put_job("moved", json!({ "command": command, "failover": true }));
    let moved = api.submit("moved");
    let started = cluster.wait_for_marks(3);
    cluster.add_agent(Host::LOCAL, "b", &[]);
    cluster.agents[0].end(Signal::KILL);
    for mark in started.iter() {
        signal(last_word(mark) as u32, Signal::KILL);
    }

    assert_eq!(cluster.wait_for_agent("a", "lost")["free"], json!({ "cpuCount": 0.0, "memoryMB": 0 }));
    let first_run = |job: &str| api.runs(&format!("job={job}"))[0]["id"].as_str().unwrap().to_owned();
    for run in [api.finished(&moved), api.finished(&first_run("daemon"))] {
        assert_eq!(
            (attempt_states(&run, 0), agents_of(&run, 0)),
            (vec!["lost", "succeeded"], vec!["a", "b"])
        );
        let tokens = [0, 1].map(|number| run["shards"][0]["attempts"][number]["fencingToken"].as_u64());
        assert!(tokens[0] < tokens[1]);
    }
    let plain = api.finished(&first_run("plain"));
    assert_eq!((attempt_states(&plain, 0), &plain["reason"]["code"]), (vec!["lost"], &json!("agentLost")));
    wait_until("later times to run", || {
        ["plain", "daemon"].iter().all(|job| api.runs(&format!("job={job}&state=succeeded")).len() > 1)
    });
    assert_eq!(cluster.marks().iter().filter(|mark| mark.starts_with("moved b")).count(), 1);
}

#[test]
fn s10_only_the_unfinished_shard_runs_again() {
    let zookeeper = zookeeper!();
    let mut cluster = Cluster::start(&zookeeper, 1, 2, &["agent_timeout=3s"]);
    let api = cluster.api();
    let command = format!(
        "{}; [ $BELFRY_SHARD$BELFRY_ATTEMPT != 31 ] || exec sleep 60",
        cluster.mark("$BELFRY_SHARD $BELFRY_AGENT $BELFRY_SCHEDULED_AT")
    );
    api.put_job(
        "job",
        json!({ "command": command, "shardingTotalCount": 4, "failover": true, "route": "roundRobin" }),
    );
    let id = api.submit("job");
    cluster.wait_for_marks(4);
    wait_until("three shards to finish", || {
        (0..3).all(|shard| attempt_states(&api.run(&id), shard) == ["succeeded"])
    });
    cluster.agents[1].end(Signal::KILL);
    let at = api.finished(&id)["scheduledAt"].as_str().unwrap().to_owned();
    cluster.restart_agent(1);
    cluster.agents[0].end(Signal::KILL);
    cluster.restart_agent(0);
    api.put_job("probe", json!({ "command": "true", "broadcast": true }));
    assert_eq!(api.run_to_end("probe")["state"], "succeeded");
    let mut marks = cluster.marks();
    marks.sort();
    assert_eq!(marks, ["0 a", "1 b", "2 a", "3 a", "3 b"].map(|place| format!("{place} {at}")));
}

#[test]
fn an_agent_that_returns_has_its_superseded_attempt_killed() {
    let zookeeper = zookeeper!();
    let mut cluster = Cluster::start(&zookeeper, 1, 1, &["agent_timeout=3s"]);
    let api = cluster.api();
    api.put_job(
        "service",
        json!({ "command": format!("{}; exec sleep 600", cluster.mark("$$")), "jobExecutionType": "DAEMON" }),
    );
    cluster.wait_for_marks(1);
    cluster.add_agent(Host::LOCAL, "b", &[]);
    cluster.agents[0].signal(Signal::STOP);
    let pids = cluster.wait_for_marks(2);
    assert!(is_alive(&pids[0]));
    cluster.agents[0].signal(Signal::CONT);
    wait_until("its room to be free", || cluster.wait_for_agent("a", "ready")["free"]["memoryMB"] == 4096);
    let run = api.run(api.runs("job=service")[0]["id"].as_str().unwrap());
    assert_eq!((attempt_states(&run, 0)[0], agents_of(&run, 0)), ("lost", vec!["a", "b"]));
    assert!(!is_alive(&pids[0]) && is_alive(&pids[1]));
}

#[test]
fn labels_routes_and_broadcasts_decide_where_shards_run() {
    let zookeeper = zookeeper!();
    let mut cluster = Cluster::start(&zookeeper, 1, 1, &[]);
    cluster.add_agent(Host::LOCAL, "b", &["--label", "zone=east", "--label", "disk=ssd"]);
    cluster.add_agent(Host::LOCAL, "c", &["--label", "zone=east"]);
    let api = cluster.api();
    assert_eq!(api.get("/api/v1/agents/b")["labels"], json!({ "disk": "ssd", "zone": "east" }));
    let places = |mut job: Value| {
        job["command"] = "echo $BELFRY_SHARD/$BELFRY_SHARD_COUNT".into();
        let shown = api.put_job("sync", job);
        assert_eq!(api.put_job("sync", shown.clone()), shown);
        let run = api.run_to_end("sync");
        let count = run["shards"].as_array().unwrap().len();
        assert_eq!(api.log(run["id"].as_str().unwrap(), "shard=1"), format!("1/{count}\n"));
        (0..count).flat_map(|shard| agents_of(&run, shard)).collect::<String>()
    };
    assert_eq!(places(json!({ "shardingTotalCount": 3 })), "abc");
    assert_eq!(
        places(json!({ "shardingTotalCount": 3, "constraints": { "zone": "east", "disk": "ssd" } })),
        "bbb"
    );
    assert_eq!(
        places(json!({ "shardingTotalCount": 8, "jobShardingStrategyType": "AVG_ALLOCATION" })),
        "ccbbaacb"
    );
    assert_eq!(places(json!({ "shardingTotalCount": 4, "route": "ROUND_ROBIN" })), "bacb");
    assert_eq!(
        places(json!({ "broadcast": true, "constraints": { "zone": "east" }, "maxConcurrentShards": 1 })),
        "bc"
    );

    api.put_job("west", json!({ "command": "echo $BELFRY_AGENT", "constraints": { "zone": "west" } }));
    let id = api.submit("west");
    assert_eq!(
        api.explain("west"),
        json!({ "code": "constraint", "message": "no ready agent has zone=west" })
    );
    cluster.add_agent(Host::LOCAL, "d", &["--label", "zone=west"]);
    assert_eq!(agents_of(&api.finished(&id), 0), ["d"]);
    assert!(
        refusal(cluster.agent_command(Host::LOCAL, "e", &["--label", "west"]))
            .contains("write 'west' as KEY=VALUE")
    );
}

#[test]
fn a_drained_agent_finishes_its_work_and_gets_no_more_under_any_leader() {
    let zookeeper = zookeeper!();
    let mut cluster = Cluster::start(&zookeeper, 2, 1, &[]);
    let api = cluster.api();
    api.put_job("service", json!({ "command": format!("{}; exec sleep 600", cluster.mark("$BELFRY_AGENT $$")), "jobExecutionType": "DAEMON" }));
    api.put_job("batch", json!({ "command": cluster.gate() }));
    api.put_job("each", json!({ "command": "true", "broadcast": true }));
    let batch = api.submit("batch");
    cluster.wait_for_marks(1);
    cluster.add_agent(Host::LOCAL, "b", &[]);
    assert_eq!(api.post("/api/v1/agents/a/drain")["state"], "draining");
    let marks = cluster.wait_for_marks(2);
    assert!(marks[1].starts_with("b ") && !is_alive(last_word(&marks[0])));
    cluster.open_gate();
    assert_eq!(attempt_states(&api.finished(&batch), 0), ["succeeded"]);

    cluster.end_leader(Signal::TERM);
    cluster.agents[0].stop();
    cluster.restart_agent(0);
    assert_eq!(cluster.wait_for_agent("a", "draining")["attempts"], 0);
    let api = cluster.api();
    let shard_count = || api.run_to_end("each")["shards"].as_array().unwrap().len();
    assert_eq!(shard_count(), 1);
    assert_eq!(api.ok("DELETE", "/api/v1/agents/a/drain", Value::Null)["state"], "ready");
    assert_eq!((shard_count(), api.call("POST", "/api/v1/agents/nobody/drain", "").0), (2, 404));
}

#[test]
fn a_second_agent_of_one_name_gets_it_only_once_the_first_is_lost() {
    let zookeeper = zookeeper!();
    let mut cluster = Cluster::start(&zookeeper, 2, 1, &["agent_timeout=4s"]);
    let service =
        json!({ "command": format!("{}; exec sleep 600", cluster.mark("$$")), "jobExecutionType": "DAEMON" });
    cluster.api().put_job("service", service);
    let first = cluster.wait_for_marks(1).remove(0);
    let mut twin = std::process::Command::new(BINARY);
    twin.args(
        cluster
            .agent_command(Host::LOCAL, "a", &[])
            .get_args()
            .map(|word| if word == "agent-a" { "twin".as_ref() } else { word }),
    );
    let log = cluster.path("twin.log");
    let _twin =
        Helper::start(twin.current_dir(cluster.path("")).stderr(std::fs::File::create(&log).unwrap()));
    wait_until("the refusal", || std::fs::read_to_string(&log).unwrap().contains("another agent named 'a'"));
    cluster.agents[0].signal(Signal::STOP);
    cluster.end_leader(Signal::TERM);
    cluster.wait_for_marks(2);
    let api = cluster.api();
    let run = api.run(api.runs("job=service")[0]["id"].as_str().unwrap());
    assert!(
        run["shards"][0]["attempts"][0]["reason"]["message"].as_str().unwrap().contains("was silent"),
        "{run}"
    );
    cluster.agents[0].signal(Signal::CONT);
    wait_until("the first to stop what it was running", || !is_alive(&first));
}

#[test]
fn with_a_drain_timeout_a_signalled_agent_lets_its_attempts_finish_and_its_services_move() {
    let zookeeper = zookeeper!();
    let mut cluster = Cluster::start(&zookeeper, 1, 0, &[]);
    cluster.add_agent(Host::LOCAL, "a", &["--drain-timeout", "10m", "--cpu", "1500m"]);
    let api = cluster.api();
    let service = json!({ "command": format!("{}; exec sleep 600", cluster.mark("$BELFRY_AGENT")), "jobExecutionType": "DAEMON" });
    api.put_job("service", service);
    api.put_job(
        "batch",
        json!({ "command": format!("{}; {}", cluster.mark("$BELFRY_AGENT"), cluster.gate()) }),
    );
    let batch = api.submit("batch");
    cluster.wait_for_marks(2);
    cluster.add_agent(Host::LOCAL, "b", &["--drain-timeout", "200ms"]);
    cluster.agents[0].signal(Signal::TERM);
    assert_eq!(cluster.wait_for_marks(3), ["a", "a", "b"]);
    assert_eq!(cluster.wait_for_agent("a", "draining")["total"]["cpuCount"], 1.5);
    cluster.open_gate();
    assert_eq!(attempt_states(&api.finished(&batch), 0), ["succeeded"]);
    wait_until("the agent to exit", || cluster.agents[0].has_exited());

    api.put_job("endless", json!({ "command": format!("{}; exec sleep 600", cluster.mark("endless")) }));
    let endless = api.submit("endless");
    cluster.wait_for_marks(4);
    cluster.agents[1].stop();
    assert_eq!(attempt_states(&api.finished(&endless), 0), ["lost"]);
}
