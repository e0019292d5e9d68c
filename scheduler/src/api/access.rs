//! What a caller may do. For one that is limited to groups, a route is closed unless it is listed here.
//!
//! A call is checked when it arrives, and again on the core's thread at the moment when it acts: its body
//! may be slow, or it may wait, and meanwhile its token may be revoked or its job moved.

use axum::extract::{FromRequestParts, Request, State};
use axum::http::{StatusCode, request::Parts};
use axum::middleware::Next;
use axum::response::Response;
use belfry_common::id::{AttemptId, RunId};
use belfry_common::proto::JobSpec;

use super::extract::Name;
use super::logout::logged_out;
use super::stored_logins::Credential;
use super::{ApiError, Reply, Services, Shared};
use crate::core::{Core, LoginId, Naming, RunFilter, Tag};

#[derive(Clone)]
pub struct Caller {
    pub name: String,
    pub admin: bool,
    /// Empty for no limit.
    pub groups: Vec<String>,
    pub kind: CallerKind,
    /// Unless its token is an API token or ElasticJob's.
    pub login: Option<LoginId>,
    /// Of a stored account or an API token.
    pub credential: Option<Credential>,
    /// Set for a caller who is limited to groups.
    pub target: Option<Target>,
}

#[derive(Clone, Copy)]
pub enum CallerKind {
    Account,
    Token,
    SingleSignOn,
}

/// What the path of a call names.
#[derive(Clone)]
pub enum Target {
    Job(String),
    Secret(String),
    Lease(AttemptId),
    RunToRead(RunId),
    /// With its job, which may have moved to another group since the run was made.
    RunToChange(RunId, String),
}

impl CallerKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Account => "account",
            Self::Token => "token",
            Self::SingleSignOn => "sso",
        }
    }
}

impl Services {
    /// Makes a change, if the caller still may.
    pub async fn act<T: Send + 'static>(
        &self,
        caller: &Caller,
        change: impl FnOnce(&mut Core) -> T + Send + 'static,
    ) -> Reply<T> {
        self.act_and_read(caller, change, |_, value| value).await
    }

    /// The same, with a look at what the step made of the change.
    pub async fn act_and_read<T: 'static, U: Send + 'static>(
        &self,
        caller: &Caller,
        change: impl FnOnce(&mut Core) -> T + Send + 'static,
        read: impl FnOnce(&Core, T) -> U + Send + 'static,
    ) -> Reply<U> {
        let caller = caller.clone();
        let change = move |core: &mut Core| caller.confirm(core).map(|()| change(core));
        self.driver.change_and_read(change, |core, value| value.map(|value| read(core, value))).await?
    }

    /// For a call that is about to act outside the core.
    pub async fn confirm(&self, caller: &Caller) -> Reply<()> {
        self.read_as(caller, |_| ()).await
    }

    /// Reads what the call's path names, if the caller still may.
    pub async fn read_as<T: Send + 'static>(
        &self,
        caller: &Caller,
        query: impl FnOnce(&Core) -> T + Send + 'static,
    ) -> Reply<T> {
        let caller = caller.clone();
        self.driver.read(move |core| caller.confirm(core).map(|()| query(core))).await?
    }
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Reply<Self> {
        Ok(parts.extensions.get::<Self>().expect("`authorize` adds it").clone())
    }
}

impl Caller {
    pub fn unlimited(kind: CallerKind, name: String, admin: bool, login: Option<LoginId>) -> Self {
        Self { name, admin, groups: Vec::new(), kind, login, credential: None, target: None }
    }

    /// Whether all that let the call in still holds.
    pub fn confirm(&self, core: &Core) -> Reply<()> {
        if self.login.is_some_and(|login| core.access().has_logged_out(login)) {
            return Err(logged_out());
        }
        if let Some(credential) = &self.credential {
            let now = credential.principal(core)?;
            let keeps_groups = now.groups.is_empty()
                || !self.groups.is_empty() && self.groups.iter().all(|group| now.groups.contains(group));
            if !keeps_groups || self.admin && !now.admin {
                return Err(forbidden(format!(
                    "'{}' has lost a role or a group during this call",
                    self.name
                )));
            }
        }
        let check_run = |id| core.owner_of(id).map_or(Ok(()), |(group, _)| self.check(&group));
        match &self.target {
            None => Ok(()),
            Some(Target::Job(name)) => self.check_job(core, name),
            Some(Target::Secret(name)) => self.check_secret(core, name),
            Some(Target::Lease(id)) => core.find_claim(*id).map_or(Ok(()), |(run, _)| check_run(run)),
            Some(Target::RunToRead(id)) => check_run(*id),
            Some(Target::RunToChange(id, job)) => check_run(*id).and_then(|()| self.check_job(core, job)),
        }
    }

    pub fn naming(&self) -> Naming {
        if self.groups.is_empty() { Naming::AnyJob } else { Naming::OwnGroup }
    }

    pub fn sees(&self, group: &str) -> bool {
        self.groups.is_empty() || self.groups.iter().any(|own| own == group)
    }

    pub fn check(&self, group: &str) -> Reply<()> {
        if self.sees(group) { Ok(()) } else { Err(self.outside_its_groups()) }
    }

    /// Passes if there is no such job.
    pub fn check_job(&self, core: &Core, name: &str) -> Reply<()> {
        core.stored_job(name).map_or(Ok(()), |(job, _)| self.check(&job.spec().group))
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

    /// Puts a job that is about to be stored within the caller's groups.
    pub fn adopt(&self, job: &mut JobSpec) -> Reply<()> {
        job.group = self.group_or_own(std::mem::take(&mut job.group))?;
        job.after.iter_mut().for_each(|upstream| upstream.groups.clone_from(&self.groups));
        Ok(())
    }

    /// Whether the caller may store this job, which it has adopted.
    pub fn check_definition(&self, core: &Core, job: &JobSpec) -> Reply<()> {
        if self.groups.is_empty() {
            return Ok(());
        }
        job.secrets.values().try_for_each(|name| self.check_secret(core, name))?;
        let upstream = job.after.iter().map(|upstream| &upstream.job);
        upstream.chain([&job.name]).try_for_each(|name| self.check_job(core, name))?;
        // A priority that someone else has given the job may stay.
        let stored = core.stored_job(&job.name).map(|(stored, _)| stored.spec());
        let is_kept =
            stored.is_some_and(|stored| stored.group == job.group && job.priority <= stored.priority);
        match self.max_priority(core, &job.group) {
            Some(max) if job.priority > max && !is_kept => Err(forbidden(format!(
                "priority: {} is over the maxPriority of group '{}', which is {max}",
                job.priority, job.group
            ))),
            _ => Ok(()),
        }
    }

    /// The highest that this caller may give a job of the group.
    pub fn max_priority(&self, core: &Core, group: &str) -> Option<i32> {
        core.group(group).ok().filter(|_| !self.groups.is_empty())?.spec.max_priority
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
    let mut caller = Caller::from_request_parts(&mut parts, &()).await?;
    if let Some(login) = caller.login
        && services.driver.has_logged_out(login).await?
    {
        return Err(logged_out());
    }
    let path = parts.uri.path().to_owned();
    let route: Vec<_> = path.strip_prefix("/api/v1/").into_iter().flat_map(|rest| rest.split('/')).collect();
    let is_for_admins = match route[..] {
        ["logout"] => false,
        ["accounts" | "tokens" | "audit", ..] => true,
        _ => !parts.method.is_safe(),
    };
    if is_for_admins && !caller.admin {
        return Err(forbidden(
            "a guest may only read, and not accounts, tokens or the audit trail; log in as an admin",
        ));
    }
    if !caller.groups.is_empty() {
        caller.target = find_target(&services, &caller, &route, &mut parts).await?;
        if caller.target.is_some() {
            services.confirm(&caller).await?;
        }
        parts.extensions.insert(caller);
    }
    Ok(next.run(Request::from_parts(parts, body)).await)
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
        | ["apply" | "audit" | "changes" | "overview" | "retries" | "secrets"]
        | ["dead-letters", ..] => Ok(None),
        ["openapi.json" | "schedule-preview" | "logout"] => Ok(None),
        ["apps" | "agents", ..] if is_safe => Ok(None),
        ["groups", _] if is_safe => caller.check(&name).map(|()| None),
        ["secrets", _] => Ok(Some(Target::Secret(name))),
        ["jobs", ..] => Ok(Some(Target::Job(name))),
        ["leases", ..] => Ok(name.parse().ok().map(Target::Lease)),
        ["runs", ..] => {
            let (id, group, job) = super::v1::find_owner(services, &name).await?;
            caller.check(&group)?;
            Ok(Some(if is_safe { Target::RunToRead(id) } else { Target::RunToChange(id, job) }))
        }
        _ => Err(caller.outside_its_groups()),
    }
}

fn forbidden(detail: impl Into<String>) -> ApiError {
    ApiError::new(StatusCode::FORBIDDEN, detail)
}
