//! Gathering settings as text from files, the environment and `--set`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use belfry_common::secret::is_secret_name;
use java_properties::PropertiesIter;

use super::keys;

/// From the weakest to the strongest.
const DEFAULT_FILES: [&str; 3] =
    ["elastic-job-cloud-scheduler.properties", "elasticjob-cloud-scheduler.properties", "belfry.properties"];

/// Where settings come from.
#[derive(Default)]
pub struct SettingsSources {
    /// Read instead of the default files.
    pub conf_file: Option<PathBuf>,
    /// Each as `KEY=VALUE`.
    pub overrides: Vec<String>,
    pub environment: BTreeMap<String, String>,
}

pub(super) struct Value {
    pub text: String,
    /// Where it was written, for error messages.
    pub origin: String,
}

pub(super) fn read_overrides(pairs: &[String]) -> anyhow::Result<BTreeMap<&'static str, Value>> {
    let mut values = BTreeMap::new();
    for pair in pairs {
        let Some((key, text)) = pair.split_once('=') else { bail!("--set {pair}: write KEY=VALUE") };
        let value = Value { text: text.trim().to_owned(), origin: "--set".to_owned() };
        values.insert(keys::find(key).context("in --set")?, value);
    }
    Ok(values)
}

impl SettingsSources {
    /// The strongest value of each key. An empty one undoes weaker ones and leaves the default.
    pub(super) fn gather(&self) -> anyhow::Result<BTreeMap<&'static str, Value>> {
        let mut values = BTreeMap::new();
        let mut set = |key: &str, text: &str, origin: &str| {
            let value = Value { text: text.trim().to_owned(), origin: origin.to_owned() };
            keys::find(key).map(|key| drop(values.insert(key, value))).with_context(|| format!("in {origin}"))
        };
        for path in self.files() {
            let mut seen = std::collections::BTreeSet::new();
            for (key, text) in read_properties(&path)? {
                if !seen.insert(keys::find(&key).unwrap_or_default()) {
                    tracing::warn!("{} sets {key} twice, and the last value counts", path.display());
                }
                set(&key, &text, &path.display().to_string())?;
            }
        }
        let lower_case =
            keys::all().filter(|key| key.from_elasticjob).map(|key| (key.name, key.name.to_owned()));
        for (key, variable) in lower_case.chain(keys::all().map(|key| (key.name, keys::variable(key.name)))) {
            // ElasticJob ignores an empty variable; ours can clear a file's value.
            if let Some(text) =
                self.environment.get(&variable).filter(|text| !text.is_empty() || variable != key)
            {
                set(key, text, &format!("the variable {variable}"))?;
            }
        }
        values.extend(read_overrides(&self.overrides)?);
        values.retain(|_, value| !value.text.is_empty());
        Ok(values)
    }

    /// Other programs set such variables too, as Kubernetes does for a service named `belfry`, so they are not refused.
    pub(super) fn warn_of_unknown_variables(&self) {
        for (variable, key) in
            self.environment.keys().filter_map(|name| Some((name, name.strip_prefix("BELFRY_")?)))
        {
            let is_of_a_service = key.contains("SERVICE_") || key == "PORT" || key.contains("PORT_");
            match keys::find(key) {
                Ok(key) if keys::variable(key) != *variable => {
                    tracing::warn!("the variable {variable} is ignored; write {}", keys::variable(key));
                }
                Err(error) if !is_of_a_service && !belfry_common::job::is_known_variable(variable) => {
                    tracing::warn!("the variable {variable} is ignored: {error}");
                }
                _ => {}
            }
        }
    }

    /// The accounts file of ElasticJob 2.1.5, beside the other settings.
    pub(super) fn auth_properties(&self) -> anyhow::Result<BTreeMap<String, String>> {
        let path = self.conf_dir().join("auth.properties");
        let pairs = if path.exists() { read_properties(&path)? } else { Vec::new() };
        let known = ["root.username", "root.password", "guest.username", "guest.password"];
        if let Some((key, _)) = pairs.iter().find(|(key, _)| !known.contains(&key.to_lowercase().as_str())) {
            bail!("in {}: '{key}' is not one of {}", path.display(), known.join(", "));
        }
        let tidy = pairs.into_iter().map(|(key, text)| (key.to_lowercase(), text.trim().to_owned()));
        Ok(tidy.filter(|(_, text)| !text.is_empty()).collect())
    }

    /// Any of them may hold a password.
    pub(super) fn all_files(&self) -> Vec<PathBuf> {
        self.files().into_iter().chain([self.conf_dir().join("auth.properties")]).collect()
    }

    fn conf_dir(&self) -> PathBuf {
        match (&self.conf_file, self.environment.get("BELFRY_HOME")) {
            (Some(file), _) => file.parent().unwrap_or(file).to_owned(),
            (None, Some(home)) => Path::new(home).join("conf"),
            (None, None) => {
                let has_settings =
                    |folder: &PathBuf| DEFAULT_FILES.iter().any(|name| folder.join(name).exists());
                let mut folders = [Some("conf".into()), installed_conf_dir()].into_iter().flatten();
                folders.find(has_settings).unwrap_or("conf".into())
            }
        }
    }

    fn files(&self) -> Vec<PathBuf> {
        match &self.conf_file {
            Some(file) => vec![file.clone()],
            None => DEFAULT_FILES
                .iter()
                .map(|name| self.conf_dir().join(name))
                .filter(|path| path.exists())
                .collect(),
        }
    }
}

/// The one that `bin/start.sh` gives this binary, so that a backup from cron finds the same store.
fn installed_conf_dir() -> Option<PathBuf> {
    let program = std::env::current_exe().ok()?;
    let depth = ["bin", "target/release"]
        .iter()
        .position(|place| program.parent().is_some_and(|own| own.ends_with(place)))?;
    Some(program.ancestors().nth(2 + depth)?.join("conf"))
}

fn read_properties(path: &Path) -> anyhow::Result<Vec<(String, String)>> {
    let read = || {
        let bytes = std::fs::read(path)?;
        // Java's own encoding for these files is Latin-1, and release 0.1.0 opens such a file.
        let text = belfry_common::text::decode(&bytes)
            .unwrap_or_else(|_| encoding_rs::WINDOWS_1252.decode(&bytes).0);
        let mut pairs = Vec::new();
        PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8)
            .read_into(|key, value| pairs.push((key, value)))?;
        pairs.iter().try_for_each(|(key, value)| check_bare(key, value.trim()))?;
        anyhow::Ok(pairs)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Quotes and a comment would be part of the value, as in Java, and so name the wrong folder or host.
fn check_bare(key: &str, value: &str) -> anyhow::Result<()> {
    let is_quoted = ['"', '\''].into_iter().any(|quote| value.starts_with(quote) && value.ends_with(quote));
    if is_secret_name(key) || key.to_lowercase().ends_with("digest") {
        return Ok(());
    }
    ensure!(!is_quoted, "{key}: write the value without quotes");
    ensure!(!value.contains(" #") && !value.contains("\t#"), "{key}: a comment needs a line of its own");
    Ok(())
}
