//! What a caller may do. For one that is limited to groups, a route is closed unless it is listed here.

use axum::extract::{FromRequestParts, Request, State};
use axum::http::{StatusCode, request::Parts};
use axum::middleware::Next;
use axum::response::Response;
use belfry_common::id::AttemptId;
use belfry_common::proto::JobSpec;

use super::extract::Name;
use super::stored_logins::Credential;
use super::{ApiError, Reply, Services, Shared};
use crate::core::{Core, RunFilter, Tag};

#[derive(Clone)]
pub struct Caller {
    pub name: String,
    pub admin: bool,
    /// Empty for no limit.
    pub groups: Vec<String>,
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Reply<Self> {
        Ok(parts.extensions.get::<Self>().expect("`authorize` adds it").clone())
    }
}

impl Caller {
    pub fn sees(&self, group: &str) -> bool {
        self.groups.is_empty() || self.groups.iter().any(|own| own == group)
    }

    pub fn check(&self, group: &str) -> Reply<()> {
        if self.sees(group) { Ok(()) } else { Err(self.outside_its_groups()) }
    }

    /// Passes if there is no such job.
    pub fn check_job(&self, core: &Core, name: &str) -> Reply<()> {
        core.job(name).map_or(Ok(()), |job| self.check(&job.definition.spec().group))
    }

    /// Passes if there is no such secret.
    pub fn check_secret(&self, core: &Core, name: &str) -> Reply<()> {
        match core.secret(name) {
            Ok(secret) if !self.sees(&secret.group) => Err(forbidden(format!(
                "the secret '{name}' is not in a group of '{}': {}",
                self.name,
                self.groups.join(", ")
            ))),
            _ => Ok(()),
        }
    }

    /// A caller with one group need not name it.
    pub fn group_or_own(&self, named: String) -> Reply<String> {
        let group = if let ([only], "") = (&self.groups[..], named.as_str()) { only.clone() } else { named };
        self.check(&group).map(|()| group)
    }

    /// For a job that is about to be stored.
    pub fn adopt(&self, core: &Core, job: &mut JobSpec) -> Reply<()> {
        job.group = self.group_or_own(std::mem::take(&mut job.group))?;
        job.secrets.values().try_for_each(|name| self.check_secret(core, name))?;
        job.after.iter_mut().for_each(|upstream| upstream.groups.clone_from(&self.groups));
        job.after
            .iter()
            .map(|upstream| &upstream.job)
            .chain([&job.name])
            .try_for_each(|name| self.check_job(core, name))
    }

    /// The filter as one for each group that the caller may see.
    pub fn narrow(&self, filter: RunFilter) -> Reply<Vec<RunFilter>> {
        if self.groups.is_empty() {
            return Ok(vec![filter]);
        }
        let own = self
            .groups
            .iter()
            .map(|group| Tag::group(group))
            .filter(|own| filter.group.is_none_or(|asked| asked == *own));
        let filters: Vec<_> = own.map(|group| RunFilter { group: Some(group), ..filter.clone() }).collect();
        if filters.is_empty() { Err(self.outside_its_groups()) } else { Ok(filters) }
    }

    fn outside_its_groups(&self) -> ApiError {
        forbidden(format!("'{}' is limited to the jobs and runs of: {}", self.name, self.groups.join(", ")))
    }
}

/// Runs on the leader.
pub async fn authorize(State(services): Shared, request: Request, next: Next) -> Reply<Response> {
    let (mut parts, body) = request.into_parts();
    if let Some(credential) = parts.extensions.remove::<Credential>() {
        parts.extensions.insert(credential.holder(&services).await?);
    }
    let caller = Caller::from_request_parts(&mut parts, &()).await?;
    let path = parts.uri.path().to_owned();
    let route: Vec<_> = path.strip_prefix("/api/v1/").into_iter().flat_map(|rest| rest.split('/')).collect();
    if !caller.admin
        && (!parts.method.is_safe() || matches!(route[..], ["accounts" | "tokens" | "audit", ..]))
    {
        return Err(forbidden(
            "a guest may only read, and not accounts, tokens or the audit trail; log in as an admin",
        ));
    }
    if !caller.groups.is_empty() {
        check_groups(&services, caller, &route, &mut parts).await?;
    }
    Ok(next.run(Request::from_parts(parts, body)).await)
}

async fn check_groups(services: &Services, caller: Caller, route: &[&str], parts: &mut Parts) -> Reply<()> {
    let name = <Name>::from_request_parts(parts, &()).await.map(|Name(name)| name).unwrap_or_default();
    match route {
        // Their handlers leave out what the caller may not see.
        ["jobs" | "runs" | "run-count" | "groups" | "callbacks" | "notifications" | "whoami"]
        | ["apply" | "audit" | "changes" | "overview" | "retries" | "secrets"]
        | ["dead-letters", ..] => Ok(()),
        ["openapi.json" | "schedule-preview"] => Ok(()),
        ["secrets", _] => services.driver.read(move |core| caller.check_secret(core, &name)).await?,
        ["apps" | "agents", ..] if parts.method.is_safe() => Ok(()),
        ["groups", _] if parts.method.is_safe() => caller.check(&name),
        ["jobs", ..] => services.driver.read(move |core| caller.check_job(core, &name)).await?,
        ["runs", ..] => {
            let run = super::v1::find_run(services, &name).await?.run;
            caller.check(&run.group)?;
            match parts.method.is_safe() {
                true => Ok(()),
                // Its job may have moved to another group since.
                false => services.driver.read(move |core| caller.check_job(core, &run.job_name)).await?,
            }
        }
        ["leases", ..] => {
            let run_of =
                move |core: &Core| core.run_summary(core.find_claim(name.parse::<AttemptId>().ok()?).ok()?.0);
            services.driver.read(run_of).await?.map_or(Ok(()), |run| caller.check(&run.group))
        }
        _ => Err(caller.outside_its_groups()),
    }
}

fn forbidden(detail: impl Into<String>) -> ApiError {
    ApiError::new(StatusCode::FORBIDDEN, detail)
}
