//! A job's settings, with every name in them looked up.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use belfry_common::alert::Channel;
use belfry_common::proto::{self, Handler, Named};
use belfry_common::schedule::Schedule;
use belfry_common::secret::Quotable;

use super::alerts::{BuiltIn, Outbox};
use super::config::given;
use super::runtime::warn;
use super::{
    Error, ErrorHandler, JobConfig, JobListener, OnceListener, Result, ShardingStrategy, ThreadPool, Work,
};
use crate::jobs::{describe, guarded};

/// The application's own, by name.
#[derive(Clone, Default)]
pub(super) struct Extensions {
    pub strategies: BTreeMap<String, Arc<dyn ShardingStrategy>>,
    pub handlers: BTreeMap<String, Arc<dyn ErrorHandler>>,
    pub pools: BTreeMap<String, Arc<dyn ThreadPool>>,
    pub listeners: BTreeMap<String, Listener>,
}

#[derive(Clone)]
pub(super) enum Listener {
    Each(Arc<dyn JobListener>),
    Once(Arc<dyn OnceListener>),
}

pub(super) struct Setup {
    pub config: JobConfig,
    pub schedule: Option<Schedule>,
    pub item_parameters: BTreeMap<i64, String>,
    pub strategy: Arc<dyn ShardingStrategy>,
    pub pool: Arc<dyn ThreadPool>,
    pub listeners: Vec<Listener>,
    handler: Arc<dyn ErrorHandler>,
}

impl Setup {
    pub fn of(config: JobConfig, work: &Work, own: &Extensions, outbox: &Arc<Mutex<Outbox>>) -> Result<Self> {
        config.check().map_err(Error::of_invalid)?;
        work.check(&config)?;
        let strategy = given(&config.job_sharding_strategy_type).unwrap_or("AVG_ALLOCATION");
        let pool = given(&config.job_executor_service_handler_type)
            .or(given(&config.job_executor_thread_pool_size_provider_type))
            .unwrap_or("CPU");
        let handler = given(&config.job_error_handler_type).unwrap_or("LOG");
        if !own.handlers.contains_key(handler) {
            check_built_in_handler(&config)?;
        }
        let listener = |name: &String| find("jobListenerTypes", name, [], &own.listeners);
        let mut listeners = config.job_listener_types.iter().map(listener).collect::<Result<Vec<_>>>()?;
        listeners.sort_by_key(|listener| match listener {
            Listener::Each(listener) => listener.order(),
            Listener::Once(listener) => listener.order(),
        });
        Ok(Self {
            schedule: config.schedule().map_err(Error::of_invalid)?,
            item_parameters: config.item_parameters().map_err(Error::of_invalid)?,
            strategy: find("jobShardingStrategyType", strategy, strategies(), &own.strategies)?,
            pool: find("jobExecutorServiceHandlerType", pool, pools(), &own.pools)?,
            handler: find("jobErrorHandlerType", handler, handlers(outbox), &own.handlers)?,
            listeners,
            config,
        })
    }

    /// Gives an error to the handler. False if that raises it again.
    pub fn tolerates(&self, outcome: crate::Result) -> bool {
        let handled = outcome.or_else(|error| guarded(|| self.handler.handle(&self.config, error)));
        let masked = |error: &_| Quotable::among(&self.config.props).mask(&describe(error));
        handled.inspect_err(|error| warn(&self.config.job_name, masked(error))).is_ok()
    }
}

pub(super) fn check_built_in_handler(config: &JobConfig) -> Result {
    let kind =
        given(&config.job_error_handler_type).and_then(|name| Handler::from_name(&name.to_uppercase()));
    kind.map_or(Ok(()), |kind| Channel::of(kind, &config.props).map(drop).map_err(Error::of_invalid))
}

fn find<T: Clone>(
    key: &str,
    name: &str,
    built_in: impl IntoIterator<Item = (&'static str, T)>,
    own: &BTreeMap<String, T>,
) -> Result<T> {
    let mut all: BTreeMap<&str, T> = built_in.into_iter().collect();
    all.extend(own.iter().map(|(name, value)| (name.as_str(), value.clone())));
    all.remove(name).or_else(|| all.remove(&*name.to_uppercase())).ok_or_else(|| {
        let known =
            if all.is_empty() { "none".to_owned() } else { Vec::from_iter(all.into_keys()).join(", ") };
        Error::invalid(key, format!("this program has no '{name}'; it has {known}"))
    })
}

fn strategies() -> impl Iterator<Item = (&'static str, Arc<dyn ShardingStrategy>)> {
    proto::ShardingStrategy::ALL.iter().map(|kind| {
        let shard = move |job: &str, count: u32, instances: &[String]| {
            (0..count).map(|item| kind.owner(job, item, count, instances.len())).collect()
        };
        (kind.name(), Arc::new(shard) as Arc<dyn ShardingStrategy>)
    })
}

fn pools() -> [(&'static str, Arc<dyn ThreadPool>); 2] {
    let twice_the_cores = |_: &JobConfig| 2 * std::thread::available_parallelism().map_or(1, usize::from);
    [("CPU", Arc::new(twice_the_cores)), ("SINGLE_THREAD", Arc::new(|_: &JobConfig| 1))]
}

fn handlers(outbox: &Arc<Mutex<Outbox>>) -> impl Iterator<Item = (&'static str, Arc<dyn ErrorHandler>)> {
    let handler = |kind| Arc::new(BuiltIn { kind, outbox: outbox.clone() }) as Arc<dyn ErrorHandler>;
    Handler::ALL.iter().map(move |kind| (kind.name(), handler(*kind)))
}
