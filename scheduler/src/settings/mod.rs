//! The scheduler's settings, checked at start-up. Every error names its key.

mod accounts;
mod keys;
mod sources;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, anyhow, bail};
use belfry_common::proto::{AppLimits, LocalAssignment};
use belfry_common::resources::{cpu_to_milli, memory_to_mb};
use belfry_common::secret::is_secret_name;
use belfry_common::time::parse_duration_ms;
use nix::unistd::{User, geteuid};

pub(crate) use accounts::Account;
pub use sources::SettingsSources;

use crate::core::Config;
use keys::KEYS;
use sources::Value;

pub struct Settings {
    pub(crate) listen: SocketAddr,
    hostname: Option<String>,
    pub(crate) data_dir: PathBuf,
    pub(crate) accounts: Vec<Account>,
    pub(crate) legacy_token: bool,
    pub(crate) agent_token: Option<String>,
    /// Without its URL and token, which are known only once the scheduler listens.
    pub(crate) local_agent: Option<LocalAssignment>,
    pub(crate) core: Config,
}

impl Settings {
    pub fn load(sources: &SettingsSources) -> anyhow::Result<Self> {
        let values = Values(sources.gather()?);
        values.refuse_lacking()?;
        values.read("state_store", |text| match text.eq_ignore_ascii_case("sqlite") {
            true => Ok(()),
            false => Err(format!("'{text}' is not supported by this version; use sqlite")),
        })?;
        values.read("reconcile_interval_minutes", number::<i64>)?;
        let hostname = values.read("hostname", host)?;
        let public = hostname.as_deref().is_some_and(|name| !is_local_host(name));
        let default_bind = if public { Ipv4Addr::UNSPECIFIED } else { Ipv4Addr::LOCALHOST };
        let bind = values.read("http_bind", address)?.unwrap_or(default_bind.into());
        let user = values.read("user", other_user)?.flatten();
        let limit = |key, default: u32| anyhow::Ok(u64::from(values.read(key, positive)?.unwrap_or(default)));
        let assignment = LocalAssignment {
            cpu_milli: values.read("agent_cpu", |text| amount(text, cpu_to_milli))?,
            memory_mb: values.read("agent_memory_mb", |text| amount(text, memory_to_mb))?,
            other_user: user.is_some(),
            work_dir: values
                .read("agent_work_dir", std::path::absolute)?
                .map(|path| path.display().to_string()),
            cgroups: values.read("agent_cgroups", switch)?.unwrap_or(true),
            ..Default::default()
        };
        Ok(Self {
            listen: SocketAddr::new(bind, values.read("http_port", port)?.unwrap_or(8899)),
            hostname,
            data_dir: match values.read("data_dir", std::path::absolute)? {
                Some(path) => path,
                None => default_data_dir(&sources.environment)?,
            },
            accounts: accounts::resolve(
                |key| values.text(key),
                &sources.auth_properties()?,
                bind.is_loopback(),
            )?,
            legacy_token: values.read("legacy_token", switch)?.unwrap_or(false),
            agent_token: values.read("agent_token", header_text)?,
            local_agent: values.read("local_agent", switch)?.unwrap_or(true).then_some(assignment),
            core: Config {
                agent_timeout_ms: values.read("agent_timeout", second_or_more)?.unwrap_or(10_000),
                history_retention_ms: values
                    .read("history_retention", second_or_more)?
                    .unwrap_or(30 * 86_400_000),
                queue_size: limit("job_state_queue_size", 10_000)? as usize,
                user,
                app_limits: AppLimits {
                    fetched_bytes: limit("app_max_fetched_mb", 2048)? << 20,
                    unpacked_bytes: limit("app_max_unpacked_mb", 8192)? << 20,
                    entries: limit("app_max_entries", 200_000)?,
                },
            },
        })
    }

    pub(crate) fn advertised_url(&self, listening: SocketAddr) -> String {
        match &self.hostname {
            Some(name) if name.contains(':') => format!("http://[{name}]:{}", listening.port()),
            Some(name) => format!("http://{name}:{}", listening.port()),
            None => format!("http://{listening}"),
        }
    }

    /// The variables in which a secret setting may have been given.
    pub(crate) fn secret_variables() -> Vec<String> {
        let secrets = KEYS.iter().map(|key| key.name).filter(|name| is_secret_name(name));
        secrets.flat_map(|name| [name.to_owned(), keys::variable(name)]).collect()
    }
}

/// Whether the name, without a port, can only mean this machine.
pub(crate) fn is_local_host(name: &str) -> bool {
    address(name).is_ok_and(|ip| ip.is_loopback())
}

struct Values(BTreeMap<&'static str, Value>);

impl Values {
    fn text(&self, key: &str) -> Option<String> {
        self.0.get(key).map(|value| value.text.clone())
    }

    fn read<'a, T, E: Display>(
        &'a self,
        key: &str,
        parse: impl FnOnce(&'a str) -> Result<T, E>,
    ) -> anyhow::Result<Option<T>> {
        let parse = |value: &'a Value| {
            parse(&value.text).map_err(|problem| anyhow!("{key} (in {}): {problem}", value.origin))
        };
        self.0.get(key).map(parse).transpose()
    }

    fn refuse_lacking(&self) -> anyhow::Result<()> {
        let set = KEYS.iter().filter_map(|key| Some((key.name, key.lacking?, self.0.get(key.name)?)));
        let (problems, fixes): (Vec<_>, Vec<_>) = set
            .map(|(key, feature, value)| {
                (
                    format!("{key} (in {}): this version does not support {feature}", value.origin),
                    format!("--set {key}="),
                )
            })
            .unzip();
        if !problems.is_empty() {
            bail!(
                "{}\nTo run on one machine, remove what is named above, or add: {}",
                problems.join("\n"),
                fixes.join(" ")
            );
        }
        Ok(())
    }
}

fn default_data_dir(environment: &BTreeMap<String, String>) -> anyhow::Result<PathBuf> {
    let base = belfry_common::user_data_folder(|name| environment.get(name).cloned());
    Ok(base.context("data_dir: must be set, because HOME is not")?.join("belfry"))
}

fn number<T: FromStr>(text: &str) -> Result<T, String> {
    text.parse().map_err(|_| format!("'{text}' is not a number"))
}

fn positive(text: &str) -> Result<u32, String> {
    text.parse()
        .ok()
        .filter(|value| *value > 0)
        .ok_or_else(|| format!("'{text}' is not a whole number above 0"))
}

fn port(text: &str) -> Result<u16, String> {
    text.parse().map_err(|_| format!("'{text}' is not a port from 0 to 65535"))
}

fn amount<E>(text: &str, convert: fn(&str, f64) -> Result<u64, E>) -> Result<u64, String> {
    let converted = convert("", number(text)?).ok().filter(|amount| *amount > 0);
    converted.ok_or_else(|| format!("'{text}' is not an amount that an agent can offer"))
}

fn second_or_more(text: &str) -> Result<u64, String> {
    Some(parse_duration_ms(text)?)
        .filter(|millis| *millis >= 1000)
        .ok_or_else(|| "must be at least 1s".to_owned())
}

fn switch(text: &str) -> Result<bool, String> {
    match text.to_lowercase().as_str() {
        "true" | "on" | "yes" | "1" => Ok(true),
        "false" | "off" | "no" | "0" => Ok(false),
        _ => Err(format!("'{text}' is neither true nor false")),
    }
}

fn address(text: &str) -> Result<IpAddr, String> {
    if text.eq_ignore_ascii_case("localhost") {
        return Ok(Ipv4Addr::LOCALHOST.into());
    }
    text.trim_matches(['[', ']']).parse().map_err(|_| format!("'{text}' is not an IP address"))
}

fn host(text: &str) -> Result<String, String> {
    match address(text).is_ok() || url::Host::parse(text).is_ok() {
        true => Ok(text.trim_matches(['[', ']']).to_owned()),
        false => Err(format!("'{text}' is not a host name or an address; leave out any scheme and port")),
    }
}

fn header_text(text: &str) -> Result<String, &'static str> {
    let printable = text.bytes().all(|byte| byte.is_ascii_graphic());
    if printable { Ok(text.to_owned()) } else { Err("must be printable ASCII without spaces") }
}

/// `None` if it names the user that the scheduler runs as.
fn other_user(name: &str) -> Result<Option<String>, String> {
    match User::from_name(name).ok().flatten() {
        None => Err(format!("this machine has no user '{name}'")),
        Some(user) if user.uid == geteuid() => Ok(None),
        Some(_) if geteuid().is_root() => Ok(Some(name.to_owned())),
        Some(_) => Err(format!("only a scheduler that runs as root can run jobs as '{name}'")),
    }
}
