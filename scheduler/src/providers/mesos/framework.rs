//! What the framework knows under one epoch, and the loop in which everything reaches it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use belfry_common::labels::Labels;
use belfry_common::mesos::scheduler_call::{Task, Type};
use belfry_common::mesos::{ExecutorInfo, Id, SchedulerCall};
use belfry_common::proto::{Allocation, Launch, PROTOCOL_VERSION, Welcome, leader_message::Kind};
use belfry_common::resources::Resources;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use super::master::{MasterEvent, Subscriber, call};
use super::{Command, MesosSettings};
use crate::core::{DemandVersion, LinkId};
use crate::driver::Unavailable;
use crate::providers::ProviderContext;

/// Lets a burst of submissions share one request for offers.
const DEMAND_VERSION_PAUSE: Duration = Duration::from_millis(5);

type Order = (LinkId, Kind);

pub(super) struct Framework {
    pub settings: Arc<MesosSettings>,
    pub context: ProviderContext,
    pub welcome: Welcome,
    /// The framework's id and the way to the master, while it is subscribed.
    pub master: Option<(Id, UnboundedSender<SchedulerCall>)>,
    pub is_waiting: bool,
    pub is_suppressed: bool,
    pub problem: Option<String>,
    /// By Mesos's id for the agent.
    pub hosts: BTreeMap<String, Host>,
    pub host_of_link: HashMap<LinkId, String>,
    /// By the id of the allocation.
    pub tasks: BTreeMap<u64, TaskState>,
    pub allocation_of_attempt: HashMap<u64, u64>,
    pub executors: BTreeMap<String, Executor>,
    pub executor_of_link: HashMap<LinkId, String>,
    /// Who is to hear that an attempt's result is stored.
    pub reporter_of_attempt: HashMap<u64, LinkId>,
    /// From the core, on the hosts' links.
    pub orders: (UnboundedSender<Order>, UnboundedReceiver<Order>),
    pub next_maintenance: Instant,
    pub next_survey: Instant,
}

/// A Mesos agent.
pub(super) struct Host {
    pub link: LinkId,
    pub name: String,
    pub allocations: BTreeSet<u64>,
    /// When it last made an offer or had a task. `None` once Mesos has removed it.
    pub seen_at: Option<Instant>,
    /// After an executor failed to start there, its offers are declined until then.
    pub shunned_until: Instant,
    /// Executors that have failed to start there since one last connected.
    pub failed_starts: u32,
    /// It has offered some, to this leader or an earlier one.
    pub has_gpus: bool,
}

pub(super) struct TaskState {
    pub allocation: Allocation,
    pub host: String,
    /// Unknown for a task of an earlier leader, until its executor connects.
    pub executor: Option<String>,
    /// Its executor has said that it has the task.
    pub has_arrived: bool,
    pub attempt: Option<LiveAttempt>,
    pub is_released: bool,
    /// It is given up if it has not arrived by then.
    pub arrive_by: Instant,
    /// When to ask the master about it, or to repeat the kill of one that is released.
    pub remind_at: Option<Instant>,
}

pub(super) struct LiveAttempt {
    pub id: u64,
    /// `None` once it is to be killed.
    pub launch: Option<Launch>,
    /// By this leader or an earlier one.
    pub may_have_been_sent: bool,
}

pub(super) struct Executor {
    pub definition: ExecutorInfo,
    pub host: String,
    pub link: Option<LinkId>,
    /// `None` until it has connected.
    pub heard_at: Option<Instant>,
    pub sandbox: String,
    /// When it last had a task.
    pub busy_at: Instant,
    /// It gets no more tasks.
    pub is_retiring: bool,
    /// From its `Hello`.
    pub capabilities: Vec<String>,
}

pub(super) async fn run(
    settings: Arc<MesosSettings>,
    context: ProviderContext,
    client: reqwest::Client,
    commands: &mut mpsc::Receiver<Command>,
) -> Result<Infallible, Unavailable> {
    let (welcome, offer_based_agents) =
        context.driver.read(|core| (core.welcome(PROTOCOL_VERSION), core.offer_based_agents())).await?;
    let mut framework = Framework::new(settings.clone(), context.clone(), welcome);
    // Before any executor is heard, so that none of their tasks looks like a stranger.
    framework
        .add_hosts(
            offer_based_agents
                .iter()
                .map(|agent| (agent.provider_id().to_owned(), agent.name.clone(), agent.labels.clone()))
                .collect(),
        )
        .await?;
    for agent in offer_based_agents.iter().filter(|agent| !agent.devices.is_empty()) {
        framework.hosts.get_mut(agent.provider_id()).expect("it was added").has_gpus = true;
    }

    let (sender, mut master_events) = mpsc::channel(64);
    let (demand_version_sender, mut demand_versions) = mpsc::channel(1);
    let mut helpers = JoinSet::new();
    helpers.spawn(Subscriber { settings, context: context.clone(), client, events: sender }.run());
    helpers.spawn(async move {
        let mut known = DemandVersion::default();
        while let Ok(demand_version) = context.next_demand_version(known).await
            && demand_version_sender.send(demand_version).await.is_ok()
        {
            known = demand_version;
            sleep(DEMAND_VERSION_PAUSE).await;
        }
    });
    loop {
        let maintenance_at = framework.maintenance_at();
        tokio::select! {
            // Orders first, since they say what the rest is about.
            biased;
            Some((link, order)) = framework.orders.1.recv() => framework.obey(link, order).await,
            () = sleep_until(maintenance_at) => framework.keep_up(maintenance_at).await?,
            Some(demand_version) = demand_versions.recv() => framework.set_waiting(demand_version.is_waiting),
            Some(event) = master_events.recv() => framework.on_master_event(event).await?,
            Some(command) = commands.recv() => framework.take_command(command).await,
        }
    }
}

impl Framework {
    fn new(settings: Arc<MesosSettings>, context: ProviderContext, welcome: Welcome) -> Self {
        Self {
            next_maintenance: Instant::now(),
            next_survey: Instant::now() + settings.reconcile_every,
            settings,
            context,
            welcome,
            master: None,
            is_waiting: false,
            is_suppressed: false,
            problem: None,
            hosts: BTreeMap::new(),
            host_of_link: HashMap::new(),
            tasks: BTreeMap::new(),
            allocation_of_attempt: HashMap::new(),
            executors: BTreeMap::new(),
            executor_of_link: HashMap::new(),
            reporter_of_attempt: HashMap::new(),
            orders: mpsc::unbounded_channel(),
        }
    }

    /// Takes each as its id, its name and its labels. Returns with their allocations known.
    pub async fn add_hosts(&mut self, hosts: Vec<(String, String, Labels)>) -> Result<(), Unavailable> {
        let mut joining = Vec::new();
        for (id, name, labels) in hosts {
            let orders = self.orders.0.clone();
            let (link, _) = self.context.links.open_with(move |link, order| drop(orders.send((link, order))));
            let now = Instant::now();
            self.hosts.insert(
                id.clone(),
                Host {
                    link,
                    name: name.clone(),
                    allocations: BTreeSet::new(),
                    seen_at: Some(now),
                    shunned_until: now,
                    failed_starts: 0,
                    has_gpus: false,
                },
            );
            self.host_of_link.insert(link, id.clone());
            joining.push((link, name, id, labels));
        }
        if !joining.is_empty() {
            self.context
                .driver
                .change(|core| {
                    for (link, name, id, labels) in joining {
                        core.offer_based_agent_joined(link, name, id, labels);
                    }
                })
                .await?;
        }
        while let Ok((link, order)) = self.orders.1.try_recv() {
            self.obey(link, order).await;
        }
        Ok(())
    }

    /// A call is dropped while there is no master. Whatever matters is repeated once there is one.
    pub fn call(&self, call: SchedulerCall) {
        if let Some((_, calls)) = &self.master {
            let _ = calls.send(call);
        }
    }

    pub fn kill_task(&self, task: Task) {
        self.call(SchedulerCall { kill: Some(task), ..call(Type::Kill) });
    }

    /// Asks for offers afresh whenever the waiting work changes, and for none while nothing waits.
    pub fn set_waiting(&mut self, is_waiting: bool) {
        if is_waiting {
            self.call(call(Type::Revive));
        } else if !self.is_suppressed && !self.hosts.is_empty() {
            self.call(call(Type::Suppress));
        }
        self.is_waiting = is_waiting;
        self.is_suppressed = !is_waiting && !self.hosts.is_empty();
    }

    pub async fn set_problem(&mut self, problem: Option<String>) {
        self.context.set_problem("mesos", &mut self.problem, problem).await;
    }

    async fn on_master_event(&mut self, event: MasterEvent) -> Result<(), Unavailable> {
        match event {
            MasterEvent::Subscribed(id, calls) => {
                self.master = Some((id, calls));
                self.is_suppressed = false;
                self.set_problem(None).await;
                self.survey();
            }
            MasterEvent::Ended(why) => {
                self.master = None;
                self.set_problem(Some(why)).await;
            }
            MasterEvent::Event(event) => match (event.offers, event.update, event.failure) {
                (Some(offers), ..) => self.take_offers(offers.offers).await?,
                (_, Some(update), _) => self.take_update(update.status).await?,
                (.., Some(failure)) => self.take_failure(failure),
                // No offer is kept, so there is none to rescind.
                (None, None, None) => {}
            },
        }
        Ok(())
    }

    async fn take_command(&mut self, command: Command) {
        match command {
            Command::Admit(link, hello, welcomed) => {
                if self.admit(link, *hello) {
                    let _ = welcomed.send(());
                }
            }
            Command::Hear(link, message) => self.hear(link, *message).await,
            Command::HangUp(link) => self.hang_up(link),
            Command::Reconcile { explicit: true } => {
                self.reconcile(self.tasks.values().map(TaskState::reference).collect())
            }
            Command::Reconcile { explicit: false } => self.reconcile_all(),
            Command::Sandboxes(app, reply) => {
                let _ = reply.send(self.sandboxes(&app));
            }
        }
    }
}

impl Drop for Framework {
    fn drop(&mut self) {
        for link in self.host_of_link.keys().chain(self.executor_of_link.keys()) {
            self.context.links.close(*link);
        }
    }
}

impl TaskState {
    pub fn reference(&self) -> Task {
        Task {
            task: belfry_common::mesos::task_id(&self.allocation.job_name, self.allocation.id),
            agent: Some(self.host.as_str().into()),
        }
    }

    pub fn size(&self) -> Resources {
        self.allocation.demand.as_ref().map(|demand| demand.size()).unwrap_or_default()
    }
}
