//! An instance's life as the scheduler sees it: it registers its jobs, polls, and leaves.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use reqwest::header::IF_NONE_MATCH;
use reqwest::{Method, RequestBuilder};
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::client::{CALL_LIMIT, Client, FIRST_PAUSE, Failure, LONGEST_PAUSE};
use super::shards::{News, Phase, Shards};
use super::{Registration, warn};

const LONGEST_WAIT: Duration = Duration::from_secs(25);
/// A stopping instance leaves between two polls, since a poll that came later would bring it back.
const STOPPING_WAIT: Duration = Duration::from_millis(100);
const LEAVE_LIMIT: Duration = Duration::from_secs(2);

pub(super) struct Poller {
    pub id: String,
    pub host: String,
    pub timeout: Duration,
    pub jobs: Vec<Registration>,
    pub shards: Arc<Shards>,
    pub client: Client,
}

/// Why the scheduler refuses each job. The empty name is for the instance itself.
type Refusals = BTreeMap<String, String>;

impl Poller {
    /// Returns when the instance has left.
    pub async fn run(&self) {
        let mut bad_definitions = Refusals::new();
        let serve = async {
            self.register(&mut bad_definitions).await;
            self.keep_polling(&bad_definitions).await;
        };
        // The poll under way is cut short, so that the scheduler hears of the stop at once.
        tokio::select! {
            () = serve => {}
            () = self.shards.reached(Phase::Stopping) => {}
        }
        let give_up = async {
            self.shards.reached(Phase::Leaving).await;
            sleep(LEAVE_LIMIT).await;
        };
        tokio::select! {
            () = self.keep_polling(&bad_definitions) => {}
            () = give_up => {}
        }
        // While a shard's code still runs, leaving would start it elsewhere at once.
        if self.shards.state().thread_count > 0 {
            return;
        }
        // The second try goes to the next scheduler.
        for _ in 0..2 {
            let path = ["instances", &self.id];
            if self.client.call::<IgnoredAny>(Method::DELETE, &path, LEAVE_LIMIT, |call| call).await.is_ok() {
                break;
            }
        }
    }

    async fn register(&self, bad_definitions: &mut Refusals) {
        let mut pause = None;
        for Registration { name, fields, overwrite, .. } in &self.jobs {
            let complete = |request: RequestBuilder| match overwrite {
                true => request.json(fields),
                false => request.json(fields).header(IF_NONE_MATCH, "*"),
            };
            loop {
                match self.client.call::<IgnoredAny>(Method::PUT, &["jobs", name], CALL_LIMIT, complete).await
                {
                    Ok(_) | Err(Failure { status: Some(412), .. }) => break,
                    Err(failure) if failure.is_refusal() && failure.status != Some(401) => {
                        let why = format!("job '{name}' cannot be registered: {}", failure.message);
                        bad_definitions.insert(name.clone(), why);
                        break;
                    }
                    Err(failure) => self.back_off(failure, &mut pause).await,
                }
            }
        }
    }

    /// Returns after a poll that ends once the instance is leaving.
    async fn keep_polling(&self, bad_definitions: &Refusals) {
        let (mut pause, mut wait) = (None, Duration::ZERO);
        loop {
            match self.poll(wait).await {
                Ok(mut news) => {
                    let refused = news.refused.drain(..).map(|job| (job.job_name, job.message));
                    let refusals = refused.chain(bad_definitions.clone()).collect();
                    self.shards.take_news(news);
                    self.note_refusals(refusals);
                    (pause, wait) = (None, LONGEST_WAIT.min(self.timeout / 3));
                }
                Err(failure) => {
                    self.back_off(failure, &mut pause).await;
                    wait = Duration::ZERO;
                }
            }
            if self.shards.phase() == Phase::Leaving {
                return;
            }
        }
    }

    async fn poll(&self, wait: Duration) -> Result<News, Failure> {
        let is_stopping = self.shards.phase() >= Phase::Stopping;
        let wait = if is_stopping { wait.min(STOPPING_WAIT) } else { wait };
        let jobs = self.jobs.iter().map(|job| json!({ "jobName": job.name, "maxShards": job.max_shards }));
        let body = {
            let held = &self.shards.state().held;
            let cancelled = held.iter().filter(|(_, canceller)| canceller.is_cancelled()).map(|(id, _)| id);
            json!({
                "host": self.host,
                "timeout": format!("{}ms", self.timeout.as_millis()),
                "wait": format!("{}ms", wait.as_millis()),
                "stopping": is_stopping,
                "jobs": Vec::from_iter(jobs),
                "held": Vec::from_iter(held.keys()),
                "cancelled": Vec::from_iter(cancelled),
            })
        };
        // Short enough to try another scheduler before the instance is lost.
        let limit = wait + Duration::from_secs(1).max(self.timeout / 5);
        self.client.call(Method::POST, &["instances", &self.id, "poll"], limit, |call| call.json(&body)).await
    }

    /// `pause` is `None` at the first failure in a row.
    async fn back_off(&self, failure: Failure, pause: &mut Option<Duration>) {
        if failure.is_refusal() {
            self.note_refusals(Refusals::from([(String::new(), failure.message)]));
        } else if pause.is_none() {
            warn(format!(
                "no scheduler serves instance {}, which keeps trying: {}",
                self.id, failure.message
            ));
        }
        let longest = LONGEST_PAUSE.min(self.timeout / 10);
        let next = *pause.insert(pause.map_or(FIRST_PAUSE, |last| longest.min(last * 2)));
        let _ = timeout(next, self.shards.reached(Phase::Leaving)).await;
    }

    fn note_refusals(&self, refusals: Refusals) {
        let known = self.shards.change(|state| state.refusals.replace(refusals.clone())).unwrap_or_default();
        for (_, why) in refusals.iter().filter(|(subject, _)| !known.contains_key(*subject)) {
            warn(why);
        }
    }
}
