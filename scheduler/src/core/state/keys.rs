//! The key of each kind of record in the store.

use belfry_common::app::hexadecimal;
use belfry_common::id::{AttemptId, JobUid, RunId};
use belfry_common::proto::{self, Named, PrincipalKind, Record, record::Kind};
use belfry_common::time::UnixMillis;
use prost::Message;
use sha2::{Digest, Sha256};

use crate::core::triggers::idempotency::KeyDigest;
use crate::core::{LoginId, Stored};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    Identity,
    Sequence,
    Paused,
    ProviderState(String),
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
    Resource(String),
    Calendar(String),
    /// By the definition, such as `job/report`.
    Owner(String),
    Deadline(JobUid, UnixMillis),
    Usage(JobUid),
    Submitter(String),
    Instance(String),
    Rollout(JobUid),
    Version(JobUid, u64),
    /// By its name and generation.
    EarlierSecret(String, u64),
}

impl Key {
    /// `None` for a record that this version cannot place.
    pub fn of(record: &Record) -> Option<Self> {
        Some(match record.kind.as_ref()? {
            Kind::Identity(_) => Self::Identity,
            Kind::Sequence(_) => Self::Sequence,
            Kind::Paused(_) => Self::Paused,
            Kind::ProviderState(provider_state) => Self::ProviderState(provider_state.name.clone()),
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
            Kind::Audit(records) => Self::Audit(records.id),
            Kind::Minute(minute) => Self::Minute(minute.id),
            Kind::Revision(revision) => Self::Revision(JobUid(revision.job_uid), revision.through),
            Kind::Resource(resource) => Self::Resource(resource.name.clone()),
            Kind::Calendar(calendar) => Self::Calendar(calendar.name.clone()),
            Kind::Owner(record) => Self::Owner(record.definition.clone()),
            Kind::Deadline(record) => Self::Deadline(JobUid(record.job_uid), record.scheduled_at),
            Kind::Usage(usage) => Self::Usage(JobUid(usage.job_uid)),
            Kind::Submitter(submitter) => Self::Submitter(submitter.name.clone()),
            Kind::Instance(instance) => Self::Instance(instance.id.clone()),
            Kind::Rollout(rollout) => Self::Rollout(JobUid(rollout.job_uid)),
            Kind::Version(version) => Self::Version(JobUid(version.job_uid), version.number),
            Kind::EarlierSecret(secret) => Self::EarlierSecret(secret.name.clone(), secret.generation),
            Kind::Logout(logout) => Self::Logout(LoginId::from_record(logout)?),
        })
    }

    /// The record's name in a store. Part of the stored format.
    pub fn path(&self) -> String {
        match self {
            Self::Identity => "identity".to_owned(),
            Self::Sequence => "sequence".to_owned(),
            Self::Paused => "paused".to_owned(),
            Self::ProviderState(name) => format!("memo/{name}"),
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
            Self::Resource(name) => format!("resource/{name}"),
            Self::Calendar(name) => format!("calendar/{name}"),
            Self::Owner(definition) => format!("owner/{definition}"),
            Self::Deadline(job, time) => format!("deadline/{job}/{time}"),
            Self::Usage(job) => format!("usage/{job}"),
            // A name from single sign-on may be long, and have any characters.
            Self::Submitter(name) => format!("submitter/{}", hexadecimal(&Sha256::digest(name)[..16])),
            Self::Instance(id) => format!("instance/{id}"),
            Self::Rollout(job) => format!("rollout/{job}"),
            Self::Version(job, number) => format!("version/{job}/{number}"),
            Self::EarlierSecret(name, generation) => format!("earlier-secret/{name}/{generation}"),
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

/// For the records that the core keeps just as they are stored.
macro_rules! stored {
    ($($record:ident: $id:ty => $key:expr;)*) => {$(
        impl Stored for proto::$record {
            type Id = $id;

            fn key(id: $id) -> Key {
                $key(id)
            }
        }
    )*};
}

stored! {
    AlertRule: String => Key::AlertRule;
    AuditRecord: u64 => Key::Audit;
    DeadLetterRecord: RunId => Key::DeadLetter;
    DeadlineRecord: (JobUid, UnixMillis) => |(job, time)| Key::Deadline(job, time);
    DeliveryRecord: u64 => Key::Delivery;
    InstanceRecord: String => Key::Instance;
    GroupSpec: String => Key::Group;
    JoinRecord: (JobUid, UnixMillis) => |(job, time)| Key::Join(job, time);
    LeaseWaitRecord: String => Key::LeaseWait;
    ProviderStateRecord: String => Key::ProviderState;
    MinuteRecord: u64 => Key::Minute;
    PositionRecord: JobUid => Key::Position;
    PrincipalRecord: (PrincipalKind, String) => |(kind, name)| Key::Principal(kind, name);
    ResourceSpec: String => Key::Resource;
    CalendarSpec: String => Key::Calendar;
    OwnerRecord: String => Key::Owner;
    RolloutRecord: JobUid => Key::Rollout;
    SecretRecord: String => Key::Secret;
    SubmitterRecord: String => Key::Submitter;
}
