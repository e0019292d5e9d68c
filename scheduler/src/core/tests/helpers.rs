//! Helpers for tests of single rules, on a network without faults.

use belfry_common::id::RunId;
use belfry_common::proto::{JobSpec, Launch, Named, Overlap, RunState};

use super::world::{START, World, job};
use crate::core::{Naming, Refusal, Repeat, RepeatKind, RunWithShards};

impl World {
    pub fn with_job(sizes: &[(u64, u64)], spec: JobSpec) -> Self {
        let mut world = Self::new(sizes);
        world.put(spec);
        world
    }

    pub fn put(&mut self, spec: JobSpec) {
        self.core.put_job(spec, None).unwrap();
        self.quiesce();
    }

    pub fn submit(&mut self, name: &str) -> RunId {
        let id = self.core.submit(name, Default::default()).unwrap();
        self.quiesce();
        id
    }

    pub fn wait(&mut self, millis: u64) {
        for _ in 0..millis / 100 {
            self.pass(100);
            self.quiesce();
        }
    }

    pub fn finish_all(&mut self, code: i32) {
        self.exit_all(code);
        self.quiesce();
    }

    /// The job's oldest process, which must be on the first agent.
    #[track_caller]
    pub fn process_of(&self, job: &str) -> Launch {
        self.agents[0]
            .processes
            .values()
            .find(|launch| launch.assignment().job_name == job)
            .expect("it is not running")
            .clone()
    }

    #[track_caller]
    pub fn finish(&mut self, job: &str, code: i32, result: &str) {
        self.exit_with(0, self.process_of(job).attempt_id, code, result);
        self.quiesce();
    }

    /// The names of the jobs of all the live processes, in order.
    pub fn running_jobs(&self) -> String {
        let mut names = Vec::from_iter(
            self.agents
                .iter()
                .flat_map(|agent| agent.processes.values())
                .map(|launch| launch.assignment().job_name.as_str()),
        );
        names.sort_unstable();
        names.join(" ")
    }

    /// Stores a job whose runs may overlap, and submits one.
    pub fn start(&mut self, name: &str, cpu_milli: u64, edit: impl FnOnce(&mut JobSpec)) -> RunId {
        self.put(job(name, cpu_milli, |spec| {
            spec.set_overlap(Overlap::Allow);
            edit(spec);
        }));
        self.submit(name)
    }

    pub fn change_leader(&mut self) {
        self.crash(true, 0);
        self.quiesce();
    }

    pub fn run_with_shards(&self, id: RunId) -> RunWithShards {
        self.all_runs().remove(&id).unwrap()
    }

    pub fn state(&self, id: RunId) -> RunState {
        self.run_with_shards(id).run.state()
    }

    /// Gives the core the runs that it reads, and all of its time, as those that may be related.
    pub fn repeat(&mut self, kind: RepeatKind, id: RunId) -> Result<RunId, Refusal> {
        let original = self.core.run(id).or_else(|| self.history.get(&id).cloned());
        let original = original.filter(|records| !records.is_withdrawn());
        let original = original.ok_or_else(|| Refusal::NotFound(String::new()))?;
        let read = Vec::from_iter(original.runs_read());
        let related = self
            .runs_where(|run| run.scheduled_at == original.run.scheduled_at || read.contains(&RunId(run.id)));
        self.core.repeat(kind, Repeat { original, related: related.into_values().collect() })
    }

    pub fn running(&self) -> Vec<usize> {
        self.agents.iter().map(|agent| agent.processes.len()).collect()
    }

    /// The runs in order of time, as `SECOND STATE [xCOUNT]`.
    pub fn timeline(&self) -> Vec<String> {
        self.timeline_of("")
    }

    pub fn timeline_of(&self, name_start: &str) -> Vec<String> {
        let runs = self.all_runs().into_values().map(|records| records.run);
        let mut runs: Vec<_> = runs.filter(|run| run.job_name.starts_with(name_start)).collect();
        runs.sort_by_key(|run| run.scheduled_at);
        let times = |count| if count > 1 { format!(" x{count}") } else { String::new() };
        runs.iter()
            .map(|run| {
                format!("{} {}{}", (run.scheduled_at - START) / 1000, run.state().name(), times(run.count))
            })
            .collect()
    }

    pub fn why(&self, name: &str) -> String {
        let reasons = self.core.explain(name, Naming::AnyJob).unwrap();
        reasons
            .iter()
            .map(|reason| format!("{}: {}", reason.code().name(), reason.message))
            .collect::<Vec<_>>()
            .join("; ")
    }
}
