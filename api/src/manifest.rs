//! Many definitions at once.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use utoipa::{IntoParams, ToSchema};

use crate::alert::AlertRule;
use crate::app::App;
use crate::calendar::Calendar;
use crate::difference::Changes;
use crate::group::Group;
use crate::job::Job;
use crate::resource::Resource;
use crate::run::Reason;

/// Up to 20,000 definitions, each with its name. What is stored and not named here stays as it is.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Manifest {
    /// Groups to create or replace.
    pub groups: Option<Vec<Group>>,
    /// Counted resources to create or replace.
    pub resources: Option<Vec<Resource>>,
    /// Apps to create or replace.
    pub apps: Option<Vec<App>>,
    /// Jobs to create or replace.
    pub jobs: Option<Vec<Job>>,
    /// Alert rules to create or replace.
    pub alerts: Option<Vec<AlertRule>>,
    /// Calendars to create or replace.
    pub calendars: Option<Vec<Calendar>>,
}

/// Whether to store the definitions.
#[derive(Clone, Debug, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct ApplyQuery {
    /// Check them and say what would change, and store nothing. A guest may do that too.
    pub dry_run: Option<bool>,
    /// A name for where the definitions come from, such as a repository. Each is marked with it.
    pub owner: Option<String>,
    /// Delete the definitions that have this `owner` and are not in the manifest.
    pub prune: Option<bool>,
}

/// What a manifest changed, or would change.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Applied {
    /// True if nothing was stored.
    pub dry_run: bool,
    /// The first 100 likely mistakes, and jobs that could never start on the agents and resources that there are.
    #[serde(default)]
    #[schema(inline)]
    pub warnings: Vec<Warning>,
    /// One for each definition.
    #[schema(inline)]
    pub items: Vec<AppliedDefinition>,
}

/// What is probably wrong with a definition.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Warning {
    /// What it defines.
    #[schema(examples("job", "alert", "request"))]
    pub kind: String,
    /// Its name.
    pub name: String,
    /// With the code `likelyMistake`, with `rollout` if a service is restarted all at once, or else why the job could never start.
    pub reason: Reason,
}

/// What became of one definition.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AppliedDefinition {
    /// What it defines.
    #[schema(examples("group", "resource", "app", "job", "alert", "calendar"))]
    pub kind: String,
    /// Its name.
    pub name: String,
    /// What was done to it.
    #[schema(examples("create", "update", "delete", "none"))]
    pub action: String,
    /// How it differs from what was stored.
    pub changes: Changes,
}
