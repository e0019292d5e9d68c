//! Times and durations as users write them.

use std::time::Duration;

use jiff::Timestamp;

/// Wall-clock milliseconds since the Unix epoch.
pub type UnixMillis = i64;

pub const MINUTE_MS: i64 = 60_000;

const UNITS: [(&str, u64); 5] = [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];

/// A hundred years, which keeps every deadline within the range of the clocks.
const MAX_DURATION_MS: f64 = 36_500.0 * 86_400_000.0;

pub fn now_millis() -> UnixMillis {
    Timestamp::now().as_millisecond()
}

/// RFC 3339 in UTC, with milliseconds only when they are not whole.
pub fn format_time(time: UnixMillis) -> String {
    let timestamp = Timestamp::from_millisecond(time).unwrap_or(Timestamp::MAX);
    if time % 1000 == 0 { format!("{timestamp:.0}") } else { format!("{timestamp:.3}") }
}

pub fn parse_time(text: &str) -> Result<UnixMillis, String> {
    text.trim().parse::<Timestamp>().map(Timestamp::as_millisecond).map_err(|_| match text.rsplit_once(' ') {
        Some((time, offset))
            if format!("{time}+{offset}").parse::<Timestamp>().is_ok() && time.contains('T') =>
        {
            format!("'{text}' has a space before its offset, as a + in a URL becomes; write that as %2B")
        }
        _ => format!("'{text}' is not an RFC 3339 time with an offset, such as 2027-01-31T16:00:00Z"),
    })
}

/// Reads `500ms`, `30s`, `1.5h` or `1h30m`, giving milliseconds.
pub fn parse_duration_ms(text: &str) -> Result<u64, String> {
    let error = || {
        format!("'{text}' is not a duration; write a number and a unit, such as 500ms, 30s, 5m, 2h or 30d")
    };
    let mut rest = text.trim();
    let mut total = 0.0;
    loop {
        let (number, tail) =
            rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && c != '.').ok_or_else(error)?);
        let tail = tail.trim_start();
        let (unit, tail) = tail.split_at(tail.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(tail.len()));
        // A capital M could mean months, so it is not taken for minutes.
        let known = |(name, _): &&(&str, u64)| name.eq_ignore_ascii_case(unit) && unit != "M";
        let (_, unit_ms) = UNITS.iter().find(known).ok_or_else(error)?;
        total += number.parse::<f64>().map_err(|_| error())? * *unit_ms as f64;
        rest = tail.trim_start();
        if rest.is_empty() {
            break;
        }
    }
    if total > MAX_DURATION_MS {
        return Err(format!("'{text}' is over the limit of 100 years"));
    }
    Ok(total.round() as u64)
}

pub fn parse_duration(text: &str) -> Result<Duration, String> {
    parse_duration_ms(text).map(Duration::from_millis)
}

/// Uses the largest unit that keeps the number whole.
pub fn format_duration_ms(millis: u64) -> String {
    match UNITS.iter().find(|(_, unit_ms)| millis >= *unit_ms && millis.is_multiple_of(*unit_ms)) {
        Some((unit, unit_ms)) => format!("{}{unit}", millis / unit_ms),
        None => "0s".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_and_written_back() {
        for (text, millis, written) in [
            ("500ms", 500, "500ms"),
            (" 30 S", 30_000, "30s"),
            ("1h30m", 5_400_000, "90m"),
            ("1.5s", 1500, "1500ms"),
            ("30d", 2_592_000_000, "30d"),
            ("0s", 0, "0s"),
        ] {
            assert_eq!(parse_duration_ms(text), Ok(millis));
            assert_eq!(format_duration_ms(millis), written);
        }
    }

    #[test]
    fn a_duration_needs_a_known_unit() {
        for text in ["", "30", "s", "-1s", "5 weeks", "1M", "1m30", "99999999999d"] {
            assert!(parse_duration_ms(text).is_err(), "{text:?}");
        }
    }

    #[test]
    fn times_show_milliseconds_only_when_they_have_some() {
        let time = parse_time("2027-02-01T00:00:18+08:00").unwrap();
        assert_eq!(format_time(time), "2027-01-31T16:00:18Z");
        assert_eq!(format_time(time + 50), "2027-01-31T16:00:18.050Z");
    }
}
