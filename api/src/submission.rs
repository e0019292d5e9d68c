//! Asking for runs: new ones, past times, and those among the dead letters again.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use crate::run::{Run, RunReference};
use crate::values::{Duration, Time, present};

/// A request for one run.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Submission {
    /// In place of the job's `jobParameter`.
    pub parameter: Option<String>,
    /// When it is due. The default is now.
    pub at: Option<Time>,
    /// How long from now it is due, in place of `at`.
    pub delay: Option<Duration>,
    /// A repeat with the same key within 24 hours gives the first run.
    pub idempotency_key: Option<String>,
    /// The customer that it is for. A consumer can lease by tenant.
    pub tenant: Option<String>,
    /// Ties it to other runs, for finding them and for `closeAlternatives`.
    pub correlation_id: Option<String>,
    /// Your own id for it.
    pub external_id: Option<String>,
    /// The run that started it.
    pub parent_id: Option<String>,
    /// Labels to find it by.
    pub labels: Option<BTreeMap<String, String>>,
    /// Values for the job's `parameters`.
    pub parameters: Option<BTreeMap<String, Value>>,
    /// Any JSON, which each shard's first attempt finds as its state.
    pub state: Option<Value>,
}

/// One request for a run, or up to 10,000.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(untagged)]
pub enum Submissions {
    One(Box<Submission>),
    Many(Vec<Submission>),
}

/// One run for one request, or a list for a list. The runs of a list of several come without their shards.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(untagged)]
pub enum RunOrRuns {
    One(Submitted),
    Many(Vec<Submitted>),
}

/// The run that a request made, or that its `idempotencyKey` made before.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(untagged)]
pub enum Submitted {
    Run(Box<Run>),
    Reference(RunReference),
}

/// A change to a run that has not started. A field that is left out stays as it is, and null clears it.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunChange {
    /// In place of the job's `jobParameter`.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<String>)]
    pub parameter: Option<Option<String>>,
    /// When it is due.
    pub at: Option<Time>,
    /// How long from now it is due, in place of `at`.
    pub delay: Option<Duration>,
    /// The customer that it is for.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<String>)]
    pub tenant: Option<Option<String>>,
    /// Ties it to other runs.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<String>)]
    pub correlation_id: Option<Option<String>>,
    /// Your own id for it.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<String>)]
    pub external_id: Option<Option<String>>,
    /// Replaces all its labels.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<BTreeMap<String,String>>)]
    pub labels: Option<Option<BTreeMap<String, String>>>,
    /// Any JSON, which each shard's first attempt finds as its state.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<Value>)]
    pub state: Option<Option<Value>>,
}

/// A range of a schedule's past times. A date is read in the job's zone.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Backfill {
    /// The first time or date.
    pub from: String,
    /// The last time or date.
    pub to: String,
    /// Only say which times would run.
    #[serde(rename = "dryRun", skip_serializing_if = "Option::is_none")]
    pub dry_run: Option<bool>,
    /// How many of these times each job may run at once. It does not raise a `maxConcurrentRuns` that a job sets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parallel: Option<u32>,
    /// Values for the jobs' `parameters`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parameters: Option<BTreeMap<String, Value>>,
    /// A repeat with the same key within 24 hours makes no more runs.
    #[serde(rename = "idempotencyKey", skip_serializing_if = "Option::is_none")]
    pub idempotency_key: Option<String>,
}

/// Which dead letters to act on. One of these fields is required.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct LetterChoice {
    /// These runs.
    pub ids: Option<Vec<String>>,
    /// Those of this job.
    pub job: Option<String>,
    /// All that the caller may see.
    pub all: Option<bool>,
}

/// What became of the dead letters.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Retried {
    /// Those that got a new run.
    #[schema(inline)]
    pub retried: Vec<RetriedLetter>,
    /// Those that could not be retried.
    #[schema(inline)]
    pub refused: Vec<RefusedLetter>,
    /// Whether more than 10,000 matched, so that the call should be repeated.
    pub more: bool,
}

/// A dead letter that got a new run.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RetriedLetter {
    /// The new run.
    pub id: String,
    /// The dead letter.
    pub retry_of: String,
}

/// A dead letter that could not be retried.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct RefusedLetter {
    /// Its run.
    pub id: String,
    /// Why not.
    pub detail: String,
}

/// The dead letters that were dismissed.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Dismissed {
    /// Their runs.
    pub dismissed: Vec<String>,
    /// Whether more than 10,000 matched, so that the call should be repeated.
    pub more: bool,
}

/// What a backfill has made, or would make.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Backfilled {
    /// The runs, without their shards. A dry run has none.
    pub items: Vec<Run>,
    /// Always null.
    pub next: Option<String>,
    /// The jobs that get a run for each time: the one that was named, or those that its workflow begins with.
    pub jobs: Vec<String>,
    /// The times, the earliest first.
    pub times: Vec<Time>,
}

/// What else is run again.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Restart {
    /// Whether every later step of its workflow runs again too, in order.
    pub downstream: Option<bool>,
}

/// Which of a job's unfinished runs to cancel. All that are given must match.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Cancellation {
    /// The earliest `scheduledAt`, as a time or a date in the zone of the job's schedule.
    pub from: Option<String>,
    /// The latest, in the same form. A date includes its whole day.
    pub to: Option<String>,
    /// Only those of a backfill.
    pub backfill: Option<bool>,
    /// Also those of the jobs that come before or after this one, as far as the caller may see them.
    pub workflow: Option<bool>,
}

/// What was cancelled.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Cancelled {
    /// How many runs.
    pub count: usize,
    /// True if more match than one call takes, so that it must be made again.
    pub more: bool,
}
