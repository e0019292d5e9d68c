//! The Python and the Rust SDK as instances of a real scheduler.

mod app;
mod rust_app;

use std::collections::BTreeSet;

use belfry_test_servers::{Cut, Kind, Proxy, free_port};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;
use app::Language;

macro_rules! in_both_languages {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use super::*;

            #[test]
            fn python() {
                needs!(succeeds("python3 -c 'import sys; assert sys.version_info >= (3, 10)'"), "Python 3.10");
                $test(Language::Python);
            }

            #[test]
            fn rust() {
                $test(Language::Rust);
            }
        }
    )*};
}

in_both_languages!(
    each_kind_of_job_runs_and_its_lines_reach_its_run,
    a_definition_is_stored_only_if_new_or_told_and_bad_input_is_named,
    a_cancel_and_a_timeout_interrupt,
    a_stop_finishes_its_shards_or_gives_them_up,
    it_waits_for_a_scheduler_and_outlasts_restarts_and_lost_replies,
    it_turns_from_a_frozen_scheduler_to_the_next,
    it_trusts_the_given_authority,
);

fn start_scheduler() -> Belfry {
    Belfry::start(&["local_agent=false"])
}

fn instances(api: &Api, job: &str) -> Vec<Value> {
    api.get(&format!("/api/v1/jobs/{job}/instances"))["items"].as_array().unwrap().clone()
}

fn submit_and_see_it_wait(api: &Api) -> String {
    let id = api.submit("wait");
    wait_until("its progress", || api.run(&id)["shards"][0]["attempts"][0]["progress"]["text"] == "waiting");
    id
}

fn each_kind_of_job_runs_and_its_lines_reach_its_run(language: Language) {
    let belfry = start_scheduler();
    let names = Vec::from_iter((0..10).map(|shard| format!("zoë \"{shard}\"")));
    let jobs = json!({
        "问候": { "jobClass": "greet", "shardingTotalCount": 10, "shardingItemParameters": names },
        "greet": {}, "orders": { "props": { "streaming.process": "true" } }, "countdown": {},
    });
    let _app = language.start(&belfry, &belfry, jobs, Value::Null);
    let _second = language.start(&belfry, &belfry, json!({ "问候": { "jobClass": "greet" } }), Value::Null);
    let run = belfry.run_to_end("问候");
    let mut places = BTreeSet::new();
    for (shard, name) in names.iter().enumerate() {
        let log = belfry.log(id_of(&run), &format!("shard={shard}"));
        assert_eq!(
            (log, &run["shards"][shard]["output"]),
            (format!("before\nhello {name}\nafter, fine\n"), &json!(name))
        );
        places.insert(run["shards"][shard]["attempts"][0]["agent"].to_string());
    }
    assert_eq!(places.len(), 2, "{run}");

    let run_with = |job, submission| belfry.finished(id_of(&belfry.submit_with(job, submission)));
    let failed = run_with("greet", json!({ "parameter": "fail" }));
    assert!(failed["reason"]["message"].as_str().unwrap().contains("it was told to fail"), "{failed}");
    assert_eq!(belfry.log(id_of(&failed), ""), "before\nhello \nafter, failed\n");
    assert_eq!(run_with("greet", json!({ "parameter": "unprintable" }))["state"], "failed");
    let long = belfry.log(id_of(&run_with("greet", json!({ "parameter": "chatter" }))), "");
    assert!(long.ends_with("éé\nafter, fine\n") && (60_000..70_000).contains(&long.len()), "{}", long.len());
    assert_eq!(belfry.output_of("orders"), "before\nshipped [1, 2]\nshipped [3]\nafter, fine\n");
    let counted = run_with("countdown", json!({ "state": 2 }));
    assert_eq!((&counted["shards"][0]["savedState"], attempt_states(&counted, 0).len()), (&json!(0), 3));
}

fn a_definition_is_stored_only_if_new_or_told_and_bad_input_is_named(language: Language) {
    let belfry = start_scheduler();
    for (given, overwrite, stored) in [("one", false, "one"), ("two", false, "one"), ("three", true, "three")]
    {
        let jobs = json!({ "greet": { "description": given } });
        assert!(language.start(&belfry, &belfry, jobs, json!({ "overwrite": overwrite })).stop(60.0));
        let job = belfry.get("/api/v1/jobs/greet");
        assert_eq!(
            [&job["description"], &job["pull"], &job["maxConcurrentRuns"]],
            [&json!(stored), &json!(true), &json!(1)]
        );
        assert_eq!(instances(&belfry, "greet"), [] as [Value; 0]);
    }
    belfry.put_job("orders", json!({ "command": "true" }));
    for (jobs, more, said) in [
        (json!({ "greet": {} }), json!({ "url": "localhost:8899" }), "url: 'localhost:8899' is not a list"),
        (json!({ "greet": {} }), json!({ "token": " " }), "token: it is empty"),
        (json!({ "greet": {} }), json!({ "caFile": "/no/such" }), "ca_file: cannot read"),
        (json!({ "great": {} }), json!({}), "this program has no job 'great'"),
        (json!({ "greet": {} }), json!({ "token": "wrong" }), "answers 401"),
        (json!({ "orders": {} }), json!({}), "pull"),
    ] {
        let outcome =
            language.try_start(&belfry, &belfry, jobs, more).and_then(|mut app| app.wait_until_ready(60.0));
        assert!(outcome.as_ref().is_err_and(|error| error.contains(said)), "{outcome:?}");
    }
    let jobs = json!({ "countdown": { "cron": "often" }, "greet": {} });
    let mut app = language.try_start(&belfry, &belfry, jobs, Value::Null).unwrap();
    let error = app.wait_until_ready(60.0).unwrap_err();
    assert!(error.contains("job 'countdown' cannot be registered") && error.contains("cron"), "{error}");
    assert_eq!(belfry.run_to_end("greet")["state"], "succeeded", "its other jobs run");
}

fn a_cancel_and_a_timeout_interrupt(language: Language) {
    let belfry = start_scheduler();
    let _app = language.start(&belfry, &belfry, json!({ "wait": {} }), Value::Null);
    let id = submit_and_see_it_wait(&belfry);
    belfry.post(&format!("/api/v1/runs/{id}/cancel"));
    assert_eq!(attempt_states(&belfry.finished(&id), 0), ["killed"]);
    assert_eq!(belfry.log(&id, ""), "before\nafter, failed\n");
    belfry.put_job("wait", json!({ "pull": true, "timeout": "1s" }));
    let late = belfry.run_to_end("wait");
    assert_eq!(late["reason"]["code"], "timeout");
    assert_eq!(belfry.log(id_of(&late), ""), "before\nafter, failed\n");
    assert_eq!(belfry.wait_for_marks(2), ["cancelled", "cancelled"]);
}

fn a_stop_finishes_its_shards_or_gives_them_up(language: Language) {
    let belfry = start_scheduler();
    let jobs = json!({ "wait": { "failover": true }, "greet": {}, "orders": { "streamingProcess": true } });
    let first = language.start(&belfry, &belfry, jobs.clone(), Value::Null);
    let id = submit_and_see_it_wait(&belfry);
    assert!(!first.stop(0.1));
    assert_eq!(
        (belfry.marks(), attempt_states(&belfry.run(&id), 0)),
        (vec!["cancelled".into()], vec!["lost"])
    );

    let second = language.start(&belfry, &belfry, jobs, Value::Null);
    let streaming = id_of(&belfry.submit_with("orders", json!({ "parameter": "endless" }))).to_owned();
    wait_until("its batches", || belfry.run(&streaming)["shards"][0]["attempts"][0]["progress"].is_object());
    wait_until("it to run again", || belfry.run(&id)["shards"][0]["attempts"][1]["progress"].is_object());
    let stopping = std::thread::spawn(move || second.stop(60.0));
    wait_until("the scheduler to hear of it", || instances(&belfry, "wait")[0]["stopping"] == true);
    let later = belfry.submit("greet");
    belfry.open_gate();
    assert!(stopping.join().unwrap());
    assert_eq!(belfry.run(&streaming)["state"], "succeeded");
    assert_eq!(attempt_states(&belfry.run(&id), 0), ["lost", "succeeded"]);
    assert_eq!((&belfry.run(&later)["state"], instances(&belfry, "wait").len()), (&json!("pending"), 0));
}

fn it_waits_for_a_scheduler_and_outlasts_restarts_and_lost_replies(language: Language) {
    let port = free_port();
    let mut belfry = Belfry::start(&["local_agent=false", &format!("http_port={port}")]);
    belfry.end(Signal::TERM);
    let proxy = Proxy::start(port);
    let urls = format!("http://127.0.0.1:{}, http://127.0.0.1:{}/", free_port(), proxy.port);
    let jobs = json!({ "wait": {}, "greet": { "every": "200ms", "shardingTotalCount": 3 } });
    let start = || language.try_start(&belfry, &belfry, jobs.clone(), json!({ "url": urls })).unwrap();
    assert!(start().stop(600.0), "it stops without a scheduler too");
    let mut app = start();
    assert_eq!(app.wait_until_ready(0.3), Ok(false));
    belfry.restart();
    assert_eq!(app.wait_until_ready(60.0), Ok(true));

    let id = submit_and_see_it_wait(&belfry);
    belfry.end(Signal::KILL);
    belfry.open_gate();
    belfry.wait_for_marks(1);
    belfry.restart();
    assert_eq!(attempt_states(&belfry.finished(&id), 0), ["succeeded"]);
    for (path, cut) in [("/poll", Cut::Answer), ("/reports", Cut::Answer), ("/reports", Cut::Request)] {
        proxy.cut_at(path.as_bytes(), cut);
        wait_until("the cut", || proxy.has_cut());
        assert_eq!(attempt_states(&belfry.run_to_end("wait"), 0), ["succeeded"]);
    }
    assert!(app.stop(60.0));
    assert_eq!(belfry.marks(), ["finished"; 4]);
    let runs = belfry.assert_each_time_once("greet", 200);
    let count = |state: &str| runs.iter().filter(|run| run["state"] == state).count();
    assert!(count("succeeded") > 0 && count("failed") == 0, "{runs:?}");
}

fn it_turns_from_a_frozen_scheduler_to_the_next(language: Language) {
    let database = database!(Kind::PostgreSql);
    let cluster = Cluster::on_database(&database.url(), &["election_timeout=2s"]).filled(2, 0);
    let [first, second] = [0, 1].map(|index| &cluster.schedulers[index]);
    let urls = json!({ "url": format!("{},{}", first.api.url, second.api.url) });
    let _app = language.start(&first.api, &cluster, json!({ "wait": {} }), urls);
    let id = submit_and_see_it_wait(&first.api);
    first.server.signal(Signal::STOP);
    cluster.open_gate();
    assert_eq!(attempt_states(&cluster.api().finished(&id), 0), ["succeeded"]);
}

fn it_trusts_the_given_authority(language: Language) {
    let mut cluster = Cluster::empty("", &["tls_cert=cert.pem", "tls_key=key.pem", "local_agent=false"]);
    issue(&cluster, "other");
    cluster.client.client = issue(&cluster, "own");
    cluster.add_scheduler(Host::LOCAL);
    let (api, jobs) = (cluster.api(), json!({ "greet": {} }));
    let trusting = |file| json!({ "caFile": cluster.path(file) });
    let mut stranger = language.try_start(&api, &cluster, jobs.clone(), trusting("other-ca.pem")).unwrap();
    let _app = language.start(&api, &cluster, jobs, trusting("own-ca.pem"));
    assert_eq!(api.output_of("greet"), "before\nhello \nafter, fine\n");
    assert_eq!((stranger.wait_until_ready(0.3), instances(&api, "greet").len()), (Ok(false), 1));
}
