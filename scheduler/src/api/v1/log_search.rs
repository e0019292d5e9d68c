//! `/api/v1/logs`: the lines of a job's logs that hold a text.
//!
//! There is no index. Each call reads logs for a limited time, and its cursor says where the next goes on.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::State;
use belfry_api::run::{LogLine, LogLineList, LogSearch, RunQuery};
use belfry_common::id::RunId;
use belfry_common::invalid::require;
use belfry_common::proto::{AttemptRecord, RunRecord};
use belfry_common::time::UnixMillis;
use futures_util::TryStreamExt;
use regex::bytes::{Regex, RegexBuilder};
use tokio::sync::Semaphore;

use crate::api::caller::Caller;
use crate::api::error::{ApiError, Reply, overloaded};
use crate::api::extract::Query;
use crate::api::services::{Services, Shared};
use crate::api::v1::logs;
use crate::api::v1::paging::{Paging, bad_cursor, page};
use crate::api::v1::runs::read_filter;
use crate::core::{RunFilter, RunPosition};

/// Well within what a standby waits for the leader's answer.
const TIME_FOR_A_PAGE: Duration = Duration::from_secs(5);
const MAX_TEXT_BYTES: usize = 500;
const MAX_LINE_BYTES: usize = 1000;
const RUNS_AT_ONCE: usize = 200;

/// What the reader of a log says of the parts that it cannot give.
static NOTE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?m)^\[belfry: .*\]$").expect("it is valid"));
/// Each holds a whole log in memory.
static SEARCHES: Semaphore = Semaphore::const_new(8);

/// Where a search goes on.
#[derive(Clone, Copy)]
struct Cursor {
    run: RunPosition,
    /// The shard and the attempt's number.
    attempt: (u32, u32),
    /// How many of that attempt's matches have been given.
    given: usize,
}

struct Search {
    services: Arc<Services>,
    caller: Caller,
    text: Regex,
    times: (UnixMillis, UnixMillis),
    limit: usize,
    deadline: Instant,
    found: Vec<LogLine>,
    is_partial: bool,
}

/// Search the logs of a job's runs, the latest run first
///
/// A page may be short or empty and still have a `next`. It is `partial` if runs or parts of logs could not be read.
#[utoipa::path(get, path = "/api/v1/logs", params(LogSearch), responses((status = 200, body = LogLineList)))]
pub async fn search(
    State(services): Shared,
    caller: Caller,
    Query(mut query): Query,
) -> Reply<Json<LogLineList>> {
    let LogSearch { job, search, from, to } = query.take()?;
    let Paging { limit, after } = Paging::read(query)?;
    let is_sound = (1..=MAX_TEXT_BYTES).contains(&search.len()) && !search.contains('\n');
    require(is_sound, "search", "must be one line of 1 to 500 bytes")?;
    let start = after.map(|key| Cursor::parse(&key).ok_or_else(bad_cursor)).transpose()?;
    let asked = RunQuery { job: Some(job.clone()), from, to, ..RunQuery::default() };
    let asked = read_filter(&services, &caller, asked).await?;
    let text = RegexBuilder::new(&regex::escape(&search)).case_insensitive(true).build();

    let _turn = SEARCHES.try_acquire().map_err(|_| overloaded("too many searches of logs are under way"))?;
    let mut search = Search {
        services,
        caller,
        text: text.map_err(|error| ApiError::bad_request(format!("search: {error}")))?,
        times: (asked.earliest, asked.before.scheduled_at),
        limit,
        deadline: Instant::now() + TIME_FOR_A_PAGE,
        found: Vec::new(),
        is_partial: false,
    };
    let next = search.through_job(&job, start).await?;
    let mut shown = page(search.found, next.map(Cursor::format).as_deref());
    shown.partial = search.is_partial;
    Ok(shown)
}

impl Search {
    /// Gives where it stopped, unless that is the end.
    async fn through_job(&mut self, job: &str, start: Option<Cursor>) -> Reply<Option<Cursor>> {
        let just_after = |run: RunPosition| {
            RunPosition { id: RunId(run.id.0.saturating_add(1)), ..run }.min(RunPosition::LAST)
        };
        let mut before =
            Some(start.map_or(RunPosition::first_at(self.times.1), |start| just_after(start.run)));
        while let Some(position) = before {
            let filter = RunFilter { before: position, limit: RUNS_AT_ONCE, ..RunFilter::of_job(job) };
            let runs = self.services.run_reader.runs(self.caller.narrow(filter)?).await?;
            self.is_partial |= runs.partial;
            for run in &runs.runs {
                let whole = Cursor { run: RunPosition::of(run), attempt: (0, 0), given: 0 };
                let from = start.filter(|start| start.run == whole.run).unwrap_or(whole);
                if let Some(stop) = self.through_run(run, from).await? {
                    return Ok(Some(stop));
                }
            }
            before = runs.next;
        }
        Ok(None)
    }

    async fn through_run(&mut self, run: &RunRecord, from: Cursor) -> Reply<Option<Cursor>> {
        if Instant::now() > self.deadline {
            return Ok(Some(from));
        }
        if run.started_at.is_none() || !self.is_in_time(run, run.started_at, run.ended_at) {
            return Ok(None);
        }
        let Some(records) = self.services.run_reader.run(from.run.id).await? else { return Ok(None) };
        for shard in records.shards.iter().skip(from.attempt.0 as usize) {
            for attempt in &shard.attempts {
                let key = (shard.item, attempt.number);
                if key < from.attempt || !self.is_in_time(run, attempt.started_at, attempt.ended_at) {
                    continue;
                }
                let given = if key == from.attempt { from.given } else { 0 };
                let stop = self.through_attempt(Cursor { attempt: key, given, ..from }, attempt).await?;
                if stop.is_some() {
                    return Ok(stop);
                }
                if Instant::now() > self.deadline {
                    return Ok(Some(Cursor { attempt: (key.0, key.1 + 1), given: 0, ..from }));
                }
            }
        }
        Ok(None)
    }

    async fn through_attempt(&mut self, from: Cursor, attempt: &AttemptRecord) -> Reply<Option<Cursor>> {
        let (shard, wanted) = (from.attempt.0, self.limit - self.found.len());
        let log = logs::read(
            self.services.clone(),
            self.caller.clone(),
            (from.run.id, shard, Some(attempt.clone())),
            false,
        );
        let log = log.try_concat().await.map_err(|error| ApiError::unavailable(error.to_string()))?;
        self.is_partial |= NOTE.is_match(&log);
        let text = self.text.clone();
        let scan = move || Vec::from_iter(matching_lines(&log, &text).skip(from.given).take(wanted + 1));
        let lines = tokio::task::spawn_blocking(scan)
            .await
            .map_err(|error| ApiError::unavailable(error.to_string()))?;
        let stop = (lines.len() > wanted).then(|| Cursor { given: from.given + wanted, ..from });
        let show = |line| LogLine { run_id: from.run.id.to_string(), shard, attempt: attempt.number, line };
        self.found.extend(lines.into_iter().take(wanted).map(show));
        Ok(stop)
    }

    /// A service's run was scheduled long before its latest lines were written.
    fn is_in_time(&self, run: &RunRecord, started: Option<UnixMillis>, ended: Option<UnixMillis>) -> bool {
        let (first, end) = self.times;
        (first..end).contains(&run.scheduled_at)
            || started.is_some_and(|time| time < end)
                && ended.unwrap_or_else(belfry_common::time::now_millis) >= first
    }
}

fn matching_lines(log: &[u8], text: &Regex) -> impl Iterator<Item = String> {
    log.split(|byte| matches!(byte, b'\n' | b'\r')).filter_map(|line| {
        let latest_start = line.len().saturating_sub(MAX_LINE_BYTES);
        let start = text
            .find(line)
            .filter(|_| !NOTE.is_match(line))?
            .start()
            .saturating_sub(MAX_LINE_BYTES / 4)
            .min(latest_start);
        Some(String::from_utf8_lossy(&line[start..line.len().min(start + MAX_LINE_BYTES)]).into_owned())
    })
}

impl Cursor {
    fn format(self) -> String {
        let Self { run, attempt: (shard, number), given } = self;
        format!("{} {} {shard} {number} {given}", run.scheduled_at, run.id)
    }

    fn parse(key: &str) -> Option<Self> {
        let [time, id, shard, number, given] = Vec::from_iter(key.split(' '))[..] else { return None };
        Some(Self {
            run: RunPosition { scheduled_at: time.parse().ok()?, id: id.parse().ok()? },
            attempt: (shard.parse().ok()?, number.parse().ok()?),
            given: given.parse::<u32>().ok()? as usize,
        })
    }
}
