//! Callbacks and alerts on their way. Each is stored with what caused it, and tried until its receiver takes it.

use std::collections::{BTreeMap, BTreeSet};

use belfry_common::alert::Channel;
use belfry_common::id::RunId;
use belfry_common::proto::{Alert, DeliveryRecord, Named};
use belfry_common::secret::mask_url;

use crate::core::{Deadline, DeliveryFailure, Effect, Table, Tx};

const MAX_WAITING: usize = 100_000;
const MAX_IN_FLIGHT: usize = 256;
/// So that a receiver that hangs holds up only its own messages.
const MAX_IN_FLIGHT_TO_ONE: usize = 8;
const MAX_PAUSE_MS: u64 = 15 * 60_000;
/// With those pauses, about three days.
const MAX_TRIES: u32 = 288;
const RATE_WINDOW_MS: u64 = 60_000;
const PAST_ALERTS_KEPT: usize = 1000;

#[derive(Default)]
pub(in crate::core) struct Outbox {
    waiting: Table<DeliveryRecord>,
    past_alerts: Table<DeliveryRecord>,
    /// The runs whose callbacks have ended since `take_unneeded_runs`.
    unneeded_runs: Vec<RunId>,
    receivers: BTreeMap<String, Receiver>,
    /// The receivers for which something is due.
    called: BTreeSet<String>,
    in_flight: BTreeSet<u64>,
}

#[derive(Default)]
struct Receiver {
    due: BTreeSet<u64>,
    waiting: usize,
    in_flight: usize,
    window_ends: u64,
    alerts_in_window: u64,
    /// The alert that counts those which are held back.
    summary: Option<u64>,
    /// It has asked to be sent nothing until then.
    paused_until: u64,
}

impl Outbox {
    pub fn record(&self, id: u64) -> Option<&DeliveryRecord> {
        self.waiting.get(&id).or_else(|| self.past_alerts.get(&id))
    }

    /// For a summary that has failed, or a receiver that hangs would be left one for each minute.
    fn add_to_later_summary(&mut self, tx: &mut Tx, id: u64) -> bool {
        let later = self.receiver_of(id).summary.filter(|later| *later != id && self.is_unsent(*later));
        let failed = self.waiting[&id].alert.clone().filter(|alert| alert.held_back > 0);
        let Some((failed, later)) = failed.zip(later) else { return false };
        let summary = self.waiting.edit(tx, later).alert.get_or_insert_default();
        *summary = Alert { held_back: failed.held_back + summary.held_back, ..failed };
        true
    }

    fn is_unsent(&self, id: u64) -> bool {
        self.waiting.contains_key(&id) && !self.in_flight.contains(&id)
    }

    fn receiver_of(&mut self, id: u64) -> &mut Receiver {
        self.receivers.get_mut(&self.waiting[&id].receiver).expect("it has a message waiting")
    }

    /// The oldest first, from after this id.
    pub fn waiting_after(&self, id: u64) -> impl Iterator<Item = &DeliveryRecord> {
        self.waiting.range(id.saturating_add(1)..).map(|(_, record)| record)
    }

    pub fn take_unneeded_runs(&mut self) -> Vec<RunId> {
        std::mem::take(&mut self.unneeded_runs)
    }

    /// The newest first, from before this id.
    pub fn alerts_before(
        &self,
        id: u64,
        limit: usize,
        wanted: impl Fn(&Alert) -> bool,
    ) -> Vec<DeliveryRecord> {
        let newest = |records| BTreeMap::range(records, ..id).rev().map(|(_, record)| record);
        let is_wanted = |record: &&DeliveryRecord| record.alert.as_ref().is_some_and(&wanted);
        let both =
            [&*self.waiting, &*self.past_alerts].map(|records| newest(records).filter(is_wanted).take(limit));
        let mut found: Vec<_> = both.into_iter().flatten().cloned().collect();
        found.sort_unstable_by_key(|record| std::cmp::Reverse(record.id));
        found.truncate(limit);
        found
    }

    pub fn delivered(&mut self, tx: &mut Tx, id: u64, outcome: Result<(), DeliveryFailure>) {
        if !self.in_flight.remove(&id) {
            return;
        }
        self.receiver_of(id).in_flight -= 1;
        let Err(DeliveryFailure { problem, retry_after_ms }) = outcome else { return self.end(tx, id, true) };
        let asked = retry_after_ms.unwrap_or(0).min(MAX_PAUSE_MS);
        if asked > 0 {
            let receiver = self.receiver_of(id);
            receiver.paused_until = receiver.paused_until.max(tx.monotonic_ms() + asked);
        }
        if self.add_to_later_summary(tx, id) {
            self.end(tx, id, false);
            self.past_alerts.remove(tx, id);
            return;
        }
        let record = self.waiting.edit(tx, id);
        let pause = MAX_PAUSE_MS.min(1000 << record.failures.min(20)).max(asked);
        record.failures += 1;
        record.last_error = problem;
        record.due_at = tx.wall() + pause as i64;
        if record.failures >= MAX_TRIES {
            return self.give_up(tx, id, "it has been tried for three days");
        }
        if record.failures == 1 {
            tx.emit(Effect::Warn(format!(
                "{} failed, and will be tried again: {}",
                describe(record),
                record.last_error
            )));
        }
        tx.set_deadline(Deadline::Delivery(id), tx.monotonic_ms() + pause);
    }

    /// Past its receiver's rate it is only counted, in one alert that goes when the minute is over.
    pub fn post_alert(&mut self, tx: &mut Tx, alert: Alert) -> Option<u64> {
        let channel = Channel::of(alert.handler(), &alert.props).ok()??;
        let (name, now) = (channel.receiver(), tx.monotonic_ms());
        if self.receivers.len() > 2 * self.waiting.len() + 100 {
            self.receivers.retain(|_, receiver| receiver.waiting > 0 || receiver.window_ends > now);
        }
        let receiver = self.receivers.entry(name.clone()).or_default();
        if receiver.window_ends <= now {
            receiver.window_ends = now + RATE_WINDOW_MS;
            // Those that still wait count again, or a receiver that was down would be flooded when it returns.
            receiver.alerts_in_window = receiver.waiting as u64;
        }
        let record =
            |alert| DeliveryRecord { receiver: name.clone(), alert: Some(alert), ..Default::default() };
        if receiver.alerts_in_window < channel.max_per_minute {
            receiver.alerts_in_window += 1;
            return Some(self.post(tx, record(alert), 0));
        }
        let pause = receiver.window_ends - now;
        if let Some(id) = receiver.summary
            && self.is_unsent(id)
        {
            self.waiting.edit(tx, id).alert.get_or_insert_default().held_back += 1;
            return Some(id);
        }
        Some(self.post(tx, record(Alert { held_back: 1, ..alert }), pause))
    }

    /// Gives it its id.
    pub fn post(&mut self, tx: &mut Tx, record: DeliveryRecord, pause_ms: u64) -> u64 {
        let (id, due_at) = (tx.next_id(), tx.wall() + pause_ms as i64);
        self.insert(tx, DeliveryRecord { id, due_at, ..record });
        if self.waiting.len() > MAX_WAITING
            && let Some(&oldest) = self.waiting.keys().next()
        {
            self.give_up(tx, oldest, "100,000 newer ones are waiting");
        }
        id
    }

    pub fn insert(&mut self, tx: &mut Tx, record: DeliveryRecord) {
        let (id, due) = (record.id, tx.now().rest_of(MAX_PAUSE_MS, record.due_at));
        if record.delivered.is_some() {
            self.past_alerts.insert(tx, id, record);
            return;
        }
        let receiver = self.receivers.entry(record.receiver.clone()).or_default();
        receiver.waiting += 1;
        if record.alert.as_ref().is_some_and(|alert| alert.held_back > 0) {
            receiver.summary = receiver.summary.max(Some(id));
        }
        self.waiting.insert(tx, id, record);
        if due > tx.monotonic_ms() {
            tx.set_deadline(Deadline::Delivery(id), due);
        } else {
            self.note_due(id);
        }
    }

    pub fn note_due(&mut self, id: u64) {
        self.receiver_of(id).due.insert(id);
        self.called.insert(self.waiting[&id].receiver.clone());
    }

    /// The due messages that may be sent now. They are in flight until `delivered` or `give_up`.
    pub fn take_due(&mut self, tx: &mut Tx) -> Vec<u64> {
        let mut sending = Vec::new();
        if self.in_flight.len() >= MAX_IN_FLIGHT {
            return sending;
        }
        self.called.retain(|name| {
            let Some(receiver) = self.receivers.get_mut(name) else { return false };
            if let Some(pause) =
                receiver.paused_until.checked_sub(tx.monotonic_ms()).filter(|pause| *pause > 0)
            {
                // Stored, so that the next leader waits too.
                for id in std::mem::take(&mut receiver.due) {
                    self.waiting.edit(tx, id).due_at = tx.wall() + pause as i64;
                    tx.set_deadline(Deadline::Delivery(id), receiver.paused_until);
                }
            }
            while receiver.in_flight < MAX_IN_FLIGHT_TO_ONE
                && self.in_flight.len() < MAX_IN_FLIGHT
                && let Some(id) = receiver.due.pop_first()
            {
                receiver.in_flight += 1;
                self.in_flight.insert(id);
                sending.push(id);
            }
            !receiver.due.is_empty()
        });
        sending
    }

    pub fn give_up(&mut self, tx: &mut Tx, id: u64, why: &str) {
        tx.emit(Effect::Warn(format!("{} is given up: {why}", describe(&self.waiting[&id]))));
        self.end(tx, id, false);
    }

    fn end(&mut self, tx: &mut Tx, id: u64, delivered: bool) {
        let was_in_flight = self.in_flight.remove(&id);
        let receiver = self.receiver_of(id);
        receiver.due.remove(&id);
        receiver.in_flight -= usize::from(was_in_flight);
        receiver.waiting -= 1;
        let is_forgotten = receiver.waiting == 0 && receiver.window_ends <= tx.monotonic_ms();
        let mut record = self.waiting.remove(tx, id).expect("it is waiting");
        if is_forgotten {
            self.receivers.remove(&record.receiver);
        }
        tx.cancel_deadline(Deadline::Delivery(id));
        self.unneeded_runs.extend(record.run_id.map(RunId));
        if let Some(alert) = &mut record.alert {
            alert.props.clear();
            self.past_alerts.insert(tx, id, DeliveryRecord { delivered: Some(delivered), ..record });
        }
        if self.past_alerts.len() > PAST_ALERTS_KEPT
            && let Some(&oldest) = self.past_alerts.keys().next()
        {
            self.past_alerts.remove(tx, oldest);
        }
    }
}

fn describe(record: &DeliveryRecord) -> String {
    match &record.alert {
        Some(alert) => format!("the {} alert {:014x}", alert.handler().name(), record.id),
        None => format!("the callback for run {} to {}", RunId(record.run_id()), mask_url(&record.receiver)),
    }
}
