//! Belfry as a Mesos framework. `platforms.rs` has what jobs do there.

mod fake_master;

use belfry_common::mesos::scheduler_call::Type;
use belfry_common::mesos::{
    Offer, Resource, Scalar, SchedulerEvent, TaskInfo, TaskState, TaskStatus, Update, scheduler_event,
};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;
use fake_master::FakeMaster;

macro_rules! needs_mesos {
    () => {
        needs!(Platform::Mesos.is_available(), "a Mesos at MESOS_MASTER")
    };
}

impl OnPlatform {
    fn framework(&mut self) -> Value {
        wait_until("the subscription", || self.log_text().contains(" as framework "));
        let (log, mesos) = (self.log_text(), self.mesos.as_mut().unwrap());
        let id = mesos.adopt_frameworks(&log).pop().unwrap();
        mesos.framework(&id)
    }

    fn message(&self, job: &str) -> String {
        self.explain(job)["message"].as_str().unwrap_or_default().to_owned()
    }
}

fn field_of_each<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    let mut values: Vec<_> =
        list.as_array().into_iter().flatten().map(|item| item[field].as_str().unwrap()).collect();
    values.sort_unstable();
    values
}

#[test]
fn a_daemon_keeps_its_pids_across_a_change_of_leader_and_a_restart_of_mesos() {
    needs!(
        Platform::Mesos.is_available() && std::env::var_os("MESOS_RESTART").is_some(),
        "MESOS_MASTER and MESOS_RESTART"
    );
    let (zookeeper, mut mesos) = (zookeeper!(), Mesos::alone());
    let mut cluster = Cluster::empty(&zookeeper.address.to_string(), &[]);
    cluster.settings.extend(mesos.settings().into_iter().chain([for_remote_agents(&cluster)]));
    for _ in 0..2 {
        cluster.add_scheduler(Host::LOCAL);
    }
    let service = json!({ "command": format!("{}; exec sleep 600", cluster.mark("$$")), "jobExecutionType": "DAEMON", "shardingTotalCount": 3 });
    cluster.api().put_job("service", service);
    cluster.api().put_job("probe", json!({ "command": "echo ok" }));
    let pids = cluster.wait_for_marks(3);
    let framework = mesos.adopt_frameworks(&cluster.schedulers[0].server.log()).remove(0);
    let service_tasks = |mesos: &Mesos| {
        let tasks = mesos.framework(&framework)["tasks"].take();
        field_of_each(&tasks, "id")
            .into_iter()
            .filter(|id| id.starts_with("service."))
            .map(str::to_owned)
            .collect::<Vec<_>>()
    };
    let tasks = service_tasks(&mesos);
    assert_eq!(tasks.len(), 3);

    cluster.end_leader(Signal::KILL);
    assert_eq!(cluster.api().output_of("probe"), "ok\n");
    run_in(&cluster.path(""), &std::env::var("MESOS_RESTART").unwrap());
    wait_until("a new subscription", || {
        cluster.schedulers[1].server.log().matches(" as framework ").count() > 1
    });
    assert_eq!(cluster.api().output_of("probe"), "ok\n");
    wait_until("the agents to report the tasks", || service_tasks(&mesos) == tasks);
    assert_eq!(mesos.adopt_frameworks(&cluster.schedulers[1].server.log()), [framework.as_str()]);
    assert!(cluster.marks() == pids && pids.iter().all(is_alive));

    cluster.api().ok("DELETE", "/api/v1/jobs/service", Value::Null);
    wait_until("the tasks to end", || service_tasks(&mesos).is_empty() && !pids.iter().any(is_alive));
}

#[test]
fn an_app_has_one_executor_on_an_agent_for_as_long_as_it_has_work() {
    needs_mesos!();
    let mut belfry = Platform::Mesos.start(&["mesos_executor_idle_timeout=2s"]);
    // The script's parent is a shell, whose parent is the executor.
    std::fs::write(
        belfry.path("run.sh"),
        format!(
            "#!/bin/sh\n{}; {}\n",
            belfry.mark("$(cut -d' ' -f4 /proc/$PPID/stat) $BELFRY_AGENT"),
            belfry.gate()
        ),
    )
    .unwrap();
    let name = "报\\".repeat(50);
    let publish = |belfry: &Belfry, method: &str, cpus: f64| {
        let app = json!({ "appName": name, "appURL": format!("file://{}", belfry.path("run.sh").display()), "bootstrapScript": "run.sh", "cpuCount": cpus, "memoryMB": 8 });
        belfry.ok(method, "/api/app", app);
    };
    publish(&belfry, "POST", 0.2);
    let job = json!({ "jobName": name, "appName": name, "jobExecutionType": "TRANSIENT", "shardingTotalCount": 4, "cpuCount": 0.1, "memoryMB": 16 });
    belfry.ok("POST", "/api/job/register", job);
    belfry.ok("POST", "/api/job/trigger", json!(name));
    let mut executors = belfry.wait_for_marks(4);
    executors.sort();
    executors.dedup();
    let framework = belfry.framework();
    let agents: std::collections::BTreeSet<_> =
        executors.iter().map(|mark| mark.split_once(' ').unwrap().1).collect();
    assert_eq!(
        (framework["executors"].as_array().unwrap().len(), executors.len()),
        (agents.len(), agents.len())
    );
    let (task, executor) = (&framework["tasks"][0]["resources"], &framework["executors"][0]["resources"]);
    assert_eq!([&task["cpus"], &task["mem"], &executor["cpus"]], [0.1, 24.0, 0.2]);
    let token = std::fs::read_to_string(belfry.path("data/agent-token")).unwrap();
    assert!(!belfry.mesos.as_ref().unwrap().api.get("/master/state").to_string().contains(&token));

    let sandboxes = belfry.get(&format!("/api/operate/sandbox?appName={}", name.replace('\\', "%5C")));
    assert!(
        field_of_each(&sandboxes, "path").iter().filter(|path| path.starts_with("/slaves/")).count()
            == agents.len(),
        "{sandboxes}"
    );
    assert_eq!(
        belfry.call("GET", "/api/operate/sandbox", ""),
        (400, "Missing query parameter [appName].".into())
    );
    assert_eq!(belfry.post("/api/operate/reconcile/explicit"), true);
    assert_eq!(
        belfry.call("POST", "/api/operate/reconcile/implicit", ""),
        (429, "Repeat explicitReconcile".into())
    );

    // Mesos would refuse a task whose executor had the old id and the new size.
    publish(&belfry, "PUT", 0.3);
    belfry.ok("POST", "/api/job/trigger", json!(name));
    belfry.open_gate();
    wait_until("both runs", || belfry.runs("state=succeeded").len() == 2);
    wait_until("the executors to exit", || {
        belfry.framework()["executors"] == json!([])
            && !belfry.marks().iter().any(|mark| is_alive(mark.split(' ').next().unwrap()))
    });
    assert_eq!(field_of_each(&belfry.framework()["completed_tasks"], "state"), ["TASK_FINISHED"; 8]);
}

#[test]
fn another_framework_gets_offers_while_this_one_waits_and_none_come_when_it_is_idle() {
    needs_mesos!();
    let (mut first, second) = (Platform::Mesos.start(&[]), Platform::Mesos.start(&[]));
    first.put_job("huge", json!({ "command": "true", "memoryMB": 1_000_000 }));
    let id = first.submit("huge");
    wait_until("the reason", || first.explain("huge")["code"] == "insufficientMemory");
    second.put_job("job", json!({ "command": "echo ok" }));
    for _ in 0..3 {
        assert_eq!(second.output_of("job"), "ok\n");
    }
    let framework = first.framework();
    let metric = format!(
        "master/frameworks/{}/{}/roles/*/suppressed",
        framework["name"].as_str().unwrap(),
        framework["id"].as_str().unwrap()
    );
    let is_suppressed = || first.mesos.as_ref().unwrap().api.get("/metrics/snapshot")[&metric] == 1.0;
    assert!(!is_suppressed());
    first.post(&format!("/api/v1/runs/{id}/cancel"));
    wait_until("offers to be suppressed", is_suppressed);
}

#[test]
fn attributes_are_labels_and_a_roles_reservation_is_used_first() {
    needs_mesos!();
    let mut belfry = Platform::Mesos.start(&["mesos_role=batch"]);
    let command = format!("{}; {}", belfry.mark("started"), belfry.gate());
    belfry.put_job(
        "job",
        json!({ "command": command, "cpuCount": 1.5, "constraints": { "rack": "a", "n": 3 } }),
    );
    belfry.put_job("elsewhere", json!({ "command": "true", "constraints": { "rack": "b" } }));
    for job in ["job", "elsewhere"] {
        belfry.submit(job);
    }
    belfry.wait_for_marks(1);
    assert_eq!(
        (belfry.message("elsewhere").as_str(), &belfry.framework()["tasks"][0]["role"]),
        ("no ready agent has rack=b", &json!("batch"))
    );
    let agents = belfry.mesos.as_ref().unwrap().api.get("/master/slaves")["slaves"].take();
    let used =
        agents.as_array().unwrap().iter().flat_map(|agent| agent["used_resources_full"].as_array().unwrap());
    assert_eq!(
        used.filter(|resource| resource["role"] == "batch")
            .map(|resource| resource["scalar"]["value"].as_f64().unwrap())
            .sum::<f64>(),
        1.0
    );
    let (status, said) = belfry.call("PUT", "/api/v1/jobs/each", r#"{"command":"true","broadcast":true}"#);
    assert!(status == 400 && said.contains("broadcast: is not possible on Mesos"));
}

#[test]
fn a_frozen_executors_shard_fails_over_and_mesos_ends_the_old_copy() {
    needs_mesos!();
    let belfry = Platform::Mesos.start(&["agent_timeout=3s"]);
    belfry.put_job("service", json!({ "command": format!("{}; exec sleep 600", belfry.mark("$PPID $$")), "jobExecutionType": "DAEMON" }));
    let first = belfry.wait_for_marks(1).remove(0);
    let (executor, process) = first.split_once(' ').unwrap();
    signal(executor.parse().unwrap(), Signal::STOP);
    belfry.wait_for_marks(2);
    let run = belfry.run(belfry.runs("job=service")[0]["id"].as_str().unwrap());
    assert!(
        run["shards"][0]["attempts"][0]["reason"]["message"].as_str().unwrap().contains("was silent for 3s"),
        "{run}"
    );
    wait_until("the old copy to end", || !is_alive(executor) && !is_alive(process));
}

#[test]
fn what_keeps_work_from_starting_is_named() {
    needs_mesos!();
    let missing = Platform::Mesos.start(&["remote_binary=/no/such/belfry"]);
    missing.put_job("job", json!({ "command": "true" }));
    let reason = missing.run_to_end("job")["reason"].take();
    assert!(
        reason["code"] == "launchFailed" && reason["message"].as_str().unwrap().contains("remote_binary"),
        "{reason}"
    );
    for (setting, said) in [
        ("mesos_secret=wrong", "check mesos_principal and mesos_secret"),
        ("mesos_url=127.0.0.1:1", "cannot reach the master"),
    ] {
        let belfry = Platform::Mesos.start(&[setting]);
        belfry.put_job("job", json!({ "command": "true" }));
        belfry.submit("job");
        wait_until(said, || belfry.message("job").contains(said));
    }
}

#[test]
fn a_framework_that_was_torn_down_begins_anew() {
    needs_mesos!();
    let mut belfry = Platform::Mesos.start(&["agent_timeout=3s"]);
    belfry.put_job(
        "service",
        json!({ "command": format!("{}; exec sleep 600", belfry.mark("$$")), "jobExecutionType": "DAEMON" }),
    );
    let first = belfry.wait_for_marks(1).remove(0);
    let old = belfry.framework()["id"].take();
    belfry.mesos.as_ref().unwrap().tear_down(old.as_str().unwrap());
    belfry.wait_for_marks(2);
    assert!(belfry.framework()["id"] != old && !is_alive(first));
}

#[test]
fn the_master_is_found_through_zookeeper_and_through_a_redirect() {
    needs_mesos!();
    let (zookeeper, real) = (zookeeper!(), std::env::var("MESOS_MASTER").unwrap().replace("http://", ""));
    let (nodes, deposed, follower) =
        (Nodes::of(&zookeeper), FakeMaster::start(None), FakeMaster::start(Some(real)));
    let describe = |master: &FakeMaster| {
        json!({ "ip": 16_777_343, "port": 1, "address": { "ip": "127.0.0.1", "port": master.port } })
            .to_string()
    };
    nodes.put("/mesos/log_replicas", "");
    nodes.put("/mesos/json.info_0000000009", &describe(&deposed));
    nodes.put("/mesos/json.info_0000000010", &describe(&follower));
    let belfry = Platform::Mesos.start(&[&format!("mesos_url=zk://{}/mesos", zookeeper.address)]);
    belfry.put_job("job", json!({ "command": "echo ok" }));
    deposed.next_call(Type::Revive);
    nodes.delete("/mesos/json.info_0000000009");
    assert_eq!(follower.next_call(Type::Subscribe).framework, Some("fake".into()));
    assert_eq!(belfry.output_of("job"), "ok\n");
}

#[test]
fn an_unreachable_task_is_replaced_and_killed_if_it_returns() {
    let master = FakeMaster::start(None);
    let belfry = Belfry::start(&[&format!("mesos_url=127.0.0.1:{}", master.port)]);
    belfry.put_job("job", json!({ "command": "true" }));
    let id = belfry.submit("job");
    let launch_on = |agent: &str| {
        master.next_call(Type::Revive);
        let scalar = |name: &str, value| Resource {
            name: name.into(),
            scalar: Some(Scalar { value }),
            ..Default::default()
        };
        let offer = Offer {
            id: agent.into(),
            agent: agent.into(),
            resources: vec![scalar("cpus", 1.0), scalar("mem", 512.0)],
            ..Default::default()
        };
        master.send(&SchedulerEvent {
            offers: Some(scheduler_event::Offers { offers: vec![offer] }),
            ..Default::default()
        });
        master.next_call(Type::Accept).accept.unwrap().operations.remove(0).launch.unwrap().tasks.remove(0)
    };
    let report = |task: &TaskInfo, state: TaskState| {
        let status = TaskStatus {
            task: task.id.clone(),
            agent: Some(task.agent.clone()),
            state: state.into(),
            uuid: Some(vec![state as u8]),
            ..Default::default()
        };
        master.send(&SchedulerEvent { update: Some(Update { status }), ..Default::default() });
    };
    let first = launch_on("cut-off");
    report(&first, TaskState::TaskUnreachable);
    master.next_call(Type::Acknowledge);
    let attempt = belfry.run(&id)["shards"][0]["attempts"][0].take();
    assert!(
        attempt["state"] == "lost"
            && attempt["reason"]["message"].as_str().unwrap().contains("TASK_UNREACHABLE"),
        "{attempt}"
    );
    assert_ne!(launch_on("other").id, first.id);
    report(&first, TaskState::TaskRunning);
    assert_eq!(master.next_call(Type::Kill).kill.unwrap().task, first.id);
}

/// A scheduler whose executors first run this shell.
fn with_wrapper(before: &str, settings: &[&str]) -> OnPlatform {
    let mut belfry = Platform::Mesos.start(settings);
    let wrapper = belfry.path("wrapper");
    let script = format!(
        "#!/bin/sh\ncd {}\n{before}\ncd \"$OLDPWD\"\nexec {} \"$@\"\n",
        belfry.path("").display(),
        belfry.path("belfry").display()
    );
    std::fs::write(&wrapper, script).unwrap();
    run_in(&belfry.path(""), "chmod 755 wrapper");
    belfry.settings.push(format!("remote_binary={}", wrapper.display()));
    belfry.crash_and_restart();
    belfry
}

#[test]
fn an_agent_whose_executors_cannot_start_fails_no_run() {
    needs_mesos!();
    let belfry = with_wrapper(
        "[ -e broken ] || echo $MESOS_SLAVE_ID > broken; ! grep -qx $MESOS_SLAVE_ID broken || exit 127",
        &[],
    );
    wait_until("both agents", || belfry.get("/api/v1/agents")["items"].as_array().unwrap().len() == 2);
    belfry.put_job("job", json!({ "command": "true" }));
    let runs: Vec<_> = (0..5).map(|_| belfry.run_to_end("job")).collect();
    assert!(
        runs.iter().all(|run| run["state"] == "succeeded") && attempt_states(&runs[0], 0).len() > 1,
        "{runs:?}"
    );
}

#[test]
fn a_run_whose_executor_never_found_a_scheduler_is_placed_again() {
    needs_mesos!();
    let mut belfry = with_wrapper("echo $$ >> marks; until [ -e gate ]; do sleep 0.05; done", &[]);
    belfry.put_job("job", json!({ "command": "true" }));
    let id = belfry.submit("job");
    let executor = belfry.wait_for_marks(1).remove(0);
    belfry.end(Signal::KILL);
    belfry.open_gate();
    wait_until("the executor to give up", || !is_alive(&executor));
    belfry.restart();
    assert_eq!(belfry.finished(&id)["state"], "succeeded");
}

#[test]
fn a_shard_that_uses_a_gpu_takes_one_from_mesos_in_an_executor_of_its_own() {
    needs_mesos!();
    let mut belfry = Platform::Mesos.start(&[]);
    let command = format!("{}; {}", belfry.mark("$BELFRY_RESOURCE_GPU"), belfry.gate());
    belfry.put_job("train", json!({ "command": command, "shardingTotalCount": 3, "uses": { "gpu": 1 } }));
    let id = belfry.submit("train");
    assert_eq!(belfry.wait_for_marks(2), ["0", "0"]);
    let tasks = belfry.framework()["tasks"].take();
    assert!(tasks.as_array().unwrap().iter().all(|task| task["resources"]["gpus"] == 1.0), "{tasks}");
    belfry.crash_and_restart();
    belfry.put_job("probe", json!({ "command": "true" }));
    belfry.run_to_end("probe");
    wait_until("the reason", || belfry.message("train").contains("held by job 'train'"));
    assert_eq!(belfry.marks().len(), 2);
    belfry.open_gate();
    assert_eq!(belfry.finished(&id)["state"], "succeeded");
}
