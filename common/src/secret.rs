//! Hiding secrets in replies and logs.

use url::Url;

/// Stands for a secret in a reply. Sent back, it keeps the stored value.
pub const MASK: &str = "******";

const SECRET_PARTS: &[&str] = &[
    "password",
    "passwd",
    "passphrase",
    "secret",
    "token",
    "webhook",
    "apikey",
    "accesskey",
    "privatekey",
    "signature",
    "credential",
];
/// Too short to look for inside longer words.
const SECRET_WORDS: &[&str] = &["pass", "pwd", "sig"];

/// Whether a property, variable or query parameter of this name is taken to hold a secret.
pub fn is_secret_name(name: &str) -> bool {
    let lower = name.to_ascii_lowercase();
    let words: Vec<_> = lower.split(|character: char| !character.is_ascii_alphabetic()).collect();
    let letters = words.concat();
    words.iter().any(|word| SECRET_WORDS.contains(word))
        || SECRET_PARTS.iter().any(|part| letters.contains(part))
}

/// A named value as it may be shown.
pub fn mask_value(name: &str, value: &str) -> String {
    if is_secret_name(name) { MASK.to_owned() } else { mask_url(value) }
}

/// The URL without its password and its secret query values. One that has none is unchanged.
pub fn mask_url(text: &str) -> String {
    let Ok(original) = Url::parse(text) else { return text.to_owned() };
    let mut url = original.clone();
    if url.password().is_some() {
        let _ = url.set_password(Some(MASK));
    }
    if let Some(query) = original.query() {
        let mask_pair = |pair: &str| match pair.split_once('=') {
            Some((name, _)) if is_secret_name(name) => format!("{name}={MASK}"),
            _ => pair.to_owned(),
        };
        url.set_query(Some(&query.split('&').map(mask_pair).collect::<Vec<_>>().join("&")));
    }
    if url == original { text.to_owned() } else { url.into() }
}

/// Hides the secrets among these named values wherever the text quotes them.
pub fn mask_quoted<'a>(text: &str, values: impl Iterator<Item = (&'a String, &'a String)>) -> String {
    // Anything shorter would be found all over.
    const LEAST_BYTES: usize = 4;
    let mut secrets = Vec::new();
    for (name, value) in values {
        secrets.extend(is_secret_name(name).then(|| value.trim().to_owned()));
        if let Ok(url) = Url::parse(value) {
            secrets.extend(url.password().map(str::to_owned));
            let pairs = url.query().unwrap_or_default().split('&').filter_map(|pair| pair.split_once('='));
            secrets.extend(pairs.filter(|(name, _)| is_secret_name(name)).map(|(_, value)| value.to_owned()));
        }
    }
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    secrets
        .iter()
        .filter(|secret| secret.len() >= LEAST_BYTES)
        .fold(text.to_owned(), |text, secret| text.replace(secret, MASK))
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
