//! Who may lead. The election only chooses; it is the store's epoch that keeps a deposed leader harmless.

mod candidacy;
mod data_dir;
pub mod leadership;
mod process_watch;
mod sql;
mod zookeeper;

use anyhow::ensure;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

pub use data_dir::{DataDirLock, lock_data_dir};
pub use zookeeper::name_store;

use crate::storage::{ElectionBackend, Storage};
use crate::store::CandidateTable;
use candidacy::Candidacy;
use leadership::LeadershipWatch;

pub struct Election {
    stop: oneshot::Sender<()>,
    task: JoinHandle<anyhow::Result<()>>,
}

impl Election {
    /// `None` for a single scheduler. The caller holds the lock on `data_dir`.
    pub fn enter(
        storage: &Storage,
        url: String,
        leadership: LeadershipWatch,
    ) -> anyhow::Result<Option<Self>> {
        let Some(backend) = storage.election.clone() else { return Ok(None) };
        let candidacy = Candidacy::new(url, &storage.data_dir, backend.timeout(), leadership)?;
        let (stop, stopped) = oneshot::channel();
        let task = match backend {
            ElectionBackend::ZooKeeper(ensemble) => {
                tokio::spawn(zookeeper::Runner::new(candidacy, ensemble, storage.state.name()).run(stopped))
            }
            ElectionBackend::Sql { database, .. } => {
                tokio::spawn(sql::Runner::new(candidacy, database).run(stopped))
            }
        };
        Ok(Some(Self { stop, task }))
    }

    /// Completes if the election can never be reached with these settings.
    pub async fn failed(&mut self) -> anyhow::Error {
        match (&mut self.task).await {
            Ok(Ok(())) => std::future::pending().await,
            Ok(Err(error)) => error,
            Err(error) => error.into(),
        }
    }

    /// Lets the next scheduler lead at once.
    pub async fn withdraw(self) {
        drop(self.stop);
        let _ = self.task.await;
    }
}

/// Fails if any scheduler takes part in the election. Blocks.
pub fn ensure_no_candidates(backend: &ElectionBackend, runtime: &Handle) -> anyhow::Result<()> {
    let (is_running, place) = match backend {
        ElectionBackend::ZooKeeper(ensemble) => {
            (runtime.block_on(zookeeper::has_candidates(ensemble))?, format!("/{}", ensemble.namespace))
        }
        ElectionBackend::Sql { database, .. } => {
            let rows = CandidateTable::new(database.clone(), runtime.clone()).rows()?;
            (rows.iter().any(|row| !row.is_expired), format!("the {}", database.describe()))
        }
    };
    ensure!(!is_running, "a scheduler is running on {place}; stop them all first");
    Ok(())
}
