//! Finding the keys that a JSON object has twice. A parser keeps the last without a word.

use std::collections::HashSet;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

const MAX_FOUND: usize = 20;

/// The paths of the first few, such as `env.MODE`.
pub fn repeated_keys(json: &str) -> Vec<String> {
    let mut walk = Walk::default();
    // Whoever reads the text reports what is wrong with it.
    let _ = (&mut walk).deserialize(&mut serde_json::Deserializer::from_str(json));
    walk.found
}

#[derive(Default)]
struct Walk {
    path: String,
    found: Vec<String>,
}

impl<'de> DeserializeSeed<'de> for &mut Walk {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, reader: D) -> Result<(), D::Error> {
        reader.deserialize_any(self)
    }
}

macro_rules! pass_over {
    ($($method:ident($type:ty)),*) => {$(
        fn $method<E>(self, _: $type) -> Result<(), E> {
            Ok(())
        }
    )*};
}

impl<'de> Visitor<'de> for &mut Walk {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    pass_over!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(&mut *self)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        let (mut seen, length) = (HashSet::new(), self.path.len());
        while let Some(key) = fields.next_key::<String>()? {
            self.path.extend([if length == 0 { "" } else { "." }, &key]);
            if !seen.insert(key) && self.found.len() < MAX_FOUND {
                self.found.push(self.path.clone());
            }
            fields.next_value_seed(&mut *self)?;
            self.path.truncate(length);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_key_counts_as_repeated_only_within_one_object() {
        let json = r#"{"a": 1, "env": {"a": null, "B": 1, "B": 2}, "after": [{"job": "x"}, {"job": "y"}], "a": 2.5}"#;
        assert_eq!(super::repeated_keys(json), ["env.B", "a"]);
    }
}
