//! Resources that are counted across the cluster.

use belfry_common::invalid::Invalid;
use belfry_common::proto::ResourceSpec;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use crate::page::Page;
use crate::values::read_only;

pub type ResourceList = Page<Resource>;

/// Something of which the whole cluster has only so much, such as licences or connections to a database.
/// Jobs ask for it in `uses`.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Resource {
    /// Its name. A request may leave it out, since the path has it.
    pub name: Option<String>,
    /// How much of it there is. 1 makes it a lock, and 0 lets nothing that uses it start.
    #[schema(maximum = 1000000)]
    pub count: Option<u32>,
    /// How much of it shards hold now.
    #[serde(default, deserialize_with = "read_only")]
    #[schema(read_only)]
    pub used: Option<u64>,
    /// The first 1,000 of those shards that the caller may see.
    #[serde(default, deserialize_with = "read_only")]
    #[schema(read_only)]
    pub holders: Option<Vec<Holder>>,
}

/// A shard that holds some of a resource.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = _Holder)]
pub struct Holder {
    /// Its job.
    pub job_name: String,
    /// Its run, or null for a daemon, which holds it between its runs too.
    pub run_id: Option<String>,
    /// Its number.
    pub shard: u32,
    /// Where it runs.
    pub agent: String,
    /// How much it holds.
    pub amount: u32,
}

impl Resource {
    pub fn of(spec: &ResourceSpec) -> Self {
        let ResourceSpec { name, count } = spec.clone();
        Self { name: Some(name), count: Some(count), used: None, holders: None }
    }

    pub fn into_spec(self, name: &str) -> Result<ResourceSpec, Invalid> {
        let Self { count, name: _, used: _, holders: _ } = self;
        Ok(ResourceSpec {
            name: name.to_owned(),
            count: count.ok_or_else(|| Invalid::new("count", "is required"))?,
        })
    }
}
