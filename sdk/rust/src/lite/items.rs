//! What the registry holds about an item.

use belfry_common::time::UnixMillis;
use serde::{Deserialize, Serialize};

use super::Result;
use super::layout::{ITEMS, orphan_path};
use super::nodes::{Change, Node, Nodes};

pub const OWNER: &str = "instance";
pub const RUNNER: &str = "running";
pub const TAKER: &str = "failover";
/// As `TAKER`, but it outlives the taker's session.
pub const LASTING_TAKER: &str = "failovering";
pub const MISFIRE: &str = "misfire";
pub const SWITCHED_OFF: &str = "disabled";

/// What a firing is for. It is the same on every instance.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Occasion {
    pub scheduled_at: UnixMillis,
    /// The transaction that made the trigger.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trigger: Option<i64>,
}

/// An item's latest claim. It is the value of `sharding/N`, which ElasticJob leaves empty and never reads.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Mark {
    #[serde(flatten)]
    pub occasion: Occasion,
    pub run: u64,
    pub attempt: u32,
    /// The one that began the first attempt.
    pub instance: String,
}

#[derive(Default)]
pub(super) struct Item {
    pub number: u32,
    pub version: i32,
    /// The transaction that last wrote its mark.
    pub marked_in: i64,
    pub mark: Option<Mark>,
    pub owner: Option<String>,
    pub runner: Option<String>,
    pub taker: Option<String>,
    pub lasting_taker: Option<String>,
    pub has_misfired: bool,
    pub is_disabled: bool,
}

pub(super) fn item_path(number: u32) -> String {
    format!("{ITEMS}/{number}")
}

pub(super) fn as_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("it is plain data")
}

impl Mark {
    pub fn read(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok()
    }
}

impl Item {
    pub fn path(&self, child: &str) -> String {
        format!("{}/{child}", item_path(self.number))
    }

    pub fn is_claimed_for(&self, occasion: Occasion) -> bool {
        self.mark.as_ref().is_some_and(|mark| mark.occasion == occasion)
    }

    pub fn is_claimed_by(&self, run: u64) -> bool {
        self.mark.as_ref().is_some_and(|mark| mark.run == run)
    }

    /// The nodes that say who works on it, with their values.
    pub fn workers(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let all = [(RUNNER, &self.runner), (TAKER, &self.taker), (LASTING_TAKER, &self.lasting_taker)];
        all.into_iter().filter_map(|(child, id)| Some((child, id.as_deref()?)))
    }

    pub fn is_busy(&self) -> bool {
        self.workers().next().is_some()
    }

    /// Deletes those nodes, unless it has been claimed again meanwhile.
    pub fn clearing(&self) -> Vec<Change> {
        let deletions = self.workers().map(|(child, _)| Change::Delete(self.path(child), None));
        [Change::Check(item_path(self.number), Some(self.version))].into_iter().chain(deletions).collect()
    }
}

impl Nodes {
    pub(super) fn items(&self) -> Result<Vec<Item>> {
        self.items_among(&self.numbers(ITEMS)?)
    }

    pub(super) fn item(&self, number: u32) -> Result<Option<Item>> {
        Ok(self.items_among(&[number])?.pop())
    }

    pub(super) fn items_among(&self, numbers: &[u32]) -> Result<Vec<Item>> {
        // The version is read first, so a change that depends on it fails if the rest has moved on.
        let read = async |number: &u32| {
            let path = item_path(*number);
            let Some(Node { text, stat }) = self.fetch(&path).await? else { return Ok(None) };
            let (version, marked_in, mark) = (stat.version, stat.mzxid, Mark::read(&text));
            let mut item = Item { number: *number, version, marked_in, mark, ..Item::default() };
            for child in self.list(&path).await? {
                let value = self.fetch(&format!("{path}/{child}")).await?.map(|node| node.text);
                match child.as_str() {
                    OWNER => item.owner = value,
                    RUNNER => item.runner = value,
                    TAKER => item.taker = value,
                    LASTING_TAKER => item.lasting_taker = value,
                    MISFIRE => item.has_misfired = true,
                    SWITCHED_OFF => item.is_disabled = true,
                    _ => {}
                }
            }
            Ok(Some(item))
        };
        Ok(self.read_each(numbers, read)?.into_iter().flatten().collect())
    }

    /// Takes the item out of the queue for failover, if this run's claim is what waits there.
    pub(super) fn unqueueing(&self, item: u32, run: u64) -> Result<Option<Change>> {
        let queued = self.text(&orphan_path(item))?.and_then(|text| Mark::read(&text));
        Ok(queued.filter(|mark| mark.run == run).map(|_| Change::Delete(orphan_path(item), None)))
    }
}
