//! The executors' streams. To the core, all of a host's executors together are one agent.

use belfry_common::mesos::ExecutorInfo;
use belfry_common::proto::{Demand, Hello, Welcome, agent_message, leader_message::Kind};
use prost::Message;
use tokio::time::Instant;

use super::Sandbox;
use super::framework::{Executor, Framework};
use crate::core::LinkId;

impl Executor {
    pub fn new(definition: ExecutorInfo, host: String) -> Self {
        Self {
            definition,
            host,
            link: None,
            heard_at: None,
            sandbox: String::new(),
            busy_at: Instant::now(),
            is_retiring: false,
            capabilities: Vec::new(),
        }
    }

    /// Only the app's name and CPU are set.
    pub fn app(&self) -> Demand {
        Demand::decode(self.definition.data()).unwrap_or_default()
    }
}

impl Framework {
    pub fn admit(&mut self, link: LinkId, hello: Hello) -> bool {
        let own = hello.executor.clone().unwrap_or_default();
        let (Some(protocol), Ok(definition)) =
            (hello.shared_protocol(), ExecutorInfo::decode(&own.definition[..]))
        else {
            let why = format!(
                "the executor speaks protocol {}; install the scheduler's release at remote_binary",
                hello.protocol
            );
            self.context.links.send(link, Kind::Refusal(why));
            return false;
        };
        self.context.links.send(link, Kind::Welcome(Welcome { protocol, ..self.welcome.clone() }));
        let id = definition.id.value.clone();
        if let Some(host) = self.hosts.get_mut(&own.mesos_agent) {
            host.failed_starts = 0;
        }
        let executor =
            self.executors.entry(id.clone()).or_insert_with(|| Executor::new(definition, own.mesos_agent));
        if let Some(earlier) = executor.link.replace(link) {
            self.context.links.close(earlier);
        }
        executor.heard_at = Some(Instant::now());
        executor.sandbox = own.sandbox;
        executor.is_retiring |= hello.leaving;
        executor.capabilities = hello.capabilities;
        self.executor_of_link.insert(link, id.clone());
        for superseded in
            hello.attempts.iter().filter(|known| !self.allocation_of_attempt.contains_key(&known.id))
        {
            self.context.links.send(link, Kind::Kill(superseded.id));
        }
        for allocation in own.allocations {
            self.note_arrival(&id, allocation);
        }
        true
    }

    pub async fn hear(&mut self, link: LinkId, message: agent_message::Kind) {
        let Some(id) = self.executor_of_link.get(&link).cloned() else { return };
        let Some(executor) = self.executors.get_mut(&id).filter(|executor| executor.link == Some(link))
        else {
            return;
        };
        executor.heard_at = Some(Instant::now());
        let (driver, host) = (&self.context.driver, self.hosts.get(&executor.host).map(|host| host.link));
        match (message, host) {
            (agent_message::Kind::AllocationArrived(allocation), _) => {
                self.note_arrival(&id, allocation);
                if self.master.is_some() {
                    self.set_problem(None).await;
                }
            }
            (agent_message::Kind::Leaving(_), _) => executor.is_retiring = true,
            (agent_message::Kind::Report(report), Some(host)) => {
                if report.state().is_final() {
                    self.reporter_of_attempt.insert(report.attempt_id, link);
                }
                driver.tell(move |core| core.agent_reported(host, report)).await;
            }
            (agent_message::Kind::Report(report), None) => {
                self.context.links.send(link, Kind::Acknowledge(report.attempt_id))
            }
            (agent_message::Kind::Lease(lease), Some(host)) => {
                driver.tell(move |core| core.agent_asks_lease(host, lease)).await
            }
            _ => {}
        }
    }

    pub fn hang_up(&mut self, link: LinkId) {
        if let Some(executor) = self.executor_of_link.remove(&link).and_then(|id| self.executors.get_mut(&id))
        {
            executor.link.take_if(|current| *current == link);
        }
    }

    pub fn sandboxes(&self, app: &str) -> Vec<Sandbox> {
        let sandbox = |executor: &Executor| {
            let (hostname, _) = self.hosts.get(&executor.host)?.name.rsplit_once('@')?;
            // Without the agent's work folder, as ElasticJob gives it.
            let path = &executor.sandbox[executor.sandbox.rfind("/slaves/").unwrap_or(0)..];
            Some(Sandbox { hostname: hostname.to_owned(), path: path.to_owned() })
        };
        self.executors
            .values()
            .filter(|executor| executor.link.is_some() && executor.app().app == app)
            .filter_map(sandbox)
            .collect()
    }

    /// A task that is not known is killed when the master next lists it, or with its idle executor.
    fn note_arrival(&mut self, executor: &str, allocation: u64) {
        if let Some(task) = self.tasks.get_mut(&allocation) {
            task.executor = Some(executor.to_owned());
            task.has_arrived = true;
            self.send_attempt(allocation);
        }
    }
}
