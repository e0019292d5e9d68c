//! Sealing secrets on their way into a store, so that the core has only plain values and the store only sealed ones.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, ensure};
use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::hkdf::{HKDF_SHA256, Salt};
use belfry_common::proto::{IdentityRecord, Record, record::Kind};

use super::{Store, Unusable};
use crate::core::{Key, Write};

const LEAST_KEY_BYTES: usize = 32;
const MAX_KEY_BYTES: u64 = 64 << 10;
/// Sets these keys apart from any other that is derived from the same file.
const PURPOSE: &[u8] = b"belfry secrets 1";

/// The first seals, and any opens.
#[derive(Clone, Default)]
pub struct SecretKeys(Arc<[LessSafeKey]>);

impl SecretKeys {
    pub fn read(files: &[PathBuf]) -> anyhow::Result<Self> {
        let read = |path: &PathBuf| {
            let file =
                std::fs::File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
            let mut material = Vec::new();
            std::io::Read::read_to_end(&mut std::io::Read::take(file, MAX_KEY_BYTES + 1), &mut material)?;
            let (shown, length) = (path.display(), material.len());
            ensure!(
                length >= LEAST_KEY_BYTES,
                "{shown} has {length} bytes, and a key needs 32; make one with `openssl rand -hex 32`"
            );
            // Random bytes may happen to end in a few that look like white space.
            ensure!(
                material.trim_ascii().len() >= LEAST_KEY_BYTES - 4,
                "{shown} is mostly white space, and a key needs 32 bytes"
            );
            ensure!(length as u64 <= MAX_KEY_BYTES, "{shown} is over the limit of 64 KiB for a key");
            // An editor or a secret manager may add or drop a line break at the end.
            let derived = Salt::new(HKDF_SHA256, &[]).extract(material.trim_ascii_end());
            Ok(LessSafeKey::new(UnboundKey::from(derived.expand(&[PURPOSE], &AES_256_GCM)?)))
        };
        files.iter().map(read).collect::<anyhow::Result<_>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns whether it has: the record is a secret in the clear, and there is a key.
    pub fn seal(&self, record: &mut Record) -> bool {
        let (Some(Kind::Secret(secret) | Kind::EarlierSecret(secret)), Some(key)) =
            (&mut record.kind, self.0.first())
        else {
            return false;
        };
        if !secret.sealed.is_empty() {
            return false;
        }
        let (nonce, mut text) =
            (rand::random::<[u8; NONCE_LEN]>(), std::mem::take(&mut secret.value).into_bytes());
        key.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(&secret.name), &mut text)
            .expect("a secret is far below the cipher's limit");
        secret.sealed = [&nonce[..], &text].concat();
        true
    }

    /// Leaves any other record as it is.
    pub fn open(&self, record: &mut Record) -> anyhow::Result<()> {
        let Some(Kind::Secret(secret) | Kind::EarlierSecret(secret)) = &mut record.kind else {
            return Ok(());
        };
        if secret.sealed.is_empty() {
            return Ok(());
        }
        let open = |key: &LessSafeKey| {
            let (nonce, text) = secret.sealed.split_first_chunk()?;
            let mut text = text.to_vec();
            let plain = key
                .open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(&secret.name), &mut text)
                .ok()?;
            String::from_utf8(plain.to_vec()).ok()
        };
        let problem = if self.is_empty() { "it is not set" } else { "it names no key that opens it" };
        secret.value = self.0.iter().find_map(open).ok_or_else(|| {
            Unusable(format!(
                "secrets_key_file: the secret '{}' is sealed, and {problem}; give the key that sealed it. No secret has been changed",
                secret.name
            ))
        })?;
        secret.sealed.clear();
        Ok(())
    }
}

pub struct SealedStore {
    store: Box<dyn Store>,
    keys: SecretKeys,
    /// Sealed copies of the secrets that the last load found in the clear. The next commit stores them.
    to_migrate: Vec<Write>,
}

impl SealedStore {
    pub fn new(store: Box<dyn Store>, keys: SecretKeys) -> Self {
        Self { store, keys, to_migrate: Vec::new() }
    }

    fn sealed(&self, write: &Write) -> Write {
        match (&write.key, write.value.as_ref()) {
            (Key::Secret(_) | Key::EarlierSecret(..), Some(_)) => {
                let mut record = write.record().expect("it has a value");
                self.keys.seal(&mut record);
                Write::of(write.key.clone(), Some(&record))
            }
            (key, value) => Write { key: key.clone(), value: value.cloned() },
        }
    }
}

impl Store for SealedStore {
    fn begin_epoch(&mut self, wall_micros: u64) -> anyhow::Result<u64> {
        self.store.begin_epoch(wall_micros)
    }

    fn load_each(&mut self, take: &mut dyn FnMut(Record) -> anyhow::Result<()>) -> anyhow::Result<()> {
        self.to_migrate.clear();
        self.store.load_each(&mut |mut record| {
            if matches!(record.kind, Some(Kind::Secret(_) | Kind::EarlierSecret(_))) {
                let (key, mut sealed) = (Key::of(&record).expect("a secret has a key"), record.clone());
                if self.keys.seal(&mut sealed) {
                    self.to_migrate.push(Write::of(key, Some(&sealed)));
                }
                self.keys.open(&mut record)?;
            }
            take(record)
        })
    }

    fn commit(&mut self, epoch: u64, writes: &[Write]) -> anyhow::Result<()> {
        if !self.to_migrate.is_empty() {
            self.store.commit(epoch, &self.to_migrate)?;
            tracing::info!("sealed {} secrets that were stored in the clear", self.to_migrate.len());
            self.to_migrate.clear();
            self.store.purge(epoch)?;
        }
        if self.keys.is_empty()
            || !writes.iter().any(|write| matches!(write.key, Key::Secret(_) | Key::EarlierSecret(..)))
        {
            return self.store.commit(epoch, writes);
        }
        self.store.commit(epoch, &Vec::from_iter(writes.iter().map(|write| self.sealed(write))))?;
        // While the key is being changed, what the old one sealed must not stay behind.
        if self.keys.0.len() > 1 { self.store.purge(epoch) } else { Ok(()) }
    }

    fn identity(&mut self) -> anyhow::Result<Option<IdentityRecord>> {
        self.store.identity()
    }

    fn bytes(&self) -> usize {
        self.store.bytes()
    }

    fn release(&mut self) {
        self.to_migrate.clear();
        self.store.release();
    }
}

#[cfg(test)]
mod tests {
    use belfry_common::proto::SecretRecord;

    use super::*;

    fn keys(materials: &[&str]) -> SecretKeys {
        let folder = tempfile::tempdir().unwrap();
        let write = |(index, material): (usize, &&str)| {
            let path = folder.path().join(index.to_string());
            std::fs::write(&path, material).map(|()| path).unwrap()
        };
        SecretKeys::read(&Vec::from_iter(materials.iter().enumerate().map(write))).unwrap()
    }

    #[test]
    fn a_secret_opens_only_with_its_key_and_under_its_name() {
        let (old, new) = ("o".repeat(32), "n".repeat(32));
        let secret = SecretRecord { name: "db".into(), value: "hunter2".into(), ..Default::default() };
        let plain = Record { kind: Some(Kind::Secret(secret)) };
        let mut sealed = plain.clone();
        assert!(keys(&[&old]).seal(&mut sealed));
        assert!(
            keys(&[]).open(&mut sealed.clone()).is_err() && keys(&[&new]).open(&mut sealed.clone()).is_err()
        );
        let Some(Kind::Secret(secret)) = sealed.kind.clone() else { panic!("it is a secret") };
        let mut renamed =
            Record { kind: Some(Kind::Secret(SecretRecord { name: "other".into(), ..secret })) };
        assert!(keys(&[&old]).open(&mut renamed).is_err());
        keys(&[&new, &format!("{old}\r\n")]).open(&mut sealed).unwrap();
        assert_eq!(sealed, plain);
    }
}
