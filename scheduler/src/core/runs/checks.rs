//! A job's `waitFor`. Each attempt runs the check first, and goes on to the command if it passes.

use belfry_common::id::RunId;
use belfry_common::proto::{AttemptRecord, Reason, ReasonCode, RunState, ShardRecord};
use belfry_common::time::{format_duration_ms, format_time};

use super::run::Run;
use crate::core::Core;

impl Core {
    /// For a shard whose check has just not passed.
    pub(super) fn check_again_later(&mut self, id: RunId, item: u32) {
        let (policy, now) =
            (self.runs[id].started_with().spec().wait_for.clone().unwrap_or_default(), self.tx.wall());
        let shard = self.edit_shard(id, item);
        let left_ms = *shard.first_checked_at.get_or_insert(now) + policy.limit_ms() as i64 - now;
        let last = shard.attempts.last().map(|attempt| attempt.number);
        shard.attempts.retain(|attempt| !attempt.was_check() || Some(attempt.number) == last);
        shard.checks += 1;
        if left_ms > 0 {
            shard.set_state(RunState::Blocked);
            self.runs.get_mut(id).blocked_shards += 1;
            return self.wait_for(id, item, policy.interval_ms().min(left_ms as u64));
        }
        let (limit, last) =
            (format_duration_ms(policy.limit_ms()), shard.failure().cloned().unwrap_or_default().message);
        shard.reason = Some(
            ReasonCode::Timeout.because(format!("waited in vain for {limit} (waitFor.timeout), and {last}")),
        );
        self.handle_failure(id, item);
        self.finish_shard(id, item, RunState::Failed);
    }
}

/// Once the command has run, it may have used up what it waited for.
pub(super) fn check_for(run: &Run, shard: &ShardRecord) -> Option<String> {
    let has_run = |attempt: &AttemptRecord| attempt.started_at.is_some() && !attempt.was_check();
    let policy = run.started_with().spec().wait_for.as_ref()?;
    (shard.revision == 0 && !shard.attempts.iter().any(has_run)).then(|| policy.command.clone())
}

pub(in crate::core) fn check_reason(shard: &ShardRecord) -> Option<Reason> {
    let last = shard.attempts.last().filter(|attempt| attempt.was_check())?.reason.as_ref()?;
    let next = format_time(shard.retry_at?);
    Some(
        ReasonCode::WaitFor
            .because(format!("shard {} {}; the next check is at {next}", shard.item, last.message)),
    )
}
