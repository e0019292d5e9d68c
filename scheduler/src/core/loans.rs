//! Agents that lend their room one offer at a time, and the loans taken from them.
//!
//! An offer is open for one step. Each shard or slot that is placed in it becomes a loan, which the
//! source is told to take, and told to repay when the room is given back.

use std::collections::BTreeMap;

use belfry_common::id::AttemptId;
use belfry_common::labels::Labels;
use belfry_common::proto::{
    AgentRecord, AttemptState, Demand, Hello, Loan, PROTOCOL_VERSION, ReasonCode, Report,
    leader_message::Kind,
};

use super::fleet::{AgentId, Lender};
use super::{Core, Key, LinkId, Offer};

/// The same under every leader, so that each is told of the live attempts. Only a restore breaks with it.
const INCARNATION: u64 = 1;

/// Room on an agent that has been taken for one shard.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub agent: AgentId,
    pub loan: Option<u64>,
}

/// How a loan ended without being repaid, with the cause.
pub enum LoanLoss {
    /// No process was started in it, and another try may work.
    Unused(String),
    /// No process could be started in it.
    Unusable(String),
    /// A process may have run in it, and may still.
    Lost(String),
}

impl Core {
    /// The source is then told of every loan that it has, and of the attempts in them.
    pub fn lender_joined(&mut self, link: LinkId, name: String, lender_id: String, labels: Labels) {
        let id = self.fleet.find_or_add(&name);
        self.fleet[id].lender.get_or_insert_with(Lender::default).id = lender_id;
        for loan in self.loans_on(id).into_values() {
            self.send(link, Kind::Borrow(loan));
        }
        let total = self.fleet[id].total();
        let hello = Hello {
            protocol: PROTOCOL_VERSION,
            name: name.clone(),
            incarnation: INCARNATION,
            cpu_milli: total.cpu_milli,
            memory_mb: total.memory_mb,
            isolation: "container".into(),
            labels,
            ..Default::default()
        };
        self.agent_joined(link, hello);
        self.changed.insert(Key::Agent(name));
    }

    /// Those that are not lost.
    pub fn lenders(&self) -> Vec<AgentRecord> {
        let agents = self.fleet.all().map(|id| &self.fleet[id]);
        agents
            .filter(|agent| agent.lender.is_some() && !agent.is_lost())
            .map(|agent| agent.to_record())
            .collect()
    }

    pub fn lender_offers(&mut self, link: LinkId, offer: Offer) {
        if let Some(id) = self.fleet.on_link(link) {
            // Stored so that the next leader's explanations have a size to go by.
            if !self.fleet[id].total().covers(offer.total) {
                self.changed.insert(Key::Agent(self.fleet[id].name.clone()));
            }
            self.fleet.open_offer(id, offer);
            self.open_offers.push(id);
        }
    }

    pub fn loan_lost(&mut self, link: LinkId, loan: u64, loss: LoanLoss) {
        let Some(agent) = self.fleet.on_link(link) else { return };
        if let Some(attempt) = self.loans_on(agent).get(&loan).and_then(|loan| loan.attempt_id).map(AttemptId)
        {
            let (run, item) = self.live_attempts[&attempt];
            let (state, reason) = match loss {
                LoanLoss::Unused(why) if self.last_attempt(run, item).started_at.is_none() => {
                    (AttemptState::Killed, ReasonCode::AgentLost.because(format!("did not start: {why}")))
                }
                LoanLoss::Unusable(why) => (
                    AttemptState::Failed,
                    ReasonCode::LaunchFailed.because(format!("could not start: {why}")),
                ),
                LoanLoss::Unused(why) | LoanLoss::Lost(why) => {
                    self.await_lease_of(attempt);
                    (AttemptState::Lost, ReasonCode::AgentLost.because(format!("was lost: {why}")))
                }
            };
            self.update_attempt(agent, Report::ended(attempt, state, reason));
        }
        self.vacate_loan(agent, loan);
    }

    pub(super) fn close_offers(&mut self) {
        for id in std::mem::take(&mut self.open_offers) {
            self.fleet[id].lender.iter_mut().for_each(|lender| lender.is_open = false);
        }
    }

    pub(super) fn take_room(&mut self, agent: AgentId, demand: &Demand, job_name: &str, item: u32) -> Place {
        self.fleet.take(agent, demand);
        let link = self.fleet[agent].link().filter(|_| self.fleet[agent].lender.is_some());
        let loan = link.map(|link| {
            let id = self.next_in_sequence();
            self.send(
                link,
                Kind::Borrow(Loan {
                    id,
                    demand: Some(demand.clone()),
                    job_name: job_name.to_owned(),
                    item,
                    attempt_id: None,
                }),
            );
            id
        });
        Place { agent, loan }
    }

    pub(super) fn give_room_back(&mut self, place: Place, demand: &Demand) {
        self.fleet.give_back(place.agent, demand);
        self.fleet[place.agent].busy_at_ms = self.now.monotonic_ms;
        if let Some((link, loan)) = self.fleet[place.agent].link().zip(place.loan) {
            self.send(link, Kind::Repay(loan));
        }
    }

    fn loans_on(&self, agent: AgentId) -> BTreeMap<u64, Loan> {
        let of_slots = self.fleet[agent].slots.iter().filter_map(|&(job, item)| {
            let (slot, job_name) = (self.slot_record(job, item)?, self.jobs[&job].spec().name.clone());
            Some(Loan { id: slot.loan?, demand: slot.demand, job_name, item, attempt_id: None })
        });
        let of_attempts = self.fleet[agent].attempts.iter().filter_map(|id| {
            let (run, item) = self.live_attempts[id];
            let (attempt, job_name) =
                (self.last_attempt(run, item), self.runs[&run].entry.run.job_name.clone());
            Some(Loan {
                id: attempt.loan?,
                demand: attempt.demand.clone(),
                job_name,
                item,
                attempt_id: Some(id.0),
            })
        });
        of_slots.chain(of_attempts).map(|loan| (loan.id, loan)).collect()
    }
}
