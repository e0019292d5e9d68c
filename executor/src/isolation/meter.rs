//! What one attempt uses, worked out from samples of its processes and from the kernel's own peak.
//!
//! Memory means what the kernel cannot drop, so not the page cache. The kernel's peak includes that, and samples miss
//! short spikes, so each corrects the other.

use std::time::Duration;

use belfry_common::proto::Usage;
use tokio::sync::watch;
use tokio::time::Instant;

const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// The memory of an attempt's processes at one moment, in bytes.
#[derive(Clone, Copy, Default)]
pub(super) struct MemorySample {
    pub used: u64,
    pub cache: u64,
}

pub struct Meter {
    began: Instant,
    /// What a warm worker's earlier attempts had come to.
    cpu_before_ms: u64,
    kernel_peak_before: u64,
    most: MemorySample,
    usage: watch::Sender<Usage>,
}

impl Meter {
    pub(super) fn new(cpu_before_ms: u64, kernel_peak_before: u64) -> Self {
        Self {
            began: Instant::now(),
            cpu_before_ms,
            kernel_peak_before,
            most: MemorySample::default(),
            usage: watch::Sender::default(),
        }
    }

    pub fn usage(&self) -> Usage {
        *self.usage.borrow()
    }

    pub fn subscribe(&self) -> watch::Receiver<Usage> {
        self.usage.subscribe()
    }

    /// Until the next sample. It grows with the attempt's age.
    pub(super) fn pause(&self) -> Duration {
        (self.began.elapsed() / 8).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
    }

    pub(super) fn note_cpu(&mut self, total_ms: u64) {
        self.raise(Usage { cpu_ms: total_ms.saturating_sub(self.cpu_before_ms), peak_memory_mb: 0 });
    }

    pub(super) fn note_memory(&mut self, sample: MemorySample) {
        self.most =
            MemorySample { used: self.most.used.max(sample.used), cache: self.most.cache.max(sample.cache) };
        self.raise_peak(sample.used);
    }

    /// `bound` is what no spike can have passed.
    pub(super) fn note_kernel_peak(&mut self, peak: u64, bound: u64) {
        if peak > self.kernel_peak_before {
            self.raise_peak(peak.saturating_sub(self.most.cache).min(bound));
        }
    }

    fn raise_peak(&mut self, bytes: u64) {
        self.raise(Usage { cpu_ms: 0, peak_memory_mb: bytes.div_ceil(1 << 20).max(1) });
    }

    fn raise(&mut self, to: Usage) {
        let known = self.usage();
        self.usage.send_replace(Usage {
            cpu_ms: known.cpu_ms.max(to.cpu_ms),
            peak_memory_mb: known.peak_memory_mb.max(to.peak_memory_mb),
        });
    }
}

impl Default for Meter {
    fn default() -> Self {
        Self::new(0, 0)
    }
}
