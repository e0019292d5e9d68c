//! Calls to a registry, and what their failures mean for a user.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use belfry_common::image::{ImageName, is_image_digest};
use belfry_common::proto::shorten;
use belfry_connect::disk::Reserve;
use futures_util::StreamExt;
use oci_client::client::{
    Certificate, CertificateEncoding, ClientConfig, ClientProtocol, current_platform_resolver,
};
use oci_client::config::Architecture;
use oci_client::errors::{OciDistributionError, OciErrorCode};
use oci_client::manifest::{OciDescriptor, OciImageManifest, OciManifest};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference, RegistryOperation};
use serde::Deserialize;
use tokio::io::AsyncWriteExt;
use tokio::sync::Semaphore;

use super::Source;
use super::config::Config;
use super::login::read_login;
use crate::files::{blocking, entries};

/// Docker's and Podman's. Each has a folder for each registry.
const AUTHORITY_FOLDERS: [&str; 2] = ["/etc/docker/certs.d", "/etc/containers/certs.d"];
const PAUSES: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(2)];
const LAYERS_AT_ONCE: usize = 4;
const MAX_CONFIG_BYTES: u64 = 4 << 20;
/// More do not fit in the options of a mount.
const MAX_LAYERS: usize = 200;

/// Making a client loads the system's authorities, and its token lasts for some minutes.
pub struct Registries(quick_cache::sync::Cache<Source, Registry>);

/// One repository, with one login.
#[derive(Clone)]
pub struct Registry {
    client: Client,
    name: ImageName,
    login: RegistryAuth,
    pub downloads: Arc<Semaphore>,
}

pub struct Blob {
    pub digest: String,
    pub bytes: u64,
}

#[derive(Deserialize)]
struct ConfigFile {
    #[serde(default)]
    architecture: String,
    #[serde(default)]
    os: String,
    config: Option<Config>,
}

/// A failure that may be over soon.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Passing(String);

impl Default for Registries {
    fn default() -> Self {
        Self(quick_cache::sync::Cache::new(64))
    }
}

impl Registries {
    pub async fn get(&self, source: &Source, ca_file: Option<PathBuf>) -> anyhow::Result<Registry> {
        if let Some(registry) = self.0.get(source) {
            return Ok(registry);
        }
        let registry = Registry::connect(source, ca_file).await?;
        self.0.insert(source.clone(), registry.clone());
        Ok(registry)
    }

    /// So that the next pull logs in afresh, and reads the authorities again.
    pub fn forget(&self, source: &Source) {
        self.0.remove(source);
    }
}

impl Registry {
    async fn connect(source: &Source, ca_file: Option<PathBuf>) -> anyhow::Result<Self> {
        let login = read_login(source.login.as_deref(), &source.name.registry)?;
        let mut protocol = ClientProtocol::Https;
        loop {
            let (name, ca_file, chosen) = (source.name.clone(), ca_file.clone(), protocol.clone());
            let client = blocking(move || new_client(&name, ca_file, chosen)).await?;
            let registry = Self {
                client,
                name: source.name.clone(),
                login: login.clone(),
                downloads: Semaphore::new(LAYERS_AT_ONCE).into(),
            };
            match registry
                .client
                .auth(&registry.at_tag(&source.name.tag), &login, RegistryOperation::Pull)
                .await
            {
                Ok(_) => return Ok(registry),
                Err(error) => {
                    let error = registry.explain(error);
                    // A refused login or certificate is not passing, so it never leads to plain HTTP.
                    if protocol == ClientProtocol::Http
                        || !source.name.is_on_loopback()
                        || !is_passing(&error)
                    {
                        return Err(error);
                    }
                    protocol = ClientProtocol::Http;
                }
            }
        }
    }

    pub async fn digest_of_tag(&self, tag: &str) -> anyhow::Result<String> {
        let digest = self
            .client
            .fetch_manifest_digest(&self.at_tag(tag), &self.login)
            .await
            .map_err(|error| self.explain(error))?;
        ensure!(is_image_digest(&digest), "the registry gives no SHA-256 digest for it");
        Ok(digest)
    }

    /// The layers for this machine, the lowest first, and how the image is run.
    pub async fn describe(&self, digest: &str) -> anyhow::Result<(Vec<Blob>, Config)> {
        let (manifest, own) = (self.manifest(digest).await?, format!("linux/{}", Architecture::default()));
        let is_image = manifest.config.media_type.contains("image")
            && manifest
                .layers
                .iter()
                .all(|layer| layer.media_type.contains("tar") && !layer.media_type.contains("encrypted"));
        ensure!(
            is_image && !manifest.layers.is_empty(),
            "it is not a container image with layers that can be unpacked"
        );
        ensure!(manifest.layers.len() <= MAX_LAYERS, "it is over the limit of {MAX_LAYERS} layers");
        let (config, mut text) = (blob_of(&manifest.config)?, Vec::new());
        ensure!(config.bytes <= MAX_CONFIG_BYTES, "its configuration is over the limit of 4 MiB");
        self.read(&config, &mut text, |_, _| Ok(())).await?;
        let file: ConfigFile = serde_json::from_slice(&text).context("its configuration cannot be read")?;
        let platform = format!("{}/{}", file.os, file.architecture);
        ensure!(
            platform == own || file.architecture.is_empty(),
            "it is for {platform}, and the agent is {own}"
        );
        Ok((manifest.layers.iter().map(blob_of).collect::<Result<_, _>>()?, file.config.unwrap_or_default()))
    }

    pub async fn download(&self, blob: &Blob, path: &Path) -> anyhow::Result<()> {
        let (mut file, mut reserve) = (tokio::fs::File::create(path).await?, Reserve::default());
        self.read(blob, &mut file, |file, bytes| reserve.keep(file, bytes)).await
    }

    async fn manifest(&self, digest: &str) -> anyhow::Result<OciImageManifest> {
        let mut digest = digest.to_owned();
        // An index, and then the manifest that it names. The client checks each against its digest.
        for _ in 0..2 {
            let reference = self.at_tag(&self.name.tag).clone_with_digest(digest);
            let index = match self
                .client
                .pull_manifest(&reference, &self.login)
                .await
                .map_err(|error| self.explain(error))?
                .0
            {
                OciManifest::Image(manifest) => return Ok(manifest),
                OciManifest::ImageIndex(index) => index.manifests,
            };
            let platforms = index
                .iter()
                .filter_map(|entry| entry.platform.as_ref())
                .map(|own| format!("{}/{}", own.os, own.architecture));
            let platforms = shorten(Vec::from_iter(platforms).join(", "), 300);
            let without_platform =
                || index.iter().find(|entry| entry.platform.is_none()).map(|entry| entry.digest.clone());
            digest = current_platform_resolver(&index)
                .or_else(without_platform)
                .filter(|digest| is_image_digest(digest))
                .with_context(|| {
                    format!("it is for {platforms}, and the agent is linux/{}", Architecture::default())
                })?;
        }
        bail!("its index names another index")
    }

    /// The client checks the digest once it has read all.
    async fn read<W: AsyncWriteExt + Unpin>(
        &self,
        blob: &Blob,
        target: &mut W,
        mut check_space: impl FnMut(&W, usize) -> std::io::Result<()>,
    ) -> anyhow::Result<()> {
        let chunks = self.client.pull_blob_stream(&self.at_tag(&self.name.tag), blob.digest.as_str()).await;
        let (mut chunks, mut left) = (chunks.map_err(|error| self.explain(error))?.stream, blob.bytes);
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(|error| match error.downcast::<reqwest::Error>() {
                Ok(broken) => self.explain(broken.into()),
                Err(_) => anyhow!("what the registry sent does not match its digest"),
            })?;
            left = left
                .checked_sub(chunk.len() as u64)
                .context("what the registry sent does not match its digest and size")?;
            check_space(target, chunk.len())?;
            target.write_all(&chunk).await?;
        }
        Ok(target.flush().await?)
    }

    fn at_tag(&self, tag: &str) -> Reference {
        Reference::with_tag(self.name.registry.clone(), self.name.repository.clone(), tag.to_owned())
    }

    fn explain(&self, error: OciDistributionError) -> anyhow::Error {
        use OciDistributionError as Error;
        let host = &self.name.registry;
        let refusal = || match self.login {
            RegistryAuth::Anonymous => {
                anyhow!("{host} wants a login, or has no such image; a login goes in an imagePullSecret")
            }
            _ => anyhow!("{host} refused the login of its imagePullSecret, or has no such image for it"),
        };
        let not_found = || anyhow!("it was not found: {host} has no such repository, tag or digest");
        match error {
            Error::UnauthorizedError { .. }
            | Error::AuthenticationFailure(_)
            | Error::ServerError { code: 403, .. } => refusal(),
            Error::ServerError { code: 404, .. } => not_found(),
            Error::ServerError { code: code @ (408 | 429 | 500..), .. } => {
                Passing(format!("{host} answered {code}")).into()
            }
            Error::RegistryError { envelope, .. } => match envelope.errors.first().map(|first| &first.code) {
                Some(OciErrorCode::Denied | OciErrorCode::Unauthorized) => refusal(),
                Some(OciErrorCode::ManifestUnknown | OciErrorCode::NameUnknown | OciErrorCode::NotFound) => {
                    not_found()
                }
                Some(OciErrorCode::Toomanyrequests) => {
                    Passing(format!("{host} limits how often it may be asked")).into()
                }
                _ => anyhow!("{host} says: {}", shorten(envelope.to_string(), 300)),
            },
            Error::DigestError(_) => anyhow!("what {host} sent does not match its digest"),
            Error::RequestError(error) => match belfry_connect::web::cause_of(error) {
                cause if cause.contains("certificate") => {
                    anyhow!(
                        "{host} is not trusted ({cause}); put its authority in {}/{host}/ca.crt on the agent",
                        AUTHORITY_FOLDERS[0]
                    )
                }
                cause => Passing(format!("cannot reach {host}: {cause}")).into(),
            },
            other => anyhow!(shorten(other.to_string(), 300)),
        }
    }
}

pub fn is_passing(error: &anyhow::Error) -> bool {
    error.is::<Passing>()
}

pub async fn retrying<T, F: Future<Output = anyhow::Result<T>>>(call: impl Fn() -> F) -> anyhow::Result<T> {
    for pause in PAUSES {
        match call().await {
            Err(error) if is_passing(&error) => {}
            outcome => return outcome,
        }
        tokio::time::sleep(pause).await;
    }
    call().await
}

/// The URLs that a descriptor may have are left out: an agent calls only the registry.
fn blob_of(descriptor: &OciDescriptor) -> anyhow::Result<Blob> {
    ensure!(is_image_digest(&descriptor.digest), "a part of it has no SHA-256 digest");
    Ok(Blob { digest: descriptor.digest.clone(), bytes: descriptor.size.try_into()? })
}

fn new_client(
    name: &ImageName,
    ca_file: Option<PathBuf>,
    protocol: ClientProtocol,
) -> anyhow::Result<Client> {
    let files = AUTHORITY_FOLDERS.iter().flat_map(|folder| entries(&Path::new(folder).join(&name.registry)));
    let mut authorities = Vec::new();
    for path in files.filter(|path| path.extension().is_some_and(|ending| ending == "crt")).chain(ca_file) {
        let data = std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        authorities.push(Certificate { encoding: CertificateEncoding::Pem, data });
    }
    let mut config = ClientConfig {
        protocol,
        extra_root_certificates: authorities,
        connect_timeout: Some(Duration::from_secs(10)),
        read_timeout: Some(Duration::from_secs(60)),
        user_agent: concat!("belfry/", env!("CARGO_PKG_VERSION")),
        ..ClientConfig::default()
    };
    if name.is_on_loopback() {
        // The client leaves out the proxies of the environment only if it is given one.
        config.http_proxy = Some("http://127.0.0.1:1".into());
        config.no_proxy = Some("*,0.0.0.0/0,::/0".into());
    }
    Client::try_from(config).context("cannot load the authorities that the agent trusts")
}
