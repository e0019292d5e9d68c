//! The Mesos tasks of an executor. An attempt starts only in one, and a task ends only when it is empty.

use std::collections::BTreeMap;

use belfry_common::id::AttemptId;
use belfry_common::proto::AttemptState;

#[derive(Default)]
pub struct Loans(BTreeMap<u64, Loan>);

#[derive(Default)]
struct Loan {
    attempt: Option<AttemptId>,
    last_result: Option<AttemptState>,
    is_ending: bool,
}

impl Loans {
    pub fn ids(&self) -> Vec<u64> {
        self.0.keys().copied().collect()
    }

    pub fn add(&mut self, loan: u64) {
        self.0.entry(loan).or_default();
    }

    /// Whether the attempt may start in it.
    pub fn occupy(&mut self, loan: u64, attempt: AttemptId) -> bool {
        let vacant = self.0.get_mut(&loan).filter(|loan| !loan.is_ending && loan.attempt.is_none());
        vacant.map(|loan| loan.attempt = Some(attempt)).is_some()
    }

    pub fn vacate(&mut self, attempt: AttemptId, result: AttemptState) {
        if let Some(loan) = self.0.values_mut().find(|loan| loan.attempt == Some(attempt)) {
            loan.attempt = None;
            loan.last_result = Some(result);
        }
    }

    /// Gives the attempt that must be stopped first.
    pub fn end(&mut self, loan: u64) -> Option<AttemptId> {
        let loan = self.0.get_mut(&loan)?;
        loan.is_ending = true;
        loan.attempt
    }

    /// Each with the result of its last attempt.
    pub fn take_ended(&mut self) -> Vec<(u64, Option<AttemptState>)> {
        self.0
            .extract_if(.., |_, loan| loan.is_ending && loan.attempt.is_none())
            .map(|(id, loan)| (id, loan.last_result))
            .collect()
    }
}
