//! What an application can add: strategies, handlers, pools and listeners. A closure is any of the first three.

use std::collections::BTreeMap;
use std::time::Duration;

use belfry_common::time::{format_time, now_millis};

use super::JobConfig;
use crate::{Error, Result};

/// Deals a job's items out. Only the leader's is asked, so give every instance the same.
pub trait ShardingStrategy: Send + Sync + 'static {
    /// Gives the owner of each item, as an index into `instances`. Those are ids, in descending order.
    fn shard(&self, job_name: &str, item_count: u32, instances: &[String]) -> Vec<usize>;
}

/// Hears of each item, listener and clock check that fails.
pub trait ErrorHandler: Send + Sync + 'static {
    /// The error of an item is an [`ItemFailed`]. Giving one back stops a firing whose items have not begun.
    fn handle(&self, config: &JobConfig, error: Error) -> Result;
}

/// Says how many of a firing's items run side by side on one instance.
pub trait ThreadPool: Send + Sync + 'static {
    /// Is asked at each firing.
    fn threads(&self, config: &JobConfig) -> usize;
}

/// Is called around each firing on each instance, even one that has no item.
pub trait JobListener: Send + Sync + 'static {
    /// Before its items.
    fn before(&self, _firing: &Firing) -> Result {
        Ok(())
    }

    /// After them, however they ended.
    fn after(&self, _firing: &Firing) -> Result {
        Ok(())
    }

    /// A job's listeners are called in ascending order.
    fn order(&self) -> i32 {
        i32::MAX
    }
}

/// Is called around each firing on one instance, while the others wait.
pub trait OnceListener: Send + Sync + 'static {
    /// When every instance is about to run its items.
    fn before_all(&self, _firing: &Firing) -> Result {
        Ok(())
    }

    /// When all items have ended, those that failed over included.
    fn after_all(&self, _firing: &Firing) -> Result {
        Ok(())
    }

    /// How long to wait for the others to start. Then all go on, and this one tells its error handler.
    fn started_timeout(&self) -> Option<Duration> {
        None
    }

    /// The same for the others to end.
    fn completed_timeout(&self) -> Option<Duration> {
        None
    }

    /// As [`JobListener::order`].
    fn order(&self) -> i32 {
        i32::MAX
    }
}

/// One instance's part of a firing.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Firing {
    /// The job's settings for this firing.
    pub config: JobConfig,
    /// `JOB@-@ITEMS@-@READY@-@IP@-@PID-RUN`, with `FAILOVER` for an item that was taken over.
    pub task_id: String,
    /// In RFC 3339.
    pub scheduled_at: String,
    /// With their parameters.
    pub items: BTreeMap<u32, Option<String>>,
}

impl Firing {
    /// With all the job's items, for a test of a listener.
    pub fn new(config: JobConfig) -> Self {
        let mut parameters = config.item_parameters().unwrap_or_default();
        let items =
            (0..config.sharding_total_count).map(|item| (item, parameters.remove(&item.into()))).collect();
        Self { task_id: config.job_name.clone(), scheduled_at: format_time(now_millis()), items, config }
    }
}

/// What an [`ErrorHandler`] finds with `downcast_ref` when an item has failed.
#[derive(Debug, thiserror::Error)]
#[error("item {item} failed")]
#[non_exhaustive]
pub struct ItemFailed {
    /// Its number.
    pub item: u32,
    /// Of its [`Firing`].
    pub task_id: String,
    /// What the job gave.
    #[source]
    pub cause: Error,
}

impl ItemFailed {
    /// For a test of a handler.
    pub fn new(item: u32, task_id: impl Into<String>, cause: Error) -> Self {
        Self { item, task_id: task_id.into(), cause }
    }
}

impl<F: Fn(&str, u32, &[String]) -> Vec<usize> + Send + Sync + 'static> ShardingStrategy for F {
    fn shard(&self, job_name: &str, item_count: u32, instances: &[String]) -> Vec<usize> {
        self(job_name, item_count, instances)
    }
}

impl<F: Fn(&JobConfig, Error) -> Result + Send + Sync + 'static> ErrorHandler for F {
    fn handle(&self, config: &JobConfig, error: Error) -> Result {
        self(config, error)
    }
}

impl<F: Fn(&JobConfig) -> usize + Send + Sync + 'static> ThreadPool for F {
    fn threads(&self, config: &JobConfig) -> usize {
        self(config)
    }
}
