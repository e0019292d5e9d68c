//! What a scheduler says of itself in either election, and how it takes up each outcome.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use belfry_common::proto::Candidate;
use sha2::{Digest, Sha256};

use super::leadership::LeadershipWatch;

pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(100);
pub(super) const WITHDRAW_LIMIT: Duration = Duration::from_millis(500);
pub(super) const LOST_PLACE: &str =
    "this scheduler was silent for too long, and lost its place in the election";
pub(super) const CANNOT_WRITE: &str = "this scheduler cannot write the store, so it lets another try";

pub(super) struct Candidacy {
    /// The same for each process on this `data_dir`, so that a place which an earlier one left is recognised.
    pub id: String,
    pub timeout: Duration,
    pub leadership: LeadershipWatch,
    url: String,
    terms: u64,
}

impl Candidacy {
    pub fn new(
        url: String,
        data_dir: &Path,
        timeout: Duration,
        leadership: LeadershipWatch,
    ) -> anyhow::Result<Self> {
        let folder = data_dir.metadata()?;
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let digest = Sha256::digest(format!("{boot} {} {} {url}", folder.dev(), folder.ino()));
        let id = digest[..8].iter().map(|byte| format!("{byte:02x}")).collect();
        Ok(Self { id, timeout, leadership, url, terms: 0 })
    }

    pub fn describe(&self, epoch: Option<u64>) -> Candidate {
        Candidate { url: self.url.clone(), epoch, timeout_ms: self.timeout.as_millis() as u64 }
    }

    /// Begins a term, unless one is under way.
    pub fn lead(&mut self) {
        self.terms += 1;
        self.leadership.update(|current| {
            current.term.get_or_insert(self.terms);
            current.leader = None;
            current.obstacle = None;
        });
    }

    pub fn follow(&self, leader: Candidate) {
        if self.leadership.read(|current| {
            current.obstacle.is_some() || current.leader.as_ref().is_none_or(|known| known.url != leader.url)
        }) {
            tracing::info!("standing by for the leader at {}", leader.url);
        }
        self.leadership.update(|current| {
            current.end_term();
            current.leader = Some(leader);
            current.obstacle = None;
        });
    }

    pub fn step_aside(&self, why: String) {
        if self.leadership.read(|current| current.obstacle.as_ref() != Some(&why)) {
            tracing::warn!("not leading: {why}");
        }
        self.leadership.update(|current| {
            current.end_term();
            current.obstacle = Some(why);
        });
    }

    pub fn list_schedulers(&self, mut urls: Vec<String>) {
        urls.sort();
        self.leadership.update(|current| current.schedulers = urls);
    }
}
