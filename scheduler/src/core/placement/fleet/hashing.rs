//! An order of all agents for each key, whose first few are found without reading the rest.
//!
//! An agent's name gives it one of 65,536 buckets. A key gives a first bucket and a stride, which visit every bucket once.
//! So an agent that comes or goes changes no other agent's place in any order.

use belfry_common::hash::stable_hash;
use foldhash::HashMap;

use super::AgentId;

#[derive(Clone, Default)]
pub(super) struct Buckets(HashMap<u16, Vec<AgentId>>);

#[derive(Clone, Copy)]
pub(in crate::core) struct HashOrder {
    key: u64,
    first: u16,
    stride: u16,
    /// Turns a distance from the first bucket into a number of strides.
    inverse: u16,
}

fn bucket_of(name: &str) -> u16 {
    stable_hash(0, name) as u16
}

impl HashOrder {
    pub fn of(key: u64) -> Self {
        let stride = (key >> 16) as u16 | 1;
        // Every odd number to the power of 2^14 is 1, modulo 2^16.
        Self { key, first: key as u16, stride, inverse: stride.wrapping_pow((1 << 14) - 1) }
    }

    /// The lowest comes first.
    pub fn rank(self, name: &str) -> (u16, u64) {
        (bucket_of(name).wrapping_sub(self.first).wrapping_mul(self.inverse), stable_hash(self.key, name))
    }
}

impl Buckets {
    pub fn add(&mut self, name: &str, id: AgentId) {
        self.0.entry(bucket_of(name)).or_default().push(id);
    }

    pub fn remove(&mut self, name: &str, id: AgentId) {
        self.0.entry(bucket_of(name)).or_default().retain(|other| *other != id);
    }

    /// The agents of each bucket that has any.
    pub fn in_order(&self, order: HashOrder) -> impl Iterator<Item = &[AgentId]> {
        let bucket = move |step: u16| order.first.wrapping_add(step.wrapping_mul(order.stride));
        (0..=u16::MAX).filter_map(move |step| self.0.get(&bucket(step))).map(Vec::as_slice)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_walk_follows_the_ranks_and_each_agent_comes_first_about_as_often() {
        let (names, mut buckets) = (Vec::from_iter((0..20).map(|n| format!("agent{n}"))), Buckets::default());
        for (id, name) in (0..).zip(&names) {
            buckets.add(name, AgentId(id));
        }
        let mut firsts = [0; 20];
        for key in 0..20_000 {
            let order = HashOrder::of(stable_hash(key, "job"));
            let rank = |id: &usize| order.rank(&names[*id]);
            firsts[(0..20).min_by_key(rank).unwrap()] += 1;
            if key < 5 {
                let walked = Vec::from_iter(buckets.in_order(order).flatten().map(|id| id.0 as usize));
                assert!(walked.len() == 20 && walked.is_sorted_by_key(rank), "{walked:?}");
            }
        }
        assert!(firsts.iter().all(|count| (850..1150).contains(count)), "{firsts:?}");
    }
}
