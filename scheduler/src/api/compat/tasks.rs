//! `/api/job/tasks`: unfinished runs as ElasticJob's three queues.

use axum::Json;
use axum::extract::State;
use belfry_common::launch::task_id;
use belfry_common::proto::RunState;
use serde_json::{Value, json};

use crate::api::caller::Caller;
use crate::api::error::Reply;
use crate::api::services::Shared;
use crate::core::{JobView, TaskView};

pub async fn ready(State(services): Shared, caller: Caller) -> Reply<Json<Value>> {
    let jobs = services.driver.read(|core| core.jobs_after("", usize::MAX)).await?;
    let row = |job: &JobView| json!({ "jobName": job.definition.spec().name, "times": job.runs_waiting.to_string() });
    Ok(Json(
        jobs.iter()
            .filter(|job| job.runs_waiting > 0 && caller.sees(&job.definition.spec().group))
            .map(row)
            .collect(),
    ))
}

pub async fn running(State(services): Shared, caller: Caller) -> Reply<Json<Value>> {
    let tasks =
        services.driver.read(move |core| core.tasks(RunState::Running, |group| caller.sees(group))).await?;
    let row = |task: &TaskView| {
        let kind = if task.attempt.number == 1 { "READY" } else { "FAILOVER" };
        json!({ "id": id(task), "metaInfo": meta_info(task), "type": kind, "slaveId": task.attempt.agent, "idle": false })
    };
    Ok(Json(tasks.iter().map(row).collect()))
}

pub async fn failover(State(services): Shared, caller: Caller) -> Reply<Json<Value>> {
    let tasks =
        services.driver.read(move |core| core.tasks(RunState::Pending, |group| caller.sees(group))).await?;
    Ok(Json(
        tasks.iter().map(|task| json!({ "taskInfo": meta_info(task), "originalTaskId": id(task) })).collect(),
    ))
}

fn id(task: &TaskView) -> String {
    task_id(&task.job_name, task.item, &task.attempt)
}

fn meta_info(task: &TaskView) -> Value {
    json!({ "jobName": task.job_name, "shardingItems": [task.item] })
}
