//! Blocking calls on one part of ZooKeeper's tree, all through one session.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use zookeeper_client::{
    self as zk, Acls, AddWatchMode, Client, CreateMode, CreateOptions, LockOptions, LockPrefix,
    MultiWriteResult, PersistentWatcher, Stat,
};

use super::runtime::block_on;
use super::{Error, RegistryConfig, Result};

const READS_AT_ONCE: usize = 200;
/// ZooKeeper hangs up on a larger request.
const MAX_REQUEST_BYTES: usize = 1_000_000;
const BYTES_AROUND_A_CHANGE: usize = 52;

#[derive(Clone)]
pub(super) struct Nodes {
    client: Client,
    config: Arc<RegistryConfig>,
    root: String,
}

pub(super) struct Node {
    pub text: String,
    pub stat: Stat,
}

/// A version of `None` matches any.
pub(super) enum Change {
    Check(String, Option<i32>),
    Create(String, String),
    CreateEphemeral(String, String),
    Set(String, String, Option<i32>),
    Delete(String, Option<i32>),
}

impl Nodes {
    pub fn new(client: Client, config: Arc<RegistryConfig>) -> Self {
        Self { client, config, root: String::new() }
    }

    pub fn below(&self, path: &str) -> Self {
        Self { root: self.whole(path), ..self.clone() }
    }

    pub fn session(&self) -> i64 {
        self.client.session_id().0
    }

    pub fn has_ended(&self) -> bool {
        self.client.state().is_terminated()
    }

    /// The parts of an event's path, below this root.
    pub fn parts_of<'a>(&self, whole: &'a str) -> Vec<&'a str> {
        whole.strip_prefix(&self.root).unwrap_or_default().split('/').skip(1).collect()
    }

    pub fn get(&self, path: &str) -> Result<Option<Node>> {
        self.call(async || self.fetch(path).await)
    }

    pub fn text(&self, path: &str) -> Result<Option<String>> {
        Ok(self.get(path)?.map(|node| node.text))
    }

    /// Sorted, and none if the node is missing.
    pub fn children(&self, path: &str) -> Result<Vec<String>> {
        self.call(async || self.list(path).await)
    }

    pub async fn fetch(&self, path: &str) -> std::result::Result<Option<Node>, zk::Error> {
        let found = if_present(self.client.get_data(&self.whole(path)).await)?;
        Ok(found.map(|(data, stat)| Node { text: String::from_utf8_lossy(&data).into_owned(), stat }))
    }

    pub async fn list(&self, path: &str) -> std::result::Result<Vec<String>, zk::Error> {
        let mut names = if_present(self.client.list_children(&self.whole(path)).await)?.unwrap_or_default();
        names.sort();
        Ok(names)
    }

    /// Reads many things side by side.
    pub fn read_each<K, T>(
        &self,
        keys: &[K],
        read: impl AsyncFn(&K) -> std::result::Result<T, zk::Error>,
    ) -> Result<Vec<T>> {
        self.call(async || {
            stream::iter(keys).map(|key| read(key)).buffered(READS_AT_ONCE).try_collect().await
        })
    }

    /// All or nothing: false if the nodes are not as the changes expect.
    pub fn commit(&self, changes: &[Change]) -> Result<bool> {
        let bytes = changes.iter().map(|change| self.root.len() + change.size()).sum::<usize>();
        if bytes > MAX_REQUEST_BYTES {
            return Err(Error::Invalid(format!(
                "a change of {bytes} bytes is over ZooKeeper's limit of 1 MB"
            )));
        }
        self.call(async || match self.write(changes).await {
            Err(zk::Error::NoNode | zk::Error::NodeExists | zk::Error::BadVersion | zk::Error::NotEmpty) => {
                Ok(false)
            }
            other => other.map(|_| true),
        })
    }

    /// How many changes of this size fit in a commit.
    pub fn most_at_once(&self, change: &Change) -> usize {
        MAX_REQUEST_BYTES / (self.root.len() + change.size())
    }

    /// Makes an empty node and its parents, unless they are there.
    pub fn ensure(&self, path: &str) -> Result {
        self.call(async || self.client.mkdir(&self.whole(path), &self.options(CreateMode::Persistent)).await)
    }

    /// False if its parent is missing.
    pub fn put(&self, path: &str, text: &str) -> Result<bool> {
        let set = [Change::Set(path.into(), text.into(), None)];
        Ok(self.commit(&set)?
            || self.commit(&[Change::Create(path.into(), text.into())])?
            || self.commit(&set)?)
    }

    /// With all below it.
    pub fn delete(&self, path: &str) -> Result {
        while !self.commit(&[Change::Delete(path.into(), None)])? && self.get(path)?.is_some() {
            let below = self.below(path);
            below.children("")?.iter().try_for_each(|child| below.delete(child))?;
        }
        Ok(())
    }

    /// Under a latch that Curator's `LeaderLatch` respects too.
    pub fn exclusively<T>(&self, latch: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let folder = self.whole(latch);
        let held = block_on(async {
            let options =
                LockOptions::new(self.acls()).with_ancestor_options(self.options(CreateMode::Persistent))?;
            self.client.lock(LockPrefix::new_curator(&folder, "latch-")?, b"", options).await
        });
        let held = held.map_err(Error::of_zookeeper)?;
        let outcome = work();
        // Letting go starts a task, which needs the runtime.
        block_on(async { drop(held) });
        outcome
    }

    pub fn watch_all(&self) -> Result<PersistentWatcher> {
        self.call(async || self.client.watch(&self.root, AddWatchMode::PersistentRecursive).await)
    }

    async fn write(&self, changes: &[Change]) -> std::result::Result<Vec<MultiWriteResult>, zk::Error> {
        let mut writer = self.client.new_multi_writer();
        let (lasting, passing) = (self.options(CreateMode::Persistent), self.options(CreateMode::Ephemeral));
        for change in changes {
            match change {
                Change::Check(path, version) => {
                    writer.add_check_version(&self.whole(path), version.unwrap_or(-1))
                }
                Change::Create(path, text) => writer.add_create(&self.whole(path), text.as_bytes(), &lasting),
                Change::CreateEphemeral(path, text) => {
                    writer.add_create(&self.whole(path), text.as_bytes(), &passing)
                }
                Change::Set(path, text, version) => {
                    writer.add_set_data(&self.whole(path), text.as_bytes(), *version)
                }
                Change::Delete(path, version) => writer.add_delete(&self.whole(path), *version),
            }?;
        }
        Ok(writer.commit().await?)
    }

    fn call<T>(&self, request: impl AsyncFn() -> std::result::Result<T, zk::Error>) -> Result<T> {
        let mut retries = 0;
        loop {
            match block_on(request()) {
                Err(zk::Error::ConnectionLoss) if retries < self.config.max_retries && !self.has_ended() => {
                    std::thread::sleep(self.config.pause(retries));
                    retries += 1;
                }
                outcome => return outcome.map_err(Error::of_zookeeper),
            }
        }
    }

    fn whole(&self, path: &str) -> String {
        if path.is_empty() && !self.root.is_empty() {
            self.root.clone()
        } else {
            format!("{}/{path}", self.root)
        }
    }

    fn acls(&self) -> Acls<'static> {
        if self.config.digest.is_some() { Acls::creator_all() } else { Acls::anyone_all() }
    }

    fn options(&self, mode: CreateMode) -> CreateOptions<'static> {
        mode.with_acls(self.acls())
    }
}

impl Change {
    fn size(&self) -> usize {
        BYTES_AROUND_A_CHANGE
            + match self {
                Self::Check(path, _) | Self::Delete(path, _) => path.len(),
                Self::Create(path, text) | Self::CreateEphemeral(path, text) | Self::Set(path, text, _) => {
                    path.len() + text.len()
                }
            }
    }
}

fn if_present<T>(answer: std::result::Result<T, zk::Error>) -> std::result::Result<Option<T>, zk::Error> {
    match answer {
        Err(zk::Error::NoNode) => Ok(None),
        other => other.map(Some),
    }
}
