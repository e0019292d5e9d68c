//! What the jobs of one process share.

use std::sync::Arc;

use super::setup::{Extensions, Listener};
use super::traces::TraceDatabase;
use super::{
    ErrorHandler, JobConfig, JobListener, OnceListener, Registry, Result, RunningJob, ShardingStrategy,
    ThreadPool, Work,
};

/// Starts jobs in this process. A job's settings choose among the extensions by the names given here.
#[derive(Clone)]
pub struct Lite {
    pub(super) registry: Registry,
    pub(super) interface: Option<String>,
    pub(super) address: Option<String>,
    pub(super) labels: Option<String>,
    pub(super) extensions: Extensions,
    pub(super) traces: Option<TraceDatabase>,
}

impl Lite {
    /// This machine is known by its first address that is not loopback.
    pub fn new(registry: &Registry) -> Self {
        let (registry, extensions) = (registry.clone(), Extensions::default());
        Self { registry, interface: None, address: None, labels: None, extensions, traces: None }
    }

    /// Takes the address of this network interface.
    pub fn interface(self, name: impl Into<String>) -> Self {
        Self { interface: Some(name.into()), ..self }
    }

    /// Takes this address, or the machine's own that begins like it, such as `10.1.`.
    pub fn address(self, address: impl Into<String>) -> Self {
        Self { address: Some(address.into()), ..self }
    }

    /// A note for tools, in the instance's node.
    pub fn labels(self, labels: impl Into<String>) -> Self {
        Self { labels: Some(labels.into()), ..self }
    }

    /// For `jobShardingStrategyType`.
    pub fn strategy(mut self, name: &str, strategy: impl ShardingStrategy) -> Self {
        self.extensions.strategies.insert(name.into(), Arc::new(strategy));
        self
    }

    /// For `jobErrorHandlerType`.
    pub fn error_handler(mut self, name: &str, handler: impl ErrorHandler) -> Self {
        self.extensions.handlers.insert(name.into(), Arc::new(handler));
        self
    }

    /// For `jobExecutorServiceHandlerType`.
    pub fn thread_pool(mut self, name: &str, pool: impl ThreadPool) -> Self {
        self.extensions.pools.insert(name.into(), Arc::new(pool));
        self
    }

    /// For `jobListenerTypes`.
    pub fn listener(mut self, name: &str, listener: impl JobListener) -> Self {
        self.extensions.listeners.insert(name.into(), Listener::Each(Arc::new(listener)));
        self
    }

    /// For `jobListenerTypes` too.
    pub fn once_listener(mut self, name: &str, listener: impl OnceListener) -> Self {
        self.extensions.listeners.insert(name.into(), Listener::Once(Arc::new(listener)));
        self
    }

    /// Writes ElasticJob's trace tables to the PostgreSQL, MySQL or MariaDB at this JDBC or native URL.
    /// Fails if the server refuses, but not if it is only down.
    pub fn trace_to(self, url: &str) -> Result<Self> {
        Ok(Self { traces: Some(TraceDatabase::open(url)?), ..self })
    }

    /// Joins the job as an instance. Settings that the registry already has win, unless `overwrite` is set.
    pub fn start(&self, config: JobConfig, work: Work) -> Result<RunningJob> {
        RunningJob::start(self.clone(), config, work)
    }
}
