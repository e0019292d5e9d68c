//! What the client commands print: tables for people, JSON for scripts, and progress on a terminal.

use std::io::Write;
use std::time::Duration;

use belfry_common::time::{now_millis, parse_time};
use comfy_table::{Table, presets};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::Value;

use super::Session;

/// What a shell reports for a program that SIGPIPE ended.
const READER_GONE: i32 = 141;

impl Session {
    pub(super) fn print(&self, answer: &Value, for_people: impl FnOnce() -> String) {
        print(self.json, answer, for_people);
    }

    pub(super) fn print_table(
        &self,
        page: &Value,
        what: &str,
        headings: &str,
        row: impl Fn(&Value) -> Vec<String>,
    ) {
        print_table(self.json, page, what, headings, row);
    }
}

pub fn print(json: bool, answer: &Value, for_people: impl FnOnce() -> String) {
    match if json { format!("{answer:#}") } else { for_people() } {
        text if text.is_empty() => {}
        text => write(format!("{text}\n").as_bytes()),
    }
}

/// For a list from the API. `headings` has spaces between them.
pub fn print_table(
    json: bool,
    page: &Value,
    what: &str,
    headings: &str,
    row: impl Fn(&Value) -> Vec<String>,
) {
    print(json, page, || {
        let mut table = Table::new();
        table
            .load_style(presets::NOTHING)
            .set_header(headings.split(' '))
            .add_rows(items(page).iter().map(row));
        for column in table.column_iter_mut() {
            column.set_padding((0, 3));
        }
        if table.is_empty() {
            eprintln!("There are no {what}.");
            return String::new();
        }
        table.trim_fmt()
    });
}

pub fn write(bytes: &[u8]) {
    let mut output = std::io::stdout().lock();
    if let Err(error) = output.write_all(bytes).and_then(|()| output.flush()) {
        if error.kind() == std::io::ErrorKind::BrokenPipe {
            std::process::exit(READER_GONE);
        }
        eprintln!("error: cannot write the output: {error}");
        std::process::exit(1);
    }
}

pub(super) fn items(page: &Value) -> &[Value] {
    list(&page["items"])
}

pub fn list(array: &Value) -> &[Value] {
    array.as_array().map_or(&[], Vec::as_slice)
}

/// On one line, and with nothing that a terminal would obey. Null is a dash.
pub fn text(value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::String(text) => text.replace(char::is_control, " "),
        Value::Number(number) => number.as_f64().map_or(number.to_string(), |number| number.to_string()),
        other => other.to_string(),
    }
}

pub(super) fn millis(time: &Value) -> Option<i64> {
    parse_time(time.as_str()?).ok()
}

/// In this machine's zone.
pub(super) fn local_time(time: &Value) -> String {
    let Some(time) = millis(time).and_then(|time| jiff::Timestamp::from_millisecond(time).ok()) else {
        return text(time);
    };
    let local = jiff::tz::TimeZone::system().to_datetime(time);
    format!("{} {:02}:{:02}:{:02}", local.date(), local.hour(), local.minute(), local.second())
}

/// Such as `5m ago` or `in 2h10m`.
pub(super) fn relative(time: &Value) -> String {
    match millis(time).map(|time| time - now_millis()) {
        Some(ahead @ 1..) => format!("in {}", length(ahead.max(1000) / 1000 * 1000)),
        Some(behind) => format!("{} ago", length((-behind).max(1000) / 1000 * 1000)),
        None => text(time),
    }
}

/// In its two largest units.
pub(super) fn length(millis: i64) -> String {
    let two = |large: i64, small: i64, units: [&str; 2]| match (millis / large, millis % large / small) {
        (whole, 0) => format!("{whole}{}", units[0]),
        (whole, rest) => format!("{whole}{}{rest}{}", units[0], units[1]),
    };
    match millis {
        ..1000 => format!("{millis}ms"),
        1000..60_000 => format!("{}s", (millis / 100) as f64 / 10.0),
        60_000..3_600_000 => two(60_000, 1000, ["m", "s"]),
        3_600_000..86_400_000 => two(3_600_000, 60_000, ["h", "m"]),
        _ => two(86_400_000, 3_600_000, ["d", "h"]),
    }
}

/// Drawn only on a terminal, and cleared when it is dropped.
pub(super) fn progress(template: &str, total: u64) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is ours").progress_chars("=> ");
    let bar = ProgressBar::new(total).with_style(style);
    bar.enable_steady_tick(Duration::from_millis(120));
    bar
}

pub(super) fn spinner(doing: &str) -> ProgressBar {
    progress("{spinner} {msg} ({elapsed})", 0).with_message(doing.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_length_has_at_most_two_units() {
        assert_eq!(
            [7, 1250, 60_000, 61_000, 7_980_000, 90_000_000].map(length),
            ["7ms", "1.2s", "1m", "1m1s", "2h13m", "1d1h"]
        );
    }
}
