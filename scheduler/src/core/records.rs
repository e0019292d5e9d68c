//! The core's state as records: what a step writes, and how a leader reads it all back.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::Context;
use belfry_common::id::{AttemptId, JobUid, RunId};
use belfry_common::job::Definition;
use belfry_common::proto::{Record, RunRecord, RunState, ShardRecord, record::Kind};

use super::catalog::{App, Job};
use super::runs::Run;
use super::{Config, Core, Entry, Fleet, Fullness, Ledger, Now, Queue, Timers};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Identity,
    Sequence,
    Paused,
    Memo(String),
    Agent(String),
    App(String),
    Job(JobUid),
    Position(JobUid),
    LeaseWait(String),
    Run(RunId),
    Shard(RunId, u32),
    Slot(JobUid, u32),
    Log(AttemptId),
}

impl Key {
    /// `None` for a record that this version cannot place.
    pub fn of(record: &Record) -> Option<Self> {
        Some(match record.kind.as_ref()? {
            Kind::Identity(_) => Self::Identity,
            Kind::Sequence(_) => Self::Sequence,
            Kind::Paused(_) => Self::Paused,
            Kind::Memo(memo) => Self::Memo(memo.name.clone()),
            Kind::Agent(agent) => Self::Agent(agent.name.clone()),
            Kind::App(app) => Self::App(app.spec.as_ref()?.name.clone()),
            Kind::Job(job) => Self::Job(JobUid(job.uid)),
            Kind::Position(position) => Self::Position(JobUid(position.job_uid)),
            Kind::LeaseWait(wait) => Self::LeaseWait(wait.job_name.clone()),
            Kind::Run(run) => Self::Run(RunId(run.id)),
            Kind::Shard(shard) => Self::Shard(RunId(shard.run_id), shard.item),
            Kind::Slot(slot) => Self::Slot(JobUid(slot.job_uid), slot.item),
            Kind::Log(log) => Self::Log(AttemptId(log.attempt_id)),
        })
    }

    /// The record's name in a store. Part of the stored format.
    pub fn path(&self) -> String {
        match self {
            Self::Identity => "identity".to_owned(),
            Self::Sequence => "sequence".to_owned(),
            Self::Paused => "paused".to_owned(),
            Self::Memo(name) => format!("memo/{name}"),
            Self::Agent(name) => format!("agent/{name}"),
            Self::App(name) => format!("app/{name}"),
            Self::Job(job) => format!("job/{job}"),
            Self::Position(job) => format!("position/{job}"),
            Self::LeaseWait(job) => format!("lease/{job}"),
            Self::Run(run) => format!("run/{run}"),
            Self::Shard(run, item) => format!("run/{run}/{item}"),
            Self::Slot(job, item) => format!("slot/{job}/{item}"),
            Self::Log(attempt) => format!("log/{attempt}"),
        }
    }
}

/// Stores the record under the key, or deletes the key if there is none.
#[derive(Debug)]
pub struct Write {
    pub key: Key,
    pub record: Option<Record>,
}

impl Core {
    /// Rebuilds the state. It can be read at once, and acts only after [`Core::lead`].
    pub fn load(config: Config, now: Now, records: Vec<Record>) -> anyhow::Result<Self> {
        let mut core = Self::empty(config, now);
        let (mut jobs, mut runs, mut slots) = (Vec::new(), Vec::new(), Vec::new());
        let mut positions = HashMap::new();
        let mut shards: HashMap<u64, Vec<ShardRecord>> = HashMap::new();
        for record in records {
            match record.kind.context("a record is of a kind that this version does not know")? {
                Kind::Identity(identity) => core.cluster_id = identity.cluster_id,
                Kind::Sequence(sequence) => core.sequence = sequence,
                Kind::Paused(paused) => core.paused = paused,
                Kind::Memo(memo) => drop(core.memos.insert(memo.name.clone(), memo)),
                Kind::Agent(agent) => core.fleet.restore(agent),
                Kind::App(record) => {
                    let app = App::from_record(record).context("an app record has no definition")?;
                    core.apps.insert(app.spec.name.clone(), app);
                }
                Kind::Job(job) => jobs.push(job),
                Kind::Position(position) => drop(positions.insert(position.job_uid, position)),
                Kind::LeaseWait(wait) => drop(core.lease_waits.insert(wait.job_name.clone(), wait)),
                Kind::Run(run) => runs.push(run),
                Kind::Shard(shard) => shards.entry(shard.run_id).or_default().push(shard),
                Kind::Slot(slot) => slots.push(slot),
                Kind::Log(log) => core.keep_log(log),
            }
        }
        for record in jobs {
            let position = positions.remove(&record.uid).context("a job has no schedule position")?;
            core.insert_job(Job::from_record(record, position)?);
        }
        for slot in slots {
            core.restore_slot(slot)?;
        }
        for record in runs {
            let stored = shards.remove(&record.id).unwrap_or_default();
            let id = RunId(record.id);
            core.restore_run(record, stored).with_context(|| format!("run {id} cannot be read"))?;
        }
        Ok(core)
    }

    /// Takes over: accounts for the times that passed without a leader, and resumes waiting work.
    pub fn lead(&mut self, epoch: u64) {
        self.epoch = epoch;
        self.await_known_agents();
        self.resume_lease_waits();
        for job in self.job_names.values().copied().collect::<Vec<_>>() {
            self.fire(job, true);
            self.replan(job);
        }
    }

    /// Ends the pause that follows a restore. The times that passed meanwhile count as an outage.
    pub fn resume(&mut self) {
        if std::mem::take(&mut self.paused) {
            self.changed.insert(Key::Paused);
            for job in self.job_names.values().copied().collect::<Vec<_>>() {
                self.fire(job, true);
            }
        }
    }

    /// What has changed since the last step.
    pub fn take_writes(&mut self) -> Vec<Write> {
        let changed = std::mem::take(&mut self.changed);
        let write =
            |key| Write { record: self.stored_form(&key).map(|kind| Record { kind: Some(kind) }), key };
        changed.into_iter().map(write).collect()
    }

    fn stored_form(&self, key: &Key) -> Option<Kind> {
        Some(match key {
            Key::Identity => unreachable!("the identity is written once, before any core exists"),
            Key::Sequence => Kind::Sequence(self.sequence),
            Key::Paused => Kind::Paused(self.paused.then_some(true)?),
            Key::Memo(name) => Kind::Memo(self.memos.get(name)?.clone()),
            Key::Agent(name) => Kind::Agent(self.fleet[self.fleet.find(name)?].to_record()),
            Key::App(name) => Kind::App(self.apps.get(name)?.to_record()),
            Key::Job(job) => Kind::Job(self.jobs.get(job)?.to_record()),
            Key::Position(job) => Kind::Position(self.jobs.get(job)?.position.clone()),
            Key::LeaseWait(job) => Kind::LeaseWait(self.lease_waits.get(job)?.clone()),
            Key::Run(run) => Kind::Run(self.entry(*run)?.run.clone()),
            Key::Shard(run, item) => Kind::Shard(self.entry(*run)?.shards[*item as usize].clone()),
            Key::Slot(job, item) => Kind::Slot(self.slot_record(*job, *item)?),
            Key::Log(attempt) => Kind::Log(self.ledger.log(*attempt)?.clone()),
        })
    }

    fn restore_run(&mut self, record: RunRecord, stored: Vec<ShardRecord>) -> anyhow::Result<()> {
        let mut entry = Entry { shards: Entry::untried_shards(&record, record.shard_count), run: record };
        for shard in stored {
            let item = shard.item as usize;
            *entry.shards.get_mut(item).context("it has more shards than it says")? = shard;
        }
        if entry.run.state().is_final() {
            self.enter_ledger(entry);
            return Ok(());
        }
        let definition = match &entry.run.pinned {
            Some(spec) => Some(Arc::new(Definition::restore(spec.clone())?)),
            None => {
                let job = self.jobs.get(&entry.job()).context("its job is missing")?;
                (entry.run.state() == RunState::Running).then(|| job.definition.clone())
            }
        };
        let id = entry.id();
        self.insert_run(Run::new(entry, definition));
        self.restore_attempts(id)
    }

    fn empty(config: Config, now: Now) -> Self {
        Self {
            config,
            now,
            cluster_id: String::new(),
            epoch: 0,
            sequence: 0,
            apps: BTreeMap::new(),
            jobs: HashMap::new(),
            job_names: BTreeMap::new(),
            runs: HashMap::new(),
            live_attempts: HashMap::new(),
            lease_waits: BTreeMap::new(),
            ledger: Ledger::default(),
            fleet: Fleet::default(),
            open_offers: Vec::new(),
            memos: BTreeMap::new(),
            source_problems: BTreeMap::new(),
            queue: Queue::default(),
            appetite_version: 0,
            daemon_runs_to_try: BTreeSet::new(),
            next_fires: Timers::new(),
            deadlines: Timers::new(),
            shutting_down: false,
            paused: false,
            fullness: Fullness::default(),
            needs_fence: false,
            changed: BTreeSet::new(),
            effects: Vec::new(),
        }
    }
}
