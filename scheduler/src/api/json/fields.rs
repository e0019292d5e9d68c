//! Taking typed fields out of a JSON object, with errors that name the field.

use std::collections::BTreeMap;

use belfry_common::invalid::Invalid;
use belfry_common::proto::Named;
use belfry_common::resources::{cpu_to_milli, memory_to_mb};
use belfry_common::schedule::{Edge, parse_time_or_date};
use belfry_common::time::{UnixMillis, parse_duration_ms, parse_time};
use serde_json::{Map, Value};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// Exact types, and no unknown field.
    V1,
    /// Numbers and booleans may be text, and unknown fields are ignored.
    ElasticJob,
    /// Everything is text, and no parameter is unknown.
    Query,
}

#[derive(Clone)]
pub struct Fields {
    map: Map<String, Value>,
    dialect: Dialect,
    /// The path to this object, such as `retry.`.
    prefix: String,
    asked_for: Vec<&'static str>,
}

type Field<T> = Result<Option<T>, Invalid>;

impl Fields {
    pub fn of(value: Value, dialect: Dialect) -> Result<Self, Invalid> {
        match value {
            Value::Object(map) => Ok(Self { map, dialect, prefix: String::new(), asked_for: Vec::new() }),
            _ => Err(Invalid::new("the request body", "must be a JSON object")),
        }
    }

    pub fn is_given(&self, name: &str) -> bool {
        self.map.get(name).is_some_and(|value| !value.is_null() && value != "")
    }

    /// Whether it was sent, even as null.
    pub fn has(&self, name: &str) -> bool {
        self.map.contains_key(name)
    }

    /// Null counts as absent.
    pub fn raw(&mut self, name: &'static str) -> Option<Value> {
        self.asked_for.push(name);
        self.map.shift_remove(name).filter(|value| !value.is_null())
    }

    pub fn text(&mut self, name: &'static str) -> Field<String> {
        let lenient = self.dialect != Dialect::V1;
        self.convert(
            name,
            "a string",
            |value| if lenient || value.is_string() { scalar_text(value) } else { None },
        )
    }

    /// Trimmed; blank counts as absent.
    pub fn word(&mut self, name: &'static str) -> Field<String> {
        Ok(self.text(name)?.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty()))
    }

    pub fn number(&mut self, name: &'static str) -> Field<f64> {
        let dialect = self.dialect;
        self.convert(name, "a number", |value| as_number(value, dialect))
    }

    pub fn integer(&mut self, name: &'static str) -> Field<i64> {
        let dialect = self.dialect;
        let whole = |number: &f64| number.fract() == 0.0;
        self.convert(name, "a whole number", |value| {
            as_number(value, dialect).filter(whole).map(|number| number as i64)
        })
    }

    pub fn count(&mut self, name: &'static str) -> Field<u32> {
        let narrow =
            |value| u32::try_from(value).map_err(|_| format!("must be from 0 to {}, not {value}", u32::MAX));
        let value = self.integer(name)?;
        value.map(narrow).transpose().map_err(|problem| self.invalid(name, problem))
    }

    pub fn flag(&mut self, name: &'static str) -> Field<bool> {
        let lenient = self.dialect != Dialect::V1;
        self.convert(name, "true or false", |value| match value {
            Value::String(text) if lenient => text.trim().to_ascii_lowercase().parse().ok(),
            other => other.as_bool(),
        })
    }

    pub fn cpu_milli(&mut self) -> Field<u64> {
        self.number("cpuCount")?.map(|cpus| cpu_to_milli("cpuCount", cpus)).transpose()
    }

    pub fn memory_mb(&mut self) -> Field<u64> {
        self.number("memoryMB")?.map(|megabytes| memory_to_mb("memoryMB", megabytes)).transpose()
    }

    pub fn duration_ms(&mut self, name: &'static str) -> Field<u64> {
        let text =
            self.convert(name, "a duration such as \"30s\"", |value| value.as_str().map(str::to_owned))?;
        text.map(|text| parse_duration_ms(&text)).transpose().map_err(|problem| self.invalid(name, problem))
    }

    pub fn time(&mut self, name: &'static str) -> Field<UnixMillis> {
        self.parsed(name, parse_time)
    }

    /// A time, or a date in this zone.
    pub fn time_or_date(&mut self, name: &'static str, zone: &str, edge: Edge) -> Field<UnixMillis> {
        self.parsed(name, |text| parse_time_or_date(text, zone, edge))
    }

    pub fn parsed<T>(
        &mut self,
        name: &'static str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Field<T> {
        self.text(name)?.map(|text| parse(&text)).transpose().map_err(|problem| self.invalid(name, problem))
    }

    /// An array, or one item that stands for an array of one.
    pub fn list<T>(
        &mut self,
        name: &'static str,
        mut read: impl FnMut(Value) -> Result<T, String>,
    ) -> Result<Vec<T>, Invalid> {
        let items = match self.raw(name) {
            Some(Value::Array(items)) => items,
            one => Vec::from_iter(one),
        };
        let item =
            |(index, item)| read(item).map_err(|problem| self.invalid(&format!("{name}[{index}]"), problem));
        items.into_iter().enumerate().map(item).collect()
    }

    pub fn texts(&mut self, name: &'static str) -> Result<Vec<String>, Invalid> {
        self.list(name, |item| item.as_str().map(str::to_owned).ok_or_else(|| "must be a string".to_owned()))
    }

    pub fn ignore(&mut self, read_only: &[&'static str]) {
        read_only.iter().for_each(|name| drop(self.raw(name)));
    }

    pub fn named<T: Named>(&mut self, name: &'static str) -> Field<T> {
        self.convert(name, &format!("one of {}", T::choices()), |value| T::from_name(value.as_str()?.trim()))
    }

    /// For a field with two values: whether it is `yes`.
    pub fn either(&mut self, name: &'static str, no: &str, yes: &str) -> Field<bool> {
        let position =
            |text: &str| [no, yes].iter().position(|choice| choice.eq_ignore_ascii_case(text.trim()));
        self.convert(name, &format!("{no} or {yes}"), |value| Some(position(value.as_str()?)? == 1))
    }

    /// A string, or an array of them.
    pub fn text_or_list<T>(
        &mut self,
        name: &'static str,
        text: fn(String) -> T,
        list: fn(Vec<String>) -> T,
    ) -> Field<T> {
        self.convert(name, "a string or an array of strings", |value| match value {
            Value::String(string) => Some(text(string.clone())),
            Value::Array(items) => items.iter().map(scalar_text).collect::<Option<_>>().map(list),
            _ => None,
        })
    }

    /// Numbers and booleans become strings, and nulls are left out.
    pub fn text_map(&mut self, name: &'static str) -> Result<BTreeMap<String, String>, Invalid> {
        let Some(inner) = self.object(name)? else { return Ok(BTreeMap::new()) };
        let entry = |(key, value): (&String, &Value)| {
            Ok((key.clone(), scalar_text(value).ok_or_else(|| inner.invalid(key, "must be a string"))?))
        };
        inner.map.iter().filter(|(_, value)| !value.is_null()).map(entry).collect()
    }

    pub fn object(&mut self, name: &'static str) -> Field<Self> {
        let map = self.convert(name, "an object", |value| value.as_object().cloned())?;
        Ok(map.map(|map| Self {
            map,
            dialect: self.dialect,
            prefix: format!("{}{name}.", self.prefix),
            asked_for: Vec::new(),
        }))
    }

    /// Refuses a field that nothing asked for, unless the dialect ignores those.
    pub fn finish(&self) -> Result<(), Invalid> {
        let Some(unknown) = self.map.keys().next().filter(|_| self.dialect != Dialect::ElasticJob) else {
            return Ok(());
        };
        let likeness = |name: &str| strsim::jaro_winkler(&name.to_lowercase(), &unknown.to_lowercase());
        let hint = match self.asked_for.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
            Some(name) if likeness(name) > 0.85 => format!("did you mean {name}?"),
            _ => "leave it out".to_owned(),
        };
        Err(self.invalid(unknown, format!("is not a known field; {hint}")))
    }

    #[cfg(test)]
    pub fn names_asked_for(&self) -> &[&'static str] {
        &self.asked_for
    }

    pub fn invalid(&self, name: &str, problem: impl Into<String>) -> Invalid {
        Invalid::new(format!("{}{name}", self.prefix), problem)
    }

    fn convert<T>(
        &mut self,
        name: &'static str,
        expected: &str,
        convert: impl FnOnce(&Value) -> Option<T>,
    ) -> Field<T> {
        let Some(value) = self.raw(name) else { return Ok(None) };
        let shown = || value.to_string().chars().take(60).collect::<String>();
        convert(&value)
            .map(Some)
            .ok_or_else(|| self.invalid(name, format!("must be {expected}, not {}", shown())))
    }
}

fn as_number(value: &Value, dialect: Dialect) -> Option<f64> {
    match value {
        Value::String(text) if dialect != Dialect::V1 => {
            text.trim().parse().ok().filter(|number: &f64| number.is_finite())
        }
        other => other.as_f64(),
    }
}

fn scalar_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    }
}
