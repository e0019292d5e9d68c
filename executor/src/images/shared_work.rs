//! Doing a piece of work once for all who ask while it is under way.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, anyhow};
use tokio::sync::watch;

type Outcome<T> = Option<Result<T, String>>;

pub struct SharedWork<K, T>(Arc<Mutex<HashMap<K, watch::Receiver<Outcome<T>>>>>);

impl<K, T> Default for SharedWork<K, T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<K: Clone + Eq + Hash + Send + 'static, T: Clone + Send + Sync + 'static> SharedWork<K, T> {
    /// The work goes on if its callers give up, so that the next one need not begin again.
    pub async fn share(
        &self,
        key: K,
        work: impl Future<Output = anyhow::Result<T>> + Send + 'static,
    ) -> anyhow::Result<T> {
        let begin = || {
            let ((sender, outcome), under_way, key) = (watch::channel(None), self.0.clone(), key.clone());
            tokio::spawn(async move {
                let outcome = tokio::spawn(work).await.unwrap_or_else(|panic| Err(panic.into()));
                under_way.lock().unwrap_or_else(PoisonError::into_inner).remove(&key);
                sender.send_replace(Some(outcome.map_err(|error| format!("{error:#}"))));
            });
            outcome
        };
        let mut outcome = self
            .0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(key.clone())
            .or_insert_with(begin)
            .clone();
        let outcome = outcome.wait_for(Option::is_some).await?.clone();
        outcome.context("the work has no outcome")?.map_err(|problem| anyhow!(problem))
    }
}
