//! Having a leader and being without one.

use std::time::{Duration, Instant};

use belfry_common::capability::{for_mount, for_user};
use belfry_common::id::AttemptId;
use belfry_common::proto::{
    ExecutorHello, Hello, KnownAttempt, NEVER_JOINED, OLDEST_PROTOCOL_VERSION, PROTOCOL_VERSION, Welcome,
    agent_message,
};

use belfry_common::uses::count_devices;

use super::{Agent, Attempt, Event, Link};
use crate::agent::connection::Connection;
use crate::agent::locate::{Search, WrongToken};
use crate::agent::{AgentOptions, Supervisor};
use crate::apps::ArtifactSources;
use crate::images::ImageSettings;

const RECONNECT_PAUSE: Duration = Duration::from_millis(100);
const ORPHAN_LIFETIME: Duration = Duration::from_secs(60);
/// For one that a manager started and that has never joined, so that the cause is soon reported.
const TIME_TO_JOIN: Duration = Duration::from_secs(15);
/// For one that has results which would be lost with it.
const RESULT_LIFETIME: Duration = Duration::from_secs(24 * 3600);

impl Agent {
    /// The stream before has ended and all its orders have been handled, so this `Hello` stays true.
    pub(super) fn connect(&mut self) {
        let known = |(id, attempt): (&AttemptId, &Attempt)| KnownAttempt {
            id: id.0,
            cpu_milli: attempt.size.cpu_milli,
            memory_mb: attempt.size.memory_mb,
        };
        self.runner.devices.set(self.options.devices.clone());
        self.runner.permissions.send_replace(self.options.permissions());
        self.runner.images.settings.send_replace(ImageSettings {
            cache_mb: self.options.image_cache_mb,
            ca_file: self.options.ca_file.clone(),
        });
        let hello = Hello {
            devices: count_devices(&self.options.devices),
            protocol: PROTOCOL_VERSION,
            oldest_protocol: Some(OLDEST_PROTOCOL_VERSION),
            labels: self.options.labels.clone(),
            name: self.options.name.clone(),
            data_dir_id: self.data_dir_id,
            incarnation: self.incarnation,
            cpu_milli: self.options.cpu_milli.unwrap_or(self.machine.cpu_milli),
            memory_mb: self.options.memory_mb.unwrap_or(self.machine.memory_mb),
            attempts: self.attempts.iter().map(known).collect(),
            isolation: self.runner.isolation.name().to_owned(),
            isolation_note: self.runner.isolation.note(),
            local: self.options.supervisor == Supervisor::Scheduler { is_alone: true },
            executor: match &self.options.supervisor {
                Supervisor::Manager(Some(executor)) => {
                    Some(ExecutorHello { allocations: self.allocations.ids(), ..executor.clone() })
                }
                _ => None,
            },
            leaving: self.exit.is_some(),
            warm_workers: self.worker_slots(),
            hostname: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            autoscaled: self.options.supervisor == Supervisor::Manager(None),
            fetches_payloads: true,
            capabilities: self
                .runner
                .capabilities()
                .chain(self.options.allowed_users.iter().map(|user| for_user(user)))
                .chain(self.options.allowed_mounts.iter().map(|path| for_mount(path)))
                .collect(),
            own_user: crate::process::own_user_name().to_owned(),
            task_kinds: self.runner.task_kinds().iter().map(|kind| i32::from(*kind)).collect(),
        };
        let connection = Connection::new(self.search(), hello, self.heartbeat_timing.clone());
        self.link = Link::Joining(connection.outbox.clone());
        let events = self.events.clone();
        tokio::spawn(async move {
            let Err(error) = connection.run(|order| drop(events.send(Event::Order(Box::new(order))))).await;
            let _ = events.send(Event::Disconnected(error));
        });
    }

    fn search(&self) -> Search {
        Search {
            urls: self.options.join.iter().chain(&self.schedulers).cloned().collect(),
            token: self.options.token.clone(),
            tls: self.tls.clone(),
            needs_tls: self.needs_tls(),
            newest_leader: self.newest_leader.clone(),
        }
    }

    fn needs_tls(&self) -> bool {
        self.options.join.iter().all(|url| url.starts_with("https:"))
    }

    /// The token goes only where the stream itself would take it.
    pub(super) fn name_artifact_sources(&self) {
        let AgentOptions { join, token, ca_file, .. } = &self.options;
        let needs_tls = self.needs_tls();
        let others = self
            .schedulers
            .iter()
            .filter(|url| !join.contains(url) && (!needs_tls || url.starts_with("https:")));
        let urls = join.iter().chain(others).cloned().collect();
        self.runner.apps.artifact_sources.send_replace(ArtifactSources {
            urls,
            token: token.clone(),
            ca_file: ca_file.clone(),
        });
    }

    pub(super) fn on_welcome(&mut self, welcome: Welcome) {
        self.name_artifact_sources();
        let Link::Joining(outbox) = &self.link else { return };
        self.link = Link::Up(outbox.clone());
        self.last_complaint.clear();
        tracing::info!(
            "agent '{}' joined its leader, with isolation {}",
            self.options.name,
            self.runner.isolation.name()
        );
        self.logs.retention = Some(Duration::from_millis(welcome.log_retention_ms));
        if welcome != self.newest_leader {
            self.journal.note_leader(&welcome);
            self.newest_leader = welcome;
        }
        self.runner.payloads.fetcher.follow(Some(self.search()));
        for attempt in self.attempts.values() {
            self.send(agent_message::Kind::Report(attempt.report.clone()));
        }
    }

    pub(super) fn on_disconnected(&mut self, error: anyhow::Error) {
        if matches!(self.link, Link::Up(_)) {
            self.busy_at = Instant::now();
            self.sync_results();
        }
        let spread = self.heartbeat_timing.borrow().reconnect_spread();
        let pause = RECONNECT_PAUSE + spread.mul_f64(rand::random());
        self.link = Link::Down { retry_at: Instant::now() + pause };
        self.runner.payloads.fetcher.follow(None);
        // An agent that has joined before keeps its attempts while an operator corrects the token.
        if error.is::<WrongToken>()
            && !matches!(self.options.supervisor, Supervisor::Scheduler { .. })
            && self.alive == 0
        {
            return self.stop(Err(error));
        }
        let complaint = error.root_cause().to_string();
        if complaint != self.last_complaint && self.exit.is_none() {
            tracing::warn!("{error:#}; attempts carry on, and the agent keeps trying");
            self.last_complaint = complaint;
        }
    }

    /// A restarted scheduler may listen elsewhere or want another size.
    pub(super) fn follow_assignment(&mut self) {
        match AgentOptions::local(&self.options.data_dir) {
            Ok(assigned)
                if (&assigned.work_dir, assigned.cgroups)
                    == (&self.options.work_dir, self.options.cgroups) =>
            {
                self.options = assigned;
            }
            // The scheduler starts another agent with the new settings.
            Ok(_) => self.stop(Ok(())),
            Err(_) if !self.options.data_dir.exists() => self.stop(Ok(())),
            Err(_) => {}
        }
    }

    pub(super) fn stop_if_orphaned(&mut self) {
        let lifetime = match self.options.supervisor {
            Supervisor::Operator => Duration::MAX,
            Supervisor::Manager(_) if self.newest_leader.epoch == 0 => TIME_TO_JOIN,
            Supervisor::Manager(_) if !self.attempts.is_empty() => RESULT_LIFETIME,
            Supervisor::Manager(_) | Supervisor::Scheduler { .. } => ORPHAN_LIFETIME,
        };
        if self.alive == 0 && self.busy_at.elapsed() >= lifetime {
            let has_joined = self.newest_leader.epoch != 0;
            let urls = self.options.join.join(", ");
            self.stop(if has_joined {
                Ok(())
            } else {
                Err(anyhow::anyhow!("{NEVER_JOINED} {urls}: {}", self.last_complaint))
            });
        }
    }

    pub(super) fn send(&self, message: agent_message::Kind) {
        if let Link::Up(outbox) = &self.link {
            outbox.send(message);
        }
    }

    /// For what changes the `Hello` that may already be on its way.
    pub(super) fn send_even_if_joining(&self, message: agent_message::Kind) {
        if let Link::Joining(outbox) | Link::Up(outbox) = &self.link {
            outbox.send(message);
        }
    }
}
