//! The core's state as records: what a tick writes.

use belfry_common::proto::{Record, UsageRecord, record::Kind};
use prost::Message;

use crate::core::{Core, Key, Tick, Write};

/// Of `Record` in `store.proto`.
const RUN_FIELD: u8 = 6;
const SHARD_FIELD: u8 = 7;
const LENGTH_DELIMITED: u8 = 2;

impl Core {
    /// What has changed since the last tick.
    pub fn take_writes(&mut self) -> Vec<Write> {
        let changed = self.tx.take_changed();
        changed.into_iter().map(|key| Write { value: self.encoded(&key), key }).collect()
    }

    pub(in crate::core) fn take_tick(&mut self) -> Tick {
        let tick = self.tx.finish();
        Tick { writes: self.take_writes(), ..tick }
    }

    pub(in crate::core) fn encoded(&self, key: &Key) -> Option<Vec<u8>> {
        Some(match key {
            Key::Run(run) => encode_as(RUN_FIELD, &*self.record_of(*run)?),
            Key::Shard(run, item) => {
                let shard = self.run_with_shards(*run)?.shards.get(*item as usize);
                encode_as(SHARD_FIELD, shard.filter(|shard| shard.is_stored())?.as_ref())
            }
            _ => Record { kind: Some(self.stored_form(key)?) }.encode_to_vec(),
        })
    }

    fn stored_form(&self, key: &Key) -> Option<Kind> {
        let Self { status, catalog, access, triggers, runs, placement, archive, monitoring, .. } = self;
        Some(match key {
            Key::Identity => unreachable!("the identity is written once, before any core exists"),
            Key::Sequence => Kind::Sequence(self.tx.last_id()),
            Key::Paused => Kind::Paused(status.is_paused().then_some(true)?),
            Key::ProviderState(name) => Kind::ProviderState(placement.provider_state(name)?.clone()),
            Key::Agent(name) => Kind::Agent(placement.fleet()[placement.fleet().find(name)?].to_record()),
            Key::App(name) => Kind::App(catalog.apps().get(name)?.to_record()),
            Key::Job(job) => Kind::Job(catalog.get(*job)?.to_record()),
            Key::Position(job) => Kind::Position(triggers.positions().get(job)?.clone()),
            Key::LeaseWait(job) => Kind::LeaseWait(runs.lease_waits().get(job)?.clone()),
            Key::Run(_) | Key::Shard(..) => unreachable!("these are encoded without a copy"),
            Key::Slot(job, item) => Kind::Slot(self.slot_record(*job, *item)?),
            Key::Log(attempt) => Kind::Log(archive.archiving().log(*attempt)?.clone()),
            Key::Group(name) => Kind::Group(placement.groups().get(name)?.clone()),
            Key::Principal(kind, name) => Kind::Principal(access.principal(*kind, name).ok()?.clone()),
            Key::Idempotency(digest) => Kind::Idempotency(triggers.idempotency_keys().record(digest)?),
            Key::Join(job, time) => Kind::Join(triggers.workflows().joins().get(&(*job, *time))?.clone()),
            Key::DeadLetter(run) => Kind::DeadLetter(archive.dead_letters().records().get(run)?.clone()),
            Key::Delivery(id) => Kind::Delivery(monitoring.outbox().record(*id)?.clone()),
            Key::AlertRule(name) => Kind::AlertRule(monitoring.alert_rules().get(name)?.clone()),
            Key::Secret(name) => Kind::Secret(catalog.secrets().get(name)?.clone()),
            Key::Audit(id) => Kind::Audit(access.audit_entry(*id)?.clone()),
            Key::Minute(id) => Kind::Minute(*monitoring.metrics().minutes.get(id)?),
            Key::Revision(job, through) => Kind::Revision(catalog.revisions().record(*job, *through)?),
            Key::Resource(name) => Kind::Resource(placement.fleet().counts().specs().get(name)?.clone()),
            Key::Calendar(name) => Kind::Calendar(catalog.calendars().get(name)?.clone()),
            Key::Owner(definition) => Kind::Owner(catalog.owners().get(definition)?.clone()),
            Key::Deadline(job, time) => Kind::Deadline(*self.deadlines.get(*job, *time)?),
            Key::Usage(job) => Kind::Usage(UsageRecord::clone(self.estimates.usage_of(*job)?)),
            Key::Submitter(name) => Kind::Submitter(self.estimates.submitter(name)?.clone()),
            Key::Instance(id) => Kind::Instance(runs.instances().get(id)?.clone()),
            Key::Rollout(job) => Kind::Rollout(self.rollouts.get(*job)?.clone()),
            Key::Version(job, number) => Kind::Version(self.rollouts.version(*job, *number)?.to_record()),
            Key::EarlierSecret(name, generation) => {
                Kind::EarlierSecret(self.rollouts.earlier_secret(name, *generation)?.clone())
            }
            Key::Logout(login) => Kind::Logout(access.has_logged_out(*login).then(|| login.to_record())?),
        })
    }
}

/// Encodes a `Record` with this as its field, without the copy that making one would take.
fn encode_as(field: u8, kind: &impl Message) -> Vec<u8> {
    let length = kind.encoded_len();
    let mut bytes = Vec::with_capacity(length + 6);
    bytes.push(field << 3 | LENGTH_DELIMITED);
    prost::encode_length_delimiter(length, &mut bytes).expect("a vector grows");
    kind.encode_raw(&mut bytes);
    bytes
}
