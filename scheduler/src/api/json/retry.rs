//! A job's `retry` as JSON.

use belfry_common::invalid::Invalid;
use belfry_common::proto::{Backoff, Named, RetrySpec};
use belfry_common::time::{format_duration_ms, parse_duration_ms};
use serde_json::{Value, json};

use super::Fields;

const PAUSE_FIELDS: [&str; 5] = ["delay", "factor", "maxDelay", "delays", "cron"];

fn fields_of(backoff: Backoff) -> &'static [&'static str] {
    match backoff {
        Backoff::Exponential => &["delay", "factor", "maxDelay"],
        Backoff::Fixed => &["delay"],
        Backoff::Ladder => &["delays"],
        Backoff::Cron => &["cron"],
        Backoff::Random => &["delay", "maxDelay"],
    }
}

pub fn read_retry(mut fields: Fields) -> Result<RetrySpec, Invalid> {
    let backoff = fields.named("backoff")?.unwrap_or(match () {
        () if fields.is_given("delays") => Backoff::Ladder,
        () if fields.is_given("cron") => Backoff::Cron,
        () => Backoff::Exponential,
    });
    if let Some(idle) =
        PAUSE_FIELDS.iter().find(|name| fields.is_given(name) && !fields_of(backoff).contains(name))
    {
        return Err(fields.invalid(idle, format!("is not used by backoff {}; leave it out", backoff.name())));
    }
    let usual = RetrySpec::usual();
    let delay_ms = fields.duration_ms("delay")?.unwrap_or(usual.delay_ms);
    let ladder_ms =
        fields.list("delays", |item| parse_duration_ms(item.as_str().unwrap_or(&item.to_string())))?;
    let whole_ladder = (!ladder_ms.is_empty()).then(|| ladder_ms.len() as u32 + 1);
    let exit_code = |item: Value| {
        item.as_i64().and_then(|code| code.try_into().ok()).ok_or_else(|| "must be an exit code".to_owned())
    };
    let retry = RetrySpec {
        max_attempts: fields.count("maxAttempts")?.or(whole_ladder).unwrap_or(usual.max_attempts),
        backoff: backoff.into(),
        delay_ms,
        factor: fields.number("factor")?.unwrap_or(usual.factor),
        max_delay_ms: fields.duration_ms("maxDelay")?.unwrap_or(usual.max_delay_ms.max(delay_ms)),
        ladder_ms,
        cron: fields.word("cron")?,
        deadline_ms: fields.duration_ms("deadline")?,
        except_exit_codes: fields.list("exceptExitCodes", exit_code)?,
    };
    fields.finish()?;
    Ok(retry)
}

pub fn show_retry(retry: &RetrySpec) -> Value {
    let backoff = retry.backoff();
    let mut shown = json!({
        "maxAttempts": retry.max_attempts,
        "backoff": (backoff != Backoff::Exponential).then(|| backoff.name()),
        "delay": format_duration_ms(retry.delay_ms),
        "factor": retry.factor,
        "maxDelay": format_duration_ms(retry.max_delay_ms),
        "delays": retry.ladder_ms.iter().copied().map(format_duration_ms).collect::<Value>(),
        "cron": retry.cron,
        "deadline": retry.deadline_ms.map(format_duration_ms),
        "exceptExitCodes": Some(&retry.except_exit_codes).filter(|codes| !codes.is_empty()),
    });
    let applies = |name: &str| !PAUSE_FIELDS.contains(&name) || fields_of(backoff).contains(&name);
    shown.as_object_mut().expect("it is an object").retain(|name, value| !value.is_null() && applies(name));
    shown
}
