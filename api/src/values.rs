//! The values that fields hold beyond JSON's own: durations, times, choices and the like.

use std::collections::BTreeMap;
use std::fmt;

use belfry_common::proto::Named;
use belfry_common::resources::memory_to_mb;
use belfry_common::time::{UnixMillis, format_duration_ms, format_time, parse_duration_ms, parse_time};
use serde::de::{DeserializeOwned, Error, Unexpected};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

pub type TextMap = BTreeMap<String, String>;

/// In milliseconds. It is written as `30s`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Duration(pub u64);

/// It is written in RFC 3339.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub UnixMillis);

/// A fraction is rounded up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Megabytes(pub u64);

/// One of an enum's names, in any case.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Choice<T>(pub T);

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum TextOrList {
    Text(String),
    List(Vec<String>),
}

/// A string that no error message and no log line quotes.
#[derive(Clone, Serialize)]
pub struct Confidential(pub String);

impl Serialize for Duration {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&format_duration_ms(self.0))
    }
}

impl<'de> Deserialize<'de> for Duration {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        match Value::deserialize(reader)? {
            Value::String(text) => parse_duration_ms(&text).map(Self).map_err(Error::custom),
            _ => Err(expected(r#"a duration such as "30s""#)),
        }
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&format_time(self.0))
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        parse_time(&String::deserialize(reader)?).map(Self).map_err(Error::custom)
    }
}

impl<'de> Deserialize<'de> for Megabytes {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        memory_to_mb("", f64::deserialize(reader)?).map(Self).map_err(|error| Error::custom(error.problem))
    }
}

impl<T: Named> Serialize for Choice<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.0.name())
    }
}

impl<'de, T: Named> Deserialize<'de> for Choice<T> {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        let chosen = Value::deserialize(reader)?.as_str().and_then(|name| T::from_name(name.trim()));
        chosen.map(Self).ok_or_else(|| match T::ALL {
            [one, other] => expected(&format!("{} or {}", one.name(), other.name())),
            _ => expected(&format!("one of {}", T::choices())),
        })
    }
}

impl<'de> Deserialize<'de> for TextOrList {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        let read = match Value::deserialize(reader)? {
            Value::String(text) => Some(Self::Text(text)),
            Value::Array(items) => items.iter().map(scalar_text).collect::<Option<_>>().map(Self::List),
            _ => None,
        };
        read.ok_or_else(|| expected("a string or an array of strings"))
    }
}

impl<'de> Deserialize<'de> for Confidential {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        String::deserialize(reader).map(Self).map_err(|_| Error::custom("must be a string"))
    }
}

impl fmt::Debug for Confidential {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(belfry_common::secret::MASK)
    }
}

/// Trimmed. Blank text counts as absent.
pub fn trimmed(text: Option<String>) -> Option<String> {
    text.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
}

/// The model has the empty string where the API has null.
pub fn unless_empty(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.to_owned())
}

/// For text that was checked when it was stored.
pub fn stored_json(text: Option<&str>) -> Value {
    text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

/// For a field that tells null (`Some(None)`) from absent (`None`).
pub(crate) fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    reader: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(reader).map(Some)
}

pub(crate) const MAP_OF_OBJECTS: &str = "a map of objects";

/// For a map of objects, which must not be read as text.
pub(crate) fn objects<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    reader: D,
) -> Result<Option<BTreeMap<String, T>>, D::Error> {
    struct Entries<T>(BTreeMap<String, T>);

    impl<'de, T: Deserialize<'de>> serde::de::Visitor<'de> for Entries<T> {
        type Value = Option<BTreeMap<String, T>>;

        fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
            f.write_str("an object")
        }

        fn visit_none<E>(self) -> Result<Self::Value, E> {
            Ok(None)
        }

        fn visit_some<D: Deserializer<'de>>(self, reader: D) -> Result<Self::Value, D::Error> {
            reader.deserialize_newtype_struct(MAP_OF_OBJECTS, self)
        }

        fn visit_newtype_struct<D: Deserializer<'de>>(self, reader: D) -> Result<Self::Value, D::Error> {
            reader.deserialize_map(self)
        }

        fn visit_map<A: serde::de::MapAccess<'de>>(
            mut self,
            mut entries: A,
        ) -> Result<Self::Value, A::Error> {
            while let Some((name, value)) = entries.next_entry()? {
                self.0.insert(name, value);
            }
            Ok(Some(self.0))
        }
    }

    reader.deserialize_option(Entries(BTreeMap::new()))
}

/// For a map of whole numbers. A request's maps are read as text.
pub(crate) fn amounts<'de, D: Deserializer<'de>>(
    reader: D,
) -> Result<Option<BTreeMap<String, u32>>, D::Error> {
    let read = |(name, value): (String, Value)| {
        let amount = scalar_text(&value)
            .and_then(|text| text.parse().ok())
            .filter(|amount: &f64| amount.fract() == 0.0);
        let problem = || {
            Error::custom(format!("the amount of '{name}' must be a whole number; write it as in {{gpu: 1}}"))
        };
        amount.ok_or_else(problem).map(|amount| (name.clone(), amount as u32))
    };
    // As plain JSON, or a name without an amount would be dropped.
    match Value::deserialize(reader)? {
        Value::Null => Ok(None),
        Value::Object(all) => all.into_iter().map(read).collect::<Result<_, _>>().map(Some),
        _ => Err(expected("names with amounts, such as {gpu: 1}")),
    }
}

/// For a field that only replies fill. A request may send anything in it, so that what was read can be sent back.
pub(crate) fn read_only<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(
    reader: D,
) -> Result<T, D::Error> {
    Ok(serde_json::from_value(Value::deserialize(reader)?).unwrap_or_default())
}

pub(crate) fn scalar_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    }
}

fn expected<E: Error>(what: &str) -> E {
    E::invalid_type(Unexpected::Other("another value"), &what)
}
