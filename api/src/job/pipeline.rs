//! A job's `parameters`, `waitFor`, `approval` and `hook`.

use std::collections::BTreeMap;

use belfry_common::invalid::Invalid;
use belfry_common::parameters::{Specs, Values};
use belfry_common::proto::{self, ParameterSpec, ParameterType};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use crate::values::{Choice, Duration, stored_json};

type TypeChoice = Choice<ParameterType>;

/// A value that a run can be given.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Parameter {
    /// What it holds. The default is `string`.
    #[serde(rename = "type")]
    #[schema(inline)]
    pub kind: Option<TypeChoice>,
    /// The only values that it may have.
    #[serde(rename = "enum")]
    pub choices: Option<Vec<Value>>,
    /// Its value if none is given. Without one, it is required.
    pub default: Option<Value>,
    /// A note for people, shown in the form.
    pub description: Option<String>,
}

/// A check that must pass before each shard's command starts.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct WaitFor {
    /// A shell line that exits with 0 once the shard may start. It runs as the job's command would.
    pub command: String,
    /// The time between checks, in which the shard holds no capacity. The default is 1m.
    pub every: Option<Duration>,
    /// How long after its first check a shard that still waits fails. The default is 24h.
    pub timeout: Option<Duration>,
}

/// Each run waits until an operator or an admin approves it.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ApprovalPolicy {
    /// How long a run may wait before it fails. There is no limit by default.
    pub timeout: Option<Duration>,
}

/// Lets a signed call of `/api/v1/hooks/JOB` start a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Hook {
    /// The name of the stored secret with which the calls are signed.
    pub secret: String,
}

impl Parameter {
    pub(super) fn of(spec: ParameterSpec) -> Self {
        let choices = Vec::from_iter(spec.choices.iter().map(|text| stored_json(Some(text))));
        Self {
            kind: Some(Choice(spec.kind())),
            choices: (!choices.is_empty()).then_some(choices),
            default: spec.default.map(|text| stored_json(Some(&text))),
            description: spec.description,
        }
    }
}

pub(super) fn read_parameters(parameters: BTreeMap<String, Parameter>) -> Result<Specs, Invalid> {
    let mut specs = Specs::new();
    for (name, Parameter { kind, choices, default, description }) in parameters {
        let mut spec = ParameterSpec {
            kind: kind.map_or(0, |Choice(kind)| kind.into()),
            description,
            ..Default::default()
        };
        let convert = |spec: &ParameterSpec, field: &str, value: &Value| {
            spec.convert(value).map_err(|problem| Invalid::new(format!("parameters.{name}.{field}"), problem))
        };
        spec.choices =
            choices.iter().flatten().map(|value| convert(&spec, "enum", value)).collect::<Result<_, _>>()?;
        spec.default = default.map(|value| convert(&spec, "default", &value)).transpose()?;
        specs.insert(name, spec);
    }
    Ok(specs)
}

/// As a request gives them, before they are checked against their job.
pub fn parameter_values(given: Option<BTreeMap<String, Value>>) -> Values {
    given
        .into_iter()
        .flatten()
        .filter(|(_, value)| !value.is_null())
        .map(|(name, value)| (name, value.to_string()))
        .collect()
}

impl WaitFor {
    pub(super) fn of(proto::WaitFor { command, every_ms, timeout_ms }: proto::WaitFor) -> Self {
        Self { command, every: every_ms.map(Duration), timeout: timeout_ms.map(Duration) }
    }

    pub(super) fn into_spec(self) -> proto::WaitFor {
        proto::WaitFor {
            command: self.command,
            every_ms: self.every.map(|own| own.0),
            timeout_ms: self.timeout.map(|own| own.0),
        }
    }
}
