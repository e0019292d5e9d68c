//! Belfry's own agents as a source of room: the leader's end of the gRPC stream.

use std::pin::Pin;
use std::time::Duration;

use belfry_common::proto::leader_server::{Leader, LeaderServer};
use belfry_common::proto::{
    AgentMessage, Heartbeat, LeaderMessage, MAX_MESSAGE_BYTES, agent_message::Kind, leader_message,
};
use subtle::ConstantTimeEq;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_stream::{Stream, StreamExt};
use tonic::{Code, Request, Response, Status, Streaming};

use super::Links;
use crate::core::LinkId;
use crate::driver::Driver;

const HELLO_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct AgentGate {
    pub driver: Driver,
    pub links: Links,
    pub token: String,
}

impl AgentGate {
    pub fn into_service(self) -> LeaderServer<Self> {
        LeaderServer::new(self).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    async fn relay(&self, link: LinkId, mut messages: Streaming<AgentMessage>) {
        let first = tokio::time::timeout(HELLO_TIMEOUT, messages.message()).await;
        let Ok(Ok(Some(AgentMessage { kind: Some(Kind::Hello(hello)) }))) = first else { return };
        self.driver.tell(move |core| core.agent_joined(link, hello)).await;
        while let Ok(Some(message)) = messages.message().await.inspect_err(note_unreadable) {
            match message.kind {
                Some(Kind::Heartbeat(_)) => {
                    // Answered here, so that a slow commit does not make agents leave.
                    self.links.send(link, leader_message::Kind::Heartbeat(Heartbeat {}));
                    self.driver.tell(move |core| core.agent_heard(link)).await;
                }
                Some(Kind::Report(report)) => {
                    self.driver.tell(move |core| core.agent_reported(link, report)).await
                }
                Some(Kind::Leaving(_)) => self.driver.tell(move |core| core.agent_leaving(link)).await,
                Some(Kind::LogChunk(chunk)) => self.links.deliver_log(link, chunk),
                Some(Kind::Hello(_)) | None => {}
            }
        }
    }
}

#[tonic::async_trait]
impl Leader for AgentGate {
    type JoinStream = Pin<Box<dyn Stream<Item = Result<LeaderMessage, Status>> + Send>>;

    async fn join(
        &self,
        request: Request<Streaming<AgentMessage>>,
    ) -> Result<Response<Self::JoinStream>, Status> {
        let given = request
            .metadata()
            .get("authorization")
            .and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
        if !bool::from(given.unwrap_or_default().ct_eq(self.token.as_bytes())) {
            return Err(Status::unauthenticated("the join token is wrong; use the scheduler's agent_token"));
        }
        let link = self.links.open();
        let (gate, id) = (self.clone(), link.id);
        tokio::spawn(async move {
            tokio::select! {
                () = gate.relay(id, request.into_inner()) => {}
                _ = link.closed => {}
            }
            gate.links.close(id);
            gate.driver.tell(move |core| core.agent_disconnected(id)).await;
        });
        Ok(Response::new(Box::pin(UnboundedReceiverStream::new(link.orders).map(Ok))))
    }
}

/// A broken connection is ordinary; a message that cannot be read will come again, and needs an operator.
fn note_unreadable(status: &Status) {
    if status.code() == Code::OutOfRange || status.message().contains("decode") {
        tracing::error!("an agent sent a message that cannot be read: {}", status.message());
    }
}
