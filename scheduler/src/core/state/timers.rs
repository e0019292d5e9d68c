//! Timers ordered by time, at most one for each key.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone)]
pub(in crate::core) struct Timers<K, T> {
    by_time: BTreeSet<(T, K)>,
    by_key: BTreeMap<K, T>,
}

impl<K, T> Default for Timers<K, T> {
    fn default() -> Self {
        Self { by_time: BTreeSet::new(), by_key: BTreeMap::new() }
    }
}

impl<K: Copy + Ord, T: Copy + Ord> Timers<K, T> {
    pub fn set(&mut self, key: K, due: T) {
        self.cancel(key);
        self.by_key.insert(key, due);
        self.by_time.insert((due, key));
    }

    pub fn cancel(&mut self, key: K) {
        if let Some(due) = self.by_key.remove(&key) {
            self.by_time.remove(&(due, key));
        }
    }

    pub fn due(&self, key: K) -> Option<T> {
        self.by_key.get(&key).copied()
    }

    pub fn earliest(&self) -> Option<T> {
        self.by_time.first().map(|(due, _)| *due)
    }

    #[cfg(test)]
    pub fn count_due(&self, now: T) -> usize {
        self.by_time.iter().take_while(|(due, _)| *due <= now).count()
    }

    /// The earliest first.
    pub fn due_by(&self, time: T) -> impl Iterator<Item = K> {
        self.by_time.iter().take_while(move |(due, _)| *due <= time).map(|(_, key)| *key)
    }

    pub fn pop_due(&mut self, now: T) -> Option<(K, T)> {
        let (due, key) = *self.by_time.first().filter(|(due, _)| *due <= now)?;
        self.cancel(key);
        Some((key, due))
    }
}
