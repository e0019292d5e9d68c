//! How a leader reads the stored records back, and takes over.

use std::sync::Arc;

use anyhow::Context;
use belfry_common::id::RunId;

use belfry_common::proto::{
    JobRecord, JoinRecord, PositionRecord, Record, RunRecord, RunState, ShardRecord, SlotRecord, record::Kind,
};
use foldhash::HashMap;
use prost::Message;

use crate::core::catalog::apps::App;
use crate::core::catalog::job::Job;
use crate::core::rollouts::versions::Version;
use crate::core::runs::run::Run;
use crate::core::runs::tasks::forget_wait;
use crate::core::{Config, Core, Key, LoginId, Now, RunWithShards, StoredRun, Tx};

/// Takes the records one at a time and in any order, so that they need never all be in memory decoded.
#[derive(Default)]
pub struct Loader {
    core: Core,
    jobs: Vec<JobRecord>,
    positions: HashMap<u64, PositionRecord>,
    slots: Vec<SlotRecord>,
    runs: Vec<RunRecord>,
    shards: HashMap<u64, Vec<ShardRecord>>,
    joins: Vec<JoinRecord>,
}

impl Loader {
    pub fn new(config: Config, now: Now) -> Self {
        Self { core: Core { config, tx: Tx::for_loading(now), ..Core::default() }, ..Self::default() }
    }

    pub fn add(&mut self, record: Record) -> anyhow::Result<()> {
        let core = &mut self.core;
        match record.kind.context("a record is of a kind that this version does not know")? {
            Kind::Identity(_) => {}
            Kind::Sequence(sequence) => core.tx.restore_sequence(sequence),
            Kind::Paused(paused) => core.status.set_paused(&mut core.tx, paused),
            Kind::ProviderState(provider_state) => core.placement.set_provider_state(
                &mut core.tx,
                &provider_state.name,
                Some(provider_state.value),
            ),
            Kind::Agent(agent) => core.placement.fleet_mut().restore(&mut core.tx, agent),
            Kind::App(record) => {
                let app = App::from_record(record).context("an app record has no definition")?;
                core.catalog.insert_app(&mut core.tx, app);
            }
            Kind::Job(job) => self.jobs.push(job),
            Kind::Position(position) => {
                self.positions.insert(position.job_uid, position);
            }
            Kind::LeaseWait(wait) => core.insert_lease_wait(wait),
            Kind::Run(run) if run.delayed && run.state() == RunState::Pending && run.started_at.is_none() => {
                core.pack_run(&run)
            }
            Kind::Run(run) => self.runs.push(run),
            Kind::Shard(shard) => self.shards.entry(shard.run_id).or_default().push(shard),
            Kind::Slot(slot) => self.slots.push(slot),
            Kind::Log(log) => core.keep_log(log),
            Kind::Group(group) => {
                core.placement.store_group(&mut core.tx, group);
            }
            Kind::Principal(record) => core.access.insert_principal(&mut core.tx, record),
            Kind::Idempotency(key) => {
                core.restore_idempotency_key(&key).context("an idempotency key is damaged")?
            }
            Kind::Join(join) => self.joins.push(join),
            Kind::DeadLetter(letter) => core.restore_dead_letter(letter),
            Kind::Delivery(delivery) => core.restore_delivery(delivery),
            Kind::AlertRule(rule) => core.monitoring.insert_rule(&mut core.tx, rule),
            Kind::Secret(secret) => core.catalog.insert_secret(&mut core.tx, secret),
            Kind::Audit(records) => core.access.insert_audit_entry(&mut core.tx, records),
            Kind::Minute(minute) => core.monitoring.insert_minute(&mut core.tx, minute),
            Kind::Revision(revision) => core.restore_revision(revision)?,
            Kind::Resource(resource) => core.placement.fleet_mut().define_resource(&mut core.tx, resource),
            Kind::Calendar(calendar) => core.catalog.insert_calendar(&mut core.tx, calendar),
            Kind::Owner(record) => core.catalog.insert_owner(&mut core.tx, record),
            Kind::Deadline(record) => core.deadlines.insert(&mut core.tx, record),
            Kind::Usage(usage) => core.estimates.insert_usage(&mut core.tx, usage),
            Kind::Submitter(submitter) => core.estimates.insert_submitter(&mut core.tx, submitter),
            Kind::Instance(instance) => core.runs.instances_mut().insert(&mut core.tx, instance),
            Kind::Rollout(rollout) => core.rollouts.insert(&mut core.tx, rollout),
            Kind::Version(version) => {
                core.rollouts.insert_version(&mut core.tx, Version::from_record(version)?)
            }
            Kind::EarlierSecret(secret) => core.rollouts.insert_earlier_secret(&mut core.tx, secret),
            Kind::Logout(logout) => {
                let login = LoginId::from_record(&logout).context("a logout is damaged")?;
                core.access.insert_logout(&mut core.tx, login);
            }
        }
        Ok(())
    }

    /// The core can be read at once, and acts only after [`Core::lead`].
    pub fn finish(mut self, now: Now) -> anyhow::Result<Core> {
        let mut core = self.core;
        core.tx.set_time(now);
        core.apply_reserved_agents();
        core.order_idempotency_keys();
        for record in self.jobs {
            let position = self.positions.remove(&record.uid).context("a job has no schedule position")?;
            core.add_job(Job::from_record(record)?, position);
        }
        core.index_delayed_runs();
        for slot in self.slots {
            core.restore_slot(slot)?;
        }
        for join in self.joins {
            core.restore_join(join).context("a join belongs to no job")?;
        }
        for record in self.runs {
            let stored = self.shards.remove(&record.id).unwrap_or_default();
            let id = RunId(record.id);
            core.restore_run(record, stored).with_context(|| format!("run {id} cannot be read"))?;
        }
        core.restore_upstream_waits();
        // An earlier leader had deleted their runs, and not yet all of them.
        let mut left_over: Vec<_> = self.shards.into_values().flatten().collect();
        left_over.sort_unstable_by_key(|shard| (shard.run_id, shard.item));
        for shard in left_over {
            core.tx.workload().discard(Key::Shard(RunId(shard.run_id), shard.item), shard.encoded_len());
        }
        core.tx.finish_loading();
        Ok(core)
    }
}

impl Core {
    pub fn load(config: Config, now: Now, records: Vec<Record>) -> anyhow::Result<Self> {
        let mut loader = Loader::new(config, now);
        records.into_iter().try_for_each(|record| loader.add(record))?;
        loader.finish(now)
    }

    /// Takes over: accounts for the times that passed without a leader, and resumes waiting work.
    pub fn lead(&mut self, epoch: u64) {
        self.status.set_epoch(epoch);
        self.plan_archiving();
        self.note_passed_thresholds();
        self.await_known_agents();
        self.resume_lease_waits();
        self.await_known_instances();
        for job in self.catalog.names().values().copied().collect::<Vec<_>>() {
            self.fire(job, true);
            self.replan(job);
        }
    }

    /// Ends the pause that follows a restore. The times that passed meanwhile count as an outage.
    pub fn resume(&mut self) {
        if self.status.is_paused() {
            self.status.set_paused(&mut self.tx, false);
            for job in self.catalog.names().values().copied().collect::<Vec<_>>() {
                self.fire(job, true);
            }
        }
    }

    fn restore_run(&mut self, record: RunRecord, stored: Vec<ShardRecord>) -> anyhow::Result<()> {
        let mut records =
            RunWithShards { shards: RunWithShards::untried_shards(&record, record.shard_count), run: record };
        for mut shard in stored {
            if records.run.reason.is_some() && matches!(shard.state(), RunState::Pending | RunState::Blocked)
            {
                shard.set_state(RunState::Cancelled);
                forget_wait(&mut shard);
            }
            let item = shard.item as usize;
            *records.shards.get_mut(item).context("it has more shards than it says")? = Arc::new(shard);
        }
        if records.run.state().is_final() {
            self.add_finished_run(records);
            return Ok(());
        }
        let definition = records.run.started_at.map(|_| self.restore_definition(&records.run)).transpose()?;
        let id = records.id();
        if !self.catalog.contains(records.job()) {
            self.orphan_run(id);
        }
        self.pin_runs_of(&records);
        self.insert_run(Run::new(StoredRun::unchanged(records), definition));
        self.restore_attempts(id)
    }
}
