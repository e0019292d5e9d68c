//! The settings of the cluster managers: Mesos and Nomad.

use std::time::Duration;

use anyhow::{Context, ensure};
use belfry_common::resources::{Resources, cpu_to_milli, memory_to_mb};
use url::Url;

use super::Values;
use super::parse::{amount, header_text, labels, number, positive, second_or_more};
use crate::providers::{Master, MesosSettings, NomadSettings};

pub(super) fn read_mesos(values: &Values, agent_timeout_ms: u64) -> anyhow::Result<Option<MesosSettings>> {
    let (principal, secret) = (values.text("mesos_principal"), values.text("mesos_secret"));
    ensure!(principal.is_some() || secret.is_none(), "mesos_principal: must be set with mesos_secret");
    // ElasticJob's file says -1, for never. Lost updates must still be found.
    let minutes = values
        .read("reconcile_interval_minutes", number::<i32>)?
        .filter(|minutes| *minutes > 0)
        .unwrap_or(15);
    let idle_ms = values.read("mesos_executor_idle_timeout", second_or_more)?.unwrap_or(60_000);
    Ok(values.read("mesos_url", Master::parse)?.map(|master| MesosSettings {
        master,
        role: values.text("mesos_role").unwrap_or_else(|| "*".to_owned()),
        principal: principal.map(|principal| (principal, secret)),
        user: values.text("user"),
        reconcile_every: Duration::from_secs(60 * minutes as u64),
        executor_idle_timeout: Duration::from_millis(idle_ms),
        agent_timeout: Duration::from_millis(agent_timeout_ms),
    }))
}

pub(super) fn read_nomad(values: &Values) -> anyhow::Result<Option<NomadSettings>> {
    let origin = |text: &str| {
        let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        url.map(|url| url.origin().ascii_serialization()).ok_or("must be a URL such as http://nomad:4646")
    };
    let settings = NomadSettings {
        url: String::new(),
        token: values.read("nomad_token", header_text)?,
        namespace: values.text("nomad_namespace").unwrap_or_else(|| "default".to_owned()),
        ca_file: values.read("nomad_ca", super::parse::path)?,
        agent_size: Resources {
            cpu_milli: values.read("nomad_agent_cpu", |text| amount(text, cpu_to_milli))?.unwrap_or(2000),
            memory_mb: values
                .read("nomad_agent_memory_mb", |text| amount(text, memory_to_mb))?
                .unwrap_or(2048),
        },
        agent_labels: values.read("nomad_agent_labels", labels)?.unwrap_or_default(),
        mhz_per_cpu: values.read("nomad_mhz_per_cpu", positive)?.unwrap_or(1000).into(),
        max_agents: values.read("nomad_max_agents", positive)?.unwrap_or(10) as usize,
        idle_timeout: Duration::from_millis(
            values.read("nomad_idle_timeout", second_or_more)?.unwrap_or(60_000),
        ),
    };
    Ok(values.read("nomad_url", origin)?.map(|url| NomadSettings { url, ..settings }))
}

pub(super) fn read_remote_binary(values: &Values) -> anyhow::Result<String> {
    let absolute = |text: &str| {
        if text.starts_with('/') { Ok(text.to_owned()) } else { Err("must be an absolute path") }
    };
    match values.read("remote_binary", absolute)? {
        Some(path) => Ok(path),
        None => Ok(std::env::current_exe().context("remote_binary: must be set")?.display().to_string()),
    }
}
