//! `/api/v1/lite`: the Lite jobs in a ZooKeeper, for the console. The scheduler takes no part in running them.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use belfry_api::difference::{Changes, Snapshot};
use belfry_api::lite::{LiteAction, LiteDump, LiteNamespaces, Verb};
use belfry_api::values::{Choice, trimmed};
use belfry_common::invalid::{Invalid, require};
use belfry_common::proto::Named;
use belfry_sdk::lite::{self, Action, Admin, ItemInfo, JobConfig, JobInfo, ServerInfo, Target};
use serde::Serialize;
use utoipa::ToSchema;

use crate::api::audit::Subject;
use crate::api::caller::Caller;
use crate::api::error::{ApiError, Reply, overloaded};
use crate::api::extract::{Body, Name, Query};
use crate::api::services::{Services, Shared};

type JobPath = Name<(String, String)>;

/// The Lite jobs and servers of one namespace.
#[derive(Serialize, ToSchema)]
pub struct LiteNamespace {
    /// Without their `config`, `items` and `servers`.
    jobs: Vec<LiteJob>,
    /// The machines that have run them.
    servers: Vec<ServerInfo>,
}

/// A job that its application's instances schedule among themselves.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct LiteJob {
    /// Its name.
    job_name: String,
    /// `OK`, `CRASHED`, `DISABLED` or `SHARDING_FLAG`.
    #[schema(value_type = String)]
    status: lite::JobStatus,
    /// Its own, or why its config cannot be read.
    description: String,
    /// Null for a job that runs only when it is triggered.
    cron: Option<String>,
    /// Its live instances.
    instance_count: usize,
    /// How many items it has.
    sharding_total_count: u32,
    /// With its secrets masked. Null if it cannot be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<JobConfig>)]
    config: Option<Option<JobConfig>>,
    /// Its items, with their owners.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(inline)]
    items: Option<Vec<ItemInfo>>,
    /// The machines that have run it.
    #[serde(skip_serializing_if = "Option::is_none")]
    servers: Option<Vec<ServerInfo>>,
}

/// Where an action applies, for the audit trail.
#[derive(Serialize)]
struct ActionTarget<'a> {
    server: &'a Option<String>,
    item: Option<u32>,
}

impl From<JobInfo> for LiteJob {
    fn from(job: JobInfo) -> Self {
        let JobInfo { job_name, status, description, cron, instance_count, sharding_total_count, .. } = job;
        Self {
            job_name,
            status,
            description,
            cron,
            instance_count,
            sharding_total_count,
            config: None,
            items: None,
            servers: None,
        }
    }
}

/// List the namespaces that have Lite jobs
#[utoipa::path(get, path = "/api/v1/lite", responses((status = 200, body = LiteNamespaces)))]
pub async fn namespaces(State(services): Shared, Query(query): Query) -> Reply<Json<LiteNamespaces>> {
    query.finish()?;
    let Some(lite) = &services.lite else {
        return Ok(Json(LiteNamespaces { enabled: false, namespaces: Vec::new() }));
    };
    let namespaces = ask(&services, lite.config.namespace.clone(), Admin::namespaces).await?;
    Ok(Json(LiteNamespaces { enabled: true, namespaces }))
}

/// Read a namespace's Lite jobs and servers
#[utoipa::path(get, path = "/api/v1/lite/{namespace}", responses((status = 200, body = LiteNamespace)))]
pub async fn namespace(State(services): Shared, Name(namespace): Name) -> Reply<Json<LiteNamespace>> {
    let read = |admin: &Admin| {
        let jobs = admin.jobs()?.into_iter().map(LiteJob::from).collect();
        Ok(Json(LiteNamespace { jobs, servers: admin.servers()? }))
    };
    ask(&services, namespace, read).await
}

/// Read a Lite job, with its items and servers
#[utoipa::path(get, path = "/api/v1/lite/{namespace}/jobs/{name}", responses((status = 200, body = LiteJob)))]
pub async fn job(State(services): Shared, Name((namespace, name)): JobPath) -> Reply<Json<LiteJob>> {
    let read = move |admin: &Admin| {
        let job = LiteJob::from(admin.job(&name)?);
        Ok(Json(LiteJob {
            config: Some(admin.config(&name).ok().map(|config| config.masked())),
            items: Some(admin.items(&name)?),
            servers: Some(admin.servers_of(&name)?),
            ..job
        }))
    };
    ask(&services, namespace, read).await
}

/// Replace a Lite job's config
#[utoipa::path(
    put, path = "/api/v1/lite/{namespace}/jobs/{name}/config",
    request_body = JobConfig,
    responses((status = 200, body = JobConfig)),
)]
pub async fn put_config(
    State(services): Shared,
    Name((namespace, name)): JobPath,
    caller: Caller,
    body: Body,
) -> Reply<Json<JobConfig>> {
    let mut fields = body.json()?;
    let given =
        fields.as_object_mut().ok_or_else(|| Invalid::new("the request body", "must be a JSON object"))?;
    require(
        *given.entry("jobName").or_insert(name.as_str().into()) == name,
        "jobName",
        "differs from the name in the path",
    )?;
    let (config, subject) =
        (JobConfig::from_yaml(&fields.to_string())?, Subject::Lite(format!("{namespace}/{name}")));
    let update = move |admin: &Admin| {
        let before = Snapshot::of(&admin.config(&name).ok().map(|config| config.masked()));
        admin.update_config(config)?;
        Ok((before, admin.config(&name)?.masked()))
    };
    services.confirm(&caller).await?;
    let (before, after) = ask(&services, namespace, update).await?;
    record(&services, caller, "update", subject, before.changes_to(&Snapshot::of(&after))).await?;
    Ok(Json(after))
}

/// Delete a Lite job, which shuts its instances down
#[utoipa::path(delete, path = "/api/v1/lite/{namespace}/jobs/{name}", responses((status = 204)))]
pub async fn delete(
    State(services): Shared,
    Name((namespace, name)): JobPath,
    caller: Caller,
) -> Reply<StatusCode> {
    let subject = Subject::Lite(format!("{namespace}/{name}"));
    services.confirm(&caller).await?;
    ask(&services, namespace, move |admin| admin.delete_job(&name)).await?;
    record(&services, caller, "delete", subject, Changes::default()).await.map(|()| StatusCode::NO_CONTENT)
}

/// Read all of a Lite job's nodes, without secrets and addresses
#[utoipa::path(get, path = "/api/v1/lite/{namespace}/jobs/{name}/dump", responses((status = 200, body = LiteDump)))]
pub async fn dump(State(services): Shared, Name((namespace, name)): JobPath) -> Reply<Json<LiteDump>> {
    ask(&services, namespace, move |admin| Ok(Json(LiteDump { dump: admin.dump(&name)? }))).await
}

/// Trigger, disable, enable, shut down or remove
#[utoipa::path(post, path = "/api/v1/lite/{namespace}/actions", request_body = LiteAction, responses((status = 204)))]
pub async fn act(
    State(services): Shared,
    Name(namespace): Name,
    caller: Caller,
    body: Body,
) -> Reply<StatusCode> {
    let LiteAction { action: Choice(verb), job, server, item } = body.read()?;
    let server = trimmed(server);
    let action = match verb {
        Verb::Trigger => Action::Trigger,
        Verb::Disable => Action::Disable,
        Verb::Enable => Action::Enable,
        Verb::Shutdown => Action::ShutDown,
        Verb::Remove => Action::Remove,
    };
    let subject = Subject::Lite(format!("{namespace}/{}", job.as_deref().unwrap_or("*")));
    let changes = Changes::setting(&ActionTarget { server: &server, item });
    services.confirm(&caller).await?;
    ask(&services, namespace, move |admin| {
        admin.apply(action, Target::new(job.as_deref(), server.as_deref(), item)?)
    })
    .await?;
    record(&services, caller, verb.name(), subject, changes).await.map(|()| StatusCode::NO_CONTENT)
}

async fn ask<T: Send + 'static>(
    services: &Services,
    namespace: String,
    call: impl FnOnce(&Admin) -> lite::Result<T> + Send + 'static,
) -> Reply<T> {
    let lite = services
        .lite
        .clone()
        .ok_or_else(|| ApiError::not_found("set lite_zk_servers to manage Lite jobs"))?;
    let turn = lite
        .calls
        .clone()
        .try_acquire_owned()
        .map_err(|_| overloaded("too many calls wait for Lite's ZooKeeper"))?;
    let answer = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        call(&lite.admin(&namespace)?)
    });
    Ok(answer.await.map_err(|error| ApiError::unavailable(error.to_string()))??)
}

async fn record(
    services: &Services,
    caller: Caller,
    action: &'static str,
    subject: Subject,
    changes: Changes,
) -> Reply<()> {
    Ok(services
        .driver
        .change(move |core| caller.record(core, action, subject, String::new(), changes))
        .await?)
}

impl From<lite::Error> for ApiError {
    fn from(error: lite::Error) -> Self {
        let status = match error {
            lite::Error::Invalid(_) => StatusCode::BAD_REQUEST,
            lite::Error::NotFound(_) => StatusCode::NOT_FOUND,
            lite::Error::Conflict(_) => StatusCode::CONFLICT,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, error.to_string())
    }
}
