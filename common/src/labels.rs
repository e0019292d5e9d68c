//! An agent's labels, and the constraints that jobs put on them.

use std::collections::BTreeMap;

use crate::invalid::{Invalid, require};

pub type Labels = BTreeMap<String, String>;

/// The constraint that names one agent.
pub const NAME_LABEL: &str = "agent";

const MAX_LABELS: usize = 64;
const MAX_LENGTH: usize = 256;

/// Reads `KEY=VALUE` pairs.
pub fn parse_labels<'a>(field: &str, pairs: impl IntoIterator<Item = &'a str>) -> Result<Labels, Invalid> {
    let mut labels = Labels::new();
    for pair in pairs {
        let (key, value) = pair
            .split_once('=')
            .ok_or_else(|| Invalid::new(field, format!("write '{pair}' as KEY=VALUE")))?;
        let earlier = labels.insert(key.trim().to_owned(), value.trim().to_owned());
        require(earlier.is_none(), field, &format!("'{}' is given twice", key.trim()))?;
    }
    check_labels(field, &labels)?;
    Ok(labels)
}

pub fn check_labels(field: &str, labels: &Labels) -> Result<(), Invalid> {
    require(labels.len() <= MAX_LABELS, field, "is over the limit of 64 labels")?;
    for (key, value) in labels {
        require(
            !key.is_empty() && !key.contains('='),
            field,
            "a label's key must not be empty or contain '='",
        )?;
        for text in [key, value] {
            require(
                text.len() <= MAX_LENGTH,
                field,
                "a label's key or value is over the limit of 256 bytes",
            )?;
            let is_clean = text.trim() == text && !text.contains(char::is_control);
            require(is_clean, field, &format!("{text:?} has a control character, or a space at an end"))?;
        }
    }
    Ok(())
}

pub fn satisfies(labels: &Labels, constraints: &Labels) -> bool {
    constraints.iter().all(|(key, value)| labels.get(key) == Some(value))
}

pub fn format_labels(labels: &Labels) -> String {
    labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pairs_are_trimmed_and_a_value_may_hold_an_equals_sign() {
        let labels = parse_labels("--label", [" zone = east", "query=a=b", "gpu="]).unwrap();
        assert_eq!(format_labels(&labels), "gpu=, query=a=b, zone=east");
        for pairs in [&["zone"][..], &["=east"], &["zone=a", "zone=b"], &["zone=a\tb"]] {
            assert_eq!(parse_labels("--label", pairs.iter().copied()).unwrap_err().field, "--label");
        }
    }
}
