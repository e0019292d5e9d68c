//! How a process writes its own log.

use tracing::Level;

#[derive(Clone, Copy)]
pub struct Logging {
    pub is_json: bool,
    pub level: Level,
}

impl Default for Logging {
    fn default() -> Self {
        Self { is_json: false, level: Level::INFO }
    }
}

impl Logging {
    /// Gives whether it is JSON.
    pub fn parse_format(text: &str) -> Result<bool, String> {
        match text.to_lowercase().as_str() {
            "text" => Ok(false),
            "json" => Ok(true),
            _ => Err(format!("'{text}' is neither text nor json")),
        }
    }

    pub fn parse_level(text: &str) -> Result<Level, String> {
        let levels = [Level::ERROR, Level::WARN, Level::INFO, Level::DEBUG];
        let found = levels.into_iter().find(|level| level.as_str().eq_ignore_ascii_case(text));
        found.ok_or_else(|| format!("'{text}' is not one of error, warn, info and debug"))
    }

    /// The flags that give an agent the same.
    pub(crate) fn as_flags(self) -> [&'static str; 4] {
        ["--log-format", if self.is_json { "json" } else { "text" }, "--log-level", self.level.as_str()]
    }
}
