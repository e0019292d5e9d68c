//! The error handlers that ElasticJob has, and the scheduler's other two.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use belfry_common::alert::Channel;
use belfry_common::proto::{Alert, AlertEvent, Handler, shorten};
use belfry_common::secret::Quotable;
use belfry_common::time::now_millis;
use tokio::task::JoinSet;

use super::runtime::{block_on, runtime, warn};
use super::{ErrorHandler, JobConfig};
use crate::context::lock;
use crate::jobs::describe;
use crate::{Error, Result};

const MAX_TEXT_BYTES: usize = 2000;

/// One job's alerts on their way.
#[derive(Default)]
pub(super) struct Outbox {
    sending: JoinSet<()>,
    /// When the present minute began, and how many were raised in it.
    minute: Option<(Instant, u64)>,
}

pub(super) struct BuiltIn {
    pub kind: Handler,
    pub outbox: Arc<Mutex<Outbox>>,
}

impl ErrorHandler for BuiltIn {
    fn handle(&self, config: &JobConfig, error: Error) -> Result {
        let cause = Quotable::among(&config.props).mask(&describe(&error));
        match self.kind {
            Handler::Ignore => return Ok(()),
            Handler::Throw => return Err(error),
            _ => warn(&config.job_name, &cause),
        }
        if let Some(channel) = Channel::of(self.kind, &config.props)? {
            let name = &config.job_name;
            let text = format!("Job '{name}' exception occur in job processing, caused by {cause}");
            let alert = Alert {
                event: AlertEvent::Failed.into(),
                text: shorten(text, MAX_TEXT_BYTES),
                raised_at: now_millis(),
                job_name: Some(name.clone()),
                handler: self.kind.into(),
                props: config.props.clone(),
                ..Default::default()
            };
            lock(&self.outbox).send(alert, channel.max_per_minute);
        }
        Ok(())
    }
}

impl Outbox {
    fn send(&mut self, alert: Alert, max_per_minute: u64) {
        let is_present = |(start, _): &(Instant, u64)| start.elapsed() < Duration::from_secs(60);
        let (start, count) = self.minute.filter(is_present).unwrap_or((Instant::now(), 0));
        self.minute = Some((start, count + 1));
        if count == max_per_minute {
            warn(alert.job_name(), "this minute's further errors are only logged (alert.maxPerMinute)");
        }
        if count >= max_per_minute {
            return;
        }
        while self.sending.try_join_next().is_some() {}
        let delivery = async move {
            if let Err(belfry_connect::web::Undelivered { problem, .. }) =
                belfry_connect::alerts::send(rand::random::<u64>() >> 8, &alert).await
            {
                warn(alert.job_name(), format_args!("an alert was not delivered: {problem}"));
            }
        };
        self.sending.spawn_on(delivery, runtime());
    }

    /// Each delivery has a timeout of its own.
    pub fn wait_until_sent(&mut self) {
        while block_on(self.sending.join_next()).is_some() {}
    }
}
