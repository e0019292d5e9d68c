//! An app: the files that agents download for its jobs.

use belfry_common::invalid::{Invalid, require};
use belfry_common::proto::{AppRecord, AppSpec};
use belfry_common::resources::{cpu_to_milli, memory_to_mb, milli_to_cpu};
use belfry_common::secret::{MASK, mask_url};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::input::Input;
use crate::page::Page;
use crate::values::{present, trimmed, unless_empty};

pub type AppList = Page<App>;

/// An archive or a script that agents download and unpack for its jobs.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct App {
    /// Its name. A request may leave it out, since the path has it.
    pub app_name: Option<String>,
    /// Where agents download it. Replies mask a password in it.
    #[serde(rename = "appURL")]
    #[schema(required, nullable = false, examples("http://127.0.0.1:8080/app.tar.gz"))]
    pub app_url: Option<String>,
    /// What a job without a command runs, relative to the app's folder.
    pub bootstrap_script: Option<String>,
    /// The CPUs that it takes once on each agent where its jobs run.
    pub cpu_count: Option<f64>,
    /// The memory in MiB that it adds to each shard of its jobs.
    #[serde(rename = "memoryMB")]
    pub memory_mb: Option<f64>,
    /// Whether agents keep it between runs. The default is true.
    pub app_cache_enable: Option<bool>,
    /// The spelling of `appCacheEnable` in ElasticJob's manual.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(deprecated)]
    pub app_cache_enabled: Option<bool>,
    /// One in this many successful runs of its daemons goes to the trace tables. 0 means all.
    pub event_trace_sampling_count: Option<u32>,
    /// The checksum that the download must have, in hexadecimal.
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub sha256: Option<Option<String>>,
    /// The group whose admins may deploy it and use it. Every group may use an app that has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// A command that runs in the unpacked app before its jobs do, once for each version on each agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub setup: Option<String>,
    /// Whether its jobs are kept from starting runs. A request that leaves this out does not change it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(default = false)]
    pub disabled: Option<bool>,
}

/// What is published with an upload. A setting that is left out stays as it is.
#[derive(Clone, Debug, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct Upload {
    /// What a job without a command runs.
    pub bootstrap_script: Option<String>,
    /// The CPUs that the app takes on each agent.
    pub cpu_count: Option<f64>,
    /// The memory in MiB that it adds to each shard.
    #[serde(rename = "memoryMB")]
    pub memory_mb: Option<f64>,
    /// Whether agents keep it between runs.
    pub app_cache_enable: Option<bool>,
    /// The spelling of `appCacheEnable` in ElasticJob's manual.
    pub app_cache_enabled: Option<bool>,
    /// One in this many successful runs of its daemons goes to the trace tables.
    pub event_trace_sampling_count: Option<u32>,
    /// The checksum that the upload must have.
    pub sha256: Option<String>,
    /// The file's name, whose ending says how it is unpacked.
    pub file_name: Option<String>,
    /// The group that it belongs to.
    pub group: Option<String>,
    /// A command that runs in the unpacked app before its jobs do. A blank one removes it.
    pub setup: Option<String>,
}

/// The bytes of an archive or a script.
#[derive(ToSchema)]
#[schema(value_type = String, content_media_type = "application/octet-stream")]
pub struct File(pub Vec<u8>);

impl App {
    pub fn of(record: &AppRecord) -> Self {
        let app = Self::unmasked(record);
        Self { app_url: app.app_url.as_deref().map(mask_url), ..app }
    }

    /// With only the fields that ElasticJob shows.
    pub fn for_elasticjob(record: &AppRecord) -> Self {
        Self { sha256: None, disabled: None, group: None, setup: None, ..Self::of(record) }
    }

    /// ElasticJob's apps do not have these, so they are ignored like any unknown field.
    pub fn from_elasticjob(mut input: Input) -> Result<Self, Invalid> {
        input.keep_only(|field| !["disabled", "group", "setup"].contains(&field));
        input.read()
    }

    pub(crate) fn unmasked(record: &AppRecord) -> Self {
        let AppSpec {
            name,
            url,
            bootstrap_script,
            cpu_milli,
            memory_mb,
            cache,
            event_trace_sampling_count,
            sha256,
            group,
            setup,
        } = record.spec.clone().unwrap_or_default();
        Self {
            app_name: Some(name),
            app_url: Some(url),
            bootstrap_script,
            cpu_count: Some(milli_to_cpu(cpu_milli)),
            memory_mb: Some(memory_mb as f64),
            app_cache_enable: Some(cache),
            app_cache_enabled: None,
            event_trace_sampling_count: Some(event_trace_sampling_count),
            sha256: Some(sha256),
            group: unless_empty(&group),
            setup,
            disabled: Some(record.disabled),
        }
    }

    /// Gives `base` with the fields that were sent. `stored` gives a masked URL its secret back.
    pub fn apply_to(self, base: AppSpec, stored: Option<&AppSpec>) -> Result<AppSpec, Invalid> {
        let Self {
            app_url,
            bootstrap_script,
            cpu_count,
            memory_mb,
            app_cache_enable,
            app_cache_enabled,
            event_trace_sampling_count,
            sha256,
            group,
            setup,
            app_name: _,
            disabled: _,
        } = self;
        Ok(AppSpec {
            name: base.name,
            group: trimmed(group).unwrap_or(base.group),
            setup: setup.map_or(base.setup, |sent| trimmed(Some(sent))),
            url: trimmed(app_url).map_or(Ok(base.url), |url| unmask_url(url, stored))?,
            bootstrap_script: trimmed(bootstrap_script).or(base.bootstrap_script),
            cpu_milli: cpu_count.map_or(Ok(base.cpu_milli), |cpus| cpu_to_milli("cpuCount", cpus))?,
            memory_mb: memory_mb.map_or(Ok(base.memory_mb), |size| memory_to_mb("memoryMB", size))?,
            cache: app_cache_enable.or(app_cache_enabled).unwrap_or(base.cache),
            event_trace_sampling_count: event_trace_sampling_count.unwrap_or(base.event_trace_sampling_count),
            sha256: sha256
                .map_or(base.sha256, |sent| trimmed(sent).map(|digits| digits.to_ascii_lowercase())),
        })
    }
}

impl Upload {
    pub fn settings(&self) -> App {
        App {
            bootstrap_script: self.bootstrap_script.clone(),
            cpu_count: self.cpu_count,
            memory_mb: self.memory_mb,
            app_cache_enable: self.app_cache_enable,
            app_cache_enabled: self.app_cache_enabled,
            event_trace_sampling_count: self.event_trace_sampling_count,
            sha256: Some(self.sha256.clone()),
            group: self.group.clone(),
            setup: self.setup.clone(),
            ..App::default()
        }
    }
}

fn unmask_url(url: String, stored: Option<&AppSpec>) -> Result<String, Invalid> {
    let url = stored.map(|stored| stored.url.clone()).filter(|secret| mask_url(secret) == url).unwrap_or(url);
    require(!url.contains(MASK), "appURL", "has changed around a masked secret; send the secret again")?;
    Ok(url)
}
