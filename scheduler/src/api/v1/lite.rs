//! `/api/v1/lite`: the Lite jobs in a ZooKeeper, for the console. The scheduler takes no part in running them.

use std::sync::{Arc, OnceLock};

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use belfry_common::invalid::{Invalid, require};
use belfry_sdk::lite::{self, Action, Admin, JobConfig, Registry, RegistryConfig, Target};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::api::access::Caller;
use crate::api::audit::Subject;
use crate::api::extract::{Body, Name, Query, overloaded};
use crate::api::json::difference::difference;
use crate::api::{ApiError, Reply, Services, Shared};

/// Each call holds a thread while ZooKeeper answers.
const MAX_CALLS: usize = 32;
const ACTIONS: [(&str, Action); 5] = [
    ("trigger", Action::Trigger),
    ("disable", Action::Disable),
    ("enable", Action::Enable),
    ("shutdown", Action::ShutDown),
    ("remove", Action::Remove),
];

type JobPath = Name<(String, String)>;

/// It connects when it is first asked.
pub struct LiteRegistry {
    config: RegistryConfig,
    registry: OnceLock<Registry>,
    calls: Arc<Semaphore>,
}

impl LiteRegistry {
    pub fn new(config: RegistryConfig) -> Arc<Self> {
        Arc::new(Self { config, registry: OnceLock::new(), calls: Semaphore::new(MAX_CALLS).into() })
    }

    fn admin(&self, namespace: &str) -> lite::Result<Admin> {
        let registry = match self.registry.get() {
            Some(registry) => registry,
            None => Registry::connect(self.config.clone()).map(|new| self.registry.get_or_init(|| new))?,
        };
        Ok(Admin::new(&registry.in_namespace(namespace)?))
    }
}

/// List the namespaces that have Lite jobs
#[utoipa::path(get, path = "/api/v1/lite", responses((status = 200, body = ref("LiteNamespaces"))))]
pub async fn namespaces(State(services): Shared, Query(query): Query) -> Reply {
    query.finish()?;
    let Some(lite) = &services.lite else { return Ok(Json(json!({ "enabled": false, "namespaces": [] }))) };
    let namespaces = ask(&services, lite.config.namespace.clone(), Admin::namespaces).await?;
    Ok(Json(json!({ "enabled": true, "namespaces": namespaces })))
}

/// Read a namespace's Lite jobs and servers
#[utoipa::path(get, path = "/api/v1/lite/{namespace}", responses((status = 200, body = ref("LiteNamespace"))))]
pub async fn namespace(State(services): Shared, Name(namespace): Name) -> Reply {
    ask(&services, namespace, |admin| Ok(Json(json!({ "jobs": admin.jobs()?, "servers": admin.servers()? }))))
        .await
}

/// Read a Lite job, with its items and servers
#[utoipa::path(get, path = "/api/v1/lite/{namespace}/jobs/{name}", responses((status = 200, body = ref("LiteJob"))))]
pub async fn job(State(services): Shared, Name((namespace, name)): JobPath) -> Reply {
    let read = move |admin: &Admin| {
        let (mut job, config) =
            (json!(admin.job(&name)?), admin.config(&name).ok().map(|config| config.masked()));
        (job["config"], job["items"], job["servers"]) =
            (json!(config), json!(admin.items(&name)?), json!(admin.servers_of(&name)?));
        Ok(Json(job))
    };
    ask(&services, namespace, read).await
}

/// Replace a Lite job's config
#[utoipa::path(
    put, path = "/api/v1/lite/{namespace}/jobs/{name}/config",
    request_body = ref("LiteConfig"),
    responses((status = 200, body = ref("LiteConfig"))),
)]
pub async fn put_config(
    State(services): Shared,
    Name((namespace, name)): JobPath,
    caller: Caller,
    body: Body,
) -> Reply {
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
        let before = json!(admin.config(&name).ok().map(|config| config.masked()));
        admin.update_config(config)?;
        Ok((before, json!(admin.config(&name)?.masked())))
    };
    services.confirm(&caller).await?;
    let (before, after) = ask(&services, namespace, update).await?;
    record(&services, caller, "update", subject, difference(&before, &after)).await?;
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
    record(&services, caller, "delete", subject, Vec::new()).await.map(|()| StatusCode::NO_CONTENT)
}

/// Read all of a Lite job's nodes, without secrets and addresses
#[utoipa::path(get, path = "/api/v1/lite/{namespace}/jobs/{name}/dump", responses((status = 200, body = ref("LiteDump"))))]
pub async fn dump(State(services): Shared, Name((namespace, name)): JobPath) -> Reply {
    ask(&services, namespace, move |admin| Ok(Json(json!({ "dump": admin.dump(&name)? })))).await
}

/// Trigger, disable, enable, shut down or remove
#[utoipa::path(post, path = "/api/v1/lite/{namespace}/actions", request_body = ref("LiteAction"), responses((status = 204)))]
pub async fn act(
    State(services): Shared,
    Name(namespace): Name,
    caller: Caller,
    body: Body,
) -> Reply<StatusCode> {
    let mut fields = body.fields()?;
    let (verb, job, server, item) =
        (fields.word("action")?, fields.text("job")?, fields.word("server")?, fields.count("item")?);
    fields.finish()?;
    let known =
        ACTIONS.into_iter().find(|(own, _)| verb.as_ref().is_some_and(|verb| verb.eq_ignore_ascii_case(own)));
    let (verb, action) = known.ok_or_else(|| {
        Invalid::new("action", format!("must be one of {}", ACTIONS.map(|(own, _)| own).join(", ")))
    })?;
    let subject = Subject::Lite(format!("{namespace}/{}", job.as_deref().unwrap_or("*")));
    let changes = difference(&json!({}), &json!({ "server": server, "item": item }));
    services.confirm(&caller).await?;
    ask(&services, namespace, move |admin| {
        admin.apply(action, Target::new(job.as_deref(), server.as_deref(), item)?)
    })
    .await?;
    record(&services, caller, verb, subject, changes).await.map(|()| StatusCode::NO_CONTENT)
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
    let answer = tokio::task::spawn_blocking(move || (call(&lite.admin(&namespace)?), turn).0);
    Ok(answer.await.map_err(|error| ApiError::unavailable(error.to_string()))??)
}

async fn record(
    services: &Services,
    caller: Caller,
    action: &'static str,
    subject: Subject,
    changes: Vec<Value>,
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
