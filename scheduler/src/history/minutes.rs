//! The counts of each minute, kept for the retention or eight days, whichever is longer.

use belfry_common::proto::MinuteRecord;
use belfry_common::time::{UnixMillis, now_millis};
use prost::Message;

use super::{PRUNED_AT_ONCE, decode};
use belfry_connect::sql::AnySql;
use belfry_connect::sql::Value::{Bytes, Int};

/// ElasticJob's statistics look back a week.
const KEPT_AT_LEAST_MS: i64 = 8 * 86_400_000;

pub(super) fn store(sql: &mut dyn AnySql, minutes: &[MinuteRecord]) -> anyhow::Result<()> {
    let ids: Vec<_> = minutes.iter().map(|minute| Int(minute.id as i64)).collect();
    sql.run_for_list("DELETE FROM belfry_minutes WHERE id IN ()", &ids)?;
    let encoded: Vec<_> = minutes.iter().map(Message::encode_to_vec).collect();
    let rows = minutes
        .iter()
        .zip(&encoded)
        .map(|(minute, counts)| vec![Int(minute.id as i64), Int(minute.start), Bytes(counts)]);
    sql.insert("INSERT INTO belfry_minutes (id, start, counts)", "(?, ?, ?)", &rows.collect::<Vec<_>>())
}

/// In order, beginning with the last one before `from`, which says how many jobs there were.
pub(super) fn since(sql: &mut dyn AnySql, from: UnixMillis) -> anyhow::Result<Vec<MinuteRecord>> {
    let mut rows = sql.query(
        "SELECT counts FROM belfry_minutes WHERE start < ? ORDER BY start DESC, id DESC LIMIT 1",
        &[Int(from)],
    )?;
    rows.extend(
        sql.query("SELECT counts FROM belfry_minutes WHERE start >= ? ORDER BY start, id", &[Int(from)])?,
    );
    rows.iter().map(|row| decode(row.bytes(0)?)).collect()
}

/// Adds old minutes up in one with the id and start 0, so that the totals stay true.
pub(super) fn prune(sql: &mut dyn AnySql, cutoff: UnixMillis) -> anyhow::Result<()> {
    let cutoff = cutoff.min(now_millis() - KEPT_AT_LEAST_MS);
    let select = "SELECT counts FROM belfry_minutes WHERE start < ? ORDER BY start, id LIMIT ?";
    let rows = sql.query(select, &[Int(cutoff), Int(PRUNED_AT_ONCE)])?;
    let old = rows.iter().map(|row| decode(row.bytes(0)?)).collect::<anyhow::Result<Vec<MinuteRecord>>>()?;
    if old.iter().all(|minute| minute.id == 0) {
        return Ok(());
    }
    sql.run_for_list(
        "DELETE FROM belfry_minutes WHERE id IN ()",
        &Vec::from_iter(old.iter().map(|minute| Int(minute.id as i64))),
    )?;
    store(sql, &[old.iter().fold(MinuteRecord::default(), MinuteRecord::followed_by)])
}
