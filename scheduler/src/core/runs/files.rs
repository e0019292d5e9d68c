//! Files between steps. The core knows only where each shard's archive is kept.

use belfry_common::files::FileKey;
use belfry_common::id::{JobUid, RunId};
use belfry_common::proto::{InputFiles, JobSpec, OutputFiles, ShardRecord};

use super::run::Run;
use crate::core::{Core, RunWithShards};

impl Core {
    /// For finding the runs that a key may belong to.
    pub fn job_name(&self, job: JobUid) -> Option<String> {
        Some(self.catalog.get(job)?.spec().name.clone())
    }

    pub(super) fn output_files_of(&self, run: &Run, attempt: u64) -> Option<OutputFiles> {
        run.started_with().spec().output_files.then(|| OutputFiles {
            key: FileKey { job: run.records.job(), time: run.records.run.scheduled_at, attempt }.to_string(),
            max_bytes: self.config.max_files_bytes,
        })
    }

    pub(super) fn reads_files(&self, spec: &JobSpec) -> bool {
        spec.is_transient_process()
            && spec
                .after
                .iter()
                .any(|own| self.catalog.find(&own.job).is_ok_and(|job| job.spec().output_files))
    }

    pub(super) fn input_files_of<'a>(&'a self, run: &'a Run, item: u32) -> impl Iterator<Item = InputFiles> {
        let spec = run.started_with().spec();
        let inputs = run.records.run.lineage().inputs.iter().filter(|_| spec.is_transient_process());
        let of_run = move |upstream: &'a RunWithShards| {
            let shards = match spec.follows_by_shard(&upstream.run.job_name) {
                true => self.upstream_shard(upstream, item).map_or(&[][..], std::slice::from_ref),
                false => &upstream.shards,
            };
            shards.iter().filter_map(|shard| describe(&upstream.run.job_name, shard))
        };
        inputs.filter_map(|id| self.run_with_shards(RunId(*id))).flat_map(of_run)
    }
}

fn describe(job_name: &str, shard: &ShardRecord) -> Option<InputFiles> {
    let files = shard.files.as_ref()?;
    Some(InputFiles {
        job_name: job_name.to_owned(),
        item: shard.item,
        key: files.key.clone(),
        sha256: files.sha256.clone(),
    })
}
