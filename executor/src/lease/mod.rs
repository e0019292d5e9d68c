//! The leases of exclusive attempts. Such an attempt may live only until a deadline, which each grant
//! from the leader moves to a lease's length after the moment when the agent asked for it.

mod watchdog;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use belfry_common::id::AttemptId;
use belfry_common::proto;
use rustix::time::{ClockId, clock_gettime};
use tokio::sync::watch;

pub use watchdog::run_watchdog;

use crate::isolation::Isolation;
use watchdog::Watchdog;

/// The deadline of an attempt that has only to die with the agent.
const NEVER: u64 = u64::MAX;
const MAX_RENEWAL_PAUSE_MS: u64 = 1000;

/// Milliseconds since boot. Unlike `Instant`, it is the same in every process and counts a suspend.
pub fn boot_ms() -> u64 {
    let time = clock_gettime(ClockId::Boottime);
    time.tv_sec as u64 * 1000 + time.tv_nsec as u64 / 1_000_000
}

pub struct Leases {
    data_dir: PathBuf,
    held: BTreeMap<AttemptId, Held>,
    /// Every attempt must die with the agent.
    guards_all: bool,
    /// Those that must, and have no lease.
    unleased: BTreeSet<AttemptId>,
    /// There while it may have anything to kill.
    watchdog: Option<Watchdog>,
    next_request_at: u64,
}

struct Held {
    length_ms: u64,
    deadline: watch::Sender<Option<u64>>,
}

/// An attempt's view of its lease. Without one, it may always run.
#[derive(Clone, Default)]
pub struct Lease(Option<watch::Receiver<Option<u64>>>);

impl Leases {
    pub fn new(data_dir: PathBuf, guards_all: bool) -> Self {
        Self {
            data_dir,
            held: BTreeMap::new(),
            guards_all,
            unleased: BTreeSet::new(),
            watchdog: None,
            next_request_at: 0,
        }
    }

    pub fn begin(&mut self, launch: &proto::Launch, isolation: &Isolation) -> Lease {
        let attempt = AttemptId(launch.attempt_id);
        let Some(length_ms) = launch.lease_ms else {
            // A server that outlives its agent would take requests, and fail them as it writes its log.
            if (self.guards_all || !launch.ports.is_empty()) && self.unleased.insert(attempt) {
                self.tell_watchdog(self.deadlines(), isolation);
            }
            return Lease(None);
        };
        let (deadline, view) = watch::channel(None);
        self.held.insert(attempt, Held { length_ms, deadline });
        self.next_request_at = 0;
        Lease(Some(view))
    }

    /// Once its processes are gone.
    pub fn end(&mut self, attempt: AttemptId) {
        let had_lease = self.held.remove(&attempt).is_some();
        self.unleased.remove(&attempt);
        if !self.guards_all && self.held.is_empty() && self.unleased.is_empty() {
            self.watchdog = None;
        }
        // Or it would go on looking for the attempt's processes once the lease is over.
        if had_lease && let Some(mut watchdog) = self.watchdog.take() {
            let _ = watchdog.tell(&self.with_unleased(self.deadlines()));
            self.watchdog = Some(watchdog);
        }
    }

    pub fn time_to_next_request(&self) -> Option<Duration> {
        (!self.held.is_empty()).then(|| Duration::from_millis(self.next_request_at.saturating_sub(boot_ms())))
    }

    pub fn due_request(&mut self) -> Option<proto::Lease> {
        let now = boot_ms();
        let shortest =
            self.held.values().map(|held| held.length_ms).min().filter(|_| now >= self.next_request_at)?;
        self.next_request_at = now + (shortest / 4).min(MAX_RENEWAL_PAUSE_MS);
        Some(proto::Lease { asked_at: now, attempts: self.held.keys().map(|id| id.0).collect() })
    }

    /// The watchdog hears first, so that no process starts unwatched. A lease that is over stays over.
    pub fn granted(&mut self, grant: &proto::Lease, isolation: &Isolation) {
        let now = boot_ms();
        let mut deadlines = self.deadlines();
        for id in grant.attempts.iter().map(|id| AttemptId(*id)) {
            let until = self.held.get(&id).map(|held| grant.asked_at.min(now) + held.length_ms);
            if let Some(until) =
                until.filter(|until| *until > now && deadlines.get(&id).is_none_or(|old| *old > now))
            {
                deadlines.insert(id, until);
            }
        }
        if !deadlines.is_empty() && self.tell_watchdog(deadlines.clone(), isolation) {
            for (id, until) in deadlines {
                self.held[&id].deadline.send_replace(Some(until));
            }
        }
    }

    fn deadlines(&self) -> BTreeMap<AttemptId, u64> {
        self.held.iter().filter_map(|(id, held)| Some((*id, (*held.deadline.borrow())?))).collect()
    }

    fn with_unleased(&self, mut deadlines: BTreeMap<AttemptId, u64>) -> BTreeMap<AttemptId, u64> {
        deadlines.extend(self.unleased.iter().map(|id| (*id, NEVER)));
        deadlines
    }

    /// Starts one if need be. Returns whether it has been told.
    fn tell_watchdog(&mut self, deadlines: BTreeMap<AttemptId, u64>, isolation: &Isolation) -> bool {
        let deadlines = self.with_unleased(deadlines);
        if self.watchdog.as_mut().is_some_and(|watchdog| watchdog.tell(&deadlines).is_ok()) {
            return true;
        }
        let started = Watchdog::start(&self.data_dir, isolation)
            .and_then(|mut watchdog| watchdog.tell(&deadlines).map(|()| watchdog));
        started
            .map(|watchdog| self.watchdog = Some(watchdog))
            .inspect_err(|error| {
                tracing::error!("cannot start the watchdog, so exclusive attempts cannot run: {error}")
            })
            .is_ok()
    }
}

impl Lease {
    pub fn deadline(&self) -> Option<u64> {
        *self.0.as_ref()?.borrow()
    }

    pub fn is_over(&self) -> bool {
        self.deadline().is_some_and(|deadline| deadline <= boot_ms())
    }

    pub async fn granted(&self) {
        if let Some(mut view) = self.0.clone() {
            let _ = view.wait_for(Option::is_some).await;
        }
    }

    pub async fn over(&self) {
        self.granted().await;
        while !self.is_over() {
            let Some(deadline) = self.deadline() else { return std::future::pending().await };
            tokio::time::sleep(Duration::from_millis(deadline.saturating_sub(boot_ms()))).await;
        }
    }
}
