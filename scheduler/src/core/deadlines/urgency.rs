//! What follows from a forecast: work that leads to a deadline in danger goes first, and a likely miss raises `atRisk`.

use std::collections::{BTreeMap, BTreeSet};

use belfry_common::id::JobUid;
use belfry_common::proto::{AlertEvent, DeadlineRecord, RunRecord};
use belfry_common::time::{UnixMillis, format_time};

use crate::core::{Core, Miss, RunFilter};

const DEADLINES_EXPLAINED: usize = 100;

impl Core {
    /// Gives whether it was not urgent before.
    pub fn make_urgent(&mut self, job: JobUid, time: UnixMillis) -> bool {
        let Some(record) = self.deadline_ahead(job, time).filter(|own| !own.is_urgent) else { return false };
        self.deadlines.insert(&mut self.tx, DeadlineRecord { is_urgent: true, ..record });
        let (mut to_visit, mut seen) = (vec![self.catalog[job].definition.clone()], BTreeSet::new());
        while let Some(step) = to_visit.pop() {
            let same_time = RunFilter::of_job(&step.spec().name).latest_at(time);
            for id in Vec::from_iter(
                self.archive.index().unfinished(&same_time).filter(|id| self.runs.contains(*id)),
            ) {
                self.request_capacity(id);
            }
            let upstream = step.spec().after.iter().filter_map(|own| self.catalog.find(&own.job).ok());
            to_visit.extend(upstream.filter(|own| seen.insert(own.uid)).map(|own| own.definition.clone()));
        }
        true
    }

    /// Once for each time.
    pub fn raise_risk(&mut self, Miss { job, time, why }: &Miss) {
        if let Some(record) = self.deadline_ahead(*job, *time).filter(|own| !own.is_at_risk) {
            self.deadlines.insert(&mut self.tx, DeadlineRecord { is_at_risk: true, ..record });
            let text = format!(
                "is at risk: for {} it must succeed by {}, but {why}",
                format_time(*time),
                format_time(record.due)
            );
            self.alert_of_deadline(*job, *time, AlertEvent::AtRisk, &text);
        }
    }

    /// For `explain`: the job's first deadline that is in danger.
    pub fn describe_danger(&self, job: &str) -> Option<String> {
        let job = self.catalog.find(job).ok()?.uid;
        let own = self.deadlines.records.range((job, UnixMillis::MIN)..=(job, UnixMillis::MAX));
        let (_, record) =
            own.take(DEADLINES_EXPLAINED).find(|(_, record)| record.is_urgent || record.is_at_risk)?;
        let verdict =
            if record.is_at_risk { "will probably miss" } else { "goes ahead of other work to meet" };
        Some(format!(
            "for {} it {verdict} its finishBy, which is {}",
            format_time(record.scheduled_at),
            format_time(record.due)
        ))
    }

    /// By when the run must start for each urgent deadline that it leads to. `None` if it leads to none.
    pub(in crate::core) fn latest_start_of(&self, run: &RunRecord) -> Option<UnixMillis> {
        if self.deadlines.urgent_count == 0 || run.is_backfill() {
            return None;
        }
        let (own, mut starts) = (JobUid(run.job_uid), BTreeMap::new());
        for job in self.with_later_steps(own).into_iter().rev() {
            let spec = self.catalog[job].spec();
            let due =
                self.deadlines.get(job, run.scheduled_at).filter(|own| own.is_urgent).map(|own| own.due);
            let of_steps = self
                .triggers
                .workflows()
                .dependents_of(&spec.name)
                .filter_map(|step| starts.get(&step).copied());
            if let Some(end) = of_steps.chain(due).min() {
                starts.insert(job, end - self.estimates.likely_ms(job, spec, None).unwrap_or(0) as i64);
            }
        }
        starts.get(&own).copied()
    }

    /// The forecast may be a moment old, so a time that has come and has no record has been met since.
    fn deadline_ahead(&self, job: JobUid, time: UnixMillis) -> Option<DeadlineRecord> {
        let foreseen = || {
            let due = self.due_of(job, time).filter(|_| time > self.tx.wall())?;
            Some(DeadlineRecord {
                job_uid: job.0,
                scheduled_at: time,
                due,
                is_foreseen: true,
                ..Default::default()
            })
        };
        self.deadlines.get(job, time).copied().or_else(foreseen)
    }
}
