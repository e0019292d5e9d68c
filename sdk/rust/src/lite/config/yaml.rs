//! A job's settings as ElasticJob 3's YAML.

use std::collections::BTreeMap;

use belfry_common::yaml;
use serde::de::IgnoredAny;

use super::JobConfig;
use crate::lite::{Error, Result};

const KEYS: &str = "jobName cron timeZone shardingTotalCount shardingItemParameters jobParameter monitorExecution \
    failover misfire maxTimeDiffSeconds reconcileIntervalMinutes jobShardingStrategyType \
    jobExecutorServiceHandlerType jobErrorHandlerType jobListenerTypes description props disabled overwrite label \
    staticSharding jobExecutorThreadPoolSizeProviderType";
/// Only Java reads these. The first holds its type tags.
const JAVA_KEYS: [&str; 2] = ["jobExtraConfigurations", "maxWaitMillis"];

impl JobConfig {
    /// Reads and checks what a person wrote. A key that is left out has its default, and an unknown one is refused.
    pub fn from_yaml(text: &str) -> Result<Self> {
        let (config, keys) = read(text, |key| JAVA_KEYS.contains(&key)).map_err(Error::Invalid)?;
        if let Some(key) = keys.iter().find(|key| !is_known(key) && !JAVA_KEYS.contains(&key.as_str())) {
            let near =
                KEYS.split(' ').find(|own| own.eq_ignore_ascii_case(&key.replace(['-', '_', ' '], "")));
            let hint =
                near.map_or(format!("they are: {}", KEYS.replace(' ', ", ")), |own| format!("write {own}"));
            return Err(Error::invalid(key, format!("is not a key of a Lite job; {hint}")));
        }
        config.check().map_err(Error::of_invalid).map(|()| config)
    }

    /// In block style, as it is stored.
    pub fn to_yaml(&self) -> String {
        serde_saphyr::to_string(self).expect("it is plain data") + &self.foreign
    }
}

/// As ElasticJob reads a stored one: an absent key is false or 0, whatever its default.
pub(super) fn read_stored(text: &str) -> std::result::Result<JobConfig, String> {
    let (mut config, keys) = read(text, |key| !is_known(key))?;
    let has = |wanted: &str| keys.iter().any(|key| key == wanted);
    config.monitor_execution &= has("monitorExecution");
    config.misfire &= has("misfire");
    config.reconcile_interval_minutes *= i32::from(has("reconcileIntervalMinutes"));
    Ok(config)
}

fn is_known(key: &str) -> bool {
    KEYS.split(' ').any(|own| own == key)
}

/// Also gives the keys that were read. Foreign ones are kept as text, since their tags would not survive.
fn read(
    text: &str,
    is_foreign: impl Fn(&str) -> bool,
) -> std::result::Result<(JobConfig, Vec<String>), String> {
    let (mut own, mut foreign, mut in_foreign) = (String::new(), String::new(), false);
    let is_flow = text.trim_start().starts_with('{');
    for line in belfry_common::text::decode_lossy(text.as_bytes()).lines() {
        if let Some((key, _)) =
            line.split_once(':').filter(|_| !is_flow && line.starts_with(char::is_alphabetic))
        {
            in_foreign = is_foreign(key.trim());
        }
        if in_foreign { &mut foreign } else { &mut own }.extend([line, "\n"]);
        // An error then names the right line.
        own.extend(in_foreign.then_some('\n'));
    }
    let mut documents: Vec<BTreeMap<String, IgnoredAny>> = yaml::documents(&own)?;
    let (Some(keys), None, Some(config)) = (documents.pop(), documents.pop(), yaml::documents(&own)?.pop())
    else {
        return Err("it must hold one job, with at least jobName and shardingTotalCount".into());
    };
    Ok((JobConfig { foreign, ..config }, keys.into_keys().collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEAST: &str = "jobName: sync\nshardingTotalCount: 2\n";

    #[test]
    fn a_file_has_the_defaults_and_a_stored_config_has_none() {
        assert_eq!(JobConfig::from_yaml(LEAST).unwrap(), JobConfig::new("sync", 2));
        let stored = read_stored(LEAST).unwrap();
        let numbers = (stored.reconcile_interval_minutes, stored.max_time_diff_seconds);
        assert_eq!((stored.misfire, stored.monitor_execution, numbers), (false, false, (0, -1)));
    }

    #[test]
    fn what_only_java_reads_is_written_back_as_it_was() {
        let java = "jobExtraConfigurations:\n- !!org.example.YamlTracingConfiguration\n  type: RDB\nmaxWaitMillis: 5\n";
        let config = read_stored(&format!("cron: 0/5 * * * * ?\n{java}{LEAST}")).unwrap();
        assert!(config.to_yaml().ends_with(java));
        assert_eq!(read_stored(&config.to_yaml()).unwrap(), config);
    }

    #[test]
    fn text_that_yaml_would_take_for_something_else_is_quoted() {
        let values = ["007", "true", "no", "on", "1e3", "null", "", "a: b", "* *", "two\nlines:\n", "12:30"];
        for value in values {
            let config = JobConfig::new("sync", 1).prop("key", value);
            assert!(!config.to_yaml().contains(&format!("key: {value}\n")), "{}", config.to_yaml());
            assert_eq!(read_stored(&config.to_yaml()).unwrap(), config);
        }
    }

    #[test]
    fn a_mistake_names_its_key() {
        for (line, said) in [
            ("timeZone: GMT+25", "timeZone: 'GMT+25' is not a time zone"),
            ("cron: 61 * * * * ?", "cron: "),
            ("fail-over: true", "write failover"),
            ("shardingItemParameters: a=b", "'a' is not a shard number"),
            ("misfire: maybe", "line 3"),
        ] {
            let error = JobConfig::from_yaml(&format!("{LEAST}{line}")).unwrap_err().to_string();
            assert!(error.contains(said), "{error}");
        }
    }
}
