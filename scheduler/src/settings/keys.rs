//! The names of the settings.

use anyhow::bail;

pub(super) struct Key {
    pub name: &'static str,
    /// A variable of exactly this name sets it too, as in ElasticJob.
    pub from_elasticjob: bool,
    /// What it would turn on, if this version does not have that.
    pub lacking: Option<&'static str>,
}

const fn ours(name: &'static str) -> Key {
    Key { name, from_elasticjob: false, lacking: None }
}

const fn theirs(name: &'static str) -> Key {
    Key { from_elasticjob: true, ..ours(name) }
}

const fn lacking(key: Key, feature: &'static str) -> Key {
    Key { lacking: Some(feature), ..key }
}

pub(super) const KEYS: &[Key] = &[
    theirs("hostname"),
    theirs("http_port"),
    theirs("user"),
    theirs("job_state_queue_size"),
    theirs("auth_username"),
    theirs("auth_password"),
    ours("http_bind"),
    ours("data_dir"),
    ours("guest_username"),
    ours("guest_password"),
    ours("legacy_token"),
    ours("local_agent"),
    ours("agent_cpu"),
    ours("agent_memory_mb"),
    ours("agent_work_dir"),
    ours("agent_cgroups"),
    ours("agent_token"),
    ours("agent_timeout"),
    ours("state_store"),
    ours("history_retention"),
    ours("app_max_fetched_mb"),
    ours("app_max_unpacked_mb"),
    ours("app_max_entries"),
    ours("agent_labels"),
    ours("exclusive_lease"),
    ours("tls_cert"),
    ours("tls_key"),
    ours("tls_ca"),
    theirs("zk_servers"),
    theirs("zk_namespace"),
    theirs("zk_digest"),
    ours("zk_session_timeout"),
    ours("zk_max_mb"),
    theirs("event_trace_rdb_url"),
    theirs("event_trace_rdb_username"),
    theirs("event_trace_rdb_password"),
    // The URL says which driver it is.
    theirs("event_trace_rdb_driver"),
    // ElasticJob's file has these. They mean nothing without `mesos_url`.
    theirs("mesos_role"),
    theirs("reconcile_interval_minutes"),
    theirs("enable_partition_aware"),
    lacking(theirs("mesos_url"), "Mesos"),
    lacking(ours("remote_binary"), "Mesos or Nomad"),
    lacking(ours("nomad_url"), "Nomad"),
    lacking(ours("nomad_agent_cpu"), "Nomad"),
    lacking(ours("nomad_agent_memory_mb"), "Nomad"),
    lacking(ours("nomad_max_agents"), "Nomad"),
    lacking(ours("nomad_idle_timeout"), "Nomad"),
];

pub(super) fn variable(key: &str) -> String {
    format!("BELFRY_{}", key.to_uppercase())
}

/// Takes any letter case, and `-` or `.` for `_`.
pub(super) fn find(written: &str) -> anyhow::Result<&'static str> {
    let wanted = written.trim().to_lowercase().replace(['-', '.'], "_");
    let names = KEYS.iter().map(|key| key.name);
    let likeness = |name: &&str| (strsim::jaro_winkler(name, &wanted) * 1000.0) as u32;
    match names.max_by_key(likeness) {
        Some(name) if name == wanted => Ok(name),
        Some(name) if likeness(&name) > 850 => bail!("'{written}' is not a setting; did you mean {name}?"),
        _ => bail!("'{written}' is not a setting; docs/settings.md lists them"),
    }
}
