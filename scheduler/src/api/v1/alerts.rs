//! `/api/v1/alerts`, the rules, and `/api/v1/notifications`, what they and the error handlers have raised.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use belfry_common::id::RunId;
use belfry_common::invalid::Invalid;
use belfry_common::proto::{Alert, AlertEvent, AlertRule, DeliveryRecord, Handler, Named};
use belfry_common::time::{format_duration_ms, format_time};
use serde_json::{Value, json};

use super::{definition_fields, paging};
use crate::api::access::Caller;
use crate::api::extract::{Body, Name, Query};
use crate::api::json::Fields;
use crate::api::json::job_input::unmask;
use crate::api::json::job_output::masked;
use crate::api::{Reply, Shared};
use crate::core::Core;

pub async fn list(State(services): Shared, Query(query): Query) -> Reply {
    paging::by_name(&services, query, Core::alert_rules_after, show_rule, "name").await
}

pub async fn get(State(services): Shared, Name(name): Name) -> Reply {
    Ok(Json(services.driver.read(move |core| core.alert_rule(&name).map(show_rule)).await??))
}

pub async fn put(State(services): Shared, Name(name): Name, body: Body) -> Reply {
    let fields = definition_fields(&body, "name", &name)?;
    let put = services.driver.change(move |core| -> Reply {
        core.put_alert_rule(read_rule(fields, &name, core.alert_rule(&name).ok())?)?;
        Ok(Json(show_rule(core.alert_rule(&name)?)))
    });
    put.await?
}

pub async fn delete(State(services): Shared, Name(name): Name) -> Reply<StatusCode> {
    services.driver.change(move |core| core.delete_alert_rule(&name)).await??;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn test(State(services): Shared, Name(name): Name) -> Reply {
    let raise = move |core: &mut Core| {
        core.test_alert_rule(&name).map(|id| core.alerts_before(id? + 1, 1, |_| true).pop())
    };
    Ok(Json(services.driver.change(raise).await??.as_ref().map(show_notification).into()))
}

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

fn read_rule(mut fields: Fields, name: &str, stored: Option<&AlertRule>) -> Result<AlertRule, Invalid> {
    let event = |item: Value| {
        item.as_str()
            .and_then(AlertEvent::from_name)
            .map(i32::from)
            .ok_or_else(|| "must be failed, missed or agentLost".to_owned())
    };
    let rule = AlertRule {
        name: name.to_owned(),
        handler: fields.named::<Handler>("type")?.unwrap_or_default().into(),
        props: unmask("props", fields.text_map("props")?, stored.map(|stored| &stored.props))?,
        job: fields.text("job")?,
        group: fields.text("group")?,
        on: fields.list("on", event)?,
        waiting_ms: fields.duration_ms("waitingFor")?,
        running_ms: fields.duration_ms("runningFor")?,
        backlog: fields.count("backlog")?,
        dead_letters: fields.count("deadLetters")?,
    };
    fields.finish().map(|()| rule)
}

fn show_rule(rule: &AlertRule) -> Value {
    json!({
        "name": rule.name,
        "type": rule.handler().name(),
        "props": masked(&rule.props),
        "job": rule.job,
        "group": rule.group,
        "on": rule.on().map(Named::name).collect::<Value>(),
        "waitingFor": rule.waiting_ms.map(format_duration_ms),
        "runningFor": rule.running_ms.map(format_duration_ms),
        "backlog": rule.backlog,
        "deadLetters": rule.dead_letters,
    })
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
