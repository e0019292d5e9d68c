//! Reading YAML that people wrote, with errors that help them.

use serde::de::DeserializeOwned;

/// The parser's words for programmers, and ours.
const PLAINER: [(&str, &str); 7] = [
    ("mapping values are not allowed in this context", "a value that holds `: ` must be in quotes"),
    ("expected string scalar", "expected text, not a list or more pairs,"),
    ("expected mapping start", "expected `name: value` pairs"),
    ("expected sequence start", "expected a list, with `- ` before each item,"),
    (", set DuplicateKeyPolicy in Options if acceptable", ""),
    ("invalid u32", "expected a whole number from 0 up, without quotes,"),
    ("invalid i32", "expected a whole number, without quotes,"),
];

/// Each document of the text. No error quotes it, since it may hold a secret.
pub fn documents<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, String> {
    read(text, false)
}

/// Refuses a tag such as `!secret`, which would be dropped.
pub fn untagged_documents<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, String> {
    if let Some(index) =
        text.lines().position(|line| line.trim_start_matches([' ', '-']).starts_with("command: ! "))
    {
        return Err(format!("line {}: YAML drops a leading !; put the command in quotes", index + 1));
    }
    read(text, true)
}

fn read<T: DeserializeOwned>(text: &str, refuses_tags: bool) -> Result<Vec<T>, String> {
    let is_disguised = |line: &str| {
        let after_key = line.split_once(':').map_or("", |(_, rest)| rest);
        line.trim_start_matches([' ', '-']).starts_with('\u{a0}') || after_key.starts_with('\u{a0}')
    };
    // The size of a user's own file needs no guard; aliases keep their limits.
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false, budget: None, reject_unsupported_tags: refuses_tags };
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
        let plainer = |text: String, (theirs, ours)| text.replace(theirs, ours);
        PLAINER.into_iter().fold(format!("{error}{hint}"), plainer)
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_list_in_place_of_a_map_and_the_reverse_are_named_in_plain_words() {
        let problem = super::documents::<std::collections::BTreeMap<String, String>>("- A=1").unwrap_err();
        assert_eq!(problem, "expected `name: value` pairs at line 1, column 1");
        let problem = super::documents::<Vec<String>>("a: 1").unwrap_err();
        assert_eq!(problem, "expected a list, with `- ` before each item, at line 1, column 1");
    }

    #[test]
    fn a_tag_is_not_dropped_in_silence() {
        for text in ["a: !secret db", "command: ! grep x"] {
            assert!(
                super::untagged_documents::<serde_json::Value>(text).unwrap_err().contains("line 1"),
                "{text}"
            );
        }
    }

    #[test]
    fn a_quoted_number_is_named_in_plain_words() {
        let problem = super::documents::<Vec<u32>>("- '10'").unwrap_err();
        assert_eq!(problem, "expected a whole number from 0 up, without quotes, at line 1, column 3");
    }
}
