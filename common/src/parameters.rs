//! A job's typed parameters. A value is stored as JSON text, and reaches a process only as a variable.

use std::collections::{BTreeMap, BTreeSet};

use jiff::civil::Date;
use serde_json::Value;

use crate::invalid::{Invalid, require};
use crate::proto::{ParameterSpec, ParameterType};

pub const VARIABLE_PREFIX: &str = "BELFRY_PARAM_";
const MAX_PARAMETERS: usize = 32;
const MAX_VALUE_BYTES: usize = 4096;

/// By name, each as JSON text.
pub type Values = BTreeMap<String, String>;
pub type Specs = BTreeMap<String, ParameterSpec>;

impl ParameterSpec {
    /// The value in its type. Text is taken for any type, since a command line has nothing else.
    pub fn convert(&self, value: &Value) -> Result<String, String> {
        let text = match value {
            Value::String(text) => text.clone(),
            Value::Number(_) | Value::Bool(_) => value.to_string(),
            _ => return Err("must be a text, a number, true or false".to_owned()),
        };
        if text.len() > MAX_VALUE_BYTES || text.contains('\0') {
            return Err("must have at most 4,096 bytes, and no NUL".to_owned());
        }
        let typed = match self.kind() {
            ParameterType::String => Ok(Value::from(text.as_str())),
            ParameterType::Integer => {
                text.trim().parse::<i64>().map(Value::from).map_err(|_| "a whole number")
            }
            ParameterType::Boolean => match text.trim().to_lowercase().as_str() {
                "true" | "yes" | "on" => Ok(true.into()),
                "false" | "no" | "off" => Ok(false.into()),
                _ => Err("true or false"),
            },
            ParameterType::Date => Date::strptime("%Y-%m-%d", text.trim())
                .map(|date| date.to_string().into())
                .map_err(|_| "a date such as 2027-01-31"),
        };
        let typed = typed.map_err(|wanted| format!("must be {wanted}, not {value}"))?.to_string();
        if !self.choices.is_empty() && !self.choices.contains(&typed) {
            return Err(format!("must be one of {}, not {value}", self.choices.join(", ")));
        }
        Ok(typed)
    }
}

pub fn check_specs(specs: &Specs, has_schedule: bool) -> Result<(), Invalid> {
    require(specs.len() <= MAX_PARAMETERS, "parameters", "is over the limit of 32")?;
    let mut variables = BTreeSet::new();
    for (name, spec) in specs {
        let field = format!("parameters.{name}");
        let is_name = (1..=64).contains(&name.len())
            && name.chars().all(|own| own.is_ascii_alphanumeric() || "_-".contains(own));
        require(is_name, &field, "its name must have 1 to 64 letters, digits, _ or -")?;
        require(
            variables.insert(variable_name(name)),
            &field,
            "would be the same variable as another parameter",
        )?;
        require(
            spec.default.is_some() || !has_schedule,
            &field,
            "needs a default, since scheduled runs are given no value",
        )?;
    }
    Ok(())
}

/// For a submission, which may give only what the job declares.
pub fn check_given(specs: &Specs, given: Values) -> Result<Values, Invalid> {
    if let Some(unknown) = given.keys().find(|name| !specs.contains_key(*name)) {
        let known = Vec::from_iter(specs.keys().map(String::as_str)).join(", ");
        let known = if known.is_empty() { "none" } else { &known };
        return Err(Invalid::new(
            format!("parameters.{unknown}"),
            format!("the job has no such parameter; it has {known}"),
        ));
    }
    complete(specs, given)
}

/// Checks those that the job declares, and adds their defaults. Others pass through to later steps.
pub fn complete(specs: &Specs, mut values: Values) -> Result<Values, Invalid> {
    for (name, spec) in specs {
        let value = match values.get(name) {
            Some(text) => spec.convert(&serde_json::from_str(text).unwrap_or_default()),
            None => spec.default.clone().ok_or("is required".to_owned()),
        };
        values.insert(
            name.clone(),
            value.map_err(|problem| Invalid::new(format!("parameters.{name}"), problem))?,
        );
    }
    Ok(values)
}

pub fn variables(values: &Values) -> impl Iterator<Item = (String, String)> {
    values.iter().map(|(name, json)| {
        (variable_name(name), serde_json::from_str(json).unwrap_or_else(|_| json.clone()))
    })
}

fn variable_name(name: &str) -> String {
    format!("{VARIABLE_PREFIX}{}", name.to_ascii_uppercase().replace('-', "_"))
}
