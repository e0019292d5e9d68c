//! A job's endpoints, also as Prometheus and Traefik read them.

use std::hash::{DefaultHasher, Hash, Hasher};

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use belfry_api::service::{Endpoint, EndpointFormat, EndpointList, EndpointQuery};
use belfry_api::values::Choice;
use belfry_common::invalid::{Invalid, require};
use belfry_common::proto::JobSpec;
use serde_json::{Value, json};

use super::leases::MAX_WAIT_MS;
use crate::api::caller::Caller;
use crate::api::error::Reply;
use crate::api::extract::{Name, Query};
use crate::api::services::{Services, Shared};
use crate::core::{Core, EndpointView};
use crate::driver::Awaited;

/// Traefik repeats a request only if no replica has begun to answer it.
const TRAEFIK_ATTEMPTS: u32 = 4;

/// List a job's replicas
#[utoipa::path(
    get, path = "/api/v1/jobs/{name}/endpoints",
    params(EndpointQuery),
    responses((status = 200, body = EndpointList)),
)]
pub async fn list(
    State(services): Shared,
    Name(name): Name,
    caller: Caller,
    Query(query): Query,
) -> Reply<Response> {
    let EndpointQuery { version, wait, format, port, rule } = query.read()?;
    let format = format.map_or(EndpointFormat::Belfry, |Choice(format)| format);
    require(rule.is_none() || format == EndpointFormat::Traefik, "rule", "is for format=traefik")?;
    require(
        port.is_none() || format != EndpointFormat::Belfry,
        "port",
        "is for format=prometheus and format=traefik",
    )?;
    let job = name.clone();
    let read = move |core: &Core| -> Reply<_> { Ok((core.endpoints(&job)?, core.job(&job)?.definition)) };
    let (mut endpoints, mut definition) = services.read_as(&caller, read.clone()).await??;
    let known = version_of(&endpoints);
    if let Some(wait) = wait.filter(|_| version.is_none_or(|version| version == known)) {
        wait_for_change(&services, name, known, wait.0).await?;
        (endpoints, definition) = services.read_as(&caller, read).await??;
    }
    let spec = definition.spec();
    Ok(match format {
        EndpointFormat::Belfry => {
            let version = version_of(&endpoints);
            Json(EndpointList { items: endpoints.into_iter().map(show).collect(), version }).into_response()
        }
        EndpointFormat::Prometheus => {
            Json(for_prometheus(spec, &endpoints, port_of(spec, &endpoints, port)?)).into_response()
        }
        EndpointFormat::Traefik => {
            Json(for_traefik(spec, &endpoints, port_of(spec, &endpoints, port)?, rule)).into_response()
        }
    })
}

async fn wait_for_change(services: &Services, job: String, known: String, wait_ms: u64) -> Reply<()> {
    let (awaited, limit) = (Awaited::Endpoints(job.clone(), known.clone()), wait_ms.min(MAX_WAIT_MS));
    let has_changed = move |core: &mut Core| {
        (!core.endpoints(&job).is_ok_and(|now| version_of(&now) == known)).then_some(())
    };
    services.driver.change_when(awaited, std::time::Duration::from_millis(limit), has_changed).await?;
    Ok(())
}

fn version_of(endpoints: &[EndpointView]) -> String {
    let mut hasher = DefaultHasher::new();
    endpoints.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

fn show(EndpointView { item, agent, host, ports, is_healthy, revision }: EndpointView) -> Endpoint {
    Endpoint { shard: item, agent, host, ports, healthy: is_healthy, revision }
}

/// A named port need not be among the job's, since the replicas of an earlier version may still have it.
fn port_of(spec: &JobSpec, endpoints: &[EndpointView], named: Option<String>) -> Result<String, Invalid> {
    let is_known =
        |name| spec.ports.contains(name) || endpoints.iter().any(|own| own.ports.contains_key(name));
    require(named.as_ref().is_none_or(is_known), "port", "is not among the job's ports")?;
    named.or(spec.ports.first().cloned()).ok_or_else(|| Invalid::new("format", "needs a job with ports"))
}

fn address(endpoint: &EndpointView, port: &str) -> Option<String> {
    let (host, number) = (&endpoint.host, endpoint.ports.get(port)?);
    Some(if host.contains(':') { format!("[{host}]:{number}") } else { format!("{host}:{number}") })
}

/// An unhealthy replica is listed too, since its metrics are the ones that are needed.
fn for_prometheus(spec: &JobSpec, endpoints: &[EndpointView], port: String) -> Value {
    let group = |endpoint: &EndpointView| {
        let labels = json!({
            "__meta_belfry_job": spec.name,
            "__meta_belfry_group": spec.group,
            "__meta_belfry_shard": endpoint.item.to_string(),
            "__meta_belfry_agent": endpoint.agent,
            "__meta_belfry_revision": endpoint.revision.to_string(),
            "__meta_belfry_healthy": endpoint.is_healthy.to_string(),
        });
        Some(json!({ "targets": [address(endpoint, &port)?], "labels": labels }))
    };
    endpoints.iter().filter_map(group).collect()
}

fn for_traefik(spec: &JobSpec, endpoints: &[EndpointView], port: String, rule: Option<String>) -> Value {
    // Traefik reads what follows an @ as the name of a provider.
    let name = spec.name.replace('@', "-");
    let healthy =
        endpoints.iter().filter(|endpoint| endpoint.is_healthy).filter_map(|own| address(own, &port));
    let servers = Vec::from_iter(healthy.map(|address| json!({ "url": format!("http://{address}") })));
    let mut http =
        json!({ "services": { &name: { "loadBalancer": { "servers": servers, "passHostHeader": true } } } });
    if let Some(rule) = rule {
        let retry = format!("{name}-retry");
        http["routers"] = json!({ &name: { "rule": rule, "service": name, "middlewares": [retry] } });
        http["middlewares"] = json!({ retry: { "retry": { "attempts": TRAEFIK_ATTEMPTS } } });
    }
    json!({ "http": http })
}
