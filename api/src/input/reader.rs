//! A serde `Deserializer` over a JSON value that applies a dialect's rules.
//!
//! Each error is completed on its way out: first with the value that was wrong, then with the path to it.

use std::cell::Cell;
use std::fmt::{self, Display};
use std::marker::PhantomData;

use belfry_common::invalid::Invalid;
use serde::de::value::StrDeserializer;
use serde::de::{
    self, DeserializeOwned, DeserializeSeed, Deserializer, Expected, MapAccess, SeqAccess, Unexpected,
    Visitor,
};
use serde_json::{Map, Value};

use super::{Dialect, unknown_field};
use crate::values::{MAP_OF_OBJECTS, scalar_text};

const SHOWN_CHARACTERS: usize = 60;

type Names = &'static [&'static str];

#[derive(Debug)]
enum Error {
    /// What the value at hand should have been.
    Expected(String),
    /// The path is relative to the value at hand, such as `.delay` or `[0].job`, and empty for the value itself.
    At { path: String, problem: String },
}

/// Gives the names of `T`'s fields too.
pub fn read_known_fields<T: DeserializeOwned>(
    fields: &Map<String, Value>,
    dialect: Dialect,
) -> Result<(T, Names), Invalid> {
    let names = Cell::new(&[][..]);
    let request = T::deserialize(KnownFields { fields, dialect, names: &names })?;
    Ok((request, names.get()))
}

pub fn read_field<T: DeserializeOwned>(name: &str, value: &Value, dialect: Dialect) -> Result<T, Invalid> {
    Ok(Reader { value, dialect }.read_at(PhantomData, format_args!(".{name}"))?)
}

impl de::Error for Error {
    fn custom<T: Display>(problem: T) -> Self {
        Self::At { path: String::new(), problem: problem.to_string() }
    }

    fn invalid_type(_: Unexpected, expected: &dyn Expected) -> Self {
        // A derived visitor names its Rust type.
        let expected = expected.to_string();
        Self::Expected(if expected.starts_with("struct ") { "an object".to_owned() } else { expected })
    }

    fn missing_field(name: &'static str) -> Self {
        Self::At { path: format!(".{name}"), problem: "is required".to_owned() }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Expected(expected) => write!(f, "must be {expected}"),
            Self::At { problem, .. } => f.write_str(problem),
        }
    }
}

impl std::error::Error for Error {}

impl From<Error> for Invalid {
    fn from(error: Error) -> Self {
        let field = match &error {
            Error::At { path, .. } if let Some(field) = path.strip_prefix('.') => field,
            _ => "the request body",
        };
        Self::new(field, error.to_string())
    }
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    value: &'a Value,
    dialect: Dialect,
}

impl<'a> Reader<'a> {
    /// `place` is where the value is in its object or array.
    fn read_at<S: DeserializeSeed<'a>>(self, seed: S, place: fmt::Arguments) -> Result<S::Value, Error> {
        seed.deserialize(self).map_err(|error| self.locate(error, place))
    }

    fn locate(self, error: Error, place: fmt::Arguments) -> Error {
        let (path, problem) = match error {
            Error::At { path, problem } => (path, problem),
            Error::Expected(_) if self.value.is_null() => (String::new(), "is required".to_owned()),
            Error::Expected(expected) => {
                let shown: String = self.value.to_string().chars().take(SHOWN_CHARACTERS).collect();
                (String::new(), format!("must be {expected}, not {shown}"))
            }
        };
        Error::At { path: format!("{place}{path}"), problem }
    }

    fn number(self) -> Option<f64> {
        match self.value {
            Value::String(text) if self.dialect != Dialect::V1 => {
                text.trim().parse().ok().filter(|number: &f64| number.is_finite())
            }
            other => other.as_f64(),
        }
    }

    fn integer(self) -> Result<i64, Error> {
        let whole = self.number().filter(|number| number.fract() == 0.0);
        whole.map(|number| number as i64).ok_or_else(|| expected("a whole number"))
    }

    fn integer_within(self, least: i64, most: i64) -> Result<i64, Error> {
        match self.integer()? {
            // These are the limits of the type. Most fields have narrower ones, so they are not named.
            number if number < 0 && least == 0 => {
                Err(de::Error::custom(format!("must not be negative, and is {number}")))
            }
            number if number < least => Err(de::Error::custom(format!("{number} is too small"))),
            number if number > most => Err(de::Error::custom(format!("{number} is too large"))),
            number => Ok(number),
        }
    }
}

impl<'a> Deserializer<'a> for Reader<'a> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        self.value.deserialize_any(visitor).map_err(de::Error::custom)
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.value.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_bool<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        let flag = match self.value {
            Value::String(text) if self.dialect != Dialect::V1 => {
                match text.trim().to_ascii_lowercase().as_str() {
                    // YAML 1.1 has these, and so Ansible and Compose do.
                    "yes" | "on" if self.dialect == Dialect::File => Some(true),
                    "no" | "off" if self.dialect == Dialect::File => Some(false),
                    word => word.parse().ok(),
                }
            }
            other => other.as_bool(),
        };
        visitor.visit_bool(flag.ok_or_else(|| expected("true or false"))?)
    }

    fn deserialize_f64<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_f64(self.number().ok_or_else(|| expected("a number"))?)
    }

    fn deserialize_i64<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_i64(self.integer()?)
    }

    fn deserialize_i32<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_i64(self.integer_within(i32::MIN.into(), i32::MAX.into())?)
    }

    fn deserialize_u32<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_i64(self.integer_within(0, u32::MAX.into())?)
    }

    fn deserialize_string<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        let is_text = self.value.is_string() || !matches!(self.dialect, Dialect::V1 | Dialect::File);
        visitor.visit_string(scalar_text(self.value).filter(|_| is_text).ok_or_else(|| expected("a string"))?)
    }

    /// One item stands for a list of one.
    fn deserialize_seq<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        let items = match self.value {
            Value::Array(items) => items,
            Value::Null => &[][..],
            one => std::slice::from_ref(one),
        };
        visitor.visit_seq(Items { items: items.iter().enumerate(), dialect: self.dialect })
    }

    /// Most maps of the API hold text. Numbers and booleans become text, and nulls are left out.
    fn deserialize_map<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        let entries = self.value.as_object().ok_or_else(|| expected("an object"))?;
        let mut texts = Vec::new();
        // YAML reads `{zone:east}` as a name without a value.
        if let Some((key, _)) =
            entries.iter().find(|(key, value)| value.is_null() && key.contains([':', '=']))
        {
            let name = key.split([':', '=']).next().unwrap_or_default();
            let problem = format!("write it as `{name}: VALUE`, with a colon and a space");
            return Err(Error::At { path: format!(".{name}"), problem });
        }
        for (key, value) in entries.iter().filter(|(_, value)| !value.is_null()) {
            // The value is not quoted, since it may be a secret.
            let not_text = || Error::At { path: format!(".{key}"), problem: "must be a string".to_owned() };
            texts.push((key.as_str(), scalar_text(value).ok_or_else(not_text)?));
        }
        visitor.visit_map(de::value::MapDeserializer::new(texts.into_iter()))
    }

    /// A map whose values are not text asks in this way.
    fn deserialize_newtype_struct<V: Visitor<'a>>(self, name: &str, visitor: V) -> Result<V::Value, Error> {
        if name != MAP_OF_OBJECTS {
            return self.deserialize_any(visitor);
        }
        visitor
            .visit_map(Fields::of(self.value.as_object().ok_or_else(|| expected("an object"))?, self.dialect))
    }

    /// A struct may take a string as its short form.
    fn deserialize_struct<V: Visitor<'a>>(
        self,
        _: &str,
        names: Names,
        visitor: V,
    ) -> Result<V::Value, Error> {
        let fields = match self.value {
            Value::Object(fields) => fields,
            Value::String(text) => return visitor.visit_str(text),
            _ => return Err(de::Error::invalid_type(Unexpected::Other("another type"), &visitor)),
        };
        let is_unknown =
            |name: &&String| self.dialect != Dialect::ElasticJob && !names.contains(&name.as_str());
        if let Some(name) = fields.keys().find(is_unknown) {
            return Err(Error::At { path: format!(".{name}"), problem: unknown_field(name, names).problem });
        }
        visitor.visit_map(Fields::of(fields, self.dialect))
    }

    serde::forward_to_deserialize_any! {
        <W: Visitor<'a>>
        i8 i16 u8 u16 u64 f32 char str bytes byte_buf unit unit_struct tuple tuple_struct enum
        identifier ignored_any
    }
}

/// The top of a request, where another type may read the fields that this one does not know.
struct KnownFields<'a> {
    fields: &'a Map<String, Value>,
    dialect: Dialect,
    names: &'a Cell<Names>,
}

impl<'a> Deserializer<'a> for KnownFields<'a> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(Fields::of(self.fields, self.dialect))
    }

    fn deserialize_struct<V: Visitor<'a>>(
        self,
        _: &str,
        names: Names,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.names.set(names);
        self.deserialize_any(visitor)
    }

    serde::forward_to_deserialize_any! {
        <W: Visitor<'a>>
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

struct Fields<'a> {
    fields: serde_json::map::Iter<'a>,
    current: Option<(&'a String, &'a Value)>,
    dialect: Dialect,
}

impl<'a> Fields<'a> {
    fn of(fields: &'a Map<String, Value>, dialect: Dialect) -> Self {
        Self { fields: fields.iter(), current: None, dialect }
    }
}

impl<'a> MapAccess<'a> for Fields<'a> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        self.current = self.fields.next();
        self.current.map(|(name, _)| seed.deserialize(StrDeserializer::new(name))).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<S::Value, Error> {
        let (name, value) = self.current.expect("serde asks for the key first");
        Reader { value, dialect: self.dialect }.read_at(seed, format_args!(".{name}"))
    }
}

struct Items<'a> {
    items: std::iter::Enumerate<std::slice::Iter<'a, Value>>,
    dialect: Dialect,
}

impl<'a> SeqAccess<'a> for Items<'a> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        let Some((index, value)) = self.items.next() else { return Ok(None) };
        Reader { value, dialect: self.dialect }.read_at(seed, format_args!("[{index}]")).map(Some)
    }
}

fn expected(what: &str) -> Error {
    Error::Expected(what.to_owned())
}
