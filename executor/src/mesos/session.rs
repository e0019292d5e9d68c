//! The executor's subscription to its Mesos agent, which it renews when that restarts.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use belfry_common::mesos::executor_call::{Subscribe, Type};
use belfry_common::mesos::{
    ExecutorCall, ExecutorEvent, Id, MEDIA_TYPE, RecordReader, TaskInfo, TaskState, TaskStatus, Update,
    executor_event, task_status::Source,
};
use prost::Message;
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Client, Response};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

const ANSWER_LIMIT: Duration = Duration::from_secs(5);
/// Well within the time that a restarted agent waits for its executors.
const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// Within the grace that Mesos gives an executor to exit.
const WAIT_FOR_ACKNOWLEDGEMENTS: Duration = Duration::from_secs(2);

pub(super) enum Order {
    /// With the executor's own definition.
    Launch(Vec<u8>, Box<TaskInfo>),
    Kill(Id),
    /// With the cause, if Mesos did not ask for it.
    Shutdown(Option<String>),
}

pub(super) struct Session {
    orders: UnboundedReceiver<Order>,
    updates: UnboundedSender<TaskStatus>,
    task: JoinHandle<()>,
}

struct Subscriber {
    client: Client,
    url: String,
    token: Option<String>,
    executor: Id,
    framework: Id,
    definition: Vec<u8>,
    orders: UnboundedSender<Order>,
    updates: UnboundedReceiver<TaskStatus>,
    /// What a restarted agent must be told again.
    unacknowledged_tasks: BTreeMap<String, TaskInfo>,
    unacknowledged_updates: Vec<Update>,
}

pub(super) fn variable(name: &str) -> anyhow::Result<String> {
    std::env::var(name).ok().with_context(|| format!("{name} is not set; this command is for Mesos to start"))
}

impl Session {
    pub fn start() -> anyhow::Result<Self> {
        let pid = variable("MESOS_SLAVE_PID")?;
        let (name, address) = pid.split_once('@').context("MESOS_SLAVE_PID is not NAME@HOST:PORT")?;
        let recovery = variable("MESOS_RECOVERY_TIMEOUT")
            .ok()
            .filter(|_| variable("MESOS_CHECKPOINT").is_ok_and(|flag| flag == "1"));
        let ((order_sender, orders), (updates, update_receiver)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let subscriber = Subscriber {
            client: Client::builder().no_proxy().tls_certs_only([]).build()?,
            url: format!("http://{address}/{name}/api/v1/executor"),
            token: variable("MESOS_EXECUTOR_AUTHENTICATION_TOKEN").ok(),
            executor: variable("MESOS_EXECUTOR_ID")?.as_str().into(),
            framework: variable("MESOS_FRAMEWORK_ID")?.as_str().into(),
            definition: Vec::new(),
            orders: order_sender,
            updates: update_receiver,
            unacknowledged_tasks: BTreeMap::new(),
            unacknowledged_updates: Vec::new(),
        };
        let wait_limit = recovery.as_deref().and_then(parse_duration).unwrap_or_default();
        Ok(Self { orders, updates, task: tokio::spawn(subscriber.run(wait_limit)) })
    }

    pub async fn next(&mut self) -> Order {
        match self.orders.recv().await {
            Some(order) => order,
            None => std::future::pending().await,
        }
    }

    pub fn update(&self, task: Id, state: TaskState, message: Option<String>) {
        let mut uuid: [u8; 16] = rand::random();
        // Mesos refuses a UUID whose version it does not know.
        uuid[6] = uuid[6] & 0x0f | 0x40;
        uuid[8] = uuid[8] & 0x3f | 0x80;
        let (source, uuid) = (Some(Source::Executor.into()), Some(uuid.to_vec()));
        let _ = self.updates.send(TaskStatus {
            task,
            state: state.into(),
            message,
            source,
            uuid,
            ..Default::default()
        });
    }

    pub async fn finish(self) {
        drop(self.updates);
        let _ = timeout(WAIT_FOR_ACKNOWLEDGEMENTS, self.task).await;
    }
}

impl Subscriber {
    async fn run(mut self, wait_limit: Duration) {
        let mut lost_at = Instant::now();
        loop {
            let error = match self.subscribe().await {
                Ok(response) => {
                    let Err(error) = self.converse(response).await else { return };
                    lost_at = Instant::now();
                    error
                }
                Err(error) => error,
            };
            if lost_at.elapsed() >= wait_limit {
                let _ =
                    self.orders.send(Order::Shutdown(Some(format!("the Mesos agent is gone: {error:#}"))));
                return;
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn subscribe(&self) -> anyhow::Result<Response> {
        let unacknowledged_tasks = self.unacknowledged_tasks.values().cloned().collect();
        let subscribe = Some(Subscribe {
            unacknowledged_tasks,
            unacknowledged_updates: self.unacknowledged_updates.clone(),
        });
        self.post(ExecutorCall { r#type: Type::Subscribe.into(), subscribe, ..Default::default() }).await
    }

    /// Returns once there will be no more updates and all have been acknowledged.
    async fn converse(&mut self, mut response: Response) -> anyhow::Result<()> {
        let (mut reader, mut has_more) = (RecordReader::default(), true);
        while has_more || !self.unacknowledged_updates.is_empty() {
            tokio::select! {
                chunk = response.chunk() => {
                    reader.feed(&chunk?.context("it closed the connection")?);
                    while let Some(event) = reader.next_message()? {
                        self.take_event(event)?;
                    }
                }
                status = self.updates.recv(), if has_more => match status {
                    Some(status) => {
                        let update = Update { status };
                        self.unacknowledged_updates.push(update.clone());
                        self.post(ExecutorCall { r#type: Type::Update.into(), update: Some(update), ..Default::default() }).await?;
                    }
                    None => has_more = false,
                },
            }
        }
        Ok(())
    }

    fn take_event(&mut self, event: ExecutorEvent) -> anyhow::Result<()> {
        let mut order = (event.r#type() == executor_event::Type::Shutdown).then_some(Order::Shutdown(None));
        if let Some(subscribed) = event.subscribed {
            self.definition = subscribed.executor.encode_to_vec();
        } else if let Some(acknowledged) = event.acknowledged {
            self.unacknowledged_tasks.remove(&acknowledged.task.value);
            self.unacknowledged_updates.retain(|update| update.status.uuid() != acknowledged.uuid);
        } else if let Some(launch) = event.launch {
            self.unacknowledged_tasks.insert(launch.task.id.value.clone(), launch.task.clone());
            order = Some(Order::Launch(self.definition.clone(), launch.task.into()));
        } else if let Some(kill) = event.kill {
            order = Some(Order::Kill(kill.task));
        } else if let Some(error) = event.error {
            bail!("it says: {}", error.value);
        }
        if let Some(order) = order {
            let _ = self.orders.send(order);
        }
        Ok(())
    }

    async fn post(&self, call: ExecutorCall) -> anyhow::Result<Response> {
        let body =
            ExecutorCall { executor: self.executor.clone(), framework: self.framework.clone(), ..call }
                .encode_to_vec();
        let request = self
            .client
            .post(&self.url)
            .header(CONTENT_TYPE, MEDIA_TYPE)
            .header(ACCEPT, MEDIA_TYPE)
            .body(body);
        let response = timeout(
            ANSWER_LIMIT,
            self.token.iter().fold(request, |request, token| request.bearer_auth(token)).send(),
        )
        .await??;
        ensure!(response.status().is_success(), "it answers {}", response.status());
        Ok(response)
    }
}

/// As Mesos writes them, such as `15mins`.
fn parse_duration(text: &str) -> Option<Duration> {
    let (number, unit) = text.split_at(text.find(|character: char| character.is_ascii_alphabetic())?);
    let units = [
        ("ns", 1e-9),
        ("us", 1e-6),
        ("ms", 1e-3),
        ("secs", 1.0),
        ("mins", 60.0),
        ("hrs", 3600.0),
        ("days", 86_400.0),
        ("weeks", 604_800.0),
    ];
    let (_, seconds) = units.into_iter().find(|(name, _)| *name == unit)?;
    Duration::try_from_secs_f64(number.parse::<f64>().ok()? * seconds).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_mesos_writes_them() {
        let millis = |text| parse_duration(text).map(|duration| duration.as_millis());
        assert_eq!(
            ["15mins", "2.5secs", "1days", "15", "15m"].map(millis),
            [Some(900_000), Some(2500), Some(86_400_000), None, None]
        );
    }
}
