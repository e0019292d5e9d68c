//! What `belfry login` keeps: `belfry/login.json` in the user's configuration folder.

use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use url::Url;

const FORMAT: u64 = 1;

#[derive(Default)]
pub struct SavedLogin {
    pub urls: Vec<Url>,
    pub token: String,
    pub ca_file: Option<PathBuf>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LoginFile {
    format: u64,
    urls: Vec<String>,
    token: String,
    ca_file: Option<PathBuf>,
}

/// Read first, since a newer format may have other types.
#[derive(Deserialize)]
struct Format {
    format: Option<u64>,
}

impl SavedLogin {
    pub fn load() -> anyhow::Result<Option<Self>> {
        let Some(path) = path() else { return Ok(None) };
        let text = match std::fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            text => text.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let damaged = || format!("{} is damaged; delete it and log in again", path.display());
        let Format { format } = serde_json::from_str(&text).with_context(damaged)?;
        ensure!(
            format <= Some(FORMAT),
            "{} was written by a newer Belfry, and is left untouched",
            path.display()
        );
        let LoginFile { urls, token, ca_file, .. } = serde_json::from_str(&text).with_context(damaged)?;
        Ok(Some(Self { urls: urls.iter().filter_map(|url| url.parse().ok()).collect(), token, ca_file }))
    }

    /// Readable by its owner alone.
    pub fn save(&self) -> anyhow::Result<()> {
        Self::load()?;
        let path = path().context("HOME is not set, so there is nowhere to keep the login")?;
        let urls = self.urls.iter().map(Url::to_string).collect();
        let saved =
            LoginFile { format: FORMAT, urls, token: self.token.clone(), ca_file: self.ca_file.clone() };
        let write = || {
            let folder = path.parent().expect("it is in a folder");
            std::fs::create_dir_all(folder)?;
            let mut draft = tempfile::NamedTempFile::new_in(folder)?;
            writeln!(draft, "{}", serde_json::to_string_pretty(&saved)?)?;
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
