//! Jobs that run as their own user or under a cap on CPU, and secrets that are sealed in the store.

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

#[test]
fn a_job_runs_as_its_user_or_its_groups_only_where_that_is_allowed() {
    needs!(is_root(), "root");
    let outside = Belfry::stopped(&[]);
    let work_dir = format!("agent_work_dir={}", outside.path("work").display());
    let belfry = Belfry::start(&["agent_allow_users=nobody, daemon", &work_dir]);
    let whoami = |more| {
        let mut job = json!({ "command": "id -un; touch $TMPDIR/a", "group": "team" });
        job["user"] = more;
        job
    };
    belfry.put_job("named", whoami(json!("daemon")));
    assert_eq!(belfry.output_of("named"), "daemon\n");

    belfry.ok("PUT", "/api/v1/groups/team", json!({ "users": ["bin"] }));
    assert_eq!(belfry.put_job("default", whoami(json!(null)))["warnings"][0]["code"], "capability");
    let id = belfry.submit("default");
    let reason = belfry.run(&id)["reason"].take();
    assert!(
        reason["code"] == "capability" && reason["message"].as_str().unwrap().contains("--allow-user bin"),
        "{reason}"
    );
    belfry.ok("PUT", "/api/v1/groups/team", json!({ "users": ["nobody"] }));
    belfry.finished(&id);
    assert_eq!(belfry.log(&id, ""), "nobody\n");

    let team = belfry.with_token("team", json!({ "role": "admin", "groups": ["team "] }));
    team.put_job("own", whoami(json!("nobody")));
    for (job, user) in [("own", "root"), ("named", "daemon")] {
        let (status, detail) = team.refused("PUT", &format!("/api/v1/jobs/{job}"), whoami(json!(user)));
        assert!(status == 403 && detail.contains("not among the users"), "{detail}");
    }
}

#[test]
fn an_agents_own_user_needs_no_permission_unless_the_setting_names_another() {
    needs!(is_root(), "root");
    let job = json!({ "command": "id -un", "user": "root" });
    let belfry = Belfry::start(&[]);
    belfry.put_job("job", job.clone());
    assert_eq!(belfry.output_of("job"), "root\n");
    let confined =
        Belfry::start(&["user=nobody", &format!("agent_work_dir={}", belfry.path("work").display())]);
    assert_eq!(confined.put_job("job", job)["warnings"][0]["code"], "capability");
    assert!(
        refusal(Belfry::stopped(&["agent_allow_users=no-such-user"]).command())
            .contains("no user 'no-such-user'")
    );
}

#[test]
fn a_cpu_limit_is_a_hard_cap_and_waits_for_an_agent_that_can_enforce_it() {
    let job = json!({ "command": "timeout 2 sh -c 'while :; do :; done'; true", "cpuLimit": 0.1 });
    assert_eq!(
        Belfry::start(&["agent_cgroups=false"]).put_job("job", job.clone())["warnings"][0]["code"],
        "capability"
    );
    let belfry = Belfry::start(&[]);
    needs!(
        belfry.agent()["capabilities"].as_array().unwrap().contains(&json!("cpuLimit")),
        "the cpu controller"
    );
    belfry.put_job("job", job);
    let attempt = belfry.run_to_end("job")["shards"][0]["attempts"][0].take();
    let seconds = (millis(&attempt["endedAt"]) - millis(&attempt["startedAt"])) as f64 / 1000.0;
    assert!(attempt["usage"]["cpuSeconds"].as_f64().unwrap() < 0.15 * seconds + 0.05, "{attempt}");
}

const VALUE: &str = "correct-horse-battery";

fn store_secret_and_job(api: &Api) {
    api.ok("PUT", "/api/v1/secrets/db", json!({ "value": VALUE }));
    api.put_job("job", json!({ "command": "echo $SECRET | rev", "secrets": { "SECRET": "db" } }));
}

#[track_caller]
fn assert_job_gets_it(api: &Api) {
    assert_eq!(String::from_iter(api.output_of("job").trim().chars().rev()), VALUE);
}

#[test]
fn secrets_are_sealed_in_the_store_and_its_backups_and_the_key_can_be_changed() {
    let mut belfry = Belfry::start(&[]);
    store_secret_and_job(&belfry);
    assert_eq!(belfry.refused("POST", "/api/v1/cluster/rekey", json!({})).0, 409);
    let [old, new] = ["o", "n"].map(|letter| belfry.file(letter, &letter.repeat(32)));
    let with_keys = |belfry: &Belfry, arguments: &[&str], keys: &str| {
        belfry.subcommand(&[arguments, &["--set", &format!("secrets_key_file={keys}")]].concat())
    };
    let restart = |belfry: &mut Belfry, keys: &str| {
        belfry.end(Signal::KILL);
        belfry.spawn(with_keys(belfry, &["scheduler"], keys));
        assert_job_gets_it(belfry);
    };
    restart(&mut belfry, &old);
    success(with_keys(&belfry, &["backup", "backup"], &old));
    let copies = format!("(cat data/state.db*; gunzip < backup) | grep -ac {VALUE} || true");
    assert_eq!(run_in(&belfry.path(""), &copies), "0\n");

    restart(&mut belfry, &format!("{new},{old}"));
    assert!(success(belfry.cli(&["secret", "rekey"])).starts_with("1 sealed"));
    restart(&mut belfry, &new);
    belfry.end(Signal::TERM);
    for (keys, said) in
        [("", "it is not set"), (&*old, "no key that opens it"), ("/dev/null", "a key needs 32")]
    {
        let printed = refusal(with_keys(&belfry, &["scheduler"], keys));
        assert!(printed.contains("secrets_key_file") && printed.contains(said), "{printed}");
    }
    let restore = ["restore", "backup", "--replace", "--resume"];
    assert!(refusal(with_keys(&belfry, &restore, &new)).contains("no key that opens it"));
    success(with_keys(&belfry, &restore, &format!("{new},{old}")));
    belfry.spawn(with_keys(&belfry, &["scheduler"], &new));
    assert_job_gets_it(&belfry);
}

#[test]
fn no_node_of_zookeeper_keeps_a_secret_that_was_stored_in_the_clear() {
    let zookeeper = zookeeper!();
    let nodes = || Nodes::of(&zookeeper).bytes_below("/elasticjob-cloud/belfry/store");
    let has_value = || nodes().windows(VALUE.len()).any(|part| part == VALUE.as_bytes());
    let before = Cluster::start(&zookeeper, 1, 0, &[]);
    store_secret_and_job(&before.api());
    assert!(has_value());
    drop(before);
    let scratch = Belfry::stopped(&[]);
    let key = format!("secrets_key_file={}", scratch.file("key", &"k".repeat(32)));
    let mut cluster = Cluster::start(&zookeeper, 2, 1, &[&key]);
    cluster.end_leader(Signal::TERM);
    assert_job_gets_it(&cluster.api());
    assert!(!has_value());
}
