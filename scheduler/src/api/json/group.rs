//! A group to and from JSON.

use belfry_common::invalid::Invalid;
use belfry_common::proto::GroupSpec;
use belfry_common::resources::milli_to_cpu;
use serde_json::{Value, json};

use super::Fields;
use super::job_input::read_priority;

pub fn read_group(fields: &mut Fields, name: &str) -> Result<GroupSpec, Invalid> {
    let usual = GroupSpec::named(name);
    let spec = GroupSpec {
        cpu_milli: fields.cpu_milli()?,
        memory_mb: fields.memory_mb()?,
        max_shards: fields.count("maxConcurrentShards")?,
        weight: fields.count("weight")?.unwrap_or(usual.weight),
        reserved_agents: fields.text_map("reservedAgents")?,
        max_priority: read_priority(fields, "maxPriority")?,
        ..usual
    };
    fields.ignore(&["used"]);
    fields.finish().map(|()| spec)
}

pub fn group_definition(spec: &GroupSpec) -> Value {
    json!({
        "name": spec.name,
        "cpuCount": spec.cpu_milli.map(milli_to_cpu),
        "memoryMB": spec.memory_mb,
        "maxConcurrentShards": spec.max_shards,
        "weight": spec.weight,
        "maxPriority": spec.max_priority,
        "reservedAgents": spec.reserved_agents,
    })
}
