//! The settings that choose the election, the store and the history.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Context;
use belfry_common::net::{zookeeper_namespace, zookeeper_servers};
use belfry_sdk::lite::RegistryConfig;

use super::Values;
use super::parse::{positive, second_or_more};
use crate::core::StoreLimit;
use crate::storage::SecretKeys;
use crate::storage::{StateStore, Storage};
use crate::zookeeper::Ensemble;
use belfry_connect::sql::Database;

pub(super) fn read_storage(
    values: &Values,
    environment: &BTreeMap<String, String>,
) -> anyhow::Result<Storage> {
    let ensemble = values.read("zk_servers", zookeeper_servers)?;
    let defaults = read_ensemble(values)?;
    let (username, password) =
        (values.text("event_trace_rdb_username"), values.text("event_trace_rdb_password"));
    let database = values.read("event_trace_rdb_url", |url| Database::parse(url, username, password))?;

    let state = values.read("state_store", |text| match text.to_lowercase().as_str() {
        "sqlite" if ensemble.is_some() => {
            Err("a cluster cannot share sqlite; use zookeeper or sql".to_owned())
        }
        "zookeeper" if ensemble.is_none() => Err("zookeeper needs zk_servers".to_owned()),
        "sql" if database.is_none() => Err("sql needs event_trace_rdb_url".to_owned()),
        "sqlite" => Ok(StateStore::Sqlite),
        "zookeeper" => Ok(StateStore::ZooKeeper),
        "sql" => Ok(StateStore::Sql),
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
        state: state.unwrap_or(if ensemble.is_some() { StateStore::ZooKeeper } else { StateStore::Sqlite }),
        ensemble: ensemble.map(|servers| Ensemble { servers, ..defaults }),
        database,
    })
}

pub(super) fn read_store_limit(values: &Values, store: StateStore) -> anyhow::Result<StoreLimit> {
    let (of_zookeeper, of_others) =
        (values.read("zk_max_mb", positive)?, values.read("store_max_mb", positive)?);
    let (setting, mib) = match store {
        StateStore::ZooKeeper if of_others.is_some() => {
            anyhow::bail!("store_max_mb: the store is in ZooKeeper, whose limit is zk_max_mb")
        }
        StateStore::ZooKeeper => ("zk_max_mb", of_zookeeper.unwrap_or(256)),
        StateStore::Sqlite | StateStore::Sql => ("store_max_mb", of_others.unwrap_or(2048)),
    };
    Ok(StoreLimit { bytes: (mib as usize) << 20, setting })
}

/// Without its servers.
pub(super) fn read_ensemble(values: &Values) -> anyhow::Result<Ensemble> {
    Ok(Ensemble {
        servers: String::new(),
        namespace: values
            .read("zk_namespace", zookeeper_namespace)?
            .unwrap_or_else(|| "elasticjob-cloud".to_owned()),
        digest: values.read("zk_digest", digest)?,
        session_timeout: Duration::from_millis(
            values.read("zk_session_timeout", second_or_more)?.unwrap_or(4000),
        ),
    })
}

/// The cluster's digest goes only to the cluster's own ZooKeeper.
pub(super) fn read_lite_registry(values: &Values) -> anyhow::Result<Option<RegistryConfig>> {
    let (servers, mut login) = match values.read("lite_zk_servers", zookeeper_servers)? {
        Some(servers) => (Some(servers), None),
        None => (values.read("zk_servers", zookeeper_servers)?, values.read("zk_digest", digest)?),
    };
    login = values.read("lite_zk_digest", digest)?.or(login);
    Ok(servers.map(|servers| {
        // Each call names its own namespace.
        let mut config = RegistryConfig::new(servers, "any");
        config.digest = login;
        config.connection_timeout = Duration::from_secs(3);
        config.max_retries = 1;
        config
    }))
}

fn digest(text: &str) -> Result<String, &'static str> {
    if text.contains(':') { Ok(text.to_owned()) } else { Err("must be USER:PASSWORD") }
}

pub(super) fn key_files(text: &str) -> Result<Vec<std::path::PathBuf>, String> {
    text.split(',').map(|path| super::parse::path(path.trim())).collect()
}
