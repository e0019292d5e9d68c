//! `/api/v1/callbacks`: those that their receiver has not yet taken.

use axum::extract::State;
use belfry_common::id::RunId;
use belfry_common::secret::mask_url;
use belfry_common::time::format_time;
use serde_json::json;

use super::paging;
use crate::api::access::Caller;
use crate::api::extract::Query;
use crate::api::{Reply, Shared};
use crate::core::Core;

/// List callbacks that have not been taken
#[utoipa::path(get, path = "/api/v1/callbacks", responses((status = 200, body = ref("CallbackList"))))]
pub async fn list(State(services): Shared, caller: Caller, Query(query): Query) -> Reply {
    let fetch = move |core: &Core, after: &str, limit| {
        let waiting = core.callbacks_after(u64::from_str_radix(after, 16).unwrap_or(0));
        let visible = waiting.filter(|(_, run)| caller.sees(&run.group)).take(limit);
        Vec::from_iter(visible.map(|(callback, run)| {
            json!({
                "id": format!("{:014x}", callback.id),
                "runId": RunId(run.id).to_string(),
                "jobName": run.job_name,
                "url": mask_url(&callback.receiver),
                "failures": callback.failures,
                "lastError": Some(&callback.last_error).filter(|error| !error.is_empty()),
                "nextTryAt": format_time(callback.due_at),
            })
        }))
    };
    paging::by_name(&services, query, fetch, Clone::clone, "id").await
}
