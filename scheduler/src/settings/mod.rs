//! The scheduler's settings, checked at start-up. Every error names its key.

mod accounts;
mod keys;
mod managers;
mod oidc;
mod parse;
mod sources;
mod storage;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{anyhow, bail};
use belfry_common::net::{address, host, port};
use belfry_common::proto::{AppLimits, LocalAssignment};
use belfry_common::resources::{cpu_to_milli, memory_to_mb};
use belfry_common::secret::is_secret_name;

pub(crate) use accounts::Account;
pub(crate) use oidc::OidcSettings;
pub use sources::SettingsSources;

use crate::Logging;
use crate::core::{AgentTimeout, Config, QueuePolicy};
use crate::files::FilesPlace;
use crate::providers::{MesosSettings, NomadSettings};
use crate::storage::{StateStore, Storage};
use crate::tls::TlsFiles;
use crate::zookeeper::Ensemble;
use parse::{amount, header_text, is_other_user, labels, positive, second_or_more, switch};
use sources::Value;

pub struct Settings {
    pub(crate) listen: SocketAddr,
    hostname: Option<String>,
    pub(crate) tls: Option<TlsFiles>,
    pub(crate) storage: Storage,
    pub(crate) files: Option<FilesPlace>,
    /// The `zk_` settings, for an import. Its servers are empty if `zk_servers` is not set.
    pub(crate) zk_defaults: Ensemble,
    pub(crate) lite: Option<belfry_sdk::lite::RegistryConfig>,
    pub(crate) accounts: Vec<Account>,
    pub(crate) legacy_token: bool,
    pub(crate) oidc: Option<OidcSettings>,
    pub logging: Logging,
    pub(crate) agent_token: Option<String>,
    /// Without its URL and token, which are known only once the scheduler listens.
    pub(crate) local_agent: Option<LocalAssignment>,
    pub(crate) mesos: Option<MesosSettings>,
    pub(crate) nomad: Option<NomadSettings>,
    pub(crate) remote_binary: String,
    pub(crate) core: Config,
}

impl Settings {
    pub fn load(sources: &SettingsSources) -> anyhow::Result<Self> {
        let values = Values(sources.gather()?);
        sources.warn_of_unknown_variables();
        let storage = storage::read_storage(&values, &sources.environment)?;
        let agent_timeout = values
            .read("agent_timeout", second_or_more)?
            .map_or(AgentTimeout { ms: 10_000, grows: true }, AgentTimeout::fixed);
        let (mesos, nomad) =
            (managers::read_mesos(&values, agent_timeout.ms)?, managers::read_nomad(&values)?);
        let hostname = values.read("hostname", host)?;
        let public = hostname.as_deref().is_some_and(|name| !is_local_host(name));
        let default_bind = if public { Ipv4Addr::UNSPECIFIED } else { Ipv4Addr::LOCALHOST };
        let bind = values.read("http_bind", address)?.unwrap_or(default_bind.into());
        let limit = |key, default: u32| anyhow::Ok(u64::from(values.read(key, positive)?.unwrap_or(default)));
        let has_local_agent =
            values.read("local_agent", switch)?.unwrap_or(!storage.is_cluster() && mesos.is_none());
        let history_is_scattered = storage.is_cluster() && storage.database.is_none();
        let store_limit = storage::read_store_limit(&values, storage.state)?;
        let max_unfinished_runs = if storage.state == StateStore::ZooKeeper { 500_000 } else { 2_000_000 };
        let max_backlog_log_bytes = (store_limit.bytes / 4).min(256 << 20);
        let (queue_policy, queue_max_wait_ms) = read_queue(&values)?;
        let logging = Logging {
            is_json: values.read("log_format", Logging::parse_format)?.unwrap_or(false),
            level: values.read("log_level", Logging::parse_level)?.unwrap_or(Logging::default().level),
        };
        let mut private_paths = sources.all_files();
        private_paths.push(storage.data_dir.clone());
        let files = values.read("files_url", FilesPlace::parse)?;
        if let Some(FilesPlace::Folder(folder)) = &files {
            private_paths.push(folder.clone());
        }
        private_paths.extend(values.read("tls_key", parse::path)?);
        private_paths.extend(values.read("zk_tls_key", parse::path)?);
        private_paths.extend(values.read("secrets_key_file", storage::key_files)?.into_iter().flatten());
        Ok(Self {
            logging,
            files,
            oidc: oidc::read_oidc(&values)?,
            listen: SocketAddr::new(bind, values.read("http_port", port)?.unwrap_or(8899)),
            hostname,
            tls: read_tls(&values)?,
            zk_defaults: storage::read_ensemble(&values)?,
            lite: storage::read_lite_registry(&values)?,
            storage,
            accounts: accounts::resolve(
                |key| values.text(key),
                &sources.auth_properties()?,
                bind.is_loopback(),
            )?,
            legacy_token: values.read("legacy_token", switch)?.unwrap_or(false),
            agent_token: values.read("agent_token", header_text)?,
            local_agent: read_local_agent(&values, has_local_agent, &private_paths)?,
            core: Config {
                agent_timeout,
                logs_each_run: logging.level == tracing::Level::DEBUG,
                no_broadcasts: mesos
                    .is_some()
                    .then_some("is not possible on Mesos, which does not offer every agent; leave it out"),
                history_retention_ms: values
                    .read("history_retention", second_or_more)?
                    .unwrap_or(30 * 86_400_000),
                queue_size: limit("job_state_queue_size", 10_000)? as usize,
                history_is_scattered,
                max_unfinished_runs,
                max_backlog_log_bytes,
                store_limit: Some(store_limit),
                exclusive_lease_ms: values.read("exclusive_lease", second_or_more)?.unwrap_or(30_000),
                user: values.text("user"),
                queue_policy,
                queue_max_wait_ms,
                agents_come_on_demand: nomad.is_some() || mesos.is_some(),
                max_files_bytes: limit("files_max_mb", 10_240)? << 20,
                app_limits: AppLimits {
                    fetched_bytes: limit("app_max_fetched_mb", 2048)? << 20,
                    unpacked_bytes: limit("app_max_unpacked_mb", 8192)? << 20,
                    entries: limit("app_max_entries", 200_000)?,
                },
            },
            mesos,
            nomad,
            remote_binary: managers::read_remote_binary(&values)?,
        })
    }

    /// Where the live state is, in words.
    pub fn describe_store(&self) -> String {
        self.storage.describe_store()
    }

    /// How others reach a scheduler that listens on this address.
    pub(crate) fn advertised_host(&self, listening: SocketAddr) -> String {
        let name = match &self.hostname {
            Some(name) => name.clone(),
            None if !listening.ip().is_unspecified() => listening.ip().to_string(),
            None if self.storage.is_cluster() || self.mesos.is_some() || self.nomad.is_some() => {
                rustix::system::uname().nodename().to_string_lossy().into_owned()
            }
            None => Ipv4Addr::LOCALHOST.to_string(),
        };
        if name.contains(':') {
            format!("[{name}]:{}", listening.port())
        } else {
            format!("{name}:{}", listening.port())
        }
    }

    /// The variables in which a secret setting may have been given.
    pub(crate) fn secret_variables() -> Vec<String> {
        let secrets = keys::all().map(|key| key.name).filter(|name| is_secret_name(name));
        let secrets = secrets.chain(["zk_digest", "lite_zk_digest", "event_trace_rdb_url", "mesos_url"]);
        secrets.flat_map(|name| [name.to_owned(), keys::variable(name)]).collect()
    }
}

/// Whether the name, without a port, can only mean this machine.
pub(crate) fn is_local_host(name: &str) -> bool {
    address(name).is_ok_and(|ip| ip.is_loopback())
}

struct Values(BTreeMap<&'static str, Value>);

impl Values {
    fn text(&self, key: &str) -> Option<String> {
        self.0.get(key).map(|value| value.text.clone())
    }

    fn read<'a, T, E: Display>(
        &'a self,
        key: &str,
        parse: impl FnOnce(&'a str) -> Result<T, E>,
    ) -> anyhow::Result<Option<T>> {
        let parse = |value: &'a Value| {
            parse(&value.text).map_err(|problem| anyhow!("{key} (in {}): {problem}", value.origin))
        };
        self.0.get(key).map(parse).transpose()
    }
}

/// The settings that decide what `belfry simulate` does. It reads no file and no variable, and refuses all others.
pub(crate) fn read_for_replay(overrides: &[String]) -> anyhow::Result<(QueuePolicy, u64)> {
    let values = Values(sources::read_overrides(overrides)?);
    if let Some(key) = values.0.keys().find(|key| !key.starts_with("queue_")) {
        bail!("{key}: has no effect on a replay; only queue_order and queue_max_wait do");
    }
    read_queue(&values)
}

fn read_queue(values: &Values) -> anyhow::Result<(QueuePolicy, u64)> {
    let policy = values.read("queue_order", parse::choice)?.unwrap_or_default();
    Ok((policy, values.read("queue_max_wait", second_or_more)?.unwrap_or(24 * 3_600_000)))
}

fn read_local_agent(
    values: &Values,
    wanted: bool,
    private_paths: &[std::path::PathBuf],
) -> anyhow::Result<Option<LocalAssignment>> {
    let path = |key| anyhow::Ok(values.read(key, parse::path)?.map(|path| path.display().to_string()));
    let allowed_users = values.read("agent_allow_users", parse::users)?.unwrap_or_default();
    let allows_another = |user: &String| is_other_user(user) == Ok(true);
    let assignment = LocalAssignment {
        cpu_milli: values.read("agent_cpu", |text| amount(text, cpu_to_milli))?,
        memory_mb: values.read("agent_memory_mb", |text| amount(text, memory_to_mb))?,
        // Other agents look the user up on their own machines.
        other_user: wanted
            && (values.read("user", is_other_user)?.unwrap_or(false)
                || allowed_users.iter().any(allows_another)),
        allowed_users,
        allowed_mounts: values.read("agent_allow_mounts", parse::mounts)?.unwrap_or_default(),
        private_paths: private_paths
            .iter()
            .flat_map(std::path::absolute)
            .map(|path| path.display().to_string())
            .collect(),
        ports: values
            .read("agent_ports", |text| belfry_common::ports::parse_range(text).map(|_| text.to_owned()))?,
        image_cache_mb: values.read("agent_image_cache_mb", |text| amount(text, memory_to_mb))?,
        work_dir: path("agent_work_dir")?,
        cgroups: values.read("agent_cgroups", switch)?.unwrap_or(true),
        labels: values.read("agent_labels", labels)?.unwrap_or_default(),
        devices: values.read("agent_resources", parse::devices)?.unwrap_or_default(),
        ca_file: path("tls_ca")?,
        ..Default::default()
    };
    Ok(wanted.then_some(assignment))
}

fn read_tls(values: &Values) -> anyhow::Result<Option<TlsFiles>> {
    let path = |key| values.read(key, parse::path);
    match (path("tls_cert")?, path("tls_key")?, path("tls_ca")?) {
        (Some(certificate), Some(key), authority) => Ok(Some(TlsFiles { certificate, key, authority })),
        (None, None, None) => Ok(None),
        (Some(_), None, _) => bail!("tls_key: must be set with tls_cert"),
        (None, ..) => bail!("tls_cert: must be set with tls_key or tls_ca"),
    }
}
