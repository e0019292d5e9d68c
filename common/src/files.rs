//! Where the files that a shard leaves for later steps are kept.

use std::fmt;

use crate::id::JobUid;
use crate::time::UnixMillis;

/// Agents and schedulers move the archives below this path.
pub const FILES_ROUTE: &str = "/files";
/// The archive's checksum, on an upload.
pub const SHA256_HEADER: &str = "belfry-sha256";
pub const ENTRIES_LISTED: usize = 20;

/// It names the time and not the run, since a retry keeps the files of the shards that had succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileKey {
    pub job: JobUid,
    pub time: UnixMillis,
    pub attempt: u64,
}

impl FileKey {
    pub fn parse(text: &str) -> Option<Self> {
        let [job, time, attempt] = Vec::from_iter(text.strip_suffix(".tar")?.split('_'))[..] else {
            return None;
        };
        Some(Self {
            job: JobUid(job.parse().ok()?),
            time: time.parse().ok()?,
            attempt: attempt.parse().ok()?,
        })
    }
}

impl fmt::Display for FileKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}_{}_{}.tar", self.job.0, self.time, self.attempt)
    }
}
