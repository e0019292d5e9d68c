//! When a job fires: a cron expression in a time zone, or a fixed rate.

mod calendar;
mod holidays;
mod limits;
mod parse;
mod zone;
mod zoned;

pub use holidays::WEEKDAYS;
pub use limits::{Edge, parse_time_or_date};
pub use zone::system_zone_name;

use crate::invalid::{Invalid, require};
use crate::proto::ScheduleSpec;
use crate::time::UnixMillis;
use limits::Limits;
use zoned::ZonedCron;

/// Each time is a durable commit, so a faster rate would only fill the ledger with skips.
const MIN_EVERY_MS: u64 = 10;

#[derive(Clone, Debug)]
pub struct Schedule {
    rule: Rule,
    limits: Limits,
}

#[derive(Clone, Debug)]
enum Rule {
    Cron(ZonedCron),
    /// Counted from the Unix epoch.
    Every(i64),
}

impl Schedule {
    /// `None` if the spec has neither `cron` nor `every`.
    pub fn from_spec(spec: &ScheduleSpec) -> Result<Option<Self>, Invalid> {
        let zone = zone::parse_zone(&spec.time_zone).map_err(|problem| Invalid::new("timeZone", problem))?;
        let limits = Limits::of(spec, &zone)?;
        require(
            spec.calendar.is_none() || spec.cron.is_some(),
            "calendar",
            "needs a cron, whose days it changes",
        )?;
        require(spec.calendar.is_some() || spec.on_holiday == 0, "onHoliday", "needs a calendar")?;
        let rule = match (&spec.cron, spec.every_ms) {
            (None, None) => return Ok(None),
            (Some(_), Some(_)) => return Err(Invalid::new("every", "give either cron or every, not both")),
            (Some(text), None) => {
                let mut calendar =
                    parse::parse_cron(text).map_err(|problem| Invalid::new("cron", problem))?;
                calendar.holidays = spec
                    .calendar
                    .as_ref()
                    .map(|own| holidays::Holidays::of(own, spec.on_holiday()))
                    .transpose()?;
                Rule::Cron(ZonedCron { calendar, zone })
            }
            (None, Some(period)) => {
                require(period >= MIN_EVERY_MS, "every", "must be at least 10ms")?;
                Rule::Every(period as i64)
            }
        };
        Ok(Some(Self { rule, limits }))
    }

    /// The first time strictly after `after`.
    pub fn next_after(&self, mut after: UnixMillis) -> Option<UnixMillis> {
        loop {
            let next = self.rule.next_after(after)?;
            match self.limits.gap_at(next) {
                Some(gap) if gap.through == UnixMillis::MAX => return None,
                Some(gap) => after = gap.through,
                None => return Some(next),
            }
        }
    }

    /// How many times lie in `(after, through]`, found without visiting each.
    pub fn count(&self, after: UnixMillis, through: UnixMillis) -> u64 {
        self.limits
            .open_stretches(after, through)
            .map(|(after, through)| self.rule.count(after, through))
            .sum()
    }

    /// Whether this moment is before the start, after the end or on an excluded date.
    pub fn is_off_at(&self, time: UnixMillis) -> bool {
        self.limits.gap_at(time).is_some()
    }

    /// The latest time in `(after, through]` that has `later` more times after it in that range.
    pub fn nth_last(&self, after: UnixMillis, through: UnixMillis, later: u64) -> Option<UnixMillis> {
        // Look back in growing steps first, since the answer is usually near the end.
        let mut step = 1000;
        let mut low = after.max(through - step);
        while self.count(low, through) <= later {
            if low == after {
                return None;
            }
            step *= 2;
            low = after.max(through - step);
        }
        let mut high = through;
        while high - low > 1 {
            let middle = low + (high - low) / 2;
            if self.count(middle, through) > later { low = middle } else { high = middle }
        }
        Some(high)
    }

    /// The last time strictly before `time`, within ten years.
    pub fn previous_before(&self, time: UnixMillis) -> Option<UnixMillis> {
        // Most schedules are regular, and the search is slow.
        let guess = self.next_after(time).and_then(|next| self.next_after(2 * time - next - 1));
        let is_last =
            |guess: &UnixMillis| *guess < time && self.next_after(*guess).is_none_or(|next| next >= time);
        guess.filter(is_last).or_else(|| self.nth_last((time - 3653 * 86_400_000).max(-1), time - 1, 0))
    }

    /// Whether it fires on this day only because its calendar has moved another day's times here.
    pub fn is_moved_by_holiday(&self, time: UnixMillis) -> bool {
        let Rule::Cron(cron) = &self.rule else { return false };
        let Ok(moment) = jiff::Timestamp::from_millisecond(time) else { return false };
        let day =
            (moment.as_second() + i64::from(cron.zone.to_offset(moment).seconds())).div_euclid(calendar::DAY);
        cron.calendar.holidays.is_some() && cron.calendar.first_named_day(day) != Some(day)
    }

    /// Whether this time only stands in for one that a daylight-saving gap swallowed.
    pub fn is_moved_by_gap(&self, time: UnixMillis) -> bool {
        matches!(&self.rule, Rule::Cron(cron) if cron.is_moved_by_gap(time.div_euclid(1000)))
    }

    /// What the wall clock of a cron schedule's zone shows at `time`.
    pub fn local_time(&self, time: UnixMillis) -> Option<String> {
        let Rule::Cron(cron) = &self.rule else { return None };
        let local = cron.zone.to_datetime(jiff::Timestamp::from_millisecond(time).ok()?);
        Some(format!("{} {} {}", &format!("{:?}", local.weekday())[..3], local.date(), local.time()))
    }

    /// Whether it names only days that do not exist, such as 31 February.
    pub fn is_impossible(&self) -> bool {
        matches!(&self.rule, Rule::Cron(cron) if cron.calendar.first_from(0).is_none())
    }
}

/// The date, and the time with its offset, in this zone.
pub fn format_local(time: UnixMillis, zone: &str) -> Option<[String; 2]> {
    let local = jiff::Timestamp::from_millisecond(time).ok()?.to_zoned_datetime(zone::parse_zone(zone).ok()?);
    Some([local.date().to_string(), local.timestamp().display_with_offset(local.offset()).to_string()])
}

impl Rule {
    fn next_after(&self, after: UnixMillis) -> Option<UnixMillis> {
        match self {
            Self::Cron(cron) => cron.first_from(after.div_euclid(1000) + 1).map(|second| second * 1000),
            Self::Every(period) => Some((after.div_euclid(*period) + 1) * period),
        }
    }

    fn count(&self, after: UnixMillis, through: UnixMillis) -> u64 {
        match self {
            Self::Cron(cron) => cron.count(after.div_euclid(1000) + 1, through.div_euclid(1000) + 1),
            Self::Every(period) => (through.div_euclid(*period) - after.div_euclid(*period)) as u64,
        }
    }
}
