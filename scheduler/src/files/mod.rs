//! The files that shards leave for later steps, each shard's as one archive.
//!
//! Without `files_url` each scheduler keeps a copy in its `data_dir`, and an upload succeeds once all that are live have it.

mod copies;
mod sweep;

use std::collections::BTreeMap;
use std::fs::{DirBuilder, File};
use std::ops::Range;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::body::Bytes;
use belfry_common::app::hexadecimal;
use belfry_common::files::FileKey;
use belfry_common::time::UnixMillis;
use belfry_connect::disk::Reserve;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryStreamExt};
use object_store::aws::AmazonS3Builder;
use object_store::buffered::BufWriter;
use object_store::local::LocalFileSystem;
use object_store::prefix::PrefixStore;
use object_store::{GetOptions, GetResultPayload, ObjectStore, ObjectStoreExt};
use sha2::{Digest, Sha256};
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::io::ReaderStream;
use url::Url;

use crate::artifacts::Artifacts;

const STALL_LIMIT: Duration = Duration::from_secs(30);
/// S3 takes parts of 5 MiB or more, and 10,000 of them.
const PART_BYTES: usize = 8 << 20;
/// Each holds a few parts in memory.
const LARGE_WRITES_AT_ONCE: usize = 4;
const SMALL_BYTES: u64 = 1 << 20;

/// The setting `files_url`.
#[derive(Clone)]
pub enum FilesPlace {
    Folder(PathBuf),
    S3(Url),
}

/// Each key, with when it was stored.
pub type Listing = BTreeMap<String, UnixMillis>;

pub struct Files {
    store: Arc<dyn ObjectStore>,
    /// Set if the store is a folder, so that its disk is not filled.
    folder: Option<File>,
    /// Whether the other schedulers have stores of their own.
    is_copied: bool,
    max_bytes: u64,
    /// It knows the other schedulers.
    cluster: Arc<Artifacts>,
    large_writes: Semaphore,
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("the files are no longer kept; restart the run that made them")]
    Missing,
    #[error("the files are over the limit of {0} MiB (files_max_mb)")]
    TooLarge(u64),
    #[error("the upload {0}")]
    Broken(String),
    #[error("files_url: {0}")]
    Store(String),
    #[error("the scheduler at {0} failed to copy the files: {1}")]
    Peer(String, String),
}

impl FilesPlace {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let problem = "must be a folder, or s3://BUCKET/PREFIX";
        if !text.contains("://") {
            return std::path::absolute(text).map(Self::Folder).map_err(|_| problem);
        }
        match Url::parse(text).map_err(|_| problem)? {
            url if url.scheme() == "file" => url.to_file_path().map(Self::Folder).map_err(|()| problem),
            url if url.scheme() != "s3" || !url.has_host() => Err(problem),
            url if url.query().is_some() || !url.username().is_empty() => Err(
                "takes only a bucket and a prefix; give the rest in AWS_ENDPOINT, AWS_ACCESS_KEY_ID and the like",
            ),
            url => Ok(Self::S3(url)),
        }
    }
}

impl Files {
    pub fn open(
        place: Option<&FilesPlace>,
        data_dir: &Path,
        max_bytes: u64,
        cluster: Arc<Artifacts>,
    ) -> anyhow::Result<Self> {
        let (store, folder): (Arc<dyn ObjectStore>, _) = match place
            .cloned()
            .unwrap_or(FilesPlace::Folder(data_dir.join("files")))
        {
            FilesPlace::Folder(path) => {
                let made = DirBuilder::new().recursive(true).mode(0o700).create(&path);
                made.with_context(|| format!("files_url: cannot create {}", path.display()))?;
                (
                    Arc::new(LocalFileSystem::new_with_prefix(&path)?.with_fsync(true)),
                    Some(File::open(&path)?),
                )
            }
            FilesPlace::S3(url) => {
                // Its default limits a whole download to 30 s.
                let builder = AmazonS3Builder::from_env().with_url(url.as_str());
                let bucket = builder.with_config("timeout".parse()?, "1h").build().context("files_url")?;
                (
                    Arc::new(PrefixStore::new(bucket, object_store::path::Path::from_url_path(url.path())?)),
                    None,
                )
            }
        };
        let large_writes = Semaphore::new(LARGE_WRITES_AT_ONCE);
        Ok(Self { store, folder, is_copied: place.is_none(), max_bytes, cluster, large_writes })
    }

    /// Nothing can be read under the key until all of it is durable. `is_new` is false for a copy, which has no limit.
    pub async fn write<E: std::fmt::Display>(
        &self,
        key: FileKey,
        length: Option<u64>,
        sha256: Option<&str>,
        is_new: bool,
        chunks: impl Stream<Item = Result<Bytes, E>>,
    ) -> Result<(), Failure> {
        let _turn = match length {
            Some(..=SMALL_BYTES) => None,
            _ => self.large_writes.acquire().await.ok(),
        };
        let mut writer =
            BufWriter::with_capacity(self.store.clone(), path_of(key), PART_BYTES).with_max_concurrency(2);
        let copy = async {
            let (mut chunks, mut digest, mut written, mut reserve) =
                (pin!(chunks), Sha256::new(), 0, Reserve::default());
            let stalled = |_| Failure::Broken("stalled for 30 s".into());
            while let Some(chunk) = timeout(STALL_LIMIT, chunks.next()).await.map_err(stalled)? {
                let chunk = chunk.map_err(|error| Failure::Broken(format!("broke off: {error}")))?;
                written += chunk.len() as u64;
                if is_new && written > self.max_bytes {
                    return Err(Failure::TooLarge(self.max_bytes >> 20));
                }
                self.folder
                    .as_ref()
                    .map(|folder| reserve.keep(folder, chunk.len()))
                    .transpose()
                    .map_err(store_failure)?;
                digest.update(&chunk);
                writer.put(chunk).await?;
            }
            match (hexadecimal(&digest.finalize()), sha256) {
                (found, Some(expected)) if found != expected => {
                    Err(Failure::Broken(format!("has the sha256 {found}, not {expected}")))
                }
                _ => Ok(()),
            }
        };
        if let Err(failure) = copy.await {
            let _ = writer.abort().await;
            return Err(failure);
        }
        writer.shutdown().await.map_err(store_failure)
    }

    /// Gives the length and the content.
    pub async fn read(
        &self,
        key: FileKey,
        range: Option<Range<u64>>,
    ) -> Result<(u64, BoxStream<'static, std::io::Result<Bytes>>), Failure> {
        if range.as_ref().is_some_and(Range::is_empty) {
            return Ok((0, stream::empty().boxed()));
        }
        let found = self.store.get_opts(&path_of(key), GetOptions::new().with_range(range)).await?;
        let length = found.range.end - found.range.start;
        let chunks = match found.payload {
            // The library would read 8 KiB at a time, each on another thread.
            GetResultPayload::File(file, _) => {
                let mut file = tokio::fs::File::from_std(file);
                file.seek(std::io::SeekFrom::Start(found.range.start)).await.map_err(store_failure)?;
                ReaderStream::with_capacity(file.take(length), length.clamp(1, 256 << 10) as usize).boxed()
            }
            GetResultPayload::Stream(chunks) => chunks.map_err(Into::into).boxed(),
        };
        Ok((length, chunks))
    }

    /// Leaves out whatever else is in the store.
    pub async fn list(&self) -> Result<Listing, Failure> {
        let found = self
            .store
            .list(None)
            .map_ok(|object| (object.location.to_string(), object.last_modified.timestamp_millis()));
        Ok(found
            .try_filter(|(name, _)| std::future::ready(FileKey::parse(name).is_some()))
            .try_collect()
            .await?)
    }

    pub async fn remove(&self, key: FileKey) -> Result<(), Failure> {
        match self.store.delete(&path_of(key)).await.map_err(Failure::from) {
            Err(Failure::Missing) => Ok(()),
            outcome => outcome,
        }
    }
}

fn path_of(key: FileKey) -> object_store::path::Path {
    key.to_string().into()
}

fn store_failure(error: impl std::fmt::Display) -> Failure {
    Failure::Store(error.to_string())
}

impl From<object_store::Error> for Failure {
    fn from(error: object_store::Error) -> Self {
        match error {
            object_store::Error::NotFound { .. } => Self::Missing,
            other => store_failure(other),
        }
    }
}
