//! The thread that runs firings, one at a time.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use belfry_common::id::RunId;
use belfry_common::secret::Quotable;
use belfry_common::time::{format_time, now_millis};

use super::barrier::Stage;
use super::item_locks::ItemLock;
use super::{LiteInstance, Phase, State};
use crate::context::{Attempt, lock};
use crate::jobs::{describe, guarded};
use crate::lite::items::Occasion;
use crate::lite::layout::{CLOCK, SEPARATOR};
use crate::lite::nodes::Nodes;
use crate::lite::runtime::warn;
use crate::lite::setup::Listener;
use crate::lite::traces::Tracer;
use crate::lite::{Firing, ItemFailed, Result};
use crate::{Canceller, Context};

impl LiteInstance {
    pub(super) fn keep_running(&self) {
        let mut seen = 0;
        loop {
            let has_news = |state: &State| {
                let has_work = state.due.is_some()
                    || !state.triggers.is_empty()
                    || state.has_orphans && state.changes != seen;
                state.phase > Phase::Working || has_work && state.session.is_some()
            };
            let changes = self.wait_until(Duration::MAX, has_news).changes;
            seen = changes;
            if self.has_reached(Phase::Finishing) {
                return self.advance_to(Phase::Leaving);
            }
            if let Err(error) = self.run_orphans().and_then(|()| self.fire_next()) {
                warn(&self.job, format_args!("a firing was given up: {error}"));
            }
        }
    }

    pub(super) fn run_orphans(&self) -> Result {
        while self.read(|state| state.has_orphans && state.phase == Phase::Working)
            && let Some(held) = self.persistently(|nodes| self.take_over(nodes))?
        {
            self.while_firing(|| self.run(&held.item_lock, &[], "FAILOVER"))?;
        }
        Ok(())
    }

    fn fire_next(&self) -> Result {
        let trigger =
            |state: &mut State| state.triggers.pop_front().map(|occasion| (occasion, "NORMAL_TRIGGER"));
        // The older first, so that neither kind can starve the other.
        let next = self.update(|state| match (state.due, state.triggers.front()) {
            (Some((due, _)), Some(first)) if first.scheduled_at < due.scheduled_at => trigger(state),
            _ => state.due.take().or_else(|| trigger(state)),
        });
        next.map_or(Ok(()), |(occasion, source)| self.while_firing(|| self.fire(occasion, source)))
    }

    fn while_firing(&self, work: impl FnOnce() -> Result) -> Result {
        let was_firing = self.update(|state| std::mem::replace(&mut state.is_firing, true));
        let outcome = work();
        self.update(|state| state.is_firing = was_firing);
        outcome
    }

    fn fire(&self, occasion: Occasion, source: &'static str) -> Result {
        let setup = self.setup();
        if let Ok(limit) = u64::try_from(setup.config.max_time_diff_seconds) {
            let apart_ms = self.persistently(clock_difference_ms)?;
            let problem = format!(
                "the clock is {} s from ZooKeeper's, and maxTimeDiffSeconds is {limit}",
                apart_ms as f64 / 1000.0
            );
            if apart_ms > limit * 1000 && !setup.tolerates(Err(problem.into())) {
                return Ok(());
            }
        }
        self.lock_own(occasion)?.map_or(Ok(()), |(held, owned)| self.run(&held.item_lock, &owned, source))
    }

    /// `owned` are the items for which this instance answers at the barriers.
    fn run(&self, item_lock: &ItemLock, owned: &[u32], source: &'static str) -> Result {
        let (firing, setup) = (self.firing_of(item_lock), &item_lock.setup);
        let tracer = Tracer::new(self.host.traces.as_ref(), &firing, &self.ip, source);
        let call = |listener: &Listener, stage| {
            setup.tolerates(match (listener, stage) {
                (Listener::Each(listener), Stage::Started) => guarded(|| listener.before(&firing)),
                (Listener::Each(listener), Stage::Completed) => guarded(|| listener.after(&firing)),
                (Listener::Once(listener), _) => {
                    self.meet(stage, &**listener, &firing, item_lock.mark.occasion, owned)
                }
            })
        };
        tracer.state("TASK_STAGING", format!("Job '{}' execute begin.", self.job));
        if !setup.listeners.iter().all(|listener| call(listener, Stage::Started)) {
            tracer.state("TASK_ERROR", "a listener failed before the items".to_owned());
            return firing.items.keys().try_for_each(|number| self.release(item_lock, *number));
        }
        tracer.state("TASK_RUNNING", String::new());
        let failures = self.run_items(item_lock, &firing, &tracer);
        let listed = Vec::from_iter(failures.iter().map(|(number, cause)| format!("{number}={cause}")));
        match failures.is_empty() {
            true => tracer.state("TASK_FINISHED", String::new()),
            false => tracer.state("TASK_ERROR", format!("{{{}}}", listed.join(", "))),
        }
        for listener in setup.listeners.iter() {
            call(listener, Stage::Completed);
        }
        Ok(())
    }

    fn firing_of(&self, item_lock: &ItemLock) -> Firing {
        let parameter = |number: u32| (number, item_lock.setup.item_parameters.get(&number.into()).cloned());
        let items: BTreeMap<_, _> = item_lock.unfinished().into_keys().map(parameter).collect();
        let list = Vec::from_iter(items.keys().map(u32::to_string)).join(",");
        let (kind, last) = (
            if item_lock.is_takeover() { "FAILOVER" } else { "READY" },
            format!("{}-{}", self.id, RunId(item_lock.mark.run)),
        );
        Firing {
            config: item_lock.setup.config.clone(),
            task_id: [&self.job, &list, kind, &last].join(SEPARATOR),
            scheduled_at: format_time(item_lock.mark.occasion.scheduled_at),
            items,
        }
    }

    /// Gives the causes of those that failed.
    fn run_items(&self, item_lock: &ItemLock, firing: &Firing, tracer: &Tracer) -> BTreeMap<u32, String> {
        let (waiting, failures) = (Mutex::new(item_lock.unfinished()), Mutex::new(BTreeMap::new()));
        let next = || lock(&waiting).pop_first();
        let work_off = || {
            while let Some((number, canceller)) = next() {
                match self.run_item(item_lock, firing, tracer, number, &canceller) {
                    Ok(failure) => lock(&failures).extend(failure.map(|cause| (number, cause))),
                    Err(error) => warn(&self.job, format_args!("item {number}: {error}")),
                }
            }
        };
        let threads = guarded(|| Ok(item_lock.setup.pool.threads(&firing.config))).unwrap_or(1);
        std::thread::scope(|scope| {
            for _ in 1..threads.min(firing.items.len()) {
                // With fewer threads than wanted, the items only take longer.
                let _ = std::thread::Builder::new().spawn_scoped(scope, work_off);
            }
            work_off();
        });
        std::mem::take(&mut lock(&failures))
    }

    fn run_item(
        &self,
        item_lock: &ItemLock,
        firing: &Firing,
        tracer: &Tracer,
        number: u32,
        canceller: &Canceller,
    ) -> Result<Option<String>> {
        let is_cancelled = || canceller.is_cancelled() || self.has_reached(Phase::Cancelling);
        let token = if is_cancelled() {
            None
        } else {
            self.persistently(|nodes| self.confirm(nodes, item_lock, number))?
        };
        let (mut outcome, mut failure) = (Ok(()), None);
        match token {
            Some(token) => tracer.item(number, || {
                outcome = self.work.run(self.context(item_lock, firing, number, token, canceller));
                failure = outcome
                    .as_ref()
                    .err()
                    .map(|error| Quotable::among(&firing.config.props).mask(&describe(error)));
                failure.clone()
            }),
            None => failure = Some("it was cancelled or went to another instance before it began".to_owned()),
        }
        let is_handed_over = failure.is_some() && is_cancelled() && firing.config.fails_over();
        let released = if is_handed_over { Ok(()) } else { self.release(item_lock, number) };
        if !is_cancelled() {
            item_lock
                .setup
                .tolerates(outcome.map_err(|cause| ItemFailed::new(number, &firing.task_id, cause).into()));
        }
        released.map(|()| failure)
    }

    fn context(
        &self,
        item_lock: &ItemLock,
        firing: &Firing,
        number: u32,
        token: u64,
        canceller: &Canceller,
    ) -> Context {
        let attempt = Attempt {
            job_name: self.job.clone(),
            job_class: Some(self.work.class().to_owned()),
            run_id: RunId(item_lock.mark.run).to_string(),
            task_id: firing.task_id.clone(),
            scheduled_at: firing.scheduled_at.clone(),
            sharding_item: number,
            sharding_total_count: firing.config.sharding_total_count,
            sharding_parameter: firing.items[&number].clone().unwrap_or_default(),
            job_parameter: firing.config.job_parameter.clone(),
            attempt: item_lock.mark.attempt,
            fencing_token: token,
            props: firing.config.props.clone(),
            ..Attempt::default()
        };
        let mut context = Context::new(attempt, canceller.clone(), |_, _| {});
        context.yields = self.yields.clone();
        context
    }
}

/// Beyond what the round trip can explain.
fn clock_difference_ms(nodes: &Nodes) -> Result<u64> {
    let before = now_millis();
    if !nodes.put(CLOCK, "")? {
        nodes.ensure(CLOCK)?;
    }
    let theirs = nodes.get(CLOCK)?.map_or(before, |node| node.stat.mtime);
    Ok((before - theirs).max(theirs - now_millis()).max(0) as u64)
}
