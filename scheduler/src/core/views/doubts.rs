//! Names in a definition that are probably mistakes, given what else is defined.

use std::collections::BTreeMap;

use belfry_common::proto::AlertRule;

use crate::core::{Core, Definitions};

/// The defined groups by their names in lower case and without spaces at the ends.
pub struct GroupNames(BTreeMap<String, Vec<String>>);

impl GroupNames {
    /// If the group has no definition, though one with nearly its name has.
    pub fn doubt(&self, group: &str) -> Option<String> {
        let alike =
            self.0.get(&group.trim().to_lowercase()).filter(|alike| alike.iter().all(|own| own != group))?;
        Some(format!("group: '{group}' is not the group '{}', whose settings do not apply to it", alike[0]))
    }
}

impl Core {
    /// With those of the manifest, and only those that `is_seen`.
    pub fn group_names(&self, manifest: Option<&Definitions>, is_seen: impl Fn(&str) -> bool) -> GroupNames {
        let mut names = BTreeMap::<_, Vec<_>>::new();
        let coming = manifest.into_iter().flat_map(|manifest| manifest.groups.keys());
        for name in self.placement.groups().keys().chain(coming).filter(|name| is_seen(name)) {
            names.entry(name.trim().to_lowercase()).or_default().push(name.clone());
        }
        GroupNames(names)
    }

    pub fn doubt_alert_rule(
        &self,
        rule: &AlertRule,
        manifest: Option<&Definitions>,
        groups: &GroupNames,
    ) -> Option<String> {
        let is_coming = |name: &String| manifest.is_some_and(|manifest| manifest.jobs.contains_key(name));
        match rule.job.as_ref().filter(|name| self.catalog.find(name).is_err() && !is_coming(name)) {
            Some(name) => {
                Some(format!("job: there is no job '{name}', so the rule raises nothing until there is"))
            }
            None => groups.doubt(rule.group.as_ref()?),
        }
    }
}
