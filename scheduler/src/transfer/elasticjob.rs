//! Reading what an ElasticJob-Cloud scheduler, 3.0.3 or 2.1.5, keeps in ZooKeeper.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use zookeeper_client::Client;

use crate::zookeeper::{Ensemble, if_present};

const READS_AT_ONCE: usize = 64;

/// Everything is by the name of an app or a job.
pub(super) struct Namespace {
    pub apps: BTreeMap<String, String>,
    pub jobs: BTreeMap<String, String>,
    pub disabled_apps: BTreeSet<String>,
    pub disabled_jobs: BTreeSet<String>,
    /// Counts of runs that wait, as text.
    pub ready: BTreeMap<String, String>,
    /// Shards, as `JOB@-@SHARD`.
    pub failovers: BTreeMap<String, BTreeSet<String>>,
    pub running: BTreeMap<String, BTreeSet<String>>,
    pub has_scheduler: bool,
}

pub(super) async fn read_namespace(ensemble: &Ensemble) -> anyhow::Result<Namespace> {
    let reader = Reader { client: ensemble.connect().await?, ensemble };
    ensure!(
        !reader.names("config").await?.is_empty(),
        "ZooKeeper has no {}; --namespace is elasticjob-cloud for ElasticJob 3, and elastic-job-cloud for 2",
        ensemble.elasticjob_path("config")
    );
    Ok(Namespace {
        apps: reader.texts("config/app").await?,
        jobs: reader.texts("config/job").await?,
        disabled_apps: reader.names("state/disable/app").await?,
        disabled_jobs: reader.names("state/disable/job").await?,
        ready: reader.texts("state/ready").await?,
        failovers: reader.shards("state/failover").await?,
        running: reader.shards("state/running").await?,
        has_scheduler: !reader.names("ha/election").await?.is_empty(),
    })
}

struct Reader<'a> {
    client: Client,
    ensemble: &'a Ensemble,
}

impl Reader<'_> {
    async fn names(&self, folder: &str) -> anyhow::Result<BTreeSet<String>> {
        let path = self.ensemble.elasticjob_path(folder);
        let children = if_present(self.client.get_children(&path).await)
            .with_context(|| format!("cannot list {path}"))?;
        Ok(children.into_iter().flat_map(|(names, _)| names).collect())
    }

    async fn texts(&self, folder: &str) -> anyhow::Result<BTreeMap<String, String>> {
        let read = async |name: String| {
            let path = self.ensemble.elasticjob_path(&format!("{folder}/{name}"));
            let node = if_present(self.client.get_data(&path).await)
                .with_context(|| format!("cannot read {path}"))?;
            let data = node.map(|(data, _)| data).unwrap_or_default();
            anyhow::Ok((name, belfry_common::text::decode_lossy(&data).into_owned()))
        };
        stream::iter(self.names(folder).await?).map(read).buffered(READS_AT_ONCE).try_collect().await
    }

    async fn shards(&self, folder: &str) -> anyhow::Result<BTreeMap<String, BTreeSet<String>>> {
        let read =
            async |job: String| self.names(&format!("{folder}/{job}")).await.map(|shards| (job, shards));
        stream::iter(self.names(folder).await?).map(read).buffered(READS_AT_ONCE).try_collect().await
    }
}
