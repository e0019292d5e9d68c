//! One stream to a leader, from the search for it until it breaks or falls silent.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use belfry_common::heartbeat::silence_limit;
use belfry_common::proto::leader_client::LeaderClient;
use belfry_common::proto::{AgentMessage, Heartbeat, Hello, agent_message, leader_message::Kind};
use futures_util::stream::{PollNext, select_with_strategy};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Streaming;
use tonic::transport::Channel;

use super::locate::{Search, refusal};

const MIN_INTERVAL_MS: u64 = 100;
const SMALL_MESSAGE_BYTES: usize = 16 << 10;

pub(super) struct Connection {
    search: Search,
    /// Between heartbeats, as the last leader asked.
    interval: Duration,
    pub outbox: Outbox,
    small: UnboundedReceiver<AgentMessage>,
    large: UnboundedReceiver<AgentMessage>,
}

/// Small messages pass large ones, so that one job's results delay no heartbeat, lease or other job.
#[derive(Clone)]
pub(super) struct Outbox {
    small: UnboundedSender<AgentMessage>,
    large: UnboundedSender<AgentMessage>,
}

impl Outbox {
    /// Returns whether the stream is still open.
    pub fn send(&self, message: agent_message::Kind) -> bool {
        let lane = if message.encoded_len() > SMALL_MESSAGE_BYTES { &self.large } else { &self.small };
        lane.send(message.into()).is_ok()
    }
}

impl Connection {
    pub fn new(search: Search, hello: Hello, interval: Duration) -> Self {
        let ((to_small, small), (to_large, large)) = (unbounded_channel(), unbounded_channel());
        // It must come first, whatever its size.
        let _ = to_small.send(agent_message::Kind::Hello(hello).into());
        Self { search, interval, outbox: Outbox { small: to_small, large: to_large }, small, large }
    }

    /// Passes on the `Welcome`, every later order, and the heartbeats that change the interval.
    pub async fn run(self, deliver: impl Fn(Kind)) -> anyhow::Result<Infallible> {
        let (url, client) = self.search.clone().run().await?;
        self.follow(client, deliver).await.with_context(|| format!("no leader at {url}"))
    }

    async fn follow(
        self,
        mut client: LeaderClient<Channel>,
        deliver: impl Fn(Kind),
    ) -> anyhow::Result<Infallible> {
        let (small, large) =
            (UnboundedReceiverStream::new(self.small), UnboundedReceiverStream::new(self.large));
        let outgoing = select_with_strategy(small, large, |(): &mut ()| PollNext::Left);
        let joined = timeout(silence_limit(self.interval), client.join(self.search.request(outgoing)?)).await;
        let mut orders = joined.ok().context("it does not answer")?.map_err(refusal)?.into_inner();
        let welcome = match next_order(&mut orders, self.interval).await? {
            Some(Kind::Welcome(welcome)) => welcome,
            Some(Kind::Refusal(why)) => bail!("it refused this agent: {why}"),
            Some(Kind::NameTaken(why)) => {
                deliver(Kind::NameTaken(why.clone()));
                bail!("it refused this agent: {why}")
            }
            _ => bail!("it did not begin with a welcome"),
        };
        self.search.check_epoch(&welcome.cluster_id, welcome.epoch)?;
        let interval = watch::Sender::new(welcome.heartbeat_ms.max(MIN_INTERVAL_MS));
        let mut intervals = interval.subscribe();
        deliver(Kind::Welcome(welcome));
        let beat = async {
            loop {
                let (sent_at, interval_ms) = (Instant::now(), *intervals.borrow());
                let heartbeat = agent_message::Kind::Heartbeat(Heartbeat { interval_ms });
                ensure!(self.outbox.send(heartbeat), "the stream has closed");
                let next_at = |interval_ms: u64| sent_at + Duration::from_millis(interval_ms);
                let mut due = next_at(interval_ms);
                while timeout_at(due, intervals.changed()).await.is_ok() {
                    due = next_at(*intervals.borrow());
                }
            }
        };
        let listen = async {
            // A new leader of a large fleet is busy at first.
            let mut expected = self.interval;
            loop {
                match next_order(&mut orders, expected).await? {
                    Some(Kind::Heartbeat(Heartbeat { interval_ms })) => {
                        let asked = Duration::from_millis(interval_ms);
                        if interval_ms >= MIN_INTERVAL_MS && interval_ms != *interval.borrow() {
                            interval.send_replace(interval_ms);
                        }
                        if std::mem::replace(&mut expected, asked) != asked {
                            deliver(Kind::Heartbeat(Heartbeat { interval_ms }));
                        }
                    }
                    order => order.into_iter().for_each(&deliver),
                }
            }
        };
        tokio::select! {
            ended = beat => ended,
            ended = listen => ended,
        }
    }
}

/// `None` for an order that this version does not know.
async fn next_order(
    orders: &mut Streaming<belfry_common::proto::LeaderMessage>,
    interval: Duration,
) -> anyhow::Result<Option<Kind>> {
    let limit = silence_limit(interval);
    let received = timeout(limit, orders.message())
        .await
        .ok()
        .with_context(|| format!("it has been silent for {} s", limit.as_secs()))?;
    Ok(received.ok().flatten().context("the connection closed")?.kind)
}
