//! The one loop around the core: feed it a batch of events, commit its writes in one transaction, and
//! only then perform its effects and answer. After a failed commit the core is thrown away and reloaded.

pub mod links;
mod logouts;
mod main_loop;
mod waiting;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot, watch};
use tokio::task::JoinHandle;

pub use waiting::Awaited;

use crate::core::{Config, Core, LoginId};
use crate::driver::links::Links;
use crate::election::leadership::{Leadership, LeadershipWatch};
use crate::history::Archiver;
use crate::store::Store;
use logouts::Logouts;
use main_loop::MainLoop;

const MAX_WAITING_CALLS: usize = 4096;
const MAX_WAITING_EVENTS: usize = 4096;

/// Why a call was not served.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Unavailable {
    #[error("{0}")]
    Down(String),
    #[error("the scheduler is overloaded: {MAX_WAITING_CALLS} calls are waiting; try again shortly")]
    Overloaded,
}

type Answer = Box<dyn FnOnce(Result<&Core, Unavailable>)>;

type Change = Box<dyn FnOnce(Result<&mut Core, Unavailable>) -> Option<Answer> + Send>;
type Read = Box<dyn FnOnce(Result<&Core, Unavailable>) + Send>;

enum Input {
    /// Gets the core if there is one, and gives what is to be done once the commit has been tried.
    Change(Change),
    /// Runs after the commit, so that no reader sees what could still be lost.
    Read(Read),
    /// A change that is tried now, and again whenever what it awaits may have come. With a number of its own.
    Wait(Awaited, u64, waiting::Try),
    GiveUp(Awaited, u64),
}

/// Takes a call out of its line, also when its caller has hung up.
struct GiveUpOnDrop<'a>(&'a Driver, Awaited, u64);

impl Drop for GiveUpOnDrop<'_> {
    fn drop(&mut self) {
        self.0.send(Input::GiveUp(self.1.clone(), self.2));
    }
}

/// The way in to the core.
#[derive(Clone)]
pub struct Driver {
    inbox: Sender<Input>,
    calls: Arc<Semaphore>,
    events: Arc<Semaphore>,
    ticks: watch::Receiver<()>,
    logouts: Logouts,
}

pub struct Parts {
    pub config: Config,
    pub store: Box<dyn Store>,
    pub archiver: Archiver,
    pub links: Links,
    pub leadership: LeadershipWatch,
    /// There is no election, so this scheduler is meant to be the only one.
    pub alone: bool,
}

impl Driver {
    /// Starts the loop on its own thread; a scheduler that is alone has taken the lead on return. The
    /// handle gives the error if the loop ends.
    pub async fn start(parts: Parts) -> anyhow::Result<(Self, JoinHandle<anyhow::Error>)> {
        let (sender, inbox) = mpsc::channel();
        let (ticked, ticks) = watch::channel(());
        let leadership = parts.leadership.clone();
        let (start, started) = oneshot::channel();
        let (end, ended) = oneshot::channel();
        let logouts = Logouts::default();
        let main = MainLoop::new(parts, inbox, sender.clone(), ticked, logouts.clone());
        std::thread::Builder::new().name("core".into()).spawn(move || end.send(main.run(start)))?;
        let ended = tokio::spawn(async {
            ended.await.unwrap_or_else(|_| {
                anyhow::anyhow!("the scheduler's core failed; attempts carry on, so start it again")
            })
        });
        if started.await.is_err() {
            return Err(ended.await?);
        }
        let (calls, events) =
            (Semaphore::new(MAX_WAITING_CALLS).into(), Semaphore::new(MAX_WAITING_EVENTS).into());
        let driver = Self { inbox: sender, calls, events, ticks, logouts };
        tokio::spawn(driver.clone().wake_on_changes(leadership));
        Ok((driver, ended))
    }

    /// A way in with its own allowance, so that a flood of API calls cannot shut its user out.
    pub fn with_own_allowance(&self) -> Self {
        Self { calls: Semaphore::new(MAX_WAITING_CALLS).into(), ..self.clone() }
    }

    /// Answers once what `change` did is durable.
    pub async fn change<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Core) -> T + Send + 'static,
    ) -> Result<T, Unavailable> {
        self.change_and_read(change, |_, value| value).await
    }

    /// The same, with a look at what the tick made of the change, such as where it placed a new run.
    pub async fn change_and_read<T: 'static, U: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Core) -> T + Send + 'static,
        read: impl FnOnce(&Core, T) -> U + Send + 'static,
    ) -> Result<U, Unavailable> {
        let permit = self.admit()?;
        let (reply, answer) = oneshot::channel();
        self.send(Input::Change(Box::new(move |core| {
            let value = core.map(change);
            Some(Box::new(move |committed| {
                drop((reply.send(committed.and_then(|core| Ok(read(core, value?)))), permit))
            }))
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

    /// Passes on an event that needs no answer, waiting if too many are queued. It is dropped while this
    /// scheduler does not lead; agents repeat what matters when they reconnect.
    pub async fn tell(&self, event: impl FnOnce(&mut Core) + Send + 'static) {
        let permit = self.events.clone().acquire_owned().await;
        self.send(event_input(move |core| {
            event(core);
            drop(permit);
        }));
    }

    /// Tries `change` until it gives a value, and answers once that is durable. `None` if `wait_limit` ends first.
    pub async fn change_when<T: Send + 'static>(
        &self,
        awaited: Awaited,
        wait_limit: Duration,
        mut change: impl FnMut(&mut Core) -> Option<T> + Send + 'static,
    ) -> Result<Option<T>, Unavailable> {
        static NUMBERS: AtomicU64 = AtomicU64::new(0);
        let (number, mut permit) = (NUMBERS.fetch_add(1, Ordering::Relaxed), Some(self.admit()?));
        let (reply, mut answer) = oneshot::channel();
        let mut reply = Some(reply);
        let call = move |core: Result<&mut Core, Unavailable>| -> Option<Answer> {
            // A call that waits is no load.
            permit.take();
            if reply.as_ref().is_none_or(oneshot::Sender::is_closed) {
                return Some(Box::new(|_| ()));
            }
            let (value, reply) = (core.map(&mut change).transpose()?, reply.take()?);
            Some(Box::new(move |committed| {
                let _ = reply.send(committed.and(value));
            }))
        };
        self.send(Input::Wait(awaited.clone(), number, Box::new(call)));
        let in_line = GiveUpOnDrop(self, awaited, number);
        if let Ok(answer) = tokio::time::timeout(wait_limit, &mut answer).await {
            return answer.unwrap_or_else(|_| Err(stopped())).map(Some);
        }
        // The change may have been made at this very moment, and then its value must not be lost.
        drop(in_line);
        answer.await.ok().transpose()
    }

    pub async fn has_logged_out(&self, login: LoginId) -> Result<bool, Unavailable> {
        match self.logouts.contains(login) {
            Some(is_ended) => Ok(is_ended),
            None => self.read(move |core| core.access().has_logged_out(login)).await,
        }
    }

    /// The same without waiting. Only the leader knows of any.
    pub fn is_known_to_have_logged_out(&self, login: LoginId) -> bool {
        self.logouts.contains(login) == Some(true)
    }

    /// Asks again after each tick that wrote or did something, until `query` gives a value. So it is not for
    /// what many callers may wait on for long.
    pub async fn until<T: Send + 'static>(
        &self,
        query: impl Fn(&Core) -> Option<T> + Clone + Send + 'static,
    ) -> Result<T, Unavailable> {
        let mut ticks = self.ticks.clone();
        loop {
            ticks.mark_unchanged();
            if let Some(value) = self.read(query.clone()).await? {
                return Ok(value);
            }
            ticks.changed().await.map_err(|_| stopped())?;
        }
    }

    async fn wake_on_changes(self, leadership: LeadershipWatch) {
        let watched_part = |current: &Leadership| (current.term, main_loop::identity_cue(current));
        let mut known = watched_part(&Leadership::default());
        loop {
            known = leadership.until_changed(&known, watched_part).await;
            self.send(event_input(|_| ()));
        }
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
