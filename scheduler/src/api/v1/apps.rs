//! `/api/v1/apps`.

use axum::Json;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use belfry_common::app::artifact_url;
use belfry_common::invalid::require;
use belfry_common::name::check_name;
use belfry_common::proto::AppSpec;

use super::{definition_fields, paging};
use crate::api::access::Caller;
use crate::api::audit::{PUT, Subject};
use crate::api::extract::{Body, Name, Query};
use crate::api::json::Fields;
use crate::api::json::app::{read_app, v1_app};
use crate::api::{ApiError, Reply, Services, Shared};
use crate::core::Core;

/// List apps
#[utoipa::path(get, path = "/api/v1/apps", responses((status = 200, body = ref("AppList"))))]
pub async fn list(State(services): Shared, Query(query): Query) -> Reply {
    paging::by_name(&services, query, Core::apps_after, v1_app, "appName").await
}

/// Read an app
#[utoipa::path(get, path = "/api/v1/apps/{name}", responses((status = 200, body = ref("App"))))]
pub async fn get(State(services): Shared, Name(name): Name) -> Reply {
    Ok(Json(v1_app(&services.driver.read(move |core| core.app(&name)).await??)))
}

/// Create or replace an app
#[utoipa::path(
    put, path = "/api/v1/apps/{name}",
    request_body = ref("App"),
    responses((status = 200, body = ref("App"))),
)]
pub async fn put(State(services): Shared, Name(name): Name, caller: Caller, body: Body) -> Reply {
    let mut fields = definition_fields(&body, "appName", &name)?;
    let (disabled, artifacts) = (fields.flag("disabled")?, services.artifacts.clone());
    let publish = services.change(caller, PUT, Subject::App(name.clone()), move |core| -> Reply {
        let stored = core.app(&name).ok().and_then(|record| record.spec);
        let app = read_app(&mut fields, AppSpec::named(&name), stored.as_ref())?;
        artifacts.check(&app)?;
        core.publish_app(app)?;
        disabled.map(|disabled| core.set_app_disabled(&name, disabled)).transpose()?;
        Ok(Json(v1_app(&core.app(&name)?)))
    });
    publish.await
}

/// Upload an app, and publish it once every live scheduler has it
#[utoipa::path(
    put, path = "/api/v1/apps/{name}/artifact",
    params(
        ("bootstrapScript" = Option<String>, Query), ("cpuCount" = Option<f64>, Query),
        ("memoryMB" = Option<f64>, Query), ("sha256" = Option<String>, Query),
        ("fileName" = Option<String>, Query),
    ),
    request_body(content = ref("File"), content_type = "application/octet-stream"),
    responses((status = 200, body = ref("App"))),
)]
pub async fn upload(
    State(services): Shared,
    Name(name): Name,
    caller: Caller,
    Query(mut query): Query,
    request: Request,
) -> Reply {
    check_name("appName", &name)?;
    require(!query.has("appURL"), "appURL", "is set by the upload; leave it out")?;
    let file_name = query.word("fileName")?;
    file_name.iter().try_for_each(|name| check_name("fileName", name))?;
    let change =
        |app: AppSpec, mut query: Fields| read_app(&mut query, AppSpec { sha256: None, ..app }, None);
    let asked = change(AppSpec::named(&name), query.clone())?;
    let chunks = request.into_body().into_data_stream();
    let digest = services.artifacts.receive(chunks, asked.sha256.as_deref()).await?;
    services
        .artifacts
        .spread(&digest)
        .await
        .map_err(|error| ApiError::unavailable(format!("{error:#}; the app is unchanged")))?;
    let artifacts = services.artifacts.clone();
    let publish = services.change(caller, "deploy", Subject::App(name.clone()), move |core| -> Reply {
        let mut app =
            change(core.app(&name).ok().and_then(|app| app.spec).unwrap_or(AppSpec::named(&name)), query)?;
        let script =
            app.bootstrap_script().split_whitespace().next().and_then(|word| word.rsplit('/').next());
        (app.url, app.sha256) =
            (artifact_url(&digest, file_name.as_deref().or(script).unwrap_or(&name)), None);
        artifacts.check(&app)?;
        core.publish_app(app)?;
        Ok(Json(v1_app(&core.app(&name)?)))
    });
    publish.await
}

/// Delete an app that no job uses
#[utoipa::path(delete, path = "/api/v1/apps/{name}", responses((status = 204)))]
pub async fn delete(State(services): Shared, Name(name): Name, caller: Caller) -> Reply<StatusCode> {
    let delete = services.change(caller, "delete", Subject::App(name.clone()), move |core| {
        match core.first_job_of_app(&name) {
            Some(job) => {
                Err(ApiError::conflict(format!("job '{job}' uses app '{name}'; delete the app's jobs first")))
            }
            None => Ok(core.delete_app(&name)?),
        }
    });
    delete.await.map(|()| StatusCode::NO_CONTENT)
}

/// Enable an app, without publishing it again
#[utoipa::path(post, path = "/api/v1/apps/{name}/enable", responses((status = 200, body = ref("App"))))]
pub async fn enable(State(services): Shared, Name(name): Name, caller: Caller) -> Reply {
    set_disabled(&services, caller, name, false).await
}

/// Disable an app, and so its jobs
#[utoipa::path(post, path = "/api/v1/apps/{name}/disable", responses((status = 200, body = ref("App"))))]
pub async fn disable(State(services): Shared, Name(name): Name, caller: Caller) -> Reply {
    set_disabled(&services, caller, name, true).await
}

async fn set_disabled(services: &Services, caller: Caller, name: String, disabled: bool) -> Reply {
    let action = if disabled { "disable" } else { "enable" };
    let set = services.change(caller, action, Subject::App(name.clone()), move |core| -> Reply {
        core.set_app_disabled(&name, disabled)?;
        Ok(Json(v1_app(&core.app(&name)?)))
    });
    set.await
}
