//! The names of the settings.

use anyhow::bail;

pub(super) struct Key {
    pub name: &'static str,
    /// A variable of exactly this name sets it too, as in ElasticJob.
    pub from_elasticjob: bool,
}

const fn ours(name: &'static str) -> Key {
    Key { name, from_elasticjob: false }
}

const fn theirs(name: &'static str) -> Key {
    Key { from_elasticjob: true, ..ours(name) }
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
    ours("oidc_issuer"),
    ours("oidc_client_id"),
    ours("oidc_client_secret"),
    ours("oidc_scopes"),
    ours("oidc_claim"),
    ours("oidc_assume_email_verified"),
    ours("oidc_admins"),
    ours("oidc_guests"),
    ours("oidc_group_admins"),
    ours("oidc_group_guests"),
    ours("oidc_ca"),
    ours("log_format"),
    ours("log_level"),
    ours("local_agent"),
    ours("agent_cpu"),
    ours("agent_memory_mb"),
    ours("agent_work_dir"),
    ours("agent_cgroups"),
    ours("agent_token"),
    ours("agent_timeout"),
    ours("state_store"),
    ours("store_max_mb"),
    ours("history_retention"),
    ours("app_max_fetched_mb"),
    ours("app_max_unpacked_mb"),
    ours("app_max_entries"),
    ours("agent_labels"),
    ours("agent_resources"),
    ours("agent_allow_users"),
    ours("agent_allow_mounts"),
    ours("agent_image_cache_mb"),
    ours("queue_order"),
    ours("queue_max_wait"),
    ours("exclusive_lease"),
    ours("secrets_key_file"),
    ours("tls_cert"),
    ours("tls_key"),
    ours("tls_ca"),
    theirs("zk_servers"),
    theirs("zk_namespace"),
    theirs("zk_digest"),
    ours("zk_session_timeout"),
    ours("zk_max_mb"),
    ours("lite_zk_servers"),
    ours("lite_zk_digest"),
    theirs("event_trace_rdb_url"),
    theirs("event_trace_rdb_username"),
    theirs("event_trace_rdb_password"),
    // The URL says which driver it is.
    theirs("event_trace_rdb_driver"),
    theirs("mesos_url"),
    theirs("mesos_role"),
    ours("mesos_principal"),
    ours("mesos_secret"),
    ours("mesos_executor_idle_timeout"),
    theirs("reconcile_interval_minutes"),
    // ElasticJob never read it, and Belfry always is.
    theirs("enable_partition_aware"),
    ours("remote_binary"),
    ours("nomad_url"),
    ours("nomad_token"),
    ours("nomad_namespace"),
    ours("nomad_ca"),
    ours("nomad_agent_cpu"),
    ours("nomad_agent_memory_mb"),
    ours("nomad_agent_labels"),
    ours("nomad_mhz_per_cpu"),
    ours("nomad_max_agents"),
    ours("nomad_idle_timeout"),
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
        _ => bail!("'{written}' is not a setting; docs/reference/settings.md lists them"),
    }
}
