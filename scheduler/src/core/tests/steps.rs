//! The steps from which tests of single rules are written, on a sound network.

use belfry_common::id::RunId;
use belfry_common::proto::{JobSpec, Named};

use super::world::{START, World};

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
        let id = self.core.submit(name, None).unwrap();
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

    pub fn running(&self) -> Vec<usize> {
        self.agents.iter().map(|agent| agent.processes.len()).collect()
    }

    /// The runs in order of time, as `SECOND STATE [xCOUNT]`.
    pub fn timeline(&self) -> Vec<String> {
        let mut runs: Vec<_> = self.ledger().into_values().map(|entry| entry.run).collect();
        runs.sort_by_key(|run| run.scheduled_at);
        let times = |count| if count > 1 { format!(" x{count}") } else { String::new() };
        runs.iter()
            .map(|run| {
                format!("{} {}{}", (run.scheduled_at - START) / 1000, run.state().name(), times(run.count))
            })
            .collect()
    }

    pub fn why(&self, name: &str) -> String {
        let reasons = self.core.explain(name).unwrap();
        reasons
            .iter()
            .map(|reason| format!("{}: {}", reason.code().name(), reason.message))
            .collect::<Vec<_>>()
            .join("; ")
    }
}
