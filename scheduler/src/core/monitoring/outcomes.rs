//! What a job remembers of how its runs ended, so that a failure is shown until something has mended it.

use belfry_common::proto::{LastRun, PositionRecord, RunRecord, RunState};
use belfry_common::time::UnixMillis;

/// They are written with each fire of the job.
const FAILED_BACKFILLS_KEPT: usize = 32;
const BACKFILL_MATTERS_FOR_MS: i64 = 7 * 24 * 3_600_000;

pub(super) fn note_end(position: &mut PositionRecord, run: &RunRecord, now: UnixMillis) {
    let ended = LastRun { id: run.id, state: run.state, ended_at: now, scheduled_at: run.scheduled_at };
    let goes_back = run.is_backfill() || run.lineage().retry_of.is_some();
    let has_later = position.last_run.is_some_and(|last| last.scheduled_at > run.scheduled_at);
    // Neither a cancelled run nor an older one that was slow has mended a failure.
    let mends_nothing =
        |failure: LastRun| run.state() == RunState::Cancelled || has_later && failure.id > run.id;
    let keeps_failure =
        position.last_run.is_some_and(|last| last.state() == RunState::Failed && mends_nothing(last));
    if !(keeps_failure || goes_back && has_later) {
        position.last_run = Some(ended);
        position.upstream_skips = 0;
    }
    if run.state() == RunState::Succeeded {
        position.succeeded_at = Some(now);
    }

    // A cancelled run has mended nothing.
    if run.state() != RunState::Cancelled {
        position.failed_backfills.retain(|own| own.scheduled_at != run.scheduled_at && matters(own, now));
    }
    if run.is_backfill() && run.state() == RunState::Failed {
        position.failed_backfills.push(ended);
        if position.failed_backfills.len() > FAILED_BACKFILLS_KEPT {
            position.failed_backfills.remove(0);
        }
    }
}

/// The oldest first.
pub(in crate::core) fn failed_backfills(
    position: &PositionRecord,
    now: UnixMillis,
) -> impl Iterator<Item = &LastRun> {
    position.failed_backfills.iter().filter(move |own| matters(own, now))
}

fn matters(failure: &LastRun, now: UnixMillis) -> bool {
    now - failure.ended_at < BACKFILL_MATTERS_FOR_MS
}
