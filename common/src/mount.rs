//! A path of an agent's machine that a job is to see in its sandbox or container.

use std::path::{Component, Path, PathBuf};

use crate::invalid::{Invalid, require};

pub const MAX_MOUNTS: usize = 64;
const MAX_PATH_BYTES: usize = 240;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    pub source: PathBuf,
    pub target: PathBuf,
    pub is_read_only: bool,
}

impl Mount {
    pub fn parse(text: &str) -> Result<Self, Invalid> {
        let (source, target, mode) = match Vec::from_iter(text.split(':'))[..] {
            [path] => (path, path, "rw"),
            [path, mode @ ("ro" | "rw")] => (path, path, mode),
            [source, target] => (source, target, "rw"),
            [source, target, mode @ ("ro" | "rw")] => (source, target, mode),
            _ => {
                return Err(Invalid::new(
                    "mounts",
                    format!("write {text:?} as /source:/target or /source:/target:ro"),
                ));
            }
        };
        let (source, target) = (absolute_path("mounts", source)?, absolute_path("mounts", target)?);
        let is_taken = ["/", "/dev", "/belfry", "/belfry/tmp"].iter().any(|own| target == Path::new(own))
            || target.starts_with("/proc")
            || target.starts_with("/sys");
        require(
            !is_taken,
            "mounts",
            &format!("{} cannot be replaced; choose another target", target.display()),
        )?;
        Ok(Self { source, target, is_read_only: mode == "ro" })
    }
}

/// Without doubled or final slashes.
pub fn absolute_path(field: &str, text: &str) -> Result<PathBuf, Invalid> {
    require(text.len() <= MAX_PATH_BYTES, field, "has a path that is over the limit of 240 bytes")?;
    let parts = Path::new(text).components();
    let is_plain = text.starts_with('/')
        && !text.contains(char::is_control)
        && parts.clone().all(|part| part != Component::ParentDir);
    require(is_plain, field, &format!("{text:?} must be an absolute path without '..'"))?;
    Ok(parts.collect())
}

/// The paths that an agent lets jobs mount.
pub fn parse_allowed<'a>(
    field: &str,
    texts: impl IntoIterator<Item = &'a str>,
) -> Result<Vec<PathBuf>, Invalid> {
    let mut paths = Vec::new();
    for text in texts {
        require(!text.contains(':'), field, &format!("{text:?} must be only a path of this machine"))?;
        paths.push(absolute_path(field, text.trim())?);
    }
    require(paths.len() <= 128, field, "is over the limit of 128 paths")?;
    Ok(paths)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mounts_are_read_as_people_write_them() {
        for (text, source, target, is_read_only) in [
            ("/data", "/data", "/data", false),
            ("/data/:ro", "/data", "/data", true),
            ("/a//b:/my files", "/a/b", "/my files", false),
            ("/a:/b:ro", "/a", "/b", true),
        ] {
            assert_eq!(
                Mount::parse(text).unwrap(),
                Mount { source: source.into(), target: target.into(), is_read_only }
            );
        }
        for text in ["", "data:/data", "/a:b", "/a/../b:/c", "/a:/b:z", "/a:/", "/a:/proc/sys"] {
            assert!(Mount::parse(text).is_err(), "{text}");
        }
    }
}
