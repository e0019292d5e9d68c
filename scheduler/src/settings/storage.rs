//! The settings that choose the election, the store and the history.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Context;

use super::Values;
use super::parse::{host, port, positive, second_or_more};
use crate::sql::Database;
use crate::storage::{StateStore, Storage};
use crate::zookeeper::Ensemble;

pub(super) fn read_storage(
    values: &Values,
    environment: &BTreeMap<String, String>,
) -> anyhow::Result<Storage> {
    let ensemble = values.read("zk_servers", servers)?;
    let defaults = read_ensemble(values)?;
    let (username, password) =
        (values.text("event_trace_rdb_username"), values.text("event_trace_rdb_password"));
    let database = values.read("event_trace_rdb_url", |url| Database::parse(url, username, password))?;
    let zookeeper = StateStore::ZooKeeper {
        max_bytes: (values.read("zk_max_mb", positive)?.unwrap_or(256) as usize) << 20,
    };
    let state = values.read("state_store", |text| match text.to_lowercase().as_str() {
        "sqlite" if ensemble.is_some() => {
            Err("a cluster cannot share sqlite; use zookeeper or sql".to_owned())
        }
        "zookeeper" if ensemble.is_none() => Err("zookeeper needs zk_servers".to_owned()),
        "sql" if database.is_none() => Err("sql needs event_trace_rdb_url".to_owned()),
        "sqlite" => Ok(StateStore::Sqlite),
        "zookeeper" => Ok(zookeeper),
        "sql" => Ok(StateStore::Sql),
        _ => Err(format!("'{text}' is not one of sqlite, zookeeper, sql")),
    })?;
    let data_dir = match values.read("data_dir", std::path::absolute)? {
        Some(path) => path,
        None => {
            let base = belfry_common::user_data_folder(|name| environment.get(name).cloned());
            base.context("data_dir: must be set, because HOME is not")?.join("belfry")
        }
    };
    Ok(Storage {
        data_dir,
        state: state.unwrap_or(if ensemble.is_some() { zookeeper } else { StateStore::Sqlite }),
        ensemble: ensemble.map(|servers| Ensemble { servers, ..defaults }),
        database,
    })
}

/// Without its servers.
pub(super) fn read_ensemble(values: &Values) -> anyhow::Result<Ensemble> {
    let digest =
        |text: &str| if text.contains(':') { Ok(text.to_owned()) } else { Err("must be USER:PASSWORD") };
    Ok(Ensemble {
        servers: String::new(),
        namespace: values.read("zk_namespace", namespace)?.unwrap_or_else(|| "elasticjob-cloud".to_owned()),
        digest: values.read("zk_digest", digest)?,
        session_timeout: Duration::from_millis(
            values.read("zk_session_timeout", second_or_more)?.unwrap_or(4000),
        ),
    })
}

/// `HOST[:PORT],...[/CHROOT]`, without the spaces that people put after commas.
pub(crate) fn servers(text: &str) -> Result<String, String> {
    let (list, root) = text.split_once('/').unwrap_or((text, ""));
    let server = |written: &str| {
        let (name, number) =
            written.rsplit_once(':').filter(|_| !written.ends_with(']')).unwrap_or((written, "2181"));
        host(name).and(port(number)).map(|number| format!("{name}:{number}"))
    };
    let written = list.split(',').map(str::trim).filter(|written| !written.is_empty());
    let list = written.map(server).collect::<Result<Vec<_>, _>>().ok().filter(|list| !list.is_empty());
    let list = list.ok_or_else(|| format!("'{text}' is not a list such as zk1:2181,zk2:2181"))?.join(",");
    Ok(if root.is_empty() { list } else { format!("{list}/{}", namespace(root)?) })
}

pub(crate) fn namespace(text: &str) -> Result<String, String> {
    let path = text.trim_matches('/');
    match path.split('/').any(|part| matches!(part, "" | "." | "..")) || path.contains(char::is_control) {
        true => Err(format!("'{text}' is not a name for a ZooKeeper node")),
        false => Ok(path.to_owned()),
    }
}
