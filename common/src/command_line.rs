//! Splitting `script.command.line` the way ElasticJob does.

/// Only the space separates. Quotes group and join with adjacent text; nothing is escaped or expanded.
pub fn split_command_line(line: &str) -> Result<Vec<String>, String> {
    let mut words = Vec::new();
    let mut word: Option<String> = None;
    let mut open_quote = None;
    for character in line.chars() {
        match (open_quote, character) {
            (Some(quote), _) if character == quote => open_quote = None,
            (None, '\'' | '"') => {
                open_quote = Some(character);
                word.get_or_insert_default();
            }
            (None, ' ') => words.extend(word.take()),
            _ => word.get_or_insert_default().push(character),
        }
    }
    if let Some(quote) = open_quote {
        return Err(format!("has a {quote} that is never closed"));
    }
    words.extend(word);
    Ok(words)
}

/// Reads a first word such as `bin\start.sh` as the path that it means. A backslash that escapes stays.
pub fn with_unix_path(line: &str) -> String {
    let (word, rest) = line.split_at(line.find(char::is_whitespace).unwrap_or(line.len()));
    let is_name =
        |part: &str| !part.is_empty() && part.chars().all(|own| own.is_alphanumeric() || "._-".contains(own));
    if word.split('\\').all(is_name) { word.replace('\\', "/") + rest } else { line.to_owned() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_windows_path_has_its_backslashes_turned() {
        assert_eq!(with_unix_path(r".\bin\start.sh a\b"), r"./bin/start.sh a\b");
        for line in [r"\ls", r"my\ job.sh", r"A=b\c run", r"a\;b"] {
            assert_eq!(with_unix_path(line), line);
        }
    }

    #[test]
    fn quotes_group_and_are_dropped() {
        let words = split_command_line(r#"bin/run.sh  -m "a b" x'y' '' a\b"#).unwrap();
        assert_eq!(words, ["bin/run.sh", "-m", "a b", "xy", "", r"a\b"]);
        assert!(split_command_line("run 'a").is_err());
    }
}
