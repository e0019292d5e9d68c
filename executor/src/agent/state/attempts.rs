//! Starting attempts, and keeping track of them until their results are acknowledged.

use std::collections::VecDeque;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::time::Instant;

use belfry_common::id::AttemptId;
use belfry_common::proto::{AttemptState, Launch, ReasonCode, Report, agent_message};
use belfry_common::resources::Resources;
use tokio::sync::oneshot;

use super::{Agent, Attempt, Event, Link};
use crate::attempt::{Order, Running, StopSignals};
use crate::files::{attempt_entries, blocking};

impl Agent {
    pub fn add_allocation(&mut self, allocation: u64) {
        self.allocations.add(allocation);
        self.send_even_if_joining(agent_message::Kind::AllocationArrived(allocation));
    }

    pub fn end_allocation(&mut self, allocation: u64) {
        self.evict(|_, own| own == Some(allocation));
        if let Some(attempt) = self.allocations.end(allocation).and_then(|id| self.attempts.get_mut(&id)) {
            attempt.keep_running = None;
        }
    }

    pub(super) fn launch(&mut self, launch: Launch) {
        let id = AttemptId(launch.attempt_id);
        if self.attempts.contains_key(&id) {
            return;
        }
        if self.exit.is_some()
            || launch.allocation.is_some_and(|allocation| !self.allocations.occupy(allocation, id))
        {
            return self.decline(id);
        }
        let (keep_running, stop) = oneshot::channel();
        let size = Resources { cpu_milli: launch.cpu_milli, memory_mb: launch.memory_mb };
        let starting = Report { attempt_id: id.0, ..Default::default() };
        let keep_worker_in = launch.worker_slot.map(|worker_slot| (worker_slot, launch.allocation));
        let slot = launch.worker_slot.map(|worker_slot| (worker_slot.job_uid, worker_slot.item));
        self.attempts.insert(
            id,
            Attempt {
                size,
                report: starting,
                keep_running: Some(keep_running),
                run_image: None,
                keep_worker_in,
                slot,
            },
        );
        self.alive += 1;
        match slot.map(|slot| self.busy_slots.entry(slot)) {
            Some(Entry::Occupied(mut waiting)) => return waiting.get_mut().push_back((launch, stop)),
            Some(Entry::Vacant(idle)) => {
                idle.insert(VecDeque::new());
            }
            None => {}
        }
        self.begin(launch, stop);
    }

    fn begin(&mut self, launch: Launch, stop: oneshot::Receiver<()>) {
        let id = AttemptId(launch.attempt_id);
        let stop_signals = StopSignals { stop, lease: self.leases.begin(&launch, &self.runner.isolation) };
        let (runner, journal, events, log) =
            (self.runner.clone(), self.journal.clone(), self.events.clone(), self.logs.begin(id));
        let warm_worker = self.call_warm_worker(launch.worker_slot);
        let (answer, run_image) = oneshot::channel();
        self.attempts.get_mut(&id).expect("it is tracked from its launch on").run_image = Some(answer);
        tokio::spawn(async move {
            let order = Order {
                launch: Arc::new(launch),
                inputs: None,
                log,
                stop_signals,
                run_image,
                on_progress: |progress| {
                    let _ = events.send(Event::Progress(progress));
                },
            };
            let (report, worker) = runner.clone().run(order, warm_worker.await).await;
            // The folder goes second: after a crash, a folder without a result means a lost attempt.
            journal.results.keep(&report);
            if worker.is_none() && runner.release_temp_dir(id).is_err() {
                blocking(move || runner.remove_temp_dir(id)).await;
            }
            let _ = events.send(Event::Ended(report, worker.map(Box::new)));
        });
    }

    pub(super) fn stop_attempts(&mut self) {
        for attempt in self.attempts.values_mut() {
            attempt.keep_running = None;
        }
        self.evict(|_, _| true);
        self.decline_waiting(|_| true);
    }

    /// Those that wait behind another in a daemon's slot.
    pub(super) fn decline_waiting(&mut self, is_meant: impl Fn(&Launch) -> bool) {
        let mut declined = Vec::new();
        for waiting in self.busy_slots.values_mut() {
            let meant = waiting.iter().filter(|(launch, _)| is_meant(launch));
            declined.extend(meant.map(|(launch, _)| AttemptId(launch.attempt_id)));
            waiting.retain(|(launch, _)| !is_meant(launch));
        }
        self.alive -= declined.len();
        for id in declined {
            self.decline(id);
        }
    }

    pub(super) fn on_ended(&mut self, report: Report, worker: Option<Running>) {
        let id = AttemptId(report.attempt_id);
        let attempt = self.attempts.get_mut(&id).expect("an attempt is tracked until it is acknowledged");
        // The next leader must not charge capacity for a result that only awaits its acknowledgement.
        attempt.size = Resources::default();
        let (keep_worker_in, state) = (attempt.keep_worker_in.take(), report.state());
        attempt.report = report;
        self.unsent_results.add(id);
        if let Some(worker) = worker {
            self.keep_warm_worker(worker, keep_worker_in);
        }
        // The watchdog knows a worker by the attempt that started it.
        if !self.stayed.contains(&id) {
            self.leases.end(id);
        }
        self.alive -= 1;
        self.allocations.vacate(id, state);
        self.busy_at = Instant::now();
        if !matches!(self.link, Link::Up(_)) {
            self.sync_results();
        }
        let Some(slot) = self.attempts[&id].slot else { return };
        match self.busy_slots.get_mut(&slot).and_then(VecDeque::pop_front) {
            Some((launch, stop)) => self.begin(launch, stop),
            None => {
                self.busy_slots.remove(&slot);
            }
        }
    }

    pub(super) fn note_report(&mut self, report: Report) {
        let id = AttemptId(report.attempt_id);
        self.send(agent_message::Kind::Report(report.clone()));
        self.attempts.get_mut(&id).expect("an attempt is tracked until it is acknowledged").report = report;
    }

    /// Takes up the results of the agent before, and reports what it was still running as lost.
    pub(super) fn recover(&mut self) {
        for report in self.journal.results.all() {
            self.track_ended(report);
        }
        crate::files::remove_folder(&self.runner.scratch_dir());
        for (id, _) in attempt_entries(&self.runner.temp_root) {
            if !self.attempts.contains_key(&id) {
                let reason = ReasonCode::AgentLost
                    .because(format!("was lost: agent '{}' restarted", self.options.name));
                let report = Report {
                    tail: self.logs.get(id).finish(),
                    ..Report::ended(id, AttemptState::Lost, reason)
                };
                self.journal.results.keep(&report);
                self.track_ended(report);
            }
            self.runner.remove_temp_dir(id);
        }
    }

    pub(super) fn ask_for_leases(&mut self) {
        let holds_lease = self.leases.time_to_next_request().is_some();
        if holds_lease != self.heartbeat_timing.borrow().holds_lease {
            self.heartbeat_timing.send_modify(|timing| timing.holds_lease = holds_lease);
        }
        if matches!(self.link, Link::Up(_))
            && let Some(request) = self.leases.due_request()
        {
            self.send(agent_message::Kind::Lease(request));
        }
    }

    /// Reports an attempt that this agent has not started, and now never will.
    pub(super) fn decline(&mut self, id: AttemptId) {
        self.track_ended(Report::ended(
            id,
            AttemptState::Killed,
            ReasonCode::Cancelled.because("was stopped"),
        ));
    }

    pub(super) fn track_ended(&mut self, report: Report) {
        self.send(agent_message::Kind::Report(report.clone()));
        self.attempts.insert(
            AttemptId(report.attempt_id),
            Attempt {
                size: Resources::default(),
                report,
                keep_running: None,
                run_image: None,
                keep_worker_in: None,
                slot: None,
            },
        );
    }

    pub(super) fn sync_results(&self) {
        let journal = self.journal.clone();
        tokio::task::spawn_blocking(move || journal.results.sync());
    }
}
