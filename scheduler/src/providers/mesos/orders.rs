//! The core's orders on a host's link, each of which is for the master or for one of the host's executors.

use std::time::Duration;

use belfry_common::capability::describe_lack;
use belfry_common::id::AttemptId;
use belfry_common::proto::{
    Allocation, AttemptState, Launch, LogChunk, ReadLog, ReasonCode, Report, leader_message::Kind,
};
use tokio::time::Instant;

use super::framework::{Framework, LiveAttempt, TaskState};
use super::maintenance::REMIND_AFTER;
use crate::core::LinkId;

/// How long a follower of the log of an attempt that has yet to start is kept waiting each time.
const UNSTARTED_LOG_PAUSE: Duration = Duration::from_millis(100);

impl Framework {
    pub async fn obey(&mut self, link: LinkId, order: Kind) {
        match order {
            // Outside an offer it is an earlier leader's, whose executor gets as long to connect as an agent.
            Kind::Allocate(allocation) => {
                self.track(link, allocation, self.settings.agent_timeout);
            }
            Kind::Release(allocation) => self.release(allocation),
            Kind::Launch(launch) => self.launch(*launch),
            Kind::Kill(attempt) => self.kill_attempt(link, attempt).await,
            Kind::Acknowledge(attempt) => {
                if let Some(task) = self
                    .allocation_of_attempt
                    .remove(&attempt)
                    .and_then(|allocation| self.tasks.get_mut(&allocation))
                {
                    task.attempt.take_if(|live| live.id == attempt);
                }
                if let Some(reporter) = self.reporter_of_attempt.remove(&attempt) {
                    self.context.links.send(reporter, Kind::Acknowledge(attempt));
                }
            }
            Kind::Lease(lease) => {
                // A request comes from one executor, and so is for its attempts alone.
                let executor = lease
                    .attempts
                    .first()
                    .and_then(|attempt| self.link_of_task(*self.allocation_of_attempt.get(attempt)?));
                if let Some(executor) = executor {
                    self.context.links.send(executor, Kind::Lease(lease.clone()));
                }
            }
            Kind::RunImage(image) => {
                let allocation = self.allocation_of_attempt.get(&image.attempt_id);
                if let Some(executor) = allocation.and_then(|allocation| self.link_of_task(*allocation)) {
                    self.context.links.send(executor, Kind::RunImage(image));
                }
            }
            Kind::ReadLog(read) => self.read_log(link, read),
            Kind::Evict(worker_slot) => {
                let executors = self
                    .executors
                    .values()
                    .filter(|executor| Some(&executor.host) == self.host_of_link.get(&link));
                for executor in executors.filter_map(|executor| executor.link) {
                    self.context.links.send(executor, Kind::Evict(worker_slot));
                }
            }
            Kind::Welcome(_)
            | Kind::Refusal(_)
            | Kind::NameTaken(_)
            | Kind::Heartbeat(_)
            | Kind::Dismiss(_)
            | Kind::Schedulers(_) => {}
        }
    }

    pub fn track(&mut self, link: LinkId, allocation: Allocation, time_to_arrive: Duration) -> Option<u64> {
        let (id, host) = (allocation.id, self.host_of_link.get(&link)?.clone());
        self.hosts.get_mut(&host)?.allocations.insert(id);
        self.allocation_of_attempt.extend(allocation.attempt_id.map(|attempt| (attempt, id)));
        let attempt =
            allocation.attempt_id.map(|id| LiveAttempt { id, launch: None, may_have_been_sent: true });
        let (arrive_by, remind_at) = (Instant::now() + time_to_arrive, Some(Instant::now()));
        self.tasks.insert(
            id,
            TaskState {
                allocation,
                host,
                executor: None,
                has_arrived: false,
                attempt,
                is_released: false,
                arrive_by,
                remind_at,
            },
        );
        Some(id)
    }

    pub fn forget_task(&mut self, allocation: u64) -> Option<TaskState> {
        let task = self.tasks.remove(&allocation)?;
        if let Some(attempt) = &task.attempt {
            self.allocation_of_attempt.remove(&attempt.id);
        }
        self.hosts.get_mut(&task.host).map(|host| host.allocations.remove(&allocation));
        Some(task)
    }

    /// The link of its executor, if that has the task and is connected.
    pub fn link_of_task(&self, allocation: u64) -> Option<LinkId> {
        let task = self.tasks.get(&allocation).filter(|task| task.has_arrived)?;
        self.executors.get(task.executor.as_ref()?)?.link
    }

    /// Tells the executor what is wanted of the task's attempt. It ignores what it has heard before.
    pub fn send_attempt(&mut self, allocation: u64) {
        let Some(link) = self.link_of_task(allocation) else { return };
        if let Some((attempt, capability)) = self.find_lack(allocation) {
            let (driver, why) = (
                self.context.driver.clone(),
                format!("no executor on its Mesos agent {}", describe_lack(capability)),
            );
            tokio::spawn(async move { driver.tell(move |core| core.fail_launch(attempt, &why)).await });
            return;
        }
        if let Some(attempt) = self.tasks.get_mut(&allocation).and_then(|task| task.attempt.as_mut()) {
            attempt.may_have_been_sent = true;
            self.context.links.send(
                link,
                attempt.launch.clone().map_or(Kind::Kill(attempt.id), |launch| Kind::Launch(launch.into())),
            );
        }
    }

    /// What the task's launch needs and its executor lacks. One of release 0.1 would run it outside any sandbox.
    fn find_lack(&self, allocation: u64) -> Option<(AttemptId, &'static str)> {
        let task = self.tasks.get(&allocation)?;
        let (launch, executor) =
            (task.attempt.as_ref()?.launch.as_ref()?, self.executors.get(task.executor.as_ref()?)?);
        let lacking =
            launch.capabilities().find(|needed| !executor.capabilities.iter().any(|own| own == needed))?;
        Some((AttemptId(launch.attempt_id), lacking))
    }

    fn release(&mut self, allocation: u64) {
        if let Some(task) = self.tasks.get_mut(&allocation) {
            task.is_released = true;
            task.remind_at = Some(Instant::now() + REMIND_AFTER);
            self.kill_task(self.tasks[&allocation].reference());
        }
    }

    fn launch(&mut self, launch: Launch) {
        let (id, allocation) = (launch.attempt_id, launch.allocation());
        let Some(task) = self.tasks.get_mut(&allocation) else { return };
        let may_have_been_sent =
            task.attempt.as_ref().is_some_and(|known| known.id == id && known.may_have_been_sent);
        task.attempt = Some(LiveAttempt { id, launch: Some(launch), may_have_been_sent });
        self.allocation_of_attempt.insert(id, allocation);
        self.send_attempt(allocation);
    }

    async fn kill_attempt(&mut self, link: LinkId, id: u64) {
        let Some(&allocation) = self.allocation_of_attempt.get(&id) else { return };
        let Some(attempt) = self.tasks.get_mut(&allocation).and_then(|task| task.attempt.as_mut()) else {
            return;
        };
        attempt.launch = None;
        if attempt.may_have_been_sent {
            return self.send_attempt(allocation);
        }
        let report =
            Report::ended(AttemptId(id), AttemptState::Killed, ReasonCode::Cancelled.because("was stopped"));
        self.context.driver.tell(move |core| core.agent_reported(link, report)).await;
    }

    /// A finished attempt's log is with whichever of the host's executors ran it, while that lives.
    fn read_log(&self, link: LinkId, read: ReadLog) {
        let (links, host) = (self.context.links.clone(), self.host_of_link.get(&link));
        let live = self.allocation_of_attempt.get(&read.attempt_id);
        let holders: Vec<_> = match live {
            Some(allocation) => Vec::from_iter(self.link_of_task(*allocation)),
            None => self
                .executors
                .values()
                .filter(|executor| Some(&executor.host) == host)
                .filter_map(|executor| executor.link)
                .collect(),
        };
        let is_unstarted = live.is_some() && holders.is_empty();
        tokio::spawn(async move {
            let mut chunk = LogChunk {
                offset: read.offset,
                live: is_unstarted,
                missing: !is_unstarted,
                ..Default::default()
            };
            if is_unstarted && read.wait {
                tokio::time::sleep(UNSTARTED_LOG_PAUSE).await;
            }
            for holder in holders {
                if let Some(found) = links.read_log(holder, read).await {
                    chunk = found;
                    break;
                }
            }
            links.deliver_log(link, LogChunk { request: read.request, ..chunk });
        });
    }
}
