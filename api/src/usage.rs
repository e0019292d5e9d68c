//! What attempts and jobs have used.

use belfry_common::proto::{self, JobSpec, UsageRecord, UsageSample};
use belfry_common::resources::{Resources, milli_to_cpu};
use belfry_common::usage::Percentiles;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::cluster::Amounts;
use crate::page::Page;
use crate::values::unless_empty;

pub type JobUsageList = Page<JobUsage>;

/// What all the processes of an attempt have used. It is updated while the attempt runs.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = _AttemptUsage)]
pub struct AttemptUsage {
    /// User and system time together.
    pub cpu_seconds: f64,
    /// The most memory at any moment, in MiB. The page cache does not count.
    #[serde(rename = "peakMemoryMB")]
    pub peak_memory_mb: u64,
}

/// What a job's latest attempts have taken, beside what it asks for.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct JobUsage {
    /// The job.
    pub job_name: String,
    /// Its group.
    pub group: Option<String>,
    /// How many shards each of its runs has.
    pub shards: u32,
    /// How many attempts the figures are from. At most 32 are kept.
    pub samples: usize,
    /// Of the attempts that succeeded or timed out. Null if there is none.
    pub duration_ms: Option<Spread>,
    /// Of each attempt's CPU time divided by its duration.
    pub cpu_count: Option<Spread>,
    /// Of each attempt's peak, in MiB.
    #[serde(rename = "memoryMB")]
    pub memory_mb: Option<Spread>,
    /// What a shard is charged now, without its app: the job's `cpuCount` and `memoryMB`, or what `autoSize` has made of them.
    pub asked: Amounts,
    /// The memory in MiB that its app adds to a shard's limit.
    #[serde(rename = "appMemoryMB")]
    pub app_memory_mb: u64,
    /// Whether the job has `autoSize`, which follows the suggestion by itself.
    pub auto_size: bool,
    /// Its use with a margin, as values for the job's `cpuCount` and `memoryMB`. Null until an attempt has been measured.
    #[schema(inline)]
    pub suggested: Option<Amounts>,
    /// What all the shards of a run ask for beyond the suggestion.
    pub wasted: Amounts,
    /// How long placement expects its next attempt to take. Null if it has no estimate of its own.
    pub estimate_ms: Option<u64>,
    /// The attempts, oldest first. A list of jobs leaves them out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recent: Option<Vec<Sample>>,
}

/// How values are spread.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = _Spread)]
pub struct Spread {
    /// Half are no more than this.
    #[serde(serialize_with = "as_plain_number")]
    pub p50: f64,
    /// 95 in 100 are no more than this.
    #[serde(serialize_with = "as_plain_number")]
    pub p95: f64,
    /// The highest.
    #[serde(serialize_with = "as_plain_number")]
    pub max: f64,
}

/// One attempt in a job's summary.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = _Sample)]
pub struct Sample {
    /// Null unless it succeeded or timed out.
    pub duration_ms: Option<u64>,
    /// Its CPU time divided by its duration.
    pub cpu_count: Option<f64>,
    /// Its peak in MiB.
    #[serde(rename = "memoryMB")]
    pub memory_mb: Option<u64>,
    /// Whether it went over its limit.
    pub out_of_memory: bool,
}

impl AttemptUsage {
    pub fn of(usage: proto::Usage) -> Self {
        Self { cpu_seconds: usage.cpu_ms as f64 / 1000.0, peak_memory_mb: usage.peak_memory_mb }
    }
}

impl JobUsage {
    /// Without `recent`. `size` is what a shard is charged.
    pub fn of(
        spec: &JobSpec,
        usage: &UsageRecord,
        size: Resources,
        app_memory_mb: u64,
        estimate_ms: Option<u64>,
    ) -> Self {
        let spread = |value, unit: f64| {
            let Percentiles { p50, p95, max } = usage.percentiles(value)?;
            Some(Spread { p50: p50 as f64 / unit, p95: p95 as f64 / unit, max: max as f64 / unit })
        };
        Self {
            job_name: spec.name.clone(),
            group: unless_empty(&spec.group),
            shards: spec.shard_count,
            samples: usage.samples.len(),
            duration_ms: spread(|sample| sample.duration_ms, 1.0),
            cpu_count: spread(|sample| sample.cpu_milli, 1000.0),
            memory_mb: spread(|sample| sample.memory_mb, 1.0),
            asked: Amounts::of(size),
            app_memory_mb,
            auto_size: spec.auto_size.is_some(),
            suggested: usage.suggestion(app_memory_mb).map(Amounts::of),
            wasted: Amounts::of(usage.waste(size, app_memory_mb, spec.shard_count)),
            estimate_ms,
            recent: None,
        }
    }
}

impl Sample {
    pub fn of(sample: &UsageSample) -> Self {
        Self {
            duration_ms: sample.duration_ms,
            cpu_count: sample.cpu_milli.map(milli_to_cpu),
            memory_mb: sample.memory_mb,
            out_of_memory: sample.exceeded_mb.is_some(),
        }
    }
}

/// `150`, not `150.0`.
fn as_plain_number<S: serde::Serializer>(number: &f64, serializer: S) -> Result<S::Ok, S::Error> {
    if number.fract() == 0.0 {
        serializer.serialize_u64(*number as u64)
    } else {
        serializer.serialize_f64(*number)
    }
}
