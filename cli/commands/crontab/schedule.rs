//! The time fields that some crons take and a job's `cron` does not.

use belfry_common::hash::stable_hash;

/// Of each field: its name, and its first and last value.
const FIELDS: [(&str, u64, u64); 5] =
    [("minute", 0, 59), ("hour", 0, 23), ("day-of-month", 1, 31), ("month", 1, 12), ("day-of-week", 0, 6)];
const NAMES: [&str; 2] = ["SUN MON TUE WED THU FRI SAT", "- JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC"];

/// Such as `1-5`, `?` or `MON-FRI`.
pub(super) fn is_time_field(word: &str) -> bool {
    let is_value = |part: &str| {
        part.bytes().all(|byte| byte.is_ascii_digit())
            || NAMES[0].split(' ').any(|name| name.eq_ignore_ascii_case(part))
    };
    word.starts_with(['?', '*'])
        || word.starts_with(char::is_alphanumeric) && word.split([',', '-', '/', '#']).all(is_value)
}

/// The same times as a job's `cron`, and what the user should know of each change. `seed` decides the random choices.
pub(super) fn as_job_cron(fields: &[&str], seed: &str) -> (String, Vec<String>) {
    if let [shorthand] = fields {
        let cron = match *shorthand {
            "@every_minute" => "* * * * *",
            "@every_second" => "* * * * * ?",
            other => other,
        };
        return (cron.to_owned(), Vec::new());
    }
    let mut notes = Vec::new();
    let mut rewrite = |part: &str, (title, min, max): (&str, u64, u64)| {
        if let Some(chosen) = choose(part, (min, max), stable_hash(max, seed)) {
            notes.push(format!("cron picks the {title} '{part}' at random, and the job always has {chosen}"));
            return chosen;
        }
        let Some(first) = first_of_wide_step(part, (min, max)) else { return part.to_owned() };
        notes.push(format!(
            "the {title} '{part}' matches only its first value, as in cron; for a longer interval, use every"
        ));
        first
    };
    let mut rewrite_field = |(field, range): (&&str, _)| {
        Vec::from_iter(field.split(',').map(|part| rewrite(part, range))).join(",")
    };
    (Vec::from_iter(fields.iter().zip(FIELDS).map(&mut rewrite_field)).join(" "), notes)
}

/// For `10~40` and `~`, which are one value, and `0~30/10`, which begins at a random one.
fn choose(part: &str, (min, max): (u64, u64), random: u64) -> Option<String> {
    let (range, step) = part.split_once('/').map_or((part, None), |(range, step)| (range, Some(step)));
    let (first, last) = range.split_once('~')?;
    let named = |text: &str| {
        NAMES.iter().find_map(|names| names.split(' ').position(|name| name.eq_ignore_ascii_case(text)))
    };
    let bound = |text: &str, open| match text {
        "" => Some(open),
        _ => text.parse::<u8>().ok().map(u64::from).or_else(|| Some(named(text)? as u64)),
    };
    let (first, last) = (bound(first, min)?, bound(last, max)?);
    let count = last.checked_sub(first)? + 1;
    Some(match step {
        None => (first + random % count).to_string(),
        Some(step) => format!("{}-{last}/{step}", first + random.checked_rem(count.min(step.parse().ok()?))?),
    })
}

/// For a step such as `*/48` among hours, which cron takes.
fn first_of_wide_step(part: &str, (min, max): (u64, u64)) -> Option<String> {
    let (range, step) = part.split_once('/')?;
    let widest = max - min + 1;
    step.parse::<u64>().ok().filter(|step| *step > widest)?;
    Some(match range {
        // A star changes how the two kinds of day combine, so it stays.
        "*" if matches!(widest, 7 | 31) => format!("*/{widest}"),
        "*" => min.to_string(),
        _ => range.split('-').next()?.to_owned(),
    })
}
