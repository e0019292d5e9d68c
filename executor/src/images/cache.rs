//! The images and layers that an agent has. Those that no attempt uses make way, the least recently used first.

use std::collections::HashMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::config::Config;
use crate::files::{ensure_folder, entries, remove_folder, replace_file};

/// In a layer's folder, once its files are safely on disk. A folder without it is removed at the next start.
const LAYER_RECORD: &str = "layer.json";
const MAX_IMAGES: usize = 1000;

pub struct Image {
    key: String,
    pub digest: String,
    pub config: Config,
    /// The lowest first.
    layers: Vec<Arc<Layer>>,
}

pub struct Layer {
    folder: PathBuf,
    record: LayerRecord,
}

#[derive(Serialize, Deserialize)]
struct LayerRecord {
    /// Its digest, unless it was pulled with a login.
    key: String,
    bytes: u64,
}

#[derive(Serialize, Deserialize)]
struct ImageRecord {
    key: String,
    digest: String,
    config: Config,
    layers: Vec<String>,
}

pub struct Cache {
    folder: PathBuf,
    contents: Mutex<Contents>,
}

#[derive(Default)]
struct Contents {
    /// Each with its last use.
    images: HashMap<String, (Arc<Image>, Instant)>,
    layers: HashMap<String, Arc<Layer>>,
}

impl Image {
    /// The topmost first. Overlayfs takes a folder only once, and a lower copy would be hidden anyway.
    pub fn layer_folders(&self) -> Vec<PathBuf> {
        let mut folders = Vec::new();
        for folder in self.layers.iter().rev().map(|layer| Layer::files_in(&layer.folder)) {
            if !folders.contains(&folder) {
                folders.push(folder);
            }
        }
        folders
    }
}

impl Layer {
    pub fn files_in(folder: &Path) -> PathBuf {
        folder.join("files")
    }

    pub fn bytes(&self) -> u64 {
        self.record.bytes
    }

    pub fn is_in(&self, folder: &Path) -> bool {
        self.folder == folder
    }

    fn exists(&self) -> bool {
        Self::files_in(&self.folder).exists()
    }
}

impl Cache {
    pub fn open(folder: PathBuf) -> io::Result<Self> {
        // Layers have set-user-id programs, and may be private.
        ensure_folder(&folder, 0o700)?;
        let cache = Self { folder, contents: Mutex::default() };
        let (layers, images): (Vec<_>, Vec<_>) = entries(&cache.folder).partition(|path| path.is_dir());
        for folder in layers {
            match read::<LayerRecord>(&folder.join(LAYER_RECORD))
                .filter(|record| cache.layer(&record.key).is_none())
            {
                Some(LayerRecord { key, bytes }) => drop(cache.add_layer(folder, key, bytes)),
                None => remove_folder(&folder),
            }
        }
        for path in images {
            let restore = |ImageRecord { key, digest, config, layers }| {
                let layers = layers.iter().map(|key| cache.layer(key)).collect::<Option<_>>()?;
                Some(cache.add_image(key, digest, config, layers))
            };
            if read(&path).and_then(restore).is_none() {
                fs::remove_file(path)?;
            }
        }
        Ok(cache)
    }

    pub fn image(&self, key: &str) -> Option<Arc<Image>> {
        let mut contents = self.contents();
        let (image, used_at) = contents.images.get_mut(key)?;
        *used_at = Instant::now();
        Some(image.clone()).filter(|image| image.layers.iter().all(|layer| layer.exists()))
    }

    pub fn layer(&self, key: &str) -> Option<Arc<Layer>> {
        self.contents().layers.get(key).filter(|layer| layer.exists()).cloned()
    }

    /// A new name each time, since an earlier copy of the layer may still be on its way out.
    pub fn new_folder(&self) -> PathBuf {
        self.folder.join(format!("{:016x}", rand::random::<u64>()))
    }

    /// If another registry has given the same layer meanwhile, that one stays.
    pub fn add_layer(&self, folder: PathBuf, key: String, bytes: u64) -> Arc<Layer> {
        let mut contents = self.contents();
        if let Some(known) = contents.layers.get(&key).filter(|known| known.exists()) {
            return known.clone();
        }
        let layer = Arc::new(Layer { folder, record: LayerRecord { key: key.clone(), bytes } });
        contents.layers.insert(key, layer.clone());
        layer
    }

    pub fn add_image(
        &self,
        key: String,
        digest: String,
        config: Config,
        layers: Vec<Arc<Layer>>,
    ) -> Arc<Image> {
        let image = Arc::new(Image { key: key.clone(), digest, config, layers });
        self.contents().images.insert(key, (image.clone(), Instant::now()));
        image
    }

    /// Makes it last through a restart.
    pub fn keep(&self, image: &Image) -> anyhow::Result<()> {
        rustix::fs::syncfs(fs::File::open(&self.folder)?)?;
        for layer in image.layers.iter().filter(|layer| !layer.folder.join(LAYER_RECORD).exists()) {
            fs::write(layer.folder.join(LAYER_RECORD), serde_json::to_vec(&layer.record)?)?;
        }
        let layers = image.layers.iter().map(|layer| layer.record.key.clone()).collect();
        let record = ImageRecord {
            key: image.key.clone(),
            digest: image.digest.clone(),
            config: image.config.clone(),
            layers,
        };
        replace_file(&self.folder.join(&image.key), &serde_json::to_vec(&record)?)?;
        Ok(())
    }

    pub fn trim(&self, limit_bytes: u64) {
        let (mut contents, mut removed) = (self.contents(), Vec::new());
        let mut bytes: u64 = contents.layers.values().map(|layer| layer.bytes()).sum();
        while bytes > limit_bytes || contents.images.len() > MAX_IMAGES {
            if let Some((_, layer)) =
                contents.layers.extract_if(|_, layer| Arc::strong_count(layer) == 1).next()
            {
                bytes -= layer.bytes();
                removed.push(layer);
                continue;
            }
            let unused = contents.images.values().filter(|(image, _)| Arc::strong_count(image) == 1);
            let Some(key) = unused.min_by_key(|(_, used_at)| *used_at).map(|(image, _)| image.key.clone())
            else {
                break;
            };
            contents.images.remove(&key);
            let _ = fs::remove_file(self.folder.join(key));
        }
        drop(contents);
        for layer in removed {
            let _ = fs::remove_file(layer.folder.join(LAYER_RECORD));
            remove_folder(&layer.folder);
        }
    }

    fn contents(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn read<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}
