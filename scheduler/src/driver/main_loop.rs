//! The core's thread: it stands by, takes over, leads, and waits out a store that fails.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, ensure};
use belfry_common::proto::{AuditRecord, IdentityRecord, Named};
use tokio::runtime::Handle;
use tokio::sync::{oneshot, watch};

use super::logouts::Logouts;
use super::waiting::WaitingCalls;
use super::{Answer, Input, Parts, Read, Unavailable, event_input};
use crate::core::{Core, Effect, Loader, Now};
use crate::delivery::deliver;
use crate::election::leadership::Leadership;
use crate::store::{Superseded, Unusable, as_identity, ensure_identity};

const MAX_BATCH: usize = 4096;
/// For the changes before a tick, and again for the reads after it, so that no flood makes a timer later.
const TIME_SLICE: Duration = Duration::from_millis(20);
/// While work waits for capacity, a commit this soon after the last one waits for more events to share it.
const GATHER_FOR: Duration = Duration::from_millis(4);
/// Gathering ends once one in this many live attempts may have ended, so it leaves little capacity idle.
const GATHER_SHARE: usize = 4;
/// More, as of a large manifest, are logged by another thread.
const AUDIT_LINES_AT_ONCE: usize = 100;
const RETRY_STORE_AFTER: Duration = Duration::from_millis(500);
/// A leader that cannot write the store for this long lets another try.
const STEP_DOWN_AFTER: Duration = Duration::from_secs(2);

pub(super) struct MainLoop {
    parts: Parts,
    inbox: Receiver<Input>,
    sender: Sender<Input>,
    ticked: watch::Sender<()>,
    waiting: WaitingCalls,
    logouts: Logouts,
    started: Instant,
    runtime: Handle,
    /// The last epoch that the history refused.
    refused_epoch: Arc<AtomicU64>,
}

/// Changes when a standby should read the identity again: a new leader may have made or restored it.
pub(super) fn identity_cue(current: &Leadership) -> Option<Option<u64>> {
    let reachable = !current.schedulers.is_empty();
    reachable.then(|| current.leader.as_ref().and_then(|leader| leader.epoch))
}

impl MainLoop {
    pub fn new(
        parts: Parts,
        inbox: Receiver<Input>,
        sender: Sender<Input>,
        ticked: watch::Sender<()>,
        logouts: Logouts,
    ) -> Self {
        Self {
            parts,
            inbox,
            sender,
            ticked,
            waiting: WaitingCalls::default(),
            logouts,
            started: Instant::now(),
            runtime: Handle::current(),
            refused_epoch: Arc::default(),
        }
    }

    /// Returns only with an error that waiting cannot fix. `started` is dropped if that comes first.
    pub fn run(mut self, started: oneshot::Sender<()>) -> anyhow::Error {
        let Err(error) = self.serve(started);
        error
    }

    fn serve(&mut self, started: oneshot::Sender<()>) -> anyhow::Result<Infallible> {
        let mut first =
            self.term().filter(|_| self.parts.alone).map(|term| self.take_lead(term)).transpose()?;
        let _ = started.send(());
        loop {
            match self.term() {
                Some(term) => self.serve_term(term, first.take())?,
                None => self.stand_by()?,
            }
        }
    }

    /// Returns when the term is over.
    fn serve_term(&mut self, term: u64, mut core: Option<Core>) -> anyhow::Result<()> {
        // When the store began to fail, and what it held then.
        let mut outage: Option<(Instant, Option<Core>)> = None;
        while self.term() == Some(term) {
            let led = core.take().map_or_else(|| self.take_lead(term), Ok).and_then(|core| {
                if outage.take().is_some() {
                    tracing::info!("the store can be written again");
                }
                let mut reads = VecDeque::new();
                let led = self.lead(core, term, &mut reads);
                // Whatever comes next answers them.
                for read in reads {
                    let _ = self.sender.send(Input::Read(read));
                }
                led
            });
            self.parts.leadership.update(|current| current.epoch = None);
            self.logouts.copy_from(None);
            self.waiting.refuse_all(&led.as_ref().map_or_else(store_down, |()| not_leading()));
            let Err(error) = led else { break };
            if error.is::<Unusable>() {
                return Err(error);
            }
            if error.is::<Superseded>() && self.parts.alone {
                return Err(error.context(
                    "schedulers that share a store need an election, so give all of them election=sql or zk_servers",
                ));
            }
            if self.term() != Some(term) {
                break;
            }
            let (since, stored) = outage.get_or_insert_with(|| {
                tracing::error!("cannot write to the store, and will keep trying: {error:#}");
                (Instant::now(), self.parts.alone.then(|| self.load().ok()).flatten().map(|(core, _)| core))
            });
            if since.elapsed() >= STEP_DOWN_AFTER {
                self.parts.leadership.update(|current| current.wants_step_down = current.term == Some(term));
            }
            self.refuse(&store_down(&error), stored.as_ref(), Some(RETRY_STORE_AFTER), |current| {
                current.term != Some(term)
            });
        }
        self.parts.store.release();
        Ok(())
    }

    /// Returns when a term begins. Meanwhile it reads the keys with which a standby checks tokens.
    fn stand_by(&mut self) -> anyhow::Result<()> {
        while self.term().is_none() {
            let cue = self.parts.leadership.read(identity_cue);
            let mut retry_after = None;
            match cue.map(|_| self.parts.store.identity()).transpose() {
                Ok(Some(identity @ Some(_))) => {
                    self.parts.leadership.update(|current| current.identity = identity)
                }
                Ok(_) => {}
                Err(error) if error.is::<Unusable>() => return Err(error),
                Err(_) => retry_after = Some(RETRY_STORE_AFTER),
            }
            self.refuse(&not_leading(), None, retry_after, |current| {
                current.term.is_some() || identity_cue(current) != cue
            });
        }
        Ok(())
    }

    fn take_lead(&mut self, term: u64) -> anyhow::Result<Core> {
        let wall_micros = self.now().wall_micros as u64;
        let epoch = self.parts.store.begin_epoch(wall_micros).context("cannot write to the store")?;
        let (mut core, identity) = self.load().context("cannot read the store")?;
        let identity = ensure_identity(&mut *self.parts.store, epoch, identity)?;
        // Lets the store migrate what it has loaded, even if the core has nothing to write.
        self.parts.store.commit(epoch, &[]).context("cannot write to the store")?;
        core.set_cluster_id(&identity.cluster_id);
        core.set_time(self.now());
        core.set_store_bytes(self.parts.store.bytes());
        core.lead(epoch);
        self.logouts.copy_from(Some(&core));
        self.tick(&mut core, false)?;
        self.parts.leadership.update(|current| {
            current.identity = Some(identity);
            current.epoch = (current.term == Some(term)).then_some(epoch);
        });
        if !self.parts.alone {
            tracing::info!("leading with epoch {epoch}");
        }
        if core.is_paused() {
            tracing::warn!("paused after a restore: nothing runs until `belfry cluster --resume`");
        }
        Ok(core)
    }

    /// Returns when a commit fails or the term is over.
    fn lead(&mut self, mut core: Core, term: u64, reads: &mut VecDeque<Read>) -> anyhow::Result<()> {
        let mut stepped_at = Instant::now();
        loop {
            core.set_time(self.now());
            let idle_time = if reads.is_empty() && !self.waiting.has_due() {
                core.idle_time()
            } else {
                Some(Duration::ZERO)
            };
            let idle_from = Instant::now();
            let first = self.inbox.recv_timeout(idle_time.unwrap_or(Duration::MAX)).ok();
            if self.term() != Some(term) {
                // Whatever comes next answers it.
                if let Some(input) = first {
                    let _ = self.sender.send(input);
                }
                return Ok(());
            }
            let (mut answers, began) = (Vec::new(), Instant::now());
            let wanted =
                if core.demand_version().is_waiting { core.live_attempt_count() / GATHER_SHARE } else { 0 };
            let gather_until =
                (stepped_at + GATHER_FOR).min(idle_from + idle_time.unwrap_or(GATHER_FOR).min(GATHER_FOR));
            let later = (1..MAX_BATCH).map_while(|count| match count < wanted {
                true => self.inbox.recv_timeout(gather_until.saturating_duration_since(Instant::now())).ok(),
                false => self.inbox.try_recv().ok(),
            });
            for input in first.into_iter().chain(later) {
                match input {
                    Input::Change(change) => {
                        core.set_time(self.now());
                        answers.extend(change(Ok(&mut core)));
                    }
                    Input::Read(read) => reads.push_back(read),
                    Input::Wait(awaited, number, mut call) => {
                        core.set_time(self.now());
                        match call(Ok(&mut core)) {
                            Some(answer) => answers.push(answer),
                            None => self.waiting.add(awaited, number, call),
                        }
                    }
                    Input::GiveUp(awaited, number) => self.waiting.remove(&awaited, number),
                }
                if began.elapsed() > TIME_SLICE || core.has_enough_for_a_tick() {
                    break;
                }
            }
            self.try_waiting_calls(&mut core, &mut answers);
            core.set_time(self.now());
            // "It is already so" must not be said by a leader that has been replaced.
            let committed = self.tick(&mut core, !answers.is_empty());
            let outcome = committed.as_ref().map(|()| &core).map_err(store_down);
            for answer in answers {
                answer(outcome.clone());
            }
            stepped_at = Instant::now();
            while stepped_at.elapsed() <= TIME_SLICE
                && let Some(read) = reads.pop_front()
            {
                read(outcome.clone());
            }
            committed?;
            // Taking the lead again gives an epoch that the history accepts.
            ensure!(
                self.refused_epoch.load(Ordering::Relaxed) != core.epoch(),
                "event_trace_rdb_url: another scheduler or a restore has written the history; give each cluster its own database"
            );
        }
    }

    fn try_waiting_calls(&mut self, core: &mut Core, answers: &mut Vec<Answer>) {
        let began = Instant::now();
        while self.waiting.has_due() && began.elapsed() <= TIME_SLICE {
            core.set_time(self.now());
            answers.extend(self.waiting.try_next(core));
        }
    }

    fn tick(&mut self, core: &mut Core, needs_fence: bool) -> anyhow::Result<()> {
        let demand_version = core.demand_version().version;
        let tick = core.settle();
        if !tick.writes.is_empty() || needs_fence || tick.needs_fence {
            self.parts.store.commit(core.epoch(), &tick.writes)?;
            core.set_store_bytes(self.parts.store.bytes());
        }
        self.parts.links.set_heartbeat_ms(core.heartbeat_ms());
        self.logouts.note(&tick.writes);
        self.waiting.note(&tick);
        if !tick.writes.is_empty()
            || !tick.effects.is_empty()
            || tick.has_changes
            || core.demand_version().version != demand_version
        {
            self.ticked.send_replace(());
        }
        let mut audited = Vec::new();
        for effect in tick.effects {
            match effect {
                Effect::Send(link, message) => self.parts.links.send(link, *message),
                Effect::Close(link) => self.parts.links.close(link),
                Effect::Warn(message) => tracing::warn!("{message}"),
                Effect::Failure { job, run, cause, is_error: true } => {
                    tracing::error!(job, %run, "job '{job}': {cause}")
                }
                Effect::Failure { job, run, cause, .. } => tracing::warn!(job, %run, "job '{job}': {cause}"),
                Effect::Audited(entry) => audited.push(*entry),
                Effect::RunEnded { job, run, state } => {
                    tracing::debug!(job, %run, state = state.name(), "a run has ended")
                }
                Effect::Deliver(delivery) => {
                    let (inbox, epoch, id) = (self.sender.clone(), core.epoch(), delivery.id);
                    deliver(&self.runtime, *delivery, move |outcome| {
                        let _ = inbox.send(event_input(move |core| {
                            if core.epoch() == epoch {
                                core.delivered(id, outcome);
                            }
                        }));
                    });
                }
                Effect::Archive(batch) => {
                    let (inbox, epoch, refused_epoch) =
                        (self.sender.clone(), core.epoch(), self.refused_epoch.clone());
                    self.parts.archiver.archive(batch, move |outcome| {
                        if outcome.is_err() {
                            refused_epoch.store(epoch, Ordering::Relaxed);
                        }
                        let archived = move |core: &mut Core| {
                            if core.epoch() == epoch
                                && let Ok(refused) = outcome
                            {
                                core.archived(refused);
                            }
                        };
                        let _ = inbox.send(event_input(archived));
                    });
                }
            }
        }
        if audited.len() > AUDIT_LINES_AT_ONCE {
            self.runtime.spawn_blocking(move || log_audit(audited));
        } else {
            log_audit(audited);
        }
        Ok(())
    }

    /// Refuses changes, and serves reads from `stored` if there is one, for a time or until `is_over`.
    fn refuse(
        &self,
        why: &Unavailable,
        stored: Option<&Core>,
        time: Option<Duration>,
        is_over: impl Fn(&Leadership) -> bool,
    ) {
        // Those who wait for a tick must look again.
        self.ticked.send_replace(());
        let began = Instant::now();
        while !self.parts.leadership.read(&is_over)
            && let Some(left) = time.unwrap_or(Duration::MAX).checked_sub(began.elapsed())
            && let Ok(input) = self.inbox.recv_timeout(left)
        {
            match input {
                input if self.parts.leadership.read(&is_over) => {
                    let _ = self.sender.send(input);
                }
                Input::Change(change) => {
                    if let Some(answer) = change(Err(why.clone())) {
                        answer(Err(why.clone()));
                    }
                }
                Input::Read(read) => read(stored.ok_or_else(|| why.clone())),
                Input::Wait(_, _, mut call) => {
                    if let Some(answer) = call(Err(why.clone())) {
                        answer(Err(why.clone()));
                    }
                }
                Input::GiveUp(..) => {}
            }
        }
    }

    fn load(&mut self) -> anyhow::Result<(Core, Option<IdentityRecord>)> {
        let unusable = |error| anyhow::Error::new(Unusable(format!("{error:#}")));
        let (mut loader, mut identity) = (Loader::new(self.parts.config.clone(), self.now()), None);
        self.parts.store.load_each(&mut |record| {
            identity = identity.take().or_else(|| as_identity(&record));
            loader.add(record).map_err(unusable)
        })?;
        Ok((loader.finish(self.now()).map_err(unusable)?, identity))
    }

    fn term(&self) -> Option<u64> {
        self.parts.leadership.read(|current| current.term)
    }

    fn now(&self) -> Now {
        let wall = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Now { wall_micros: wall.as_micros() as i64, monotonic_ms: self.started.elapsed().as_millis() as u64 }
    }
}

fn log_audit(entries: Vec<AuditRecord>) {
    for AuditRecord { actor, actor_kind, action, kind, name, changes, .. } in entries {
        tracing::info!(actor, actor_kind, action, kind, name, changes = %changes, "audit");
    }
}

fn not_leading() -> Unavailable {
    Unavailable::Down("this scheduler has just stopped leading, and changed nothing; try again".into())
}

fn store_down(cause: &anyhow::Error) -> Unavailable {
    Unavailable::Down(format!("the store cannot be written: {cause:#}"))
}
