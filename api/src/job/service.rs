//! A job's `healthCheck` and `update`.

use belfry_common::invalid::{Invalid, require};
use belfry_common::proto;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use crate::values::{Duration, TextOrList, trimmed};

/// How the agent tells whether a replica is healthy. Give one of `http`, `tcp` and `command`.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct HealthCheck {
    /// A path, such as `/healthz`. A GET of it must be answered with a status from 200 to 399.
    pub http: Option<String>,
    /// `true`, or the name of a port. A connection to it must be accepted.
    pub tcp: Option<Value>,
    /// A command that must exit with 0. It runs beside the replica's process, in its sandbox or container.
    pub command: Option<TextOrList>,
    /// Which of the job's `ports` is checked. The default is the first.
    pub port: Option<String>,
    /// The time between checks. The default is 5s.
    pub every: Option<Duration>,
    /// How long a check may take. The default is 2s.
    pub timeout: Option<Duration>,
    /// After this many failed checks in a row the replica is restarted. The default is 3.
    #[schema(minimum = 1)]
    pub failures: Option<u32>,
    /// For this long after its start, failed checks do not count until one has passed. The default is 5s.
    pub start_period: Option<Duration>,
}

/// How a change reaches a service's replicas, or a job's shards.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct UpdatePolicy {
    /// How many replicas an update or a drain may take down. With 0, each replacement starts first. The default is 1.
    pub max_unavailable: Option<u32>,
    /// How many shards take a new version until it is promoted or rolled back. The default is 0.
    pub canary: Option<u32>,
    /// Whether the old version comes back when a replica of the new one misses the `deadline`. The default is true.
    pub rollback: Option<bool>,
    /// How long each new replica has to become healthy. The default is 5m.
    pub deadline: Option<Duration>,
    /// How long a new replica must stay healthy before the next is replaced. The default is 1s, or 5s without a `healthCheck`.
    pub min_healthy: Option<Duration>,
    /// The time between a replica's leaving the endpoints and its SIGTERM. The default is 5s, or 0s without `ports`.
    pub stop_delay: Option<Duration>,
}

impl HealthCheck {
    pub(super) fn of(spec: proto::HealthCheck) -> Self {
        let list = (!spec.argv.is_empty()).then_some(TextOrList::List(spec.argv));
        Self {
            http: spec.http,
            tcp: spec.tcp.map(|port| if port.is_empty() { true.into() } else { port.into() }),
            command: spec.shell.map(TextOrList::Text).or(list),
            port: spec.port,
            every: spec.every_ms.map(Duration),
            timeout: spec.timeout_ms.map(Duration),
            failures: spec.failures,
            start_period: spec.start_period_ms.map(Duration),
        }
    }

    pub(super) fn into_spec(self) -> Result<proto::HealthCheck, Invalid> {
        let tcp = match self.tcp {
            None | Some(Value::Bool(false)) => None,
            Some(Value::Bool(true)) => Some(String::new()),
            Some(Value::String(port)) if ["true", "yes"].contains(&port.as_str()) => Some(String::new()),
            Some(Value::String(port)) => Some(port.trim().to_owned()),
            Some(_) => {
                return Err(Invalid::new("healthCheck.tcp", "must be true, or one of the names in ports"));
            }
        };
        let (shell, argv) = match self.command {
            Some(TextOrList::Text(line)) => (Some(line), Vec::new()),
            Some(TextOrList::List(words)) => {
                require(!words.is_empty(), "healthCheck.command", "must begin with the program to run")?;
                (None, words)
            }
            None => (None, Vec::new()),
        };
        Ok(proto::HealthCheck {
            http: trimmed(self.http),
            tcp,
            shell,
            argv,
            port: trimmed(self.port),
            every_ms: self.every.map(|own| own.0),
            timeout_ms: self.timeout.map(|own| own.0),
            failures: self.failures,
            start_period_ms: self.start_period.map(|own| own.0),
        })
    }
}

impl UpdatePolicy {
    pub(super) fn of(spec: proto::UpdatePolicy) -> Self {
        Self {
            max_unavailable: spec.max_unavailable,
            canary: spec.canary,
            rollback: spec.rollback,
            deadline: spec.deadline_ms.map(Duration),
            min_healthy: spec.min_healthy_ms.map(Duration),
            stop_delay: spec.stop_delay_ms.map(Duration),
        }
    }

    pub(super) fn into_spec(self) -> proto::UpdatePolicy {
        proto::UpdatePolicy {
            max_unavailable: self.max_unavailable,
            canary: self.canary,
            rollback: self.rollback,
            deadline_ms: self.deadline.map(|own| own.0),
            min_healthy_ms: self.min_healthy.map(|own| own.0),
            stop_delay_ms: self.stop_delay.map(|own| own.0),
        }
    }
}
