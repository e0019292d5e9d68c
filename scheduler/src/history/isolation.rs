//! Finding what a history refuses in a batch, so that it gets all the rest.

use belfry_common::proto::shorten;

use super::History;
use crate::core::{ArchiveBatch, Refused};
use crate::store::{Superseded, Unusable};

const MAX_ANSWER_BYTES: usize = 500;

/// Fails if the history takes nothing at the moment. The whole batch may then be given again.
pub fn archive_what_is_taken(history: &dyn History, batch: &ArchiveBatch) -> anyhow::Result<Refused> {
    let Err(error) = history.archive(batch) else { return Ok(Refused::new()) };
    if error.is::<Superseded>() || error.is::<Unusable>() || history.is_outage(&error) {
        return Err(error);
    }
    // A connection that broke may have been broken by the batch, or by anything else.
    history.archive(&ArchiveBatch { epoch: batch.epoch, ..Default::default() })?;
    let Some((first, second)) = halves(batch) else {
        let answer = shorten(format!("{error:#}"), MAX_ANSWER_BYTES);
        return Ok(batch.items().into_iter().map(|item| (item, answer.clone())).collect());
    };
    let mut refused = archive_what_is_taken(history, &first)?;
    refused.append(&mut archive_what_is_taken(history, &second)?);
    Ok(refused)
}

/// `None` for a batch of one. Logs stay ahead of runs.
fn halves(batch: &ArchiveBatch) -> Option<(ArchiveBatch, ArchiveBatch)> {
    fn split<T>(items: &mut Vec<T>, space: &mut usize) -> Vec<T> {
        let kept = items.len().min(*space);
        *space -= kept;
        items.split_off(kept)
    }
    let count = batch.logs.len() + batch.unfinished.len() + batch.runs.len() + batch.minutes.len();
    let (mut first, mut space) = (batch.clone(), count / 2);
    let second = ArchiveBatch {
        epoch: batch.epoch,
        logs: split(&mut first.logs, &mut space),
        unfinished: split(&mut first.unfinished, &mut space),
        runs: split(&mut first.runs, &mut space),
        minutes: split(&mut first.minutes, &mut space),
        keep_runs: batch.keep_runs.clone(),
    };
    (count > 1).then_some((first, second))
}
