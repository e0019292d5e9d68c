//! `/api/v1/apps`.

use axum::Json;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use belfry_api::app::{App, AppList, File, Upload};
use belfry_api::values::trimmed;
use belfry_common::app::artifact_url;
use belfry_common::invalid::require;
use belfry_common::name::check_name;
use belfry_common::proto::AppSpec;

use crate::api::audit::{PUT, Subject};
use crate::api::caller::Caller;
use crate::api::error::{ApiError, Reply};
use crate::api::extract::{Body, Name, Query};
use crate::api::services::{Services, Shared};
use crate::api::v1::paging;
use crate::core::Core;

/// List apps
#[utoipa::path(get, path = "/api/v1/apps", responses((status = 200, body = AppList)))]
pub async fn list(State(services): Shared, caller: Caller, Query(query): Query) -> Reply<Json<AppList>> {
    let fetch =
        move |core: &Core, after: &str, limit| core.apps_after(after, limit, |app| caller.may_use(app));
    paging::by_name(&services, query, fetch, App::of, |app| app.app_name.as_deref()).await
}

/// Read an app
#[utoipa::path(get, path = "/api/v1/apps/{name}", responses((status = 200, body = App)))]
pub async fn get(State(services): Shared, Name(name): Name, caller: Caller) -> Reply<Json<App>> {
    Ok(Json(App::of(&services.read_as(&caller, move |core| core.app(&name)).await??)))
}

/// Create or replace an app
#[utoipa::path(
    put, path = "/api/v1/apps/{name}",
    request_body = App,
    responses((status = 200, body = App)),
)]
pub async fn put(State(services): Shared, Name(name): Name, caller: Caller, body: Body) -> Reply<Json<App>> {
    let app: App = body.definition("appName", &name)?;
    let (disabled, artifacts) = (app.disabled, services.artifacts.clone());
    let publish = services.change(caller.clone(), PUT, Subject::App(name.clone()), move |core| -> Reply<_> {
        let stored = core.app(&name).ok().and_then(|record| record.spec);
        let mut app = app.apply_to(AppSpec::named(&name), stored.as_ref())?;
        caller.adopt_app(&mut app, stored.as_ref())?;
        artifacts.check(&app)?;
        core.publish_app(app)?;
        if let Some(disabled) = disabled {
            core.set_app_disabled(&name, disabled)?;
        }
        Ok(Json(App::of(&core.app(&name)?)))
    });
    publish.await
}

/// Upload an app, and publish it once every live scheduler has it
#[utoipa::path(
    put, path = "/api/v1/apps/{name}/artifact",
    params(Upload),
    request_body(content = File, content_type = "application/octet-stream"),
    responses((status = 200, body = App)),
)]
pub async fn upload(
    State(services): Shared,
    Name(name): Name,
    caller: Caller,
    Query(query): Query,
    request: Request,
) -> Reply<Json<App>> {
    check_name("appName", &name)?;
    require(!query.is_given("appURL"), "appURL", "is set by the upload; leave it out")?;
    let upload: Upload = query.read()?;
    let file_name = trimmed(upload.file_name.clone());
    if let Some(name) = &file_name {
        check_name("fileName", name)?;
    }
    let asked = upload.settings().apply_to(AppSpec::named(&name), None)?;
    if !asked.group.is_empty() {
        caller.check(&asked.group)?;
    }
    let chunks = request.into_body().into_data_stream();
    let digest = services.artifacts.receive(chunks, asked.sha256.as_deref()).await?;
    services
        .artifacts
        .spread(&digest)
        .await
        .map_err(|error| ApiError::unavailable(format!("{error:#}; the app is unchanged")))?;
    let artifacts = services.artifacts.clone();
    let publish =
        services.change(caller.clone(), "deploy", Subject::App(name.clone()), move |core| -> Reply<_> {
            let stored = core.app(&name).ok().and_then(|app| app.spec).unwrap_or(AppSpec::named(&name));
            let mut app = upload.settings().apply_to(stored, None)?;
            let script =
                app.bootstrap_script().split_whitespace().next().and_then(|word| word.rsplit('/').next());
            app.url = artifact_url(&digest, file_name.as_deref().or(script).unwrap_or(&name));
            app.sha256 = None;
            app.group = caller.group_or_own(app.group)?;
            artifacts.check(&app)?;
            core.publish_app(app)?;
            Ok(Json(App::of(&core.app(&name)?)))
        });
    publish.await
}

/// Delete an app that no job uses
#[utoipa::path(delete, path = "/api/v1/apps/{name}", responses((status = 204)))]
pub async fn delete(State(services): Shared, Name(name): Name, caller: Caller) -> Reply<StatusCode> {
    let delete =
        services.change(caller.clone(), "delete", Subject::App(name.clone()), move |core| -> Reply<_> {
            if let Some(job) = core.jobs_of_app(&name).chain(core.versions_with_app(&name)).next() {
                let user = if caller.sees(&job.group) {
                    format!("job '{}'", job.name)
                } else {
                    "a job outside your groups".into()
                };
                return Err(ApiError::conflict(format!(
                    "{user} uses app '{name}'; delete the app's jobs first"
                )));
            }
            Ok(core.delete_app(&name)?)
        });
    delete.await.map(|()| StatusCode::NO_CONTENT)
}

/// Enable an app, without publishing it again
#[utoipa::path(post, path = "/api/v1/apps/{name}/enable", responses((status = 200, body = App)))]
pub async fn enable(State(services): Shared, Name(name): Name, caller: Caller) -> Reply<Json<App>> {
    set_disabled(&services, caller, name, false).await
}

/// Disable an app, and so its jobs
#[utoipa::path(post, path = "/api/v1/apps/{name}/disable", responses((status = 200, body = App)))]
pub async fn disable(State(services): Shared, Name(name): Name, caller: Caller) -> Reply<Json<App>> {
    set_disabled(&services, caller, name, true).await
}

async fn set_disabled(services: &Services, caller: Caller, name: String, disabled: bool) -> Reply<Json<App>> {
    let action = if disabled { "disable" } else { "enable" };
    let set = services.change(caller, action, Subject::App(name.clone()), move |core| -> Reply<_> {
        core.set_app_disabled(&name, disabled)?;
        Ok(Json(App::of(&core.app(&name)?)))
    });
    set.await
}
