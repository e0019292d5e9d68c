//! Named calendars of business days.

use belfry_common::invalid::Invalid;
use belfry_common::proto::CalendarSpec;
use belfry_common::schedule::WEEKDAYS;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use crate::page::Page;

pub type CalendarList = Page<Calendar>;

/// The days on which a business is closed. Jobs name it in `calendar`.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Calendar {
    /// Its name. A request may leave it out, since the path has it.
    pub name: Option<String>,
    /// Its holidays, such as `2027-01-01` or `2027-12-24/2027-12-26`.
    pub dates: Option<Vec<String>>,
    /// The days of each week that are closed, such as `friday` or `FRI`. The default is Saturday and Sunday.
    pub weekend: Option<Vec<String>>,
}

impl Calendar {
    pub fn of(spec: &CalendarSpec) -> Self {
        let weekend =
            spec.weekend.iter().filter_map(|day| WEEKDAYS.get(*day as usize)).map(|name| name.to_string());
        Self {
            name: Some(spec.name.clone()),
            dates: Some(spec.dates.clone()),
            weekend: Some(weekend.collect()),
        }
    }

    pub fn into_spec(self, name: &str) -> Result<CalendarSpec, Invalid> {
        let number = |text: &String| {
            let wanted = text.trim().to_lowercase();
            let found = WEEKDAYS.iter().position(|name| wanted.len() >= 3 && name.starts_with(&wanted));
            found.map(|day| day as u32).ok_or_else(|| {
                Invalid::new("weekend", format!("'{text}' is not a day such as saturday or SAT"))
            })
        };
        let weekend = self.weekend.map_or(Ok(vec![6, 0]), |names| names.iter().map(number).collect())?;
        let dates = self.dates.into_iter().flatten().map(|date| date.trim().to_owned()).collect();
        let spec = CalendarSpec { name: name.to_owned(), dates, weekend };
        spec.validate().map(|()| spec)
    }
}
