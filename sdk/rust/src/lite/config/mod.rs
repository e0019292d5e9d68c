//! A job's settings, and their rules.

mod java;
mod legacy;
mod stored;
mod yaml;

use std::collections::BTreeMap;

use belfry_common::invalid::{Invalid, check_process_text, require};
use belfry_common::name::check_name;
use belfry_common::proto::ScheduleSpec;
use belfry_common::proto::job_spec::ShardParameters;
use belfry_common::schedule::{Schedule, system_zone_name};
use belfry_common::secret::mask_value;
use belfry_common::shard_parameters::parse_shard_parameters;
use serde::{Deserialize, Deserializer, Serialize};

pub(super) use stored::Stored;

/// All the owners are written in one transaction, which ZooKeeper limits to 1 MB.
const MAX_ITEMS: u32 = 5000;

/// The `config` node of a job. The defaults are those of a job that ElasticJob builds in code.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default = "JobConfig::blank", rename_all = "camelCase")]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = LiteConfig))]
#[non_exhaustive]
pub struct JobConfig {
    /// Unique in its namespace.
    pub job_name: String,
    /// Without one, the job runs only when it is triggered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cron: Option<String>,
    /// Such as `GMT+08:00` or `Europe/Paris`. Without one, each instance takes its machine's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
    /// From 1 to 5,000.
    #[cfg_attr(feature = "openapi", schema(required, minimum = 1, maximum = 5000))]
    pub sharding_total_count: u32,
    /// Such as `0=east,1=west`.
    #[serde(deserialize_with = "or_empty")]
    pub sharding_item_parameters: String,
    /// Every item gets it.
    #[serde(deserialize_with = "or_empty")]
    pub job_parameter: String,
    /// Whether the registry shows the items that run. On by default.
    pub monitor_execution: bool,
    /// Whether others finish the items that a lost instance was running. It needs `monitor_execution`.
    pub failover: bool,
    /// Whether any number of missed times gives one extra run. On by default.
    pub misfire: bool,
    /// How far the clock may be from ZooKeeper's. Below 0, as by default, it is not checked.
    pub max_time_diff_seconds: i32,
    /// How often to look for items without a live owner. 10 by default, and never if not above 0.
    pub reconcile_interval_minutes: i32,
    /// `AVG_ALLOCATION` (the default), `ODEVITY`, `ROUND_ROBIN`, or one of the application's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job_sharding_strategy_type: Option<String>,
    /// `CPU` (the default), `SINGLE_THREAD`, or one of the application's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job_executor_service_handler_type: Option<String>,
    /// The same, as ElasticJob 3.0.5 calls it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job_executor_thread_pool_size_provider_type: Option<String>,
    /// `LOG` (the default), `IGNORE`, `THROW`, `EMAIL`, `WECHAT`, `DINGTALK`, `LARK`, `WEBHOOK`, or one of
    /// the application's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job_error_handler_type: Option<String>,
    /// The names of the application's listeners.
    #[serde(deserialize_with = "or_empty", skip_serializing_if = "Vec::is_empty")]
    pub job_listener_types: Vec<String>,
    /// For people.
    #[serde(deserialize_with = "or_empty")]
    pub description: String,
    /// For the job itself and for its error handler.
    #[serde(deserialize_with = "each_or_empty", skip_serializing_if = "BTreeMap::is_empty")]
    pub props: BTreeMap<String, String>,
    /// Whether a new server begins disabled. Changing it switches all the servers.
    pub disabled: bool,
    /// Whether a start replaces the stored settings with these.
    pub overwrite: bool,
    /// A note for tools.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// Whether the items keep their owners when instances come and go.
    pub static_sharding: bool,
    /// YAML that only ElasticJob reads, as it was written.
    #[serde(skip)]
    foreign: String,
}

impl JobConfig {
    /// A one-off job with the defaults.
    pub fn new(job_name: impl Into<String>, sharding_total_count: u32) -> Self {
        Self { job_name: job_name.into(), sharding_total_count, ..Self::blank() }
    }

    /// The derived schema takes each field's default from this.
    #[cfg(feature = "openapi")]
    fn default() -> Self {
        Self::blank()
    }

    /// Makes it a scheduled job.
    pub fn cron(self, cron: impl Into<String>) -> Self {
        Self { cron: Some(cron.into()), ..self }
    }

    /// Sets one of its props.
    pub fn prop(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.props.insert(name.into(), value.into());
        self
    }

    /// As it may be shown. In an update, a masked prop keeps its value.
    pub fn masked(&self) -> Self {
        let props = self.props.iter().map(|(name, value)| (name.clone(), mask_value(name, value))).collect();
        Self { props, foreign: String::new(), ..self.clone() }
    }

    fn blank() -> Self {
        Self {
            job_name: String::new(),
            cron: None,
            time_zone: None,
            sharding_total_count: 0,
            sharding_item_parameters: String::new(),
            job_parameter: String::new(),
            monitor_execution: true,
            failover: false,
            misfire: true,
            max_time_diff_seconds: -1,
            reconcile_interval_minutes: 10,
            job_sharding_strategy_type: None,
            job_executor_service_handler_type: None,
            job_executor_thread_pool_size_provider_type: None,
            job_error_handler_type: None,
            job_listener_types: Vec::new(),
            description: String::new(),
            props: BTreeMap::new(),
            disabled: false,
            overwrite: false,
            label: None,
            static_sharding: false,
            foreign: String::new(),
        }
    }

    /// The rules that hold whatever runs the job.
    pub(super) fn check(&self) -> Result<(), Invalid> {
        check_name("jobName", &self.job_name)?;
        require(
            (1..=MAX_ITEMS).contains(&self.sharding_total_count),
            "shardingTotalCount",
            "must be from 1 to 5,000",
        )?;
        check_process_text("jobParameter", &self.job_parameter)?;
        let is_possible = !self.schedule()?.is_some_and(|schedule| schedule.is_impossible());
        require(is_possible, "cron", "never matches: no month it names has such a day")?;
        self.item_parameters().map(drop)
    }

    pub(super) fn schedule(&self) -> Result<Option<Schedule>, Invalid> {
        let (cron, zone) = (given(&self.cron).map(str::to_owned), given(&self.time_zone));
        let time_zone = zone.map_or_else(system_zone_name, str::to_owned);
        Schedule::from_spec(&ScheduleSpec { cron, time_zone, ..Default::default() })
    }

    pub(super) fn item_parameters(&self) -> Result<BTreeMap<i64, String>, Invalid> {
        parse_shard_parameters(Some(&ShardParameters::Pairs(self.sharding_item_parameters.clone())))
    }

    pub(super) fn fails_over(&self) -> bool {
        self.failover && self.monitor_execution
    }

    pub(super) fn has_java_tracing(&self) -> bool {
        self.foreign.contains("Tracing")
    }
}

/// Blank counts as absent.
pub(super) fn given(value: &Option<String>) -> Option<&str> {
    value.as_deref().map(str::trim).filter(|value| !value.is_empty())
}

fn or_empty<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(reader: D) -> Result<T, D::Error> {
    Option::deserialize(reader).map(Option::unwrap_or_default)
}

fn each_or_empty<'de, D: Deserializer<'de>>(reader: D) -> Result<BTreeMap<String, String>, D::Error> {
    let given: BTreeMap<String, Option<String>> = or_empty(reader)?;
    Ok(given.into_iter().map(|(name, value)| (name, value.unwrap_or_default())).collect())
}
