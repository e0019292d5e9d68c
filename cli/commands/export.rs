//! `belfry export`. Definitions stay plain JSON here, so that no field of a newer scheduler is dropped.

use belfry_api::access::Caller;
use belfry_api::alert::AlertRule;
use belfry_api::app::App;
use belfry_api::group::Group;
use belfry_api::job::{Job, SWITCHES};
use belfry_api::resource::Resource;
use belfry_api::schema::{Described, fields_of};
use belfry_common::secret::MASK;
use reqwest::StatusCode;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::Session;
use super::output::spinner;
use crate::client::Refused;

#[derive(clap::Args)]
pub struct Export {
    /// Only these jobs [default: all definitions]
    #[arg(value_name = "JOB")]
    jobs: Vec<String>,
    /// Only this group's jobs
    #[arg(long, conflicts_with = "jobs")]
    group: Option<String>,
}

pub async fn export(Export { jobs: names, group }: Export, session: &Session) -> anyhow::Result<()> {
    let (client, bar) = (&session.client, spinner("reading"));
    let is_limited = !client.get::<Caller>(&["whoami"], &[]).await?.groups.is_empty();
    let only_jobs = group.is_some() || !names.is_empty();
    // A caller who is limited to groups gets only what it could apply again.
    let all = async |list| {
        if only_jobs || is_limited && ["groups", "resources", "calendars"].contains(&list) {
            return anyhow::Ok(Vec::new());
        }
        let mut items: Vec<Map<String, Value>> = client.list(list, &[], usize::MAX).await?.body.items;
        items.retain(|item| !is_limited || item.get("group").is_some_and(Value::is_string));
        Ok(items)
    };
    let mut jobs = Vec::new();
    for name in std::collections::BTreeSet::from_iter(&names) {
        jobs.push(client.get(&["jobs", name], &[]).await?.body);
    }
    if names.is_empty() {
        jobs = client.list("jobs", &[("group", &group.unwrap_or_default())], usize::MAX).await?.body.items;
    }
    let lists = [
        ("groups", tidy::<Group>(all("groups").await?, "name")),
        ("resources", tidy::<Resource>(all("resources").await?, "name")),
        // As they are, since an empty `weekend` is not the default.
        (
            "calendars",
            all("calendars").await.or_else(none_if_unknown)?.into_iter().map(Value::Object).collect(),
        ),
        ("apps", tidy::<App>(all("apps").await?, "appName")),
        ("jobs", tidy::<Job>(jobs, "jobName")),
        ("alerts", tidy::<AlertRule>(all("alerts").await?, "name")),
    ];
    drop(bar);
    let manifest: Value =
        lists.into_iter().filter(|(list, found)| *list == "jobs" || !found.is_empty()).collect();
    let yaml = as_yaml(&manifest)?;
    if yaml.contains(MASK) {
        eprintln!(
            "Secrets are shown as {MASK}. Applied here they keep their values; elsewhere, fill them in."
        );
    }
    session.print(&manifest, || yaml);
    Ok(())
}

/// A scheduler of release 0.1 has no calendars.
fn none_if_unknown<T>(error: anyhow::Error) -> anyhow::Result<Vec<T>> {
    match error.downcast_ref() {
        Some(Refused(StatusCode::NOT_FOUND, _)) => Ok(Vec::new()),
        _ => Err(error),
    }
}

pub(super) fn as_yaml(manifest: &impl Serialize) -> anyhow::Result<String> {
    // A text of several lines becomes a block. A long line is not folded, so that it can be searched for and copied.
    let options = serde_saphyr::ser_options! { folded_wrap_chars: usize::MAX };
    let yaml = serde_saphyr::to_string_with_options(manifest, options)?;
    Ok(yaml.strip_suffix('\n').unwrap_or(&yaml).to_owned())
}

/// Gives each definition of type `T` its name first, and then what is set, in the order of the alphabet.
pub(super) fn tidy<T: Described>(definitions: Vec<Map<String, Value>>, name_field: &str) -> Vec<Value> {
    let described = fields_of::<T>();
    let is_set = |name: &str, value: &Value| {
        let is_empty =
            value.is_null() || *value == json!({}) && !SWITCHES.contains(&name) || *value == json!([]);
        let field = described.iter().find(|field| field.name == name);
        !is_empty && field.is_none_or(|field| !field.is_read_only && field.default != *value)
    };
    let tidy = |mut fields: Map<String, Value>| {
        fields.retain(|name, value| is_set(name, value));
        fields.sort_keys();
        for value in fields.values_mut() {
            value.sort_all_objects();
            if let Some(whole) = value.as_f64().filter(|whole| value.is_f64() && whole.fract() == 0.0) {
                *value = (whole as i64).into();
            }
        }
        fields.shift_remove_entry(name_field).into_iter().chain(fields).collect()
    };
    definitions.into_iter().map(tidy).collect()
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn a_script_is_a_block_and_any_text_comes_back_as_it_was() {
        let job = |command: &str| json!({ "jobs": [{ "command": command, "env": { "A": command }, "z": [command] }] });
        assert!(as_yaml(&job("set -e\nmake\n")).unwrap().contains("command: |\n"));
        let pieces = [
            "\n",
            "\n",
            " ",
            "\t",
            "a",
            "# b",
            "\r",
            ": ",
            "- ",
            "é",
            "\u{1b}",
            "---",
            "\u{85}",
            &"word ".repeat(30),
        ];
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..3000 {
            let text: String =
                (0..random.random_range(0..6)).map(|_| pieces[random.random_range(..pieces.len())]).collect();
            let yaml = as_yaml(&job(&text)).unwrap() + "\n";
            assert_eq!(belfry_common::yaml::documents(&yaml), Ok(vec![job(&text)]), "{yaml}");
        }
    }
}
