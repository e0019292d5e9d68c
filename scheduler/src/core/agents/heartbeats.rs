//! How often agents must be heard from. Both times grow with the fleet, so that heartbeats cost the leader no more.

/// Short enough that an agent of release 0.1, which leaves a leader after 2 s of silence, can miss one.
const SHORTEST_INTERVAL_MS: u64 = 900;
const HEARTBEATS_A_SECOND: u64 = 5000;
/// Agents take two intervals to leave a frozen leader, and less than one and a half to spread their return over.
const INTERVALS_IN_A_TIMEOUT: u64 = 4;

/// The setting `agent_timeout`.
#[derive(Clone, Copy, Debug, Default)]
pub struct AgentTimeout {
    pub ms: u64,
    /// `ms` is only the least, since the operator has not set it.
    pub grows: bool,
}

/// The number of agents that both times go by. It follows those that are not lost up at once, and down by at most half in
/// each timeout, so that a connected agent learns of a shorter interval before it is held to it.
#[derive(Clone, Copy, Default)]
pub(in crate::core) struct FleetSize {
    agents: usize,
    since_ms: u64,
}

impl FleetSize {
    pub fn agents(self) -> usize {
        self.agents
    }

    pub fn follow(&mut self, not_lost: usize, now_ms: u64, timeout: AgentTimeout) {
        if not_lost >= self.agents || now_ms >= self.since_ms + timeout.ms_among(self.agents) {
            *self = Self { agents: not_lost.max(self.agents / 2), since_ms: now_ms };
        }
    }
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
    fn the_size_of_a_fleet_that_loses_most_agents_halves_once_in_each_timeout() {
        let (mut size, timeout) = (FleetSize::default(), AgentTimeout { ms: 10_000, grows: true });
        size.follow(50_000, 0, timeout);
        let sizes = [39, 40, 59, 60, 70, 80].map(|second| {
            size.follow(4000, second * 1000, timeout);
            size.agents()
        });
        assert_eq!(sizes, [50_000, 25_000, 25_000, 12_500, 6250, 4000]);
    }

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
