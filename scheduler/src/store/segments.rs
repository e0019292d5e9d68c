//! The bookkeeping of a store that is a log of immutable segments. It does no I/O.
//!
//! A commit appends segments. When the log has grown loose, the same commit also copies what is still
//! needed from the loosest segments and deletes them, so no commit ever pays for the whole state.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use belfry_common::proto::{ZkChange, ZkSegment};

/// A segment is closed once it holds this much, and a commit copies about as much at most.
const SEGMENT_BYTES: usize = 256 << 10;
const MAX_CLEANED_AT_ONCE: usize = 128;
/// What a node costs beyond its content, so that small segments look loose and are merged.
const NODE_COST: usize = 4096;

#[derive(Default)]
pub(super) struct SegmentLog {
    entries: HashMap<Arc<str>, Entry>,
    segments: BTreeMap<u64, Segment>,
    needed_bytes: usize,
    stored_bytes: usize,
    /// The segments below this number are cleaned first, however dense they are.
    purged_below: u64,
}

/// The newest change to a key.
struct Entry {
    value: Option<Vec<u8>>,
    segment: u64,
    /// How many segments name the key.
    copies: u32,
}

#[derive(Default)]
struct Segment {
    keys: Vec<Arc<str>>,
    needed_bytes: usize,
    stored_bytes: usize,
}

#[derive(Default)]
pub(super) struct Append {
    /// To be numbered from the number that was given.
    pub added: Vec<ZkSegment>,
    pub removed: Vec<u64>,
}

impl Entry {
    /// A deletion is needed only while it hides an older value.
    fn needed_bytes(&self, key: &str) -> usize {
        if self.value.is_some() || self.copies > 1 { size_of_change(key, self.value.as_deref()) } else { 0 }
    }
}

impl SegmentLog {
    pub fn records(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.entries.iter().filter_map(|(key, entry)| Some((&**key, entry.value.as_deref()?)))
    }

    pub fn needed_bytes(&self) -> usize {
        self.needed_bytes
    }

    /// Has the next commits replace every segment below this number. Returns whether any is left.
    pub fn purge_below(&mut self, number: u64) -> bool {
        self.purged_below = number;
        self.segments.range(..number).next().is_some()
    }

    /// Takes in a segment that is newer than all before it.
    pub fn replay(&mut self, number: u64, segment: ZkSegment) {
        self.segments.insert(number, Segment::default());
        for ZkChange { key, value } in segment.changes {
            let size = size_of_change(&key, value.as_deref());
            let (key, copies) =
                self.take(&key).map_or_else(|| (key.into(), 0), |(key, entry)| (key, entry.copies));
            let segment = self.segments.get_mut(&number).expect("inserted above");
            segment.keys.push(Arc::clone(&key));
            segment.stored_bytes += size;
            self.stored_bytes += size;
            self.put(key, Entry { value, segment: number, copies: copies + 1 });
        }
    }

    /// Plans a commit, and from then on takes it as done.
    pub fn append(&mut self, first_number: u64, mut changes: BTreeMap<String, Option<Vec<u8>>>) -> Append {
        let mut append = Append { removed: self.loosest(), ..Append::default() };
        self.remove_segments(&append.removed, &mut changes);
        let mut space = 0;
        for (key, value) in changes {
            if value.is_none() && !self.entries.contains_key(key.as_str()) {
                continue;
            }
            let size = size_of_change(&key, value.as_deref());
            if size > space {
                append.added.push(ZkSegment::default());
                space = SEGMENT_BYTES;
            }
            space = space.saturating_sub(size);
            append.added.last_mut().expect("pushed above").changes.push(ZkChange { key, value });
        }
        for (number, segment) in (first_number..).zip(&append.added) {
            self.replay(number, segment.clone());
        }
        append
    }

    /// Adds what only these segments hold to `changes`, unless the key is being changed anyway.
    fn remove_segments(&mut self, numbers: &[u64], changes: &mut BTreeMap<String, Option<Vec<u8>>>) {
        for number in numbers {
            for key in std::mem::take(&mut self.segments.get_mut(number).expect("it was chosen").keys) {
                let (key, mut entry) = self.take(&key).expect("a segment's keys have entries");
                if entry.segment == *number {
                    changes.entry(key.to_string()).or_insert_with(|| entry.value.clone());
                }
                entry.copies -= 1;
                if entry.copies > 0 {
                    self.put(key, entry);
                }
            }
        }
        for number in numbers {
            self.stored_bytes -= self.segments.remove(number).expect("it was chosen").stored_bytes;
        }
    }

    /// None while the log is at most twice its records' size, in a few segments for each full one.
    fn loosest(&self) -> Vec<u64> {
        let too_large = self.stored_bytes > 2 * self.needed_bytes + 4 * SEGMENT_BYTES;
        let too_many = self.segments.len() > MAX_CLEANED_AT_ONCE + 4 * self.needed_bytes / SEGMENT_BYTES;
        let is_purging = self.segments.range(..self.purged_below).next().is_some();
        if !too_large && !too_many && !is_purging {
            return Vec::new();
        }
        let density = |segment: &Segment| segment.needed_bytes * 1024 / (segment.stored_bytes + NODE_COST);
        let mut ranked: Vec<_> = self
            .segments
            .range(..if is_purging { self.purged_below } else { u64::MAX })
            .map(|(number, segment)| (density(segment), *number))
            .collect();
        ranked.sort_unstable();
        let mut copied = 0;
        let within_budget = |number: &u64| {
            let had_capacity = copied < SEGMENT_BYTES;
            copied += self.segments[number].needed_bytes;
            had_capacity
        };
        ranked
            .into_iter()
            .map(|(_, number)| number)
            .take(MAX_CLEANED_AT_ONCE)
            .take_while(within_budget)
            .collect()
    }

    fn take(&mut self, key: &str) -> Option<(Arc<str>, Entry)> {
        let (key, entry) = self.entries.remove_entry(key)?;
        let size = entry.needed_bytes(&key);
        self.needed_bytes -= size;
        // Its segment is gone if the entry is being copied.
        if let Some(segment) = self.segments.get_mut(&entry.segment) {
            segment.needed_bytes -= size;
        }
        Some((key, entry))
    }

    fn put(&mut self, key: Arc<str>, entry: Entry) {
        let size = entry.needed_bytes(&key);
        self.needed_bytes += size;
        self.segments.get_mut(&entry.segment).expect("an entry's segment is stored").needed_bytes += size;
        self.entries.insert(key, entry);
    }
}

fn size_of_change(key: &str, value: Option<&[u8]>) -> usize {
    8 + key.len() + value.map_or(0, <[u8]>::len)
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    fn reload(stored: &BTreeMap<u64, ZkSegment>) -> SegmentLog {
        let mut log = SegmentLog::default();
        for (number, segment) in stored.iter() {
            log.replay(*number, segment.clone());
        }
        log
    }

    #[test]
    fn the_segments_always_give_the_records_back_and_stay_near_their_size() {
        for (seed, keys, largest) in
            [(0, 20, 50), (1, 3000, 400), (2, 200, 30_000), (3, 100_000, 100), (4, 8, 600_000)]
        {
            let mut rng = StdRng::seed_from_u64(seed);
            let (mut log, mut stored, mut next) = (SegmentLog::default(), BTreeMap::new(), 0);
            let mut expected = BTreeMap::new();
            for round in 1..=2000 {
                // In the second half most changes are deletions, so the log must shrink too.
                let keep = if round < 1000 { 0.8 } else { 0.1 };
                let changes: BTreeMap<_, _> = (0..rng.random_range(1..8))
                    .map(|_| {
                        (
                            format!("key{}", rng.random_range(0..keys)),
                            rng.random_bool(keep).then(|| vec![round as u8; rng.random_range(0..largest)]),
                        )
                    })
                    .collect();
                expected.extend(changes.clone());
                let Append { added, removed } = log.append(next, changes);
                for number in removed.iter() {
                    stored.remove(number).unwrap();
                }
                for segment in added {
                    stored.insert(next, segment);
                    next += 1;
                }
                if round % 100 == 0 {
                    let reloaded = reload(&stored);
                    let records =
                        expected.iter().filter_map(|(key, value)| Some((key.as_str(), value.as_deref()?)));
                    assert!(
                        reloaded.records().collect::<BTreeMap<_, _>>() == records.collect(),
                        "seed {seed}, round {round}"
                    );
                    assert_eq!(
                        (reloaded.needed_bytes, reloaded.entries.len()),
                        (log.needed_bytes, log.entries.len())
                    );
                    let size: usize = stored.values().map(Message::encoded_len).sum();
                    assert!(
                        size <= 2 * log.needed_bytes + (2 << 20) + 14 * largest,
                        "seed {seed}: {size} bytes"
                    );
                    assert!(
                        stored.len() <= 140 + log.needed_bytes / 60_000,
                        "seed {seed}: {} segments",
                        stored.len()
                    );
                    log = if rng.random() { reloaded } else { log };
                }
            }
        }
    }
}
