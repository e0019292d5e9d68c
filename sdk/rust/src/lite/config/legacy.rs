//! A job's settings as the JSON of Elastic-Job 2.

use belfry_common::job::SCRIPT_PROP;
use serde_json::{Map, Value, json};

use super::JobConfig;
use crate::lite::{Error, Result};

const STREAMING_PROP: &str = "streaming.process";

pub(super) type Fields = Map<String, Value>;

pub(super) fn recognise(text: &str) -> Option<Fields> {
    serde_json::from_str(text).ok().filter(|fields: &Fields| fields.contains_key("jobType"))
}

pub(super) fn read(fields: &Fields) -> std::result::Result<JobConfig, String> {
    let mut config: JobConfig =
        serde_json::from_value(fields.clone().into()).map_err(|error| error.to_string())?;
    for (key, prop) in [("scriptCommandLine", SCRIPT_PROP), ("streamingProcess", STREAMING_PROP)] {
        let text =
            fields.get(key).map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned));
        config.props.extend(text.map(|text| (prop.to_owned(), text)));
    }
    Ok(config)
}

/// Changes the fields that are there, and refuses a change that they cannot hold.
pub(super) fn write(stored: &Fields, config: &JobConfig) -> Result<String> {
    let (mut fields, mut wanted) = (stored.clone(), json!(config));
    let streams = config.props.get(STREAMING_PROP).map(|flag| flag.eq_ignore_ascii_case("true"));
    wanted["scriptCommandLine"] = json!(config.props.get(SCRIPT_PROP));
    wanted["streamingProcess"] = json!(streams);
    for (key, value) in fields.iter_mut().filter(|(key, _)| !wanted[key].is_null()) {
        value.clone_from(&wanted[key]);
    }
    let (kept, wanted) = (json!(read(&fields).map_err(Error::Invalid)?), json!(config));
    let keys = [&kept, &wanted].into_iter().filter_map(Value::as_object).flat_map(Map::keys);
    match keys.into_iter().find(|key| kept[key] != wanted[key]) {
        Some(key) => Err(Error::invalid(key, "cannot be changed like this in a job of Elastic-Job 2")),
        None => Ok(Value::from(fields).to_string()),
    }
}
