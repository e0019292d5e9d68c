//! The core's state as records: their keys, and what a step writes.

use belfry_common::id::{AttemptId, JobUid, RunId};
use belfry_common::proto::{Named, PrincipalKind, Record, record::Kind};
use belfry_common::time::UnixMillis;
use prost::Message;

use super::idempotency::KeyDigest;
use super::{Core, LoginId};

/// Of `Record` in `store.proto`.
const RUN_FIELD: u8 = 6;
const SHARD_FIELD: u8 = 7;
const LENGTH_DELIMITED: u8 = 2;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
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
    Group(String),
    Principal(PrincipalKind, String),
    Idempotency(KeyDigest),
    Join(JobUid, UnixMillis),
    DeadLetter(RunId),
    Delivery(u64),
    AlertRule(String),
    Secret(String),
    Audit(u64),
    Minute(u64),
    Revision(JobUid, u64),
    Logout(LoginId),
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
            Kind::Group(group) => Self::Group(group.name.clone()),
            Kind::Principal(principal) => Self::Principal(principal.kind(), principal.name.clone()),
            Kind::Idempotency(key) => Self::Idempotency(key.digest[..].try_into().ok()?),
            Kind::Join(join) => Self::Join(JobUid(join.job_uid), join.from),
            Kind::DeadLetter(letter) => Self::DeadLetter(RunId(letter.run_id)),
            Kind::Delivery(delivery) => Self::Delivery(delivery.id),
            Kind::AlertRule(rule) => Self::AlertRule(rule.name.clone()),
            Kind::Secret(secret) => Self::Secret(secret.name.clone()),
            Kind::Audit(entry) => Self::Audit(entry.id),
            Kind::Minute(minute) => Self::Minute(minute.id),
            Kind::Revision(revision) => Self::Revision(JobUid(revision.job_uid), revision.through),
            Kind::Logout(logout) => Self::Logout(LoginId::from_record(logout)?),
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
            Self::Group(name) => format!("group/{name}"),
            Self::Principal(kind, name) => format!("{}/{name}", kind.name()),
            Self::Idempotency(digest) => format!("key/{:032x}", u128::from_be_bytes(*digest)),
            Self::Join(job, time) => format!("join/{job}/{time}"),
            Self::DeadLetter(run) => format!("dead/{run}"),
            Self::Delivery(id) => format!("delivery/{id:014x}"),
            Self::AlertRule(name) => format!("alert/{name}"),
            Self::Secret(name) => format!("secret/{name}"),
            Self::Audit(id) => format!("audit/{id:014x}"),
            Self::Minute(id) => format!("minute/{id:014x}"),
            Self::Revision(job, through) => format!("revision/{job}/{through}"),
            Self::Logout(login) => format!("logout/{:032x}", u128::from_be_bytes(login.digest)),
        }
    }
}

/// Stores the encoded record under the key, or deletes the key if there is none.
#[derive(Debug)]
pub struct Write {
    pub key: Key,
    pub value: Option<Vec<u8>>,
}

impl Write {
    pub fn of(key: Key, record: Option<&Record>) -> Self {
        Self { key, value: record.map(Message::encode_to_vec) }
    }

    pub fn record(&self) -> Option<Record> {
        self.value.as_deref().map(|value| Record::decode(value).expect("it was encoded here"))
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

impl Core {
    /// What has changed since the last step.
    pub fn take_writes(&mut self) -> Vec<Write> {
        let mut changed = Vec::from_iter(std::mem::take(&mut self.changed));
        changed.sort_unstable();
        changed.into_iter().map(|key| Write { value: self.encoded(&key), key }).collect()
    }

    fn encoded(&self, key: &Key) -> Option<Vec<u8>> {
        Some(match key {
            Key::Run(run) => encode_as(RUN_FIELD, &*self.record_of(*run)?),
            Key::Shard(run, item) => {
                let shard = self.entry(*run)?.shards.get(*item as usize);
                encode_as(SHARD_FIELD, shard.filter(|shard| shard.is_stored())?.as_ref())
            }
            _ => Record { kind: Some(self.stored_form(key)?) }.encode_to_vec(),
        })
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
            Key::Run(_) | Key::Shard(..) => unreachable!("these are encoded where they lie"),
            Key::Slot(job, item) => Kind::Slot(self.slot_record(*job, *item)?),
            Key::Log(attempt) => Kind::Log(self.archiving.log(*attempt)?.clone()),
            Key::Group(name) => Kind::Group(self.groups.get(name)?.clone()),
            Key::Principal(kind, name) => Kind::Principal(self.principal(*kind, name).ok()?.clone()),
            Key::Idempotency(digest) => Kind::Idempotency(self.idempotency_keys.record(digest)?),
            Key::Join(job, time) => Kind::Join(self.workflows.joins.get(&(*job, *time))?.clone()),
            Key::DeadLetter(run) => Kind::DeadLetter(self.dead_letters.records.get(run)?.clone()),
            Key::Delivery(id) => Kind::Delivery(self.outbox.record(*id)?.clone()),
            Key::AlertRule(name) => Kind::AlertRule(self.alert_rules.get(name)?.clone()),
            Key::Secret(name) => Kind::Secret(self.secrets.get(name)?.clone()),
            Key::Audit(id) => Kind::Audit(self.audit_trail.entries.get(id)?.clone()),
            Key::Minute(id) => Kind::Minute(*self.tally.minutes.get(id)?),
            Key::Revision(job, through) => Kind::Revision(self.revisions.record(*job, *through)?),
            Key::Logout(login) => Kind::Logout(self.logouts.get(login)?.to_record()),
        })
    }
}
