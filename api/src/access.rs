//! Logging in, accounts, API tokens, stored secrets and the audit trail.

use belfry_common::names;
use belfry_common::proto::{AuditRecord, PrincipalKind, PrincipalRecord, SecretRecord};
use belfry_common::secret::MASK;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use utoipa::{IntoParams, ToSchema};

use crate::difference::Changes;
use crate::page::Page;
use crate::values::{Choice, Confidential, Time, present, read_only, unless_empty};

pub type PrincipalList = Page<Principal>;
pub type SecretList = Page<Secret>;
pub type AuditEntryList = Page<AuditEntry>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Guest,
    Operator,
    Admin,
}

names!(Role { Guest => "guest", Operator => "operator", Admin => "admin" });

type RoleChoice = Choice<Role>;

/// An account's name and password.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Login {
    /// The account's name.
    #[schema(required)]
    pub username: Option<String>,
    /// Its password.
    #[schema(required)]
    pub password: Option<Confidential>,
}

/// The proof of a login.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AccessToken {
    /// Send it with each call as `Authorization: Bearer TOKEN`.
    pub access_token: String,
}

/// Whether users can sign on through an OpenID Connect provider.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SingleSignOn {
    /// True if `oidc_issuer` is set.
    pub enabled: bool,
}

/// The beginning of a sign-on.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct SignOnStart {
    /// Where the provider is to send the browser back to.
    pub redirect_uri: String,
}

/// What the browser needs for a sign-on.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SignOnChallenge {
    /// The provider's page to go to.
    pub url: String,
    /// The provider sends it back, and the browser must check that.
    pub state: String,
    /// The browser keeps it for `/api/v1/sso/finish`.
    pub verifier: String,
}

/// The end of a sign-on.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct SignOnFinish {
    /// What the provider sent back.
    pub code: String,
    /// From `/api/v1/sso/start`.
    pub verifier: String,
    /// The same as at the start.
    pub redirect_uri: String,
}

/// Whom a token stands for.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Caller {
    /// The account, the API token, or `sso:` and the user.
    pub name: String,
    /// A guest may only read.
    #[schema(examples("admin", "guest"))]
    pub role: String,
    /// The groups that it is limited to. Empty for no limit.
    pub groups: Vec<String>,
}

/// A stored account or API token.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Principal {
    /// Its name. A request may leave it out, since the path has it.
    pub name: Option<String>,
    /// A guest, the default, may only read.
    pub role: Option<RoleChoice>,
    /// The groups that it is limited to. Empty for no limit.
    pub groups: Option<Vec<String>>,
    /// When it was made.
    #[serde(default, deserialize_with = "read_only")]
    #[schema(read_only)]
    pub created_at: Option<Time>,
    /// Of an account, with 8 to 1,024 characters. Replies mask it.
    pub password: Option<Confidential>,
    /// When a token stops working.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<Time>)]
    pub expires_at: Option<Option<Time>>,
    /// Only in the reply that creates a token.
    #[serde(default, deserialize_with = "read_only")]
    #[schema(read_only)]
    pub token: Option<String>,
}

/// A value that jobs get in their environment.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Secret {
    /// Its name. A request may leave it out, since the path has it.
    pub name: Option<String>,
    /// Replies mask it. A request that leaves it out keeps the stored one.
    pub value: Option<Confidential>,
    /// Callers who are limited to this group may use it too.
    pub group: Option<String>,
    /// When it was last stored.
    #[serde(default, deserialize_with = "read_only")]
    #[schema(read_only)]
    pub updated_at: Option<Time>,
}

/// Which entries are wanted.
#[derive(Clone, Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct AuditFilter {
    /// Only what this caller did.
    pub actor: Option<String>,
    /// Only changes to this kind of thing, such as `job`.
    pub kind: Option<String>,
    /// Only changes to the thing of this name.
    pub name: Option<String>,
}

/// One change that a caller made.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AuditEntry {
    /// Its id. A later entry has a higher one.
    pub id: String,
    /// When it was made.
    pub at: Time,
    /// Who made it.
    pub actor: String,
    /// What kind of caller that is.
    #[schema(examples("account", "token", "sso"))]
    pub actor_kind: Option<String>,
    /// What was done.
    #[schema(examples("create", "update", "delete", "cancel"))]
    pub action: String,
    /// The kind of thing that was changed.
    #[schema(examples("job", "app", "run"))]
    pub kind: String,
    /// Its name or id.
    pub name: String,
    /// Up to 40 fields, with long values shortened.
    pub changes: Changes,
}

impl Role {
    pub fn of(is_admin: bool, is_operator: bool) -> Self {
        match (is_admin, is_operator) {
            (true, _) => Self::Admin,
            (false, true) => Self::Operator,
            (false, false) => Self::Guest,
        }
    }
}

impl Principal {
    pub fn of(record: &PrincipalRecord) -> Self {
        let is_account = record.kind() == PrincipalKind::Account;
        Self {
            name: Some(record.name.clone()),
            role: Some(Choice(Role::of(record.admin, record.operator))),
            groups: Some(record.groups.clone()),
            created_at: Some(Time(record.created_at)),
            password: is_account.then(|| Confidential(MASK.to_owned())),
            expires_at: (!is_account).then_some(record.expires_at.map(Time)),
            token: None,
        }
    }
}

impl Secret {
    pub fn of(record: &SecretRecord) -> Self {
        Self {
            name: Some(record.name.clone()),
            value: Some(Confidential(MASK.to_owned())),
            group: unless_empty(&record.group),
            updated_at: Some(Time(record.updated_at)),
        }
    }
}

impl AuditEntry {
    pub fn of(record: &AuditRecord) -> Self {
        Self {
            id: format!("{:014x}", record.id),
            at: Time(record.at),
            actor: record.actor.clone(),
            actor_kind: unless_empty(&record.actor_kind),
            action: record.action.clone(),
            kind: record.kind.clone(),
            name: record.name.clone(),
            changes: serde_json::from_str(&record.changes).unwrap_or_default(),
        }
    }
}
