//! JSON replies that may be large. They are written as the client reads them, and not on the threads that
//! carry the agents' streams.

use axum::body::{Body, Bytes};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use belfry_api::run::Run;
use futures_util::stream;
use serde::Serialize;

use crate::core::RunWithShards;
use crate::core::run_json::{pieces_with, to_json};

/// A run up to this size is written at once, and a larger one in chunks of this size.
const CHUNK_BYTES: usize = 64 << 10;

/// A run with its shards.
pub struct WholeRun(pub RunWithShards);

impl IntoResponse for WholeRun {
    fn into_response(self) -> Response {
        run_with_shards(&Run::summary(&self.0.run), self.0)
    }
}

pub fn run_with_shards(summary: &Run, records: RunWithShards) -> Response {
    // The JSON of a shard that has not started is long for its record.
    let is_small = records.shards.len() <= 100 && records.record_sizes().sum::<usize>() <= CHUNK_BYTES;
    let pieces = pieces_with(summary, records);
    if is_small { json_response(pieces.collect::<String>().into()) } else { json_in_chunks(pieces) }
}

pub fn json_response(body: Body) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], body).into_response()
}

pub fn json_of_pieces(pieces: Vec<Bytes>) -> Response {
    if pieces.iter().map(Bytes::len).sum::<usize>() <= CHUNK_BYTES {
        return json_response(pieces.concat().into());
    }
    json_response(Body::from_stream(stream::iter(pieces.into_iter().map(Ok::<_, std::convert::Infallible>))))
}

/// `empty` is the reply without its items, which are its last field. Each item is JSON.
pub fn json_with_items(
    empty: &impl Serialize,
    items: impl Iterator<Item = String> + Send + 'static,
) -> Response {
    let opening = to_json(empty).strip_suffix("]}").expect("the items come last").to_owned();
    let items = items.enumerate().map(|(index, item)| if index == 0 { item } else { format!(",{item}") });
    json_in_chunks([opening].into_iter().chain(items).chain(["]}".to_owned()]))
}

pub fn json_in_chunks(pieces: impl Iterator<Item = impl AsRef<[u8]>> + Send + 'static) -> Response {
    let chunks = stream::try_unfold(pieces, |mut pieces| {
        tokio::task::spawn_blocking(move || {
            let mut chunk = Vec::new();
            while chunk.len() < CHUNK_BYTES
                && let Some(piece) = pieces.next()
            {
                chunk.extend_from_slice(piece.as_ref());
            }
            (!chunk.is_empty()).then(|| (Bytes::from(chunk), pieces))
        })
    });
    json_response(Body::from_stream(chunks))
}
