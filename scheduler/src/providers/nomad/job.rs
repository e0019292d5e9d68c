//! The Nomad job of one agent. Anyone who may read jobs can see it, so it holds no secret.

use belfry_common::proto::Contact;
use belfry_common::resources::milli_to_cpu;
use serde_json::{Value, json};

use super::NomadSettings;
use super::api::variable_path;

/// For the agent to stop its attempts and report them.
const KILL_TIMEOUT_NS: u64 = 30_000_000_000;

pub(super) fn describe(id: &str, settings: &NomadSettings, binary: &str, contact: &Contact) -> Value {
    let size = settings.agent_size;
    let mut flags = vec![
        ("--join", contact.urls.join(",")),
        ("--token-file", "${NOMAD_SECRETS_DIR}/token".to_owned()),
        ("--name", id.to_owned()),
        ("--cpu", milli_to_cpu(size.cpu_milli).to_string()),
        ("--memory-mb", size.memory_mb.to_string()),
        ("--data-dir", "${NOMAD_TASK_DIR}/agent".to_owned()),
    ];
    flags.extend(settings.agent_labels.iter().map(|(key, value)| ("--label", format!("{key}={value}"))));
    let token = format!(r#"{{{{ with nomadVar "{}" }}}}{{{{ .token }}}}{{{{ end }}}}"#, variable_path(id));
    let mut files = vec![template("secrets/token", &token, "600")];
    if let Some(pem) = &contact.ca_pem {
        files.push(template("local/ca.pem", pem, "644"));
        flags.push(("--ca-file", "${NOMAD_TASK_DIR}/ca.pem".to_owned()));
    }
    let arguments: Vec<_> = ["agent", "--disposable"]
        .into_iter()
        .chain(flags.iter().flat_map(|(flag, value)| [*flag, value]))
        .collect();
    json!({
        "ID": id,
        "Name": id,
        "Namespace": settings.namespace,
        "Type": "batch",
        "Datacenters": ["*"],
        "TaskGroups": [{
            "Name": "agent",
            "Count": 1,
            // The scheduler decides whether another is needed.
            "RestartPolicy": { "Attempts": 0, "Mode": "fail" },
            "ReschedulePolicy": { "Attempts": 0, "Unlimited": false },
            "Tasks": [{
                "Name": "agent",
                "Driver": "raw_exec",
                "Config": { "command": binary, "args": arguments },
                "Templates": files,
                "KillSignal": "SIGTERM",
                "KillTimeout": KILL_TIMEOUT_NS,
                "Resources": { "CPU": (size.cpu_milli * settings.mhz_per_cpu).div_ceil(1000), "MemoryMB": size.memory_mb },
            }],
        }],
    })
}

fn template(path: &str, content: &str, mode: &str) -> Value {
    json!({ "DestPath": path, "EmbeddedTmpl": content, "Perms": mode, "ChangeMode": "noop" })
}
