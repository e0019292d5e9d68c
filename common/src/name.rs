//! The rule for the names of apps, jobs and agents.

use crate::invalid::{Invalid, require};

pub fn check_name(field: &str, name: &str) -> Result<(), Invalid> {
    if name.trim().is_empty() {
        return Err(
            Invalid::new(field, "must not be empty").in_elasticjob(format!("{field} can not be empty."))
        );
    }
    require(name.chars().count() <= 100, field, "is over the limit of 100 characters")?;
    require(!name.chars().any(char::is_control), field, "must not contain a control character")?;
    // These two separate the parts of ZooKeeper paths and of ElasticJob's task ids.
    require(!name.contains('/') && !name.contains("@-@"), field, "must not contain '/' or '@-@'")?;
    require(name != "." && name != "..", field, "must not be '.' or '..'")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn length_is_counted_in_characters_of_any_script() {
        assert_eq!(check_name("jobName", &"报".repeat(100)), Ok(()));
        assert!(check_name("jobName", &"报".repeat(101)).is_err());
    }

    #[test]
    fn names_that_break_paths_or_ids_are_refused() {
        for name in ["", " ", ".", "..", "a/b", "a@-@b", "a\nb"] {
            assert_eq!(check_name("jobName", name).unwrap_err().field, "jobName", "{name:?}");
        }
    }
}
