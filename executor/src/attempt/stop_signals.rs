//! The ways in which the agent ends an attempt early.

use std::time::Duration;

use belfry_common::proto::{AttemptState, Launch, Reason, ReasonCode};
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
    tokio::select! {
        biased;
        () = stop_signals.lease.over() => Interruption::LeaseOver,
        _ = &mut stop_signals.stop => Interruption::Stopped,
        () = tokio::time::sleep(Duration::from_millis(launch.timeout_ms())), if launch.timeout_ms.is_some() => Interruption::TimedOut,
    }
}
