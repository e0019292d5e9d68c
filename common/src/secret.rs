//! Hiding secrets in replies and logs.

use std::collections::BTreeSet;

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use serde_json::Value;
use url::Url;

use crate::http::HEADER_PREFIX;
use crate::proto::{Outcome, Reason};

/// Stands for a secret in a reply. Sent back, it keeps the stored value.
pub const MASK: &str = "******";

const SECRET_PARTS: &[&str] = &[
    "password",
    "passwd",
    "passphrase",
    "secret",
    "token",
    "apikey",
    "accesskey",
    "privatekey",
    "signature",
    "credential",
];
const SECRET_HEADER_PARTS: &[&str] = &["auth", "cookie", "key", "session"];
/// Too short to look for inside longer words.
const SECRET_WORDS: &[&str] = &["pass", "pwd", "sig"];
/// A robot's URL is its password, but its other settings are not.
const SECRET_ENDINGS: &[&str] = &["webhook", "webhookurl", "webhookuri"];
/// Anything shorter would be found all over a text.
const LEAST_QUOTED_BYTES: usize = 4;

/// Whether a property, variable or query parameter of this name is taken to hold a secret.
pub fn is_secret_name(name: &str) -> bool {
    let lower = name.to_ascii_lowercase();
    let words: Vec<_> = lower.split(|character: char| !character.is_ascii_alphabetic()).collect();
    let letters = words.concat();
    let is_secret_header = |header: &str| SECRET_HEADER_PARTS.iter().any(|part| header.contains(part));
    lower.strip_prefix(HEADER_PREFIX).is_some_and(is_secret_header)
        || words.iter().any(|word| SECRET_WORDS.contains(word))
        || SECRET_PARTS.iter().any(|part| letters.contains(part))
        || SECRET_ENDINGS.iter().any(|ending| letters.ends_with(ending))
}

/// A named value as it may be shown.
pub fn mask_value(name: &str, value: &str) -> String {
    // The name of a stored secret is not one.
    let is_reference = |text: &str| {
        text.strip_prefix("${").is_some_and(|rest| rest.find('}') == Some(rest.len().saturating_sub(1)))
    };
    let after_scheme =
        value.trim().split_once(' ').filter(|(scheme, _)| scheme.chars().all(char::is_alphabetic));
    if name.starts_with(HEADER_PREFIX) && is_reference(after_scheme.map_or(value.trim(), |(_, rest)| rest)) {
        return value.to_owned();
    }
    if is_secret_name(name) {
        return MASK.to_owned();
    }
    let in_json = json_secrets(value).into_iter().map(|secret| Value::from(secret).to_string());
    match Url::parse(value) {
        Ok(_) => mask_url(value),
        Err(_) => {
            in_json.fold(mask_pairs(value), |text, quoted| text.replace(&quoted, &format!("\"{MASK}\"")))
        }
    }
}

/// The URL without its password and its secret query values. One that has none is unchanged.
pub fn mask_url(text: &str) -> String {
    let Ok(original) = Url::parse(text) else { return text.to_owned() };
    let mut url = original.clone();
    if url.password().is_some() {
        let _ = url.set_password(Some(MASK));
    }
    url.set_query(original.query().map(mask_pairs).as_deref());
    if url == original { text.to_owned() } else { url.into() }
}

/// The texts of an attempt's result that may quote a secret. Its output is JSON, and is masked as that.
pub fn result_texts<'a>(
    reason: Option<&'a mut Reason>,
    outcome: Option<&'a mut Outcome>,
) -> impl Iterator<Item = &'a mut String> {
    let given = outcome.into_iter().flat_map(|outcome| outcome.message.iter_mut().chain(&mut outcome.error));
    reason.map(|reason| &mut reason.message).into_iter().chain(given)
}

/// Secrets, in each form in which a text may quote them.
#[derive(Debug, Default)]
pub struct Quotable {
    /// In alphabetical order.
    forms: Vec<String>,
    /// `None` without forms.
    finder: Option<AhoCorasick>,
}

impl Quotable {
    pub fn of(secrets: impl IntoIterator<Item = impl AsRef<str> + Ord>) -> Self {
        let distinct = BTreeSet::from_iter(secrets);
        let forms: BTreeSet<_> = distinct.iter().flat_map(|secret| forms_of(secret.as_ref())).collect();
        let mut builder = AhoCorasick::builder();
        builder.match_kind(MatchKind::LeftmostLongest).kind(Some(AhoCorasickKind::NoncontiguousNFA));
        let finder =
            (!forms.is_empty()).then(|| builder.build(&forms).expect("they are far below its limits"));
        Self { forms: forms.into_iter().collect(), finder }
    }

    /// The secrets among named values.
    pub fn among<'a>(values: impl IntoIterator<Item = (&'a String, &'a String)>) -> Self {
        Self::of(secrets_among(values))
    }

    pub fn forms(&self) -> &[String] {
        &self.forms
    }

    /// Finds the longest form at each place.
    pub fn finder(&self) -> Option<&AhoCorasick> {
        self.finder.as_ref()
    }

    /// It stays JSON, so a number that is a secret becomes a string.
    pub fn mask_json(&self, text: &str) -> String {
        fn mask_strings(secrets: &Quotable, value: &mut Value) {
            match value {
                Value::String(text) => *text = secrets.mask(text),
                Value::Array(items) => {
                    for item in items.iter_mut() {
                        mask_strings(secrets, item);
                    }
                }
                Value::Object(fields) => {
                    for field in fields.values_mut() {
                        mask_strings(secrets, field);
                    }
                    *fields = std::mem::take(fields)
                        .into_iter()
                        .map(|(name, field)| (secrets.mask(&name), field))
                        .collect();
                }
                Value::Number(number) if secrets.forms.binary_search(&number.to_string()).is_ok() => {
                    *value = MASK.into()
                }
                Value::Null | Value::Bool(_) | Value::Number(_) => {}
            }
        }
        let Ok(original) = text.parse::<Value>() else { return self.mask(text) };
        let mut masked = original.clone();
        mask_strings(self, &mut masked);
        if masked == original { text.to_owned() } else { masked.to_string() }
    }

    pub fn mask(&self, text: &str) -> String {
        let Some(finder) = &self.finder else { return text.to_owned() };
        let mut masked = String::with_capacity(text.len());
        finder.replace_all_with(text, &mut masked, |_, _, masked| {
            masked.push_str(MASK);
            true
        });
        masked
    }
}

/// The values that have a secret's name, and the secrets inside the URLs, forms and JSON among them.
pub fn secrets_among<'a>(values: impl IntoIterator<Item = (&'a String, &'a String)>) -> Vec<String> {
    let mut found = Vec::new();
    for (name, value) in values {
        if is_secret_name(name) {
            found.push(value.clone());
        }
        let url = Url::parse(value).ok();
        let pairs = url.as_ref().map_or(Some(value.as_str()), Url::query).unwrap_or_default();
        found.extend(pairs.split('&').filter_map(secret_pair).map(|(_, secret)| secret.to_owned()));
        found.extend(url.iter().filter_map(Url::password).map(str::to_owned));
        found.extend(json_secrets(value));
    }
    found
}

/// A text may be cut, or quote one line of a key, or only the path of a URL.
fn forms_of(secret: &str) -> Vec<String> {
    let mut parts: Vec<_> = secret.lines().chain([secret]).map(str::trim).collect();
    let url = Url::parse(secret).ok();
    if let Some(url) = &url {
        parts.push(url.path());
        let pairs = url.query().unwrap_or_default().split('&').filter_map(|pair| pair.split_once('='));
        parts.extend(pairs.map(|(_, value)| value));
    }
    parts.into_iter().filter(|part| part.len() >= LEAST_QUOTED_BYTES).flat_map(spellings).collect()
}

/// As it is, and as shells, Python and JSON write it between quotes.
fn spellings(secret: &str) -> BTreeSet<String> {
    let escaped = |is_special: fn(char) -> bool| {
        let escape = |own: char| is_special(own).then_some('\\').into_iter().chain([own]);
        secret.chars().flat_map(escape).collect::<String>()
    };
    let in_dollar_quotes = |byte: u8| match byte {
        b'"' => "\"".to_owned(),
        0x80.. => format!("\\{byte:o}"),
        _ => byte.escape_ascii().to_string(),
    };
    let json = Value::from(secret).to_string();
    BTreeSet::from([
        secret.to_owned(),
        // `bash -x`; in a locale without the secret's letters; and Python's `shlex.quote`.
        secret.replace('\'', r"'\''"),
        secret.bytes().map(in_dollar_quotes).collect(),
        secret.replace('\'', r#"'"'"'"#),
        // Python's `repr`; `export -p`; and `printf %q`.
        escaped(|own| matches!(own, '\\' | '\'')),
        escaped(|own| matches!(own, '\\' | '"' | '$' | '`')),
        escaped(|own| " !\"$&'()*,;<>?[\\]^`{|}".contains(own)),
        json[1..json.len() - 1].to_owned(),
    ])
}

/// For a query or a form.
fn mask_pairs(text: &str) -> String {
    let mask = |pair: &str| secret_pair(pair).map_or(pair.to_owned(), |(name, _)| format!("{name}={MASK}"));
    text.split('&').map(mask).collect::<Vec<_>>().join("&")
}

fn secret_pair(pair: &str) -> Option<(&str, &str)> {
    let is_plain = |text: &str| !text.contains([' ', '"', '\n']);
    // Only in a query is a bare `key` as a rule a credential.
    pair.split_once('=')
        .filter(|(name, _)| is_plain(pair) && (is_secret_name(name) || name.eq_ignore_ascii_case("key")))
}

/// The strings that a JSON text holds under a secret name.
fn json_secrets(text: &str) -> Vec<String> {
    let is_json = text.trim_start().starts_with(['{', '[']);
    let (mut secrets, mut left) = (Vec::new(), Vec::from_iter(is_json.then(|| text.parse().ok()).flatten()));
    while let Some(value) = left.pop() {
        match value {
            Value::Array(items) => left.extend(items),
            Value::Object(fields) => {
                for field in fields {
                    match field {
                        (name, Value::String(secret)) if is_secret_name(&name) => secrets.push(secret),
                        (_, inner) => left.push(inner),
                    }
                }
            }
            _ => {}
        }
    }
    secrets
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_masked_by_their_name_or_their_form() {
        for name in ["DB_PASS", "MYSQL_PWD", "AWS_ACCESS_KEY", "email.password", "apiKey"] {
            assert_eq!(mask_value(name, "hunter2"), MASK);
        }
        assert_eq!(mask_value("BYPASS_CACHE", "yes: always"), "yes: always");
        assert_eq!(mask_value("DATABASE_URL", "postgres://app:hunter2@db/x"), "postgres://app:******@db/x");
        assert_eq!(mask_url("https://maps.example/?q=a&key=hunter2"), "https://maps.example/?q=a&key=******");
        let pin = Quotable::of(["4815"]);
        assert_eq!(pin.mask_json(r#"{"4815": [4815, 148150]}"#), r#"{"******":["******",148150]}"#);
        assert_eq!(mask_value("webhook.url", "https://hooks.example/T0"), MASK);
        assert_eq!(mask_value("webhook.readTimeoutMilliseconds", "5000"), "5000");
        assert_eq!(mask_value("http.data", "user=a&password=hunter2"), "user=a&password=******");
        assert_eq!(
            mask_value("http.data", r#"{"a": [{"token": "x\"y"}]}"#),
            r#"{"a": [{"token": "******"}]}"#
        );
    }

    #[test]
    fn a_quote_of_a_line_of_a_secret_or_of_the_path_of_a_secret_url_is_masked() {
        let values = [
            ("PRIVATE_KEY", "first line\nsecond line\n"),
            ("wechat.webhook", "https://robot.example/send?key=robot-key"),
            ("http.data", "password=hunter2&user=alice"),
        ]
        .map(|(name, value)| (name.to_owned(), value.to_owned()));
        let secrets = Quotable::among(values.iter().map(|(name, value)| (name, value)));
        assert_eq!(
            secrets.mask("second line, ?key=robot-key, alice:hunter2"),
            "******, ?key=******, alice:******"
        );
    }

    #[test]
    fn a_secret_is_masked_as_shells_and_json_quote_it() {
        let secrets = Quotable::of([r#"it's "$5" é"#]);
        for (printed, shown) in [
            (r#"+ login 'it'\''s "$5" é'"#, "+ login '******'"),
            (r#"+ login $'it\'s "$5" \303\251'"#, "+ login $'******'"),
            (r#"declare -x A="it's \"\$5\" é""#, r#"declare -x A="******""#),
            (r#"{"a": "it's \"$5\" é"}"#, r#"{"a": "******"}"#),
            (r#"it\'s\ \"\$5\"\ é"#, "******"),
        ] {
            assert_eq!(secrets.mask(printed), shown);
        }
    }

    #[test]
    fn a_header_with_a_credential_is_masked_unless_it_only_names_a_secret() {
        assert_eq!(mask_value("http.header.Authorization", "Bearer hunter2"), MASK);
        assert_eq!(mask_value("http.header.Authorization", "Bearer ${TOKEN}"), "Bearer ${TOKEN}");
        assert_eq!(mask_value("http.header.X-Key", "hunter2:${TOKEN}"), MASK);
        assert_eq!(mask_value("http.header.Accept", "text/csv"), "text/csv");
    }

    #[test]
    fn passwords_and_signatures_leave_urls() {
        assert_eq!(
            mask_url("ftp://deploy:hunter2@files.example/a.tgz"),
            "ftp://deploy:******@files.example/a.tgz"
        );
        assert_eq!(
            mask_url("https://files.example/a?v=2&X-Amz-Signature=abc"),
            "https://files.example/a?v=2&X-Amz-Signature=******"
        );
        assert_eq!(mask_url("http://Files.example:80/a"), "http://Files.example:80/a");
    }
}
