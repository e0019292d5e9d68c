//! Callbacks and alerts on their way. Each is stored with what caused it, and tried until its receiver takes it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use belfry_common::alert::Channel;
use belfry_common::id::RunId;
use belfry_common::proto::{Alert, DeliveryRecord, Named, RunRecord};
use belfry_common::secret::mask_url;

use super::{Core, Deadline, Effect, Entry, Key};

const MAX_WAITING: usize = 100_000;
const MAX_IN_FLIGHT: usize = 256;
/// So that a receiver that hangs holds up only its own messages.
const MAX_IN_FLIGHT_TO_ONE: usize = 8;
const MAX_PAUSE_MS: u64 = 15 * 60_000;
/// With those pauses, about three days.
const MAX_TRIES: u32 = 288;
const RATE_WINDOW_MS: u64 = 60_000;
const PAST_ALERTS_KEPT: usize = 1000;

#[derive(Debug)]
pub struct Delivery {
    pub id: u64,
    pub letter: Letter,
}

#[derive(Debug)]
pub enum Letter {
    Callback(String, Arc<Entry>),
    Alert(Alert),
}

#[derive(Default)]
pub(super) struct Outbox {
    waiting: BTreeMap<u64, DeliveryRecord>,
    past_alerts: BTreeMap<u64, DeliveryRecord>,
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
}

impl Outbox {
    pub fn record(&self, id: u64) -> Option<&DeliveryRecord> {
        self.waiting.get(&id).or_else(|| self.past_alerts.get(&id))
    }

    /// For a summary that has failed, or a receiver that hangs would be left one for each minute.
    fn add_to_later_summary(&mut self, id: u64) -> bool {
        let later =
            self.receiver_of(id).summary.filter(|later| *later != id && !self.in_flight.contains(later));
        let failed = self.waiting[&id].alert.clone().filter(|alert| alert.held_back > 0);
        let Some((failed, Some(later))) =
            failed.zip(later.and_then(|id| Some(self.waiting.get_mut(&id)?.alert.as_mut())))
        else {
            return false;
        };
        *later = Alert { held_back: failed.held_back + later.held_back, ..failed };
        true
    }

    fn receiver_of(&mut self, id: u64) -> &mut Receiver {
        self.receivers.get_mut(&self.waiting[&id].receiver).expect("it has a message waiting")
    }
}

impl Core {
    /// The oldest first, from after this id, each with its run.
    pub fn callbacks_after(&self, id: u64) -> impl Iterator<Item = (&DeliveryRecord, &RunRecord)> {
        let waiting = self.outbox.waiting.range(id.saturating_add(1)..).map(|(_, record)| record);
        waiting.filter_map(|record| Some((record, &self.entry(RunId(record.run_id?))?.run)))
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
        let both = [&self.outbox.waiting, &self.outbox.past_alerts]
            .map(|records| newest(records).filter(is_wanted).take(limit));
        let mut found: Vec<_> = both.into_iter().flatten().cloned().collect();
        found.sort_unstable_by_key(|record| std::cmp::Reverse(record.id));
        found.truncate(limit);
        found
    }

    pub fn delivered(&mut self, id: u64, outcome: Result<(), String>) {
        if !self.outbox.in_flight.remove(&id) {
            return;
        }
        self.outbox.receiver_of(id).in_flight -= 1;
        let Err(error) = outcome else { return self.end_delivery(id, true) };
        if self.outbox.add_to_later_summary(id) {
            self.changed.extend(self.outbox.receiver_of(id).summary.map(Key::Delivery));
            self.end_delivery(id, false);
            return drop(self.outbox.past_alerts.remove(&id));
        }
        let record = self.outbox.waiting.get_mut(&id).expect("it was in flight");
        let pause = MAX_PAUSE_MS.min(1000 << record.failures.min(20));
        (record.failures, record.last_error) = (record.failures + 1, error);
        record.due_at = self.now.wall() + pause as i64;
        if record.failures >= MAX_TRIES {
            return self.give_up_delivery(id, "it has been tried for three days");
        }
        if record.failures == 1 {
            let warning =
                format!("{} failed, and will be tried again: {}", describe(record), record.last_error);
            self.effects.push(Effect::Warn(warning));
        }
        self.changed.insert(Key::Delivery(id));
        self.deadlines.set(Deadline::Delivery(id), self.now.monotonic_ms + pause);
    }

    pub(super) fn call_back(&mut self, url: &str, run: RunId) {
        self.post(DeliveryRecord { receiver: url.to_owned(), run_id: Some(run.0), ..Default::default() }, 0);
    }

    /// Past its receiver's rate it is only counted, in one alert that goes when the minute is over.
    pub(super) fn send_alert(&mut self, alert: Alert) -> Option<u64> {
        let channel = Channel::of(alert.handler(), &alert.props).ok()??;
        let (name, now, outbox) = (channel.receiver(), self.now.monotonic_ms, &mut self.outbox);
        if outbox.receivers.len() > 2 * outbox.waiting.len() + 100 {
            outbox.receivers.retain(|_, receiver| receiver.waiting > 0 || receiver.window_ends > now);
        }
        let receiver = outbox.receivers.entry(name.clone()).or_default();
        if receiver.window_ends <= now {
            // Those that still wait count again, or a receiver that was down would be flooded when it returns.
            (receiver.window_ends, receiver.alerts_in_window) =
                (now + RATE_WINDOW_MS, receiver.waiting as u64);
        }
        let record =
            |alert| DeliveryRecord { receiver: name.clone(), alert: Some(alert), ..Default::default() };
        if receiver.alerts_in_window < channel.max_per_minute {
            receiver.alerts_in_window += 1;
            return Some(self.post(record(alert), 0));
        }
        let open = receiver.summary.filter(|id| !outbox.in_flight.contains(id));
        if let Some(DeliveryRecord { id, alert: Some(summary), .. }) =
            open.and_then(|id| outbox.waiting.get_mut(&id))
        {
            summary.held_back += 1;
            self.changed.insert(Key::Delivery(*id));
            return Some(*id);
        }
        let pause = receiver.window_ends - now;
        Some(self.post(record(Alert { held_back: 1, ..alert }), pause))
    }

    pub(super) fn restore_delivery(&mut self, record: DeliveryRecord) {
        let (id, due) = (record.id, self.now.rest_of(MAX_PAUSE_MS, record.due_at));
        if record.delivered.is_some() {
            return drop(self.outbox.past_alerts.insert(id, record));
        }
        record.run_id.into_iter().for_each(|run| self.ledger.pin(RunId(run)));
        let receiver = self.outbox.receivers.entry(record.receiver.clone()).or_default();
        receiver.waiting += 1;
        receiver.summary =
            receiver.summary.max(record.alert.as_ref().filter(|alert| alert.held_back > 0).map(|_| id));
        self.outbox.waiting.insert(id, record);
        match due > self.now.monotonic_ms {
            true => self.deadlines.set(Deadline::Delivery(id), due),
            false => self.queue_delivery(id),
        }
    }

    pub(super) fn queue_delivery(&mut self, id: u64) {
        self.outbox.receiver_of(id).due.insert(id);
        self.outbox.called.insert(self.outbox.waiting[&id].receiver.clone());
    }

    pub(super) fn send_deliveries(&mut self) {
        let (Outbox { receivers, called, in_flight, .. }, mut sending) = (&mut self.outbox, Vec::new());
        if self.paused || in_flight.len() >= MAX_IN_FLIGHT {
            return;
        }
        called.retain(|name| {
            let Some(receiver) = receivers.get_mut(name) else { return false };
            let room = (MAX_IN_FLIGHT_TO_ONE - receiver.in_flight).min(MAX_IN_FLIGHT - in_flight.len());
            for id in std::iter::from_fn(|| receiver.due.pop_first()).take(room) {
                receiver.in_flight += 1;
                in_flight.insert(id);
                sending.push(id);
            }
            !receiver.due.is_empty()
        });
        for id in sending {
            let record = &self.outbox.waiting[&id];
            let callback =
                || Some(Letter::Callback(record.receiver.clone(), self.shared_entry(RunId(record.run_id?))?));
            let letter = match &record.alert {
                Some(alert) => {
                    self.readdressed(alert).map(Letter::Alert).ok_or("its rule or handler is gone")
                }
                None => callback().ok_or("its run is missing"),
            };
            match letter {
                Ok(letter) => self.effects.push(Effect::Deliver(Delivery { id, letter }.into())),
                Err(why) => self.give_up_delivery(id, why),
            }
        }
    }

    fn post(&mut self, record: DeliveryRecord, pause_ms: u64) -> u64 {
        let (id, due_at) = (self.next_in_sequence(), self.now.wall() + pause_ms as i64);
        self.restore_delivery(DeliveryRecord { id, due_at, ..record });
        self.changed.insert(Key::Delivery(id));
        if let Some(&oldest) =
            self.outbox.waiting.keys().next().filter(|_| self.outbox.waiting.len() > MAX_WAITING)
        {
            self.give_up_delivery(oldest, "100,000 newer ones are waiting");
        }
        id
    }

    fn give_up_delivery(&mut self, id: u64, why: &str) {
        self.effects
            .push(Effect::Warn(format!("{} is given up: {why}", describe(&self.outbox.waiting[&id]))));
        self.end_delivery(id, false);
    }

    fn end_delivery(&mut self, id: u64, delivered: bool) {
        let (was_in_flight, now) = (self.outbox.in_flight.remove(&id), self.now.monotonic_ms);
        let receiver = self.outbox.receiver_of(id);
        receiver.due.remove(&id);
        receiver.in_flight -= usize::from(was_in_flight);
        receiver.waiting -= 1;
        let is_forgotten = receiver.waiting == 0 && receiver.window_ends <= now;
        let mut record = self.outbox.waiting.remove(&id).expect("it is waiting");
        if is_forgotten {
            self.outbox.receivers.remove(&record.receiver);
        }
        self.deadlines.cancel(Deadline::Delivery(id));
        self.changed.insert(Key::Delivery(id));
        record.run_id.into_iter().for_each(|run| self.unpin(RunId(run)));
        if let Some(alert) = &mut record.alert {
            alert.props.clear();
            self.outbox.past_alerts.insert(id, DeliveryRecord { delivered: Some(delivered), ..record });
        }
        if self.outbox.past_alerts.len() > PAST_ALERTS_KEPT {
            self.changed.extend(self.outbox.past_alerts.pop_first().map(|(oldest, _)| Key::Delivery(oldest)));
        }
    }
}

fn describe(record: &DeliveryRecord) -> String {
    match &record.alert {
        Some(alert) => format!("the {} alert {:014x}", alert.handler().name(), record.id),
        None => format!("the callback for run {} to {}", RunId(record.run_id()), mask_url(&record.receiver)),
    }
}
