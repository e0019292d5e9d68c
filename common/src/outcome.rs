//! The JSON object in which an attempt tells its result.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::invalid::{Invalid, check_process_text, require};
use crate::proto::{Child, Children, Outcome, Progress, Reason, ReasonCode, shorten};
use crate::time::{parse_duration_ms, parse_time};

/// Of the whole object.
pub const MAX_OUTCOME_BYTES: usize = 4 << 20;
const MAX_VALUE_BYTES: usize = 256 << 10;
const MAX_MESSAGE_BYTES: usize = 2500;
const MAX_CHILDREN: usize = 1000;
const MAX_PROGRESS_BYTES: usize = 200;

/// An object's values as they were written, so that a saved state comes back digit for digit.
pub struct RawFields(pub BTreeMap<String, Box<RawValue>>);

impl RawFields {
    pub fn parse(what: &str, text: &str) -> Result<Self, Invalid> {
        let fields = serde_json::from_str(text);
        fields.map(Self).map_err(|error| Invalid::new(what, format!("must be one JSON object ({error})")))
    }

    /// Takes the keys of a result, and leaves any others.
    pub fn take_outcome(&mut self) -> Result<Outcome, Invalid> {
        let outcome = Outcome {
            message: self.text("message", Ok)?.map(shorten_message),
            error: self.text("error", Ok)?.map(shorten_message),
            output: self.json("output")?,
            state: self.json("state")?,
            state_version: self.take("stateVersion")?,
            sleep_ms: self.text("sleep", |text| parse_duration_ms(&text))?,
            wake_at: self.text("wakeAt", |text| parse_time(&text))?,
            spawn: self.present("spawn").map(|list| read_children(&list)).transpose()?,
        };
        require(
            outcome.sleep_ms.is_none() || outcome.wake_at.is_none(),
            "wakeAt",
            "give sleep or wakeAt, not both",
        )?;
        require(outcome.state_version.is_none() || outcome.state.is_some(), "stateVersion", "needs a state")?;
        Ok(outcome)
    }

    pub fn take<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>, Invalid> {
        let value = self.present(name).map(|raw| serde_json::from_str(raw.get()));
        value.transpose().map_err(|error| Invalid::new(name, error.to_string()))
    }

    fn present(&mut self, name: &str) -> Option<Box<RawValue>> {
        self.0.remove(name).filter(|value| value.get() != "null")
    }

    fn text<T>(
        &mut self,
        name: &str,
        read: impl FnOnce(String) -> Result<T, String>,
    ) -> Result<Option<T>, Invalid> {
        let text =
            |raw: Box<RawValue>| serde_json::from_str(raw.get()).map_err(|_| "must be a string".to_owned());
        self.present(name)
            .map(|raw| text(raw).and_then(read))
            .transpose()
            .map_err(|why| Invalid::new(name, why))
    }

    fn json(&mut self, name: &str) -> Result<Option<String>, Invalid> {
        self.0.remove(name).map(|raw| check_json(name, raw.get()).map(|()| raw.get().to_owned())).transpose()
    }

    fn refuse_others(&self, known: &str) -> Result<(), Invalid> {
        self.0.keys().next().map_or(Ok(()), |key| Err(Invalid::new(key, format!("is not one of {known}"))))
    }
}

impl Outcome {
    /// Reads a result file. An empty one says nothing.
    pub fn parse(text: &str) -> Result<Self, Invalid> {
        require(text.len() <= MAX_OUTCOME_BYTES, "the result", "is over the limit of 4 MiB")?;
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut fields = RawFields::parse("the result", text)?;
        let outcome = fields.take_outcome()?;
        fields.refuse_others("message, error, output, state, stateVersion, sleep, wakeAt and spawn")?;
        Ok(outcome)
    }

    /// The reason for an attempt that says that it failed.
    pub fn as_failure(&self) -> Reason {
        let said = self.message.as_ref().or(self.error.as_ref());
        ReasonCode::Reported
            .because(said.map_or("was reported as failed".to_owned(), |said| format!("failed: {said}")))
    }

    /// Whether the shard is to be blocked and then run again.
    pub fn waits(&self) -> bool {
        self.sleep_ms.is_some() || self.wake_at.is_some() || self.spawn.is_some()
    }
}

impl Progress {
    pub fn new(percent: f64, text: &str) -> Self {
        Self {
            percent: percent.clamp(0.0, 100.0) as u32,
            text: shorten(text.trim().to_owned(), MAX_PROGRESS_BYTES),
        }
    }
}

/// Checks a state or an output.
pub fn check_json(field: &str, text: &str) -> Result<(), Invalid> {
    require(text.len() <= MAX_VALUE_BYTES, field, "is over the limit of 256 KiB")?;
    serde_json::from_str::<Value>(text).map(drop).map_err(|error| Invalid::new(field, error.to_string()))
}

/// A message that is too long is cut, since refusing it would lose the result.
pub fn shorten_message(text: String) -> String {
    shorten(text, MAX_MESSAGE_BYTES)
}

fn read_children(list: &RawValue) -> Result<Children, Invalid> {
    let objects: Vec<_> = serde_json::from_str(list.get()).map_err(|_| {
        Invalid::new("spawn", r#"must be an array such as [{"job": "resize", "parameter": "a"}]"#)
    })?;
    require(objects.len() <= MAX_CHILDREN, "spawn", "is over the limit of 1,000 children")?;
    let child = |mut fields: RawFields| {
        let job = fields.text("job", Ok)?.ok_or_else(|| Invalid::new("job", "is required"))?;
        let child = Child { job, parameter: fields.text("parameter", Ok)?, state: fields.json("state")? };
        check_process_text("parameter", child.parameter())?;
        fields.refuse_others("job, parameter and state").map(|()| child)
    };
    let items = objects.into_iter().enumerate().map(|(index, object)| {
        child(RawFields(object)).map_err(|error| error.within(&format!("spawn[{index}]")))
    });
    Ok(Children { items: items.collect::<Result<_, _>>()? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_state_is_kept_as_it_was_written() {
        let text =
            "{\"state\": {\"n\": 123456789012345678901234567890}, \"sleep\": \"2s\", \"spawn\": null}\r\n";
        let outcome = Outcome::parse(text).unwrap();
        assert_eq!(outcome.state(), r#"{"n": 123456789012345678901234567890}"#);
        assert_eq!((outcome.sleep_ms, outcome.spawn), (Some(2000), None));
    }

    #[test]
    fn a_mistake_is_named() {
        let large = format!(r#"{{"output": "{}"}}"#, "x".repeat(MAX_VALUE_BYTES));
        let deep = format!(r#"{{"state": {}{}}}"#, "[".repeat(200), "]".repeat(200));
        for (text, field) in [
            ("[1]", "the result"),
            (r#"{"sleep": 5}"#, "sleep"),
            (r#"{"sleep": "1s", "wakeAt": "2027-01-01T00:00:00Z"}"#, "wakeAt"),
            (r#"{"slep": "1s"}"#, "slep"),
            (r#"{"stateVersion": 2}"#, "stateVersion"),
            (r#"{"spawn": [{"job": "a"}, {"name": "b"}]}"#, "spawn[1].job"),
            (&large, "output"),
            (&deep, "state"),
        ] {
            assert_eq!(Outcome::parse(text).unwrap_err().field, field);
        }
    }
}
