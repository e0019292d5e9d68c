//! Alerts for what has gone on too long or piled up too high. Each is raised once, as the limit is passed.

use std::collections::BTreeSet;

use belfry_common::id::{JobUid, RunId};
use belfry_common::proto::{Alert, AlertEvent, AlertRule, RunRecord, RunState};
use belfry_common::time::{UnixMillis, format_duration_ms};

use crate::core::runs::run::Run;
use crate::core::{Core, Timers};

#[derive(Default)]
pub(in crate::core) struct Thresholds {
    pub overdue_at: Timers<RunId, UnixMillis>,
    /// Those whose counts have changed in this tick.
    jobs_to_check: BTreeSet<JobUid>,
    /// By job, event and rule: the limits that are passed. One is armed again when the count has halved.
    passed: BTreeSet<(JobUid, AlertEvent, String)>,
}

impl Core {
    /// For a run that has entered a state.
    pub(in crate::core) fn watch_run(&mut self, id: RunId) {
        if self.monitoring.alert_rules.is_empty() {
            return;
        }
        let run = &self.runs[id];
        let (record, job) = (&run.records.run, run.records.job());
        let limits = self.monitoring.alert_rules.values().filter_map(|rule| time_limit(rule, run));
        match limits.filter(|limit| *limit > record.alerted_ms).min() {
            Some(limit) => self
                .monitoring
                .thresholds
                .overdue_at
                .set(id, since(record).min(self.tx.wall()) + limit as i64),
            None => self.monitoring.thresholds.overdue_at.cancel(id),
        }
        self.watch_job(job);
    }

    pub(in crate::core) fn unwatch_run(&mut self, run: &Run) {
        self.monitoring.thresholds.overdue_at.cancel(run.records.id());
        self.watch_job(run.records.job());
    }

    pub(in crate::core) fn watch_job(&mut self, job: JobUid) {
        if !self.monitoring.alert_rules.is_empty() {
            self.monitoring.thresholds.jobs_to_check.insert(job);
        }
    }

    /// After this rule has changed.
    pub(in crate::core) fn review_thresholds(&mut self, rule: &str) {
        self.monitoring.thresholds.passed.retain(|(.., own)| own != rule);
        self.monitoring.thresholds.overdue_at = Timers::default();
        for id in self.runs.all().map(|run| run.records.id()).collect::<Vec<_>>() {
            self.watch_run(id);
        }
        self.monitoring.thresholds.jobs_to_check.extend(self.catalog.names().values());
    }

    /// The leader before raised these in the commits that passed them.
    pub(in crate::core) fn note_passed_thresholds(&mut self) {
        for job in self.catalog.names().values().copied().collect::<Vec<_>>() {
            self.newly_passed(job);
        }
    }

    /// After placement, so that work which starts at once is no backlog.
    pub(in crate::core) fn check_thresholds(&mut self) {
        while let Some((id, _)) = self.monitoring.thresholds.overdue_at.pop_due(self.tx.wall()) {
            self.alert_of_overdue(id);
        }
        for job in std::mem::take(&mut self.monitoring.thresholds.jobs_to_check) {
            for (rule, alert) in self.newly_passed(job) {
                self.raise(&alert, |own| own.name == rule);
            }
        }
    }

    fn alert_of_overdue(&mut self, id: RunId) {
        let run = &self.runs[id];
        let record = &run.records.run;
        let limits = Vec::from_iter(
            self.monitoring
                .alert_rules
                .values()
                .filter_map(|rule| Some((rule.name.clone(), time_limit(rule, run)?))),
        );
        let Some(limit) =
            limits.iter().map(|(_, limit)| *limit).filter(|limit| *limit > record.alerted_ms).min()
        else {
            return;
        };
        let (event, doing) = match record.state() {
            RunState::Running => (AlertEvent::Running, "running"),
            _ => (AlertEvent::Waiting, "waiting"),
        };
        let why = self.waiting_reason(id).map_or(String::new(), |reason| format!(": {}", reason.message));
        let text = format!(
            "Job '{}' has a run that has been {doing} for over {}{why} (run {id})",
            record.job_name,
            format_duration_ms(limit)
        );
        let alert = self.alert_about(record, event, text);
        self.raise(&alert, |rule| limits.iter().any(|(name, own)| *name == rule.name && *own == limit));
        self.edit_record(id).alerted_ms = limit;
        self.watch_run(id);
    }

    fn newly_passed(&mut self, uid: JobUid) -> Vec<(String, Alert)> {
        let Some(job) = self.catalog.get(uid) else {
            self.monitoring.thresholds.passed.retain(|(job, ..)| *job != uid);
            return Vec::new();
        };
        let (name, group, mut alerts) = (&job.spec().name, &job.spec().group, Vec::new());
        for rule in self.monitoring.alert_rules.values().filter(|rule| rule.covers(name, group)) {
            for (event, limit, count, what) in [
                (
                    AlertEvent::Backlog,
                    rule.backlog,
                    self.runs.of(job.uid).unstarted_count(),
                    "due runs waiting",
                ),
                (
                    AlertEvent::DeadLetters,
                    rule.dead_letters,
                    self.archive.dead_letters().count_of(name),
                    "dead letters",
                ),
            ] {
                let Some(limit) = limit.map(|limit| limit as usize) else { continue };
                let key = (uid, event, rule.name.clone());
                if count <= limit / 2 {
                    self.monitoring.thresholds.passed.remove(&key);
                } else if count > limit && self.monitoring.thresholds.passed.insert(key) {
                    let alert = self.new_alert(
                        event,
                        format!("Job '{name}' has {count} {what}, over the limit of {limit}."),
                    );
                    alerts.push((
                        rule.name.clone(),
                        Alert { job_name: Some(name.clone()), group: group.clone(), ..alert },
                    ));
                }
            }
        }
        alerts
    }
}

fn time_limit(rule: &AlertRule, run: &Run) -> Option<u64> {
    let record = &run.records.run;
    let limit = match record.state() {
        RunState::Pending => rule.waiting_ms,
        RunState::Running if !run.is_service() => rule.running_ms,
        _ => None,
    };
    limit.filter(|_| rule.covers(&record.job_name, &record.group))
}

/// When the run entered its state. An id is the time of its making, in microseconds.
fn since(run: &RunRecord) -> UnixMillis {
    run.resumed_at.or(run.started_at).unwrap_or((run.id as i64 / 1000).max(run.scheduled_at))
}
