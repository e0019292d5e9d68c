//! What the registry holds about an item.

use belfry_common::time::{MINUTE_MS, UnixMillis, now_millis};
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

/// An item's latest lock. It is the value of `sharding/N`, which ElasticJob leaves empty and never reads.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Mark {
    #[serde(flatten)]
    pub occasion: Occasion,
    pub run: u64,
    pub attempt: u32,
    /// The one that began the first attempt.
    pub instance: String,
    #[serde(default)]
    pub latest: Latest,
}

/// The latest scheduled time and trigger for which an item has been locked. Instances may be several
/// firings apart, and one that is behind must not take the item back in time.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Latest {
    time: Option<UnixMillis>,
    trigger: Option<i64>,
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

    /// Whether it has been locked for this occasion, or for a later one of its kind.
    pub fn has_had(&self, occasion: Occasion) -> bool {
        let Some(Mark { occasion: last, latest, .. }) = &self.mark else { return false };
        // What a wrong clock or another ensemble wrote must not silence the job.
        let is_passed = match occasion.trigger {
            None => latest
                .time
                .is_some_and(|time| (occasion.scheduled_at..now_millis() + MINUTE_MS).contains(&time)),
            Some(own) => latest.trigger.is_some_and(|trigger| (own..self.marked_in).contains(&trigger)),
        };
        is_passed || *last == occasion
    }

    /// Writes a lock's mark, unless the item has changed since it was read.
    pub fn marking(&self, mark: &Mark) -> Change {
        let mut latest = self.mark.as_ref().map(|earlier| earlier.latest).unwrap_or_default();
        match mark.occasion.trigger {
            _ if mark.attempt > 1 => {}
            None => latest.time = Some(mark.occasion.scheduled_at),
            trigger => latest.trigger = trigger,
        }
        Change::Set(item_path(self.number), as_json(&Mark { latest, ..mark.clone() }), Some(self.version))
    }

    pub fn is_locked_by(&self, run: u64) -> bool {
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

    /// Deletes those nodes, unless it has been locked again meanwhile.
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

    /// Takes the item out of the queue for failover, if this run's lock is what waits there.
    pub(super) fn unqueueing(&self, item: u32, run: u64) -> Result<Option<Change>> {
        let queued = self.text(&orphan_path(item))?.and_then(|text| Mark::read(&text));
        Ok(queued.filter(|mark| mark.run == run).map(|_| Change::Delete(orphan_path(item), None)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn locked_for(occasions: &[(Occasion, u32)]) -> Item {
        occasions.iter().fold(Item::default(), |item, &(occasion, attempt)| {
            let Change::Set(_, text, _) = item.marking(&Mark { occasion, attempt, ..Mark::default() }) else {
                panic!()
            };
            Item { mark: Mark::read(&text), marked_in: 100, ..item }
        })
    }

    #[test]
    fn an_item_never_goes_back_in_time_unless_its_mark_cannot_be_true() {
        let time = |scheduled_at| Occasion { scheduled_at, trigger: None };
        let trigger = |id| Occasion { scheduled_at: 0, trigger: Some(id) };
        let item = locked_for(&[(time(25), 1), (trigger(7), 1), (time(15), 2)]);
        assert_eq!([20, 25, 30].map(|at| item.has_had(time(at))), [true, true, false]);
        assert_eq!([6, 7, 8].map(|id| item.has_had(trigger(id))), [true, true, false]);
        let odd = locked_for(&[(time(now_millis() + 2 * MINUTE_MS), 1), (trigger(999), 1)]);
        assert_eq!([time(now_millis()), trigger(8)].map(|occasion| odd.has_had(occasion)), [false, false]);
    }
}
