//! A job tries each thing that a sandbox and a container must keep it from.

use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::json;

use super::Isolated;
use crate::support::*;

/// Shell that prints those of the commands that succeed.
fn try_each(commands: &[&str]) -> String {
    let numbered = commands
        .iter()
        .map(|command| format!("if ({command}) > /dev/null 2>&1; then cat <<'END'\n{command}\nEND\nfi\n"));
    numbered.collect()
}

/// Bash that succeeds if the scheduler answers the call with 200.
fn call(port: u16, path: &str, body: &str) -> String {
    let request =
        format!("{path} HTTP/1.0\\r\\nHost: 127.0.0.1\\r\\nContent-Length: {}\\r\\n\\r\\n{body}", body.len());
    format!("exec 3<> /dev/tcp/127.0.0.1/{port} && printf '{request}' >&3 && head -n 1 <&3 | grep 200")
}

pub fn a_job_reaches_nothing_of_belfry_or_of_other_attempts(belfry: Isolated) {
    let (seconds, data) = (unique_seconds(), belfry.path("data").display().to_string());
    belfry.deploy("echo original", &[]);
    let neighbour =
        format!("echo private | tee $TMPDIR/theirs /tmp/theirs theirs > start.sh; exec sleep {seconds}");
    belfry.put(
        "neighbour",
        json!({ "appName": "my-app", "command": neighbour, "env": { "THEIRS": "private" } }),
    );
    belfry.submit("neighbour");
    wait_until("the neighbour to start", || processes_with(&seconds) == 1);

    let (agent, scheduler) = (belfry.agent_pid().unwrap(), belfry.pid());
    let login = call(belfry.port(), "POST /api/login", r#"{"username":"guest","password":"guest"}"#);
    let forbidden = [
        &format!("cat {data}/agent-token"),
        &format!("ls {data}/agent/belfry-work"),
        &format!("touch {data}/new"),
        &format!("cat /proc/1/root{data}/agent-token"),
        &format!("chmod 777 {data}"),
        &format!("umount {data}"),
        "cat theirs",
        "cat /tmp/theirs",
        "cat $TMPDIR/../*/theirs",
        "grep private start.sh",
        "grep -l 'THEIRS=privat[e]' /proc/[0-9]*/environ",
        &format!("kill -0 {agent} || kill -0 {scheduler}"),
        "cat /proc/1/environ",
        "grep root /etc/shadow",
        "test -w /etc/resolv.conf",
        "test -w /proc/sys/kernel/core_pattern",
        "for limit in $(find /sys/fs/cgroup -maxdepth 2 -name cgroup.procs); do test -w $limit && exit 0; done; false",
        "unshare -U true",
        "mknod $TMPDIR/disk b 254 0",
        "hostname $(hostname)",
        "grep 'Seccomp:.*0' /proc/self/status",
        &login,
    ];
    let allowed = [
        "touch own /tmp/own $TMPDIR/own /dev/shm/own",
        "echo > /dev/null",
        &call(belfry.port(), "GET /healthz", ""),
    ];
    let script = try_each(&[&forbidden[..], &allowed].concat());
    assert_eq!(
        belfry.output(json!({ "appName": "my-app", "command": ["bash", "-c", script] })),
        allowed.join("\n") + "\n"
    );

    belfry.put_job("plain", json!({ "appName": "my-app", "command": "./start.sh; ls" }));
    assert_eq!(belfry.output_of("plain"), "original\nstart.sh\n");
    // The scheduler's own user still can, while a sandbox runs.
    belfry.put_job("plain", json!({ "command": ["bash", "-c", login] }));
    belfry.output_of("plain");
    assert_eq!(belfry.login("guest", "guest").is_some(), !belfry.is_rootless);
}

pub fn mounts_and_the_network_are_only_what_was_allowed(belfry: Isolated) {
    let shared = belfry.path("shared").display().to_string();
    belfry.file("shared/file", "shared\n");
    std::fs::set_permissions(&shared, std::fs::Permissions::from_mode(0o777)).unwrap();
    symlink("/var", belfry.path("shared/way-out")).unwrap();
    let mounts =
        [format!("{shared}:/in/side:ro"), format!("{shared}:/out"), format!("{shared}/file:/one file")];
    let command = "cat /in/side/file '/one file'; ! touch /in/side/new 2> /dev/null && ! ls /out/way-out/log 2> /dev/null && touch /out/new";
    assert_eq!(belfry.output(json!({ "command": command, "mounts": mounts })), "shared\nshared\n");
    assert!(belfry.path("shared/new").exists());

    for (source, message) in [
        ("shared/way-out", "leads outside"),
        ("data/agent", "Belfry's own data"),
        ("missing", "No such file"),
    ] {
        belfry.put(
            "job",
            json!({ "command": "true", "mounts": [format!("{}:/data", belfry.path(source).display())] }),
        );
        let reason = belfry.run_to_end("job")["reason"].take();
        assert!(
            reason["code"] == "launchFailed" && reason["message"].as_str().unwrap().contains(message),
            "{reason}"
        );
    }
    belfry.put(
        "job",
        json!({ "command": "true", "mounts": [format!("{shared}:/out"), format!("{shared}:/out/made")] }),
    );
    assert!(belfry.run_to_end("job")["reason"]["message"].as_str().unwrap().contains("must exist there"));
    // A folder whose name only begins like an allowed one.
    belfry.put(
        "waiting",
        json!({ "command": "true", "mounts": [format!("{}-other", belfry.folder.path().display())] }),
    );
    let reason = belfry.run(&belfry.submit("waiting"))["reason"].take();
    assert!(
        reason["code"] == "capability" && reason["message"].as_str().unwrap().contains("--allow-mount"),
        "{reason}"
    );

    let script = try_each(&[&call(belfry.port(), "GET /healthz", "")]) + "ls /sys/class/net";
    assert_eq!(belfry.output(json!({ "command": ["bash", "-c", script], "network": "none" })), "lo\n");
}

pub fn a_setups_link_does_not_lead_the_agent_out_of_the_app(belfry: Isolated) {
    let private = belfry.file("private/file", "");
    std::fs::set_permissions(&private, std::fs::Permissions::from_mode(0o600)).unwrap();
    belfry.file("top/file", "");
    run_in(belfry.folder.path(), "tar -cf app.tar top");
    let setup = format!("cd /belfry/app && rm -r top && ln -s {} top", belfry.path("private").display());
    let deploy =
        |setup| success(belfry.cli(&["deploy", belfry.path("app.tar").to_str().unwrap(), "--setup", setup]));
    deploy(&setup);
    belfry.put("job", json!({ "appName": "app", "command": "file", "mounts": [] }));
    assert_eq!(belfry.run_to_end("job")["state"], "failed");
    assert_eq!(std::fs::metadata(&private).unwrap().permissions().mode() & 0o777, 0o600);

    deploy("");
    assert_eq!(belfry.get("/api/v1/apps/app")["setup"], serde_json::Value::Null);
}
