//! Belfry's own agents as a provider: the leader's end of the gRPC stream.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use belfry_common::id::AttemptId;
use belfry_common::proto::leader_server::{Leader, LeaderServer};
use belfry_common::proto::{
    AgentMessage, FetchRequest, Heartbeat, Host, Launch, LeaderMessage, LocateRequest, Location,
    MAX_MESSAGE_BYTES, PayloadPiece, Strings, agent_message::Kind, leader_message, shorten,
};
use subtle::ConstantTimeEq;
use tokio::sync::watch;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_stream::{Stream, StreamExt};
use tonic::{Code, Request, Response, Status, Streaming};

use super::Mesos;
use crate::core::LinkId;
use crate::driver::Driver;
use crate::driver::links::Links;
use crate::election::leadership::{Leadership, LeadershipWatch};
use crate::payloads::{NoPayload, Payloads};
use crate::peer::{IsAgent, Peer};

const MAX_HOSTNAME_BYTES: usize = 250;
const HELLO_TIMEOUT: Duration = Duration::from_secs(10);
/// Less than the time that an agent gives each scheduler to answer.
const HOLD_LOCATE: Duration = Duration::from_millis(600);

/// Longer than the quickest heartbeats are apart, and shorter than the silence after which such an agent leaves.
const SPEAK_AFTER: Duration = Duration::from_millis(1200);
const PIECE_BYTES: usize = 32 << 10;

#[derive(Clone)]
pub struct AgentGate {
    pub payloads: Payloads,
    pub driver: Driver,
    pub links: Links,
    pub leadership: LeadershipWatch,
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
        let stored = || self.leadership.read(|current| Some(current.identity.as_ref()?.agent_token.clone()));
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
            known = self.leadership.until_changed(&known, |current| current.schedulers.clone()).await;
            self.links.send(link, leader_message::Kind::Schedulers(Strings { items: known.clone() }));
        }
    }

    /// An agent's heartbeats may be stuck behind its large reports, and it must not leave for lack of answers.
    async fn fill_silences(&self, link: LinkId, mut answers: watch::Receiver<Heartbeat>) {
        loop {
            let answer = *answers.borrow_and_update();
            let patience = SPEAK_AFTER.max(Duration::from_millis(answer.interval_ms) * 4 / 3);
            if tokio::time::timeout(patience, answers.changed()).await.is_err() {
                self.links.send(link, leader_message::Kind::Heartbeat(answer));
            }
        }
    }

    /// The order for an agent that does not fetch payloads.
    async fn with_payloads(&self, mut launch: Box<Launch>) -> Result<LeaderMessage, Status> {
        let attempt = AttemptId(launch.attempt_id);
        match self.payloads.put_into(&mut launch).await {
            Ok(()) => Ok(leader_message::Kind::Launch(launch).into()),
            Err(NoPayload::Refused(why)) => {
                let failed =
                    self.driver.change(move |core| core.fail_launch(attempt, &why.to_string())).await;
                failed.map_err(|why| Status::unavailable(why.to_string()))?;
                Ok(leader_message::Kind::Kill(attempt.0).into())
            }
            Err(NoPayload::Unavailable(why)) => Err(Status::unavailable(why.to_string())),
        }
    }

    fn epoch(&self) -> Result<u64, Status> {
        self.leadership.read(|current| current.epoch).ok_or_else(|| Status::unavailable("it does not lead"))
    }

    async fn relay(
        &self,
        link: LinkId,
        ip: String,
        fetches_payloads: &AtomicBool,
        mut messages: Streaming<AgentMessage>,
    ) {
        let first = tokio::time::timeout(HELLO_TIMEOUT, messages.message()).await;
        let Ok(Ok(Some(AgentMessage { kind: Some(Kind::Hello(hello)) }))) = first else { return };
        fetches_payloads.store(hello.fetches_payloads, Ordering::Relaxed);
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
            let (answered, answers) = watch::channel(Heartbeat::default());
            tokio::select! {
                () = self.announce_schedulers(link) => {}
                () = self.fill_silences(link, answers) => {}
                () = self.pass_on(link, &host, messages, mesos, &answered) => {}
            }
        }
    }

    async fn pass_on(
        &self,
        link: LinkId,
        host: &Host,
        mut messages: Streaming<AgentMessage>,
        mesos: Option<&Mesos>,
        answered: &watch::Sender<Heartbeat>,
    ) {
        while let Ok(Some(mut message)) = messages.message().await.inspect_err(note_unreadable) {
            if let Some(Kind::Report(report)) = &mut message.kind {
                report.host = Some(host.clone().into());
            }
            if let Some(Kind::Heartbeat(heard)) = message.kind {
                // A Mesos executor's timeout does not grow.
                let adapts = heard.interval_ms > 0 && mesos.is_none();
                // Answered here, so that a slow commit does not make agents leave.
                answered.send_replace(self.links.answer_heartbeat(link, adapts));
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
                (Some(Kind::Hello(_) | Kind::AllocationArrived(_)), None) | (None, _) => {}
            }
        }
    }
}

#[tonic::async_trait]
impl Leader for AgentGate {
    type JoinStream = Pin<Box<dyn Stream<Item = Result<LeaderMessage, Status>> + Send>>;

    type FetchStream = Pin<Box<dyn Stream<Item = Result<PayloadPiece, Status>> + Send>>;

    async fn fetch(&self, request: Request<FetchRequest>) -> Result<Response<Self::FetchStream>, Status> {
        self.epoch()?;
        self.check_token(&request)?;
        let wanted = request.into_inner();
        let bytes = match self.payloads.of_attempt(AttemptId(wanted.attempt_id), wanted.kind()).await {
            Ok(bytes) => bytes,
            Err(NoPayload::Refused(why)) => return Err(Status::failed_precondition(why.to_string())),
            Err(NoPayload::Unavailable(why)) => return Err(Status::unavailable(why.to_string())),
        };
        let starts = (0..bytes.len()).step_by(PIECE_BYTES);
        let piece = move |start| {
            Ok(PayloadPiece { data: bytes[start..bytes.len().min(start + PIECE_BYTES)].to_vec() })
        };
        Ok(Response::new(Box::pin(tokio_stream::iter(starts.map(piece)))))
    }

    async fn locate(&self, request: Request<LocateRequest>) -> Result<Response<Location>, Status> {
        self.check_token(&request)?;
        let known = &request.get_ref().known_leader;
        let has_changes = |current: &Leadership| {
            current.epoch.is_some() || current.leader.as_ref().is_some_and(|leader| leader.url != *known)
        };
        let _ = tokio::time::timeout(
            HOLD_LOCATE,
            self.leadership.until(|current| has_changes(current).then_some(())),
        )
        .await;
        Ok(Response::new(self.leadership.read(|current| Location {
            epoch: current.epoch,
            cluster_id:
                current.identity.as_ref().map(|identity| identity.cluster_id.clone()).unwrap_or_default(),
            leader: current.leader.as_ref().map(|leader| leader.url.clone()),
            why: current.why_no_leader(),
        })))
    }

    async fn join(
        &self,
        request: Request<Streaming<AgentMessage>>,
    ) -> Result<Response<Self::JoinStream>, Status> {
        let epoch = Some(self.epoch()?);
        self.check_token(&request)?;
        let link = self.links.open();
        let (gate, id) = (self.clone(), link.id);
        let ip = request.extensions().get::<Peer>().map(|peer| peer.remote.ip().to_canonical().to_string());
        let fetches_payloads = Arc::new(AtomicBool::new(false));
        let said_in_hello = fetches_payloads.clone();
        tokio::spawn(async move {
            tokio::select! {
                () = gate.relay(id, ip.unwrap_or_default(), &said_in_hello, request.into_inner()) => {}
                _ = link.closed => {}
                // The next core knows none of these links, so their agents must join again.
                _ = gate.leadership.until_changed(&epoch, |current| current.epoch) => {}
            }
            gate.links.close(id);
            gate.driver.tell(move |core| core.agent_disconnected(id)).await;
            if let Some(mesos) = &gate.mesos {
                mesos.hang_up(id).await;
            }
        });
        let gate = Arc::new(self.clone());
        let adapt = move |order: LeaderMessage| {
            let (gate, fetches) = (gate.clone(), fetches_payloads.load(Ordering::Relaxed));
            async move {
                match order.kind {
                    Some(leader_message::Kind::Launch(launch)) if !fetches && !launch.payloads.is_empty() => {
                        Box::pin(gate.with_payloads(launch)).await
                    }
                    _ => Ok(order),
                }
            }
        };
        let orders: Self::JoinStream = Box::pin(UnboundedReceiverStream::new(link.orders).then(adapt));
        let mut response = Response::new(orders);
        response.extensions_mut().insert(IsAgent);
        Ok(response)
    }
}

/// A broken connection is ordinary; a message that cannot be read will come again, and needs an operator.
fn note_unreadable(status: &Status) {
    if status.code() == Code::OutOfRange || status.message().contains("decode") {
        tracing::error!("an agent sent a message that cannot be read: {}", status.message());
    }
}
