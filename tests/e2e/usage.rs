//! What attempts use, and the sizes that follow from it.

use serde_json::{Value, json};

use crate::support::*;

/// Holds this many MB for a while. `tail` keeps a line that has not ended in memory.
fn hold(megabytes: u32, meanwhile: &str) -> String {
    format!("(head -c {megabytes}M /dev/zero; {meanwhile}) | tail -n 1 > /dev/null")
}

/// Takes about a second of CPU time. The kernel checks that limit by sampling, which on a busy machine is rough.
const BURN: &str = "(ulimit -t 1; while :; do :; done) 2> /dev/null";

fn usage_of(run: &Value) -> (f64, u64) {
    let usage = &run["shards"][0]["attempts"].as_array().unwrap().last().unwrap()["usage"];
    (usage["cpuSeconds"].as_f64().unwrap_or(0.0), usage["peakMemoryMB"].as_u64().unwrap_or(0))
}

#[test]
fn all_an_attempts_processes_count_and_the_page_cache_does_not() {
    for setting in ["agent_cgroups=true", "agent_cgroups=false"] {
        let belfry = Belfry::start(&[setting]);
        let measure = |command: String| {
            belfry.put_job("job", json!({ "command": command, "memoryMB": 768 }));
            let run = belfry.run_to_end("job");
            assert_eq!(run["state"], "succeeded", "{run}");
            usage_of(&run)
        };
        let done = belfry.path("done").display().to_string();
        let (cpu, _) = measure(format!(
            "( ({BURN}; touch {done}; sleep 300) & ); {BURN}; until [ -e {done} ]; do sleep 0.3; done"
        ));
        assert!((1.2..3.0).contains(&cpu), "{setting}: an orphan and a child took {cpu} s");
        let (cpu, memory) = measure("true".to_owned());
        assert!(cpu < 0.2 && memory < 10, "{setting}: the next attempt took {cpu} s and {memory} MB");
        let file = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let (_, memory) = measure(format!("head -c 300M /dev/zero > {}; sleep 0.3", file.path().display()));
        assert!(memory < 80, "{setting}: writing a file took {memory} MB");
        let (_, memory) = measure(hold(200, "true"));
        assert!((180..240).contains(&memory), "{setting}: a spike took {memory} MB");

        let two = format!("{0} & {0}; wait", hold(60, &belfry.gate()));
        belfry.put_job("job", json!({ "command": two, "memoryMB": 768 }));
        let id = belfry.submit("job");
        wait_until("the live figure", || usage_of(&belfry.run(&id)).1 >= 115);
        belfry.open_gate();
        assert!((115..150).contains(&usage_of(&belfry.finished(&id)).1), "{setting}: {}", belfry.run(&id));
    }
}

#[test]
fn each_run_of_a_warm_worker_has_its_own_figures() {
    for setting in ["agent_cgroups=true", "agent_cgroups=false"] {
        let belfry = Belfry::start(&[setting]);
        belfry.put_job("job", json!({ "command": WORKER, "jobExecutionType": "DAEMON", "every": "10000d" }));
        let [first, busy, idle] = ["", "work", ""].map(|parameter| {
            belfry.finished(id_of(&belfry.submit_with("job", json!({ "parameter": parameter }))))
        });
        assert_eq!(first["shards"][0]["output"], idle["shards"][0]["output"]);
        let (busy, idle) = (usage_of(&busy), usage_of(&idle));
        assert!(
            busy.0 > 0.5 && busy.1 >= 55 && idle.0 < 0.3 && idle.1 < 20,
            "{setting}: {busy:?}, then {idle:?}"
        );
    }
}

#[test]
fn a_summary_survives_a_crash_and_its_suggestion_can_be_applied() {
    let mut belfry = Belfry::start(&[]);
    belfry.put_job("modest", json!({ "command": "true", "memoryMB": 64 }));
    belfry.put_job(
        "greedy",
        json!({ "command": hold(50, "sleep 0.3"), "memoryMB": 2048, "description": "kept" }),
    );
    assert!(success(belfry.cli(&["usage", "greedy"])).contains("No attempt"));
    for job in ["modest", "greedy", "greedy"] {
        belfry.run_to_end(job);
    }
    belfry.crash_and_restart();
    let usage = belfry.get("/api/v1/jobs/greedy/usage");
    let number = |field: &str, part: &str| usage[field][part].as_u64().unwrap();
    assert!(usage["samples"] == 2 && number("durationMs", "p50") >= 300, "{usage}");
    assert!(
        (50..70).contains(&number("memoryMB", "max"))
            && (80..=112).contains(&number("suggested", "memoryMB")),
        "{usage}"
    );
    assert_eq!(belfry.get("/api/v1/usage?limit=1")["items"][0]["jobName"], "greedy");
    assert!(success(belfry.cli(&["usage"])).lines().nth(1).unwrap().starts_with("greedy"));
    let peak = format!(
        "belfry_job_memory_peak_bytes{{job_name=\"greedy\",group=\"\"}} {}",
        number("memoryMB", "max") << 20
    );
    assert!(belfry.call("GET", "/metrics", "").1.contains(&peak));

    success(belfry.cli(&["usage", "greedy", "--apply"]));
    let job = belfry.get("/api/v1/jobs/greedy");
    assert_eq!(
        (job["memoryMB"].as_f64(), &job["description"]),
        (usage["suggested"]["memoryMB"].as_f64(), &json!("kept"))
    );
    assert_eq!(belfry.run_to_end("greedy")["state"], "succeeded");
}

#[test]
fn auto_size_fits_twenty_where_four_did_and_grows_when_an_attempt_runs_out() {
    let belfry = Belfry::start(&["agent_cpu=30"]);
    let command =
        hold(100, &format!("if [ -n \"$BELFRY_JOB_PARAMETER\" ]; then {}; sleep 300; fi", belfry.mark("x")));
    belfry
        .put_job("job", json!({ "command": command, "memoryMB": 1024, "autoSize": {}, "overlap": "allow" }));
    belfry.run_to_end("job");
    let runs = Vec::from_iter((0..20).map(|_| belfry.submit_with("job", json!({ "parameter": "stay" }))));
    assert!(runs.iter().all(|run| belfry.run(id_of(run))["state"] == "running"));
    belfry.ok("DELETE", "/api/v1/jobs/job", json!({}));

    belfry.put_job(
        "grows",
        json!({ "command": hold(100, "sleep 0.5"), "memoryMB": 40, "autoSize": { "maxMemoryMB": 512 } }),
    );
    let run = belfry.run_to_end("grows");
    assert_eq!(attempt_states(&run, 0), ["outOfMemory", "outOfMemory", "succeeded"]);
    let message = run["shards"][0]["attempts"][0]["reason"]["message"].as_str().unwrap();
    assert!(
        message.contains("limit of 40 MB, with a peak of") && message.ends_with("the next attempt 80 MB"),
        "{message}"
    );
}
