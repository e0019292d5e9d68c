//! A job's `retry`.

use belfry_common::invalid::Invalid;
use belfry_common::proto::{Backoff, Named, RetrySpec};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use crate::values::{Choice, Duration, trimmed};

type BackoffChoice = Choice<Backoff>;

/// When a failed shard is tried again.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RetryPolicy {
    /// How many attempts a shard gets, with the first.
    pub max_attempts: Option<u32>,
    /// How the pause before each retry is found. The default is `exponential`, unless `delays` or `cron` is
    /// given.
    pub backoff: Option<BackoffChoice>,
    /// The first pause of `exponential`, each pause of `fixed`, and the shortest of `random`.
    pub delay: Option<Duration>,
    /// By how much each pause of `exponential` grows.
    pub factor: Option<f64>,
    /// The longest pause of `exponential` and `random`.
    pub max_delay: Option<Duration>,
    /// The pauses of `ladder`, in order.
    pub delays: Option<Vec<Duration>>,
    /// The times at which `cron` retries.
    pub cron: Option<String>,
    /// How long after its start the run fails, whatever attempts are left.
    pub deadline: Option<Duration>,
    /// Exit codes after which the shard is not tried again.
    pub except_exit_codes: Option<Vec<i32>>,
}

impl RetryPolicy {
    pub(super) fn of(spec: &RetrySpec) -> Self {
        let backoff = spec.backoff();
        let uses = |field| fields_of(backoff).contains(&field);
        let RetrySpec {
            max_attempts,
            delay_ms,
            factor,
            max_delay_ms,
            backoff: _,
            ladder_ms,
            cron,
            deadline_ms,
            except_exit_codes,
        } = spec.clone();
        Self {
            max_attempts: Some(max_attempts),
            backoff: (backoff != Backoff::Exponential).then_some(Choice(backoff)),
            delay: uses("delay").then_some(Duration(delay_ms)),
            factor: uses("factor").then_some(factor),
            max_delay: uses("maxDelay").then_some(Duration(max_delay_ms)),
            delays: uses("delays").then(|| ladder_ms.into_iter().map(Duration).collect()),
            cron: cron.filter(|_| uses("cron")),
            deadline: deadline_ms.map(Duration),
            except_exit_codes: (!except_exit_codes.is_empty()).then_some(except_exit_codes),
        }
    }

    pub(super) fn into_spec(self) -> Result<RetrySpec, Invalid> {
        let Self {
            max_attempts,
            backoff,
            delay,
            factor,
            max_delay,
            delays,
            cron,
            deadline,
            except_exit_codes,
        } = self;
        let cron = trimmed(cron);
        let backoff = match backoff {
            Some(Choice(backoff)) => backoff,
            None if delays.is_some() => Backoff::Ladder,
            None if cron.is_some() => Backoff::Cron,
            None => Backoff::Exponential,
        };
        let given = [
            ("delay", delay.is_some()),
            ("factor", factor.is_some()),
            ("maxDelay", max_delay.is_some()),
            ("delays", delays.is_some()),
            ("cron", cron.is_some()),
        ];
        for (field, is_given) in given {
            if is_given && !fields_of(backoff).contains(&field) {
                return Err(Invalid::new(
                    field,
                    format!("is not used by backoff {}; leave it out", backoff.name()),
                ));
            }
        }
        let (usual, millis) = (RetrySpec::usual(), |Duration(millis)| millis);
        let delay_ms = delay.map_or(usual.delay_ms, millis);
        let ladder_ms: Vec<_> = delays.into_iter().flatten().map(millis).collect();
        let whole_ladder = (!ladder_ms.is_empty()).then(|| ladder_ms.len() as u32 + 1);
        Ok(RetrySpec {
            max_attempts: max_attempts.or(whole_ladder).unwrap_or(usual.max_attempts),
            backoff: backoff.into(),
            delay_ms,
            factor: factor.unwrap_or(usual.factor),
            max_delay_ms: max_delay.map_or(usual.max_delay_ms.max(delay_ms), millis),
            ladder_ms,
            cron,
            deadline_ms: deadline.map(millis),
            except_exit_codes: except_exit_codes.unwrap_or_default(),
        })
    }
}

fn fields_of(backoff: Backoff) -> &'static [&'static str] {
    match backoff {
        Backoff::Exponential => &["delay", "factor", "maxDelay"],
        Backoff::Fixed => &["delay"],
        Backoff::Ladder => &["delays"],
        Backoff::Cron => &["cron"],
        Backoff::Random => &["delay", "maxDelay"],
    }
}
