//! The local times that a cron expression matches. Knows nothing of zones: a "local second" counts from
//! 1970-01-01 00:00:00 on the wall calendar.

use std::collections::BTreeSet;

use jiff::{Timestamp, civil::Date, tz::Offset};

use super::holidays::Holidays;
use crate::proto::OnHoliday;

pub(super) const DAY: i64 = 86_400;
pub(super) const YEARS: (u32, u32) = (1970, 2199);

/// Every weekday of every date recurs within 40 years, even across a century without a leap day.
const SEARCH_YEARS: i16 = 40;

/// Each `u64` is a set of values, one bit for each.
#[derive(Clone, Debug)]
pub(super) struct Calendar {
    pub seconds: u64,
    pub minutes: u64,
    pub hours: u64,
    pub days: Days,
    pub months: u64,
    pub years: Option<BTreeSet<i16>>,
    /// The hour field is a rate, so the schedule follows elapsed time over a clock change.
    pub follows_elapsed_time: bool,
    pub holidays: Option<Holidays>,
}

/// Weekdays are numbered from 0 for Sunday.
#[derive(Clone, Copy, Debug)]
pub(super) enum Days {
    Both { of_month: u64, of_week: u64 },
    Either { of_month: u64, of_week: u64 },
    BeforeLast { days: i8, nearest_weekday: bool },
    NearestWeekday(i8),
    LastOfWeek(i8),
    NthOfWeek { weekday: i8, nth: i8 },
}

impl Calendar {
    /// The first matching local second at or after `from`.
    pub fn first_from(&self, from: i64) -> Option<i64> {
        let (day, second) = (from.div_euclid(DAY), from.rem_euclid(DAY));
        let matching_day = self.first_day_from(day)?;
        if matching_day > day {
            return Some(matching_day * DAY + self.nth_time_of_day(0));
        }
        match self.times_before(second) {
            passed if passed < self.times_before(DAY) => Some(day * DAY + self.nth_time_of_day(passed)),
            _ => Some(self.first_day_from(day + 1)? * DAY + self.nth_time_of_day(0)),
        }
    }

    /// How many local seconds in `from..until` match.
    pub fn count(&self, from: i64, until: i64) -> u64 {
        let mut total = 0;
        let mut day = from.div_euclid(DAY);
        while let Some(matching) = self.first_day_from(day).filter(|day| from < until && day * DAY < until) {
            let midnight = matching * DAY;
            total +=
                self.times_before((until - midnight).min(DAY)) - self.times_before((from - midnight).max(0));
            day = matching + 1;
        }
        total
    }

    /// How many matching times of day come before `second` (0 to `DAY`).
    fn times_before(&self, second: i64) -> u64 {
        let (hour, minute, second) = (second / 3600, second / 60 % 60, second % 60);
        let per_minute = u64::from(self.seconds.count_ones());
        let mut times = below(self.hours, hour) * u64::from(self.minutes.count_ones()) * per_minute;
        if has(self.hours, hour) {
            times += below(self.minutes, minute) * per_minute;
            if has(self.minutes, minute) {
                times += below(self.seconds, second);
            }
        }
        times
    }

    fn nth_time_of_day(&self, index: u64) -> i64 {
        let (seconds, minutes) = (u64::from(self.seconds.count_ones()), u64::from(self.minutes.count_ones()));
        nth(self.hours, index / seconds / minutes) * 3600
            + nth(self.minutes, index / seconds % minutes) * 60
            + nth(self.seconds, index % seconds)
    }

    /// Times that are moved onto one business day are that day's times, and so run once.
    fn first_day_from(&self, day: i64) -> Option<i64> {
        let Some(holidays) = &self.holidays else { return self.first_named_day(day) };
        match holidays.rule {
            OnHoliday::Skip => {
                let last = day + i64::from(SEARCH_YEARS) * 366;
                let named =
                    std::iter::successors(self.first_named_day(day), |day| self.first_named_day(day + 1));
                named.take_while(|day| *day < last).find(|day| !holidays.is_closed(*day))
            }
            OnHoliday::Before => {
                Some(holidays.nearest_open(self.first_named_day(holidays.nearest_open(day, 1))?, -1))
            }
            OnHoliday::After => {
                Some(holidays.nearest_open(self.first_named_day(holidays.nearest_open(day - 1, -1) + 1)?, 1))
            }
        }
    }

    /// By the expression alone.
    pub fn first_named_day(&self, day: i64) -> Option<i64> {
        let date = Offset::UTC.to_datetime(Timestamp::from_second(day * DAY).ok()?).date();
        let last_year = match &self.years {
            Some(years) => *years.last()?,
            None => date.year() + SEARCH_YEARS,
        };
        let mut month = date.first_of_month();
        let mut month_start = day - i64::from(date.day() - 1);
        let mut from_day = date.day();
        while month.year() <= last_year {
            let wanted = has(self.months, month.month().into())
                && self.years.as_ref().is_none_or(|years| years.contains(&month.year()));
            if wanted
                && let Some(day) =
                    (from_day..=month.days_in_month()).find(|day| self.days.match_on(month, *day))
            {
                return Some(month_start + i64::from(day - 1));
            }
            month_start += i64::from(month.days_in_month());
            month = month.last_of_month().tomorrow().ok()?;
            from_day = 1;
        }
        None
    }
}

impl Days {
    fn match_on(self, first_of_month: Date, day: i8) -> bool {
        let last = first_of_month.days_in_month();
        let weekday_of = |day: i8| (first_of_month.weekday().to_sunday_zero_offset() + day - 1) % 7;
        // The nearest Monday to Friday never lies in another month.
        let is_nearest_weekday_to = |target: i8| {
            (1..=last).contains(&target)
                && day
                    == match weekday_of(target) {
                        6 if target == 1 => 3,
                        6 => target - 1,
                        0 if target == last => target - 2,
                        0 => target + 1,
                        _ => target,
                    }
        };
        match self {
            Self::Both { of_month, of_week } => {
                has(of_month, day.into()) && has(of_week, weekday_of(day).into())
            }
            Self::Either { of_month, of_week } => {
                has(of_month, day.into()) || has(of_week, weekday_of(day).into())
            }
            Self::BeforeLast { days, nearest_weekday: false } => day == last - days,
            Self::BeforeLast { days, nearest_weekday: true } => is_nearest_weekday_to(last - days),
            Self::NearestWeekday(target) => is_nearest_weekday_to(target),
            Self::LastOfWeek(weekday) => weekday_of(day) == weekday && day + 7 > last,
            Self::NthOfWeek { weekday, nth } => weekday_of(day) == weekday && (day - 1) / 7 + 1 == nth,
        }
    }
}

fn has(set: u64, value: i64) -> bool {
    set >> value & 1 == 1
}

fn below(set: u64, value: i64) -> u64 {
    (set & ((1 << value) - 1)).count_ones().into()
}

fn nth(set: u64, index: u64) -> i64 {
    (0..index).fold(set, |rest, _| rest & (rest - 1)).trailing_zeros().into()
}
