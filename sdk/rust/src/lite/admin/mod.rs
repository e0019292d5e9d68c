//! Managing the jobs of a namespace, whether Rust or Java runs them.

mod dump;
mod operate;
mod statistics;

use belfry_common::name::check_name;

pub use dump::DumpServer;
pub use operate::{Action, Target};
pub use statistics::{ItemInfo, ItemStatus, JobInfo, JobStatus, ServerInfo};

use super::config::Stored;
use super::nodes::Nodes;
use super::setup::check_built_in_handler;
use super::{Error, JobConfig, Registry, Result, Work};

/// ElasticJob's configuration, operate and statistics APIs. It need not run in an instance.
#[derive(Clone)]
pub struct Admin {
    registry: Registry,
}

impl Admin {
    /// For the registry's namespace.
    pub fn new(registry: &Registry) -> Self {
        Self { registry: registry.clone() }
    }

    /// The top nodes of the registry's ZooKeeper that hold a job and may be read, sorted.
    pub fn namespaces(&self) -> Result<Vec<String>> {
        let (root, mut found) = (self.registry.root()?, Vec::new());
        for name in root.children("")? {
            match job_names(&root.below(&name)) {
                Ok(jobs) => found.extend(jobs.first().map(|_| name)),
                Err(Error::Invalid(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(found)
    }

    /// With its secrets; see [`JobConfig::masked`].
    pub fn config(&self, job: &str) -> Result<JobConfig> {
        self.find(job)?.1.config()
    }

    /// Replaces a job's settings. Its instances take them up at once.
    pub fn update_config(&self, config: JobConfig) -> Result {
        config.check().map_err(Error::of_invalid)?;
        loop {
            let (nodes, stored) = self.find(&config.job_name)?;
            nodes.check_room_for(config.sharding_total_count)?;
            let class = nodes.text("")?.unwrap_or_default();
            let whole = stored.complete(config.clone(), stored.is_legacy() || class.contains('.'))?;
            // Props that these rules already refuse are read by other code than ours.
            if stored.config().is_ok_and(|old| check_props(&old, &class).is_ok()) {
                check_props(&whole, &class)?;
            }
            if stored.replace(&nodes, &whole)? {
                return Ok(());
            }
        }
    }

    /// Deletes all of a job's nodes, which shuts its instances down.
    pub fn delete_job(&self, job: &str) -> Result {
        let (nodes, _) = self.find(job)?;
        operate::shut_down(&nodes, None)?;
        nodes.delete("")
    }

    fn find(&self, job: &str) -> Result<(Nodes, Stored)> {
        check_name("job", job).map_err(Error::of_invalid)?;
        let nodes = self.registry.namespace()?.below(job);
        let missing =
            || format!("the namespace '{}' has no Lite job '{job}'", self.registry.config().namespace);
        Stored::find(&nodes)?.map(|stored| (nodes, stored)).ok_or_else(|| Error::NotFound(missing()))
    }

    /// Leaves out a job that is removed meanwhile.
    fn for_each_job<T>(&self, mut visit: impl FnMut(&str, &Nodes, &Stored) -> Result<T>) -> Result<Vec<T>> {
        let (namespace, mut all) = (self.registry.namespace()?, Vec::new());
        for name in job_names(&namespace)? {
            let nodes = namespace.below(&name);
            all.extend(Stored::find(&nodes)?.map(|stored| visit(&name, &nodes, &stored)).transpose()?);
        }
        Ok(all)
    }
}

/// What can be checked without the instances' program.
fn check_props(config: &JobConfig, class: &str) -> Result {
    let mut built_in = [Work::script(), Work::http()].into_iter();
    built_in.find(|work| work.class() == class).map_or(Ok(()), |work| work.check(config))?;
    check_built_in_handler(config)
}

fn job_names(namespace: &Nodes) -> Result<Vec<String>> {
    let read = async |name: &String| {
        let config = namespace.fetch(&format!("{name}/{}", super::layout::CONFIG)).await?;
        Ok(config.filter(|node| node.text.contains("jobName")).map(|_| name.clone()))
    };
    Ok(namespace.read_each(&namespace.children("")?, read)?.into_iter().flatten().collect())
}
