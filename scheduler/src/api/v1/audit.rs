//! `/api/v1/audit`.

use axum::Json;
use axum::extract::State;
use belfry_api::access::{AuditEntry, AuditEntryList, AuditFilter};
use belfry_common::proto::AuditRecord;

use crate::api::caller::Caller;
use crate::api::error::Reply;
use crate::api::extract::Query;
use crate::api::services::Shared;
use crate::api::v1::paging;
use crate::core::Core;

/// Who changed what, the newest first
#[utoipa::path(
    get, path = "/api/v1/audit",
    params(AuditFilter),
    responses((status = 200, body = AuditEntryList)),
)]
pub async fn list(
    State(services): Shared,
    caller: Caller,
    Query(mut query): Query,
) -> Reply<Json<AuditEntryList>> {
    let AuditFilter { actor, kind, name } = query.take()?;
    let wanted = [actor, kind, name];
    let fetch = move |core: &Core, before: &str, limit| {
        let matches = |entry: &&AuditRecord| {
            let mut pairs = wanted.iter().zip([&entry.actor, &entry.kind, &entry.name]);
            caller.sees(&entry.group)
                && pairs.all(|(wanted, own)| wanted.as_ref().is_none_or(|wanted| wanted == own))
        };
        core.access()
            .audit_before(u64::from_str_radix(before, 16).unwrap_or(u64::MAX))
            .filter(matches)
            .take(limit)
            .cloned()
            .collect()
    };
    paging::by_name(&services, query, fetch, AuditEntry::of, |entry| Some(&entry.id)).await
}
