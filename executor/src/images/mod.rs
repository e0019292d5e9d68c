//! Container images: pulled from a registry, checked, unpacked into layers and cached.

mod cache;
mod config;
mod layer;
mod login;
mod registry;
mod shared_work;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use belfry_common::app::hexadecimal;
use belfry_common::image::ImageName;
use futures_util::future::try_join_all;
use sha2::{Digest, Sha256};
use tokio::sync::watch;

pub use cache::Image;

use crate::files::{blocking, ensure_folder, remove_folder};
use cache::{Cache, Layer};
use registry::{Blob, Registries, Registry};
use shared_work::SharedWork;

const DEFAULT_CACHE_MB: u64 = 20 << 10;
const TIME_FOR_A_LAYER: Duration = Duration::from_secs(3600);
const TAGS_REMEMBERED: usize = 1000;

/// An image, and the login with which a job asks for it. What one login has pulled is not given to another.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Source {
    pub name: ImageName,
    pub login: Option<String>,
}

#[derive(Clone, Default)]
pub struct ImageSettings {
    pub cache_mb: Option<u64>,
    pub ca_file: Option<PathBuf>,
}

#[derive(Clone)]
pub struct Resolved {
    pub digest: String,
    /// Why it is only what the tag stood for the last time.
    pub registry_problem: Option<String>,
}

pub struct Images {
    pub settings: watch::Sender<ImageSettings>,
    cache: Cache,
    registries: Registries,
    last_digests: quick_cache::sync::Cache<Source, String>,
    /// By source and run.
    lookups: SharedWork<(Source, u64), Resolved>,
    pulls: SharedWork<String, Arc<Image>>,
    /// By registry and key, so that a slow registry holds up no other.
    layer_pulls: SharedWork<(String, String), Arc<Layer>>,
}

impl Images {
    pub fn open(folder: PathBuf) -> std::io::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            settings: Default::default(),
            cache: Cache::open(folder)?,
            registries: Registries::default(),
            last_digests: quick_cache::sync::Cache::new(TAGS_REMEMBERED),
            lookups: SharedWork::default(),
            pulls: SharedWork::default(),
            layer_pulls: SharedWork::default(),
        }))
    }

    /// Asks the registry what the tag stands for now.
    pub async fn resolve(self: &Arc<Self>, source: &Source, run: u64) -> anyhow::Result<Resolved> {
        if let Some(digest) = source.name.digest.clone() {
            return Ok(Resolved { digest, registry_problem: None });
        }
        self.lookups.share((source.clone(), run), self.clone().look_up(source.clone())).await
    }

    pub async fn get(self: &Arc<Self>, source: &Source, digest: &str) -> anyhow::Result<Arc<Image>> {
        match self.cache.image(&key_of(source, digest)) {
            Some(image) => Ok(image),
            None => {
                self.pulls
                    .share(key_of(source, digest), self.clone().pull(source.clone(), digest.to_owned()))
                    .await
            }
        }
    }

    async fn look_up(self: Arc<Self>, source: Source) -> anyhow::Result<Resolved> {
        let known = self
            .last_digests
            .get(&source)
            .filter(|digest| self.cache.image(&key_of(&source, digest)).is_some());
        let ask = || async { self.registry(&source).await?.digest_of_tag(&source.name.tag).await };
        let found = if known.is_some() { ask().await } else { registry::retrying(ask).await };
        match (found, known) {
            (Ok(digest), _) => {
                self.last_digests.insert(source, digest.clone());
                Ok(Resolved { digest, registry_problem: None })
            }
            (Err(error), Some(digest)) if registry::is_passing(&error) => {
                Ok(Resolved { digest, registry_problem: Some(format!("{error:#}")) })
            }
            (Err(error), _) => {
                self.registries.forget(&source);
                Err(error)
            }
        }
    }

    async fn pull(self: Arc<Self>, source: Source, digest: String) -> anyhow::Result<Arc<Image>> {
        let describe = || async {
            let registry = self.registry(&source).await?;
            Ok((registry.describe(&digest).await?, registry))
        };
        let ((blobs, config), registry) =
            registry::retrying(describe).await.inspect_err(|_| self.registries.forget(&source))?;
        let limit = self.limit_bytes();
        ensure!(
            blobs.iter().fold(0, |sum, blob| blob.bytes.saturating_add(sum)) <= limit,
            layer::over_limit(limit)
        );
        let get = |blob: Blob| {
            let key = layer_key(&source, &blob.digest);
            let pull = self.clone().pull_layer(registry.clone(), key.clone(), blob);
            self.layer_pulls.share((source.name.registry.clone(), key), pull)
        };
        let layers = try_join_all(blobs.into_iter().map(get)).await;
        let image = layers.and_then(|layers| {
            ensure!(layers.iter().map(|layer| layer.bytes()).sum::<u64>() <= limit, layer::over_limit(limit));
            Ok(self.cache.add_image(key_of(&source, &digest), digest, config, layers))
        });
        // No attempt waits for this.
        let kept = image.as_ref().ok().cloned();
        tokio::task::spawn_blocking(move || {
            self.cache.trim(limit);
            if let Some(error) = kept.and_then(|image| self.cache.keep(&image).err()) {
                tracing::warn!("an image will be pulled again after a restart: {error:#}");
            }
        });
        image
    }

    async fn pull_layer(
        self: Arc<Self>,
        registry: Registry,
        key: String,
        blob: Blob,
    ) -> anyhow::Result<Arc<Layer>> {
        if let Some(layer) = self.cache.layer(&blob.digest).or_else(|| self.cache.layer(&key)) {
            return Ok(layer);
        }
        let (_turn, folder, limit) =
            (registry.downloads.acquire().await?, self.cache.new_folder(), self.limit_bytes());
        let fill = async {
            let (download, files) = (folder.join("download"), Layer::files_in(&folder));
            ensure_folder(&folder, 0o700)?;
            let downloaded = tokio::time::timeout(
                TIME_FOR_A_LAYER,
                registry::retrying(|| registry.download(&blob, &download)),
            );
            downloaded.await.context("its download took over an hour")??;
            blocking(move || {
                let bytes = layer::unpack(&download, &files, limit)?;
                std::fs::remove_file(download)?;
                anyhow::Ok(bytes)
            })
            .await
        };
        let filled = fill.await.with_context(|| format!("layer {}", &blob.digest[..19]));
        let layer = filled.map(|bytes| self.cache.add_layer(folder.clone(), key, bytes));
        if !layer.as_ref().is_ok_and(|layer| layer.is_in(&folder)) {
            blocking(move || remove_folder(&folder)).await;
        }
        layer
    }

    async fn registry(&self, source: &Source) -> anyhow::Result<Registry> {
        let ca_file = self.settings.borrow().ca_file.clone();
        self.registries.get(source, ca_file).await
    }

    fn limit_bytes(&self) -> u64 {
        self.settings.borrow().cache_mb.unwrap_or(DEFAULT_CACHE_MB).saturating_mul(1 << 20)
    }
}

/// A manifest may name any digest, so a layer that took a login is shared only among those who have it.
fn layer_key(source: &Source, digest: &str) -> String {
    let Some(login) = &source.login else { return digest.to_owned() };
    hexadecimal(&Sha256::digest(serde_json::json!([source.name.registry, login, digest]).to_string()))
}

fn key_of(source: &Source, digest: &str) -> String {
    let parts = serde_json::json!([source.name.registry, source.name.repository, digest, source.login]);
    hexadecimal(&Sha256::digest(parts.to_string()))
}
