//! One stream to a leader, from connecting until it breaks or falls silent.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use belfry_common::proto::leader_client::LeaderClient;
use belfry_common::proto::{
    AgentMessage, Heartbeat, MAX_MESSAGE_BYTES, Welcome, agent_message, leader_message::Kind,
};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::time::{MissedTickBehavior, timeout};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Endpoint;
use tonic::{Code, Request, Streaming};

const CONNECT_LIMIT: Duration = Duration::from_millis(900);
const SILENCE_LIMIT: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct WrongToken(String);

pub(super) struct Connection {
    pub url: String,
    pub token: String,
    pub newest_leader: Welcome,
    /// The `Hello` is already in it.
    pub outbox: (UnboundedSender<AgentMessage>, UnboundedReceiver<AgentMessage>),
}

impl Connection {
    /// Passes on the `Welcome` and every later order.
    pub async fn run(self, deliver: impl Fn(Kind)) -> anyhow::Result<Infallible> {
        let (outbox, outgoing) = self.outbox;
        let channel = Endpoint::from_shared(self.url)?.connect_timeout(CONNECT_LIMIT).connect().await;
        let channel = channel.map_err(|error| anyhow!("{}", anyhow::Error::from(error).root_cause()))?;
        let mut client = LeaderClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let mut request = Request::new(UnboundedReceiverStream::new(outgoing));
        request.metadata_mut().insert("authorization", format!("Bearer {}", self.token).parse()?);
        let mut orders =
            match timeout(SILENCE_LIMIT, client.join(request)).await.context("it does not answer")? {
                Ok(response) => response.into_inner(),
                Err(status) if status.code() == Code::Unauthenticated => {
                    return Err(WrongToken(status.message().into()).into());
                }
                Err(status) => bail!("{}", status.message()),
            };
        let welcome = match next_order(&mut orders).await? {
            Some(Kind::Welcome(welcome)) => welcome,
            Some(Kind::Refusal(why)) => bail!("it refused this agent: {why}"),
            _ => bail!("it did not begin with a welcome"),
        };
        let known = self.newest_leader;
        ensure!(
            welcome.cluster_id != known.cluster_id || welcome.epoch >= known.epoch,
            "it leads with epoch {}, and this agent has followed the later epoch {}",
            welcome.epoch,
            known.epoch
        );
        let mut beats = tokio::time::interval(Duration::from_millis(welcome.heartbeat_ms.max(100)));
        beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        deliver(Kind::Welcome(welcome));
        let beat = async {
            loop {
                beats.tick().await;
                outbox
                    .send(agent_message::Kind::Heartbeat(Heartbeat {}).into())
                    .context("the stream has closed")?;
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
