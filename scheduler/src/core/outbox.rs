//! Messages to other systems. Each is stored with what caused it, and tried until its receiver takes it.

use std::collections::{BTreeMap, BTreeSet};

use belfry_common::id::RunId;
use belfry_common::proto::{DeliveryRecord, RunRecord};
use belfry_common::secret::mask_url;

use super::{Core, Deadline, Effect, Entry, Key};

const MAX_WAITING: usize = 100_000;
const MAX_IN_FLIGHT: usize = 256;
/// So that a receiver that hangs holds up only its own messages.
const MAX_IN_FLIGHT_TO_ONE: usize = 8;
const MAX_PAUSE_MS: u64 = 15 * 60_000;
/// With those pauses, about three days.
const MAX_TRIES: u32 = 288;

#[derive(Debug)]
pub struct Delivery {
    pub id: u64,
    pub url: String,
    pub run: Entry,
}

#[derive(Default)]
pub(super) struct Outbox {
    pub records: BTreeMap<u64, DeliveryRecord>,
    /// By receiver.
    due: BTreeMap<String, BTreeSet<u64>>,
    in_flight: BTreeMap<u64, String>,
}

impl Core {
    /// The oldest first, from after this id, each with its run.
    pub fn callbacks_after(&self, id: u64) -> impl Iterator<Item = (&DeliveryRecord, &RunRecord)> {
        let waiting = self.outbox.records.range(id.saturating_add(1)..).map(|(_, record)| record);
        waiting.filter_map(|record| Some((record, &self.entry(RunId(record.run_id))?.run)))
    }

    pub fn delivered(&mut self, id: u64, outcome: Result<(), String>) {
        let Some(record) = self.outbox.in_flight.remove(&id).and(self.outbox.records.get_mut(&id)) else {
            return;
        };
        let Err(error) = outcome else { return self.drop_delivery(id) };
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
        let (id, due_at) = (self.next_in_sequence(), self.now.wall());
        self.restore_delivery(DeliveryRecord {
            id,
            url: url.to_owned(),
            run_id: run.0,
            due_at,
            ..Default::default()
        });
        self.changed.insert(Key::Delivery(id));
        if let Some(&oldest) =
            self.outbox.records.keys().next().filter(|_| self.outbox.records.len() > MAX_WAITING)
        {
            self.give_up_delivery(oldest, "100,000 newer ones are waiting");
        }
    }

    pub(super) fn restore_delivery(&mut self, record: DeliveryRecord) {
        let (id, due) = (record.id, self.now.rest_of(MAX_PAUSE_MS, record.due_at));
        self.ledger.pin(RunId(record.run_id));
        self.outbox.records.insert(id, record);
        match due > self.now.monotonic_ms {
            true => self.deadlines.set(Deadline::Delivery(id), due),
            false => self.queue_delivery(id),
        }
    }

    pub(super) fn queue_delivery(&mut self, id: u64) {
        self.outbox.due.entry(self.outbox.records[&id].url.clone()).or_default().insert(id);
    }

    pub(super) fn send_deliveries(&mut self) {
        let (Outbox { due, in_flight, .. }, mut sending) = (&mut self.outbox, Vec::new());
        if self.paused || in_flight.len() >= MAX_IN_FLIGHT {
            return;
        }
        due.retain(|receiver, ids| {
            let busy = in_flight.values().filter(|other| *other == receiver).count();
            let room = MAX_IN_FLIGHT_TO_ONE.saturating_sub(busy).min(MAX_IN_FLIGHT - in_flight.len());
            for id in std::iter::from_fn(|| ids.pop_first()).take(room) {
                in_flight.insert(id, receiver.clone());
                sending.push(id);
            }
            !ids.is_empty()
        });
        for id in sending {
            let record = &self.outbox.records[&id];
            match self.entry(RunId(record.run_id)).cloned() {
                Some(run) => {
                    self.effects.push(Effect::Deliver(Delivery { id, url: record.url.clone(), run }.into()))
                }
                None => self.give_up_delivery(id, "its run is missing"),
            }
        }
    }

    fn give_up_delivery(&mut self, id: u64, why: &str) {
        self.effects
            .push(Effect::Warn(format!("{} is given up: {why}", describe(&self.outbox.records[&id]))));
        self.drop_delivery(id);
    }

    fn drop_delivery(&mut self, id: u64) {
        let record = self.outbox.records.remove(&id).expect("it is waiting");
        self.outbox.in_flight.remove(&id);
        self.outbox.due.get_mut(&record.url).map(|ids| ids.remove(&id));
        self.deadlines.cancel(Deadline::Delivery(id));
        self.changed.insert(Key::Delivery(id));
        self.unpin(RunId(record.run_id));
    }
}

fn describe(record: &DeliveryRecord) -> String {
    format!("the callback for run {} to {}", RunId(record.run_id), mask_url(&record.url))
}
