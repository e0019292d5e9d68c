//! The rules for what a submission may say, and what a run's records imply.

use std::sync::LazyLock;

use crate::invalid::{Invalid, require};
use crate::labels::check_labels;
use crate::proto::{
    AttemptRecord, AttemptState, Lineage, Listening, Pipeline, Reason, ReasonCode, RunRecord, RunState,
    RunTags, ShardRecord, VersionTotals,
};

const MAX_TAG_BYTES: usize = 256;

pub fn check_tag(field: &str, text: &str) -> Result<(), Invalid> {
    require(!text.is_empty(), field, "must not be empty; leave it out")?;
    require(text.len() <= MAX_TAG_BYTES, field, "is over the limit of 256 bytes")?;
    require(!text.contains(char::is_control), field, "must not contain a control character")
}

impl RunTags {
    /// By their names in the API, those that fewest runs share first.
    pub fn ids(&self) -> impl Iterator<Item = (&'static str, &str)> {
        [
            ("externalId", &self.external_id),
            ("correlationId", &self.correlation_id),
            ("parentId", &self.parent_id),
            ("tenant", &self.tenant),
        ]
        .into_iter()
        .filter_map(|(name, value)| Some((name, value.as_deref()?)))
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        self.ids().try_for_each(|(name, value)| check_tag(name, value))?;
        check_labels("labels", &self.labels)
    }

    /// As a run holds them.
    pub fn stored(self) -> Option<Box<Self>> {
        (self != Self::default()).then(|| self.into())
    }
}

impl RunRecord {
    /// Also true of a repeat of such a run, and of a step after one.
    pub fn is_backfill(&self) -> bool {
        self.trigger() == crate::proto::Trigger::Backfill || self.lineage().follows_backfill
    }

    /// When a finished run was last news, from which its retention counts.
    pub fn last_changed_at(&self) -> i64 {
        self.ended_at().max(self.skipped.as_ref().map_or(0, |skipped| skipped.last))
    }

    pub fn pipeline(&self) -> &Pipeline {
        static NONE: LazyLock<Pipeline> = LazyLock::new(Pipeline::default);
        self.pipeline.as_deref().unwrap_or(&NONE)
    }

    pub fn awaits_approval(&self) -> bool {
        self.pipeline().approval.as_ref().is_some_and(|approval| approval.approved_by.is_none())
    }

    pub fn tags(&self) -> &RunTags {
        static NONE: LazyLock<RunTags> = LazyLock::new(RunTags::default);
        self.tags.as_deref().unwrap_or(&NONE)
    }

    pub fn lineage(&self) -> &Lineage {
        static NONE: LazyLock<Lineage> = LazyLock::new(Lineage::default);
        self.lineage.as_deref().unwrap_or(&NONE)
    }
}

impl Pipeline {
    /// As a run holds it.
    pub fn stored(self) -> Option<Box<Self>> {
        (self != Self::default()).then(|| self.into())
    }
}

impl AttemptRecord {
    /// It ended because its job's `waitFor` check did not pass.
    pub fn was_check(&self) -> bool {
        self.reason.as_ref().is_some_and(|reason| reason.code() == ReasonCode::WaitFor)
    }
}

impl ShardRecord {
    /// Whether it says more than its run implies.
    pub fn is_stored(&self) -> bool {
        !self.attempts.is_empty()
            || self.reason.is_some()
            || self.output.is_some()
            || self.revision > 0
            || self.files.is_some()
    }

    /// Why it failed, or why its last attempt did.
    pub fn failure(&self) -> Option<&Reason> {
        self.reason.as_ref().or(self.attempts.last().and_then(|attempt| attempt.reason.as_ref()))
    }
}

impl AttemptRecord {
    /// Whether it may get traffic.
    pub fn is_serving(&self) -> bool {
        self.state() == AttemptState::Running && self.leaving.is_none() && self.health_problem().is_none()
    }

    /// The last answer of its health check, unless that has passed.
    pub fn health_problem(&self) -> Option<&str> {
        self.listening.as_ref()?.unhealthy.as_deref()
    }
}

impl ShardRecord {
    /// Its last attempt, if that lives and has not been detached from it.
    pub fn current_attempt(&self) -> Option<&AttemptRecord> {
        self.attempts.last().filter(|_| self.state() == RunState::Running)
    }

    /// Those that still live.
    pub fn detached_attempts(&self) -> impl Iterator<Item = &AttemptRecord> {
        self.attempts.iter().filter(|attempt| attempt.is_detached)
    }

    pub fn live_attempts(&self) -> impl Iterator<Item = &AttemptRecord> {
        self.detached_attempts().chain(self.current_attempt())
    }
}

impl VersionTotals {
    pub fn add(&mut self, attempt: &AttemptRecord, until: crate::time::UnixMillis) {
        let lifetime_ms = attempt.started_at.map_or(0, |start| (until - start).max(0) as u64);
        let usage = attempt.usage.unwrap_or_default();
        self.attempts += 1;
        self.running_ms += lifetime_ms;
        self.longest_ms = self.longest_ms.max(lifetime_ms);
        self.cpu_ms += usage.cpu_ms;
        self.peak_memory_mb = self.peak_memory_mb.max(usage.peak_memory_mb);
    }
}

impl Listening {
    /// What an agent says is stored with its attempt.
    pub fn bounded(self) -> Self {
        let ports = self.ports.into_iter().filter(|(name, _)| name.len() <= 32).take(16).collect();
        Self { ports, unhealthy: self.unhealthy.map(|answer| crate::proto::shorten(answer, 400)) }
    }
}
