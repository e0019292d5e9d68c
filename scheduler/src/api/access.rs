//! What a caller may do. For one that is limited to groups, a route is closed unless it is listed here.
//!
//! A call is checked when it arrives, and again on the core's thread at the moment when it acts: its body
//! may be slow, or it may wait, and meanwhile its token may be revoked or its job moved.

use axum::extract::{FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::middleware::Next;
use axum::response::Response;

use crate::api::caller::{Caller, Credential, Target};
use crate::api::error::{Reply, forbidden, logged_out};
use crate::api::extract::Name;
use crate::api::lookup::find_owner;
use crate::api::services::{Services, Shared};

/// Runs on the leader.
pub async fn authorize(State(services): Shared, request: Request, next: Next) -> Reply<Response> {
    let (mut parts, body) = request.into_parts();
    if let Some(credential) = parts.extensions.remove::<Credential>() {
        parts.extensions.insert(credential.holder(&services).await?);
    }
    let mut caller = Caller::from_request_parts(&mut parts, &()).await?;
    if let Some(login) = caller.login
        && services.driver.has_logged_out(login).await?
    {
        return Err(logged_out());
    }
    let path = parts.uri.path().to_owned();
    let route: Vec<_> = path.strip_prefix("/api/v1/").into_iter().flat_map(|rest| rest.split('/')).collect();
    let is_for_admins = match route[..] {
        // Its handler lets others ask for a dry run.
        ["logout" | "apply"] => false,
        ["forecast"] => false,
        _ if caller.operator && acts_on_runs(&route, &path) => false,
        ["accounts" | "tokens" | "audit", ..] => true,
        _ => !parts.method.is_safe(),
    };
    if is_for_admins && !caller.admin {
        return Err(forbidden(match caller.operator {
            true => "an operator may read and act on runs, but change no definition; log in as an admin",
            false => {
                "a guest may only read, and not accounts, tokens or the audit trail; log in as an admin, or to act on runs as an operator"
            }
        }));
    }
    if !caller.groups.is_empty() {
        caller.target = match path.strip_prefix("/api/").filter(|_| route.is_empty()) {
            Some(rest) => {
                find_compatible_target(&caller, &Vec::from_iter(rest.split('/')), &mut parts).await?
            }
            None => find_target(&services, &caller, &route, &mut parts).await?,
        };
        if caller.target.is_some() {
            services.confirm(&caller).await?;
        }
        parts.extensions.insert(caller);
    }
    Ok(next.run(Request::from_parts(parts, body)).await)
}

fn acts_on_runs(route: &[&str], path: &str) -> bool {
    matches!(route, ["runs" | "dead-letters", ..] | ["jobs", _, "runs" | "backfill" | "cancel"])
        || path == "/api/job/trigger"
}

/// Refuses a route that is closed to a caller who is limited to groups.
async fn find_target(
    services: &Services,
    caller: &Caller,
    route: &[&str],
    parts: &mut Parts,
) -> Reply<Option<Target>> {
    let name = <Name>::from_request_parts(parts, &()).await.map(|Name(name)| name).unwrap_or_default();
    let is_safe = parts.method.is_safe();
    match route {
        // Their handlers leave out what the caller may not see.
        ["jobs" | "runs" | "run-count" | "groups" | "callbacks" | "notifications" | "whoami"]
        | ["apply" | "audit" | "changes" | "logs" | "overview" | "retries" | "secrets" | "usage"]
        | ["dead-letters" | "instances", ..] => Ok(None),
        ["forecast" | "openapi.json" | "schedule-preview" | "logout"] => Ok(None),
        ["apps" | "alerts"] | ["agents" | "calendars" | "resources", ..] if is_safe => Ok(None),
        ["apps", ..] => Ok(Some(if is_safe { Target::AppToRead(name) } else { Target::AppToChange(name) })),
        ["alerts", ..] => Ok(Some(Target::Alert(name))),
        ["groups", _] if is_safe => caller.check(&name).map(|()| None),
        ["secrets", _] => Ok(Some(Target::Secret(name))),
        ["jobs", ..] => Ok(Some(Target::Job(name))),
        ["leases", ..] => Ok(name.parse().ok().map(Target::Lease)),
        ["runs", ..] => {
            let (id, group, job) = find_owner(services, &name).await?;
            caller.check(&group)?;
            Ok(Some(if is_safe { Target::RunToRead(id) } else { Target::RunToChange(id, job) }))
        }
        _ => Err(caller.outside_its_groups()),
    }
}

/// The same for ElasticJob's routes.
async fn find_compatible_target(caller: &Caller, route: &[&str], parts: &mut Parts) -> Reply<Option<Target>> {
    let name = <Name>::from_request_parts(parts, &()).await.map(|Name(name)| name).unwrap_or_default();
    let is_safe = parts.method.is_safe();
    match route {
        // Their handlers check what the body or the query names, or leave out what the caller may not see.
        ["app"] | ["job", "register" | "update" | "trigger" | "deregister" | "jobs"] => Ok(None),
        ["job", "tasks", "ready" | "running" | "failover"]
        | ["job", "events", "executions" | "statusTraces"] => Ok(None),
        ["job", "statistics", "jobs", "executionType" | "type"] => Ok(None),
        ["app", "list"] if is_safe => Ok(None),
        ["app", ..] => Ok(Some(if is_safe { Target::AppToRead(name) } else { Target::AppToChange(name) })),
        ["job", "jobs", _] | ["job", _, "deregister" | "disable" | "enable"] => Ok(Some(Target::Job(name))),
        _ => Err(caller.outside_its_groups()),
    }
}
