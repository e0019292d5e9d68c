//! A schedule's position: which times are accounted for, and which of them became runs.
//!
//! The stretches that became runs are remembered so that a reset, after the clock was wrongly ahead,
//! can go back over the skipped times without repeating one that ran.

use belfry_common::proto::{PositionRecord, Span};
use belfry_common::schedule::Schedule;
use belfry_common::time::UnixMillis;

const MAX_SPANS: usize = 8;

pub(in crate::core) fn note_fired(position: &mut PositionRecord, span: Span) {
    match position.fired.last_mut() {
        Some(last) if position.firing => last.through = span.through,
        _ => position.fired.push(span),
    }
    position.accounted_through = position.accounted_through.max(span.through);
    position.firing = true;
    position.open_skip = None;
    if position.fired.len() > MAX_SPANS {
        close_least_useful_gap(&mut position.fired);
    }
}

pub(in crate::core) fn note_skipped(position: &mut PositionRecord, through: UnixMillis, run: u64) {
    position.accounted_through = through;
    position.firing = false;
    position.open_skip = Some(run);
}

/// A changed schedule starts from now, but never goes back over times that are accounted for.
pub(in crate::core) fn restart(position: &mut PositionRecord, now: UnixMillis) {
    position.accounted_through = position.accounted_through.max(now);
    position.firing = false;
    position.open_skip = None;
}

/// Moves back to `now`. What ran beyond it will be stepped over.
pub(in crate::core) fn rewind(position: &mut PositionRecord, now: UnixMillis) {
    let beyond = position.fired.iter().filter(|span| span.through > now);
    let beyond: Vec<_> =
        beyond.map(|span| Span { from: span.from.max(now + 1), through: span.through }).collect();
    position.fired_ahead.splice(0..0, beyond);
    position.fired.retain(|span| span.from <= now);
    if let Some(last) = position.fired.last_mut() {
        last.through = last.through.min(now);
    }
    position.accounted_through = now;
    position.firing = false;
    position.open_skip = None;
}

pub(in crate::core) fn is_in_fired_span(position: &PositionRecord, time: UnixMillis) -> bool {
    position.fired.iter().chain(&position.fired_ahead).any(|span| (span.from..=span.through).contains(&time))
}

/// The next time that will be accounted for.
pub(in crate::core) fn next_time(position: &PositionRecord, schedule: &Schedule) -> Option<UnixMillis> {
    position.fired_ahead.iter().try_fold(schedule.next_after(position.accounted_through)?, |next, span| {
        if (span.from..=span.through).contains(&next) {
            schedule.next_after(span.through)
        } else {
            Some(next)
        }
    })
}

/// A closed gap stays skipped through a reset, so give up the one that is narrowest for its age.
fn close_least_useful_gap(spans: &mut Vec<Span>) {
    let newest = spans[spans.len() - 1].from;
    let worth = |later: usize| {
        (spans[later].from - spans[later - 1].through) as f64 / (newest - spans[later].from + 1) as f64
    };
    let later =
        (1..spans.len()).min_by(|a, b| worth(*a).total_cmp(&worth(*b))).expect("there are several spans");
    spans[later - 1].through = spans.remove(later).through;
}
