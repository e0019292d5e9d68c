//! What makes a workflow a data pipeline.

mod example;
mod files;
mod from_git;
mod steps;
mod triggers;

use serde_json::Value;

pub use example::copy_example;

use crate::support::*;

/// Waits until the job has had this many runs, and gives the last of them once it has ended.
#[track_caller]
fn nth_ended(api: &Api, job: &str, count: usize) -> Value {
    let runs = wait_for(&format!("run {count} of {job}"), || {
        Some(api.runs(&format!("job={job}"))).filter(|runs| runs.len() >= count)
    });
    api.finished(id_of(&runs[count - 1]))
}

#[track_caller]
fn log_of_nth(api: &Api, job: &str, count: usize) -> String {
    let run = nth_ended(api, job, count);
    assert_eq!(run["state"], "succeeded", "{run}");
    api.log(id_of(&run), "")
}

fn file_of(api: &Api, run: &Value, query: &str) -> (u16, String) {
    api.call("GET", &format!("/api/v1/runs/{}/files?{query}", id_of(run)), "")
}
