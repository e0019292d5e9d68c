//! Reading Quartz and Unix cron expressions.

use super::calendar::{Calendar, Days, YEARS};

const MONTH_NAMES: &[&str] = &[
    "JANUARY",
    "FEBRUARY",
    "MARCH",
    "APRIL",
    "MAY",
    "JUNE",
    "JULY",
    "AUGUST",
    "SEPTEMBER",
    "OCTOBER",
    "NOVEMBER",
    "DECEMBER",
];
const WEEKDAY_NAMES: &[&str] =
    &["SUNDAY", "MONDAY", "TUESDAY", "WEDNESDAY", "THURSDAY", "FRIDAY", "SATURDAY"];

const SECOND: Field = Field { title: "second", min: 0, max: 59, names: &[], cycle: Some(60) };
const MINUTE: Field = Field { title: "minute", ..SECOND };
const HOUR: Field = Field { title: "hour", min: 0, max: 23, names: &[], cycle: Some(24) };
const DAY_OF_MONTH: Field = Field { title: "day-of-month", min: 1, max: 31, names: &[], cycle: Some(31) };
const MONTH: Field = Field { title: "month", min: 1, max: 12, names: MONTH_NAMES, cycle: Some(12) };
const QUARTZ_WEEKDAY: Field =
    Field { title: "day-of-week", min: 1, max: 7, names: WEEKDAY_NAMES, cycle: Some(7) };
/// Both 0 and 7 are Sunday.
const UNIX_WEEKDAY: Field = Field { min: 0, ..QUARTZ_WEEKDAY };
const YEAR: Field = Field { title: "year", min: YEARS.0, max: YEARS.1, names: &[], cycle: None };

pub(super) fn parse_cron(text: &str) -> Result<Calendar, String> {
    let upper = text.to_ascii_uppercase();
    match upper.split_whitespace().collect::<Vec<_>>()[..] {
        ["@EVERY", ..] => Err("for an interval, leave cron out and give every, such as 5m".to_owned()),
        [shorthand] if shorthand.starts_with('@') => parse_cron(expand(shorthand)?),
        [minute, hour, day, month, weekday] => {
            build(["0", minute, hour, month, "*"], unix_days(day, weekday)?)
        }
        [second, minute, hour, day, month, weekday] => {
            check_weekday_is_clear(day, weekday)?;
            build([second, minute, hour, month, "*"], quartz_days(day, weekday)?)
        }
        [second, minute, hour, day, month, weekday, year] => {
            build([second, minute, hour, month, year], quartz_days(day, weekday)?)
        }
        ref fields => Err(format!(
            "'{text}' has {} fields; write 5 (Unix: minute hour day month weekday), or 6 or 7 (Quartz: second \
             minute hour day month weekday year)",
            fields.len()
        )),
    }
}

fn expand(shorthand: &str) -> Result<&'static str, String> {
    match shorthand {
        "@YEARLY" | "@ANNUALLY" => Ok("0 0 1 1 *"),
        "@MONTHLY" => Ok("0 0 1 * *"),
        "@WEEKLY" => Ok("0 0 * * 0"),
        "@DAILY" | "@MIDNIGHT" => Ok("0 0 * * *"),
        "@HOURLY" => Ok("0 * * * *"),
        _ => Err(format!(
            "'{}' is not one of @hourly, @daily, @weekly, @monthly and @yearly; for an interval, use every",
            shorthand.to_lowercase()
        )),
    }
}

fn build([second, minute, hour, month, year]: [&str; 5], days: Days) -> Result<Calendar, String> {
    let years = (year != "*").then(|| YEAR.values(year)).transpose()?;
    Ok(Calendar {
        seconds: SECOND.set(second)?,
        minutes: MINUTE.set(minute)?,
        hours: HOUR.set(hour)?,
        days,
        months: MONTH.set(month)?,
        holidays: None,
        years: years.map(|years| years.into_iter().map(|year| year as i16).collect()),
        // `0/n` and `/n` are Quartz's usual spellings of `*/n`.
        follows_elapsed_time: !hour.contains(',')
            && ["*", "0/", "/"].iter().any(|start| hour.starts_with(start)),
    })
}

fn unix_days(day: &str, weekday: &str) -> Result<Days, String> {
    // As Kubernetes reads it.
    let [day, weekday] = [day, weekday].map(|field| if field == "?" { "*" } else { field });
    let of_month = DAY_OF_MONTH.set(day)?;
    let of_week = UNIX_WEEKDAY.set(weekday).map(|set| set | set >> 7)?;
    // Unix cron fires on either kind of day, unless one of the two fields begins with a star.
    Ok(if day.starts_with('*') || weekday.starts_with('*') {
        Days::Both { of_month, of_week }
    } else {
        Days::Either { of_month, of_week }
    })
}

/// Six fields without a `?` may be Quartz's or Spring's.
fn check_weekday_is_clear(day: &str, weekday: &str) -> Result<(), String> {
    if weekday.len() == 4 && number(weekday).is_some() {
        return Err(format!(
            "'{weekday}' is a year, as in AWS; put the second first, as in 0 0 12 * * ? {weekday}"
        ));
    }
    let days = weekday.split('#').next().unwrap_or_default();
    if day == "*" && (days.contains(|own: char| own.is_ascii_digit()) || days == "L") {
        return Err(format!(
            "day-of-week '{weekday}' is ambiguous, since 1 is Sunday to Quartz and Monday to Spring; write names such as \
             MON-FRI, or '?' as the day-of-month for Quartz's numbers"
        ));
    }
    Ok(())
}

fn quartz_days(day: &str, weekday: &str) -> Result<Days, String> {
    match (day, weekday) {
        ("?", "?") => Err("'?' may stand in only one of the day-of-month and day-of-week fields".into()),
        (_, "?") => quartz_day_of_month(day),
        ("?" | "*", _) if (day, weekday) != ("*", "*") => quartz_day_of_week(weekday),
        (_, "*") => quartz_day_of_month(day),
        _ => Err(
            "with both a day-of-month and a day-of-week, some schedulers need both to match and others either; write '?' \
             in one of them, or five fields for either"
                .into(),
        ),
    }
}

fn quartz_day_of_month(text: &str) -> Result<Days, String> {
    let (day, nearest_weekday) = text.strip_suffix('W').map_or((text, false), |day| (day, true));
    if text.contains(['L', 'W']) && text.contains(',') {
        return Err(format!("day-of-month '{text}': L and W cannot be part of a list"));
    }
    if day == "L" {
        Ok(Days::BeforeLast { days: 0, nearest_weekday })
    } else if let Some(days) = day.strip_prefix("L-") {
        let days = Field { min: 0, max: 30, ..DAY_OF_MONTH }.value(days)? as i8;
        Ok(Days::BeforeLast { days, nearest_weekday })
    } else if nearest_weekday {
        Ok(Days::NearestWeekday(DAY_OF_MONTH.value(day)? as i8))
    } else {
        Ok(Days::Both { of_month: DAY_OF_MONTH.set(text)?, of_week: u64::MAX })
    }
}

fn quartz_day_of_week(text: &str) -> Result<Days, String> {
    let weekday = |text| QUARTZ_WEEKDAY.value(text).map(|value| value as i8 - 1);
    if text.contains(['L', '#']) && text.contains(',') {
        return Err(format!("day-of-week '{text}': L and # cannot be part of a list"));
    }
    if text == "L" {
        quartz_day_of_week("SAT")
    } else if let Some(day) = text.strip_suffix('L') {
        Ok(Days::LastOfWeek(weekday(day)?))
    } else if let Some((day, nth)) = text.split_once('#') {
        let nth = Field { title: "the number after #", min: 1, max: 5, ..SECOND }.value(nth)? as i8;
        Ok(Days::NthOfWeek { weekday: weekday(day)?, nth })
    } else {
        Ok(Days::Both { of_month: u64::MAX, of_week: QUARTZ_WEEKDAY.set(text)? >> 1 })
    }
}

struct Field {
    title: &'static str,
    min: u32,
    max: u32,
    /// The names of the values from `min` on.
    names: &'static [&'static str],
    /// After how many values a range such as `22-2` wraps round.
    cycle: Option<u32>,
}

impl Field {
    fn set(&self, text: &str) -> Result<u64, String> {
        Ok(self.values(text)?.into_iter().fold(0, |set, value| set | 1 << value))
    }

    fn values(&self, text: &str) -> Result<Vec<u32>, String> {
        let mut values = Vec::new();
        for part in text.split(',') {
            let (range, step) = match part.split_once('/') {
                Some((range, step)) => (range, Some(self.step(step)?)),
                None => (part, None),
            };
            let (first, last) = match (range.split_once('-'), step) {
                _ if range == "*" => (self.min, self.max),
                (Some((first, last)), _) => (self.value(first)?, self.value(last)?),
                (None, Some(_)) if range.is_empty() => (self.min, self.max),
                (None, Some(_)) => (self.value(range)?, self.max),
                (None, None) => (self.value(range)?, self.value(range)?),
            };
            let wrap = match self.cycle {
                _ if first <= last => 0,
                Some(cycle) => cycle,
                None => return Err(format!("{} range '{range}' ends before it begins", self.title)),
            };
            let in_range = (first..=last + wrap).step_by(step.unwrap_or(1));
            values.extend(in_range.map(|value| if value > self.max { value - wrap } else { value }));
        }
        Ok(values)
    }

    fn value(&self, text: &str) -> Result<u32, String> {
        let named = self.names.iter().position(|name| text.len() >= 3 && name.starts_with(text));
        named
            .map(|index| self.min + index as u32)
            .or_else(|| number(text).filter(|value| (self.min..=self.max).contains(value)))
            .ok_or_else(|| format!("{} must be from {} to {}, not '{text}'", self.title, self.min, self.max))
    }

    fn step(&self, text: &str) -> Result<usize, String> {
        let widest = self.cycle.unwrap_or(self.max);
        let step = number(text).filter(|step| (1..=widest).contains(step));
        step.map(|step| step as usize).ok_or_else(|| {
            format!(
                "the {} step must be from 1 to {widest}, not '{text}'; for other rates use every",
                self.title
            )
        })
    }
}

fn number(text: &str) -> Option<u32> {
    text.parse().ok().filter(|_| text.bytes().all(|byte| byte.is_ascii_digit()))
}

#[cfg(test)]
mod tests {
    use super::parse_cron;

    #[test]
    fn an_expression_with_one_meaning_is_read_and_one_with_two_is_refused() {
        let read = |text| parse_cron(text).map(|calendar| format!("{calendar:?}"));
        for (written, meant) in [
            ("0 15 6 * * *", "0 15 6 * * ?"),
            ("*/20 * * * * *", "*/20 * * * * ?"),
            ("0 15 6 L * *", "0 15 6 L * ?"),
            ("0 15 6 * * SAT", "0 15 6 ? * SAT"),
            ("0 15 6 * * FRI#2", "0 15 6 ? * 6#2"),
            ("0 15 6 * * 2 2030", "0 15 6 ? * MON 2030"),
            ("15 6 * * ?", "15 6 * * *"),
            ("15 6 ? * 1", "15 6 * * MON"),
        ] {
            assert_eq!(read(written), Ok(read(meant).unwrap()), "{written}");
        }
        for (text, said) in
            [("0 15 6 * * 6", "ambiguous"), ("0 15 6 * * MON,5", "ambiguous"), ("0 15 6 1 * MON", "both")]
        {
            assert!(read(text).unwrap_err().contains(said), "{text}");
        }
    }
}
