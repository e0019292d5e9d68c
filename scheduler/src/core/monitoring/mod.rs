//! What the outside is told without asking: alerts and callbacks, and the counts behind metrics and charts.

pub(super) mod alerts;
pub(super) mod deliveries;
pub(super) mod metrics;
mod outbox;
pub(super) mod outcomes;
mod thresholds;

use belfry_common::id::JobUid;
use belfry_common::proto::{AlertRule, MinuteRecord};
use belfry_common::time::UnixMillis;

use crate::core::{Table, Tx};
use metrics::{JobMetrics, Metrics};
use outbox::Outbox;
use thresholds::Thresholds;

#[derive(Default)]
pub(super) struct Monitoring {
    alert_rules: Table<AlertRule>,
    thresholds: Thresholds,
    outbox: Outbox,
    metrics: Metrics,
}

impl Monitoring {
    pub fn alert_rules(&self) -> &Table<AlertRule> {
        &self.alert_rules
    }

    pub fn insert_rule(&mut self, tx: &mut Tx, rule: AlertRule) {
        self.alert_rules.insert(tx, rule.name.clone(), rule);
    }

    pub fn outbox(&self) -> &Outbox {
        &self.outbox
    }

    pub fn note_delivery_due(&mut self, id: u64) {
        self.outbox.note_due(id);
    }

    pub fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    pub fn metrics_of(&self, job: JobUid) -> JobMetrics {
        self.metrics.jobs.get(&job).copied().unwrap_or_default()
    }

    pub fn count_attempt_begun(&mut self, job: JobUid) {
        self.metrics.attempt_began(job);
    }

    pub fn count_preemption(&mut self, job: JobUid) {
        self.metrics.jobs.entry(job).or_default().preempted += 1;
    }

    pub fn forget_job(&mut self, job: JobUid) {
        self.metrics.jobs.remove(&job);
    }

    pub fn insert_minute(&mut self, tx: &mut Tx, minute: MinuteRecord) {
        self.metrics.minutes.insert(tx, minute.id, minute);
    }

    pub fn remove_minute(&mut self, tx: &mut Tx, id: u64) {
        self.metrics.minutes.remove(tx, id);
    }

    /// When it next has something to do.
    pub fn next_time(&self) -> Option<UnixMillis> {
        [self.thresholds.overdue_at.earliest(), self.metrics.end_of_minute()].into_iter().flatten().min()
    }
}
