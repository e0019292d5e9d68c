//! Agents that speak the real protocol, each on its own connection, and start no process.
//!
//! An attempt ends at once. If it has a parameter, that is its result, with each `*` made 1,000 bytes long.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use belfry_common::proto::leader_client::LeaderClient;
use belfry_common::proto::{
    AgentMessage, AttemptState, FetchRequest, Heartbeat, Hello, KnownAttempt, LocateRequest, Outcome,
    PROTOCOL_VERSION, Payload, Report, agent_message, leader_message::Kind,
};
use belfry_common::time::now_millis;
use tokio::runtime::Runtime;
use tokio::sync::mpsc::unbounded_channel;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::{Channel, Endpoint};

pub const TOKEN: &str = "a-token-for-the-benchmark";
/// Its attempts go on for ever. Any other ends at once.
pub const LASTING_JOB: &str = "lasting";
pub const LABEL: &str = "simulated";
const RECONNECT_PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Counts {
    pub welcomed: AtomicU64,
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
    attempts: BTreeMap<u64, Report>,
    fetched: HashSet<Payload>,
    counts: Arc<Counts>,
}

impl Agents {
    pub fn start(count: u64, urls: &[String]) -> Self {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let counts = Arc::<Counts>::default();
        for number in 0..count {
            let (mut agent, urls) = (
                Agent { number, attempts: BTreeMap::new(), fetched: HashSet::new(), counts: counts.clone() },
                urls.to_vec(),
            );
            runtime.spawn(async move {
                // Real agents do not all beat at the same moment.
                tokio::time::sleep(Duration::from_millis(number % 900)).await;
                loop {
                    agent.serve(find_leader(&urls).await).await;
                    tokio::time::sleep(RECONNECT_PAUSE).await;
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

async fn find_leader(urls: &[String]) -> LeaderClient<Channel> {
    let ask = async |url: &String| {
        let mut client = LeaderClient::new(Endpoint::from_shared(url.clone()).unwrap().connect_lazy());
        let mut known_leader = String::new();
        loop {
            match client.locate(request(LocateRequest { known_leader: known_leader.clone() })).await {
                Ok(location) if location.get_ref().epoch.is_some() => return client,
                Ok(location) => known_leader = location.into_inner().leader.unwrap_or_default(),
                Err(_) => tokio::time::sleep(6 * RECONNECT_PAUSE).await,
            }
            tokio::time::sleep(RECONNECT_PAUSE).await;
        }
    };
    futures_util::future::select_all(urls.iter().map(|url| Box::pin(ask(url)))).await.0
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
        self.counts.welcomed.fetch_add(1, Relaxed);
        let mut beats = tokio::time::interval(Duration::from_millis(welcome.heartbeat_ms));
        beats.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            let order = tokio::select! {
                order = orders.message() => order.ok()??.kind?,
                _ = beats.tick() => {
                    send(agent_message::Kind::Heartbeat(Heartbeat {}))?;
                    continue;
                }
            };
            match order {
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
