//! Copying archives between schedulers that each have their own store.

use belfry_common::files::{FILES_ROUTE, FileKey, SHA256_HEADER};
use futures_util::future::join_all;
use object_store::ObjectStoreExt;
use reqwest::{Method, RequestBuilder, Response, header};

use super::{Failure, Files, Listing, path_of};

impl Files {
    /// Returns once every live scheduler has it.
    pub async fn spread(&self, key: FileKey, sha256: Option<&str>) -> Result<(), Failure> {
        let peers = self.peers();
        join_all(peers.iter().map(|peer| self.while_live(peer, self.give(peer, key, sha256))))
            .await
            .into_iter()
            .collect()
    }

    /// If this scheduler lacks it. Whether that worked shows when it is read.
    pub async fn obtain(&self, key: FileKey) {
        for peer in self.peers() {
            if self.store.head(&path_of(key)).await.is_ok() {
                return;
            }
            let _ = self.while_live(&peer, self.take(&peer, key)).await;
        }
    }

    pub(super) fn peers(&self) -> Vec<String> {
        if self.is_copied { self.cluster.peers() } else { Vec::new() }
    }

    /// A scheduler that hangs loses its session, which ends the wait.
    pub(super) async fn while_live<T: Default>(
        &self,
        peer: &String,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        tokio::select! {
            outcome = work => outcome,
            () = self.cluster.leadership.until(|current| (!current.schedulers.contains(peer)).then_some(())) => Ok(T::default()),
        }
    }

    pub(super) async fn give(&self, peer: &str, key: FileKey, sha256: Option<&str>) -> Result<(), Failure> {
        let (length, chunks) = self.read(key, None).await?;
        let fill = |request: RequestBuilder| {
            let request =
                sha256.into_iter().fold(request, |request, digest| request.header(SHA256_HEADER, digest));
            request.header(header::CONTENT_LENGTH, length).body(reqwest::Body::wrap_stream(chunks))
        };
        self.ask(Method::PUT, peer, Some(key), fill).await.map(drop)
    }

    pub(super) async fn list_of(&self, peer: &str) -> Result<Listing, Failure> {
        let answer = self.ask(Method::GET, peer, None, |request| request).await?;
        answer.json().await.map_err(|error| Failure::Peer(peer.to_owned(), error.to_string()))
    }

    pub(super) async fn remove_from(&self, peer: &str, key: FileKey) -> Result<(), Failure> {
        self.ask(Method::DELETE, peer, Some(key), |request| request).await.map(drop)
    }

    async fn take(&self, peer: &str, key: FileKey) -> Result<(), Failure> {
        let answer = self.ask(Method::GET, peer, Some(key), |request| request).await?;
        self.write(key, answer.content_length(), None, false, answer.bytes_stream()).await
    }

    async fn ask(
        &self,
        method: Method,
        peer: &str,
        key: Option<FileKey>,
        fill: impl FnOnce(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response, Failure> {
        let failure = |problem: String| Failure::Peer(peer.to_owned(), problem);
        let url = format!("{peer}{FILES_ROUTE}{}", key.map_or(String::new(), |key| format!("/{key}")));
        let request =
            self.cluster.request_to_peer(method, &url).map_err(|error| failure(error.to_string()))?;
        let answer = fill(request)
            .send()
            .await
            .map_err(|error| failure(belfry_connect::web::cause_of(error).to_string()))?;
        if answer.status().is_success() {
            return Ok(answer);
        }
        Err(failure(belfry_connect::web::detail_of(answer).await))
    }
}
