//! Sending the results of a burst of short attempts together. Each message alone would wake the leader.

use std::time::{Duration, Instant};

use belfry_common::id::AttemptId;
use belfry_common::proto::{AttemptState, agent_message};

use super::Agent;

/// A result waits only if the last ones were sent less than this long ago, and only until then.
const HOLD_FOR: Duration = Duration::from_millis(4);
/// Results wait only while there are more than this many young attempts for each, so the machine stays busy.
const YOUNG_FOR_EACH: usize = 3;
/// Bounds the search for young attempts, and so the size of a batch.
const NEWEST_COUNTED: usize = 64;

#[derive(Default)]
pub(super) struct UnsentResults {
    attempts: Vec<AttemptId>,
    hold_until: Option<Instant>,
}

impl UnsentResults {
    pub fn add(&mut self, attempt: AttemptId) {
        self.attempts.push(attempt);
    }

    /// `None` if no result waits.
    pub fn time_left(&self) -> Option<Duration> {
        let left = |until: Instant| until.saturating_duration_since(Instant::now());
        (!self.attempts.is_empty()).then(|| self.hold_until.map_or(Duration::ZERO, left))
    }
}

impl Agent {
    pub(super) fn send_results_if_due(&mut self) {
        let Some(time_left) = self.unsent_results.time_left() else { return };
        // A young attempt is still `starting`: it has not begun, or has run for less than 100 ms.
        let newest = self.attempts.values().rev().take(NEWEST_COUNTED);
        let young = newest.filter(|attempt| attempt.report.state() == AttemptState::Starting).count();
        if !time_left.is_zero() && young > YOUNG_FOR_EACH * self.unsent_results.attempts.len() {
            return;
        }
        self.unsent_results.hold_until = Some(Instant::now() + HOLD_FOR);
        for id in std::mem::take(&mut self.unsent_results.attempts) {
            // After a reconnection it may have been sent and acknowledged already.
            if let Some(attempt) = self.attempts.get(&id) {
                self.send(agent_message::Kind::Report(attempt.report.clone()));
            }
        }
    }
}
