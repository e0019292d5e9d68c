//! A firing's rows in the trace tables. A thread writes them, so a slow database holds up no job.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

use belfry_common::time::now_millis;
use belfry_connect::sql::{Database, Part, Session};
use belfry_connect::traces::{Execution, Trace, schema, store_executions, store_traces};

use super::layout::SEPARATOR;
use super::runtime::{runtime, warn};
use super::{Error, Firing, Result};

const PART: Part = Part { name: "traces", format: 1, tables: &[], foreign_tables: schema };
const MAX_WAITING_ROWS: usize = 20_000;
const ROWS_AT_ONCE: usize = 500;
const RETRY_PAUSE: Duration = Duration::from_secs(1);
const FLUSH_LIMIT: Duration = Duration::from_secs(5);
const MAX_TASK_CHARACTERS: usize = 255;

#[derive(Clone)]
pub(super) struct TraceDatabase {
    queue: SyncSender<Row>,
    is_dropping: Arc<AtomicBool>,
}

enum Row {
    Execution(Execution),
    Trace(Trace),
    /// Is dropped once all before it is stored.
    Flush(#[expect(dead_code, reason = "it is only held")] SyncSender<()>),
}

/// Without a database it does nothing.
pub(super) struct Tracer<'a> {
    database: Option<&'a TraceDatabase>,
    base: Trace,
    source: &'static str,
}

impl TraceDatabase {
    pub fn open(url: &str) -> Result<Self> {
        let database =
            Database::parse(url, None, None).map_err(|problem| Error::invalid("trace URL", problem))?;
        let ((queue, rows), (tell, checked)) = (mpsc::sync_channel(MAX_WAITING_ROWS), mpsc::channel());
        std::thread::spawn(move || {
            let mut session = Session::new(database, &PART, runtime().clone());
            let _ = tell.send(session.check("trace URL").map_err(|error| Error::Invalid(error.to_string())));
            write_all(&mut session, &rows);
        });
        checked.recv().unwrap_or(Ok(())).map(|()| Self { queue, is_dropping: Arc::default() })
    }

    pub fn flush(&self) {
        let (held, dropped) = mpsc::sync_channel(0);
        if self.queue.try_send(Row::Flush(held)).is_ok() {
            let _ = dropped.recv_timeout(FLUSH_LIMIT);
        }
    }
}

fn write_all(session: &mut Session, rows: &Receiver<Row>) {
    while let Ok(first) = rows.recv() {
        let batch: Vec<_> = [first].into_iter().chain(rows.try_iter().take(ROWS_AT_ONCE)).collect();
        let executions =
            batch.iter().filter_map(|row| if let Row::Execution(row) = row { Some(row) } else { None });
        let traces = batch.iter().filter_map(|row| if let Row::Trace(row) = row { Some(row) } else { None });
        let mut job = traces.clone().map(|row| &row.job).chain(executions.clone().map(|row| &row.job)).next();
        let has_rows = job.is_some();
        let mut store = || {
            session.with(|sql| {
                sql.begin()?;
                store_executions(sql, executions.clone())?;
                store_traces(sql, traces.clone())?;
                sql.commit()
            })
        };
        while has_rows && let Err(error) = store() {
            if let Some(job) = &job.take() {
                warn(job, format_args!("its traces wait for the {error:#}"));
            }
            std::thread::sleep(RETRY_PAUSE);
        }
    }
}

impl<'a> Tracer<'a> {
    /// A firing without items leaves no trace.
    pub fn new(database: Option<&'a TraceDatabase>, firing: &Firing, ip: &str, source: &'static str) -> Self {
        let base = Trace {
            job: firing.config.job_name.clone(),
            task: fitted(&firing.task_id),
            agent: ip.to_owned(),
            source: "LITE_EXECUTOR",
            is_failover: source == "FAILOVER",
            items: format!("{:?}", Vec::from_iter(firing.items.keys())),
            ..Trace::default()
        };
        Self { database: database.filter(|_| !firing.items.is_empty()), base, source }
    }

    pub fn state(&self, state: &'static str, message: String) {
        self.send(|| {
            Row::Trace(Trace { id: uuid(), state, message, time: now_millis(), ..self.base.clone() })
        });
    }

    /// Runs an item between its two writes.
    pub fn item(&self, item: u32, work: impl FnOnce() -> Option<String>) {
        let begun = Execution {
            id: uuid(),
            job: self.base.job.clone(),
            task: self.base.task.clone(),
            hostname: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            ip: self.base.agent.clone(),
            item,
            source: self.source,
            success: false,
            failure: String::new(),
            start: now_millis(),
            end: None,
            early_traces: Vec::new(),
            last_traces: Vec::new(),
        };
        self.send(|| Row::Execution(begun.clone()));
        let failure = work();
        let (success, failure, end) = (failure.is_none(), failure.unwrap_or_default(), Some(now_millis()));
        self.send(|| Row::Execution(Execution { success, failure, end, ..begun }));
    }

    fn send(&self, row: impl FnOnce() -> Row) {
        let Some(TraceDatabase { queue, is_dropping }) = self.database else { return };
        let is_full = queue.try_send(row()).is_err();
        if !is_dropping.swap(is_full, Ordering::Relaxed) && is_full {
            warn(&self.base.job, "20,000 trace rows wait for the database, so new ones are dropped");
        }
    }
}

/// Cuts the list of items, since the end of the id is what tells runs apart.
fn fitted(task_id: &str) -> String {
    let excess = task_id.chars().count().saturating_sub(MAX_TASK_CHARACTERS);
    let mut parts: Vec<_> = task_id.split(SEPARATOR).collect();
    parts[1] = &parts[1][..parts[1].len().saturating_sub(excess)];
    parts.join(SEPARATOR)
}

/// It never begins with the zeros by which a scheduler on the same database knows its own rows.
fn uuid() -> String {
    let digits = format!("{:032x}", rand::random::<u128>() | 1 << 127);
    [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &digits[part]).join("-")
}
