//! The newest entries of the audit trail. Each is stored in the commit of the change that it tells of.

use std::collections::BTreeMap;

use belfry_common::proto::AuditRecord;
use prost::Message;

use super::{Core, Effect, Key};

const MAX_ENTRIES: usize = 20_000;
const MAX_BYTES: usize = 8 << 20;

#[derive(Default)]
pub(super) struct AuditTrail {
    pub entries: BTreeMap<u64, AuditRecord>,
    bytes: usize,
}

impl AuditTrail {
    pub fn add(&mut self, entry: AuditRecord) {
        self.bytes += entry.encoded_len();
        self.entries.insert(entry.id, entry);
    }

    fn shed_one(&mut self) -> Option<u64> {
        let is_over = self.entries.len() > MAX_ENTRIES || self.bytes > MAX_BYTES;
        let (id, oldest) = is_over.then(|| self.entries.pop_first())??;
        self.bytes -= oldest.encoded_len();
        Some(id)
    }
}

impl Core {
    /// Gives it its id and its time.
    pub fn audit(&mut self, entry: AuditRecord) {
        let id = self.next_in_sequence();
        let entry = AuditRecord { id, at: self.now.wall(), ..entry };
        self.effects.push(Effect::Audited(entry.clone().into()));
        self.audit_trail.add(entry);
        self.changed.insert(Key::Audit(id));
        self.changed.extend(std::iter::from_fn(|| self.audit_trail.shed_one()).map(Key::Audit));
    }

    /// The newest first, from before this id.
    pub fn audit_before(&self, id: u64) -> impl Iterator<Item = &AuditRecord> {
        self.audit_trail.entries.range(..id).rev().map(|(_, entry)| entry)
    }
}
