//! A cron expression in a time zone: the daylight-saving rule. All times are Unix seconds.
//!
//! A schedule with fixed hours fires once straight after a gap that swallowed its times, and only in
//! the first copy of a repeated hour. One that follows elapsed time ignores the gap and fires in both.

use jiff::{Timestamp, tz::TimeZone};

use super::calendar::{Calendar, DAY};

#[derive(Clone, Debug)]
pub(super) struct ZonedCron {
    pub calendar: Calendar,
    pub zone: TimeZone,
}

/// Time during which the zone's offset stays the same.
struct Stretch {
    offset: i64,
    /// Where matching local times begin to count: after the second copy of a repeated hour.
    counts_from: i64,
    /// The change that began the stretch, if it stands in for times that its gap swallowed.
    stand_in: Option<i64>,
    until: i64,
}

impl ZonedCron {
    pub fn first_from(&self, mut from: i64) -> Option<i64> {
        loop {
            let stretch = self.stretch_at(from)?;
            if stretch.stand_in == Some(from) {
                return Some(from);
            }
            match self.calendar.first_from(from.max(stretch.counts_from) + stretch.offset) {
                Some(local) if local - stretch.offset < stretch.until => return Some(local - stretch.offset),
                // Only a clock change close at hand could bring a last local time round again.
                None if stretch.until > from + DAY => return None,
                _ => from = stretch.until,
            }
        }
    }

    /// How many times lie in `from..until`.
    pub fn count(&self, mut from: i64, until: i64) -> u64 {
        let mut total = 0;
        while from < until
            && let Some(stretch) = self.stretch_at(from)
        {
            let end = until.min(stretch.until);
            total += u64::from(stretch.stand_in == Some(from));
            total +=
                self.calendar.count(from.max(stretch.counts_from) + stretch.offset, end + stretch.offset);
            from = end;
        }
        total
    }

    pub fn is_moved_by_gap(&self, time: i64) -> bool {
        self.stretch_at(time).is_some_and(|stretch| stretch.stand_in == Some(time))
    }

    fn stretch_at(&self, time: i64) -> Option<Stretch> {
        let at = |second: i64| Timestamp::from_second(second).ok();
        let offset_at =
            |second: i64| at(second).map(|moment| i64::from(self.zone.to_offset(moment).seconds()));
        let offset = offset_at(time)?;
        let until =
            self.zone.following(at(time)?).next().map_or(i64::MAX, |change| change.timestamp().as_second());
        let mut stretch = Stretch { offset, counts_from: i64::MIN, stand_in: None, until };
        if !self.calendar.follows_elapsed_time
            && let Some(change) = self.zone.preceding(at(time + 1)?).next()
        {
            let began = change.timestamp().as_second();
            let earlier_offset = offset_at(began - 1)?;
            stretch.counts_from = began + earlier_offset - offset;
            let swallowed = began == time && self.calendar.count(began + earlier_offset, began + offset) > 0;
            if swallowed && self.calendar.count(began + offset, began + offset + 1) == 0 {
                stretch.stand_in = Some(began);
            }
        }
        Some(stretch)
    }
}
