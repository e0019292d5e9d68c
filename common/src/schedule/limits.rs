//! When a schedule is off: before its start, after its end, and on its excluded dates.

use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;

use super::zone::parse_zone;
use crate::invalid::{Invalid, require};
use crate::proto::{ScheduleSpec, Span};
use crate::time::{UnixMillis, parse_time};

const MAX_EXCLUDED_DATES: usize = 1000;

/// In order, and apart from each other.
#[derive(Clone, Debug)]
pub(super) struct Limits(Vec<Span>);

/// Which moment of a day a bare date stands for.
#[derive(Clone, Copy)]
pub enum Edge {
    Start,
    End,
}

impl Limits {
    pub fn of(spec: &ScheduleSpec, zone: &TimeZone) -> Result<Self, Invalid> {
        require(spec.end_at.is_none() || spec.start_at <= spec.end_at, "endAt", "is before startAt")?;
        require(
            spec.excluded_dates.len() <= MAX_EXCLUDED_DATES,
            "excludeDates",
            "is over the limit of 1,000",
        )?;
        let days = |text: &String| {
            let (first, last) = text.split_once('/').unwrap_or((text, text));
            let edges = edge_of_day(first, zone, Edge::Start).zip(edge_of_day(last, zone, Edge::End));
            edges
                .filter(|(from, through)| from <= through)
                .map(|(from, through)| Span { from, through })
                .ok_or_else(|| {
                    let problem = format!(
                        "'{text}' is not a date or a range, such as 2027-01-01 or 2027-12-24/2027-12-26"
                    );
                    Invalid::new("excludeDates", problem)
                })
        };
        let mut gaps = spec.excluded_dates.iter().map(days).collect::<Result<Vec<_>, _>>()?;
        gaps.extend(spec.start_at.map(|start| Span { from: UnixMillis::MIN, through: start - 1 }));
        gaps.extend(spec.end_at.map(|end| Span { from: end + 1, through: UnixMillis::MAX }));
        gaps.sort_by_key(|gap| gap.from);
        gaps.dedup_by(|next, earlier| {
            let touches = next.from <= earlier.through.saturating_add(1);
            if touches {
                earlier.through = earlier.through.max(next.through);
            }
            touches
        });
        Ok(Self(gaps))
    }

    pub fn gap_at(&self, time: UnixMillis) -> Option<Span> {
        self.gaps_from(time).first().copied().filter(|gap| gap.from <= time)
    }

    /// The parts of `(after, through]` in which the schedule is on, in the same form.
    pub fn open_stretches(
        &self,
        after: UnixMillis,
        through: UnixMillis,
    ) -> impl Iterator<Item = (UnixMillis, UnixMillis)> {
        let gaps = self.gaps_from(after).iter().take_while(move |gap| gap.from <= through);
        let starts = [after].into_iter().chain(gaps.clone().map(|gap| gap.through));
        let ends = gaps.map(|gap| gap.from.saturating_sub(1)).chain([through]);
        starts.zip(ends).filter(|(after, through)| after < through)
    }

    fn gaps_from(&self, time: UnixMillis) -> &[Span] {
        &self.0[self.0.partition_point(|gap| gap.through < time)..]
    }
}

/// Reads an RFC 3339 time, or else a date, or a date and a time of day, in this zone.
pub fn parse_time_or_date(text: &str, zone: &str, edge: Edge) -> Result<UnixMillis, String> {
    let zone = parse_zone(zone)?;
    let local = || {
        let formats = ["%Y-%m-%d %H:%M", "%Y-%m-%d %H:%M:%S%.f"];
        let time = formats
            .iter()
            .find_map(|format| DateTime::strptime(format, text.trim().replace('T', " ")).ok())?;
        Some(time.to_zoned_datetime(zone.clone()).ok()?.timestamp().as_millisecond())
    };
    match edge_of_day(text, &zone, edge).or_else(local) {
        Some(time) => Ok(time),
        None => parse_time(text)
            .map_err(|problem| format!("{problem}, or a date such as 2027-01-31 or 2027-01-31 06:00")),
    }
}

fn edge_of_day(text: &str, zone: &TimeZone, edge: Edge) -> Option<UnixMillis> {
    let date = Date::strptime("%Y-%m-%d", text.trim()).ok()?;
    let midnight = |date: Date| Some(date.to_zoned_datetime(zone.clone()).ok()?.timestamp().as_millisecond());
    match edge {
        Edge::Start => midnight(date),
        Edge::End => Some(midnight(date.tomorrow().ok()?)? - 1),
    }
}
