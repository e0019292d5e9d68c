//! A run as JSON, for the API, for callbacks and for `$BELFRY_INPUTS`.

use std::borrow::Borrow;

use belfry_api::run::{Run, Shard};
use belfry_common::proto::{MAX_MESSAGE_BYTES, Named};
use serde::Serialize;

use crate::core::RunWithShards;

/// Half of what one message to an agent may hold.
const MAX_INPUT_BYTES: usize = MAX_MESSAGE_BYTES / 2;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct TruncatedRun<'a> {
    id: String,
    job_name: &'a str,
    state: &'a str,
    truncated: bool,
}

/// A run whose shards would pass the limit comes without them, and says so.
pub fn runs_as_inputs<'a>(runs: impl Iterator<Item = &'a RunWithShards>) -> String {
    let mut space = MAX_INPUT_BYTES;
    let mut texts = Vec::new();
    for records in runs {
        match run_within(records, space) {
            Some(whole) => {
                space -= whole.len();
                texts.push(whole);
            }
            None => texts.push(to_json(&TruncatedRun {
                id: records.id().to_string(),
                job_name: &records.run.job_name,
                state: records.run.state().name(),
                truncated: true,
            })),
        }
    }
    format!("[{}]", texts.join(","))
}

/// The run with its shards, as the pieces of one text. A whole run as a `Value` takes thirty times its size.
pub fn run_in_pieces(records: impl Borrow<RunWithShards>) -> impl Iterator<Item = String> {
    pieces_with(&Run::summary(&records.borrow().run), records)
}

pub fn pieces_with<R: Borrow<RunWithShards>>(
    summary: &Run,
    records: R,
) -> impl Iterator<Item = String> + use<R> {
    let mut opening = to_json(summary);
    opening.pop();
    opening.push_str(r#","shards":["#);
    let shards = (0..records.borrow().shards.len()).map(move |index| {
        let mut piece = to_json(&Shard::of(&records.borrow().shards[index]));
        if index > 0 {
            piece.insert(0, ',');
        }
        piece
    });
    [opening].into_iter().chain(shards).chain(["]}".to_owned()])
}

pub fn to_json(reply: &impl Serialize) -> String {
    serde_json::to_string(reply).expect("every key of a reply is a string")
}

/// Gives up as soon as the text passes the limit.
fn run_within(records: &RunWithShards, limit: usize) -> Option<String> {
    let mut whole = String::new();
    for piece in run_in_pieces(records) {
        whole.push_str(&piece);
        if whole.len() > limit {
            return None;
        }
    }
    Some(whole)
}
