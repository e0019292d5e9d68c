//! What the master says of tasks, executors and agents.

use std::time::Duration;

use belfry_common::mesos::scheduler_call::{Acknowledge, Reconcile, Task, Type};
use belfry_common::mesos::scheduler_event::Failure;
use belfry_common::mesos::{
    SchedulerCall, TaskState as State, TaskStatus, allocation_of_task, task_status::Reason,
};
use belfry_common::proto::{NEVER_JOINED, leader_message::Kind};
use tokio::time::Instant;

use super::framework::Framework;
use super::master::call;
use crate::core::AllocationLoss;
use crate::driver::Unavailable;

const SHUN_FOR: Duration = Duration::from_secs(1);
const SHUN_AT_MOST: Duration = Duration::from_secs(300);

impl Framework {
    /// An update is acknowledged only when what it means is stored: a task that ends as it should was
    /// released in a commit before, and for any other this waits for the commit.
    pub async fn take_update(&mut self, status: TaskStatus) -> Result<(), Unavailable> {
        let allocation =
            allocation_of_task(&status.task).filter(|allocation| self.tasks.contains_key(allocation));
        // A state from a later Mesos reads as the first, and so changes nothing.
        let is_alive = matches!(
            status.state(),
            State::TaskStaging | State::TaskStarting | State::TaskRunning | State::TaskKilling
        );
        match allocation {
            None if is_alive => {
                self.kill_task(Task { task: status.task.clone(), agent: status.agent.clone() })
            }
            None => {}
            Some(allocation) if self.tasks[&allocation].is_released && is_alive => {}
            Some(allocation) if self.tasks[&allocation].is_released => {
                self.forget_task(allocation);
                // Its resources would otherwise wait for the master's next round.
                self.set_waiting(self.is_waiting);
            }
            Some(allocation) if is_alive => {
                self.tasks.get_mut(&allocation).expect("it is known").remind_at = None
            }
            Some(allocation) => self.take_ending(allocation, &status).await?,
        }
        if let Some((uuid, agent)) = status.uuid.zip(status.agent) {
            self.call(SchedulerCall {
                acknowledge: Some(Acknowledge { agent, task: status.task, uuid }),
                ..call(Type::Acknowledge)
            });
        }
        Ok(())
    }

    pub fn take_failure(&mut self, failure: Failure) {
        match (failure.executor, failure.agent) {
            (Some(id), _) => {
                if let Some(executor) = self.executors.get_mut(&id.value) {
                    executor.is_retiring = true;
                }
            }
            (None, Some(id)) => {
                if let Some(host) = self.hosts.get_mut(&id.value) {
                    host.seen_at = None;
                }
            }
            (None, None) => {}
        }
    }

    pub fn reconcile(&self, tasks: Vec<Task>) {
        if !tasks.is_empty() {
            self.call(SchedulerCall { reconcile: Some(Reconcile { tasks }), ..call(Type::Reconcile) });
        }
    }

    /// Makes the master list all its tasks, which shows up strangers.
    pub fn reconcile_all(&self) {
        self.call(SchedulerCall { reconcile: Some(Reconcile::default()), ..call(Type::Reconcile) });
    }

    /// Ends the allocations in the core, and stops whatever may still be running in them.
    pub async fn lose_allocations(&mut self, losses: Vec<(u64, AllocationLoss)>) -> Result<(), Unavailable> {
        let mut lost = Vec::new();
        for (allocation, loss) in losses {
            let executor = self.link_of_task(allocation);
            let Some(task) = self.forget_task(allocation) else { continue };
            if let Some((executor, attempt)) = executor.zip(task.attempt) {
                self.context.links.send(executor, Kind::Kill(attempt.id));
            }
            lost.extend(self.hosts.get(&task.host).map(|host| (host.link, allocation, loss)));
        }
        self.context
            .driver
            .change(|core| {
                for (link, allocation, loss) in lost {
                    core.allocation_lost(link, allocation, loss);
                }
            })
            .await
    }

    async fn take_ending(&mut self, allocation: u64, status: &TaskStatus) -> Result<(), Unavailable> {
        let is_doubt = matches!(status.state(), State::TaskUnreachable | State::TaskUnknown);
        if is_doubt && self.link_of_task(allocation).is_some() {
            // The master has lost touch with the host, but this scheduler has not.
            self.tasks.get_mut(&allocation).expect("it is known").remind_at = None;
            return Ok(());
        }
        let task = &self.tasks[&allocation];
        let said =
            status.message.as_ref().map(|message| format!(" ({})", message.trim())).unwrap_or_default();
        let why = format!("Mesos says {}{said}", status.state().as_str_name());
        let executor = task.executor.as_ref().and_then(|id| self.executors.get(id));
        // A registered agent that has never heard of the task. One that had run would have an update waiting.
        let never_came = status.state() == State::TaskGone
            && status.reason() == Reason::Reconciliation
            && !task.has_arrived;
        let was_sent = task.attempt.as_ref().is_some_and(|attempt| attempt.may_have_been_sent);
        let never_joined = status.message().starts_with(NEVER_JOINED);
        let host = task.host.clone();
        let loss = match status.state() {
            _ if never_came || was_sent && never_joined => AllocationLoss::Unused(why),
            _ if was_sent => AllocationLoss::Lost(why),
            State::TaskFailed if executor.is_some_and(|executor| executor.heard_at.is_none()) => {
                let why = format!(
                    "its executor, '{}' (remote_binary), did not start: {why}",
                    self.context.remote_binary
                );
                let has_alternative =
                    self.hosts.iter().any(|(id, other)| *id != host && other.failed_starts == 0);
                if let Some(host) = self.hosts.get_mut(&host) {
                    host.failed_starts += 1;
                }
                self.shun(&host, &why, has_alternative).await;
                if has_alternative { AllocationLoss::Unused(why) } else { AllocationLoss::Unusable(why) }
            }
            State::TaskError => {
                self.shun(&host, &why, false).await;
                AllocationLoss::Unusable(why)
            }
            _ => AllocationLoss::Unused(why),
        };
        self.lose_allocations(vec![(allocation, loss)]).await
    }

    /// For longer each time, unless there is nowhere else to try.
    async fn shun(&mut self, host: &str, why: &str, has_alternative: bool) {
        let problem = self.hosts.get_mut(host).map(|host| {
            let doublings = if has_alternative { host.failed_starts.min(10) } else { 0 };
            host.shunned_until = Instant::now() + SHUN_AT_MOST.min(SHUN_FOR * (1 << doublings));
            format!("a task on '{}' failed: {why}", host.name)
        });
        self.set_problem(problem).await;
    }
}
