//! What is probably wrong with definitions that can be stored.

use belfry_api::manifest::Warning;
use belfry_api::run::Reason;

use crate::api::caller::Caller;
use crate::api::error::Reply;
use crate::api::services::Services;
use crate::core::{Core, Definitions};

const MAX_WARNINGS: usize = 100;
/// Each may be compared with every agent.
const JOBS_JUDGED_AT_ONCE: usize = 200;

/// Before the manifest is stored, so that a dry run says the same. Gives the manifest back.
pub async fn find_warnings(
    services: &Services,
    caller: &Caller,
    manifest: Definitions,
) -> Reply<(Definitions, Vec<Warning>)> {
    let reader = caller.clone();
    let doubt_names = move |core: &Core| {
        let groups = core.group_names(Some(&manifest), |group| reader.sees(group));
        let of_rule = |(name, rule): (&String, _)| {
            Some(likely_mistake("alert", name, core.doubt_alert_rule(rule, Some(&manifest), &groups)?))
        };
        let mut warnings = Vec::from_iter(manifest.alerts.iter().filter_map(of_rule));
        for (name, _, reason) in
            core.restarts_by(&manifest).into_iter().filter(|(_, group, _)| reader.sees(group))
        {
            warnings.push(Warning { kind: "job".to_owned(), name, reason: Reason::of(&reason) });
        }
        (manifest, groups, warnings)
    };
    let (mut manifest, groups, mut warnings) = services.driver.read(doubt_names).await?;
    for (name, (job, _)) in &manifest.jobs {
        let doubts = groups.doubt(&job.spec().group).into_iter().chain(job.doubts());
        warnings.extend(doubts.map(|doubt| likely_mistake("job", name, doubt)));
    }
    let names = Vec::from_iter(manifest.jobs.keys().cloned());
    for names in names.chunks(JOBS_JUDGED_AT_ONCE).map(<[String]>::to_vec) {
        let judge = move |core: &Core| {
            let warning = |job_name: String| {
                let reason = core.warning_for(manifest.jobs[&job_name].0.spec(), Some(&manifest))?;
                Some(Warning { kind: "job".to_owned(), name: job_name, reason: Reason::of(&reason) })
            };
            let mut found = Vec::new();
            for name in &names {
                let mut doubts = core.doubt_workflow(&manifest.jobs[name].0, Some(&manifest));
                doubts.extend(core.doubt_spread(manifest.jobs[name].0.spec()));
                found.extend(doubts.into_iter().map(|doubt| likely_mistake("job", name, doubt)));
            }
            found.extend(names.into_iter().filter_map(warning));
            (manifest, found)
        };
        let found;
        (manifest, found) = services.driver.read(judge).await?;
        warnings.extend(found);
        if warnings.len() >= MAX_WARNINGS {
            break;
        }
    }
    warnings.truncate(MAX_WARNINGS);
    Ok((manifest, warnings))
}

pub fn likely_mistake(kind: &str, name: &str, message: String) -> Warning {
    Warning { kind: kind.to_owned(), name: name.to_owned(), reason: Reason::likely_mistake(message) }
}
