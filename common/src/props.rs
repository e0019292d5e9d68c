//! Reading settings out of `props`, with errors that name the prop.

use std::collections::BTreeMap;

use crate::invalid::{Invalid, check_web_url};

#[derive(Clone, Copy)]
pub struct Props<'a>(pub &'a BTreeMap<String, String>);

impl<'a> Props<'a> {
    /// Trimmed; blank counts as absent.
    pub fn word(self, name: &str) -> Option<&'a str> {
        self.0.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    pub fn required(self, name: &str) -> Result<&'a str, Invalid> {
        self.word(name).ok_or_else(|| invalid(name, "is required"))
    }

    pub fn url(self, name: &str) -> Result<String, Invalid> {
        let url = self.required(name)?;
        check_web_url(&format!("props.{name}"), url).map(|()| url.to_owned())
    }

    pub fn positive(self, name: &str) -> Result<Option<u64>, Invalid> {
        let number = |text: &str| text.parse::<u32>().ok().filter(|number| *number > 0).map(u64::from);
        self.word(name)
            .map(|text| number(text).ok_or_else(|| invalid(name, "must be a whole number above 0")))
            .transpose()
    }

    pub fn flag(self, name: &str) -> Result<Option<bool>, Invalid> {
        let flag = |text: &str| {
            text.to_ascii_lowercase().parse().map_err(|_| invalid(name, "must be true or false"))
        };
        self.word(name).map(flag).transpose()
    }
}

pub fn invalid(name: &str, problem: impl Into<String>) -> Invalid {
    Invalid::new(format!("props.{name}"), problem)
}
