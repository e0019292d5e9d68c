//! How each replica of a service with `update` stands.

use std::collections::BTreeMap;

use belfry_common::id::{AttemptId, JobUid};
use belfry_common::proto::{AttemptRecord, ShardRecord};

use crate::core::Core;
use crate::core::placement::fleet::Requirements;

#[derive(Clone, Copy, Default)]
pub(super) struct Replica {
    pub item: u32,
    /// Of its next attempt.
    pub version: u64,
    pub due: u64,
    /// Its current attempt is in the endpoints, and healthy.
    pub is_serving: bool,
    /// That has been so for `minHealthy`, and its agent is connected.
    pub is_settled: bool,
    pub is_leaving: bool,
    /// Its current attempt began while the job was exclusive, whatever its version says.
    pub has_lease: bool,
    /// Its agent is draining, or no longer a match.
    pub is_misplaced: bool,
    /// An earlier attempt that still lives.
    pub detached: Option<AttemptId>,
    /// That one serves in its place.
    pub is_covered: bool,
}

impl Replica {
    /// Whether it counts against `maxUnavailable`.
    pub fn is_down(&self) -> bool {
        !self.is_settled && !self.is_covered
    }

    pub fn is_outdated(&self) -> bool {
        self.version != self.due
    }
}

impl Core {
    /// One for each shard that the job is to have. It also notes since when each attempt has been healthy.
    pub(super) fn survey(&mut self, uid: JobUid) -> Vec<Replica> {
        let (spec, now, fleet) = (self.catalog[uid].spec(), self.tx.monotonic_ms(), self.placement.fleet());
        let shards = self.service_run(uid).map_or(&[][..], |run| &self.runs[run].records.shards);
        let known = self.rollouts.clocks.get(&uid).map(|clocks| &clocks.healthy_since);
        let is_connected = |attempt: &AttemptRecord| fleet.link_of(&attempt.agent).is_some();
        let (mut replicas, mut healthy_since, mut needs) = (Vec::new(), BTreeMap::new(), BTreeMap::new());
        let untried = ShardRecord::default();
        for item in 0..spec.shard_count {
            let shard = shards.get(item as usize).map_or(&untried, |shard| shard);
            let version = self.version_of_replica(uid, item).expect("the service has versions");
            let detached = shard.detached_attempts().next();
            let mut replica = Replica {
                item,
                version: version.number,
                due: self.due_version(uid, item).map_or(version.number, |due| due.number),
                detached: detached.map(|attempt| AttemptId(attempt.id)),
                is_covered: detached.is_some_and(|attempt| attempt.is_serving() && is_connected(attempt)),
                ..Replica::default()
            };
            if let Some(attempt) = shard.current_attempt() {
                let needs = needs.entry(version.number).or_insert_with(|| self.needs_of(version.spec()));
                let agent = fleet.find(&attempt.agent);
                replica.is_misplaced = agent
                    .is_some_and(|agent| !fleet.serves(agent, Requirements::of_job(version.spec(), needs)));
                replica.is_leaving = attempt.leaving.is_some();
                replica.has_lease = attempt.lease_ms.is_some();
                replica.is_serving = attempt.is_serving();
                if replica.is_serving {
                    let since =
                        known.and_then(|known| known.get(&AttemptId(attempt.id))).copied().unwrap_or(now);
                    healthy_since.insert(AttemptId(attempt.id), since);
                    replica.is_settled = now >= since + spec.min_healthy_ms() && is_connected(attempt);
                }
            }
            replicas.push(replica);
        }
        self.rollouts.clocks.entry(uid).or_default().healthy_since = healthy_since;
        replicas
    }
}
