//! The value of an `imagePullSecret`.

use std::collections::BTreeMap;

use anyhow::{Context, anyhow};
use base64::{Engine, engine::general_purpose::STANDARD};
use belfry_common::image::usual_registry_name;
use oci_client::secrets::RegistryAuth;
use serde::Deserialize;

/// Docker's `config.json`, which Kubernetes's pull secrets also hold.
#[derive(Deserialize)]
struct Logins {
    auths: BTreeMap<String, Entry>,
}

#[derive(Deserialize)]
struct Entry {
    auth: Option<String>,
    username: Option<String>,
    password: Option<String>,
}

/// No error quotes the secret.
pub fn read_login(secret: Option<&str>, registry: &str) -> anyhow::Result<RegistryAuth> {
    let Some(secret) = secret.map(|text| text.trim_start_matches('\u{feff}').trim()) else {
        return Ok(RegistryAuth::Anonymous);
    };
    if !secret.starts_with('{') {
        return Ok(user_and_password(secret).unwrap_or_else(|| RegistryAuth::Bearer(secret.to_owned())));
    }
    let logins: Logins = serde_json::from_str(secret)
        .map_err(|_| anyhow!("its imagePullSecret is JSON, but not Docker's config.json with \"auths\"; store that, or USER:PASSWORD"))?;
    // Docker writes some as URLs.
    let host_of = |key: &str| {
        usual_registry_name(key.rsplit("://").next().and_then(|rest| rest.split('/').next()).unwrap_or(key))
    };
    let entry = logins.auths.into_iter().find(|(key, _)| host_of(key) == registry).map(|(_, entry)| entry);
    let login = entry.and_then(|Entry { auth, username, password }| {
        let packed =
            auth.and_then(|auth| user_and_password(&String::from_utf8(STANDARD.decode(auth).ok()?).ok()?));
        packed.or_else(|| Some(RegistryAuth::Basic(username?, password?)))
    });
    login.with_context(|| format!("its imagePullSecret has no password for {registry}"))
}

fn user_and_password(text: &str) -> Option<RegistryAuth> {
    text.split_once(':').map(|(user, password)| RegistryAuth::Basic(user.to_owned(), password.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_is_read_in_each_form_that_people_have() {
        let meant = RegistryAuth::Basic("ci".into(), "a:b".into());
        for secret in [
            "ci:a:b\r\n",
            "\u{feff}{\"auths\": {\"https://index.docker.io/v1/\": {\"auth\": \"Y2k6YTpi\"}, \"a.example\": {}}}",
            r#"{"auths": {"docker.io": {"username": "ci", "password": "a:b"}}}"#,
        ] {
            assert!(read_login(Some(secret), "docker.io").unwrap() == meant, "{secret}");
        }
        assert!(read_login(Some("token"), "docker.io").unwrap() == RegistryAuth::Bearer("token".into()));
        for secret in [r#"{"auths": {"docker.io": {}}, "credsStore": "desktop"}"#, r#"{"auths": "hunter2"}"#]
        {
            let error = read_login(Some(secret), "docker.io").err().unwrap().to_string();
            assert!(error.contains("imagePullSecret") && !error.contains("hunter2"), "{error}");
        }
    }
}
