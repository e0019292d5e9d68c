//! Who makes a call, and what that caller may see and change.

use std::collections::BTreeSet;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use belfry_common::app::artifact_digest;
use belfry_common::id::{AttemptId, RunId};
use belfry_common::proto::{AlertRule, AppSpec, JobSpec, Named, PrincipalKind, PrincipalRecord};
use belfry_common::time::now_millis;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::api::error::{ApiError, Reply, forbidden, logged_out, unauthorized};
use crate::core::{Core, LoginId, Naming, RunFilter, Tag};

#[derive(Clone)]
pub struct Caller {
    pub name: String,
    pub admin: bool,
    /// May act on runs without being an admin.
    pub operator: bool,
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
    AppToRead(String),
    AppToChange(String),
    Alert(String),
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
        Self { name, admin, operator: false, groups: Vec::new(), kind, login, credential: None, target: None }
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
            if !keeps_groups || !now.admin && (self.admin || self.operator && !now.operator) {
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
            Some(Target::AppToRead(name)) => self.check_use_of_app(core, name),
            Some(Target::AppToChange(name)) => self.check_app(core, name),
            Some(Target::Alert(name)) => {
                core.alert_rule(name).map_or(Ok(()), |rule| self.check(rule.group()))
            }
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

    /// For a route whose body names what it is about.
    pub fn aimed_at(self, target: Target) -> Self {
        Self { target: (!self.groups.is_empty()).then_some(target), ..self }
    }

    /// An app without a group is there for all.
    pub fn may_use(&self, app: &AppSpec) -> bool {
        app.group.is_empty() || self.sees(&app.group)
    }

    /// Passes if there is no such app.
    fn check_use_of_app(&self, core: &Core, name: &str) -> Reply<()> {
        if core.app_spec(name).is_none_or(|app| self.may_use(app)) {
            Ok(())
        } else {
            Err(self.not_its_app(name))
        }
    }

    /// Whether the caller may change the app. Passes if there is none.
    pub fn check_app(&self, core: &Core, name: &str) -> Reply<()> {
        if core.app_spec(name).is_none_or(|app| self.sees(&app.group)) {
            Ok(())
        } else {
            Err(self.not_its_app(name))
        }
    }

    fn not_its_app(&self, name: &str) -> ApiError {
        forbidden(format!(
            "the app '{name}' is not in a group of '{}': {}",
            self.name,
            self.groups.join(", ")
        ))
    }

    /// Puts an app that is about to be stored within the caller's groups, and checks where its files come from.
    pub fn adopt_app(&self, app: &mut AppSpec, stored: Option<&AppSpec>) -> Reply<()> {
        app.group = self.group_or_own(std::mem::take(&mut app.group))?;
        // An agent reads these with its own rights, outside any sandbox.
        let is_file = Url::parse(&app.url).is_ok_and(|url| url.scheme() == "file");
        let is_new = stored.is_none_or(|stored| stored.url != app.url);
        if !self.groups.is_empty() && is_new && (is_file || artifact_digest(&app.url).is_some()) {
            return Err(forbidden(
                "appURL: only an admin of all groups may name a file of the agents or an earlier upload; deploy the app instead",
            ));
        }
        Ok(())
    }

    /// Puts a rule that is about to be stored within the caller's groups.
    pub fn adopt_rule(&self, rule: &mut AlertRule, stored: Option<&AlertRule>) -> Reply<()> {
        if self.groups.is_empty() {
            return Ok(());
        }
        rule.group = Some(self.group_or_own(rule.group().to_owned())?);
        // Someone else may have stored the password, and it must not follow the rule to another server.
        let Some(stored) = stored else { return Ok(()) };
        let is_kept = |name: &str| rule.props.get(name) == stored.props.get(name);
        if !is_kept("email.host") && is_kept("email.password") && rule.props.contains_key("email.password") {
            return Err(forbidden(
                "props.email.password: may not stay the same when email.host changes; delete the rule and make it anew",
            ));
        }
        Ok(())
    }

    /// A caller with one group need not name it.
    pub fn group_or_own(&self, named: String) -> Reply<String> {
        let group = if let ([only], "") = (&self.groups[..], named.as_str()) { only.clone() } else { named };
        if group.is_empty() && self.groups.len() > 1 {
            return Err(forbidden(format!(
                "group: is required, since '{}' is limited to: {}",
                self.name,
                self.groups.join(", ")
            )));
        }
        self.check(&group).map(|()| group)
    }

    /// Puts a job that is about to be stored within the caller's groups.
    pub fn adopt(&self, job: &mut JobSpec, stored: Option<&JobSpec>) -> Reply<()> {
        job.group = self.group_or_own(std::mem::take(&mut job.group))?;
        for upstream in job.after.iter_mut() {
            // Someone with wider rights may have let it follow another group's job.
            let granted = stored.and_then(|stored| stored.after.iter().find(|own| own.job == upstream.job));
            upstream.groups = match granted.map(|own| &own.groups) {
                _ if self.groups.is_empty() => Vec::new(),
                Some(groups) if groups.is_empty() => Vec::new(),
                groups => {
                    let all = BTreeSet::from_iter(groups.into_iter().flatten().chain(&self.groups));
                    all.into_iter().cloned().collect()
                }
            };
        }
        Ok(())
    }

    /// Whether the caller may store this job, which it has adopted.
    pub fn check_definition(&self, core: &Core, job: &JobSpec) -> Reply<()> {
        if self.groups.is_empty() {
            return Ok(());
        }
        job.secret_names().try_for_each(|name| self.check_secret(core, name))?;
        self.check_use_of_app(core, job.app())?;
        let stored = core.stored_job(&job.name).map(|(stored, _)| stored.spec());
        let is_new =
            |name: &&String| stored.is_none_or(|stored| stored.after.iter().all(|own| own.job != **name));
        let upstream = job.after.iter().map(|upstream| &upstream.job).filter(is_new);
        upstream.chain([&job.name]).try_for_each(|name| self.check_job(core, name))?;
        // Not even one that someone else has given the job may stay, since the caller chooses its command.
        let users = core.group(&job.group).map(|group| group.spec.users).unwrap_or_default();
        if let Some(user) = job.user.as_ref().filter(|user| !users.contains(user)) {
            return Err(forbidden(format!("user: '{user}' is not among the users of group '{}'", job.group)));
        }
        // A priority that someone else has given the job may stay.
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
        forbidden(format!(
            "this takes an admin of another group, or of all; '{}' is limited to the jobs and runs of: {}",
            self.name,
            self.groups.join(", ")
        ))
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
