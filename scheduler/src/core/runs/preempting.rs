//! Stopping the attempts that placement has chosen to give way.

use crate::core::Core;
use crate::core::placement::preemption::Preemption;

impl Core {
    /// The cause is stored first, so that under the next leader too the attempt ends as preempted.
    pub(super) fn preempt(&mut self, preemption: Preemption) {
        let Some(&(run, item)) = self.runs.live_attempts.get(&preemption.attempt) else { return };
        // Whoever may see the attempt reads this, and may not be allowed to know of another group's job.
        let own_group = &self.runs[run].records.run.group;
        let other = self
            .job_of(preemption.for_entry.work)
            .filter(|(_, group)| own_group.is_empty() || group == own_group);
        let whom = other.map_or("a job outside its group".to_owned(), |(name, _)| format!("job '{name}'"));
        let why = if preemption.is_outranked {
            "which has a higher priority"
        } else {
            "whose group is far below its share"
        };
        let attempt = self.edit_shard(run, item).attempts.last_mut().expect("it is live");
        attempt.preemption = Some(format!("gave way to {whom}, {why}"));
        self.kill_attempt(run, item);
        self.monitoring.count_preemption(self.runs[run].records.job());
    }
}
