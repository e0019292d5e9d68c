//! The large parts of launches, fetched once for all the attempts that share them.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use belfry_common::proto::{FetchRequest, Launch, Named, Payload, PayloadKind};
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{OptionsBuilder, Weighter};
use tempfile::{NamedTempFile, TempPath};

use crate::agent::Fetcher;
use crate::files::{blocking, remove_folder};

const CACHED_BYTES: u64 = 64 << 20;

pub struct Payloads {
    pub fetcher: Fetcher,
    folder: PathBuf,
    cache: Cache<Payload, Fetched, ByLength>,
}

/// The inputs that the shards of a run share. Each attempt gets a hard link, since a copy for each of many
/// shards would fill the disk.
pub struct InputsFile {
    path: TempPath,
    length: usize,
}

#[derive(Clone)]
enum Fetched {
    Bytes(Arc<[u8]>),
    File(Arc<InputsFile>),
}

#[derive(Clone)]
struct ByLength;

impl Weighter<Payload, Fetched> for ByLength {
    fn weight(&self, payload: &Payload, fetched: &Fetched) -> u64 {
        let length = match fetched {
            Fetched::Bytes(bytes) => bytes.len(),
            Fetched::File(file) => file.length,
        };
        (payload.key.len() + length) as u64
    }
}

impl InputsFile {
    pub fn path(&self) -> &Path {
        &self.path
    }

    fn write(folder: &Path, json: &[u8]) -> io::Result<Self> {
        let mut file = NamedTempFile::new_in(folder)?;
        file.write_all(json)?;
        file.as_file().set_permissions(Permissions::from_mode(0o444))?;
        Ok(Self { path: file.into_temp_path(), length: json.len() })
    }
}

impl Payloads {
    /// Empties the folder, which must be on the file system of the attempts' own.
    pub fn open(folder: PathBuf) -> io::Result<Self> {
        remove_folder(&folder);
        fs::DirBuilder::new().mode(0o700).create(&folder)?;
        // The limit is divided among the shards, and one payload may take an eighth of it.
        let options = OptionsBuilder::new()
            .shards(1)
            .estimated_items_capacity(64)
            .weight_capacity(CACHED_BYTES)
            .build();
        let options = options.expect("the options are complete");
        let cache = Cache::with_options(options, ByLength, Default::default(), DefaultLifecycle::default());
        Ok(Self { fetcher: Fetcher::default(), folder, cache })
    }

    /// The launch with all that was left out of it, but for large inputs, which are in the file.
    pub async fn complete(&self, launch: &Launch) -> anyhow::Result<(Launch, Option<Arc<InputsFile>>)> {
        let (mut whole, mut inputs) = (Launch { payloads: Vec::new(), ..launch.clone() }, None);
        for payload in &launch.payloads {
            let fetch = self.fetch(launch.attempt_id, payload.kind());
            let fetched = self.cache.get_or_insert_async(payload, fetch).await;
            match fetched.with_context(|| format!("cannot get its {}", payload.kind().name()))? {
                Fetched::Bytes(bytes) => whole.add_payload(payload.kind(), &bytes)?,
                Fetched::File(file) => inputs = Some(file),
            }
        }
        Ok((whole, inputs))
    }

    async fn fetch(&self, attempt_id: u64, kind: PayloadKind) -> anyhow::Result<Fetched> {
        let bytes = self.fetcher.fetch(FetchRequest { attempt_id, kind: kind.into() }).await?;
        if kind != PayloadKind::Inputs {
            return Ok(Fetched::Bytes(bytes.into()));
        }
        let folder = self.folder.clone();
        Ok(Fetched::File(Arc::new(blocking(move || InputsFile::write(&folder, &bytes)).await?)))
    }
}
