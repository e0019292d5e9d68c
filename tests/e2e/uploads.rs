//! `belfry deploy`, and the uploads that it makes.

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

pub fn deploy(api: &Api, scratch: &impl Scratch, text: &str) {
    scratch.file("shop/bin/start.sh", "#!/bin/sh\ncat data/text; ls -A\n");
    scratch.file("shop/data/text", &format!("{text}\n"));
    scratch.file("shop/.git/HEAD", "");
    success(api.cli(&["deploy", scratch.path("shop").to_str().unwrap()]));
    api.put_job("job", json!({ "appName": "shop" }));
}

pub fn printed(text: &str) -> String {
    format!("{text}\nbin\ndata\n")
}

#[test]
fn a_folder_runs_without_a_file_server_and_survives_a_backup() {
    let belfry = Belfry::start(&[]);
    deploy(&belfry, &belfry, "one");
    assert_eq!(belfry.output_of("job"), printed("one"));
    let first = belfry.get("/api/v1/apps/shop");
    deploy(&belfry, &belfry, "two");
    assert_eq!(belfry.output_of("job"), printed("two"));
    belfry.ok("PUT", "/api/v1/apps/shop", first);
    assert_eq!(belfry.output_of("job"), printed("one"), "an earlier upload can be published again");

    let (mut restored, file) = (Belfry::stopped(&[]), belfry.path("backup").display().to_string());
    success(belfry.subcommand(&["backup", &file]));
    success(restored.subcommand(&["restore", &file, "--resume"]));
    restored.restart();
    assert_eq!(restored.output_of("job"), printed("one"));
}

#[test]
fn an_upload_that_a_backup_lacks_is_named_by_backup_and_by_restore() {
    let belfry = Belfry::start(&[]);
    deploy(&belfry, &belfry, "one");
    std::fs::remove_dir_all(belfry.path("data/artifacts")).unwrap();
    let (restored, file) = (Belfry::stopped(&[]), belfry.path("backup").display().to_string());
    for (command, said) in [
        (belfry.subcommand(&["backup", &file]), "the upload of app 'shop' is left out"),
        (restored.subcommand(&["restore", &file]), "the backup lacks the upload of app 'shop'"),
    ] {
        let (code, printed) = outcome(command);
        assert!(code == 0 && printed.contains(said), "{printed}");
    }
}

#[test]
fn a_bad_upload_changes_nothing() {
    let belfry = Belfry::start(&["app_max_fetched_mb=1"]);
    deploy(&belfry, &belfry, "one");
    let (before, zeros) = (belfry.get("/api/v1/apps"), "0".repeat(64));
    for (query, body, complaint) in [
        (String::new(), String::new(), "is empty"),
        (format!("sha256={zeros}"), "echo".into(), "has the sha256"),
        (String::new(), "x".repeat((1 << 20) + 1), "app_max_fetched_mb"),
    ] {
        let (status, text) = belfry.call("PUT", &format!("/api/v1/apps/shop/artifact?{query}"), &body);
        assert!(status >= 400 && text.contains(complaint), "{text}");
    }
    let absent = json!({ "appURL": format!("artifact:{zeros}/a.tar") });
    assert!(belfry.refused("PUT", "/api/v1/apps/shop", absent).1.contains("deploy the app again"));
    std::os::unix::fs::symlink("../shared/python", belfry.path("shop/python")).unwrap();
    let cut = belfry.file("shop.tar.gz", "not an archive");
    for (path, complaint) in [
        ("/no/such", "cannot read"),
        (belfry.path("shop").to_str().unwrap(), "python"),
        (&cut, "neither a tar"),
    ] {
        let (code, printed) = outcome(belfry.cli(&["deploy", path]));
        assert!(code == 2 && printed.contains(complaint), "{printed}");
    }
    assert_eq!(belfry.get("/api/v1/apps"), before);
}

#[test]
fn an_upload_is_on_every_scheduler_when_it_is_acknowledged() {
    let zookeeper = zookeeper!();
    let mut cluster = Cluster::start(&zookeeper, 3, 0, &[]);
    deploy(&cluster.schedulers[1].api, &cluster, "one");
    cluster.schedulers[0].server.end(Signal::KILL);
    cluster.schedulers[1].server.end(Signal::KILL);
    cluster.add_agent(Host::LOCAL, "a", &[]);
    assert_eq!(cluster.api().output_of("job"), printed("one"));

    cluster.add_scheduler(Host::LOCAL);
    let digest = cluster.api().get("/api/v1/apps/shop")["appURL"].as_str().unwrap()["artifact:".len()..]
        [..64]
        .to_owned();
    wait_until("the newcomer to get it", || cluster.path("scheduler3/artifacts").join(&digest).exists());
    cluster.agents[0].stop();
    cluster.agents.clear();
    cluster.end_leader(Signal::TERM);
    cluster.add_agent(Host::LOCAL, "b", &[]);
    assert_eq!(cluster.api().output_of("job"), printed("one"));
    let anonymous = Api::new(&cluster.api().url);
    assert_eq!(anonymous.call("GET", &format!("/belfry.Artifacts/{digest}"), "").0, 401);
}
