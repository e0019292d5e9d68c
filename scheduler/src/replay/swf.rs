//! Reading a job log in the Standard Workload Format of the Parallel Workloads Archive.

use std::collections::HashSet;

use anyhow::{Context, bail, ensure};

/// A line has 18, of which the 12th is the last that is read.
const FIELDS_READ: usize = 12;
/// That of a job.
const MAX_SHARDS: i64 = 10_000;
/// A century, which keeps sums of times far from overflow.
const MAX_SECONDS: i64 = 100 * 365 * 86_400;

/// Times are in seconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LoggedJob {
    pub number: i64,
    pub submitted: i64,
    /// At most its limit.
    pub run_time: i64,
    pub has_timed_out: bool,
    pub processors: u32,
    pub limit: i64,
    pub user: i64,
}

#[derive(Debug)]
pub struct JobLog {
    /// By their times of submission.
    pub jobs: Vec<LoggedJob>,
    /// Those without a run time, a size or a limit, and those that need more processors than there are.
    pub left_out: usize,
}

impl JobLog {
    pub fn parse(text: &str, processors: u32) -> anyhow::Result<Self> {
        let (mut log, mut numbers) = (Self { jobs: Vec::new(), left_out: 0 }, HashSet::new());
        for (index, line) in text.lines().enumerate() {
            if line.trim().is_empty() || line.trim_start().starts_with(';') {
                continue;
            }
            let place = || format!("line {}", index + 1);
            match parse_line(line, processors).with_context(place)? {
                Some(job) if !numbers.insert(job.number) => {
                    bail!("{}: job {} is there twice", place(), job.number)
                }
                Some(job) => log.jobs.push(job),
                None => log.left_out += 1,
            }
        }
        ensure!(
            !log.jobs.is_empty(),
            "no job in it has a run time, a requested time and a size of at most {processors}"
        );
        log.jobs.sort_by_key(|job| (job.submitted, job.number));
        Ok(log)
    }
}

fn parse_line(line: &str, processors: u32) -> anyhow::Result<Option<LoggedJob>> {
    let mut fields = Vec::new();
    for (index, word) in line.split_whitespace().enumerate() {
        let number = word.parse().ok().filter(|number: &f64| number.is_finite());
        let word = || belfry_common::proto::shorten(word.to_owned(), 40);
        fields.push(
            number.with_context(|| format!("field {} is {:?}, which is not a number", index + 1, word()))?
                as i64,
        );
    }
    ensure!(fields.len() >= FIELDS_READ, "it has {} fields, and a job has 18", fields.len());
    let (number, submitted, run_time, limit, user) = (fields[0], fields[1], fields[3], fields[8], fields[11]);
    // What it asked for, or else what it was given.
    let size = if fields[7] > 0 { fields[7] } else { fields[4] };
    if run_time <= 0 || limit <= 0 || !(1..=processors.into()).contains(&size) {
        return Ok(None);
    }
    ensure!(size <= MAX_SHARDS, "job {number} has {size} processors, over the limit of 10,000 shards");
    ensure!(
        (0..=MAX_SECONDS).contains(&submitted),
        "its submit time is {submitted}, and must be from 0 to 100 years"
    );
    ensure!(run_time.min(limit) <= MAX_SECONDS, "its run time is over the limit of 100 years");
    let (run_time, has_timed_out, limit) = (run_time.min(limit), run_time > limit, limit.min(MAX_SECONDS));
    Ok(Some(LoggedJob { number, submitted, run_time, has_timed_out, processors: size as u32, limit, user }))
}
