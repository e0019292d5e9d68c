//! Runs each `sh` block of the tutorial and the guides, in one shell. Only their ports are changed.
//!
//! Each line of a `text` block must be in the output of the block before it. There, `…` stands for anything.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use belfry_test_servers::free_port;
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::json;

use super::{ROOT, read};
use crate::support::*;

const SEPARATOR: &str = "--- the next block ---";

/// Ends whatever the page has started in the background.
struct Shell(std::process::Child);

impl Drop for Shell {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.0), Signal::KILL);
        let _ = self.0.wait();
    }
}

fn follow(page: &str, belfry: &Belfry, ports: &[(u16, u16)], variables: &[(&str, String)]) {
    let mut text = read(&Path::new(ROOT).join("docs").join(page));
    // In two passes, since one port's number may be within another's.
    for (index, (written, _)) in ports.iter().enumerate() {
        text = text.replace(&written.to_string(), &format!("<port {index}>"));
    }
    for (index, (_, real)) in ports.iter().enumerate() {
        text = text.replace(&format!("<port {index}>"), &real.to_string());
    }
    let mut blocks = Vec::<(&str, &str)>::new();
    for block in text.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sh", commands) => blocks.push((commands, "")),
            ("text", output) => blocks.last_mut().unwrap().1 = output,
            _ => {}
        }
    }
    let script = Vec::from_iter(blocks.iter().map(|(commands, _)| *commands))
        .join(&format!("echo; echo '{SEPARATOR}'\n"));

    let (home, output) = (belfry.path("home"), std::fs::File::create(belfry.path("output")).unwrap());
    std::fs::create_dir(&home).unwrap();
    let search_path =
        format!("{}:{}", Path::new(BINARY).parent().unwrap().display(), std::env::var("PATH").unwrap());
    let mut bash = Command::new("bash");
    bash.args(["-ec", &script]).current_dir(&home).env_clear().envs(variables.iter().cloned());
    bash.env("HOME", &home).env("PATH", search_path).process_group(0);
    let mut shell =
        Shell(bash.stdin(Stdio::null()).stdout(output.try_clone().unwrap()).stderr(output).spawn().unwrap());
    let status = wait_for("the page's commands to end", || shell.0.try_wait().unwrap());
    let printed = read(&belfry.path("output"));
    assert!(status.success(), "{printed}");
    for ((commands, expected), printed) in blocks.iter().zip(printed.split(SEPARATOR)) {
        for line in expected.lines() {
            assert!(
                printed.lines().any(|own| holds(own, line)),
                "{commands}did not print '{line}', but:{printed}"
            );
        }
    }
}

fn holds(line: &str, pattern: &str) -> bool {
    let after = |rest: &'_ str, part: &str| rest.split_once(part.trim()).map(|(_, after)| after.to_owned());
    pattern.split('…').try_fold(line.to_owned(), |rest, part| after(&rest, part)).is_some()
}

fn follow_with_scheduler(page: &str, variables: &[(&str, String)]) {
    needs!(succeeds("command -v jq && command -v curl"), "jq and curl");
    let belfry = Belfry::start(&[]);
    let url = ("BELFRY_URL", belfry.url.clone());
    follow(page, &belfry, &[(8899, belfry.port()), (9000, free_port())], &[&[url], variables].concat());
}

#[test]
fn tutorial() {
    follow_with_scheduler("tutorial.md", &[]);
}

#[test]
fn replace_cron() {
    follow_with_scheduler("guides/replace-cron.md", &[]);
}

#[test]
fn move_a_spring_application() {
    follow_with_scheduler("guides/move-a-spring-application.md", &[]);
}

#[test]
fn run_a_service() {
    follow_with_scheduler("guides/run-a-service.md", &[]);
}

#[test]
fn share_a_cluster() {
    needs!(Registry::is_available(), Registry::NEEDS);
    follow_with_scheduler("guides/share-a-cluster.md", &[]);
}

#[test]
fn run_images() {
    needs!(Registry::is_available(), Registry::NEEDS);
    let registry = Registry::start();
    follow_with_scheduler("guides/run-images.md", &[("IMAGE", registry.image("base"))]);
}

#[test]
fn run_a_pipeline() {
    let scratch = Belfry::stopped(&[]);
    needs!(crate::pipelines::copy_example(&scratch), "BELFRY_TEST_WHEELS");
    follow_with_scheduler("guides/run-a-pipeline.md", &[("SOURCE", scratch.path("").display().to_string())]);
}

#[test]
fn move_from_elasticjob() {
    let (zookeeper, scratch, port) = (zookeeper!(), Belfry::stopped(&[]), free_port());
    let app = format!(
        "appName: shop\nappURL: file://{ROOT}/examples/my-job/bin/start.sh\nbootstrapScript: start.sh\ncpuCount: 0.1\n"
    );
    let job = "jobName: sync\nappName: shop\njobExecutionType: TRANSIENT\ncron: 0 0 3 * * ?\nshardingTotalCount: 1\ncpuCount: 0.1\nmemoryMB: 64.0\n";
    Nodes::of(&zookeeper).put("/elasticjob-cloud/config/app/shop", &app);
    Nodes::of(&zookeeper).put("/elasticjob-cloud/config/job/sync", job);
    let variables =
        [("BELFRY_HTTP_PORT", port.to_string()), ("BELFRY_URL", format!("http://127.0.0.1:{port}"))];

    follow(
        "guides/move-from-elasticjob.md",
        &scratch,
        &[(2181, zookeeper.address.port()), (8899, port)],
        &variables,
    );
}

#[test]
fn three_nodes() {
    let (zookeeper, mut single) = (zookeeper!(), Belfry::start(&[]));
    single.put_job("earlier", json!({ "command": "true" }));
    single.end(Signal::TERM);
    let ports =
        [(2181, zookeeper.address.port()), (8901, free_port()), (8902, free_port()), (8903, free_port())];
    follow(
        "guides/three-nodes.md",
        &single,
        &ports,
        &[("BELFRY_DATA_DIR", single.path("data").display().to_string())],
    );
}

#[test]
fn every_guide_is_followed() {
    for page in Path::new(ROOT).join("docs/guides").read_dir().unwrap() {
        let name = page.unwrap().file_name().into_string().unwrap();
        assert!(include_str!("guides.rs").contains(&format!("\"guides/{name}\"")), "{name} has no test");
    }
}
