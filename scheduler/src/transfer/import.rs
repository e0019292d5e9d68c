//! `belfry import`: ElasticJob's apps, jobs, flags and queues, checked by the code that checks the API's.

use std::collections::BTreeSet;

use anyhow::{Context, anyhow, ensure};
use belfry_api::app::App;
use belfry_api::input::{Dialect, Input};
use belfry_api::job::read_elasticjob_job;
use belfry_common::lenient::parse_lenient;
use belfry_common::net::{zookeeper_namespace as namespace, zookeeper_servers as servers};
use belfry_common::proto::{AppSpec, ScheduleSpec};
use belfry_common::schedule::{Edge, Schedule, parse_time_or_date, system_zone_name};
use serde_json::Value;
use tokio::runtime::Handle;

use super::elasticjob::{Namespace, read_namespace};
use super::report::ImportReport;
use super::{lite, shut_out_schedulers, wall_micros};
use crate::core::{Core, Now, Submission};
use crate::settings::Settings;
use crate::storage::StateStore;
use crate::store::{Unusable, as_identity, ensure_identity};
use crate::zookeeper::Ensemble;

pub struct ImportOptions {
    /// These two default to the settings.
    pub servers: Option<String>,
    pub namespace: Option<String>,
    /// The zone in which the old scheduler ran. By default, this machine's.
    pub zone: Option<String>,
    pub dry_run: bool,
    /// The namespace is ElasticJob-Lite's, not Cloud's.
    pub is_lite: bool,
    /// The time from which Lite's jobs are to fire here.
    pub start_at: Option<String>,
}

/// All that is valid is stored in one commit. A name that is taken is left alone, so it can be repeated.
pub fn import(settings: &Settings, options: ImportOptions, runtime: &Handle) -> anyhow::Result<ImportReport> {
    let storage = &settings.storage;
    let zone = options.zone.clone().unwrap_or_else(system_zone_name);
    let probe = ScheduleSpec { cron: Some("@daily".into()), time_zone: zone.clone(), ..Default::default() };
    Schedule::from_spec(&probe).map_err(|invalid| Unusable(format!("--zone: {}", invalid.problem)))?;
    let read_start = |text| parse_time_or_date(text, &zone, Edge::Start);
    let start_at = options.start_at.as_deref().map(read_start).transpose();
    let start_at = start_at.map_err(|problem| Unusable(format!("--start-at: {problem}")))?;
    let ensemble = source_ensemble(settings, &options)?;
    let source = match options.is_lite {
        true => Source::Lite(lite::read_namespace(&ensemble)?),
        false => Source::Cloud(runtime.block_on(read_namespace(&ensemble))?),
    };
    let fill = |records| {
        let now = Now { wall_micros: wall_micros() as i64, monotonic_ms: 0 };
        let (mut core, mut report) =
            (Core::load(settings.core.clone(), now, records)?, ImportReport::default());
        match &source {
            Source::Cloud(source) => {
                Importer { core: &mut core, source, report: &mut report }.import_all(&zone)
            }
            Source::Lite(jobs) => lite::import_all(jobs, &zone, start_at, &mut core, &mut report),
        }
        anyhow::Ok((core, report))
    };
    if options.dry_run {
        let is_absent = storage.state == StateStore::Sqlite && !storage.state_file().exists();
        return Ok(fill(if is_absent { Vec::new() } else { storage.open_store(runtime)?.load()? })?.1);
    }
    let _lock = shut_out_schedulers(storage, runtime)?;
    let mut store = storage.open_store(runtime)?;
    let epoch = store.begin_epoch(wall_micros())?;
    let records = store.load()?;
    ensure_identity(&mut *store, epoch, records.iter().find_map(as_identity))?;
    let (mut core, report) = fill(records)?;
    store.commit(epoch, &core.take_writes())?;
    Ok(report)
}

fn source_ensemble(settings: &Settings, options: &ImportOptions) -> anyhow::Result<Ensemble> {
    let given =
        options.servers.as_deref().map(servers).transpose().map_err(|problem| anyhow!("--zk: {problem}"))?;
    let own = || Some(settings.zk_defaults.servers.clone()).filter(|servers| !servers.is_empty());
    let name = options.namespace.as_deref().map(namespace).transpose().map_err(|problem| {
        anyhow!("{}: {problem}", if options.is_lite { "--lite" } else { "--namespace" })
    })?;
    let defaults = settings.zk_defaults.clone();
    // The TLS files are for the cluster's own ZooKeeper, if it has one.
    let hosts = |list: &str| {
        BTreeSet::from_iter(list.split('/').take(1).flat_map(|all| all.split(',')).map(str::to_owned))
    };
    let is_another =
        given.as_ref().zip(own()).is_some_and(|(given, own)| hosts(given).is_disjoint(&hosts(&own)));
    Ok(Ensemble {
        servers: given
            .or_else(own)
            .context("--zk: say where ElasticJob's ZooKeeper is, or set zk_servers")?,
        namespace: name.unwrap_or(defaults.namespace),
        tls: defaults.tls.filter(|_| !is_another),
        ..defaults
    })
}

enum Source {
    Cloud(Namespace),
    Lite(Vec<lite::LiteJob>),
}

/// Of ElasticJob-Cloud.
struct Importer<'a> {
    core: &'a mut Core,
    source: &'a Namespace,
    report: &'a mut ImportReport,
}

impl Importer<'_> {
    fn import_all(&mut self, zone: &str) {
        let source = self.source;
        for (name, text) in &source.apps {
            let outcome = self.core.app(name).is_err().then(|| self.import_app(name, text));
            self.report.note("app", name, outcome);
        }
        for (name, text) in &source.jobs {
            let outcome = self.core.job(name).is_err().then(|| self.import_job(name, text, zone));
            self.report.note("job", name, outcome);
        }
        for (job, shards) in source.running.iter().filter(|(_, shards)| !shards.is_empty()) {
            self.warn(format!(
                "job '{job}' has tasks on Mesos ({}), which cannot be taken over; stop them",
                shards.len()
            ));
        }
        if source.has_scheduler {
            self.warn(
                "an ElasticJob scheduler is still running; stop it before Belfry starts, or jobs run twice"
                    .into(),
            );
        }
    }

    /// Gives what else is worth saying of it.
    fn import_app(&mut self, name: &str, text: &str) -> anyhow::Result<Vec<String>> {
        let app = App::from_elasticjob(parse_entry(text, "appName", name)?)?;
        self.core.publish_app(app.apply_to(AppSpec::named(name), None)?)?;
        let disabled = self.source.disabled_apps.contains(name);
        self.core.set_app_disabled(name, disabled)?;
        Ok(Vec::from_iter(disabled.then(|| "disabled".to_owned())))
    }

    fn import_job(&mut self, name: &str, text: &str, zone: &str) -> anyhow::Result<Vec<String>> {
        let job = read_elasticjob_job(parse_entry(text, "jobName", name)?, name, zone, None)?;
        let (is_daemon, shard_count, disabled) =
            (job.daemon, job.shard_count, self.source.disabled_jobs.contains(name));
        self.core.put_job(job, Some(disabled))?;
        let mut notes = Vec::from_iter(disabled.then(|| "disabled".to_owned()));
        // A daemon's queues only say that its shards are to be started, as they will be.
        if !is_daemon {
            notes.extend(self.import_failovers(name, shard_count));
            notes.extend(self.import_ready(name));
        }
        Ok(notes)
    }

    fn import_failovers(&mut self, job: &str, shard_count: u32) -> Option<String> {
        let mut items = BTreeSet::new();
        for node in self.source.failovers.get(job)? {
            match node
                .rsplit_once("@-@")
                .and_then(|(_, item)| item.parse().ok())
                .filter(|item| *item < shard_count)
            {
                Some(item) => {
                    items.insert(item);
                }
                None => self.warn(format!(
                    "job '{job}': the failover '{node}' names none of its shards, and is left out"
                )),
            }
        }
        let note = format!("a run of the failed shards {:?}", Vec::from_iter(&items));
        let submitted = (!items.is_empty())
            .then(|| self.core.submit(job, Submission { items, ..Submission::default() }))?;
        submitted
            .map_err(|refusal| self.warn(format!("the failovers are left out: {refusal}")))
            .ok()
            .map(|_| note)
    }

    fn import_ready(&mut self, job: &str) -> Option<String> {
        let text = self.source.ready.get(job)?.trim();
        let Ok(wanted) = text.parse::<usize>() else {
            self.warn(format!("job '{job}': '{text}' is not a count of waiting runs, and is left out"));
            return None;
        };
        let accepted =
            (0..wanted).take_while(|_| self.core.submit(job, Submission::default()).is_ok()).count();
        if accepted < wanted {
            self.warn(format!(
                "job '{job}': {} waiting runs are over job_state_queue_size, and are left out",
                wanted - accepted
            ));
        }
        (accepted > 0).then(|| format!("waiting runs: {accepted}"))
    }

    fn warn(&mut self, warning: String) {
        self.report.warnings.push(warning);
    }
}

/// 2.1.5 stores JSON, and 3.0.3 YAML.
fn parse_entry(text: &str, name_field: &'static str, name: &str) -> anyhow::Result<Input> {
    let value: Value = match text.trim_start().starts_with('{') {
        true => parse_lenient(text).map_err(|problem| anyhow!("it is not JSON: {problem}"))?,
        false => {
            // No snippet, since a line may hold a secret.
            let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
            serde_saphyr::from_str_with_options(text, options)
                .map_err(|problem| anyhow!("it is not YAML: {problem}"))?
        }
    };
    ensure!(value.is_object(), "it holds no fields");
    let mut fields = Input::of(value, Dialect::ElasticJob)?;
    ensure!(
        fields.field::<String>(name_field)?.is_none_or(|given| given == name),
        "{name_field}: differs from the name of its node"
    );
    Ok(fields)
}
