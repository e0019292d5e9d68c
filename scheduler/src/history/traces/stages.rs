//! The six rows that ElasticJob's status trace has for an attempt.
//!
//! A database server gets them as rows, and SQLite as a view. So each part is here both as a value and as SQL over
//! the columns of `attempts`.

use belfry_common::time::UnixMillis;

use super::Traced;

const SCHEDULER: &str = "CLOUD_SCHEDULER";
const EXECUTOR: &str = "CLOUD_EXECUTOR";

pub struct Stage {
    pub source: &'static str,
    pub status: Status,
    pub moment: Moment,
}

#[derive(Clone, Copy)]
pub enum Status {
    Launched,
    Begun,
    Running,
    /// As the executor tells it, and as the scheduler does.
    Exited,
    Ended,
}

#[derive(Clone, Copy)]
pub enum Moment {
    Launch,
    Start,
    EndIfStarted,
    End,
}

pub const STAGES: [Stage; 6] = [
    Stage { source: SCHEDULER, status: Status::Launched, moment: Moment::Launch },
    Stage { source: SCHEDULER, status: Status::Running, moment: Moment::Start },
    Stage { source: EXECUTOR, status: Status::Begun, moment: Moment::Start },
    Stage { source: EXECUTOR, status: Status::Running, moment: Moment::Start },
    Stage { source: EXECUTOR, status: Status::Exited, moment: Moment::EndIfStarted },
    Stage { source: SCHEDULER, status: Status::Ended, moment: Moment::End },
];

impl Status {
    /// The state and the message.
    pub(super) fn of(self, traced: &Traced) -> (&'static str, String) {
        match self {
            Self::Launched => ("TASK_STAGING", String::new()),
            Self::Begun => ("TASK_STAGING", format!("Job '{}' execute begin.", traced.job)),
            Self::Running => ("TASK_RUNNING", String::new()),
            Self::Exited if traced.last_state == "TASK_FINISHED" => (traced.last_state, String::new()),
            Self::Exited => ("TASK_ERROR", format!("{{{}={}}}", traced.item, traced.failure)),
            Self::Ended => (traced.last_state, traced.reason.clone()),
        }
    }

    pub fn as_sql(self) -> (&'static str, &'static str) {
        match self {
            Self::Launched => ("'TASK_STAGING'", "''"),
            Self::Begun => ("'TASK_STAGING'", "printf('Job ''%s'' execute begin.', job)"),
            Self::Running => ("'TASK_RUNNING'", "''"),
            Self::Exited => (
                "iif(last_state = 'TASK_FINISHED', last_state, 'TASK_ERROR')",
                "iif(last_state = 'TASK_FINISHED', '', printf('{%d=%s}', item, failure))",
            ),
            Self::Ended => ("last_state", "reason"),
        }
    }
}

impl Moment {
    /// `None` if the attempt has not come so far, and then it has no such row. An id is its time in microseconds.
    pub(super) fn of(self, Traced { attempt, .. }: &Traced) -> Option<UnixMillis> {
        match self {
            Self::Launch => Some(attempt.id as i64 / 1000),
            Self::Start => attempt.started_at,
            Self::EndIfStarted => attempt.started_at.and(attempt.ended_at),
            Self::End => attempt.ended_at,
        }
    }

    pub fn as_sql(self) -> &'static str {
        match self {
            Self::Launch => "id / 1000",
            Self::Start => "started_at",
            Self::EndIfStarted => "iif(started_at IS NULL, NULL, ended_at)",
            Self::End => "ended_at",
        }
    }

    pub fn is_at_end(self) -> bool {
        matches!(self, Self::EndIfStarted | Self::End)
    }
}
