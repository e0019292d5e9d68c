//! A store, a history, clocks and agents around a real core, all under the test's control.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use belfry_common::id::{JobUid, RunId};
use belfry_common::labels::Labels;
use belfry_common::proto::{
    AppLimits, AttemptState, Demand, Hello, JobSpec, KnownAttempt, Launch, Lease, Listening, Outcome,
    PROTOCOL_VERSION, ReasonCode, Record, Report, RunRecord, ScheduleSpec, ShardRecord, SlotRecord, Usage,
    job_spec::Command, leader_message::Kind, record::Kind as Stored,
};
use belfry_common::resources::Resources;
use belfry_common::uses::Uses;

use super::digest::Digest;
use super::mesos::MesosHost;
use crate::core::{
    AllocationLoss, ArchiveBatch, Config, Core, Delivery, Effect, Key, LinkId, Now, QueuePolicy,
    RunWithShards, Tick,
};

/// 2027-01-01T00:00:00Z
pub const START: i64 = 1_798_761_600_000;

pub const LEASE_MS: u64 = 15_000;

/// A defect put in on purpose, to show that the checks notice it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Defect {
    ActBeforeCommit,
    PositionCommittedLate,
    AgentHidesSuperseded,
    AgentOutstaysLease,
    OfferIgnoresTasks,
    TaskOutlivesRelease,
    EffectsInHashOrder,
    JobWriteDropped,
    PinLeaked,
    AllocationLeaked,
    PoolNotUpdated,
    CountOverstated,
    UnavailableOverstated,
}

impl Defect {
    pub fn corrupts_memory(self) -> bool {
        matches!(
            self,
            Self::JobWriteDropped | Self::PinLeaked | Self::AllocationLeaked | Self::PoolNotUpdated
        )
    }
}

#[derive(Debug)]
pub enum ToLeader {
    Hello(Hello),
    Report(Report),
    Lease(Lease),
    HostJoins,
    TaskLost(u64),
}

#[derive(Default)]
pub struct Agent {
    pub name: String,
    pub total: Resources,
    pub labels: Labels,
    pub autoscaled: bool,
    pub task_kinds: Vec<i32>,
    pub devices: Uses,
    pub mesos: Option<MesosHost>,
    pub incarnation: u64,
    pub link: Option<LinkId>,
    pub is_cut_off: bool,
    pub welcomed: bool,
    pub inbox: VecDeque<Kind>,
    pub outbox: VecDeque<ToLeader>,
    pub processes: BTreeMap<u64, Launch>,
    /// Exclusive attempts that wait for their first lease, and when each lease ends.
    pub unleased: BTreeMap<u64, Launch>,
    /// Behind another attempt in a daemon's slot.
    pub queued: BTreeMap<u64, Launch>,
    pub leases: BTreeMap<u64, u64>,
    /// When each process started, by the wall clock.
    pub started_at: BTreeMap<u64, i64>,
    pub dying: BTreeSet<u64>,
    /// The processes that have passed their health check.
    pub healthy: BTreeSet<u64>,
    pub results: BTreeMap<u64, Report>,
}

pub struct World {
    pub core: Core,
    pub now: Now,
    pub store: BTreeMap<Key, Record>,
    /// The keys that have been committed since memory was last compared with the store.
    pub written: Vec<Key>,
    pub history: BTreeMap<RunId, RunWithShards>,
    pub archiving: Option<ArchiveBatch>,
    pub deliveries: Vec<Delivery>,
    pub agents: Vec<Agent>,
    /// Every attempt that a process was started for, with its exit code once it has one.
    pub executed: BTreeMap<u64, Option<i32>>,
    pub defect: Option<Defect>,
    /// A long search through seeds does without.
    pub digest: Option<Digest>,
    last_link: u64,
}

fn config() -> Config {
    let history_retention_ms = 3_600_000;
    Config {
        agent_timeout: crate::core::AgentTimeout::fixed(10_000),
        history_retention_ms,
        exclusive_lease_ms: LEASE_MS,
        history_is_scattered: false,
        queue_size: 30,
        max_files_bytes: 1 << 20,
        max_unfinished_runs: 120,
        max_backlog_log_bytes: 1 << 20,
        store_limit: None,
        user: None,
        no_broadcasts: None,
        app_limits: AppLimits::default(),
        logs_each_run: false,
        queue_policy: QueuePolicy::Oldest,
        queue_max_wait_ms: 60_000,
        agents_come_on_demand: false,
    }
}

pub fn job(name: &str, cpu_milli: u64, edit: impl FnOnce(&mut JobSpec)) -> JobSpec {
    let mut spec =
        JobSpec { command: Some(Command::Shell("true".into())), cpu_milli, ..JobSpec::named(name) };
    edit(&mut spec);
    spec
}

pub fn every(period_ms: u64) -> Option<ScheduleSpec> {
    Some(ScheduleSpec { every_ms: Some(period_ms), time_zone: "UTC".into(), ..Default::default() })
}

impl World {
    /// An agent for each size, as milli-CPU and MB. None has connected yet.
    pub fn new(sizes: &[(u64, u64)]) -> Self {
        let now = Now { wall_micros: START * 1000, monotonic_ms: 0 };
        let agent = |(index, (cpu_milli, memory_mb)): (usize, &(u64, u64))| Agent {
            name: format!("agent{index}"),
            total: Resources { cpu_milli: *cpu_milli, memory_mb: *memory_mb },
            ..Agent::default()
        };
        let mut core = Core::load(config(), now, Vec::new()).unwrap();
        core.lead(1);
        let agents = sizes.iter().enumerate().map(agent).collect();
        Self {
            core,
            now,
            store: BTreeMap::new(),
            written: Vec::new(),
            history: BTreeMap::new(),
            archiving: None,
            deliveries: Vec::new(),
            agents,
            executed: BTreeMap::new(),
            defect: None,
            digest: Some(Digest::default()),
            last_link: 0,
        }
    }

    pub fn tick(&mut self) {
        let Tick { mut writes, effects, .. } = self.core.settle();
        if self.defect == Some(Defect::JobWriteDropped) {
            writes.retain(|write| !matches!(write.key, Key::Job(_)) || !self.store.contains_key(&write.key));
        }
        self.commit(writes);
        self.perform(effects);
        self.corrupt_memory();
    }

    /// What a new leader would have, before it acts.
    pub fn reload(&self) -> Core {
        let config = Config { queue_policy: self.core.config.queue_policy, ..config() };
        Core::load(config, self.now, self.store.values().cloned().collect()).unwrap()
    }

    fn corrupt_memory(&mut self) {
        let fleet = self.core.placement.fleet_mut();
        let first_agent = fleet.all().next();
        match (self.defect, first_agent) {
            (Some(Defect::PinLeaked), _) => self.core.archive.pin(RunId(1)),
            (Some(Defect::AllocationLeaked), Some(agent)) => {
                fleet.take(agent, &Demand { cpu_milli: 1, memory_mb: 1, ..Demand::default() })
            }
            (Some(Defect::PoolNotUpdated), _) => fleet.take_memory_unranked(),
            _ => {}
        }
    }

    /// The leader dies in the middle of a tick, and another takes over after `outage_ms`.
    pub fn crash(&mut self, committed: bool, outage_ms: u64) {
        let Tick { mut writes, effects, .. } = self.core.settle();
        if self.defect == Some(Defect::PositionCommittedLate) {
            writes.retain(|write| {
                !matches!(write.key, Key::Position(_)) || !self.store.contains_key(&write.key)
            });
        }
        if committed {
            self.commit(writes);
        } else if self.defect == Some(Defect::ActBeforeCommit) {
            self.perform(effects);
        }
        for index in 0..self.agents.len() {
            while self.agent_receives(index) {}
            self.hang_up(index);
        }
        self.archiving = None;
        self.deliveries.clear();
        self.pass(outage_ms);
        trace(self.now, || "a new leader takes over".into());
        let epoch = self.core.epoch() + 1;
        self.core = self.reload();
        self.core.lead(epoch);
        self.tick();
    }

    pub fn pass(&mut self, millis: u64) {
        self.now.monotonic_ms += millis;
        self.move_wall_clock(millis as i64);
        let grace = if self.defect == Some(Defect::AgentOutstaysLease) { 40 * LEASE_MS } else { 0 };
        for index in 0..self.agents.len() {
            let over: Vec<_> = self.agents[index]
                .leases
                .extract_if(.., |_, until| *until + grace <= self.now.monotonic_ms)
                .collect();
            for (attempt, _) in over {
                self.agents[index].processes.remove(&attempt);
                self.agents[index].dying.remove(&attempt);
                self.report(index, attempt, AttemptState::Lost, Some(137));
            }
        }
    }

    pub fn move_wall_clock(&mut self, millis: i64) {
        self.now.wall_micros += millis * 1000;
        self.core.set_time(self.now);
    }

    /// Connects every agent and delivers every message, until nothing is left to happen at this moment.
    pub fn quiesce(&mut self) {
        for index in 0..self.agents.len() {
            self.connect(index);
            self.ask_for_leases(index);
        }
        loop {
            let mut busy = false;
            for index in 0..self.agents.len() {
                self.heartbeat(index);
                self.check_health(index);
                busy |= self.leader_receives(index) | self.agent_receives(index);
                for attempt in self.agents[index].dying.clone() {
                    self.exit(index, attempt, 143);
                }
                self.make_offer(index);
            }
            self.tick();
            busy |= self.archive() || self.core.has_work_left();
            if !busy && self.agents.iter().all(|agent| agent.inbox.is_empty() && agent.outbox.is_empty()) {
                return;
            }
        }
    }

    pub fn connect(&mut self, index: usize) {
        let hides_superseded = self.defect == Some(Defect::AgentHidesSuperseded);
        let agent = &mut self.agents[index];
        if agent.link.is_some() || agent.is_cut_off {
            return;
        }
        self.last_link += 1;
        agent.link = Some(LinkId(self.last_link));
        if let Some(host) = &mut agent.mesos {
            host.listed.clear();
            return agent.outbox.push_back(ToLeader::HostJoins);
        }
        let running =
            agent.processes.values().chain(agent.unleased.values()).chain(agent.queued.values()).map(
                |launch| match hides_superseded {
                    true => KnownAttempt { id: launch.attempt_id, ..Default::default() },
                    false => KnownAttempt {
                        id: launch.attempt_id,
                        cpu_milli: launch.cpu_milli,
                        memory_mb: launch.memory_mb,
                    },
                },
            );
        let ended = agent.results.keys().map(|id| KnownAttempt { id: *id, ..Default::default() });
        agent.outbox.push_back(ToLeader::Hello(Hello {
            protocol: PROTOCOL_VERSION,
            name: agent.name.clone(),
            incarnation: agent.incarnation,
            cpu_milli: agent.total.cpu_milli,
            memory_mb: agent.total.memory_mb,
            labels: agent.labels.clone(),
            autoscaled: agent.autoscaled,
            task_kinds: agent.task_kinds.clone(),
            devices: agent.devices.clone(),
            capabilities: vec![belfry_common::capability::SERVICES.to_owned()],
            attempts: running.chain(ended).collect(),
            warm_workers: agent.queued.values().filter_map(|launch| launch.worker_slot).collect(),
            ..Default::default()
        }));
    }

    /// The agent's end of the link closes, and whatever was under way is lost. The leader is not told.
    pub fn hang_up(&mut self, index: usize) -> Option<LinkId> {
        let agent = &mut self.agents[index];
        agent.inbox.clear();
        agent.outbox.clear();
        agent.welcomed = false;
        agent.link.take()
    }

    pub fn restart_agent(&mut self, index: usize) -> Option<LinkId> {
        let agent = &mut self.agents[index];
        agent.incarnation += 1;
        if let Some(host) = &mut agent.mesos {
            host.tasks.clear();
        }
        agent.processes.clear();
        agent.unleased.clear();
        agent.queued.clear();
        agent.leases.clear();
        agent.dying.clear();
        self.hang_up(index)
    }

    pub fn heartbeat(&mut self, index: usize) {
        if let Some(link) = self.agents[index].link {
            self.core.agent_heard(link);
        }
    }

    pub fn ask_for_leases(&mut self, index: usize) {
        let agent = &mut self.agents[index];
        let attempts: Vec<_> = agent.leases.keys().chain(agent.unleased.keys()).copied().collect();
        if agent.welcomed && !attempts.is_empty() {
            agent.outbox.push_back(ToLeader::Lease(Lease { asked_at: self.now.monotonic_ms, attempts }));
        }
    }

    pub fn leader_receives(&mut self, index: usize) -> bool {
        let agent = &mut self.agents[index];
        let message = agent.link.zip(agent.outbox.pop_front());
        if let Some((_, message)) = &message {
            trace(self.now, || format!("agent{index} says {message:?}"));
        }
        match message {
            Some((link, ToLeader::Hello(hello))) => self.core.agent_joined(link, hello),
            Some((link, ToLeader::Report(report))) => self.core.agent_reported(link, report),
            Some((link, ToLeader::Lease(lease))) => self.core.agent_asks_lease(link, lease),
            Some((link, ToLeader::HostJoins)) => self.core.offer_based_agent_joined(
                link,
                agent.name.clone(),
                agent.name.clone(),
                agent.labels.clone(),
            ),
            Some((link, ToLeader::TaskLost(task))) => {
                self.core.allocation_lost(link, task, AllocationLoss::Lost("its task is gone".into()))
            }
            None => return false,
        }
        true
    }

    pub fn agent_receives(&mut self, index: usize) -> bool {
        let Some(order) = self.agents[index].inbox.pop_front() else { return false };
        trace(self.now, || format!("agent{index} gets {order:?}"));
        if !self.host_receives(index, &order) {
            return true;
        }
        let agent = &mut self.agents[index];
        let knows = |agent: &Agent, id: u64| {
            agent.processes.contains_key(&id)
                || agent.unleased.contains_key(&id)
                || agent.queued.contains_key(&id)
                || agent.results.contains_key(&id)
        };
        match order {
            Kind::Welcome(_) => {
                agent.welcomed = true;
                agent.outbox.extend(agent.results.values().cloned().map(ToLeader::Report));
                self.reconcile_tasks(index);
                let checked =
                    self.agents[index].processes.values().filter(|launch| launch.health_check.is_some());
                for attempt in Vec::from_iter(checked.map(|launch| launch.attempt_id)) {
                    self.report_running(index, attempt);
                }
            }
            Kind::Launch(launch) if knows(agent, launch.attempt_id) => {}
            Kind::Launch(launch) if agent.processes.values().any(|own| share_a_slot(own, &launch)) => {
                agent.queued.insert(launch.attempt_id, *launch);
            }
            Kind::Evict(evicted) => {
                let handed_back =
                    agent.queued.extract_if(.., |_, launch| launch.worker_slot == Some(evicted));
                for (id, _) in Vec::from_iter(handed_back) {
                    self.report(index, id, AttemptState::Killed, None);
                }
            }
            Kind::Launch(launch) if launch.lease_ms.is_none() => self.start_process(index, *launch),
            Kind::Launch(launch) => {
                agent.unleased.insert(launch.attempt_id, *launch);
                self.ask_for_leases(index);
            }
            Kind::Lease(Lease { asked_at, attempts }) if asked_at + LEASE_MS > self.now.monotonic_ms => {
                for id in attempts {
                    if let Some(launch) = self.agents[index].unleased.remove(&id) {
                        self.start_process(index, launch);
                    }
                    if self.agents[index].processes.contains_key(&id) {
                        self.agents[index].leases.insert(id, asked_at + LEASE_MS);
                    }
                }
            }
            Kind::Kill(id) if agent.unleased.remove(&id).or_else(|| agent.queued.remove(&id)).is_some() => {
                self.report(index, id, AttemptState::Killed, None)
            }
            Kind::Kill(id) if agent.processes.contains_key(&id) => {
                agent.dying.insert(id);
            }
            Kind::Kill(id) if !knows(agent, id) => self.report(index, id, AttemptState::Killed, None),
            Kind::Acknowledge(id) => {
                agent.results.remove(&id);
            }
            _ => {}
        }
        true
    }

    /// A job with the variable `NEEDS_MB` uses that much memory, and runs out if it has less.
    pub fn exit(&mut self, index: usize, attempt: u64, code: i32) {
        let agent = &mut self.agents[index];
        let ended = agent.processes.remove(&attempt).expect("it is running");
        let next = agent.queued.extract_if(.., |_, launch| share_a_slot(launch, &ended)).next();
        agent.leases.remove(&attempt);
        let needs_mb = ended.env.get("NEEDS_MB").map(|size| size.parse::<u64>().unwrap());
        let state = match code {
            _ if agent.dying.remove(&attempt) => AttemptState::Killed,
            _ if needs_mb > Some(ended.memory_mb) => AttemptState::OutOfMemory,
            0 => AttemptState::Succeeded,
            _ => AttemptState::Failed,
        };
        self.executed.insert(attempt, Some(code));
        if let Some((_, launch)) = next {
            self.start_process(index, launch);
        }
        let usage = needs_mb.map(|size| Usage { cpu_ms: 10, peak_memory_mb: size.min(ended.memory_mb) });
        self.report_with(index, attempt, state, Some(code), usage);
        if ended.check.is_some() && state == AttemptState::Failed {
            self.amend_report(index, attempt, |report| {
                report.reason = Some(belfry_common::proto::ReasonCode::WaitFor.because("is not ready"))
            });
        }
    }

    /// The process also leaves a result file.
    pub fn exit_with(&mut self, index: usize, attempt: u64, code: i32, result: &str) {
        self.exit(index, attempt, code);
        let outcome = Outcome::parse(result).unwrap();
        self.amend_report(index, attempt, |report| report.outcome = Some(outcome.clone().into()));
    }

    /// For the attempt that has just ended.
    fn amend_report(&mut self, index: usize, attempt: u64, amend: impl Fn(&mut Report)) {
        let agent = &mut self.agents[index];
        let sent = agent.outbox.back_mut().filter(|_| agent.welcomed);
        let sent =
            sent.and_then(|sent| if let ToLeader::Report(report) = sent { Some(report) } else { None });
        for report in sent.into_iter().chain(agent.results.get_mut(&attempt)) {
            amend(report);
        }
    }

    pub fn exit_all(&mut self, code: i32) {
        for index in 0..self.agents.len() {
            for attempt in self.agents[index].processes.keys().copied().collect::<Vec<_>>() {
                self.exit(index, attempt, code);
            }
        }
    }

    /// Stores the batch that is out, and tells the core.
    pub fn archive(&mut self) -> bool {
        let Some(batch) = self.archiving.take() else { return false };
        for records in batch.runs {
            match records.is_withdrawn() {
                true => self.history.remove(&records.id()),
                false => self.history.insert(records.id(), RunWithShards::clone(&records)),
            };
        }
        self.core.archived(Default::default());
        true
    }

    /// Every run, as a reader sees it.
    pub fn all_runs(&self) -> BTreeMap<RunId, RunWithShards> {
        self.runs_where(|_| true)
    }

    pub fn runs_where(&self, is_wanted: impl Fn(&RunRecord) -> bool) -> BTreeMap<RunId, RunWithShards> {
        let archived = self.history.values().filter(|records| is_wanted(&records.run)).cloned();
        let stored = self.stored_runs().filter(|run| is_wanted(run));
        let stored = stored.filter_map(|run| self.core.run(RunId(run.id)));
        let mut runs = BTreeMap::from_iter(archived.map(|records| (records.id(), records)));
        runs.extend(stored.map(|records| (records.id(), records)));
        runs.retain(|_, records| !records.is_withdrawn());
        runs
    }

    pub fn stored_runs(&self) -> impl DoubleEndedIterator<Item = &RunRecord> {
        self.stored(Key::Run(RunId(0)), Key::Run(RunId(u64::MAX)))
            .filter_map(|kind| if let Stored::Run(run) = kind { Some(run) } else { None })
    }

    pub fn stored_shards(&self, runs: RangeInclusive<u64>) -> impl Iterator<Item = &ShardRecord> {
        self.stored(Key::Shard(RunId(*runs.start()), 0), Key::Shard(RunId(*runs.end()), u32::MAX))
            .filter_map(|kind| if let Stored::Shard(shard) = kind { Some(shard) } else { None })
    }

    pub fn stored_slots(&self) -> impl Iterator<Item = &SlotRecord> {
        self.stored(Key::Slot(JobUid(0), 0), Key::Slot(JobUid(u64::MAX), u32::MAX))
            .filter_map(|kind| if let Stored::Slot(slot) = kind { Some(slot) } else { None })
    }

    fn stored(&self, first: Key, last: Key) -> impl DoubleEndedIterator<Item = &Stored> {
        self.store.range(first..=last).filter_map(|(_, record)| record.kind.as_ref())
    }

    fn start_process(&mut self, index: usize, launch: Launch) {
        let id = launch.attempt_id;
        assert!(self.executed.insert(id, None).is_none(), "an attempt was started twice");
        let saved = launch.state.as_deref().unwrap_or("0");
        let is_counting = launch.assignment().job_name == "task";
        assert!(
            !is_counting || saved == launch.variables()["BELFRY_REVISION"],
            "a state is not that of its revision"
        );
        self.agents[index].processes.insert(id, launch);
        self.agents[index].started_at.insert(id, self.now.wall());
        self.report_running(index, id);
    }

    /// A replica passes its check unless it has the variable `BROKEN`.
    pub fn check_health(&mut self, index: usize) {
        let agent = &self.agents[index];
        let passing = agent
            .processes
            .values()
            .filter(|own| own.health_check.is_some() && !own.env.contains_key("BROKEN"));
        for attempt in Vec::from_iter(passing.map(|launch| launch.attempt_id)) {
            if self.agents[index].healthy.insert(attempt) && self.agents[index].welcomed {
                self.report_running(index, attempt);
            }
        }
    }

    fn report_running(&mut self, index: usize, id: u64) {
        let agent = &mut self.agents[index];
        let unhealthy = (!agent.healthy.contains(&id)).then(|| "got HTTP 500".to_owned());
        let listening = Listening { unhealthy, ..Default::default() };
        let listening = agent.processes[&id].health_check.as_ref().map(|_| listening.into());
        let running =
            Report { attempt_id: id, state: AttemptState::Running.into(), listening, ..Default::default() };
        agent.outbox.push_back(ToLeader::Report(running));
    }

    fn report(&mut self, index: usize, attempt_id: u64, state: AttemptState, exit_code: Option<i32>) {
        self.report_with(index, attempt_id, state, exit_code, None);
    }

    fn report_with(
        &mut self,
        index: usize,
        attempt_id: u64,
        state: AttemptState,
        exit_code: Option<i32>,
        usage: Option<Usage>,
    ) {
        let reason = match state {
            AttemptState::Failed => Some(ReasonCode::ExitCode.because("failed")),
            AttemptState::OutOfMemory => Some(ReasonCode::OutOfMemory.because("ran out")),
            _ => None,
        };
        let started_at = self.agents[index].started_at.remove(&attempt_id);
        let report = Report {
            attempt_id,
            state: state.into(),
            exit_code,
            reason,
            started_at,
            usage,
            ..Default::default()
        };
        let agent = &mut self.agents[index];
        agent.results.insert(attempt_id, report.clone());
        if agent.welcomed {
            agent.outbox.push_back(ToLeader::Report(report));
        }
    }

    fn commit(&mut self, writes: Vec<crate::core::Write>) {
        self.written.extend(writes.iter().map(|write| write.key.clone()));
        for write in writes {
            let record = write.record();
            trace(self.now, || format!("store {}: {record:?}", write.key.path()));
            if let Some(digest) = &mut self.digest
                && record.as_ref() != self.store.get(&write.key)
            {
                digest.add_change(&write.key, record.as_ref());
            }
            match record {
                Some(record) => self.store.insert(write.key, record),
                None => self.store.remove(&write.key),
            };
        }
    }

    fn perform(&mut self, mut effects: Vec<Effect>) {
        if self.defect == Some(Defect::EffectsInHashOrder) {
            let order = RandomState::new();
            effects.sort_by_key(
                |effect| if let Effect::Send(link, _) = effect { order.hash_one(link) } else { 0 },
            );
        }
        for effect in effects {
            if let Some(digest) = &mut self.digest {
                digest.add_effect(&effect);
            }
            let on = |link: LinkId| self.agents.iter().position(|agent| agent.link == Some(link));
            match effect {
                Effect::Send(link, order) => {
                    if let Some(index) = on(link) {
                        self.agents[index].inbox.push_back(*order);
                    }
                }
                Effect::Close(link) => {
                    if let Some(index) = on(link) {
                        self.hang_up(index);
                    }
                }
                Effect::Archive(batch) => assert!(self.archiving.replace(batch).is_none()),
                Effect::Deliver(delivery) => self.deliveries.push(*delivery),
                Effect::Warn(_) | Effect::Audited(_) | Effect::Failure { .. } | Effect::RunEnded { .. } => {}
            }
        }
    }
}

fn trace(now: Now, event: impl FnOnce() -> String) {
    static IS_ON: LazyLock<bool> = LazyLock::new(|| std::env::var_os("BELFRY_SIM_TRACE").is_some());
    if *IS_ON {
        println!("{} {}", now.monotonic_ms, event());
    }
}

fn share_a_slot(one: &Launch, other: &Launch) -> bool {
    one.worker_slot
        .zip(other.worker_slot)
        .is_some_and(|(one, other)| (one.job_uid, one.item) == (other.job_uid, other.item))
}
