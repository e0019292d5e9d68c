//! `belfry restore`: a backup into whichever store and history the settings name.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use belfry_common::proto::{Record, backup_item, record::Kind};
use prost::Message;
use tokio::runtime::Handle;

use super::{Contents, file, shut_out_schedulers, upload_of, wall_micros};
use crate::artifacts::{ArtifactStore, Draft};
use crate::core::{ArchiveBatch, Core, Key, Now, RunWithShards, Write};
use crate::election::name_store;
use crate::history::History;
use crate::settings::Settings;
use crate::store::random_id;

const ARCHIVED_AT_ONCE: usize = 1000;
const ARCHIVED_BYTES_AT_ONCE: usize = 16 << 20;

#[derive(Clone, Copy)]
pub struct RestoreOptions {
    /// Replace the apps and jobs that are there.
    pub replace: bool,
    /// Do not start paused.
    pub resume: bool,
}

/// The whole file is checked before anything is written, and the store changes last, in one commit.
pub fn restore(
    settings: &Settings,
    path: &Path,
    options: RestoreOptions,
    runtime: &Handle,
) -> anyhow::Result<Contents> {
    let mut records = Vec::from_iter((!options.resume).then_some(Record { kind: Some(Kind::Paused(true)) }));
    let contents = file::read(path, |item| {
        if let backup_item::Kind::Record(record) = item {
            records.extend(for_new_cluster(record));
        }
        Ok(())
    })?;
    for record in &mut records {
        settings.storage.secret_keys.open(record)?;
    }
    Core::load(settings.core.clone(), Now::default(), records.clone())
        .with_context(|| format!("{} cannot be used", path.display()))?;

    let _lock = shut_out_schedulers(&settings.storage, runtime)?;
    let (mut store, history) = settings.storage.open(runtime)?;
    let is_work = |record: &Record| matches!(record.kind, Some(Kind::App(_) | Kind::Job(_) | Kind::Run(_)));
    ensure!(
        options.replace || !store.load()?.iter().any(is_work),
        "{} is not empty; add --replace to discard its apps, jobs and unfinished runs",
        settings.storage.describe_store()
    );
    let epoch = store.begin_epoch(wall_micros())?;
    restore_history(path, &*history, epoch)?;
    let uploads = ArtifactStore::in_data_dir(&settings.storage.data_dir);
    restore_uploads(path, &uploads)?;
    let lacking = records.iter().filter_map(upload_of).filter(|(_, sha256)| uploads.find(sha256).is_none());
    for app in BTreeSet::from_iter(lacking.map(|(app, _)| app)) {
        tracing::warn!(
            "the backup lacks the upload of app '{app}'; deploy it again, unless a scheduler still has it"
        );
    }
    let old = store.load()?;
    for record in &mut records {
        settings.storage.secret_keys.seal(record);
    }
    let mut changes: BTreeMap<_, _> = old.iter().filter_map(Key::of).map(|key| (key, None)).collect();
    changes.extend(records.into_iter().filter_map(|record| Some((Key::of(&record)?, Some(record)))));
    store.commit(
        epoch,
        &changes.into_iter().map(|(key, record)| Write::of(key, record.as_ref())).collect::<Vec<_>>(),
    )?;
    if !settings.storage.secret_keys.is_empty() {
        store.purge(epoch)?;
    }
    if let Some(ensemble) = settings.storage.ensemble() {
        runtime.block_on(name_store(ensemble, settings.storage.state.name()))?;
    }
    Ok(contents)
}

/// Adds the backup's finished runs to the history, and leaves the store's records as they are.
pub fn restore_history_only(settings: &Settings, path: &Path, runtime: &Handle) -> anyhow::Result<()> {
    file::read(path, |_| Ok(()))?;
    let _lock = shut_out_schedulers(&settings.storage, runtime)?;
    let (mut store, history) = settings.storage.open(runtime)?;
    restore_history(path, &*history, store.begin_epoch(wall_micros())?)
}

/// The keys stay, so that logins and agents go on working.
fn for_new_cluster(mut record: Record) -> Option<Record> {
    match &mut record.kind {
        Some(Kind::Paused(_)) => return None,
        Some(Kind::Identity(identity)) => identity.cluster_id = random_id(),
        // The backup may be moving to a new machine, whose local agent has the old one's name.
        Some(Kind::Agent(agent)) => agent.data_dir_id = 0,
        // An agent may since have finished and forgotten a live attempt, which must then count as lost
        // rather than be sent to it again.
        Some(Kind::Shard(shard)) => {
            for attempt in shard.attempts.iter_mut().filter(|attempt| !attempt.state().is_final()) {
                attempt.incarnation = 0;
            }
        }
        _ => {}
    }
    Some(record)
}

fn restore_history(path: &Path, history: &dyn History, epoch: u64) -> anyhow::Result<()> {
    let empty = || ArchiveBatch { epoch, ..Default::default() };
    let (mut batch, mut bytes) = (empty(), 0);
    file::read(path, |item| {
        match item {
            backup_item::Kind::Run(records) => {
                bytes += records.encoded_len();
                batch.runs.push(Arc::new(RunWithShards::new(
                    records.run.context("a run has no record")?,
                    records.shards,
                )));
            }
            backup_item::Kind::Log(log) => {
                bytes += log.encoded_len();
                batch.logs.push(Arc::new(log));
            }
            backup_item::Kind::Minute(minute) => batch.minutes.push(minute),
            _ => {}
        }
        if batch.runs.len() + batch.logs.len() + batch.minutes.len() >= ARCHIVED_AT_ONCE
            || bytes >= ARCHIVED_BYTES_AT_ONCE
        {
            bytes = 0;
            history.archive(&std::mem::replace(&mut batch, empty()))?;
        }
        Ok(())
    })?;
    history.archive(&batch)
}

/// The leader later gives them to the other schedulers.
fn restore_uploads(path: &Path, store: &ArtifactStore) -> anyhow::Result<()> {
    let mut open: Option<(String, Draft)> = None;
    file::read(path, |item| {
        let backup_item::Kind::Artifact(piece) = item else { return Ok(()) };
        open.take_if(|(digest, _)| *digest != piece.sha256).map(|(_, draft)| draft.finish()).transpose()?;
        let (_, draft) = match &mut open {
            Some(open) => open,
            none => none.insert((piece.sha256, store.begin()?)),
        };
        Ok(draft.write(&piece.data)?)
    })?;
    Ok(open.map_or(Ok(()), |(_, draft)| draft.finish())?)
}
