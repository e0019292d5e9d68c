//! Reasons that name other work: for whom capacity is reserved, and who holds a counted resource or a device.

use std::collections::BTreeSet;

use belfry_common::proto::{Reason, ReasonCode};
use belfry_common::time::{format_duration_ms, format_time};

use super::Placement;
use super::fleet::AgentId;
use super::queue::{QueueEntry, RequestClass, Work};
use super::shortages::Reader;

const JOBS_NAMED: usize = 5;
const HOLDERS_READ: usize = 1000;

impl Placement {
    /// For work that would fit but for what is kept for `holder` from `starts_ms`.
    pub(super) fn reservation_reason(
        &self,
        what: &str,
        (holder, starts_ms): (QueueEntry, u64),
        entry: QueueEntry,
        class: &RequestClass,
        reader: &Reader,
    ) -> Option<String> {
        let (name, group) = (reader.job_of)(holder.work)?;
        let holder = match reader.naming.allows(class, &group) {
            true => format!("job '{name}'"),
            false => "a job outside its group".to_owned(),
        };
        let own = match self.queue.estimate_of(entry) {
            Some(estimate) => {
                format!("is expected to take {}", format_duration_ms(estimate.next_multiple_of(1000)))
            }
            None => "has no estimate (expectedDuration or timeout would give it one)".to_owned(),
        };
        let until = reader.describe_time(starts_ms);
        Some(format!(
            "{what} is kept for {holder}, which is ahead of it and planned to start {until}, and this job {own}"
        ))
    }

    /// What to add to the reason of work that holds a reservation.
    pub(super) fn own_reservation(&self, entry: QueueEntry, reader: &Reader) -> Option<String> {
        if self.reservations.is_preempting(entry) {
            return Some("it starts when the attempts that give way to it have stopped".to_owned());
        }
        let starts_ms = self.reservations.planned_start_ms(entry)?;
        Some(format!("it has a reservation, and is planned to start {}", reader.describe_time(starts_ms)))
    }

    pub(super) fn count_reason(&self, class: &RequestClass, reader: &Reader) -> Option<Reason> {
        let (counts, together) = (self.fleet.counts(), u64::from(class.together));
        let (name, each, _) =
            counts.among(&class.demand.uses).find(|(_, each, free)| each * together > *free)?;
        let (used, count) = (counts.holders(name).used, counts.specs()[name].count);
        let by = self.name_holders(name, class, reader, |_| true);
        let by = by.unwrap_or_else(|| "lost attempts whose leases have not run out".to_owned());
        Some(ReasonCode::Resource.because(format!(
            "it needs {} of resource '{name}', and {used} of {count} are held by {by}",
            each * together
        )))
    }

    /// For work that finds too few devices on the agents that it may use.
    pub(super) fn device_reason(&self, class: &RequestClass, reader: &Reader) -> Option<Reason> {
        let shards_by = |name: &String| {
            let free = |id: AgentId| self.fleet[id].free_devices().get(name).copied().unwrap_or(0);
            self.fleet.eligible(class).map(|id| free(id) / class.demand.uses[name]).sum::<u32>()
        };
        let name = self.fleet.devices_among(&class.demand.uses).min_by_key(|name| shards_by(name))?;
        let by = self.name_holders(name, class, reader, |id| self.fleet.is_eligible(id, class));
        Some(ReasonCode::Resource.because(format!(
            "a shard needs {} of '{name}' on one agent, and too few are free{}",
            class.demand.uses[name],
            by.map_or(String::new(), |by| format!(": they are held by {by}"))
        )))
    }

    fn name_holders(
        &self,
        name: &str,
        class: &RequestClass,
        reader: &Reader,
        counts_on: impl Fn(AgentId) -> bool,
    ) -> Option<String> {
        let holders = self.fleet.counts().holders(name);
        let attempts = holders
            .attempts
            .iter()
            .map(|(id, agent)| (*agent, Work::Attempts(self.fleet[*agent].attempts[id].run)));
        let slots = holders.slots.iter().map(|((job, _), agent)| (*agent, Work::Slots(*job)));
        let relevant = slots.chain(attempts).filter(|(agent, _)| counts_on(*agent)).take(HOLDERS_READ);
        let (mut jobs, mut has_hidden) = (BTreeSet::new(), false);
        for (job, group) in relevant.filter_map(|(_, work)| (reader.job_of)(work)) {
            if reader.naming.allows(class, &group) {
                jobs.insert(job);
            } else {
                has_hidden = true;
            }
        }
        let mut names = Vec::from_iter(jobs.iter().take(JOBS_NAMED).map(|job| format!("job '{job}'")));
        names.extend((jobs.len() > JOBS_NAMED).then(|| "others".to_owned()));
        names.extend(has_hidden.then(|| "work outside its group".to_owned()));
        (!names.is_empty()).then(|| names.join(", "))
    }
}

impl Reader<'_> {
    /// To the second, since it is a guess.
    fn describe_time(&self, monotonic_ms: u64) -> String {
        match monotonic_ms.checked_sub(self.now.monotonic_ms).filter(|ahead| *ahead > 0) {
            Some(ahead) => {
                format!("at {}", format_time((self.now.wall() + ahead as i64 + 500).div_euclid(1000) * 1000))
            }
            None => "at any moment".to_owned(),
        }
    }
}
