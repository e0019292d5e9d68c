//! The Mesos tasks of an executor. An attempt starts only in one, and a task ends only when it is empty.

use std::collections::BTreeMap;

use belfry_common::id::AttemptId;
use belfry_common::proto::AttemptState;

#[derive(Default)]
pub struct Allocations(BTreeMap<u64, Allocation>);

#[derive(Default)]
struct Allocation {
    attempt: Option<AttemptId>,
    last_result: Option<AttemptState>,
    is_ending: bool,
}

impl Allocations {
    pub fn ids(&self) -> Vec<u64> {
        self.0.keys().copied().collect()
    }

    pub fn add(&mut self, allocation: u64) {
        self.0.entry(allocation).or_default();
    }

    /// Assigns the attempt to the allocation. False if that is unknown, ending or occupied.
    pub fn occupy(&mut self, allocation: u64, attempt: AttemptId) -> bool {
        let Some(allocation) = self.0.get_mut(&allocation) else { return false };
        if allocation.is_ending || allocation.attempt.is_some() {
            return false;
        }
        allocation.attempt = Some(attempt);
        true
    }

    pub fn vacate(&mut self, attempt: AttemptId, result: AttemptState) {
        if let Some(allocation) = self.0.values_mut().find(|allocation| allocation.attempt == Some(attempt)) {
            allocation.attempt = None;
            allocation.last_result = Some(result);
        }
    }

    /// Gives the attempt that must be stopped first.
    pub fn end(&mut self, allocation: u64) -> Option<AttemptId> {
        let allocation = self.0.get_mut(&allocation)?;
        allocation.is_ending = true;
        allocation.attempt
    }

    /// Removes the allocations that have ended. Each comes with the result of its last attempt.
    pub fn take_ended(&mut self) -> Vec<(u64, Option<AttemptState>)> {
        self.0
            .extract_if(.., |_, allocation| allocation.is_ending && allocation.attempt.is_none())
            .map(|(id, allocation)| (id, allocation.last_result))
            .collect()
    }
}
