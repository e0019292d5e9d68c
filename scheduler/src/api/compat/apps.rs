//! `/api/app`.

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use belfry_common::name::check_name;
use belfry_common::proto::AppSpec;

use super::{found_or_empty, write};
use crate::api::access::Caller;
use crate::api::audit::{PUT, Subject};
use crate::api::extract::{Body, Name};
use crate::api::json::app::{elasticjob_app, read_app};
use crate::api::json::{Dialect, Fields};
use crate::api::{Reply, Shared};
use crate::core::Refusal;

pub async fn register(State(services): Shared, caller: Caller, body: Body) -> Reply {
    let (name, mut fields) = named_fields(&body)?;
    let app = read_app(&mut fields, AppSpec::named(&name), None)?;
    services.artifacts.check(&app)?;
    write(&services, caller, PUT, Subject::App(name.clone()), move |core| match core.app(&name) {
        Ok(_) => Err(Refusal::Conflict(format!("app '{name}' already existed."))),
        Err(_) => core.publish_app(app),
    })
    .await
}

/// Changes only the fields that were sent.
pub async fn update(State(services): Shared, caller: Caller, body: Body) -> Reply {
    let (name, mut fields) = named_fields(&body)?;
    let artifacts = services.artifacts.clone();
    write(&services, caller, PUT, Subject::App(name.clone()), move |core| {
        let stored = core.app(&name)?.spec.unwrap_or_default();
        let app = read_app(&mut fields, stored.clone(), Some(&stored))?;
        artifacts.check(&app)?;
        core.publish_app(app)
    })
    .await
}

/// One route serves both, so that an app named `list` can still be deleted.
pub async fn get_or_list(State(services): Shared, Name(name): Name) -> Reply<Response> {
    if name == "list" {
        let apps = services.driver.read(|core| core.apps_after("", usize::MAX)).await?;
        return Ok(found_or_empty(Some(apps.iter().rev().map(elasticjob_app).collect())));
    }
    let app = services.driver.read(move |core| core.app(&name).ok()).await?;
    Ok(found_or_empty(app.as_ref().map(elasticjob_app)))
}

pub async fn deregister(State(services): Shared, caller: Caller, Name(name): Name) -> Reply {
    write(&services, caller, "delete", Subject::App(name.clone()), move |core| core.delete_app(&name)).await
}

pub async fn is_disabled(State(services): Shared, Name(name): Name) -> Reply {
    Ok(Json(services.driver.read(move |core| core.app(&name).is_ok_and(|app| app.disabled)).await?.into()))
}

pub async fn disable(State(services): Shared, caller: Caller, Name(name): Name) -> Reply {
    write(&services, caller, "disable", Subject::App(name.clone()), move |core| {
        core.set_app_disabled(&name, true)
    })
    .await
}

pub async fn enable(State(services): Shared, caller: Caller, Name(name): Name) -> Reply {
    write(&services, caller, "enable", Subject::App(name.clone()), move |core| {
        core.set_app_disabled(&name, false)
    })
    .await
}

fn named_fields(body: &Body) -> Reply<(String, Fields)> {
    let mut fields = Fields::of(body.lenient_json()?, Dialect::ElasticJob)?;
    let name = fields.text("appName")?.unwrap_or_default();
    check_name("appName", &name)?;
    Ok((name, fields))
}
