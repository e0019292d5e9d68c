//! Dates as ElasticJob reads and writes them: in the scheduler's zone, without an offset.

use belfry_common::time::UnixMillis;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

/// Gson's default on Java 8, such as `Mar 5, 2024 2:07:09 PM`.
pub fn show(time: UnixMillis) -> String {
    let local = local(time);
    let (hour, half) = ((local.hour() + 11) % 12 + 1, if local.hour() < 12 { "AM" } else { "PM" });
    let month = &"JanFebMarAprMayJunJulAugSepOctNovDec"[(local.month() as usize - 1) * 3..][..3];
    format!(
        "{month} {}, {} {hour}:{:02}:{:02} {half}",
        local.day(),
        local.year(),
        local.minute(),
        local.second()
    )
}

pub fn parse(text: &str) -> Result<UnixMillis, String> {
    in_zone(text, TimeZone::system())
        .ok_or_else(|| format!("'{text}' is not a time such as 2027-01-31 16:00:00"))
}

/// Of a time from a trace table.
pub fn show_stored(text: &str) -> Option<String> {
    in_zone(text, TimeZone::UTC).map(show)
}

pub fn start_of_day(time: UnixMillis) -> UnixMillis {
    local(time).start_of_day().map_or(time, |start| start.timestamp().as_millisecond())
}

fn local(time: UnixMillis) -> ZonedDateTime {
    Timestamp::from_millisecond(time).unwrap_or(Timestamp::UNIX_EPOCH).to_zoned_datetime(TimeZone::system())
}

fn in_zone(text: &str, zone: TimeZone) -> Option<UnixMillis> {
    let time = zone.to_timestamp(text.trim().parse::<DateTime>().ok()?).ok()?;
    // Every database can compare these.
    Some(time.as_millisecond().clamp(0, 253_370_764_800_000))
}
