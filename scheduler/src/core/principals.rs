//! Stored accounts and API tokens. The core only keeps them; the API checks them.

use belfry_common::invalid::require;
use belfry_common::name::check_name;
use belfry_common::proto::{Named, PrincipalKind, PrincipalRecord};

use super::{Core, Key, Refusal};

const MAX_PRINCIPALS: usize = 10_000;
const MAX_GROUPS: usize = 100;

impl Core {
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
    pub fn put_principal(&mut self, mut record: PrincipalRecord) -> Result<PrincipalRecord, Refusal> {
        check_name("name", &record.name)?;
        require(record.groups.len() <= MAX_GROUPS, "groups", "is over the limit of 100")?;
        record.groups.iter().try_for_each(|group| check_name("groups", group))?;
        let key = (record.kind(), record.name.clone());
        if !self.principals.contains_key(&key) {
            self.check_store_room()?;
            require(
                self.principals.len() < MAX_PRINCIPALS,
                "name",
                "there are 10,000 accounts and tokens, the limit",
            )?;
            record.created_at = self.now.wall();
        }
        if record.stamp == 0 {
            record.stamp = self.next_in_sequence();
        }
        self.changed.insert(Key::Principal(key.0, key.1.clone()));
        self.principals.insert(key, record.clone());
        Ok(record)
    }

    pub fn delete_principal(&mut self, kind: PrincipalKind, name: &str) -> Result<(), Refusal> {
        self.principal(kind, name)?;
        self.principals.remove(&(kind, name.to_owned()));
        self.changed.insert(Key::Principal(kind, name.to_owned()));
        Ok(())
    }
}
