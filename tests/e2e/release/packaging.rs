//! The release tarball, with the README's quick start, as a user who is not root.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use belfry_test_servers::{Server, free_port};
use rustix::process::Signal;

use super::ROOT;
use crate::support::*;

#[test]
fn the_tarball_runs_the_quick_start_outside_the_checkout() {
    needs!(succeeds("command -v jq && command -v setpriv"), "jq and setpriv");
    let folder = tempfile::tempdir().unwrap();
    std::fs::set_permissions(folder.path(), std::fs::Permissions::from_mode(0o777)).unwrap();
    let (home, port) = (folder.path().display(), free_port());
    let tarball =
        run_in(Path::new(ROOT), &format!("CARGO_TARGET_DIR={home} GZIP_LEVEL=1 bin/package.sh {BINARY}"));
    run_in(
        folder.path(),
        &format!("mkdir belfry && tar -xf {} -C belfry --strip-components 1", tarball.trim()),
    );
    let notices = std::fs::read_to_string(folder.path().join("belfry/THIRD-PARTY-LICENSES")).unwrap();
    assert!(notices.contains("======== tokio ") && notices.contains("Permission is hereby granted"));

    let as_user = |script: &str| {
        let mut command = Command::new("setpriv");
        command.args(["--reuid=65534", "--regid=65534", "--clear-groups"].into_iter().filter(|_| is_root()));
        command.args(["sh", "-ec", script]).current_dir(folder.path().join("belfry")).env_clear();
        command.env("PATH", "/usr/bin:/bin").env("HOME", folder.path());
        command
            .env("BELFRY_HTTP_PORT", port.to_string())
            .env("BELFRY_URL", format!("http://127.0.0.1:{port}"));
        command
    };
    run_in(folder.path(), "echo 'data_dir=~/own' >> belfry/conf/belfry.properties");
    let mut scheduler = Server::new(as_user("exec bin/start.sh"), &folder.path().join("log"), Signal::TERM);
    scheduler.start();
    scheduler.wait_until_ready(|| outcome(as_user("bin/belfry agents")).1.contains("ready"));
    let readme = include_str!("../../../README.md");
    let steps = readme
        .split("```")
        .find(|block| block.contains("belfry deploy"))
        .unwrap()
        .strip_prefix("sh")
        .unwrap();
    let printed = success(as_user(steps));
    assert!(printed.contains("shard 2 of 3") && printed.contains("Succeeded"), "{printed}");
    let backup = success(as_user("cd .. && belfry/bin/belfry backup backup.gz"));
    assert!(backup.contains(&format!("from {home}/own/state.db")), "{backup}");
}
