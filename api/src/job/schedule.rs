//! The fields of a job that make its schedule, and the preview of a schedule.

use belfry_common::invalid::Invalid;
use belfry_common::names;
use belfry_common::proto::ScheduleSpec;
use belfry_common::schedule::{Edge, parse_time_or_date};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::values::{Choice, Duration, Time, trimmed};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dst {
    Shift,
    Skip,
}

names!(Dst { Shift => "shift", Skip => "skip" });

pub(super) type DstChoice = Choice<Dst>;
pub(super) type HolidayChoice = Choice<belfry_common::proto::OnHoliday>;

/// They mean the same as in a job.
#[derive(Clone, Debug, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct ScheduleFields {
    /// A Quartz or five-field cron expression.
    pub cron: Option<String>,
    /// An interval, in place of `cron`.
    pub every: Option<Duration>,
    /// Such as `Europe/Berlin`. The default is the scheduler's.
    pub time_zone: Option<String>,
    /// What happens to a time that the clocks go forward over.
    pub dst: Option<DstChoice>,
    /// The first time or date.
    pub start_at: Option<String>,
    /// The last time or date.
    pub end_at: Option<String>,
    /// A date or a range of dates to leave out. It may be repeated.
    pub exclude_dates: Option<Vec<String>>,
    /// The named calendar whose weekends and holidays are avoided.
    pub calendar: Option<String>,
    /// What happens to a time on such a day.
    #[param(inline)]
    pub on_holiday: Option<HolidayChoice>,
}

/// How much of a schedule is wanted.
#[derive(Clone, Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct PreviewLength {
    /// How many times to give.
    #[param(maximum = 100, default = 5)]
    pub count: Option<u32>,
}

/// A schedule's next times.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct SchedulePreview {
    /// The zone in which it was read.
    pub time_zone: String,
    /// The earliest first.
    #[schema(inline)]
    pub items: Vec<PreviewedTime>,
}

/// One time of a schedule.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct PreviewedTime {
    /// In UTC.
    pub at: Time,
    /// In the schedule's zone. Null for `every`, which has none.
    pub local: Option<String>,
    /// True if it stands in for a time on a holiday or a weekend.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub moved: bool,
}

impl ScheduleFields {
    pub fn into_spec(self, default_zone: &str) -> Result<ScheduleSpec, Invalid> {
        let Self { cron, every, time_zone, dst, start_at, end_at, exclude_dates, calendar, on_holiday } =
            self;
        let time_zone = trimmed(time_zone).unwrap_or_else(|| default_zone.to_owned());
        let read_edge = |field, text: Option<String>, edge| {
            let time = text.map(|text| parse_time_or_date(&text, &time_zone, edge));
            time.transpose().map_err(|problem| Invalid::new(field, problem))
        };
        Ok(ScheduleSpec {
            cron: trimmed(cron),
            // The scheduler adds its days.
            calendar: trimmed(calendar)
                .map(|name| belfry_common::proto::CalendarSpec { name, ..Default::default() }),
            on_holiday: on_holiday.map_or(0, |Choice(rule)| rule.into()),
            every_ms: every.map(|Duration(millis)| millis),
            skip_dst_gap: dst == Some(Choice(Dst::Skip)),
            start_at: read_edge("startAt", start_at, Edge::Start)?,
            end_at: read_edge("endAt", end_at, Edge::End)?,
            excluded_dates: exclude_dates.unwrap_or_default(),
            time_zone,
        })
    }
}
