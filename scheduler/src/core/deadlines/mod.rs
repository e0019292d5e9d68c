//! `finishBy`. Each time that a workflow begins gives each of its jobs with a deadline a record, before any step has a
//! run. A success removes the record, and one that is left when it is due raises `late`.

mod urgency;

use belfry_common::id::{JobUid, RunId};
use belfry_common::proto::{Alert, AlertEvent, DeadlineRecord, Named, RunRecord, Trigger};
use belfry_common::time::{UnixMillis, format_time};

use crate::core::{Core, RunFilter, Table, Timers, Tx};

const MAX_COPIED: usize = 20_000;

#[derive(Default)]
pub(super) struct Deadlines {
    records: Table<DeadlineRecord>,
    due_times: Timers<(JobUid, UnixMillis), UnixMillis>,
    urgent_count: usize,
}

impl Deadlines {
    pub fn get(&self, job: JobUid, time: UnixMillis) -> Option<&DeadlineRecord> {
        self.records.get(&(job, time))
    }

    /// For a forecast: the first few thousand that are due by then.
    pub fn copy_through(&self, until: UnixMillis) -> Self {
        let (mut copy, mut tx) = (Self::default(), Tx::default().copy());
        for (job, time) in self.due_times.due_by(until).take(MAX_COPIED) {
            copy.insert(&mut tx, self.records[&(job, time)]);
        }
        copy
    }

    pub fn insert(&mut self, tx: &mut Tx, record: DeadlineRecord) {
        let key = (JobUid(record.job_uid), record.scheduled_at);
        self.remove(tx, key.0, key.1);
        self.due_times.set(key, record.due);
        self.urgent_count += usize::from(record.is_urgent);
        self.records.insert(tx, key, record);
    }

    pub fn remove(&mut self, tx: &mut Tx, job: JobUid, time: UnixMillis) -> Option<DeadlineRecord> {
        let record = self.records.remove(tx, (job, time))?;
        self.due_times.cancel((job, time));
        self.urgent_count -= usize::from(record.is_urgent);
        Some(record)
    }

    pub fn next_time(&self) -> Option<UnixMillis> {
        self.due_times.earliest()
    }
}

impl Core {
    pub fn has_deadlines(&self) -> bool {
        self.catalog.has_deadlines()
    }

    /// When the job must have succeeded for this time.
    pub(super) fn due_of(&self, job: JobUid, time: UnixMillis) -> Option<UnixMillis> {
        let own = &*self.catalog.get(job)?.definition;
        let finish_by = own.spec().finish_by?;
        finish_by
            .due(time, self.first_root_of(own).spec().schedule.as_ref().map_or("UTC", |own| &own.time_zone))
    }

    /// For a run that is made, and is due.
    pub(super) fn expect_run(&mut self, run: &mut RunRecord) {
        if let Some(journal) = &mut self.journal {
            journal.made.push(RunId(run.id));
        }
        if self.lacks_deadlines(run) {
            run.has_deadlines = true;
            self.expect_time(JobUid(run.job_uid), run.scheduled_at);
        }
    }

    /// For a delayed run that has become due.
    pub(super) fn expect_due_run(&mut self, id: RunId) {
        if self.lacks_deadlines(&self.runs[id].records.run) {
            let run = self.edit_record(id);
            run.has_deadlines = true;
            let (job, time) = (JobUid(run.job_uid), run.scheduled_at);
            self.expect_time(job, time);
        }
    }

    fn lacks_deadlines(&self, run: &RunRecord) -> bool {
        self.has_deadlines() && !run.has_deadlines && begins_a_time(run)
    }

    /// For the job and its later steps.
    pub(super) fn expect_time(&mut self, root: JobUid, time: UnixMillis) {
        for job in self.with_later_steps(root) {
            let known = self.deadlines.get(job, time).copied();
            if known.is_none_or(|own| own.is_foreseen)
                && let Some(due) = self.due_of(job, time)
            {
                let record = DeadlineRecord {
                    job_uid: job.0,
                    scheduled_at: time,
                    due,
                    is_foreseen: false,
                    ..known.unwrap_or_default()
                };
                self.deadlines.insert(&mut self.tx, record);
            }
        }
    }

    /// For a run that is given another time.
    pub(super) fn withdraw_deadlines(&mut self, run: &mut RunRecord) {
        run.has_deadlines = false;
        for job in self.with_later_steps(JobUid(run.job_uid)) {
            self.deadlines.remove(&mut self.tx, job, run.scheduled_at);
        }
    }

    /// After the job's `finishBy` has changed, or the job was deleted.
    pub(super) fn revise_deadlines(&mut self, job: JobUid) {
        let own = self.deadlines.records.range((job, UnixMillis::MIN)..=(job, UnixMillis::MAX));
        for record in Vec::from_iter(own.map(|(_, record)| *record)) {
            match self.due_of(job, record.scheduled_at) {
                Some(due) => {
                    self.deadlines.insert(&mut self.tx, DeadlineRecord { due, is_at_risk: false, ..record })
                }
                None => _ = self.deadlines.remove(&mut self.tx, job, record.scheduled_at),
            }
        }
    }

    pub(super) fn raise_next_late_deadline(&mut self) -> Option<()> {
        let ((job, time), due) = self.deadlines.due_times.pop_due(self.tx.wall())?;
        if self.deadlines.remove(&mut self.tx, job, time)?.is_foreseen {
            return Some(());
        }
        if let Some(journal) = &mut self.journal {
            journal.late.push((job, time));
            return Some(());
        }
        let how = match self.latest_run_at(job, time).and_then(|id| self.run_summary(id)) {
            Some(run) => {
                let why = run.reason.as_ref().map_or(String::new(), |reason| format!(": {}", reason.message));
                format!("Run {} is {}{why}", RunId(run.id), run.state().name())
            }
            None => {
                "It has no run of that time, which was skipped or still waits for an earlier step".to_owned()
            }
        };
        let text =
            format!("is late: for {} it had to succeed by {}. {how}", format_time(time), format_time(due));
        self.alert_of_deadline(job, time, AlertEvent::Late, &text);
        Some(())
    }

    fn alert_of_deadline(&mut self, job: JobUid, time: UnixMillis, event: AlertEvent, text: &str) {
        let (name, group) = (self.catalog[job].spec().name.clone(), self.catalog[job].spec().group.clone());
        let alert = Alert {
            job_name: Some(name.clone()),
            group: group.clone(),
            run_id: self.latest_run_at(job, time).map(|id| id.0),
            ..self.new_alert(event, format!("Job '{name}' {text}"))
        };
        self.raise(&alert, |rule| rule.on().any(|own| own == event) && rule.covers(&name, &group));
    }

    fn latest_run_at(&self, job: JobUid, time: UnixMillis) -> Option<RunId> {
        self.archive.index().page(&RunFilter::of_job(&self.catalog[job].spec().name).latest_at(time)).pop()
    }

    /// Each behind its upstream jobs. None at all if no job has a deadline.
    fn with_later_steps(&self, job: JobUid) -> Vec<JobUid> {
        let Some(own) = self.catalog.get(job).filter(|_| self.has_deadlines()) else { return Vec::new() };
        [job].into_iter().chain(self.downstream_of(&own.spec().name)).collect()
    }
}

/// A backfill or a repeat is for a time that has had its deadline, and a child is a part of its parent.
fn begins_a_time(run: &RunRecord) -> bool {
    matches!(run.trigger(), Trigger::Schedule | Trigger::CatchUp | Trigger::Api)
        && run.lineage().retry_of.is_none()
}
