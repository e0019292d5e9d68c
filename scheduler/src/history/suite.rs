//! What every history must do, on its real server.

use std::sync::Arc;

use belfry_common::hash::stable_hash;
use belfry_common::id::{JobUid, RunId};
use belfry_common::proto::{LogRecord, LogTail, ReasonCode, RunRecord, RunState, RunTags, ShardRecord};
use belfry_test_servers::{Kind, database};

use super::TraceSearch;
use super::isolation::archive_what_is_taken;
use super::pieces::PIECE_BYTES;
use super::traces::totals;
use super::{History, SqlHistory, SqliteHistory, TraceTable};
use crate::core::{ArchiveBatch, ArchiveItem, RunFilter, RunPosition, RunWithShards, Tag};
use crate::store::Superseded;
use belfry_connect::sql::Database;

fn uid_of(job: &str) -> JobUid {
    JobUid(stable_hash(0, job) >> 1)
}

/// Two runs share each scheduled time, and each ends at the time that is its id.
fn run(id: u64, job: &str, state: RunState) -> RunWithShards {
    let (scheduled_at, ended_at) = (id as i64 / 2, Some(id as i64));
    let run = RunRecord {
        id,
        job_name: job.into(),
        job_uid: uid_of(job).0,
        state: state.into(),
        scheduled_at,
        ended_at,
        count: 1,
        ..Default::default()
    };
    RunWithShards::new(run, vec![ShardRecord { run_id: id, ..Default::default() }])
}

fn log(run_id: u64, number: u32, oldest_number: u32) -> LogRecord {
    let tail = Some(LogTail { data: vec![0, 255, number as u8], offset: 7 });
    LogRecord { run_id, number, oldest_number, tail, ..Default::default() }
}

fn batch(
    runs: impl IntoIterator<Item = RunWithShards>,
    logs: impl IntoIterator<Item = LogRecord>,
) -> ArchiveBatch {
    let (runs, logs) = (runs.into_iter().map(Arc::new).collect(), logs.into_iter().map(Arc::new).collect());
    ArchiveBatch { epoch: 5, runs, logs, ..Default::default() }
}

fn ids(history: &dyn History, job: Option<&str>, state: Option<RunState>) -> Vec<u64> {
    let (mut ids, mut before) = (Vec::new(), RunPosition::LAST);
    while let page @ [.., last] = &history
        .runs(&RunFilter { job: job.map(str::to_owned), state, before, limit: 3, ..Default::default() })
        .unwrap()[..]
    {
        ids.extend(page.iter().map(|run| run.id));
        before = RunPosition::of(last);
    }
    ids
}

fn check_backend(history: &dyn History) {
    let jobs = ["a", "a", "A", "a ", "a", "报表🙂", "a", "a"];
    let state = |id| if id % 2 == 0 { RunState::Failed } else { RunState::Skipped };
    let first = batch(
        (1..).zip(jobs).map(|(id, job)| run(id, job, state(id))),
        [log(1, 1, 1), log(2, 1, 1), log(2, 2, 1)],
    );
    history.archive(&first).unwrap();
    history.archive(&first).unwrap();
    assert_eq!(ids(history, None, None), [8, 7, 6, 5, 4, 3, 2, 1]);
    assert_eq!(ids(history, Some("a"), None), [8, 7, 5, 2, 1]);
    assert_eq!(ids(history, Some("a"), Some(RunState::Failed)), [8, 2]);
    assert_eq!(ids(history, None, Some(RunState::Skipped)), [7, 5, 3, 1]);
    assert_eq!(history.run(RunId(6)).unwrap(), Some(run(6, "报表🙂", RunState::Failed)));
    assert_eq!(history.run(RunId(9)).unwrap(), None);

    let [mut counted, mut withdrawn] = [7, 5].map(|id| run(id, "a", RunState::Skipped));
    counted.run.count = 9;
    withdrawn.run.count = 0;
    history.archive(&batch([counted.clone(), withdrawn], [log(2, 3, 2)])).unwrap();
    assert_eq!((history.run(RunId(7)).unwrap(), history.run(RunId(5)).unwrap()), (Some(counted), None));
    let tail = |run, number| history.log_tail(RunId(run), 0, number).unwrap();
    assert_eq!([tail(2, 1), tail(2, 2)], [None, log(2, 2, 0).tail], "a forgotten attempt loses its log");
    assert_eq!(history.logs_after(&log(1, 1, 0)).unwrap(), [log(2, 2, 0), log(2, 3, 0)]);

    let keep = |count| ArchiveBatch {
        keep_runs: [(uid_of("a"), count)].into(),
        ..batch([run(9, "a", RunState::Failed)], [])
    };
    history.archive(&keep(4)).unwrap();
    assert_eq!((ids(history, Some("a"), None), tail(1, 1)), (vec![9, 8, 7, 2], None));
    assert_eq!(history.prune(4).unwrap(), Some(6));
    assert_eq!((ids(history, None, None), tail(2, 2)), (vec![9, 8, 7, 6], None));
    history.archive(&keep(2)).unwrap();
    assert_eq!(ids(history, Some("a"), None), [9, 8]);
    history.archive(&ArchiveBatch { keep_runs: [(JobUid(1), 0)].into(), ..batch([], []) }).unwrap();
    assert_eq!(ids(history, Some("a"), None), [9, 8], "a later job of the name trims only its own");

    let mut large = run(10, "large", RunState::Failed);
    let reason = Some(ReasonCode::ExitCode.because("x".repeat(2000)));
    large.shards = (0..10_000)
        .map(|item| ShardRecord { item, reason: reason.clone(), ..Default::default() }.into())
        .collect();
    large.run.shard_count = 10_000;
    history
        .archive(&batch(
            [large.clone()].into_iter().chain((11..1200).map(|id| run(id, "many", RunState::Failed))),
            [],
        ))
        .unwrap();
    assert!(history.run(RunId(10)).unwrap() == Some(large.clone()));
    let exported = history.runs_after(RunId(9)).unwrap();
    assert!(exported.len() == 1 && exported[0] == large, "a large run is enough for one call");
    assert!(history.runs_after(RunId(10)).unwrap().iter().map(|records| records.run.id).eq(11..211));
    assert_eq!(history.summary(RunId(10)).unwrap(), Some(large.run));
    check_piece_boundaries(history);
    check_tags(history);
    assert_eq!(history.prune(2000).unwrap(), None);
}

/// Shards that end just before, on and just behind the end of a piece, with and without more behind them.
fn check_piece_boundaries(history: &dyn History) {
    for (id, (length, count)) in
        (1300..).zip((PIECE_BYTES - 10..PIECE_BYTES - 6).flat_map(|length| [(length, 1), (length, 2)]))
    {
        let mut records = run(id, "edge", RunState::Succeeded);
        records.run.shard_count = count;
        records.shards = vec![
            ShardRecord { output: Some("x".repeat(length)), ..Default::default() }.into();
            count as usize
        ];
        history.archive(&batch([records.clone()], [])).unwrap();
        assert!(history.run(RunId(id)).unwrap() == Some(records), "{count} of {length}");
    }
}

fn check_tags(history: &dyn History) {
    let tagged = |id: u64| {
        let mut records = run(id, ["even", "odd"][id as usize % 2], RunState::Succeeded);
        let labels = [("tier".to_owned(), (id % 5).to_string())].into();
        records.run.tags =
            RunTags { tenant: Some((id % 3).to_string()), labels, ..Default::default() }.stored();
        records.run.group = if id < 1520 { "early".into() } else { String::new() };
        records
    };
    for _ in 0..2 {
        history.archive(&batch((1500..1540).map(tagged), [])).unwrap();
    }
    let (tenant, tier, group) =
        (Tag::new("tenant", "0"), Tag::new("label", "tier=0"), Some(Tag::group("early")));
    let any = RunFilter::default;
    for (filter, expected) in [
        (RunFilter { tags: vec![tier, tenant], ..any() }, &[1530, 1515, 1500][..]),
        (RunFilter { tags: vec![tier], group, ..RunFilter::of_job("odd") }, &[1515, 1505]),
        (RunFilter { group, earliest: 758, ..RunFilter::of_job("even") }, &[1518, 1516]),
        (RunFilter { group, before: RunPosition::of(&tagged(1503).run), ..any() }, &[1502, 1501, 1500]),
        (RunFilter { tags: vec![tenant], ..any().in_state(RunState::Failed) }, &[]),
    ] {
        let found: Vec<_> = history.runs(&filter).unwrap().iter().map(|run| run.id).collect();
        assert_eq!((&found[..], history.count(&filter).unwrap()), (expected, expected.len() as u64));
    }
    let failed = (1540..1547).map(|id| {
        let mut records = tagged(id);
        records.run.set_state([RunState::Failed, RunState::Skipped, RunState::Cancelled][id as usize % 3]);
        records.run.group = "early".into();
        records
    });
    history.archive(&batch(failed, [])).unwrap();
    let from_760 = RunFilter { earliest: 760, before: RunPosition::first_at(772), ..any() };
    for filter in [any(), RunFilter { group, ..any() }, RunFilter { group, ..from_760.clone() }, from_760] {
        for state in [None, Some(RunState::Succeeded), Some(RunState::Failed)] {
            let filter = RunFilter { state, ..filter.clone() };
            assert_eq!(
                history.count(&filter).unwrap(),
                history.runs(&filter).unwrap().len() as u64,
                "{filter:?}"
            );
        }
    }
}

#[test]
fn sqlite() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("history.db");
    let (history, db) = (SqliteHistory::open(&path).unwrap(), rusqlite::Connection::open(&path).unwrap());
    check_backend(&history);
    assert_eq!(db.query_row("SELECT count(*) FROM run_pieces", [], |row| row.get::<_, i64>(0)).unwrap(), 0);
    db.execute_batch("CREATE TRIGGER picky BEFORE INSERT ON runs WHEN new.id % 10 = 7 BEGIN SELECT RAISE(ABORT, 'picky'); END").unwrap();
    check_isolation(&history);
}

#[test]
fn a_sqlite_file_of_format_1_keeps_it_until_a_run_needs_pieces() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("history.db");
    drop(SqliteHistory::open(&path).unwrap());
    let db = rusqlite::Connection::open(&path).unwrap();
    db.execute_batch("DROP TRIGGER pieces_removed; DROP TABLE run_pieces; PRAGMA user_version = 1").unwrap();
    let format = || db.pragma_query_value(None, "user_version", |row| row.get::<_, i32>(0)).unwrap();
    let history = SqliteHistory::open(&path).unwrap();
    history.archive(&batch([run(1, "small", RunState::Failed)], [])).unwrap();
    assert_eq!(format(), 1);
    check_piece_boundaries(&history);
    assert_eq!(format(), 2);
}

#[test]
fn the_totals_of_sqlites_traces_are_what_counting_gives() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("history.db");
    let (history, db) = (SqliteHistory::open(&path).unwrap(), rusqlite::Connection::open(&path).unwrap());
    let add = |id, started_at, ended_at| {
        format!(
            "INSERT INTO attempts VALUES ({id}, '', 0, '', '', '', '', '', '', '', '', {started_at}, {ended_at});"
        )
    };
    let each_kind = |id| [add(id, "1", "9"), add(id + 1, "NULL", "9"), add(id + 2, "1", "NULL")].concat();
    db.execute_batch(&each_kind(10)).unwrap();
    history.prune(0).unwrap();
    for (change, expected) in [
        (String::new(), [3, 12]),
        (each_kind(20), [6, 24]),
        ("UPDATE attempts SET ended_at = 9".into(), [6, 28]),
        ("DELETE FROM attempts WHERE id < 12".into(), [4, 20]),
    ] {
        db.execute_batch(&change).unwrap();
        let kept = [TraceTable::Executions, TraceTable::Statuses].map(|table| totals::rows_of(&db, table));
        let counted = ["JOB_EXECUTION_LOG", "JOB_STATUS_TRACE_LOG"]
            .map(|view| db.query_row(&format!("SELECT count(*) FROM {view}"), [], |row| row.get(0)).unwrap());
        assert_eq!((kept.map(|total| total.unwrap().unwrap()), counted), (expected, expected), "{change}");
    }
}

#[test]
fn sqlites_traces_of_a_span_are_those_that_reading_all_gives() {
    const START: i64 = 1_800_000_000_000;
    const HOUR: i64 = 3_600_000;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("history.db");
    let (history, db) = (SqliteHistory::open(&path).unwrap(), rusqlite::Connection::open(&path).unwrap());
    // The hours of its launch, start and end. An agent's clock may be behind.
    let add = |launch: i64, start: Option<i64>, end: Option<i64>| {
        let time = |hour| START + hour * HOUR;
        let insert = "INSERT INTO attempts VALUES (?1, '', 0, '', '', '', '', '', '', '', '', ?2, ?3)";
        db.execute(insert, (time(launch) * 1000, start.map(time), end.map(time))).unwrap();
    };
    add(1, Some(1), Some(6));
    add(2, Some(4), None);
    history.prune(0).unwrap();
    add(3, None, Some(5));
    add(7, Some(0), Some(0));
    db.execute("UPDATE attempts SET ended_at = ?1 WHERE ended_at IS NULL", [START + 8 * HOUR]).unwrap();
    for (table, expected) in [
        (TraceTable::Executions, [1, 1, 0, 1, 1, 0, 0, 0, 0, 0]),
        (TraceTable::Statuses, [5, 4, 1, 1, 3, 1, 2, 1, 2, 0]),
    ] {
        let found = (0..10).map(|hour| {
            let (from, through) = (Some(START + hour * HOUR + 999), Some(START + hour * HOUR + 999));
            let search = TraceSearch {
                table,
                equal: Vec::new(),
                from,
                through,
                sort: None,
                descending: false,
                offset: 0,
                limit: 9,
            };
            let found = history.traces(&search).unwrap();
            assert_eq!(found, search.run(&mut &db, Default::default()).unwrap());
            found.0
        });
        assert_eq!(Vec::from_iter(found), expected);
    }
}

/// For an empty history that has been made to refuse the runs whose ids end in 7.
fn check_isolation(history: &dyn History) {
    let all = batch((1..=20).map(|id| run(id, "a", RunState::Failed)), [log(1, 1, 1)]);
    let refused = archive_what_is_taken(history, &all).unwrap();
    assert_eq!(Vec::from_iter(refused.keys().copied()), [7, 17].map(|id| ArchiveItem::Run(RunId(id))));
    assert!(refused.values().all(|answer| answer.contains("picky")), "{refused:?}");
    assert_eq!(ids(history, None, None), Vec::from_iter((1..=20).rev().filter(|id| id % 10 != 7)));
    assert!(history.log_tail(RunId(1), 0, 1).unwrap().is_some());
}

fn check_sql_backend(server: &belfry_test_servers::Database) {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let history =
        SqlHistory::open(&Database::parse(&server.url(), None, None).unwrap(), runtime.handle()).unwrap();
    check_backend(&history);
    let late = ArchiveBatch { epoch: 4, ..batch([run(1, "a", RunState::Skipped)], []) };
    assert!(history.archive(&late).unwrap_err().is::<Superseded>());
    for table in ["runs", "run_pieces", "run_tags", "run_counts", "logs"] {
        assert_eq!(server.sql(&format!("SELECT count(*) FROM belfry_{table}")), "0", "{table}");
    }
    server.sql("ALTER TABLE belfry_runs ADD CONSTRAINT picky CHECK (id % 10 <> 7)");
    check_isolation(&history);
    server.sql("ALTER TABLE belfry_runs RENAME TO elsewhere");
    let any = batch([run(30, "a", RunState::Failed)], []);
    assert!(archive_what_is_taken(&history, &any).is_err(), "an outage sets nothing aside");
}

#[test]
fn postgresql() {
    check_sql_backend(&database!(Kind::PostgreSql));
}

#[test]
fn mariadb() {
    check_sql_backend(&database!(Kind::MariaDb));
}

#[test]
fn mysql() {
    check_sql_backend(&database!(Kind::MySql));
}
