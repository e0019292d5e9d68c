//! The name of a container image, read as Docker reads it.

use std::net::IpAddr;

use crate::app::is_digest;
use crate::invalid::{Invalid, require};

const DOCKER_HUB: &str = "docker.io";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ImageName {
    /// A host, perhaps with a port.
    pub registry: String,
    pub repository: String,
    pub tag: String,
    /// With `sha256:`. It wins over the tag.
    pub digest: Option<String>,
}

impl ImageName {
    pub fn parse(text: &str) -> Result<Self, Invalid> {
        let check = |holds: bool, problem: &str| require(holds, "image", problem);
        check(text.len() <= 512, "is over the limit of 512 bytes")?;
        check(!text.contains("://"), "is not a URL; write it as registry.example/team/app:1.2")?;
        let (name, digest) = text.split_once('@').map_or((text, None), |(name, digest)| (name, Some(digest)));
        check(digest.is_none_or(is_image_digest), "its digest must be sha256: and 64 hexadecimal digits")?;
        let (name, tag) =
            name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((name, "latest"));
        let is_tag = (1..=128).contains(&tag.len())
            && !tag.starts_with(['.', '-'])
            && tag.chars().all(|own| own.is_ascii_alphanumeric() || "._-".contains(own));
        check(is_tag, "its tag must be 1 to 128 letters, digits, dots, dashes and underscores")?;

        let names_host = |(first, _): &(&str, &str)| first.contains(['.', ':']) || *first == "localhost";
        let (registry, repository) = name.split_once('/').filter(names_host).unwrap_or((DOCKER_HUB, name));
        let is_host = registry.chars().all(|own| own.is_ascii_alphanumeric() || ".-:[]".contains(own))
            && url::Url::parse(&format!("https://{registry}")).is_ok();
        check(is_host, &format!("'{registry}' is not a host, or a host and a port"))?;
        let is_plain = |own: char| own.is_ascii_lowercase() || own.is_ascii_digit();
        let is_part = |part: &str| {
            part.starts_with(is_plain)
                && part.ends_with(is_plain)
                && part.chars().all(|own| is_plain(own) || "._-".contains(own))
        };
        check(
            repository.split('/').all(is_part),
            "must be a name in lower case, such as python:3.13 or registry.example/team/app:1.2",
        )?;

        let registry = usual_registry_name(registry);
        let is_official = registry == DOCKER_HUB && !repository.contains('/');
        Ok(Self {
            repository: if is_official { format!("library/{repository}") } else { repository.to_owned() },
            registry,
            tag: tag.to_owned(),
            digest: digest.map(str::to_owned),
        })
    }

    pub fn is_on_loopback(&self) -> bool {
        let url = url::Url::parse(&format!("https://{}", self.registry)).ok();
        let host = url.as_ref().and_then(url::Url::host_str).unwrap_or_default().trim_matches(['[', ']']);
        host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    }
}

/// Docker Hub has three.
pub fn usual_registry_name(host: &str) -> String {
    match host.to_ascii_lowercase().as_str() {
        "index.docker.io" | "registry-1.docker.io" => DOCKER_HUB.to_owned(),
        other => other.to_owned(),
    }
}

pub fn is_image_digest(text: &str) -> bool {
    text.strip_prefix("sha256:").is_some_and(is_digest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_read_as_docker_reads_them() {
        let digest = format!("sha256:{}", "a".repeat(64));
        for (text, meant, is_on_loopback) in [
            ("debian", "docker.io library/debian latest", false),
            ("index.docker.io/python:3.13-slim", "docker.io library/python 3.13-slim", false),
            ("team/app:V1", "docker.io team/app V1", false),
            ("localhost/app", "localhost app latest", true),
            ("127.0.0.1:5000/a/b_c", "127.0.0.1:5000 a/b_c latest", true),
            ("[::1]:5000/app:1", "[::1]:5000 app 1", true),
            (&format!("127.0.0.1.example/app:1@{digest}"), "127.0.0.1.example app 1", false),
        ] {
            let name = ImageName::parse(text).unwrap();
            assert_eq!(format!("{} {} {}", name.registry, name.repository, name.tag), meant);
            assert_eq!((name.is_on_loopback(), name.digest.is_some()), (is_on_loopback, text.contains('@')));
        }
        for text in [
            "",
            "App",
            "a b",
            "app:",
            "a//b",
            "r.example/../b",
            "app@sha256:1",
            "docker://app",
            "h:x/app",
            "r.example/a?b",
        ] {
            assert!(ImageName::parse(text).is_err(), "{text}");
        }
    }
}
