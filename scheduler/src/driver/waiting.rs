//! Calls that wait for something in the core. A tick tries only those that it may concern.

use std::collections::BTreeMap;

use belfry_common::id::{AttemptId, RunId};

use super::{Answer, Unavailable};
use crate::core::{ConsumerWakeup, Core, Key, Tick};

/// Calls that await the same thing form a line. If the first must go on waiting, so must the rest.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Awaited {
    /// A shard to lease.
    ConsumerLease { job: String, tenant: Option<String>, run: Option<RunId>, groups: Vec<String> },
    /// News for the instance of this id.
    Instance(String),
    /// A change of this job's endpoints from this version.
    Endpoints(String, String),
    /// The end of this attempt, or without one the shard's first.
    Attempt { run: RunId, item: u32, attempt: Option<AttemptId> },
}

/// Gives `None` to go on waiting.
pub(super) type Try = Box<dyn FnMut(Result<&mut Core, Unavailable>) -> Option<Answer> + Send>;

#[derive(Default)]
pub(super) struct WaitingCalls {
    /// Each by the numbers of its calls, which is the order of their arrival.
    lines: BTreeMap<Awaited, BTreeMap<u64, Try>>,
    /// The lines to try, by the number of their first call, so that the longest waiting is served first.
    due: BTreeMap<u64, Awaited>,
}

impl WaitingCalls {
    pub fn add(&mut self, awaited: Awaited, number: u64, call: Try) {
        self.lines.entry(awaited).or_default().insert(number, call);
    }

    pub fn remove(&mut self, awaited: &Awaited, number: u64) {
        let Some(line) = self.lines.get_mut(awaited) else { return };
        line.remove(&number);
        if line.is_empty() {
            self.lines.remove(awaited);
        }
    }

    pub fn has_due(&self) -> bool {
        !self.due.is_empty()
    }

    /// Tries the first call of a line that is due.
    pub fn try_next(&mut self, core: &mut Core) -> Option<Answer> {
        let (_, awaited) = self.due.pop_first()?;
        let mut first = self.lines.get_mut(&awaited)?.first_entry()?;
        let (number, answer) = (*first.key(), first.get_mut()(Ok(core))?);
        self.remove(&awaited, number);
        self.due.extend(self.lines.get_key_value(&awaited).and_then(by_first_call));
        Some(answer)
    }

    pub fn note(&mut self, tick: &Tick) {
        if self.lines.is_empty() {
            return;
        }
        for wakeup in &tick.consumer_wakeups {
            match wakeup {
                ConsumerWakeup::All => self.due.extend(self.lines.iter().filter_map(by_first_call)),
                ConsumerWakeup::Job(job) => self.wake_consumers(job, None),
                ConsumerWakeup::Endpoints(job) => {
                    let later = self.lines.range(Awaited::Endpoints(job.clone(), String::new())..);
                    let own = later.take_while(
                        |(awaited, _)| matches!(awaited, Awaited::Endpoints(own, _) if own == job),
                    );
                    self.due.extend(own.filter_map(by_first_call));
                }
                ConsumerWakeup::Instance(id) => {
                    let line = self.lines.get_key_value(&Awaited::Instance(id.clone()));
                    self.due.extend(line.and_then(by_first_call));
                }
                ConsumerWakeup::Offer(job, tenant) => {
                    self.wake_consumers(job, Some(&None));
                    self.wake_consumers(job, Some(tenant));
                }
            }
        }
        for write in &tick.writes {
            match write.key {
                Key::Run(run) => self.wake_followers(run, 0, u32::MAX),
                Key::Shard(run, item) => self.wake_followers(run, item, item),
                _ => {}
            }
        }
    }

    pub fn refuse_all(&mut self, why: &Unavailable) {
        for mut call in std::mem::take(self).lines.into_values().flat_map(BTreeMap::into_values) {
            if let Some(answer) = call(Err(why.clone())) {
                answer(Err(why.clone()));
            }
        }
    }

    /// All of the job's, or only those that ask for this tenant.
    fn wake_consumers(&mut self, of_job: &str, only: Option<&Option<String>>) {
        let first = Awaited::ConsumerLease {
            job: of_job.to_owned(),
            tenant: only.cloned().flatten(),
            run: None,
            groups: Vec::new(),
        };
        let is_meant = |awaited: &Awaited| match awaited {
            Awaited::ConsumerLease { job, tenant, .. } => {
                job == of_job && only.is_none_or(|only| only == tenant)
            }
            Awaited::Instance(_) | Awaited::Endpoints(..) | Awaited::Attempt { .. } => false,
        };
        self.due.extend(
            self.lines.range(first..).take_while(|(awaited, _)| is_meant(awaited)).filter_map(by_first_call),
        );
    }

    fn wake_followers(&mut self, run: RunId, first_item: u32, last_item: u32) {
        let first = Awaited::Attempt { run, item: first_item, attempt: None };
        let last = Awaited::Attempt { run, item: last_item, attempt: Some(AttemptId(u64::MAX)) };
        self.due.extend(self.lines.range(first..=last).filter_map(by_first_call));
    }
}

fn by_first_call((awaited, line): (&Awaited, &BTreeMap<u64, Try>)) -> Option<(u64, Awaited)> {
    Some((*line.keys().next()?, awaited.clone()))
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn the_longest_waiting_call_is_tried_first_and_only_those_that_wakeup_concerns() {
        let (mut calls, (tried, order)) = (WaitingCalls::default(), mpsc::channel());
        let waiting =
            [("job", Some("z")), ("job", Some("a")), ("other", None), ("job", Some("z")), ("job", None)];
        for (number, (job, tenant)) in (0..).zip(waiting) {
            let awaited = Awaited::ConsumerLease {
                job: job.into(),
                tenant: tenant.map(Into::into),
                run: None,
                groups: Vec::new(),
            };
            let tried = tried.clone();
            calls.add(
                awaited,
                number,
                Box::new(move |_| {
                    tried.send(number).unwrap();
                    None
                }),
            );
        }
        let mut tried_after = |wakeup| {
            let mut core = Core::default();
            calls.note(&Tick { consumer_wakeups: [wakeup].into(), ..core.settle() });
            while calls.has_due() {
                calls.try_next(&mut core);
            }
            Vec::from_iter(order.try_iter())
        };
        assert_eq!(tried_after(ConsumerWakeup::Offer("job".into(), Some("a".into()))), [1, 4]);
        assert_eq!(tried_after(ConsumerWakeup::Job("job".into())), [0, 1, 4]);
    }
}
