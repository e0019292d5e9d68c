//! Moving an archive to or from any scheduler that answers, through a change of leader.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use belfry_common::app::hexadecimal;
use belfry_common::files::{FILES_ROUTE, SHA256_HEADER};
use belfry_common::proto::{InputFiles, StoredFiles};
use belfry_connect::disk::Reserve;
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode, header};
use sha2::{Digest, Sha256};
use tokio::io::AsyncWriteExt;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::io::ReaderStream;

use crate::apps::{ArtifactSources, client};

/// Longer than a change of leader or a restart takes.
const OUTAGE_LIMIT: Duration = Duration::from_secs(120);
const PAUSE: Duration = Duration::from_secs(1);
const PROBE_LIMIT: Duration = Duration::from_secs(5);
const STALL_LIMIT: Duration = Duration::from_secs(60);
/// A scheduler may have to wait for its turn, or copy the archive, before it answers.
const ANSWER_LIMIT: Duration = Duration::from_secs(3600);

pub struct Schedulers {
    client: Client,
    sources: watch::Receiver<ArtifactSources>,
}

/// A failure that another try at the same scheduler would only repeat.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Lasting(String);

impl Schedulers {
    pub fn new(sources: watch::Receiver<ArtifactSources>) -> anyhow::Result<Self> {
        let client = client(Some(&sources.borrow()))?;
        Ok(Self { client, sources })
    }

    pub async fn upload(&self, files: &StoredFiles, path: &Path) -> anyhow::Result<()> {
        let upload = |request: RequestBuilder| async {
            let chunks = ReaderStream::with_capacity(tokio::fs::File::open(path).await?, 256 << 10);
            let request =
                request.header(SHA256_HEADER, &files.sha256).header(header::CONTENT_LENGTH, files.bytes);
            send(request.body(reqwest::Body::wrap_stream(chunks))).await.map(drop)
        };
        self.at_any(Method::PUT, &files.key, upload).await
    }

    /// Gives a file without a name, on the disk of `scratch`.
    pub async fn download(&self, files: &InputFiles, scratch: &Path) -> anyhow::Result<File> {
        let download = |request: RequestBuilder| async {
            let mut response = send(request).await?;
            let mut file = tokio::fs::File::from_std(tempfile::tempfile_in(scratch)?);
            let (mut digest, mut reserve) = (Sha256::new(), Reserve::default());
            while let Some(chunk) = timeout(STALL_LIMIT, response.chunk()).await.context("it stalled")?? {
                reserve.keep(&file, chunk.len()).map_err(|error| Lasting(error.to_string()))?;
                digest.update(&chunk);
                file.write_all(&chunk).await?;
            }
            let is_same = hexadecimal(&digest.finalize()) == files.sha256;
            ensure!(
                is_same,
                Lasting("they are damaged: their checksum is not the one that was stored".into())
            );
            file.flush().await?;
            Ok(file.into_std().await)
        };
        self.at_any(Method::GET, &files.key, download).await
    }

    async fn at_any<T, F: Future<Output = anyhow::Result<T>>>(
        &self,
        method: Method,
        key: &str,
        transfer: impl Fn(RequestBuilder) -> F,
    ) -> anyhow::Result<T> {
        let mut failing_since = None;
        loop {
            let ArtifactSources { urls, token, .. } = self.sources.borrow().clone();
            let mut failures = Vec::new();
            for url in urls {
                // One that hangs must not hold the attempt for as long as a transfer may take.
                let probe = self.client.head(format!("{url}{FILES_ROUTE}")).timeout(PROBE_LIMIT).send().await;
                let request = self
                    .client
                    .request(method.clone(), format!("{url}{FILES_ROUTE}/{key}"))
                    .bearer_auth(&token);
                match probe {
                    Ok(_) => match transfer(request).await {
                        Ok(done) => return Ok(done),
                        Err(error) => failures.insert(0, error),
                    },
                    Err(error) => failures
                        .push(anyhow!("{url} does not answer: {}", belfry_connect::web::cause_of(error))),
                }
            }
            let may_pass = failures.iter().any(|error| !error.is::<Lasting>());
            if !may_pass || failing_since.get_or_insert_with(Instant::now).elapsed() > OUTAGE_LIMIT {
                return Err(failures.into_iter().next().context("no scheduler is known")?);
            }
            sleep(PAUSE).await;
        }
    }
}

async fn send(request: RequestBuilder) -> anyhow::Result<Response> {
    let response = timeout(ANSWER_LIMIT, request.send()).await.context("it took more than an hour")??;
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let detail = belfry_connect::web::detail_of(response).await;
    if matches!(status, StatusCode::NOT_FOUND | StatusCode::PAYLOAD_TOO_LARGE) {
        bail!(Lasting(detail));
    }
    bail!(detail)
}
