//! The rules for an app.

use url::Url;

use crate::invalid::{Invalid, check_process_text, require};
use crate::name::check_name;
use crate::proto::AppSpec;

impl AppSpec {
    /// An app with ElasticJob's defaults and no URL yet.
    pub fn named(name: &str) -> Self {
        Self { name: name.to_owned(), cpu_milli: 1000, memory_mb: 128, cache: true, ..Self::default() }
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        check_name("appName", &self.name)?;
        check_url(&self.url)?;
        if !self.group.is_empty() {
            check_name("group", &self.group)?;
        }
        check_process_text("setup", self.setup())?;
        require(
            self.setup().len() <= 4096,
            "setup",
            "is over the limit of 4 KiB; put it in a script of the app",
        )?;
        check_process_text("bootstrapScript", self.bootstrap_script())?;
        require(self.sha256.as_deref().is_none_or(is_digest), "sha256", "must be 64 hexadecimal digits")
    }
}

/// Where a scheduler serves an upload to agents and to other schedulers. Its digest follows.
pub const ARTIFACT_ROUTE: &str = "/belfry.Artifacts";
const ARCHIVE_SUFFIXES: [&str; 12] = [
    ".tar",
    ".tar.gz",
    ".tar.bz2",
    ".tar.xz",
    ".tar.zst",
    ".tar.zstd",
    ".tgz",
    ".tbz",
    ".tbz2",
    ".txz",
    ".tzst",
    ".zip",
];

/// `my-job` for `my-job.tar.gz`. `None` if the name is not that of an archive.
pub fn without_archive_suffix(file_name: &str) -> Option<&str> {
    let lower = file_name.to_ascii_lowercase();
    ARCHIVE_SUFFIXES.iter().find_map(|suffix| Some(&file_name[..lower.strip_suffix(suffix)?.len()]))
}

/// A tar's global header that says that commands run at the archive's root, even if it holds only one folder.
pub const RUNS_AT_ROOT: &str = "31 comment=belfry-runs-at-root\n";

/// The `appURL` of an upload. The name matters only for a bare script.
pub fn artifact_url(digest: &str, file_name: &str) -> String {
    let name: String = url::form_urlencoded::byte_serialize(file_name.as_bytes()).collect();
    format!("artifact:{digest}/{}", name.replace('+', "%20"))
}

/// The name that `artifact_url` was given.
pub fn uploaded_file_name(url: &str) -> Option<String> {
    let (_, name) = url.strip_prefix("artifact:")?.split_once('/')?;
    url::form_urlencoded::parse(name.as_bytes()).next().map(|(name, _)| name.into_owned())
}

/// The SHA-256 of the upload that the URL names, if it names one.
pub fn artifact_digest(url: &str) -> Option<&str> {
    url.strip_prefix("artifact:")?.split('/').next().filter(|digest| is_digest(digest))
}

pub fn is_digest(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

pub fn hexadecimal(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn check_url(text: &str) -> Result<(), Invalid> {
    const FIELD: &str = "appURL";
    const EXPECTED: &str = "an http, https, ftp or file URL, such as http://files.example/app.tar.gz";
    require(!text.is_empty(), FIELD, &format!("is required: {EXPECTED}"))?;
    let url =
        Url::parse(text).map_err(|error| Invalid::new(FIELD, format!("must be {EXPECTED} ({error})")))?;
    match url.scheme() {
        "http" | "https" | "ftp" => Ok(()),
        "artifact" if artifact_digest(text).is_some() => Ok(()),
        "file" => require(url.to_file_path().is_ok(), FIELD, "must be file:/// and an absolute path"),
        _ => Err(Invalid::new(FIELD, format!("must be {EXPECTED}"))),
    }
}
