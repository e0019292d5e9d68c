//! A job's `finishBy`.

use jiff::civil::Time;

use crate::proto::job_spec::FinishBy;
use crate::schedule::{Edge, format_local, parse_time_or_date};
use crate::time::{UnixMillis, format_duration_ms, parse_duration_ms};

const MAX_MS: u64 = 366 * 86_400_000;

impl FinishBy {
    pub fn parse(text: &str) -> Result<Self, String> {
        let found = match Time::strptime("%H:%M", text.trim()) {
            Ok(time) => Some(Self::FinishAtMinute(time.hour() as u32 * 60 + time.minute() as u32)),
            Err(_) => {
                parse_duration_ms(text).ok().filter(|ms| (1..=MAX_MS).contains(ms)).map(Self::FinishWithinMs)
            }
        };
        found.ok_or_else(|| {
            format!(
                "'{text}' is neither a time of day such as 06:00 nor a duration of up to a year such as 2h"
            )
        })
    }

    pub fn text(self) -> String {
        match self {
            Self::FinishWithinMs(ms) => format_duration_ms(ms),
            Self::FinishAtMinute(minute) => format!("{:02}:{:02}", minute / 60, minute % 60),
        }
    }

    /// A time of day is the first after `scheduled_at`.
    pub fn due(self, scheduled_at: UnixMillis, zone: &str) -> Option<UnixMillis> {
        if let Self::FinishWithinMs(ms) = self {
            return Some(scheduled_at + ms as i64);
        }
        let [date, _] = format_local(scheduled_at, zone)?;
        let today: jiff::civil::Date = date.parse().ok()?;
        let on = |day| parse_time_or_date(&format!("{day} {}", self.text()), zone, Edge::Start).ok();
        on(today).filter(|due| *due > scheduled_at).or_else(|| on(today.tomorrow().ok()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::{format_time, parse_time};

    #[test]
    fn a_time_of_day_is_the_first_after_the_scheduled_time_in_its_zone() {
        for (text, scheduled, wanted) in [
            ("06:00", "2027-01-30T23:30:00Z", "2027-01-31T05:00:00Z"),
            ("6:00", "2027-01-31T05:00:00Z", "2027-02-01T05:00:00Z"),
            // The clocks go forward in that night.
            ("06:00", "2027-03-27T22:00:00Z", "2027-03-28T04:00:00Z"),
            ("90m", "2027-01-31T05:00:00Z", "2027-01-31T06:30:00Z"),
        ] {
            let due = FinishBy::parse(text).unwrap().due(parse_time(scheduled).unwrap(), "Europe/Berlin");
            assert_eq!(format_time(due.unwrap()), wanted);
        }
        assert!(["25:00", "0s", "6", "tomorrow"].iter().all(|text| FinishBy::parse(text).is_err()));
    }
}
