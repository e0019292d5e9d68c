//! The one loop around the core: feed it a batch of events, commit its writes in one transaction, and
//! only then perform its effects and answer. After a failed commit the core is thrown away and reloaded.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Context;
use belfry_common::proto::IdentityRecord;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot, watch};

use crate::core::{Config, Core, Effect, Now};
use crate::history::Archiver;
use crate::offers::Links;
use crate::store::{Store, ensure_identity};

const MAX_BATCH: usize = 512;
const MAX_WAITING_CALLS: usize = 4096;
const MAX_WAITING_EVENTS: usize = 4096;
const RETRY_STORE_AFTER: Duration = Duration::from_millis(500);

/// Why a call was not served.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Unavailable {
    #[error("{0}")]
    Down(String),
    #[error("the scheduler is overloaded: {MAX_WAITING_CALLS} calls are waiting; try again shortly")]
    Overloaded,
}

type Answer = Box<dyn FnOnce(Result<(), Unavailable>)>;

type Change = Box<dyn FnOnce(Result<&mut Core, Unavailable>) -> Option<Answer> + Send>;
type Read = Box<dyn FnOnce(Result<&Core, Unavailable>) + Send>;

enum Input {
    /// Gets the core if there is one, and gives what is to be done once the commit has been tried.
    Change(Change),
    /// Runs after the commit, so that no reader sees what could still be lost.
    Read(Read),
}

/// The way in to the core.
#[derive(Clone)]
pub struct Driver {
    inbox: Sender<Input>,
    calls: Arc<Semaphore>,
    events: Arc<Semaphore>,
    steps: watch::Receiver<()>,
}

pub struct Parts {
    pub config: Config,
    pub store: Box<dyn Store>,
    pub archiver: Archiver,
    pub links: Links,
}

impl Driver {
    /// Takes the lead and starts the loop on its own thread.
    pub fn start(parts: Parts) -> anyhow::Result<(Self, IdentityRecord)> {
        let (sender, inbox) = mpsc::channel();
        let (stepped, steps) = watch::channel(());
        let mut main = MainLoop { parts, inbox, sender: sender.clone(), stepped, started: Instant::now() };
        let (core, identity) = main.take_lead()?;
        std::thread::Builder::new().name("core".into()).spawn(move || main.run(core))?;
        let (calls, events) =
            (Semaphore::new(MAX_WAITING_CALLS).into(), Semaphore::new(MAX_WAITING_EVENTS).into());
        Ok((Self { inbox: sender, calls, events, steps }, identity))
    }

    /// Answers once what `change` did is durable.
    pub async fn change<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Core) -> T + Send + 'static,
    ) -> Result<T, Unavailable> {
        let permit = self.admit()?;
        let (reply, answer) = oneshot::channel();
        self.send(Input::Change(Box::new(move |core| {
            let value = core.map(change);
            Some(Box::new(move |commit| drop((reply.send(commit.and(value)), permit))))
        })));
        answer.await.unwrap_or_else(|_| Err(stopped()))
    }

    pub async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Core) -> T + Send + 'static,
    ) -> Result<T, Unavailable> {
        let permit = self.admit()?;
        let (reply, answer) = oneshot::channel();
        self.send(Input::Read(Box::new(move |core| drop((reply.send(core.map(query)), permit)))));
        answer.await.unwrap_or_else(|_| Err(stopped()))
    }

    /// Passes on an event that needs no answer, waiting if too many are queued. It is dropped while the
    /// store is down; agents repeat what matters when they reconnect.
    pub async fn tell(&self, event: impl FnOnce(&mut Core) + Send + 'static) {
        let permit = self.events.clone().acquire_owned().await;
        self.send(event_input(move |core| {
            event(core);
            drop(permit);
        }));
    }

    /// Asks again after each step that wrote or did something, until `query` gives a value.
    pub async fn until<T: Send + 'static>(
        &self,
        query: impl Fn(&Core) -> Option<T> + Clone + Send + 'static,
    ) -> Result<T, Unavailable> {
        let mut steps = self.steps.clone();
        loop {
            steps.mark_unchanged();
            if let Some(value) = self.read(query.clone()).await? {
                return Ok(value);
            }
            steps.changed().await.map_err(|_| stopped())?;
        }
    }

    /// Completes if the loop ends, which only a bug can cause.
    pub async fn ended(&self) {
        let mut steps = self.steps.clone();
        while steps.changed().await.is_ok() {}
    }

    fn admit(&self) -> Result<OwnedSemaphorePermit, Unavailable> {
        self.calls.clone().try_acquire_owned().map_err(|_| Unavailable::Overloaded)
    }

    fn send(&self, input: Input) {
        let _ = self.inbox.send(input);
    }
}

fn stopped() -> Unavailable {
    Unavailable::Down("the scheduler has stopped".to_owned())
}

fn event_input(event: impl FnOnce(&mut Core) + Send + 'static) -> Input {
    Input::Change(Box::new(move |core| {
        let _ = core.map(event);
        None
    }))
}

struct MainLoop {
    parts: Parts,
    inbox: Receiver<Input>,
    sender: Sender<Input>,
    stepped: watch::Sender<()>,
    started: Instant,
}

impl MainLoop {
    fn run(mut self, mut core: Core) {
        loop {
            let error = self.lead(core);
            tracing::error!("cannot write to the store, and will keep trying: {error:#}");
            core = self.wait_for_store(&error);
            tracing::info!("the store can be written again");
        }
    }

    fn take_lead(&mut self) -> anyhow::Result<(Core, IdentityRecord)> {
        let wall_micros = self.now().wall_micros as u64;
        let store = &mut *self.parts.store;
        let epoch = store.claim(wall_micros).context("cannot write to the store")?;
        let mut records = store.load().context("cannot read the store")?;
        let identity = ensure_identity(store, epoch, &mut records)?;
        let mut core =
            Core::load(self.parts.config.clone(), self.now(), records).context("cannot read the store")?;
        core.set_time(self.now());
        core.lead(epoch);
        self.step(&mut core)?;
        Ok((core, identity))
    }

    /// Returns when a commit fails.
    fn lead(&mut self, mut core: Core) -> anyhow::Error {
        loop {
            core.set_time(self.now());
            let first = self.inbox.recv_timeout(core.idle_time().unwrap_or(Duration::MAX)).ok();
            let (mut answers, mut reads) = (Vec::new(), Vec::new());
            for input in first.into_iter().chain(self.inbox.try_iter()).take(MAX_BATCH) {
                match input {
                    Input::Change(change) => {
                        core.set_time(self.now());
                        answers.extend(change(Ok(&mut core)));
                    }
                    Input::Read(read) => reads.push(read),
                }
            }
            core.set_time(self.now());
            let committed = self.step(&mut core);
            let outcome = committed.as_ref().map(|_| ()).map_err(store_down);
            answers.into_iter().for_each(|answer| answer(outcome.clone()));
            reads.into_iter().for_each(|read| read(outcome.clone().map(|()| &core)));
            if let Err(error) = committed {
                return error;
            }
        }
    }

    fn step(&mut self, core: &mut Core) -> anyhow::Result<()> {
        let step = core.settle();
        if !step.writes.is_empty() {
            self.parts.store.commit(core.epoch(), &step.writes)?;
        }
        if !step.writes.is_empty() || !step.effects.is_empty() {
            self.stepped.send_replace(());
        }
        for effect in step.effects {
            match effect {
                Effect::Send(link, message) => self.parts.links.send(link, *message),
                Effect::Close(link) => self.parts.links.close(link),
                Effect::Warn(message) => tracing::warn!("{message}"),
                Effect::Archive(batch) => {
                    let (inbox, epoch) = (self.sender.clone(), core.epoch());
                    let archived = move |core: &mut Core| {
                        if core.epoch() == epoch {
                            core.archived();
                        }
                    };
                    self.parts.archiver.archive(batch, move || drop(inbox.send(event_input(archived))));
                }
            }
        }
        Ok(())
    }

    /// Refuses changes, and serves reads from what is stored, until it can lead again.
    fn wait_for_store(&mut self, cause: &anyhow::Error) -> Core {
        let down = store_down(cause);
        let records = self.parts.store.load();
        let stored =
            records.and_then(|records| Core::load(self.parts.config.clone(), self.now(), records)).ok();
        loop {
            let retry_at = Instant::now() + RETRY_STORE_AFTER;
            while let Some(wait) = retry_at.checked_duration_since(Instant::now()) {
                match self.inbox.recv_timeout(wait) {
                    Ok(Input::Change(change)) => {
                        change(Err(down.clone())).into_iter().for_each(|answer| answer(Ok(())));
                    }
                    Ok(Input::Read(read)) => read(stored.as_ref().ok_or_else(|| down.clone())),
                    Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected) => break,
                }
            }
            // The next core knows none of these links, so their agents must join again.
            self.parts.links.close_all();
            if let Ok((core, _)) = self.take_lead() {
                return core;
            }
        }
    }

    fn now(&self) -> Now {
        let wall = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Now { wall_micros: wall.as_micros() as i64, monotonic_ms: self.started.elapsed().as_millis() as u64 }
    }
}

fn store_down(cause: &anyhow::Error) -> Unavailable {
    Unavailable::Down(format!("the store cannot be written: {cause:#}"))
}
