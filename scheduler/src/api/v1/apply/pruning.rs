//! `owner` and `prune`: marking definitions with where they come from, and deleting those that are gone there.

use belfry_api::difference::Changes;
use belfry_api::manifest::{AppliedDefinition, Warning};
use belfry_common::invalid::require;

use super::warnings::likely_mistake;
use crate::api::audit::Subject;
use crate::api::caller::Caller;
use crate::api::error::{ApiError, Reply};
use crate::core::{Core, Definitions, NamedDefinition};

const TAKEOVERS_TOLD: usize = 20;

#[derive(Clone)]
pub struct Ownership {
    owner: String,
    prunes: bool,
}

/// What one call does for an owner.
#[derive(Default)]
pub struct Claim {
    owner: String,
    kept: Vec<NamedDefinition>,
    pruned: Vec<NamedDefinition>,
    pub warnings: Vec<Warning>,
}

impl Ownership {
    pub fn read(owner: Option<String>, prune: Option<bool>) -> Reply<Option<Self>> {
        let prunes = prune.unwrap_or(false);
        require(owner.is_some() || !prunes, "prune", "needs an owner, whose definitions alone are deleted")?;
        let Some(owner) = owner.map(|owner| owner.trim().to_owned()) else { return Ok(None) };
        require((1..=200).contains(&owner.len()), "owner", "must have 1 to 200 bytes")?;
        Ok(Some(Self { owner, prunes }))
    }

    /// Changes nothing yet.
    pub fn claim(self, core: &Core, caller: &Caller, manifest: &Definitions) -> Reply<Claim> {
        let (Self { owner, prunes }, kept) = (self, manifest.names());
        let mut pruned = if prunes { core.left_out(&owner, manifest) } else { Vec::new() };
        // Another group may use the same name for its owner.
        pruned.retain(|definition| may_delete(core, caller, definition));
        core.check_pruning(&pruned, manifest, |group| caller.sees(group))?;
        let takeover = |(kind, name): &NamedDefinition| {
            let other = core.applied_by(kind, name).filter(|other| *other != owner)?;
            Some(likely_mistake(kind, name, format!("its owner was '{other}', and becomes '{owner}'")))
        };
        let warnings = kept.iter().filter_map(takeover).take(TAKEOVERS_TOLD).collect();
        Ok(Claim { owner, kept, pruned, warnings })
    }
}

impl Claim {
    /// Once the manifest is stored.
    pub fn carry_out(&mut self, core: &mut Core, caller: &Caller) {
        core.set_owner(&self.owner, &self.kept);
        self.pruned.retain(|definition @ (kind, name)| {
            let deleted = caller
                .does(core, "delete", subject_of(definition), |core| core.delete_definition(definition));
            let tell = |refusal| {
                likely_mistake(kind, name, format!("was not deleted: {}", ApiError::from(refusal).detail))
            };
            deleted.map_err(|refusal| self.warnings.push(tell(refusal))).is_ok()
        });
    }

    pub fn deletions(&self) -> impl Iterator<Item = AppliedDefinition> {
        self.pruned.iter().map(|(kind, name)| AppliedDefinition {
            kind: kind.to_string(),
            name: name.clone(),
            action: "delete".to_owned(),
            changes: Changes::default(),
        })
    }
}

fn may_delete(core: &Core, caller: &Caller, (kind, name): &NamedDefinition) -> bool {
    match *kind {
        "job" => caller.check_job(core, name).is_ok(),
        "app" => caller.check_app(core, name).is_ok(),
        "alert" => core.alert_rule(name).is_ok_and(|rule| caller.sees(rule.group())),
        _ => caller.groups.is_empty(),
    }
}

fn subject_of((kind, name): &NamedDefinition) -> Subject {
    let subject = match *kind {
        "alert" => Subject::Alert,
        "job" => Subject::Job,
        "app" => Subject::App,
        "calendar" => Subject::Calendar,
        "resource" => Subject::Resource,
        _ => Subject::Group,
    };
    subject(name.clone())
}
