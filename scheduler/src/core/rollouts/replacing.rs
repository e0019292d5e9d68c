//! Replacing and moving the replicas of a service with `update`, a few at a time.
//!
//! A replica is replaced in one of two ways. *Stop first:* it leaves the endpoints, is stopped, and its shard starts
//! again. *Start first:* it is detached from its shard and goes on serving until the shard's next attempt is healthy.

use std::collections::BTreeMap;

use belfry_common::id::{AttemptId, JobUid, RunId};
use belfry_common::proto::{Reason, ReasonCode, RolloutState};
use belfry_common::time::format_duration_ms;

use super::survey::Replica;
use crate::core::placement::fleet::Requirements;
use crate::core::{Core, Deadline};

/// For what no event announces, such as capacity for a replacement.
const LOOK_AGAIN_MS: u64 = 1000;
/// Agents often come several at a time.
const RESPREAD_AFTER_MS: u64 = 2000;

/// How much of `maxUnavailable` is taken.
struct Budget {
    allowed: usize,
    down: usize,
    detached: usize,
    /// Shards that have the new version, and have not settled.
    unproven: usize,
}

impl Core {
    pub(in crate::core) fn advance_rollouts(&mut self) {
        self.review_changes();
        while let Some(uid) = self.rollouts.dirty.pop_first() {
            // In a forecast, a service only holds its capacity.
            if self.catalog[uid].definition.is_service() && self.journal.is_none() {
                self.advance_service(uid);
            }
            self.drop_unused_versions(uid);
        }
    }

    /// After an agent has come or changed, a service may be spread better.
    pub(in crate::core) fn plan_respreading(&mut self) {
        if !self.rollouts.records.is_empty() && self.tx.deadline(Deadline::Respread).is_none() {
            self.tx.set_deadline(Deadline::Respread, self.tx.monotonic_ms() + RESPREAD_AFTER_MS);
        }
    }

    pub(in crate::core) fn look_at_spread_services(&mut self) {
        let spread =
            self.rollouts.records.keys().filter(|uid| self.catalog[**uid].spec().spread_by.is_some());
        self.rollouts.dirty.extend(Vec::from_iter(spread.copied()));
    }

    /// Takes it out of the endpoints. It is stopped once proxies have had `stopDelay` to notice.
    pub(in crate::core) fn retire(&mut self, id: AttemptId, reason: Reason) {
        let (run, attempt) = (self.runs.live_attempts()[&id].0, self.attempt_record(id));
        let uid = self.runs[run].records.job();
        if attempt.leaving.is_some() {
            return;
        }
        let delay_ms = if attempt.is_serving() { self.catalog[uid].spec().stop_delay_ms() } else { 0 };
        self.edit_attempt(id).leaving = Some(reason.into());
        self.rollouts.clocks.entry(uid).or_default().stop_at.insert(id, self.tx.monotonic_ms() + delay_ms);
        self.note_replica_change(run);
    }

    /// Without a restart.
    pub(super) fn relabel_replica(&mut self, run: RunId, item: u32, version: u64) {
        let shard = self.edit_shard(run, item);
        shard.version = version;
        if shard.current_attempt().is_some() {
            shard.attempts.last_mut().expect("it is live").version = version;
        }
        self.note_replica_change(run);
    }

    fn advance_service(&mut self, uid: JobUid) {
        self.tx.cancel_deadline(Deadline::Rollout(uid));
        if !self.holds_slots(uid) {
            self.rollouts.clocks.remove(&uid);
            return;
        }
        self.resize_service(uid);
        let is_held = self.launch_hold().is_some() || self.hold_on(&self.catalog[uid]).is_some();
        let mut blocked = None;
        if let Some(run) = self.service_run(uid).filter(|_| !is_held) {
            self.keep_alike_replicas(uid, run);
            let replicas = self.survey(uid);
            self.retire_replaced(uid, &replicas);
            blocked = self.replace_replicas(uid, run, &replicas);
            self.respread(uid, run, &replicas);
        }
        let replicas = self.survey(uid);
        for replica in replicas.iter().filter(|replica| !replica.is_serving) {
            self.vacate_if_misplaced(uid, replica.item);
        }
        self.seek_slots(uid);
        // What was done above needs no second look.
        self.rollouts.dirty.remove(&uid);

        let needs_polling = is_held || blocked.is_some();
        self.rollouts.clocks.entry(uid).or_default().blocked = blocked;
        let next_stop = self.stop_retired(uid);
        self.time_waiting_shards(uid, &replicas, is_held);
        self.judge_rollout(uid, &replicas);

        let (spec, clocks, now) =
            (self.catalog[uid].spec(), &self.rollouts.clocks[&uid], self.tx.monotonic_ms());
        let limit_ms = spec.update.unwrap_or_default().time_limit_ms();
        let settling = clocks.healthy_since.values().map(|since| since + spec.min_healthy_ms());
        let deadlines = clocks.waiting_since.values().map(|since| since + limit_ms);
        let times =
            settling.chain(deadlines).chain(next_stop).chain(needs_polling.then_some(now + LOOK_AGAIN_MS));
        if let Some(next) = times.filter(|time| *time > now).min() {
            self.tx.set_deadline(Deadline::Rollout(uid), next);
        }
    }

    fn may_change_versions(&self, uid: JobUid) -> bool {
        let rollout = &self.rollouts.records[&uid];
        rollout.state() != RolloutState::Stuck || rollout.target.is_none()
    }

    /// Those that the version due to them would start just as they are.
    fn keep_alike_replicas(&mut self, uid: JobUid, run: RunId) {
        for item in 0..self.catalog[uid].spec().shard_count {
            let (shard, fleet) = (&self.runs[run].records.shards[item as usize], self.placement.fleet());
            let Some((attempt, due)) = shard.current_attempt().zip(self.due_version(uid, item)) else {
                continue;
            };
            if attempt.version == due.number || attempt.leaving.is_some() || !self.may_change_versions(uid) {
                continue;
            }
            let is_alike = self.rollouts.version(uid, attempt.version).is_some_and(|own| {
                own.definition.starts_alike(&due.definition, item) && own.has_same_app_and_secrets(due)
            });
            let suits =
                |agent| fleet.suits(agent, Requirements::of_job(due.spec(), &self.needs_of(due.spec())));
            if is_alike && fleet.find(&attempt.agent).is_some_and(suits) {
                self.relabel_replica(run, item, due.number);
            }
        }
    }

    /// Its version was rolled back or superseded while the attempt that it was to replace still serves.
    fn is_given_up(&self, uid: JobUid, replica: &Replica) -> bool {
        let is_stable = replica.version == self.rollouts.records[&uid].stable;
        replica.is_covered && replica.is_outdated() && !is_stable && self.may_change_versions(uid)
    }

    fn retire_replaced(&mut self, uid: JobUid, replicas: &[Replica]) {
        let replaced = replicas.iter().filter(|own| own.is_settled && !self.is_given_up(uid, own));
        for detached in Vec::from_iter(replaced.filter_map(|replica| replica.detached)) {
            let reason = self.reason_to_move(detached);
            self.retire(detached, reason);
        }
    }

    fn reason_to_move(&self, attempt: AttemptId) -> Reason {
        let (name, fleet) = (&self.attempt_record(attempt).agent, self.placement.fleet());
        if fleet.find(name).is_some_and(|agent| !fleet[agent].is_in_service()) {
            ReasonCode::Drained.because(format!("was stopped: agent '{name}' is draining"))
        } else {
            ReasonCode::Rollout.because("was stopped: another attempt takes its place")
        }
    }

    /// Gives the first replica that has to wait, with the reason.
    fn replace_replicas(&mut self, uid: JobUid, run: RunId, replicas: &[Replica]) -> Option<(u32, String)> {
        let (rollout, may_change) = (&self.rollouts.records[&uid], self.may_change_versions(uid));
        let (stable, target) = (rollout.stable, rollout.target);
        let count = |is_counted: &dyn Fn(&&Replica) -> bool| replicas.iter().filter(is_counted).count();
        let mut budget = Budget {
            allowed: self.catalog[uid].spec().update.unwrap_or_default().unavailable_allowed(),
            down: count(&|replica| replica.is_down()),
            detached: count(&|replica| replica.detached.is_some()),
            unproven: count(&|replica| Some(replica.version) == target && !replica.is_settled),
        };
        // These take nothing down. Still, the stable version may recover, so not all of it is given up at once.
        for replica in replicas.iter().filter(|own| may_change && own.is_outdated()) {
            if replica.is_serving && !self.is_given_up(uid, replica) {
                continue;
            }
            if replica.version != stable || budget.unproven < budget.allowed.max(1) {
                budget.unproven += usize::from(Some(replica.due) == target);
                self.stop_first(run, replica, replica.due);
            }
        }
        for replica in replicas.iter().filter(|own| own.is_misplaced && !own.is_serving && !own.is_leaving) {
            if let Some(attempt) = self.current_attempt_id(run, replica.item) {
                self.retire(attempt, self.reason_to_move(attempt));
            }
        }
        let serving = || replicas.iter().filter(|replica| replica.is_serving && replica.detached.is_none());
        let to_move =
            serving().filter(|replica| replica.is_misplaced).map(|replica| (replica, replica.version));
        let outdated =
            serving().filter(|replica| may_change && replica.is_outdated() && !replica.is_misplaced);
        let mut due = Vec::from_iter(to_move.chain(outdated.map(|replica| (replica, replica.due))));
        // These have taken their part of the budget already.
        due.sort_by_key(|(replica, _)| !replica.is_down());
        for (replica, version) in due {
            if let Err(why) = self.replace_serving(run, replica, version, &mut budget) {
                return Some((replica.item, why));
            }
        }
        None
    }

    fn replace_serving(
        &mut self,
        run: RunId,
        replica: &Replica,
        version: u64,
        budget: &mut Budget,
    ) -> Result<(), String> {
        let uid = self.runs[run].records.job();
        let version_spec = |number| self.rollouts.versions[&(uid, number)].spec();
        // A job that has just been made exclusive is so at once, also for a shard that keeps its version.
        let specs = [version_spec(replica.version), version_spec(version), self.catalog[uid].spec()];
        let is_safe = !replica.has_lease && specs.into_iter().all(|spec| spec.may_have_two_copies());
        if is_safe && (replica.is_misplaced || budget.allowed == 0) {
            if budget.detached >= budget.allowed.max(1) || !replica.is_misplaced && budget.down > 0 {
                return Err("it waits for another replica to become healthy".into());
            }
            if self.has_capacity_for_replacement(uid, version) {
                self.detach(run, replica.item);
                self.edit_shard(run, replica.item).version = version;
                // The next must see what capacity this one's replacement has left.
                budget.detached = usize::MAX;
                return Ok(());
            }
            if budget.allowed == 0 {
                return Err("maxUnavailable is 0, and no agent has capacity for its replacement".into());
            }
        }
        let down = budget.down + usize::from(!replica.is_down());
        if down > budget.allowed {
            let others = match down - 1 {
                1 => "another replica is".to_owned(),
                count => format!("{count} other replicas are"),
            };
            return Err(format!("maxUnavailable is {}, and {others} down or only just up", budget.allowed));
        }
        budget.down = down;
        self.stop_first(run, replica, version);
        Ok(())
    }

    fn stop_first(&mut self, run: RunId, replica: &Replica, version: u64) {
        let shard = self.edit_shard(run, replica.item);
        shard.version = version;
        shard.failures = 0;
        if shard.retry_at.is_some() {
            self.end_wait(run, replica.item);
        }
        if let Some(attempt) = self.current_attempt_id(run, replica.item) {
            let reason = match version == replica.version {
                true => self.reason_to_move(attempt),
                false => {
                    ReasonCode::Rollout.because(format!("was stopped: revision {version} takes its place"))
                }
            };
            self.retire(attempt, reason);
        }
    }

    fn current_attempt_id(&self, run: RunId, item: u32) -> Option<AttemptId> {
        self.runs[run].records.shards[item as usize].current_attempt().map(|attempt| AttemptId(attempt.id))
    }

    /// Moves one replica, if all is quiet and that makes the spread more even.
    fn respread(&mut self, uid: JobUid, run: RunId, replicas: &[Replica]) {
        let is_quiet = |own: &Replica| {
            own.is_settled && !own.is_outdated() && !own.is_misplaced && own.detached.is_none()
        };
        let spec = self.catalog[uid].spec();
        let Some(label) = spec.spread_by.as_ref().filter(|_| spec.may_have_two_copies()) else { return };
        if self.rollouts.records[&uid].target.is_some() || !replicas.iter().all(is_quiet) {
            return;
        }
        let class = self.class_of_replacement(uid, self.rollouts.records[&uid].stable);
        let item = self.placement.slot_to_respread(uid, label, &class);
        if let Some(item) = item.filter(|item| !replicas[*item as usize].has_lease) {
            self.detach(run, item);
        }
    }

    /// Gives when the next is to be stopped.
    fn stop_retired(&mut self, uid: JobUid) -> Option<u64> {
        let (run, now) = (self.service_run(uid)?, self.tx.monotonic_ms());
        let (known, delay_ms) =
            (&self.rollouts.clocks[&uid].stop_at, self.catalog[uid].spec().stop_delay_ms());
        let live = self.runs[run].records.shards.iter().flat_map(|shard| shard.live_attempts());
        let leaving = live.filter(|attempt| attempt.leaving.is_some()).map(|attempt| AttemptId(attempt.id));
        let stop_at =
            BTreeMap::from_iter(leaving.map(|id| (id, known.get(&id).copied().unwrap_or(now + delay_ms))));
        for (id, _) in stop_at.iter().filter(|(_, time)| **time <= now) {
            if !self.is_being_stopped(*id) {
                self.kill(*id);
            }
        }
        let next = stop_at.values().copied().filter(|time| *time > now).min();
        self.rollouts.clocks.entry(uid).or_default().stop_at = stop_at;
        next
    }

    /// The deadline runs for each new replica until it has settled, and for one whose replacement is blocked by something else.
    fn time_waiting_shards(&mut self, uid: JobUid, replicas: &[Replica], is_held: bool) {
        let (rollout, now) = (&self.rollouts.records[&uid], self.tx.monotonic_ms());
        let goal = rollout.target.unwrap_or(rollout.stable);
        let is_timed = matches!(rollout.state(), RolloutState::Rolling | RolloutState::Canary) && !is_held;
        let clocks = self.rollouts.clocks.entry(uid).or_default();
        let new = replicas.iter().filter(|replica| replica.version == goal && !replica.is_settled);
        let mut waiting = Vec::from_iter(new.clone().filter(|own| !own.is_leaving).map(|own| own.item));
        // An old replica that is settling will stop blocking by itself.
        let is_busy = |own: &Replica| own.detached.is_some() || own.is_serving && !own.is_settled;
        if new.count() == 0 && !replicas.iter().any(is_busy) {
            waiting.extend(replicas.iter().find(|replica| replica.is_outdated()).map(|replica| replica.item));
        }
        let since = |item: u32| (item, clocks.waiting_since.get(&item).copied().unwrap_or(now));
        clocks.waiting_since = waiting.into_iter().filter(|_| is_timed).map(since).collect();
    }

    fn judge_rollout(&mut self, uid: JobUid, replicas: &[Replica]) {
        let (rollout, update) =
            (&self.rollouts.records[&uid], self.catalog[uid].spec().update.unwrap_or_default());
        let goal = rollout.target.unwrap_or(rollout.stable);
        let is_ready = |own: &Replica| {
            !own.is_outdated() && (own.due != goal || own.is_settled && own.detached.is_none())
        };
        if matches!(rollout.state(), RolloutState::Rolling | RolloutState::Stuck)
            && replicas.iter().all(is_ready)
        {
            if rollout.target.is_some() && update.canary() > 0 && !rollout.is_promoted {
                return self.set_rollout_state(uid, RolloutState::Canary, String::new());
            }
            self.complete_rollout(uid);
            return self.plan_respreading();
        }
        let is_late = |since: &u64| self.tx.monotonic_ms() >= since + update.time_limit_ms();
        let overdue = self.rollouts.clocks[&uid].waiting_since.iter().filter(|(_, since)| is_late(since));
        // One that is healthy now gets its time to settle.
        let mut overdue = overdue.map(|(item, _)| &replicas[*item as usize]);
        let Some(late) = overdue.find(|replica| !replica.is_serving || replica.is_outdated()) else { return };
        let (item, limit) = (late.item, format_duration_ms(update.time_limit_ms()));
        let why = match self.rollouts.blocked(uid).filter(|_| late.is_outdated()) {
            Some((item, why)) => format!("shard {item} could not be replaced within {limit}: {why}"),
            None => format!(
                "shard {item} of revision {goal} was not healthy within {limit}: {}",
                self.why_not_serving(uid, item)
            ),
        };
        self.give_up_rollout(uid, why);
    }
}
