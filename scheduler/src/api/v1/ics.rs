//! The holidays in an iCalendar file.

use std::collections::BTreeSet;

use belfry_common::invalid::{Invalid, require};
use icalendar::{Calendar, Component, Event, EventLike, EventStatus};
use jiff::civil::Date;
use jiff::{Span, SpanTotal, ToSpan, Unit, ZonedDateTime};

/// How far an event that repeats without end is followed.
const YEARS_AHEAD: i16 = 30;
/// A calendar holds no more days than this.
const MAX_EVENTS: usize = 5000;

/// Each a date or a range, the earliest first.
pub fn dates(text: &str) -> Result<Vec<String>, Invalid> {
    let invalid = |problem: String| Invalid::new("the iCalendar file", problem);
    require(text.to_ascii_uppercase().ends_with("END:VCALENDAR"), "the iCalendar file", "is cut short")?;
    let text = String::from_iter(text.lines().flat_map(|line| [line.trim_end(), "\r\n"]));
    let calendar: Calendar = text
        .parse()
        .map_err(|_| invalid("has a line that is not NAME:VALUE, or a BEGIN without its END".into()))?;
    let mut found = BTreeSet::new();
    // Each replaces or cancels one day of the series that has its id.
    let replaced = BTreeSet::from_iter(
        calendar
            .events()
            .filter_map(|own| Some((own.get_uid(), date_in(own.property_value("RECURRENCE-ID")?)?))),
    );
    for event in calendar.events().filter(|event| event.get_status() != Some(EventStatus::Cancelled)) {
        let name = event.get_summary().or(event.get_uid()).unwrap_or_default();
        found.extend(
            dates_of(event, &replaced).map_err(|problem| invalid(format!("the event '{name}' {problem}")))?,
        );
        require(found.len() <= MAX_EVENTS, "the iCalendar file", "is over the limit of 5,000 days")?;
    }
    require(!found.is_empty(), "the iCalendar file", "has no event")?;
    Ok(found.into_iter().collect())
}

fn dates_of(event: &Event, replaced: &BTreeSet<(Option<&str>, Date)>) -> Result<Vec<String>, String> {
    let first = day_of(event, "DTSTART")?;
    let length = match (event.property_value("DTEND"), event.property_value("DURATION")) {
        (Some(_), _) => day_of(event, "DTEND")? - first,
        (None, Some(text)) => text.parse().map_err(|_| "has a DURATION that cannot be read")?,
        (None, None) => Span::new(),
    };
    let days = length.total(SpanTotal::from(Unit::Day).days_are_24_hours()).unwrap_or_default().ceil() as i64;
    let mut starts = vec![first];
    if let Some(rule) = event.property_value("RRULE") {
        // Without its zone, which a whole day does not need, and which Outlook names in its own way.
        let series = Event::new()
            .add_property("DTSTART", first.to_string().replace('-', ""))
            .add_property("RRULE", rule)
            .get_recurrence()
            .map_err(|error| format!("repeats in a way that cannot be read: {error}"))?
            .limit();
        let days = series.into_iter().map_while(|time| time.date_naive().to_string().parse::<Date>().ok());
        let last_year = ZonedDateTime::now().year() + YEARS_AHEAD;
        starts = days.take_while(|day| day.year() <= last_year).take(MAX_EVENTS + 1).collect();
    }
    let listed = |name: &str| {
        let lists =
            event.multi_properties().get(name).into_iter().flatten().chain(event.properties().get(name));
        BTreeSet::from_iter(lists.flat_map(|own| own.value().split(',')).filter_map(date_in))
    };
    let (excluded, is_series) = (listed("EXDATE"), event.property_value("RECURRENCE-ID").is_none());
    starts.extend(listed("RDATE"));
    starts
        .retain(|day| !(excluded.contains(day) || is_series && replaced.contains(&(event.get_uid(), *day))));
    // The end is the first day after it.
    let show = |start: Date| match days {
        ..=1 => start.to_string(),
        _ => format!("{start}/{}", start.saturating_add((days - 1).min(MAX_EVENTS as i64).days())),
    };
    Ok(starts.into_iter().map(show).collect())
}

/// Some programs write a whole day as from midnight to midnight, and Outlook may give that midnight in UTC.
fn day_of(event: &Event, property: &str) -> Result<Date, String> {
    let text = event.property_value(property).unwrap_or_default();
    let day = date_in(text).ok_or_else(|| format!("has no {property} that can be read"))?;
    match text.split_once('T') {
        Some((_, clock)) if !clock.starts_with("000000") => {
            match event.property_value("X-MICROSOFT-CDO-ALLDAYEVENT") {
                Some("TRUE") => Ok(if clock >= "11" { day.saturating_add(1.day()) } else { day }),
                _ => Err("is for part of a day; take it out, or make it last all day".into()),
            }
        }
        _ => Ok(day),
    }
}

fn date_in(text: &str) -> Option<Date> {
    text.trim().get(..8)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::dates;

    fn read(events: &[&str]) -> Result<Vec<String>, String> {
        let events =
            events.iter().map(|lines| format!("BEGIN:VEVENT\nSUMMARY:Day off\n{lines}\nEND:VEVENT\n"));
        let text = format!("BEGIN:VCALENDAR\nVERSION:2.0\n{}END:VCALENDAR", String::from_iter(events));
        let [unix, windows] = [text.clone(), text.replace('\n', " \r\n")]
            .map(|text| dates(&text).map_err(|error| error.to_string()));
        assert_eq!(unix, windows);
        unix
    }

    #[test]
    fn events_become_dates_and_ranges() {
        let events = [
            "DTSTART;VALUE=DATE:20271224\nDTEND;VALUE=DATE:20271227",
            "DTSTART;VALUE=DATE:20270101",
            "DTSTART:20270102\nDURATION:P2D",
            "DTSTART;TZID=Asia/Tokyo:20270501T000000\nDTEND;TZID=Asia/Tokyo:20270502T000000",
            "DTSTART;VALUE=DATE:20270601\nSTATUS:CANCELLED",
            "DTSTART;VALUE=DATE:20271125\nRRULE:FREQ=YEARLY;BYMONTH=11;\n BYDAY=4TH;UNTIL=20291231\nEXDATE;VALUE=DATE:20281123",
        ];
        let wanted = [
            "2027-01-01",
            "2027-01-02/2027-01-03",
            "2027-05-01",
            "2027-11-25",
            "2027-12-24/2027-12-26",
            "2029-11-22",
        ];
        assert_eq!(read(&events).unwrap(), wanted);
        assert!(
            read(&["DTSTART;VALUE=DATE:20200101\nRRULE:FREQ=YEARLY"])
                .unwrap()
                .contains(&"2050-01-01".to_owned())
        );
    }

    #[test]
    fn outlooks_zones_and_a_moved_day_are_read() {
        let events = [
            "UID:a\nDTSTART;TZID=\"W. Europe Standard Time\":20270501T000000\nRRULE:FREQ=YEARLY;UNTIL=20290502T220000Z",
            "UID:a\nRECURRENCE-ID;VALUE=DATE:20280501\nDTSTART;VALUE=DATE:20280502",
            "DTSTART:20271002T220000Z\nDTEND:20271003T220000Z\nX-MICROSOFT-CDO-ALLDAYEVENT:TRUE",
        ];
        assert_eq!(read(&events).unwrap(), ["2027-05-01", "2027-10-03", "2028-05-02", "2029-05-01"]);
    }

    #[test]
    fn what_is_not_a_whole_day_is_named() {
        for (event, cause) in [
            ("DTSTART:20271224T120000", "'Day off' is for part of a day"),
            ("DTEND:20271224", "has no DTSTART"),
            ("DTSTART:20270101\nRRULE:FREQ=DAILY", "over the limit of 5,000"),
        ] {
            assert!(read(&[event]).unwrap_err().contains(cause), "{:?}", read(&[event]));
        }
    }
}
