//! The idempotency keys of the last 24 hours.

use std::collections::VecDeque;

use belfry_common::id::{JobUid, RunId};
use belfry_common::proto::IdempotencyRecord;
use belfry_common::time::UnixMillis;
use sha2::{Digest, Sha256};

use crate::core::{Core, Key, Stored, Table};

const LIFETIME_MS: i64 = 24 * 3_600_000;
/// Keeps the commit that deletes them small.
const EXPIRED_AT_ONCE: usize = 2000;

/// Of a job and a key.
pub type KeyDigest = [u8; 16];

#[derive(Clone, Copy)]
pub(in crate::core) struct FirstUse {
    pub run: RunId,
    pub fingerprint: u64,
}

#[derive(Default)]
pub(in crate::core) struct IdempotencyKeys {
    uses: Table<(FirstUse, UnixMillis)>,
    oldest_first: VecDeque<KeyDigest>,
}

/// With when it expires.
impl Stored for (FirstUse, UnixMillis) {
    type Id = KeyDigest;

    fn key(digest: KeyDigest) -> Key {
        Key::Idempotency(digest)
    }
}

pub(in crate::core) fn digest(job: JobUid, key: &str) -> KeyDigest {
    let digest = Sha256::new().chain_update(job.0.to_be_bytes()).chain_update(key).finalize();
    digest[..16].try_into().expect("a digest is longer")
}

impl IdempotencyKeys {
    pub fn len(&self) -> usize {
        self.uses.len()
    }

    pub fn first_use(&self, key: &KeyDigest) -> Option<FirstUse> {
        self.uses.get(key).map(|(first, _)| *first)
    }

    pub fn next_expiry(&self) -> Option<UnixMillis> {
        Some(self.uses[self.oldest_first.front()?].1)
    }

    pub fn record(&self, key: &KeyDigest) -> Option<IdempotencyRecord> {
        let (FirstUse { run, fingerprint }, expires_at) = *self.uses.get(key)?;
        Some(IdempotencyRecord { digest: key.to_vec(), fingerprint, run_id: run.0, expires_at })
    }
}

impl Core {
    /// To be followed by `order_idempotency_keys`.
    pub(in crate::core) fn restore_idempotency_key(&mut self, record: &IdempotencyRecord) -> Option<()> {
        let first = FirstUse { run: RunId(record.run_id), fingerprint: record.fingerprint };
        self.triggers.idempotency_keys.uses.insert(
            &mut self.tx,
            record.digest[..].try_into().ok()?,
            (first, record.expires_at),
        );
        Some(())
    }

    pub(in crate::core) fn order_idempotency_keys(&mut self) {
        let keys = &mut self.triggers.idempotency_keys;
        let mut by_expiry: Vec<_> =
            keys.uses.iter().map(|(key, (_, expires_at))| (*expires_at, *key)).collect();
        by_expiry.sort_unstable();
        keys.oldest_first = by_expiry.into_iter().map(|(_, key)| key).collect();
    }
    pub(in crate::core) fn remember_key(&mut self, key: KeyDigest, first: FirstUse) {
        let expires_at = self.tx.wall() + LIFETIME_MS;
        self.triggers.idempotency_keys.uses.insert(&mut self.tx, key, (first, expires_at));
        self.triggers.idempotency_keys.oldest_first.push_back(key);
    }

    pub(in crate::core) fn expire_idempotency_keys(&mut self) {
        let keys = &mut self.triggers.idempotency_keys;
        for _ in 0..EXPIRED_AT_ONCE {
            if keys.next_expiry().is_none_or(|expiry| expiry > self.tx.wall()) {
                return;
            }
            let key = keys.oldest_first.pop_front().expect("it has an expiry");
            keys.uses.remove(&mut self.tx, key);
        }
    }
}
