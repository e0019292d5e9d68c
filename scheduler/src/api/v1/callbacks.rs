//! `/api/v1/callbacks`: those that their receiver has not yet taken.

use axum::Json;
use axum::extract::State;
use belfry_api::alert::{Callback, CallbackList};

use crate::api::caller::Caller;
use crate::api::error::Reply;
use crate::api::extract::Query;
use crate::api::services::Shared;
use crate::api::v1::paging;
use crate::core::Core;

/// List callbacks that have not been taken
#[utoipa::path(get, path = "/api/v1/callbacks", responses((status = 200, body = CallbackList)))]
pub async fn list(State(services): Shared, caller: Caller, Query(query): Query) -> Reply<Json<CallbackList>> {
    let fetch = move |core: &Core, after: &str, limit| {
        let waiting = core.callbacks_after(u64::from_str_radix(after, 16).unwrap_or(0));
        let visible = waiting.filter(|(_, run)| caller.sees(&run.group)).take(limit);
        visible.map(|(callback, run)| Callback::of(callback, run)).collect()
    };
    paging::by_name(&services, query, fetch, Callback::clone, |callback| Some(&callback.id)).await
}
