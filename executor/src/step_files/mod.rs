//! Files between steps: what a shard leaves goes to the schedulers as one archive, and later steps fetch it from there.

mod archive;
mod transfer;

use std::io::Seek;
use std::path::{Component, Path};

use anyhow::{Context, ensure};
use belfry_common::proto::{InputFiles, OutputFiles, StoredFiles};
use futures_util::{StreamExt, TryStreamExt, stream};
use tempfile::TempDir;
use tokio::sync::watch;

use crate::apps::ArtifactSources;
use crate::files::{blocking, ensure_folder};
use transfer::Schedulers;

const FETCHED_AT_ONCE: usize = 4;

/// Gives a new folder in `scratch` that has `JOB/SHARD/` for each input.
pub async fn fetch(
    inputs: &[InputFiles],
    sources: watch::Receiver<ArtifactSources>,
    scratch: &Path,
) -> anyhow::Result<TempDir> {
    ensure_folder(scratch, 0o700)?;
    let (folder, schedulers) = (TempDir::new_in(scratch)?, Schedulers::new(sources)?);
    ensure_folder(folder.path(), 0o755)?;
    let fetches =
        Vec::from_iter(inputs.iter().map(|input| fetch_one(input, &schedulers, folder.path(), scratch)));
    stream::iter(fetches).buffer_unordered(FETCHED_AT_ONCE).try_collect::<()>().await?;
    Ok(folder)
}

async fn fetch_one(
    input: &InputFiles,
    schedulers: &Schedulers,
    folder: &Path,
    scratch: &Path,
) -> anyhow::Result<()> {
    let fetch = async {
        let is_plain =
            matches!(Vec::from_iter(Path::new(&input.job_name).components())[..], [Component::Normal(_)]);
        ensure!(is_plain, "that name cannot be a folder's");
        let (mut file, of_job) = (schedulers.download(input, scratch).await?, folder.join(&input.job_name));
        let of_shard = of_job.join(input.item.to_string());
        blocking(move || {
            ensure_folder(&of_job, 0o755)?;
            ensure_folder(&of_shard, 0o755)?;
            file.rewind()?;
            archive::unpack(file, &of_shard)
        })
        .await
    };
    fetch
        .await
        .with_context(|| format!("could not get the files of job '{}', shard {}", input.job_name, input.item))
}

/// Stores the folder `name` within the attempt's own. `None` if it holds no file.
pub async fn store(
    (temp_dir, name): (&Path, &'static str),
    is_sandboxed: bool,
    wanted: &OutputFiles,
    sources: watch::Receiver<ArtifactSources>,
    scratch: &Path,
) -> anyhow::Result<Option<StoredFiles>> {
    ensure_folder(scratch, 0o700)?;
    let (mut file, temp_dir, limit) =
        (tempfile::NamedTempFile::new_in(scratch)?, temp_dir.to_owned(), wanted.max_bytes);
    let packed = blocking(move || {
        archive::pack(&temp_dir, name, is_sandboxed, limit, file.as_file_mut()).map(|packed| (packed, file))
    });
    let (packed, file) = packed.await?;
    if packed.count == 0 {
        return Ok(None);
    }
    let stored = StoredFiles { key: wanted.key.clone(), ..packed };
    Schedulers::new(sources)?.upload(&stored, file.path()).await?;
    Ok(Some(stored))
}
