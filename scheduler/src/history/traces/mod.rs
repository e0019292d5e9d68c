//! ElasticJob's two trace tables, written from attempts.

mod rows;
mod search;
mod stages;
pub(super) mod tables;
pub(super) mod totals;
pub(super) mod views;

use belfry_common::launch::task_id;
use belfry_common::proto::{AttemptRecord, AttemptState, RunRecord, ShardRecord, Trigger, shorten};
use belfry_connect::traces::fit;

pub use search::{SearchHints, TraceSearch, TraceTable};

use crate::core::ArchiveBatch;

/// An attempt in ElasticJob's terms.
struct Traced<'a> {
    attempt: &'a AttemptRecord,
    job: &'a str,
    item: u32,
    /// Empty for none, as are the next two.
    original_task: String,
    failure: String,
    reason: String,
    hostname: &'a str,
    ip: &'a str,
    source: &'static str,
    last_state: &'static str,
}

impl<'a> Traced<'a> {
    fn of(run: &'a RunRecord, shard: &'a ShardRecord, index: usize) -> Self {
        let (attempt, job, item) = (&shard.attempts[index], &run.job_name, shard.item);
        let (reason, host) =
            (attempt.reason.as_ref().map(|reason| reason.message.as_str()), attempt.host.as_deref());
        Self {
            attempt,
            job,
            item,
            original_task: shard.attempts[..index]
                .last()
                .map(|earlier| short_task_id(job, item, earlier))
                .unwrap_or_default(),
            failure: fit(
                &reason.into_iter().chain(attempt.error.as_deref()).collect::<Vec<_>>().join("\n"),
                3900,
            ),
            reason: fit(reason.unwrap_or_default(), 4000),
            hostname: host.map_or(&attempt.agent, |host| &host.name),
            ip: host.map_or("", |host| &host.ip),
            source: match run.trigger() {
                _ if attempt.number > 1 => "FAILOVER",
                Trigger::CatchUp => "MISFIRE",
                _ => "NORMAL_TRIGGER",
            },
            last_state: match attempt.state() {
                AttemptState::Succeeded => "TASK_FINISHED",
                AttemptState::Killed => "TASK_KILLED",
                AttemptState::Lost => "TASK_LOST",
                _ => "TASK_FAILED",
            },
        }
    }
}

/// Of a run that sampling leaves out, only the failures.
fn traced_in(batch: &ArchiveBatch) -> impl Iterator<Item = Traced<'_>> {
    let entries = batch.unfinished.iter().chain(batch.runs.iter().map(AsRef::as_ref));
    entries.flat_map(|records| records.shards.iter().map(move |shard| (&records.run, shard))).flat_map(
        |(run, shard)| {
            let wanted = shard.attempts.iter().enumerate().filter(|(_, attempt)| match attempt.state() {
                AttemptState::Starting => false,
                AttemptState::Running | AttemptState::Succeeded | AttemptState::Killed => !run.untraced,
                _ => true,
            });
            wanted.map(move |(index, _)| Traced::of(run, shard, index))
        },
    )
}

fn short_task_id(job: &str, item: u32, attempt: &AttemptRecord) -> String {
    shorten(task_id(job, item, attempt), 250)
}
