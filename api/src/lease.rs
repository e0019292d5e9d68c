//! Consumer leases: attempts that run outside Belfry, for pull jobs and recorded commands.

use std::collections::BTreeMap;

use belfry_common::names;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::skip_serializing_none;
use utoipa::{IntoParams, ToSchema};

use crate::page::Page;
use crate::run::{Progress, Run};
use crate::values::{Choice, Duration, Time};

pub type LeaseList = Page<Lease>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Status {
    Failed,
    Succeeded,
}

names!(Status { Failed => "failed", Succeeded => "succeeded" });

type StatusChoice = Choice<Status>;

/// A consumer's request for shards of a `pull` job.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct LeaseRequest {
    /// The name under which its attempts are shown. The default is the caller's.
    pub consumer: Option<String>,
    /// How long each lease lasts unless it is extended, from 100ms to 24h. The default is 30s.
    pub duration: Option<Duration>,
    /// How long to wait if nothing is due, up to 25s.
    pub wait: Option<Duration>,
    /// The most leases to take, up to 100. The default is 1.
    #[schema(minimum = 1, maximum = 100)]
    pub max: Option<u32>,
    /// Only runs with this `tenant`.
    pub tenant: Option<String>,
    /// Only this run.
    pub run_id: Option<String>,
}

/// A run that the caller is about to execute itself.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RecordRequest {
    /// The name under which its attempt is shown. The default is the caller's.
    pub consumer: Option<String>,
    /// How long the lease lasts unless it is extended, from 100ms to 24h. The default is 30s.
    pub duration: Option<Duration>,
    /// The run's parameter.
    pub parameter: Option<String>,
    /// The command line, to be shown with the run.
    pub arguments: Option<Vec<String>>,
    /// The customer that it is for.
    pub tenant: Option<String>,
    /// Ties it to other runs.
    pub correlation_id: Option<String>,
    /// Your own id for it.
    pub external_id: Option<String>,
    /// The run that started it.
    pub parent_id: Option<String>,
    /// Labels to find it by.
    pub labels: Option<BTreeMap<String, String>>,
}

/// The right to execute one attempt of one shard, until it expires or is finished.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Lease {
    /// For extending and finishing it.
    pub id: String,
    /// When the attempt counts as lost, unless the lease is extended.
    pub expires_at: Time,
    /// Higher than that of every earlier attempt.
    pub fencing_token: u64,
    /// The run, without its shards.
    pub run: Run,
    /// The shard's number.
    pub shard: u32,
    /// The attempt's number in its shard.
    pub attempt: u32,
    /// The run's parameter, or else the job's.
    pub parameter: String,
    /// The shard's own parameter.
    pub shard_parameter: String,
    /// What the shard saved last, or else the run's initial state.
    pub state: Value,
    /// The version that was saved with that state.
    pub state_version: Option<u64>,
    /// How many times the shard has saved a state or waited.
    pub revision: u64,
    /// The shard's children or the run's upstream runs, each with its shards.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inputs: Option<Vec<Value>>,
}

/// A request to keep a lease.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct ExtensionRequest {
    /// Its new length from now. The default is the length that it had.
    pub duration: Option<Duration>,
    /// How far the attempt has got.
    pub progress: Option<Progress>,
}

/// Whether a lease goes on.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Extension {
    /// When it now ends, or null if it was not extended.
    pub expires_at: Option<Time>,
    /// True if the run is being stopped. The consumer should then stop and finish the lease.
    pub stop: bool,
}

/// How much of the run is wanted.
#[derive(Clone, Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct BriefQuery {
    /// Leave out its shards.
    pub brief: Option<bool>,
}

/// How an attempt ended.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Verdict)]
pub struct LeaseResult {
    /// It may be left out if `exitCode` or a field about retries tells it.
    pub status: Option<StatusChoice>,
    /// The exit code, of which 0 is a success.
    pub exit_code: Option<i64>,
    /// A line for people.
    pub message: Option<String>,
    /// What went wrong, such as a stack trace.
    pub error: Option<String>,
    /// The attempt's output, of which the last 64 KiB are kept.
    pub log: Option<String>,
    /// Any JSON up to 256 KiB, for the runs that read this one.
    pub output: Option<Value>,
    /// Any JSON up to 256 KiB, which the shard's next attempt finds.
    pub state: Option<Value>,
    /// Your own version of that state's layout.
    pub state_version: Option<u64>,
    /// Run the shard again after this long.
    pub sleep: Option<Duration>,
    /// Run the shard again at this time.
    pub wake_at: Option<Time>,
    /// Start these runs, and run the shard again once they have ended.
    #[schema(inline)]
    pub spawn: Option<Vec<Child>>,
    /// False fails the shard for good.
    pub retry: Option<bool>,
    /// When to try the failed shard again.
    pub retry_at: Option<Time>,
    /// How long from now to try the failed shard again.
    pub retry_delay: Option<Duration>,
}

/// A run that a shard spawns.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Child {
    /// Its job.
    pub job: String,
    /// Its parameter.
    pub parameter: Option<String>,
    /// Its initial state.
    pub state: Option<Value>,
}
