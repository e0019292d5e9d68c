//! What a job may have, and is probably a mistake.

use super::Definition;
use crate::launch::OWN_VARIABLES;
use crate::proto::job_spec::{Command, ShardParameters};
use crate::shard_parameters::repeated_shard;

/// Those that the `belfry` command and the SDKs read, so that a job may well set them.
const CLIENT_VARIABLES: [&str; 6] =
    ["BELFRY_URL", "BELFRY_TOKEN", "BELFRY_CA_FILE", "BELFRY_HOME", "BELFRY_LOG_FORMAT", "BELFRY_LOG_LEVEL"];

/// Whether Belfry sets or reads a variable of this name, other than as a scheduler's setting.
pub fn is_known_variable(name: &str) -> bool {
    OWN_VARIABLES.contains(&name)
        || CLIENT_VARIABLES.contains(&name)
        || [
            "BELFRY_RESOURCE_",
            crate::ports::VARIABLE_PREFIX,
            crate::parameters::VARIABLE_PREFIX,
            "BELFRY_LITE_",
            "BELFRY_TEST_",
        ]
        .iter()
        .any(|start| name.starts_with(start))
}

fn is_unknown(name: &&str) -> bool {
    name.starts_with("BELFRY_") && !is_known_variable(name)
}

impl Definition {
    /// Each begins with its field.
    pub fn doubts(&self) -> Vec<String> {
        [
            self.doubt_shard_parameters(),
            self.doubt_variables(),
            self.doubt_variables_read(),
            self.doubt_program(),
            self.doubt_http_data(),
            self.doubt_ports_read(),
            self.doubt_references_in_env(),
        ]
        .into_iter()
        .flatten()
        .collect()
    }

    fn doubt_shard_parameters(&self) -> Option<String> {
        let spec = &self.spec;
        if let Some(ShardParameters::Pairs(pairs)) = &spec.shard_parameters
            && let Some(shard) = repeated_shard(pairs)
        {
            return Some(format!(
                "shardingItemParameters: shard {shard} is given twice, and gets the last value"
            ));
        }
        let count = i64::from(spec.shard_count);
        let unused =
            self.shard_parameters.keys().find(|shard| !spec.broadcast && !(0..count).contains(*shard))?;
        let last = count - 1;
        Some(format!(
            "shardingItemParameters: no shard gets the value for {unused}, since the shards are numbered from 0 to {last}"
        ))
    }

    fn doubt_variables(&self) -> Option<String> {
        let spec = &self.spec;

        for (field, variables) in [("env", &spec.env), ("secrets", &spec.secrets)] {
            if let Some(name) = variables.keys().map(String::as_str).find(is_unknown) {
                return Some(format!(
                    "{field}.{name}: is not a variable that Belfry knows, and a later release may set it"
                ));
            }
        }
        None
    }

    fn doubt_program(&self) -> Option<String> {
        let Some(Command::Argv(argv)) = &self.spec.command else { return None };
        let first_word = argv.items.first()?.split_once(' ')?.0;
        (!first_word.contains('/')).then(|| {
            "command: a list is one program with its arguments, and its first item has a space; write shell lines as one string".to_owned()
        })
    }

    /// The names that follow a `$` in its command.
    fn variables_read(&self) -> impl Iterator<Item = &str> {
        let words = match &self.spec.command {
            Some(Command::Shell(line)) => std::slice::from_ref(line),
            Some(Command::Argv(argv)) => &argv.items,
            None => &[],
        };
        words.iter().flat_map(|text| text.split('$').skip(1)).filter_map(|rest| {
            rest.trim_start_matches('{').split(|own: char| !own.is_ascii_alphanumeric() && own != '_').next()
        })
    }

    fn doubt_references_in_env(&self) -> Option<String> {
        let refers = |value: &str| ["$BELFRY_", "${BELFRY_"].iter().any(|start| value.contains(start));
        let (name, _) = self.spec.env.iter().find(|(_, value)| refers(value))?;
        Some(format!(
            "env.{name}: is passed as it is written; to expand a variable, put {name}=$… before the command"
        ))
    }

    fn doubt_ports_read(&self) -> Option<String> {
        let is_set = |name: &str| {
            self.spec.env.contains_key(name)
                || self.spec.ports.iter().any(|port| crate::ports::variable(port) == name)
        };
        let name = self
            .variables_read()
            .find(|name| name.starts_with(crate::ports::VARIABLE_PREFIX) && !is_set(name))?;
        Some(format!("command: it reads ${name}, and no such port is in ports"))
    }

    fn doubt_variables_read(&self) -> Option<String> {
        let spec = &self.spec;
        let name = self.variables_read().find(|name| {
            is_unknown(name) && !spec.env.contains_key(*name) && !spec.secrets.contains_key(*name)
        })?;
        Some(format!(
            "command: it reads ${name}, which Belfry does not set; it sets {}",
            OWN_VARIABLES.join(", ")
        ))
    }

    fn doubt_http_data(&self) -> Option<String> {
        let request = self.spec.http_request().ok()??;
        let is_dropped =
            request.body.is_none() && self.spec.props.get("http.data").is_some_and(|data| !data.is_empty());
        is_dropped.then(|| format!("props.http.data: is not sent with {}", request.method))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::JobSpec;

    fn doubts(command: &str, pairs: &str, variable: &str) -> String {
        let spec = JobSpec {
            command: Some(Command::Shell(command.into())),
            shard_count: 3,
            shard_parameters: Some(ShardParameters::Pairs(pairs.into())),
            env: [(variable.to_owned(), "x".to_owned())].into(),
            ..JobSpec::named("job")
        };
        Definition::validate(spec).unwrap().doubts().join("; ")
    }

    #[test]
    fn only_likely_mistakes_are_doubted() {
        assert_eq!(doubts("echo $BELFRY_SHARD ${BELFRY_RESOURCE_GPU:-}", "0=a,2=c", "BELFRY_URL"), "");
        assert!(doubts("true", "1=a,2=b,3=c", "A").contains("no shard gets the value for 3"));
        assert!(doubts("true", "0=a, 0=b", "A").contains("shard 0 is given twice"));
        assert!(doubts("echo ${BELFRY_SHARD_ID}", "", "A").contains("reads $BELFRY_SHARD_ID"));
        assert!(doubts("true", "", "BELFRY_TOKN").starts_with("env.BELFRY_TOKN"));
        let env = [("PORT".to_owned(), "$BELFRY_PORT_HTTP".to_owned())].into();
        let spec = JobSpec { command: Some(Command::Shell("true".into())), env, ..JobSpec::named("job") };
        assert!(Definition::validate(spec).unwrap().doubts()[0].starts_with("env.PORT: is passed as it is"));
    }
}
