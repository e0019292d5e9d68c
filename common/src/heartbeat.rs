//! What an agent derives from the time between its heartbeats, which the leader lengthens in a large fleet.

use std::time::Duration;

/// Fleets of up to 5,000 agents have no longer interval.
const SHORT_INTERVAL: Duration = Duration::from_secs(1);

/// For how long the leader may be silent before the agent looks for another.
pub fn silence_limit(interval: Duration) -> Duration {
    2 * interval.max(SHORT_INTERVAL)
}

/// Agents that have lost their leader wait for a random part of this, so that the next one is not swamped.
pub fn reconnect_spread(interval: Duration) -> Duration {
    interval.saturating_sub(SHORT_INTERVAL) * 3 / 2
}
