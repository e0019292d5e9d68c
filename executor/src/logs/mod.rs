//! The logs on this machine, under a total cap.

mod file;

use std::collections::{HashMap, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use belfry_common::id::AttemptId;
use belfry_common::proto::{LogChunk, LogTail, ReadLog};
use tokio::sync::watch;

use crate::files::{attempt_entries, blocking, ensure_folder};
use file::LogFile;

const TAIL_BYTES: u64 = 64 << 10;
const CHUNK_BYTES: u64 = 256 << 10;
const MAX_KEPT_BYTES: u64 = 1 << 30;
/// What a log counts as at least, which also bounds how many there are.
const BLOCK_BYTES: u64 = 4096;
const FOLLOW_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Logs {
    folder: PathBuf,
    /// Of the attempts whose result has not been acknowledged.
    open: HashMap<AttemptId, Arc<Log>>,
    /// Oldest first, with their sizes.
    kept: VecDeque<(SystemTime, AttemptId, u64)>,
    kept_bytes: u64,
    pub retention: Option<Duration>,
}

pub struct Log {
    path: PathBuf,
    /// Made at the first output, and closed when the attempt ends.
    file: Mutex<Option<LogFile>>,
    /// It is known to have no file, which saves looking for one.
    is_blank: AtomicBool,
    has_gaps: AtomicBool,
    /// Whether more may come. Also wakes followers at each write.
    live: watch::Sender<bool>,
}

impl Logs {
    pub fn open(folder: PathBuf) -> io::Result<Self> {
        ensure_folder(&folder, 0o700)?;
        let describe = |(attempt, path): (AttemptId, PathBuf)| {
            let found = path.metadata().ok()?;
            Some((found.modified().ok()?, attempt, found.len().max(BLOCK_BYTES)))
        };
        let mut kept: Vec<_> = attempt_entries(&folder).filter_map(describe).collect();
        kept.sort_unstable();
        let kept_bytes = kept.iter().map(|(_, _, size)| size).sum();
        Ok(Self { folder, open: HashMap::new(), kept: kept.into(), kept_bytes, retention: None })
    }

    pub fn begin(&mut self, attempt: AttemptId) -> Arc<Log> {
        let log = Arc::new(Log::at(&self.path(attempt), true));
        self.open.insert(attempt, log.clone());
        log
    }

    pub fn get(&self, attempt: AttemptId) -> Arc<Log> {
        self.open.get(&attempt).cloned().unwrap_or_else(|| Arc::new(Log::at(&self.path(attempt), false)))
    }

    /// The leader has stored the result. A log that fits in its tail is kept only on request.
    pub fn release(&mut self, attempt: AttemptId, keep_short: bool) {
        let Some(log) = self.open.remove(&attempt) else { return };
        if log.is_blank.load(Ordering::Relaxed) {
            return;
        }
        match LogFile::open(&log.path) {
            Ok(file) if keep_short || file.length() > TAIL_BYTES => {
                let size = file.size_on_disk().max(BLOCK_BYTES);
                self.kept.push_back((SystemTime::now(), attempt, size));
                self.kept_bytes += size;
                self.prune();
            }
            _ => {
                let _ = fs::remove_file(&log.path);
            }
        }
    }

    pub fn time_to_next_expiry(&self) -> Option<Duration> {
        Some(self.retention?.saturating_sub(self.kept.front()?.0.elapsed().unwrap_or_default()))
    }

    pub fn prune(&mut self) {
        while (self.kept_bytes > MAX_KEPT_BYTES || self.time_to_next_expiry() == Some(Duration::ZERO))
            && let Some((_, attempt, size)) = self.kept.pop_front()
        {
            self.kept_bytes -= size;
            let _ = fs::remove_file(self.path(attempt));
        }
    }

    fn path(&self, attempt: AttemptId) -> PathBuf {
        self.folder.join(attempt.to_string())
    }
}

impl Log {
    fn at(path: &Path, live: bool) -> Self {
        Self {
            path: path.to_owned(),
            file: Mutex::new(None),
            is_blank: live.into(),
            has_gaps: false.into(),
            live: watch::Sender::new(live),
        }
    }

    pub fn append(&self, data: &[u8]) -> io::Result<()> {
        let mut file = self.file();
        self.is_blank.store(false, Ordering::Relaxed);
        let written = match &mut *file {
            Some(file) => file.append(data),
            None => LogFile::create(&self.path).and_then(|new| file.insert(new).append(data)),
        };
        if written.is_err() {
            self.has_gaps.store(true, Ordering::Relaxed);
        }
        written?;
        self.live.send_modify(|_| ());
        Ok(())
    }

    /// Ends the log, and gives the part that travels with the result.
    pub fn finish(&self) -> Option<LogTail> {
        let tail = self.with_file(|file| file.read(file.length().saturating_sub(TAIL_BYTES), TAIL_BYTES));
        *self.file() = None;
        self.live.send_replace(false);
        let mut tail = tail.ok().map(|(offset, data)| LogTail { data, offset });
        if self.has_gaps.load(Ordering::Relaxed) {
            tail.get_or_insert_default()
                .data
                .extend(b"\n[belfry: output was dropped, as the agent could not write it to its disk]\n");
        }
        tail
    }

    pub async fn read(self: Arc<Self>, request: ReadLog) -> LogChunk {
        let mut changes = self.live.subscribe();
        let read_now = || {
            let log = self.clone();
            blocking(move || log.chunk(request))
        };
        let chunk = read_now().await;
        if !(request.wait && chunk.live && chunk.data.is_empty()) {
            return chunk;
        }
        let _ = tokio::time::timeout(FOLLOW_TIMEOUT, changes.changed()).await;
        read_now().await
    }

    fn chunk(&self, request: ReadLog) -> LogChunk {
        // Read first, so that a log said to have ended is complete.
        let live = *self.live.borrow();
        let empty = LogChunk { request: request.request, live, ..Default::default() };
        match self.with_file(|file| Ok((file.read(request.offset, CHUNK_BYTES)?, file.length()))) {
            Ok(((offset, data), length)) => LogChunk { offset, data, length, ..empty },
            Err(_) => LogChunk { missing: !live, offset: request.offset, ..empty },
        }
    }

    fn with_file<T>(&self, read: impl FnOnce(&LogFile) -> io::Result<T>) -> io::Result<T> {
        match &*self.file() {
            Some(file) => read(file),
            None if self.is_blank.load(Ordering::Relaxed) => Err(io::ErrorKind::NotFound.into()),
            None => read(&LogFile::open(&self.path)?),
        }
    }

    fn file(&self) -> MutexGuard<'_, Option<LogFile>> {
        self.file.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
