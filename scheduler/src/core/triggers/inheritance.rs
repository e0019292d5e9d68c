//! What a step or a child gets from the runs before it: the time that its workflow is for, and the parameters.

use belfry_common::id::JobUid;
use belfry_common::invalid::Invalid;
use belfry_common::job::Definition;
use belfry_common::parameters::{Values, complete};
use belfry_common::proto::{JobSpec, LogicalTime, Pipeline, RunRecord};

use crate::core::Core;

impl Core {
    /// Where the inputs differ, the first in the step's `after` decides.
    pub(in crate::core) fn pipeline_after(
        &self,
        step: &JobSpec,
        inputs: &[&RunRecord],
    ) -> Result<Pipeline, Invalid> {
        let time_of = |run: &&RunRecord| match self.catalog.get(JobUid(run.job_uid)) {
            Some(job) => Some(self.logical_time_of(run, &job.definition)),
            None => run.pipeline().logical_time.clone(),
        };
        let given = Values::from_iter(inputs.iter().rev().flat_map(|run| run.pipeline().parameters.clone()));
        Ok(Pipeline {
            parameters: complete(&step.parameters, given)?,
            // One that a schedule began knows the zone.
            logical_time: inputs.iter().filter_map(time_of).min_by_key(|time| time.previous.is_none()),
            parallel: inputs.iter().map(|run| run.pipeline().parallel).max().unwrap_or(0),
            ..Pipeline::default()
        })
    }
    pub(in crate::core) fn logical_time_of(&self, run: &RunRecord, job: &Definition) -> LogicalTime {
        // A step that was skipped or is run by hand has inherited none.
        run.pipeline()
            .logical_time
            .clone()
            .unwrap_or_else(|| self.first_root_of(job).logical_time(run.scheduled_at))
    }

    /// By the first job in each `after`.
    pub(in crate::core) fn first_root_of<'a>(&'a self, job: &'a Definition) -> &'a Definition {
        let upstream =
            |own: &&Definition| Some(&*self.catalog.find(&own.spec().after.first()?.job).ok()?.definition);
        std::iter::successors(Some(job), upstream).last().unwrap_or(job)
    }

    pub(in crate::core) fn pipeline_of_child(&self, parent: &RunRecord, job: &Definition) -> Pipeline {
        let parameters = parent.pipeline().parameters.clone();
        Pipeline { parameters, logical_time: Some(self.logical_time_of(parent, job)), ..Pipeline::default() }
    }
}
