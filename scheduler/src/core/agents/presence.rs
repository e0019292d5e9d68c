//! Agents coming and going: joining, reconciling, reporting, falling silent, and the shutdown.

use std::collections::{BTreeMap, BTreeSet};

use belfry_common::capability::{check_capabilities, for_user};
use belfry_common::id::AttemptId;
use belfry_common::labels::check_labels;
use belfry_common::name::check_name;
use belfry_common::proto::{
    AttemptState, Dismiss, Hello, OLDEST_PROTOCOL_VERSION, PROTOCOL_VERSION, ReasonCode, Report, Welcome,
    leader_message::Kind,
};
use belfry_common::resources::Resources;
use belfry_common::time::format_duration_ms;
use belfry_common::uses::check_uses;

use crate::core::placement::fleet::{Agent, AgentId, Presence};
use crate::core::{Core, Deadline, Effect};

/// A silence deadline found this late means that the leader itself was stalled.
const STALL_MS: u64 = 1000;
/// How long a lost agent stays in the list.
const REMEMBER_LOST_MS: u64 = 24 * 3_600_000;

/// One connection to a provider. Messages on a link that was replaced are ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkId(pub u64);

impl Core {
    pub fn agent_joined(&mut self, link: LinkId, mut hello: Hello) {
        let protocol = match self.check_hello(&hello) {
            Ok(protocol) => protocol,
            Err(refusal) => {
                self.tx.send(link, *refusal);
                self.tx.emit(Effect::Close(link));
                return;
            }
        };
        let id = self.placement.fleet_mut().find_or_add(&mut self.tx, &hello.name);
        self.close_link_to(id);
        let presence = if hello.leaving { Presence::Leaving(link) } else { Presence::Ready(link) };
        let reserved_for = self.placement.groups_reserving(&hello.labels);
        self.placement.fleet_mut().set_presence(&mut self.tx, id, presence);

        // A job that names no user would run as this one, so any may name it.
        if self.config.user.is_none() && !hello.own_user.is_empty() {
            hello.capabilities.push(for_user(&hello.own_user));
        }
        self.placement.fleet_mut().describe(&mut self.tx, id, &hello, reserved_for);
        self.expect_word_from(id);
        self.tx.send(link, Kind::Welcome(self.welcome(protocol)));
        self.reconcile(id, link, &hello);
    }

    pub fn welcome(&self, protocol: u32) -> Welcome {
        Welcome {
            cluster_id: self.status.cluster_id().to_owned(),
            epoch: self.status.epoch(),
            heartbeat_ms: self.config.agent_timeout.heartbeat_ms_among(1),
            log_retention_ms: self.config.history_retention_ms,
            protocol,
            keep_short_logs: self.config.history_is_scattered,
        }
    }

    /// Takes a lost agent off the list, for a provider that knows that it will not be back.
    pub fn forget_agent(&mut self, name: &str) {
        if let Some(id) = self.placement.fleet().find(name).filter(|id| self.placement.fleet()[*id].is_lost())
        {
            self.tx.cancel_deadline(Deadline::AgentSilence(id));
            self.placement.fleet_mut().forget(&mut self.tx, id);
        }
    }

    pub fn agent_heard(&mut self, link: LinkId) {
        if let Some(id) = self.placement.fleet().on_link(link) {
            self.placement.fleet_mut().note_heard(id, self.tx.monotonic_ms());
        }
    }

    pub fn agent_reported(&mut self, link: LinkId, report: Report) {
        let Some(id) = self.placement.fleet().on_link(link) else { return };
        self.placement.fleet_mut().note_heard(id, self.tx.monotonic_ms());
        let (attempt, ended) = (AttemptId(report.attempt_id), report.state().is_final());
        if self.placement.fleet()[id].attempts.contains_key(&attempt) {
            self.update_attempt(id, report);
        } else if ended {
            self.placement.fleet_mut().drop_superseded(id, attempt);
        }
        if ended {
            self.tx.send(link, Kind::Acknowledge(attempt.0));
        }
    }

    pub fn agent_leaving(&mut self, link: LinkId) {
        if let Some(id) = self.placement.fleet().on_link(link) {
            self.placement.fleet_mut().set_presence(&mut self.tx, id, Presence::Leaving(link));
            self.review_work_on(id);
        }
    }

    /// The agent keeps its attempts until it has been silent for `agent_timeout`.
    pub fn agent_disconnected(&mut self, link: LinkId) {
        let Some(id) = self.placement.fleet().on_link(link) else { return };
        let agent = &self.placement.fleet()[id];
        let was_leaving =
            agent.presence() == Presence::Leaving(link) || agent.autoscaled && agent.is_drained();
        if was_leaving && agent.attempts.is_empty() {
            self.mark_lost(id);
        } else {
            self.placement.fleet_mut().set_presence(&mut self.tx, id, Presence::Away);
            if self.placement.fleet()[id].offer_state.is_some() {
                self.expect_word_from(id);
            }
        }
    }

    /// Fires and launches nothing more.
    pub fn begin_shutdown(&mut self) {
        self.status.begin_shutdown();
        self.triggers.stop_firing();
        self.recall_local_queues();
        for id in self.local_agents().collect::<Vec<_>>() {
            self.stop_services_on(id);
        }
    }

    /// They end as `lost`.
    pub fn kill_local_attempts(&mut self) {
        for attempt in self.local_attempts() {
            self.kill(attempt);
        }
    }

    pub fn local_attempt_count(&self) -> usize {
        self.local_agents().map(|id| self.placement.fleet()[id].attempts.len()).sum()
    }

    pub fn has_local_agent(&self) -> bool {
        self.local_agents().any(|id| matches!(self.placement.fleet()[id].presence(), Presence::Ready(_)))
    }

    pub fn dismiss_local_agent(&mut self) {
        for link in self.local_agents().filter_map(|id| self.placement.fleet()[id].link()).collect::<Vec<_>>()
        {
            self.tx.send(link, Kind::Dismiss(Dismiss {}));
        }
    }

    /// Gives the agents that the store names a full timeout, counted from the takeover, to come back.
    pub(in crate::core) fn await_known_agents(&mut self) {
        self.follow_fleet_size();
        for id in self.placement.fleet().all().collect::<Vec<_>>() {
            match self.placement.fleet()[id].presence() {
                Presence::Lost(since) => {
                    let passed = (self.tx.wall() - since).clamp(0, REMEMBER_LOST_MS as i64) as u64;
                    self.tx.set_deadline(
                        Deadline::AgentSilence(id),
                        self.tx.monotonic_ms() + REMEMBER_LOST_MS - passed,
                    );
                }
                Presence::Away | Presence::Ready(_) | Presence::Leaving(_) => self.expect_word_from(id),
            }
        }
    }

    pub(in crate::core) fn on_agent_silence(&mut self, id: AgentId, due: u64) {
        let now = self.tx.monotonic_ms();
        if self.placement.fleet()[id].is_lost() {
            return self.forget_agent(&self.placement.fleet()[id].name.clone());
        }
        if now - due > STALL_MS {
            return self.expect_word_from(id);
        }
        // Moving the deadline at each message would cost more than the message.
        let fleet = self.placement.fleet();
        let mut silent_at = fleet[id].heard_at_ms + self.agent_timeout_ms();
        // While others are still coming back to a new leader, this one may only be waiting its turn.
        if fleet[id].is_awaited {
            silent_at = silent_at.max(fleet.last_return_ms() + 2 * self.heartbeat_ms());
        }
        if silent_at > now {
            return self.tx.set_deadline(Deadline::AgentSilence(id), silent_at);
        }
        self.close_link_to(id);
        self.mark_lost(id);
        let timeout = format_duration_ms(self.agent_timeout_ms());
        let what = format!("agent '{}' was silent for {timeout}", self.placement.fleet()[id].name);
        for attempt in self.placement.fleet()[id].attempt_ids() {
            self.lose_attempt(id, attempt, &what);
        }
        self.alert_of_lost_agent(&format!("{what} and is lost"));
        self.tx.emit(Effect::Warn(format!("{what} and is lost")));
    }

    pub(in crate::core) fn follow_fleet_size(&mut self) {
        let agents = self.placement.fleet().not_lost();
        self.placement.fleet_mut().size.follow(agents, self.tx.monotonic_ms(), self.config.agent_timeout);
    }

    /// What agents are asked to leave between their heartbeats.
    pub fn heartbeat_ms(&self) -> u64 {
        self.config.agent_timeout.heartbeat_ms_among(self.placement.fleet().size.agents())
    }

    fn agent_timeout_ms(&self) -> u64 {
        self.config.agent_timeout.ms_among(self.placement.fleet().size.agents())
    }

    fn close_link_to(&mut self, id: AgentId) {
        if let Some(link) = self.placement.fleet()[id].link() {
            self.tx.emit(Effect::Close(link));
        }
    }

    fn mark_lost(&mut self, id: AgentId) {
        let lost = Presence::Lost(self.tx.wall());
        self.placement.fleet_mut().set_presence(&mut self.tx, id, lost);
        self.tx.set_deadline(Deadline::AgentSilence(id), self.tx.monotonic_ms() + REMEMBER_LOST_MS);
        self.review_work_on(id);
    }

    /// Gives the version of the protocol to speak, or the refusal.
    fn check_hello(&self, hello: &Hello) -> Result<u32, Box<Kind>> {
        let protocol = hello.shared_protocol().ok_or_else(|| {
            Kind::Refusal(format!(
                "the agent speaks protocol {}, and this scheduler {OLDEST_PROTOCOL_VERSION} to {PROTOCOL_VERSION}; \
                 upgrade one release at a time",
                hello.protocol
            ))
        })?;
        let is_valid = check_name("--name", &hello.name)
            .and(check_labels("--label", &hello.labels))
            .and(check_uses("--resource", &hello.devices))
            .and(check_capabilities(&hello.capabilities));
        is_valid.map_err(|error| Kind::Refusal(error.to_string()))?;
        // One that is only away keeps its name too, or two of one name would swap at each change of leader.
        let is_another = |other: &&Agent| {
            other.link().is_some() && other.incarnation != hello.incarnation
                || !other.is_lost() && ![0, hello.data_dir_id].contains(&other.data_dir_id)
        };
        match self
            .placement
            .fleet()
            .find(&hello.name)
            .map(|id| &self.placement.fleet()[id])
            .filter(is_another)
        {
            Some(other) => Err(Kind::NameTaken(format!(
                "there is another agent named '{}'; give this one its own --name",
                other.name
            ))
            .into()),
            None => Ok(protocol),
        }
    }

    fn reconcile(&mut self, id: AgentId, link: LinkId, hello: &Hello) {
        let expected = BTreeSet::from_iter(self.placement.fleet()[id].attempt_ids());
        let superseded = hello.attempts.iter().filter(|known| !expected.contains(&AttemptId(known.id)));
        let superseded_attempts: BTreeMap<_, _> = superseded
            .map(|known| (AttemptId(known.id), bounded(known.cpu_milli, known.memory_mb)))
            .collect();
        for attempt in superseded_attempts.keys() {
            self.tx.send(link, Kind::Kill(attempt.0));
        }
        self.placement.fleet_mut().set_size(
            &mut self.tx,
            id,
            bounded(hello.cpu_milli, hello.memory_mb),
            superseded_attempts,
        );
        // An offer-based agent's hello lists none, so an attempt that it leaves out may well be running.
        let lists_attempts = self.placement.fleet()[id].offer_state.is_none();
        let known: BTreeSet<_> = hello.attempts.iter().map(|known| AttemptId(known.id)).collect();
        for attempt in expected {
            // The end of an earlier one may have ended it too.
            let Some(&(run, item)) = self.runs.live_attempts().get(&attempt) else { continue };
            let is_known = known.contains(&attempt);
            let record = self.attempt_record(attempt);
            let is_retired =
                (record.leaving.is_some() || record.is_detached) && self.is_being_stopped(attempt);
            if !is_known && record.incarnation != hello.incarnation {
                self.lose_attempt(id, attempt, &format!("agent '{}' restarted", hello.name));
            } else if self.runs[run].is_stopping() || record.preemption.is_some() || is_retired {
                self.tx.send(link, Kind::Kill(attempt.0));
            } else if !is_known
                && lists_attempts
                && (record.is_detached || self.has_lost_its_queue(run, item))
            {
                let reason = ReasonCode::AgentLost.because("was taken back before it began");
                self.update_attempt(id, Report::ended(attempt, AttemptState::Killed, reason));
            } else if !is_known && !record.is_detached {
                self.resend_launch(id, attempt);
            }
        }
        self.reconcile_warm_workers(id, link, &hello.warm_workers);
        if self.placement.fleet()[id].is_overbooked() {
            self.vacate_idle_slots(id);
        }
        self.review_work_on(id);
    }

    /// Gives up an attempt whose processes may still be alive somewhere.
    fn lose_attempt(&mut self, agent: AgentId, attempt: AttemptId, why: &str) {
        self.await_lease_of(attempt);
        let reason = ReasonCode::AgentLost.because(format!("was lost: {why}"));
        self.update_attempt(agent, Report::ended(attempt, AttemptState::Lost, reason));
    }

    /// An offer-based agent has nothing to say between offers, so its provider watches over its allocations instead.
    fn expect_word_from(&mut self, id: AgentId) {
        if self.placement.fleet()[id].offer_state.is_some() && self.placement.fleet()[id].link().is_some() {
            return self.tx.cancel_deadline(Deadline::AgentSilence(id));
        }
        self.tx.set_deadline(Deadline::AgentSilence(id), self.tx.monotonic_ms() + self.agent_timeout_ms());
    }

    pub(in crate::core) fn local_agents(&self) -> impl Iterator<Item = AgentId> {
        self.placement.fleet().all().filter(|id| self.placement.fleet()[*id].local)
    }

    fn local_attempts(&self) -> Vec<AttemptId> {
        self.local_agents().flat_map(|id| self.placement.fleet()[id].attempt_ids()).collect()
    }
}

/// Keeps sums of what a peer claims from overflowing.
fn bounded(cpu_milli: u64, memory_mb: u64) -> Resources {
    Resources { cpu_milli: cpu_milli.min(1 << 40), memory_mb: memory_mb.min(1 << 40) }
}
