//! Beginning and ending rollouts: what a change of a job, its app or a secret leads to, and `promote` and `rollback`.

use std::collections::BTreeSet;
use std::sync::Arc;

use belfry_common::id::JobUid;
use belfry_common::job::Definition;
use belfry_common::proto::{AuditRecord, JobSpec, RolloutRecord, RolloutState};

use super::Change;
use super::versions::Version;
use crate::core::{Core, Deadline, Refusal};

impl Core {
    /// Lets the rest of the shards have the new version. It also resumes a rollout that is stuck.
    pub fn promote(&mut self, job_name: &str) -> Result<(), Refusal> {
        let uid = self.rollout_under_way(job_name, "promote")?;
        if self.catalog[uid].definition.is_service() {
            self.set_rollout_state(uid, RolloutState::Rolling, String::new());
            self.rollouts.records.edit(&mut self.tx, uid).is_promoted = true;
        } else {
            self.complete_rollout(uid);
            self.raise_revision(uid);
        }
        self.apply_versions(uid);
        Ok(())
    }

    pub fn roll_back(&mut self, job_name: &str, by: &str) -> Result<(), Refusal> {
        let uid = self.rollout_under_way(job_name, "roll back")?;
        self.return_to_stable(uid, format!("'{by}' asked for it"));
        Ok(())
    }

    /// What a rollback would bring back.
    pub fn stable_spec(&self, job_name: &str) -> Option<&JobSpec> {
        let uid = self.catalog.find(job_name).ok()?.uid;
        Some(self.rollouts.version(uid, self.rollouts.get(uid)?.stable)?.spec())
    }

    /// Whether it was rolled back from an app or a secret that is still stored so.
    pub(in crate::core) fn keeps_own_copy(&self, uid: JobUid) -> bool {
        let rolled_back = self.rollouts.get(uid).filter(|own| own.rejected.is_some());
        let stable = rolled_back.and_then(|own| self.rollouts.version(uid, own.stable));
        stable.is_some_and(|stable| !stable.has_same_app_and_secrets(&self.present_version(uid)))
    }

    /// Whether a rollout can lead from one definition to the other.
    pub(in crate::core) fn can_roll(old: &Definition, new: &Definition) -> bool {
        let kind = |own: &Definition| (own.is_service(), own.spec().daemon, own.spec().group.clone());
        new.spec().update.is_some() && kind(old) == kind(new)
    }

    /// Before the job's definition is replaced. A service's run takes the new one, and so goes on.
    pub(in crate::core) fn prepare_rollout(&mut self, uid: JobUid, new: &Arc<Definition>) {
        let old = self.catalog[uid].definition.clone();
        let can_roll = Self::can_roll(&old, new);
        let has_disabled_app = self.catalog.app_of(new.spec()).is_some_and(|app| app.disabled);
        let going_on = self.service_run(uid).filter(|_| can_roll && !has_disabled_app);
        if (old.is_rolled() || new.is_rolled()) && going_on.is_none() {
            self.release_slots(uid);
        }
        if !can_roll {
            return self.forget_rollout(uid);
        }
        if self.rollouts.get(uid).is_none() {
            self.begin_versions(uid, RolloutState::Done);
        }
        if let Some(run) = going_on {
            self.adopt_definition(run, new.clone(), self.catalog[uid].revision + 1);
        }
        self.rollouts.changes.entry(uid).or_default().of_definition = true;
    }

    /// For a job that is new, or has begun afresh. A service's first version must become healthy too.
    pub(in crate::core) fn begin_versions_if_wanted(&mut self, uid: JobUid) {
        let job = &self.catalog[uid];
        if job.spec().update.is_some() && self.rollouts.get(uid).is_none() {
            let state = if job.definition.is_service() { RolloutState::Rolling } else { RolloutState::Done };
            self.begin_versions(uid, state);
        }
    }

    pub(in crate::core) fn forget_rollout(&mut self, uid: JobUid) {
        self.rollouts.forget(&mut self.tx, uid);
        self.tx.cancel_deadline(Deadline::Rollout(uid));
    }

    pub(in crate::core) fn review_changes(&mut self) {
        while let Some((uid, change)) = self.rollouts.changes.pop_first() {
            self.review_change(uid, change);
            self.apply_versions(uid);
        }
    }

    /// For a rollout whose deadline has passed.
    pub(super) fn give_up_rollout(&mut self, uid: JobUid, why: String) {
        let spec = self.catalog[uid].spec();
        let (name, group) = (spec.name.clone(), spec.group.clone());
        let rolls_back = spec.update.is_some_and(|update| update.rolls_back());
        if rolls_back && self.rollouts.records[&uid].target.is_some() {
            self.alert_of_service(uid, &format!("is being rolled back: {why}"));
            self.return_to_stable(uid, why);
            let (actor, action, kind) = ("scheduler".into(), "rollback".into(), "job".into());
            self.audit(AuditRecord {
                actor,
                action,
                kind,
                name,
                group,
                changes: "[]".into(),
                ..Default::default()
            });
        } else {
            self.alert_of_service(uid, &format!("is stuck: {why}"));
            self.set_rollout_state(uid, RolloutState::Stuck, why);
        }
    }

    /// Every shard has the version that is due to it.
    pub(super) fn complete_rollout(&mut self, uid: JobUid) {
        let rollout = self.rollouts.records.edit(&mut self.tx, uid);
        rollout.stable = rollout.target.take().unwrap_or(rollout.stable);
        rollout.ended_at = Some(self.tx.wall());
        if rollout.rejected.is_some() {
            rollout.set_state(RolloutState::RolledBack);
        } else {
            rollout.set_state(RolloutState::Done);
            rollout.message.clear();
        }
    }

    pub(super) fn set_rollout_state(&mut self, uid: JobUid, state: RolloutState, message: String) {
        let rollout = self.rollouts.records.edit(&mut self.tx, uid);
        rollout.set_state(state);
        rollout.message = message;
        rollout.ended_at = None;
        self.rollouts.clocks.entry(uid).or_default().waiting_since.clear();
    }

    /// Drops the versions that nothing is started from any more.
    pub(super) fn drop_unused_versions(&mut self, uid: JobUid) {
        let rollout = &self.rollouts.records[&uid];
        let mut used = BTreeSet::from_iter(rollout.target.into_iter().chain([rollout.stable]));
        if let Some(run) = self.service_run(uid) {
            for shard in self.runs[run].records.shards.iter().filter(|shard| !shard.state().is_final()) {
                used.insert(shard.version);
                used.extend(shard.current_attempt().map(|attempt| attempt.version));
            }
        }
        self.rollouts.keep_only(&mut self.tx, uid, &used);
    }

    fn rollout_under_way(&mut self, job_name: &str, action: &str) -> Result<JobUid, Refusal> {
        self.review_changes();
        let job = self.catalog.find(job_name)?;
        match self.rollouts.get(job.uid) {
            Some(rollout) if rollout.target.is_some() => Ok(job.uid),
            Some(_) => Err(Refusal::Conflict(format!(
                "job '{job_name}' has no new version to {action}; to undo a finished rollout, apply or deploy the earlier one"
            ))),
            None => Err(Refusal::Conflict(format!(
                "job '{job_name}' has no `update`, and so nothing to {action}"
            ))),
        }
    }

    fn begin_versions(&mut self, uid: JobUid, state: RolloutState) {
        let mut version = self.present_version(uid);
        let (stable, now) = (version.number, self.tx.wall());
        // A service that is given `update` while it runs has this version already.
        if let Some(run) = self.service_run(uid).filter(|_| state == RolloutState::Done) {
            version.image_digest = self.runs[run].records.run.image_digest.clone();
            for item in 0..self.runs[run].records.run.shard_count {
                if !self.runs[run].records.shards[item as usize].attempts.is_empty() {
                    self.relabel_replica(run, item, stable);
                }
            }
        }
        self.rollouts.insert_version(&mut self.tx, version);
        let ended_at = (state == RolloutState::Done).then_some(now);
        let record = RolloutRecord {
            job_uid: uid.0,
            stable,
            state: state.into(),
            started_at: now,
            ended_at,
            ..Default::default()
        };
        self.rollouts.insert(&mut self.tx, record);
        self.rollouts.look_again(uid);
    }

    fn review_change(&mut self, uid: JobUid, change: Change) {
        let (rollout, present) = (self.rollouts.records[&uid].clone(), self.present_version(uid));
        // After a rollback the app or a secret may still be the faulty one. That alone starts no rollout.
        let is_same = |number: &u64| {
            let version = &self.rollouts.versions[&(uid, *number)];
            let keeps_its_own = rollout.rejected.is_some() && !change.of_app_or_secret;
            version.definition.is_same_version(&present.definition)
                && (keeps_its_own || version.has_same_app_and_secrets(&present))
        };
        let Some(same) = rollout.target.into_iter().chain([rollout.stable]).find(is_same) else {
            return self.begin_rollout(uid, present, change);
        };
        let count = present.spec().shard_count;
        let has_grown = present.definition.is_service()
            && count > self.rollouts.versions[&(uid, same)].spec().shard_count;
        if change.of_definition {
            if count != self.rollouts.versions[&(uid, same)].spec().shard_count {
                self.resize_stable(uid, count);
            }
            self.rollouts.versions.edit(&mut self.tx, (uid, same)).definition = present.definition;
        }
        let is_undone = rollout.target.is_some_and(|target| target != same);
        if is_undone || rollout.rejected.is_some() && change.of_app_or_secret {
            let rollout = self.rollouts.records.edit(&mut self.tx, uid);
            rollout.target = None;
            rollout.rejected = None;
            self.converge(uid, String::new());
        } else if has_grown && rollout.target.is_none() && !self.keeps_own_copy(uid) {
            // The new replicas must become healthy, as those of a new version must.
            let rollout = self.rollouts.records.edit(&mut self.tx, uid);
            rollout.rejected = None;
            rollout.started_at = self.tx.wall();
            self.converge(uid, String::new());
        } else if rollout.state() == RolloutState::Canary && self.catalog[uid].definition.is_service() {
            // `canary` may have changed.
            self.set_rollout_state(uid, RolloutState::Rolling, String::new());
        }
    }

    /// Scaling during a rollout is no part of the new version, if the old one would not notice.
    fn resize_stable(&mut self, uid: JobUid, shard_count: u32) {
        let id = (uid, self.rollouts.records[&uid].stable);
        let stable = &self.rollouts.versions[&id].definition;
        let resized = Definition::restore(JobSpec { shard_count, ..stable.spec().clone() });
        let has_parameters = self.catalog[uid].spec().shard_parameters == stable.spec().shard_parameters;
        if let Some(resized) = resized.ok().filter(|own| has_parameters && own.is_same_version(stable)) {
            self.rollouts.versions.edit(&mut self.tx, id).definition = Arc::new(resized);
        }
    }

    fn begin_rollout(&mut self, uid: JobUid, mut version: Version, change: Change) {
        if !change.of_definition {
            self.raise_revision(uid);
        }
        version.number = self.catalog[uid].revision;
        let (stable, is_service) = (self.rollouts.records[&uid].stable, version.definition.is_service());
        let before = &self.rollouts.versions[&(uid, stable)];
        if !is_service {
            // Its runs look the tag up anew, so one that an earlier canary found is out of date.
            self.rollouts.versions.edit(&mut self.tx, (uid, stable)).image_digest = None;
        } else if before.definition.starts_all_alike(&version.definition)
            && before.has_same_app_and_secrets(&version)
        {
            // Some replicas may go on as they are.
            version.image_digest = before.image_digest.clone();
        }
        let state = if is_service { RolloutState::Rolling } else { RolloutState::Canary };
        let record = RolloutRecord {
            job_uid: uid.0,
            stable,
            target: Some(version.number),
            started_at: self.tx.wall(),
            ..Default::default()
        };
        self.rollouts.insert_version(&mut self.tx, version);
        self.rollouts.insert(&mut self.tx, record);
        self.set_rollout_state(uid, state, String::new());
    }

    fn return_to_stable(&mut self, uid: JobUid, why: String) {
        let rollout = self.rollouts.records.edit(&mut self.tx, uid);
        rollout.rejected = rollout.target.take();
        let stable = rollout.stable;
        self.converge(uid, why);
        match self.restorable_definition(&self.rollouts.versions[&(uid, stable)]) {
            Some(definition) => self.store_job(definition, None),
            None => self.raise_revision(uid),
        }
        self.rollouts.changes.remove(&uid);
        self.apply_versions(uid);
    }

    /// `None` if the job has it already, or if something that it names has been deleted since.
    fn restorable_definition(&self, stable: &Version) -> Option<Definition> {
        let present = self.catalog[stable.job].spec();
        let spec = JobSpec { update: stable.spec().update.or(present.update), ..stable.spec().clone() };
        self.check_needs_of(&spec, self.catalog.app_of(&spec).map(|app| &app.spec)).ok()?;
        self.check_upstream_of(&spec).ok()?;
        self.check_calendar_of(&spec, None).ok()?;
        Definition::restore(spec).ok().filter(|restored| restored.spec() != present)
    }

    /// Has every shard return to the stable version. Only a service needs time for that.
    fn converge(&mut self, uid: JobUid, why: String) {
        self.set_rollout_state(uid, RolloutState::Rolling, why);
        if !self.catalog[uid].definition.is_service() {
            self.complete_rollout(uid);
        }
    }

    /// After the versions that are due to the job's shards have changed.
    fn apply_versions(&mut self, uid: JobUid) {
        self.rollouts.look_again(uid);
        self.replan(uid);
    }
}
