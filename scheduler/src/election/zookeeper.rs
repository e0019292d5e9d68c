//! The election in ZooKeeper: each scheduler has an ephemeral, numbered node, and the lowest leads.
//!
//! The leader rewrites its node four times in each session timeout. That shows it that it still has a
//! quorum, and lets a standby depose it after exactly one timeout, where ZooKeeper's own expiry can take
//! a `tickTime` longer.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use belfry_common::proto::Candidate;
use prost::Message;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use zookeeper_client::{Client, CreateMode, Error, OneshotWatcher};

use super::candidacy::{CANNOT_WRITE, Candidacy, LOST_PLACE, RETRY_PAUSE, WITHDRAW_LIMIT};
use super::leadership::Leadership;
use super::process_watch::until_gone;
use crate::store::Unusable;
use crate::zookeeper::{Ensemble, failure, if_present};

const FOLDER: &str = "election";

/// Whether any scheduler is running on the namespace.
pub(super) async fn has_candidates(ensemble: &Ensemble) -> anyhow::Result<bool> {
    let children = if_present(ensemble.connect().await?.get_children(&ensemble.own_path(FOLDER)).await)?;
    Ok(children.is_some_and(|(names, _)| !names.is_empty()))
}

/// Says which store the schedulers of the namespace must use from now on.
pub async fn name_store(ensemble: &Ensemble, store: &str) -> anyhow::Result<()> {
    let client = ensemble.connect().await?;
    let folder = ensemble.make_folder(&client, FOLDER).await?;
    client.set_data(&folder, store.as_bytes(), None).await.map(drop).map_err(failure)
}

pub(super) struct Runner {
    candidacy: Candidacy,
    ensemble: Ensemble,
    store: &'static str,
    /// Our node, and the session that owns it.
    candidate_node: Option<(Client, String)>,
}

impl Runner {
    pub fn new(candidacy: Candidacy, ensemble: Ensemble, store: &'static str) -> Self {
        Self { candidacy, ensemble, store, candidate_node: None }
    }

    pub async fn run(mut self, mut stopped: oneshot::Receiver<()>) -> anyhow::Result<()> {
        loop {
            let error = tokio::select! {
                Err(error) = self.take_part() => error,
                _ = &mut stopped => break,
            };
            self.candidacy.step_aside(format!("{error:#}"));
            if error.is::<Unusable>() {
                return Err(error);
            }
            self.candidate_node = None;
            sleep(RETRY_PAUSE).await;
        }
        self.candidacy.leadership.update(Leadership::end_term);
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
            (format!("{folder}/{}-", self.candidacy.id), self.ensemble.node(CreateMode::EphemeralSequential));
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
                bail!(LOST_PLACE);
            }
            self.list_schedulers(client, &line).await?;
            let (elasticjob_runs, elasticjob_changes) = self.watch_elasticjob(client).await?;
            let play_part = async {
                if elasticjob_runs {
                    let path = self.ensemble.elasticjob_path("ha/election");
                    self.candidacy.step_aside(format!("an ElasticJob scheduler holds {path}; stop it"));
                    self.candidacy.leadership.update(|current| current.leader = None);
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
            let known @ (epoch, wants_step_down) = self.candidacy.leadership.read(part);
            if wants_step_down && has_standby {
                self.candidacy.leadership.update(Leadership::end_term);
                if_present(client.delete(own, None).await)?;
                bail!(CANNOT_WRITE);
            }
            let pulse = timeout(wait_limit / 2, client.set_data(own, &self.describe(epoch), None)).await;
            if_present(pulse.ok().context("ZooKeeper does not confirm that this scheduler leads")?)?
                .context("this scheduler was silent for too long, and was deposed")?;
            self.candidacy.lead();
            let _ = timeout(wait_limit / 4, self.candidacy.leadership.until_changed(&known, part)).await;
        }
    }

    async fn follow(&self, client: &Client, first: &str) -> anyhow::Result<Infallible> {
        if let Some((data, _)) = if_present(client.get_data(first).await)? {
            let url = decode(first, &data)?.url;
            tokio::select! {
                outcome = self.depose_when_silent(client, first) => outcome?,
                () = until_gone(&url) => depose(client, first, None, format!("the leader at {url} has ended")).await?,
            }
        }
        self.candidacy.leadership.update(|current| current.leader = None);
        std::future::pending().await
    }

    /// Returns once the leader's node is gone.
    async fn depose_when_silent(&self, client: &Client, first: &str) -> anyhow::Result<()> {
        while let Some((data, stat, changes)) = if_present(client.get_and_watch_data(first).await)? {
            let leader = decode(first, &data)?;
            let (url, wait_limit) = (leader.url.clone(), Duration::from_millis(leader.timeout_ms));
            self.candidacy.follow(leader);
            if timeout(wait_limit, changes.changed()).await.is_err() {
                // The version keeps a leader that has just spoken, so a stalled standby can do no harm.
                depose(client, first, Some(stat.version), format!("the leader at {url} is silent")).await?;
            }
        }
        Ok(())
    }

    async fn list_schedulers(&self, client: &Client, line: &[String]) -> anyhow::Result<()> {
        let mut urls = Vec::new();
        for path in line {
            let node = if_present(client.get_data(path).await)?;
            urls.extend(
                node.and_then(|(data, _)| Candidate::decode(&data[..]).ok()).map(|candidate| candidate.url),
            );
        }
        self.candidacy.list_schedulers(urls);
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

    fn describe(&self, epoch: Option<u64>) -> Vec<u8> {
        self.candidacy.describe(epoch).encode_to_vec()
    }
}

/// In a task of its own, since the change of the line cancels the caller before ZooKeeper's answer comes.
async fn depose(client: &Client, node: &str, version: Option<i32>, cause: String) -> anyhow::Result<()> {
    let (client, node) = (client.clone(), node.to_owned());
    let deletion = tokio::spawn(async move {
        match client.delete(&node, version).await {
            Ok(()) => tracing::warn!("{cause}, and was deposed"),
            Err(Error::BadVersion | Error::NoNode) => {}
            Err(error) => return Err(failure(error)),
        }
        Ok(())
    });
    deletion.await?
}

fn decode(path: &str, data: &[u8]) -> anyhow::Result<Candidate> {
    Candidate::decode(data).with_context(|| format!("{path} is not a scheduler's node"))
}
