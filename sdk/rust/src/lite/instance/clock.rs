//! The thread that says when a scheduled time is due.

use std::sync::Arc;
use std::time::Duration;

use belfry_common::time::{UnixMillis, format_time, now_millis};

use super::{LiteInstance, Phase};
use crate::lite::Result;
use crate::lite::items::{MISFIRE, Occasion};
use crate::lite::nodes::{Change, Nodes};

/// So that a step of the wall clock is noticed.
const LONGEST_SLEEP_MS: i64 = 1000;
/// A time that is noticed later than this, as after a suspension, has been missed.
const MAX_LATENESS_MS: i64 = 10_000;

impl LiteInstance {
    pub(super) fn keep_time(&self, mut handled_through: UnixMillis) {
        while !self.has_reached(Phase::Finishing) {
            let setup = self.setup();
            let next = setup.schedule.as_ref().and_then(|schedule| schedule.next_after(handled_through));
            let sleep = next.map_or(Duration::MAX, |next| {
                Duration::from_millis((next - now_millis()).clamp(0, LONGEST_SLEEP_MS) as u64)
            });
            drop(self.wait_until(sleep, |state| {
                state.phase > Phase::Working || !Arc::ptr_eq(&state.setup, &setup)
            }));
            // Of several times that have passed, the latest stands for all. A new schedule starts from now.
            let now = now_millis().max(handled_through);
            let schedule = setup.schedule.as_ref().filter(|_| next.is_some_and(|next| next <= now));
            if let Some(time) = schedule.and_then(|schedule| schedule.nth_last(handled_through, now, 0)) {
                self.announce(time, now - time > MAX_LATENESS_MS, setup.config.misfire);
            }
            handled_through = now;
        }
    }

    fn announce(&self, time: UnixMillis, is_late: bool, makes_up: bool) {
        let (session, is_firing) = self.read(|state| (state.session.clone(), state.is_firing));
        // Before the watcher's first look there is no session yet, though nothing is amiss.
        let is_cut_off = session.is_none() && self.read(|state| state.changes > 0);
        let is_missed = is_late || is_firing || is_cut_off;
        if is_missed && !makes_up {
            let why = if is_firing { "the last firing has not ended" } else { "this instance was away" };
            return tracing::info!(
                "job '{}' skips {}: {why}, and misfire is off",
                self.job,
                format_time(time)
            );
        }
        if let Some(nodes) = session.filter(|_| is_firing && self.read(|state| state.due.is_none())) {
            // The flags only show it; the firing does not depend on them.
            let _ = self.flag_misfire(&nodes);
        }
        let source = if is_missed { "MISFIRE" } else { "NORMAL_TRIGGER" };
        self.update(|state| state.due = Some((Occasion { scheduled_at: time, trigger: None }, source)));
    }

    fn flag_misfire(&self, nodes: &Nodes) -> Result {
        let own = nodes.items()?.into_iter().filter(|item| item.owner.as_ref() == Some(&self.id));
        let unflagged = own.filter(|item| !item.has_misfired && !item.is_disabled);
        nodes
            .commit(&Vec::from_iter(unflagged.map(|item| Change::Create(item.path(MISFIRE), String::new()))))
            .map(drop)
    }
}
