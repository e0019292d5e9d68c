//! How often agents must be heard from. Both times grow with the fleet, so that heartbeats cost the leader no more.

/// Short enough that an agent of release 0.1, which leaves a leader after 2 s of silence, can miss one.
const SHORTEST_INTERVAL_MS: u64 = 900;
const HEARTBEATS_A_SECOND: u64 = 5000;
/// Agents take two intervals to leave a frozen leader, and one and a half to spread their return over.
const INTERVALS_IN_A_TIMEOUT: u64 = 4;

/// The setting `agent_timeout`.
#[derive(Clone, Copy, Debug, Default)]
pub struct AgentTimeout {
    pub ms: u64,
    /// `ms` is only the least, since the operator has not set it.
    pub grows: bool,
}

impl AgentTimeout {
    pub const fn fixed(ms: u64) -> Self {
        Self { ms, grows: false }
    }

    pub fn ms_among(self, agents: usize) -> u64 {
        if self.grows {
            self.ms.max(INTERVALS_IN_A_TIMEOUT * affordable_interval_ms(agents))
        } else {
            self.ms
        }
    }

    pub fn heartbeat_ms_among(self, agents: usize) -> u64 {
        let timeout_ms = self.ms_among(agents);
        let shortest = SHORTEST_INTERVAL_MS.min(timeout_ms / 3);
        affordable_interval_ms(agents).min(timeout_ms / INTERVALS_IN_A_TIMEOUT).max(shortest)
    }
}

/// In steps, so that it seldom changes.
fn affordable_interval_ms(agents: usize) -> u64 {
    agents as u64 * 10 / HEARTBEATS_A_SECOND * 100
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_times_grow_with_the_fleet_unless_the_timeout_is_set() {
        let times = |timeout: AgentTimeout| {
            [1, 4500, 10_000, 50_000]
                .map(|agents| (timeout.heartbeat_ms_among(agents), timeout.ms_among(agents)))
        };
        let default = AgentTimeout { ms: 10_000, grows: true };
        assert_eq!(times(default), [(900, 10_000), (900, 10_000), (2000, 10_000), (10_000, 40_000)]);
        assert_eq!(times(AgentTimeout::fixed(10_000)).map(|times| times.0), [900, 900, 2000, 2500]);
        assert_eq!(times(AgentTimeout::fixed(1500)), [(500, 1500), (500, 1500), (500, 1500), (500, 1500)]);
    }
}
