//! Who has applied each definition, so that `apply --prune` deletes only its own.

use std::collections::BTreeSet;

use belfry_common::invalid::Invalid;
use belfry_common::proto::{JobSpec, OwnerRecord};

use super::Catalog;
use super::manifest::Definitions;
use crate::core::{Core, Refusal, Table, Tx};

/// A definition's kind and name.
pub type Named = (&'static str, String);

/// In the order in which they can be deleted.
const KINDS: [&str; 6] = ["alert", "job", "app", "calendar", "resource", "group"];

impl Catalog {
    pub fn owners(&self) -> &Table<OwnerRecord> {
        &self.owners
    }

    pub fn insert_owner(&mut self, tx: &mut Tx, record: OwnerRecord) {
        self.owners.insert(tx, record.definition.clone(), record);
    }

    /// For a definition that is deleted. Whoever makes another of its name does not answer to the old owner.
    pub fn disown(&mut self, tx: &mut Tx, kind: &str, name: &str) {
        let key = format!("{kind}/{name}");
        if self.owners.contains_key(&key) {
            self.owners.remove(tx, key);
        }
    }
}

impl Core {
    pub fn applied_by(&self, kind: &str, name: &str) -> Option<&str> {
        Some(&self.catalog.owners.get(&format!("{kind}/{name}"))?.owner)
    }

    pub fn set_owner(&mut self, owner: &str, definitions: &[Named]) {
        for (kind, name) in definitions {
            if self.applied_by(kind, name) != Some(owner) {
                let record = OwnerRecord { definition: format!("{kind}/{name}"), owner: owner.to_owned() };
                self.catalog.insert_owner(&mut self.tx, record);
            }
        }
    }

    /// What the owner has applied and the manifest no longer has, in an order in which it can be deleted.
    pub fn left_out(&self, owner: &str, manifest: &Definitions) -> Vec<Named> {
        let (kept, mut found) = (BTreeSet::from_iter(manifest.names()), Vec::new());
        for kind in KINDS {
            let records = self.catalog.owners.values().filter(|record| record.owner == owner);
            let names = records.filter_map(|record| record.definition.strip_prefix(kind)?.strip_prefix('/'));
            found.extend(names.map(|name| (kind, name.to_owned())).filter(|named| !kept.contains(named)));
        }
        found
    }

    /// Refuses to prune what a job that stays would still need.
    pub fn check_pruning(
        &self,
        pruned: &[Named],
        manifest: &Definitions,
        sees: impl Fn(&str) -> bool,
    ) -> Result<(), Invalid> {
        let pruned = BTreeSet::from_iter(pruned.iter().map(|(kind, name)| (*kind, name.as_str())));
        let stays =
            |job: &&JobSpec| !pruned.contains(&("job", &job.name)) && !manifest.jobs.contains_key(&job.name);
        let stored = self.catalog.names.values().map(|uid| self.catalog[*uid].spec()).filter(stays);
        for job in
            manifest.jobs.values().map(|(job, _)| job.spec()).chain(stored).take_while(|_| !pruned.is_empty())
        {
            let own = [
                ("app", job.app()),
                ("calendar", job.calendar_name().unwrap_or_default()),
                ("group", &job.group),
            ];
            let mut needed = own
                .into_iter()
                .chain(job.after.iter().map(|upstream| ("job", upstream.job.as_str())))
                .chain(job.uses.keys().map(|name| ("resource", name.as_str())));
            if let Some((kind, name)) = needed.find(|named| pruned.contains(named)) {
                let user = if sees(&job.group) {
                    format!("job '{}'", job.name)
                } else {
                    "a job of another group".to_owned()
                };
                return Err(Invalid::new(
                    "prune",
                    format!("{kind} '{name}' would be deleted, but {user} still names it"),
                ));
            }
        }
        Ok(())
    }

    pub fn delete_definition(&mut self, (kind, name): &Named) -> Result<(), Refusal> {
        match *kind {
            "alert" => self.delete_alert_rule(name),
            "job" => self.delete_job(name),
            "app" => self.delete_app(name),
            "calendar" => self.delete_calendar(name),
            "resource" => self.delete_resource(name),
            _ => self.delete_group(name),
        }
    }
}
