//! Adding up the counts of minutes.

use crate::proto::MinuteRecord;

impl MinuteRecord {
    /// The two as one stretch of time, with this one's id and start.
    pub fn followed_by(self, later: &Self) -> Self {
        Self {
            attempts_succeeded: self.attempts_succeeded + later.attempts_succeeded,
            attempts_failed: self.attempts_failed + later.attempts_failed,
            runs_succeeded: self.runs_succeeded + later.runs_succeeded,
            runs_failed: self.runs_failed + later.runs_failed,
            times_missed: self.times_missed + later.times_missed,
            lateness_count: self.lateness_count + later.lateness_count,
            lateness_sum_ms: self.lateness_sum_ms + later.lateness_sum_ms,
            lateness_max_ms: self.lateness_max_ms.max(later.lateness_max_ms),
            attempts_running: self.attempts_running.max(later.attempts_running),
            jobs_running: self.jobs_running.max(later.jobs_running),
            cpu_milli_used: self.cpu_milli_used.max(later.cpu_milli_used),
            memory_mb_used: self.memory_mb_used.max(later.memory_mb_used),
            jobs_registered: later.jobs_registered,
            ..self
        }
    }

    /// One for each stretch between two neighbouring `edges`, of minutes that are in order. Where there
    /// is none, nothing ran and the jobs stayed as they were.
    pub fn in_stretches(minutes: &[Self], edges: &[i64]) -> Vec<Self> {
        let stretch = |ends: &[i64]| {
            let [first, end] =
                [ends[0], ends[1]].map(|edge| minutes.partition_point(|minute| minute.start < edge));
            let jobs_registered = minutes[..first].last().map_or(0, |before| before.jobs_registered);
            minutes[first..end]
                .iter()
                .fold(Self { start: ends[0], jobs_registered, ..Self::default() }, Self::followed_by)
        };
        edges.windows(2).map(stretch).collect()
    }
}
