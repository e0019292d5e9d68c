//! Hiding secrets in replies and logs.

use url::Url;

/// Stands for a secret in a reply. Sent back, it keeps the stored value.
pub const MASK: &str = "******";

const SECRET_WORDS: [&str; 9] =
    ["password", "passwd", "secret", "token", "webhook", "apikey", "privatekey", "signature", "credential"];

/// Whether a property, variable or query parameter of this name is taken to hold a secret.
pub fn is_secret_name(name: &str) -> bool {
    let letters: String = name.to_ascii_lowercase().chars().filter(char::is_ascii_alphabetic).collect();
    letters == "sig" || SECRET_WORDS.iter().any(|word| letters.contains(word))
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

#[cfg(test)]
mod tests {
    use super::*;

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
