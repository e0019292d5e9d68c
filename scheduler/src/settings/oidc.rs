//! The settings of single sign-on.

use anyhow::{Context, ensure};
use url::Url;

use super::keys;
use super::parse::switch;
use super::{Values, is_local_host};
use crate::tls::read_authorities;

#[derive(Clone)]
pub struct OidcSettings {
    pub issuer: String,
    pub client_id: String,
    pub client_secret: Option<String>,
    pub scopes: String,
    /// Its values say who is an admin and who a guest.
    pub claim: String,
    /// For a provider that never sends `email_verified`.
    pub assume_email_verified: bool,
    pub admins: Vec<String>,
    pub operators: Vec<String>,
    pub guests: Vec<String>,
    /// Each a value of the claim, and a group that it gives.
    pub group_admins: Vec<(String, String)>,
    pub group_operators: Vec<(String, String)>,
    pub group_guests: Vec<(String, String)>,
    pub authorities: Option<Vec<reqwest::Certificate>>,
}

pub(super) fn read_oidc(values: &Values) -> anyhow::Result<Option<OidcSettings>> {
    let Some(issuer) = values.read("oidc_issuer", issuer)? else {
        let stray = keys::all().find(|key| key.name.starts_with("oidc_") && values.text(key.name).is_some());
        return stray.map_or(Ok(None), |key| anyhow::bail!("oidc_issuer: must be set with {}", key.name));
    };
    let list = |key| {
        let text = values.text(key).unwrap_or_default();
        Vec::from_iter(text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(str::to_owned))
    };
    let (admins, guests) = (list("oidc_admins"), list("oidc_guests"));
    let group_admins = values.read("oidc_group_admins", values_with_groups)?.unwrap_or_default();
    let group_guests = values.read("oidc_group_guests", values_with_groups)?.unwrap_or_default();
    let operators = list("oidc_operators");
    let group_operators = values.read("oidc_group_operators", values_with_groups)?.unwrap_or_default();
    ensure!(
        admins.len()
            + operators.len()
            + group_operators.len()
            + guests.len()
            + group_admins.len()
            + group_guests.len()
            > 0,
        "oidc_admins: set it or oidc_guests, or nobody could sign on"
    );
    let scopes = values.text("oidc_scopes").unwrap_or("profile email".into());
    let scopes = scopes.split([' ', ',']).filter(|scope| !scope.is_empty() && *scope != "openid");
    Ok(Some(OidcSettings {
        issuer,
        client_id: values.text("oidc_client_id").context("oidc_client_id: must be set with oidc_issuer")?,
        client_secret: values.text("oidc_client_secret"),
        scopes: ["openid"].into_iter().chain(scopes).collect::<Vec<_>>().join(" "),
        claim: values.text("oidc_claim").unwrap_or("groups".into()),
        assume_email_verified: values.read("oidc_assume_email_verified", switch)?.unwrap_or(false),
        admins,
        guests,
        group_admins,
        group_guests,
        operators,
        group_operators,
        authorities: values
            .text("oidc_ca")
            .map(|path| read_authorities("oidc_ca", path.as_ref()))
            .transpose()?,
    }))
}

/// A value alone gives the group of its own name.
fn values_with_groups(text: &str) -> Result<Vec<(String, String)>, String> {
    let pair = |item: &str| {
        let (value, group) = item.rsplit_once('=').unwrap_or((item, item));
        let is_pair = !value.trim().is_empty()
            && group.trim() != "*"
            && belfry_common::name::check_name("", group.trim()).is_ok();
        is_pair
            .then(|| (value.trim().to_owned(), group.trim().to_owned()))
            .ok_or_else(|| format!("write '{}' as VALUE=GROUP, such as billing-devs=billing", item.trim()))
    };
    text.split(',').filter(|item| !item.trim().is_empty()).map(pair).collect()
}

fn issuer(text: &str) -> Result<String, &'static str> {
    let is_safe = |url: Url| {
        url.scheme() == "https" || url.scheme() == "http" && url.host_str().is_some_and(is_local_host)
    };
    let text = text.trim_end_matches("/.well-known/openid-configuration");
    if Url::parse(text).is_ok_and(is_safe) {
        Ok(text.to_owned())
    } else {
        Err("must be an https URL, or http on loopback")
    }
}
