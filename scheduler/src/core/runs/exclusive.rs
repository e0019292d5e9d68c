//! Never two live copies of a shard. An exclusive attempt lives only while its agent holds a lease, and
//! when the leader gives one up without word of its end, the job waits until that lease must be over.

use belfry_common::id::AttemptId;
use belfry_common::proto::{Lease, LeaseWaitRecord, Reason, ReasonCode, RunState, leader_message::Kind};
use belfry_common::time::format_duration_ms;

use crate::core::catalog::job::Job;
use crate::core::{Core, Deadline, LinkId, RunFilter};

/// For the watchdog to act, beside a hundredth of the lease for clocks that run at different speeds.
const MARGIN_MS: u64 = 500;

impl Core {
    /// The grant leaves only after the store has confirmed the epoch. So any later leader took over after
    /// the agent asked, and a lease counted from that takeover ends after this one.
    pub fn agent_asks_lease(&mut self, link: LinkId, mut lease: Lease) {
        let Some(id) = self.placement.fleet().on_link(link) else { return };
        lease
            .attempts
            .retain(|attempt| self.placement.fleet()[id].attempts.contains_key(&AttemptId(*attempt)));
        self.tx.require_fence();
        self.tx.send(link, Kind::Lease(lease));
    }

    /// For a live attempt that is about to be given up.
    pub(in crate::core) fn await_lease_of(&mut self, attempt: AttemptId) {
        let (run, _) = self.runs.live_attempts[&attempt];
        let Some(mut lease_ms) = self.attempt_record(attempt).lease_ms else { return };
        let job_name = self.runs[run].records.run.job_name.clone();
        let mut uses = self
            .attempt_record(attempt)
            .demand
            .as_ref()
            .map(|demand| demand.uses.clone())
            .unwrap_or_default();
        if let Some(earlier) = self.runs.lease_waits.get(&job_name) {
            lease_ms = lease_ms.max(earlier.lease_ms);
            for (name, amount) in &earlier.uses {
                *uses.entry(name.clone()).or_default() += amount;
            }
            self.tx.cancel_deadline(Deadline::LeaseWait(AttemptId(earlier.attempt_id)));
        }
        let wait = LeaseWaitRecord { job_name: job_name.clone(), lease_ms, attempt_id: attempt.0, uses };
        self.count_lease_from_now(&wait);
        self.insert_lease_wait(wait);
        self.retry_runs_named(&job_name);
    }

    /// The lost attempts' counted resources stay taken meanwhile, since they may still be in use.
    pub(in crate::core) fn insert_lease_wait(&mut self, wait: LeaseWaitRecord) {
        self.placement.fleet_mut().counts_mut().take(&wait.uses);
        if let Some(earlier) = self.runs.lease_waits.insert(&mut self.tx, wait.job_name.clone(), wait) {
            self.placement.fleet_mut().counts_mut().give_back(&earlier.uses);
        }
    }

    pub(in crate::core) fn resume_lease_waits(&mut self) {
        for wait in self.runs.lease_waits.clone().values() {
            self.count_lease_from_now(wait);
        }
    }

    pub(in crate::core) fn end_lease_wait(&mut self, attempt: AttemptId) {
        let ended = self.runs.lease_waits.values().find(|wait| wait.attempt_id == attempt.0);
        if let Some(LeaseWaitRecord { job_name, uses, .. }) = ended.cloned() {
            self.placement.fleet_mut().counts_mut().give_back(&uses);
            self.runs.lease_waits.remove(&mut self.tx, job_name.clone());
            self.retry_runs_named(&job_name);
        }
    }

    pub(in crate::core) fn retry_runs_named(&mut self, job_name: &str) {
        if let Some(&uid) = self.catalog.names().get(job_name) {
            self.retry_runs_of(uid);
        }
    }

    /// Why the job may start no attempt, whatever capacity there is.
    pub(in crate::core) fn hold_on(&self, job: &Job) -> Option<Reason> {
        let lease_wait = || {
            let lease = format_duration_ms(self.runs.lease_waits.get(&job.spec().name)?.lease_ms);
            Some(ReasonCode::Lease.because(format!(
                "it is exclusive, and a lost attempt may live until its lease of {lease} is over"
            )))
        };
        let predecessor = || {
            let why = "it is exclusive, and a deleted job of its name is still stopping";
            (job.spec().exclusive && self.has_running_predecessor(job))
                .then(|| ReasonCode::Overlap.because(why))
        };
        self.catalog.disabled_reason(job).or_else(lease_wait).or_else(predecessor)
    }

    fn has_running_predecessor(&self, job: &Job) -> bool {
        let limit = self.runs.of(job.uid).started.len() + 1;
        let running = RunFilter { limit, ..RunFilter::of_job(&job.spec().name).in_state(RunState::Running) };
        self.archive.index().page(&running).len() == limit
    }

    fn count_lease_from_now(&mut self, wait: &LeaseWaitRecord) {
        let due = self.tx.monotonic_ms() + wait.lease_ms + wait.lease_ms / 100 + MARGIN_MS;
        self.tx.set_deadline(Deadline::LeaseWait(AttemptId(wait.attempt_id)), due);
    }
}
