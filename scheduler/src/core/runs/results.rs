//! Keeping what attempts leave behind within the store's limit.

use belfry_common::id::RunId;
use belfry_common::proto::{AttemptState, Outcome, ReasonCode, Report, shorten};
use belfry_common::secret::result_texts;

use crate::core::state::store_limits::Growth;
use crate::core::{Core, Refusal};

/// Taken even by a full store, since the runs in it must be able to end.
const ALWAYS_KEPT_BYTES: usize = 256;

impl Core {
    /// Makes space for what the outcome adds to its shard, and gives the amount.
    pub(in crate::core) fn make_space_for_result(
        &mut self,
        run: RunId,
        item: u32,
        outcome: &Outcome,
    ) -> Result<usize, Refusal> {
        let records = &self.runs[run].records;
        let shard = &records.shards[item as usize];
        let children = outcome.spawn.iter().flat_map(|spawn| &spawn.items);
        let bytes = outcome.output().len().saturating_sub(shard.output().len())
            + outcome.state().len().saturating_sub(shard.saved_state().len())
            + children.map(|child| child.parameter().len() + child.state().len()).sum::<usize>();
        if bytes > ALWAYS_KEPT_BYTES {
            let started_runs = self
                .catalog
                .get(records.job())
                .map_or(1, |job| self.runs.of(job.uid).started.len() + self.runs.of(job.uid).blocked.len());
            self.make_store_space(Growth { bytes, times: records.shards.len() * started_runs })?;
        }
        Ok(bytes)
    }

    /// An attempt whose output or state the store cannot take fails, and keeps neither.
    pub(in crate::core) fn fit_result(
        &mut self,
        run: RunId,
        item: u32,
        report: &mut Report,
        outcome: &mut Outcome,
    ) {
        if self.check_store_space().is_err() {
            for text in result_texts(report.reason.as_mut(), Some(outcome)) {
                *text = shorten(std::mem::take(text), ALWAYS_KEPT_BYTES);
            }
        }
        match self.make_space_for_result(run, item, outcome) {
            Ok(bytes) => self.note_growth(bytes),
            Err(full) => {
                *outcome = Outcome {
                    message: outcome.message.take(),
                    error: outcome.error.take(),
                    ..Default::default()
                };
                let lost = format!("could not store its result: {full}");
                if report.state() == AttemptState::Succeeded {
                    report.set_state(AttemptState::Failed);
                    report.reason = Some(ReasonCode::QueueFull.because(lost));
                } else if let Some(reason) = &mut report.reason {
                    reason.message = format!("{}, and {lost}", reason.message);
                }
            }
        }
    }
}
