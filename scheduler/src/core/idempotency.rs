//! The idempotency keys of the last 24 hours.

use std::collections::{BTreeMap, VecDeque};

use belfry_common::id::{JobUid, RunId};
use belfry_common::proto::IdempotencyRecord;
use belfry_common::time::UnixMillis;
use sha2::{Digest, Sha256};

use super::{Core, Key};

const LIFETIME_MS: i64 = 24 * 3_600_000;
/// Keeps the commit that deletes them small.
const EXPIRED_AT_ONCE: usize = 2000;

/// Of a job and a key.
pub type KeyDigest = [u8; 16];

#[derive(Clone, Copy)]
pub(super) struct FirstUse {
    pub run: RunId,
    pub fingerprint: u64,
}

#[derive(Default)]
pub(super) struct IdempotencyKeys {
    uses: BTreeMap<KeyDigest, (FirstUse, UnixMillis)>,
    oldest_first: VecDeque<KeyDigest>,
}

pub(super) fn digest(job: JobUid, key: &str) -> KeyDigest {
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

    /// To be followed by `finish_restoring`.
    pub fn restore(&mut self, record: &IdempotencyRecord) -> Option<()> {
        let first = FirstUse { run: RunId(record.run_id), fingerprint: record.fingerprint };
        self.uses.insert(record.digest[..].try_into().ok()?, (first, record.expires_at));
        Some(())
    }

    pub fn finish_restoring(&mut self) {
        let mut keys: Vec<_> = self.uses.iter().map(|(key, (_, expires_at))| (*expires_at, *key)).collect();
        keys.sort_unstable();
        self.oldest_first = keys.into_iter().map(|(_, key)| key).collect();
    }
}

impl Core {
    pub(super) fn remember_key(&mut self, key: KeyDigest, first: FirstUse) {
        self.idempotency_keys.uses.insert(key, (first, self.now.wall() + LIFETIME_MS));
        self.idempotency_keys.oldest_first.push_back(key);
        self.changed.insert(Key::Idempotency(key));
    }

    pub(super) fn expire_idempotency_keys(&mut self) {
        let keys = &mut self.idempotency_keys;
        for _ in 0..EXPIRED_AT_ONCE {
            if keys.next_expiry().is_none_or(|expiry| expiry > self.now.wall()) {
                return;
            }
            let key = keys.oldest_first.pop_front().expect("it has an expiry");
            keys.uses.remove(&key);
            self.changed.insert(Key::Idempotency(key));
        }
    }
}
