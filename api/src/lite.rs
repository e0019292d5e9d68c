//! The requests and plain replies of `/api/v1/lite`. The replies that hold the SDK's types are beside their routes.

use belfry_common::names;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::values::Choice;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    Trigger,
    Disable,
    Enable,
    Shutdown,
    Remove,
}

names!(Verb { Trigger => "trigger", Disable => "disable", Enable => "enable", Shutdown => "shutdown", Remove => "remove" });

type VerbChoice = Choice<Verb>;

/// The ZooKeeper namespaces that have Lite jobs.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct LiteNamespaces {
    /// True if `lite_zk_servers` is set.
    pub enabled: bool,
    /// Their names.
    pub namespaces: Vec<String>,
}

/// Something to do to a Lite job, to a server, or to a job on one server.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct LiteAction {
    /// What to do.
    pub action: VerbChoice,
    /// Without it, all jobs of the server.
    pub job: Option<String>,
    /// The server's address. Without it, all servers of the job.
    pub server: Option<String>,
    /// Only this item of the job.
    pub item: Option<u32>,
}

/// All of a Lite job's nodes.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct LiteDump {
    /// One node on each line, without secrets and addresses.
    pub dump: String,
}
