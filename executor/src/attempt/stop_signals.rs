//! The ways in which the agent ends an attempt early.

use std::time::Duration;

use belfry_common::id::AttemptId;
use belfry_common::proto::{AttemptState, Launch, Reason, ReasonCode, Report};
use belfry_common::time::format_duration_ms;
use tokio::sync::oneshot;

use crate::lease::Lease;

pub struct StopSignals {
    /// By completing or dropping it.
    pub stop: oneshot::Receiver<()>,
    pub lease: Lease,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Interruption {
    Stopped,
    TimedOut,
    OutOfMemory,
    LeaseOver,
}

impl Interruption {
    pub fn outcome(self, launch: &Launch) -> (AttemptState, Reason) {
        match self {
            Self::Stopped => (AttemptState::Killed, ReasonCode::Cancelled.because("was stopped")),
            Self::TimedOut => {
                let what = format!("timed out after {}", format_duration_ms(launch.timeout_ms()));
                (AttemptState::TimedOut, ReasonCode::Timeout.because(what))
            }
            Self::OutOfMemory => {
                let what = format!("went over its memory limit of {} MB", launch.memory_mb);
                (AttemptState::OutOfMemory, ReasonCode::OutOfMemory.because(what))
            }
            Self::LeaseOver => {
                let what = format!(
                    "was lost: no leader renewed its lease for {}",
                    format_duration_ms(launch.lease_ms())
                );
                (AttemptState::Lost, ReasonCode::Lease.because(what))
            }
        }
    }
}

/// The timeout counts from the call, so fetching the app and running it each get the whole of it.
pub(super) async fn interruption(launch: &Launch, stop_signals: &mut StopSignals) -> Interruption {
    if stop_signals.stop.is_terminated() {
        return Interruption::Stopped;
    }
    tokio::select! {
        biased;
        () = stop_signals.lease.over() => Interruption::LeaseOver,
        _ = &mut stop_signals.stop => Interruption::Stopped,
        () = tokio::time::sleep(Duration::from_millis(launch.timeout_ms())), if launch.timeout_ms.is_some() => Interruption::TimedOut,
    }
}

/// For what comes before the start. The error is the attempt's last report.
pub(super) async fn unless_interrupted<T>(
    launch: &Launch,
    stop_signals: &mut StopSignals,
    work: impl Future<Output = Result<T, Reason>>,
) -> Result<T, Report> {
    let outcome = tokio::select! {
        biased;
        why = interruption(launch, stop_signals) => Err(why.outcome(launch)),
        outcome = work => outcome.map_err(|reason| (AttemptState::Failed, reason)),
    };
    outcome.map_err(|(state, reason)| Report::ended(AttemptId(launch.attempt_id), state, reason))
}
