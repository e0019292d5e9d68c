//! Following a run and its output, through retries and changes of leader.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::bail;
use belfry_api::overview::Version;
use belfry_api::run::{Run, Shard};
use futures_util::stream::{self, FuturesUnordered, StreamExt};
use indicatif::ProgressBar;
use reqwest::{Method, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::output::{self, progress, text};
use crate::client::{Answer, Client, Refused, Unavailable};

/// Longer than a change of leader or a restart takes.
const OUTAGE_TIMEOUT: Duration = Duration::from_secs(60);
const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// A busy scheduler changes all the time.
const LOOK_AT_MOST_EVERY: Duration = Duration::from_millis(100);
const LOGS_AT_ONCE: usize = 64;
const MAX_LINE_BYTES: usize = 64 << 10;

/// Reads one resource again whenever anything has changed.
pub(super) struct Watch<'a> {
    client: &'a Client,
    path: &'a [&'a str],
    version: String,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Destination {
    Output,
    Errors,
    JsonLines,
}

#[derive(Clone, Copy)]
pub(super) struct Reading {
    pub follows: bool,
    pub shard: Option<u64>,
    pub attempt: Option<u64>,
    /// Otherwise each shard begins with the attempt that is its last now.
    pub is_from_first: bool,
    pub to: Destination,
}

struct Printer<'a> {
    bar: &'a ProgressBar,
    to: Destination,
    shard: u64,
    attempt: u64,
    marks_lines: bool,
    unfinished_line: Vec<u8>,
    /// What it has printed does not end with a line break.
    is_within_line: bool,
}

/// One line of output under `--json`.
#[derive(Serialize)]
struct JsonLine<'a> {
    shard: u64,
    attempt: u64,
    line: &'a str,
}

impl<'a> Watch<'a> {
    pub fn of(client: &'a Client, path: &'a [&'a str]) -> Self {
        Self { client, path, version: String::new() }
    }

    pub async fn next<T: DeserializeOwned>(&mut self) -> anyhow::Result<Answer<T>> {
        if !self.version.is_empty() {
            tokio::time::sleep(LOOK_AT_MOST_EVERY).await;
        }
        let look = async || {
            let version =
                self.client.get::<Version>(&["changes"], &[("since", &self.version)]).await?.body.version;
            Ok((version, self.client.get(self.path, &[]).await?))
        };
        let (version, found) = with_retries(look).await?;
        self.version = version;
        Ok(found)
    }
}

/// Gives the run as it was last seen.
pub(super) async fn read_logs(
    client: &Client,
    mut run: Answer<Run>,
    reading: Reading,
) -> anyhow::Result<Answer<Run>> {
    let id = run.id.clone();
    check_choice(&run, reading)?;
    let bar = if reading.follows {
        progress("{spinner} [{bar:20}] {pos}/{len} shards, {elapsed}  {wide_msg}", 0)
    } else {
        ProgressBar::hidden()
    };
    let path = ["runs", id.as_str()];
    let updates =
        stream::unfold(Watch::of(client, &path), async |mut watch| Some((watch.next().await, watch)));
    let (mut updates, mut copies) = (Box::pin(updates), FuturesUnordered::new());
    let (mut last_read, mut busy, mut told) = (BTreeMap::new(), BTreeSet::new(), String::new());
    for shard in run.shards().iter().filter(|_| !reading.is_from_first) {
        last_read.insert(
            u64::from(shard.item),
            shard.attempts.last().map_or(0, |last| u64::from(last.number) - 1),
        );
    }
    loop {
        let shards = run.shards();
        let marks_lines = shards.len() > 1 && reading.shard.is_none();
        for shard in
            shards.iter().filter(|shard| reading.shard.is_none_or(|only| u64::from(shard.item) == only))
        {
            let item = u64::from(shard.item);
            let after = last_read.entry(item).or_default();
            let mut numbers = shard.attempts.iter().map(|attempt| u64::from(attempt.number));
            let next = numbers.find(|number| {
                reading.attempt.map_or(number > after, |only| *number == only && *after != u64::MAX)
            });
            // Without following, one at a time keeps the shards in order.
            let has_capacity = busy.len() < if reading.follows { LOGS_AT_ONCE } else { 1 };
            if let Some(attempt) = next.filter(|_| has_capacity && busy.insert(item)) {
                *after = if reading.attempt.is_some() { u64::MAX } else { attempt };
                let printer = Printer {
                    bar: &bar,
                    to: reading.to,
                    shard: item,
                    attempt,
                    marks_lines,
                    unfinished_line: Vec::new(),
                    is_within_line: false,
                };
                copies.push(copy(client, &id, printer, reading.follows));
            }
        }
        let awaits_changes = reading.follows && run.ended_at.is_none();
        if copies.is_empty() && !awaits_changes {
            return Ok(run);
        }
        show_progress(&bar, &run, reading.follows, &mut told);
        tokio::select! {
            Some(shard) = copies.next() => { busy.remove(&shard?); }
            Some(newer) = updates.next(), if awaits_changes => run = newer?,
        }
    }
}

fn check_choice(run: &Run, reading: Reading) -> anyhow::Result<()> {
    let shards =
        run.shards().iter().filter(|shard| reading.shard.is_none_or(|only| u64::from(shard.item) == only));
    let mut attempts = shards.clone().flat_map(|shard| &shard.attempts);
    let missing = match (reading.shard, reading.attempt) {
        (Some(shard), _) if shards.count() == 0 => format!("shard {shard}"),
        (_, Some(only)) if !attempts.any(|attempt| u64::from(attempt.number) == only) => {
            format!("attempt {only}")
        }
        _ => return Ok(()),
    };
    bail!(Refused(StatusCode::NOT_FOUND, format!("run {} has no {missing}", run.id)))
}

/// Where there is no terminal, each new kind of wait is told once.
fn show_progress(bar: &ProgressBar, run: &Run, follows: bool, told: &mut String) {
    let has_ended = |shard: &&Shard| !matches!(shard.state.as_str(), "pending" | "running" | "blocked");
    bar.set_length(run.shards().len() as u64);
    bar.set_position(run.shards().iter().filter(has_ended).count() as u64);
    bar.set_message(text(run.reason.as_ref().map_or(&run.state, |reason| &reason.message)));
    let Some(reason) = &run.reason else { return };
    let is_waiting = follows && run.ended_at.is_none() && reason.code != "cancelled";
    if bar.is_hidden() && is_waiting && *told != reason.code {
        told.clone_from(&reason.code);
        eprintln!("Waiting: {}", text(&reason.message));
    }
}

/// Gives the shard. If the answer breaks off, it asks again and leaves out what it has shown.
async fn copy(client: &Client, run: &str, mut printer: Printer<'_>, follows: bool) -> anyhow::Result<u64> {
    let [shard, attempt, follow] =
        [printer.shard.to_string(), printer.attempt.to_string(), follows.to_string()];
    let (path, query) =
        (["runs", run, "logs"], [("shard", shard.as_str()), ("attempt", &attempt), ("follow", &follow)]);
    let mut shown = 0;
    'again: loop {
        let mut response = match with_retries(async || client.send(Method::GET, &path, &query, Ok).await)
            .await
        {
            // A service forgets its old attempts.
            Err(error) if matches!(error.downcast_ref(), Some(Refused(StatusCode::NOT_FOUND, _))) => break,
            response => response?,
        };
        let mut received = 0;
        loop {
            let Ok(chunk) = response.chunk().await else { break tokio::time::sleep(RETRY_PAUSE).await };
            let Some(chunk) = chunk else { break 'again };
            printer.print(&chunk[(shown - received).min(chunk.len())..], false);
            received += chunk.len();
            shown = shown.max(received);
        }
    }
    // Another attempt may follow.
    printer.print(if follows && printer.is_within_line { b"\n" } else { b"" }, true);
    Ok(printer.shard)
}

impl Printer<'_> {
    fn print(&mut self, data: &[u8], is_last: bool) {
        self.unfinished_line.extend(data);
        // A bar is redrawn over a line that has not ended.
        let is_by_line = self.marks_lines || self.to == Destination::JsonLines || !self.bar.is_hidden();
        let end = match is_by_line && !is_last && self.unfinished_line.len() < MAX_LINE_BYTES {
            true => self.unfinished_line.iter().rposition(|byte| *byte == b'\n').map_or(0, |index| index + 1),
            false => self.unfinished_line.len(),
        };
        let mut ready: Vec<_> = self.unfinished_line.drain(..end).collect();
        self.is_within_line = !is_by_line && ready.last().map_or(self.is_within_line, |last| *last != b'\n');
        if is_by_line {
            ready = ready.split_inclusive(|byte| *byte == b'\n').flat_map(|line| self.format(line)).collect();
        }
        self.bar.suspend(|| match self.to {
            Destination::Errors => {
                let _ = std::io::stderr().write_all(&ready);
            }
            Destination::Output | Destination::JsonLines => output::write(&ready),
        });
    }

    fn format(&self, line: &[u8]) -> Vec<u8> {
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        if self.to == Destination::JsonLines {
            let line =
                JsonLine { shard: self.shard, attempt: self.attempt, line: &String::from_utf8_lossy(line) };
            return format!("{}\n", serde_json::to_string(&line).expect("it has no map")).into();
        }
        let mark = if self.marks_lines { format!("[{}] ", self.shard) } else { String::new() };
        [mark.as_bytes(), line, b"\n"].concat()
    }
}

pub(super) async fn with_retries<T>(call: impl AsyncFn() -> anyhow::Result<T>) -> anyhow::Result<T> {
    let mut failing_since = None;
    loop {
        match call().await {
            Err(error)
                if error.is::<Unavailable>()
                    && failing_since.get_or_insert_with(Instant::now).elapsed() < OUTAGE_TIMEOUT =>
            {
                tokio::time::sleep(RETRY_PAUSE).await
            }
            outcome => return outcome,
        }
    }
}
