//! What the outbox needs of the rest of the core: a callback's run, and an alert's settings of the moment.

use std::sync::Arc;

use belfry_common::id::RunId;
use belfry_common::proto::{Alert, DeliveryRecord, RunRecord};

use crate::core::{Core, Effect, RunWithShards};

#[derive(Debug)]
pub struct Delivery {
    pub id: u64,
    pub body: DeliveryBody,
}

#[derive(Debug)]
pub enum DeliveryBody {
    Callback(String, Arc<RunWithShards>),
    Alert(Alert),
}

#[derive(Debug)]
pub struct DeliveryFailure {
    pub problem: String,
    /// For how long the receiver wants no more messages.
    pub retry_after_ms: Option<u64>,
}

impl From<&str> for DeliveryFailure {
    fn from(problem: &str) -> Self {
        Self { problem: problem.to_owned(), retry_after_ms: None }
    }
}

impl Core {
    /// The oldest first, from after this id, each with its run.
    pub fn callbacks_after(&self, id: u64) -> impl Iterator<Item = (&DeliveryRecord, &RunRecord)> {
        let waiting = self.monitoring.outbox.waiting_after(id);
        waiting.filter_map(|record| Some((record, &self.run_with_shards(RunId(record.run_id?))?.run)))
    }

    /// The newest first, from before this id.
    pub fn alerts_before(
        &self,
        id: u64,
        limit: usize,
        wanted: impl Fn(&Alert) -> bool,
    ) -> Vec<DeliveryRecord> {
        self.monitoring.outbox.alerts_before(id, limit, wanted)
    }

    pub fn delivered(&mut self, id: u64, outcome: Result<(), DeliveryFailure>) {
        self.monitoring.outbox.delivered(&mut self.tx, id, outcome);
        self.unpin_delivered_runs();
    }

    pub(in crate::core) fn call_back(&mut self, url: &str, run: RunId) {
        self.archive.pin(run);
        let record = DeliveryRecord { receiver: url.to_owned(), run_id: Some(run.0), ..Default::default() };
        self.monitoring.outbox.post(&mut self.tx, record, 0);
    }

    pub(super) fn send_alert(&mut self, alert: Alert) -> Option<u64> {
        self.monitoring.outbox.post_alert(&mut self.tx, alert)
    }

    pub(in crate::core) fn restore_delivery(&mut self, record: DeliveryRecord) {
        if let Some(run) = record.run_id {
            self.archive.pin(RunId(run));
        }
        self.monitoring.outbox.insert(&mut self.tx, record);
    }

    pub(in crate::core) fn send_deliveries(&mut self) {
        if !self.status.is_paused() {
            for id in self.monitoring.outbox.take_due(&mut self.tx) {
                match self.body_of(id) {
                    Ok(body) => self.tx.emit(Effect::Deliver(Delivery { id, body }.into())),
                    Err(why) => self.monitoring.outbox.give_up(&mut self.tx, id, why),
                }
            }
        }
        self.unpin_delivered_runs();
    }

    fn body_of(&self, id: u64) -> Result<DeliveryBody, &'static str> {
        let record = self.monitoring.outbox.record(id).expect("it is waiting");
        if let Some(alert) = &record.alert {
            return self.readdressed(alert).map(DeliveryBody::Alert).ok_or("its rule or handler is gone");
        }
        let run = self.shared_run(RunId(record.run_id())).ok_or("its run is missing")?;
        Ok(DeliveryBody::Callback(record.receiver.clone(), run))
    }

    fn unpin_delivered_runs(&mut self) {
        for run in self.monitoring.outbox.take_unneeded_runs() {
            self.unpin(run);
        }
    }
}
