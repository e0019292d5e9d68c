//! What the client commands print: tables for people, JSON for scripts, and progress on a terminal.

use std::io::Write;
use std::time::Duration;

use belfry_api::page::Page;
use belfry_api::values::Time;
use belfry_common::time::now_millis;
use comfy_table::{Table, presets};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

use super::Session;
use crate::client::Answer;

/// What a shell reports for a program that SIGPIPE ended.
const READER_GONE: i32 = 141;

impl Session {
    pub(super) fn print(&self, answer: &impl Serialize, for_people: impl FnOnce() -> String) {
        print(self.json, answer, for_people);
    }

    pub(super) fn print_table<T>(
        &self,
        page: &Answer<Page<T>>,
        what: &str,
        headings: &str,
        row: impl Fn(&T) -> Vec<String>,
    ) {
        self.print(page, || table(what, headings, page.items.iter().map(row)));
    }
}

pub fn print(json: bool, answer: &impl Serialize, for_people: impl FnOnce() -> String) {
    let text = if json {
        serde_json::to_string_pretty(answer).expect("every key is a string")
    } else {
        for_people()
    };
    if !text.is_empty() {
        write(format!("{text}\n").as_bytes());
    }
}

/// `headings` has spaces between them. Without rows it is empty, and standard error says that there are no `what`.
pub fn table(what: &str, headings: &str, rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(headings.split(' '));
    table.add_rows(rows.map(|cells| Vec::from_iter(cells.iter().map(|cell| text(cell)))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 3));
    }
    if table.is_empty() {
        eprintln!("There are no {what}.");
        return String::new();
    }
    table.trim_fmt()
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

/// On one line, and with nothing that a terminal would obey.
pub fn text(text: &str) -> String {
    text.replace(char::is_control, " ")
}

pub fn text_or_dash(given: Option<&str>) -> String {
    text(given.unwrap_or("-"))
}

/// With commas between them, or a dash for none.
pub fn joined(items: &[String]) -> String {
    if items.is_empty() { "-".to_owned() } else { items.join(",") }
}

/// In this machine's zone.
pub(super) fn local_time(Time(time): Time) -> String {
    let time = jiff::Timestamp::from_millisecond(time).expect("it was read as a timestamp");
    let local = jiff::tz::TimeZone::system().to_datetime(time);
    format!("{} {:02}:{:02}:{:02}", local.date(), local.hour(), local.minute(), local.second())
}

/// Such as `5m ago` or `in 2h10m`.
pub(super) fn relative(time: Option<Time>) -> String {
    match time.map(|Time(time)| time - now_millis()) {
        Some(ahead @ 1..) => format!("in {}", length(ahead.max(1000) / 1000 * 1000)),
        Some(behind) => format!("{} ago", length((-behind).max(1000) / 1000 * 1000)),
        None => "-".to_owned(),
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
pub fn progress(template: &str, total: u64) -> ProgressBar {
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
