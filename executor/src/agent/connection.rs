//! One stream to a leader, from the search for it until it breaks or falls silent.

use std::convert::Infallible;

use anyhow::{Context, bail, ensure};
use belfry_common::heartbeat::HeartbeatTiming;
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

const SMALL_MESSAGE_BYTES: usize = 16 << 10;

pub(super) struct Connection {
    search: Search,
    timing: watch::Sender<HeartbeatTiming>,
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
    pub fn new(search: Search, hello: Hello, timing: watch::Sender<HeartbeatTiming>) -> Self {
        let ((to_small, small), (to_large, large)) = (unbounded_channel(), unbounded_channel());
        // It must come first, whatever its size.
        let _ = to_small.send(agent_message::Kind::Hello(hello).into());
        Self { search, timing, outbox: Outbox { small: to_small, large: to_large }, small, large }
    }

    /// Passes on the `Welcome` and every later order.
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
        let timing = || *self.timing.borrow();
        let joined = timeout(timing().silence_limit(), client.join(self.search.request(outgoing)?)).await;
        let mut orders = joined.ok().context("it does not answer")?.map_err(refusal)?.into_inner();
        let welcome = match next_order(&mut orders, timing()).await? {
            Some(Kind::Welcome(welcome)) => welcome,
            Some(Kind::Refusal(why)) => bail!("it refused this agent: {why}"),
            Some(Kind::NameTaken(why)) => {
                deliver(Kind::NameTaken(why.clone()));
                bail!("it refused this agent: {why}")
            }
            _ => bail!("it did not begin with a welcome"),
        };
        self.search.check_epoch(&welcome.cluster_id, welcome.epoch)?;
        self.timing.send_modify(|timing| timing.shortest_ms = welcome.heartbeat_ms);
        deliver(Kind::Welcome(welcome));
        let beat = async {
            let mut changes = self.timing.subscribe();
            loop {
                let (sent_at, interval_ms) = (Instant::now(), timing().announced_ms());
                let heartbeat = agent_message::Kind::Heartbeat(Heartbeat { interval_ms });
                ensure!(self.outbox.send(heartbeat), "the stream has closed");
                // It may only come sooner, since `listen` may be waiting for its answer with the shorter limit.
                let mut due = sent_at + timing().interval();
                while timeout_at(due, changes.changed()).await.is_ok() {
                    due = due.min(sent_at + timing().interval());
                }
            }
        };
        let listen = async {
            loop {
                match next_order(&mut orders, timing()).await? {
                    Some(Kind::Heartbeat(answer)) if answer.interval_ms != timing().asked_ms => {
                        self.timing.send_modify(|timing| timing.asked_ms = answer.interval_ms)
                    }
                    Some(Kind::Heartbeat(_)) | None => {}
                    Some(order) => deliver(order),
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
    timing: HeartbeatTiming,
) -> anyhow::Result<Option<Kind>> {
    let limit = timing.silence_limit();
    let received = timeout(limit, orders.message())
        .await
        .ok()
        .with_context(|| format!("it has been silent for {} s", limit.as_secs()))?;
    Ok(received.ok().flatten().context("the connection closed")?.kind)
}
