//! An attempt's output: from its agent while that has it, else the end that came with the result.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use belfry_api::run::LogQuery;
use belfry_common::id::{AttemptId, RunId};
use belfry_common::proto::{AttemptRecord, AttemptState, LogChunk, ReadLog};
use futures_util::{Stream, StreamExt, stream};
use tokio::sync::mpsc;
use tokio::sync::mpsc::error::SendTimeoutError;
use tokio_stream::wrappers::ReceiverStream;

use crate::api::caller::Caller;
use crate::api::error::{ApiError, Reply};
use crate::api::extract::{Name, Query};
use crate::api::lookup::{find, parse_id};
use crate::api::server::WRITE_TIMEOUT;
use crate::api::services::{Services, Shared};
use crate::core::{Core, LinkId, LogSource, RunWithShards};
use crate::driver::{Awaited, Unavailable};

/// Read or follow an attempt's output
#[utoipa::path(
    get, path = "/api/v1/runs/{id}/logs",
    params(LogQuery),
    responses((status = 200, body = String, content_type = "text/plain")),
)]
pub async fn get(
    State(services): Shared,
    Name(id): Name,
    caller: Caller,
    Query(query): Query,
) -> Reply<Response> {
    let LogQuery { shard, attempt: number, follow } = query.read()?;
    let (item, follow) = (shard.unwrap_or(0), follow.unwrap_or(false));
    let run = parse_id(&id)?;
    let attempt = select(&find(&services, run).await?, item, number)?;
    let chunks = read(services, caller, (run, item, attempt), follow);
    let headers =
        [(header::CONTENT_TYPE, "text/plain; charset=utf-8"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
    Ok((headers, Body::from_stream(chunks)).into_response())
}

/// Without an attempt, it follows the shard's first.
pub fn read(
    services: Arc<Services>,
    caller: Caller,
    (run, item, attempt): (RunId, u32, Option<AttemptRecord>),
    follow: bool,
) -> impl Stream<Item = io::Result<Vec<u8>>> {
    let (sender, chunks) = mpsc::channel(1);
    let mut reader =
        Reader { services, caller, run, item, follow, offset: 0, sender: sender.clone(), is_cut: false };
    let reading = tokio::spawn(async move {
        tokio::select! {
            _ = reader.send_log(attempt) => {}
            () = sender.closed() => {}
        }
        reader.is_cut
    });
    // A log that is cut short must not look complete.
    let error_if_cut = stream::once(reading).filter_map(async |is_cut| {
        is_cut.unwrap_or(true).then(|| Err(io::Error::other("the log was cut short")))
    });
    ReceiverStream::new(chunks).map(Ok).chain(error_if_cut)
}

/// `None` if no attempt was asked for by number and the shard has had none.
fn select(records: &RunWithShards, item: u32, number: Option<u32>) -> Reply<Option<AttemptRecord>> {
    let attempts = match records.shards.get(item as usize) {
        Some(shard) => &shard.attempts[..],
        None if item == 0 => &[],
        None => return Err(ApiError::not_found(format!("shard: the run has no shard {item}"))),
    };
    let Some(number) = number else { return Ok(attempts.last().cloned()) };
    let attempt = attempts.iter().find(|attempt| attempt.number == number).cloned();
    attempt
        .map(Some)
        .ok_or_else(|| ApiError::not_found(format!("attempt: shard {item} has no attempt {number}")))
}

struct Reader {
    services: Arc<Services>,
    caller: Caller,
    run: RunId,
    item: u32,
    follow: bool,
    /// How much of the output has been sent or declared missing.
    offset: u64,
    sender: mpsc::Sender<Vec<u8>>,
    /// The client has stopped reading, or may no longer read.
    is_cut: bool,
}

impl Reader {
    async fn send_log(&mut self, attempt: Option<AttemptRecord>) -> Option<()> {
        let attempt = match attempt {
            None if self.follow => self.first_attempt().await?,
            attempt => attempt?,
        };
        let mut link = self.source(&attempt).await.ok().and_then(|source| source.link);
        loop {
            if let Some(link) = link
                && (self.send_from_agent(link, &attempt).await.is_some() || self.is_cut)
            {
                return Some(());
            }
            // After a change of leader, the agent is back a moment later than the reader.
            link = if self.follow { self.next_link(&attempt, link).await } else { None };
            if link.is_none() {
                return self.send_tail(&attempt).await;
            }
        }
    }

    /// `None` if the agent could not give the whole log.
    async fn send_from_agent(&mut self, link: LinkId, attempt: &AttemptRecord) -> Option<()> {
        // Without `follow`, stop at what there was to begin with, however fast the job writes.
        let mut length_at_start = None;
        loop {
            let read = ReadLog { request: 0, attempt_id: attempt.id, offset: self.offset, wait: self.follow };
            let LogChunk { offset, data, length, live, .. } =
                self.services.links.read_log(link, read).await?;
            self.send(offset, data).await?;
            let end = if self.follow { length } else { *length_at_start.get_or_insert(length) };
            if self.offset >= end && !(self.follow && live) {
                return Some(());
            }
        }
    }

    async fn send_tail(&mut self, attempt: &AttemptRecord) -> Option<()> {
        let tail = match self.source(attempt).await.map(|source| source.tail) {
            Ok(None) => self.services.run_reader.archived_tail(self.run, self.item, attempt.number).await,
            other => other,
        };
        match tail {
            Ok(None) => {
                let note = self.why_missing(attempt).await?;
                self.write(format!("{}[belfry: {note}]\n", if self.offset > 0 { "\n" } else { "" }).into())
                    .await
            }
            Ok(Some(mut tail)) => {
                let sent = (self.offset.saturating_sub(tail.offset) as usize).min(tail.data.len());
                self.send(tail.offset + sent as u64, tail.data.split_off(sent)).await
            }
            Err(error) => self.write(format!("\n[belfry: {error}]\n").into()).await,
        }
    }

    async fn send(&mut self, offset: u64, data: Vec<u8>) -> Option<()> {
        if offset > self.offset {
            let note = format!("\n[belfry: log truncated, {} bytes omitted]\n", offset - self.offset);
            self.write(note.into()).await?;
        }
        self.offset = offset + data.len() as u64;
        self.write(data).await
    }

    async fn write(&mut self, data: Vec<u8>) -> Option<()> {
        // A followed log may go on long after its reader's token was revoked.
        let is_refused =
            |error: ApiError| matches!(error.status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
        if self.follow && self.services.confirm(&self.caller).await.is_err_and(is_refused) {
            self.is_cut = true;
            return None;
        }
        let sent = self.sender.send_timeout(data, WRITE_TIMEOUT).await;
        self.is_cut = matches!(sent, Err(SendTimeoutError::Timeout(_)));
        sent.ok()
    }

    async fn source(&self, attempt: &AttemptRecord) -> Result<LogSource, Unavailable> {
        let attempt = attempt.clone();
        self.services.driver.read(move |core| core.log_source(&attempt)).await
    }

    async fn first_attempt(&self) -> Option<AttemptRecord> {
        let (run, item) = (self.run, self.item);
        self.wait_until(None, move |core| !core.awaits_first_attempt(run, item)).await?;
        select(&find(&self.services, run).await.ok()?, item, None).ok()?
    }

    /// The agent's connection once it is another than `failed`, or `None` once the attempt has ended.
    async fn next_link(&self, attempt: &AttemptRecord, failed: Option<LinkId>) -> Option<LinkId> {
        let id = AttemptId(attempt.id);
        // A consumer has no connection to wait for, and may hold its lease for long.
        if attempt.consumer_lease_ms.is_some() {
            self.wait_until(Some(id), move |core| !core.is_live(id)).await;
            return None;
        }
        let attempt = attempt.clone();
        let next = move |core: &Core| match core.log_source(&attempt).link {
            Some(link) if Some(link) != failed => Some(Some(link)),
            _ => (!core.is_live(id)).then_some(None),
        };
        self.services.driver.until(next).await.ok()?
    }

    /// `None` if the attempt has ended with a result, which would have brought any output.
    async fn why_missing(&self, attempt: &AttemptRecord) -> Option<String> {
        let records = find(&self.services, self.run).await.ok()?;
        let attempt = select(&records, self.item, Some(attempt.number)).ok()??;
        let agent = &attempt.agent;
        match attempt.state() {
            _ if attempt.consumer_lease_ms.is_some() => None,
            AttemptState::Lost => {
                Some(format!("the attempt was lost, and its output stayed on agent '{agent}'"))
            }
            AttemptState::Running => Some(format!("its output is on agent '{agent}', which does not answer")),
            _ => None,
        }
    }

    async fn wait_until(
        &self,
        attempt: Option<AttemptId>,
        is_so: impl Fn(&Core) -> bool + Send + 'static,
    ) -> Option<()> {
        let awaited = Awaited::Attempt { run: self.run, item: self.item, attempt };
        self.services
            .driver
            .change_when(awaited, Duration::MAX, move |core| is_so(core).then_some(()))
            .await
            .ok()?
    }
}
