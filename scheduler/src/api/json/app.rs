//! An app to and from JSON.

use belfry_common::invalid::{Invalid, require};
use belfry_common::proto::{AppRecord, AppSpec};
use belfry_common::resources::milli_to_cpu;
use belfry_common::secret::{MASK, mask_url};
use serde_json::{Value, json};

use super::Fields;

/// Changes the fields of `app` that were sent. `stored` gives a masked URL its secret back.
pub fn read_app(fields: &mut Fields, mut app: AppSpec, stored: Option<&AppSpec>) -> Result<AppSpec, Invalid> {
    if let Some(url) = fields.word("appURL")? {
        let unmasked = stored.map(|stored| stored.url.clone()).filter(|secret| mask_url(secret) == url);
        app.url = unmasked.unwrap_or(url);
        require(
            !app.url.contains(MASK),
            "appURL",
            "has changed around a masked secret; send the secret again",
        )?;
    }
    app.bootstrap_script = fields.word("bootstrapScript")?.or(app.bootstrap_script);
    app.cpu_milli = fields.cpu_milli()?.unwrap_or(app.cpu_milli);
    app.memory_mb = fields.memory_mb()?.unwrap_or(app.memory_mb);
    let misspelt_cache = fields.flag("appCacheEnabled")?;
    app.cache = fields.flag("appCacheEnable")?.or(misspelt_cache).unwrap_or(app.cache);
    app.event_trace_sampling_count =
        fields.count("eventTraceSamplingCount")?.unwrap_or(app.event_trace_sampling_count);
    let sends_checksum = fields.has("sha256");
    let checksum = fields.word("sha256")?;
    if sends_checksum {
        app.sha256 = checksum.map(|digits| digits.to_ascii_lowercase());
    }
    fields.finish()?;
    Ok(app)
}

pub fn elasticjob_app(record: &AppRecord) -> Value {
    let app = record.spec.clone().unwrap_or_default();
    json!({
        "appName": app.name,
        "appURL": mask_url(&app.url),
        "bootstrapScript": app.bootstrap_script,
        "cpuCount": milli_to_cpu(app.cpu_milli),
        "memoryMB": app.memory_mb as f64,
        "appCacheEnable": app.cache,
        "eventTraceSamplingCount": app.event_trace_sampling_count,
    })
}

pub fn v1_app(record: &AppRecord) -> Value {
    let mut app = elasticjob_app(record);
    app["sha256"] = record.spec.as_ref().and_then(|spec| spec.sha256.clone()).into();
    app["disabled"] = record.disabled.into();
    app
}
