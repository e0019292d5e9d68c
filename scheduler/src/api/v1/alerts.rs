//! `/api/v1/alerts`, the rules, and `/api/v1/notifications`, what they and the error handlers have raised.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use belfry_common::id::RunId;
use belfry_common::proto::{Alert, DeliveryRecord, Named};
use belfry_common::time::format_time;
use serde_json::{Value, json};

use super::{definition_fields, paging};
use crate::api::access::Caller;
use crate::api::audit::{PUT, Subject};
use crate::api::extract::{Body, Name, Query};
use crate::api::json::alert_rule::{read_rule, show_rule};
use crate::api::{Reply, Shared};
use crate::core::Core;

/// List alert rules
#[utoipa::path(get, path = "/api/v1/alerts", responses((status = 200, body = ref("AlertRuleList"))))]
pub async fn list(State(services): Shared, Query(query): Query) -> Reply {
    paging::by_name(&services, query, Core::alert_rules_after, show_rule, "name").await
}

/// Read an alert rule
#[utoipa::path(get, path = "/api/v1/alerts/{name}", responses((status = 200, body = ref("AlertRule"))))]
pub async fn get(State(services): Shared, Name(name): Name) -> Reply {
    Ok(Json(services.driver.read(move |core| core.alert_rule(&name).map(show_rule)).await??))
}

/// Create or replace an alert rule
#[utoipa::path(
    put, path = "/api/v1/alerts/{name}",
    request_body = ref("AlertRule"),
    responses((status = 200, body = ref("AlertRule"))),
)]
pub async fn put(State(services): Shared, Name(name): Name, caller: Caller, body: Body) -> Reply {
    let mut fields = definition_fields(&body, "name", &name)?;
    let put = services.change(caller, PUT, Subject::Alert(name.clone()), move |core| -> Reply {
        core.put_alert_rule(read_rule(&mut fields, &name, core.alert_rule(&name).ok())?)?;
        Ok(Json(show_rule(core.alert_rule(&name)?)))
    });
    put.await
}

/// Delete an alert rule
#[utoipa::path(delete, path = "/api/v1/alerts/{name}", responses((status = 204)))]
pub async fn delete(State(services): Shared, Name(name): Name, caller: Caller) -> Reply<StatusCode> {
    services
        .change(caller, "delete", Subject::Alert(name.clone()), move |core| core.delete_alert_rule(&name))
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Send a test message
#[utoipa::path(
    post, path = "/api/v1/alerts/{name}/test",
    responses((status = 200, body = ref("Notification"))),
)]
pub async fn test(State(services): Shared, Name(name): Name, caller: Caller) -> Reply {
    let raise = move |core: &mut Core| {
        core.test_alert_rule(&name).map(|id| core.alerts_before(id? + 1, 1, |_| true).pop())
    };
    Ok(Json(services.act(&caller, raise).await??.as_ref().map(show_notification).into()))
}

/// List the alerts that were raised
#[utoipa::path(
    get, path = "/api/v1/notifications",
    params(("job" = Option<String>, Query), ("rule" = Option<String>, Query)),
    responses((status = 200, body = ref("NotificationList"))),
)]
pub async fn notifications(State(services): Shared, caller: Caller, Query(mut query): Query) -> Reply {
    let (job, rule) = (query.text("job")?, query.text("rule")?);
    let wanted = move |alert: &Alert| {
        caller.sees(&alert.group)
            && (job.is_none() || job == alert.job_name)
            && (rule.is_none() || rule == alert.rule)
    };
    let fetch = |core: &Core, before: &str, limit| {
        core.alerts_before(u64::from_str_radix(before, 16).unwrap_or(u64::MAX), limit, wanted)
    };
    paging::by_name(&services, query, fetch, show_notification, "id").await
}

fn show_notification(record: &DeliveryRecord) -> Value {
    let alert = record.alert.clone().unwrap_or_default();
    json!({
        "id": format!("{:014x}", record.id),
        "event": alert.event().name(),
        "message": alert.text,
        "count": alert.held_back.max(1),
        "raisedAt": format_time(alert.raised_at),
        "rule": alert.rule,
        "type": alert.handler().name(),
        "jobName": alert.job_name,
        "runId": alert.run_id.map(|id| RunId(id).to_string()),
        "state": record.delivered.map_or("pending", |delivered| if delivered { "delivered" } else { "abandoned" }),
        "failures": record.failures,
        "lastError": Some(&record.last_error).filter(|error| !error.is_empty()),
        "nextTryAt": record.delivered.is_none().then(|| format_time(record.due_at)),
    })
}
