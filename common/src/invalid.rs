//! The error for input that breaks a rule.

/// Says which field is wrong and how to correct it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct Invalid {
    pub field: String,
    pub problem: String,
    /// ElasticJob's wording for this mistake, which the compatible routes answer with.
    pub elasticjob: Option<String>,
}

impl Invalid {
    pub fn new(field: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { field: field.into(), problem: problem.into(), elasticjob: None }
    }

    /// For a field of a nested object or of an array's item.
    pub fn within(self, path: &str) -> Self {
        Self { field: format!("{path}.{}", self.field), ..self }
    }

    /// For one of many definitions, such as `job 'sync'`.
    pub fn of(self, kind: &str, name: &str) -> Self {
        Self { field: format!("{kind} '{name}': {}", self.field), ..self }
    }

    pub fn in_elasticjob(self, message: impl Into<String>) -> Self {
        Self { elasticjob: Some(message.into()), ..self }
    }
}

/// Fails with `problem` unless `holds`.
pub fn require(holds: bool, field: &str, problem: &str) -> Result<(), Invalid> {
    if holds { Ok(()) } else { Err(Invalid::new(field, problem)) }
}

/// Linux refuses an argument or variable of 128 KiB, and the sharding context repeats some of them.
const MAX_PROCESS_TEXT: usize = 32 << 10;

/// Checks text that will be handed to a process as an argument or a variable.
pub fn check_process_text(field: &str, text: &str) -> Result<(), Invalid> {
    require(!text.contains('\0'), field, "must not contain a NUL character")?;
    require(text.len() <= MAX_PROCESS_TEXT, field, "is over the limit of 32 KiB for text given to a process")
}

pub fn check_web_url(field: &str, text: &str) -> Result<(), Invalid> {
    let is_web = url::Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
    require(is_web, field, "must be an http or https URL")?;
    require(text.len() <= 4096, field, "is over the limit of 4 KiB")
}
