//! A pipeline in the simulation: `source` waits for a check, `mapped` follows it by shard, and `gated` needs an approval.

use belfry_common::id::{AttemptId, RunId};
use belfry_common::proto::{ApprovalSpec, Condition, JobSpec, Overlap, RunState, Upstream, WaitFor};
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use serde_json::Value;

use super::world::{World, job};
use crate::core::{RepeatKind, Submission};

const JOBS: [&str; 3] = ["source", "mapped", "gated"];

pub fn define_jobs(world: &mut World) {
    let after = |job: &str, by_shard| {
        vec![Upstream { job: job.into(), on: Condition::Succeeded.into(), by_shard, ..Upstream::default() }]
    };
    let usual = |name| {
        job(name, 100, |spec| {
            spec.shard_count = 3;
            spec.priority = 2;
            spec.failover = true;
            spec.set_overlap(Overlap::Allow);
        })
    };
    let wait_for = Some(WaitFor { command: "check".into(), every_ms: Some(500), timeout_ms: Some(30_000) });
    let parameters = [("n".to_owned(), Default::default())].into();
    let approval = Some(ApprovalSpec { timeout_ms: Some(20_000) });
    for spec in [
        JobSpec { wait_for, parameters, ..usual("source") },
        JobSpec { after: after("source", true), ..usual("mapped") },
        JobSpec { after: after("mapped", false), approval, shard_count: 1, ..usual("gated") },
    ] {
        world.core.put_job(spec, None).unwrap();
    }
}

/// Gives the run that was accepted, if any.
pub fn act(world: &mut World, rng: &mut StdRng) -> Option<RunId> {
    let choice = rng.random_range(0..60);
    if choice == 0 {
        let parameters = [("n".to_owned(), "\"7\"".to_owned())].into();
        return world.core.submit("source", Submission { parameters, ..Submission::default() }).ok();
    }
    let ids = world.stored_runs().map(|run| RunId(run.id));
    let is_own = |id: &RunId| world.core.owner_of(*id).is_some_and(|(_, job)| JOBS.contains(&job.as_str()));
    let run = ids.rev().filter(is_own).take(9).choose(rng)?;
    match choice {
        1..12 => drop(world.core.approve(run, "someone")),
        12..14 => drop(world.core.reject(run, "someone")),
        14..18 => return world.repeat(RepeatKind::Retry, run).ok(),
        18 => {
            return world
                .repeat(*[RepeatKind::Restart, RepeatKind::RestartDownstream].choose(rng).unwrap(), run)
                .ok();
        }
        _ => {}
    }
    None
}

/// After each tick.
pub fn check(world: &World) {
    let launches = world.agents.iter().flat_map(|agent| agent.processes.values());
    for launch in launches.filter(|launch| world.core.is_live(AttemptId(launch.attempt_id))) {
        let own = launch.assignment();
        let run = &world.core.runs[RunId(own.run_id)].records.run;
        if JOBS.contains(&own.job_name.as_str()) && !run.lineage().inputs.is_empty() {
            assert_eq!(launch.env["BELFRY_PARAM_N"], "7", "a step lacks its workflow's parameter");
        }
        if own.job_name == "gated" {
            assert!(
                run.pipeline().approval.as_ref().is_some_and(|own| own.approved_by.is_some()),
                "a run started without its approval"
            );
        }
        if let Some(inputs) = launch.inputs.as_ref().filter(|_| own.job_name == "mapped") {
            let shards = serde_json::from_str::<Value>(inputs).unwrap()[0]["shards"].take();
            let [shard] = &shards.as_array().unwrap()[..] else {
                panic!("a shard got more than its own input")
            };
            let has_succeeded = shard["state"] == "succeeded" || shard["state"] == "skipped";
            assert!(
                shard["item"] == own.item && has_succeeded,
                "a shard started before its upstream shard had succeeded"
            );
        }
    }
    for shard in world.core.runs.all().flat_map(|run| &run.records.shards) {
        if shard.state() == RunState::Blocked && shard.attempts.iter().all(|attempt| attempt.was_check()) {
            assert_eq!(shard.failures, 0, "a check counted as a failure");
        }
    }
}
