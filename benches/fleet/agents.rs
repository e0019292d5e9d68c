//! Agents that speak the real protocol, and start no process.
//!
//! An attempt ends at once. If it has a parameter, that is its result, with each `*` made 1,000 bytes long.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use belfry_common::heartbeat::HeartbeatTiming;
use belfry_common::proto::leader_client::LeaderClient;
use belfry_common::proto::{
    AgentMessage, AttemptState, FetchRequest, Heartbeat, Hello, KnownAttempt, LocateRequest, Location,
    Outcome, PROTOCOL_VERSION, Payload, Report, agent_message, leader_message::Kind,
};
use belfry_common::time::now_millis;
use tokio::runtime::Runtime;
use tokio::sync::mpsc::unbounded_channel;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::{Channel, Endpoint};

pub const TOKEN: &str = "a-token-for-the-benchmark";
/// Its attempts go on for ever. Any other ends at once.
pub const LASTING_JOB: &str = "lasting";
pub const LABEL: &str = "simulated";
const RECONNECT_PAUSE: Duration = Duration::from_millis(100);
const BETWEEN_STARTS: Duration = Duration::from_micros(400);

/// To one scheduler.
#[derive(Clone)]
enum Route {
    Own(Arc<Endpoint>),
    Shared(Channel),
}

#[derive(Default)]
pub struct Counts {
    /// Each agent counts once for each leader.
    pub welcomed: AtomicU64,
    /// The further times that an agent joined the same leader.
    pub rejoined: AtomicU64,
    pub launched: AtomicU64,
    pub last_launch_at: AtomicI64,
    pub acknowledged: AtomicU64,
    pub killed: AtomicU64,
}

/// They end when it is dropped.
pub struct Agents {
    pub counts: Arc<Counts>,
    _runtime: Runtime,
}

struct Agent {
    number: u64,
    timing: HeartbeatTiming,
    epoch: u64,
    attempts: BTreeMap<u64, Report>,
    fetched: HashSet<Payload>,
    counts: Arc<Counts>,
}

impl Agents {
    pub fn start(count: u64, urls: &[String]) -> Self {
        Self::sharing_connections(count, 1, urls)
    }

    pub fn sharing_connections(count: u64, on_each: u64, urls: &[String]) -> Self {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let (counts, _inside) = (Arc::<Counts>::default(), runtime.enter());
        let mut routes = Vec::new();
        for number in 0..count {
            if number % on_each == 0 {
                let route = |url: &String| {
                    let endpoint = Endpoint::from_shared(url.clone()).unwrap();
                    if on_each == 1 {
                        Route::Own(endpoint.into())
                    } else {
                        Route::Shared(endpoint.connect_lazy())
                    }
                };
                routes = urls.iter().map(route).collect();
            }
            let (attempts, fetched, routes) = (BTreeMap::new(), HashSet::new(), routes.clone());
            let mut agent = Agent {
                number,
                timing: HeartbeatTiming::default(),
                epoch: 0,
                attempts,
                fetched,
                counts: counts.clone(),
            };
            runtime.spawn(async move {
                // Real agents are not all started at the same moment.
                sleep(number as u32 * BETWEEN_STARTS).await;
                loop {
                    if let Some(leader) = find_leader(&routes).await {
                        agent.serve(leader).await;
                    }
                    sleep(RECONNECT_PAUSE + agent.timing.reconnect_spread().mul_f64(rand::random())).await;
                }
            });
        }
        Self { counts, _runtime: runtime }
    }
}

fn request<T>(message: T) -> tonic::Request<T> {
    let mut request = tonic::Request::new(message);
    request.metadata_mut().insert("authorization", format!("Bearer {TOKEN}").parse().unwrap());
    request
}

/// A real agent asks all the schedulers at once, for which this one process has too few descriptors.
async fn find_leader(routes: &[Route]) -> Option<LeaderClient<Channel>> {
    for route in routes {
        let mut client = LeaderClient::new(match route {
            Route::Own(endpoint) => endpoint.connect_lazy(),
            Route::Shared(channel) => channel.clone(),
        });
        let mut known_leader = String::new();
        while let Ok(location) =
            client.locate(request(LocateRequest { known_leader: known_leader.clone() })).await
        {
            match location.into_inner() {
                Location { epoch: Some(_), .. } => return Some(client),
                Location { leader: Some(leader), .. } if leader != known_leader => known_leader = leader,
                _ => break,
            }
        }
    }
    None
}

impl Agent {
    /// Returns when the connection ends.
    async fn serve(&mut self, mut client: LeaderClient<Channel>) -> Option<()> {
        let (outbox, outgoing) = unbounded_channel::<AgentMessage>();
        let send = |message: agent_message::Kind| outbox.send(message.into()).ok();
        send(agent_message::Kind::Hello(Hello {
            protocol: PROTOCOL_VERSION,
            name: format!("agent{}", self.number),
            hostname: format!("host{}", self.number),
            cpu_milli: 4000 << (self.number % 3),
            memory_mb: 16_384 << (self.number % 3),
            attempts: self
                .attempts
                .keys()
                .map(|id| KnownAttempt { id: *id, cpu_milli: 1000, memory_mb: 256 })
                .collect(),
            labels: [(LABEL.to_owned(), "yes".to_owned())].into(),
            fetches_payloads: true,
            ..Hello::default()
        }));
        let mut orders =
            client.join(request(UnboundedReceiverStream::new(outgoing))).await.ok()?.into_inner();
        let Kind::Welcome(welcome) = orders.message().await.ok()??.kind? else { return None };
        self.attempts.values().try_for_each(|report| send(agent_message::Kind::Report(report.clone())))?;
        let is_again = std::mem::replace(&mut self.epoch, welcome.epoch) == welcome.epoch;
        if is_again { &self.counts.rejoined } else { &self.counts.welcomed }.fetch_add(1, Relaxed);
        self.timing.shortest_ms = welcome.heartbeat_ms;
        let (mut beaten_at, mut heard_at) = (None, Instant::now());
        loop {
            let interval = self.timing.interval();
            let order = tokio::select! {
                biased;
                order = orders.message() => order.ok()??.kind?,
                () = sleep_until(heard_at + self.timing.silence_limit()) => return None,
                () = sleep_until(beaten_at.map_or(heard_at, |last| last + interval)) => {
                    send(agent_message::Kind::Heartbeat(Heartbeat { interval_ms: self.timing.announced_ms() }))?;
                    beaten_at = Some(Instant::now());
                    continue;
                }
            };
            heard_at = Instant::now();
            match order {
                Kind::Heartbeat(answer) => self.timing.asked_ms = answer.interval_ms,
                Kind::Launch(launch) => {
                    let (attempt_id, now) = (launch.attempt_id, Some(now_millis()));
                    let mut report = Report {
                        attempt_id,
                        state: AttemptState::Running.into(),
                        started_at: now,
                        ..Report::default()
                    };
                    if launch.assignment().job_name != LASTING_JOB {
                        report.state = AttemptState::Succeeded.into();
                        report.exit_code = Some(0);
                        report.ended_at = now;
                        let result = Some(&launch.assignment().parameter).filter(|result| !result.is_empty());
                        report.outcome = result.map(|result| {
                            Outcome::parse(&result.replace('*', &"x".repeat(1000))).unwrap().into()
                        });
                    }
                    for payload in
                        launch.payloads.iter().filter(|payload| self.fetched.insert(Payload::clone(payload)))
                    {
                        let mut pieces = client
                            .fetch(request(FetchRequest { attempt_id, kind: payload.kind }))
                            .await
                            .ok()?
                            .into_inner();
                        while pieces.message().await.ok()?.is_some() {}
                    }
                    send(agent_message::Kind::Report(report.clone()));
                    self.attempts.insert(attempt_id, report);
                    self.counts.last_launch_at.store(now?, Relaxed);
                    self.counts.launched.fetch_add(1, Relaxed);
                }
                Kind::Acknowledge(id) => {
                    _ = self
                        .counts
                        .acknowledged
                        .fetch_add(self.attempts.remove(&id).is_some().into(), Relaxed)
                }
                Kind::Kill(_) => _ = self.counts.killed.fetch_add(1, Relaxed),
                _ => {}
            }
        }
    }
}
