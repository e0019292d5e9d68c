//! What happens by the clock: giving up the silent, repeating lost calls, and letting the idle go.

use std::collections::HashSet;
use std::time::Duration;

use belfry_common::mesos::SchedulerCall;
use belfry_common::mesos::scheduler_call::{Shutdown, Type};
use belfry_common::proto::{Dismiss, leader_message::Kind};
use belfry_common::time::format_duration_ms;
use tokio::time::Instant;

use super::framework::{Framework, TaskState};
use super::master::call;
use crate::core::AllocationLoss;
use crate::driver::Unavailable;

pub const REMIND_AFTER: Duration = Duration::from_secs(5);
const MAINTENANCE_EVERY: Duration = Duration::from_millis(250);
/// Upkeep this late means that the scheduler itself was stalled, and not the executors.
const STALL: Duration = Duration::from_secs(1);
/// While work waits, an idle executor may hold the very resources that it needs.
const IDLE_WHILE_WORK_WAITS: Duration = Duration::from_secs(2);
/// Without a task or an offer in this many surveys, an agent must have gone while nobody was subscribed.
const SURVEYS_TO_MISS: u32 = 4;

impl Framework {
    /// With no task and no executor, only the survey is left.
    pub fn maintenance_at(&self) -> Instant {
        let is_idle = self.tasks.is_empty()
            && self.executors.is_empty()
            && self.hosts.values().all(|host| host.seen_at.is_some());
        if is_idle { self.next_survey } else { self.next_maintenance }
    }

    pub async fn keep_up(&mut self, due: Instant) -> Result<(), Unavailable> {
        let now = Instant::now();
        self.next_maintenance = now + MAINTENANCE_EVERY;
        if now - due > STALL {
            for executor in self.executors.values_mut() {
                executor.heard_at = executor.heard_at.map(|_| now);
            }
            for task in self.tasks.values_mut() {
                task.arrive_by = task.arrive_by.max(now + self.settings.agent_timeout);
            }
        }
        if now >= self.next_survey {
            self.survey();
        }
        self.give_up_the_silent(now).await?;
        self.remind_master(now);
        self.retire_idle_executors(now);
        self.drop_absent_hosts(now).await;
        Ok(())
    }

    /// Compares notes with the master on every task, and has it offer every agent once.
    pub fn survey(&mut self) {
        self.next_survey = Instant::now() + self.settings.reconcile_every;
        for task in self.tasks.values_mut() {
            task.remind_at = Some(Instant::now());
        }
        self.reconcile_all();
        self.call(call(Type::Revive));
        self.is_suppressed = false;
    }

    async fn give_up_the_silent(&mut self, now: Instant) -> Result<(), Unavailable> {
        let timeout = self.settings.agent_timeout;
        let is_silent =
            |task: &TaskState| match task.executor.as_ref().and_then(|id| self.executors.get(id)?.heard_at) {
                Some(heard_at) if now - heard_at >= timeout => true,
                _ => !task.has_arrived && now >= task.arrive_by,
            };
        let mut losses = Vec::new();
        for task in self.tasks.values().filter(|task| !task.is_released && is_silent(task)) {
            self.kill_task(task.reference());
            let host = self.hosts.get(&task.host).map_or("", |host| &host.name);
            let why = format!(
                "its executor on '{host}' was silent for {}",
                format_duration_ms(timeout.as_millis() as u64)
            );
            let was_sent = task.attempt.as_ref().is_some_and(|attempt| attempt.may_have_been_sent);
            losses.push((
                task.allocation.id,
                if was_sent { AllocationLoss::Lost(why) } else { AllocationLoss::Unused(why) },
            ));
        }
        if losses.is_empty() { Ok(()) } else { self.lose_allocations(losses).await }
    }

    fn remind_master(&mut self, now: Instant) {
        let (mut released, mut unconfirmed) = (Vec::new(), Vec::new());
        for task in self.tasks.values_mut().filter(|task| task.remind_at.is_some_and(|at| at <= now)) {
            task.remind_at = Some(now + REMIND_AFTER);
            if task.is_released { &mut released } else { &mut unconfirmed }.push(task.reference());
        }
        for task in released {
            self.kill_task(task);
        }
        self.reconcile(unconfirmed);
    }

    /// One that is silent goes too: Mesos kills it, and with it any attempts that have been given up.
    fn retire_idle_executors(&mut self, now: Instant) {
        let limit = self.settings.executor_idle_timeout.min(if self.is_waiting {
            IDLE_WHILE_WORK_WAITS
        } else {
            Duration::MAX
        });
        let busy: HashSet<_> = self
            .tasks
            .values()
            .filter(|task| !task.is_released)
            .filter_map(|task| task.executor.as_ref())
            .collect();
        let mut retired = Vec::new();
        for (id, executor) in &mut self.executors {
            let is_silent =
                executor.heard_at.is_some_and(|heard_at| now - heard_at >= self.settings.agent_timeout);
            if busy.contains(id) {
                executor.busy_at = now;
            } else if executor.is_retiring || is_silent || now - executor.busy_at >= limit {
                executor.is_retiring = true;
                retired.extend(self.master.is_some().then(|| id.clone()));
            }
        }
        for executor in retired.iter().filter_map(|id| self.executors.remove(id)).collect::<Vec<_>>() {
            // A master that has only just started drops the call, and the executor would stay for ever.
            if let Some(link) = executor.link {
                self.context.links.send(link, Kind::Dismiss(Dismiss {}));
            }
            let shutdown =
                Some(Shutdown { executor: executor.definition.id, agent: executor.host.as_str().into() });
            self.call(SchedulerCall { shutdown, ..call(Type::Shutdown) });
        }
    }

    async fn drop_absent_hosts(&mut self, now: Instant) {
        let wait_limit = self.settings.reconcile_every * SURVEYS_TO_MISS;
        for host in
            self.hosts.values_mut().filter(|host| !host.allocations.is_empty() || self.master.is_none())
        {
            host.seen_at = host.seen_at.map(|_| now);
        }
        let absent = self.hosts.extract_if(.., |_, host| {
            host.allocations.is_empty() && host.seen_at.is_none_or(|seen_at| now - seen_at > wait_limit)
        });
        for link in absent.map(|(_, host)| host.link).collect::<Vec<_>>() {
            self.host_of_link.remove(&link);
            self.context.links.close(link);
            let leave = move |core: &mut crate::core::Core| {
                core.agent_leaving(link);
                core.agent_disconnected(link);
            };
            self.context.driver.tell(leave).await;
        }
    }
}
