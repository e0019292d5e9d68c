//! The counters of one cgroup. Their files are kept open, since opening one costs more than reading it.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::meter::MemorySample;

/// So little is not worth telling apart from the page cache, or from an earlier attempt's peak.
pub(super) const NEGLIGIBLE_BYTES: u64 = 4 << 20;

#[derive(Default)]
pub(super) struct Gauges {
    v2: bool,
    events: Option<File>,
    charged: Option<File>,
    /// Missing in v2 before Linux 5.19.
    peak: Option<File>,
    stat: Option<File>,
    cpu: Option<File>,
    /// What the attempts before this one took.
    cpu_before_micros: u64,
}

impl Gauges {
    /// `cpu` is the folder that accounts for CPU time, if there is one.
    pub fn open(v2: bool, memory: &Path, cpu: Option<&Path>) -> Self {
        let [events, charged, peak, cpu_file] = match v2 {
            true => ["memory.events", "memory.current", "memory.peak", "cpu.stat"],
            false => {
                ["memory.oom_control", "memory.usage_in_bytes", "memory.max_usage_in_bytes", "cpuacct.usage"]
            }
        };
        let open = |name| File::open(memory.join(name)).ok();
        Self {
            v2,
            events: open(events),
            charged: open(charged),
            peak: File::options().read(true).write(true).open(memory.join(peak)).ok().or_else(|| open(peak)),
            stat: open("memory.stat"),
            cpu: cpu.and_then(|folder| File::open(folder.join(cpu_file)).ok()),
            cpu_before_micros: 0,
        }
    }

    pub fn had_oom_kill(&self) -> bool {
        field(&read(&self.events), "oom_kill") > 0
    }

    /// With the page cache, as is the peak.
    pub fn charged_bytes(&self) -> Option<u64> {
        read(&self.charged).trim().parse().ok()
    }

    pub fn peak_bytes(&self) -> Option<u64> {
        read(&self.peak).trim().parse().ok()
    }

    /// Has the peak begin at what is charged now. In v2 that works from Linux 6.12.
    pub fn reset_peak(&self) {
        if let Some(peak) = &self.peak {
            let _ = peak.write_at(b"0", 0);
        }
    }

    pub fn memory(&self) -> MemorySample {
        let charged = self.charged_bytes().unwrap_or(0);
        if charged <= NEGLIGIBLE_BYTES {
            return MemorySample { used: charged, cache: 0 };
        }
        let (stat, names) =
            (read(&self.stat), if self.v2 { ["anon", "shmem"] } else { ["total_rss", "total_shmem"] });
        let used = names.iter().map(|name| field(&stat, name)).sum();
        MemorySample { used, cache: charged.saturating_sub(used) }
    }

    pub fn cpu_ms(&self) -> Option<u64> {
        Some(self.cpu_micros()?.saturating_sub(self.cpu_before_micros).div_ceil(1000))
    }

    /// For a cgroup that is to be used again.
    pub fn reset_cpu(&mut self) {
        self.cpu_before_micros = self.cpu_micros().unwrap_or(0);
    }

    fn cpu_micros(&self) -> Option<u64> {
        self.cpu.as_ref()?;
        let text = read(&self.cpu);
        if self.v2 { Some(field(&text, "usage_usec")) } else { Some(text.trim().parse::<u64>().ok()? / 1000) }
    }
}

/// Empty if it cannot be read.
fn read(file: &Option<File>) -> String {
    let mut bytes = [0; 4096];
    let length = file.as_ref().and_then(|file| file.read_at(&mut bytes, 0).ok()).unwrap_or(0);
    String::from_utf8_lossy(&bytes[..length]).into_owned()
}

/// The number on the line that begins with this name, or 0.
fn field(text: &str, name: &str) -> u64 {
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok()).unwrap_or(0)
}
