//! What the agent knows, and how it answers each event.

mod attempts;
mod link;
mod unsent_results;
mod warm_workers;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use belfry_common::heartbeat::HeartbeatTiming;
use belfry_common::id::AttemptId;
use belfry_common::proto::{
    Launch, Leaving, Report, Welcome, WorkerSlot, agent_message, leader_message::Kind,
};
use belfry_common::resources::Resources;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::sync::{Semaphore, oneshot, watch};
use tonic::transport::ClientTlsConfig;

use super::allocations::Allocations;
use super::connection::Outbox;
use super::journal::Journal;
use super::locate::tls_config;
use super::{AgentOptions, Supervisor};
use crate::apps::AppCache;
use crate::attempt::{DevicePool, Payloads, Runner, Running, ShortPath, SpareFolders};
use crate::files::ensure_folder;
use crate::images::Images;
use crate::isolation::{Isolation, machine_size};
use crate::lease::Leases;
use crate::logs::Logs;
use crate::process::{Program, Reaper};
use crate::sandbox::Sandboxes;
use crate::worker::WorkerListener;
use unsent_results::UnsentResults;
use warm_workers::{Slot, WarmWorker};

/// How long a stopping agent waits for its last results to be acknowledged.
const FAREWELL: Duration = Duration::from_secs(2);

enum Event {
    Order(Box<Kind>),
    Disconnected(anyhow::Error),
    Progress(Report),
    /// With the worker, if it could stay.
    Ended(Report, Option<Box<Running>>),
    WarmWorkerGone(AttemptId),
}

enum Link {
    Down { retry_at: Instant },
    Joining(Outbox),
    Up(Outbox),
}

struct Attempt {
    size: Resources,
    report: Report,
    /// Dropping it stops the attempt.
    keep_running: Option<oneshot::Sender<()>>,
    /// For the digest that its run uses.
    run_image: Option<oneshot::Sender<String>>,
    /// Where its worker may stay afterwards, and in which allocation.
    keep_worker_in: Option<(WorkerSlot, Option<u64>)>,
    slot: Option<Slot>,
}

pub struct Agent {
    pub allocations: Allocations,
    options: AgentOptions,
    machine: Resources,
    data_dir_id: u64,
    incarnation: u64,
    runner: Arc<Runner>,
    journal: Arc<Journal>,
    logs: Logs,
    events: UnboundedSender<Event>,
    inbox: UnboundedReceiver<Event>,
    link: Link,
    newest_leader: Welcome,
    heartbeat_timing: watch::Sender<HeartbeatTiming>,
    tls: ClientTlsConfig,
    /// As the last leader listed them.
    schedulers: Vec<String>,
    leases: Leases,
    last_complaint: String,
    /// Alive, or ended and not yet acknowledged.
    attempts: BTreeMap<AttemptId, Attempt>,
    alive: usize,
    unsent_results: UnsentResults,
    /// Workers between attempts.
    warm_workers: BTreeMap<Slot, WarmWorker>,
    /// For each daemon's slot that has an attempt, those that wait behind it.
    busy_slots: BTreeMap<Slot, VecDeque<(Launch, oneshot::Receiver<()>)>>,
    /// Every worker that has stayed and is not yet gone, busy or not.
    stayed: BTreeSet<AttemptId>,
    /// When an attempt last ended or a leader was last there.
    busy_at: Instant,
    /// Set once the agent is stopping.
    exit: Option<anyhow::Result<()>>,
    /// Until then, a stopping agent lets its attempts finish.
    drain_until: Option<Instant>,
}

impl Agent {
    pub fn start(options: AgentOptions) -> anyhow::Result<Self> {
        Program::prepare_agent();
        let (events, inbox) = mpsc::unbounded_channel();
        let tls = tls_config(options.ca_file.as_deref())?;
        let journal = Journal::open(&options.data_dir)?;
        let work_dir = options.make_work_dir()?;
        let sandboxes = Sandboxes::probe(&work_dir.join("probe"));
        let (machine, reaper, temp_root) = (machine_size(), Reaper::start()?, work_dir.join("tmp"));
        ensure_folder(&temp_root, 0o711)?;
        let isolation = Isolation::start(&options.data_dir, options.cgroups, reaper.clone())?;
        if let Some(note) = isolation.note() {
            tracing::warn!("{note}");
        }
        for (name, ids) in &options.devices {
            if let [id] = &ids[..]
                && id.parse::<u32>().is_ok_and(|number| number > 1)
            {
                tracing::warn!(
                    "{name}={id} is one device, whose id is {id}; for several, list their ids, as in {name}=0,1"
                );
            }
        }
        let mut agent = Self {
            machine,
            data_dir_id: journal.data_dir_id(),
            incarnation: rand::random(),
            runner: Arc::new(Runner {
                apps: AppCache::open(work_dir.join("apps"))?,
                payloads: Payloads::open(work_dir.join("inputs"))?,
                isolation,
                devices: DevicePool::new(matches!(options.supervisor, Supervisor::Manager(Some(_)))),
                reaper,
                worker_listener: WorkerListener::start(),
                images: Images::open(work_dir.join("images"))?,
                sandboxes,
                permissions: Default::default(),
                spare_folders: SpareFolders::open(work_dir.join("spare"))?,
                short_temp_root: ShortPath::to(&temp_root),
                temp_root,
                starts: Semaphore::new((machine.cpu_milli.div_ceil(500) as usize).clamp(2, 64)).into(),
            }),
            newest_leader: journal.newest_leader(),
            heartbeat_timing: watch::Sender::default(),
            unsent_results: UnsentResults::default(),
            journal: Arc::new(journal),
            logs: Logs::open(options.data_dir.join("logs"))?,
            leases: Leases::new(
                options.data_dir.clone(),
                matches!(options.supervisor, Supervisor::Manager(_)),
            ),
            options,
            events,
            inbox,
            allocations: Allocations::default(),
            drain_until: None,
            link: Link::Down { retry_at: Instant::now() },
            tls,
            schedulers: Vec::new(),
            last_complaint: String::new(),
            attempts: BTreeMap::new(),
            alive: 0,
            warm_workers: BTreeMap::new(),
            busy_slots: BTreeMap::new(),
            stayed: BTreeSet::new(),
            busy_at: Instant::now(),
            exit: None,
        };
        agent.recover();
        Ok(agent)
    }

    /// Waits for the next thing to happen, and deals with it. Cancelling it loses nothing.
    pub async fn step(&mut self) {
        let idle_time = self.idle_time();
        tokio::select! {
            Some(event) = self.inbox.recv() => self.handle(event),
            () = tokio::time::sleep(idle_time.unwrap_or(Duration::ZERO)), if idle_time.is_some() => self.on_time(),
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Order(order) => self.obey(*order),
            Event::Disconnected(error) => self.on_disconnected(error),
            Event::Progress(report) => self.note_report(report),
            Event::Ended(report, worker) => self.on_ended(report, worker.map(|worker| *worker)),
            Event::WarmWorkerGone(id) => self.on_warm_worker_gone(id),
        }
        self.send_results_if_due();
        self.ask_for_leases();
    }

    fn idle_time(&self) -> Option<Duration> {
        let for_link = match self.link {
            Link::Down { retry_at } => Some(retry_at.saturating_duration_since(Instant::now())),
            Link::Joining(_) => None,
            Link::Up(_) => self.leases.time_to_next_request(),
        };
        let for_drain = self.drain_until.map(|until| until.saturating_duration_since(Instant::now()));
        [
            for_link,
            for_drain,
            self.unsent_results.time_left(),
            self.logs.time_to_next_expiry(),
            self.exit.as_ref().map(|_| FAREWELL),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    fn on_time(&mut self) {
        if self.drain_until.is_some_and(|until| until <= Instant::now()) {
            self.stop(Ok(()));
        }
        self.logs.prune();
        self.send_results_if_due();
        self.ask_for_leases();
        if !matches!(self.link, Link::Down { retry_at } if retry_at <= Instant::now()) {
            return;
        }
        if matches!(self.options.supervisor, Supervisor::Scheduler { .. }) {
            self.follow_assignment();
        }
        self.stop_if_orphaned();
        self.connect();
    }

    /// Stops every attempt. The agent ends when they are gone.
    pub fn stop(&mut self, exit: anyhow::Result<()>) {
        self.exit.get_or_insert(exit);
        self.drain_until = None;
        self.send_even_if_joining(agent_message::Kind::Leaving(Leaving {}));
        self.stop_attempts();
    }

    /// The first time, it takes no more work and lets its attempts finish for `drain_timeout`.
    pub fn drain_or_stop(&mut self) {
        if self.exit.is_some() || self.options.drain_timeout.is_zero() {
            return self.stop(Ok(()));
        }
        tracing::info!("draining: waiting for {} attempts; signal again to stop them now", self.alive);
        self.exit = Some(Ok(()));
        self.drain_until = Some(Instant::now() + self.options.drain_timeout);
        self.evict(|_, _| true);
        self.send_even_if_joining(agent_message::Kind::Leaving(Leaving {}));
        self.decline_waiting(|_| true);
    }

    pub fn is_done(&self) -> bool {
        let awaits_acknowledgement = matches!(self.link, Link::Up(_))
            && !self.attempts.is_empty()
            && self.busy_at.elapsed() < FAREWELL;
        self.exit.is_some() && self.alive == 0 && self.stayed.is_empty() && !awaits_acknowledgement
    }

    pub fn finish(self) -> anyhow::Result<()> {
        self.journal.results.sync();
        self.runner.isolation.shut_down();
        self.runner.short_temp_root.remove();
        self.exit.unwrap_or(Ok(()))
    }

    fn obey(&mut self, order: Kind) {
        match order {
            Kind::Welcome(welcome) => self.on_welcome(welcome),
            Kind::Launch(launch) => self.launch(*launch),
            Kind::Kill(id) => match self.attempts.get_mut(&AttemptId(id)) {
                Some(attempt) => {
                    attempt.keep_running = None;
                    self.decline_waiting(|waiting| waiting.attempt_id == id);
                }
                None => self.decline(AttemptId(id)),
            },
            Kind::Acknowledge(id) => {
                let id = AttemptId(id);
                if self.attempts.get(&id).is_some_and(|attempt| attempt.report.state().is_final()) {
                    self.attempts.remove(&id);
                    self.journal.results.forget(id);
                    self.logs.release(id, self.newest_leader.keep_short_logs);
                }
            }
            Kind::ReadLog(request) => {
                if let Link::Up(outbox) = &self.link {
                    let (log, outbox) = (self.logs.get(AttemptId(request.attempt_id)), outbox.clone());
                    tokio::spawn(async move {
                        outbox.send(agent_message::Kind::LogChunk(log.read(request).await));
                    });
                }
            }
            Kind::Evict(evicted) => {
                self.evict(|slot, _| slot == evicted);
                self.decline_waiting(|waiting| waiting.worker_slot == Some(evicted));
            }
            Kind::RunImage(image) => {
                if let Some(waiting) = self
                    .attempts
                    .get_mut(&AttemptId(image.attempt_id))
                    .and_then(|attempt| attempt.run_image.take())
                {
                    let _ = waiting.send(image.digest);
                }
            }
            Kind::Lease(grant) => self.leases.granted(&grant, &self.runner.isolation),
            Kind::Schedulers(urls) => {
                self.schedulers = urls.items;
                self.name_artifact_sources();
            }
            Kind::NameTaken(_) => self.stop_attempts(),
            Kind::Dismiss(_) => self.stop(Ok(())),
            Kind::Heartbeat(_) | Kind::Refusal(_) | Kind::Allocate(_) | Kind::Release(_) => {}
        }
    }
}
