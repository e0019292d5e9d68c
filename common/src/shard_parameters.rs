//! `shardingItemParameters`: the value that each shard is given.

use std::collections::BTreeMap;

use crate::invalid::{Invalid, check_process_text};
use crate::proto::job_spec::ShardParameters;

const FIELD: &str = "shardingItemParameters";

/// The values by shard.
pub fn parse_shard_parameters(written: Option<&ShardParameters>) -> Result<BTreeMap<i64, String>, Invalid> {
    let values = match written {
        None => BTreeMap::new(),
        Some(ShardParameters::List(list)) => (0..).zip(list.items.iter().cloned()).collect(),
        Some(ShardParameters::Pairs(pairs)) => parse_pairs(pairs)?,
    };
    values.values().try_for_each(|value| check_process_text(FIELD, value))?;
    Ok(values)
}

/// The first shard that the pairs name twice.
pub fn repeated_shard(pairs: &str) -> Option<i64> {
    let mut seen = std::collections::BTreeSet::new();
    let mut shards = pairs.split(',').filter_map(|pair| pair.split_once('=')?.0.trim().parse().ok());
    shards.find(|shard| !seen.insert(*shard))
}

fn parse_pairs(whole: &str) -> Result<BTreeMap<i64, String>, Invalid> {
    let pairs = whole.trim_end_matches(|c: char| c == ',' || c.is_whitespace());
    let mut values = BTreeMap::new();
    for pair in pairs.split_terminator(',') {
        let Some((key, value)) = pair.split_once('=').filter(|(_, value)| !value.trim().is_empty()) else {
            let problem = format!(
                "'{}' is not SHARD=VALUE; write 0=east,1=west, or use an array of strings for values with commas",
                pair.trim()
            );
            return Err(Invalid::new(FIELD, problem).in_elasticjob(format!(
                "Sharding item parameters '{whole}' format error, should be int=xx,int=xx"
            )));
        };
        let key = key.trim();
        let item = key.parse().map_err(|_| {
            Invalid::new(FIELD, format!("'{key}' is not a shard number; write 0=east,1=west"))
                .in_elasticjob(format!("Sharding item parameters key '{key}' is not an integer."))
        })?;
        values.insert(item, value.trim().to_owned());
    }
    Ok(values)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_trimmed_may_hold_equals_and_the_last_wins() {
        let values = parse_pairs(" 0 = x, 1=west, 0=a=b, ").unwrap();
        assert_eq!(values, BTreeMap::from([(0, "a=b".to_owned()), (1, "west".to_owned())]));
        assert_eq!(parse_pairs(" "), Ok(BTreeMap::new()));
    }

    #[test]
    fn nothing_is_cut_short_silently() {
        for text in ["0", "0=", "a=b", "0=a,,1=b", r#"0={"x":1,"y":2}"#] {
            assert_eq!(parse_pairs(text).unwrap_err().field, FIELD, "{text}");
        }
    }
}
