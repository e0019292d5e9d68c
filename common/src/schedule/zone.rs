//! Time zones by name: IANA's, and Java's fixed offsets such as `GMT+08:00`.

use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone};

pub(super) fn parse_zone(name: &str) -> Result<TimeZone, String> {
    let upper = name.trim().to_ascii_uppercase();
    let offset = upper.strip_prefix("GMT").or_else(|| upper.strip_prefix("UTC")).unwrap_or(&upper);
    let zone = match offset.split_at_checked(1) {
        Some(("+", digits)) => parse_offset(digits, 1),
        Some(("-", digits)) => parse_offset(digits, -1),
        _ if upper == "Z" => Some(TimeZone::UTC),
        _ => TimeZone::get(name.trim()).ok().filter(|zone| !zone.is_unknown()),
    };
    zone.ok_or_else(|| {
        format!("'{name}' is not a time zone; write a name such as Europe/Paris, or GMT+08:00")
    })
}

/// Reads `8`, `08`, `0800`, `8:00` or `08:00`.
fn parse_offset(digits: &str, sign: i32) -> Option<TimeZone> {
    if !digits.bytes().all(|byte| byte.is_ascii_digit() || byte == b':') {
        return None;
    }
    let (hours, minutes) = match digits.split_once(':') {
        Some(parts) => parts,
        None if digits.len() > 2 => digits.split_at(digits.len() - 2),
        None => (digits, "00"),
    };
    let hours: i32 = hours.parse().ok().filter(|hours| *hours < 24)?;
    let minutes: i32 = minutes.parse().ok().filter(|value| *value < 60 && minutes.len() == 2)?;
    Offset::from_seconds(sign * (hours * 3600 + minutes * 60)).ok().map(TimeZone::fixed)
}

/// This machine's zone, under a name that any other machine can look up.
pub fn system_zone_name() -> String {
    let zone = TimeZone::system();
    if let Some(name) = zone.iana_name().filter(|name| TimeZone::get(name).is_ok()) {
        return name.to_owned();
    }
    match zone.to_offset(Timestamp::now()).seconds() / 60 {
        0 => "UTC".to_owned(),
        minutes => {
            let sign = if minutes < 0 { '-' } else { '+' };
            format!("GMT{sign}{:02}:{:02}", minutes.abs() / 60, minutes.abs() % 60)
        }
    }
}
