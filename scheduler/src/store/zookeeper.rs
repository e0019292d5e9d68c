//! The store in ZooKeeper: a log of segments below one head node.
//!
//! A node for each record would put 100,000 names in one list, over ZooKeeper's limit of 1 MB for a
//! reply, and take as many reads at each takeover. Every write checks the head's version, which a claim
//! changes. A commit too large for one request goes in several, and the last one, by moving the head's
//! `next_segment`, makes them all visible.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use belfry_common::proto::{IdentityRecord, Record, ZkHead, ZkSegment};
use futures_util::{StreamExt, stream};
use prost::Message;
use tokio::runtime::Handle;
use zookeeper_client::{Client, CreateMode, Error, MultiWriteError, MultiWriteResult};

use super::segments::SegmentLog;
use super::{FORMAT_VERSION, Store, Superseded, Unusable, as_identity, check_format, decode_record};
use crate::core::{Key, Write};
use crate::zookeeper::{Ensemble, failure, if_present};

/// Of the nodes in one request, which leaves space for their paths and for deletions.
const MAX_REQUEST_BYTES: usize = 768 << 10;
const SMALL_REQUEST_BYTES: usize = 1000;
/// After which the request itself is suspected.
const LOSSES_IN_A_ROW: u32 = 3;
const READS_AT_ONCE: usize = 16;
const MAX_LOAD_TRIES: usize = 500;

pub struct ZkStore {
    runtime: Handle,
    nodes: Nodes,

    /// As this scheduler last wrote it, with its version.
    begun: Option<(ZkHead, i32)>,
    /// `None` until it is loaded, and after a failed commit.
    log: Option<Log>,
}

#[derive(Default)]
struct Log {
    segments: SegmentLog,
    /// The nodes of each segment. Only one with a very large record has several.
    node_names: BTreeMap<u64, Vec<String>>,
}

struct Nodes {
    ensemble: Ensemble,
    /// The head. The segments are its children.
    head_path: String,
    client: Option<Client>,
}

/// One atomic write, which fails unless the head is at `version`.
#[derive(Default)]
struct Request {
    version: i32,
    head: Option<Vec<u8>>,
    created: Vec<(String, Vec<u8>)>,
    deleted: Vec<String>,
}

impl ZkStore {
    pub fn new(ensemble: Ensemble, runtime: Handle) -> Self {
        let nodes = Nodes { head_path: ensemble.own_path("store"), ensemble, client: None };
        Self { runtime, nodes, begun: None, log: None }
    }

    /// With `None` it only confirms the epoch. Otherwise it also cleans the log.
    fn write(&mut self, epoch: u64, writes: Option<&[Write]>) -> anyhow::Result<()> {
        let (mut head, mut version) =
            self.begun.take().filter(|(head, _)| head.epoch == epoch).ok_or(Superseded)?;
        let mut log = self.log.take().map_or_else(|| self.runtime.block_on(self.nodes.read_log()), Ok)?;
        let requests = match writes {
            None => vec![Request { version, ..Request::default() }],
            Some(writes) => log.plan(writes, &mut head, version),
        };
        for request in &requests {
            version = self.runtime.block_on(self.nodes.write(request))?;
        }
        self.begun = Some((head, version));
        self.log = Some(log);
        Ok(())
    }
}

impl Store for ZkStore {
    fn begin_epoch(&mut self, wall_micros: u64) -> anyhow::Result<u64> {
        self.release();
        let (head, version) = self.runtime.block_on(self.nodes.begin_epoch(wall_micros))?;
        Ok(self.begun.insert((head, version)).0.epoch)
    }

    fn load_each(&mut self, take: &mut dyn FnMut(Record) -> anyhow::Result<()>) -> anyhow::Result<()> {
        let log = self.log.insert(self.runtime.block_on(self.nodes.read_log())?);
        log.segments.records().try_for_each(|(key, value)| take(decode_record(key, value)?))
    }

    fn commit(&mut self, epoch: u64, writes: &[Write]) -> anyhow::Result<()> {
        self.write(epoch, (!writes.is_empty()).then_some(writes))
    }

    fn purge(&mut self, epoch: u64) -> anyhow::Result<()> {
        let present = self.begun.as_ref().ok_or(Superseded)?.0.next_segment;
        while self.log.as_mut().is_some_and(|log| log.segments.purge_below(present)) {
            self.write(epoch, Some(&[]))?;
        }
        Ok(())
    }

    fn identity(&mut self) -> anyhow::Result<Option<IdentityRecord>> {
        Ok(self.runtime.block_on(self.nodes.read_head())?.and_then(|(head, _)| head.identity))
    }

    fn bytes(&self) -> usize {
        self.log.as_ref().map_or(0, |log| log.segments.needed_bytes())
    }

    fn release(&mut self) {
        self.begun = None;
        self.log = None;
    }
}

impl Log {
    fn plan(&mut self, writes: &[Write], head: &mut ZkHead, version: i32) -> Vec<Request> {
        let changes = writes.iter().map(|write| (write.key.path(), write.value.clone()));
        let append = self.segments.append(head.next_segment, changes.collect());
        let (mut requests, mut last, mut filled) = (Vec::new(), Request { version, ..Request::default() }, 0);
        for segment in append.added {
            for (index, part) in segment.encode_to_vec().chunks(MAX_REQUEST_BYTES).enumerate() {
                if filled + part.len() > MAX_REQUEST_BYTES {
                    requests.push(std::mem::replace(&mut last, Request { version, ..Request::default() }));
                    filled = 0;
                }
                let name = format!("{:016x}-{index:04}", head.next_segment);
                self.node_names.entry(head.next_segment).or_default().push(name.clone());
                last.created.push((name, part.to_vec()));
                filled += part.len();
            }
            head.next_segment += 1;
        }
        last.deleted =
            append.removed.iter().filter_map(|number| self.node_names.remove(number)).flatten().collect();
        if let Some(identity) = writes
            .iter()
            .filter(|write| write.key == Key::Identity)
            .find_map(|write| as_identity(&write.record()?))
        {
            head.identity = Some(identity);
        }
        last.head = Some(head.encode_to_vec());
        requests.push(last);
        requests
    }
}

impl Nodes {
    async fn client(&mut self) -> anyhow::Result<Client> {
        match &self.client {
            Some(client) if !client.state().is_terminated() => Ok(client.clone()),
            _ => Ok(self.client.insert(self.ensemble.connect().await?).clone()),
        }
    }

    /// With its version. The server that answers has first caught up with the quorum.
    async fn read_head(&mut self) -> anyhow::Result<Option<(ZkHead, i32)>> {
        let client = self.client().await?;
        let (synced, node) = tokio::join!(client.sync(&self.head_path), client.get_data(&self.head_path));
        if_present(synced)?;
        let Some((data, stat)) = if_present(node)? else { return Ok(None) };
        let head =
            ZkHead::decode(&data[..]).with_context(|| Unusable(format!("{} is damaged", self.head_path)))?;
        check_format(
            format_args!("{} in ZooKeeper", self.head_path),
            head.format.into(),
            FORMAT_VERSION.into(),
        )?;
        Ok(Some((head, stat.version)))
    }

    async fn begin_epoch(&mut self, wall_micros: u64) -> anyhow::Result<(ZkHead, i32)> {
        let client = self.client().await?;
        self.ensemble.check_protection(&client).await?;
        loop {
            let Some((mut head, version)) = self.read_head().await? else {
                self.ensemble.make_folder(&client, "store").await?;
                continue;
            };
            head.format = FORMAT_VERSION;
            head.epoch = wall_micros.max(head.epoch + 1);
            let version = match client.set_data(&self.head_path, &head.encode_to_vec(), Some(version)).await {
                Ok(stat) => stat.version,
                // The old leader committed in between.
                Err(Error::BadVersion) => continue,
                Err(error) => return Err(failure(error)),
            };
            let (mut deleted, _) = client.get_children(&self.head_path).await.map_err(failure)?;
            deleted.retain(|name| segment_number(name).is_some_and(|number| number >= head.next_segment));
            if !deleted.is_empty() {
                self.write(&Request { version, deleted, ..Request::default() }).await?;
            }
            return Ok((head, version));
        }
    }

    /// While another leads, segments come and go, so it starts over with those that it already has.
    async fn read_log(&mut self) -> anyhow::Result<Log> {
        let (client, path) = (self.client().await?, self.head_path.clone());
        let mut contents = HashMap::new();
        for _ in 0..MAX_LOAD_TRIES {
            if self.read_head().await?.is_none() {
                return Ok(Log::default());
            }
            let (before, names, after) =
                tokio::join!(client.get_data(&path), client.get_children(&path), client.get_data(&path));
            let (head, mut names) = (before.map_err(failure)?.0, names.map_err(failure)?.0);
            if head != after.map_err(failure)?.0 {
                continue;
            }
            let next_segment = ZkHead::decode(&head[..])?.next_segment;
            names.retain(|name| segment_number(name).is_some_and(|number| number < next_segment));
            names.sort_unstable();
            let missing: Vec<_> =
                names.iter().filter(|name| !contents.contains_key(*name)).cloned().collect();
            let read = async |name: String| (client.get_data(&format!("{path}/{name}")).await, name);
            let mut answers = stream::iter(missing).map(read).buffered(READS_AT_ONCE);
            while let Some((node, name)) = answers.next().await {
                contents.extend(if_present(node)?.map(|(data, _)| (name, data)));
            }
            if names.iter().all(|name| contents.contains_key(name)) {
                return assemble(&names, contents)
                    .with_context(|| Unusable(format!("a segment below {path} is damaged")));
            }
        }
        bail!("the store in ZooKeeper changes faster than it can be read")
    }

    /// After a lost connection the request may or may not have been applied. Its version makes it safe to
    /// send again, and if that is refused, reading back tells whose write got in the way. Gives the head's
    /// new version.
    async fn write(&mut self, request: &Request) -> anyhow::Result<i32> {
        const UNCLEAR: &str =
            "the connection to ZooKeeper was lost, so the change may or may not have been stored";
        let (mut lost_at, mut losses): (Option<Instant>, _) = (None, 0);
        loop {
            let client = self
                .client()
                .await
                .map_err(|error| if lost_at.is_some() { error.context(UNCLEAR) } else { error })?;
            match self.send(&client, request).await {
                Ok(version) => return Ok(version),
                Err(MultiWriteError::OperationFailed { .. }) if lost_at.is_some() => {
                    let (head, version) = self.read_head().await.context(UNCLEAR)?.context(UNCLEAR)?;
                    let applied = request
                        .head
                        .as_ref()
                        .map_or(version == request.version, |own| *own == head.encode_to_vec());
                    return if applied { Ok(version) } else { Err(Superseded).context(UNCLEAR) };
                }
                Err(MultiWriteError::OperationFailed { source: Error::BadVersion, .. }) => bail!(Superseded),
                // The client has many names for a connection that broke or fell silent.
                Err(MultiWriteError::RequestFailed { source })
                    if !matches!(source, Error::BadArguments(_) | Error::AuthFailed) =>
                {
                    losses += 1;
                    if lost_at.get_or_insert_with(Instant::now).elapsed() >= self.ensemble.session_timeout
                        || losses == LOSSES_IN_A_ROW
                    {
                        self.check_size(request).await.context(UNCLEAR)?;
                    }
                    ensure!(
                        lost_at.is_some_and(|since| since.elapsed() < self.ensemble.session_timeout),
                        UNCLEAR
                    );
                }
                Err(error) => return Err(failure(error.into())),
            }
        }
    }

    /// A server gives no error for a request over its limit, but closes the connection.
    async fn check_size(&mut self, request: &Request) -> anyhow::Result<()> {
        let bytes: usize = request.created.iter().map(|(_, data)| data.len()).sum();
        let is_refused = bytes > SMALL_REQUEST_BYTES
            && tokio::time::timeout(Duration::from_secs(1), self.read_head()).await.is_ok_and(|head| {
                head.is_ok_and(|head| head.is_some_and(|(_, version)| version == request.version))
            });
        ensure!(
            !is_refused,
            "ZooKeeper answers small requests, and closes the connection at one of {bytes} bytes; set jute.maxbuffer on its \
             servers to at least its default, 1048575"
        );
        Ok(())
    }

    async fn send(&self, client: &Client, request: &Request) -> Result<i32, MultiWriteError> {
        let mut writer = client.new_multi_writer();
        match &request.head {
            Some(head) => writer.add_set_data(&self.head_path, head, Some(request.version))?,
            None => writer.add_check_version(&self.head_path, request.version)?,
        }
        for (name, data) in &request.created {
            writer.add_create(
                &format!("{}/{name}", self.head_path),
                data,
                &self.ensemble.node(CreateMode::Persistent),
            )?;
        }
        for name in &request.deleted {
            writer.add_delete(&format!("{}/{name}", self.head_path), None)?;
        }
        Ok(match writer.commit().await?.first() {
            Some(MultiWriteResult::SetData { stat }) => stat.version,
            _ => request.version,
        })
    }
}

fn segment_number(node_name: &str) -> Option<u64> {
    u64::from_str_radix(node_name.split_once('-')?.0, 16).ok()
}

/// `names` are in order.
fn assemble(names: &[String], mut contents: HashMap<String, Vec<u8>>) -> anyhow::Result<Log> {
    let mut log = Log::default();
    for parts in names.chunk_by(|a, b| segment_number(a) == segment_number(b)) {
        let number = segment_number(&parts[0]).context("it has no number")?;
        let bytes = parts.iter().filter_map(|name| contents.remove(name)).collect::<Vec<_>>().concat();
        log.segments.replay(number, ZkSegment::decode(&bytes[..])?);
        log.node_names.insert(number, parts.to_vec());
    }
    Ok(log)
}
