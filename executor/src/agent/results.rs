//! The results that no leader has acknowledged, in one file that is only appended to.
//!
//! It is a row of length-delimited reports. One whose state is not final withdraws its attempt's earlier one.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use belfry_common::id::AttemptId;
use belfry_common::proto::Report;
use prost::Message;

/// How much of the file may be of no more use while results wait, and while none does.
const SLACK_BYTES: u64 = 8 << 20;
const IDLE_SLACK_BYTES: u64 = 16 << 10;

pub(super) struct Results {
    path: PathBuf,
    state: Mutex<State>,
}

struct State {
    file: File,
    length: u64,
    /// The size of each that waits, and their sum.
    waiting: HashMap<u64, u64>,
    waiting_bytes: u64,
}

impl Results {
    pub fn open(path: PathBuf) -> io::Result<Self> {
        let bytes = fs::read(&path).unwrap_or_default();
        let (reports, length) = read_reports(&bytes);
        let file = open_file(&path)?;
        file.set_len(length)?;
        let state = State::of(file, length, &reports);
        Ok(Self { path, state: state.into() })
    }

    pub fn all(&self) -> Vec<Report> {
        read_reports(&fs::read(&self.path).unwrap_or_default()).0
    }

    /// Survives a crash of the agent; `sync` makes it survive one of the machine.
    pub fn keep(&self, report: &Report) {
        let mut state = self.state();
        match state.append(report) {
            Ok(size) => {
                state.waiting_bytes =
                    state.waiting_bytes + size - state.waiting.insert(report.attempt_id, size).unwrap_or(0)
            }
            Err(error) => tracing::warn!("cannot keep a result on disk, so a crash would lose it: {error}"),
        }
    }

    /// For when no leader is there to store them.
    pub fn sync(&self) {
        for path in self.path.ancestors().take(2) {
            let _ = File::open(path).and_then(|file| file.sync_all());
        }
    }

    /// If this fails, a later agent only reports it once more.
    pub fn forget(&self, attempt: AttemptId) {
        let mut state = self.state();
        let Some(size) = state.waiting.remove(&attempt.0) else { return };
        state.waiting_bytes -= size;
        let _ = state.append(&Report { attempt_id: attempt.0, ..Report::default() });
        if state.waiting.is_empty() && state.length > IDLE_SLACK_BYTES && state.file.set_len(0).is_ok() {
            state.length = 0;
        }
        if state.length > 2 * state.waiting_bytes + SLACK_BYTES
            && let Ok(compact) = self.rewrite(&state)
        {
            *state = compact;
        }
    }

    fn rewrite(&self, state: &State) -> io::Result<State> {
        let (mut reports, draft) = (read_reports(&fs::read(&self.path)?).0, self.path.with_extension("new"));
        reports.retain(|report| state.waiting.contains_key(&report.attempt_id));
        let bytes: Vec<_> = reports.iter().flat_map(Message::encode_length_delimited_to_vec).collect();
        let mut file = open_file(&draft)?;
        file.set_len(0).and_then(|()| file.write_all(&bytes))?;
        // It takes the place of results that may have been synced.
        file.sync_data()?;
        fs::rename(draft, &self.path)?;
        Ok(State::of(file, bytes.len() as u64, &reports))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn of(file: File, length: u64, reports: &[Report]) -> Self {
        let waiting: HashMap<_, _> =
            reports.iter().map(|report| (report.attempt_id, report.encoded_len() as u64)).collect();
        Self { file, length, waiting_bytes: waiting.values().sum(), waiting }
    }

    fn append(&mut self, report: &Report) -> io::Result<u64> {
        let bytes = report.encode_length_delimited_to_vec();
        if let Err(error) = self.file.write_all_at(&bytes, self.length) {
            let _ = self.file.set_len(self.length);
            return Err(error);
        }
        self.length += bytes.len() as u64;
        Ok(bytes.len() as u64)
    }
}

fn open_file(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(false).mode(0o600).open(path)
}

/// Those that wait, and the length of the part that can be read. A power cut can leave the end short.
fn read_reports(bytes: &[u8]) -> (Vec<Report>, u64) {
    let (mut reports, mut rest, mut length) = (BTreeMap::new(), bytes, 0);
    while let Some(report) =
        Report::decode_length_delimited(&mut rest).ok().filter(|report| report.attempt_id != 0)
    {
        length = bytes.len() - rest.len();
        reports.insert(report.attempt_id, report);
    }
    (reports.into_values().filter(|report| report.state().is_final()).collect(), length as u64)
}

#[cfg(test)]
mod tests {
    use belfry_common::proto::{AttemptState, LogTail};

    use super::*;

    fn ended(attempt_id: u64) -> Report {
        let tail = Some(LogTail { data: vec![7; 60_000], offset: 0 });
        Report { attempt_id, state: AttemptState::Succeeded.into(), tail, ..Report::default() }
    }

    #[test]
    fn what_waits_outlasts_rewriting_and_a_torn_end() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("results");
        let results = Results::open(path.clone()).unwrap();
        for id in 1..=400 {
            results.keep(&ended(id));
            if id % 150 != 1 {
                results.forget(AttemptId(id));
            }
        }
        assert!(path.metadata().unwrap().len() < SLACK_BYTES + (1 << 20));
        results.keep(&ended(500));
        open_file(&path).unwrap().set_len(path.metadata().unwrap().len() - 9).unwrap();

        let results = Results::open(path.clone()).unwrap();
        results.keep(&ended(501));
        assert!(results.all() == [1, 151, 301, 501].map(ended));
        for id in [1, 151, 301, 501] {
            results.forget(AttemptId(id));
        }
        assert_eq!(path.metadata().unwrap().len(), 0);
    }
}
