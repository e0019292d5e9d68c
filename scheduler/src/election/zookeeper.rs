//! The election of a cluster: each scheduler has an ephemeral, numbered node, and the lowest leads.
//!
//! The leader rewrites its node four times in each session timeout. That shows it that it still has a
//! quorum, and lets a standby depose it after exactly one timeout, where ZooKeeper's own expiry can take
//! a `tickTime` longer.

use std::convert::Infallible;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use belfry_common::proto::Candidate;
use prost::Message;
use sha2::{Digest, Sha256};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use zookeeper_client::{Client, CreateMode, Error, OneshotWatcher};

use crate::election::leadership::{Leadership, LeadershipWatch};
use crate::storage::Storage;
use crate::store::Unusable;
use crate::zookeeper::{Ensemble, failure, if_present};

const FOLDER: &str = "election";
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const WITHDRAW_LIMIT: Duration = Duration::from_millis(500);

pub struct Election {
    stop: oneshot::Sender<()>,
    task: JoinHandle<anyhow::Result<()>>,
}

impl Election {
    /// The caller holds the lock on `data_dir`.
    pub fn enter(
        ensemble: Ensemble,
        url: String,
        storage: &Storage,
        leadership: LeadershipWatch,
    ) -> anyhow::Result<Self> {
        let folder = storage.data_dir.metadata()?;
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let digest = Sha256::digest(format!("{boot} {} {} {url}", folder.dev(), folder.ino()));
        let prefix = digest[..8].iter().map(|byte| format!("{byte:02x}")).collect::<String>() + "-";
        let runner = Runner {
            ensemble,
            url,
            store: storage.state.name(),
            prefix,
            leadership,
            terms: 0,
            candidate_node: None,
        };
        let (stop, stopped) = oneshot::channel();
        Ok(Self { stop, task: tokio::spawn(runner.run(stopped)) })
    }

    /// Completes if the election can never be reached with these settings.
    pub async fn failed(&mut self) -> anyhow::Error {
        match (&mut self.task).await {
            Ok(Ok(())) => std::future::pending().await,
            Ok(Err(error)) => error,
            Err(error) => error.into(),
        }
    }

    /// Lets the next scheduler lead at once.
    pub async fn withdraw(self) {
        drop(self.stop);
        let _ = self.task.await;
    }
}

/// Whether any scheduler is running on the namespace.
pub async fn has_candidates(ensemble: &Ensemble) -> anyhow::Result<bool> {
    let children = if_present(ensemble.connect().await?.get_children(&ensemble.own_path(FOLDER)).await)?;
    Ok(children.is_some_and(|(names, _)| !names.is_empty()))
}

/// Says which store the schedulers of the namespace must use from now on.
pub async fn name_store(ensemble: &Ensemble, store: &str) -> anyhow::Result<()> {
    let client = ensemble.connect().await?;
    let folder = ensemble.make_folder(&client, FOLDER).await?;
    client.set_data(&folder, store.as_bytes(), None).await.map(drop).map_err(failure)
}

struct Runner {
    ensemble: Ensemble,
    url: String,
    store: &'static str,
    /// Begins the names of our nodes, so that one left by an earlier session or process is recognised.
    prefix: String,
    leadership: LeadershipWatch,
    terms: u64,
    /// Our node, and the session that owns it.
    candidate_node: Option<(Client, String)>,
}

impl Runner {
    async fn run(mut self, mut stopped: oneshot::Receiver<()>) -> anyhow::Result<()> {
        loop {
            let error = tokio::select! {
                Err(error) = self.take_part() => error,
                _ = &mut stopped => break,
            };
            self.step_aside(format!("{error:#}"));
            if error.is::<Unusable>() {
                return Err(error);
            }
            self.candidate_node = None;
            sleep(RETRY_PAUSE).await;
        }
        self.leadership.update(Leadership::end_term);
        if let Some((client, path)) = &self.candidate_node {
            let _ = timeout(WITHDRAW_LIMIT, client.delete(path, None)).await;
        }
        Ok(())
    }

    /// One session. It is given up at the first disconnect, since others may then be electing without us.
    async fn take_part(&mut self) -> anyhow::Result<Infallible> {
        let client = self.ensemble.connect().await?;
        let mut states = client.state_watcher();
        tokio::select! {
            ended = self.stand(&client) => ended,
            _ = states.changed() => bail!("the connection to ZooKeeper was lost"),
        }
    }

    async fn stand(&mut self, client: &Client) -> anyhow::Result<Infallible> {
        let folder = self.ensemble.make_folder(client, FOLDER).await?;
        self.check_store(client, &folder).await?;
        let (start, node) =
            (format!("{folder}/{}", self.prefix), self.ensemble.node(CreateMode::EphemeralSequential));
        let (_, number) = client.create(&start, &self.describe(None), &node).await.map_err(failure)?;
        let own = format!("{start}{number}");
        self.candidate_node = Some((client.clone(), own.clone()));
        loop {
            let (names, line_changes) = client.list_and_watch_children(&folder).await.map_err(failure)?;
            let mut line: Vec<_> = names.iter().map(|name| format!("{folder}/{name}")).collect();
            line.sort_by_key(|path| path.rsplit_once('-').map(|(_, number)| number.to_owned()));
            if let Some(left_over) = line.iter().find(|path| path.starts_with(&start) && **path != own) {
                if_present(client.delete(left_over, None).await)?;
                continue;
            }
            if !line.contains(&own) {
                bail!("this scheduler was silent for too long, and lost its place in the election");
            }
            self.list_schedulers(client, &line).await?;
            let (elasticjob_runs, elasticjob_changes) = self.watch_elasticjob(client).await?;
            let play_part = async {
                if elasticjob_runs {
                    let path = self.ensemble.elasticjob_path("ha/election");
                    self.step_aside(format!("an ElasticJob scheduler holds {path}; stop it"));
                    self.leadership.update(|current| current.leader = None);
                    std::future::pending().await
                } else if line[0] == own {
                    self.lead(client, &own, line.len() > 1).await
                } else {
                    self.follow(client, &line[0]).await
                }
            };
            tokio::select! {
                Err(error) = play_part => return Err(error),
                _ = line_changes.changed() => {}
                _ = elasticjob_changes.changed() => {}
            }
        }
    }

    /// The folder's data names the cluster's store. A scheduler with another would lead an empty cluster.
    async fn check_store(&self, client: &Client, folder: &str) -> anyhow::Result<()> {
        // Only the first to come finds version 0.
        match client.set_data(folder, self.store.as_bytes(), Some(0)).await {
            Ok(_) | Err(Error::BadVersion) => {}
            Err(error) => return Err(failure(error)),
        }
        let (named, _) = client.get_data(folder).await.map_err(failure)?;
        let (named, own) = (String::from_utf8_lossy(&named), self.store);
        let advice = "give every scheduler the same settings, or move the cluster with backup and restore";
        ensure!(
            named == own,
            Unusable(format!("state_store: it is {own} here, and {named} in this cluster; {advice}"))
        );
        Ok(())
    }

    async fn lead(&mut self, client: &Client, own: &str, has_standby: bool) -> anyhow::Result<Infallible> {
        let wait_limit = self.ensemble.session_timeout;
        let part = |current: &Leadership| (current.epoch, current.wants_step_down);
        loop {
            let known @ (epoch, wants_step_down) = self.leadership.read(part);
            if wants_step_down && has_standby {
                self.leadership.update(Leadership::end_term);
                if_present(client.delete(own, None).await)?;
                bail!("this scheduler cannot write the store, so it lets another try");
            }
            let pulse = timeout(wait_limit / 2, client.set_data(own, &self.describe(epoch), None)).await;
            if_present(pulse.ok().context("ZooKeeper does not confirm that this scheduler leads")?)?
                .context("this scheduler was silent for too long, and was deposed")?;
            self.terms += 1;
            self.leadership.update(|current| {
                current.term.get_or_insert(self.terms);
                current.leader = None;
                current.obstacle = None;
            });
            let _ = timeout(wait_limit / 4, self.leadership.until_changed(&known, part)).await;
        }
    }

    async fn follow(&self, client: &Client, first: &str) -> anyhow::Result<Infallible> {
        while let Some((data, stat, changes)) = if_present(client.get_and_watch_data(first).await)? {
            let leader =
                Candidate::decode(&data[..]).with_context(|| format!("{first} is not a scheduler's node"))?;
            let (url, wait_limit) = (leader.url.clone(), Duration::from_millis(leader.timeout_ms));
            if self.leadership.read(|current| {
                current.obstacle.is_some() || current.leader.as_ref().is_none_or(|known| known.url != url)
            }) {
                tracing::info!("standing by for the leader at {url}");
            }
            self.leadership.update(|current| {
                current.end_term();
                current.leader = Some(leader);
                current.obstacle = None;
            });
            if timeout(wait_limit, changes.changed()).await.is_err() {
                // The version keeps a leader that has just spoken, so a stalled standby can do no harm.
                match client.delete(first, Some(stat.version)).await {
                    Ok(()) => tracing::warn!("the leader at {url} is silent, and was deposed"),
                    Err(Error::BadVersion | Error::NoNode) => {}
                    Err(error) => return Err(failure(error)),
                }
            }
        }
        self.leadership.update(|current| current.leader = None);
        std::future::pending().await
    }

    async fn list_schedulers(&self, client: &Client, line: &[String]) -> anyhow::Result<()> {
        let mut urls = Vec::new();
        for path in line {
            let node = if_present(client.get_data(path).await)?;
            urls.extend(
                node.and_then(|(data, _)| Candidate::decode(&data[..]).ok()).map(|candidate| candidate.url),
            );
        }
        urls.sort();
        self.leadership.update(|current| current.schedulers = urls);
        Ok(())
    }

    /// Whether an ElasticJob scheduler runs on the namespace, and word of any change to that.
    async fn watch_elasticjob(&self, client: &Client) -> anyhow::Result<(bool, OneshotWatcher)> {
        let path = self.ensemble.elasticjob_path("ha/election");
        loop {
            if let Some((schedulers, changes)) = if_present(client.list_and_watch_children(&path).await)? {
                return Ok((!schedulers.is_empty(), changes));
            }
            if let (None, changes) = client.check_and_watch_stat(&path).await.map_err(failure)? {
                return Ok((false, changes));
            }
        }
    }

    fn step_aside(&self, why: String) {
        if self.leadership.read(|current| current.obstacle.as_ref() != Some(&why)) {
            tracing::warn!("not leading: {why}");
        }
        self.leadership.update(|current| {
            current.end_term();
            current.obstacle = Some(why);
        });
    }

    fn describe(&self, epoch: Option<u64>) -> Vec<u8> {
        let timeout_ms = self.ensemble.session_timeout.as_millis() as u64;
        Candidate { url: self.url.clone(), epoch, timeout_ms }.encode_to_vec()
    }
}
