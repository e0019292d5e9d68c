//! `/api/app`.

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use belfry_api::app::App;
use belfry_common::name::check_name;
use belfry_common::proto::AppSpec;
use serde_json::Value;

use crate::api::audit::{PUT, Subject};
use crate::api::caller::{Caller, Target};
use crate::api::compat::replies::{found_or_empty, write, write_checked};
use crate::api::error::Reply;
use crate::api::extract::{Body, Name};
use crate::api::services::Shared;
use crate::core::Refusal;

pub async fn register(State(services): Shared, caller: Caller, body: Body) -> Reply<Json<Value>> {
    let (name, app) = read_named(&body)?;
    let caller = caller.aimed_at(Target::AppToChange(name.clone()));
    let mut app = app.apply_to(AppSpec::named(&name), None)?;
    caller.adopt_app(&mut app, None)?;
    services.artifacts.check(&app)?;
    write(&services, caller, PUT, Subject::App(name.clone()), move |core| match core.app(&name) {
        Ok(_) => Err(Refusal::Conflict(format!("app '{name}' already existed."))),
        Err(_) => core.publish_app(app),
    })
    .await
}

/// Changes only the fields that were sent.
pub async fn update(State(services): Shared, caller: Caller, body: Body) -> Reply<Json<Value>> {
    let (name, app) = read_named(&body)?;
    let artifacts = services.artifacts.clone();
    let caller = caller.aimed_at(Target::AppToChange(name.clone()));
    write_checked(&services, caller, PUT, Subject::App(name.clone()), move |core, caller| {
        let stored = core.app(&name)?.spec.unwrap_or_default();
        let mut app = app.apply_to(stored.clone(), Some(&stored))?;
        caller.adopt_app(&mut app, Some(&stored))?;
        artifacts.check(&app)?;
        Ok(core.publish_app(app)?)
    })
    .await
}

/// One route serves both, so that an app named `list` can still be deleted.
pub async fn get_or_list(State(services): Shared, caller: Caller, Name(name): Name) -> Reply<Response> {
    if name == "list" {
        let apps = services
            .driver
            .read(move |core| core.apps_after("", usize::MAX, |app| caller.may_use(app)))
            .await?;
        return Ok(found_or_empty(Some(Vec::from_iter(apps.iter().rev().map(App::for_elasticjob)))));
    }
    let app = services.read_as(&caller, move |core| core.app(&name).ok()).await?;
    Ok(found_or_empty(app.as_ref().map(App::for_elasticjob)))
}

pub async fn deregister(State(services): Shared, caller: Caller, Name(name): Name) -> Reply<Json<Value>> {
    write_checked(&services, caller, "delete", Subject::App(name.clone()), move |core, caller| {
        // Its jobs go with it.
        core.jobs_of_app(&name).try_for_each(|job| caller.check(&job.group))?;
        Ok(core.delete_app(&name)?)
    })
    .await
}

pub async fn is_disabled(State(services): Shared, Name(name): Name) -> Reply<Json<Value>> {
    Ok(Json(services.driver.read(move |core| core.app(&name).is_ok_and(|app| app.disabled)).await?.into()))
}

pub async fn disable(State(services): Shared, caller: Caller, Name(name): Name) -> Reply<Json<Value>> {
    write(&services, caller, "disable", Subject::App(name.clone()), move |core| {
        core.set_app_disabled(&name, true)
    })
    .await
}

pub async fn enable(State(services): Shared, caller: Caller, Name(name): Name) -> Reply<Json<Value>> {
    write(&services, caller, "enable", Subject::App(name.clone()), move |core| {
        core.set_app_disabled(&name, false)
    })
    .await
}

fn read_named(body: &Body) -> Reply<(String, App)> {
    let mut input = body.lenient_input()?;
    let name: String = input.field("appName")?.unwrap_or_default();
    check_name("appName", &name)?;
    Ok((name, App::from_elasticjob(input)?))
}
