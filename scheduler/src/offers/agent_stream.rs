//! Belfry's own agents as a source of room: the leader's end of the gRPC stream.

use std::pin::Pin;
use std::time::Duration;

use belfry_common::proto::leader_server::{Leader, LeaderServer};
use belfry_common::proto::{
    AgentMessage, Heartbeat, Host, LeaderMessage, LocateRequest, Location, MAX_MESSAGE_BYTES, Strings,
    agent_message::Kind, leader_message, shorten,
};
use subtle::ConstantTimeEq;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_stream::{Stream, StreamExt};
use tonic::{Code, Request, Response, Status, Streaming};

use super::{Links, Mesos};
use crate::api::Peer;
use crate::core::LinkId;
use crate::driver::Driver;
use crate::standing::{Board, Standing};

const MAX_HOSTNAME_BYTES: usize = 250;
const HELLO_TIMEOUT: Duration = Duration::from_secs(10);
/// Less than the time that an agent gives each scheduler to answer.
const HOLD_LOCATE: Duration = Duration::from_millis(600);

#[derive(Clone)]
pub struct AgentGate {
    pub driver: Driver,
    pub links: Links,
    pub board: Board,
    /// Without one, the store's own is asked for.
    pub token: Option<String>,
    /// Takes the streams of Mesos executors.
    pub mesos: Option<Mesos>,
}

impl AgentGate {
    pub fn into_service(self) -> LeaderServer<Self> {
        LeaderServer::new(self).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    /// Passes while the token is not known yet, as a scheduler that does not know it does not lead.
    fn check_token<T>(&self, request: &Request<T>) -> Result<(), Status> {
        let given = request
            .metadata()
            .get("authorization")
            .and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
        let stored = || self.board.read(|standing| Some(standing.identity.as_ref()?.agent_token.clone()));
        match self.token.clone().or_else(stored) {
            Some(token) if !bool::from(given.unwrap_or_default().ct_eq(token.as_bytes())) => {
                Err(Status::unauthenticated("the join token is wrong; use the scheduler's agent_token"))
            }
            _ => Ok(()),
        }
    }

    /// So that an agent finds the next leader even if it was told of only this one.
    async fn announce_schedulers(&self, link: LinkId) {
        let mut known = Vec::new();
        loop {
            known = self.board.until_changed(&known, |standing| standing.schedulers.clone()).await;
            self.links.send(link, leader_message::Kind::Schedulers(Strings { items: known.clone() }));
        }
    }

    async fn relay(&self, link: LinkId, ip: String, mut messages: Streaming<AgentMessage>) {
        let first = tokio::time::timeout(HELLO_TIMEOUT, messages.message()).await;
        let Ok(Ok(Some(AgentMessage { kind: Some(Kind::Hello(hello)) }))) = first else { return };
        let mesos = self.mesos.as_ref().filter(|_| hello.executor.is_some());
        let host = Host { name: shorten(hello.hostname.clone(), MAX_HOSTNAME_BYTES), ip };
        self.links.hold_acknowledgements(link, mesos.is_none() && !hello.leaving);
        // Each waits for the welcome to be sent, which must come first.
        let is_admitted = match mesos {
            Some(mesos) => mesos.admit(link, hello).await,
            None if hello.executor.is_some() => {
                self.links.send(link, leader_message::Kind::Refusal("mesos_url is not set".into()));
                false
            }
            None => self.driver.change(move |core| core.agent_joined(link, hello)).await.is_ok(),
        };
        if is_admitted {
            tokio::select! {
                () = self.announce_schedulers(link) => {}
                () = self.pass_on(link, &host, messages, mesos) => {}
            }
        }
    }

    async fn pass_on(
        &self,
        link: LinkId,
        host: &Host,
        mut messages: Streaming<AgentMessage>,
        mesos: Option<&Mesos>,
    ) {
        while let Ok(Some(mut message)) = messages.message().await.inspect_err(note_unreadable) {
            if let Some(Kind::Report(report)) = &mut message.kind {
                report.host = Some(host.clone().into());
            }
            if let Some(Kind::Heartbeat(_)) = message.kind {
                // Answered here, so that a slow commit does not make agents leave.
                self.links.send(link, leader_message::Kind::Heartbeat(Heartbeat {}));
            }
            match (message.kind, mesos) {
                (Some(Kind::LogChunk(chunk)), _) => self.links.deliver_log(link, chunk),
                (Some(message), Some(mesos)) => mesos.hear(link, message).await,
                (Some(Kind::Heartbeat(_)), None) => {
                    self.driver.tell(move |core| core.agent_heard(link)).await
                }
                (Some(Kind::Report(report)), None) => {
                    self.driver.tell(move |core| core.agent_reported(link, report)).await
                }
                (Some(Kind::Leaving(_)), None) => {
                    self.links.hold_acknowledgements(link, false);
                    self.driver.tell(move |core| core.agent_leaving(link)).await
                }
                (Some(Kind::Lease(lease)), None) => {
                    self.driver.tell(move |core| core.agent_asks_lease(link, lease)).await
                }
                (Some(Kind::Hello(_) | Kind::LoanArrived(_)), None) | (None, _) => {}
            }
        }
    }
}

#[tonic::async_trait]
impl Leader for AgentGate {
    type JoinStream = Pin<Box<dyn Stream<Item = Result<LeaderMessage, Status>> + Send>>;

    async fn locate(&self, request: Request<LocateRequest>) -> Result<Response<Location>, Status> {
        self.check_token(&request)?;
        let known = &request.get_ref().known_leader;
        let has_news = |standing: &Standing| {
            standing.epoch.is_some() || standing.leader.as_ref().is_some_and(|leader| leader.url != *known)
        };
        let _ =
            tokio::time::timeout(HOLD_LOCATE, self.board.until(|standing| has_news(standing).then_some(())))
                .await;
        Ok(Response::new(self.board.read(|standing| Location {
            epoch: standing.epoch,
            cluster_id:
                standing.identity.as_ref().map(|identity| identity.cluster_id.clone()).unwrap_or_default(),
            leader: standing.leader.as_ref().map(|leader| leader.url.clone()),
            why: standing.why_no_leader(),
        })))
    }

    async fn join(
        &self,
        request: Request<Streaming<AgentMessage>>,
    ) -> Result<Response<Self::JoinStream>, Status> {
        let epoch = self.board.read(|standing| standing.epoch);
        epoch.ok_or_else(|| Status::unavailable("it does not lead"))?;
        self.check_token(&request)?;
        let link = self.links.open();
        let (gate, id) = (self.clone(), link.id);
        let ip = request.extensions().get::<Peer>().map(|peer| peer.remote.ip().to_canonical().to_string());
        tokio::spawn(async move {
            tokio::select! {
                () = gate.relay(id, ip.unwrap_or_default(), request.into_inner()) => {}
                _ = link.closed => {}
                // The next core knows none of these links, so their agents must join again.
                _ = gate.board.until_changed(&epoch, |standing| standing.epoch) => {}
            }
            gate.links.close(id);
            gate.driver.tell(move |core| core.agent_disconnected(id)).await;
            if let Some(mesos) = &gate.mesos {
                mesos.hang_up(id).await;
            }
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
