//! What the copy notes of its runs.

use std::sync::Arc;

use belfry_common::id::{JobUid, RunId};
use belfry_common::job::Definition;
use belfry_common::proto::{Reason, RunState};
use belfry_common::time::UnixMillis;

use crate::core::RunWithShards;

const AGENTS_NAMED: usize = 4;

/// What has happened in the copy since the pass last looked.
#[derive(Default)]
pub(in crate::core) struct Journal {
    pub made: Vec<RunId>,
    pub(super) ended: Vec<Course>,
    pub late: Vec<(JobUid, UnixMillis)>,
}

/// How a run has gone so far.
pub(super) struct Course {
    pub id: RunId,
    pub job: JobUid,
    scheduled_at: UnixMillis,
    state: RunState,
    count: u64,
    start: Option<UnixMillis>,
    end: Option<UnixMillis>,
    reason: Option<Reason>,
    agents: Vec<String>,
    is_first_of_its_time: bool,
    pub group: String,
}

pub struct Foreseen {
    /// Only of a run that exists.
    pub id: Option<RunId>,
    pub job: JobUid,
    pub definition: Arc<Definition>,
    /// Not its job's, if that has moved since.
    pub group: String,
    pub scheduled_at: UnixMillis,
    pub state: RunState,
    pub count: u64,
    pub start: Option<UnixMillis>,
    pub end: Option<UnixMillis>,
    pub pessimistic_end: Option<UnixMillis>,
    pub has_estimate: bool,
    /// Why it is skipped, or what it first waits for.
    pub reason: Option<Reason>,
    pub agents: Vec<String>,
    pub finish_by: Option<UnixMillis>,
    pub is_late: bool,
    pub critical_path: Vec<Arc<Definition>>,
    /// That path in words, if it has other runs than this.
    pub chain: Option<String>,
    pub(super) is_first_of_its_time: bool,
}

impl Journal {
    pub fn note_end(&mut self, records: &RunWithShards) {
        self.ended.push(Course::of(records));
    }
}

impl Course {
    pub fn of(RunWithShards { run, shards }: &RunWithShards) -> Self {
        let mut agents = Vec::new();
        for attempt in shards.iter().filter_map(|shard| shard.attempts.last()) {
            if agents.len() < AGENTS_NAMED && !agents.contains(&attempt.agent) {
                agents.push(attempt.agent.clone());
            }
        }
        Self {
            id: RunId(run.id),
            job: JobUid(run.job_uid),
            scheduled_at: run.scheduled_at,
            state: run.state(),
            count: run.count,
            start: run.started_at,
            end: run.ended_at.filter(|_| run.started_at.is_some()),
            reason: run.reason.clone(),
            agents,
            is_first_of_its_time: !run.is_backfill()
                && run.lineage().retry_of.is_none()
                && run.lineage().parent_run.is_none(),
            group: run.group.clone(),
        }
    }

    pub fn is_skipped(&self) -> bool {
        self.state == RunState::Skipped
    }

    pub fn foreseen(
        self,
        definition: Arc<Definition>,
        exists: bool,
        has_estimate: bool,
        wait: Option<Reason>,
    ) -> Foreseen {
        let Self {
            id,
            job,
            scheduled_at,
            state,
            count,
            start,
            end,
            reason,
            agents,
            is_first_of_its_time,
            group,
        } = self;
        let end = end.filter(|_| has_estimate);
        let usual = Foreseen::absent(job, definition, scheduled_at);
        let (id, reason) = (exists.then_some(id), reason.or(wait));
        Foreseen {
            id,
            group,
            state,
            count,
            start,
            end,
            pessimistic_end: end,
            has_estimate,
            reason,
            agents,
            is_first_of_its_time,
            ..usual
        }
    }
}

impl Foreseen {
    /// A step that gets no run in time.
    pub(super) fn absent(job: JobUid, definition: Arc<Definition>, scheduled_at: UnixMillis) -> Self {
        Self {
            id: None,
            job,
            group: definition.spec().group.clone(),
            definition,
            scheduled_at,
            state: RunState::Pending,
            count: 1,
            start: None,
            end: None,
            pessimistic_end: None,
            has_estimate: true,
            reason: None,
            agents: Vec::new(),
            finish_by: None,
            is_late: false,
            critical_path: Vec::new(),
            chain: None,
            is_first_of_its_time: true,
        }
    }

    pub(super) fn position(&self) -> (UnixMillis, JobUid) {
        (self.scheduled_at, self.job)
    }

    /// Its end rests on no estimate.
    pub(super) fn is_guessed(&self) -> bool {
        !self.has_estimate && (self.start.is_some() || self.definition.spec().pull)
    }

    pub(super) fn misses(&self, due: UnixMillis) -> bool {
        match self.is_guessed() {
            true => self.start > Some(due),
            false => self.state != RunState::Succeeded || self.end > Some(due),
        }
    }
}
