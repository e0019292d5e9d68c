//! Staying subscribed to the leading master, under the framework id that the store holds.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use belfry_common::mesos::framework_info::{Capability, capability};
use belfry_common::mesos::scheduler_call::{Subscribe, Type};
use belfry_common::mesos::{FrameworkInfo, Id, MEDIA_TYPE, RecordReader, SchedulerCall, SchedulerEvent};
use nix::unistd::{User, geteuid};
use prost::Message;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderValue, LOCATION};
use reqwest::{Client, RequestBuilder, Response, StatusCode};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};
use url::Url;

use super::{Master, MesosSettings};
use crate::providers::ProviderContext;

const FRAMEWORK_ID_KEY: &str = "mesos-framework-id";
const STREAM_ID: &str = "mesos-stream-id";
/// Mesos kills every task of a framework that has been away for this long.
const FAILOVER_SECONDS: f64 = 30.0 * 86_400.0;
const ANSWER_LIMIT: Duration = Duration::from_secs(10);
const MISSED_HEARTBEATS: f64 = 5.0;
const MAX_REDIRECTS: usize = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub(super) enum MasterEvent {
    /// With the framework's id, which is stored, and the way to send calls until it ends.
    Subscribed(Id, mpsc::UnboundedSender<SchedulerCall>),
    Event(Box<SchedulerEvent>),
    Ended(String),
}

pub(super) struct Subscriber {
    pub settings: Arc<MesosSettings>,
    pub context: ProviderContext,
    pub client: Client,
    pub events: mpsc::Sender<MasterEvent>,
}

pub(super) fn client(master: &Master) -> anyhow::Result<Client> {
    let builder = Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
    let is_tls = matches!(master, Master::At(url) if url.starts_with("https:"));
    Ok(if is_tls { builder } else { builder.tls_certs_only([]) }.build()?)
}

pub(super) fn call(kind: Type) -> SchedulerCall {
    SchedulerCall { r#type: kind.into(), ..Default::default() }
}

impl Subscriber {
    pub async fn run(self) {
        let mut pause = FIRST_PAUSE;
        loop {
            let began = Instant::now();
            let Err(error) = self.session().await;
            let _ = self.events.send(MasterEvent::Ended(format!("Mesos: {error:#}"))).await;
            pause =
                if began.elapsed() > 2 * ANSWER_LIMIT { FIRST_PAUSE } else { LONGEST_PAUSE.min(pause * 2) };
            sleep(pause).await;
        }
    }

    async fn session(&self) -> anyhow::Result<Infallible> {
        let master = self.settings.master.find().await?;
        // As a change, so that a deposed leader cannot take the framework from the next.
        let stored = self.context.driver.change(|core| core.provider_state(FRAMEWORK_ID_KEY)).await?;
        let (url, response) = self.subscribe(&master.url, stored.as_deref().map(Id::from)).await?;
        let stream_id = response.headers().get(STREAM_ID).cloned();
        let mut events = Events { response, reader: RecordReader::default(), wait_limit: ANSWER_LIMIT };
        let subscribed = self
            .next_event(&mut events)
            .await?
            .subscribed
            .context("the master did not confirm the subscription")?;
        events.wait_limit = Duration::from_secs_f64(
            subscribed.heartbeat_seconds.filter(|seconds| (0.1..3600.0).contains(seconds)).unwrap_or(15.0)
                * MISSED_HEARTBEATS,
        );
        let (framework, value) = (subscribed.framework.clone(), subscribed.framework.value);
        self.context.driver.change(|core| core.set_provider_state(FRAMEWORK_ID_KEY, Some(value))).await?;
        tracing::info!(
            "subscribed to Mesos at {} as framework {}",
            url.origin().ascii_serialization(),
            framework.value
        );
        let (sender, mut calls) = mpsc::unbounded_channel();
        self.events.send(MasterEvent::Subscribed(framework.clone(), sender)).await?;
        let listen = async {
            loop {
                self.events.send(MasterEvent::Event(self.next_event(&mut events).await?.into())).await?;
            }
        };
        let speak = async {
            while let Some(call) = calls.recv().await {
                self.post(
                    &url,
                    stream_id.as_ref(),
                    &SchedulerCall { framework: Some(framework.clone()), ..call },
                )
                .await?;
            }
            bail!("the framework has stopped")
        };
        tokio::select! {
            ended = listen => ended,
            ended = speak => ended,
            () = master.replaced() => bail!("another master has been elected"),
        }
    }

    async fn subscribe(&self, master: &str, id: Option<Id>) -> anyhow::Result<(Url, Response)> {
        let subscribe = Some(Subscribe { framework: self.describe_framework(id.clone()) });
        let call = SchedulerCall { framework: id, subscribe, ..call(Type::Subscribe) };
        let mut url = Url::parse(master)?.join("/api/v1/scheduler")?;
        for _ in 0..=MAX_REDIRECTS {
            let response = send(self.request(&url, &call), &url).await?;
            match response.headers().get(LOCATION).and_then(|location| location.to_str().ok()) {
                Some(location) if response.status() == StatusCode::TEMPORARY_REDIRECT => {
                    url = url.join(location)?.join("/api/v1/scheduler")?
                }
                _ if response.status() == StatusCode::OK => return Ok((url, response)),
                _ => return Err(refusal(response).await),
            }
        }
        bail!("the masters redirect to each other, so none leads")
    }

    async fn post(
        &self,
        url: &Url,
        stream_id: Option<&HeaderValue>,
        call: &SchedulerCall,
    ) -> anyhow::Result<()> {
        let request =
            stream_id.into_iter().fold(self.request(url, call), |request, id| request.header(STREAM_ID, id));
        let response = send(request, url).await?;
        if response.status().is_success() { Ok(()) } else { Err(refusal(response).await) }
    }

    async fn next_event(&self, events: &mut Events) -> anyhow::Result<SchedulerEvent> {
        let event = events.next().await?;
        let Some(error) = &event.error else { return Ok(event) };
        // Its tasks are dead, and the id can never be used again.
        if error.value.contains("has been removed") {
            self.context.driver.change(|core| core.set_provider_state(FRAMEWORK_ID_KEY, None)).await?;
        }
        let hint = match error.value.contains("principal is not allowed") {
            true => " Set mesos_principal as it was, or tear the framework down, which ends its tasks",
            false => "",
        };
        bail!("the master says: {}{hint}", error.value)
    }

    fn request(&self, url: &Url, call: &SchedulerCall) -> RequestBuilder {
        let request = self
            .client
            .post(url.clone())
            .header(CONTENT_TYPE, MEDIA_TYPE)
            .header(ACCEPT, MEDIA_TYPE)
            .body(call.encode_to_vec());
        match &self.settings.principal {
            Some((principal, secret @ Some(_))) => request.basic_auth(principal, secret.as_ref()),
            _ => request,
        }
    }

    fn describe_framework(&self, id: Option<Id>) -> FrameworkInfo {
        // It can never change, so the `user` setting goes with each executor instead.
        let own_user =
            User::from_uid(geteuid()).ok().flatten().map_or_else(|| "nobody".to_owned(), |user| user.name);
        let capabilities =
            [capability::Type::PartitionAware, capability::Type::MultiRole, capability::Type::GpuResources];
        FrameworkInfo {
            user: own_user,
            name: format!("belfry-{}", self.context.cluster_tag()),
            id,
            failover_seconds: Some(FAILOVER_SECONDS),
            checkpoint: Some(true),
            principal: self.settings.principal.as_ref().map(|(principal, _)| principal.clone()),
            webui_url: Some(self.context.url.clone()),
            capabilities: capabilities.map(|kind| Capability { r#type: kind.into() }).into(),
            roles: vec![self.settings.role.clone()],
        }
    }
}

struct Events {
    response: Response,
    reader: RecordReader,
    wait_limit: Duration,
}

impl Events {
    async fn next(&mut self) -> anyhow::Result<SchedulerEvent> {
        loop {
            if let Some(event) = self.reader.next_message()? {
                return Ok(event);
            }
            let chunk = timeout(self.wait_limit, self.response.chunk())
                .await
                .ok()
                .context("the master has fallen silent")?;
            self.reader.feed(&chunk.ok().flatten().context("the connection to the master closed")?);
        }
    }
}

async fn send(request: RequestBuilder, url: &Url) -> anyhow::Result<Response> {
    let cannot_reach =
        |why: String| anyhow!("cannot reach the master at {}: {why}", url.origin().ascii_serialization());
    let answer =
        timeout(ANSWER_LIMIT, request.send()).await.map_err(|_| cannot_reach("it does not answer".into()))?;
    answer.map_err(|error| cannot_reach(belfry_connect::web::cause_of(error)))
}

async fn refusal(mut response: Response) -> anyhow::Error {
    let status = response.status();
    if status == StatusCode::UNAUTHORIZED {
        return anyhow!("the master refuses the login; check mesos_principal and mesos_secret");
    }
    let said =
        timeout(ANSWER_LIMIT, response.chunk()).await.ok().and_then(Result::ok).flatten().unwrap_or_default();
    anyhow!("the master answers {status}: {}", String::from_utf8_lossy(&said[..said.len().min(300)]).trim())
}
