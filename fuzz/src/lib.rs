//! What must hold for any input to the parsers that Belfry wrote itself. A check panics if it does not.

use belfry_common::command_line::{split_command_line, with_unix_path};
use belfry_common::lenient::parse_lenient;
use belfry_common::mesos::{Id, RecordReader};
use belfry_common::proto::ScheduleSpec;
use belfry_common::proto::job_spec::ShardParameters;
use belfry_common::schedule::{Edge, Schedule, parse_time_or_date};
use belfry_common::shard_parameters::parse_shard_parameters;
use belfry_common::time::{format_duration_ms, format_time, parse_duration_ms, parse_time};
use belfry_common::worker_message::{Heard, read_message};
use serde_json::Value;

pub type Check = fn(&[u8]);

/// Each has a folder of its name in `seeds/`.
pub const TARGETS: [(&str, Check); 6] = [
    ("command-line", |input| command_line(&String::from_utf8_lossy(input))),
    ("cron", |input| cron(&String::from_utf8_lossy(input))),
    ("lenient-json", |input| lenient_json(&String::from_utf8_lossy(input))),
    ("record-io", record_io),
    ("time", |input| time(&String::from_utf8_lossy(input))),
    ("worker-protocol", |input| worker_protocol(&String::from_utf8_lossy(input))),
];

/// The words come back from their own quoted form.
fn command_line(line: &str) {
    let _ = parse_shard_parameters(Some(&ShardParameters::Pairs(line.to_owned())));
    assert_eq!(with_unix_path(line).replace('/', "\\"), line.replace('/', "\\"));
    let Ok(words) = split_command_line(line) else { return };
    let quoted = Vec::from_iter(words.iter().map(|word| format!("'{}'", word.replace('\'', r#"'"'"'"#))));
    assert_eq!(split_command_line(&quoted.join(" ")), Ok(words));
}

/// The lines are an expression, a zone and a time. Stepping through times, counting them and looking back agree.
fn cron(text: &str) {
    let mut lines = text.split('\n');
    let (cron, time_zone) = (lines.next().map(str::to_owned), lines.next().unwrap_or("UTC").to_owned());
    let start = lines.next().and_then(|time| parse_time(time).ok()).unwrap_or(1_800_000_000_000);
    let Ok(Some(schedule)) = Schedule::from_spec(&ScheduleSpec { cron, time_zone, ..Default::default() })
    else {
        return;
    };
    let times = Vec::from_iter(
        std::iter::successors(schedule.next_after(start), |time| schedule.next_after(*time)).take(4),
    );
    let Some(&last) = times.last() else { return };
    assert!(start < times[0] && times.is_sorted_by(|earlier, later| earlier < later));
    assert_eq!(schedule.count(start, last), times.len() as u64);
    assert_eq!(schedule.nth_last(start, last, times.len() as u64 - 1), Some(times[0]));
    assert!(schedule.local_time(last).is_some());
}

/// It reads what it writes, and all that strict JSON allows within its depth.
fn lenient_json(text: &str) {
    let lenient = parse_lenient(text);
    if let Ok(value) = &lenient {
        assert_eq!(parse_lenient(&value.to_string()), lenient);
    }
    if let Ok(strict) = text.parse::<Value>()
        && !lenient.as_ref().is_err_and(|problem| problem.contains("nested deeper"))
    {
        assert!(lenient.is_ok());
        assert_eq!(parse_lenient(&strict.to_string()), Ok(strict));
    }
}

/// How the stream is cut makes no difference.
fn record_io(stream: &[u8]) {
    let read_in = |size: usize| {
        let (mut reader, mut found) = (RecordReader::default(), Vec::new());
        for chunk in stream.chunks(size) {
            reader.feed(chunk);
            loop {
                match reader.next_message::<Id>() {
                    Ok(Some(id)) => found.push(id),
                    Ok(None) => break,
                    Err(_) => return (found, false),
                }
            }
        }
        (found, true)
    };
    assert_eq!(read_in(1), read_in(usize::MAX));
}

/// Times and durations come back from the form in which they are shown.
fn time(text: &str) {
    if let Ok(millis) = parse_duration_ms(text) {
        assert_eq!(parse_duration_ms(&format_duration_ms(millis)), Ok(millis));
    }
    for time in
        [Edge::Start, Edge::End].into_iter().flat_map(|edge| parse_time_or_date(text, "Pacific/Apia", edge))
    {
        assert_eq!(parse_time(&format_time(time)), Ok(time));
    }
}

/// Whatever is kept of a message is fit to store and to show.
fn worker_protocol(line: &str) {
    match read_message(line, 1) {
        Ok(Some(Heard::Progress(progress))) => assert!(progress.percent <= 100),
        Ok(Some(Heard::Answer(answer))) => {
            let kept = [&answer.outcome.output, &answer.outcome.state];
            for json in kept.into_iter().flatten() {
                json.parse::<Value>().unwrap();
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_seed_and_past_finding_passes() {
        for (name, check) in super::TARGETS {
            let seeds = std::fs::read_dir(format!("{}/seeds/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
            assert!(
                seeds.map(|seed| check(&std::fs::read(seed.unwrap().path()).unwrap())).count() > 0,
                "{name}"
            );
        }
    }
}
