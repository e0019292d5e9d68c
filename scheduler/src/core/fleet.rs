//! The agents and their room: the one place where resources are taken and given back.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::{Index, IndexMut};

use belfry_common::id::{AttemptId, JobUid};
use belfry_common::proto::Demand;
use belfry_common::resources::Resources;

use super::LinkId;
use super::queue::Size;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct AgentId(u64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Presence {
    Ready(LinkId),
    /// Still reports, but takes no more work.
    Leaving(LinkId),
    /// Not connected, but not yet silent for `agent_timeout`.
    #[default]
    Away,
    Lost,
}

#[derive(Default)]
pub(super) struct Agent {
    pub name: String,
    pub incarnation: u64,
    pub local: bool,
    pub isolation: String,
    pub isolation_note: Option<String>,
    pub attempts: BTreeSet<AttemptId>,
    pub slots: BTreeSet<(JobUid, u32)>,
    presence: Presence,
    total: Resources,
    used: Usage,
    /// The part of `used` that daemons hold, which no waiting will free.
    held: Usage,
    /// Superseded attempts that still take room until they have been killed.
    strays: BTreeMap<AttemptId, Resources>,
}

#[derive(Default)]
struct Usage {
    resources: Resources,
    /// Shards by app and by the CPU that the app was charged.
    apps: BTreeMap<String, BTreeMap<u64, u32>>,
}

/// Room on one agent, as a given demand finds it.
#[derive(Clone, Copy)]
pub(super) struct Room {
    pub available: Resources,
    /// What the first shard would take, with its app's CPU unless that is already charged.
    pub first_costs: Resources,
    pub shards_by_cpu: u64,
    pub shards_by_memory: u64,
}

/// Why work cannot start now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shortage {
    NoAgent,
    /// It would fit, but for this agent being kept for older work.
    Reserved(AgentId),
    NoRoom,
}

#[derive(Default)]
pub(super) struct Fleet {
    agents: HashMap<AgentId, Agent>,
    names: BTreeMap<String, AgentId>,
    links: HashMap<LinkId, AgentId>,
    ready_by_free: BTreeSet<(Resources, Reverse<AgentId>)>,
    next_id: u64,
    /// Room has come free since placement last looked.
    pub gained_room: bool,
    /// Rises when the room of an otherwise empty agent may have changed.
    pub shape_version: u64,
}

impl Room {
    pub fn shards(self) -> u64 {
        self.shards_by_cpu.min(self.shards_by_memory)
    }
}

impl Usage {
    fn cost(&self, demand: &Demand) -> Resources {
        let charged =
            self.apps.get(&demand.app).is_some_and(|sizes| sizes.contains_key(&demand.app_cpu_milli));
        let app_cpu = if charged { 0 } else { demand.app_cpu_milli };
        Resources { cpu_milli: demand.cpu_milli + app_cpu, memory_mb: demand.memory_mb }
    }

    fn add(&mut self, demand: &Demand) {
        self.resources += self.cost(demand);
        *self.apps.entry(demand.app.clone()).or_default().entry(demand.app_cpu_milli).or_default() += 1;
    }

    fn remove(&mut self, demand: &Demand) {
        let sizes = self.apps.get_mut(&demand.app).expect("it was added");
        let shards = sizes.get_mut(&demand.app_cpu_milli).expect("it was added");
        *shards -= 1;
        if *shards == 0 {
            sizes.remove(&demand.app_cpu_milli);
        }
        if sizes.is_empty() {
            self.apps.remove(&demand.app);
        }
        self.resources -= self.cost(demand);
    }

    fn room(&self, total: Resources, demand: &Demand) -> Room {
        let (available, first_costs) = (total.saturating_sub(self.resources), self.cost(demand));
        let app_cpu = first_costs.cpu_milli - demand.cpu_milli;
        Room {
            available,
            first_costs,
            shards_by_cpu: available.cpu_milli.saturating_sub(app_cpu) / demand.cpu_milli,
            shards_by_memory: available.memory_mb / demand.memory_mb,
        }
    }
}

impl Agent {
    pub fn presence(&self) -> Presence {
        self.presence
    }

    pub fn link(&self) -> Option<LinkId> {
        match self.presence {
            Presence::Ready(link) | Presence::Leaving(link) => Some(link),
            Presence::Away | Presence::Lost => None,
        }
    }

    pub fn is_ready(&self) -> bool {
        matches!(self.presence, Presence::Ready(_))
    }

    pub fn total(&self) -> Resources {
        self.total
    }

    pub fn free(&self) -> Resources {
        self.total.saturating_sub(self.used.resources)
    }

    pub fn is_overbooked(&self) -> bool {
        !self.total.covers(self.used.resources)
    }

    pub fn room_now(&self, demand: &Demand) -> Room {
        self.used.room(self.total, demand)
    }

    /// The room once every transient attempt has ended.
    pub fn room_when_empty(&self, demand: &Demand) -> Room {
        self.held.room(self.total, demand)
    }
}

impl Fleet {
    pub fn find(&self, name: &str) -> Option<AgentId> {
        self.names.get(name).copied()
    }

    pub fn find_or_add(&mut self, name: &str) -> AgentId {
        self.find(name).unwrap_or_else(|| {
            self.next_id += 1;
            let id = AgentId(self.next_id);
            self.names.insert(name.to_owned(), id);
            self.agents.insert(id, Agent { name: name.to_owned(), ..Agent::default() });
            id
        })
    }

    pub fn forget(&mut self, id: AgentId) {
        if let Some(agent) = self.agents.remove(&id) {
            self.names.remove(&agent.name);
        }
    }

    pub fn on_link(&self, link: LinkId) -> Option<AgentId> {
        self.links.get(&link).copied()
    }

    pub fn link_of(&self, name: &str) -> Option<LinkId> {
        self[self.find(name)?].link()
    }

    /// In the order of their names.
    pub fn all(&self) -> impl Iterator<Item = AgentId> {
        self.names.values().copied()
    }

    /// Those with the most free CPU first.
    pub fn ready(&self) -> impl Iterator<Item = AgentId> {
        self.ready_by_free.iter().rev().map(|(_, Reverse(id))| *id)
    }

    /// The agent for the next shard, if all the shards that must start together have room.
    pub fn fit(&self, size: &Size, is_reserved: impl Fn(AgentId) -> bool) -> Result<AgentId, Shortage> {
        let wanted = u64::from(size.together);
        let (mut open, mut kept) = (0, 0);
        let (mut first_open, mut first_kept) = (None, None);
        for id in self.ready().take_while(|id| self[*id].free().cpu_milli >= size.demand.cpu_milli) {
            match self[id].room_now(&size.demand).shards() {
                0 => {}
                shards if is_reserved(id) => (kept, first_kept) = (kept + shards, first_kept.or(Some(id))),
                shards if open + shards >= wanted => return Ok(first_open.unwrap_or(id)),
                shards => (open, first_open) = (open + shards, first_open.or(Some(id))),
            }
        }
        Err(match first_kept {
            Some(id) if open + kept >= wanted => Shortage::Reserved(id),
            _ if self.ready_by_free.is_empty() => Shortage::NoAgent,
            _ => Shortage::NoRoom,
        })
    }

    /// Whether waiting for transient attempts to end could make room.
    pub fn could_ever_fit(&self, size: &Size) -> bool {
        let rooms = self.ready().map(|id| self[id].room_when_empty(&size.demand).shards());
        rooms.sum::<u64>() >= u64::from(size.together)
    }

    pub fn take(&mut self, id: AgentId, demand: &Demand) {
        self.change(id, |agent| agent.used.add(demand));
    }

    pub fn give_back(&mut self, id: AgentId, demand: &Demand) {
        self.change(id, |agent| agent.used.remove(demand));
        self.gained_room = true;
    }

    /// Marks room that is already taken as a daemon's.
    pub fn hold(&mut self, id: AgentId, slot: (JobUid, u32), demand: &Demand) {
        self[id].held.add(demand);
        self[id].slots.insert(slot);
        self.reshaped();
    }

    pub fn stop_holding(&mut self, id: AgentId, slot: (JobUid, u32), demand: &Demand) {
        self[id].held.remove(demand);
        self[id].slots.remove(&slot);
        self.reshaped();
    }

    pub fn set_presence(&mut self, id: AgentId, presence: Presence) {
        if let Some(link) = self[id].link() {
            self.links.remove(&link);
        }
        self.change(id, |agent| agent.presence = presence);
        self.links.extend(self[id].link().map(|link| (link, id)));
        self.reshaped();
    }

    /// Takes in what a connecting agent offers, and the room that superseded attempts still take.
    pub fn set_offer(&mut self, id: AgentId, total: Resources, strays: BTreeMap<AttemptId, Resources>) {
        self.change(id, |agent| {
            agent.total = total;
            agent.strays.values().for_each(|size| agent.used.resources -= *size);
            agent.strays = strays;
            agent.strays.values().for_each(|size| agent.used.resources += *size);
        });
    }

    pub fn drop_stray(&mut self, id: AgentId, attempt: AttemptId) {
        if let Some(size) = self[id].strays.remove(&attempt) {
            self.change(id, |agent| agent.used.resources -= size);
            self.gained_room = true;
        }
    }

    fn reshaped(&mut self) {
        self.shape_version += 1;
        self.gained_room = true;
    }

    /// Keeps the index in step with the agent.
    fn change(&mut self, id: AgentId, edit: impl FnOnce(&mut Agent)) {
        let agent = self.agents.get_mut(&id).expect("the agent is known");
        self.ready_by_free.remove(&(agent.free(), Reverse(id)));
        edit(agent);
        if agent.is_ready() {
            self.ready_by_free.insert((agent.free(), Reverse(id)));
        }
    }

    pub fn is_ready(&self, id: AgentId) -> bool {
        self.agents.get(&id).is_some_and(Agent::is_ready)
    }
}

impl Index<AgentId> for Fleet {
    type Output = Agent;

    fn index(&self, id: AgentId) -> &Agent {
        &self.agents[&id]
    }
}

impl IndexMut<AgentId> for Fleet {
    fn index_mut(&mut self, id: AgentId) -> &mut Agent {
        self.agents.get_mut(&id).expect("the agent is known")
    }
}
