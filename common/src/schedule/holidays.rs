//! The days on which a named calendar is closed. A day counts from 1970-01-01.

use std::collections::BTreeSet;

use jiff::civil::{Date, date};

use crate::invalid::{Invalid, require};
use crate::name::check_name;
use crate::proto::{CalendarSpec, OnHoliday};

const MAX_DAYS: usize = 5000;
pub const WEEKDAYS: [&str; 7] =
    ["sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday"];

#[derive(Clone, Debug)]
pub(super) struct Holidays {
    days: BTreeSet<i64>,
    weekend: Vec<u32>,
    pub rule: OnHoliday,
}

impl CalendarSpec {
    pub fn validate(&self) -> Result<(), Invalid> {
        check_name("name", &self.name)?;
        Holidays::of(self, OnHoliday::Skip).map(drop)
    }
}

impl Holidays {
    pub fn of(spec: &CalendarSpec, rule: OnHoliday) -> Result<Self, Invalid> {
        require((0..7).any(|day| !spec.weekend.contains(&day)), "weekend", "must leave a business day")?;
        let mut days = BTreeSet::new();
        for text in &spec.dates {
            let (first, last) = text.split_once('/').unwrap_or((text, text));
            let (first, last) =
                day_of(first).zip(day_of(last)).filter(|(first, last)| first <= last).ok_or_else(|| {
                    Invalid::new(
                        "dates",
                        format!(
                            "'{text}' is not a date or a range, such as 2027-01-01 or 2027-12-24/2027-12-26"
                        ),
                    )
                })?;
            days.extend((first..=last).take(MAX_DAYS + 1));
            require(
                days.len().max(spec.dates.len()) <= MAX_DAYS,
                "dates",
                "is over the limit of 5,000 days",
            )?;
        }
        Ok(Self { days, weekend: spec.weekend.clone(), rule })
    }

    pub fn is_closed(&self, day: i64) -> bool {
        // Day 0 was a Thursday.
        self.weekend.contains(&((day + 4).rem_euclid(7) as u32)) || self.days.contains(&day)
    }

    /// The nearest business day in this direction, which may be the day itself.
    pub fn nearest_open(&self, mut day: i64, step: i64) -> i64 {
        while self.is_closed(day) {
            day += step;
        }
        day
    }
}

fn day_of(text: &str) -> Option<i64> {
    let day = Date::strptime("%Y-%m-%d", text.trim()).ok()?;
    Some(day.since(date(1970, 1, 1)).ok()?.get_days().into())
}
