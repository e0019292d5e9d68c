//! Error handlers and alert rules: who is told of what, and in which words.

use std::collections::BTreeMap;
use std::ops::Bound;

use belfry_common::id::{AttemptId, JobUid, RunId};
use belfry_common::invalid::require;
use belfry_common::job::Definition;
use belfry_common::proto::{
    Alert, AlertEvent, AlertRule, Handler, JobSpec, ReasonCode, RunRecord, RunState, ShardRecord, shorten,
};
use belfry_common::time::format_time;

use crate::core::{Core, Effect, Refusal, RunWithShards};

pub(in crate::core) const MAX_RULES: usize = 200;
/// WeCom takes 2,048 bytes, and a keyword or a count may be added.
const MAX_TEXT_BYTES: usize = 1800;
const LOG_LINES: usize = 10;
const CRASHES_IN_A_LOOP: u32 = 3;

impl Core {
    pub fn put_alert_rule(&mut self, rule: AlertRule) -> Result<(), Refusal> {
        rule.validate()?;
        let name = rule.name.clone();
        match self.monitoring.alert_rules.get(&name) {
            Some(stored) if *stored == rule => return Ok(()),
            Some(_) => {}
            None => {
                self.check_store_space()?;
                require(
                    self.monitoring.alert_rules.len() < MAX_RULES,
                    "name",
                    "there are 200 alert rules, the limit",
                )?;
            }
        }
        self.monitoring.insert_rule(&mut self.tx, rule);
        self.review_thresholds(&name);
        Ok(())
    }

    pub fn delete_alert_rule(&mut self, name: &str) -> Result<(), Refusal> {
        self.alert_rule(name)?;
        self.monitoring.alert_rules.remove(&mut self.tx, name.to_owned());
        self.catalog.disown(&mut self.tx, "alert", name);
        self.review_thresholds(name);
        Ok(())
    }

    pub fn alert_rule(&self, name: &str) -> Result<&AlertRule, Refusal> {
        self.monitoring
            .alert_rules
            .get(name)
            .ok_or_else(|| Refusal::NotFound(format!("there is no alert rule '{name}'")))
    }

    pub fn alert_rules_after(&self, name: &str, limit: usize, sees: impl Fn(&str) -> bool) -> Vec<AlertRule> {
        let later = self.monitoring.alert_rules.range::<str, _>((Bound::Excluded(name), Bound::Unbounded));
        later.filter(|(_, rule)| sees(rule.group())).take(limit).map(|(_, rule)| rule.clone()).collect()
    }

    /// Gives the id of the alert.
    pub fn test_alert_rule(&mut self, name: &str) -> Result<Option<u64>, Refusal> {
        let alert = self.new_alert(AlertEvent::Test, format!("This is a test of the alert rule '{name}'."));
        let rule = self.alert_rule(name)?;
        let alert = by_rule(rule, Alert { group: rule.group().to_owned(), ..alert });
        Ok(self.send_alert(alert))
    }

    /// For a shard that will not be tried again.
    pub(in crate::core) fn handle_failure(&mut self, id: RunId, item: u32) {
        let shard = &self.runs[id].records.shards[item as usize];
        let cause = format!("shard {item} {}", shard.failure().map_or("failed", |reason| &reason.message));
        self.handle_error(id, &cause, Some(item));
    }

    pub(in crate::core) fn handle_error(&mut self, id: RunId, cause: &str, item: Option<u32>) {
        let run = &self.runs[id];
        let definition = run.definition.clone().expect("the run has started");
        let (spec, handler) = (definition.spec(), definition.spec().error_handler());
        if handler != Handler::Ignore {
            let (job, cause, is_error) = (spec.name.clone(), cause.to_owned(), handler == Handler::Throw);
            self.tx.emit(Effect::Failure { job, run: id, cause, is_error });
        }
        if handler.sends() {
            let detail =
                item.map(|item| self.failure_detail(&run.records.shards[item as usize])).unwrap_or_default();
            // ElasticJob's wording, which its users' filters and keywords may match.
            let text = format!(
                "Job '{}' exception occur in job processing, caused by {cause} (run {id})\n{detail}",
                spec.name
            );
            let alert = self.alert_about(
                &run.records.run,
                AlertEvent::Failed,
                self.catalog.secrets_of(spec).mask(&text),
            );
            self.send_alert(Alert { handler: handler.into(), props: handler_props(spec), ..alert });
        }
    }

    /// For a run that has just ended or been recorded as skipped.
    pub(in crate::core) fn alert_of_end(&mut self, records: &RunWithShards, definition: Option<&Definition>) {
        let run = &records.run;
        if self.monitoring.alert_rules.is_empty() {
            return;
        }
        let (job, time, reason) =
            (&run.job_name, format_time(run.scheduled_at), run.reason.clone().unwrap_or_default());
        let times = if run.count > 1 { format!("{} times from", run.count) } else { "its time".to_owned() };
        let (event, text) = match (run.state(), reason.code()) {
            (RunState::Failed, _) => {
                let failed = records.shards.iter().find(|shard| shard.state() == RunState::Failed);
                let detail = failed.map(|shard| self.failure_detail(shard)).unwrap_or_default();
                let text = format!(
                    "Job '{job}' failed for {time}: {} (run {})\n{detail}",
                    reason.message,
                    records.id()
                );
                let secrets = definition.map(|definition| self.catalog.secrets_of(definition.spec()));
                (AlertEvent::Failed, secrets.unwrap_or_default().mask(&text))
            }
            (RunState::Skipped, code) if code.is_miss() => {
                (AlertEvent::Missed, format!("Job '{job}' missed {times} {time}: {}", reason.message))
            }
            (RunState::Skipped, _) => {
                (AlertEvent::Skipped, format!("Job '{job}' skipped {times} {time}: {}", reason.message))
            }
            (RunState::Succeeded, _) if self.is_wanted(AlertEvent::Succeeded) => {
                let detail =
                    records.shards.first().map(|shard| self.failure_detail(shard)).unwrap_or_default();
                let text = format!("Job '{job}' succeeded for {time} (run {})\n{detail}", records.id());
                let secrets = definition.map(|definition| self.catalog.secrets_of(definition.spec()));
                (AlertEvent::Succeeded, secrets.unwrap_or_default().mask(&text))
            }
            _ => return,
        };
        // A time that is missed is skipped too.
        let is_told = |own| own == event || own == AlertEvent::Skipped && event == AlertEvent::Missed;
        let alert = self.alert_about(run, event, text);
        self.raise(&alert, |rule| rule.on().any(is_told) && rule.covers(job, &run.group));
    }

    fn is_wanted(&self, event: AlertEvent) -> bool {
        self.monitoring.alert_rules.values().any(|rule| rule.on().any(|own| own == event))
    }

    /// A service never fails for good. So it is told of when a replica turns unhealthy, and when one keeps ending.
    pub(in crate::core) fn alert_of_restart(&mut self, id: RunId, item: u32) {
        let (uid, shard) = (self.runs[id].records.job(), &self.runs[id].records.shards[item as usize]);
        let cause = format!("shard {item} {}", shard.failure().map_or("exited", |reason| &reason.message));
        let is_unhealthy = shard.failure().is_some_and(|reason| reason.code() == ReasonCode::Unhealthy);
        let what = match shard.failures {
            CRASHES_IN_A_LOOP => format!("has ended {CRASHES_IN_A_LOOP} times in a row: {cause}"),
            1 if is_unhealthy => format!("restarts a replica: {cause}"),
            _ => return,
        };
        self.alert_of_service(uid, &format!("{what} (run {id})\n{}", self.failure_detail(shard)));
    }

    pub(in crate::core) fn alert_of_service(&mut self, uid: JobUid, what: &str) {
        let Some(job) = self.catalog.get(uid) else { return };
        let (spec, name, group) = (job.spec(), job.spec().name.clone(), job.spec().group.clone());
        let health = spec
            .health_check
            .as_ref()
            .map_or(String::new(), |_| format!(" ({})", self.describe_replicas(job)));
        let text = self.catalog.secrets_of(spec).mask(&format!("Service '{name}'{health} {what}"));
        let alert = Alert {
            job_name: Some(name.clone()),
            group: group.clone(),
            run_id: self.service_run(uid).map(|run| run.0),
            ..self.new_alert(AlertEvent::Failed, text)
        };
        self.raise(&alert, |rule| {
            rule.on().any(|own| own == AlertEvent::Failed) && rule.covers(&name, &group)
        });
    }

    /// With the settings that its rule or job has now, so that correcting them helps. `None` if it is no longer wanted.
    pub(in crate::core) fn readdressed(&self, alert: &Alert) -> Option<Alert> {
        if let Some(rule) = &alert.rule {
            // Another group may have made a rule of that name since.
            let rule = self.monitoring.alert_rules.get(rule)?;
            return (rule.group().is_empty() || rule.group() == alert.group)
                .then(|| by_rule(rule, alert.clone()));
        }
        let Some(job) =
            self.catalog.find(alert.job_name()).ok().filter(|job| job.spec().group == alert.group)
        else {
            return Some(alert.clone());
        };
        let (handler, props) = (job.spec().error_handler(), handler_props(job.spec()));
        handler.sends().then(|| Alert { handler: handler.into(), props, ..alert.clone() })
    }

    pub(in crate::core) fn alert_of_lost_agent(&mut self, what: &str) {
        let alert = self.new_alert(AlertEvent::AgentLost, format!("The {what}."));
        self.raise(&alert, |rule| rule.on().any(|event| event == AlertEvent::AgentLost));
    }

    pub(in crate::core) fn raise(&mut self, alert: &Alert, applies: impl Fn(&AlertRule) -> bool) {
        let alerts = self
            .monitoring
            .alert_rules
            .values()
            .filter(|rule| applies(rule))
            .map(|rule| by_rule(rule, alert.clone()));
        for alert in alerts.collect::<Vec<_>>() {
            self.send_alert(alert);
        }
    }

    pub(in crate::core) fn new_alert(&self, event: AlertEvent, text: String) -> Alert {
        let text = shorten(text.trim_end().to_owned(), MAX_TEXT_BYTES);
        Alert { event: event.into(), text, raised_at: self.tx.wall(), ..Default::default() }
    }

    pub(in crate::core) fn alert_about(&self, run: &RunRecord, event: AlertEvent, text: String) -> Alert {
        Alert {
            job_name: Some(run.job_name.clone()),
            group: run.group.clone(),
            run_id: Some(run.id),
            ..self.new_alert(event, text)
        }
    }

    /// What the shard's last attempt said beyond its reason, or else the end of its output.
    fn failure_detail(&self, shard: &ShardRecord) -> String {
        let Some(attempt) = shard.attempts.last() else { return String::new() };
        let is_new =
            |said: &String| attempt.reason.as_ref().is_none_or(|reason| !reason.message.contains(said));
        attempt.error.clone().or_else(|| attempt.message.clone().filter(is_new)).unwrap_or_else(|| {
            let tail = self.archive.archiving().log(AttemptId(attempt.id)).and_then(|log| log.tail.as_ref());
            let output = String::from_utf8_lossy(tail.map_or(&[][..], |tail| &tail.data));
            let start =
                output.trim_end().rmatch_indices('\n').nth(LOG_LINES - 1).map_or(0, |(index, _)| index + 1);
            output[start..].to_owned()
        })
    }
}

pub(in crate::core) fn is_in_crash_loop(shard: &ShardRecord) -> bool {
    shard.state() == RunState::Pending && shard.failures >= CRASHES_IN_A_LOOP
}

fn by_rule(rule: &AlertRule, alert: Alert) -> Alert {
    Alert { rule: Some(rule.name.clone()), handler: rule.handler, props: rule.props.clone(), ..alert }
}

fn handler_props(spec: &JobSpec) -> BTreeMap<String, String> {
    spec.props.clone().into_iter().filter(|(name, _)| spec.error_handler().reads(name)).collect()
}
