//! Deciding how many agents to have from Nomad, and which to return.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use belfry_common::labels::{format_labels, satisfies};
use belfry_common::resources::milli_to_cpu;
use tokio::time::{Instant, sleep, timeout};

use super::api::{Api, Status};
use super::{NomadSettings, job};
use crate::core::{AgentView, PendingDemand};
use crate::driver::Unavailable;
use crate::providers::ProviderContext;

/// After a takeover, the agents that are there get this long to join before any is added.
const SETTLE_TIME: Duration = Duration::from_secs(1);
/// Lets a burst be seen whole.
const PAUSE: Duration = Duration::from_millis(100);
/// While an agent is on its way in or out, or Nomad fails.
const LOOK_AGAIN: Duration = Duration::from_millis(500);
const TIME_TO_JOIN: Duration = Duration::from_secs(120);
/// Stored, because a restore changes the cluster's id but must still find its agents.
const PREFIX_KEY: &str = "nomad_prefix";
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

pub(super) struct Autoscaler<'a> {
    settings: &'a NomadSettings,
    context: &'a ProviderContext,
    api: &'a Api,
    /// Of this cluster's jobs, which are also its agents' names.
    prefix: String,
    /// `None` until Nomad has been asked, and after it has failed.
    jobs: Option<BTreeMap<String, Status>>,
    /// Since when each job has been running without its agent having joined.
    unjoined_since: BTreeMap<String, Instant>,
    /// Why the last agent failed to start, how long the next must wait, and until when.
    backoff: Option<(String, Duration, Instant)>,
}

type Agents = BTreeMap<String, AgentView>;

impl<'a> Autoscaler<'a> {
    pub async fn run(
        settings: &'a NomadSettings,
        context: &'a ProviderContext,
        api: &'a Api,
    ) -> Result<Infallible, Unavailable> {
        let first = format!("belfry-{}-", context.cluster_tag());
        let prefix = context.driver.change(|core| {
            let prefix = core.provider_state(PREFIX_KEY).unwrap_or(first);
            core.set_provider_state(PREFIX_KEY, Some(prefix.clone()));
            prefix
        });
        let prefix = prefix.await?;
        let mut autoscaler = Self {
            settings,
            context,
            api,
            prefix,
            jobs: None,
            unjoined_since: BTreeMap::new(),
            backoff: None,
        };
        let mut known_problem = None;
        sleep(SETTLE_TIME).await;
        loop {
            let (prefix, labels) = (autoscaler.prefix.clone(), autoscaler.settings.agent_labels.clone());
            let (demand_version, pending_demands, agents) = context
                .driver
                .read(move |core| {
                    let own = core
                        .agents_after(&prefix, usize::MAX)
                        .into_iter()
                        .take_while(|agent| agent.name.starts_with(&prefix));
                    (
                        core.demand_version(),
                        core.pending_demands(&labels),
                        own.map(|agent| (agent.name.clone(), agent)).collect::<Agents>(),
                    )
                })
                .await?;
            let problem = autoscaler.adjust(&pending_demands, &agents).await.unwrap_or_else(|error| {
                autoscaler.jobs = None;
                Some(format!("{error:#}"))
            });
            context.set_problem("nomad", &mut known_problem, problem).await;
            sleep(PAUSE).await;
            if let Ok(changed) = timeout(
                autoscaler.time_to_next_look(&pending_demands, &agents),
                context.next_demand_version(demand_version),
            )
            .await
            {
                changed?;
            }
        }
    }

    /// Gives what keeps waiting work from getting more agents.
    async fn adjust(
        &mut self,
        pending_demands: &[PendingDemand],
        agents: &Agents,
    ) -> anyhow::Result<Option<String>> {
        if !self.is_settled(agents) {
            self.refresh().await?;
        }
        let (wanted, misfit) = self.agents_wanted(pending_demands, agents);
        self.return_agents(agents, wanted).await?;
        let jobs = self.jobs.clone().unwrap_or_default();
        let is_spare = |id: &&String| {
            agents
                .get(*id)
                .is_none_or(|agent| agent.state == "ready" && (agent.idle_ms.is_some() || !agent.connected))
        };
        let missing = wanted.saturating_sub(jobs.keys().filter(is_spare).count());
        let allowed = self.settings.max_agents.saturating_sub(jobs.len());
        if self.backoff.as_ref().is_none_or(|(_, _, until)| *until <= Instant::now()) {
            for _ in 0..missing.min(allowed) {
                self.add_agent().await?;
            }
        }
        let unplaced = match jobs.iter().find(|(_, status)| **status == Status::Pending) {
            Some((id, _)) => self.api.why_unplaced(id).await?,
            None => None,
        };
        let at_limit = (missing > allowed)
            .then(|| format!("nomad_max_agents ({}) is reached", self.settings.max_agents));
        let failed = self.backoff.as_ref().filter(|_| wanted > 0).map(|(why, ..)| why.clone());
        Ok(unplaced.or(failed).or(at_limit).or(misfit))
    }

    /// Whether every job has its agent and every agent its job, so that Nomad can have no news.
    fn is_settled(&self, agents: &Agents) -> bool {
        self.jobs.as_ref().is_some_and(|jobs| {
            jobs.keys().eq(agents.keys()) && jobs.values().all(|status| *status == Status::Running)
        }) && agents.values().all(|agent| agent.connected && agent.state == "ready")
    }

    async fn refresh(&mut self) -> anyhow::Result<()> {
        let jobs = self.api.jobs(&self.prefix).await?;
        if self.jobs.is_none() {
            // Left by a failure between the two calls that add or remove an agent.
            for owner in self
                .api
                .variable_owners(&self.prefix)
                .await?
                .iter()
                .filter(|owner| !jobs.contains_key(*owner))
            {
                self.api.remove_variable(owner).await?;
            }
        }
        self.unjoined_since.retain(|id, _| jobs.contains_key(id));
        self.jobs = Some(jobs);
        Ok(())
    }

    /// How many empty agents the waiting work would fill, and why some of it could use none.
    fn agents_wanted(&self, pending_demands: &[PendingDemand], agents: &Agents) -> (usize, Option<String>) {
        let NomadSettings { agent_size: size, agent_labels, max_agents, .. } = self.settings;
        let (mut wanted, mut misfit) = (0.0, None);
        // Only an agent can tell what its node can do. If none of those that have joined can, more would not help.
        let joined = Vec::from_iter(agents.values().filter(|agent| agent.connected));
        let all_lack = |capability: &&String| {
            !joined.is_empty() && joined.iter().all(|agent| !agent.capabilities.contains(capability))
        };
        for PendingDemand { demand, constraints, capabilities, shards, together, per_agent } in
            pending_demands
        {
            let per_agent = (size.cpu_milli.saturating_sub(demand.app_cpu_milli) / demand.cpu_milli)
                .min(size.memory_mb / demand.memory_mb)
                .min(*per_agent);
            if !satisfies(agent_labels, constraints) {
                misfit = Some(format!(
                    "Nomad's agents would not have {} (nomad_agent_labels)",
                    format_labels(constraints)
                ));
            } else if let Some(capability) = capabilities.iter().find(all_lack) {
                misfit = Some(format!("Nomad's agents lack the capability '{capability}'"));
            } else if per_agent * (*max_agents as u64) < u64::from(*together) {
                let cpus = milli_to_cpu(size.cpu_milli);
                misfit = Some(format!(
                    "Nomad's agents, at most {max_agents} of {cpus} CPU and {} MB, are too small for some waiting work",
                    size.memory_mb
                ));
            } else {
                wanted += *shards as f64 / per_agent as f64;
            }
        }
        ((wanted - 1e-9).ceil() as usize, misfit)
    }

    async fn add_agent(&mut self) -> anyhow::Result<()> {
        let (id, contact) = (format!("{}{:08x}", self.prefix, rand::random::<u32>()), self.context.contact());
        self.api
            .add_job(
                &id,
                job::describe(&id, self.settings, &self.context.remote_binary, &contact),
                &contact.token,
            )
            .await?;
        self.jobs.get_or_insert_default().insert(id, Status::Pending);
        Ok(())
    }

    async fn return_agents(&mut self, agents: &Agents, wanted: usize) -> anyhow::Result<()> {
        for (id, status) in self.jobs.clone().unwrap_or_default() {
            let is_done = match agents.get(&id) {
                None => self.is_given_up(&id, status, wanted).await?,
                Some(agent) => {
                    if self.unjoined_since.remove(&id).is_some() {
                        self.backoff = None;
                    }
                    // One that is idle while work waits is being saved up for a gang.
                    agent.state != "ready" && agent.idle_ms.is_some()
                        || wanted == 0 && self.drain_if_idle(agent).await?
                }
            };
            if is_done {
                self.api.remove_job(&id).await?;
                self.jobs.get_or_insert_default().remove(&id);
            }
        }
        let has_job = |name: &String| self.jobs.as_ref().is_some_and(|jobs| jobs.contains_key(name));
        for name in agents
            .values()
            .filter(|agent| agent.state == "lost" && !has_job(&agent.name))
            .map(|agent| agent.name.clone())
        {
            self.context.driver.tell(move |core| core.forget_agent(&name)).await;
        }
        Ok(())
    }

    /// For a job whose agent has never joined. One that is already running will join, and be idle.
    async fn is_given_up(&mut self, id: &str, status: Status, wanted: usize) -> anyhow::Result<bool> {
        let since = *self.unjoined_since.entry(id.to_owned()).or_insert_with(Instant::now);
        let cause = match status {
            Status::Pending => {
                self.unjoined_since.insert(id.to_owned(), Instant::now());
                return Ok(wanted == 0);
            }
            Status::Running if since.elapsed() < TIME_TO_JOIN => return Ok(false),
            Status::Running => "it never started".to_owned(),
            Status::Dead => self.api.why_dead(id).await?,
        };
        let (binary, url) = (&self.context.remote_binary, &self.context.url);
        let why = format!(
            "an agent on Nomad did not join ({cause}); its node needs '{binary}' (remote_binary), and must reach {url}"
        );
        let pause = self.backoff.as_ref().map_or(LOOK_AGAIN, |(_, pause, _)| LONGEST_BACKOFF.min(*pause * 2));
        self.backoff = Some((why, pause, Instant::now() + pause));
        Ok(true)
    }

    /// Checked and drained in one step, so that no work can be placed in between.
    async fn drain_if_idle(&self, agent: &AgentView) -> Result<bool, Unavailable> {
        let (name, limit) = (agent.name.clone(), Some(self.settings.idle_timeout.as_millis() as u64));
        if agent.idle_ms < limit {
            return Ok(false);
        }
        let drain = move |core: &mut crate::core::Core| {
            core.agent(&name).is_ok_and(|agent| agent.idle_ms >= limit)
                && core.set_drained(&name, true).is_ok()
        };
        self.context.driver.change(drain).await
    }

    fn time_to_next_look(&self, pending_demands: &[PendingDemand], agents: &Agents) -> Duration {
        if !self.is_settled(agents) || self.backoff.is_some() && !pending_demands.is_empty() {
            return LOOK_AGAIN;
        }
        let longest_idle = agents.values().filter_map(|agent| agent.idle_ms).max().map(Duration::from_millis);
        longest_idle
            .map_or(Duration::MAX, |idle| self.settings.idle_timeout.saturating_sub(idle).max(LOOK_AGAIN))
    }
}
