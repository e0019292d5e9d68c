//! A process's output on its way to the log of whichever attempt it is serving.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use belfry_common::proto::Progress;
use tokio::net::unix::pipe;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::progress::ProgressScanner;
use super::redaction::Redactor;
use crate::logs::Log;

/// Output can still arrive after the last process has ended only if one escaped its process scope.
const TIMEOUT: Duration = Duration::from_secs(1);
const CHUNK_BYTES: usize = 64 << 10;
/// As much as a pipe can be made to hold.
const MAX_CHUNKS_WAITING: usize = 16;

pub(super) struct Output {
    shared: Arc<Shared>,
    /// Begins with the first attempt, so that none of that one's output is cut.
    copying: Option<JoinHandle<()>>,
}

struct Shared {
    pipe: pipe::Receiver,
    sink: Mutex<Sink>,
    progress: watch::Sender<Option<Progress>>,
}

#[derive(Default)]
struct Sink {
    log: Option<Arc<Log>>,
    /// The end of what a worker has printed between attempts, for the next one's log.
    held: Vec<u8>,
    scanner: ProgressScanner,
    redactor: Option<Redactor>,
    has_warned: bool,
}

impl Output {
    pub fn new(output: OwnedFd, redactor: Option<Redactor>) -> io::Result<Self> {
        let pipe = pipe::Receiver::from_owned_fd(output)?;
        let sink = Mutex::new(Sink { redactor, ..Sink::default() });
        Ok(Self { shared: Shared { pipe, sink, progress: watch::Sender::new(None) }.into(), copying: None })
    }

    /// Gives the attempt's progress as it changes.
    pub fn begin(&mut self, log: Arc<Log>) -> watch::Receiver<Option<Progress>> {
        let mut sink = self.shared.sink();
        let held = std::mem::take(&mut sink.held);
        sink.log = Some(log);
        if !held.is_empty() {
            sink.write(&held);
        }
        self.shared.progress.send_replace(None);
        self.copying.get_or_insert_with(|| tokio::spawn(self.shared.clone().copy()));
        self.shared.progress.subscribe()
    }

    pub fn set_progress(&self, mut progress: Progress) {
        if let Some(redactor) = &self.shared.sink().redactor {
            progress.text = redactor.mask_text(&progress.text);
        }
        self.shared.progress.send_replace(Some(progress));
    }

    /// For a process that goes on. What it has printed so far belongs to the attempt that ends.
    pub fn pause(&self) {
        let _ = (0..MAX_CHUNKS_WAITING).all(|_| self.shared.move_chunk().is_ok_and(|length| length > 0));
        let mut sink = self.shared.sink();
        sink.flush();
        sink.log = None;
    }

    /// Once its processes are gone.
    pub async fn finish(&mut self) {
        if let Some(mut copying) = self.copying.take()
            && tokio::time::timeout(TIMEOUT, &mut copying).await.is_err()
        {
            copying.abort();
        }
        self.shared.sink().flush();
    }
}

impl Shared {
    /// Reads to the end even if the log cannot be written, so that a full disk does not block the job.
    async fn copy(self: Arc<Self>) {
        while self.pipe.readable().await.is_ok() {
            match self.pipe.try_io(|| self.move_chunk()) {
                Ok(1..) => tokio::task::consume_budget().await,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Ok(0) | Err(_) => return,
            }
        }
    }

    /// Under the lock from the read on, so that two callers cannot swap chunks.
    fn move_chunk(&self) -> io::Result<usize> {
        let (mut sink, mut chunk) = (self.sink(), Vec::with_capacity(CHUNK_BYTES));
        let length = rustix::io::retry_on_intr(|| {
            rustix::io::read(&self.pipe, rustix::buffer::spare_capacity(&mut chunk))
        })?;
        if let Some(redactor) = &mut sink.redactor {
            chunk = if length == 0 { redactor.flush() } else { redactor.pass(&chunk) };
        }
        if !chunk.is_empty() {
            sink.write(&chunk);
        }
        if let Some(newest) = sink.scanner.scan(&chunk) {
            self.progress.send_replace(Some(newest));
        }
        Ok(length)
    }

    fn sink(&self) -> MutexGuard<'_, Sink> {
        self.sink.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Sink {
    fn flush(&mut self) {
        if let Some(rest) = self.redactor.as_mut().map(Redactor::flush).filter(|rest| !rest.is_empty()) {
            self.write(&rest);
        }
    }

    fn write(&mut self, chunk: &[u8]) {
        let Some(log) = &self.log else {
            self.held.extend(chunk);
            self.held.drain(..self.held.len().saturating_sub(CHUNK_BYTES));
            return;
        };
        if let Some(error) =
            log.append(chunk).err().filter(|_| !std::mem::replace(&mut self.has_warned, true))
        {
            tracing::warn!("cannot write an attempt's log, so output is being dropped: {error}");
        }
    }
}
