//! The settings' names, and what the manual says of each.

use anyhow::bail;

pub(super) struct Key {
    pub name: &'static str,
    /// A variable of exactly this name sets it too, as in ElasticJob.
    pub from_elasticjob: bool,
    /// For the manual. The code that reads a setting applies its default.
    default: &'static str,
    about: &'static str,
}

const fn ours(name: &'static str) -> Key {
    Key { name, from_elasticjob: false, default: "", about: "" }
}

const fn theirs(name: &'static str) -> Key {
    Key { from_elasticjob: true, ..ours(name) }
}

impl Key {
    const fn default(mut self, text: &'static str) -> Self {
        self.default = text;
        self
    }

    const fn about(mut self, text: &'static str) -> Self {
        self.about = text;
        self
    }
}

/// By the manual's headings.
#[rustfmt::skip]
const SECTIONS: &[(&str, &[Key])] = &[
    ("Serving", &[
        ours("http_bind").default("`127.0.0.1`")
            .about("The address on which the API, the console and agents are served."),
        theirs("http_port").default("`8899`").about("Their port. 0 takes a free one."),
        theirs("hostname")
            .about("How other schedulers and agents reach this one. A name that is not local makes the default of `http_bind` `0.0.0.0`."),
        ours("tls_cert")
            .about("A PEM file. With it the port speaks only TLS, and a local agent gets a plain port on loopback."),
        ours("tls_key").about("The certificate's key, as a PEM file."),
        ours("tls_ca").default("The system's authorities")
            .about("What a standby trusts when it passes calls to the leader."),
        ours("log_format").default("`text`").about("Or `json`."),
        ours("log_level").default("`info`").about("Or `error`, `warn`, `debug`."),
    ]),
    ("Logging in", &[
        theirs("auth_username").default("`root`").about("The admin's name."),
        theirs("auth_password").default("`pwd`")
            .about("The admin's password. The default works only for the scheduler's own user, on loopback."),
        ours("guest_username").default("`guest`").about("The name of the account that only reads."),
        ours("guest_password").default("`guest`").about("Its password."),
        ours("legacy_token").default("`false`")
            .about("Whether ElasticJob's constant Base64 token is accepted."),
    ]),
    ("Single sign-on", &[
        ours("oidc_issuer").about("The OpenID Connect provider's URL: `https`, or `http` on loopback."),
        ours("oidc_client_id").about("Belfry's id at the provider."),
        ours("oidc_client_secret").about("A public client has none. PKCE is always used."),
        ours("oidc_scopes").default("`profile email`")
            .about("Asked for beside `openid`. Some providers need `groups` here."),
        ours("oidc_claim").default("`groups`")
            .about("The claim that decides who may sign on, from the ID token or the user info. It may be nested, as Keycloak's `realm_access.roles` is, or hold named objects, as Casdoor's `roles` does."),
        ours("oidc_assume_email_verified").default("`false`")
            .about("With `oidc_claim=email`, an address counts only if the provider sends `email_verified` as true. Set this for a provider that never sends it and whose users cannot choose their address. An address that it calls unverified still does not count."),
        ours("oidc_admins")
            .about("The claim's values that make an admin of all groups, with commas between them, or `*` for anyone."),
        ours("oidc_operators").about("The same for an operator of all groups."),
ours("oidc_guests").about("The same for a guest of all groups."),
        ours("oidc_group_admins")
            .about("`VALUE=GROUP` pairs, with commas between them. Whoever has the value is an admin of that group."),
        ours("oidc_group_operators").about("The same for operators of a group."),
ours("oidc_group_guests").about("The same for guests of a group."),
        ours("oidc_ca").default("The system's authorities")
            .about("A PEM file with the provider's authority."),
    ]),
    ("Running jobs", &[
        theirs("user")
            .about("Whom jobs run as unless they or their group name a user. Agents then need root. On Mesos, executors run as it too."),
        ours("queue_order").default("`oldest`")
            .about("The order of waiting work within a priority and a group. Or `smallest`."),
        ours("queue_max_wait").default("`24h`")
            .about("With `smallest`, how long work may be passed by smaller work."),
        theirs("job_state_queue_size").default("`10000`")
            .about("How many runs of one job may wait, and for how many times one step may wait on its upstream jobs."),
        ours("agent_token").default("Generated")
            .about("The token with which agents join. It is written to `agent-token` in `data_dir`."),
        ours("agent_timeout").default("`10s`").about("An agent that is silent for this long is lost. The default grows above 12,500 agents, to 40 s at 50,000."),
        ours("exclusive_lease").default("`30s`")
            .about("How long an exclusive attempt lives without a leader."),
        ours("app_max_fetched_mb").default("`2048`").about("The largest download or upload of an app."),
        ours("app_max_unpacked_mb").default("`8192`").about("The largest app once it is unpacked."),
        ours("app_max_entries").default("`200000`").about("The most files in an app."),
        ours("files_url").default("`files` in each `data_dir`")
            .about("Where the files between steps are kept: a folder that all schedulers share, or `s3://BUCKET/PREFIX`. Give each cluster a place of its own. S3 is set up by the usual `AWS_` variables."),
        ours("files_max_mb").default("`10240`").about("The most that one shard may leave for later steps."),
    ]),
    ("The scheduler's own agent", &[
        ours("local_agent").default("`true`, unless `election`, `zk_servers` or `mesos_url` is set")
            .about("Whether the scheduler starts an agent on its own machine."),
        ours("agent_cpu").default("The machine's, within its cgroup").about("The CPUs that it offers."),
        ours("agent_memory_mb").default("The machine's, within its cgroup")
            .about("The memory that it offers."),
        ours("agent_labels").about("Its labels, such as `zone=east,disk=ssd`."),
        ours("agent_resources").about("Its devices, such as `gpu=0,1`."),
        ours("agent_cgroups").default("`true`")
            .about("With `false` it watches process trees in place of making cgroups."),
        ours("agent_allow_users").about("The users that jobs may ask to run as, with commas between them."),
        ours("agent_allow_mounts")
            .about("The folders within which jobs may mount, with commas between them."),
        ours("agent_ports").default("`20000-29999`").about("The ports that it gives to attempts."),
ours("agent_image_cache_mb").default("`20480`").about("The most that its unpacked images may take."),
        ours("agent_work_dir").default("In `data_dir`; with `user` or `agent_allow_users`, in `/var/tmp`")
            .about("For apps, images and temporary folders. Jobs' users must be able to reach it."),
    ]),
    ("Storage", &[
        ours("data_dir").default("`belfry` in `XDG_DATA_HOME` or `~/.local/share`")
            .about("Where the scheduler keeps its files. `--demo` uses a temporary folder."),
        ours("state_store").default("Where the `election` is, or else `sqlite`")
            .about("Where live state is kept. With `sql` it is in the history's database."),
        ours("store_max_mb").default("`2048`").about("The size of the store in SQLite or a database."),
        ours("history_retention").default("`30d`")
            .about("How long a run is kept after its end. Unfinished runs are never removed."),
        theirs("event_trace_rdb_url")
            .about("The URL of a PostgreSQL, MySQL or MariaDB database for the history."),
        theirs("event_trace_rdb_username").about("Its user, in place of the one in the URL."),
        theirs("event_trace_rdb_password").about("Its password, in place of the one in the URL."),
        theirs("event_trace_rdb_driver")
            .about("ElasticJob's key. It has no effect, since the URL names the driver."),
        ours("secrets_key_file")
            .about("The file with the key that seals secrets in the store and in backups. While the key is changed, `NEW,OLD`."),
    ]),
    ("Standbys", &[
        ours("election").default("`zookeeper` with `zk_servers`, or else none")
            .about("Makes this scheduler one of a cluster, which chooses its leader in `zookeeper`, or with `sql` in the database of `event_trace_rdb_url`."),
        ours("election_timeout").default("`zk_session_timeout`")
            .about("A leader that is silent for this long is replaced, in either election."),
    ]),
    ("ZooKeeper", &[
        theirs("zk_servers").about("The ZooKeeper in which this scheduler's cluster has its election, unless `election` is `sql`."),
        theirs("zk_namespace").default("`elasticjob-cloud`")
            .about("Schedulers with the same namespace form one cluster."),
        theirs("zk_digest")
            .about("`USER:PASSWORD`. Set it before the first start. To add it later, restore a backup to a new `zk_namespace`."),
        ours("zk_session_timeout").default("`4s`")
            .about("A leader that is silent for this long is replaced. It holds even where ZooKeeper grants only longer sessions."),
        ours("zk_tls_ca")
            .about("A PEM file with the authorities that sign ZooKeeper's certificates. With it, connections to `zk_servers` use TLS."),
        ours("zk_tls_cert").about("A PEM certificate to show to ZooKeeper, which asks for one by default."),
        ours("zk_tls_key").about("Its unencrypted PEM key."),
        ours("zk_max_mb").default("`256`").about("The size of the store in ZooKeeper."),
        ours("lite_zk_servers").default("`zk_servers`").about("Where the console finds Lite jobs."),
        ours("lite_zk_digest").default("`zk_digest`, with `zk_servers`").about("The login for that."),
    ]),
    ("Mesos", &[
        theirs("mesos_url").about("`zk://[USER:PASSWORD@]HOSTS/PATH`, or `http://HOST:PORT` of any master."),
        theirs("mesos_role").default("`*`")
            .about("Resources that are reserved for the role are used first. Revocable ones are not used."),
        ours("mesos_principal")
            .about("For HTTP Basic authentication. Mesos refuses a change of principal until the framework is torn down."),
        ours("mesos_secret").about("The principal's password."),
        ours("mesos_executor_idle_timeout").default("`1m`")
            .about("How long an executor stays without work. It is 2 s at most while work waits for capacity."),
        theirs("reconcile_interval_minutes").default("`15`")
            .about("How often tasks are reconciled, beside at each subscription. ElasticJob's -1 gives the default."),
        theirs("enable_partition_aware").about("ElasticJob's key. It has no effect, since Belfry always is."),
        ours("remote_binary").default("The scheduler's own path")
            .about("Where the hosts of Mesos or Nomad have the `belfry` binary."),
    ]),
    ("Nomad", &[
        ours("nomad_url")
            .about("Makes the scheduler start agents on this Nomad. Client certificates are not supported."),
        ours("nomad_ca").default("The system's authorities").about("A PEM file with Nomad's authority."),
        ours("nomad_token").about("An ACL token."),
        ours("nomad_namespace").default("`default`").about("Where the agents' jobs are registered."),
        ours("nomad_agent_cpu").default("`2`").about("The CPUs that each agent asks of Nomad and offers."),
        ours("nomad_agent_memory_mb").default("`2048`")
            .about("The same for memory. The agent itself lives within it too."),
        ours("nomad_agent_labels").about("Their labels, such as `zone=east,disk=ssd`."),
        ours("nomad_mhz_per_cpu").default("`1000`").about("Nomad counts CPU in MHz."),
        ours("nomad_max_agents").default("`10`").about("The most agents that it starts."),
        ours("nomad_idle_timeout").default("`1m`")
            .about("An agent with no attempt and no daemon for this long is drained and returned."),
    ]),
];

pub(super) fn all() -> impl Iterator<Item = &'static Key> {
    SECTIONS.iter().flat_map(|(_, keys)| *keys)
}

pub(super) fn variable(key: &str) -> String {
    format!("BELFRY_{}", key.to_uppercase())
}

/// Takes any letter case, and `-` or `.` for `_`.
pub(super) fn find(written: &str) -> anyhow::Result<&'static str> {
    let wanted = written.trim().to_lowercase().replace(['-', '.'], "_");
    let names = all().map(|key| key.name);
    let likeness = |name: &&str| (strsim::jaro_winkler(name, &wanted) * 1000.0) as u32;
    match names.max_by_key(likeness) {
        Some(name) if name == wanted => Ok(name),
        Some(name) if likeness(&name) > 850 => bail!("'{written}' is not a setting; did you mean {name}?"),
        _ => bail!("'{written}' is not a setting; docs/reference/settings.md lists them"),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_manual_lists_them() {
        let mut tables = String::new();
        for (heading, keys) in super::SECTIONS {
            tables += &format!("\n## {heading}\n\n| Key | Default | Meaning |\n|---|---|---|\n");
            for key in *keys {
                let mark = if key.from_elasticjob { " †" } else { "" };
                tables += &format!("| `{}`{mark} | {} | {} |\n", key.name, key.default, key.about);
            }
        }
        belfry_test_servers::check_generated("reference/settings.md", &tables);
    }
}
