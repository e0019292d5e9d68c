//! Who makes a call, and what that caller may see and change.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use belfry_common::id::{AttemptId, RunId};
use belfry_common::proto::{JobSpec, Named, PrincipalKind, PrincipalRecord};
use belfry_common::time::now_millis;
use serde::{Deserialize, Serialize};

use crate::api::error::{ApiError, Reply, forbidden, logged_out, unauthorized};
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
            Some(Target::Lease(id)) => {
                core.find_consumer_lease(*id).map_or(Ok(()), |(run, _)| check_run(run))
            }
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
        for upstream in job.after.iter_mut() {
            upstream.groups.clone_from(&self.groups);
        }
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
        // Not even one that someone else has given the job may stay, since the caller chooses its command.
        let users = core.group(&job.group).map(|group| group.spec.users).unwrap_or_default();
        if let Some(user) = job.user.as_ref().filter(|user| !users.contains(user)) {
            return Err(forbidden(format!("user: '{user}' is not among the users of group '{}'", job.group)));
        }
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

    pub fn outside_its_groups(&self) -> ApiError {
        forbidden(format!("'{}' is limited to the jobs and runs of: {}", self.name, self.groups.join(", ")))
    }
}

/// What a token says of its holder.
#[derive(Clone, Serialize, Deserialize)]
pub struct Credential {
    pub sub: String,
    pub kind: String,
    pub stamp: u64,
    pub exp: u64,
    #[serde(default)]
    pub jti: String,
    /// `None` for an API token.
    #[serde(skip)]
    pub login: Option<LoginId>,
}

impl Credential {
    /// The account or token as it is now.
    pub fn principal<'a>(&self, core: &'a Core) -> Reply<&'a PrincipalRecord> {
        let found = PrincipalKind::from_name(&self.kind)
            .and_then(|kind| core.access().principal(kind, &self.sub).ok());
        let is_valid = |record: &&PrincipalRecord| {
            record.stamp == self.stamp && record.expires_at.is_none_or(|end| end > now_millis())
        };
        found.filter(is_valid).ok_or_else(|| unauthorized("the token has been revoked or has expired"))
    }
}
