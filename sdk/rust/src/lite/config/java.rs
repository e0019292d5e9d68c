//! What ElasticJob's Java instances can read. One that meets a key or a name that it lacks stops running the job.

use super::{JobConfig, given};
use crate::lite::{Error, Result};

/// Version 3.0.5 has the second in place of the first.
const POOL_KEYS: [&str; 2] = ["jobExecutorServiceHandlerType", "jobExecutorThreadPoolSizeProviderType"];
const OWN_HANDLERS: [&str; 2] = ["LARK", "WEBHOOK"];

/// Java writes the keys in the order of the alphabet, and Belfry begins with the name.
pub(super) fn has_written(text: &str) -> bool {
    let keys = Vec::from_iter(top_level_blocks(text).map(|(key, _)| key));
    keys.is_sorted() && keys.contains(&"description") && keys.contains(&"reconcileIntervalMinutes")
}

/// So that the node is still known for Java's.
pub(super) fn in_its_order(text: &str) -> String {
    let mut blocks = Vec::from_iter(top_level_blocks(text));
    blocks.sort_by_key(|(key, _)| *key);
    blocks.into_iter().map(|(_, block)| block).collect()
}

/// Each key of a YAML map in block style, with all its lines.
pub(super) fn top_level_blocks(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let after_breaks = text.match_indices('\n').map(|(place, _)| place + 1);
    let starts =
        [0].into_iter().chain(after_breaks).filter(|start| text[*start..].starts_with(char::is_alphabetic));
    let ends = starts.clone().skip(1).chain([text.len()]);
    starts
        .zip(ends)
        .map(|(start, end)| (text[start..end].split(':').next().unwrap_or_default(), &text[start..end]))
}

/// Refuses what no version reads, and warns of what only some do, since the registry does not tell the version.
pub(super) fn check_edit(old: &JobConfig, edit: &JobConfig) -> Result {
    if given(&edit.time_zone).is_some_and(|zone| !zone.starts_with("GMT")) {
        return Err(Error::invalid("timeZone", "must begin with GMT for a Java job, such as GMT+08:00"));
    }
    if !given(&edit.cron).is_none_or(|cron| cron.split_whitespace().count() >= 6 && cron.contains('?')) {
        return Err(Error::invalid(
            "cron",
            "must have Quartz's 6 or 7 fields, with '?' in one of them, for a Java job",
        ));
    }
    let pools = |config: &JobConfig| {
        [&config.job_executor_service_handler_type, &config.job_executor_thread_pool_size_provider_type]
            .map(Option::is_some)
    };
    let is_version = [pools(old)[0], pools(old)[1] || old.foreign.contains("maxWaitMillis")];
    for (own, other) in [(0, 1), (1, 0)] {
        if pools(edit)[own] && (is_version[other] || pools(edit)[other]) {
            let problem =
                format!("would stop this job's Java instances, whose version calls it {}", POOL_KEYS[other]);
            return Err(Error::invalid(POOL_KEYS[own], problem));
        }
    }
    let handler =
        given(&edit.job_error_handler_type).filter(|name| Some(*name) != given(&old.job_error_handler_type));
    if let Some(name) = handler.filter(|name| OWN_HANDLERS.contains(&name.to_uppercase().as_str())) {
        let problem = format!(
            "{name} is Belfry's own, and would stop this job's Java instances; they have LOG, IGNORE and THROW"
        );
        return Err(Error::invalid("jobErrorHandlerType", problem));
    }
    let is_new = |names: fn(&JobConfig) -> &Option<String>, built_in: &[&str]| {
        given(names(edit)).is_some_and(|name| Some(name) != given(names(old)) && !built_in.contains(&name))
    };
    let needs = [
        (edit.time_zone.is_some() && old.time_zone.is_none(), "timeZone", "ElasticJob 3.0.1 or later"),
        (pools(edit)[1] && !is_version[1], POOL_KEYS[1], "ElasticJob 3.0.5 or later"),
        (
            is_new(|own| &own.job_error_handler_type, &["LOG", "IGNORE", "THROW"]),
            "jobErrorHandlerType",
            "that handler's jar",
        ),
        (
            is_new(|own| &own.job_sharding_strategy_type, &["AVG_ALLOCATION", "ODEVITY", "ROUND_ROBIN"]),
            "jobShardingStrategyType",
            "a strategy of that name",
        ),
        (
            is_new(|own| &own.job_executor_service_handler_type, &["CPU", "SINGLE_THREAD"]),
            POOL_KEYS[0],
            "a handler of that name",
        ),
    ];
    for (_, key, need) in needs.into_iter().filter(|(applies, ..)| *applies) {
        tracing::warn!(
            "{key}: a Java instance without {need} stops running the job; if one does, take the key out again"
        );
    }
    Ok(())
}
