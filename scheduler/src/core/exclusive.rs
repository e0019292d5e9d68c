//! Never two live copies of a shard. An exclusive attempt lives only while its agent holds a lease, and
//! when the leader gives one up without word of its end, the job waits until that lease must be over.

use belfry_common::id::{AttemptId, JobUid};
use belfry_common::proto::{Lease, Reason, ReasonCode, leader_message::Kind};
use belfry_common::time::format_duration_ms;

use super::catalog::Job;
use super::{Core, Deadline, LinkId};

/// For the watchdog to act, beside a hundredth of the lease for clocks that run at different speeds.
const MARGIN_MS: u64 = 500;

impl Core {
    /// The grant leaves only after the store has confirmed the epoch. So any later leader took over after
    /// the agent asked, and a lease counted from that takeover ends after this one.
    pub fn agent_asks_lease(&mut self, link: LinkId, mut lease: Lease) {
        let Some(id) = self.fleet.on_link(link) else { return };
        lease.attempts.retain(|attempt| self.fleet[id].attempts.contains(&AttemptId(*attempt)));
        self.needs_fence = true;
        self.send(link, Kind::Lease(lease));
    }

    /// For a live attempt that is about to be given up.
    pub(super) fn await_lease_of(&mut self, attempt: AttemptId) {
        let (run, item) = self.live_attempts[&attempt];
        let uid = self.runs[&run].entry.job();
        if let Some(lease_ms) = self.last_attempt(run, item).lease_ms.filter(|_| self.jobs.contains_key(&uid))
        {
            let job = self.edit_job(uid);
            job.lease_wait_ms = job.lease_wait_ms.max(Some(lease_ms));
            self.resume_lease_wait(uid);
            self.retry_runs_of(uid);
        }
    }

    /// Counts the wait, if there is one, from now.
    pub(super) fn resume_lease_wait(&mut self, uid: JobUid) {
        if let Some(lease_ms) = self.jobs[&uid].lease_wait_ms {
            self.deadlines
                .set(Deadline::LeaseWait(uid), self.now.monotonic_ms + lease_ms + lease_ms / 100 + MARGIN_MS);
        }
    }

    pub(super) fn end_lease_wait(&mut self, uid: JobUid) {
        if self.jobs.contains_key(&uid) {
            self.edit_job(uid).lease_wait_ms = None;
            self.retry_runs_of(uid);
        }
    }

    /// Why the job may start no attempt, whatever room there is.
    pub(super) fn hold_on(&self, job: &Job) -> Option<Reason> {
        self.disabled_reason(job).or_else(|| {
            let lease = format_duration_ms(job.lease_wait_ms?);
            Some(ReasonCode::Lease.because(format!(
                "it is exclusive, and a lost attempt may live until its lease of {lease} is over"
            )))
        })
    }
}
