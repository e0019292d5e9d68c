//! Which store, history and election the settings choose, and opening them.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::runtime::Handle;

use crate::history::{History, SqlHistory, SqliteHistory};
pub use crate::store::SecretKeys;
use crate::store::{SqlStore, SqliteStore, Store, Unusable, ZkStore, refuse_beside_candidates};
use crate::zookeeper::Ensemble;
use belfry_connect::sql::Database;

#[derive(Clone)]
pub struct Storage {
    pub data_dir: PathBuf,
    pub state: StateStore,
    /// Set in a cluster.
    pub election: Option<ElectionBackend>,
    /// Without one, the history is SQLite.
    pub database: Option<Database>,
    /// The stores that are opened here give secrets as they are stored. `SealedStore` applies the keys.
    pub secret_keys: SecretKeys,
}

/// Where the schedulers of a cluster choose their leader.
#[derive(Clone)]
pub enum ElectionBackend {
    ZooKeeper(Ensemble),
    Sql { database: Database, timeout: Duration },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StateStore {
    Sqlite,
    ZooKeeper,
    Sql,
}

impl ElectionBackend {
    /// A leader that is silent for this long is replaced.
    pub fn timeout(&self) -> Duration {
        match self {
            Self::ZooKeeper(ensemble) => ensemble.session_timeout,
            Self::Sql { timeout, .. } => *timeout,
        }
    }
}

impl StateStore {
    pub fn name(self) -> &'static str {
        match self {
            Self::Sqlite => "sqlite",
            Self::ZooKeeper => "zookeeper",
            Self::Sql => "sql",
        }
    }
}

impl Storage {
    pub fn is_cluster(&self) -> bool {
        self.election.is_some()
    }

    /// The ZooKeeper that has the election, and perhaps the store.
    pub fn ensemble(&self) -> Option<&Ensemble> {
        if let Some(ElectionBackend::ZooKeeper(ensemble)) = &self.election { Some(ensemble) } else { None }
    }

    pub fn state_file(&self) -> PathBuf {
        self.data_dir.join("state.db")
    }

    pub fn history_file(&self) -> PathBuf {
        self.data_dir.join("history.db")
    }

    /// Blocks. Both files are checked before either is written. A damaged `history.db` is set aside.
    pub fn open(&self, runtime: &Handle) -> anyhow::Result<(Box<dyn Store>, Arc<dyn History>)> {
        if self.database.is_none() {
            SqliteHistory::check(&self.history_file())?;
        }
        let store = self.open_store(runtime)?;
        let Some(database) = &self.database else {
            return Ok((store, Arc::new(SqliteHistory::open_or_replace(&self.history_file())?)));
        };
        let history = SqlHistory::open(database, runtime)?;
        // A database that is down is no reason not to start.
        if !self.elects_in_database()
            && let Err(error) = history.ask(refuse_beside_candidates)
            && error.is::<Unusable>()
        {
            return Err(error);
        }
        Ok((store, Arc::new(history)))
    }

    pub fn elects_in_database(&self) -> bool {
        matches!(self.election, Some(ElectionBackend::Sql { .. }))
    }

    pub fn open_store(&self, runtime: &Handle) -> anyhow::Result<Box<dyn Store>> {
        Ok(match self.state {
            StateStore::Sqlite => Box::new(SqliteStore::open(&self.state_file())?),
            StateStore::ZooKeeper => Box::new(ZkStore::new(
                self.ensemble().cloned().context("zk_servers is not set")?,
                runtime.clone(),
            )),
            StateStore::Sql => {
                let database = self.database.clone().context("event_trace_rdb_url is not set")?;
                let store = SqlStore::open(database, runtime.clone())?;
                Box::new(if self.elects_in_database() { store.for_candidate() } else { store })
            }
        })
    }

    pub fn open_history(&self, runtime: &Handle) -> anyhow::Result<Arc<dyn History>> {
        Ok(match &self.database {
            Some(database) => Arc::new(SqlHistory::open(database, runtime)?),
            None => Arc::new(SqliteHistory::open(&self.history_file())?),
        })
    }

    /// At a clean stop.
    pub fn checkpoint(&self) {
        let state = (self.state == StateStore::Sqlite).then(|| self.state_file());
        let history = self.database.is_none().then(|| self.history_file());
        for file in state.iter().chain(&history) {
            crate::sqlite::checkpoint(file);
        }
    }

    pub fn describe_store(&self) -> String {
        match (self.state, self.ensemble(), &self.database) {
            (StateStore::ZooKeeper, Some(ensemble), _) => {
                format!("ZooKeeper's /{}/belfry", ensemble.namespace)
            }
            (StateStore::Sql, _, Some(database)) => format!("the {}", database.describe()),
            _ => self.state_file().display().to_string(),
        }
    }
}
