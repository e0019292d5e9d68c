//! An item of a script job.

use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use belfry_common::command_line::split_command_line;
use belfry_common::job::SCRIPT_PROP;
use belfry_common::props::{Props, invalid};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::Context;
use crate::lite::{Error, Result};

const CANCEL_CHECK: Duration = Duration::from_millis(100);
/// Those of `belfry lite run`.
const SECRET_VARIABLES: [&str; 2] = ["BELFRY_LITE_ZK_DIGEST", "BELFRY_LITE_TRACE_URL"];
const KILL_GRACE: Duration = Duration::from_secs(5);

pub(super) fn words(props: &BTreeMap<String, String>) -> Result<Vec<String>> {
    let split = |line| split_command_line(line).map_err(|problem| invalid(SCRIPT_PROP, problem));
    Props(props).required(SCRIPT_PROP).and_then(split).map_err(Error::of_invalid)
}

pub(super) fn run(context: &Context, told: &str) -> crate::Result {
    let words = words(&context.attempt.props)?;
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).arg(told).envs(variables(context)).stdin(Stdio::null()).process_group(0);
    for name in SECRET_VARIABLES.iter() {
        command.env_remove(name);
    }
    // Otherwise the script of a killed instance would go on beside its own failover.
    #[cfg(target_os = "linux")]
    // SAFETY: the closure makes one system call, and touches no memory or lock.
    unsafe {
        command.pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?));
    }
    let mut child = command.spawn().map_err(|error| format!("cannot start {}: {error}", words[0]))?;
    let (group, (running, ended)) = (Pid::from_child(&child), mpsc::channel());
    let status = std::thread::scope(|scope| {
        scope.spawn(move || stop_if_cancelled(context, group, &ended));
        let _running = running;
        child.wait()
    })?;
    if status.success() { Ok(()) } else { Err(format!("{} ended with {status}", words[0]).into()) }
}

fn stop_if_cancelled(context: &Context, group: Pid, ended: &Receiver<()>) {
    while ended.recv_timeout(CANCEL_CHECK) == Err(RecvTimeoutError::Timeout) {
        if context.is_cancelled() {
            let _ = kill_process_group(group, Signal::TERM);
            let _ = ended.recv_timeout(KILL_GRACE);
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

/// Those of the scheduler's that mean something here.
fn variables(context: &Context) -> [(&'static str, String); 9] {
    [
        ("BELFRY_JOB", context.job_name().into()),
        ("BELFRY_RUN_ID", context.run_id().into()),
        ("BELFRY_SHARD", context.shard().to_string()),
        ("BELFRY_SHARD_COUNT", context.shard_count().to_string()),
        ("BELFRY_SHARD_PARAMETER", context.shard_parameter().into()),
        ("BELFRY_JOB_PARAMETER", context.parameter().into()),
        ("BELFRY_SCHEDULED_AT", context.scheduled_at().into()),
        ("BELFRY_ATTEMPT", context.attempt().to_string()),
        ("BELFRY_FENCING_TOKEN", context.fencing_token().to_string()),
    ]
}
