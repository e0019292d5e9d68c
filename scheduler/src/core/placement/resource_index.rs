//! Things in the order of their CPU, among which those with enough CPU and memory are found quickly.
//!
//! A sorted list in blocks. Each block knows its most memory, so a search passes over most unread.

use std::cmp::Reverse;

use belfry_common::resources::Resources;

const MAX_BLOCK: usize = 48;

/// Among equals the lowest id is last, and so is found first from the top.
type Item<Id> = (Resources, Reverse<Id>);

#[derive(Clone)]
pub(in crate::core) struct ResourceIndex<Id> {
    blocks: Vec<Block<Id>>,
}

#[derive(Clone)]
struct Block<Id> {
    last: Item<Id>,
    most_memory_mb: u64,
    items: Vec<Item<Id>>,
}

impl<Id> Default for ResourceIndex<Id> {
    fn default() -> Self {
        Self { blocks: Vec::new() }
    }
}

impl<Id: Copy + Ord> Block<Id> {
    fn of(items: Vec<Item<Id>>) -> Self {
        Self { last: *items.last().expect("no block is empty"), most_memory_mb: most_memory(&items), items }
    }
}

impl<Id: Copy + Ord> ResourceIndex<Id> {
    pub fn insert(&mut self, amount: Resources, id: Id) {
        let item = (amount, Reverse(id));
        let Some(last) = self.blocks.len().checked_sub(1) else {
            return self.blocks.push(Block::of(vec![item]));
        };
        let index = self.block_of(item).min(last);
        let block = &mut self.blocks[index];
        block.items.insert(block.items.partition_point(|other| *other < item), item);
        block.last = block.last.max(item);
        block.most_memory_mb = block.most_memory_mb.max(amount.memory_mb);
        if block.items.len() > MAX_BLOCK {
            let upper = Block::of(block.items.split_off(MAX_BLOCK / 2));
            *block = Block::of(std::mem::take(&mut block.items));
            self.blocks.insert(index + 1, upper);
        }
    }

    pub fn remove(&mut self, amount: Resources, id: Id) {
        let index = self.block_of((amount, Reverse(id)));
        let block = &mut self.blocks[index];
        block.items.remove(block.items.binary_search(&(amount, Reverse(id))).expect("it was inserted"));
        let Some(last) = block.items.last() else {
            self.blocks.remove(index);
            return;
        };
        block.last = *last;
        if amount.memory_mb == block.most_memory_mb {
            block.most_memory_mb = most_memory(&block.items);
        }
        let length = block.items.len();
        if self.blocks.get(index + 1).is_some_and(|next| length + next.items.len() <= MAX_BLOCK / 2) {
            let next = self.blocks.remove(index + 1);
            self.blocks[index] = Block::of([&self.blocks[index].items[..], &next.items].concat());
        }
    }

    /// Those with at least this much of both, the least CPU first.
    pub fn covering(&self, need: Resources) -> impl DoubleEndedIterator<Item = Id> {
        let first = self.blocks.partition_point(|block| block.last.0.cpu_milli < need.cpu_milli);
        let blocks = self.blocks[first..].iter().filter(move |block| block.most_memory_mb >= need.memory_mb);
        blocks
            .flat_map(|block| &block.items)
            .filter(move |(amount, _)| amount.covers(need))
            .map(|(_, Reverse(id))| *id)
    }

    #[cfg(test)]
    pub fn entries(&self) -> std::collections::BTreeSet<(Resources, Id)> {
        self.blocks
            .iter()
            .flat_map(|block| &block.items)
            .map(|(amount, Reverse(id))| (*amount, *id))
            .collect()
    }

    fn block_of(&self, item: Item<Id>) -> usize {
        self.blocks.partition_point(|block| block.last < item)
    }
}

fn most_memory<Id>(items: &[Item<Id>]) -> u64 {
    items.iter().map(|(amount, _)| amount.memory_mb).max().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn it_finds_what_a_plain_search_finds() {
        let mut random = StdRng::seed_from_u64(1);
        let (mut resource_index, mut plain) = (ResourceIndex::default(), BTreeSet::new());
        for id in 0..6000 {
            let [amount, need] = [(); 2].map(|()| Resources {
                cpu_milli: random.random_range(0..30),
                memory_mb: random.random_range(0..300),
            });
            // It grows, and then shrinks to nothing.
            if plain.is_empty() || random.random_ratio(if id < 2500 { 3 } else { 1 }, 4) {
                resource_index.insert(amount, id);
                plain.insert((amount, Reverse(id)));
            } else {
                let item = *plain.iter().nth(random.random_range(0..plain.len())).unwrap();
                plain.remove(&item);
                resource_index.remove(item.0, item.1.0);
            }
            let expected = plain.iter().filter(|(amount, _)| amount.covers(need)).map(|(_, Reverse(id))| *id);
            assert!(resource_index.covering(need).rev().eq(expected.rev()), "at {id}");
        }
    }
}
