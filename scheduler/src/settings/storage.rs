//! The settings that choose the election, the store and the history.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use belfry_common::net::{zookeeper_namespace, zookeeper_servers};
use belfry_connect::zookeeper_tls::ZooKeeperTls;
use belfry_sdk::lite::RegistryConfig;

use super::Values;
use super::parse::{positive, second_or_more};
use crate::core::StoreLimit;
use crate::storage::SecretKeys;
use crate::storage::{ElectionBackend, StateStore, Storage};
use crate::zookeeper::Ensemble;
use belfry_connect::sql::Database;

pub(super) fn read_storage(
    values: &Values,
    environment: &BTreeMap<String, String>,
) -> anyhow::Result<Storage> {
    let (username, password) =
        (values.text("event_trace_rdb_username"), values.text("event_trace_rdb_password"));
    let database = values.read("event_trace_rdb_url", |url| Database::parse(url, username, password))?;
    let election = read_election(values, database.as_ref())?;
    let usual_state = match election {
        None => StateStore::Sqlite,
        Some(ElectionBackend::ZooKeeper(_)) => StateStore::ZooKeeper,
        Some(ElectionBackend::Sql { .. }) => StateStore::Sql,
    };
    let state = values.read("state_store", |text| match (text.to_lowercase().as_str(), &election) {
        ("sqlite" | "zookeeper", Some(ElectionBackend::Sql { .. })) => {
            Err("must be sql with election=sql".to_owned())
        }
        ("sqlite", Some(_)) => Err("a cluster cannot share sqlite; use zookeeper or sql".to_owned()),
        ("zookeeper", None) => Err("zookeeper needs zk_servers".to_owned()),
        ("sql", _) if database.is_none() => Err("sql needs event_trace_rdb_url".to_owned()),
        ("sqlite", _) => Ok(StateStore::Sqlite),
        ("zookeeper", _) => Ok(StateStore::ZooKeeper),
        ("sql", _) => Ok(StateStore::Sql),
        _ => Err(format!("'{text}' is not one of sqlite, zookeeper, sql")),
    })?;
    let data_dir = match values.read("data_dir", super::parse::path)? {
        Some(path) => path,
        None => {
            let base = belfry_common::user_data_folder(|name| environment.get(name).cloned());
            base.context("data_dir: must be set, because HOME is not")?.join("belfry")
        }
    };
    let read_keys = |text: &str| SecretKeys::read(&key_files(text)?).map_err(|error| format!("{error:#}"));
    Ok(Storage {
        secret_keys: values.read("secrets_key_file", read_keys)?.unwrap_or_default(),
        data_dir,
        state: state.unwrap_or(usual_state),
        election,
        database,
    })
}

fn read_election(values: &Values, database: Option<&Database>) -> anyhow::Result<Option<ElectionBackend>> {
    let ensemble = read_ensemble(values)?;
    let given_timeout = values.read("election_timeout", second_or_more)?.map(Duration::from_millis);
    let timeout = given_timeout.unwrap_or(ensemble.session_timeout);
    let in_zookeeper = (!ensemble.servers.is_empty())
        .then_some(ElectionBackend::ZooKeeper(Ensemble { session_timeout: timeout, ..ensemble }));
    let in_sql = database.map(|database| ElectionBackend::Sql { database: database.clone(), timeout });
    let chosen = values.read("election", |text| match text.to_lowercase().as_str() {
        "zookeeper" => in_zookeeper.clone().ok_or("zookeeper needs zk_servers".to_owned()),
        "sql" => in_sql.ok_or("sql needs event_trace_rdb_url".to_owned()),
        _ => Err(format!("'{text}' is not one of zookeeper, sql")),
    })?;
    let election = chosen.or(in_zookeeper);
    ensure!(
        election.is_some() || given_timeout.is_none(),
        "election_timeout: a single scheduler has no election; set election=sql or zk_servers"
    );
    Ok(election)
}

pub(super) fn read_store_limit(values: &Values, store: StateStore) -> anyhow::Result<StoreLimit> {
    let (of_zookeeper, of_others) =
        (values.read("zk_max_mb", positive)?, values.read("store_max_mb", positive)?);
    let (setting, mib) = match store {
        StateStore::ZooKeeper if of_others.is_some() => {
            bail!("store_max_mb: the store is in ZooKeeper, whose limit is zk_max_mb")
        }
        StateStore::ZooKeeper => ("zk_max_mb", of_zookeeper.unwrap_or(256)),
        StateStore::Sqlite | StateStore::Sql => ("store_max_mb", of_others.unwrap_or(2048)),
    };
    Ok(StoreLimit { bytes: (mib as usize) << 20, setting })
}

pub(super) fn read_ensemble(values: &Values) -> anyhow::Result<Ensemble> {
    Ok(Ensemble {
        servers: values.read("zk_servers", zookeeper_servers)?.unwrap_or_default(),
        namespace: values
            .read("zk_namespace", zookeeper_namespace)?
            .unwrap_or_else(|| "elasticjob-cloud".to_owned()),
        digest: values.read("zk_digest", digest)?,
        tls: read_zookeeper_tls(values)?,
        session_timeout: Duration::from_millis(
            values.read("zk_session_timeout", second_or_more)?.unwrap_or(4000),
        ),
    })
}

fn read_zookeeper_tls(values: &Values) -> anyhow::Result<Option<ZooKeeperTls>> {
    let path = |key| values.read(key, super::parse::path);
    let tls = match (path("zk_tls_ca")?, path("zk_tls_cert")?, path("zk_tls_key")?) {
        (None, None, None) => return Ok(None),
        (None, ..) => bail!("zk_tls_ca: must be set with zk_tls_cert or zk_tls_key"),
        (_, Some(_), None) => bail!("zk_tls_key: must be set with zk_tls_cert"),
        (_, None, Some(_)) => bail!("zk_tls_cert: must be set with zk_tls_key"),
        (Some(authority), certificate, key) => ZooKeeperTls { authority, identity: certificate.zip(key) },
    };
    ZooKeeperTls { identity: None, ..tls.clone() }.options().context("zk_tls_ca")?;
    tls.options().context("zk_tls_cert, zk_tls_key")?;
    Ok(Some(tls))
}

/// The cluster's digest and TLS files are only for the cluster's own ZooKeeper.
pub(super) fn read_lite_registry(values: &Values) -> anyhow::Result<Option<RegistryConfig>> {
    let mut ensemble = read_ensemble(values)?;
    if let Some(servers) = values.read("lite_zk_servers", zookeeper_servers)? {
        ensemble = Ensemble { servers, digest: None, tls: None, ..ensemble };
    }
    ensemble.digest = values.read("lite_zk_digest", digest)?.or(ensemble.digest);
    Ok((!ensemble.servers.is_empty()).then(|| ensemble.lite_registry()))
}

fn digest(text: &str) -> Result<String, &'static str> {
    if text.contains(':') { Ok(text.to_owned()) } else { Err("must be USER:PASSWORD") }
}

pub(super) fn key_files(text: &str) -> Result<Vec<std::path::PathBuf>, String> {
    text.split(',').map(|path| super::parse::path(path.trim())).collect()
}
