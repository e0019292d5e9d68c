//! A small store of each backend, as each release wrote it. It must read as it did then, and go on working.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use belfry_test_servers::Kind;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{recording, releases};
use crate::support::*;

/// Nothing in these stores may age out, or come due.
const SETTINGS: [&str; 2] = ["history_retention=36500d", "local_agent=true"];
const LISTS: &str = "apps jobs groups secrets accounts tokens alerts audit runs";
const PASSWORD: &str = "kept-for-ever";
const TASK: &str = r#"if [ -e "$BELFRY_STATE" ]; then echo "$(cat "$BELFRY_STATE") $KEY $(app.sh)"; else
    echo '{"state": {"step": 1.50}, "wakeAt": "2099-01-01T00:00:00Z"}' > "$BELFRY_RESULT"; fi"#;

/// Gives what it then answers, by path.
fn fill(belfry: &Belfry) -> BTreeMap<String, String> {
    let put = |path: &str, body: Value| belfry.ok("PUT", &format!("/api/v1/{path}"), body);
    let upload = "/api/v1/apps/shop/artifact?fileName=app.sh&bootstrapScript=app.sh";
    assert_eq!(belfry.call("PUT", upload, "#!/bin/sh\necho shop\n").0, 200);
    put("groups/billing", json!({ "cpuCount": 4, "maxConcurrentShards": 9 }));
    put("secrets/key", json!({ "value": "hunter22" }));
    put("accounts/deputy", json!({ "password": PASSWORD, "role": "admin", "groups": ["billing"] }));
    put("tokens/script", json!({ "role": "guest" }));
    put(
        "alerts/slow",
        json!({ "type": "WEBHOOK", "props": { "webhook.url": "http://127.0.0.1:9/" }, "on": ["agentLost"] }),
    );
    let yearly = json!({
        "appName": "shop", "cron": "0 0 0 1 1 ? 2099", "timeZone": "Europe/Paris", "group": "billing", "overlap": "allow",
        "shardingTotalCount": 2, "shardingItemParameters": ["zoë", "报"], "env": { "MODE": "full" }, "timeout": "1h",
    });
    put("jobs/yearly", yearly);
    put("jobs/task", json!({ "appName": "shop", "command": TASK, "secrets": { "KEY": "key" } }));
    put(
        "jobs/failing",
        json!({ "command": "echo no; exit 3", "retry": { "maxAttempts": 2, "delay": "10ms" } }),
    );
    put(
        "jobs/tidy",
        json!({ "command": "true", "after": [{ "job": "failing", "on": "failed" }], "disabled": true }),
    );
    put("jobs/pulled", json!({ "pull": true }));
    for command in ["echo stable", "echo canary"] {
        put(
            "jobs/compared",
            json!({ "command": command, "shardingTotalCount": 2, "update": { "canary": 1 } }),
        );
    }
    // More than the store keeps, so that the oldest are only in the history.
    let mut ids =
        Vec::from_iter((0..22).map(|_| belfry.run_to_end("yearly")).map(|run| id_of(&run).to_owned()));
    ids.truncate(1);
    ids.extend([
        id_of(&belfry.run_to_end("failing")).to_owned(),
        belfry.submit("task"),
        belfry.submit("pulled"),
    ]);
    belfry.wait_for_state(&ids[2], "blocked");
    belfry.submit_with(
        "yearly",
        json!({ "at": "2098-01-01T00:00:00Z", "tenant": "t", "labels": { "a": "b" } }),
    );
    wait_until("the history to have them", || belfry.get("/api/job/events/executions")["total"] == 47);
    let of_runs = ids.iter().flat_map(|id| [format!("runs/{id}"), format!("runs/{id}/logs")]);
    let answers = LISTS
        .split(' ')
        .map(str::to_owned)
        .chain(["jobs/compared/rollout".to_owned()])
        .chain(of_runs)
        .map(|path| (belfry.call("GET", &format!("/api/v1/{path}"), ""), path));
    answers.filter(|((status, _), _)| *status == 200).map(|((_, text), path)| (path, text)).collect()
}

/// A later version may add fields, and word its messages anew.
fn differences(then: &Value, now: &Value, place: &str) -> Vec<String> {
    match (then, now) {
        (Value::Object(fields), _) => {
            let kept = fields.iter().filter(|(name, _)| !place.ends_with(".reason") || *name != "message");
            kept.flat_map(|(name, field)| differences(field, &now[name], &format!("{place}.{name}")))
                .collect()
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            old.iter().zip(new).flat_map(|(old, new)| differences(old, new, place)).collect()
        }
        _ => Vec::from_iter((then != now).then(|| format!("{place} was {then}, and is {now}"))),
    }
}

fn check(belfry: &Belfry, folder: &Path) {
    let answers: BTreeMap<String, String> =
        serde_json::from_slice(&fs::read(folder.join("answers.json")).unwrap()).unwrap();
    let parse = |text: &str| text.parse().unwrap_or_else(|_| Value::from(text));
    for (path, then) in &answers {
        let now = belfry.call("GET", &format!("/api/v1/{path}"), "").1;
        assert_eq!(differences(&parse(then), &parse(&now), path), [""; 0], "in {}", folder.display());
    }
    assert_eq!(belfry.login("deputy", PASSWORD).unwrap().output_of("yearly"), "shop\n");
    let task = id_of(&belfry.runs("job=task")[0]).to_owned();
    belfry.post(&format!("/api/v1/runs/{task}/wake"));
    belfry.wait_for_state(&task, "succeeded");
    assert_eq!(belfry.log(&task, ""), "{\"step\": 1.50} ****** shop\n");
    wait_until("the old traces and the new", || belfry.get("/api/job/events/executions")["total"] == 50);
    assert!(!belfry.log_text().contains("another agent named"));
}

/// `export` writes what lies outside `data_dir` to a release's folder, and `import` puts it back.
fn record_and_check<S>(
    backend: &str,
    start: impl Fn() -> (S, Vec<String>),
    export: impl Fn(&S, &Belfry, &Path),
    import: impl Fn(&S, &Belfry, &Path),
) {
    let stopped = |settings: &[String]| {
        let mut belfry = Belfry::stopped(&SETTINGS);
        belfry.settings.extend(settings.iter().cloned().chain(["hostname=127.0.0.1".into()]));
        belfry
    };
    if let Some(folder) = recording().map(|release| release.join(backend)) {
        let (server, settings) = start();
        let mut belfry = stopped(&settings);
        belfry.restart();
        let answers = fill(&belfry);
        assert!(belfry.end(Signal::TERM).success());
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("answers.json"), format!("{:#}\n", json!(answers))).unwrap();
        let files = if backend == "backup" {
            ""
        } else {
            "$(ls -d artifacts *.db agent/home agent/unacknowledged 2> /dev/null)"
        };
        run_in(
            &belfry.path("data"),
            &format!("tar --numeric-owner -czf {}/data.tar.gz -T /dev/null {files}", folder.display()),
        );
        export(&server, &belfry, &folder);
    }
    // A release that changed no format records no stores.
    for folder in releases().iter().map(|release| release.join(backend)).filter(|folder| folder.exists()) {
        let (server, settings) = start();
        let mut belfry = stopped(&settings);
        run_in(
            &belfry.path(""),
            &format!("mkdir -m 700 data && tar -xf {}/data.tar.gz -C data --no-same-owner", folder.display()),
        );
        import(&server, &belfry, &folder);
        belfry.restart();
        check(&belfry, &folder);
    }
}

#[test]
fn sqlite() {
    record_and_check("sqlite", || ((), Vec::new()), |_, _, _| {}, |_, _, _| {});
}

#[test]
fn a_backup() {
    let transfer = |belfry: &Belfry, words: &[&str], folder: &Path| {
        let mut command = belfry.subcommand(words);
        command.arg(folder.join("backup.gz"));
        success(command);
    };
    let restore = |_: &(), belfry: &Belfry, folder: &Path| transfer(belfry, &["restore", "--resume"], folder);
    record_and_check(
        "backup",
        || ((), Vec::new()),
        |_, belfry, folder| transfer(belfry, &["backup"], folder),
        restore,
    );
}

#[test]
fn zookeeper() {
    needs!(belfry_test_servers::ZooKeeper::is_installed(), "Debian's zookeeper");
    let start = || {
        let zookeeper = belfry_test_servers::ZooKeeper::start();
        let setting = format!("zk_servers={}", zookeeper.address);
        (zookeeper, vec![setting])
    };
    record_and_check(
        "zookeeper",
        start,
        |zookeeper, _, folder| {
            fs::write(folder.join("nodes.tsv"), Nodes::of(zookeeper).export("/elasticjob-cloud")).unwrap()
        },
        |zookeeper, _, folder| {
            Nodes::of(zookeeper).import(&fs::read_to_string(folder.join("nodes.tsv")).unwrap())
        },
    );
}

fn database(backend: &str, kind: Kind) {
    needs!(kind.is_installed(), format!("Debian's {kind:?} server"));
    let start = || {
        let database = belfry_test_servers::Database::start(kind);
        let settings = vec![format!("event_trace_rdb_url={}", database.url()), "state_store=sql".into()];
        (database, settings)
    };
    record_and_check(
        backend,
        start,
        |database, belfry, folder| {
            let dump = belfry.file("dump.sql", &database.dump());
            run_in(folder, &format!("gzip -9n < {dump} > dump.sql.gz"));
        },
        |database, belfry, folder| {
            database.load(Path::new(&belfry.file("dump.sql", &run_in(folder, "gzip -dc dump.sql.gz"))))
        },
    );
}

#[test]
fn postgresql() {
    database("postgresql", Kind::PostgreSql);
}

#[test]
fn mariadb() {
    database("mariadb", Kind::MariaDb);
}
