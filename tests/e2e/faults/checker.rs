//! Compares what the jobs themselves wrote with the ledger and with the requests that were acknowledged.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use belfry_common::id::RunId;
use belfry_common::proto::{
    ArchivedRun, AttemptRecord, AttemptState, ReasonCode, RunRecord, RunState, ShardRecord,
};
use belfry_test_servers::{Database, Kind};
use prost::Message;

use super::backend::Backend;
use super::load::NO_SPACE;
use crate::support::*;

/// After `start` or `end`; a start adds whether another copy of the shard was alive.
pub const MARK: &str = "$BELFRY_JOB $BELFRY_RUN_ID $BELFRY_SHARD $BELFRY_ATTEMPT $BELFRY_FENCING_TOKEN";

pub struct Evidence {
    runs: BTreeMap<u64, (RunRecord, Vec<ShardRecord>)>,
    starts: Vec<Start>,
    ended: BTreeSet<u64>,
}

struct Start {
    job: String,
    run: u64,
    item: u32,
    number: u32,
    token: u64,
    was_alone: bool,
}

impl Evidence {
    pub fn gather(cluster: &Cluster, backend: &Backend) -> Self {
        let mut runs = BTreeMap::<u64, (RunRecord, Vec<ShardRecord>)>::new();
        let rows = match backend {
            Backend::ZooKeeper(_) => rows_of_own_histories(cluster),
            Backend::Sql(database) => rows_of_shared_history(database),
        };
        for (run, shards) in rows {
            let (run, shards) =
                (RunRecord::decode(&run[..]).unwrap(), ArchivedRun::decode(&shards[..]).unwrap().shards);
            let known = runs.entry(run.id).or_insert_with(|| (run.clone(), shards.clone()));
            assert!(
                known.1 == shards && known.0.state == run.state,
                "two leaders ended run {} differently",
                RunId(run.id)
            );
            known.0.count = known.0.count.max(run.count);
        }
        let (mut starts, mut ended) = (Vec::new(), BTreeSet::new());
        for mark in cluster.marks() {
            let words: Vec<_> = mark.split(' ').collect();
            let token = words[5].parse().unwrap();
            if words[0] == "end" {
                ended.insert(token);
                continue;
            }
            let (item, number) = (words[3].parse().unwrap(), words[4].parse().unwrap());
            let run = words[2].parse::<RunId>().unwrap().0;
            starts.push(Start {
                job: words[1].to_owned(),
                run,
                item,
                number,
                token,
                was_alone: words[6] == "alone",
            });
        }
        Self { runs, starts, ended }
    }

    pub fn has_run(&self, id: &str) -> bool {
        self.runs.contains_key(&id.parse::<RunId>().unwrap().0)
    }

    pub fn no_attempt_started_twice_or_unrecorded(&self) {
        let mut seen = BTreeSet::new();
        for Start { run, item, number, token, .. } in &self.starts {
            assert!(
                seen.insert((run, item, number)),
                "attempt {number} of {}/{item} started twice",
                RunId(*run)
            );
            let attempts =
                &self.runs.get(run).expect("a process ran for a run that is lost").1[*item as usize].attempts;
            // A service forgets its oldest attempts.
            let is_recorded = *number < attempts[0].number
                || attempts.iter().any(|attempt| (attempt.id, attempt.number) == (*token, *number));
            assert!(is_recorded, "attempt {number} of {}/{item} is not in the ledger", RunId(*run));
        }
    }

    /// For jobs with `failover`, whose processes fail only on a full disk.
    pub fn every_shard_ran_to_its_end(&self, job: &str) {
        for (run, shards) in self.of(job).filter(|(run, _)| run.state() != RunState::Skipped) {
            assert_eq!(run.state(), RunState::Succeeded, "{run:?}");
            for shard in shards {
                let (last, earlier) = shard.attempts.split_last().unwrap();
                assert!(self.ended.contains(&last.id), "a success that no process wrote: {shard:?}");
                assert!(earlier.iter().all(is_due_to_a_fault), "{shard:?}");
            }
        }
    }

    pub fn each_run_led_to_one_of(&self, job: &str, step: &str) {
        let [own, of_step] = [job, step].map(|name| {
            let ran = self.of(name).filter(|(run, _)| run.state() != RunState::Skipped);
            let mut times = Vec::from_iter(ran.map(|(run, _)| run.scheduled_at));
            times.sort_unstable();
            times
        });
        assert!(!own.is_empty() && own == of_step, "{own:?} {of_step:?}");
    }

    pub fn every_time_is_there_once(&self, job: &str, period_ms: i64, span: RangeInclusive<i64>) {
        let times_of = |(run, _): &(RunRecord, _)| {
            (0..run.count as i64).map(|nth| run.scheduled_at + nth * period_ms).collect::<Vec<_>>()
        };
        let mut times: Vec<_> = self.of(job).flat_map(times_of).filter(|time| span.contains(time)).collect();
        times.sort_unstable();
        assert_eq!(times, span.filter(|time| time % period_ms == 0).collect::<Vec<_>>(), "{job}");
    }

    /// Each request has its own parameter. One that was not acknowledged may have a run, but not two.
    pub fn requests_were_kept(&self, job: &str, acknowledged: &BTreeMap<String, String>) {
        let mut runs = BTreeMap::new();
        for (run, _) in self.of(job) {
            assert!(
                runs.insert(run.parameter(), RunId(run.id).to_string()).is_none(),
                "a request made two runs"
            );
        }
        for (parameter, id) in acknowledged.iter() {
            assert_eq!(runs.get(parameter.as_str()), Some(id), "a request was lost")
        }
    }

    /// Starts that found another copy of their shard alive.
    pub fn overlaps(&self, job: &str) -> usize {
        self.starts.iter().filter(|start| start.job == job && !start.was_alone).count()
    }

    pub fn tokens_only_grew(&self, job: &str) {
        let mut last = BTreeMap::new();
        for start in self.starts.iter().filter(|start| start.job == job) {
            assert!(
                last.insert(start.item, start.token) < Some(start.token),
                "{job} started with an older token"
            );
        }
        assert!(!last.is_empty());
    }

    pub fn summary(&self) -> String {
        let attempts = self.runs.values().flat_map(|(_, shards)| shards).flat_map(|shard| &shard.attempts);
        let mut reasons = BTreeMap::<_, usize>::new();
        for reason in attempts.filter_map(|attempt| attempt.reason.as_ref()) {
            *reasons.entry(reason.code()).or_default() += 1;
        }
        format!(
            "{} runs, {} processes started, attempts that ended early: {reasons:?}",
            self.runs.len(),
            self.starts.len()
        )
    }

    fn of(&self, job: &str) -> impl Iterator<Item = &(RunRecord, Vec<ShardRecord>)> {
        self.runs.values().filter(move |(run, _)| run.job_name == job)
    }
}

fn is_due_to_a_fault(attempt: &AttemptRecord) -> bool {
    use ReasonCode::{Drained, FetchFailed, LaunchFailed, OutputFiles, Preempted};
    let code = attempt.reason.as_ref().map(|reason| reason.code());
    attempt.state() == AttemptState::Lost
        || attempt.exit_code == Some(NO_SPACE)
        || matches!(code, Some(Preempted | Drained | LaunchFailed | FetchFailed | OutputFiles))
}

/// Each run and its shards, encoded. Without a database, the ledger is the union of the schedulers' histories.
fn rows_of_own_histories(cluster: &Cluster) -> Vec<(Vec<u8>, Vec<u8>)> {
    let mut rows = Vec::new();
    for index in 0..cluster.schedulers.len() {
        let db = rusqlite::Connection::open(cluster.path(&format!("scheduler{index}/history.db"))).unwrap();
        let mut select = db.prepare("SELECT run, shards FROM runs").unwrap();
        rows.extend(
            select.query_map([], |row| <(Vec<u8>, Vec<u8>)>::try_from(row)).unwrap().map(Result::unwrap),
        );
    }
    rows
}

fn rows_of_shared_history(database: &Database) -> Vec<(Vec<u8>, Vec<u8>)> {
    let columns = match database.kind {
        Kind::PostgreSql => "encode(run, 'hex'), ',', encode(shards, 'hex')",
        Kind::MariaDb | Kind::MySql => "hex(run), ',', hex(shards)",
    };
    let decode = |hex: &str| {
        (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
    };
    let printed = database.sql(&format!("SELECT concat({columns}) FROM belfry_runs"));
    printed
        .lines()
        .map(|line| line.split_once(',').unwrap())
        .map(|(run, shards)| (decode(run), decode(shards)))
        .collect()
}
