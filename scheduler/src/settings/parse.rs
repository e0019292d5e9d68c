//! Reading one setting's text. The caller adds the key to an error.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;

use belfry_common::labels::{Labels, parse_labels};
use belfry_common::proto::{Named, Strings};
use belfry_common::time::parse_duration_ms;
use belfry_common::uses::parse_devices;
use nix::unistd::{User, geteuid};

pub(super) fn number<T: FromStr>(text: &str) -> Result<T, String> {
    text.parse().map_err(|_| format!("'{text}' is not a number"))
}

pub(super) fn positive(text: &str) -> Result<u32, String> {
    text.parse()
        .ok()
        .filter(|value| *value > 0)
        .ok_or_else(|| format!("'{text}' is not a whole number above 0"))
}

pub(super) fn amount<E>(text: &str, convert: fn(&str, f64) -> Result<u64, E>) -> Result<u64, String> {
    let converted = convert("", number(text)?).ok().filter(|amount| *amount > 0);
    converted.ok_or_else(|| format!("'{text}' is not an amount that an agent can offer"))
}

pub(super) fn second_or_more(text: &str) -> Result<u64, String> {
    Some(parse_duration_ms(text)?)
        .filter(|millis| *millis >= 1000)
        .ok_or_else(|| "must be at least 1s".to_owned())
}

pub(super) fn switch(text: &str) -> Result<bool, String> {
    match text.to_lowercase().as_str() {
        "true" | "on" | "yes" | "1" => Ok(true),
        "false" | "off" | "no" | "0" => Ok(false),
        _ => Err(format!("'{text}' is neither true nor false")),
    }
}

pub(super) fn header_text(text: &str) -> Result<String, &'static str> {
    let printable = text.bytes().all(|byte| byte.is_ascii_graphic());
    if printable { Ok(text.to_owned()) } else { Err("must be printable ASCII without spaces") }
}

/// Whether the local agent would have to change user.
pub(super) fn is_other_user(name: &str) -> Result<bool, String> {
    match User::from_name(name).ok().flatten() {
        None => Err(format!("this machine has no user '{name}'")),
        Some(user) if user.uid == geteuid() => Ok(false),
        Some(_) if geteuid().is_root() => Ok(true),
        Some(_) => Err(format!("only a scheduler that runs as root can run jobs as '{name}'")),
    }
}

/// Those that this machine can run jobs as.
pub(super) fn users(text: &str) -> Result<Vec<String>, String> {
    text.split(',').map(str::trim).map(|name| is_other_user(name).map(|_| name.to_owned())).collect()
}

pub(super) fn mounts(text: &str) -> Result<Vec<String>, String> {
    let paths =
        belfry_common::mount::parse_allowed("", text.split(',')).map_err(|invalid| invalid.problem)?;
    Ok(paths.iter().map(|path| path.display().to_string()).collect())
}

pub(super) fn labels(text: &str) -> Result<Labels, String> {
    parse_labels("", text.split(',')).map_err(|invalid| invalid.problem)
}

pub(super) fn devices(text: &str) -> Result<BTreeMap<String, Strings>, String> {
    let devices = parse_devices("", [text]).map_err(|invalid| invalid.problem)?;
    Ok(devices.into_iter().map(|(name, items)| (name, Strings { items })).collect())
}

pub(super) fn choice<T: Named>(text: &str) -> Result<T, String> {
    T::from_name(text).ok_or_else(|| format!("'{text}' is not one of {}", T::choices()))
}

/// No shell has seen a file's values.
pub(super) fn path(text: &str) -> Result<PathBuf, String> {
    match text.strip_prefix("~/").zip(std::env::home_dir()) {
        Some((rest, home)) => Ok(home.join(rest)),
        None if text.starts_with(['~', '$']) => {
            Err(format!("'{text}' is not expanded; write the whole path"))
        }
        None => std::path::absolute(text).map_err(|error| error.to_string()),
    }
}
