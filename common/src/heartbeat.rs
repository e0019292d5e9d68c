//! How often an agent sends heartbeats, which the leader slows down in a large fleet, and what follows from that.

use std::time::Duration;

const MIN_INTERVAL: Duration = Duration::from_millis(100);
/// Fleets of up to 5,000 agents have no longer interval.
const SHORT_INTERVAL: Duration = Duration::from_secs(1);

/// It outlasts a connection, since the next leader of a large fleet is busy at first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HeartbeatTiming {
    /// From the leader's `Welcome`.
    pub shortest_ms: u64,
    /// From its last answer to a heartbeat.
    pub asked_ms: u64,
    /// Such an agent must reach the next leader before the lease ends, so it never slows down.
    pub holds_lease: bool,
}

impl HeartbeatTiming {
    pub fn interval(self) -> Duration {
        let asked_ms = if self.holds_lease { 0 } else { self.asked_ms };
        Duration::from_millis(asked_ms.max(self.shortest_ms)).max(MIN_INTERVAL)
    }

    /// For its heartbeats. 0 tells the leader that it does not slow down.
    pub fn announced_ms(self) -> u64 {
        if self.holds_lease { 0 } else { self.interval().as_millis() as u64 }
    }

    /// For how long the leader may be silent before the agent looks for another.
    pub fn silence_limit(self) -> Duration {
        2 * self.interval().max(SHORT_INTERVAL)
    }

    /// An agent without a leader waits for a random part of this before each try, so that the next one is not swamped.
    pub fn reconnect_spread(self) -> Duration {
        self.interval().saturating_sub(SHORT_INTERVAL) * 3 / 2
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agent_slows_down_as_it_is_asked_unless_it_holds_a_lease() {
        let times = |asked_ms, holds_lease| {
            let timing = HeartbeatTiming { shortest_ms: 900, asked_ms, holds_lease };
            [timing.interval(), timing.silence_limit(), timing.reconnect_spread()]
                .map(|time| time.as_millis())
        };
        assert_eq!(times(0, false), [900, 2000, 0]);
        assert_eq!(times(10_000, false), [10_000, 20_000, 13_500]);
        assert_eq!(times(10_000, true), [900, 2000, 0]);
    }
}
