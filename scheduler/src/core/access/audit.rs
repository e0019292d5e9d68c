//! The newest entries of the audit trail. Each is stored in the commit of the change that it tells of.

use belfry_common::proto::AuditRecord;
use prost::Message;

use super::Access;
use crate::core::{Effect, Table, Tx};

const MAX_ENTRIES: usize = 20_000;
const MAX_BYTES: usize = 8 << 20;

#[derive(Default)]
pub(super) struct AuditTrail {
    entries: Table<AuditRecord>,
    bytes: usize,
}

impl Access {
    /// Gives it its id and its time.
    pub(in crate::core) fn audit(&mut self, tx: &mut Tx, entry: AuditRecord) {
        let entry = AuditRecord { id: tx.next_id(), at: tx.wall(), ..entry };
        tx.emit(Effect::Audited(entry.clone().into()));
        self.insert_audit_entry(tx, entry);
        let trail = &mut self.audit_trail;
        while (trail.entries.len() > MAX_ENTRIES || trail.bytes > MAX_BYTES)
            && let Some((&id, oldest)) = trail.entries.first_key_value()
        {
            trail.bytes -= oldest.encoded_len();
            trail.entries.remove(tx, id);
        }
    }

    pub(in crate::core) fn insert_audit_entry(&mut self, tx: &mut Tx, entry: AuditRecord) {
        self.audit_trail.bytes += entry.encoded_len();
        self.audit_trail.entries.insert(tx, entry.id, entry);
    }

    pub(in crate::core) fn audit_entry(&self, id: u64) -> Option<&AuditRecord> {
        self.audit_trail.entries.get(&id)
    }

    /// The newest first, from before this id.
    pub fn audit_before(&self, id: u64) -> impl Iterator<Item = &AuditRecord> {
        self.audit_trail.entries.range(..id).rev().map(|(_, entry)| entry)
    }
}
