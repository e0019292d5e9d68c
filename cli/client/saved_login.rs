//! What `belfry login` keeps: `belfry/login.json` in the user's configuration folder.

use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use anyhow::{Context, ensure};
use serde_json::{Value, json};
use url::Url;

const FORMAT: u64 = 1;

#[derive(Default)]
pub struct SavedLogin {
    pub urls: Vec<Url>,
    pub token: String,
    pub ca_file: Option<PathBuf>,
}

impl SavedLogin {
    pub fn load() -> anyhow::Result<Option<Self>> {
        let Some(path) = path() else { return Ok(None) };
        let text = match std::fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            text => text.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let saved: Value = text
            .parse()
            .with_context(|| format!("{} is damaged; delete it and log in again", path.display()))?;
        ensure!(
            saved["format"].as_u64() <= Some(FORMAT),
            "{} was written by a newer Belfry, and is left untouched",
            path.display()
        );
        let urls =
            saved["urls"].as_array().into_iter().flatten().filter_map(|url| url.as_str()?.parse().ok());
        Ok(Some(Self {
            urls: urls.collect(),
            token: saved["token"].as_str().unwrap_or_default().to_owned(),
            ca_file: saved["caFile"].as_str().map(PathBuf::from),
        }))
    }

    /// Readable by its owner alone.
    pub fn save(&self) -> anyhow::Result<()> {
        Self::load()?;
        let path = path().context("HOME is not set, so there is nowhere to keep the login")?;
        let urls: Vec<_> = self.urls.iter().map(Url::as_str).collect();
        let saved = json!({ "format": FORMAT, "urls": urls, "token": self.token, "caFile": self.ca_file });
        let write = || {
            let folder = path.parent().expect("it is in a folder");
            std::fs::create_dir_all(folder)?;
            let mut draft = tempfile::NamedTempFile::new_in(folder)?;
            writeln!(draft, "{saved:#}")?;
            anyhow::Ok(draft.persist(&path).map(drop)?)
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn forget() -> anyhow::Result<()> {
        Ok(Self::load()?.and(path()).map_or(Ok(()), std::fs::remove_file)?)
    }
}

fn path() -> Option<PathBuf> {
    let folder = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    Some(
        folder("XDG_CONFIG_HOME")
            .or_else(|| Some(folder("HOME")?.join(".config")))?
            .join("belfry/login.json"),
    )
}
