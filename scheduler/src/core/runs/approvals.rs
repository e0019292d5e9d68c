//! Runs that wait for a person. They take no turn and no capacity until then.

use belfry_common::id::{JobUid, RunId};
use belfry_common::proto::{Approval, Reason, ReasonCode, RunRecord};
use belfry_common::time::format_time;

use crate::core::{Core, Deadline, Refusal};

impl Core {
    pub fn approve(&mut self, id: RunId, by: &str) -> Result<(), Refusal> {
        self.check_unapproved(id)?;
        let mut run = self.take_run(id);
        let approval =
            run.records.edit(&mut self.tx).pipeline.get_or_insert_default().approval.get_or_insert_default();
        approval.approved_by = Some(by.to_owned());
        approval.approved_at = Some(self.tx.wall());
        // Its wait for capacity begins only now.
        run.records.edit(&mut self.tx).resumed_at = Some(self.tx.wall());
        let job = run.records.job();
        self.insert_run(run);
        self.admit(job);
        Ok(())
    }

    pub fn reject(&mut self, id: RunId, by: &str) -> Result<(), Refusal> {
        self.check_unapproved(id)?;
        self.stop_run(id, ReasonCode::Rejected.because(format!("it was rejected by '{by}'")));
        Ok(())
    }

    /// For a run that is made, or is changed after its approval.
    pub(in crate::core) fn require_approval(&self, run: &mut RunRecord) {
        if let Some(policy) = self.catalog[JobUid(run.job_uid)]
            .spec()
            .approval
            .filter(|_| !run.recorded && self.journal.is_none())
        {
            let due = self.tx.wall().max(run.scheduled_at);
            let expires_at = policy.timeout_ms.map(|timeout| due + timeout as i64);
            run.pipeline.get_or_insert_default().approval =
                Some(Approval { expires_at, ..Default::default() });
        }
    }

    pub(in crate::core) fn time_approval(&mut self, id: RunId) {
        let run = &self.runs[id].records.run;
        if let Some(end) =
            run.pipeline().approval.as_ref().filter(|_| run.awaits_approval()).and_then(|own| own.expires_at)
        {
            self.tx.set_deadline(
                Deadline::Approval(id),
                self.tx.monotonic_ms() + (end - self.tx.wall()).max(0) as u64,
            );
        }
    }

    pub(in crate::core) fn expire_approval(&mut self, id: RunId) {
        self.stop_run(id, ReasonCode::Deadline.because("nobody approved it within its approval.timeout"));
    }

    fn check_unapproved(&self, id: RunId) -> Result<(), Refusal> {
        let problem = match self.record_of(id) {
            Some(ref run)
                if let Some(by) =
                    run.pipeline().approval.as_ref().and_then(|own| own.approved_by.as_ref()) =>
            {
                format!("has already been approved by '{by}'")
            }
            Some(run) if run.awaits_approval() && !run.state().is_final() => match self.runs.get(id) {
                Some(_) if self.catalog.contains(JobUid(run.job_uid)) => return Ok(()),
                _ => "is not due yet, or its job was deleted".to_owned(),
            },
            _ => "does not wait for an approval".to_owned(),
        };
        Err(Refusal::Conflict(format!("run {id} {problem}")))
    }
}

pub(in crate::core) fn approval_reason(run: &RunRecord) -> Option<Reason> {
    let approval = run.pipeline().approval.as_ref().filter(|_| run.awaits_approval())?;
    let until = approval.expires_at.map_or(String::new(), |time| format!(" until {}", format_time(time)));
    Some(
        ReasonCode::Approval
            .because(format!("it waits{until} for someone to approve it: belfry approve {}", RunId(run.id))),
    )
}
