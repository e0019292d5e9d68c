//! A map of stored records. Anyone may read it as a map, and each way to change it marks the record.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::marker::PhantomData;
use std::ops::Deref;

use foldhash::HashMap;

use crate::core::{Key, Tx};

/// A value that is one record in the store.
pub(in crate::core) trait Stored {
    type Id: Clone;

    fn key(id: Self::Id) -> Key;
}

pub(in crate::core) struct Table<V: Stored, M = BTreeMap<<V as Stored>::Id, V>> {
    records: M,
    value: PhantomData<V>,
}

/// For records that are looked up often, and never listed in order.
pub(in crate::core) type HashTable<V> = Table<V, HashMap<<V as Stored>::Id, V>>;

impl<V: Stored, M: Map<V::Id, V>> Table<V, M> {
    pub fn insert(&mut self, tx: &mut Tx, id: V::Id, value: V) -> Option<V> {
        tx.mark(V::key(id.clone()));
        self.records.insert(id, value)
    }

    pub fn remove(&mut self, tx: &mut Tx, id: V::Id) -> Option<V> {
        let value = self.records.remove(&id)?;
        tx.mark(V::key(id));
        Some(value)
    }

    pub fn edit(&mut self, tx: &mut Tx, id: V::Id) -> &mut V {
        tx.mark(V::key(id.clone()));
        self.records.get_mut(&id).expect("the record exists")
    }

    /// For a record that another container goes on to keep under the same key, as it is.
    pub fn hand_over(&mut self, id: V::Id) -> Option<V> {
        self.records.remove(&id)
    }
}

impl<V: Stored, M> Deref for Table<V, M> {
    type Target = M;

    fn deref(&self) -> &M {
        &self.records
    }
}

impl<V: Stored, M: Clone> Clone for Table<V, M> {
    fn clone(&self) -> Self {
        Self { records: self.records.clone(), value: PhantomData }
    }
}

impl<V: Stored, M: Default> Default for Table<V, M> {
    fn default() -> Self {
        Self { records: M::default(), value: PhantomData }
    }
}

pub(in crate::core) trait Map<K, V> {
    fn insert(&mut self, key: K, value: V) -> Option<V>;
    fn remove(&mut self, key: &K) -> Option<V>;
    fn get_mut(&mut self, key: &K) -> Option<&mut V>;
}

macro_rules! impl_map {
    ($map:ident, $($bound:tt)+) => {
        impl<K: $($bound)+, V> Map<K, V> for $map<K, V> {
            fn insert(&mut self, key: K, value: V) -> Option<V> {
                $map::insert(self, key, value)
            }

            fn remove(&mut self, key: &K) -> Option<V> {
                $map::remove(self, key)
            }

            fn get_mut(&mut self, key: &K) -> Option<&mut V> {
                $map::get_mut(self, key)
            }
        }
    };
}

impl_map!(BTreeMap, Ord);
impl_map!(HashMap, Hash + Eq);
