//! Mesos as a provider. The leader is a framework, each Mesos agent is an offer-based agent, and each allocation is a
//! task of the app's executor on that agent.
//!
//! A task only holds resources. Its attempts, their results and their logs travel on the stream that the
//! executor opens, so they behave as on any agent, and go on while the master is down.

mod detect;
mod executors;
mod framework;
mod maintenance;
mod master;
mod matching;
mod orders;
mod updates;

use std::sync::Arc;
use std::time::Duration;

use belfry_common::proto::{Hello, agent_message};
use tokio::sync::{mpsc, oneshot};

pub use detect::Master;

use super::ProviderContext;
use crate::core::LinkId;

const MAX_WAITING_MESSAGES: usize = 4096;

#[derive(Clone)]
pub struct MesosSettings {
    pub master: Master,
    pub role: String,
    /// A principal, and its secret if the master authenticates.
    pub principal: Option<(String, Option<String>)>,
    pub user: Option<String>,
    pub reconcile_every: Duration,
    pub executor_idle_timeout: Duration,
    pub agent_timeout: Duration,
}

/// The way in to the framework.
#[derive(Clone)]
pub struct Mesos(mpsc::Sender<Command>);

pub struct Sandbox {
    pub hostname: String,
    pub path: String,
}

enum Command {
    Admit(LinkId, Box<Hello>, oneshot::Sender<()>),
    Hear(LinkId, Box<agent_message::Kind>),
    HangUp(LinkId),
    Reconcile { explicit: bool },
    Sandboxes(String, oneshot::Sender<Vec<Sandbox>>),
}

impl Mesos {
    pub fn start(settings: MesosSettings, context: ProviderContext) -> anyhow::Result<Self> {
        let client = master::client(&settings.master)?;
        let (sender, mut commands) = mpsc::channel(MAX_WAITING_MESSAGES);
        let settings = Arc::new(settings);
        tokio::spawn(async move {
            loop {
                tokio::select! {
                    biased;
                    _ = context.leadership.until(|current| current.epoch) => {}
                    // What comes while this scheduler does not lead is from links that are closed.
                    Some(_) = commands.recv() => continue,
                }
                context
                    .for_one_epoch(framework::run(
                        settings.clone(),
                        context.clone(),
                        client.clone(),
                        &mut commands,
                    ))
                    .await;
            }
        });
        Ok(Self(sender))
    }

    /// Whether the executor has been welcomed.
    pub(super) async fn admit(&self, link: LinkId, hello: Hello) -> bool {
        let (reply, welcomed) = oneshot::channel();
        self.send(Command::Admit(link, hello.into(), reply)).await;
        welcomed.await.is_ok()
    }

    pub(super) async fn hear(&self, link: LinkId, message: agent_message::Kind) {
        self.send(Command::Hear(link, message.into())).await;
    }

    pub(super) async fn hang_up(&self, link: LinkId) {
        self.send(Command::HangUp(link)).await;
    }

    /// Asks the master about the tasks that are believed live, or about all that it has.
    pub async fn reconcile(&self, explicit: bool) {
        self.send(Command::Reconcile { explicit }).await;
    }

    /// Of the app's connected executors.
    pub async fn sandboxes(&self, app: String) -> Vec<Sandbox> {
        let (reply, answer) = oneshot::channel();
        self.send(Command::Sandboxes(app, reply)).await;
        answer.await.unwrap_or_default()
    }

    async fn send(&self, command: Command) {
        let _ = self.0.send(command).await;
    }
}
