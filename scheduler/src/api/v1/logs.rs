//! An attempt's output: from its agent while that has it, else the end that came with the result.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use belfry_common::id::{AttemptId, RunId};
use belfry_common::proto::{AttemptRecord, LogChunk, ReadLog};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::runs::{find, parse_id};
use crate::api::extract::{Name, Query};
use crate::api::{ApiError, Reply, Services, Shared};
use crate::core::{Entry, LogSource};
use crate::driver::Unavailable;

/// Read or follow an attempt's output
#[utoipa::path(
    get, path = "/api/v1/runs/{id}/logs",
    params(
        ("shard" = Option<u32>, Query), ("attempt" = Option<u32>, Query), ("follow" = Option<bool>, Query),
    ),
    responses((status = 200, body = String, content_type = "text/plain")),
)]
pub async fn get(State(services): Shared, Name(id): Name, Query(mut query): Query) -> Reply<Response> {
    let (item, number) = (query.count("shard")?.unwrap_or(0), query.count("attempt")?);
    let follow = query.flag("follow")?.unwrap_or(false);
    query.finish()?;
    let run = parse_id(&id)?;
    let attempt = select(&find(&services, run).await?, item, number)?;
    let (sender, chunks) = mpsc::channel(1);
    let reader = Reader { services, run, item, follow, offset: 0, sender: sender.clone() };
    tokio::spawn(async move {
        tokio::select! {
            _ = reader.send_log(attempt) => {}
            () = sender.closed() => {}
        }
    });
    let headers =
        [(header::CONTENT_TYPE, "text/plain; charset=utf-8"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
    Ok((headers, Body::from_stream(ReceiverStream::new(chunks))).into_response())
}

/// `None` if no attempt was asked for by number and the shard has had none.
fn select(entry: &Entry, item: u32, number: Option<u32>) -> Reply<Option<AttemptRecord>> {
    let attempts = match entry.shards.get(item as usize) {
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
    run: RunId,
    item: u32,
    follow: bool,
    /// How much of the output has been sent or declared missing.
    offset: u64,
    sender: mpsc::Sender<Result<Vec<u8>, Infallible>>,
}

impl Reader {
    async fn send_log(mut self, attempt: Option<AttemptRecord>) -> Option<()> {
        let attempt = match attempt {
            None if self.follow => self.first_attempt().await?,
            attempt => attempt?,
        };
        if self.send_from_agent(&attempt).await.is_some() {
            return Some(());
        }
        if self.follow {
            self.wait_for_end(&attempt).await;
        }
        self.send_tail(&attempt).await
    }

    /// `None` if the agent could not give the whole log.
    async fn send_from_agent(&mut self, attempt: &AttemptRecord) -> Option<()> {
        let link = self.source(attempt).await.ok()?.link?;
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
            Ok(None) => self.services.ledger.archived_tail(self.run, self.item, attempt.number).await,
            other => other,
        };
        match tail {
            Ok(tail) => {
                let mut tail = tail?;
                let sent = (self.offset.saturating_sub(tail.offset) as usize).min(tail.data.len());
                self.send(tail.offset + sent as u64, tail.data.split_off(sent)).await
            }
            Err(error) => self.sender.send(Ok(format!("\n[belfry: {error}]\n").into())).await.ok(),
        }
    }

    async fn send(&mut self, offset: u64, data: Vec<u8>) -> Option<()> {
        if offset > self.offset {
            let note = format!("\n[belfry: log truncated, {} bytes omitted]\n", offset - self.offset);
            self.sender.send(Ok(note.into())).await.ok()?;
        }
        self.offset = offset + data.len() as u64;
        self.sender.send(Ok(data)).await.ok()
    }

    async fn source(&self, attempt: &AttemptRecord) -> Result<LogSource, Unavailable> {
        let attempt = attempt.clone();
        self.services.driver.read(move |core| core.log_source(&attempt)).await
    }

    async fn first_attempt(&self) -> Option<AttemptRecord> {
        let (run, item) = (self.run, self.item);
        self.services
            .driver
            .until(move |core| (!core.awaits_first_attempt(run, item)).then_some(()))
            .await
            .ok()?;
        select(&find(&self.services, run).await.ok()?, item, None).ok()?
    }

    async fn wait_for_end(&self, attempt: &AttemptRecord) {
        let id = AttemptId(attempt.id);
        let _ = self.services.driver.until(move |core| (!core.is_live(id)).then_some(())).await;
    }
}
