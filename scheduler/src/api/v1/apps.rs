//! `/api/v1/apps`.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use belfry_common::proto::AppSpec;

use super::{definition_fields, paging};
use crate::api::extract::{Body, Name, Query};
use crate::api::json::app::{read_app, v1_app};
use crate::api::{ApiError, Reply, Shared};
use crate::core::Core;

pub async fn list(State(services): Shared, Query(query): Query) -> Reply {
    paging::by_name(&services, query, Core::apps_after, v1_app, "appName").await
}

pub async fn get(State(services): Shared, Name(name): Name) -> Reply {
    Ok(Json(v1_app(&services.driver.read(move |core| core.app(&name)).await??)))
}

pub async fn put(State(services): Shared, Name(name): Name, body: Body) -> Reply {
    let mut fields = definition_fields(&body, "appName", &name)?;
    let disabled = fields.flag("disabled")?;
    let publish = services.driver.change(move |core| -> Reply {
        let stored = core.app(&name).ok().and_then(|record| record.spec);
        core.publish_app(read_app(&mut fields, AppSpec::named(&name), stored.as_ref())?)?;
        disabled.map(|disabled| core.set_app_disabled(&name, disabled)).transpose()?;
        Ok(Json(v1_app(&core.app(&name)?)))
    });
    publish.await?
}

pub async fn delete(State(services): Shared, Name(name): Name) -> Reply<StatusCode> {
    let delete = services.driver.change(move |core| match core.first_job_of_app(&name) {
        Some(job) => {
            Err(ApiError::conflict(format!("job '{job}' uses app '{name}'; delete the app's jobs first")))
        }
        None => Ok(core.delete_app(&name)?),
    });
    delete.await?.map(|()| StatusCode::NO_CONTENT)
}
