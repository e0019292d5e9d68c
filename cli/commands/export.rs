//! `belfry export`.

use belfry_common::secret::MASK;
use serde_json::{Map, Value, json};

use super::Session;
use super::output::{items, spinner};

const READ_ONLY: &[&str] = &["uid", "revision", "nextFireAt", "used"];
/// These are false unless they are given.
const FLAGS: &[&str] = &["failover", "misfire", "gang", "broadcast", "exclusive", "disabled"];

#[derive(clap::Args)]
pub struct Export {
    /// Only these jobs [default: all groups, apps, jobs and alert rules]
    #[arg(value_name = "JOB")]
    jobs: Vec<String>,
    /// Only this group's jobs
    #[arg(long, conflicts_with = "jobs")]
    group: Option<String>,
}

pub async fn export(Export { jobs: names, group }: Export, session: &Session) -> anyhow::Result<()> {
    let (client, bar) = (&session.client, spinner("reading"));
    let is_limited = client.get(&["whoami"], &[]).await?["groups"] != json!([]);
    let only_jobs = is_limited || group.is_some() || !names.is_empty();
    let (mut manifest, group) = (Map::new(), group.unwrap_or_default());
    for (list, name) in [("groups", "name"), ("apps", "appName"), ("jobs", "jobName"), ("alerts", "name")] {
        let mut found = Vec::new();
        match list {
            "jobs" if !names.is_empty() => {
                for name in std::collections::BTreeSet::from_iter(&names) {
                    found.push(client.get(&["jobs", name], &[]).await?);
                }
            }
            "jobs" => found = items(&client.list(list, &[("group", &group)], usize::MAX).await?).to_vec(),
            _ if only_jobs => {}
            _ => found = items(&client.list(list, &[], usize::MAX).await?).to_vec(),
        }
        if !found.is_empty() || list == "jobs" {
            manifest.insert(list.to_owned(), found.into_iter().map(|item| tidy(item, name)).collect());
        }
    }
    drop(bar);
    let manifest = Value::from(manifest);
    let yaml = as_yaml(&manifest)?;
    if yaml.contains(MASK) {
        eprintln!(
            "Secrets are shown as {MASK}. Applied here they keep their values; elsewhere, fill them in."
        );
    }
    session.print(&manifest, || yaml);
    Ok(())
}

pub(super) fn as_yaml(manifest: &Value) -> anyhow::Result<String> {
    // A block would lose or gain line breaks at the end of the file.
    let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
    Ok(serde_saphyr::to_string_with_options(manifest, options)?.trim_end().to_owned())
}

/// Its name, and then what is set, in the order of the alphabet.
fn tidy(mut item: Value, name: &str) -> Value {
    item.sort_all_objects();
    let Value::Object(mut fields) = item else { return item };
    fields.retain(|field, value| {
        let is_empty = value.is_null() || *value == json!({}) || *value == json!([]);
        !(is_empty
            || READ_ONLY.contains(&field.as_str())
            || *value == false && FLAGS.contains(&field.as_str()))
    });
    for number in fields.values_mut() {
        if let Some(whole) = number.as_f64().filter(|whole| number.is_f64() && whole.fract() == 0.0) {
            *number = json!(whole as i64);
        }
    }
    fields.shift_remove_entry(name).into_iter().chain(fields).collect()
}
