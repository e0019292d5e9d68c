//! Sending an alert, once.

mod hooks;
mod mail;

use anyhow::Context;
use belfry_common::alert::{Channel, Way};
use belfry_common::proto::Alert;
use belfry_common::secret::Quotable;

use crate::web::Undelivered;

/// `id` lets a receiver recognise a repeat. The error quotes no secret.
pub async fn send(id: u64, alert: &Alert) -> Result<(), Undelivered> {
    let sent = send_on_its_channel(id, alert).await.map_err(Undelivered::from);
    sent.map_err(|error| Undelivered { problem: Quotable::among(&alert.props).mask(&error.problem), ..error })
}

async fn send_on_its_channel(id: u64, alert: &Alert) -> anyhow::Result<()> {
    let text = match alert.held_back {
        0 | 1 => alert.text.clone(),
        count => format!("{count} alerts were held back by the rate limit. The first:\n{}", alert.text),
    };
    match Channel::of(alert.handler(), &alert.props)?.context("its handler sends nothing")?.way {
        Way::Mail(mail) => mail::send(&mail, &text).await,
        Way::Hook(hook) => hooks::send(id, alert, &hook, &text).await,
    }
}
