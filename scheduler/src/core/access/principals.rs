//! Stored accounts and API tokens.

use belfry_common::invalid::require;
use belfry_common::name::check_name;
use belfry_common::proto::{Named, PrincipalKind, PrincipalRecord};

use super::Access;
use crate::core::{Refusal, Tx};

const MAX_PRINCIPALS: usize = 10_000;
const MAX_GROUPS: usize = 100;

impl Access {
    pub fn principal(&self, kind: PrincipalKind, name: &str) -> Result<&PrincipalRecord, Refusal> {
        let found = self.principals.get(&(kind, name.to_owned()));
        found.ok_or_else(|| Refusal::NotFound(format!("there is no {} '{name}'", kind.name())))
    }

    pub fn principals_after(&self, kind: PrincipalKind, name: &str, limit: usize) -> Vec<PrincipalRecord> {
        let later = self.principals.range((kind, name.to_owned())..).map(|(_, record)| record);
        later
            .take_while(|record| record.kind() == kind)
            .filter(|record| record.name != name)
            .take(limit)
            .cloned()
            .collect()
    }

    /// One without a stamp gets a new one, and so no token from before is its own.
    pub(in crate::core) fn put_principal(
        &mut self,
        tx: &mut Tx,
        mut record: PrincipalRecord,
    ) -> Result<PrincipalRecord, Refusal> {
        check_name("name", &record.name)?;
        require(record.groups.len() <= MAX_GROUPS, "groups", "is over the limit of 100")?;
        record.groups.iter().try_for_each(|group| check_name("groups", group))?;
        let key = (record.kind(), record.name.clone());
        if !self.principals.contains_key(&key) {
            require(
                self.principals.len() < MAX_PRINCIPALS,
                "name",
                "there are 10,000 accounts and tokens, the limit",
            )?;
            record.created_at = tx.wall();
        }
        if record.stamp == 0 {
            record.stamp = tx.next_id();
        }
        self.insert_principal(tx, record.clone());
        Ok(record)
    }

    pub(in crate::core) fn insert_principal(&mut self, tx: &mut Tx, record: PrincipalRecord) {
        self.principals.insert(tx, (record.kind(), record.name.clone()), record);
    }

    pub(in crate::core) fn delete_principal(
        &mut self,
        tx: &mut Tx,
        kind: PrincipalKind,
        name: &str,
    ) -> Result<(), Refusal> {
        self.principal(kind, name)?;
        self.principals.remove(tx, (kind, name.to_owned()));
        Ok(())
    }
}
