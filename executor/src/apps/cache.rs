//! The unpacked apps. Each is fetched once however many attempts ask, and its files stay until the last
//! attempt that uses them has ended.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Instant;

use anyhow::Context;
use belfry_common::proto::AppSource;
use belfry_common::secret::mask_url;
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use url::Url;

use super::confined::Confined;
use super::inventory::Inventory;
use super::unpack::{Unpacked, unpack};
use super::{ArtifactSources, fetch, layout};
use crate::files::{blocking, ensure_folder, entries, remove_folder, replace_file};

const MAX_CACHED_BYTES: u64 = 10 << 30;
const MAX_CACHED_APPS: usize = 1000;
/// Written once the files are safely on disk. A folder without it is removed at the next start.
const MANIFEST: &str = "manifest.json";

type Fetched = Result<Arc<CachedApp>, String>;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Key {
    name: String,
    generation: u64,
    only_for_run: Option<u64>,
    owner: Option<(u32, u32)>,
    #[serde(default)]
    isolation: String,
}

/// Attempts share the files of an app only if all of this is the same.
#[derive(Clone, Default)]
pub struct AppCopy {
    pub owner: Option<(u32, u32)>,
    /// Empty for plain processes, which write into their copy.
    pub isolation: String,
}

/// How far a copy's `setup` has come.
pub enum Setup {
    Needed,
    /// Its attempt was stopped halfway, so the copy is of no use.
    Abandoned,
    Done,
    Failed(String),
}

#[derive(Serialize, Deserialize)]
struct Manifest {
    key: Key,
    /// With what its setup has added.
    bytes: AtomicU64,
    is_bare_script: bool,
    top_folder: Option<PathBuf>,
    #[serde(default)]
    runs_at_root: bool,
}

enum Slot {
    Fetching(watch::Receiver<Option<Fetched>>),
    Cached(Arc<CachedApp>, Instant),
    /// Caching is off: it lives only while attempts of its run use it.
    Shared(Weak<CachedApp>),
}

pub struct AppCache {
    folder: PathBuf,
    slots: Mutex<HashMap<Key, Slot>>,
    pub artifact_sources: watch::Sender<ArtifactSources>,
}

pub struct CachedApp {
    folder: PathBuf,
    manifest: Manifest,
    inventory: Mutex<Inventory>,
    discarded: AtomicBool,
    /// Locked while it runs.
    pub setup: tokio::sync::Mutex<Setup>,
}

impl AppCache {
    pub fn open(folder: PathBuf) -> std::io::Result<Arc<Self>> {
        ensure_folder(&folder, 0o711)?;
        let cache = Self { folder, slots: Mutex::default(), artifact_sources: Default::default() };
        for folder in entries(&cache.folder) {
            match fs::read(folder.join(MANIFEST)).ok().and_then(|text| serde_json::from_slice(&text).ok()) {
                Some(manifest) => cache.admit(CachedApp::new(folder, manifest, Setup::Done)),
                None => remove_folder(&folder),
            }
        }
        Ok(Arc::new(cache))
    }

    /// One that has lost a file is fetched again.
    pub async fn get(self: &Arc<Self>, source: &AppSource, copy: &AppCopy) -> Fetched {
        let app = self.find_or_fetch(source, copy).await?;
        // Its setup may delete files.
        if source.setup.is_some() && !app.setup.try_lock().is_ok_and(|setup| matches!(*setup, Setup::Done)) {
            return Ok(app);
        }
        let checked = app.clone();
        let find_missing =
            move || checked.inventory.lock().unwrap_or_else(PoisonError::into_inner).find_missing();
        let Some(missing) = blocking(find_missing).await else { return Ok(app) };
        tracing::warn!("app '{}' is fetched again, since its {} is gone", source.name, missing.display());
        self.give_up(&app);
        self.find_or_fetch(source, copy).await
    }

    /// The next attempt gets a fresh copy.
    pub fn give_up(&self, app: &Arc<CachedApp>) {
        app.discard();
        self.slots().retain(|_, slot| match slot {
            Slot::Cached(other, _) => !Arc::ptr_eq(other, app),
            Slot::Shared(other) => other.as_ptr() != Arc::as_ptr(app),
            Slot::Fetching(_) => true,
        });
    }

    /// The fetch goes on if the caller gives up, so that the next attempt need not begin again.
    async fn find_or_fetch(self: &Arc<Self>, source: &AppSource, copy: &AppCopy) -> Fetched {
        let key = Key {
            name: source.name.clone(),
            generation: source.generation,
            only_for_run: source.only_for_run,
            owner: copy.owner,
            isolation: copy.isolation.clone(),
        };
        let mut outcome = {
            let mut slots = self.slots();
            match slots.get_mut(&key) {
                Some(Slot::Cached(app, used)) if app.root().exists() => {
                    *used = Instant::now();
                    return Ok(app.clone());
                }
                Some(Slot::Shared(app)) if let Some(app) = app.upgrade() => return Ok(app),
                Some(Slot::Fetching(outcome)) if outcome.has_changed().is_ok() => outcome.clone(),
                _ => {
                    let (sender, outcome) = watch::channel(None);
                    slots.insert(key.clone(), Slot::Fetching(outcome.clone()));
                    tokio::spawn(self.clone().fill(key, source.clone(), sender));
                    outcome
                }
            }
        };
        let fetched = outcome.wait_for(Option::is_some).await.ok().and_then(|fetched| fetched.clone());
        fetched.unwrap_or_else(|| Err("unpacking failed unexpectedly".to_owned()))
    }

    async fn fill(self: Arc<Self>, key: Key, source: AppSource, outcome: watch::Sender<Option<Fetched>>) {
        let folder = self.folder.join(format!("{:x}-{:08x}", key.generation, rand::random::<u32>()));
        let artifact_sources = self.artifact_sources.borrow().clone();
        let needs_setup = source.setup.is_some();
        match install(&folder, key.clone(), source, &artifact_sources).await {
            Ok(manifest) => {
                let app =
                    CachedApp::new(folder, manifest, if needs_setup { Setup::Needed } else { Setup::Done });
                self.admit(app.clone());
                outcome.send_replace(Some(Ok(app.clone())));
                if !needs_setup {
                    blocking(move || drop(app.seal())).await;
                }
            }
            Err(error) => {
                blocking(move || remove_folder(&folder)).await;
                self.slots().remove(&key);
                outcome.send_replace(Some(Err(format!("{error:#}"))));
            }
        }
    }

    /// Adds the app, and discards its older generations and whatever no longer fits.
    fn admit(&self, app: Arc<CachedApp>) {
        let key = app.manifest.key.clone();
        let mut slots = self.slots();
        slots.retain(|other, slot| match slot {
            Slot::Cached(old, _) if other.name == key.name && other.generation < key.generation => {
                old.discard();
                false
            }
            Slot::Shared(shared) => shared.strong_count() > 0,
            Slot::Cached(..) | Slot::Fetching(_) => true,
        });
        let slot = match key.only_for_run {
            Some(_) => Slot::Shared(Arc::downgrade(&app)),
            None => Slot::Cached(app, Instant::now()),
        };
        slots.insert(key, slot);
        let cached = slots.values().filter_map(|slot| {
            if let Slot::Cached(app, used) = slot { Some((*used, app.clone())) } else { None }
        });
        let mut cached: Vec<_> = cached.collect();
        cached.sort_by_key(|(used, _)| std::cmp::Reverse(*used));
        let mut bytes = 0;
        for (newer, (_, app)) in cached.iter().enumerate() {
            bytes += app.manifest.bytes.load(Ordering::Relaxed);
            if newer > 0 && (bytes > MAX_CACHED_BYTES || newer >= MAX_CACHED_APPS) {
                app.discard();
                slots.remove(&app.manifest.key);
            }
        }
    }

    fn slots(&self) -> MutexGuard<'_, HashMap<Key, Slot>> {
        self.slots.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl CachedApp {
    fn new(folder: PathBuf, manifest: Manifest, setup: Setup) -> Arc<Self> {
        let (inventory, discarded) =
            (inventory_of(&folder).into(), manifest.key.only_for_run.is_some().into());
        Arc::new(Self { folder, manifest, inventory, discarded, setup: setup.into() })
    }

    /// Notes the files as its setup has left them, and keeps them through a restart.
    pub async fn finish_setup(self: Arc<Self>) -> std::io::Result<()> {
        let app = self.clone();
        blocking(move || {
            app.manifest.bytes.store(bytes_below(app.root()), Ordering::Relaxed);
            inventory_of(&app.folder).take()
        })
        .await?;
        tokio::task::spawn_blocking(move || self.seal());
        Ok(())
    }
    /// Gives the working directory for a command, and the `PATH` on which it finds the app's own scripts.
    /// `seen_at` is where the command sees the app's root.
    pub fn prepare(&self, words: &[String], search_path: &str, seen_at: &Path) -> (PathBuf, String) {
        let work_dir = self.work_dir(words);
        if let Some(program) = words.first() {
            // If this fails, starting the program says why.
            let _ = layout::make_executable(&self.root(), &work_dir, program);
        }
        let work_dir = PathBuf::from_iter(
            seen_at.join(work_dir.strip_prefix(self.root()).unwrap_or(&work_dir)).components(),
        );
        let own = work_dir.display();
        // A bare script is meant even if the system has a program of its name.
        let search_path = if self.manifest.is_bare_script {
            format!("{own}:{search_path}")
        } else {
            format!("{search_path}:{own}")
        };
        (work_dir, search_path)
    }

    /// What in the app explains that a command was not found.
    pub fn why_not_found(&self, words: &[String]) -> Option<String> {
        layout::why_not_found(&self.root(), &self.work_dir(words), words.first()?)
    }

    fn work_dir(&self, words: &[String]) -> PathBuf {
        let root = self.root();
        let top_folder = self.manifest.top_folder.as_ref().map(|name| root.join(name));
        layout::work_dir(&root, top_folder.as_deref(), self.manifest.runs_at_root, words).to_owned()
    }

    pub fn root(&self) -> PathBuf {
        self.folder.join("files")
    }

    fn seal(&self) -> anyhow::Result<()> {
        if !self.discarded.load(Ordering::Relaxed) {
            rustix::fs::syncfs(fs::File::open(&self.folder)?)?;
            replace_file(&self.folder.join(MANIFEST), &serde_json::to_vec(&self.manifest)?)?;
        }
        Ok(())
    }

    fn discard(&self) {
        self.discarded.store(true, Ordering::Relaxed);
    }
}

impl Drop for CachedApp {
    fn drop(&mut self) {
        if *self.discarded.get_mut() {
            let folder = std::mem::take(&mut self.folder);
            let _ = fs::remove_file(folder.join(MANIFEST));
            let _ = std::thread::Builder::new().spawn(move || remove_folder(&folder));
        }
    }
}

fn bytes_below(root: PathBuf) -> u64 {
    let (mut paths, mut bytes) = (vec![root], 0);
    while let Some(path) = paths.pop() {
        match path.symlink_metadata() {
            Ok(found) if found.is_dir() => paths.extend(entries(&path)),
            Ok(found) => bytes += found.len(),
            Err(_) => {}
        }
    }
    bytes
}

fn inventory_of(folder: &Path) -> Inventory {
    Inventory::new(folder.join("files"), folder.join("inventory"))
}

async fn install(
    folder: &Path,
    key: Key,
    source: AppSource,
    artifact_sources: &ArtifactSources,
) -> anyhow::Result<Manifest> {
    let (url, shown) = (Url::parse(&source.url)?, mask_url(&source.url));
    let (download, draft, root) = (folder.join("download"), folder.join("unpacking"), folder.join("files"));
    ensure_folder(folder, 0o700)?;
    fetch::download(&source, &url, artifact_sources, &download)
        .await
        .with_context(|| format!("the download of {shown} failed"))?;
    let name = percent_decode_str(url.path()).decode_utf8_lossy();
    let name = name.rsplit('/').next().filter(|name| !name.is_empty()).unwrap_or(&source.name).to_owned();
    let folder = folder.to_owned();
    let unpacked = blocking(move || {
        ensure_folder(&draft, 0o700)?;
        let mut target = Confined::new(&draft, source.limits.unwrap_or_default(), key.owner)?;
        let unpacked = unpack(&download, &name, &mut target)?;
        let is_bare_script = matches!(unpacked, Unpacked::File(_));
        let runs_at_root = unpacked == Unpacked::Archive { runs_at_root: true };
        let bytes = target.finish()?;
        let top_folder = layout::single_top_folder(&draft).and_then(|top| Some(top.file_name()?.into()));
        fs::remove_file(download)?;
        fs::rename(draft, root)?;
        inventory_of(&folder).take()?;
        ensure_folder(&folder, 0o711)?;
        anyhow::Ok(Manifest { key, bytes: bytes.into(), is_bare_script, top_folder, runs_at_root })
    });
    unpacked.await.with_context(|| format!("the download of {shown} cannot be unpacked"))
}
