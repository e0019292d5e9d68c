//! A job's `autoSize`.

use belfry_common::invalid::Invalid;
use belfry_common::proto;
use belfry_common::resources::{cpu_to_milli, milli_to_cpu};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use crate::values::Megabytes;

/// How large a shard may become. Without a ceiling, that is as large as an agent that it may use.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AutoSize {
    /// The most memory in MiB.
    #[serde(rename = "maxMemoryMB")]
    pub max_memory_mb: Option<Megabytes>,
    /// The most CPUs.
    pub max_cpu_count: Option<f64>,
}

impl AutoSize {
    pub(super) fn of(spec: proto::AutoSize) -> Self {
        Self {
            max_memory_mb: spec.max_memory_mb.map(Megabytes),
            max_cpu_count: spec.max_cpu_milli.map(milli_to_cpu),
        }
    }

    pub(super) fn into_spec(self) -> Result<proto::AutoSize, Invalid> {
        Ok(proto::AutoSize {
            max_memory_mb: self.max_memory_mb.map(|Megabytes(size)| size),
            max_cpu_milli: self
                .max_cpu_count
                .map(|cpus| cpu_to_milli("autoSize.maxCpuCount", cpus))
                .transpose()?,
        })
    }
}
