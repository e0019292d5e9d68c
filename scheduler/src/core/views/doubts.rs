//! Names in a definition that are probably mistakes, given what else is defined.

use std::collections::BTreeMap;

use belfry_common::proto::AlertRule;

use belfry_common::job::Definition;
use belfry_common::schedule::Schedule;

use crate::core::{Core, Definitions};

const STEPS_JUDGED: usize = 20;
/// Schedules that have not met after this many of their times are taken never to.
const TIMES_COMPARED: usize = 3000;

/// The defined groups by their names in lower case and without spaces at the ends.
pub struct GroupNames(BTreeMap<String, Vec<String>>);

impl GroupNames {
    /// If the group has no definition, though one with nearly its name has.
    pub fn doubt(&self, group: &str) -> Option<String> {
        let alike =
            self.0.get(&group.trim().to_lowercase()).filter(|alike| alike.iter().all(|own| own != group))?;
        Some(format!("group: '{group}' is not the group '{}', whose settings do not apply to it", alike[0]))
    }
}

impl Core {
    /// With those of the manifest, and only those that `is_seen`.
    pub fn group_names(&self, manifest: Option<&Definitions>, is_seen: impl Fn(&str) -> bool) -> GroupNames {
        let mut names = BTreeMap::<_, Vec<_>>::new();
        let coming = manifest.into_iter().flat_map(|manifest| manifest.groups.keys());
        for name in self.placement.groups().keys().chain(coming).filter(|name| is_seen(name)) {
            names.entry(name.trim().to_lowercase()).or_default().push(name.clone());
        }
        GroupNames(names)
    }

    /// Of the job as a step, and of the steps that come straight after it.
    pub fn doubt_workflow(&self, job: &Definition, manifest: Option<&Definitions>) -> Vec<String> {
        let find = |name: &str| {
            let coming = manifest.and_then(|manifest| manifest.jobs.get(name)).map(|(own, _)| own);
            coming.or_else(|| Some(&*self.catalog.find(name).ok()?.definition))
        };
        let is_elsewhere =
            |step: &&Definition| manifest.is_none_or(|own| !own.jobs.contains_key(&step.spec().name));
        let steps = self.triggers.workflows().dependents_of(&job.spec().name).take(STEPS_JUDGED);
        let steps = steps.map(|uid| &*self.catalog[uid].definition).filter(is_elsewhere);
        let mut doubts = doubt_step(job, find);
        if let Some(name) = job.spec().hook_secret.as_ref().filter(|name| self.secret(name).is_err()) {
            doubts.push(format!(
                "hook.secret: there is no secret '{name}', so every delivery is refused until you store it"
            ));
        }
        for step in steps.filter(|step| step.spec().group == job.spec().group) {
            doubts.extend(
                doubt_step(step, find)
                    .into_iter()
                    .map(|doubt| format!("for job '{}', {doubt}", step.spec().name)),
            );
        }
        doubts
    }

    pub fn doubt_alert_rule(
        &self,
        rule: &AlertRule,
        manifest: Option<&Definitions>,
        groups: &GroupNames,
    ) -> Option<String> {
        let is_coming = |name: &String| manifest.is_some_and(|manifest| manifest.jobs.contains_key(name));
        match rule.job.as_ref().filter(|name| self.catalog.find(name).is_err() && !is_coming(name)) {
            Some(name) => {
                Some(format!("job: there is no job '{name}', so the rule raises nothing until there is"))
            }
            None => groups.doubt(rule.group.as_ref()?),
        }
    }
}

/// `find` gives a job by its name.
pub fn doubt_step<'a>(step: &'a Definition, find: impl Fn(&str) -> Option<&'a Definition>) -> Vec<String> {
    let (spec, mut doubts) = (step.spec(), Vec::new());
    for upstream in spec.after.iter().filter(|own| own.by_shard).filter_map(|own| find(&own.job)) {
        let (name, count) = (&upstream.spec().name, upstream.spec().shard_count);
        if count != spec.shard_count {
            doubts.push(format!("after: byShard needs as many shards as job '{name}' has, which is {count}, or its runs will fail"));
        }
    }
    let uses = |variable: &str| format!("{:?}", spec.command).contains(variable);
    if uses("BELFRY_OUTPUT_DIR") && !spec.output_files {
        doubts.push("command: $BELFRY_OUTPUT_DIR is set only with outputFiles: true".to_owned());
    }
    if uses("BELFRY_INPUT_DIR")
        && spec.after.iter().all(|own| find(&own.job).is_some_and(|job| !job.spec().output_files))
    {
        doubts.push("command: $BELFRY_INPUT_DIR is set only after a job with outputFiles: true".to_owned());
    }
    let mut unmet =
        Vec::from_iter(spec.parameters.iter().filter(|(_, own)| own.default.is_none()).map(|(name, _)| name));
    if spec.after.is_empty() || spec.after.len() == 1 && unmet.is_empty() {
        return doubts;
    }
    let (mut to_visit, mut seen, mut roots) =
        (vec![step], std::collections::BTreeSet::new(), BTreeMap::new());
    while let Some(job) = to_visit.pop() {
        unmet.retain(|name| job.spec().name == spec.name || !job.spec().parameters.contains_key(*name));
        if job.spec().after.is_empty() {
            roots.insert(job.spec().name.as_str(), job.schedule());
        }
        to_visit.extend(
            job.spec().after.iter().filter(|own| seen.insert(&own.job)).filter_map(|own| find(&own.job)),
        );
    }
    doubts.extend(unmet.iter().filter(|_| !roots.is_empty()).map(|name| format!("parameters.{name}: has no default, and no earlier job declares it, so this step would be skipped every time")));
    let schedules = roots.values().copied().collect::<Option<Vec<_>>>();
    if roots.len() > 1 && !schedules.is_some_and(|schedules| meet(&schedules)) {
        let names = Vec::from_iter(roots.into_keys()).join("' and '");
        doubts.push(format!("after: the jobs '{names}' are never scheduled for the same time, so this step would be skipped every time; give them one schedule"));
    }
    doubts
}

fn meet(schedules: &[&Schedule]) -> bool {
    // A fixed beginning, so that the answer does not change from day to day.
    let mut time = 1_767_225_600_000;
    for _ in 0..TIMES_COMPARED {
        let Some(next) = schedules.iter().map(|own| own.next_after(time - 1)).collect::<Option<Vec<_>>>()
        else {
            return false;
        };
        time = next.iter().copied().max().unwrap_or(time);
        if next.iter().all(|own| *own == time) {
            return true;
        }
    }
    false
}
