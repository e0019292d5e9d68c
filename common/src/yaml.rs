//! Reading YAML that people wrote, with errors that help them.

use serde::de::DeserializeOwned;

/// Each document of the text. No error quotes it, since it may hold a secret.
pub fn documents<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, String> {
    let is_disguised = |line: &str| {
        let after_key = line.split_once(':').map_or("", |(_, rest)| rest);
        line.trim_start_matches([' ', '-']).starts_with('\u{a0}') || after_key.starts_with('\u{a0}')
    };
    // The size of a user's own file needs no guard; aliases keep their limits.
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false, budget: None };
    serde_saphyr::from_multiple_with_options(text, options).map_err(|error| {
        let hint = match text.lines().position(is_disguised) {
            Some(index) => {
                format!("; line {} has a no-break space, which YAML takes for a letter", index + 1)
            }
            None if text.contains("cron: *") || text.contains("cron: @") => {
                "; put a cron that begins with * or @ in quotes".to_owned()
            }
            None => String::new(),
        };
        format!("{error}{hint}").replace(", set DuplicateKeyPolicy in Options if acceptable", "")
    })
}
