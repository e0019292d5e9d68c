//! What the agent knows, and how it answers each event.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use belfry_common::id::AttemptId;
use belfry_common::proto::{
    AgentMessage, AttemptState, Hello, KnownAttempt, Launch, Leaving, OLDEST_PROTOCOL_VERSION,
    PROTOCOL_VERSION, ReasonCode, Report, Welcome, agent_message, leader_message::Kind,
};
use belfry_common::resources::Resources;
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::sync::oneshot;
use tonic::transport::ClientTlsConfig;

use super::AgentOptions;
use super::connection::Connection;
use super::journal::Journal;
use super::locate::{Search, WrongToken, tls_config};
use crate::apps::AppCache;
use crate::attempt::{Leash, Runner};
use crate::files::{attempt_entries, blocking, ensure_folder};
use crate::isolation::{Isolation, machine_size};
use crate::lease::Leases;
use crate::logs::Logs;
use crate::process::Reaper;

const RECONNECT_PAUSE: Duration = Duration::from_millis(100);
const ORPHAN_LIFETIME: Duration = Duration::from_secs(60);
/// How long a stopping agent waits for its last results to be acknowledged.
const FAREWELL: Duration = Duration::from_secs(2);

pub(super) enum Event {
    Order(Box<Kind>),
    Disconnected(anyhow::Error),
    Progress(Report),
}

enum Link {
    Down { retry_at: Instant },
    Joining(UnboundedSender<AgentMessage>),
    Up(UnboundedSender<AgentMessage>),
}

struct Attempt {
    size: Resources,
    report: Report,
    /// Dropping it stops the attempt.
    keep_running: Option<oneshot::Sender<()>>,
}

pub(super) struct Agent {
    options: AgentOptions,
    machine: Resources,
    home: u64,
    incarnation: u64,
    runner: Arc<Runner>,
    journal: Arc<Journal>,
    logs: Logs,
    events: UnboundedSender<Event>,
    link: Link,
    newest_leader: Welcome,
    tls: ClientTlsConfig,
    /// As the last leader listed them.
    schedulers: Vec<String>,
    leases: Leases,
    last_complaint: String,
    /// Alive, or ended and not yet acknowledged.
    attempts: BTreeMap<AttemptId, Attempt>,
    alive: usize,
    /// When an attempt last ended or a leader was last there.
    busy_at: Instant,
    /// Set once the agent is stopping.
    exit: Option<anyhow::Result<()>>,
}

impl Agent {
    pub fn start(options: AgentOptions, events: UnboundedSender<Event>) -> anyhow::Result<Self> {
        let tls = tls_config(options.ca_file.as_deref())?;
        let journal = Journal::open(&options.data_dir)?;
        let work_dir = options.make_work_dir()?;
        let (machine, reaper, temp_root) = (machine_size(), Reaper::start()?, work_dir.join("tmp"));
        ensure_folder(&temp_root, 0o711)?;
        let isolation = Isolation::start(&options.data_dir, options.cgroups, reaper.clone())?;
        isolation.note().inspect(|note| tracing::warn!("{note}"));
        let mut agent = Self {
            machine,
            home: journal.home(),
            incarnation: rand::random(),
            runner: Arc::new(Runner {
                apps: AppCache::open(work_dir.join("apps"))?,
                isolation,
                reaper,
                temp_root,
            }),
            newest_leader: journal.newest_leader(),
            journal: Arc::new(journal),
            logs: Logs::open(options.data_dir.join("logs"))?,
            leases: Leases::new(options.data_dir.clone()),
            options,
            events,
            link: Link::Down { retry_at: Instant::now() },
            tls,
            schedulers: Vec::new(),
            last_complaint: String::new(),
            attempts: BTreeMap::new(),
            alive: 0,
            busy_at: Instant::now(),
            exit: None,
        };
        agent.recover();
        Ok(agent)
    }

    pub fn handle(&mut self, event: Event) {
        match event {
            Event::Order(order) => self.obey(*order),
            Event::Disconnected(error) => self.on_disconnected(error),
            Event::Progress(report) => self.on_progress(report),
        }
        self.ask_for_leases();
    }

    pub fn idle_time(&self) -> Option<Duration> {
        let for_link = match self.link {
            Link::Down { retry_at } => Some(retry_at.saturating_duration_since(Instant::now())),
            Link::Joining(_) => None,
            Link::Up(_) => self.leases.time_to_next_request(),
        };
        [for_link, self.logs.time_to_next_expiry(), self.exit.as_ref().map(|_| FAREWELL)]
            .into_iter()
            .flatten()
            .min()
    }

    pub fn on_time(&mut self) {
        self.logs.prune();
        self.ask_for_leases();
        if !matches!(self.link, Link::Down { retry_at } if retry_at <= Instant::now()) {
            return;
        }
        if self.options.local {
            self.follow_assignment();
        }
        self.connect();
    }

    /// Stops every attempt. The agent ends when they are gone.
    pub fn stop(&mut self, exit: anyhow::Result<()>) {
        self.exit.get_or_insert(exit);
        if let Link::Joining(outbox) | Link::Up(outbox) = &self.link {
            let _ = outbox.send(agent_message::Kind::Leaving(Leaving {}).into());
        }
        self.stop_attempts();
    }

    fn stop_attempts(&mut self) {
        self.attempts.values_mut().for_each(|attempt| attempt.keep_running = None);
    }

    pub fn is_done(&self) -> bool {
        let awaits_acknowledgement = matches!(self.link, Link::Up(_))
            && !self.attempts.is_empty()
            && self.busy_at.elapsed() < FAREWELL;
        self.exit.is_some() && self.alive == 0 && !awaits_acknowledgement
    }

    pub fn finish(self) -> anyhow::Result<()> {
        self.attempts.keys().for_each(|attempt| self.journal.sync(*attempt));
        self.runner.isolation.shut_down();
        self.exit.unwrap_or(Ok(()))
    }

    fn ask_for_leases(&mut self) {
        if matches!(self.link, Link::Up(_))
            && let Some(request) = self.leases.due_request()
        {
            self.send(agent_message::Kind::Lease(request));
        }
    }

    /// Takes up the results of the agent before, and reports what it was still running as lost.
    fn recover(&mut self) {
        self.journal.results().into_iter().for_each(|report| self.track_ended(report));
        for (id, _) in attempt_entries(&self.runner.temp_root) {
            if !self.attempts.contains_key(&id) {
                let reason = ReasonCode::AgentLost
                    .because(format!("was lost: agent '{}' restarted", self.options.name));
                let report = Report {
                    tail: self.logs.get(id).finish(),
                    ..Report::ended(id, AttemptState::Lost, reason)
                };
                self.journal.keep(&report);
                self.track_ended(report);
            }
            self.runner.remove_temp_dir(id);
        }
    }

    fn track_ended(&mut self, report: Report) {
        self.send(agent_message::Kind::Report(report.clone()));
        self.attempts.insert(
            AttemptId(report.attempt_id),
            Attempt { size: Resources::default(), report, keep_running: None },
        );
    }

    /// A restarted scheduler may listen elsewhere or want another size.
    fn follow_assignment(&mut self) {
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
        if self.alive == 0 && self.busy_at.elapsed() >= ORPHAN_LIFETIME {
            self.stop(Ok(()));
        }
    }

    /// The stream before has ended and all its orders have been handled, so this `Hello` stays true.
    fn connect(&mut self) {
        let known = |(id, attempt): (&AttemptId, &Attempt)| KnownAttempt {
            id: id.0,
            cpu_milli: attempt.size.cpu_milli,
            memory_mb: attempt.size.memory_mb,
        };
        let hello = Hello {
            protocol: PROTOCOL_VERSION,
            oldest_protocol: Some(OLDEST_PROTOCOL_VERSION),
            labels: self.options.labels.clone(),
            name: self.options.name.clone(),
            home: self.home,
            incarnation: self.incarnation,
            cpu_milli: self.options.cpu_milli.unwrap_or(self.machine.cpu_milli),
            memory_mb: self.options.memory_mb.unwrap_or(self.machine.memory_mb),
            attempts: self.attempts.iter().map(known).collect(),
            isolation: self.runner.isolation.name().to_owned(),
            isolation_note: self.runner.isolation.note(),
            local: self.options.stops_with_leader,
            leaving: self.exit.is_some(),
        };
        let outbox = mpsc::unbounded_channel();
        let _ = outbox.0.send(agent_message::Kind::Hello(hello).into());
        self.link = Link::Joining(outbox.0.clone());
        let search = Search {
            urls: self.options.join.iter().chain(&self.schedulers).cloned().collect(),
            token: self.options.token.clone(),
            tls: self.tls.clone(),
            needs_tls: self.options.join.iter().all(|url| url.starts_with("https:")),
            newest_leader: self.newest_leader.clone(),
        };
        let (connection, events) = (Connection { search, outbox }, self.events.clone());
        tokio::spawn(async move {
            let Err(error) = connection.run(|order| drop(events.send(Event::Order(Box::new(order))))).await;
            let _ = events.send(Event::Disconnected(error));
        });
    }

    fn on_disconnected(&mut self, error: anyhow::Error) {
        if matches!(self.link, Link::Up(_)) {
            self.busy_at = Instant::now();
            let ended = self.attempts.iter().filter(|(_, attempt)| attempt.report.state().is_final());
            self.sync_results(ended.map(|(id, _)| *id).collect());
        }
        self.link = Link::Down { retry_at: Instant::now() + RECONNECT_PAUSE };
        // An agent that has joined before keeps its attempts while an operator mends the token.
        if error.is::<WrongToken>() && !self.options.local && self.alive == 0 {
            return self.stop(Err(error));
        }
        let complaint = error.root_cause().to_string();
        if complaint != self.last_complaint && self.exit.is_none() {
            tracing::warn!("{error:#}; attempts carry on, and the agent keeps trying");
            self.last_complaint = complaint;
        }
    }

    fn obey(&mut self, order: Kind) {
        match order {
            Kind::Welcome(welcome) => self.on_welcome(welcome),
            Kind::Launch(launch) => self.launch(launch),
            Kind::Kill(id) => match self.attempts.get_mut(&AttemptId(id)) {
                Some(attempt) => attempt.keep_running = None,
                None => self.decline(AttemptId(id)),
            },
            Kind::Acknowledge(id) => {
                let id = AttemptId(id);
                if self.attempts.get(&id).is_some_and(|attempt| attempt.report.state().is_final()) {
                    self.attempts.remove(&id);
                    self.journal.forget(id);
                    self.logs.release(id, self.newest_leader.keep_short_logs);
                }
            }
            Kind::ReadLog(request) => {
                if let Link::Up(outbox) = &self.link {
                    let (log, outbox) = (self.logs.get(AttemptId(request.attempt_id)), outbox.clone());
                    tokio::spawn(async move {
                        outbox.send(agent_message::Kind::LogChunk(log.read(request).await).into()).is_ok()
                    });
                }
            }
            Kind::Lease(grant) => self.leases.granted(&grant, &self.runner.isolation),
            Kind::Schedulers(urls) => self.schedulers = urls.items,
            Kind::NameTaken(_) => self.stop_attempts(),
            Kind::Dismiss(_) => self.stop(Ok(())),
            Kind::Refusal(_) | Kind::Heartbeat(_) => {}
        }
    }

    fn on_welcome(&mut self, welcome: Welcome) {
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
        self.attempts
            .values()
            .for_each(|attempt| self.send(agent_message::Kind::Report(attempt.report.clone())));
    }

    fn launch(&mut self, launch: Launch) {
        let id = AttemptId(launch.attempt_id);
        if self.attempts.contains_key(&id) {
            return;
        }
        if self.exit.is_some() {
            return self.decline(id);
        }
        let (keep_running, stop) = oneshot::channel();
        let size = Resources { cpu_milli: launch.cpu_milli, memory_mb: launch.memory_mb };
        let starting = Report { attempt_id: id.0, ..Default::default() };
        self.attempts
            .insert(id, Attempt { size, report: starting.clone(), keep_running: Some(keep_running) });
        self.alive += 1;
        let leash = Leash {
            stop,
            lease: launch.lease_ms.map(|length| self.leases.begin(id, length)).unwrap_or_default(),
        };
        let (runner, journal, events, log) =
            (self.runner.clone(), self.journal.clone(), self.events.clone(), self.logs.begin(id));
        tokio::spawn(async move {
            let on_start = |time| {
                let running =
                    Report { state: AttemptState::Running.into(), started_at: Some(time), ..starting };
                let _ = events.send(Event::Progress(running));
            };
            let report = runner.clone().run(launch, log, leash, on_start).await;
            // The folder goes second: after a crash, a folder without a result means a lost attempt.
            blocking(move || {
                journal.keep(&report);
                runner.remove_temp_dir(id);
                let _ = events.send(Event::Progress(report));
            })
            .await;
        });
    }

    /// Reports an attempt that this agent has not started, and now never will.
    fn decline(&mut self, id: AttemptId) {
        self.track_ended(Report::ended(
            id,
            AttemptState::Killed,
            ReasonCode::Cancelled.because("was stopped"),
        ));
    }

    fn on_progress(&mut self, report: Report) {
        let id = AttemptId(report.attempt_id);
        if report.state().is_final() {
            self.alive -= 1;
            self.leases.end(id);
            self.busy_at = Instant::now();
            if !matches!(self.link, Link::Up(_)) {
                self.sync_results(vec![id]);
            }
        }
        self.send(agent_message::Kind::Report(report.clone()));
        self.attempts.get_mut(&id).expect("an attempt is tracked until it is acknowledged").report = report;
    }

    fn sync_results(&self, attempts: Vec<AttemptId>) {
        let journal = self.journal.clone();
        tokio::task::spawn_blocking(move || attempts.into_iter().for_each(|attempt| journal.sync(attempt)));
    }

    fn send(&self, message: agent_message::Kind) {
        if let Link::Up(outbox) = &self.link {
            let _ = outbox.send(message.into());
        }
    }
}
