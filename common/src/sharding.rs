//! ElasticJob's ways of dealing a job's items out to its machines.

use crate::proto::ShardingStrategy;

impl ShardingStrategy {
    /// The owner of an item, as an index into `machines` machines in descending order of their names.
    pub fn owner(self, job_name: &str, item: u32, item_count: u32, machines: usize) -> usize {
        let (item, block) = (item as usize, item_count as usize / machines);
        let average = if item < block * machines { item / block } else { item - block * machines };
        let hash = java_hash(job_name);
        match self {
            Self::Odevity if hash % 2 == 0 => machines - 1 - average,
            Self::AvgAllocation | Self::Odevity => average,
            Self::RoundRobin => (average + hash.unsigned_abs() as usize) % machines,
        }
    }
}

fn java_hash(text: &str) -> i32 {
    text.encode_utf16().fold(0, |hash: i32, unit| hash.wrapping_mul(31).wrapping_add(unit.into()))
}

#[cfg(test)]
mod tests {
    use super::ShardingStrategy::{AvgAllocation, Odevity, RoundRobin};

    #[test]
    fn three_machines_get_the_items_that_elasticjob_gives_them() {
        for (strategy, job, owners) in [
            (AvgAllocation, "sync", "AABBCCAB"),
            (AvgAllocation, "sync", "AAABBBCCCA"),
            (AvgAllocation, "sync", "AB"),
            (Odevity, "sync", "AB"),
            (Odevity, "report", "CB"),
            (RoundRobin, "sync", "BCAB"),
            (RoundRobin, "report", "CABC"),
            (RoundRobin, "cleanup", "ABCA"),
        ] {
            let count = owners.len() as u32;
            let dealt: String =
                (0..count).map(|item| ['A', 'B', 'C'][strategy.owner(job, item, count, 3)]).collect();
            assert_eq!(dealt, owners, "{strategy:?} of {job}");
        }
    }
}
