//! ElasticJob-Lite's nodes below a job's own, and the small values in them.

use std::collections::BTreeMap;

use super::nodes::{Change, Nodes};
use super::{Error, Result};

pub const CONFIG: &str = "config";
pub const INSTANCES: &str = "instances";
pub const SERVERS: &str = "servers";
/// Belfry's own: the servers that were disabled by themselves, which enabling the whole job leaves so.
pub const DISABLED_SERVERS: &str = "disabledServers";
/// Belfry's own: the job was disabled as a whole.
pub const DISABLED_JOB: &str = "disabledJob";
pub const TRIGGERS: &str = "trigger";
/// Every lock raises its version, which stops a resharding that has not seen the lock.
pub const ITEMS: &str = "sharding";
pub const LEADER: &str = "leader/election/instance";
pub const ELECTION_LATCH: &str = "leader/election/latch";
/// The occasion of the last resharding. Its new version stops a lock that has not seen that.
pub const SHARDING: &str = "leader/sharding";
/// Empty, or the occasion that waits for it.
pub const SHARDING_DUE: &str = "leader/sharding/necessary";
pub const SHARDING_UNDER_WAY: &str = "leader/sharding/processing";
pub const ORPHANS: &str = "leader/failover/items";
pub const FAILOVER_LATCH: &str = "leader/failover/latch";
pub const CLOCK: &str = "systemTime/current";

pub const ENABLED: &str = "ENABLED";
pub const DISABLED: &str = "DISABLED";
/// Ends the node of an instance that begins no more firings. To ElasticJob it is a YAML comment.
pub const LEAVING: &str = "# leaving\n";
/// Between the parts of an id.
pub const SEPARATOR: &str = "@-@";
/// An IPv6 address, the separator and a pid.
const LONGEST_ID: usize = 39 + 3 + 7;

pub fn instance_path(id: &str) -> String {
    format!("{INSTANCES}/{id}")
}

pub fn server_path(ip: &str) -> String {
    format!("{SERVERS}/{ip}")
}

pub fn trigger_path(id: &str) -> String {
    format!("{TRIGGERS}/{id}")
}

pub fn orphan_path(item: u32) -> String {
    format!("{ORPHANS}/{item}")
}

pub fn ip_of(instance: &str) -> &str {
    instance.split(SEPARATOR).next().unwrap_or_default()
}

impl Nodes {
    /// Whether each is enabled.
    pub(super) fn servers(&self) -> Result<BTreeMap<String, bool>> {
        let read = async |ip: &String| {
            Ok((ip.clone(), self.fetch(&server_path(ip)).await?.is_some_and(|node| node.text != DISABLED)))
        };
        Ok(self.read_each(&self.children(SERVERS)?, read)?.into_iter().collect())
    }

    pub(super) fn is_enabled(&self, ip: &str) -> Result<bool> {
        Ok(self.text(&server_path(ip))?.is_some_and(|flag| flag != DISABLED))
    }

    /// The live instances on enabled servers, in the order that the strategies take.
    pub(super) fn available_instances(&self) -> Result<Vec<String>> {
        let (servers, instances) = (self.servers()?, self.children(INSTANCES)?);
        Ok(instances.into_iter().rev().filter(|id| servers.get(ip_of(id)) == Some(&true)).collect())
    }

    /// Those of them that may be given items.
    pub(super) fn staying_instances(&self) -> Result<Vec<String>> {
        let read = async |id: &String| {
            Ok(self
                .fetch(&instance_path(id))
                .await?
                .filter(|node| !node.text.ends_with(LEAVING))
                .map(|_| id.clone()))
        };
        Ok(self.read_each(&self.available_instances()?, read)?.into_iter().flatten().collect())
    }

    /// Refuses more items than one transaction can give owners to.
    pub(super) fn check_room_for(&self, items: u32) -> Result {
        let most = self
            .most_at_once(&Change::Create(format!("{ITEMS}/9999/instance"), " ".repeat(LONGEST_ID)))
            .saturating_sub(10);
        let problem =
            format!("with a namespace and a job name this long, ZooKeeper's limit of 1 MB allows {most}");
        if items as usize > most { Err(Error::invalid("shardingTotalCount", problem)) } else { Ok(()) }
    }

    /// The children that are numbers, in their order.
    pub(super) fn numbers(&self, path: &str) -> Result<Vec<u32>> {
        let mut numbers: Vec<u32> =
            self.children(path)?.iter().filter_map(|name| name.parse().ok()).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    /// A flag that is up is written again, so that a resharding under way does not take it down.
    pub(super) fn flag_resharding(&self) -> Result {
        self.put(SHARDING_DUE, "").map(drop)
    }

    /// Fires each live instance. One transaction lets them all see one occasion.
    pub(super) fn trigger_instances(&self) -> Result {
        self.ensure(TRIGGERS)?;
        loop {
            let waiting = self.children(TRIGGERS)?;
            let others = self.children(INSTANCES)?.into_iter().filter(|id| !waiting.contains(id));
            if self
                .commit(&Vec::from_iter(others.map(|id| Change::Create(trigger_path(&id), String::new()))))?
            {
                return Ok(());
            }
        }
    }
}
