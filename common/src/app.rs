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
        check_process_text("bootstrapScript", self.bootstrap_script())?;
        let is_digest = |text: &String| text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        require(self.sha256.as_ref().is_none_or(is_digest), "sha256", "must be 64 hexadecimal digits")
    }
}

fn check_url(text: &str) -> Result<(), Invalid> {
    const FIELD: &str = "appURL";
    const EXPECTED: &str = "an http, https, ftp or file URL, such as http://files.example/app.tar.gz";
    require(!text.is_empty(), FIELD, &format!("is required: {EXPECTED}"))?;
    let url =
        Url::parse(text).map_err(|error| Invalid::new(FIELD, format!("must be {EXPECTED} ({error})")))?;
    match url.scheme() {
        "http" | "https" | "ftp" => Ok(()),
        "file" => require(url.to_file_path().is_ok(), FIELD, "must be file:/// and an absolute path"),
        _ => Err(Invalid::new(FIELD, format!("must be {EXPECTED}"))),
    }
}
