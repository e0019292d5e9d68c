//! Stored secrets, which jobs name and only their processes get.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::ops::Bound;

use belfry_common::id::RunId;
use belfry_common::invalid::{Invalid, check_process_text, require};
use belfry_common::job::Definition;
use belfry_common::name::check_name;
use belfry_common::proto::{JobSpec, Outcome, Report, SecretRecord};
use belfry_common::secret::{Quotable, result_texts};

use crate::core::{Core, Refusal};

const MAX_SECRETS: usize = 10_000;

impl Core {
    pub fn put_secret(&mut self, secret: SecretRecord) -> Result<(), Refusal> {
        check_name("name", &secret.name)?;
        check_process_text("value", &secret.value)?;
        if !secret.group.is_empty() {
            check_name("group", &secret.group)?;
        }
        if !self.catalog.secrets.contains_key(&secret.name) {
            self.check_store_space()?;
            require(self.catalog.secrets.len() < MAX_SECRETS, "name", "there are 10,000 secrets, the limit")?;
        }
        let stored = self.catalog.secrets.get(&secret.name).cloned();
        let unchanged = stored.as_ref().filter(|stored| stored.value == secret.value);
        let generation = unchanged.map_or_else(|| self.tx.next_id(), |stored| stored.generation);
        if let Some(stored) = stored.filter(|stored| stored.value != secret.value) {
            self.rollouts.keep_secret_if_used(&mut self.tx, &stored);
            let users = self.catalog.jobs().filter(|job| uses(job.spec(), &secret.name));
            for job in BTreeSet::from_iter(users.map(|job| job.uid)) {
                self.evict_workers(job);
                if self.catalog[job].spec().secrets.values().any(|name| *name == secret.name) {
                    self.rollouts.note_new_app_or_secret(job);
                }
            }
        }
        let updated_at = self.tx.wall();
        self.catalog.insert_secret(&mut self.tx, SecretRecord { updated_at, generation, ..secret });
        Ok(())
    }

    /// Has every secret written again, and so sealed with today's key. Gives their number.
    pub fn rewrite_secrets(&mut self) -> usize {
        for name in Vec::from_iter(self.catalog.secrets.keys().cloned()) {
            self.catalog.secrets.edit(&mut self.tx, name);
        }
        self.rollouts.rewrite_earlier_secrets(&mut self.tx);
        self.catalog.secrets.len()
    }

    /// The refusal names a job that uses it only if the caller `sees` its group.
    pub fn delete_secret(&mut self, name: &str, sees: impl Fn(&str) -> bool) -> Result<(), Refusal> {
        self.secret(name)?;
        let specs = self.job_specs().chain(self.earlier_definitions().map(Definition::spec));
        if let Some(job) =
            specs.filter(|spec| uses(spec, name)).min_by_key(|spec| (!sees(&spec.group), &spec.name))
        {
            let user = if sees(&job.group) {
                format!("job '{}'", job.name)
            } else {
                "a job outside your groups".into()
            };
            return Err(Refusal::Conflict(format!("{user} or a run of it uses secret '{name}'")));
        }
        self.catalog.secrets.remove(&mut self.tx, name.to_owned());
        Ok(())
    }

    pub fn secret(&self, name: &str) -> Result<&SecretRecord, Refusal> {
        self.catalog
            .secrets
            .get(name)
            .ok_or_else(|| Refusal::NotFound(format!("there is no secret '{name}'")))
    }

    pub fn secrets_after(&self, name: &str) -> impl Iterator<Item = &SecretRecord> {
        self.catalog
            .secrets
            .range::<str, _>((Bound::Excluded(name), Bound::Unbounded))
            .map(|(_, secret)| secret)
    }

    pub(in crate::core) fn check_secrets_of(&self, spec: &JobSpec) -> Result<(), Invalid> {
        if let Some(name) =
            spec.image_pull_secret.as_ref().filter(|name| !self.catalog.secrets.contains_key(*name))
        {
            return Err(Invalid::new(
                "imagePullSecret",
                format!("there is no secret '{name}'; store it first"),
            ));
        }
        match spec.secrets.iter().find(|(_, name)| !self.catalog.secrets.contains_key(*name)) {
            Some((variable, name)) => Err(Invalid::new(
                format!("secrets.{variable}"),
                format!("there is no secret '{name}'; store it first"),
            )),
            None => Ok(()),
        }
    }

    /// An exception's text often quotes what the job was given.
    pub(in crate::core) fn mask_secrets(&self, run: RunId, report: &mut Report, outcome: &mut Outcome) {
        let Some(spec) = self.runs[run].definition.as_ref().map(|definition| definition.spec()) else {
            return;
        };
        let secrets = LazyCell::new(|| self.catalog.secrets_of(spec));
        for text in result_texts(report.reason.as_mut(), Some(outcome)) {
            *text = secrets.mask(text);
        }
        // Later jobs read an output, so it is not changed for a mere guess from a variable's name.
        if let Some(output) = outcome.output.as_mut().filter(|_| !spec.secrets.is_empty()) {
            let stored = Quotable::of(self.catalog.secret_variables(spec).map(|(_, value)| value));
            *output = stored.mask_json(output);
        }
    }
}

fn uses(spec: &JobSpec, secret: &str) -> bool {
    spec.secret_names().any(|own| own == secret)
}
