//! The whole at a glance, and what most needs an operator. It reads every job, so it is not for a hot path.

use std::collections::BTreeMap;

use belfry_common::id::RunId;

use belfry_common::resources::Resources;
use belfry_common::time::UnixMillis;

use crate::core::archive::archiving::Rejection;

use crate::core::runs::run::Run;
use crate::core::state::run_with_shards::result_bytes;
use crate::core::{ArchiveItem, Core};

const CONCERNS_SHOWN: usize = 50;
/// Of each job.
const APPROVALS_SHOWN: usize = 5;

#[derive(Default)]
pub struct Overview {
    pub jobs: usize,
    pub disabled_jobs: usize,
    pub runs_running: usize,
    pub runs_waiting: usize,
    pub dead_letters: usize,
    pub attempts: usize,
    pub agents_ready: usize,
    pub agents_draining: usize,
    pub agents_lost: usize,
    pub capacity: Resources,
    pub used: Resources,
    pub history_backlog: usize,
    pub store_bytes: usize,
    pub store_limit_bytes: Option<usize>,
    pub lateness: Vec<u64>,
    pub lateness_sum_ms: u64,
    /// The gravest first, and the newest among equals.
    pub concerns: Vec<Concern>,
    pub concern_count: usize,
}

pub struct Concern {
    pub kind: &'static str,
    /// Of the agent or the job.
    pub name: Option<String>,
    pub run: Option<RunId>,
    pub since: Option<UnixMillis>,
    pub message: String,
}

impl Core {
    /// All but the jobs.
    pub fn overview_of_fleet(&self) -> Overview {
        let mut all = Overview {
            attempts: self.runs.live_attempts().len(),
            capacity: self.placement.fleet().capacity(),
            used: self.placement.fleet().shares().total,
            history_backlog: self.archive.archiving().backlog(),
            store_bytes: self.status.store_bytes(),
            store_limit_bytes: self.config.store_limit.map(|limit| limit.bytes),
            lateness: self.monitoring.metrics().lateness.to_vec(),
            lateness_sum_ms: self.monitoring.metrics().lateness_sum_ms,
            ..Overview::default()
        };
        let general = |kind, name, message| Concern { kind, name, run: None, since: None, message };
        all.concerns.extend(self.launch_hold().map(|hold| general("held", None, hold.message)));
        for agent in self.placement.fleet().all().map(|id| &self.placement.fleet()[id]) {
            if agent.is_lost() {
                all.agents_lost += 1;
                let concern =
                    general("agentLost", Some(agent.name.clone()), "it has stopped answering".into());
                all.concerns.push(Concern { since: agent.to_record().lost_at, ..concern });
            } else if agent.is_in_service() {
                all.agents_ready += 1;
            } else {
                all.agents_draining += 1;
            }
        }
        all
    }

    /// Of jobs, it counts only those whose group the reader `sees`.
    pub fn overview(&self, sees: impl Fn(&str) -> bool) -> Overview {
        let (mut all, mut troubled) = (self.overview_of_fleet(), Vec::new());
        for job in self.catalog.jobs().filter(|job| sees(&job.spec().group)) {
            all.jobs += 1;
            all.disabled_jobs += usize::from(job.disabled);
            all.runs_running += self.runs.of(job.uid).started.len();
            all.runs_waiting += self.runs.of(job.uid).unstarted_count();
            all.dead_letters += self.archive.dead_letters().count_of(&job.spec().name);
            for &run in self.runs.of(job.uid).unapproved.iter().take(APPROVALS_SHOWN) {
                troubled.push((super::health::Trouble::Unapproved(run), Some(run.0 as i64 / 1000), job));
            }
            troubled.extend(self.trouble_of(job).map(|(trouble, since)| (trouble, since, job)));
        }
        all.concerns.splice(0..0, self.full_store(&sees).into_iter().chain(self.history_refusals(&sees)));

        troubled.sort_unstable_by_key(|(trouble, since, job)| {
            (trouble.gravity(), std::cmp::Reverse(*since), job.uid)
        });
        all.concern_count = all.concerns.len() + troubled.len();
        // Old lost agents must not crowd out the jobs.
        all.concerns.truncate(CONCERNS_SHOWN / 5);
        let shown = troubled.into_iter().take(CONCERNS_SHOWN - all.concerns.len());
        all.concerns.extend(shown.map(|(trouble, since, job)| self.describe_trouble(job, trouble, since)));
        all
    }

    /// It names the job whose unfinished runs hold the most.
    fn full_store(&self, sees: impl Fn(&str) -> bool) -> Option<Concern> {
        let limit = self.near_limit()?;
        let mut by_job = BTreeMap::<_, usize>::new();
        for Run { records, .. } in self.runs.all().filter(|run| sees(&run.records.run.group)) {
            let results: usize = records.shards.iter().map(|shard| result_bytes(shard)).sum();
            *by_job.entry(&records.run.job_name).or_default() +=
                results + records.run.parameter().len() + records.run.initial_state().len();
        }
        let largest =
            by_job.into_iter().max_by_key(|(_, bytes)| *bytes).filter(|(_, bytes)| *bytes >= 1 << 20);
        let holder = largest.map_or(String::new(), |(_, bytes)| {
            format!("; this job's unfinished runs hold {} MiB", bytes >> 20)
        });
        let message = format!(
            "the store holds {} of its {} MiB ({}), and refuses large work or all{holder}",
            self.status.store_bytes() >> 20,
            limit.bytes >> 20,
            limit.setting
        );
        Some(Concern {
            kind: "storeFull",
            name: largest.map(|(job, _)| job.clone()),
            run: None,
            since: None,
            message,
        })
    }

    /// One concern for each job of which the history refuses something.
    fn history_refusals(&self, sees: impl Fn(&str) -> bool) -> Vec<Concern> {
        let mut by_job = BTreeMap::new();
        for (item, rejection) in &self.archive.archiving().refused {
            let id = match *item {
                ArchiveItem::Run(id) => Some(id),
                ArchiveItem::Log(attempt) => {
                    self.archive.archiving().log(attempt).map(|log| RunId(log.run_id))
                }
                ArchiveItem::Minute(_) => None,
            };
            let run = id.and_then(|id| self.run_with_shards(id)).map(|records| &records.run);
            if sees(run.map_or("", |run| &run.group)) {
                let (count, ..) = by_job.entry(run.map(|run| &run.job_name)).or_insert((0, id, rejection));
                *count += 1;
            }
        }
        let concern = |(job, (count, run, rejection)): (Option<&String>, (usize, _, &Rejection))| {
            let what = if count == 1 {
                "a record, which is".to_owned()
            } else {
                format!("{count} records, which are")
            };
            let message =
                format!("the history refuses {what} kept in the store and tried again: {}", rejection.why);
            Concern { kind: "history", name: job.cloned(), run, since: Some(rejection.since), message }
        };
        by_job.into_iter().map(concern).collect()
    }
}
