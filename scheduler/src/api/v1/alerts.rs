//! `/api/v1/alerts`, the rules, and `/api/v1/notifications`, what they and the error handlers have raised.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use belfry_api::alert::{AlertRule, AlertRuleList, Notification, NotificationFilter, NotificationList};
use belfry_common::proto::Alert;

use crate::api::audit::{PUT, Subject};
use crate::api::caller::Caller;
use crate::api::error::Reply;
use crate::api::extract::{Body, Name, Query};
use crate::api::services::Shared;
use crate::api::v1::paging;
use crate::core::Core;

/// List alert rules
#[utoipa::path(get, path = "/api/v1/alerts", responses((status = 200, body = AlertRuleList)))]
pub async fn list(
    State(services): Shared,
    caller: Caller,
    Query(query): Query,
) -> Reply<Json<AlertRuleList>> {
    let fetch = move |core: &Core, after: &str, limit| {
        core.alert_rules_after(after, limit, |group| caller.sees(group))
    };
    paging::by_name(&services, query, fetch, AlertRule::of, |rule| rule.name.as_deref()).await
}

/// Read an alert rule
#[utoipa::path(get, path = "/api/v1/alerts/{name}", responses((status = 200, body = AlertRule)))]
pub async fn get(State(services): Shared, Name(name): Name, caller: Caller) -> Reply<Json<AlertRule>> {
    Ok(Json(services.read_as(&caller, move |core| core.alert_rule(&name).map(AlertRule::of)).await??))
}

/// Create or replace an alert rule
#[utoipa::path(
    put, path = "/api/v1/alerts/{name}",
    request_body = AlertRule,
    responses((status = 200, body = AlertRule)),
)]
pub async fn put(
    State(services): Shared,
    Name(name): Name,
    caller: Caller,
    body: Body,
) -> Reply<Json<AlertRule>> {
    let rule: AlertRule = body.definition("name", &name)?;
    let put = services.change(caller.clone(), PUT, Subject::Alert(name.clone()), move |core| -> Reply<_> {
        let stored = core.alert_rule(&name).ok();
        let mut rule = rule.into_spec(&name, stored)?;
        caller.adopt_rule(&mut rule, stored)?;
        caller.check_job(core, rule.job())?;
        core.put_alert_rule(rule)?;
        let rule = core.alert_rule(&name)?;
        let doubt = core.doubt_alert_rule(rule, None, &core.group_names(None, |group| caller.sees(group)));
        Ok(Json(AlertRule {
            warnings: doubt.map(|doubt| vec![belfry_api::run::Reason::likely_mistake(doubt)]),
            ..AlertRule::of(rule)
        }))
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
    responses((status = 200, body = Notification)),
)]
pub async fn test(
    State(services): Shared,
    Name(name): Name,
    caller: Caller,
) -> Reply<Json<Option<Notification>>> {
    let raise = move |core: &mut Core| {
        core.test_alert_rule(&name).map(|id| core.alerts_before(id? + 1, 1, |_| true).pop())
    };
    Ok(Json(services.act(&caller, raise).await??.as_ref().map(Notification::of)))
}

/// List the alerts that were raised
#[utoipa::path(
    get, path = "/api/v1/notifications",
    params(NotificationFilter),
    responses((status = 200, body = NotificationList)),
)]
pub async fn notifications(
    State(services): Shared,
    caller: Caller,
    Query(mut query): Query,
) -> Reply<Json<NotificationList>> {
    let NotificationFilter { job, rule } = query.take()?;
    let wanted = move |alert: &Alert| {
        caller.sees(&alert.group)
            && (job.is_none() || job == alert.job_name)
            && (rule.is_none() || rule == alert.rule)
    };
    let fetch = |core: &Core, before: &str, limit| {
        core.alerts_before(u64::from_str_radix(before, 16).unwrap_or(u64::MAX), limit, wanted)
    };
    paging::by_name(&services, query, fetch, Notification::of, |alert| Some(&alert.id)).await
}
