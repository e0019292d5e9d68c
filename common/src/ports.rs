//! The ports that attempts are given.

use std::ops::RangeInclusive;

use crate::invalid::{Invalid, require};

pub const VARIABLE_PREFIX: &str = "BELFRY_PORT_";
/// Below the ports that Linux gives to outgoing connections, and those that Mesos and Kubernetes hand out.
pub const DEFAULT_RANGE: RangeInclusive<u16> = 20_000..=29_999;
const MAX_PORTS: usize = 16;

pub fn variable(name: &str) -> String {
    format!("{VARIABLE_PREFIX}{}", name.to_ascii_uppercase().replace('-', "_"))
}

pub fn check_names(names: &[String]) -> Result<(), Invalid> {
    require(names.len() <= MAX_PORTS, "ports", "is over the limit of 16")?;
    for (index, name) in names.iter().enumerate() {
        let is_name = name.len() <= 32
            && name.starts_with(|own: char| own.is_ascii_alphabetic())
            && name.chars().all(|own| own.is_ascii_alphanumeric() || "-_".contains(own));
        let problem = format!(
            "{name:?} is not a name such as http, of up to 32 letters, digits, - and _. The agent chooses the number"
        );
        require(is_name, "ports", &problem)?;
        let is_new = names[..index].iter().all(|earlier| variable(earlier) != variable(name));
        require(is_new, "ports", &format!("two of them would be in {}", variable(name)))?;
    }
    Ok(())
}

/// Reads `FIRST-LAST`.
pub fn parse_range(text: &str) -> Result<RangeInclusive<u16>, String> {
    let number = |text: &str| text.trim().parse::<u16>().ok().filter(|port| *port > 0);
    let range = text.split_once('-').and_then(|(first, last)| Some(number(first)?..=number(last)?));
    range
        .filter(|range| !range.is_empty())
        .ok_or_else(|| format!("'{text}' is not a range such as 20000-29999"))
}
