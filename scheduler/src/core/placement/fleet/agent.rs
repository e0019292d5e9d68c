//! One agent, as the core knows it.

use std::collections::{BTreeMap, BTreeSet};

use belfry_common::capability::{may_have_anywhere, wider_than};
use belfry_common::id::{AttemptId, JobUid};
use belfry_common::labels::{Labels, NAME_LABEL};
use belfry_common::proto::{AgentRecord, Demand, JobSpec, TaskKind};
use belfry_common::resources::Resources;
use belfry_common::time::UnixMillis;

use belfry_common::uses::Uses;

use super::LiveAttempt;
use super::pools::{PoolId, Rank};
use crate::core::LinkId;
use crate::core::placement::capacity::{Allocated, Capacity, Offer};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::core) enum Presence {
    Ready(LinkId),
    /// Still reports, but takes no more work.
    Leaving(LinkId),
    /// Not connected, but not yet silent for `agent_timeout`.
    #[default]
    Away,
    /// Since this time.
    Lost(UnixMillis),
}

#[derive(Clone, Default)]
pub(in crate::core) struct Agent {
    pub name: String,
    pub data_dir_id: u64,
    pub incarnation: u64,
    pub local: bool,
    pub autoscaled: bool,
    pub labels: Labels,
    /// If any, it takes only their work.
    pub reserved_for: BTreeSet<String>,
    /// From its `Hello`. Empty until then, and for an agent that does not say. Numbers, since a newer agent
    /// may list only kinds that this build does not know.
    pub task_kinds: Vec<i32>,
    pub capabilities: BTreeSet<String>,
    pub isolation: String,
    pub isolation_note: Option<String>,
    pub attempts: BTreeMap<AttemptId, LiveAttempt>,
    pub slots: BTreeSet<(JobUid, u32)>,
    /// The attempts of services that a drain is stopping.
    pub moving: BTreeSet<AttemptId>,
    /// When it last joined or had capacity given back, on the monotonic clock.
    pub busy_at_ms: u64,
    pub heard_at_ms: u64,
    /// The store names it, and it has not joined this leader yet.
    pub is_awaited: bool,
    pub offer_state: Option<OfferState>,
    pub(super) pools: Vec<PoolId>,
    pub(super) has_freed: bool,
    pub(super) presence: Presence,
    /// An operator has said that it must take no more work.
    pub(super) drained: bool,
    pub(super) total: Resources,
    pub(super) devices: Uses,
    pub(super) used: Allocated,
    /// The part of `used` that daemons hold, which no waiting will free.
    pub(super) held: Allocated,
    /// Superseded attempts that still take capacity until they have been killed.
    pub(super) superseded_attempts: BTreeMap<AttemptId, Resources>,
}

/// An agent whose capacity is not the scheduler's to keep: it can be taken only while an offer is open.
#[derive(Clone, Default)]
pub(in crate::core) struct OfferState {
    /// What its provider calls it.
    pub id: String,
    /// What was left of the last one.
    pub offer: Offer,
    pub is_open: bool,
}

/// What an agent must be able to do for some work.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(in crate::core) struct Needs {
    pub task_kind: TaskKind,
    pub capabilities: Vec<String>,
}

/// What work asks of an agent, apart from free capacity.
#[derive(Clone, Copy)]
pub(in crate::core) struct Requirements<'a> {
    pub constraints: &'a Labels,
    pub group: &'a str,
    pub needs: &'a Needs,
    pub uses: &'a Uses,
}

impl<'a> Requirements<'a> {
    pub fn of_job(spec: &'a JobSpec, needs: &'a Needs) -> Self {
        Self { constraints: &spec.constraints, group: &spec.group, needs, uses: &spec.uses }
    }
}

impl Agent {
    /// A copy, for a loop that may end some of them.
    pub fn attempt_ids(&self) -> Vec<AttemptId> {
        self.attempts.keys().copied().collect()
    }

    pub fn presence(&self) -> Presence {
        self.presence
    }

    pub fn link(&self) -> Option<LinkId> {
        match self.presence {
            Presence::Ready(link) | Presence::Leaving(link) => Some(link),
            Presence::Away | Presence::Lost(_) => None,
        }
    }

    pub fn is_ready(&self) -> bool {
        matches!(self.presence, Presence::Ready(_)) && !self.drained
    }

    pub fn could_be_returned(&self) -> bool {
        self.autoscaled && self.attempts.is_empty() && self.slots.is_empty()
    }

    pub fn is_drained(&self) -> bool {
        self.drained
    }

    pub fn is_lost(&self) -> bool {
        matches!(self.presence, Presence::Lost(_))
    }

    /// Ready, or expected back at any moment.
    pub fn is_in_service(&self) -> bool {
        matches!(self.presence, Presence::Ready(_) | Presence::Away) && !self.drained
    }

    pub(super) fn suits(&self, constraints: &Labels, group: &str, needs: &Needs) -> bool {
        self.meets(constraints)
            && (self.reserved_for.is_empty() || self.reserved_for.contains(group))
            && self.can_execute(needs.task_kind)
            && needs.capabilities.iter().all(|capability| self.has(capability))
    }

    /// An offer-based agent says nothing of its machine. Its provider fails a launch that the executor cannot run.
    pub fn has(&self, capability: &str) -> bool {
        self.capabilities.contains(capability)
            || wider_than(capability).any(|wider| self.capabilities.contains(&wider))
            || self.offer_state.is_some() && may_have_anywhere(capability)
    }

    /// An agent without a label `agent` has its name as that.
    pub fn label(&self, key: &str) -> Option<&String> {
        self.labels.get(key).or((key == NAME_LABEL).then_some(&self.name))
    }

    pub fn meets(&self, constraints: &Labels) -> bool {
        constraints.iter().all(|(key, value)| self.label(key) == Some(value))
    }

    pub fn can_execute(&self, kind: TaskKind) -> bool {
        match kind {
            // Release 0.1 has these two, and its agents list no kinds.
            TaskKind::Process | TaskKind::Http => {
                self.task_kinds.is_empty() || self.task_kinds.contains(&kind.into())
            }
        }
    }

    /// Whether a shard would fit if nothing else were there.
    pub fn is_large_enough(&self, demand: &Demand) -> bool {
        self.capacity_beside(&Allocated::default(), demand).shards() > 0
    }

    pub fn devices(&self) -> &Uses {
        &self.devices
    }

    pub fn free_devices(&self) -> Uses {
        let free =
            |(name, count): (&String, &u32)| (name.clone(), count.saturating_sub(self.used.amount_of(name)));
        self.devices.iter().map(free).collect()
    }

    /// What its attempts and slots take, without the superseded attempts, which are being killed.
    pub fn allocated(&self) -> Allocated {
        let mut allocated = self.used.clone();
        for size in self.superseded_attempts.values() {
            allocated.resources -= *size;
        }
        allocated
    }

    /// What daemons hold.
    pub fn held(&self) -> &Allocated {
        &self.held
    }

    pub fn to_record(&self) -> AgentRecord {
        AgentRecord {
            name: self.name.clone(),
            labels: self.labels.clone(),
            cpu_milli: self.total.cpu_milli,
            memory_mb: self.total.memory_mb,
            drained: self.drained,
            devices: self.devices.clone(),
            capabilities: self.capabilities.iter().cloned().collect(),
            data_dir_id: self.data_dir_id,
            provider_id: self.offer_state.as_ref().map(|offer_state| offer_state.id.clone()),
            lost_at: if let Presence::Lost(since) = self.presence { Some(since) } else { None },
        }
    }

    pub fn total(&self) -> Resources {
        self.total
    }

    pub fn free(&self) -> Resources {
        self.offer_state
            .as_ref()
            .map_or(self.total.saturating_sub(self.used.resources), |offer_state| offer_state.offer.resources)
    }

    pub fn pools(&self) -> &[PoolId] {
        &self.pools
    }

    pub(super) fn rank(&self) -> Option<Rank> {
        self.is_ready()
            .then(|| Rank { free: self.free(), size: self.total.saturating_sub(self.held.resources) })
    }

    pub fn is_overbooked(&self) -> bool {
        let lacks_devices = || self.devices.iter().any(|(name, count)| self.used.amount_of(name) > *count);
        self.offer_state.is_none() && (!self.total.covers(self.used.resources) || lacks_devices())
    }

    pub fn capacity_now(&self, demand: &Demand) -> Capacity {
        match &self.offer_state {
            Some(offer_state) => offer_state.offer.capacity(demand),
            None => self.capacity_beside(&self.used, demand),
        }
    }

    /// Whether its capacity may be taken at this moment.
    pub fn is_offering(&self) -> bool {
        self.offer_state.as_ref().is_none_or(|offer_state| offer_state.is_open)
    }

    /// The capacity once every transient attempt has ended.
    pub fn capacity_when_empty(&self, demand: &Demand) -> Capacity {
        self.capacity_beside(&self.held, demand)
    }

    /// The capacity that it would have if only this were allocated.
    pub fn capacity_beside(&self, allocated: &Allocated, demand: &Demand) -> Capacity {
        match &self.offer_state {
            Some(offer_state) => allocated
                .as_offer(self.total, &self.devices, offer_state.offer.least_per_app)
                .capacity(demand),
            None => allocated.capacity(self.total, &self.devices, demand),
        }
    }
}
