//! The lines that an attempt inside an application sends to its run.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex};

use crate::context::lock;

/// What the scheduler keeps of an attempt's log.
const MAX_LOG_BYTES: usize = 64 << 10;

thread_local! {
    static CURRENT: RefCell<Option<LogTail>> = const { RefCell::new(None) };
}

/// Writes to the run of the shard that this thread runs for an [`Instance`](super::Instance), and on other
/// threads to nowhere. Give it to a logger, as in `tracing_subscriber::fmt::layer().with_writer(|| RunLog)`.
#[derive(Clone, Copy, Debug, Default)]
pub struct RunLog;

/// Keeps the end of what is written.
#[derive(Clone, Default)]
pub(super) struct LogTail(Arc<Mutex<VecDeque<u8>>>);

impl io::Write for RunLog {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // A thread that is ending may log after its storage is gone.
        let _ = CURRENT.try_with(|current| current.borrow().as_ref().map(|tail| tail.add(bytes)));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl LogTail {
    pub fn use_on_this_thread(&self) {
        CURRENT.set(Some(self.clone()));
    }

    pub fn add(&self, bytes: &[u8]) {
        let mut kept = lock(&self.0);
        kept.extend(&bytes[bytes.len().saturating_sub(MAX_LOG_BYTES)..]);
        let excess = kept.len().saturating_sub(MAX_LOG_BYTES);
        kept.drain(..excess);
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(lock(&self.0).make_contiguous()).into_owned()
    }
}
