//! One stream to a leader, from the search for it until it breaks or falls silent.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use belfry_common::proto::leader_client::LeaderClient;
use belfry_common::proto::{AgentMessage, Heartbeat, Hello, agent_message, leader_message::Kind};
use futures_util::stream::{PollNext, select_with_strategy};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{MissedTickBehavior, timeout};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Streaming;
use tonic::transport::Channel;

use super::locate::{Search, refusal};

const SILENCE_LIMIT: Duration = Duration::from_secs(2);

const SMALL_MESSAGE_BYTES: usize = 16 << 10;

pub(super) struct Connection {
    search: Search,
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
    pub fn new(search: Search, hello: Hello) -> Self {
        let ((to_small, small), (to_large, large)) = (unbounded_channel(), unbounded_channel());
        // It must come first, whatever its size.
        let _ = to_small.send(agent_message::Kind::Hello(hello).into());
        Self { search, outbox: Outbox { small: to_small, large: to_large }, small, large }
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
        let joined = timeout(SILENCE_LIMIT, client.join(self.search.request(outgoing)?)).await;
        let mut orders = joined.ok().context("it does not answer")?.map_err(refusal)?.into_inner();
        let welcome = match next_order(&mut orders).await? {
            Some(Kind::Welcome(welcome)) => welcome,
            Some(Kind::Refusal(why)) => bail!("it refused this agent: {why}"),
            Some(Kind::NameTaken(why)) => {
                deliver(Kind::NameTaken(why.clone()));
                bail!("it refused this agent: {why}")
            }
            _ => bail!("it did not begin with a welcome"),
        };
        self.search.check_epoch(&welcome.cluster_id, welcome.epoch)?;
        let mut beats = tokio::time::interval(Duration::from_millis(welcome.heartbeat_ms.max(100)));
        beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        deliver(Kind::Welcome(welcome));
        let beat = async {
            loop {
                beats.tick().await;
                ensure!(
                    self.outbox.send(agent_message::Kind::Heartbeat(Heartbeat {})),
                    "the stream has closed"
                );
            }
        };
        let listen = async {
            loop {
                next_order(&mut orders)
                    .await?
                    .into_iter()
                    .filter(|order| !matches!(order, Kind::Heartbeat(_)))
                    .for_each(&deliver);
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
) -> anyhow::Result<Option<Kind>> {
    let received =
        timeout(SILENCE_LIMIT, orders.message()).await.ok().context("it has been silent for 2 s")?;
    Ok(received.ok().flatten().context("the connection closed")?.kind)
}
