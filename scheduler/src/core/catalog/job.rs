//! A job as it is stored.

use std::sync::Arc;

use anyhow::Context;
use belfry_common::id::JobUid;
use belfry_common::job::Definition;
use belfry_common::proto::{JobRecord, JobSpec};

use crate::core::{Key, Stored};

#[derive(Clone)]
pub(in crate::core) struct Job {
    pub uid: JobUid,
    pub revision: u64,
    pub definition: Arc<Definition>,
    pub disabled: bool,
    pub service_stopped: bool,
}

impl Job {
    pub fn from_record(record: JobRecord) -> anyhow::Result<Self> {
        let JobRecord { uid, revision, spec, disabled, service_stopped } = record;
        let spec = spec.context("a job record has no definition")?;
        let name = spec.name.clone();
        let definition = Definition::restore(spec).with_context(|| format!("job '{name}' cannot be read"))?;
        Ok(Self { uid: JobUid(uid), revision, definition: Arc::new(definition), disabled, service_stopped })
    }

    pub fn to_record(&self) -> JobRecord {
        JobRecord {
            uid: self.uid.0,
            revision: self.revision,
            spec: Some(self.spec().clone()),
            disabled: self.disabled,
            service_stopped: self.service_stopped,
        }
    }

    pub fn spec(&self) -> &JobSpec {
        self.definition.spec()
    }

    /// Whether it is a daemon whose runs wait on its agent, one behind another.
    pub fn serves_in_turn(&self) -> bool {
        self.spec().daemon && self.definition.max_concurrent_runs() > 1
    }
}

impl Stored for Job {
    type Id = JobUid;

    fn key(uid: JobUid) -> Key {
        Key::Job(uid)
    }
}
