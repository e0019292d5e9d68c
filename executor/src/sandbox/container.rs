//! Starting a container with runc.
//!
//! runc joins the helper's namespaces and exits once the job has started. It finds the cgroups read-only, and is told
//! that it is rootless, so it leaves the job in the attempt's cgroup and makes none of its own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, bail};
use rustix::mount::{MountFlags, mount};
use rustix::process::{Resource, getrlimit};
use serde_json::{Value, json};

use super::mounts::{MASKED_PATHS, PLAIN, READ_ONLY_PATHS, Tree, job_trees, make_read_only, overlay};
use super::{Container, Plan, seccomp};

/// Podman's default. Docker adds raw sockets, which would read the machine's traffic, and the making of devices.
const CAPABILITIES: [&str; 11] = [
    "CAP_CHOWN",
    "CAP_DAC_OVERRIDE",
    "CAP_FOWNER",
    "CAP_FSETID",
    "CAP_KILL",
    "CAP_NET_BIND_SERVICE",
    "CAP_SETFCAP",
    "CAP_SETGID",
    "CAP_SETPCAP",
    "CAP_SETUID",
    "CAP_SYS_CHROOT",
];
const NAME_FILES: [&str; 2] = ["/etc/hosts", "/etc/resolv.conf"];

/// Gives the job's pid.
pub fn start(plan: &Plan, container: &Container) -> anyhow::Result<i32> {
    let root = overlay(&container.layers, &plan.folder.join("image-view"))?;
    let mut trees = Vec::new();
    for file in NAME_FILES.into_iter().filter(|file| Path::new(file).exists()) {
        trees.push((PathBuf::from(file), Tree::of(file, true)?));
    }
    trees.extend(job_trees(plan)?);

    // In memory, since the configuration has the job's secrets.
    let bundle = plan.folder.join("bundle");
    fs::create_dir(&bundle)?;
    mount("tmpfs", &bundle, "tmpfs", PLAIN, c"mode=700")?;
    let mut mounts = usual_mounts();
    for (index, (target, tree)) in trees.into_iter().enumerate() {
        let source = bundle.join(index.to_string());
        tree.attach(&source, &plan.private_paths)?;
        mounts.push(json!({ "destination": target, "type": "bind", "source": source, "options": ["rbind"] }));
    }
    fs::write(bundle.join("config.json"), configuration(plan, container, &root, mounts).to_string())?;
    make_read_only(Path::new("/sys")).context("cannot make /sys read-only")?;
    mount("proc", "/proc", "proc", PLAIN | MountFlags::NOEXEC, None).context("cannot mount /proc")?;

    let mut runtime = runtime(plan, container);
    runtime.args(["run", "--detach", "--no-new-keyring", "--pid-file=pid", "job"]);
    let status =
        runtime.status().with_context(|| format!("cannot execute {}", container.runtime.display()))?;
    if !status.success() {
        bail!(last_message(&bundle.join("log")).unwrap_or_else(|| format!("runc ended with {status}")));
    }
    Ok(fs::read_to_string(bundle.join("pid"))?.trim().parse()?)
}

/// Runs another program in the container, with the job's user and variables.
pub fn exec_command(plan: &Plan, container: &Container, argv: &[String]) -> Command {
    let mut command = runtime(plan, container);
    command.args(["exec", "--pid-file=exec-pid", "job"]).args(argv);
    command
}

/// Of the program that `exec_command` started last.
pub fn take_exec_pid(plan: &Plan) -> Option<i32> {
    let file = plan.folder.join("bundle/exec-pid");
    let pid = fs::read_to_string(&file).ok()?.trim().parse().ok();
    // The bundle is in memory, and a failing check would fill the log.
    let _ = (fs::remove_file(file), fs::remove_file(plan.folder.join("bundle/log")));
    pid
}

fn runtime(plan: &Plan, container: &Container) -> Command {
    let mut runtime = Command::new(&container.runtime);
    runtime.current_dir(plan.folder.join("bundle")).stdin(Stdio::null());
    runtime.args(["--rootless=true", "--root=state", "--log=log", "--log-format=json"]);
    runtime
}

fn usual_mounts() -> Vec<Value> {
    let new = |target: &str, kind: &str, options: &[&str]| json!({ "destination": target, "type": kind, "source": kind, "options": options });
    vec![
        new("/proc", "proc", &["nosuid", "nodev", "noexec"]),
        new("/dev", "tmpfs", &["nosuid", "mode=755", "size=65536k"]),
        new("/dev/pts", "devpts", &["nosuid", "noexec", "newinstance", "ptmxmode=0666", "mode=0620"]),
        new("/dev/shm", "tmpfs", &["nosuid", "nodev", "mode=1777"]),
        new("/dev/mqueue", "mqueue", &["nosuid", "nodev", "noexec"]),
        // With the cgroups, from which runtimes such as Java's learn their limits.
        json!({ "destination": "/sys", "type": "bind", "source": "/sys", "options": ["rbind"] }),
    ]
}

fn configuration(plan: &Plan, container: &Container, root: &Path, mounts: Vec<Value>) -> Value {
    let (user, files) = (plan.user.clone().unwrap_or_default(), getrlimit(Resource::Nofile));
    json!({
        "ociVersion": "1.0.2",
        "root": { "path": root },
        "mounts": mounts,
        "process": {
            "args": plan.argv,
            "env": Vec::from_iter(plan.environment.iter().map(|(name, value)| format!("{name}={value}"))),
            "cwd": plan.work_dir,
            "user": { "uid": user.uid, "gid": user.gid, "additionalGids": user.groups },
            "capabilities": { "bounding": CAPABILITIES, "effective": CAPABILITIES, "permitted": CAPABILITIES },
            "noNewPrivileges": !container.may_gain_privileges,
            // runc raises its own.
            "rlimits": [{ "type": "RLIMIT_NOFILE", "soft": files.current, "hard": files.maximum }],
        },
        "linux": {
            "namespaces": [{ "type": "mount" }, { "type": "uts" }],
            "maskedPaths": MASKED_PATHS,
            "readonlyPaths": READ_ONLY_PATHS,
            "seccomp": seccomp::profile(),
        },
    })
}

fn last_message(log: &Path) -> Option<String> {
    let entry: Value = serde_json::from_str(fs::read_to_string(log).ok()?.lines().last()?).ok()?;
    let message = entry["msg"].as_str()?;
    Some(
        message
            .trim_start_matches("runc run failed: ")
            .trim_start_matches("unable to start container process: ")
            .to_owned(),
    )
}
