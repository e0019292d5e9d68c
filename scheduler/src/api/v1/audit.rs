//! `/api/v1/audit`.

use axum::extract::State;
use belfry_common::proto::AuditRecord;
use belfry_common::time::format_time;
use serde_json::{Value, json};

use super::paging;
use crate::api::access::Caller;
use crate::api::extract::Query;
use crate::api::{Reply, Shared};
use crate::core::Core;
use crate::core::run_json::stored_json;

/// Who changed what, the newest first
#[utoipa::path(
    get, path = "/api/v1/audit",
    params(
        ("actor" = Option<String>, Query), ("kind" = Option<String>, Query),
        ("name" = Option<String>, Query),
    ),
    responses((status = 200, body = ref("AuditEntryList"))),
)]
pub async fn list(State(services): Shared, caller: Caller, Query(mut query): Query) -> Reply {
    let wanted = [query.text("actor")?, query.text("kind")?, query.text("name")?];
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
    paging::by_name(&services, query, fetch, show, "id").await
}

fn show(entry: &AuditRecord) -> Value {
    json!({
        "id": format!("{:014x}", entry.id),
        "at": format_time(entry.at),
        "actor": entry.actor,
        "actorKind": Some(&entry.actor_kind).filter(|kind| !kind.is_empty()),
        "action": entry.action,
        "kind": entry.kind,
        "name": entry.name,
        "changes": stored_json(Some(&entry.changes)),
    })
}
