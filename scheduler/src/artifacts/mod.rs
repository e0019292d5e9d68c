//! Apps that were uploaded. They are too large for the store, so every scheduler keeps a copy, and the
//! leader sees to it that each has them all.

mod store;

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use axum::body::Bytes;
use belfry_common::app::{ARTIFACT_ROUTE, artifact_digest, hexadecimal};
use belfry_common::invalid::{Invalid, require};
use belfry_common::proto::AppSpec;
use futures_util::future::join_all;
use futures_util::{Stream, StreamExt};
use reqwest::{Client, Method, RequestBuilder};
use sha2::{Digest, Sha256};
use tokio::sync::Notify;
use tokio::task::block_in_place;
use tokio::time::timeout;
use tokio_util::io::ReaderStream;

pub use store::{ArtifactStore, Draft};

use crate::driver::Driver;
use crate::election::leadership::LeadershipWatch;

const STALL_LIMIT: Duration = Duration::from_secs(30);
pub const TRANSFER_LIMIT: Duration = Duration::from_secs(1800);
const RETRY_AFTER: Duration = Duration::from_secs(10);

pub struct Artifacts {
    pub store: ArtifactStore,
    pub max_bytes: u64,
    pub own_url: String,
    pub leadership: LeadershipWatch,
    /// Set in a cluster.
    pub client: Option<Client>,
    pub changed: Notify,
}

#[derive(Debug, thiserror::Error)]
pub enum Rejection {
    #[error("the upload is over the limit of {0} MiB (app_max_fetched_mb)")]
    TooLarge(u64),
    #[error("the upload {0}")]
    Broken(String),
    #[error("data_dir: cannot store the upload: {0}")]
    Disk(#[from] std::io::Error),
}

impl Artifacts {
    /// Stores it durably, and gives its digest.
    pub async fn receive<E: std::fmt::Display>(
        &self,
        chunks: impl Stream<Item = Result<Bytes, E>>,
        expected: Option<&str>,
    ) -> Result<String, Rejection> {
        let (mut chunks, mut draft, mut length) = (pin!(chunks), block_in_place(|| self.store.begin())?, 0);
        let stalled = |_| Rejection::Broken("stalled for 30 s".into());
        while let Some(chunk) = timeout(STALL_LIMIT, chunks.next()).await.map_err(stalled)? {
            let chunk = chunk.map_err(|error| Rejection::Broken(format!("broke off: {error}")))?;
            length += chunk.len() as u64;
            if length > self.max_bytes {
                return Err(Rejection::TooLarge(self.max_bytes >> 20));
            }
            block_in_place(|| draft.write(&chunk))?;
        }
        match (draft.digest(), expected) {
            _ if length == 0 => Err(Rejection::Broken("is empty; send the app as the body".into())),
            (digest, Some(expected)) if digest != expected => {
                Err(Rejection::Broken(format!("has the sha256 {digest}, not {expected}")))
            }
            (digest, _) => Ok(block_in_place(|| draft.finish()).map(|()| digest)?),
        }
    }

    /// For an app that is about to be published.
    pub fn check(&self, app: &AppSpec) -> Result<(), Invalid> {
        let Some(digest) = artifact_digest(&app.url) else { return Ok(()) };
        self.changed.notify_one();
        require(
            self.store.find(digest).is_some(),
            "appURL",
            "names an upload that is not here; deploy the app again",
        )
    }

    /// Returns once every live scheduler has it.
    pub async fn spread(&self, digest: &str) -> anyhow::Result<()> {
        let give = async |peer: String| {
            let gone = self.leadership.until(|current| (!current.schedulers.contains(&peer)).then_some(()));
            tokio::select! {
                given = self.give(&peer, digest) => given.with_context(|| format!("the scheduler at {peer} did not take the upload")),
                () = gone => Ok(()),
            }
        };
        join_all(self.peers().into_iter().map(give)).await.into_iter().collect()
    }

    /// While this scheduler leads, brings each that joins up to date, and has all forget what is unused.
    pub async fn keep(self: Arc<Self>, driver: Driver) {
        let part =
            |current: &crate::election::leadership::Leadership| (current.epoch, current.schedulers.clone());
        let mut complaint = String::new();
        loop {
            let known = self.leadership.read(part);
            let in_use = match known.0 {
                Some(_) => driver.read(|core| core.artifacts_in_use()).await.ok(),
                None => None,
            };
            let failure = match &in_use {
                Some(in_use) => self.level(in_use).await.err().map(|error| format!("{error:#}")),
                None => None,
            };
            if let Some(failure) = failure.as_ref().filter(|failure| **failure != complaint) {
                tracing::warn!("not every scheduler has every uploaded app: {failure}");
            }
            complaint = failure.unwrap_or_default();
            tokio::select! {
                _ = self.leadership.until_changed(&known, part) => {}
                () = self.changed.notified() => {}
                () = tokio::time::sleep(RETRY_AFTER), if !complaint.is_empty() => {}
            }
        }
    }

    async fn level(&self, in_use: &BTreeSet<String>) -> anyhow::Result<()> {
        let mut outcome = Ok(());
        for digest in in_use {
            outcome = outcome.and(async { self.obtain(digest).await.and(self.spread(digest).await) }.await);
        }
        block_in_place(|| self.store.sweep(in_use));
        // One that misses this is told the next time.
        for peer in self.peers() {
            let _ =
                self.request(Method::POST, &peer, "sweep")?.json(in_use).timeout(STALL_LIMIT).send().await;
        }
        outcome
    }

    async fn obtain(&self, digest: &str) -> anyhow::Result<()> {
        for peer in self.peers().iter().take_while(|_| self.store.find(digest).is_none()) {
            let answer = timeout(STALL_LIMIT, self.request(Method::GET, peer, digest)?.send()).await;
            if let Some(answer) = answer.ok().and_then(|answer| answer.ok()?.error_for_status().ok()) {
                let _ = self.receive(answer.bytes_stream(), Some(digest)).await;
            }
        }
        self.store
            .find(digest)
            .map(drop)
            .with_context(|| format!("none that is live has {digest}; deploy its app again"))
    }

    async fn give(&self, peer: &str, digest: &str) -> anyhow::Result<()> {
        let root_cause = |error: reqwest::Error| anyhow!("{}", belfry_connect::web::cause_of(error));
        let asked = self.request(Method::HEAD, peer, digest)?.timeout(STALL_LIMIT).send().await;
        if asked.map_err(root_cause)?.status().is_success() {
            return Ok(());
        }
        let file = tokio::fs::File::open(self.store.find(digest).context("it is not here")?).await?;
        let body = reqwest::Body::wrap_stream(ReaderStream::with_capacity(file, 256 << 10));
        let sent = self.request(Method::PUT, peer, digest)?.body(body).timeout(TRANSFER_LIMIT).send().await;
        let answer = sent.map_err(root_cause)?;
        ensure!(answer.status().is_success(), "{}", belfry_connect::web::detail_of(answer).await);
        Ok(())
    }

    /// What schedulers show one another. Agents, who know only the join token, cannot store an upload.
    pub fn peer_token(&self) -> Option<String> {
        let key = self.leadership.read(|current| Some(current.identity.as_ref()?.signing_key.clone()))?;
        Some(hexadecimal(&Sha256::new().chain_update(key).chain_update("artifacts").finalize()))
    }

    pub fn peers(&self) -> Vec<String> {
        self.leadership
            .read(|current| current.schedulers.iter().filter(|url| **url != self.own_url).cloned().collect())
    }

    fn request(&self, method: Method, peer: &str, name: &str) -> anyhow::Result<RequestBuilder> {
        self.request_to_peer(method, &format!("{peer}{ARTIFACT_ROUTE}/{name}"))
    }

    pub fn request_to_peer(&self, method: Method, url: &str) -> anyhow::Result<RequestBuilder> {
        let (client, token) = self.client.as_ref().zip(self.peer_token()).context("this is not a cluster")?;
        Ok(client.request(method, url).bearer_auth(token))
    }
}
