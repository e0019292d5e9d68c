//! A run's shards as stored bytes: an `ArchivedRun` without its run, cut into pieces that any database takes.
//!
//! Every piece but the last is exactly `PIECE_BYTES` long, so a piece of that length says that more may follow.

use std::sync::Arc;

use anyhow::Context;
use belfry_common::proto::{RunRecord, ShardRecord};
use prost::Message;
use prost::encoding::message;

use super::decode;
use crate::core::RunWithShards;

pub const PIECE_BYTES: usize = 1 << 20;
/// Of `ArchivedRun` in `store.proto`.
const SHARDS_FIELD: u32 = 2;

/// At least one. Each is encoded only when it is asked for.
pub fn pieces_of(records: &RunWithShards) -> impl Iterator<Item = Vec<u8>> {
    let (mut shards, mut rest) = (records.shards.iter(), Some(Vec::new()));
    std::iter::from_fn(move || {
        let mut piece = rest.take()?;
        while piece.len() <= PIECE_BYTES
            && let Some(shard) = shards.next()
        {
            message::encode(SHARDS_FIELD, &**shard, &mut piece);
        }
        rest = (piece.len() > PIECE_BYTES).then(|| piece.split_off(PIECE_BYTES));
        Some(piece)
    })
}

/// `piece` gives the further ones, from number 1. `None` if one has gone, as the run is being pruned.
pub fn read_run(
    run: &[u8],
    first: &[u8],
    mut piece: impl FnMut(i64) -> anyhow::Result<Option<Vec<u8>>>,
) -> anyhow::Result<Option<RunWithShards>> {
    let run: RunRecord = decode(run)?;
    let (mut shards, mut unread) = (Vec::new(), first.to_vec());
    take_whole_shards(&mut unread, &mut shards)?;
    let (mut number, mut length) = (1, first.len());
    while length == PIECE_BYTES && shards.len() != run.shard_count as usize {
        let Some(next) = piece(number)? else { return Ok(None) };
        number += 1;
        length = next.len();
        unread.extend(next);
        take_whole_shards(&mut unread, &mut shards)?;
    }
    anyhow::ensure!(unread.is_empty(), crate::sqlite::Damaged);
    Ok(Some(RunWithShards { run, shards }))
}

/// Those that are whole in a run's first piece.
pub fn shards_in_first_piece(first: &[u8]) -> Vec<ShardRecord> {
    let mut shards = Vec::new();
    // A damaged run must still be able to leave the history.
    let _ = take_whole_shards(&mut first.to_vec(), &mut shards);
    shards.into_iter().map(Arc::unwrap_or_clone).collect()
}

fn take_whole_shards(bytes: &mut Vec<u8>, shards: &mut Vec<Arc<ShardRecord>>) -> anyhow::Result<()> {
    let mut rest = &bytes[..];
    // Each is one byte for the field, its length, and that many bytes.
    while let Some((_, mut field)) = rest.split_first()
        && let Ok(length) = prost::decode_length_delimiter(&mut field)
        && let Some((shard, later)) = field.split_at_checked(length)
    {
        shards.push(Arc::new(ShardRecord::decode(shard).context("a record in the history is damaged")?));
        rest = later;
    }
    bytes.drain(..bytes.len() - rest.len());
    Ok(())
}
