//! Which accounts exist, given the settings and the address.

use std::collections::BTreeMap;

use anyhow::bail;

/// The passwords that ElasticJob's manual prints.
const DOCUMENTED_PASSWORDS: [&str; 3] = ["pwd", "root", "guest"];

#[derive(Clone, PartialEq, Eq)]
pub struct Account {
    pub username: String,
    pub password: String,
    pub admin: bool,
}

impl Account {
    pub fn has_documented_password(&self) -> bool {
        DOCUMENTED_PASSWORDS.contains(&self.password.as_str())
    }
}

/// An admin comes first.
pub(super) fn resolve(
    setting: impl Fn(&str) -> Option<String>,
    auth_file: &BTreeMap<String, String>,
    loopback_only: bool,
) -> anyhow::Result<Vec<Account>> {
    let mut accounts = Vec::new();
    for (admin, prefix, role, default_password) in
        [(true, "auth", "root", "pwd"), (false, "guest", "guest", "guest")]
    {
        let account = |username: Option<String>, password| Account {
            username: username.unwrap_or_else(|| role.to_owned()),
            password,
            admin,
        };
        let password = setting(&format!("{prefix}_password")).unwrap_or_else(|| default_password.to_owned());
        let mut candidates = vec![account(setting(&format!("{prefix}_username")), password)];
        let in_file = |field| auth_file.get(&format!("{role}.{field}")).cloned();
        candidates.extend(in_file("password").map(|password| account(in_file("username"), password)));
        // Changing a password in one place must not leave the documented one working from the other.
        if !loopback_only || !candidates.iter().all(Account::has_documented_password) {
            candidates.retain(|account| !account.has_documented_password());
        }
        if admin && candidates.is_empty() {
            bail!(
                "auth_password: the documented password works only on a loopback address; set your own, or set \
                 http_bind=127.0.0.1"
            );
        }
        accounts.append(&mut candidates);
    }
    if !loopback_only && setting("guest_password").is_some() && accounts.iter().all(|account| account.admin) {
        bail!(
            "guest_password: the documented password works only on a loopback address; set your own, or none"
        );
    }
    Ok(accounts)
}
