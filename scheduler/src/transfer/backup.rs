//! `belfry backup`: the store as it was at one moment, and the history up to that moment.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use belfry_common::id::RunId;
use belfry_common::proto::{ArchivedRun, ArtifactPiece, LogRecord, backup_item::Kind, record};
use tokio::runtime::Handle;

use super::file::Writer;
use super::{Contents, upload_of};
use crate::artifacts::ArtifactStore;
use crate::history::{DamagedHistory, History};
use crate::settings::Settings;
use crate::storage::StateStore;

const PIECE_BYTES: u64 = 1 << 20;

/// What the store held when it was read. What happened after that would contradict it.
struct Moment {
    last_id: u64,
    /// Whether each was archived.
    stored_runs: HashMap<u64, bool>,
    stored_minutes: BTreeSet<u64>,
}

/// Schedulers may go on running. The store is read first, and a run leaves it only once the history has
/// it, so none is missed.
pub fn backup(settings: &Settings, path: &Path, runtime: &Handle) -> anyhow::Result<Contents> {
    let storage = &settings.storage;
    let empty = || {
        format!("there is nothing in {}; give the settings that the scheduler has", storage.describe_store())
    };
    ensure!(storage.state != StateStore::Sqlite || storage.state_file().exists(), empty());
    let records = storage.open_store(runtime)?.load()?;
    ensure!(!records.is_empty(), empty());
    let cannot_write = || format!("cannot write {}", path.display());
    let mut file = Writer::create(path).with_context(cannot_write)?;
    let (mut last_id, mut stored_runs) = (0, HashMap::new());
    let (mut uploads, mut stored_minutes) = (BTreeMap::new(), BTreeSet::new());
    let mut has_warned = false;
    for mut record in records {
        storage.secret_keys.seal(&mut record);
        if matches!(record.kind, Some(record::Kind::Secret(_)))
            && !has_warned
            && storage.secret_keys.open(&mut record.clone()).is_err()
        {
            has_warned = true;
            tracing::warn!(
                "secrets_key_file does not open the sealed secrets; a restore will need the scheduler's key"
            );
        }
        uploads.extend(upload_of(&record).map(|(app, sha256)| (sha256.to_owned(), app.to_owned())));
        match &record.kind {
            Some(record::Kind::Minute(minute)) => {
                stored_minutes.insert(minute.id);
            }
            Some(record::Kind::Sequence(sequence)) => last_id = *sequence,
            Some(record::Kind::Run(run)) => {
                stored_runs.insert(run.id, run.archived);
            }
            _ => {}
        }
        file.add(Kind::Record(record)).with_context(cannot_write)?;
    }
    if settings.core.history_is_scattered {
        tracing::warn!(
            "each scheduler has its own history, so of the older runs this holds only those in {}",
            storage.data_dir.display()
        );
    }
    if storage.database.is_some() || storage.history_file().exists() {
        let moment = Moment { last_id, stored_runs, stored_minutes };
        let mut add = |item| file.add(item).with_context(cannot_write);
        match storage.open_history(runtime).and_then(|history| copy_history(&*history, &moment, &mut add)) {
            // The store is what cannot be made again, so its backup must not depend on the history.
            Err(error) if error.is::<DamagedHistory>() => {
                tracing::warn!(
                    "{error}; the backup has the store, and lacks some or all of the finished runs"
                );
                keep_earlier_backup(path).with_context(cannot_write)?;
            }
            outcome => outcome?,
        }
    }
    for (sha256, app) in uploads {
        let Some(upload) = ArtifactStore::in_data_dir(&storage.data_dir).find(&sha256) else {
            tracing::warn!(
                "the upload of app '{app}' is left out, since it is not in {}; back up with a scheduler's data_dir",
                storage.data_dir.display()
            );
            continue;
        };
        let (mut upload, mut data) = (File::open(upload)?, Vec::new());
        while (&mut upload).take(PIECE_BYTES).read_to_end(&mut data)? > 0 {
            let piece = ArtifactPiece { sha256: sha256.clone(), data: std::mem::take(&mut data) };
            file.add(Kind::Artifact(piece)).with_context(cannot_write)?;
        }
    }
    file.finish(path).with_context(cannot_write)
}

fn copy_history(
    history: &dyn History,
    moment: &Moment,
    add: &mut impl FnMut(Kind) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let Moment { last_id, stored_runs, stored_minutes } = moment;
    let mut entries = history.runs_after(RunId(0))?;
    while let Some(last) = entries.last().map(|records| records.id()) {
        for records in entries {
            if records.run.id <= *last_id && stored_runs.get(&records.run.id) != Some(&false) {
                let shards = records.shards.into_iter().map(Arc::unwrap_or_clone).collect();
                add(Kind::Run(ArchivedRun { run: Some(records.run), shards }))?;
            }
        }
        entries = history.runs_after(last)?;
    }
    for minute in history.minutes(0)? {
        if minute.id <= *last_id && !stored_minutes.contains(&minute.id) {
            add(Kind::Minute(minute))?;
        }
    }
    let mut after = LogRecord::default();
    while let logs @ [.., last] = &history.logs_after(&after)?[..] {
        after = last.clone();
        for log in logs.iter().filter(|log| log.run_id <= *last_id) {
            add(Kind::Log(log.clone()))?;
        }
    }
    Ok(())
}

/// It may be the last with a whole history. One that has been kept already is older, and stays.
fn keep_earlier_backup(path: &Path) -> std::io::Result<()> {
    let kept = path.with_added_extension("before-damage");
    if path.metadata().is_ok_and(|earlier| earlier.len() > 0) && !kept.exists() {
        std::fs::rename(path, &kept)?;
        tracing::warn!("the earlier backup is kept as {}", kept.display());
    }
    Ok(())
}
